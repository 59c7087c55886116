/* Attention in integers where one instruction adds four products of bytes to a 32-bit lane, so that a run is
 * the sums themselves. An instruction set defines v_extend_run. */
#ifndef EAD_KERNELS_VECTOR_BYTE_ATTENTION_H
#define EAD_KERNELS_VECTOR_BYTE_ATTENTION_H

#include "kernels/vector/attention_q8.h"

INLINE vi v_start_run(vi sums, operand kind, vb stored, vi word) {
    return v_extend_run(sums, kind, stored, word);
}

INLINE vi v_finish_run(vi sums, vi run) {
    (void)sums;
    return run;
}

#endif
