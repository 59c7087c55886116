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

#endif
