/* The keys of RoPE and its scalings. A folder keeps them in an object, or in one for each kind of layer. */
#include <math.h>

#include "model/arch/decoder.h"

static void refuse_kind(ead_config *c, ead_str kind) {
    ead_config_fail(
        c, EAD_ERR_UNSUPPORTED,
        "RoPE scaling of the kind '%.*s' is not supported; use a model with none, linear or llama3",
        EAD_STR_ARG(kind));
}

static ead_rope checked(ead_config *c, ead_rope rope) {
    const bool has_sound_bands =
        rope.slow >= 1 && rope.low > 0 && rope.high >= rope.low && rope.trained_on > 0;
    if (!(rope.base >= 1 && rope.base < 1e30 && rope.linear >= 1 && rope.linear < 1e30) ||
        (rope.slow != 0 && !has_sound_bands))
        ead_config_fail(c, EAD_ERR_FORMAT, "the RoPE base or its scaling factors are out of range");
    return rope;
}

/* ---- Folders ---- */

static void read_scaling(ead_config *c, ead_rope *rope) {
    const ead_str kind = ead_read_word(c, "rope_type,type", "default");
    if (ead_str_is(kind, "linear")) {
        rope->linear = ead_read_number(c, "factor", NAN);
    } else if (ead_str_is(kind, "llama3")) {
        rope->slow = ead_read_number(c, "factor", NAN);
        rope->low = ead_read_number(c, "low_freq_factor", NAN);
        rope->high = ead_read_number(c, "high_freq_factor", NAN);
        rope->trained_on = ead_read_number(c, "original_max_position_embeddings", NAN);
    } else if (!ead_str_is(kind, "default")) {
        refuse_kind(c, kind);
    } else if (!ead_config_has(c, "rope_type,type") && ead_config_has(c, "factor")) {
        ead_config_fail(c, EAD_ERR_FORMAT, "'rope_type' is missing");
    }
}

static ead_rope read_object(ead_config *c, json_t *parameters, size_t width, double base) {
    if (parameters && !json_is_object(parameters))
        ead_config_fail(c, EAD_ERR_FORMAT, "'rope_scaling' is not an object");
    ead_expect(c, "partial_rotary_factor", 1);
    json_t *outer = ead_config_enter(c, parameters);
    ead_expect(c, "partial_rotary_factor", 1);
    ead_rope rope = {.width = width, .base = ead_read_number(c, "rope_theta", base), .linear = 1};
    read_scaling(c, &rope);
    ead_config_enter(c, outer);
    return checked(c, rope);
}

static json_t *all_parameters(const ead_config *c) {
    json_t *scaling = ead_json_member(c->root, "rope_scaling");
    return scaling ? scaling : ead_json_member(c->root, "rope_parameters");
}

bool ead_has_sliding_rope(ead_config *c) {
    return ead_json_member(all_parameters(c), "sliding_attention") != NULL;
}

/* ---- GGUF ---- */

static ead_rope read_gguf(ead_config *c, size_t width) {
    ead_expect(c, "rope.dimension_count", (double)width);
    ead_rope rope = {.width = width, .base = ead_read_number(c, "rope.freq_base", 1e4)};
    rope.linear = ead_read_number(c, "rope.scaling.factor,rope.scale_linear", 1);
    const ead_str kind = ead_read_word(c, "rope.scaling.type", "linear");
    if (ead_str_is(kind, "none") || rope.linear == 0)
        rope.linear = 1;
    else if (!ead_str_is(kind, "linear"))
        refuse_kind(c, kind);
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
    if (ead_is_gguf(c))
        return checked(c, (ead_rope){.width = head_width, .base = base, .linear = 1});
    return read_object(c, ead_json_member(all_parameters(c), "sliding_attention"), head_width, base);
}
