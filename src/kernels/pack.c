/* Turns rows in a file's format into panels. */
#include "kernels/iq1_grid.h"
#include "kernels/iq2_grid.h"
#include "kernels/iq3_grid.h"
#include "kernels/panel.h"

/* ---- Codes ---- */

/* `lane` points at a row's four bytes in plane 0. */
static void put_word(uint8_t *lane, size_t plane, uint32_t word) {
    memcpy(lane + plane * EAD_PLANE, &word, sizeof word);
}

static inline void put_words(uint8_t *lane, const uint8_t *source, size_t count) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        put_word(lane, i, ead_load_word(source + 4 * i));
}

/* From the eight groups of a block, with a byte for each code. */
EAD_INLINE void put_codes(uint8_t *lane, uint32_t bits, const uint32_t groups[8]) {
    uint32_t planes[6] = {0};
    EAD_UNROLLED
    for (unsigned g = 0; g < 8; g++) {
        const uint32_t codes = groups[g];
        if (bits == 2) {
            planes[g / 4] |= codes << g % 4 * 2;
        } else if (bits == 3 && g < 6) {
            planes[g % 3] |= codes << g / 3 * 3;
        } else if (bits == 3) {
            planes[g - 6] |= (codes & EAD_EACH_BYTE(3)) << 6;
            planes[2] |= (codes & EAD_EACH_BYTE(4)) << (g - 2);
        } else {
            planes[g % 4] |= (codes & EAD_EACH_BYTE(15)) << g / 4 * 4;
        }
        if (bits == 5)
            planes[4] |= (codes >> 4 & EAD_EACH_BYTE(1)) << g;
        if (bits == 6)
            planes[4 + g / 4] |= (codes >> 4 & EAD_EACH_BYTE(3)) << g % 4 * 2;
    }
    EAD_UNROLLED
    for (size_t i = 0; i < bits; i++)
        put_word(lane, i, planes[i]);
}

/* Takes `width` bits from each of 32 bytes, from bit `from` on, and makes them the codes' from bit `to` on.
 */
EAD_INLINE void take_bits(uint32_t groups[8], unsigned to, const uint8_t *source, unsigned from,
                          unsigned width) {
    EAD_UNROLLED
    for (size_t g = 0; g < 8; g++)
        groups[g] |= (ead_load_word(source + 4 * g) >> from & EAD_EACH_BYTE((1u << width) - 1)) << to;
}

/* Moves bit i of a nibble to the lowest bit of byte i. */
static inline uint32_t spread_nibble(uint32_t bits) {
    return (bits & 15) * 0x00204081u & EAD_EACH_BYTE(1);
}

/* Moves the four lowest fields of `width` bits, which is 2 or 3, to a byte each. */
static inline uint32_t spread_fields(uint32_t fields, unsigned width) {
    const uint32_t mask = (1u << 2 * width) - 1;
    const uint32_t pairs = (fields & mask) | (fields >> 2 * width & mask) << 16;
    return (pairs | pairs << (8 - width)) & EAD_EACH_BYTE((1u << width) - 1);
}

/* Makes two groups from an entry of an IQ1 or IQ2 grid, and a third bit for each of its eight codes. */
static inline void spread_entry(uint32_t groups[2], uint32_t entry, uint32_t third_bits) {
    groups[0] = spread_fields(entry, 2) | spread_nibble(third_bits) << 2;
    groups[1] = spread_fields(entry >> 8, 2) | spread_nibble(third_bits >> 4) << 2;
}

/* Eight signs from the lowest seven bits. The eighth makes the number of negatives even. */
static inline uint32_t even_signs(uint32_t bits) {
    return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7;
}

/* ---- Each type's packer takes one row's block in the file, and fills that row's part of a unit ---- */

static inline uint8_t *block_lane(uint8_t *unit, ead_layout layout, size_t row, size_t b) {
    return unit + layout.header + b * layout.stride + 4 * row;
}

static inline void put_byte_scale(uint8_t *unit, size_t row, size_t b, int scale) {
    unit[32 + b * EAD_PANEL + row] = (uint8_t)scale;
}

static inline void put_factors(uint8_t *unit, ead_layout layout, size_t row, size_t b,
                               const uint8_t pair[2]) {
    memcpy(block_lane(unit, layout, 0, b) - 32 + 2 * row, pair, 2);
}

/* In a file: [d], [f16 m], [u32 fifth bits], codes that lie as in a panel. */
EAD_INLINE void pack_small(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    uint8_t *lane = block_lane(unit, layout, row, 0);
    source += layout.header / EAD_PANEL;
    if (layout.bits == 5) {
        uint32_t fifth = 0;
        EAD_UNROLLED
        for (unsigned g = 0; g < 8; g++)
            fifth |= spread_nibble(ead_load_word(source) >> 4 * g) << g;
        put_word(lane, 4, fifth);
        source += 4;
    }
    put_words(lane, source, layout.bits == 8 ? 8 : 4);
}

/* In a file: u8 factors and minimums[16], u8 codes[2][32], f16 d, f16 dmin. */
EAD_INLINE void pack_q2_k(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        uint32_t groups[8] = {0};
        take_bits(groups, 0, source + 16 + b / 4 * 32, b % 4 * 2, 2);
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_factors(unit, layout, row, b, source + 2 * b);
    }
}

/* In a file: u8 third bits[32], u8 low bits[2][32], the factors' u8 nibbles[8] and u8 top bits[4], f16 d. */
EAD_INLINE void pack_q3_k(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    uint8_t factors[16];
    for (unsigned i = 0; i < 16; i++) {
        const int low = source[96 + i % 8] >> i / 8 * 4 & 15, top = source[104 + i % 4] >> i / 4 * 2 & 3;
        factors[i] = (uint8_t)((low | top << 4) - 32);
    }
    for (unsigned b = 0; b < 8; b++) {
        uint32_t groups[8] = {0};
        take_bits(groups, 0, source + 32 + b / 4 * 32, b % 4 * 2, 2);
        take_bits(groups, 2, source, b, 1);
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_factors(unit, layout, row, b, factors + 2 * b);
    }
}

/* In a file: f16 d, f16 dmin, u8 scales[12], [u8 fifth[32]: bit b is block b's], u8 nibbles[4][32]. */
EAD_INLINE void pack_k(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (size_t i = 0; i < 12; i++)
        unit[64 + EAD_PANEL * i + row] = source[4 + i];
    const uint8_t *nibbles = source + (layout.bits == 5 ? 48 : 16);
    for (unsigned b = 0; b < 8; b++) {
        uint32_t groups[8] = {0};
        take_bits(groups, 0, nibbles + b / 2 * 32, b % 2 * 4, 4);
        if (layout.bits == 5)
            take_bits(groups, 4, source + 16, b, 1);
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
    }
}

/* In a file: u8 nibbles[2][2][32], u8 top[2][32], i8 factors[16], f16 d. */
EAD_INLINE void pack_q6_k(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        uint32_t groups[8] = {0};
        take_bits(groups, 0, source + b / 4 * 64 + b % 2 * 32, b % 4 / 2 * 4, 4);
        take_bits(groups, 4, source + 128 + b / 4 * 32, b % 4 * 2, 2);
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_factors(unit, layout, row, b, source + 192 + 2 * b);
    }
}

/* Each half's factor is an odd number, which the file has as half of it in `width` bits. */
static inline void put_odd_factors(uint8_t *unit, ead_layout layout, size_t row, size_t b, uint32_t fields,
                                   unsigned width) {
    const uint32_t mask = (1u << width) - 1;
    const uint8_t pair[2] = {(uint8_t)(1 + 2 * (fields & mask)), (uint8_t)(1 + 2 * (fields >> width & mask))};
    put_factors(unit, layout, row, b, pair);
}

/* In a file: f16 d, u8 grid entries[32], and a u16 for each block: its entries' top three bits[4], three bits
 * of scale, and the sign of the 1/8 that is added to all its values. Where that is negative, the values and
 * the scale are both negated, so that two bits are enough for a code. */
EAD_INLINE void pack_iq1_s(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        const uint32_t rest = ead_load_short(source + 34 + 2 * b);
        const bool negated = rest >> 15;
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned i = 0; i < 4; i++) {
            const uint32_t entry = ead_iq1_grid[source[2 + 4 * b + i] | (rest >> 3 * i & 7) << 8];
            spread_entry(groups + 2 * i, negated ? 0xAAAA - entry : entry, 0);
        }
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        const int scale = 1 + 2 * (int)(rest >> 12 & 7);
        put_byte_scale(unit, row, b, negated ? -scale : scale);
    }
}

/* In a file: u8 grid entries[32]; a nibble for each, with its top three bits and the sign of its 1/8; and
 * u16[4], each with four factors of three bits and then a nibble of d. */
EAD_INLINE void pack_iq1_m(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    uint16_t d = 0;
    for (unsigned i = 0; i < 4; i++)
        d |= (uint16_t)(ead_load_short(source + 48 + 2 * i) >> 12 << 4 * i);
    memcpy(unit + 2 * row, &d, sizeof d);
    for (unsigned b = 0; b < 8; b++) {
        const uint32_t nibbles = ead_load_short(source + 32 + 2 * b);
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned i = 0; i < 4; i++) {
            const uint32_t entry = ead_iq1_grid[source[4 * b + i] | (nibbles >> 4 * i & 7) << 8];
            spread_entry(groups + 2 * i, entry, (nibbles >> (4 * i + 3) & 1) * 0xFF);
        }
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        const uint32_t factors = ead_load_short(source + 48 + b / 2 * 2);
        put_odd_factors(unit, layout, row, b, factors >> b % 2 * 6, 3);
    }
}

/* In a file: f16 d, and for each block u8 grid entries[4] and a u32: seven signs for each, then the scale. */
EAD_INLINE void pack_iq2_xxs(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        const uint32_t rest = ead_load_word(source + 6 + 8 * b);
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned i = 0; i < 4; i++)
            spread_entry(groups + 2 * i, ead_iq2_xxs_grid[source[2 + 8 * b + i]], even_signs(rest >> 7 * i));
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_byte_scale(unit, row, b, 1 + 2 * (int)(rest >> 28));
    }
}

/* In a file: f16 d; u16[32], each a grid entry in nine bits and then seven signs; u8 factors' nibbles[8]. */
EAD_INLINE void pack_iq2_xs(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned i = 0; i < 4; i++) {
            const uint32_t both = ead_load_short(source + 2 + 8 * b + 2 * i);
            spread_entry(groups + 2 * i, ead_iq2_xs_grid[both & 511], even_signs(both >> 9));
        }
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_odd_factors(unit, layout, row, b, source[66 + b], 4);
    }
}

/* In a file: f16 d, u8 grid entries[32], u8 signs[32], u8 entries' top bits[8], u8 factors' nibbles[8]. */
EAD_INLINE void pack_iq2_s(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned i = 0; i < 4; i++) {
            const uint32_t entry = ead_iq2_s_grid[source[2 + 4 * b + i] | (source[66 + b] >> 2 * i & 3) << 8];
            spread_entry(groups + 2 * i, entry, source[34 + 4 * b + i]);
        }
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_odd_factors(unit, layout, row, b, source[74 + b], 4);
    }
}

/* In a file: f16 d, u8 grid entries[64], and for each block a u32 as in IQ2_XXS. */
EAD_INLINE void pack_iq3_xxs(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        const uint32_t rest = ead_load_word(source + 66 + 4 * b);
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned g = 0; g < 8; g++) {
            const uint32_t signs = even_signs(rest >> g / 2 * 7) >> g % 2 * 4;
            groups[g] = spread_fields(ead_iq3_xxs_grid[source[2 + 8 * b + g]], 3) | spread_nibble(signs) << 3;
        }
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_byte_scale(unit, row, b, 1 + 2 * (int)(rest >> 28));
    }
}

/* In a file: f16 d, u8 grid entries[64], u8 their ninth bits[8], u32 signs[8], u8 scales' nibbles[4]. */
EAD_INLINE void pack_iq3_s(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        const uint32_t signs = ead_load_word(source + 74 + 4 * b);
        uint32_t groups[8];
        EAD_UNROLLED
        for (unsigned g = 0; g < 8; g++) {
            const uint32_t digits = ead_iq3_s_grid[source[2 + 8 * b + g] | (source[66 + b] >> g & 1) << 8];
            groups[g] = spread_fields(digits, 3) | spread_nibble(signs >> 4 * g) << 3;
        }
        put_codes(block_lane(unit, layout, row, b), layout.bits, groups);
        put_byte_scale(unit, row, b, 1 + 2 * (source[106 + b / 2] >> b % 2 * 4 & 15));
    }
}

/* In a file: f16 d, the scales' u16 top bits and u8 nibbles[4], u8 codes[8][16]. */
EAD_INLINE void pack_iq4_xs(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *source) {
    for (unsigned b = 0; b < 8; b++) {
        const int low = source[4 + b / 2] >> b % 2 * 4 & 15, top = ead_load_short(source + 2) >> 2 * b & 3;
        put_words(block_lane(unit, layout, row, b), source + 8 + 16 * b, 4);
        put_byte_scale(unit, row, b, (low | top << 4) - 32);
    }
}

/* ---- Panels ---- */

/* Copies a row's `d`, and its `m` or `dmin`. */
EAD_INLINE void put_scales(uint8_t *unit, ead_layout layout, size_t row, const uint8_t *d) {
    if (layout.scales == EAD_SCALES_POWER)
        unit[row] = *d;
    if (ead_has_f16_scale(layout))
        memcpy(unit + 2 * row, d, 2);
    if (layout.mins)
        memcpy(unit + 32 + 2 * row, d + 2, 2);
}

#define PACK_BLOCKS(NAME, number, values, bytes, d_at, bits, codes, zero, scales, mins, header, pack) \
    static void pack_##NAME(uint8_t *unit, size_t cols, const uint8_t *const rows[EAD_PANEL]) {       \
        const ead_layout layout = ead_layout_of(EAD_##NAME);                                          \
        for (size_t u = 0; u < cols / (values); u++, unit += layout.size) {                           \
            for (size_t row = 0; row < EAD_PANEL; row++) {                                            \
                if (!rows[row])                                                                       \
                    continue;                                                                         \
                put_scales(unit, layout, row, rows[row] + u * (bytes) + (d_at));                      \
                pack(unit, layout, row, rows[row] + u * (bytes));                                     \
            }                                                                                         \
        }                                                                                             \
    }
EAD_BLOCK_TYPES(PACK_BLOCKS)

/* Interleaves `size` bytes of each row, `piece` bytes at a time, in runs that stay in the cache. */
EAD_INLINE void pack_floats(uint8_t *panel, size_t size, size_t piece, const uint8_t *const rows[EAD_PANEL]) {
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

static void pack_halves(uint8_t *panel, size_t size, const uint8_t *const rows[EAD_PANEL]) {
    pack_floats(panel, size, 2, rows);
}

static void pack_words(uint8_t *panel, size_t size, const uint8_t *const rows[EAD_PANEL]) {
    pack_floats(panel, size, 4, rows);
}

#define PACK_FLOATS(NAME, number, values, bytes, d_at, bits, codes, zero, scales, mins, header, pack) \
    static void pack_##NAME(uint8_t *panel, size_t cols, const uint8_t *const rows[EAD_PANEL]) {      \
        pack(panel, cols *(bytes), rows);                                                             \
    }
EAD_FLOAT_TYPES(PACK_FLOATS)

void ead_panel_pack(uint8_t *panel, ead_type type, size_t cols, const uint8_t *const rows[EAD_PANEL]) {
    bool gaps = cols % EAD_BLOCK != 0;
    for (size_t row = 0; row < EAD_PANEL; row++)
        gaps |= !rows[row];
    if (gaps)
        memset(panel, 0, ead_panel_bytes(type, cols));

#define PACKER(NAME, ...) [EAD_##NAME] = pack_##NAME,
    typedef void packer(uint8_t * panel, size_t cols, const uint8_t *const rows[EAD_PANEL]);
    static packer *const packers[EAD_TYPE_LIMIT] = {EAD_ALL_TYPES(PACKER)};
    packers[type](panel, cols, rows);
}

void ead_panel_pack_from(uint8_t *panel, const ead_matrix *shape, const uint8_t *source, size_t index) {
    const uint8_t *rows[EAD_PANEL] = {0};
    for (size_t i = 0, row = index * EAD_PANEL; i < EAD_PANEL && row < shape->rows; i++, row++)
        rows[i] = source + row * ead_type_bytes(shape->type, shape->cols);
    ead_panel_pack(panel, shape->type, shape->cols, rows);
}
