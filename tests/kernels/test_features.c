/* Which kernels an x86 processor gets. QEMU has no AVX-512, so the tests pose as processors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "kernels/features.h"
#include "kernels/kernels.h"

/* Bit numbers, written out so that a wrong constant in the library cannot agree with itself. */
enum { FMA = 12, OSXSAVE = 27, AVX = 28, F16C = 29 };
enum { AVX2 = 5, AVX512F = 16, AVX512DQ = 17, AVX512BW = 30, AVX512VL = 31 };
enum { VNNI = 11 };
enum { XMM = 1, YMM = 2, MASKS = 5, ZMM_UPPER = 6, ZMM_EXTRA = 7 };

static void each_missing_feature_lowers_the_choice(void **state) {
    (void)state;
#if defined(__x86_64__)
    for (unsigned bit = 0; bit < 32; bit++) {
        const uint32_t all = ~0u, rest = ~(1u << bit);
        assert_int_equal(ead_best_x86_isa((ead_x86_features){rest, all, all, all}),
                         bit == FMA || bit == OSXSAVE || bit == AVX || bit == F16C ? EAD_ISA_SCALAR
                                                                                   : EAD_ISA_AVX512VNNI);
        const bool wide = bit == AVX512F || bit == AVX512DQ || bit == AVX512BW || bit == AVX512VL;
        assert_int_equal(ead_best_x86_isa((ead_x86_features){all, rest, all, all}),
                         bit == AVX2 ? EAD_ISA_SCALAR
                         : wide      ? EAD_ISA_AVX2
                                     : EAD_ISA_AVX512VNNI);
        assert_int_equal(ead_best_x86_isa((ead_x86_features){all, all, rest, all}),
                         bit == VNNI ? EAD_ISA_AVX512 : EAD_ISA_AVX512VNNI);
        const bool wide_state = bit == MASKS || bit == ZMM_UPPER || bit == ZMM_EXTRA;
        assert_int_equal(ead_best_x86_isa((ead_x86_features){all, all, all, rest}),
                         bit == XMM || bit == YMM ? EAD_ISA_SCALAR
                         : wide_state             ? EAD_ISA_AVX2
                                                  : EAD_ISA_AVX512VNNI);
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
    ead_kernels k;
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AUTO, NULL), EAD_OK);
    assert_int_equal(k.isa, vnni     ? EAD_ISA_AVX512VNNI
                            : avx512 ? EAD_ISA_AVX512
                            : avx2   ? EAD_ISA_AVX2
                                     : EAD_ISA_SCALAR);
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AVX2, NULL), avx2 ? EAD_OK : EAD_ERR_UNSUPPORTED);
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
