/* Attention in integers with AVX-VNNI. */
#define FOR_ISA(name) name##_avxvnni
#include "kernels/avx2/simd.h"

enum { GROUP_QUERIES = 4, GROUP_VECTORS = 2 };
typedef __m256i ints;
#define WIDE(name) _mm256_##name

#include "kernels/avxvnni/quad_attention.h"
