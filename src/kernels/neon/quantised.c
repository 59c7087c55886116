/* NEON's products with quantised weights. */
#if defined(__aarch64__)
#include "kernels/neon/simd.h"

/* Q8_0's codes are ready as they lie, so its copy only saves widening the scales and storing the sums. */
enum { UNPACK_ROWS = 5, UNPACK_Q8_0_ROWS = 13 };

#include "kernels/neon/lane_dots.h"
#endif
