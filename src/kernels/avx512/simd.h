/* AVX-512's answers to what vector/vector.h asks of an instruction set. */
#ifndef EAD_KERNELS_AVX512_SIMD_H
#define EAD_KERNELS_AVX512_SIMD_H

#include <immintrin.h>

#define LANES 16
#define REGISTERS 32
#ifndef FOR_ISA
#define FOR_ISA(name) name##_avx512
#endif
#include "kernels/vector/vector.h"

INLINE vf v_splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE vf v_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf v_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

INLINE vf v_min(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

/* Compilers make this one instruction, and can often leave the mask in the register that compared. */
INLINE vf v_select(vi mask, vf yes, vf no) {
    return (vf)((mask & (vi)yes) | (~mask & (vi)no));
}

INLINE unsigned v_mask_bits(vi mask) {
    return _mm512_movepi32_mask((__m512i)mask);
}

INLINE vf v_load_f16(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE void v_store_f16(void *halves, vf x) {
    _mm256_storeu_si256(halves, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vf v_load_bf16(const void *halves) {
    return (vf)((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)) << 16);
}

INLINE __m256 upper_half(vf x) {
    return (__m256)_mm512_extractf64x4_pd((__m512d)x, 1);
}

INLINE float v_sum_across(vf x) {
    const __m256 half = _mm512_castps512_ps256(x) + upper_half(x);
    __m128 quarter = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
    quarter += _mm_movehl_ps(quarter, quarter);
    return quarter[0] + quarter[1];
}

INLINE float v_max_across(vf x) {
    const __m256 half = _mm256_max_ps(_mm512_castps512_ps256(x), upper_half(x));
    __m128 quarter = _mm_max_ps(_mm256_castps256_ps128(half), _mm256_extractf128_ps(half, 1));
    quarter = _mm_max_ps(quarter, _mm_movehl_ps(quarter, quarter));
    return _mm_max_ss(quarter, _mm_movehdup_ps(quarter))[0];
}

INLINE vi v_max_int(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

/* Each round takes the larger of neighbouring lanes, and so makes one vector of two. */
INLINE vi v_max_of_each(vi x[LANES]) {
    const __m512i even = (__m512i)(2 * v_iota()), odd = (__m512i)(2 * v_iota() + 1);
    EAD_UNROLL
    for (size_t round = 1; round <= 4; round++) {
        EAD_UNROLL
        for (size_t i = 0; i < (size_t)LANES >> round; i++) {
            const __m512i a = (__m512i)x[2 * i], b = (__m512i)x[2 * i + 1];
            x[i] = v_max_int((vi)_mm512_permutex2var_epi32(a, even, b),
                             (vi)_mm512_permutex2var_epi32(a, odd, b));
        }
    }
    return x[0];
}

INLINE vi v_round(vf x) {
    return (vi)_mm512_cvtps_epi32(x);
}

/* In one store, so that a load of the whole block can be forwarded from it. */
INLINE void v_store_block(void *bytes, const vi q[BLOCK_VECTORS]) {
    _mm256_storeu_si256(
        bytes, _mm256_set_m128i(_mm512_cvtsepi32_epi8((__m512i)q[1]), _mm512_cvtsepi32_epi8((__m512i)q[0])));
}

INLINE void v_store_unsigned_block(void *bytes, const vi q[BLOCK_VECTORS]) {
    const __m512i shorts = _mm512_packs_epi32((__m512i)q[0], (__m512i)q[1]);
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13};
    const __m512i all = _mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(shorts, shorts));
    _mm256_storeu_si256(bytes, _mm512_castsi512_si256(all));
}

INLINE vi v_widen_bytes(sixteen_bytes bytes, size_t v) {
    (void)v;
    return (vi)_mm512_cvtepu8_epi32((__m128i)bytes);
}

INLINE vi v_load_bytes(const void *bytes) {
    return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

INLINE vb v_shift_bytes(vb x, int left) {
    return (vb)(left > 0 ? (vu)x << left : (vu)x >> -left);
}

INLINE vb v_high_nibbles(vb x) {
    return v_shift_bytes(x, -4) & 15;
}

INLINE vb v_look_up(sixteen_bytes table, vb indices) {
    return (vb)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)indices);
}

#endif
