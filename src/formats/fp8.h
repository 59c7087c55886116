/* FP8 matrices: a byte in the format E4M3 for each weight, and a scale for each block of weights. */
#ifndef EAD_FORMATS_FP8_H
#define EAD_FORMATS_FP8_H

#include "base/types.h"

/* The weights that share a scale. Those at the matrix's edges may be fewer. */
typedef struct {
    size_t rows, cols;
} ead_fp8_block;

typedef struct {
    const float *scales; /* of the whole matrix, block row by block row */
    ead_fp8_block block;
    size_t cols;
} ead_fp8_matrix;

/* Decodes `count` rows to BF16. `codes` starts at the first of them, which is row `first` of the matrix. */
void ead_fp8_decode(uint16_t *out, const uint8_t *codes, const ead_fp8_matrix *matrix, size_t first,
                    size_t count);

#endif
