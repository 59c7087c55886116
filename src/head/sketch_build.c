/* Fits a sketch's scales and directions to a sample of the weights, and then encodes every row. */
#include <math.h>
#include <stdatomic.h>

#include "base/mix.h"
#include "head/sketch.h"

enum { K = EAD_SKETCH_DIRECTIONS, MOST_MIXED = 32, MOST_SAMPLES = 1024, ROUNDS = 8, ITERATIONS = 2 };
enum { LEAST_BITS = 6 }; /* narrower weights are read about as fast as their sketch */

#define TINY 0x1p-60f /* above whatever underflows in a row's squares */

bool ead_sketch_suits(const ead_matrix *w, size_t rows) {
    const ead_layout layout = ead_layout_of(w->type);
    return layout.bits >= LEAST_BITS && !layout.mins && rows >= EAD_SKETCH_LEAST_ROWS &&
           w->cols <= EAD_SKETCH_MOST_COLS;
}

/* One thread's: K rows of floats, and a panel's codes. */
static size_t scratch_bytes(size_t width) {
    return K * width * sizeof(float) + EAD_PANEL * width / 2;
}

void ead_sketch_carve(ead_sketch *s, ead_carver *c, size_t rows, size_t cols, size_t threads) {
    const size_t width = ead_round_up(cols, EAD_BLOCK), tiles = ead_div_up(rows, EAD_SKETCH_TILE);
    *s = (ead_sketch){rows, cols, width, .high = {EAD_NIBBLES, tiles * EAD_SKETCH_TILE, width, NULL}};
    EAD_CARVE(c, s->high.panels, ead_matrix_bytes(&s->high));
    EAD_CARVE(c, s->notes, tiles);
    EAD_CARVE(c, s->low, rows * width / 8);
    EAD_CARVE(c, s->scales, width);
    EAD_CARVE(c, s->mean, width);
    EAD_CARVE(c, s->directions, K * width);
    EAD_CARVE(c, s->scratch, threads * scratch_bytes(width));
}

/* A width is whole blocks already. Compilers that can see so vectorise a loop without being asked. */
static inline size_t in_blocks(size_t width) {
    return width / EAD_BLOCK * EAD_BLOCK;
}

static void add_multiple(float *restrict out, const float *restrict x, float factor, size_t width) {
    for (size_t i = 0, n = in_blocks(width); i < n; i++)
        out[i] += factor * x[i];
}

static void add_squares(float *restrict out, const float *restrict x, size_t width) {
    for (size_t i = 0, n = in_blocks(width); i < n; i++)
        out[i] += x[i] * x[i];
}

static void multiply(float *restrict out, const float *restrict x, size_t width) {
    for (size_t i = 0, n = in_blocks(width); i < n; i++)
        out[i] *= x[i];
}

static void butterfly(float *restrict a, float *restrict b, size_t quads) {
    for (size_t i = 0; i < 4 * quads; i++) {
        const float sum = a[i] + b[i];
        b[i] = a[i] - b[i];
        a[i] = sum;
    }
}

float ead_hadamard(float *x, size_t width) {
    size_t parts = 1;
    for (size_t half = width / 2; half % 4 == 0 && parts < MOST_MIXED; half /= 2, parts *= 2)
        for (size_t at = 0; at < width; at += 2 * half)
            butterfly(x + at, x + at + half, half / 4);
    return (float)parts;
}

static void read_row(float *out, const ead_sketch *s, const ead_matrix *weights, size_t row) {
    memset(out + s->cols, 0, (s->width - s->cols) * sizeof *out);
    ead_matrix_row(out, weights, row);
}

static void remove_directions(const ead_sketch *s, const ead_kernels *k, float *x, float along[K]) {
    for (size_t j = 0; j < K; j++)
        along[j] = k->dot(x, s->directions + j * s->width, s->width);
    for (size_t j = 0; j < K; j++)
        add_multiple(x, s->directions + j * s->width, -along[j], s->width);
}

/* ---- Fitting ---- */

typedef struct {
    ead_sketch *s;
    const ead_kernels *k;
    float *sample; /* [count][width], centred and scaled */
    size_t count;
    float *spare; /* [K][width] */
} fitting;

static double exact_dot(const float *a, const float *b, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* The bounds count on each direction being of length one, or zero, and square to the others within 2^-21. */
static void orthonormalise(float *directions, size_t width) {
    for (size_t j = 0; j < K; j++) {
        float *u = directions + j * width;
        for (int pass = 0; pass < 3; pass++)
            for (size_t i = 0; i <= j; i++) {
                const double dot = exact_dot(u, directions + i * width, width);
                for (size_t c = 0; c < width; c++)
                    u[c] = (float)(i < j ? u[c] - dot * directions[i * width + c] : u[c] / sqrt(dot));
            }
        bool sound = true;
        for (size_t i = 0; i <= j; i++)
            sound &= fabs(exact_dot(u, directions + i * width, width) - (i == j)) < 0x1p-21;
        if (!sound)
            memset(u, 0, width * sizeof *u);
    }
}

/* One step of subspace iteration. */
static void turn_directions(const fitting *f) {
    const size_t width = f->s->width;
    memset(f->spare, 0, K * width * sizeof *f->spare);
    for (const float *x = f->sample; x < f->sample + f->count * width; x += width)
        for (size_t j = 0; j < K; j++)
            add_multiple(f->spare + j * width, x, f->k->dot(x, f->s->directions + j * width, width), width);
    memcpy(f->s->directions, f->spare, K * width * sizeof *f->spare);
    orthonormalise(f->s->directions, width);
}

/* Gives each channel the same spread in what the directions leave. A channel that they explain in full
 * would grow without end, hence the floor. */
static void rescale(const fitting *f) {
    ead_sketch *s = f->s;
    float *factors = memset(f->spare, 0, 2 * s->width * sizeof *factors), *whole = factors + s->width,
          *rest = whole + s->width, along[K];
    for (size_t i = 0; i < f->count; i++) {
        remove_directions(s, f->k, memcpy(rest, f->sample + i * s->width, s->width * sizeof *rest), along);
        add_squares(factors, rest, s->width);
        add_squares(whole, f->sample + i * s->width, s->width);
    }
    for (size_t c = 0; c < s->width; c++) {
        const float factor = sqrtf((float)f->count / fmaxf(factors[c], 0x1p-8f * whole[c]));
        factors[c] = s->scales[c] * factor > 0x1p-30f && s->scales[c] * factor < 0x1p30f ? factor : 1;
    }
    multiply(s->scales, factors, s->width);
    multiply(s->mean, factors, s->width);
    for (size_t i = 0; i < f->count; i++)
        multiply(f->sample + i * s->width, factors, s->width);
}

/* The sample borrows the place of the high bits. */
static void fit(ead_sketch *s, const ead_matrix *weights, const ead_kernels *k) {
    const size_t width = s->width;
    const fitting f = {s, k, (float *)s->high.panels, ead_min(MOST_SAMPLES, s->rows / 8),
                       (float *)s->scratch};
    memset(s->mean, 0, width * sizeof *s->mean);
    memset(s->directions, 0, K * width * sizeof *s->directions);
    for (size_t i = 0; i < f.count; i++) {
        read_row(f.sample + i * width, s, weights, i * s->rows / f.count);
        add_multiple(s->mean, f.sample + i * width, 1 / (float)f.count, width);
    }
    for (size_t i = 0; i < f.count; i++)
        add_multiple(f.sample + i * width, s->mean, -1, width);
    for (size_t c = 0; c < width; c++)
        s->scales[c] = 1;
    for (size_t round = 0; round < ROUNDS; round++) {
        rescale(&f);
        for (size_t i = 0; round == 0 && i < K * width; i++)
            s->directions[i] = ead_roll(0, i) >> 63 ? 1 : -1;
        for (size_t i = 0; i < ITERATIONS; i++)
            turn_directions(&f);
    }
}

/* ---- Encoding ---- */

typedef struct {
    ead_sketch *s;
    const ead_matrix *weights;
    const ead_kernels *k;
    atomic_uint_least32_t longest; /* the bits of a squared length, which order NaN above all else */
} encoding;

static float largest_size(const ead_kernels *k, const float *restrict x, float *restrict spare,
                          size_t width) {
    for (size_t i = 0, n = in_blocks(width); i < n; i++)
        spare[i] = fabsf(x[i]);
    return k->max(spare, width);
}

/* Code q stands for (q - 127.5) * step / 16, and its high bits h alone for (h - 7.5) * step. */
static void round_row(int32_t *restrict codes, float *restrict rest, float *restrict kept, float step,
                      size_t width) {
    const float factor = 16 / step;
    for (size_t i = 0, n = in_blocks(width); i < n; i++) {
        codes[i] = (int32_t)(rest[i] * factor + 128);
        kept[i] = ((float)(codes[i] >> 4) - 7.5f) * step;
        rest[i] -= kept[i];
    }
}

static void pack_row(uint8_t *restrict high, uint32_t *restrict low, const int32_t *restrict q,
                     size_t width) {
    for (size_t at = 0; at < width; at += EAD_BLOCK)
        for (size_t i = 0; i < EAD_BLOCK / 2; i++)
            high[at / 2 + i] = (uint8_t)(q[at + i] >> 4 | (q[at + EAD_BLOCK / 2 + i] & 0xF0));
    for (size_t i = 0, n = width / EAD_BLOCK * (EAD_BLOCK / 8); i < n; i++) {
        uint32_t word = 0;
#pragma GCC unroll 8
        for (size_t k = 0; k < 8; k++)
            word |= (uint32_t)(q[k * n + i] & 15) << 4 * k;
        low[i] = word;
    }
}

/* Returns the bits of the row's squared length. A row that is too long is left unfinished. */
static uint32_t encode_row(const encoding *e, size_t row, float *spare, uint8_t *high) {
    const ead_sketch *s = e->s;
    float *rest = spare, *kept = spare + s->width, along[K];
    int32_t *codes = (int32_t *)(kept + s->width);
    read_row(rest, s, e->weights, row);
    multiply(rest, s->scales, s->width);
    const float square = e->k->dot(rest, rest, s->width);
    if (!(square < 0x1p80f))
        return UINT32_MAX >> 1;
    add_multiple(rest, s->mean, -1, s->width);
    remove_directions(s, e->k, rest, along);
    ead_hadamard(rest, s->width);

    const float step = largest_size(e->k, rest, kept, s->width) / 7.99f + TINY;
    round_row(codes, rest, kept, step, s->width);
    pack_row(high, s->low + row * (s->width / 8), codes, s->width);
    ead_sketch_notes *notes = &s->notes[row / EAD_SKETCH_TILE];
    const size_t i = row % EAD_SKETCH_TILE;
    notes->step[i] = step;
    notes->error[i] = fmaxf(sqrtf(e->k->dot(rest, rest, s->width)),
                            sqrtf(e->k->dot(kept, kept, s->width)) / EAD_SKETCH_LENGTHS) +
                      TINY;
    for (size_t j = 0; j < K; j++)
        notes->along[j][i] = along[j];
    return ead_float_bits(square);
}

static void encode_panel(void *context, size_t panel, size_t thread) {
    encoding *e = context;
    const ead_sketch *s = e->s;
    float *spare = (float *)(s->scratch + thread * scratch_bytes(s->width));
    const uint8_t *rows[EAD_PANEL] = {0};
    for (size_t i = 0, row = panel * EAD_PANEL; i < EAD_PANEL && row < s->rows; i++, row++) {
        uint8_t *high = (uint8_t *)(spare + K * s->width) + i * s->width / 2;
        const uint32_t square = encode_row(e, row, spare, high);
        for (uint32_t seen = e->longest;
             seen < square && !atomic_compare_exchange_weak(&e->longest, &seen, square);)
            ;
        rows[i] = high;
    }
    ead_panel_pack(ead_matrix_panel(&s->high, panel * EAD_PANEL), EAD_NIBBLES, s->width, rows);
}

bool ead_sketch_build(ead_sketch *s, const ead_matrix *weights, const ead_kernels *k, ead_pool *pool) {
    fit(s, weights, k);
    const float mean_square = k->dot(s->mean, s->mean, s->width);
    if (!(mean_square < 0x1p80f))
        return false;
    encoding e = {s, weights, k, ead_float_bits(mean_square)};
    ead_pool_run(pool, s->high.rows / EAD_PANEL, encode_panel, &e);
    s->longest = 1.001f * sqrtf(ead_bits_float(e.longest)) + TINY;
    return isfinite(s->longest);
}
