#include "base/float_modes.h"

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

/* C's default environment says nothing of denormals, so their flags are cleared by hand. */
void ead_float_modes_enter(ead_float_modes *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
#if defined(__x86_64__)
    _mm_setcsr(0x1F80);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)0));
#endif
}

void ead_float_modes_leave(const ead_float_modes *saved) {
    fesetenv(saved);
}
