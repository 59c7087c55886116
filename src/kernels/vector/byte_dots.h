/* The integer dot products of a block, where one instruction adds four products of bytes to a 32-bit lane. */
#ifndef EAD_KERNELS_VECTOR_BYTE_DOTS_H
#define EAD_KERNELS_VECTOR_BYTE_DOTS_H

enum { EXTRA_VECTORS = 2, FOLDS_FACTORS = true, SUMS_IN_16_BITS = false };

#include "kernels/vector/quantised_product.h"

/* An instruction set defines these. */
INLINE vi v_dot_group(vi sums, vb codes, const int8_t q[EAD_BLOCK], size_t g); /* with group g of q */
INLINE vi v_load_shorts(const void *shorts);                                   /* LANES signed ones */
INLINE void sum_halves(int32_t sums[2], const int8_t q[EAD_BLOCK]);

#ifdef PAIRS_ROWS
/* As part_dots, for a whole strip that is unpacked. */
INLINE void paired_dots(tile out, size_t nr, const unpacked_block *w, const input_block *x, size_t part,
                        size_t parts);
#else
#define paired_dots(out, nr, w, x, part, parts) (void)0
#endif

INLINE int32_t zero_code(ead_layout layout) {
    return has_byte_codes(layout) ? BYTE_CODE_BIAS : layout.zero;
}

/* A sum starts from minus the code for zero, times the inputs' sum. With factors, each half has its own. */
INLINE void write_corrections(input_block *out, ead_layout layout) {
    int32_t halves[2];
    sum_halves(halves, out->q);
    if (layout.mins == 2) {
        out->half_sums[0] = out->scale * (float)halves[0];
        out->half_sums[1] = out->scale * (float)halves[1];
        return;
    }
    out->sum = out->scale * (float)(halves[0] + halves[1]);
    out->start[0] = -zero_code(layout) * (has_factors(layout) ? halves[0] : halves[0] + halves[1]);
    out->start[1] = -zero_code(layout) * halves[1];
}

INLINE vf v_load_factors(const uint8_t *pairs, size_t which, bool low_nibbles) {
    const vi both = v_load_shorts(pairs);
    if (low_nibbles)
        return v_from_int(both >> (which ? 8 : 0) & 15);
    return v_from_int(which ? both >> 8 : (vi)((vu)both << 24) >> 24);
}

INLINE vi v_load_high_nibbles(const uint8_t *pairs, size_t half) {
    return v_load_shorts(pairs) >> (half ? 12 : 4) & 15;
}

/* The sums of part `part` of the block's `parts`. */
INLINE void part_dots(tile out, ead_type type, size_t nr, size_t nv, weight_block w, const input_block *x,
                      size_t part, size_t parts) {
    if (HAS_PAIRS && w.is_unpacked) {
        paired_dots(out, nr, w.unpacked, x, part, parts);
        return;
    }
    vi sums[LONE_TILE_ROWS][STRIP];
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        sums[i / nv][i % nv] = (vi){0} + (zero_code(ead_layout_of(type)) ? x[i / nv].start[part] : 0);
    EAD_UNROLL
    for (size_t g = part * 8 / parts; g < (part + 1) * 8 / parts; g++) {
        vb codes[STRIP];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++)
            codes[v] = block_codes(type, w, g, v);
        EAD_UNROLL
        for (size_t i = 0; i < nr * nv; i++)
            sums[i / nv][i % nv] = v_dot_group(sums[i / nv][i % nv], codes[i % nv], x[i / nv].q, g);
    }
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        out[i / nv][i % nv] = v_from_int(sums[i / nv][i % nv]);
}

/* Factors are applied in floats, which multiply faster and are exact here. A zero may come
 * out negative, but none survives in a total that starts from +0. */
INLINE void block_dots(tile out, ead_type type, size_t nr, size_t nv, weight_block w, const input_block *x) {
    const ead_layout layout = ead_layout_of(type);
    if (!has_factors(layout) || (w.is_unpacked && folds_factors(layout))) {
        part_dots(out, type, nr, nv, w, x, 0, 1);
        return;
    }
    EAD_UNROLL
    for (size_t half = 0; half < 2; half++) {
        tile dots;
        part_dots(dots, type, nr, nv, w, x, half, 2);
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            const vf scale = block_factors(type, w, half, v);
            EAD_UNROLL
            for (size_t r = 0; r < nr; r++)
                out[r][v] = half ? v_fma(dots[r][v], scale, out[r][v]) : dots[r][v] * scale;
        }
    }
}

#endif
