/* Reads panels, as kernels/panel.h lays them out. A thread takes one row of a panel, so 16 neighbours read
 * each plane in one piece. */

#define EACH_BYTE(value) (0x01010101u * (value))

EAD_INLINE uint32_t load_word(GLOBAL const uint8_t *lane, uint32_t plane) {
    return *(GLOBAL const uint32_t *)(lane + plane * EAD_PLANE);
}

EAD_INLINE GLOBAL const uint8_t *panel_of(GLOBAL const uint8_t *panels, ead_type type, uint32_t n_blocks,
                                          uint32_t row) {
    const ead_layout layout = ead_layout_of(type);
    const uint32_t size = is_float(type) ? n_blocks * EAD_BLOCK * EAD_PANEL * (type == EAD_F32 ? 4 : 2)
                                         : n_blocks / layout.blocks * layout.size;
    return panels + (uint64_t)(row / EAD_PANEL) * size;
}

EAD_INLINE float load_weight(GLOBAL const uint8_t *panel, ead_type type, uint32_t lane, uint32_t column) {
    if (type == EAD_F16)
        return load_half((GLOBAL const uint16_t *)panel + column * EAD_PANEL + lane);
    const uint32_t word = load_word(panel + 4 * lane, type == EAD_F32 ? column : column / 2);
    return ead_bits_float(type == EAD_F32 ? word : column % 2 ? word & 0xFFFF0000u : word << 16);
}

/* Weight i is scale * (byte i of codes - the type's zero) * (i < 16 ? low : high) + min. */
typedef struct {
    uint32_t codes[EAD_BLOCK / 4];
    float scale, min;
    int32_t low, high;
} weight_block;

/* Through registers, since threads that read a table at different places take turns. */
EAD_INLINE uint32_t look_up_iq4(uint32_t codes) {
    uint64_t first = 0, second = 0;
    UNROLL
    for (uint32_t i = 0; i < 8; i++) {
        first |= (uint64_t)(uint8_t)ead_iq4_nl_values[i] << 8 * i;
        second |= (uint64_t)(uint8_t)ead_iq4_nl_values[8 + i] << 8 * i;
    }
    uint32_t word = 0;
    UNROLL
    for (uint32_t i = 0; i < 32; i += 8)
        word |= ((uint32_t)((codes >> i & 8 ? second : first) >> 8 * (codes >> i & 7)) & 0xFF) << i;
    return word;
}

/* The six-bit scale (which = 0) or minimum (which = 1) of block b of a Q4_K or Q5_K unit. */
EAD_INLINE float load_k_scale(GLOBAL const uint8_t *bytes, uint32_t b, uint32_t which) {
    const uint32_t first = bytes[(b % 4 + 4 * which) * EAD_PANEL], last = bytes[(b % 4 + 8) * EAD_PANEL];
    return (float)(b < 4 ? first & 63 : (last >> 4 * which & 15) | first >> 6 << 4);
}

EAD_INLINE weight_block load_block(GLOBAL const uint8_t *panel, ead_type type, uint32_t lane,
                                   uint32_t index) {
    const ead_layout layout = ead_layout_of(type);
    const uint32_t b = index % layout.blocks;
    GLOBAL const uint8_t *unit = panel + index / layout.blocks * layout.size;
    GLOBAL const uint8_t *codes = unit + layout.header + b * layout.stride, *own = codes + 4 * lane;
    weight_block w;
    w.scale = load_half((GLOBAL const uint16_t *)unit + lane);
    w.min = layout.has_min ? load_half((GLOBAL const uint16_t *)unit + EAD_PANEL + lane) : 0;
    if (type == EAD_Q4_K || type == EAD_Q5_K) {
        w.scale *= load_k_scale(unit + 64 + lane, b, 0);
        w.min = -w.min * load_k_scale(unit + 64 + lane, b, 1);
    }
    w.low = type == EAD_Q6_K ? (int8_t)(codes - 32)[2 * lane] : 1;
    w.high = type == EAD_Q6_K ? (int8_t)(codes - 32)[2 * lane + 1] : 1;
    UNROLL
    for (uint32_t g = 0; g < EAD_BLOCK / 4; g++) {
        uint32_t word =
            layout.bits == 8 ? load_word(own, g) : load_word(own, g % 4) >> g / 4 * 4 & EACH_BYTE(15);
        if (layout.bits == 5)
            word |= (load_word(own, 4) >> g & EACH_BYTE(1)) << 4;
        if (layout.bits == 6)
            word |= (load_word(own, 4 + g / 4) >> g % 4 * 2 & EACH_BYTE(3)) << 4;
        w.codes[g] = type == EAD_IQ4_NL ? look_up_iq4(word) : word;
    }
    return w;
}

/* Any one weight, as ead_matrix_row gives it. */
EAD_INLINE float weight_at(GLOBAL const uint8_t *panels, ead_type type, uint32_t n_blocks, uint32_t row,
                           uint32_t column) {
    GLOBAL const uint8_t *panel = panel_of(panels, type, n_blocks, row);
    if (is_float(type))
        return load_weight(panel, type, row % EAD_PANEL, column);
    const weight_block w = load_block(panel, type, row % EAD_PANEL, column / EAD_BLOCK);
    const uint32_t i = column % EAD_BLOCK;
    uint32_t word = 0;
    UNROLL
    for (uint32_t g = 0; g < EAD_BLOCK / 4; g++)
        word |= w.codes[g] & (g == i / 4 ? ~0u : 0);
    const int32_t code = (int8_t)(word >> i % 4 * 8) - ead_layout_of(type).zero;
    return w.scale * (float)(code * (i < EAD_BLOCK / 2 ? w.low : w.high)) + w.min;
}
