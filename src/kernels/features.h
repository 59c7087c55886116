/* What a processor's own account of itself allows. Apart from the asking, so that a test can pose as any. */
#ifndef EAD_KERNELS_FEATURES_H
#define EAD_KERNELS_FEATURES_H

#include "base/types.h"

typedef struct {
    uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx; /* from cpuid */
    uint32_t saved_state;                     /* XCR0: the registers that the operating system saves */
} ead_x86_features;

/* The best kernels that it runs; it runs the lesser ones too. */
ead_isa ead_best_x86_isa(ead_x86_features cpu);

/* From the signature in leaf 1's eax; 0 for another maker. */
uint32_t ead_amd_family(bool is_amd, uint32_t signature);

#endif
