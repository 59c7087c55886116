#include "formats/fp8.h"

#include <math.h>

enum { CODES = 256 };

/* A sign, four bits of exponent and three of fraction. Those are the top bits of an F16 whose exponent is
 * eight less, except that there is no infinity, and only all ones is NaN. */
static float widen(unsigned code) {
    const unsigned sign = code & 0x80, rest = code & 0x7F;
    return rest == 0x7F ? NAN : ead_f16_to_float((uint16_t)(sign << 8 | rest << 7)) * 256;
}

/* A block has far more weights than there are codes, so each code is scaled and rounded only once. */
static void decode_block(uint16_t *out, const uint8_t *codes, size_t stride, ead_fp8_block size,
                         float scale) {
    uint16_t values[CODES];
    for (unsigned code = 0; code < CODES; code++)
        values[code] = ead_float_to_bf16(widen(code) * scale);
    for (size_t row = 0; row < size.rows; row++)
        for (size_t at = row * stride; at < row * stride + size.cols; at++)
            out[at] = values[codes[at]];
}

void ead_fp8_decode(uint16_t *out, const uint8_t *codes, const ead_fp8_matrix *m, size_t first,
                    size_t count) {
    const size_t end = first + count, across = ead_div_up(m->cols, m->block.cols);
    for (size_t row = first, rows; row < end; row += rows) {
        rows = ead_min(end - row, m->block.rows - row % m->block.rows);
        const float *scales = m->scales + row / m->block.rows * across;
        for (size_t i = 0; i < across; i++) {
            const size_t col = i * m->block.cols, at = (row - first) * m->cols + col;
            const ead_fp8_block size = {.rows = rows, .cols = ead_min(m->block.cols, m->cols - col)};
            decode_block(out + at, codes + at, m->cols, size, scales[i]);
        }
    }
}
