/* What a processor's own account of itself allows. Apart from the asking, so that a test can pose as any. */
#ifndef EAD_KERNELS_FEATURES_H
#define EAD_KERNELS_FEATURES_H

#include "base/types.h"

typedef struct {
    uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx; /* from cpuid */
    uint32_t leaf7_1_eax;                     /* from subleaf 1 of leaf 7 */
    uint32_t saved_state;                     /* XCR0: the registers that the operating system saves */
} ead_x86_features;

/* Whether it runs these kernels. The best do not imply the rest: Zen 4 has AVX-512 VNNI and no AVX-VNNI. */
bool ead_x86_runs(ead_x86_features cpu, ead_isa isa);

/* The best kernels that it runs. */
ead_isa ead_best_x86_isa(ead_x86_features cpu);

/* From the signature in leaf 1's eax; 0 for another maker. */
uint32_t ead_amd_family(bool is_amd, uint32_t signature);

#endif
