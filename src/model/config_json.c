/* Reads a Hugging Face config.json, in the spellings of transformers 4 and 5. */
#include <math.h>

#include "formats/text_file.h"
#include "model/config.h"

/* After the first fault, reads do nothing, so that a run of them is checked once. */
typedef struct {
    const json_t *object;
    ead_status status;
    ead_error *err;
} reader;

/* NULL for a key that is absent or null. */
static const json_t *get(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static void complain(reader *r, const char *key, const char *problem) {
    if (r->status == EAD_OK)
        r->status = ead_fail(r->err, EAD_ERR_FORMAT, "'%s' %s", key, problem);
}

static void refuse(reader *r, const char *key) {
    if (r->status == EAD_OK)
        r->status = ead_fail(r->err, EAD_ERR_UNSUPPORTED,
                             "this value of '%s' is not supported; use another model", key);
}

enum { NEEDED = -1 };

/* A whole number from 1 to `most`; 1 after a fault, so that the caller may divide by it. */
static size_t read_size(reader *r, const char *key, int64_t fallback, int64_t most) {
    const json_t *value = get(r->object, key);
    int64_t size = fallback;
    if (value ? ead_json_whole(value, 1, most, &size) : fallback != NEEDED)
        return (size_t)size;
    char range[64];
    snprintf(range, sizeof range, "is not a whole number from 1 to %lld", (long long)most);
    complain(r, key, value ? range : "is missing");
    return 1;
}

/* A fallback of NaN means that the key is needed. */
static double read_number(reader *r, const json_t *object, const char *key, double fallback) {
    const json_t *value = get(object, key);
    if (value ? !json_is_number(value) : isnan(fallback))
        complain(r, key, value ? "is not a number" : "is missing");
    return value ? json_number_value(value) : fallback;
}

static bool read_flag(reader *r, const char *key, bool fallback) {
    const json_t *value = get(r->object, key);
    if (value && !json_is_boolean(value))
        complain(r, key, "is not true or false");
    return value ? json_is_true(value) : fallback;
}

/* GPT-2 has its own name for most things. */
static const char *spelling(const reader *r, const char *usual, const char *gpt2) {
    return get(r->object, gpt2) && !get(r->object, usual) ? gpt2 : usual;
}

static ead_rope read_rope(reader *r, const json_t *scaling, double base) {
    ead_rope rope = {.base = read_number(r, scaling, "rope_theta", base), .linear = 1};
    if (scaling && !json_is_object(scaling))
        complain(r, "rope_scaling", "is not an object");
    if (read_number(r, scaling, "partial_rotary_factor", 1) != 1)
        refuse(r, "partial_rotary_factor");
    const json_t *named = get(scaling, "rope_type") ? get(scaling, "rope_type") : get(scaling, "type");
    ead_str kind = named ? ead_json_str(named) : ead_str_of("default");
    if (ead_str_is(kind, "linear")) {
        rope.linear = read_number(r, scaling, "factor", NAN);
    } else if (ead_str_is(kind, "llama3")) {
        rope.slow = read_number(r, scaling, "factor", NAN);
        rope.low = read_number(r, scaling, "low_freq_factor", NAN);
        rope.high = read_number(r, scaling, "high_freq_factor", NAN);
        rope.trained_on = read_number(r, scaling, "original_max_position_embeddings", NAN);
    } else if (!ead_str_is(kind, "default") && r->status == EAD_OK) {
        r->status = ead_fail_rope_kind(kind, r->err);
    } else if (!named && get(scaling, "factor")) {
        complain(r, "rope_type", "is missing");
    }
    return rope;
}

static void read_ropes(reader *r, ead_config *c) {
    const json_t *scaling =
        get(r->object, get(r->object, "rope_scaling") ? "rope_scaling" : "rope_parameters");
    const json_t *full = get(scaling, "full_attention"), *sliding = get(scaling, "sliding_attention");
    double base = read_number(r, r->object, "rope_theta", 1e4);
    c->rope[0] = c->rope[1] = read_rope(r, full || sliding ? full : scaling, base);
    if (sliding || c->arch->window_period)
        c->rope[1] = read_rope(r, sliding, read_number(r, r->object, "rope_local_base_freq", base));
    if (read_number(r, r->object, "partial_rotary_factor", 1) != 1)
        refuse(r, "partial_rotary_factor");
}

static void read_windows(reader *r, ead_config *c) {
    if (read_flag(r, "use_sliding_window", false))
        c->window = read_size(r, "sliding_window", 0, INT32_MAX);
    const json_t *types = get(r->object, "layer_types");
    if (!types) {
        size_t period = c->arch->window_period;
        if (period)
            period = read_size(r, spelling(r, "sliding_window_pattern", "_sliding_window_pattern"),
                               (int64_t)period, INT32_MAX);
        ead_config_set_window_period(c, period);
        double first_sliding = read_number(r, r->object, "max_window_layers", 0);
        for (size_t i = 0; i < c->n_layers && (double)i < first_sliding; i++)
            c->sliding[i] = false;
        return;
    }
    if (json_array_size(types) != c->n_layers)
        complain(r, "layer_types", "does not have one entry for each layer");
    for (size_t i = 0; i < c->n_layers; i++) {
        ead_str type = ead_json_str(json_array_get(types, i));
        c->sliding[i] = ead_str_is(type, "sliding_attention");
        if (c->sliding[i] && !c->window)
            complain(r, "layer_types", "has sliding layers, but there is no sliding_window");
        if (!c->sliding[i] && !ead_str_is(type, "full_attention"))
            refuse(r, "layer_types");
    }
}

/* Settings that would change the result in a way that we do not implement. */
static void refuse_variants(reader *r, const ead_config *c) {
    static const char *const must_be_off[] = {"scale_attn_by_inverse_layer_idx",
                                              "use_bidirectional_attention", "add_cross_attention"};
    for (size_t i = 0; i < EAD_COUNT(must_be_off); i++)
        if (read_flag(r, must_be_off[i], false))
            refuse(r, must_be_off[i]);
    if (!read_flag(r, "scale_attn_weights", true))
        refuse(r, "scale_attn_weights");
    if (get(r->object, "attn_logit_softcapping"))
        refuse(r, "attn_logit_softcapping");

    const char *key = c->arch->naming == EAD_NAMES_GEMMA ? "hidden_activation"
                                                         : spelling(r, "hidden_act", "activation_function");
    ead_str name = ead_json_str(get(r->object, key));
    bool silu = ead_str_is(name, "silu") || ead_str_is(name, "swish");
    bool gelu = ead_str_is(name, "gelu_new") || ead_str_is(name, "gelu_pytorch_tanh");
    if (get(r->object, key) && !(c->arch->activation == EAD_SILU ? silu : gelu))
        refuse(r, key);
}

/* Elsewhere null means a default. For these, transformers has no meaning for it. */
static void refuse_nulls(reader *r) {
    static const char *const keys[] = {"rms_norm_eps", "layer_norm_epsilon", "query_pre_attn_scalar"};
    for (size_t i = 0; i < EAD_COUNT(keys); i++)
        if (json_is_null(json_object_get(r->object, keys[i])))
            complain(r, keys[i], "is not a number");
    if (json_is_null(json_object_get(r->object, "rope_theta")) && !get(r->object, "rope_parameters"))
        complain(r, "rope_theta", "is not a number");
}

static ead_status read_config(const json_t *object, ead_config *c, ead_error *err) {
    reader state = {object, EAD_OK, err}, *r = &state;
    c->n_layers = read_size(r, spelling(r, "num_hidden_layers", "n_layer"), NEEDED, EAD_MAX_LAYERS);
    c->hidden = read_size(r, spelling(r, "hidden_size", "n_embd"), NEEDED, EAD_MAX_WIDTH);
    c->inner = read_size(r, spelling(r, "intermediate_size", "n_inner"),
                         c->arch->ungated ? 4 * (int64_t)c->hidden : NEEDED, EAD_MAX_WIDTH);
    c->n_heads = read_size(r, spelling(r, "num_attention_heads", "n_head"), NEEDED, EAD_MAX_WIDTH);
    c->n_kv_heads = read_size(r, "num_key_value_heads", (int64_t)c->n_heads, EAD_MAX_WIDTH);
    c->head_dim = read_size(r, "head_dim", (int64_t)(c->hidden / c->n_heads), EAD_MAX_WIDTH);
    c->n_logits = read_size(r, "vocab_size", NEEDED, EAD_MAX_WIDTH);
    c->context = read_size(r, spelling(r, "max_position_embeddings", "n_positions"), NEEDED, INT32_MAX);
    c->epsilon = (float)read_number(r, object, spelling(r, "rms_norm_eps", "layer_norm_epsilon"), 1e-6);
    c->attention_scale =
        (float)(1 / sqrt(read_number(r, object, "query_pre_attn_scalar", (double)c->head_dim)));
    c->logit_cap = (float)read_number(r, object, "final_logit_softcapping", 0);
    const bool fixed_biases = c->arch->qkv_bias && !c->arch->layer_norm; /* Qwen2 has no such setting */
    c->attention_bias = !fixed_biases && read_flag(r, "attention_bias", false) ? EAD_REQUIRED : EAD_ABSENT;
    c->feed_forward_bias = read_flag(r, "mlp_bias", false) ? EAD_REQUIRED : EAD_ABSENT;
    c->head = read_flag(r, "tie_word_embeddings", false) ? EAD_OPTIONAL : EAD_REQUIRED;
    read_ropes(r, c);
    read_windows(r, c);
    refuse_variants(r, c);
    refuse_nulls(r);
    return r->status;
}

static ead_status read_root(json_t *root, ead_config *config, ead_error *err) {
    json_t *object = root;
    ead_str type = ead_json_str(get(root, "model_type"));
    if (type.size == 0)
        return ead_fail(err, EAD_ERR_FORMAT, "'model_type' is missing");
    if (ead_str_is(type, "gemma3") && json_is_object(get(root, "text_config"))) {
        object = json_object_get(root, "text_config"); /* the image tower is not used */
        type = ead_str_of("gemma3_text");
    }
    EAD_TRY(ead_architecture_find(type, false, &config->arch, err));
    if (get(root, "quantization_config"))
        return ead_fail(
            err, EAD_ERR_UNSUPPORTED,
            "weights with a quantization_config (%.*s) are not supported; use a GGUF file, or the "
            "unquantised model with --quant",
            EAD_STR_ARG(ead_json_str(get(get(root, "quantization_config"), "quant_method"))));

    json_t *defaults = ead_json_parse(ead_str_of(config->arch->defaults), (ead_json_options){0}, NULL);
    bool merged = defaults && json_object_update(defaults, object) == 0;
    ead_status status = merged ? read_config(defaults, config, err) : ead_fail_nomem(err);
    json_decref(defaults);
    return status;
}

ead_status ead_config_from_folder(const char *folder, ead_config *config, ead_error *err) {
    json_t *root;
    EAD_TRY(ead_json_load(folder, "config.json", false, &root, err));
    ead_status status = read_root(root, config, err);
    json_decref(root);
    return status;
}
