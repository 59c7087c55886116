/* MXFP4 as folders hold it: one tensor of codes, with neighbours in a byte, and one of scales. */
#ifndef EAD_FORMATS_MXFP4_H
#define EAD_FORMATS_MXFP4_H

#include "base/types.h"

enum { EAD_MXFP4_VALUES = 32, EAD_MXFP4_CODE_BYTES = 16 }; /* of a block */

/* Writes the same weights as GGUF's blocks. */
void ead_mxfp4_join(uint8_t *out, const uint8_t *codes, const uint8_t *scales, size_t n_blocks);

#endif
