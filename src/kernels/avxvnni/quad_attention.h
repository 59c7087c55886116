/* Attention in integers on x86 with VNNI, at either width. An instruction set first defines `ints` and WIDE,
 * as for quad_dots.h. */
#ifndef EAD_KERNELS_AVXVNNI_QUAD_ATTENTION_H
#define EAD_KERNELS_AVXVNNI_QUAD_ATTENTION_H

enum { SAME_SIGNS = false };

#include "kernels/vector/byte_attention.h"

INLINE vi v_extend_run(vi run, operand kind, vb stored, vi word) {
    return (vi)(kind == KEYS ? WIDE(dpbusd_epi32)((ints)run, (ints)stored, (ints)word)
                             : WIDE(dpbusd_epi32)((ints)run, (ints)word, (ints)stored));
}

#endif
