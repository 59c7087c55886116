/* AVX2's attention in integers. */
#include "kernels/avx2/simd.h"

#ifndef GQ
#define GQ 3
#define GV 2
#endif
enum { GROUP_QUERIES = GQ, GROUP_VECTORS = GV };
typedef __m256i ints;
#define WIDE(name) _mm256_##name

#include "kernels/avx2/pair_attention.h"
