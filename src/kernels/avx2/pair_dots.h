/* The integer dot products of a block on x86 without VNNI, where one instruction adds two products of bytes
 * into 16 bits. An instruction set first defines `ints`, its type of integer vectors, and WIDE, which names
 * an intrinsic of that width.
 *
 * Codes of up to six bits are unsigned, and their products are summed in 16 bits. Those sums may wrap on
 * the way, but they start from a correction that centres the codes, and centred they fit. Wide codes
 * would not, so each group's products are widened to 32 bits at once. */
#ifndef EAD_KERNELS_AVX2_PAIR_DOTS_H
#define EAD_KERNELS_AVX2_PAIR_DOTS_H

enum { BYTE_CODE_BIAS = 0, EXTRA_VECTORS = 1, FOLDS_FACTORS = false, SUMS_IN_16_BITS = true };
#define SPLITS_BYTE_CODES

#include "kernels/vector/quantised_product.h"

typedef ints tile_ints[LONE_TILE_ROWS][STRIP];

/* An instruction set defines these. */
INLINE ints v_load_signed_bytes(const void *bytes); /* 2 * LANES of them, as 16-bit integers */
INLINE ints v_negate_where(ints bytes, ints signs); /* unspecified where a sign is zero */

INLINE ints splat32(const void *at) {
    int32_t word;
    memcpy(&word, at, sizeof word);
    return WIDE(set1_epi32)(word);
}

/* A lane's two 16-bit sums take inputs 0, 1 and 2, 3 of each group. start[0] is what those sums start
 * from: minus the centre of the codes, times the inputs' sums. With factors it covers the block's first half
 * and start[1] the second; where the centre is not the type's zero, start[1] puts it back. For wide
 * codes, start[0] is instead what the 32-bit sum starts from, or with factors each half's sum of inputs in
 * 16 bits. */
INLINE void write_corrections(input_block *out, ead_layout layout) {
    if (has_byte_codes(layout))
        return;
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), _mm256_loadu_si256((const void *)out->q));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4E));
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xB1));
    __m128i halves = _mm_unpacklo_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    if (layout.mins == 2) {
        const __m128i sums = _mm_madd_epi16(halves, _mm_set1_epi16(1));
        _mm_storeu_si64(out->half_sums, (__m128i)(_mm_cvtepi32_ps(sums) * out->scale));
        return;
    }
    if (has_wide_codes(layout) && has_factors(layout)) {
        const __m128i sums = _mm_madd_epi16(halves, _mm_set1_epi16(1));
        out->start[0] = _mm_cvtsi128_si32(_mm_packs_epi32(sums, sums));
        return;
    }
    __m128i whole = _mm_add_epi16(halves, _mm_shuffle_epi32(halves, 0xB1));
    int32_t sum = _mm_cvtsi128_si32(_mm_madd_epi16(whole, _mm_set1_epi16(1)));
    if (has_wide_codes(layout)) {
        out->start[0] = -layout.zero * sum;
        return;
    }

    __m128i centre = _mm_set1_epi16((int16_t)(layout.bits == 5 ? -16 : -layout.zero));
    _mm_storeu_si64(out->start, _mm_mullo_epi16(has_factors(layout) ? halves : whole, centre));
    if (!has_factors(layout))
        out->start[1] = 16 * sum;
    out->sum = out->scale * (float)sum;
}

/* Both in one vector, as 16-bit integers. */
INLINE vf v_load_factors(const uint8_t *pairs, size_t which, bool low_nibbles) {
    (void)which;
    const vi both = (vi)v_load_signed_bytes(pairs);
    return (vf)(low_nibbles ? both & 0x000F000F : both);
}

INLINE vi v_load_high_nibbles(const uint8_t *pairs, size_t half) {
    return (vi)v_load_signed_bytes(pairs) >> (half ? 20 : 4) & 15;
}

/* The 16-bit sums of `count` groups from `first`, started from x.start[which]. */
INLINE void narrow_sums(tile_ints sums, ead_type type, size_t nr, size_t nv, weight_block w,
                        const input_block *x, size_t first, size_t count, size_t which) {
    const ead_layout layout = ead_layout_of(type);
    const bool centred = layout.zero != 0 || layout.bits > 4;
    EAD_UNROLL
    for (size_t g = first; g < first + count; g++) {
        ints codes[STRIP];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++)
            codes[v] = (ints)block_codes(type, w, g, v);
        EAD_UNROLL
        for (size_t r = 0; r < nr; r++) {
            const ints inputs = splat32(x[r].q + 4 * g);
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++) {
                ints products = WIDE(maddubs_epi16)(codes[v], inputs);
                if (g > first)
                    products = WIDE(add_epi16)(products, sums[r][v]);
                else if (centred)
                    products = WIDE(add_epi16)(products, splat32(&x[r].start[which]));
                PIN(products);
                sums[r][v] = products;
            }
        }
    }
}

INLINE void narrow_dots(tile_ints dots, ead_type type, size_t nr, size_t nv, weight_block w,
                        const input_block *x) {
    const ead_layout layout = ead_layout_of(type);
    narrow_sums(dots, type, nr, nv, w, x, 0, 8, 0);
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++) {
        ints dot = WIDE(madd_epi16)(dots[i / nv][i % nv], WIDE(set1_epi16)(1));
        if (layout.zero == 0 && layout.bits > 4)
            dot = WIDE(add_epi32)(dot, splat32(&x[i / nv].start[1]));
        dots[i / nv][i % nv] = dot;
    }
}

/* One half's factor, in both 16-bit parts of each lane. */
INLINE ints half_factors(ints both, size_t half) {
    const int32_t pick = half ? 0x03020302 : 0x01000100;
    return WIDE(shuffle_epi8)(both, (ints)((v_iota() & 3) * 0x04040404 + pick));
}

/* Widening each half's sums multiplies them by its factor for free. */
INLINE void factor_dots(tile_ints dots, ead_type type, size_t nr, size_t nv, weight_block w,
                        const input_block *x) {
    EAD_UNROLL
    for (size_t half = 0; half < 2; half++) {
        tile_ints sums;
        narrow_sums(sums, type, nr, nv, w, x, 4 * half, 4, half);
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            const ints scales = half_factors((ints)block_factors(type, w, 0, v), half);
            EAD_UNROLL
            for (size_t r = 0; r < nr; r++) {
                ints dot = WIDE(madd_epi16)(sums[r][v], scales);
                dots[r][v] = half ? WIDE(add_epi32)(dots[r][v], dot) : dot;
            }
        }
    }
}

/* Wide codes are below 128, so two products fit 16 bits. With factors, the dots start from minus the type's
 * zero, times each half's factor and sum of inputs. */
INLINE void wide_dots(tile_ints dots, ead_type type, size_t nr, size_t nv, weight_block w,
                      const input_block *x) {
    const ead_layout layout = ead_layout_of(type);
    const ints ones = WIDE(set1_epi16)(1);
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++) {
        ints start = splat32(x[i / nv].start);
        if (has_factors(layout)) {
            const ints both = (ints)block_factors(type, w, 0, i % nv);
            start = WIDE(madd_epi16)(start, WIDE(mullo_epi16)(both, WIDE(set1_epi16)((int16_t)-layout.zero)));
        }
        dots[i / nv][i % nv] = start;
    }
    EAD_UNROLL
    for (size_t g = 0; g < 8; g++) {
        ints codes[STRIP], factors[STRIP];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            codes[v] = (ints)block_codes(type, w, g, v);
            factors[v] = has_factors(layout) ? half_factors((ints)block_factors(type, w, 0, v), g / 4) : ones;
        }
        EAD_UNROLL
        for (size_t r = 0; r < nr; r++) {
            const ints inputs = splat32(x[r].q + 4 * g);
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++) {
                const ints products = WIDE(madd_epi16)(WIDE(maddubs_epi16)(codes[v], inputs), factors[v]);
                ints sum = WIDE(add_epi32)(dots[r][v], products);
                PIN(sum);
                dots[r][v] = sum;
            }
        }
    }
}

/* Eight-bit codes give their signs to the inputs, because two full products would overflow 16 bits. */
INLINE void signed_dots(tile_ints dots, ead_type type, size_t nr, size_t nv, weight_block w,
                        const input_block *x) {
    EAD_UNROLL
    for (size_t g = 0; g < 8; g++) {
        ints codes[STRIP], sizes[STRIP];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            codes[v] = (ints)block_codes(type, w, g, v);
            sizes[v] = WIDE(abs_epi8)(codes[v]);
        }
        EAD_UNROLL
        for (size_t r = 0; r < nr; r++) {
            const ints inputs = splat32(x[r].q + 4 * g);
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++) {
                ints products = WIDE(maddubs_epi16)(sizes[v], v_negate_where(inputs, codes[v]));
                products = WIDE(madd_epi16)(products, WIDE(set1_epi16)(1));
                if (g)
                    products = WIDE(add_epi32)(products, dots[r][v]);
                PIN(products);
                dots[r][v] = products;
            }
        }
    }
}

/* ---- Eight-bit codes with many rows, by Winograd's identity for inner products:
 *
 *     w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
 *
 * The last two terms are worked out once for a block. That leaves as many instructions as signed_dots has,
 * but only one in four needs the multiplier. A block's first part holds its even values, and the second its
 * odd ones. ---- */

INLINE void split_input(input_block *first, input_block *second) {
    const __m256i bytes = _mm256_loadu_si256((const void *)first->q);
    const __m256i even = _mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), odd = _mm256_srai_epi16(bytes, 8);
    _mm256_storeu_si256((void *)first->q, even);
    _mm256_storeu_si256((void *)second->q, odd);
    const __m256i products = _mm256_madd_epi16(even, odd);
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(products), _mm256_extracti128_si256(products, 1));
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4E));
    first->start[0] = -_mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xB1)));
}

INLINE void split_codes(unpacked_block *first, unpacked_block *second, size_t from) {
    EAD_UNROLL
    for (size_t i = 0; i < PANEL_STRIP; i++) {
        const size_t v = from + i;
        ints start = WIDE(set1_epi32)(0);
        EAD_UNROLL
        for (size_t g = 0; g < 8; g++) {
            const ints bytes = (ints)first->codes[g][v],
                       even = WIDE(srai_epi16)(WIDE(slli_epi16)(bytes, 8), 8),
                       odd = WIDE(srai_epi16)(bytes, 8);
            first->codes[g][v] = (vb)even;
            second->codes[g][v] = (vb)odd;
            start = WIDE(sub_epi32)(start, WIDE(madd_epi16)(even, odd));
        }
        first->extra[0][v] = (vf)start;
    }
}

INLINE void split_dots(tile_ints dots, size_t nr, size_t nv, const unpacked_block w[2],
                       const input_block *x) {
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        dots[i / nv][i % nv] = WIDE(add_epi32)((ints)w->extra[0][i % nv], splat32(x[i / nv].start));
    EAD_UNROLL
    for (size_t g = 0; g < 8; g++) {
        ints even[STRIP], odd[STRIP];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            even[v] = (ints)w[0].codes[g][v];
            odd[v] = (ints)w[1].codes[g][v];
        }
        EAD_UNROLL
        for (size_t r = 0; r < nr; r++) {
            const ints even_inputs = splat32(x[r].q + 4 * g), odd_inputs = splat32(x[nr + r].q + 4 * g);
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++) {
                const ints products = WIDE(madd_epi16)(WIDE(add_epi16)(even[v], odd_inputs),
                                                       WIDE(add_epi16)(odd[v], even_inputs));
                ints sum = WIDE(add_epi32)(dots[r][v], products);
                PIN(sum);
                dots[r][v] = sum;
            }
        }
    }
}

INLINE void block_dots(tile out, ead_type type, size_t nr, size_t nv, weight_block w, const input_block *x) {
    const ead_layout layout = ead_layout_of(type);
    tile_ints dots;
    if (has_byte_codes(layout) && w.is_unpacked)
        split_dots(dots, nr, nv, w.unpacked, x);
    else if (has_byte_codes(layout))
        signed_dots(dots, type, nr, nv, w, x);
    else if (has_wide_codes(layout))
        wide_dots(dots, type, nr, nv, w, x);
    else if (has_factors(layout))
        factor_dots(dots, type, nr, nv, w, x);
    else
        narrow_dots(dots, type, nr, nv, w, x);
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        out[i % nr][i / nr] = v_from_int((vi)dots[i % nr][i / nr]);
}

#endif
