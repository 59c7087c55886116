/* Which kernels an x86 processor gets. QEMU has no AVX-512 and no VNNI, so the tests pose as processors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "kernels/features.h"
#include "kernels/kernels.h"

/* Bit numbers, written out so that a wrong constant in the library cannot agree with itself. */
enum { FMA = 12, OSXSAVE = 27, AVX = 28, F16C = 29 };
enum { AVX2 = 5, AVX512F = 16, AVX512DQ = 17, AVX512BW = 30, AVX512VL = 31 };
enum { VNNI = 11 };
enum { AVXVNNI = 4 };
enum { XMM = 1, YMM = 2, MASKS = 5, ZMM_UPPER = 6, ZMM_EXTRA = 7 };

#if defined(__x86_64__)
enum { WITH_AVX2 = 1, WITH_AVXVNNI = 2, WITH_AVX512 = 4, WITH_AVX512VNNI = 8 };
enum { WITH_NARROW = WITH_AVX2 | WITH_AVXVNNI, WITH_ALL = WITH_NARROW | WITH_AVX512 | WITH_AVX512VNNI };

static ead_x86_features every_feature(void) {
    ead_x86_features cpu;
    memset(&cpu, 0xFF, sizeof cpu);
    return cpu;
}

static void assert_runs(ead_x86_features cpu, unsigned sets, ead_isa best) {
    assert_true(ead_x86_runs(cpu, EAD_ISA_SCALAR));
    assert_int_equal(ead_x86_runs(cpu, EAD_ISA_AVX2), (sets & WITH_AVX2) != 0);
    assert_int_equal(ead_x86_runs(cpu, EAD_ISA_AVXVNNI), (sets & WITH_AVXVNNI) != 0);
    assert_int_equal(ead_x86_runs(cpu, EAD_ISA_AVX512), (sets & WITH_AVX512) != 0);
    assert_int_equal(ead_x86_runs(cpu, EAD_ISA_AVX512VNNI), (sets & WITH_AVX512VNNI) != 0);
    assert_false(ead_x86_runs(cpu, EAD_ISA_NEON));
    assert_false(ead_x86_runs(cpu, EAD_ISA_I8MM));
    assert_int_equal(ead_best_x86_isa(cpu), best);
}

/* What is left to a processor that lacks one feature. */
static void assert_one_missing(ead_x86_features cpu) {
    const bool lacks_avx2 = ~cpu.leaf1_ecx & (1u << FMA | 1u << OSXSAVE | 1u << AVX | 1u << F16C) ||
                            ~cpu.leaf7_ebx & 1u << AVX2 || ~cpu.saved_state & (1u << XMM | 1u << YMM);
    const bool lacks_avx512 =
        ~cpu.leaf7_ebx & (1u << AVX512F | 1u << AVX512DQ | 1u << AVX512BW | 1u << AVX512VL) ||
        ~cpu.saved_state & (1u << MASKS | 1u << ZMM_UPPER | 1u << ZMM_EXTRA);
    if (lacks_avx2)
        assert_runs(cpu, 0, EAD_ISA_SCALAR);
    else if (lacks_avx512) /* as Alder Lake */
        assert_runs(cpu, WITH_NARROW, EAD_ISA_AVXVNNI);
    else if (~cpu.leaf7_ecx & 1u << VNNI)
        assert_runs(cpu, WITH_ALL & ~WITH_AVX512VNNI, EAD_ISA_AVX512);
    else if (~cpu.leaf7_1_eax & 1u << AVXVNNI) /* as Zen 4 */
        assert_runs(cpu, WITH_ALL & ~WITH_AVXVNNI, EAD_ISA_AVX512VNNI);
    else
        assert_runs(cpu, WITH_ALL, EAD_ISA_AVX512VNNI);
    if (lacks_avx512) { /* as Zen 3 */
        cpu.leaf7_1_eax &= ~(1u << AVXVNNI);
        assert_runs(cpu, WITH_AVX2, EAD_ISA_AVX2);
    }
}
#endif

static void each_missing_feature_lowers_the_choice(void **state) {
    (void)state;
#if defined(__x86_64__)
    ead_x86_features cpu;
    uint32_t *const words[] = {&cpu.leaf1_ecx, &cpu.leaf7_ebx, &cpu.leaf7_ecx, &cpu.leaf7_1_eax,
                               &cpu.saved_state};
    for (size_t word = 0; word < EAD_COUNT(words); word++) {
        for (unsigned bit = 0; bit < 32; bit++) {
            cpu = every_feature();
            *words[word] &= ~(1u << bit);
            assert_one_missing(cpu);
        }
    }
#else
    print_message("this is not an x86-64 build\n");
    skip();
#endif
}

static void the_choice_agrees_with_the_compilers_detection(void **state) {
    (void)state;
#if defined(__x86_64__) && !defined(EAD_SIMDE)
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512bw");
    const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    unsigned eax = 0, other;
    __get_cpuid_count(7, 1, &eax, &other, &other, &other); /* Clang 14 has no name for this feature */
    const bool avxvnni = avx2 && (eax >> AVXVNNI & 1);
    ead_kernels k;
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AUTO, NULL), EAD_OK);
    assert_int_equal(k.isa, vnni      ? EAD_ISA_AVX512VNNI
                            : avx512  ? EAD_ISA_AVX512
                            : avxvnni ? EAD_ISA_AVXVNNI
                            : avx2    ? EAD_ISA_AVX2
                                      : EAD_ISA_SCALAR);
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AVX2, NULL), avx2 ? EAD_OK : EAD_ERR_UNSUPPORTED);
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AVXVNNI, NULL), avxvnni ? EAD_OK : EAD_ERR_UNSUPPORTED);
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AVX512, NULL), avx512 ? EAD_OK : EAD_ERR_UNSUPPORTED);
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AVX512VNNI, NULL), vnni ? EAD_OK : EAD_ERR_UNSUPPORTED);
#else
    print_message("this is not a plain x86-64 build\n");
    skip();
#endif
}

static void an_amd_family_is_told_by_its_signature(void **state) {
    (void)state;
#if defined(__x86_64__)
    enum { ZEN1 = 0x00800F12, ZEN3 = 0x00A00F11, ZEN4 = 0x00A10F11, ZEN5 = 0x00B00F21, K7 = 0x00000662 };
    const uint32_t cases[][2] = {{K7, 6}, {ZEN1, 0x17}, {ZEN3, 0x19}, {ZEN4, 0x19}, {ZEN5, 0x1A}};
    for (size_t i = 0; i < EAD_COUNT(cases); i++)
        assert_int_equal(ead_amd_family(true, cases[i][0]), cases[i][1]);
    assert_int_equal(ead_amd_family(false, ZEN5), 0);
#else
    print_message("this is not an x86-64 build\n");
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_missing_feature_lowers_the_choice),
        cmocka_unit_test(the_choice_agrees_with_the_compilers_detection),
        cmocka_unit_test(an_amd_family_is_told_by_its_signature),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
