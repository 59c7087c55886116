/* How weights lie in memory. Sixteen rows are interleaved into a panel, without loss and in the same
 * number of bytes, so that vector lanes run across outputs.
 *
 * A "plane" is 64 bytes: four from each of the 16 rows. The 32 codes of a block form 8 groups of 4.
 *
 *   F32     a plane for each column
 *   BF16    a plane for each two columns
 *   F16     16 values for each column                     (float rows are padded with zeros to 32)
 *   Q8_0    f16 d[16]; 8 planes, one for each group
 *   Q4_0    f16 d[16]; 4 planes: plane g has group g in its low nibbles and g + 4 in its high ones
 *   IQ4_NL  as Q4_0
 *   nibbles as Q4_0 without d, which is 1
 *   Q4_1    f16 d[16]; f16 m[16]; nibbles as Q4_0
 *   Q5_0    as Q4_0, then a plane whose bit g is the fifth bit of group g
 *   Q5_1    as Q4_1, then that plane
 *   Q4_K    f16 d[16]; f16 dmin[16]; u8 scales[12][16], packed as in GGUF; 8 x nibbles as Q4_0
 *   Q5_K    as Q4_K, with the plane of fifth bits after each block's nibbles
 *   Q6_K    f16 d[16]; 8 x { i8 scales[16][2]; nibbles as Q4_0; 2 planes: bits 2(g % 4) and
 *           2(g % 4) + 1 of plane g / 4 are the top bits of group g } */
#ifndef EAD_KERNELS_PANEL_H
#define EAD_KERNELS_PANEL_H

#include "kernels/shapes.h"

/* A view of packed weights. Rows past `rows` in the last panel are zero. */
typedef struct {
    ead_type type;
    size_t rows, cols;
    uint8_t *panels;
} ead_matrix;

static inline size_t ead_panel_bytes(ead_type type, size_t cols) {
    return EAD_PANEL * ead_type_bytes(type, ead_round_up(cols, EAD_BLOCK));
}

static inline size_t ead_matrix_bytes(const ead_matrix *matrix) {
    return ead_div_up(matrix->rows, EAD_PANEL) * ead_panel_bytes(matrix->type, matrix->cols);
}

/* The panel that holds a row. */
static inline uint8_t *ead_matrix_panel(const ead_matrix *matrix, size_t row) {
    return matrix->panels + row / EAD_PANEL * ead_panel_bytes(matrix->type, matrix->cols);
}

/* 32 weights of any quantised type: weight i is scale * q[i] + min. Products of a block's own scales
 * are exact in a float, and Q6_K's integer scales are part of q. */
typedef struct {
    int16_t q[EAD_BLOCK];
    float scale, min;
} ead_block;

/* Interleaves 16 rows in the file's format; a NULL row is zeros. Rows need no alignment. */
void ead_panel_pack(uint8_t *panel, ead_type type, size_t cols, const uint8_t *const rows[EAD_PANEL]);

/* Makes panel `index` of a matrix from all its rows, as they lie in a file. */
void ead_panel_pack_from(uint8_t *panel, const ead_matrix *shape, const uint8_t *source, size_t index);

/* Reads block `index` of one row of a quantised panel. */
void ead_panel_block(ead_block *out, const uint8_t *panel, ead_type type, size_t row, size_t index);

/* Reads one weight of a float panel. */
float ead_panel_value(const uint8_t *panel, ead_type type, size_t row, size_t col);

/* Decodes one row to floats. */
void ead_matrix_row(float *out, const ead_matrix *matrix, size_t row);

#endif
