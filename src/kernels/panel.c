/* Reads weights back from panels. */
#include "kernels/panel.h"

#include <stdlib.h>

/* The readers and the kernels have cases for these rows of the table, and for no others. */
#define CHECK(NAME, number, values, bytes, d_at, bits, codes, zero, scales, mins, header, pack)           \
    _Static_assert((values) == EAD_BLOCK || (values) == EAD_SEGMENT,                                      \
                   #NAME ": a unit is a block or a segment");                                             \
    _Static_assert(((bits) >= 2 && (bits) <= 6) || (bits) == 8,                                           \
                   #NAME ": no reader takes codes of this width");                                        \
    _Static_assert(EAD_CODES_##codes == EAD_CODES_PLAIN || (bits) <= 4, #NAME ": a table has 16 values"); \
    _Static_assert((mins) == 0 || ((zero) == 0 && (bits) <= 5),                                           \
                   #NAME ": codes with a minimum are small and unsigned");                                \
    _Static_assert((mins) == 0 || (mins) == 1 + (EAD_SCALES_##scales == EAD_SCALES_HALVES),               \
                   #NAME ": each scale has a minimum, or none has");
EAD_BLOCK_TYPES(CHECK)

EAD_INLINE void read_integers(ead_integer_block *out, const uint8_t *panel, ead_type type, size_t row,
                              size_t index) {
    const ead_block w = ead_read_block(panel, type, (uint32_t)row, (uint32_t)index);
    int8_t codes[EAD_BLOCK];
    memcpy(codes, w.codes, sizeof codes);
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 16 * half; i < 16 * half + 16; i++)
            out->q[i] = (int16_t)((codes[i] - ead_layout_of(type).zero) * w.factor[half]);
        out->min[half] = w.min[half];
    }
    out->scale = w.scale;
}

void ead_panel_block(ead_integer_block *out, const uint8_t *panel, ead_type type, size_t row, size_t index) {
#define READ(NAME, number, ...)                            \
    case number:                                           \
        read_integers(out, panel, EAD_##NAME, row, index); \
        break;
    switch ((uint32_t)type) {
        EAD_BLOCK_TYPES(READ)
    default:
        abort();
    }
}

EAD_INLINE float read_float(const uint8_t *panel, ead_type type, size_t row, size_t col) {
    if (type == EAD_F32)
        return ead_bits_float(ead_load_word(panel + col * EAD_PLANE + 4 * row));
    if (type == EAD_BF16)
        return ead_bf16_to_float(ead_load_short(panel + col / 2 * EAD_PLANE + 4 * row + col % 2 * 2));
    return ead_load_half(panel + 2 * (col * EAD_PANEL + row));
}

float ead_panel_value(const uint8_t *panel, ead_type type, size_t row, size_t col) {
    return read_float(panel, type, row, col);
}

EAD_INLINE void read_float_rows(float *restrict out, const uint8_t *restrict panel, ead_type type,
                                size_t cols) {
    for (size_t first = 0; first < cols; first += EAD_BLOCK) {
        const uint8_t *block = panel + ead_panel_bytes(type, first);
        for (size_t row = 0; row < EAD_PANEL; row++) {
            EAD_UNROLLED
            for (size_t col = 0; col < EAD_BLOCK; col++)
                out[row * cols + first + col] = read_float(block, type, row, col);
        }
    }
}

void ead_float_panel_rows(float *out, const uint8_t *panel, ead_type type, size_t cols) {
    if (type == EAD_F32)
        read_float_rows(out, panel, EAD_F32, cols);
    else if (type == EAD_BF16)
        read_float_rows(out, panel, EAD_BF16, cols);
    else
        read_float_rows(out, panel, EAD_F16, cols);
}

void ead_matrix_row(float *out, const ead_matrix *matrix, size_t row) {
    const uint8_t *panel = ead_matrix_panel(matrix, row);
    if (ead_type_is_float(matrix->type)) {
        for (size_t col = 0; col < matrix->cols; col++)
            out[col] = ead_panel_value(panel, matrix->type, row % EAD_PANEL, col);
        return;
    }
    for (size_t b = 0; b < matrix->cols / EAD_BLOCK; b++) {
        ead_integer_block block;
        ead_panel_block(&block, panel, matrix->type, row % EAD_PANEL, b);
        for (size_t i = 0; i < EAD_BLOCK; i++)
            *out++ = block.scale * (float)block.q[i] + block.min[i / 16];
    }
}
