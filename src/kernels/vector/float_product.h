/* Products with F32, F16 and BF16 weights. Input rows are prepared in tiles of up to five,
 * as [tile][block][row][32], so that a pass over a panel reads them in one stream. */
#ifndef EAD_KERNELS_VECTOR_FLOAT_PRODUCT_H
#define EAD_KERNELS_VECTOR_FLOAT_PRODUCT_H

#include "kernels/vector/vector.h"

enum { FLOAT_ROWS = 5, FLOAT_AHEAD = 2048 };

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

/* nr rows by np panels, which lie `apart` bytes from each other. */
INLINE void float_tile(ead_type type, size_t nr, size_t np, const uint8_t *w, size_t apart, const float *x,
                       size_t blocks, float *out, size_t stride, prefetcher *ahead) {
    const size_t pair_bytes = type == EAD_F32 ? 2 * EAD_PLANE : EAD_PLANE, nv = np * PANEL_VECTORS;
    prefetcher fetch = *ahead;
    for (size_t first = 0; first < blocks; first += EAD_SEGMENT_BLOCKS) {
        vf sums[FLOAT_ROWS][2 * PANEL_VECTORS];
        EAD_UNROLL
        for (size_t i = 0; i < nr * nv; i++)
            sums[i / nv][i % nv] = v_splat(0);
        for (size_t b = ead_min(EAD_SEGMENT_BLOCKS, blocks - first); b > 0; b--, x += nr * EAD_BLOCK) {
            if (np == 1)
                prefetch_step(&fetch);
            for (size_t k = 0; k < EAD_BLOCK; k += 2, w += pair_bytes) {
                EAD_UNROLL
                for (size_t p = 0; np > 1 && p < np; p++)
                    prefetch_lines((uintptr_t)w + p * apart + FLOAT_AHEAD, pair_bytes / CACHE_LINE);
                EAD_UNROLL
                for (size_t column = 0; column < 2; column++) {
                    vf weights[2 * PANEL_VECTORS];
                    EAD_UNROLL
                    for (size_t v = 0; v < nv; v++)
                        weights[v] =
                            load_column(type, w + v / PANEL_VECTORS * apart, column, v % PANEL_VECTORS);
                    EAD_UNROLL
                    for (size_t r = 0; r < nr; r++) {
                        vf factor = v_splat(x[r * EAD_BLOCK + k + column]);
                        EAD_UNROLL
                        for (size_t v = 0; v < nv; v++)
                            sums[r][v] = v_fma(weights[v], factor, sums[r][v]);
                    }
                }
            }
        }
        EAD_UNROLL
        for (size_t i = 0; i < nr * nv; i++) {
            size_t v = i % nv, panel = v / PANEL_VECTORS * (apart / (blocks * EAD_BLOCK / 2 * pair_bytes));
            float *cell = out + i / nv * stride + panel * EAD_PANEL + v % PANEL_VECTORS * LANES;
            v_store(cell, (first ? v_load(cell) : v_splat(0)) + sums[i / nv][v]);
        }
    }
    *ahead = fetch;
}

INLINE void float_product(ead_type type, const ead_product *p) {
    const size_t blocks = ead_div_up(p->cols, EAD_BLOCK), size = ead_panel_bytes(type, p->cols);
    const size_t tiles = ead_div_up(p->rows, FLOAT_ROWS);
    size_t panel = 0;
    if (p->rows <= 2) {
        /* One panel has too few sums to hide the latency of a multiply-add, so take one from each half. */
        const size_t half = p->n_panels / 2;
        prefetcher unused = {0};
        for (; panel < half; panel++) {
            const uint8_t *w = p->panels + panel * size;
            float *out = p->out + panel * EAD_PANEL;
            if (p->rows == 1)
                float_tile(type, 1, 2, w, half * size, p->input, blocks, out, p->stride, &unused);
            else
                float_tile(type, 2, 2, w, half * size, p->input, blocks, out, p->stride, &unused);
        }
        panel = 2 * half;
    }
    for (; panel < p->n_panels; panel++) {
        const uint8_t *w = p->panels + panel * size;
        prefetcher ahead = prefetcher_start(w, tiles == 1 ? FLOAT_AHEAD : size, size / blocks, tiles);
        for (size_t row = 0; row < p->rows; row += FLOAT_ROWS) {
            const float *x = (const float *)p->input + row * blocks * EAD_BLOCK;
            float *out = p->out + row * p->stride + panel * EAD_PANEL;
#define TILE(NR)                                                          \
    case NR:                                                              \
        float_tile(type, NR, 1, w, 0, x, blocks, out, p->stride, &ahead); \
        break
            switch (ead_min(FLOAT_ROWS, p->rows - row)) {
                TILE(1);
                TILE(2);
                TILE(3);
                TILE(4);
                TILE(5);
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
