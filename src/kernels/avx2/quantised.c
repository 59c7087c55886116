/* AVX2's products with quantised weights. */
#include "kernels/avx2/simd.h"

enum { UNPACK_ROWS = 9, UNPACK_Q8_0_ROWS = 24 };
typedef __m256i ints;
#define WIDE(name) _mm256_##name

#include "kernels/avx2/pair_dots.h"

INLINE ints v_load_signed_bytes(const void *bytes) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128(bytes));
}

INLINE ints v_negate_where(ints bytes, ints signs) {
    return _mm256_sign_epi8(bytes, signs);
}
