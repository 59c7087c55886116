/* The dot products of attention in integers on x86 without VNNI, where a run is added in 16 bits. An
 * instruction set first defines `ints` and WIDE, as for pair_dots.h. */
#ifndef EAD_KERNELS_AVX2_PAIR_ATTENTION_H
#define EAD_KERNELS_AVX2_PAIR_ATTENTION_H

enum { SAME_SIGNS = false };

#include "kernels/vector/attention_q8.h"

INLINE vi v_start_run(vi sums, operand kind, vb stored, vi word) {
    (void)sums;
    return (vi)(kind == KEYS ? WIDE(maddubs_epi16)((ints)stored, (ints)word)
                             : WIDE(maddubs_epi16)((ints)word, (ints)stored));
}

INLINE vi v_extend_run(vi run, operand kind, vb stored, vi word) {
    ints sum = WIDE(add_epi16)((ints)run, (ints)v_start_run(run, kind, stored, word));
    PIN(sum);
    return (vi)sum;
}

INLINE vi v_finish_run(vi sums, vi run) {
    ints sum = WIDE(add_epi32)((ints)sums, WIDE(madd_epi16)((ints)run, WIDE(set1_epi16)(1)));
    PIN(sum);
    return (vi)sum;
}

#endif
