/* NEON's answers to what vector/vector.h asks of an instruction set. */
#ifndef EAD_KERNELS_NEON_SIMD_H
#define EAD_KERNELS_NEON_SIMD_H

#include <arm_neon.h>

#define LANES 4
#define REGISTERS 32
#ifndef FOR_ISA
#define FOR_ISA(name) name##_neon
#endif
#include "kernels/vector/vector.h"

INLINE vf v_splat(float x) {
    return vdupq_n_f32(x);
}

INLINE vf v_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

INLINE vf v_max(vf a, vf b) {
    return vmaxq_f32(a, b);
}

INLINE vf v_min(vf a, vf b) {
    return vminq_f32(a, b);
}

INLINE vf v_select(vi mask, vf yes, vf no) {
    return vbslq_f32((vu)mask, yes, no);
}

INLINE unsigned v_mask_bits(vi mask) {
    return vaddvq_u32((vu)mask & (vu){1, 2, 4, 8});
}

INLINE uint16x4_t load_four_shorts(const void *shorts) {
    return vreinterpret_u16_u8(vld1_u8(shorts));
}

INLINE vf v_load_f16(const void *halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(load_four_shorts(halves)));
}

INLINE void v_store_f16(void *halves, vf x) {
    vst1_u8(halves, vreinterpret_u8_f16(vcvt_f16_f32(x)));
}

INLINE vf v_load_bf16(const void *halves) {
    return (vf)vshll_n_u16(load_four_shorts(halves), 16);
}

/* Not vaddvq_f32, which adds neighbours first. */
INLINE float v_sum_across(vf x) {
    return vpadds_f32(vadd_f32(vget_low_f32(x), vget_high_f32(x)));
}

INLINE float v_max_across(vf x) {
    return vmaxvq_f32(x);
}

INLINE vi v_max_int(vi a, vi b) {
    return vmaxq_s32(a, b);
}

INLINE vi v_max_of_each(vi x[LANES]) {
    return vpmaxq_s32(vpmaxq_s32(x[0], x[1]), vpmaxq_s32(x[2], x[3]));
}

INLINE vi v_round(vf x) {
    return vcvtnq_s32_f32(x);
}

INLINE void v_store_block(void *bytes, const vi q[BLOCK_VECTORS]) {
    EAD_UNROLL
    for (size_t half = 0; half < 2; half++, q += 4) {
        const int16x8_t low = vuzp1q_s16((int16x8_t)q[0], (int16x8_t)q[1]);
        const int16x8_t high = vuzp1q_s16((int16x8_t)q[2], (int16x8_t)q[3]);
        vst1q_s8((int8_t *)bytes + 16 * half, vuzp1q_s8((int8x16_t)low, (int8x16_t)high));
    }
}

/* That keeps the low bytes, whatever their signs. */
INLINE void v_store_unsigned_block(void *bytes, const vi q[BLOCK_VECTORS]) {
    v_store_block(bytes, q);
}

/* An index past the table reads as zero. */
INLINE vi v_widen_bytes(sixteen_bytes bytes, size_t v) {
    return (vi)vqtbl1q_u8(bytes, (vb)((vu){0, 1, 2, 3} + (uint32_t)(0xFFFFFF00u + LANES * v)));
}

INLINE vi v_load_bytes(const void *bytes) {
    const int8x8_t four = vreinterpret_s8_u32(vdup_n_u32(ead_load_word(bytes)));
    return vmovl_s16(vget_low_s16(vmovl_s8(four)));
}

INLINE vb v_shift_bytes(vb x, int left) {
    return left > 0 ? x << left : x >> -left;
}

INLINE vb v_high_nibbles(vb x) {
    return x >> 4;
}

INLINE vb v_look_up(sixteen_bytes table, vb indices) {
    return vqtbl1q_u8(table, indices);
}

#endif
