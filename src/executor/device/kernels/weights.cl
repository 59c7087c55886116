/* Reads panels, as kernels/panel.h lays them out. A thread takes one row of a panel, so 16 neighbours read
 * each plane in one piece. */

EAD_INLINE GLOBAL const uint8_t *panel_of(GLOBAL const uint8_t *panels, ead_type type, uint32_t n_blocks,
                                          uint32_t row) {
    const ead_layout layout = ead_layout_of(type);
    const uint32_t size = n_blocks / layout.blocks * layout.size;
    return panels + (uint64_t)(row / EAD_PANEL) * size;
}

EAD_INLINE float load_weight(GLOBAL const uint8_t *panel, ead_type type, uint32_t lane, uint32_t column) {
    if (type == EAD_F16)
        return load_half((GLOBAL const uint16_t *)panel + column * EAD_PANEL + lane);
    const uint32_t word = ead_plane_word(panel + 4 * lane, type == EAD_F32 ? column : column / 2);
    return ead_bits_float(type == EAD_F32 ? word : column % 2 ? word & 0xFFFF0000u : word << 16);
}

/* Any one weight, as ead_matrix_row gives it. */
EAD_INLINE float weight_at(GLOBAL const uint8_t *panels, ead_type type, uint32_t n_blocks, uint32_t row,
                           uint32_t column) {
    GLOBAL const uint8_t *panel = panel_of(panels, type, n_blocks, row);
    if (is_float(type))
        return load_weight(panel, type, row % EAD_PANEL, column);
    const ead_block w = ead_read_block(panel, type, row % EAD_PANEL, column / EAD_BLOCK);
    const uint32_t i = column % EAD_BLOCK;
    uint32_t word = 0;
    UNROLL
    for (uint32_t g = 0; g < EAD_BLOCK / 4; g++)
        word |= w.codes[g] & (g == i / 4 ? ~0u : 0);
    const int32_t code = (int8_t)(word >> i % 4 * 8) - ead_layout_of(type).zero;
    const bool first_half = i < EAD_BLOCK / 2;
    return w.scale * (float)(code * (first_half ? w.factor[0] : w.factor[1])) +
           (first_half ? w.min[0] : w.min[1]);
}
