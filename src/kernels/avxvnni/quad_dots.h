/* The integer dot products of x86 with VNNI, at either width. vpdpbusd multiplies unsigned bytes by signed
 * ones, so all codes are made unsigned. An instruction set first defines `ints`, its type of integer vectors,
 * and WIDE, which names an intrinsic of that width. */
#ifndef EAD_KERNELS_AVXVNNI_QUAD_DOTS_H
#define EAD_KERNELS_AVXVNNI_QUAD_DOTS_H

enum { BYTE_CODE_BIAS = 128 };

#include "kernels/vector/byte_dots.h"

INLINE vi v_dot_group(vi sums, vb codes, const int8_t q[EAD_BLOCK], size_t g) {
    int32_t group;
    memcpy(&group, q + 4 * g, sizeof group);
    return (vi)WIDE(dpbusd_epi32)((ints)sums, (ints)codes, WIDE(set1_epi32)(group));
}

INLINE void sum_halves(int32_t sums[2], const int8_t q[EAD_BLOCK]) {
    const __m256i biased = _mm256_loadu_si256((const void *)q) ^ _mm256_set1_epi8(-128);
    const __m256i eights = _mm256_sad_epu8(biased, _mm256_setzero_si256());
    const __m256i sixteens = _mm256_add_epi32(eights, _mm256_unpackhi_epi64(eights, eights));
    sums[0] = _mm256_extract_epi32(sixteens, 0) - 16 * 128;
    sums[1] = _mm256_extract_epi32(sixteens, 4) - 16 * 128;
}

#endif
