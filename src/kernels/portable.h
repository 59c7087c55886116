/* The CPU's spelling of what the files that devices share with it need. Theirs is in device/kernels/. */
#ifndef EAD_KERNELS_PORTABLE_H
#define EAD_KERNELS_PORTABLE_H

#include <float.h>
#include <math.h>

#include "base/types.h"

#define EAD_FUNCTION
#define EAD_INLINE static inline __attribute__((always_inline))
#define EAD_TABLE static const
#define EAD_IN_TABLE const /* what a pointer into one points to */
#define EAD_IN_PANEL const /* what a pointer into a panel points to */
#define EAD_UNROLLED _Pragma("GCC unroll 8")

EAD_INLINE uint32_t ead_load_word(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

EAD_INLINE uint16_t ead_load_short(const uint8_t *bytes) {
    uint16_t half;
    memcpy(&half, bytes, sizeof half);
    return half;
}

EAD_INLINE float ead_load_half(const uint8_t *bytes) {
    return ead_f16_to_float(ead_load_short(bytes));
}

#endif
