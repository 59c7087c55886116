/* Chooses kernels for the machine at hand. Built for the baseline instruction set. */
#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void) {
    const unsigned needed = bit_FMA | bit_OSXSAVE | bit_AVX | bit_F16C;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed)
        return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & 6) != 6) /* the operating system does not save the wide registers */
        return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
}
#endif

const char *ead_isa_name(ead_isa isa) {
    static const char *const names[] = {"auto", "scalar", "avx2", "avx512", "neon"};
    return (size_t)isa < EAD_COUNT(names) ? names[isa] : "unknown";
}

ead_status ead_kernels_init(ead_kernels *kernels, ead_isa isa, ead_error *err) {
    ead_kernels_use_scalar(kernels);
#if defined(__x86_64__)
    if ((isa == EAD_ISA_AUTO || isa == EAD_ISA_AVX2) && has_avx2())
        ead_kernels_use_avx2(kernels);
#endif
    if (isa != EAD_ISA_AUTO && isa != kernels->isa)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "this machine or this build has no %s kernels",
                        ead_isa_name(isa));
    return EAD_OK;
}
