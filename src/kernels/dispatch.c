/* Chooses kernels for the machine at hand. Built for the baseline instruction set. */
#include "kernels/features.h"
#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE0 /* and the mask registers */ };

static bool has_all(uint32_t bits, uint32_t needed) {
    return (bits & needed) == needed;
}

bool ead_x86_runs(ead_x86_features cpu, ead_isa isa) {
    const bool avx2 = has_all(cpu.leaf1_ecx, bit_FMA | bit_OSXSAVE | bit_AVX | bit_F16C) &&
                      has_all(cpu.leaf7_ebx, bit_AVX2) && has_all(cpu.saved_state, SAVES_YMM);
    const bool avx512 = avx2 &&
                        has_all(cpu.leaf7_ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) &&
                        has_all(cpu.saved_state, SAVES_ZMM);
    switch (isa) {
    case EAD_ISA_AVX2:
        return avx2;
    case EAD_ISA_AVXVNNI:
        return avx2 && has_all(cpu.leaf7_1_eax, bit_AVXVNNI);
    case EAD_ISA_AVX512:
        return avx512;
    case EAD_ISA_AVX512VNNI:
        return avx512 && has_all(cpu.leaf7_ecx, bit_AVX512VNNI);
    default:
        return isa == EAD_ISA_SCALAR;
    }
}

ead_isa ead_best_x86_isa(ead_x86_features cpu) {
    static const ead_isa best_first[] = {EAD_ISA_AVX512VNNI, EAD_ISA_AVX512, EAD_ISA_AVXVNNI, EAD_ISA_AVX2};
    for (size_t i = 0; i < EAD_COUNT(best_first); i++)
        if (ead_x86_runs(cpu, best_first[i]))
            return best_first[i];
    return EAD_ISA_SCALAR;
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

static ead_x86_features read_features(void) {
    ead_x86_features cpu = {0};
    unsigned last_subleaf = 0, a, b, c, d;
    __get_cpuid(1, &a, &b, &cpu.leaf1_ecx, &d);
    __get_cpuid_count(7, 0, &last_subleaf, &cpu.leaf7_ebx, &cpu.leaf7_ecx, &d);
    if (last_subleaf >= 1)
        __get_cpuid_count(7, 1, &cpu.leaf7_1_eax, &b, &c, &d);
    if (cpu.leaf1_ecx & bit_OSXSAVE) /* or else xgetbv faults */
        __asm__ volatile("xgetbv" : "=a"(cpu.saved_state), "=d"(d) : "c"(0));
#if defined(EAD_SIMDE)
    if (ead_x86_runs(cpu, EAD_ISA_AVX2)) /* none of this build's kernels needs more */
        memset(&cpu, 0xFF, sizeof cpu);
#endif
    return cpu;
}

static void use_if_able(ead_kernels *kernels, ead_isa isa) {
    const ead_x86_features cpu = read_features();
    choose_reading(kernels);
    if (isa == EAD_ISA_AUTO)
        isa = ead_best_x86_isa(cpu);
    if (!ead_x86_runs(cpu, isa))
        return;
    if (isa == EAD_ISA_AVX2)
        ead_kernels_use_avx2(kernels);
    if (isa == EAD_ISA_AVXVNNI)
        ead_kernels_use_avxvnni(kernels);
    if (isa == EAD_ISA_AVX512)
        ead_kernels_use_avx512(kernels);
    if (isa == EAD_ISA_AVX512VNNI)
        ead_kernels_use_avx512vnni(kernels);
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

static void use_if_able(ead_kernels *kernels, ead_isa isa) {
    const bool neon = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    const bool i8mm = neon && (getauxval(AT_HWCAP2) & HWCAP2_I8MM);
    if (isa == EAD_ISA_AUTO)
        isa = i8mm ? EAD_ISA_I8MM : EAD_ISA_NEON;
    if (isa == EAD_ISA_NEON && neon)
        ead_kernels_use_neon(kernels);
    if (isa == EAD_ISA_I8MM && i8mm)
        ead_kernels_use_i8mm(kernels);
}

#else
static void use_if_able(ead_kernels *kernels, ead_isa isa) {
    (void)kernels;
    (void)isa;
}
#endif

const char *ead_isa_name(ead_isa isa) {
    static const char *const names[] = {"auto",       "scalar", "avx2",    "avx512",
                                        "avx512vnni", "neon",   "avxvnni", "i8mm"};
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
