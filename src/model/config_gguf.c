/* Reads the configuration from a GGUF header. A key of the architecture that is neither read here nor
 * known to be harmless is refused, since it may change the result. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/config.h"

enum { NEEDED = -1, MOST_KEYS = 32, KEY_SIZE = 96 };

/* After the first fault, reads do nothing, so that a run of them is checked once. */
typedef struct {
    const ead_gguf *gguf;
    const char *prefix;
    char seen[MOST_KEYS][KEY_SIZE];
    size_t n_seen;
    ead_status status;
    ead_error *err;
} reader;

static const char *full_key(reader *r, const char *name) {
    assert(r->n_seen < MOST_KEYS);
    char *key = r->seen[r->n_seen++];
    snprintf(key, KEY_SIZE, "%s.%s", r->prefix, name);
    return key;
}

/* A whole number up to `most`, which is 0 only where the fallback is. 1 after a fault. */
static size_t read_size(reader *r, const char *name, int64_t fallback, int64_t most) {
    const char *key = full_key(r, name);
    int64_t size = fallback;
    if (r->status == EAD_OK)
        r->status = ead_gguf_get_int(r->gguf, key, &size, r->err);
    if (r->status == EAD_OK && (size < (fallback != 0) || size > most))
        r->status =
            ead_gguf_has(r->gguf, key)
                ? ead_fail(r->err, EAD_ERR_FORMAT, "key '%s' is outside the supported range, %d to %lld", key,
                           fallback != 0, (long long)most)
                : ead_fail(r->err, EAD_ERR_FORMAT, "key '%s' is missing", key);
    return r->status == EAD_OK ? (size_t)size : 1;
}

/* A fallback of NaN means that the key is needed. */
static double read_number(reader *r, const char *name, double fallback) {
    const char *key = full_key(r, name);
    if (r->status == EAD_OK && isnan(fallback) && !ead_gguf_has(r->gguf, key))
        r->status = ead_fail(r->err, EAD_ERR_FORMAT, "key '%s' is missing", key);
    if (r->status == EAD_OK)
        r->status = ead_gguf_get_float(r->gguf, key, &fallback, r->err);
    return fallback;
}

/* The key may be absent, or hold the one value that we implement. */
static void expect(reader *r, const char *name, size_t value) {
    double found = read_number(r, name, (double)value);
    if (r->status == EAD_OK && found != (double)value)
        r->status = ead_fail(r->err, EAD_ERR_UNSUPPORTED, "key '%s.%s' is %g; only %zu is supported",
                             r->prefix, name, found, value);
}

static void read_ropes(reader *r, ead_config *c) {
    ead_rope rope = {.base = read_number(r, "rope.freq_base", 1e4)};
    rope.linear = read_number(r, "rope.scaling.factor", read_number(r, "rope.scale_linear", 1));
    ead_str kind = ead_str_of("linear");
    const char *key = full_key(r, "rope.scaling.type");
    if (r->status == EAD_OK)
        r->status = ead_gguf_get_string(r->gguf, key, &kind, r->err);
    if (ead_str_is(kind, "none") || rope.linear == 0)
        rope.linear = 1;
    else if (!ead_str_is(kind, "linear") && r->status == EAD_OK)
        r->status = ead_fail_rope_kind(kind, r->err);
    c->rope[0] = c->rope[1] = rope;
    if (c->arch->window_period)
        c->rope[1] = (ead_rope){.base = read_number(r, "rope.freq_base_swa", 1e4), .linear = 1};
    expect(r, "rope.dimension_count", c->head_dim);
}

/* The pattern is a period, or a flag for each layer. */
static void read_windows(reader *r, ead_config *c) {
    c->window = read_size(r, "attention.sliding_window", 0, INT32_MAX);
    const char *key = full_key(r, "attention.sliding_window_pattern");
    int64_t period = (int64_t)c->arch->window_period, *flags = NULL;
    size_t count = 0;
    if (ead_gguf_get_int(r->gguf, key, &period, NULL) == EAD_OK && period >= 0) {
        ead_config_set_window_period(c, (size_t)period);
        return;
    }
    if (r->status == EAD_OK)
        r->status = ead_gguf_get_ints(r->gguf, key, &flags, &count, r->err);
    if (r->status == EAD_OK && count != c->n_layers)
        r->status = ead_fail(r->err, EAD_ERR_FORMAT, "key '%s' does not have one entry for each layer", key);
    for (size_t i = 0; r->status == EAD_OK && i < count; i++)
        c->sliding[i] = c->window && flags[i];
    free(flags);
}

static ead_status refuse_unknown_keys(const reader *r) {
    static const char *const harmless[] = {
        "vocab_size",
        "expert_used_count",
        "tensor_data_layout",
        "attention.layer_norm_epsilon", /* copied from config.json even where the norms do not use it */
        "rope.scaling.original_context_length",
        "rope.scaling.finetuned",
        "vision.",
        "mm.",
    };
    const size_t skip = strlen(r->prefix) + 1;
    for (size_t i = 0; i < ead_gguf_key_count(r->gguf); i++) {
        ead_str key = ead_gguf_key(r->gguf, i);
        if (key.size <= skip || !ead_str_starts(key, r->prefix) || key.data[skip - 1] != '.')
            continue;
        bool known = false;
        for (size_t j = 0; j < r->n_seen; j++)
            known |= ead_str_is(key, r->seen[j]);
        for (size_t j = 0; j < EAD_COUNT(harmless); j++)
            known |= ead_str_starts((ead_str){key.data + skip, key.size - skip}, harmless[j]);
        if (!known)
            return ead_fail(r->err, EAD_ERR_UNSUPPORTED,
                            "key '%.*s' asks for something that is not supported; use a plain %s model",
                            EAD_STR_ARG(key), r->prefix);
    }
    return EAD_OK;
}

ead_status ead_config_from_gguf(const ead_checkpoint *checkpoint, ead_config *c, ead_error *err) {
    if (checkpoint->tensors.count == 0)
        return ead_fail(err, EAD_ERR_FORMAT, "holds a vocabulary but no weights; it serves only to tokenize");
    ead_str name = {0};
    EAD_TRY(ead_gguf_get_string(checkpoint->gguf, "general.architecture", &name, err));
    if (!name.data)
        return ead_fail(err, EAD_ERR_FORMAT, "key 'general.architecture' is missing");
    EAD_TRY(ead_architecture_find(name, true, &c->arch, err));

    reader state = {.gguf = checkpoint->gguf, .prefix = c->arch->gguf_name, .err = err}, *r = &state;
    if (read_size(r, "expert_count", 0, INT32_MAX) > 1)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "mixture-of-experts models are not supported; use a dense one");
    c->n_layers = read_size(r, "block_count", NEEDED, EAD_MAX_LAYERS);
    c->hidden = read_size(r, "embedding_length", NEEDED, EAD_MAX_WIDTH);
    c->inner = read_size(r, "feed_forward_length", NEEDED, EAD_MAX_WIDTH);
    c->n_heads = read_size(r, "attention.head_count", NEEDED, EAD_MAX_WIDTH);
    c->n_kv_heads = read_size(r, "attention.head_count_kv", (int64_t)c->n_heads, EAD_MAX_WIDTH);
    c->head_dim =
        read_size(r, "attention.key_length", (int64_t)ead_max(1, c->hidden / c->n_heads), EAD_MAX_WIDTH);
    c->context = read_size(r, "context_length", NEEDED, INT32_MAX);
    c->epsilon = (float)read_number(
        r, c->arch->layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", NAN);
    c->logit_cap = (float)read_number(r, "final_logit_softcapping", 0);
    expect(r, "attention.value_length", c->head_dim);
    read_ropes(r, c);
    read_windows(r, c);

    /* GGUF does not store that Gemma 3 27B, alone in its family, scales scores by hidden / heads. */
    bool gemma_27b = c->arch->naming == EAD_NAMES_GEMMA && c->n_layers == 62;
    double width = gemma_27b ? (double)c->hidden / (double)c->n_heads : (double)c->head_dim;
    c->attention_scale = (float)read_number(r, "attention.scale", 1 / sqrt(width));
    EAD_TRY(r->status);
    EAD_TRY(refuse_unknown_keys(r));

    const ead_tensor *embedding = ead_tensor_find(&checkpoint->tensors, "token_embd.weight");
    if (!embedding || embedding->shape[1] == 0 || embedding->shape[1] > EAD_MAX_WIDTH)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "tensor 'token_embd.weight' is missing or has an impossible shape");
    c->n_logits = embedding->shape[1];
    c->attention_bias = c->feed_forward_bias = c->arch->layer_norm ? EAD_REQUIRED : EAD_OPTIONAL;
    c->head = EAD_OPTIONAL;
    return EAD_OK;
}
