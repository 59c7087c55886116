/* The kernels of recurrent layers. Lanes run across channels, and across the columns of a head's state. */
#ifndef EAD_KERNELS_VECTOR_RECURRENCE_H
#define EAD_KERNELS_VECTOR_RECURRENCE_H

#include "kernels/vector/math.h"

static void convolve(const ead_convolution *c) {
    for (size_t i = 0; i < c->count; i += LANES) {
        vf sum = v_splat(0);
        for (size_t tap = 0; tap < c->n_taps; tap++)
            sum = v_fma(v_load(c->weights + tap * c->stride + i), v_load(c->rows[tap] + i), sum);
        v_store(c->out + i, sum);
    }
}

static void decay(float *x, size_t n, float bias, float rate) {
    for (size_t i = 0; i < n; i += LANES) {
        const vf exponent = rate * v_softplus(v_load_part(x + i, n - i, 0) + bias);
        v_store_part(x + i, n - i,
                     v_select(exponent < EAD_LEAST_DECAY_EXPONENT, v_splat(0), v_exp(exponent)));
    }
}

enum { BAND_VECTORS = TILE_PANELS * PANEL_VECTORS };

/* Some panels of the state, which stay in the first cache while all rows pass. */
typedef struct {
    size_t column;
    vf recalled[BAND_VECTORS]; /* what the state holds for the next row's key */
} band;

INLINE size_t cell_of(const band *s, size_t key_width, size_t i, size_t v) {
    return (s->column + v / PANEL_VECTORS * EAD_PANEL) * key_width + i * EAD_PANEL +
           v % PANEL_VECTORS * LANES;
}

INLINE void recall_first(const ead_delta_rule *d, band *s, size_t n_vectors) {
    for (size_t i = 0; i < d->key_width; i++) {
        EAD_UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            s->recalled[v] = v_fma(v_splat(d->keys[i]), v_load(d->before + cell_of(s, d->key_width, i, v)),
                                   s->recalled[v]);
    }
}

/* One pass over the band updates it, reads it out, and recalls for the next row. The last row's pass fetches
 * the next band instead. */
INLINE void update_band(const ead_delta_rule *d, band *s, size_t n_vectors, size_t row, bool is_last) {
    const size_t key_width = d->key_width;
    const float *key = d->keys + row * key_width, *query = d->queries + row * key_width;
    const float *before = row == 0 ? d->before : d->after;
    float *after = d->after;
    const vf factor = v_splat(d->decays[row]);
    const uintptr_t next_band = (uintptr_t)(d->before + (s->column + n_vectors * LANES) * key_width);
    vf change[BAND_VECTORS], out[BAND_VECTORS];
    EAD_UNROLL
    for (size_t v = 0; v < n_vectors; v++) {
        const vf value = v_load(d->values + row * d->value_width + s->column + v * LANES);
        change[v] = v_fma(-factor, s->recalled[v], value) * d->strengths[row];
        out[v] = v_splat(0);
        s->recalled[v] = v_splat(0);
    }
    for (size_t i = 0; i < key_width; i++) {
        const vf this_key = v_splat(key[i]), this_query = v_splat(query[i]);
        const vf next_key = is_last ? this_key : v_splat(key[key_width + i]);
        if (is_last)
            prefetch_near(next_band + i * n_vectors * sizeof(vf), n_vectors / PANEL_VECTORS, false);
        EAD_UNROLL
        for (size_t v = 0; v < n_vectors; v++) {
            const size_t at = cell_of(s, key_width, i, v);
            const vf cell = v_fma(this_key, change[v], v_load(before + at) * factor);
            v_store(after + at, cell);
            out[v] = v_fma(this_query, cell, out[v]);
            if (!is_last)
                s->recalled[v] = v_fma(next_key, cell, s->recalled[v]);
        }
    }
    EAD_UNROLL
    for (size_t v = 0; v < n_vectors; v++)
        v_store(d->out + row * d->value_width + s->column + v * LANES, out[v]);
}

INLINE void run_band(const ead_delta_rule *d, size_t column, size_t n_panels) {
    const size_t n_vectors = n_panels * PANEL_VECTORS;
    band s = {.column = column};
    recall_first(d, &s, n_vectors);
    for (size_t row = 0; row + 1 < d->n_rows; row++)
        update_band(d, &s, n_vectors, row, false);
    update_band(d, &s, n_vectors, d->n_rows - 1, true);
}

static void delta(const ead_delta_rule *d) {
    size_t column = 0;
    for (; column + TILE_PANELS * EAD_PANEL <= d->value_width; column += TILE_PANELS * EAD_PANEL)
        run_band(d, column, TILE_PANELS);
    if (TILE_PANELS > 1 && column < d->value_width)
        run_band(d, column, 1);
}

#endif
