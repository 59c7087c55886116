/* Products with an adapter's matrices. One row reads them once, in order, so they are fetched well ahead. */
#ifndef EAD_KERNELS_VECTOR_THIN_PRODUCT_H
#define EAD_KERNELS_VECTOR_THIN_PRODUCT_H

#include "kernels/vector/vector.h"

enum { THIN_ROWS = 3, THIN_AHEAD = 2048 };

typedef vf thin_sums[THIN_ROWS][PANEL_VECTORS];

INLINE void add_thin_column(thin_sums sums, size_t nr, const uint16_t *w, const float *x, size_t x_stride) {
    EAD_UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const vf weights = v_load_f16(w + v * LANES);
        EAD_UNROLL
        for (size_t r = 0; r < nr; r++)
            sums[r][v] = v_fma(weights, v_splat(x[r * x_stride]), sums[r][v]);
    }
}

INLINE void thin_rows(const ead_thin_product *p, size_t nr, size_t row) {
    const size_t cols = p->cols, x_stride = p->x_stride, stride = p->stride;
    const float *x = p->x + row * x_stride;
    const uint16_t *w = p->weights;
    const vf factor = v_splat(p->factor);
    for (float *out = p->out + row * stride, *end = out + p->n_panels * EAD_PANEL; out < end;
         out += EAD_PANEL) {
        thin_sums even = {0}, odd = {0};
        for (size_t k = 0; k + 1 < cols; k += 2) {
            prefetch_near((uintptr_t)(w + k * EAD_PANEL) + THIN_AHEAD, 1, false);
            add_thin_column(even, nr, w + k * EAD_PANEL, x + k, x_stride);
            add_thin_column(odd, nr, w + (k + 1) * EAD_PANEL, x + k + 1, x_stride);
        }
        if (cols % 2)
            add_thin_column(even, nr, w + (cols - 1) * EAD_PANEL, x + cols - 1, x_stride);
        w += cols * EAD_PANEL;
        EAD_UNROLL
        for (size_t i = 0; i < nr * PANEL_VECTORS; i++) {
            const size_t r = i / PANEL_VECTORS, v = i % PANEL_VECTORS;
            v_store(out + r * stride + v * LANES, (even[r][v] + odd[r][v]) * factor);
        }
    }
}

static void thin_product(const ead_thin_product *p) {
    size_t row = 0;
    for (; row + THIN_ROWS <= p->rows; row += THIN_ROWS)
        thin_rows(p, THIN_ROWS, row);
    if (p->rows - row == 2)
        thin_rows(p, 2, row);
    if (p->rows - row == 1)
        thin_rows(p, 1, row);
}

#endif
