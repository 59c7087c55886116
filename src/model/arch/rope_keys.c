/* The keys of RoPE and its scalings. A folder keeps them in an object, or in one for each kind of layer. */
#include <math.h>

#include "model/arch/decoder.h"

#define ORIGINAL_CONTEXT "original_max_position_embeddings|rope.scaling.original_context_length"
#define FACTOR "factor|rope.scaling.factor,rope.scale_linear"

static void refuse_kind(ead_config *c, ead_str kind) {
    ead_config_fail(
        c, EAD_ERR_UNSUPPORTED,
        "RoPE scaling of the kind '%.*s' is not supported; use a model with none, linear, llama3, "
        "yarn, longrope or proportional",
        EAD_STR_ARG(kind));
}

static bool is_finite_from(double value, double least) {
    return value >= least && value < 1e30;
}

static ead_rope checked(ead_config *c, ead_rope rope) {
    const bool has_sound_bands =
        rope.slow >= 1 && rope.low > 0 && rope.high >= rope.low && rope.trained_on > 0;
    const bool has_sound_yarn = (float)rope.base > 1 && is_finite_from(rope.yarn.beta_slow, 1e-30) &&
                                is_finite_from(rope.yarn.beta_fast, rope.yarn.beta_slow);
    if (!is_finite_from(rope.base, 1) || !is_finite_from(rope.linear, 1) ||
        !is_finite_from(rope.amplitude, 1e-30) || (rope.slow != 0 && !has_sound_bands) ||
        (rope.yarn.factor != 0 && !has_sound_yarn))
        ead_config_fail(c, EAD_ERR_FORMAT, "the RoPE base or its scaling factors are out of range");
    return rope;
}

static ead_rope plain_rope(size_t width, double base) {
    return (ead_rope){.width = width, .base = base, .amplitude = 1, .linear = 1};
}

static size_t checked_width(ead_config *c, double width, size_t head_width) {
    if (width >= 2 && width <= (double)ead_min(head_width, EAD_MAX_HEAD_DIM) && (size_t)width % 2 == 0)
        return (size_t)width;
    ead_config_fail(c, EAD_ERR_FORMAT, "RoPE cannot rotate %g values of a head of %zu", width, head_width);
    return 2;
}

/* ---- The original context, and how far it is stretched ---- */

static json_t *all_parameters(const ead_config *c) {
    json_t *scaling = ead_json_member(c->root, "rope_scaling");
    return scaling ? scaling : ead_json_member(c->root, "rope_parameters");
}

json_t *ead_enter_rope(ead_config *c) {
    return ead_config_enter(c, all_parameters(c));
}

static size_t read_context(ead_config *c) {
    json_t *inner = ead_config_enter(c, c->root);
    const size_t context = ead_read_size(c, "max_position_embeddings|context_length", EAD_NEEDED, INT32_MAX);
    ead_config_enter(c, inner);
    return context;
}

/* The key may stand beside the object too, and then that one counts. */
size_t ead_read_original_context(ead_config *c) {
    const size_t within = ead_read_size(c, ORIGINAL_CONTEXT, (int64_t)read_context(c), INT32_MAX);
    json_t *inner = ead_config_enter(c, c->root);
    const size_t original = ead_read_size(c, ORIGINAL_CONTEXT, (int64_t)within, INT32_MAX);
    ead_config_enter(c, inner);
    return original;
}

/* Numbers are rounded as a GGUF holds them, so that a folder gives the same tables. */
static float read_float(ead_config *c, const char *key, double fallback) {
    return (float)ead_read_number(c, key, fallback);
}

static float read_stretch(ead_config *c, size_t original) {
    const float factor = read_float(c, FACTOR, (double)read_context(c) / (double)original);
    if (is_finite_from(factor, 1e-30))
        return factor;
    ead_config_fail(c, EAD_ERR_FORMAT, "RoPE's factor is %g, not a positive number", factor);
    return 1;
}

/* ---- YaRN ---- */

static double read_yarn_amplitude(ead_config *c, float factor) {
    const float mscale = read_float(c, "mscale|", ead_is_gguf(c) ? 1 : 0);
    const float all_dim = read_float(c, "mscale_all_dim|rope.scaling.yarn_log_multiplier", 0);
    const double usual = mscale != 0 && all_dim != 0
                             ? ead_yarn_amplitude(factor, mscale) / ead_yarn_amplitude(factor, all_dim)
                             : ead_yarn_amplitude(factor, 1);
    const double stated = ead_read_number(c, "attention_factor|rope.scaling.yarn_attn_factor", usual);

    /* The converter also fills that key from a folder's attn_factor, which neither transformers nor
     * llama.cpp reads. DeepSeek-R1-0528-Qwen3 has one, and it is the usual amplitude's inverse. */
    return ead_is_gguf(c) && fabs(stated * usual - 1) < 1e-6 ? usual : stated;
}

static void read_yarn(ead_config *c, ead_rope *rope) {
    const size_t original = ead_read_original_context(c);
    rope->trained_on = (double)original;
    rope->yarn = (ead_yarn){
        .factor = read_stretch(c, original),
        .beta_fast = read_float(c, "beta_fast|rope.scaling.yarn_beta_fast", 32),
        .beta_slow = read_float(c, "beta_slow|rope.scaling.yarn_beta_slow", 1),
        .truncate = ead_read_flag(c, "truncate|rope.scaling.yarn_truncate", true),
    };
    if (rope->yarn.factor < 1)
        ead_config_fail(c, EAD_ERR_FORMAT, "YaRN's factor is %g, not a number from 1 up", rope->yarn.factor);
    ead_expect(c, "|rope.scaling.yarn_ext_factor", 1);
    rope->amplitude = (float)read_yarn_amplitude(c, rope->yarn.factor);
}

/* ---- Folders ---- */

static void read_factors(ead_config *c, const char *key, size_t count, float *out) {
    double factors[EAD_MOST_PAIRS];
    if (count > EAD_MOST_PAIRS || !ead_read_list(c, key, count, factors)) {
        ead_config_fail(c, EAD_ERR_FORMAT, "'%s' is not a list of %zu numbers", key, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = (float)factors[i];
        if (!ead_slows(out[i]))
            ead_config_fail(c, EAD_ERR_FORMAT, "'%s' holds %g, not a factor from 1 up", key, factors[i]);
    }
}

static void read_longrope(ead_config *c, ead_rope *rope) {
    rope->long_from = ead_read_original_context(c);
    read_factors(c, "short_factor", rope->width / 2, rope->short_factors);
    read_factors(c, "long_factor", rope->width / 2, rope->long_factors);
    const double usual = ead_longrope_amplitude(read_stretch(c, rope->long_from), rope->long_from);
    rope->amplitude = read_float(c, "attention_factor", usual);
}

/* The first Phi-3 folders call it "su", or even "yarn". */
static bool is_longrope(ead_config *c, ead_str kind) {
    return ead_str_is(kind, "longrope") || ead_str_is(kind, "su") ||
           (ead_str_is(kind, "yarn") && ead_config_has(c, "long_factor"));
}

static void read_scaling(ead_config *c, ead_rope *rope) {
    const ead_str kind = ead_read_word(c, "rope_type,type", "default");
    if (ead_str_is(kind, "linear")) {
        rope->linear = ead_read_number(c, "factor", NAN);
    } else if (ead_str_is(kind, "llama3")) {
        rope->slow = ead_read_number(c, "factor", NAN);
        rope->low = ead_read_number(c, "low_freq_factor", NAN);
        rope->high = ead_read_number(c, "high_freq_factor", NAN);
        rope->trained_on = ead_read_number(c, ORIGINAL_CONTEXT, NAN);
    } else if (is_longrope(c, kind)) {
        read_longrope(c, rope);
    } else if (ead_str_is(kind, "yarn")) {
        read_yarn(c, rope);
    } else if (!ead_str_is(kind, "default")) {
        refuse_kind(c, kind);
    } else if (!ead_config_has(c, "rope_type,type") && ead_config_has(c, "factor")) {
        ead_config_fail(c, EAD_ERR_FORMAT, "'rope_type' is missing");
    }
}

static double read_rotated_share(ead_config *c, double fallback) {
    if (!c->arch->partial_rotation)
        ead_expect(c, "partial_rotary_factor", 1);
    return ead_read_number(c, "partial_rotary_factor", fallback);
}

/* The first pairs turn as they would if all did, and the others stand still. */
static ead_rope read_proportional(ead_config *c, size_t head_width, double base) {
    ead_rope rope = plain_rope(head_width, ead_read_number(c, "rope_theta", base));
    const double share = ead_read_number(c, "partial_rotary_factor", 1);
    rope.linear = ead_read_number(c, "factor", 1);
    rope.n_still = (head_width - checked_width(c, 2 * floor(share * (double)head_width / 2), head_width)) / 2;
    return rope;
}

static ead_rope read_object(ead_config *c, json_t *parameters, size_t head_width, double base) {
    if (parameters && !json_is_object(parameters))
        ead_config_fail(c, EAD_ERR_FORMAT, "'rope_scaling' is not an object");
    double share = read_rotated_share(c, 1);
    json_t *outer = ead_config_enter(c, parameters);
    ead_rope rope;
    if (ead_str_is(ead_read_word(c, "rope_type,type", ""), "proportional")) {
        rope = read_proportional(c, head_width, base);
    } else {
        share = read_rotated_share(c, share);
        const size_t width =
            share == 1 ? head_width : checked_width(c, (double)head_width * share, head_width);
        rope = plain_rope(width, ead_read_number(c, "rope_theta", base));
        read_scaling(c, &rope);
    }
    ead_config_enter(c, outer);
    return checked(c, rope);
}

bool ead_has_sliding_rope(ead_config *c) {
    return ead_json_member(all_parameters(c), "sliding_attention") != NULL;
}

/* ---- GGUF ---- */

static size_t read_gguf_width(ead_config *c, size_t head_width) {
    static const char key[] = "rope.dimension_count";
    if (!c->arch->partial_rotation)
        ead_expect(c, key, (double)head_width);
    const size_t width = ead_read_size(c, key, (int64_t)head_width, EAD_MAX_WIDTH);
    return width == head_width ? width : checked_width(c, (double)width, head_width);
}

static ead_rope read_gguf(ead_config *c, size_t head_width) {
    ead_rope rope = plain_rope(read_gguf_width(c, head_width), ead_read_number(c, "rope.freq_base", 1e4));
    const bool has_factors = ead_tensor_find(&c->checkpoint->tensors, "rope_factors_long.weight") != NULL;
    const ead_str kind = ead_read_word(c, "rope.scaling.type", has_factors ? "longrope" : "linear");
    const double factor = ead_read_number(c, FACTOR, 1);
    if (ead_str_is(kind, "linear"))
        rope.linear = factor == 0 ? 1 : factor;
    else if (ead_str_is(kind, "longrope"))
        rope.long_from = ead_read_original_context(c);
    else if (ead_str_is(kind, "yarn") && factor != 0)
        read_yarn(c, &rope);
    else if (!ead_str_is(kind, "none") && factor != 0)
        refuse_kind(c, kind);
    rope.amplitude *= read_float(c, "rope.scaling.attn_factor", 1);
    return checked(c, rope);
}

/* ---- Either ---- */

ead_rope ead_read_rope(ead_config *c, size_t head_width) {
    if (ead_is_gguf(c))
        return read_gguf(c, head_width);
    json_t *all = all_parameters(c), *full = ead_json_member(all, "full_attention");
    return read_object(c, full || ead_has_sliding_rope(c) ? full : all, head_width,
                       ead_read_number(c, "rope_theta", 1e4));
}

ead_rope ead_read_sliding_rope(ead_config *c, size_t head_width) {
    const double base = ead_read_number(c, "rope_local_base_freq,rope_theta|rope.freq_base_swa", 1e4);
    json_t *parameters = ead_json_member(all_parameters(c), "sliding_attention");
    ead_rope rope = ead_is_gguf(c) ? checked(c, plain_rope(head_width, base))
                                   : read_object(c, parameters, head_width, base);
    rope.lacks_table = true;
    return rope;
}

ead_rope ead_read_named_rope(ead_config *c, const char *name, size_t head_width, double base) {
    json_t *all = all_parameters(c), *named = ead_json_member(all, name);
    return ead_is_gguf(c) ? read_gguf(c, head_width) : read_object(c, named ? named : all, head_width, base);
}
