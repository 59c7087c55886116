/* AVX2's answers to what vector/vector.h asks of an instruction set. */
#ifndef EAD_KERNELS_AVX2_SIMD_H
#define EAD_KERNELS_AVX2_SIMD_H

#include <immintrin.h>

#define LANES 8
#define REGISTERS 16
#ifndef FOR_ISA
#define FOR_ISA(name) name##_avx2
#endif
#include "kernels/vector/vector.h"

INLINE vf v_splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE vf v_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf v_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

INLINE vf v_min(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

INLINE vf v_select(vi mask, vf yes, vf no) {
    return _mm256_blendv_ps(no, yes, (vf)mask);
}

INLINE unsigned v_mask_bits(vi mask) {
    return (unsigned)_mm256_movemask_ps((vf)mask);
}

INLINE vf v_load_f16(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE void v_store_f16(void *halves, vf x) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vf v_load_bf16(const void *halves) {
    return (vf)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)), 16);
}

INLINE float v_sum_across(vf x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE float v_max_across(vf x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}

INLINE vi v_max_int(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE vi v_max_of_each(vi x[LANES]) {
    EAD_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const __m256i a = (__m256i)x[2 * i], b = (__m256i)x[2 * i + 1];
        x[i] = v_max_int((vi)_mm256_unpacklo_epi32(a, b), (vi)_mm256_unpackhi_epi32(a, b));
    }
    EAD_UNROLL
    for (size_t i = 0; i < 2; i++) {
        const __m256i a = (__m256i)x[2 * i], b = (__m256i)x[2 * i + 1];
        x[i] = v_max_int((vi)_mm256_unpacklo_epi64(a, b), (vi)_mm256_unpackhi_epi64(a, b));
    }
    const __m256i a = (__m256i)x[0], b = (__m256i)x[1];
    return v_max_int((vi)_mm256_permute2x128_si256(a, b, 0x20), (vi)_mm256_permute2x128_si256(a, b, 0x31));
}

INLINE vi v_round(vf x) {
    return (vi)_mm256_cvtps_epi32(x);
}

INLINE void v_store_block(void *bytes, const vi q[BLOCK_VECTORS]) {
    const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)q[0], (__m256i)q[1]),
                                             _mm256_packs_epi32((__m256i)q[2], (__m256i)q[3]));
    _mm256_storeu_si256(bytes, _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

INLINE void v_store_unsigned_block(void *bytes, const vi q[BLOCK_VECTORS]) {
    const __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)q[0], (__m256i)q[1]),
                                              _mm256_packs_epi32((__m256i)q[2], (__m256i)q[3]));
    _mm256_storeu_si256(bytes, _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

INLINE vi v_widen_bytes(sixteen_bytes bytes, size_t v) {
    return (vi)_mm256_cvtepu8_epi32(v ? _mm_unpackhi_epi64((__m128i)bytes, (__m128i)bytes) : (__m128i)bytes);
}

INLINE vi v_load_bytes(const void *bytes) {
    return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

INLINE vb v_shift_bytes(vb x, int left) {
    return (vb)(left > 0 ? _mm256_slli_epi16((__m256i)x, left) : _mm256_srli_epi16((__m256i)x, -left));
}

INLINE vb v_high_nibbles(vb x) {
    return v_shift_bytes(x, -4) & 15;
}

INLINE vb v_look_up(sixteen_bytes table, vb indices) {
    return (vb)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)indices);
}

#endif
