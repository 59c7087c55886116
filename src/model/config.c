/* The table of architectures, and what holds for a configuration from either format. */
#include "model/config.h"

#include <math.h>

static const ead_architecture architectures[] = {
    {
        .name = "llama",
        .gguf_name = "llama",
        .defaults = "{\"max_position_embeddings\": 2048}",
        .naming = EAD_NAMES_LLAMA,
        .activation = EAD_SILU,
        .paired_rope = true,
    },
    {
        .name = "mistral", /* its GGUF files say "llama" */
        .defaults = "{\"max_position_embeddings\": 131072, \"num_key_value_heads\": 8,"
                    " \"sliding_window\": 4096, \"use_sliding_window\": true}",
        .naming = EAD_NAMES_LLAMA,
        .activation = EAD_SILU,
    },
    {
        .name = "qwen2",
        .gguf_name = "qwen2",
        .defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 32,"
                    " \"sliding_window\": 4096, \"max_window_layers\": 28}",
        .naming = EAD_NAMES_LLAMA,
        .activation = EAD_SILU,
        .qkv_bias = true,
    },
    {
        .name = "qwen3",
        .gguf_name = "qwen3",
        .defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 32, \"head_dim\": 128,"
                    " \"sliding_window\": 4096, \"max_window_layers\": 28}",
        .naming = EAD_NAMES_LLAMA,
        .activation = EAD_SILU,
        .qk_norm = true,
    },
    {
        .name = "gemma3_text",
        .gguf_name = "gemma3",
        .defaults =
            "{\"vocab_size\": 262208, \"hidden_size\": 2304, \"intermediate_size\": 9216,"
            " \"num_hidden_layers\": 26, \"num_attention_heads\": 8, \"num_key_value_heads\": 4,"
            " \"head_dim\": 256, \"max_position_embeddings\": 131072, \"rope_theta\": 1e6,"
            " \"rope_local_base_freq\": 1e4, \"query_pre_attn_scalar\": 256, \"sliding_window\": 4096,"
            " \"use_sliding_window\": true, \"tie_word_embeddings\": true}",
        .naming = EAD_NAMES_GEMMA,
        .activation = EAD_GELU,
        .qk_norm = true,
        .branch_norms = true,
        .norm_plus_one = true,
        .scaled_inputs = true,
        .window_period = 6,
    },
    {
        .name = "gpt2",
        .gguf_name = "gpt2",
        .defaults = "{\"n_positions\": 1024, \"layer_norm_epsilon\": 1e-5, \"tie_word_embeddings\": true,"
                    " \"attention_bias\": true, \"mlp_bias\": true}",
        .naming = EAD_NAMES_GPT2,
        .activation = EAD_GELU,
        .qkv_bias = true,
        .layer_norm = true,
        .position_table = true,
        .fused_qkv = true,
        .ungated = true,
        .transposed = true,
    },
};

ead_status ead_architecture_find(ead_str name, bool gguf, const ead_architecture **out, ead_error *err) {
    for (size_t i = 0; i < EAD_COUNT(architectures); i++) {
        const char *known = gguf ? architectures[i].gguf_name : architectures[i].name;
        if (known && ead_str_is(name, known)) {
            *out = &architectures[i];
            return EAD_OK;
        }
    }
    return ead_fail(
        err, EAD_ERR_UNSUPPORTED,
        "the architecture '%.*s' is not supported; use a Llama, Mistral, Qwen2, Qwen3, Gemma 3 or "
        "GPT-2 model",
        EAD_STR_ARG(name));
}

ead_status ead_fail_rope_kind(ead_str kind, ead_error *err) {
    return ead_fail(
        err, EAD_ERR_UNSUPPORTED,
        "RoPE scaling of the kind '%.*s' is not supported; use a model with none, linear or llama3",
        EAD_STR_ARG(kind));
}

void ead_config_set_window_period(ead_config *config, size_t period) {
    for (size_t i = 0; i < config->n_layers; i++)
        config->sliding[i] = config->window && (period == 0 || (i + 1) % period != 0);
}

static bool rope_is_valid(const ead_rope *rope) {
    if (!(rope->base >= 1 && rope->base < 1e30 && rope->linear >= 1 && rope->linear < 1e30))
        return false;
    return rope->slow == 0 ||
           (rope->slow >= 1 && rope->low > 0 && rope->high >= rope->low && rope->trained_on > 0);
}

static ead_status check(ead_config *c, ead_error *err) {
    if (c->head_dim == 0 || c->head_dim % EAD_HEAD_UNIT || c->head_dim > EAD_MAX_HEAD_DIM)
        return ead_fail(
            err, EAD_ERR_UNSUPPORTED,
            "attention heads of width %zu are not supported; it must be a multiple of %d up to %d",
            c->head_dim, EAD_HEAD_UNIT, EAD_MAX_HEAD_DIM);
    if (c->n_heads % c->n_kv_heads || c->n_heads * c->head_dim > EAD_MAX_WIDTH)
        return ead_fail(err, EAD_ERR_FORMAT, "%zu query heads cannot share %zu key heads", c->n_heads,
                        c->n_kv_heads);
    if (!(c->epsilon >= 0 && c->epsilon < 1))
        return ead_fail(err, EAD_ERR_FORMAT, "the norm's epsilon is %g, not between 0 and 1", c->epsilon);
    if (!(isfinite(c->attention_scale) && c->attention_scale > 0 && isfinite(c->logit_cap) &&
          c->logit_cap >= 0))
        return ead_fail(err, EAD_ERR_FORMAT, "the attention scale or the logit cap is not a positive number");
    if (!rope_is_valid(&c->rope[0]) || !rope_is_valid(&c->rope[1]))
        return ead_fail(err, EAD_ERR_FORMAT, "the RoPE base or its scaling factors are out of range");
    if (!c->arch->position_table)
        c->context = ead_min(c->context, EAD_MAX_CONTEXT); /* the reach of ead_sin_cos */
    return EAD_OK;
}

ead_status ead_config_read(const ead_checkpoint *checkpoint, ead_config *config, ead_error *err) {
    *config = (ead_config){0};
    ead_status status = checkpoint->gguf ? ead_config_from_gguf(checkpoint, config, err)
                                         : ead_config_from_folder(checkpoint->path, config, err);
    if (status == EAD_OK)
        status = check(config, err);
    if (status != EAD_OK && err && !strstr(err->message, "/config.json: "))
        ead_error_prefix(err, "%s%s", checkpoint->path, checkpoint->gguf ? "" : "/config.json");
    return status;
}

static bool same_rope(const ead_rope *a, const ead_rope *b) {
    return a->base == b->base && a->linear == b->linear && a->slow == b->slow && a->low == b->low &&
           a->high == b->high && a->trained_on == b->trained_on;
}

static bool same_windows(const ead_config *a, const ead_config *b) {
    for (size_t i = 0; i < a->n_layers; i++)
        if (a->sliding[i] != b->sliding[i] || (a->sliding[i] && a->window != b->window))
            return false;
    return true;
}

/* Which biases and which head there are is left to the tensors, and the context changes no result. */
const char *ead_config_difference(const ead_config *a, const ead_config *b) {
    const struct {
        bool same;
        const char *name;
    } facts[] = {
        {a->arch == b->arch, "the architecture"},
        {a->n_layers == b->n_layers, "the number of layers"},
        {a->hidden == b->hidden, "the hidden size"},
        {a->inner == b->inner, "the feed-forward size"},
        {a->n_heads == b->n_heads && a->n_kv_heads == b->n_kv_heads && a->head_dim == b->head_dim,
         "the attention heads"},
        {a->n_logits == b->n_logits, "the vocabulary's size"},
        {a->epsilon == b->epsilon, "the norm's epsilon"},
        {a->attention_scale == b->attention_scale, "the attention scale"},
        {a->logit_cap == b->logit_cap, "the logit cap"},
        {same_rope(&a->rope[0], &b->rope[0]) && same_rope(&a->rope[1], &b->rope[1]), "RoPE"},
        {same_windows(a, b), "the sliding window"},
    };
    for (size_t i = 0; i < EAD_COUNT(facts); i++)
        if (!facts[i].same)
            return facts[i].name;
    return NULL;
}
