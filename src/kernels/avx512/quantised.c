/* Products with quantised weights on AVX-512 without VNNI: AVX2's way, at twice the width. */
#include "kernels/avx512/simd.h"

enum { UNPACK_ROWS = 5, UNPACK_Q8_0_ROWS = 12 };
typedef __m512i ints;
#define WIDE(name) _mm512_##name

#include "kernels/avx2/pair_dots.h"

INLINE ints v_load_signed_bytes(const void *bytes) {
    return _mm512_cvtepi8_epi16(_mm256_loadu_si256(bytes));
}

INLINE ints v_negate_where(ints bytes, ints signs) {
    return _mm512_mask_sub_epi8(bytes, _mm512_movepi8_mask(signs), _mm512_setzero_si512(), bytes);
}
