/* The AVX-512 tables: the shared vector kernels at sixteen lanes. VNNI changes only quantised products. */
#include "kernels/avx512/simd.h"

#include "kernels/vector/table.h"

void ead_kernels_use_avx512(ead_kernels *kernels) {
    use_vector_kernels(kernels, EAD_ISA_AVX512);
}

ead_prepare_fn ead_prepare_quantised_avx512vnni;
ead_place_fn ead_place_avx512vnni;
ead_product_fn ead_product_quantised_avx512vnni;
ead_attend_q8_fn ead_attend_q8_avx512vnni;

static void prepare_vnni(void *input, ead_type type, size_t rows, size_t row, const float *x, size_t cols) {
    (ead_type_is_float(type) ? prepare : ead_prepare_quantised_avx512vnni)(input, type, rows, row, x, cols);
}

static void product_vnni(const ead_product *p) {
    (ead_type_is_float(p->type) ? product : ead_product_quantised_avx512vnni)(p);
}

void ead_kernels_use_avx512vnni(ead_kernels *kernels) {
    use_vector_kernels(kernels, EAD_ISA_AVX512VNNI);
    kernels->prepare = prepare_vnni;
    kernels->place = ead_place_avx512vnni;
    kernels->product = product_vnni;
    kernels->attend_q8 = ead_attend_q8_avx512vnni;
}
