/* The keys that most decoders share, in the spellings of transformers 4 and 5, of GPT-2 and of GGUF. */
#include <math.h>

#include "model/arch/decoder.h"

/* ---- What we do not implement ---- */

static void check_activation(ead_config *c, ead_activation activation) {
    static const char key[] = "hidden_activation,hidden_act,activation_function|";
    static const char *const names[][2] = {
        [EAD_SILU] = {"silu", "swish"},
        [EAD_GELU] = {"gelu_new", "gelu_pytorch_tanh"},
        [EAD_ERF_GELU] = {"gelu", "gelu_python"},
    };
    const ead_str name = ead_read_word(c, key, names[activation][0]);
    if (!ead_str_is(name, names[activation][0]) && !ead_str_is(name, names[activation][1]))
        ead_config_refuse(c, key);
}

static void refuse_variants(ead_config *c) {
    static const char *const must_be_off[] = {"scale_attn_by_inverse_layer_idx|", "add_cross_attention|"};
    for (size_t i = 0; i < EAD_COUNT(must_be_off); i++)
        if (ead_read_flag(c, must_be_off[i], false))
            ead_config_refuse(c, must_be_off[i]);
    const json_t *both_ways = ead_json_member(c->root, "use_bidirectional_attention");
    if (both_ways && !json_is_false(both_ways) && !ead_json_is_word(both_ways, "vision"))
        ead_config_refuse(c, "use_bidirectional_attention|");
    if (!ead_read_flag(c, "scale_attn_weights|", true))
        ead_config_refuse(c, "scale_attn_weights|");
    if (ead_config_has(c, "attn_logit_softcapping|"))
        ead_config_refuse(c, "attn_logit_softcapping|");
}

/* Elsewhere null means a default. For these, transformers has no meaning for it. */
static void refuse_nulls(ead_config *c) {
    static const char *const keys[] = {"rms_norm_eps", "layer_norm_epsilon", "query_pre_attn_scalar",
                                       "rope_theta"};
    const size_t count = EAD_COUNT(keys) - ead_config_has(c, "rope_parameters|");
    for (size_t i = 0; i < count; i++)
        if (json_is_null(json_object_get(c->root, keys[i])))
            ead_config_fail(c, EAD_ERR_FORMAT, "'%s' is not a number", keys[i]);
}

/* ---- The shape ---- */

/* A GGUF need not state it. */
static size_t count_tokens(ead_config *c) {
    if (!ead_is_gguf(c))
        return ead_read_size(c, "vocab_size", EAD_NEEDED, EAD_MAX_WIDTH);
    const ead_tensor *embedding = ead_tensor_find(&c->checkpoint->tensors, "token_embd.weight");
    if (embedding && embedding->shape[1] > 0 && embedding->shape[1] <= EAD_MAX_WIDTH)
        return embedding->shape[1];
    ead_config_fail(c, EAD_ERR_FORMAT, "tensor 'token_embd.weight' is missing or has an impossible shape");
    return 1;
}

/* A GGUF has a bias where it has the tensor. */
static ead_presence read_bias(ead_config *c, const char *key) {
    if (ead_is_gguf(c))
        return EAD_OPTIONAL;
    return ead_read_flag(c, key, false) ? EAD_REQUIRED : EAD_ABSENT;
}

static ead_heads read_heads(ead_config *c, size_t n_query, size_t hidden) {
    ead_heads heads = {.n_query = n_query};
    heads.n_key = ead_read_size(c, "num_key_value_heads|attention.head_count_kv", (int64_t)heads.n_query,
                                EAD_MAX_WIDTH);
    const size_t share = ead_max(1, hidden / heads.n_query);
    heads.width = ead_read_size(c, "head_dim|attention.key_length", (int64_t)share, EAD_MAX_WIDTH);
    ead_expect(c, "|attention.value_length", (double)heads.width);
    const double scalar = ead_read_number(c, "query_pre_attn_scalar|", (double)heads.width);
    heads.scale = (float)ead_read_number(c, "|attention.scale", 1 / sqrt(fmax(scalar, 0)));
    return heads;
}

/* Some files state an MTP layer that they neither hold nor count, so their last block is the model's. */
void ead_read_mtp_blocks(ead_config *c, ead_decoder *d) {
    const size_t last = d->n_layers - 1;
    const size_t stated = ead_read_size(c, "|nextn_predict_layers", 0, (int64_t)ead_min(1, last));
    if (stated && last &&
        (ead_gguf_has_tensor(c, last, "nextn.eh_proj.weight") ||
         !ead_gguf_has_tensor(c, last, "attn_norm.weight")))
        d->n_layers--;
}

ead_decoder ead_read_frame(ead_builder *b, ead_activation activation) {
    ead_config *c = b->config;
    refuse_variants(c);
    refuse_nulls(c);
    check_activation(c, activation);

    ead_decoder d = {.activation = activation};
    d.n_layers = ead_read_size(c, "num_hidden_layers,n_layer|block_count", EAD_NEEDED, EAD_MAX_LAYERS);
    if (c->arch->build_mtp)
        ead_read_mtp_blocks(c, &d);
    d.n_tokens = count_tokens(c);
    d.context = ead_read_size(c, "max_position_embeddings,n_positions|context_length", EAD_NEEDED, INT32_MAX);
    d.hidden = ead_read_size(c, "hidden_size,n_embd|embedding_length", EAD_NEEDED, EAD_MAX_WIDTH);
    d.full.n_query =
        ead_read_size(c, "num_attention_heads,n_head|attention.head_count", EAD_NEEDED, EAD_MAX_WIDTH);
    d.qkv_bias = read_bias(c, "attention_bias");
    d.output_bias = d.qkv_bias;
    d.feed_forward_bias = read_bias(c, "mlp_bias");
    d.head = (ead_head_style){
        .own_matrix = ead_read_flag(c, "tie_word_embeddings|", ead_is_gguf(c)) ? EAD_OPTIONAL : EAD_REQUIRED,
        .scale = 1,
        .cap = (float)ead_read_number(c, "final_logit_softcapping", 0),
    };
    return d;
}

ead_decoder ead_read_shape(ead_builder *b, ead_activation activation) {
    ead_decoder d = ead_read_frame(b, activation);
    d.full = read_heads(b->config, d.full.n_query, d.hidden);
    return d;
}

float ead_read_epsilon(ead_config *c) {
    const double usual = ead_is_gguf(c) ? NAN : 1e-6;
    return (float)ead_read_number(c, "rms_norm_eps,layer_norm_epsilon|attention.layer_norm_rms_epsilon",
                                  usual);
}

/* Qwen tells its users to add YaRN to config.json, where the context stays the original one. */
ead_rotation *ead_use_rope(ead_builder *b, ead_decoder *d, ead_rope rope) {
    d->context = ead_max(d->context, (size_t)fmin(fmax(rope.yarn.factor * rope.trained_on, 0), INT32_MAX));
    return ead_rotate(b, rope);
}

/* ---- Windows ---- */

bool ead_read_layer_types(ead_config *c, const char *type, size_t n_layers, bool *flags) {
    const json_t *types = ead_json_member(c->root, "layer_types");
    if (types && json_array_size(types) != n_layers)
        ead_config_fail(c, EAD_ERR_FORMAT, "'layer_types' does not have one entry for each layer");
    for (size_t i = 0; types && i < n_layers; i++) {
        flags[i] = ead_json_is_word(json_array_get(types, i), type);
        if (!flags[i] && !ead_json_is_word(json_array_get(types, i), "full_attention"))
            ead_config_refuse(c, "layer_types");
    }
    return types != NULL;
}

/* A GGUF's pattern is a period, or a flag for each layer. */
static void read_pattern(ead_config *c, size_t period, ead_decoder *d) {
    double flags[EAD_MAX_LAYERS];
    const bool listed = ead_read_list(c, "|attention.sliding_window_pattern", d->n_layers, flags);
    static const char key[] =
        "sliding_window_pattern,_sliding_window_pattern|attention.sliding_window_pattern";
    if (!listed && (period || ead_is_gguf(c)) && ead_config_has(c, key))
        period = ead_read_size(c, key, ead_is_gguf(c) ? 0 : EAD_NEEDED, INT32_MAX);
    /* The key is Qwen's, but stored records hold all of the first families to it. */
    const double first = c->arch->of_release_1 ? ead_read_number(c, "max_window_layers|", 0) : 0;
    for (size_t i = 0; d->sliding.window && i < d->n_layers; i++)
        d->slides[i] = listed ? flags[i] != 0 : (double)i >= first && (period == 0 || (i + 1) % period != 0);
}

void ead_read_windows(ead_config *c, size_t period, ead_decoder *d) {
    d->sliding = d->full;
    if (ead_read_flag(c, "use_sliding_window|", ead_is_gguf(c)))
        d->sliding.window = ead_read_size(c, "sliding_window|attention.sliding_window", 0, INT32_MAX);
    if (!ead_read_layer_types(c, "sliding_attention", d->n_layers, d->slides))
        read_pattern(c, period, d);
    for (size_t i = 0; i < d->n_layers; i++)
        if (d->slides[i] && !d->sliding.window)
            ead_config_fail(c, EAD_ERR_FORMAT,
                            "'layer_types' has sliding layers, but there is no sliding_window");
}

ead_decoder ead_read_blocks(ead_builder *b, ead_activation activation) {
    ead_config *c = b->config;
    ead_decoder d = ead_read_shape(b, activation);
    const bool has_other_width = c->arch->has_experts && ead_config_has(c, EAD_EXPERT_WIDTH_KEY);
    d.inner = ead_read_size(c, "intermediate_size|feed_forward_length", has_other_width ? 1 : EAD_NEEDED,
                            EAD_MAX_WIDTH);
    ead_read_mixture(c, &d);
    d.norm.epsilon = ead_read_epsilon(c);
    d.full.rotation = ead_use_rope(b, &d, ead_read_rope(c, d.full.width));
    return d;
}

ead_decoder ead_read_decoder(ead_builder *b, ead_activation activation, size_t period) {
    ead_config *c = b->config;
    ead_decoder d = ead_read_blocks(b, activation);
    ead_read_windows(c, period, &d);
    if (period || ead_has_sliding_rope(c))
        d.sliding.rotation = ead_rotate(b, ead_read_sliding_rope(c, d.full.width));
    return d;
}
