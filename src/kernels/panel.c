#include "kernels/panel.h"

#define EACH_BYTE(value) (0x01010101u * (value))

static uint32_t load32(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static uint16_t load16(const uint8_t *bytes) {
    uint16_t half;
    memcpy(&half, bytes, sizeof half);
    return half;
}

/* `lane` points at a row's four bytes in plane 0. */
static void put_word(uint8_t *lane, size_t plane, uint32_t word) {
    memcpy(lane + plane * EAD_PLANE, &word, sizeof word);
}

static inline void put_words(uint8_t *lane, const uint8_t *source, size_t count) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        put_word(lane, i, load32(source + 4 * i));
}

/* From 32 bytes whose nibble at `shift` is the code. */
static void put_nibbles(uint8_t *lane, const uint8_t *source, unsigned shift) {
    for (size_t g = 0; g < 4; g++) {
        uint32_t low = load32(source + 4 * g) >> shift, high = load32(source + 16 + 4 * g) >> shift;
        put_word(lane, g, (low & EACH_BYTE(0x0F)) | (high & EACH_BYTE(0x0F)) << 4);
    }
}

/* From 32 bytes whose `bits` bits at `shift` top the code. They fill planes 4 and, for two bits, 5. */
static void put_top_bits(uint8_t *lane, const uint8_t *source, unsigned shift, unsigned bits) {
    uint32_t words[2] = {0};
    for (unsigned g = 0; g < 8; g++) {
        uint32_t top = load32(source + 4 * g) >> shift & EACH_BYTE((1u << bits) - 1);
        words[g * bits / 8] |= top << (g * bits % 8);
    }
    for (size_t i = 0; i < bits; i++)
        put_word(lane, 4 + i, words[i]);
}

/* Moves bit 4g + i to bit g of byte i. */
static uint32_t spread_fifth_bits(uint32_t bits) {
    uint32_t word = 0;
#pragma GCC unroll 8
    for (unsigned g = 0; g < 8; g++)
        word |= ((bits >> 4 * g & 15) * 0x00204081u & EACH_BYTE(1)) << g;
    return word;
}

/* In a file: f16 d, [f16 m], [u32 fifth bits], codes. */
static inline __attribute__((always_inline)) void pack_small(uint8_t *unit, ead_type type, size_t row,
                                                             const uint8_t *source) {
    const ead_layout layout = ead_layout_of(type);
    uint8_t *lane = unit + layout.header + 4 * row;
    if (layout.header) {
        memcpy(unit + 2 * row, source, 2);
        source += 2;
    }
    if (layout.has_min) {
        memcpy(unit + 32 + 2 * row, source, 2);
        source += 2;
    }
    if (layout.bits == 5) {
        put_word(lane, 4, spread_fifth_bits(load32(source)));
        source += 4;
    }
    put_words(lane, source, layout.bits == 8 ? 8 : 4);
}

/* In a file: f16 d, f16 dmin, u8 scales[12], [u8 fifth[32]: bit b is block b's], u8 nibbles[4][32]. */
static inline __attribute__((always_inline)) void pack_k(uint8_t *unit, ead_type type, size_t row,
                                                         const uint8_t *source) {
    const ead_layout layout = ead_layout_of(type);
    memcpy(unit + 2 * row, source, 2);
    memcpy(unit + 32 + 2 * row, source + 2, 2);
    for (size_t i = 0; i < 12; i++)
        unit[64 + EAD_PANEL * i + row] = source[4 + i];
    const uint8_t *nibbles = source + (layout.bits == 5 ? 48 : 16);
    for (unsigned b = 0; b < 8; b++) {
        uint8_t *lane = unit + layout.header + b * layout.stride + 4 * row;
        put_nibbles(lane, nibbles + b / 2 * 32, b % 2 * 4);
        if (layout.bits == 5)
            put_top_bits(lane, source + 16, b, 1);
    }
}

/* In a file: u8 nibbles[2][2][32], u8 top[2][32], i8 scales[16], f16 d. */
static void pack_q6_k(uint8_t *unit, size_t row, const uint8_t *source) {
    const ead_layout layout = ead_layout_of(EAD_Q6_K);
    memcpy(unit + 2 * row, source + 208, 2);
    for (unsigned b = 0; b < 8; b++) {
        uint8_t *codes = unit + layout.header + b * layout.stride;
        memcpy(codes - 32 + 2 * row, source + 192 + 2 * b, 2);
        put_nibbles(codes + 4 * row, source + b / 4 * 64 + b % 2 * 32, b % 4 / 2 * 4);
        put_top_bits(codes + 4 * row, source + 128 + b / 4 * 32, b % 4 * 2, 2);
    }
}

static inline __attribute__((always_inline)) void pack_quantised(uint8_t *panel, ead_type type, size_t cols,
                                                                 const uint8_t *const rows[EAD_PANEL]) {
    const ead_layout layout = ead_layout_of(type);
    for (size_t u = 0; u < cols / EAD_BLOCK / layout.blocks; u++, panel += layout.size) {
        for (size_t row = 0; row < EAD_PANEL; row++) {
            if (!rows[row])
                continue;
            const uint8_t *source = rows[row] + u * (layout.size / EAD_PANEL);
            if (type == EAD_Q6_K)
                pack_q6_k(panel, row, source);
            else if (layout.blocks > 1)
                pack_k(panel, type, row, source);
            else
                pack_small(panel, type, row, source);
        }
    }
}

/* Interleaves `size` bytes of each row, `piece` bytes at a time, in runs that stay in the cache. */
static inline __attribute__((always_inline)) void pack_floats(uint8_t *panel, size_t size, size_t piece,
                                                              const uint8_t *const rows[EAD_PANEL]) {
    enum { RUN = 64 };
    for (size_t at = 0; at < size; at += RUN) {
        for (size_t row = 0; row < EAD_PANEL; row++) {
            if (!rows[row])
                continue;
            uint8_t run[RUN] = {0}, *lane = panel + at * EAD_PANEL + row * piece;
            if (size - at >= RUN)
                memcpy(run, rows[row] + at, RUN);
            else
                memcpy(run, rows[row] + at, size - at);
#pragma GCC unroll 32
            for (size_t i = 0; i < RUN; i += piece)
                memcpy(lane + i * EAD_PANEL, run + i, piece);
        }
    }
}

void ead_panel_pack(uint8_t *panel, ead_type type, size_t cols, const uint8_t *const rows[EAD_PANEL]) {
    bool gaps = cols % EAD_BLOCK != 0;
    for (size_t row = 0; row < EAD_PANEL; row++)
        gaps |= !rows[row];
    if (gaps)
        memset(panel, 0, ead_panel_bytes(type, cols));

#define QUANTISED(TYPE)                          \
    case TYPE:                                   \
        pack_quantised(panel, TYPE, cols, rows); \
        break
    switch ((unsigned)type) {
    case EAD_F16:
        pack_floats(panel, 2 * cols, 2, rows);
        break;
    case EAD_BF16:
    case EAD_F32:
        pack_floats(panel, ead_type_bytes(type, cols), 4, rows);
        break;
        QUANTISED(EAD_Q8_0);
        QUANTISED(EAD_Q4_0);
        QUANTISED(EAD_Q4_1);
        QUANTISED(EAD_Q5_0);
        QUANTISED(EAD_Q5_1);
        QUANTISED(EAD_IQ4_NL);
        QUANTISED(EAD_Q4_K);
        QUANTISED(EAD_Q5_K);
        QUANTISED(EAD_Q6_K);
    default:
        pack_quantised(panel, EAD_NIBBLES, cols, rows);
    }
#undef QUANTISED
}

void ead_panel_pack_from(uint8_t *panel, const ead_matrix *shape, const uint8_t *source, size_t index) {
    const uint8_t *rows[EAD_PANEL] = {0};
    for (size_t i = 0, row = index * EAD_PANEL; i < EAD_PANEL && row < shape->rows; i++, row++)
        rows[i] = source + row * ead_type_bytes(shape->type, shape->cols);
    ead_panel_pack(panel, shape->type, shape->cols, rows);
}

static int read_code(const uint8_t *lane, uint32_t bits, size_t i) {
    size_t g = i / 4;
    lane += i % 4;
    if (bits == 8)
        return (int8_t)lane[g * EAD_PLANE];
    int code = lane[g % 4 * EAD_PLANE] >> (g / 4 * 4) & 15;
    if (bits == 5)
        code |= (lane[4 * EAD_PLANE] >> g & 1) << 4;
    if (bits == 6)
        code |= (lane[(4 + g / 4) * EAD_PLANE] >> (g % 4 * 2) & 3) << 4;
    return code;
}

/* The six-bit scale (which = 0) or minimum (which = 1) of block b of a Q4_K or Q5_K unit. */
static int read_k_scale(const uint8_t *unit, size_t row, size_t b, size_t which) {
    const uint8_t *bytes = unit + 64 + row;
    int first = bytes[(b % 4 + 4 * which) * EAD_PANEL];
    return b < 4 ? first & 63 : (bytes[(b + 4) * EAD_PANEL] >> 4 * which & 15) | first >> 6 << 4;
}

void ead_panel_block(ead_block *out, const uint8_t *panel, ead_type type, size_t row, size_t index) {
    const ead_layout layout = ead_layout_of(type);
    const size_t b = index % layout.blocks;
    const uint8_t *unit = panel + index / layout.blocks * layout.size;
    const uint8_t *codes = unit + layout.header + b * layout.stride;

    out->scale = layout.header ? ead_f16_to_float(load16(unit + 2 * row)) : 1;
    out->min = layout.has_min ? ead_f16_to_float(load16(unit + 32 + 2 * row)) : 0;
    if (type == EAD_Q4_K || type == EAD_Q5_K) {
        out->scale *= (float)read_k_scale(unit, row, b, 0);
        out->min = -out->min * (float)read_k_scale(unit, row, b, 1);
    }
    for (size_t i = 0; i < EAD_BLOCK; i++) {
        int q = read_code(codes + 4 * row, layout.bits, i) - layout.zero;
        if (type == EAD_IQ4_NL)
            q = (int)ead_iq4_nl_values[q];
        if (type == EAD_Q6_K)
            q *= (int8_t)(codes - 32)[2 * row + i / 16];
        out->q[i] = (int16_t)q;
    }
}

float ead_panel_value(const uint8_t *panel, ead_type type, size_t row, size_t col) {
    if (type == EAD_F32)
        return ead_bits_float(load32(panel + col * EAD_PLANE + 4 * row));
    if (type == EAD_BF16)
        return ead_bf16_to_float(load16(panel + col / 2 * EAD_PLANE + 4 * row + col % 2 * 2));
    return ead_f16_to_float(load16(panel + 2 * (col * EAD_PANEL + row)));
}

void ead_matrix_row(float *out, const ead_matrix *matrix, size_t row) {
    const uint8_t *panel = ead_matrix_panel(matrix, row);
    if (ead_type_is_float(matrix->type)) {
        for (size_t col = 0; col < matrix->cols; col++)
            out[col] = ead_panel_value(panel, matrix->type, row % EAD_PANEL, col);
        return;
    }
    for (size_t b = 0; b < matrix->cols / EAD_BLOCK; b++) {
        ead_block block;
        ead_panel_block(&block, panel, matrix->type, row % EAD_PANEL, b);
        for (size_t i = 0; i < EAD_BLOCK; i++)
            *out++ = block.scale * (float)block.q[i] + block.min;
    }
}
