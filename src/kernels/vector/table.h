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

/* Defines ead_kernels_use_<name>, for an instruction set that differs from this one in its integer
 * products. */
#define QUANTISED_VARIANT(name, isa, attend_in_integers)                                                     \
    ead_prepare_fn ead_prepare_quantised_##name;                                                             \
    ead_attend_q8_fn attend_in_integers;                                                                     \
    ead_place_fn ead_place_##name;                                                                           \
    ead_product_fn ead_product_quantised_##name;                                                             \
                                                                                                             \
    static void prepare_##name(void *input, ead_type type, size_t rows, size_t row, const float *x,          \
                               size_t cols) {                                                                \
        (ead_type_is_float(type) ? prepare : ead_prepare_quantised_##name)(input, type, rows, row, x, cols); \
    }                                                                                                        \
                                                                                                             \
    static void product_##name(const ead_product *p) {                                                       \
        (ead_type_is_float(p->type) ? product : ead_product_quantised_##name)(p);                            \
    }                                                                                                        \
                                                                                                             \
    void ead_kernels_use_##name(ead_kernels *kernels) {                                                      \
        use_vector_kernels(kernels, isa);                                                                    \
        kernels->prepare = prepare_##name;                                                                   \
        kernels->attend_q8 = attend_in_integers;                                                             \
        kernels->place = ead_place_##name;                                                                   \
        kernels->product = product_##name;                                                                   \
    }

#endif
