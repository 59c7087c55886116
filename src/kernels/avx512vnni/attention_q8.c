/* Attention in integers with AVX-512 VNNI. */
#define FOR_ISA(name) name##_avx512vnni
#include "kernels/avx512/simd.h"

enum { GROUP_QUERIES = 4, GROUP_VECTORS = 4, SAME_SIGNS = false };

#include "kernels/vector/byte_attention.h"

INLINE vi v_extend_run(vi run, operand kind, vb stored, vi word) {
    return (vi)(kind == KEYS ? _mm512_dpbusd_epi32((__m512i)run, (__m512i)stored, (__m512i)word)
                             : _mm512_dpbusd_epi32((__m512i)run, (__m512i)word, (__m512i)stored));
}
