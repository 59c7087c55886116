/* The AVX2 tables: the shared vector kernels at eight lanes. AVX-VNNI changes only quantised products. */
#include "kernels/avx2/simd.h"

#include "kernels/vector/table.h"

void ead_kernels_use_avx2(ead_kernels *kernels) {
    use_vector_kernels(kernels, EAD_ISA_AVX2);
}

QUANTISED_VARIANT(avxvnni, EAD_ISA_AVXVNNI, ead_attend_q8_avxvnni)
