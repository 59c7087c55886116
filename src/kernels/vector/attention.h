/* Attention. Up to six queries share each load of keys or values; lanes run across keys for the scores
 * and across the head's width for the values. All the groups of a batch are scored, then weighed, then given
 * their values, so that the keys stay in the first cache and the exponentials overlap. With many queries,
 * each strip of keys or values is first widened to floats, once for all the groups. */
#ifndef EAD_KERNELS_VECTOR_ATTENTION_H
#define EAD_KERNELS_VECTOR_ATTENTION_H

#include "kernels/vector/math.h"

enum { MOST_QUERIES = 6, MOST_VECTORS = 4, TILE_VECTORS = EAD_TILE / LANES };
enum { WIDEN_GROUPS = 3, MOST_GROUPS = 8, BATCH = MOST_GROUPS * MOST_QUERIES };
enum { STRIP_WIDTH = EAD_HEAD_UNIT, STRIP_VECTORS = STRIP_WIDTH / LANES };

_Static_assert(BATCH % LANES == 0, "the shares are taken in whole vectors");

typedef struct {
    size_t at, count;          /* of its queries, within the batch */
    size_t any_first, any_end; /* the slots that some query sees */
    size_t all_first, all_end; /* those among them that all see */
} query_group;

typedef struct {
    _Alignas(CACHE_LINE) float p[BATCH][EAD_TILE];
    float old_share[BATCH], new_share[BATCH];
    ead_attention tile; /* cut down to these queries */
    query_group groups[MOST_GROUPS];
    size_t n_groups;
    uintptr_t fetch;   /* the next line of the next tile */
    size_t fetch_step; /* for each vector that is read, so that the groups share the fetching */
} batch;

/* Rows of keys or values: as they lie in the tile, or a widened copy. */
typedef struct {
    bool is_widened;
    const void *start;
    size_t stride;
} strip;

/* sums[i] += a[i * stride] * (nv vectors of a row of the strip), for the queries in the set `active`. */
INLINE void accumulate(vf sums[MOST_QUERIES][MOST_VECTORS], size_t nq, size_t nv, const float *a,
                       size_t stride, strip s, size_t row, unsigned active) {
    vf b[MOST_VECTORS];
    EAD_UNROLL
    for (size_t v = 0, at = row * s.stride; v < nv; v++, at += LANES)
        b[v] =
            s.is_widened ? v_load((const float *)s.start + at) : v_load_f16((const uint16_t *)s.start + at);
    EAD_UNROLL
    for (size_t i = 0; i < nq; i++) {
        if (active >> i & 1) {
            vf factor = v_splat(a[i * stride]);
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++)
                sums[i][v] = v_fma(factor, b[v], sums[i][v]);
        }
    }
}

INLINE void clear_sums(vf sums[MOST_QUERIES][MOST_VECTORS], size_t nq, size_t nv) {
    EAD_UNROLL
    for (size_t i = 0; i < nq; i++) {
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++)
            sums[i][v] = v_splat(0);
    }
}

/* Fetches from the next tile while nv vectors of this one are read. */
INLINE uintptr_t fetch_along(uintptr_t at, size_t nv, size_t step) {
    prefetch_lines(at, ead_div_up(2 * LANES * nv, CACHE_LINE));
    return at + step * nv;
}

INLINE void score_slots(batch *b, const query_group *g, size_t nq, size_t nv, size_t slot, strip keys) {
    const ead_attention *t = &b->tile;
    const size_t width = t->width, step = b->fetch_step;
    const float *queries = t->queries + g->at * width;
    uintptr_t fetch = b->fetch;
    vf sums[MOST_QUERIES][MOST_VECTORS];
    clear_sums(sums, nq, nv);
    for (size_t d = 0; d < width; d++) {
        fetch = keys.is_widened ? fetch : fetch_along(fetch, nv, step);
        accumulate(sums, nq, nv, queries + d, width, keys, d, ~0u);
    }
    b->fetch = fetch;
    const float scale = t->scale;
    float(*p)[EAD_TILE] = b->p + g->at;
    EAD_UNROLL
    for (size_t i = 0; i < nq; i++) {
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++)
            v_store(&p[i][slot + v * LANES], sums[i][v] * scale);
    }
}

/* Turns scores into weights, and folds their maximum and sum into the state. */
static void weigh(batch *b) {
    const ead_attention *t = &b->tile;
    const size_t nq = t->n_queries;
    float max[BATCH], sum[BATCH];
    for (size_t i = 0; i < nq; i++) {
        const int32_t first = t->first[i], end = t->end[i];
        vf top = v_splat(-INFINITY);
        EAD_UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            vf scores = v_load(&b->p[i][v * LANES]);
            if (end - first < EAD_TILE) {
                vi slots = v_iota() + (int32_t)(v * LANES);
                scores = v_select((slots >= first) & (slots < end), scores, v_splat(-INFINITY));
                v_store(&b->p[i][v * LANES], scores);
            }
            top = v_max(top, scores);
        }
        max[i] = v_max_across(top) + 0.0f; /* a NaN may hide here, but it reaches the sum below */
    }
    v_store(b->old_share + (nq - 1) / LANES * LANES, v_splat(0)); /* the lanes past the last query */
    v_store(b->new_share + (nq - 1) / LANES * LANES, v_splat(0));
    for (size_t i = 0; i < nq; i++) {
        vf lanes[SUM_VECTORS] = {0};
        EAD_UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            vf weights = v_exp_bounded(v_load(&b->p[i][v * LANES]) - max[i]);
            v_store(&b->p[i][v * LANES], weights);
            lanes[v % SUM_VECTORS] = v < SUM_VECTORS ? weights : lanes[v % SUM_VECTORS] + weights;
        }
        sum[i] = v_sum_lanes(lanes);
        float old = t->max[i], top = max[i] > old ? max[i] : old;
        b->old_share[i] = old - top;
        b->new_share[i] = max[i] - top;
        t->max[i] = top;
    }
    for (size_t i = 0; i < nq; i += LANES) {
        v_store(b->old_share + i, v_exp_bounded(v_load(b->old_share + i)));
        v_store(b->new_share + i, v_exp_bounded(v_load(b->new_share + i)));
    }
    for (size_t i = 0; i < nq; i++)
        t->sum[i] = fmaf(sum[i], b->new_share[i], t->sum[i] * b->old_share[i]);
}

INLINE unsigned queries_that_see(const ead_attention *t, const query_group *g, size_t nq, size_t slot) {
    unsigned active = 0;
    EAD_UNROLL
    for (size_t i = 0; i < nq; i++)
        active |= (unsigned)((slot >= t->first[g->at + i]) & (slot < t->end[g->at + i])) << i;
    return active;
}

INLINE void fold_values(batch *b, const query_group *g, size_t nq, size_t nv, size_t column, strip values) {
    const ead_attention *t = &b->tile;
    const size_t width = t->width, step = b->fetch_step;
    uintptr_t fetch = b->fetch;
    vf sums[MOST_QUERIES][MOST_VECTORS];
    clear_sums(sums, nq, nv);
    const float *p = b->p[g->at];
    size_t j = g->any_first;
    for (; j < g->all_first; j++)
        accumulate(sums, nq, nv, p + j, EAD_TILE, values, j, queries_that_see(t, g, nq, j));
    for (size_t end = g->all_end; j < end; j++) {
        fetch = values.is_widened ? fetch : fetch_along(fetch, nv, step);
        accumulate(sums, nq, nv, p + j, EAD_TILE, values, j, ~0u);
    }
    for (; j < g->any_end; j++)
        accumulate(sums, nq, nv, p + j, EAD_TILE, values, j, queries_that_see(t, g, nq, j));
    b->fetch = fetch;

    float *out = t->out + g->at * width + column;
    EAD_UNROLL
    for (size_t i = 0; i < nq; i++) {
        const vf old_share = v_splat(b->old_share[g->at + i]), new_share = v_splat(b->new_share[g->at + i]);
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            float *cell = out + i * width + v * LANES;
            v_store(cell, v_fma(sums[i][v], new_share, v_load(cell) * old_share));
        }
    }
}

/* Enough independent sums, and no spills. */
INLINE size_t count_vectors(size_t nq) {
    return nq <= 2 || REGISTERS == 32 ? 4 : 2;
}

INLINE void score_group(batch *b, const query_group *g, size_t nq) {
    const size_t nv = count_vectors(nq), span = nv * LANES;
    for (size_t slot = g->any_first / span * span; slot < g->any_end; slot += span)
        score_slots(b, g, nq, nv, slot, (strip){false, b->tile.keys + slot, EAD_TILE});
}

INLINE void fold_group(batch *b, const query_group *g, size_t nq) {
    const size_t nv = count_vectors(nq), span = nv * LANES;
    const ead_attention *t = &b->tile;
    size_t column = 0;
    for (; column + span <= t->width; column += span)
        fold_values(b, g, nq, nv, column, (strip){false, t->values + column, t->width});
    if (span > EAD_HEAD_UNIT)
        for (; column < t->width; column += EAD_HEAD_UNIT)
            fold_values(b, g, nq, STRIP_VECTORS, column, (strip){false, t->values + column, t->width});
}

/* Calls function(b, g, nq) for each group, with a constant nq. */
#define FOR_GROUPS(function, b)                                                    \
    for (const query_group *g = (b)->groups; g < (b)->groups + (b)->n_groups; g++) \
    g->count == 6   ? function(b, g, 6)                                            \
    : g->count == 5 ? function(b, g, 5)                                            \
    : g->count == 4 ? function(b, g, 4)                                            \
    : g->count == 3 ? function(b, g, 3)                                            \
    : g->count == 2 ? function(b, g, 2)                                            \
                    : function(b, g, 1)

static void attend_in_place(batch *b) {
    FOR_GROUPS(score_group, b);
    weigh(b);
    FOR_GROUPS(fold_group, b);
}

/* Copies rows `first` to `end` of a strip, and fetches as much of the next tile. */
INLINE strip widen_strip(batch *b, float *copy, const uint16_t *halves, size_t stride, size_t first,
                         size_t end) {
    uintptr_t fetch = b->fetch;
    for (size_t row = first; row < end; row++) {
        fetch = fetch_along(fetch, STRIP_VECTORS, 2 * LANES);
        EAD_UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++)
            v_store(copy + row * STRIP_WIDTH + v * LANES, v_load_f16(halves + row * stride + v * LANES));
    }
    b->fetch = fetch;
    return (strip){true, copy, STRIP_WIDTH};
}

/* All the groups are full. */
static void attend_widened(batch *b) {
    _Alignas(CACHE_LINE) float copy[EAD_MAX_LATENT_DIM * STRIP_WIDTH];
    const ead_attention *t = &b->tile;
    const query_group *const past = b->groups + b->n_groups;
    size_t first = EAD_TILE, end = 0;
    for (const query_group *g = b->groups; g < past; g++) {
        first = ead_min(first, g->any_first);
        end = ead_max(end, g->any_end);
    }
    for (size_t slot = first / STRIP_WIDTH * STRIP_WIDTH; slot < end; slot += STRIP_WIDTH) {
        const strip keys = widen_strip(b, copy, t->keys + slot, EAD_TILE, 0, t->width);
        for (const query_group *g = b->groups; g < past; g++)
            if (slot + STRIP_WIDTH > g->any_first && slot < g->any_end)
                score_slots(b, g, MOST_QUERIES, STRIP_VECTORS, slot, keys);
    }
    weigh(b);
    for (size_t column = 0; column < t->width; column += STRIP_WIDTH) {
        const strip values = widen_strip(b, copy, t->values + column, t->width, first, end);
        for (const query_group *g = b->groups; g < past; g++)
            fold_values(b, g, MOST_QUERIES, STRIP_VECTORS, column, values);
    }
}

static query_group make_group(const ead_attention *t, size_t at, size_t count) {
    query_group g = {at, count, .any_first = EAD_TILE, .all_end = EAD_TILE};
    for (size_t i = at; i < at + count; i++) {
        g.any_first = ead_min(g.any_first, t->first[i]);
        g.all_first = ead_max(g.all_first, t->first[i]);
        g.any_end = ead_max(g.any_end, t->end[i]);
        g.all_end = ead_min(g.all_end, t->end[i]);
    }
    return g;
}

static void start_batch(batch *b, const ead_attention *tile, size_t at, size_t n) {
    ead_attention *t = &b->tile;
    *t = *tile;
    t->n_queries = n;
    t->queries += at * t->width;
    t->out += at * t->width;
    t->first += at;
    t->end += at;
    t->max += at;
    t->sum += at;
    b->fetch = (uintptr_t)(t->next ? t->next : t->keys);
    b->n_groups = 0;
    for (size_t left = n, count; left > 0; left -= count) {
        count = left == 7 || left == 8 ? 4 : ead_min(left, MOST_QUERIES);
        b->groups[b->n_groups++] = make_group(t, n - left, count);
    }
    b->fetch_step = ead_div_up(2 * LANES, b->n_groups);
}

static void attend(const ead_attention *tile) {
    batch b;
    for (size_t at = 0; at < tile->n_queries; at += b.tile.n_queries) {
        const size_t n = ead_min(tile->n_queries - at, BATCH);
        /* At sixteen lanes the copy crowds the first cache, and saves nothing. */
        if (LANES < 16 && n >= WIDEN_GROUPS * MOST_QUERIES) {
            start_batch(&b, tile, at, n - n % MOST_QUERIES);
            attend_widened(&b);
        } else {
            start_batch(&b, tile, at, n);
            attend_in_place(&b);
        }
    }
}

#endif
