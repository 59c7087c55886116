/* Reads one row's block of 32 weights from a quantised panel, as kernels/panel.h lays it out. This is the
 * specification of every type's integers and scales. Devices compile this file too. */
#ifndef EAD_KERNELS_BLOCK_H
#define EAD_KERNELS_BLOCK_H

#include "kernels/shapes.h"

#define EAD_EACH_BYTE(value) (0x01010101u * (value))

/* With h = i / 16, weight i is scale * ((signed byte i of codes - the type's zero) * factor[h]) + min[h].
 * Both products are exact in a float, unless they overflow. */
typedef struct {
    uint32_t codes[EAD_BLOCK / 4];
    float scale, min[2];
    int32_t factor[2];
} ead_block;

/* `lane` points at a row's four bytes in plane 0. */
EAD_INLINE uint32_t ead_plane_word(EAD_IN_PANEL uint8_t *lane, uint32_t plane) {
    return ead_load_word(lane + plane * EAD_PLANE);
}

/* The four codes of group g, a byte each. */
EAD_INLINE uint32_t ead_group_codes(EAD_IN_PANEL uint8_t *lane, uint32_t bits, uint32_t g) {
    if (bits == 8)
        return ead_plane_word(lane, g);
    if (bits == 2)
        return ead_plane_word(lane, g / 4) >> g % 4 * 2 & EAD_EACH_BYTE(3);
    if (bits == 3 && g < 6)
        return ead_plane_word(lane, g % 3) >> g / 3 * 3 & EAD_EACH_BYTE(7);
    if (bits == 3)
        return (ead_plane_word(lane, g - 6) >> 6 & EAD_EACH_BYTE(3)) |
               (ead_plane_word(lane, 2) >> (g - 2) & EAD_EACH_BYTE(4));
    uint32_t codes = ead_plane_word(lane, g % 4) >> g / 4 * 4 & EAD_EACH_BYTE(15);
    if (bits == 5)
        codes |= (ead_plane_word(lane, 4) >> g & EAD_EACH_BYTE(1)) << 4;
    if (bits == 6)
        codes |= (ead_plane_word(lane, 4 + g / 4) >> g % 4 * 2 & EAD_EACH_BYTE(3)) << 4;
    return codes;
}

/* The table goes through registers, since a device's threads take turns to read one at different places. */
EAD_INLINE uint32_t ead_look_up_codes(uint32_t codes, ead_code_kind kind) {
    uint64_t first = 0, second = 0;
    EAD_UNROLLED
    for (uint32_t i = 0; i < 8; i++) {
        first |= (uint64_t)(uint8_t)ead_code_values[kind][i] << 8 * i;
        second |= (uint64_t)(uint8_t)ead_code_values[kind][8 + i] << 8 * i;
    }
    uint32_t word = 0;
    EAD_UNROLLED
    for (uint32_t i = 0; i < 32; i += 8)
        word |= ((uint32_t)((codes >> i & 8 ? second : first) >> 8 * (codes >> i & 7)) & 0xFF) << i;
    return word;
}

/* The six-bit scale (which = 0) or minimum (which = 1) of block b, from a row's twelve packed bytes. */
EAD_INLINE float ead_packed_scale(EAD_IN_PANEL uint8_t *bytes, uint32_t b, uint32_t which) {
    const uint32_t first = bytes[(b % 4 + 4 * which) * EAD_PANEL], last = bytes[(b % 4 + 8) * EAD_PANEL];
    return (float)(b < 4 ? first & 63 : (last >> 4 * which & 15) | first >> 6 << 4);
}

/* 2^(e - 128). The two smallest are denormal. */
EAD_INLINE float ead_power_scale(uint32_t e) {
    return ead_bits_float(e < 2 ? 0x00200000u << e : (e - 1) << 23);
}

/* `row` is within the panel, and `index` counts the row's blocks. */
EAD_INLINE ead_block ead_read_block(EAD_IN_PANEL uint8_t *panel, ead_type type, uint32_t row,
                                    uint32_t index) {
    const ead_layout layout = ead_layout_of(type);
    const uint32_t b = index % layout.blocks;
    EAD_IN_PANEL uint8_t *unit = panel + index / layout.blocks * layout.size;
    EAD_IN_PANEL uint8_t *codes = unit + layout.header + b * layout.stride;
    ead_block w;
    w.scale = ead_has_f16_scale(layout) ? ead_load_half(unit + 2 * row) * ead_code_fraction(layout.codes) : 1;
    w.min[0] = w.min[1] = layout.mins ? ead_load_half(unit + 32 + 2 * row) : 0;
    w.factor[0] = w.factor[1] = 1;
    switch (layout.scales) {
    case EAD_SCALES_NONE:
    case EAD_SCALES_F16:
        break;
    case EAD_SCALES_POWER:
        w.scale = ead_power_scale(unit[row]);
        break;
    case EAD_SCALES_BYTES:
        w.scale *= (float)(int8_t)unit[32 + b * EAD_PANEL + row];
        break;
    case EAD_SCALES_PACKED:
        w.scale *= ead_packed_scale(unit + 64 + row, b, 0);
        w.min[0] = w.min[1] = -w.min[0] * ead_packed_scale(unit + 64 + row, b, 1);
        break;
    case EAD_SCALES_HALVES:
        EAD_UNROLLED
        for (uint32_t h = 0; h < 2; h++) {
            const uint8_t byte = (codes - 32)[2 * row + h];
            w.factor[h] = layout.mins ? byte & 15 : (int8_t)byte;
            if (layout.mins)
                w.min[h] = -w.min[h] * (float)(byte >> 4);
        }
        break;
    }
    EAD_UNROLLED
    for (uint32_t g = 0; g < EAD_BLOCK / 4; g++) {
        const uint32_t word = ead_group_codes(codes + 4 * row, layout.bits, g);
        w.codes[g] = layout.codes == EAD_CODES_PLAIN ? word : ead_look_up_codes(word, layout.codes);
    }
    return w;
}

#endif
