/* Quantising float weights at load. The blocks equal those of GGUF's reference quantiser. */
#ifndef EAD_KERNELS_QUANTISE_H
#define EAD_KERNELS_QUANTISE_H

#include "base/types.h"

/* Writes n values, a multiple of 32, as Q8_0 or Q4_0 blocks in the file's format. A block with a
 * non-finite value gets a NaN scale, so that the fault reaches the head. */
void ead_quantise(uint8_t *out, ead_type type, const float *x, size_t n);

#endif
