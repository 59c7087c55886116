/* Products with quantised weights on Arm's I8MM. Unpacked weights go through smmla, which multiplies eight
 * inputs of each of two rows by eight codes of each of two outputs: twice the work of an sdot. With too few
 * rows to pay for arranging the codes so, the products are NEON's. */
#if defined(__aarch64__)
#define FOR_ISA(name) name##_i8mm
#include "kernels/neon/simd.h"

/* By llvm-mca's models of Neoverse V1, N2 and V2, the copy pays from these counts on. */
enum { UNPACK_ROWS = 5, UNPACK_Q8_0_ROWS = 8 };
#define PAIRS_ROWS

#include "kernels/neon/lane_dots.h"

enum { STEP = 8, STEPS = EAD_BLOCK / STEP }; /* the inputs that one smmla takes from a row */

/* The two `q` of a pair hold four steps in all, each as the first row's inputs and then the second's. */
INLINE void pair_input(input_block pair[2], size_t side, const input_block *block) {
    EAD_UNROLL
    for (size_t step = 0; step < STEPS; step++)
        memcpy(pair[step / 2].q + (step % 2 * 2 + side) * STEP, block->q + step * STEP, STEP);
    pair[side].scale = block->scale;
    pair[side].sum = block->sum;
    memcpy(pair[side].half_sums, block->half_sums, sizeof block->half_sums);
}

/* A step's two groups become that step of a vector's first two outputs, and that step of its last two.
 * The codes are centred too, so that sums start from zero. */
INLINE void pair_codes(unpacked_block *block, ead_layout layout) {
    const uint8_t zero = folds_to_bytes(layout) ? 0 : (uint8_t)zero_code(layout);
    EAD_UNROLL
    for (size_t v = 0; v < STRIP; v++) {
        EAD_UNROLL
        for (size_t step = 0; step < STEPS; step++) {
            const vu first = (vu)(block->codes[2 * step][v] - zero);
            const vu second = (vu)(block->codes[2 * step + 1][v] - zero);
            block->codes[2 * step][v] = (vb)vzip1q_u32(first, second);
            block->codes[2 * step + 1][v] = (vb)vzip2q_u32(first, second);
        }
    }
}

/* One step of rows r and r + 1. A last row that has no partner lies as it does for sdot. */
INLINE int8x16_t load_step(const input_block *x, size_t nr, size_t r, size_t step) {
    if (r + 1 == nr)
        return vcombine_s8(vld1_s8(x[r].q + step * STEP), vdup_n_s8(0));
    return vld1q_s8(x[r + step / 2].q + step % 2 * 2 * STEP);
}

INLINE void paired_dots(tile out, size_t nr, const unpacked_block *w, const input_block *x, size_t part,
                        size_t parts) {
    EAD_UNROLL
    for (size_t v = 0; v < STRIP; v++) {
        EAD_UNROLL
        for (size_t r = 0; r < nr; r += 2) {
            vi left = {0}, right = {0}; /* each has two outputs of row r, and then those of row r + 1 */
            EAD_UNROLL
            for (size_t step = part * STEPS / parts; step < (part + 1) * STEPS / parts; step++) {
                const int8x16_t inputs = load_step(x, nr, r, step);
                left = vmmlaq_s32(left, inputs, (int8x16_t)w->codes[2 * step][v]);
                right = vmmlaq_s32(right, inputs, (int8x16_t)w->codes[2 * step + 1][v]);
            }
            out[r][v] = v_from_int((vi)vzip1q_s64((int64x2_t)left, (int64x2_t)right));
            if (r + 1 < nr)
                out[r + 1][v] = v_from_int((vi)vzip2q_s64((int64x2_t)left, (int64x2_t)right));
        }
    }
}
#endif
