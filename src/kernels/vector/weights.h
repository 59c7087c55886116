/* Reads the blocks of a quantised panel into vectors, or copies them to a form that is quicker to read.
 *
 * An instruction set first defines four constants:
 *   BYTE_CODE_BIAS  0 to have codes that fill a byte signed, or 128 to have them unsigned. Others are always
 *                   unsigned.
 *   EXTRA_VECTORS   how many vectors it makes of a block's two factors
 *   FOLDS_FACTORS   whether unpacking multiplies codes by their factors, where the products fit a byte
 *   SUMS_IN_16_BITS whether it sums products in 16 bits, so that wide codes need tiles of their own */
#ifndef EAD_KERNELS_VECTOR_WEIGHTS_H
#define EAD_KERNELS_VECTOR_WEIGHTS_H

#include "kernels/vector/vector.h"

/* A strip is two vectors of outputs: half a panel at four lanes, one at eight and two at sixteen. */
enum { STRIP = 2 };

typedef struct {
    vb codes[8][STRIP];
    vf scale[STRIP];
    vf extra[EXTRA_VECTORS][STRIP]; /* the minimum, the factors, or a correction for split codes */
} unpacked_block;

/* The minimums of a type that has one for each half. They lie apart, so that other copies stay dense. */
typedef struct {
    vf of_half[2][STRIP];
} unpacked_mins;

/* One block of a strip, in a panel or in its unpacked copy. Below, `v` is a vector of that strip. */
typedef struct {
    bool is_unpacked;
    const unpacked_block *unpacked;
    const unpacked_mins *mins;
    const uint8_t *unit, *codes;
    size_t index; /* of the block, within the unit */
    size_t first; /* the strip's first vector, within the panel */
} weight_block;

/* An instruction set defines these. Each reads the two bytes that each of LANES rows has for its halves. */
INLINE vf v_load_factors(const uint8_t *pairs, size_t which, bool low_nibbles); /* vector `which` of them */
INLINE vi v_load_high_nibbles(const uint8_t *pairs, size_t half);

INLINE bool has_byte_codes(ead_layout layout) {
    return layout.bits == 8 || layout.codes == EAD_CODES_IQ4;
}

/* Codes that stand for values so large that x86 cannot sum a block's products, or a half's, in 16 bits. */
INLINE bool has_wide_codes(ead_layout layout) {
    return layout.codes == EAD_CODES_IQ2 || layout.codes == EAD_CODES_IQ3;
}

INLINE bool has_factors(ead_layout layout) {
    return layout.scales == EAD_SCALES_HALVES;
}

INLINE bool folds_factors(ead_layout layout) {
    return FOLDS_FACTORS && has_factors(layout) && layout.bits <= 3 && layout.codes == EAD_CODES_PLAIN;
}

/* Signed codes and factors give products from -124 to 128. Negated, with the scale, they are byte codes. */
INLINE bool folds_to_bytes(ead_layout layout) {
    return folds_factors(layout) && layout.zero != 0;
}

INLINE weight_block find_block(ead_type type, const uint8_t *panel, size_t b, size_t first) {
    const ead_layout layout = ead_layout_of(type);
    const uint8_t *unit = panel + b / layout.blocks * layout.size;
    return (weight_block){.unit = unit,
                          .codes = unit + layout.header + b % layout.blocks * layout.stride,
                          .index = b % layout.blocks,
                          .first = first};
}

INLINE sixteen_bytes load_sixteen(const void *at) {
    sixteen_bytes bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

INLINE vb load_plane(weight_block w, size_t plane, size_t v) {
    vb bytes;
    memcpy(&bytes, w.codes + plane * EAD_PLANE + (w.first + v) * sizeof bytes, sizeof bytes);
    return bytes;
}

/* Moves bit `from` of every byte to bit `to`, and keeps the bits in `mask`. */
INLINE vb move_bits(vb plane, size_t from, size_t to, uint8_t mask) {
    return (from == to ? plane : v_shift_bytes(plane, (int)to - (int)from)) & mask;
}

/* As ead_group_codes, for codes narrower than a byte. */
INLINE vb group_codes(uint32_t bits, weight_block w, size_t g, size_t v) {
    if (bits == 2)
        return move_bits(load_plane(w, g / 4, v), g % 4 * 2, 0, 3);
    if (bits == 3 && g < 6)
        return move_bits(load_plane(w, g % 3, v), g / 3 * 3, 0, 7);
    if (bits == 3)
        return move_bits(load_plane(w, g - 6, v), 6, 0, 3) | move_bits(load_plane(w, 2, v), g, 2, 4);
    vb codes = load_plane(w, g % 4, v);
    codes = g < 4 ? codes & 15 : v_high_nibbles(codes);
    if (bits == 5)
        codes |= move_bits(load_plane(w, 4, v), g, 4, 0x10);
    if (bits == 6)
        codes |= move_bits(load_plane(w, 4 + g / 4, v), g % 4 * 2, 4, 0x30);
    return codes;
}

INLINE vb block_codes(ead_type type, weight_block w, size_t g, size_t v) {
    const ead_layout layout = ead_layout_of(type);
    if (w.is_unpacked)
        return w.unpacked->codes[g][v];
    if (layout.bits == 8)
        return load_plane(w, g, v) ^ (uint8_t)BYTE_CODE_BIAS;
    vb codes = group_codes(layout.bits, w, g, v);
    if (layout.codes != EAD_CODES_PLAIN) {
        const uint8_t bias = has_byte_codes(layout) ? BYTE_CODE_BIAS : 0;
        codes = v_look_up(load_sixteen(ead_code_values[layout.codes]) ^ bias, codes);
    }
    return codes;
}

/* By words, since x86 cannot shift bytes; so the bits that move in are the neighbours'. */
INLINE sixteen_bytes shift_right(sixteen_bytes bytes, int count) {
    typedef uint32_t four_words __attribute__((vector_size(16)));
    return (sixteen_bytes)((four_words)bytes >> count);
}

/* A block's six-bit scales and minimums. */
INLINE void packed_scales(sixteen_bytes *scales, sixteen_bytes *mins, weight_block w) {
    const uint8_t *bytes = w.unit + 64 + w.index % 4 * EAD_PANEL;
    *scales = load_sixteen(bytes);
    *mins = load_sixteen(bytes + 4 * EAD_PANEL);
    if (w.index < 4) {
        *scales &= 63;
        *mins &= 63;
    } else {
        const sixteen_bytes low = load_sixteen(bytes + 8 * EAD_PANEL);
        *scales = (low & 15) | (shift_right(*scales, 2) & 0x30);
        *mins = (shift_right(low, 4) & 15) | (shift_right(*mins, 2) & 0x30);
    }
}

/* As ead_power_scale. The second term is the larger for just the two denormals. */
INLINE vf power_scales(vi e) {
    return (vf)v_max_int((e - 1) * (1 << 23), (e + 1) * (1 << 21));
}

INLINE const uint8_t *factor_pairs(weight_block w, size_t v) {
    return w.codes - 32 + 2 * LANES * (w.first + v);
}

INLINE vf block_factors(ead_type type, weight_block w, size_t which, size_t v) {
    if (w.is_unpacked)
        return w.unpacked->extra[which][v];
    return v_load_factors(factor_pairs(w, v), which, ead_layout_of(type).mins != 0);
}

/* The scales of nv vectors, and their minimums if the type has one for each block. */
INLINE void block_scales(vf *scale, vf *min, ead_type type, weight_block w, size_t nv) {
    const ead_layout layout = ead_layout_of(type);
    sixteen_bytes scales = {0}, mins = {0};
    if (!w.is_unpacked && layout.scales == EAD_SCALES_PACKED)
        packed_scales(&scales, &mins, w);
    EAD_UNROLL
    for (size_t v = 0; v < nv; v++) {
        const size_t row = LANES * (w.first + v);
        scale[v] = w.is_unpacked               ? w.unpacked->scale[v]
                   : ead_has_f16_scale(layout) ? v_load_f16(w.unit + 2 * row)
                                               : v_splat(1);
        if (layout.mins == 1)
            min[v] = w.is_unpacked ? w.unpacked->extra[0][v] : v_load_f16(w.unit + 32 + 2 * row);
        if (w.is_unpacked)
            continue;
        if (ead_code_fraction(layout.codes) != 1)
            scale[v] *= ead_code_fraction(layout.codes);
        switch (layout.scales) {
        case EAD_SCALES_NONE:
        case EAD_SCALES_F16:
        case EAD_SCALES_HALVES:
            break;
        case EAD_SCALES_POWER:
            scale[v] = power_scales(v_load_bytes(w.unit + row) & 0xFF);
            break;
        case EAD_SCALES_BYTES:
            scale[v] *= v_from_int(v_load_bytes(w.unit + 32 + w.index * EAD_PANEL + row));
            break;
        case EAD_SCALES_PACKED:
            scale[v] *= v_from_int(v_widen_bytes(scales, w.first + v));
            min[v] = -min[v] * v_from_int(v_widen_bytes(mins, w.first + v));
            break;
        }
    }
}

/* For a type with a minimum for each half. */
INLINE vf half_mins(weight_block w, size_t half, size_t v) {
    if (w.is_unpacked)
        return w.mins->of_half[half][v];
    const vf dmin = v_load_f16(w.unit + 32 + 2 * LANES * (w.first + v));
    return -dmin * v_from_int(v_load_high_nibbles(factor_pairs(w, v), half));
}

/* Multiplies a lane's four codes as one word. Each result fits its byte, so the carries cancel. */
INLINE vb fold_factors(ead_type type, vb codes, vf factors) {
    const ead_layout layout = ead_layout_of(type);
    const vu factor = (vu)v_truncate(factors), products = (vu)codes * factor;
    if (!folds_to_bytes(layout))
        return (vb)products;
    const vu biased = EAD_EACH_BYTE(128 + (uint32_t)layout.zero * factor) - products;
    return (vb)biased ^ (uint8_t)(128 - BYTE_CODE_BIAS);
}

/* The vectors of a strip that lie in one panel. */
enum { PANEL_STRIP = STRIP / TILE_PANELS };

/* Copies a block's PANEL_STRIP vectors to those of a strip from `to` on. */
INLINE void unpack(unpacked_block *out, unpacked_mins *mins, size_t to, ead_type type, weight_block w) {
    const ead_layout layout = ead_layout_of(type);
    const size_t extras = has_factors(layout) && !folds_factors(layout) ? EXTRA_VECTORS : 0;
    EAD_UNROLL
    for (size_t v = 0; v < PANEL_STRIP; v++) {
        EAD_UNROLL
        for (size_t g = 0; g < 8; g++) {
            const vb codes = block_codes(type, w, g, v);
            out->codes[g][to + v] =
                folds_factors(layout) ? fold_factors(type, codes, block_factors(type, w, g / 4, v)) : codes;
        }
        EAD_UNROLL
        for (size_t which = 0; which < extras; which++)
            out->extra[which][to + v] = block_factors(type, w, which, v);
        if (layout.mins == 2) {
            mins->of_half[0][to + v] = half_mins(w, 0, v);
            mins->of_half[1][to + v] = half_mins(w, 1, v);
        }
    }
    block_scales(out->scale + to, out->extra[0] + to, type, w, PANEL_STRIP);
    EAD_UNROLL
    for (size_t v = 0; v < PANEL_STRIP; v++)
        if (folds_to_bytes(layout))
            out->scale[to + v] = -out->scale[to + v];
}

#endif
