/* The integer dot products of AVX-512 VNNI. vpdpbusd multiplies unsigned bytes by signed ones, so all codes
 * are made unsigned. Each broadcast of four inputs serves two panels. */
#define FOR_ISA(name) name##_avx512vnni
#include "kernels/avx512/simd.h"

/* Only an unpacked strip spans two panels, so any second tile is worth the copy. */
enum { BYTE_CODE_BIAS = 128, UNPACK_ROWS = 5, UNPACK_Q8_0_ROWS = 5 };

#include "kernels/vector/byte_dots.h"

INLINE vi v_dot_group(vi sums, vb codes, const int8_t q[EAD_BLOCK], size_t g) {
    int32_t group;
    memcpy(&group, q + 4 * g, sizeof group);
    return (vi)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, _mm512_set1_epi32(group));
}

INLINE vi v_load_shorts(const void *shorts) {
    return (vi)_mm512_cvtepi16_epi32(_mm256_loadu_si256(shorts));
}

INLINE void sum_halves(int32_t sums[2], const int8_t q[EAD_BLOCK]) {
    const __m256i biased = _mm256_loadu_si256((const void *)q) ^ _mm256_set1_epi8(-128);
    const __m256i eights = _mm256_sad_epu8(biased, _mm256_setzero_si256());
    const __m256i sixteens = _mm256_add_epi32(eights, _mm256_unpackhi_epi64(eights, eights));
    sums[0] = _mm256_extract_epi32(sixteens, 0) - 16 * 128;
    sums[1] = _mm256_extract_epi32(sixteens, 4) - 16 * 128;
}
