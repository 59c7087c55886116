/* Gathers the vector kernels into a table. Products with quantised weights are compiled apart. */
#ifndef EAD_KERNELS_VECTOR_TABLE_H
#define EAD_KERNELS_VECTOR_TABLE_H

#include "kernels/vector/attention.h"
#include "kernels/vector/float_product.h"
#include "kernels/vector/quantise.h"
#include "kernels/vector/recurrence.h"
#include "kernels/vector/rows.h"
#include "kernels/vector/thin_product.h"

static void prepare(void *input, ead_type type, size_t rows, size_t row, const float *x, size_t cols) {
    if (ead_type_is_float(type))
        prepare_floats(input, rows, row, x, cols);
    else
        FOR_ISA(ead_prepare_quantised)(input, type, rows, row, x, cols);
}

static void product(const ead_product *p) {
    if (ead_type_is_float(p->type))
        product_floats(p);
    else
        FOR_ISA(ead_product_quantised)(p);
}

static void use_vector_kernels(ead_kernels *kernels, ead_isa isa) {
    kernels->isa = isa;
    kernels->prepare = prepare;
    kernels->place = FOR_ISA(ead_place);
    kernels->product = product;
    kernels->thin_product = thin_product;
    kernels->quantise = quantise_weights;
    kernels->attend = attend;
    kernels->attend_q8 = FOR_ISA(ead_attend_q8);
    kernels->convolve = convolve;
    kernels->decay = decay;
    kernels->delta = delta;
    use_row_kernels(kernels);
}

#endif
