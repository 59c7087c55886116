/* AVX2's attention in integers. */
#include "kernels/avx2/simd.h"

enum { GROUP_QUERIES = 3, GROUP_VECTORS = 2 };
typedef __m256i ints;
#define WIDE(name) _mm256_##name

#include "kernels/avx2/pair_attention.h"
