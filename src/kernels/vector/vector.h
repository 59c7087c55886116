/* Kernels that differ between instruction sets only in their number of lanes are written once, in this
 * folder. An instruction set defines LANES, REGISTERS and FOR_ISA, which adds its name to another;
 * it then includes this file and defines the functions declared here. */
#ifndef EAD_KERNELS_VECTOR_H
#define EAD_KERNELS_VECTOR_H

#include "kernels/kernels.h"
#include "kernels/math.h"

/* Kernels are specialised by inlining with constant arguments, and unrolled so that their arrays become
 * registers. Instrumenting all those copies takes minutes, so a sanitised build runs the loops as written,
 * and so does one that emulates its instructions. */
#if defined(EAD_SANITIZED) || defined(SIMDE_VERSION)
#define INLINE static inline __attribute__((unused))
#define EAD_UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define EAD_UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define EAD_UNROLL _Pragma("GCC unroll 32")
#endif

/* On x86, stops the compiler from reordering a chain of integer additions into a tree that spills. */
#ifdef SIMDE_VERSION
#define PIN(x) (void)0
#else
#define PIN(x) __asm__("" : "+v"(x))
#endif

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint8_t vb __attribute__((vector_size(4 * LANES)));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

enum { SUM_VECTORS = EAD_SUM_LANES / LANES, PANEL_VECTORS = EAD_PANEL / LANES, CACHE_LINE = 64 };
enum { BLOCK_VECTORS = EAD_BLOCK / LANES };
enum { TILE_PANELS = PANEL_VECTORS == 1 ? 2 : 1 }; /* so that each input that is loaded serves two vectors */

INLINE vf v_splat(float x);
INLINE vf v_fma(vf a, vf b, vf c);
INLINE vf v_max(vf a, vf b); /* NaN if b is, and unspecified if a is */
INLINE vf v_min(vf a, vf b); /* likewise */
INLINE vf v_select(vi mask, vf yes, vf no);
INLINE unsigned v_mask_bits(vi mask); /* bit i is lane i's */
INLINE vf v_load_f16(const void *halves);
INLINE void v_store_f16(void *halves, vf x);
INLINE vf v_load_bf16(const void *halves);
INLINE float v_sum_across(vf x); /* lane j adds lane j + w, for w = LANES / 2 down to 1 */
INLINE float v_max_across(vf x);
INLINE vi v_max_int(vi a, vi b);
INLINE vi v_max_of_each(vi x[LANES]); /* lane i is the largest in x[i]; overwrites x */
INLINE vi v_round(vf x);              /* to nearest even */
INLINE void v_store_block(void *bytes, const vi q[BLOCK_VECTORS]); /* each fits a signed byte */
INLINE void v_store_unsigned_block(void *bytes, const vi q[BLOCK_VECTORS]);
INLINE vi v_widen_bytes(sixteen_bytes bytes, size_t v); /* those from v * LANES on */
INLINE vi v_load_bytes(const void *bytes);              /* LANES signed ones */
INLINE vb v_shift_bytes(vb x, int left);                /* the bits that move in are unspecified */
INLINE vb v_high_nibbles(vb x);
INLINE vb v_look_up(sixteen_bytes table, vb indices);

ead_prepare_fn FOR_ISA(ead_prepare_quantised);
ead_place_fn FOR_ISA(ead_place);
ead_product_fn FOR_ISA(ead_product_quantised);
ead_attend_q8_fn FOR_ISA(ead_attend_q8);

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

/* The address is an integer because it may run past the weights, where a prefetch does no harm. */
INLINE void prefetch_lines(uintptr_t at, size_t lines) {
    for (size_t i = 0; i < lines; i++)
        __builtin_prefetch((const void *)(at + i * CACHE_LINE), 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* Into the first cache, for what is read within a few kilobytes. Skylake streams a fifth faster that way. */
INLINE void prefetch_near(uintptr_t at, size_t lines, bool once) {
    const char *first = (const char *)at; /* NOLINT(performance-no-int-to-ptr) */
    EAD_UNROLL
    for (size_t i = 0; once && i < lines; i++)
        __builtin_prefetch(first + i * CACHE_LINE, 0, 0);
    EAD_UNROLL
    for (size_t i = 0; !once && i < lines; i++)
        __builtin_prefetch(first + i * CACHE_LINE, 0, 3);
}

/* A product goes through its panels in passes. With few rows, a pass reads several panels, as far apart as
 * they can be; otherwise TILE_PANELS neighbours, for each tile of rows. */
typedef struct {
    const uint8_t *weights;
    float *out;
    size_t streams, apart, out_apart; /* its panels, and their distance in bytes and in cells */

    /* For each block of each sweep, `lines` cache lines are requested at `fetch`, which moves by `step`. */
    uintptr_t fetch;
    size_t step, lines;
} product_pass;

INLINE size_t count_passes(const ead_product *p) {
    return p->rows <= EAD_FEW_ROWS ? ead_div_up(p->n_panels, p->reading.streams)
                                   : ead_div_up(p->n_panels, TILE_PANELS);
}

/* One sweep over the blocks fetches just ahead of itself. Several sweeps share the fetching of what follows:
 * the next `stretch` blocks, or the next pair of panels. */
INLINE product_pass start_pass(const ead_product *p, size_t index, size_t first_block, size_t block_bytes,
                               size_t stretch, size_t sweeps) {
    const size_t panel_step = (1 + p->skip) * ead_div_up(p->cols, EAD_BLOCK) * block_bytes;
    const bool few = p->rows <= EAD_FEW_ROWS;
    const size_t first = few ? index : index * TILE_PANELS, gap = few ? count_passes(p) : 1;
    product_pass pass = {
        .weights = p->panels + first * panel_step + first_block * block_bytes,
        .out = p->out + first * EAD_PANEL,
        .streams = few ? ead_div_up(p->n_panels - first, gap) : ead_min(TILE_PANELS, p->n_panels - first),
        .apart = gap * panel_step,
        .out_apart = gap * EAD_PANEL,
        .step = ead_div_up(block_bytes, sweeps),
    };
    const size_t ahead = !few && TILE_PANELS > 1 ? TILE_PANELS * panel_step
                         : sweeps > 1            ? stretch * block_bytes
                                                 : p->reading.ahead / pass.streams;
    pass.fetch = (uintptr_t)pass.weights + ahead;
    pass.lines = ead_div_up(pass.step, CACHE_LINE);
    return pass;
}

/* Adds a segment's sums to the totals in `cells`, or starts those from zero. */
INLINE void add_to_totals(float *cells, bool resume, vf sums) {
    v_store(cells, (resume ? v_load(cells) : v_splat(0)) + sums);
}

#endif
