/* Attention in integers with AVX-512 VNNI. */
#define FOR_ISA(name) name##_avx512vnni
#include "kernels/avx512/simd.h"

enum { GROUP_QUERIES = 4, GROUP_VECTORS = 4 };
typedef __m512i ints;
#define WIDE(name) _mm512_##name

#include "kernels/avxvnni/quad_attention.h"
