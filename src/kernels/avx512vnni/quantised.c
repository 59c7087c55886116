/* Products with quantised weights on AVX-512 VNNI. Each broadcast of four inputs serves two panels. */
#define FOR_ISA(name) name##_avx512vnni
#include "kernels/avx512/simd.h"

/* Only an unpacked strip spans two panels, so any second tile is worth the copy. */
enum { UNPACK_ROWS = 5, UNPACK_Q8_0_ROWS = 5 };
typedef __m512i ints;
#define WIDE(name) _mm512_##name

#include "kernels/avxvnni/quad_dots.h"

INLINE vi v_load_shorts(const void *shorts) {
    return (vi)_mm512_cvtepi16_epi32(_mm256_loadu_si256(shorts));
}
