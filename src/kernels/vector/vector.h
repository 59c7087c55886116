/* Kernels that differ between instruction sets only in their number of lanes are written once, in this
 * folder. An instruction set defines LANES, includes this file and defines the functions declared here. */
#ifndef EAD_KERNELS_VECTOR_H
#define EAD_KERNELS_VECTOR_H

#include "kernels/kernels.h"
#include "kernels/math.h"

/* Kernels are specialised by inlining with constant arguments, and unrolled so that their arrays become
 * registers. Instrumenting all those copies takes minutes, so a sanitised build runs the loops as written. */
#if defined(EAD_SANITIZED)
#define INLINE static inline __attribute__((unused))
#define EAD_UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define EAD_UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define EAD_UNROLL _Pragma("GCC unroll 16")
#endif

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));

enum { SUM_VECTORS = EAD_SUM_LANES / LANES, PANEL_VECTORS = EAD_PANEL / LANES, CACHE_LINE = 64 };

INLINE vf v_splat(float x);
INLINE vf v_fma(vf a, vf b, vf c);
INLINE vf v_max(vf a, vf b); /* unspecified for a NaN */
INLINE vf v_select(vi mask, vf yes, vf no);
INLINE unsigned v_mask_bits(vi mask); /* bit i is lane i's */
INLINE vf v_load_f16(const void *halves);
INLINE void v_store_f16(void *halves, vf x);
INLINE vf v_load_bf16(const void *halves);
INLINE float v_sum_across(vf x); /* lane j adds lane j + w, for w = LANES / 2 down to 1 */
INLINE float v_max_across(vf x);

INLINE vf v_load(const void *x) {
    vf v;
    memcpy(&v, x, sizeof v);
    return v;
}

INLINE void v_store(void *out, vf v) {
    memcpy(out, &v, sizeof v);
}

/* The first min(n, LANES) values; the other lanes hold `fill`. */
INLINE vf v_load_part(const float *x, size_t n, float fill) {
    if (__builtin_expect(n >= LANES, 1))
        return v_load(x);
    vf v = v_splat(fill);
    memcpy(&v, x, n * sizeof *x);
    return v;
}

INLINE void v_store_part(float *out, size_t n, vf v) {
    if (__builtin_expect(n >= LANES, 1)) {
        v_store(out, v);
    } else {
        vf copy = v;
        memcpy(out, &copy, n * sizeof *out);
    }
}

INLINE vi v_iota(void) {
    static const int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi)v_load(counting);
}

INLINE vf v_from_int(vi x) {
    return __builtin_convertvector(x, vf);
}

INLINE vi v_truncate(vf x) {
    return __builtin_convertvector(x, vi);
}

INLINE vf v_abs(vf x) {
    return (vf)((vu)x & 0x7FFFFFFFu);
}

INLINE vi v_is_nan(vf x) {
    return (vi)v_abs(x) > 0x7F800000;
}

/* `size`, which is not negative, with the sign of x. */
INLINE vf v_with_sign(vf size, vf x) {
    return (vf)((vu)size | ((vu)x & 0x80000000u));
}

/* The tree of a sum in lanes. */
INLINE float v_sum_lanes(vf lanes[SUM_VECTORS]) {
    EAD_UNROLL
    for (size_t w = SUM_VECTORS / 2; w > 0; w /= 2) {
        EAD_UNROLL
        for (size_t j = 0; j < w; j++)
            lanes[j] += lanes[j + w];
    }
    return v_sum_across(lanes[0]);
}

/* Memory to request while computing: `lines` cache lines at each step, then on by `step` bytes.
 * The address is an integer because it may run past the weights, where a prefetch does no harm. */
typedef struct {
    uintptr_t at;
    size_t step, lines;
} prefetcher;

/* Shares the fetching of `bytes` bytes for each step among `passes` passes. */
INLINE prefetcher prefetcher_start(const void *base, size_t ahead, size_t bytes, size_t passes) {
    size_t step = ead_div_up(bytes, passes);
    return (prefetcher){(uintptr_t)base + ahead, step, ead_div_up(step, CACHE_LINE)};
}

INLINE void prefetch_lines(uintptr_t at, size_t lines) {
    for (size_t i = 0; i < lines; i++)
        __builtin_prefetch((const void *)(at + i * CACHE_LINE), 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void prefetch_step(prefetcher *p) {
    prefetch_lines(p->at, p->lines);
    p->at += p->step;
}

#endif
