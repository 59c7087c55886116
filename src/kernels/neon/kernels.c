/* The NEON tables: the shared vector kernels at four lanes. I8MM changes only quantised products. */
#if defined(__aarch64__)
#include "kernels/neon/simd.h"

#include "kernels/vector/table.h"

void ead_kernels_use_neon(ead_kernels *kernels) {
    use_vector_kernels(kernels, EAD_ISA_NEON);
}

QUANTISED_VARIANT(i8mm, EAD_ISA_I8MM, ead_attend_q8_neon)
#endif
