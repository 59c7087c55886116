/* Products with quantised weights on AVX-VNNI, which is VNNI with AVX2's sixteen registers. */
#define FOR_ISA(name) name##_avxvnni
#include "kernels/avx2/simd.h"

/* By llvm-mca's model of Alder Lake, Q8_0's tiles are as quick on the panel as on a copy. */
enum { UNPACK_ROWS = 9, UNPACK_Q8_0_ROWS = INT32_MAX };
typedef __m256i ints;
#define WIDE(name) _mm256_##name

#include "kernels/avxvnni/quad_dots.h"

INLINE vi v_load_shorts(const void *shorts) {
    return (vi)_mm256_cvtepi16_epi32(_mm_loadu_si128(shorts));
}
