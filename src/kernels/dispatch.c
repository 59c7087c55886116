/* Chooses kernels for the machine at hand. Built for the baseline instruction set. */
#include "kernels/features.h"
#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE0 /* and the mask registers */ };

static bool has_all(uint32_t bits, uint32_t needed) {
    return (bits & needed) == needed;
}

ead_isa ead_best_x86_isa(ead_x86_features cpu) {
    if (!has_all(cpu.leaf1_ecx, bit_FMA | bit_OSXSAVE | bit_AVX | bit_F16C) ||
        !has_all(cpu.leaf7_ebx, bit_AVX2) || !has_all(cpu.saved_state, SAVES_YMM))
        return EAD_ISA_SCALAR;
    if (!has_all(cpu.leaf7_ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) ||
        !has_all(cpu.saved_state, SAVES_ZMM))
        return EAD_ISA_AVX2;
    return has_all(cpu.leaf7_ecx, bit_AVX512VNNI) ? EAD_ISA_AVX512VNNI : EAD_ISA_AVX512;
}

uint32_t ead_amd_family(bool is_amd, uint32_t signature) {
    const uint32_t family = signature >> 8 & 0xF, extended = signature >> 20 & 0xFF;
    return !is_amd ? 0 : family == 0xF ? family + extended : family;
}

/* Zen 3 fetches a fifth faster from four streams than from one, and a tenth faster again from three that are
 * read once. Zen 4, of the same family, has not been timed. Zen 5 fetches fastest from one. */
static void choose_reading(ead_kernels *kernels) {
    enum { ZEN3_AND_4 = 0x19, ZEN5 = 0x1A };
    unsigned vendor = 0, signature = 0, a, b, c, d;
    __get_cpuid(0, &a, &vendor, &c, &d);
    __get_cpuid(1, &signature, &b, &c, &d);
    const uint32_t family = ead_amd_family(vendor == signature_AMD_ebx, signature);
    if (family == ZEN3_AND_4)
        kernels->reading = (ead_reading){.streams = 3, .ahead = 3072, .once = true};
    if (family >= ZEN5)
        kernels->reading = (ead_reading){.streams = 1, .ahead = 8192};
}

static ead_isa best_isa(void) {
    ead_x86_features cpu = {0};
    unsigned a, b, d;
    __get_cpuid(1, &a, &b, &cpu.leaf1_ecx, &d);
    __get_cpuid_count(7, 0, &a, &cpu.leaf7_ebx, &cpu.leaf7_ecx, &d);
    if (cpu.leaf1_ecx & bit_OSXSAVE) /* or else xgetbv faults */
        __asm__ volatile("xgetbv" : "=a"(cpu.saved_state), "=d"(d) : "c"(0));
    const ead_isa best = ead_best_x86_isa(cpu);
#if defined(EAD_SIMDE)
    if (best >= EAD_ISA_AVX2) /* this build's AVX-512 kernels need no more */
        return EAD_ISA_AVX512VNNI;
#endif
    return best;
}

static void use_if_able(ead_kernels *kernels, ead_isa isa) {
    const ead_isa best = best_isa();
    choose_reading(kernels);
    if (isa == EAD_ISA_AUTO)
        isa = best;
    if (isa > best)
        return;
    if (isa == EAD_ISA_AVX2)
        ead_kernels_use_avx2(kernels);
    if (isa == EAD_ISA_AVX512)
        ead_kernels_use_avx512(kernels);
    if (isa == EAD_ISA_AVX512VNNI)
        ead_kernels_use_avx512vnni(kernels);
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

static void use_if_able(ead_kernels *kernels, ead_isa isa) {
    if ((isa == EAD_ISA_AUTO || isa == EAD_ISA_NEON) && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        ead_kernels_use_neon(kernels);
}

#else
static void use_if_able(ead_kernels *kernels, ead_isa isa) {
    (void)kernels;
    (void)isa;
}
#endif

const char *ead_isa_name(ead_isa isa) {
    static const char *const names[] = {"auto", "scalar", "avx2", "avx512", "avx512vnni", "neon"};
    return (size_t)isa < EAD_COUNT(names) ? names[isa] : "unknown";
}

ead_status ead_kernels_init(ead_kernels *kernels, ead_isa isa, ead_error *err) {
    ead_kernels_use_scalar(kernels);
    use_if_able(kernels, isa);
    if (isa != EAD_ISA_AUTO && isa != kernels->isa)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "this machine or this build has no %s kernels",
                        ead_isa_name(isa));
    return EAD_OK;
}
