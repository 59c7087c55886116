#include "base/types.h"

#define CHECK(NAME, number, ...) _Static_assert(EAD_##NAME == (number), "ead_type differs from the table");
EAD_ALL_TYPES(CHECK)

#define INFO(NAME, number, values, bytes, d_at, ...) [number] = {#NAME, values, bytes, d_at},
const ead_type_info ead_types[EAD_TYPE_LIMIT] = {EAD_ALL_TYPES(INFO)};

/* The switch has no default, so that the compiler finds a public type that the table lacks. */
const ead_type_info *ead_type_lookup(uint32_t type) {
#define CASE(NAME, ...) case EAD_##NAME:
    switch ((ead_type)type) {
        EAD_FILE_TYPES(CASE)
        return &ead_types[type];
    }
    return NULL;
}

const char *ead_type_names(void) {
#define AFTER_COMMA(NAME, ...) ", " #NAME
    static const char names[] = EAD_FILE_TYPES(AFTER_COMMA);
    return names + strlen(", ");
}

/* value / 2^shift, rounded to nearest even. */
static uint32_t shift_rounding(uint32_t value, uint32_t shift) {
    return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

uint16_t ead_float_to_f16(float value) {
    uint32_t bits = ead_float_bits(value);
    uint32_t sign = bits >> 16 & 0x8000, rest = bits & 0x7FFFFFFF, exponent = rest >> 23;
    if (rest > 0x7F800000)
        return (uint16_t)(sign | 0x7E00 | (rest >> 13 & 0x3FF));
    if (exponent > 142)
        return (uint16_t)(sign | 0x7C00);
    if (exponent > 112)
        return (uint16_t)(sign | shift_rounding(rest - (112u << 23), 13));
    if (exponent > 101)
        return (uint16_t)(sign | shift_rounding((rest & 0x7FFFFF) | 0x800000, 126 - exponent));
    return (uint16_t)sign;
}

uint16_t ead_float_to_bf16(float value) {
    uint32_t bits = ead_float_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)shift_rounding(bits, 16);
}

void ead_widen(float *out, ead_type type, const void *values, size_t count) {
    assert(ead_type_is_float(type));
    const char *bytes = values;
    uint16_t half;
    if (type == EAD_F32) {
        memcpy(out, values, count * sizeof *out);
    } else if (type == EAD_BF16) {
        for (size_t i = 0; i < count; i++) {
            memcpy(&half, bytes + 2 * i, sizeof half);
            out[i] = ead_bf16_to_float(half);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            memcpy(&half, bytes + 2 * i, sizeof half);
            out[i] = ead_f16_to_float(half);
        }
    }
}
