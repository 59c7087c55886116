/* The sizes and names of the weight types, and conversions between float widths. */
#ifndef EAD_BASE_TYPES_H
#define EAD_BASE_TYPES_H

#include "base/base.h"
#include "base/type_table.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are read as little-endian");

/* Every type's number is below this. */
enum { EAD_TYPE_LIMIT = 48 };

/* The sketch's type, which the public header leaves out. */
#define EAD_NIBBLES ((ead_type)4)

typedef struct {
    const char *name;
    uint32_t block_values; /* 1 for the float types */
    uint32_t block_bytes;
    uint32_t d_at; /* where in a block its scale lies */
} ead_type_info;

extern const ead_type_info ead_types[EAD_TYPE_LIMIT];

/* Returns NULL for a number that is no ead_type. */
const ead_type_info *ead_type_lookup(uint32_t type);

/* The names of all the types that a file may use, each after a comma and a space but the first. */
const char *ead_type_names(void);

static inline bool ead_type_is_float(ead_type type) {
    return type == EAD_F32 || type == EAD_F16 || type == EAD_BF16;
}

/* The bytes that `count` values take in a file; count is a multiple of the block. */
static inline size_t ead_type_bytes(ead_type type, size_t count) {
    return count / ead_types[type].block_values * ead_types[type].block_bytes;
}

static inline uint32_t ead_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float ead_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float ead_bf16_to_float(uint16_t half) {
    return ead_bits_float((uint32_t)half << 16);
}

static inline float ead_f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7FFFu;
    if (rest < 0x400)
        return ead_bits_float(sign | ead_float_bits((float)rest * 0x1p-24f));
    return ead_bits_float(sign | ((rest << 13) + (rest < 0x7C00 ? 112u << 23 : 224u << 23)));
}

/* Both round to nearest even, overflow to infinity and keep a NaN a NaN. */
uint16_t ead_float_to_f16(float value);
uint16_t ead_float_to_bf16(float value);

/* Widens `count` values of a float type, which need no alignment. */
void ead_widen(float *out, ead_type type, const void *values, size_t count);

#endif
