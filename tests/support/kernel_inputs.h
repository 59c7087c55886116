/* Seeded inputs for kernels, each ending at a page that faults when touched. */
#ifndef EAD_TESTS_KERNEL_INPUTS_H
#define EAD_TESTS_KERNEL_INPUTS_H

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mix.h"
#include "kernels/kernels.h"
#include "support/block_scales.h"

enum { MOST_BUFFERS = 24 };

/* ORDINARY values span a few binades. EXTREME ones add zeros, denormals, ties and huge values; BROKEN ones
 * add the odd infinity and NaN. */
typedef enum { ORDINARY, EXTREME, BROKEN, FLAVOURS } flavour;

typedef struct {
    uint64_t state;
    flavour flavour;
    struct {
        void *start;
        size_t size;
    } buffers[MOST_BUFFERS];
    size_t n_buffers;
} inputs;

static inline uint64_t next_bits(inputs *in) {
    return ead_mix(in->state += 0x9E3779B97F4A7C15u);
}

static inline size_t next_below(inputs *in, size_t limit) {
    return next_bits(in) % limit;
}

static inline float next_ordinary(inputs *in) {
    return ldexpf((float)(int32_t)next_bits(in), -32 + (int)next_below(in, 4));
}

static inline float next_float(inputs *in) {
    static const float extremes[] = {
        0,   0x1p-149f, FLT_MIN, 0x1p-100f, 0x1.fffffep-101f, 0x1p-25f, 0.5f,  1.5f,  63.5f,
        127, 87,        88,      88.01f,    0.625f,           65504,    65520, 1e18f, FLT_MAX};
    if (in->flavour == BROKEN && next_below(in, 200) == 0)
        return next_below(in, 2) ? NAN : next_below(in, 2) ? INFINITY : -INFINITY;
    if (in->flavour == ORDINARY || next_below(in, 4))
        return next_ordinary(in);
    /* The last two would swamp every sum that they joined, so they are rarer. */
    const size_t choices = EAD_COUNT(extremes) - (next_below(in, 64) ? 2 : 0);
    return extremes[next_below(in, choices)] * (next_below(in, 2) ? 1.0f : -1.0f);
}

/* Filled with a pattern that is NaN as F16 and as F32. Lives until release_inputs. */
static inline void *guarded(inputs *in, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), body = ead_round_up(size, page);
    char *start = mmap(NULL, body + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (in->n_buffers == MOST_BUFFERS || start == MAP_FAILED || mprotect(start + body, page, PROT_NONE) != 0)
        abort();
    in->buffers[in->n_buffers].start = start;
    in->buffers[in->n_buffers++].size = body + page;
    return memset(start + body - size, 0xFF, size);
}

static inline void release_inputs(inputs *in) {
    for (; in->n_buffers; in->n_buffers--)
        munmap(in->buffers[in->n_buffers - 1].start, in->buffers[in->n_buffers - 1].size);
}

static inline float *random_floats(inputs *in, size_t n) {
    float *x = guarded(in, n * sizeof *x);
    for (size_t i = 0; i < n; i++)
        x[i] = next_float(in);
    return x;
}

static inline float *copy_floats(inputs *in, const float *x, size_t n) {
    return memcpy(guarded(in, n * sizeof *x), x, n * sizeof *x);
}

/* Rows for a product. Beyond ordinary ones, some blocks are constant, tiny, or made of rounding ties. */
static inline float *random_activations(inputs *in, size_t n) {
    float *x = random_floats(in, n);
    for (size_t at = 0; in->flavour != ORDINARY && at + EAD_BLOCK <= n; at += EAD_BLOCK) {
        const size_t kind = next_below(in, 8);
        for (size_t i = 0; i < EAD_BLOCK && kind < 4; i++) {
            const float choices[] = {3, -3, next_ordinary(in) * 0x1p-101f,
                                     i ? (float)next_below(in, 254) - 126.5f : 127};
            x[at + i] = choices[kind];
        }
    }
    return x;
}

/* One row in the file's format. Beyond ordinary ones, some blocks hold only the extreme codes. */
static inline void random_row(inputs *in, uint8_t *row, ead_type type, size_t cols) {
    const ead_type_info *info = &ead_types[type];
    for (size_t b = 0; b < cols / info->block_values; b++, row += info->block_bytes) {
        const float value = next_float(in);
        if (type == EAD_F32) {
            memcpy(row, &value, sizeof value);
        } else if (ead_type_is_float(type)) {
            put_half(row, type == EAD_F16 ? ead_float_to_f16(fmaxf(fminf(value, 65504), -65504))
                                          : ead_float_to_bf16(value));
        } else {
            static const uint8_t fills[] = {0x00, 0xFF, 0x80, 0x7F};
            const size_t kind = in->flavour == ORDINARY ? 4 : next_below(in, 8);
            for (size_t i = 0; i < info->block_bytes; i++)
                row[i] = kind < 4 ? fills[kind] : (uint8_t)next_bits(in);
            put_scales(row, type, value / 64, ead_layout_of(type).mins ? next_float(in) / 16 : 0);
        }
    }
}

static inline ead_matrix random_matrix(inputs *in, ead_type type, size_t n_rows, size_t cols) {
    ead_matrix matrix = {type, n_rows, cols, NULL};
    const size_t row_bytes = ead_type_bytes(type, cols);
    uint8_t *source = guarded(in, n_rows * row_bytes);
    matrix.panels = guarded(in, ead_matrix_bytes(&matrix));
    for (size_t first = 0; first < n_rows; first += EAD_PANEL) {
        const uint8_t *rows[EAD_PANEL] = {0};
        for (size_t i = 0; i < EAD_PANEL && first + i < n_rows; i++) {
            random_row(in, source + (first + i) * row_bytes, type, cols);
            rows[i] = source + (first + i) * row_bytes;
        }
        ead_panel_pack(ead_matrix_panel(&matrix, first), type, cols, rows);
    }
    return matrix;
}

/* Multiplies by panel 0 and every one that `skip` leads to. Returns [rows][stride], in which the cells past
 * the results keep their filling. */
static inline float *multiply(inputs *in, const ead_kernels *k, const ead_matrix *m, const float *x,
                              size_t rows, size_t stride, size_t skip) {
    void *input = guarded(in, ead_input_size(rows, m->cols));
    float *out = guarded(in, rows * stride * sizeof *out);
    void *alone = guarded(in, ead_input_size(1, m->cols));
    for (size_t r = 0; r < rows; r++) {
        if (r % 3 == 1 && !ead_type_is_float(m->type)) { /* the other way to the same form */
            k->prepare(alone, EAD_Q5_1, 1, 0, x + r * m->cols, m->cols);
            k->place(input, m->type, rows, r, alone, m->cols);
        } else {
            k->prepare(input, m->type, rows, r, x + r * m->cols, m->cols);
        }
    }
    const size_t n_panels = ead_div_up(m->rows, (1 + skip) * EAD_PANEL);
    k->product(
        &(ead_product){m->type, m->panels, n_panels, m->cols, input, rows, out, stride, skip, k->reading});
    return out;
}

/* A tile with a fresh state. Slots that no query sees hold NaN, and so may one that only some see. */
static inline ead_attention random_tile(inputs *in, size_t width, size_t n) {
    uint8_t *first = guarded(in, n), *end = guarded(in, n);
    const size_t pattern = next_below(in, 4), start = next_below(in, EAD_TILE),
                 window = 1 + next_below(in, EAD_TILE);
    bool seen[EAD_TILE] = {0};
    for (size_t i = 0; i < n; i++) { /* whole, causal, windowed or arbitrary */
        end[i] = (uint8_t)(pattern == 0   ? EAD_TILE
                           : pattern == 3 ? 1 + next_below(in, EAD_TILE)
                                          : ead_min(EAD_TILE, start + 1 + i / 2));
        first[i] = (uint8_t)(pattern < 2    ? 0
                             : pattern == 2 ? end[i] - ead_min(end[i], window)
                                            : next_below(in, end[i]));
        memset(seen + first[i], true, (size_t)(end[i] - first[i]));
    }
    if (in->flavour == BROKEN)
        seen[end[n - 1] - 1] = false;
    uint16_t *keys = guarded(in, 2 * width * EAD_TILE), *values = guarded(in, 2 * width * EAD_TILE);
    for (size_t j = 0; j < EAD_TILE; j++) {
        for (size_t d = 0; d < width && seen[j]; d++) {
            keys[d * EAD_TILE + j] = ead_float_to_f16(next_ordinary(in));
            values[j * width + d] = ead_float_to_f16(fmaxf(fminf(next_float(in), 65504), -65504));
        }
    }
    return (ead_attention){.keys = keys,
                           .values = values,
                           .width = width,
                           .n_queries = n,
                           .scale = 0.088f,
                           .queries = random_floats(in, n * width),
                           .first = first,
                           .end = end};
}

/* Gives the tile the state from which a query starts. */
static inline void start_state(inputs *in, ead_attention *tile) {
    const size_t n = tile->n_queries;
    tile->max = guarded(in, n * sizeof(float));
    tile->sum = memset(guarded(in, n * sizeof(float)), 0, n * sizeof(float));
    tile->out = memset(guarded(in, n * tile->width * sizeof(float)), 0, n * tile->width * sizeof(float));
    for (size_t i = 0; i < n; i++)
        tile->max[i] = -INFINITY;
}

#endif
