/* Comes before the AVX-512 and AVX-VNNI kernels in an EADEM_SIMDE build, and gives them their intrinsics on
 * AVX2. Conversions that SIMDe 0.7 lacks are the processor's own, half a vector at a time. */
#ifndef EAD_TESTS_SIMDE_AVX512_H
#define EAD_TESTS_SIMDE_AVX512_H

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#if !defined(SIMDE_X86_FMA_NATIVE) || !SIMDE_NATURAL_VECTOR_SIZE_LE(256)
#error "SIMDe fuses _mm512_fmadd_ps only when it can use two of the processor's own 256-bit ones"
#endif

typedef union {
    simde__m512i ints;
    simde__m512 floats;
    __m256i half[2];
} split_vector;

#define JOIN(low, high) ((split_vector){.half = {(__m256i)(low), (__m256i)(high)}})
#define HALF_OF(x, which) ((__m256)(split_vector){.floats = (x)}.half[which])
#define WIDEN(convert, x) JOIN(convert(_mm256_castsi256_si128(x)), convert(_mm256_extracti128_si256(x, 1)))

#undef _mm512_cvtph_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_cvtps_ph
#define _mm512_cvtph_ps(x) WIDEN(_mm256_cvtph_ps, x).floats
#define _mm512_cvtepu16_epi32(x) WIDEN(_mm256_cvtepu16_epi32, x).ints
#define _mm512_cvtepi16_epi32(x) WIDEN(_mm256_cvtepi16_epi32, x).ints
#define _mm512_cvtepu8_epi32(x) JOIN(_mm256_cvtepu8_epi32(x), _mm256_cvtepu8_epi32(_mm_srli_si128(x, 8))).ints
#define _mm512_cvtepi8_epi32(x) JOIN(_mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_srli_si128(x, 8))).ints
#define _mm512_cvtps_epi32(x) JOIN(_mm256_cvtps_epi32(HALF_OF(x, 0)), _mm256_cvtps_epi32(HALF_OF(x, 1))).ints
#define _mm512_cvtps_ph(x, mode) \
    _mm256_set_m128i(_mm256_cvtps_ph(HALF_OF(x, 1), mode), _mm256_cvtps_ph(HALF_OF(x, 0), mode))

/* SIMDe 0.7's alias for this one has the arguments of the masked form. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#endif
