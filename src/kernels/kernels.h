/* The contract of every kernel, and the table through which they are called.
 *
 * The scalar kernels are the specification. Every other version performs the same float operations in
 * the same order for each result, so all give the same bits, NaN payloads aside. Kernels need no
 * alignment, allocate nothing and keep no state. They expect the modes that ead_float_modes_enter sets.
 *
 * "Summed in lanes" means: element i joins lane i % 32, i ascending, each lane starting from zero; then
 * lane j adds lane j + w, for w = 16, 8, 4, 2, 1. */
#ifndef EAD_KERNELS_KERNELS_H
#define EAD_KERNELS_KERNELS_H

#include "kernels/panel.h"
#include "kernels/q8_cache.h"

/* ---- Matrix products ---- */

/* The bytes that `rows` prepared rows take at most. */
static inline size_t ead_input_size(size_t rows, size_t cols) {
    return rows * ead_round_up(cols, EAD_BLOCK) * sizeof(float);
}

/* Writes x as row `row` of `rows`, in whatever form the same table's product wants for weights of `type`.
 * Float weights take x as it is. The others take it in blocks of 32, quantised: with m the largest
 * magnitude, the scale is m / 127 and the integers are x * (127 / m), rounded to nearest even. A block
 * with m < 2^-100 is all zeros; one with a non-finite value has a NaN scale and zero integers. */
typedef void ead_prepare_fn(void *input, ead_type type, size_t rows, size_t row, const float *x, size_t cols);

/* The same for quantised weights, from a row that was prepared `alone`, as row 0 of 1 for any such type. */
typedef void ead_place_fn(void *input, ead_type type, size_t rows, size_t row, const void *alone,
                          size_t cols);

/* What a product with weights of `type` takes x to be, rounded to floats. */
void ead_input_values(float *out, ead_type type, const float *x, size_t cols);

/* With at most EAD_FEW_ROWS rows, a product waits for memory. How a core fetches fastest depends on its
 * design, and changes no result. */
enum { EAD_FEW_ROWS = 4, EAD_MOST_STREAMS = 4 };

typedef struct {
    size_t streams; /* panels that are read at once, far apart; at least one */
    size_t ahead;   /* bytes in flight, over all of them */
    bool once;      /* tell the caches that quantised weights will not be read again; floats lose by it */
} ead_reading;

/* out[r * stride + 16 * p + i] = input row r times weight row i of panel p.
 * Order: each segment of 256 inputs is summed from zero, and a total that starts at zero adds the
 * segments, ascending. Within a segment, ascending:
 *   float weights      sum = fma(w, x, sum)
 *   quantised weights  for each block (see ead_integer_block), with dot the exact integer dot product,
 *                      sum = fma(dot, w.scale * x.scale, sum), and where the type has a minimum,
 *                      sum = fma(w.min, x.scale * (the sum of x's integers), sum).
 *                      Where it has one for each half, each half takes that step in turn. */
typedef struct {
    ead_type type;
    const uint8_t *panels;
    size_t n_panels, cols;
    const void *input;
    size_t rows;
    float *out;
    size_t stride;
    size_t skip; /* panels of the matrix that lie between one of these and the next */
    ead_reading reading;
} ead_product;

static inline const uint8_t *ead_product_panel(const ead_product *product, size_t index) {
    return product->panels + index * (1 + product->skip) * ead_panel_bytes(product->type, product->cols);
}

typedef void ead_product_fn(const ead_product *product);

/* A product with an adapter's matrix, which has few rows or few columns, and so no padding to whole blocks.
 * out[r * stride + 16 * p + i] = (even + odd) * factor, where `even` is fma(weights[p][k][i], x[r][k], .)
 * from zero over the even k, ascending, and `odd` likewise. */
typedef struct {
    const uint16_t *weights; /* F16 [n_panels][cols][EAD_PANEL] */
    size_t n_panels, cols;
    const float *x;
    size_t x_stride, rows;
    float factor;
    float *out;
    size_t stride;
} ead_thin_product;

typedef void ead_thin_product_fn(const ead_thin_product *product);

/* Writes n weights, a multiple of 32, as Q8_0 or Q4_0 blocks in the file's format, equal to those of GGUF's
 * reference quantiser. A block with a non-finite value gets a NaN scale, so that the fault reaches the head.
 */
typedef void ead_quantise_fn(uint8_t *out, ead_type type, const float *x, size_t n);

/* ---- Rows. `out` may be the first input. ---- */

/* out = (x * r) * weight, where r = 1 / sqrt(s / n + epsilon) and s is fma(x, x, lane) summed in lanes. */
typedef void ead_rms_norm_fn(float *out, const float *x, const float *weight, size_t n, float epsilon);

/* out = x - (x summed in lanes) / n. A layer norm is this, an RMS norm and a bias. */
typedef void ead_center_fn(float *out, const float *x, size_t n);

/* out = a + b. */
typedef void ead_add_fn(float *out, const float *a, const float *b, size_t n);

/* sums = fma(factor, x, sums). */
typedef void ead_add_scaled_fn(float *sums, const float *x, float factor, size_t n);

/* out = x / divisor. */
typedef void ead_divide_fn(float *out, const float *x, float divisor, size_t n);

/* Returns fma(a, b, lane), summed in lanes. */
typedef float ead_dot_fn(const float *a, const float *b, size_t n);

/* For k = 0 to 7, word i adds fma(its nibble k, x[k * n + i], lane) to its lane. Returns that, summed in
 * lanes. */
typedef float ead_nibble_dot_fn(const uint32_t *words, const float *x, size_t n);

/* With a = x[i], b = x[half + i], c = turns[i] and s = turns[half + i], for i < half:
 * out[i] = fma(a, c, -(b * s)) and out[half + i] = fma(b, c, a * s). */
typedef void ead_rotate_fn(float *out, const float *x, const float *turns, size_t half);

/* x = x / (1 + exp(-z)), then times `up` unless that is NULL. For SiLU z = x. GELU is the tanh form:
 * z = x * fma(x * x, EAD_GELU_CUBIC, EAD_GELU_LINEAR). GELU's erf form has z = ead_normal_logit(x), and its
 * quick form z = x * EAD_QUICK_GELU_SLOPE. The sigmoid is SiLU with 1 for a numerator. EAD_TANH is ead_tanh.
 */
typedef void ead_activate_fn(float *x, const float *up, size_t n, ead_activation activation);

/* x = (x, brought within low and high) + shift. A NaN stays one. */
typedef void ead_clamp_fn(float *x, size_t n, float low, float high, float shift);

/* Rounds to F16, to nearest even, after clamping to +-65504. A NaN stays one. */
typedef void ead_narrow_fn(uint16_t *out, const float *x, size_t n);

/* As ead_widen. */
typedef void ead_widen_fn(float *out, ead_type type, const void *values, size_t n);

/* ---- Attention ---- */

/* Folds one tile of one key head into the running state of several queries. For each query, over the
 * slots j that it sees, ascending:
 *
 *     s[j] = (fma(q[d], key[d][j], .) from zero, d ascending) * scale;   m = max(s)
 *     p[j] = exp(s[j] - m);   l = p summed in lanes by slot;   v = fma(p[j], value[j], .) from zero
 *     top = max(max, m);   a = exp(max - top);   b = exp(m - top)
 *     sum = fma(l, b, sum * a);   out = fma(v, b, out * a);   max = top
 *
 * The state starts at max = -infinity and zeros; at the end, the result is out / sum. Slots that a query
 * does not see may hold anything. A NaN among its scores makes its `sum` and `out` NaN. */
typedef struct {
    const uint16_t *keys;   /* F16 [width][EAD_TILE] */
    const uint16_t *values; /* F16 [EAD_TILE][width] */
    const void *next;       /* the tile to prefetch, or NULL */
    size_t width, n_queries;
    float scale;
    const float *queries;       /* [n_queries][width] */
    const uint8_t *first, *end; /* [n_queries]: it sees first <= j < end, which is not empty */
    float *max, *sum;           /* [n_queries] */
    float *out;                 /* [n_queries][width] */
} ead_attention;

typedef void ead_attend_fn(const ead_attention *tile);

/* The same fold, with the integers of kernels/q8_cache.h. Over the slots j that a query sees, where both dot
 * products are exact:
 *
 *     s[j] = (query . key[j]) * key_scale[j];   m = max(s) * query_scale
 *     p[j] = ead_rough_exp2((s[j] - max(s)) * (query_scale * EAD_LOG2_E));   l = p summed in lanes by slot
 *     w[j] = p[j] * value_scale[j], or 0 in the other slots
 *     t[j] = ((w[j] + w[j + 16]) + w[j + 32]) + w[j + 48];   largest = the largest t[2 * i] + t[2 * i + 1]
 *     v = (the sum of round(w[j] * (254 / largest)) * value[j]) * (largest / 254), or 0 if largest < 2^-100
 *
 * A NaN among the scores, or an infinite m, makes `sum` NaN, and leaves `max` and `out` unspecified. */
typedef struct {
    ead_q8_tile tile;
    const void *next; /* the tile to prefetch, or NULL */
    size_t width, n_queries;
    const int8_t *queries;         /* [n_queries][width] */
    const ead_q8_query *summaries; /* [n_queries] */
    const uint8_t *first, *end;
    float *max, *sum, *out;
} ead_q8_attention;

typedef void ead_attend_q8_fn(const ead_q8_attention *tile);

/* ---- Recurrent layers ---- */

enum { EAD_MOST_TAPS = 8 };

/* out[i] = fma(weights[tap * stride + i], rows[tap][i], .) from zero, for ascending taps. */
typedef struct {
    const float *rows[EAD_MOST_TAPS];
    const float *weights;
    size_t n_taps, stride;
    size_t count; /* a multiple of EAD_PANEL */
    float *out;
} ead_convolution;

typedef void ead_convolve_fn(const ead_convolution *convolution);

/* x = exp(e), where e = rate * ead_softplus(x + bias); or 0 if e < EAD_LEAST_DECAY_EXPONENT. */
typedef void ead_decay_fn(float *x, size_t n, float bias, float rate);

/* Takes one head's state S through one row or more. For each row in turn, and each column j:
 *
 *     m = fma(key[i], S[i][j], .) from zero, i ascending;   u = fma(-decay, m, value[j]) * strength
 *     S[i][j] = fma(key[i], u, S[i][j] * decay)
 *     out[j] = fma(query[i], S[i][j], .) from zero, i ascending
 *
 * A state is [value_width / EAD_PANEL][key_width][EAD_PANEL]. */
typedef struct {
    const float *before;
    float *after; /* may be `before` */
    size_t key_width, value_width, n_rows;
    const float *queries, *keys;     /* [n_rows][key_width] */
    const float *values;             /* [n_rows][value_width] */
    const float *decays, *strengths; /* [n_rows] */
    float *out;                      /* [n_rows][value_width] */
} ead_delta_rule;

typedef void ead_delta_fn(const ead_delta_rule *rule);

/* ---- Logits ---- */

/* Returns the largest value: NaN if there is one, +0 for either zero, and -infinity when n is 0. */
typedef float ead_max_fn(const float *x, size_t n);

/* Returns exp(x - max), summed in lanes, and stores the terms unless `out` is NULL. */
typedef float ead_exp_sum_fn(float *out, const float *x, size_t n, float max);

/* A value's mass is floor(exp(x - max) * 2^EAD_MASS_BITS), for x <= max, both free of NaN. Adds every
 * value's to `all`, and to `above` that of those with x >= floor. */
typedef struct {
    uint64_t all, above;
} ead_mass;

typedef void ead_mass_fn(ead_mass *sums, const float *x, size_t n, float max, float floor);

/* x = x * scale; then, if cap > 0, x = cap * tanh(x / cap). */
typedef void ead_soft_cap_fn(float *x, size_t n, float scale, float cap);

/* Sets x[i] to -infinity where bit i % 32 of allowed[i / 32] is clear. */
typedef void ead_mask_fn(float *x, const uint32_t *allowed, size_t n);

typedef struct {
    float value;
    int32_t id;
} ead_ranked;

/* The one order of tokens: the larger value first, and the lower id among equals. */
static inline bool ead_outranks(ead_ranked a, ead_ranked b) {
    return a.value > b.value || (a.value == b.value && a.id < b.id);
}

/* Replaces `best` by each {x[i] + ead_gumbel(key, id), id = first_id + i} that outranks it. x is free of
 * NaN and +infinity. Starting from {-infinity, -1}, a value of -infinity is never drawn. */
typedef void ead_draw_fn(ead_ranked *best, const float *x, size_t n, uint64_t key, int32_t first_id);

/* x[i] = x[i] + ead_gumbel(key, first_id + i): what a draw compares. */
typedef void ead_perturb_fn(float *x, size_t n, uint64_t key, int32_t first_id);

/* Copies, in order, the values with x >= floor and their ids, and returns how many. It may write to all
 * n places of both outputs. */
typedef size_t ead_gather_fn(float *values, int32_t *ids, const float *x, size_t n, float floor,
                             int32_t first_id);

typedef struct {
    ead_isa isa;
    ead_reading reading; /* the best for this machine */
    ead_prepare_fn *prepare;
    ead_place_fn *place;
    ead_product_fn *product;
    ead_thin_product_fn *thin_product;
    ead_quantise_fn *quantise;
    ead_rms_norm_fn *rms_norm;
    ead_center_fn *center;
    ead_add_fn *add;
    ead_add_scaled_fn *add_scaled;
    ead_divide_fn *divide;
    ead_dot_fn *dot;
    ead_nibble_dot_fn *nibble_dot;
    ead_rotate_fn *rotate;
    ead_activate_fn *activate;
    ead_clamp_fn *clamp;
    ead_narrow_fn *narrow;
    ead_widen_fn *widen;
    ead_attend_fn *attend;
    ead_attend_q8_fn *attend_q8;
    ead_convolve_fn *convolve;
    ead_decay_fn *decay;
    ead_delta_fn *delta;
    ead_max_fn *max;
    ead_exp_sum_fn *exp_sum;
    ead_mass_fn *mass;
    ead_soft_cap_fn *soft_cap;
    ead_mask_fn *mask;
    ead_draw_fn *draw;
    ead_perturb_fn *perturb;
    ead_gather_fn *gather;
} ead_kernels;

/* Fills the table for `isa`; EAD_ISA_AUTO takes the best. Refuses one that this machine cannot run. */
ead_status ead_kernels_init(ead_kernels *kernels, ead_isa isa, ead_error *err);

const char *ead_isa_name(ead_isa isa);

/* Each overwrites the entries that it has. */
void ead_kernels_use_scalar(ead_kernels *kernels);
void ead_kernels_use_avx2(ead_kernels *kernels);
void ead_kernels_use_avxvnni(ead_kernels *kernels);
void ead_kernels_use_avx512(ead_kernels *kernels);
void ead_kernels_use_avx512vnni(ead_kernels *kernels);
void ead_kernels_use_neon(ead_kernels *kernels);
void ead_kernels_use_i8mm(ead_kernels *kernels);

#endif
