/* The AVX-512 tables: the shared vector kernels at sixteen lanes. VNNI changes only integer products. */
#include "kernels/avx512/simd.h"

#include "kernels/vector/table.h"

void ead_kernels_use_avx512(ead_kernels *kernels) {
    use_vector_kernels(kernels, EAD_ISA_AVX512);
}

QUANTISED_VARIANT(avx512vnni, EAD_ISA_AVX512VNNI, ead_attend_q8_avx512vnni)
