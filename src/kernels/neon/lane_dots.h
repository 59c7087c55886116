/* NEON's integer dot products. One load brings four groups of inputs, and sdot picks one by its lane. */
#ifndef EAD_KERNELS_NEON_LANE_DOTS_H
#define EAD_KERNELS_NEON_LANE_DOTS_H

enum { BYTE_CODE_BIAS = 0 };

#include "kernels/vector/byte_dots.h"

INLINE vi v_dot_group(vi sums, vb codes, const int8_t q[EAD_BLOCK], size_t g) {
    const int8x16_t weights = (int8x16_t)codes, groups = vld1q_s8(q + g / 4 * 16);
    switch (g % 4) {
    case 0:
        return vdotq_laneq_s32(sums, weights, groups, 0);
    case 1:
        return vdotq_laneq_s32(sums, weights, groups, 1);
    case 2:
        return vdotq_laneq_s32(sums, weights, groups, 2);
    default:
        return vdotq_laneq_s32(sums, weights, groups, 3);
    }
}

INLINE vi v_load_shorts(const void *shorts) {
    return vmovl_s16(vreinterpret_s16_u16(load_four_shorts(shorts)));
}

INLINE void sum_halves(int32_t sums[2], const int8_t q[EAD_BLOCK]) {
    sums[0] = vaddlvq_s8(vld1q_s8(q));
    sums[1] = vaddlvq_s8(vld1q_s8(q + 16));
}

#endif
