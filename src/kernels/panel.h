/* How weights lie in memory. Sixteen rows are interleaved into a panel, without loss, so that vector lanes
 * run across outputs. A "plane" is 64 bytes: four from each of the 16 rows.
 *
 *   F32     a plane for each column
 *   BF16    a plane for each two columns
 *   F16     16 values for each column                     (float rows are padded with zeros to 32)
 *
 * A quantised panel is a run of units, each a header and then one block or eight. By its `scales`, and with
 * what is in braces only if the type has minimums, the header is:
 *
 *   NONE    empty
 *   F16     f16 d[16]; {f16 m[16]}
 *   POWER   u8 e[16]
 *   BYTES   f16 d[16]; i8 scales[8][16]
 *   PACKED  f16 d[16]; f16 dmin[16]; u8 scales[12][16], packed as in GGUF's Q4_K
 *   HALVES  f16 d[16]; {f16 dmin[16]}; and before each block, i8 factors[16][2]. {Each of those bytes has
 *           the factor in its low nibble, and the minimum in its high one.}
 *
 * The 32 codes of a block form 8 groups of 4, and fill as many planes as a code has bits:
 *
 *   8  plane g is group g
 *   4  plane g has group g in its low nibbles and g + 4 in its high ones
 *   5  as 4, then a plane whose bit g is the fifth bit of group g
 *   2  bits 2(g % 4) and 2(g % 4) + 1 of plane g / 4 are group g
 *   6  the low bits as 4, then the top two as 2
 *   3  plane g has group g in bits 0 to 2, and g + 3 in bits 3 to 5. The top two bits of planes 0 and 1 are
 *      the low ones of groups 6 and 7, whose third bits are bits 6 and 7 of plane 2.
 *
 * A panel takes as many bytes as its rows do in a file, but for some types that are quicker to read so.
 * The scales of IQ4_XS and Q3_K are widened to bytes. The grids of the IQ1, IQ2 and IQ3 types are looked up
 * once, and each weight gets a code of its own. docs/models.md has their sizes. */
#ifndef EAD_KERNELS_PANEL_H
#define EAD_KERNELS_PANEL_H

#include "kernels/block.h"

/* A view of packed weights. Rows past `rows` in the last panel are zero. */
typedef struct {
    ead_type type;
    size_t rows, cols;
    uint8_t *panels;
} ead_matrix;

static inline size_t ead_panel_bytes(ead_type type, size_t cols) {
    const ead_layout layout = ead_layout_of(type);
    return ead_div_up(cols, EAD_BLOCK) / layout.blocks * layout.size;
}

static inline size_t ead_matrix_bytes(const ead_matrix *matrix) {
    return ead_div_up(matrix->rows, EAD_PANEL) * ead_panel_bytes(matrix->type, matrix->cols);
}

/* The panel that holds a row. */
static inline uint8_t *ead_matrix_panel(const ead_matrix *matrix, size_t row) {
    return matrix->panels + row / EAD_PANEL * ead_panel_bytes(matrix->type, matrix->cols);
}

/* A block with its integers worked out: weight i is scale * q[i] + min[i / 16]. */
typedef struct {
    int16_t q[EAD_BLOCK];
    float scale, min[2];
} ead_integer_block;

/* Interleaves 16 rows in the file's format; a NULL row is zeros. Rows need no alignment. */
void ead_panel_pack(uint8_t *panel, ead_type type, size_t cols, const uint8_t *const rows[EAD_PANEL]);

/* Makes panel `index` of a matrix from all its rows, as they lie in a file. */
void ead_panel_pack_from(uint8_t *panel, const ead_matrix *shape, const uint8_t *source, size_t index);

/* Reads block `index` of one row of a quantised panel. */
void ead_panel_block(ead_integer_block *out, const uint8_t *panel, ead_type type, size_t row, size_t index);

/* Reads one weight of a float panel. */
float ead_panel_value(const uint8_t *panel, ead_type type, size_t row, size_t col);

/* Decodes a whole float panel, to [EAD_PANEL][cols]. cols is a multiple of 32. */
void ead_float_panel_rows(float *out, const uint8_t *panel, ead_type type, size_t cols);

/* Decodes one row to floats. */
void ead_matrix_row(float *out, const ead_matrix *matrix, size_t row);

#endif
