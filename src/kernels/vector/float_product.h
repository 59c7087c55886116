/* Products with F32, F16 and BF16 weights. Input rows are prepared in tiles of FLOAT_ROWS or fewer,
 * as [tile][block][row][32], so that a pass over a panel reads them in one stream. */
#ifndef EAD_KERNELS_VECTOR_FLOAT_PRODUCT_H
#define EAD_KERNELS_VECTOR_FLOAT_PRODUCT_H

#include "kernels/vector/vector.h"

enum { FLOAT_ROWS = LANES == 16 ? 8 : 5 };

static void prepare_floats(float *input, size_t rows, size_t row, const float *x, size_t cols) {
    size_t first = row / FLOAT_ROWS * FLOAT_ROWS, height = ead_min(FLOAT_ROWS, rows - first);
    float *out = input + first * ead_round_up(cols, EAD_BLOCK) + (row - first) * EAD_BLOCK;
    size_t at = 0;
    for (; at + EAD_BLOCK <= cols; at += EAD_BLOCK, out += height * EAD_BLOCK)
        memcpy(out, x + at, EAD_BLOCK * sizeof *x);
    if (at < cols) {
        memset(out, 0, EAD_BLOCK * sizeof *x);
        memcpy(out, x + at, (cols - at) * sizeof *x);
    }
}

/* Vector v of column 0 or 1 of the two at `pair`. */
INLINE vf load_column(ead_type type, const uint8_t *pair, size_t column, size_t v) {
    if (type == EAD_F32)
        return v_load(pair + column * EAD_PLANE + v * sizeof(vf));
    if (type == EAD_F16)
        return v_load_f16(pair + 2 * (column * EAD_PANEL + v * LANES));
    vu both = (vu)v_load(pair + v * sizeof(vf));
    return (vf)(column ? both & 0xFFFF0000u : both << 16);
}

typedef vf float_sums[FLOAT_ROWS][PANEL_VECTORS];

INLINE void clear_segment(float_sums sums, size_t nr) {
    EAD_UNROLL
    for (size_t i = 0; i < nr * PANEL_VECTORS; i++)
        sums[i / PANEL_VECTORS][i % PANEL_VECTORS] = v_splat(0);
}

INLINE void add_segment(float *out, size_t stride, bool resume, float_sums sums, size_t nr) {
    EAD_UNROLL
    for (size_t i = 0; i < nr * PANEL_VECTORS; i++)
        add_to_totals(out + i / PANEL_VECTORS * stride + i % PANEL_VECTORS * LANES, resume,
                      sums[i / PANEL_VECTORS][i % PANEL_VECTORS]);
}

/* Takes one block of np panels, `apart` bytes from each other, into their sums for nr rows. With few rows,
 * it fetches a block of each from `fetch`, a line at a time: a burst would stall the sums. */
INLINE void add_float_block(float_sums *sums, ead_type type, size_t nr, size_t np, const uint8_t *w,
                            size_t apart, const float *x, uintptr_t fetch) {
    const size_t nv = np * PANEL_VECTORS;
    vf held[FLOAT_ROWS][2 * PANEL_VECTORS];
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        held[i / nv][i % nv] = sums[i % nv / PANEL_VECTORS][i / nv][i % PANEL_VECTORS];
    const size_t planes = type == EAD_F32 ? 2 : 1;
    for (size_t k = 0; k < EAD_BLOCK; k += 2, w += planes * EAD_PLANE, fetch += planes * EAD_PLANE) {
        for (size_t s = 0; nr <= EAD_FEW_ROWS && s < np; s++)
            prefetch_near(fetch + s * apart, planes, false);
        EAD_UNROLL
        for (size_t column = 0; column < 2; column++) {
            vf weights[2 * PANEL_VECTORS];
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++)
                weights[v] = load_column(type, w + v / PANEL_VECTORS * apart, column, v % PANEL_VECTORS);
            EAD_UNROLL
            for (size_t i = 0; i < nr * nv; i++)
                held[i / nv][i % nv] =
                    v_fma(weights[i % nv], v_splat(x[i / nv * EAD_BLOCK + k + column]), held[i / nv][i % nv]);
        }
    }
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        sums[i % nv / PANEL_VECTORS][i / nv][i % PANEL_VECTORS] = held[i / nv][i % nv];
}

INLINE size_t float_block_bytes(ead_type type) {
    return EAD_BLOCK * EAD_PANEL * (type == EAD_F32 ? 4 : 2);
}

INLINE void float_tile(const ead_product *p, product_pass *pass, ead_type type, size_t nr, size_t row) {
    const size_t blocks = ead_div_up(p->cols, EAD_BLOCK), apart = pass->apart;
    const size_t streams = nr > EAD_FEW_ROWS && TILE_PANELS == 1 ? 1 : pass->streams;
    /* With four sums or fewer, one panel cannot hide a multiply-add's latency. */
    const bool in_pairs = TILE_PANELS == 2 || nr * PANEL_VECTORS <= 4;
    const uint8_t *w = pass->weights;
    const float *x = (const float *)p->input + row * blocks * EAD_BLOCK;
    for (size_t first = 0; first < blocks; first += EAD_SEGMENT_BLOCKS) {
        float_sums sums[EAD_MOST_STREAMS];
        for (size_t s = 0; s < streams; s++)
            clear_segment(sums[s], nr);
        for (size_t b = first; b < ead_min(blocks, first + EAD_SEGMENT_BLOCKS); b++) {
            for (size_t s = 0; s < streams; s++) {
                const uintptr_t fetch = pass->fetch + s * apart;
                const size_t lines = nr <= EAD_FEW_ROWS ? 0 : pass->lines;
                prefetch_lines(fetch, lines);
                if (in_pairs && s + 1 < streams) {
                    prefetch_lines(fetch + apart, lines);
                    add_float_block(sums + s, type, nr, 2, w + s * apart, apart, x, fetch);
                    s++;
                } else {
                    add_float_block(sums + s, type, nr, 1, w + s * apart, apart, x, fetch);
                }
            }
            w += float_block_bytes(type);
            x += nr * EAD_BLOCK;
            pass->fetch += pass->step;
        }
        for (size_t s = 0; s < streams; s++)
            add_segment(pass->out + row * p->stride + s * pass->out_apart, p->stride, first > 0, sums[s], nr);
    }
}

INLINE void float_product(ead_type type, const ead_product *p) {
    const size_t blocks = ead_div_up(p->cols, EAD_BLOCK), tiles = ead_div_up(p->rows, FLOAT_ROWS);
    for (size_t index = 0, passes = count_passes(p); index < passes; index++) {
        product_pass pass = start_pass(p, index, 0, float_block_bytes(type), blocks, tiles);
        for (size_t row = 0; row < p->rows; row += FLOAT_ROWS) {
#define TILE(NR)                             \
    case NR:                                 \
        float_tile(p, &pass, type, NR, row); \
        break
            switch (ead_min(FLOAT_ROWS, p->rows - row)) {
                TILE(1);
                TILE(2);
                TILE(3);
                TILE(4);
                TILE(5);
#if LANES == 16
                TILE(6);
                TILE(7);
                TILE(8);
#endif
            }
#undef TILE
        }
    }
}

static void product_floats(const ead_product *product) {
    if (product->type == EAD_BF16)
        float_product(EAD_BF16, product);
    else if (product->type == EAD_F16)
        float_product(EAD_F16, product);
    else
        float_product(EAD_F32, product);
}

#endif
