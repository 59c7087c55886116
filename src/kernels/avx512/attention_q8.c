/* Attention in integers on AVX-512 without VNNI: AVX2's way, at twice the width. */
#include "kernels/avx512/simd.h"

enum { GROUP_QUERIES = 3, GROUP_VECTORS = 4 };
typedef __m512i ints;
#define WIDE(name) _mm512_##name

#include "kernels/avx2/pair_attention.h"
