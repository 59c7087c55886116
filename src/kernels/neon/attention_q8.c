/* NEON's attention in integers. */
#if defined(__aarch64__)
#include "kernels/neon/simd.h"

enum { GROUP_QUERIES = 4, GROUP_VECTORS = 4, SAME_SIGNS = true };

#include "kernels/vector/byte_attention.h"

INLINE vi v_extend_run(vi run, operand kind, vb stored, vi word) {
    return kind == KEYS ? (vi)vdotq_s32(run, (int8x16_t)stored, (int8x16_t)word)
                        : (vi)vdotq_u32((vu)run, stored, (vb)word);
}
#endif
