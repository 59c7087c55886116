/* Writes the scales of a block in a file's format. All its other bits may take any value. */
#ifndef EAD_TESTS_BLOCK_SCALES_H
#define EAD_TESTS_BLOCK_SCALES_H

#include "kernels/shapes.h"

static inline void put_half(uint8_t *at, uint16_t half) {
    memcpy(at, &half, sizeof half);
}

/* Sets a quantised block's `d` to about that value, and its `m` or `dmin` if it has one. */
static inline void put_scales(uint8_t *block, ead_type type, float d, float min) {
    const ead_layout layout = ead_layout_of(type);
    block += ead_types[type].d_at;
    if (type == EAD_IQ1_M) { /* whose `d` is the top nibbles of four 16-bit words */
        for (unsigned i = 0; i < 4; i++)
            block[2 * i + 1] = (uint8_t)((block[2 * i + 1] & 15) | ead_float_to_f16(d) >> 4 * i << 4);
        return;
    }
    if (layout.scales == EAD_SCALES_POWER)
        *block = (uint8_t)(ead_float_bits(d) >> 23);
    if (ead_has_f16_scale(layout))
        put_half(block, ead_float_to_f16(d));
    if (layout.mins)
        put_half(block + 2, ead_float_to_f16(min));
}

#endif
