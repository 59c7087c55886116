/* Attention in integers. Both products have one form: four bytes of each query, or of its weights, are
 * broadcast against vectors whose lanes hold four bytes of a key, or of a column of values. All the queries
 * of a batch are scored, then weighed, then given their values, so that the exponentials overlap.
 *
 * An instruction set first defines GROUP_QUERIES and GROUP_VECTORS, the sums that its registers hold; and
 * SAME_SIGNS, if it multiplies bytes only by bytes of the same kind. It then makes keys signed and values
 * unsigned, by flipping their top bits. */
#ifndef EAD_KERNELS_VECTOR_ATTENTION_Q8_H
#define EAD_KERNELS_VECTOR_ATTENTION_Q8_H

#include "kernels/vector/math.h"

enum { BATCH = 48, TILE_VECTORS = EAD_TILE / LANES, UNIT_VECTORS = EAD_HEAD_UNIT / LANES };

/* A run is the words whose products may be added in 16 bits: see kernels/q8_cache.h. */
enum { KEY_RUN = 2, VALUE_RUN = 4, TILE_WORDS = EAD_TILE / 4 };

typedef enum { KEYS, VALUES } operand;

typedef vi group_sums[GROUP_QUERIES][GROUP_VECTORS];

/* An instruction set defines these. A run starts from the sums or from nothing, takes a word's products at a
 * time, and gives the new sums. */
INLINE vi v_start_run(vi sums, operand kind, vb stored, vi word);
INLINE vi v_extend_run(vi run, operand kind, vb stored, vi word);
INLINE vi v_finish_run(vi sums, vi run);

typedef struct {
    _Alignas(CACHE_LINE) float p[BATCH][EAD_TILE];
    uint8_t weights[BATCH][EAD_TILE];
    float old_share[BATCH], new_share[BATCH], unit[BATCH];
    int32_t start[BATCH];
    ead_q8_attention t; /* cut down to these queries */
    uintptr_t fetch;    /* the next line of the next tile */
    size_t fetch_step;  /* for each vector that is read, so that the groups share the fetching */
} batch;

/* Adds one run's products. Its words lie `apart` words from each other in the queries, and as many rows of
 * `stride` bytes in what is stored. */
INLINE void add_run(group_sums sums, size_t nq, size_t nv, operand kind, const uint8_t *words,
                    size_t query_stride, const uint8_t *stored, size_t stride) {
    const size_t length = kind == KEYS ? KEY_RUN : VALUE_RUN,
                 apart = kind == KEYS ? 1 : TILE_WORDS / VALUE_RUN;
    group_sums runs;
    EAD_UNROLL
    for (size_t k = 0; k < length; k++) {
        vb vectors[GROUP_VECTORS];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++)
            vectors[v] =
                (vb)v_load(stored + k * apart * stride + v * sizeof(vb)) ^ (uint8_t)(SAME_SIGNS ? 128 : 0);
        EAD_UNROLL
        for (size_t i = 0; i < nq; i++) {
            const vi word = (vi){0} + (int32_t)ead_load_word(words + i * query_stride + 4 * k * apart);
            EAD_UNROLL
            for (size_t v = 0; v < nv; v++) {
                runs[i][v] = k ? v_extend_run(runs[i][v], kind, vectors[v], word)
                               : v_start_run(sums[i][v], kind, vectors[v], word);
                if (k == length - 1)
                    sums[i][v] = v_finish_run(sums[i][v], runs[i][v]);
            }
        }
    }
}

INLINE uintptr_t fetch_along(uintptr_t at, size_t vectors, size_t step) {
    prefetch_lines(at, ead_div_up(vectors * sizeof(vb), CACHE_LINE));
    return at + vectors * step;
}

INLINE void score_slots(batch *b, size_t at, size_t nq, size_t nv, size_t slot) {
    const ead_q8_attention *t = &b->t;
    const size_t width = t->width, step = b->fetch_step;
    const uint8_t *queries = (const uint8_t *)t->queries + at * width, *keys = t->tile.keys + 4 * slot;
    uintptr_t fetch = b->fetch;
    group_sums sums;
    EAD_UNROLL
    for (size_t i = 0; i < nq * nv; i++)
        sums[i / nv][i % nv] = (vi){0} - (SAME_SIGNS ? 0 : EAD_Q8_KEY_BIAS) * t->summaries[at + i / nv].sum;
    for (size_t d = 0; d < width; d += 4 * KEY_RUN) {
        fetch = fetch_along(fetch, KEY_RUN * nv, step);
        add_run(sums, nq, nv, KEYS, queries + d, width, keys + d * EAD_TILE, 4 * EAD_TILE);
    }
    b->fetch = fetch;
    const float *scales = t->tile.key_scales + slot;
    EAD_UNROLL
    for (size_t i = 0; i < nq * nv; i++)
        v_store(&b->p[at + i / nv][slot + i % nv * LANES],
                v_from_int(sums[i / nv][i % nv]) * v_load(scales + i % nv * LANES));
}

INLINE void fold_columns(batch *b, size_t at, size_t nq, size_t nv, size_t column) {
    const ead_q8_attention *t = &b->t;
    const size_t width = t->width, step = b->fetch_step;
    const uint8_t *values = (const uint8_t *)t->tile.values + 4 * column;
    uintptr_t fetch = b->fetch;
    group_sums sums;
    EAD_UNROLL
    for (size_t i = 0; i < nq * nv; i++)
        sums[i / nv][i % nv] = (vi){0} + (SAME_SIGNS ? b->start[at + i / nv] : 0);
    for (size_t word = 0; word < TILE_WORDS / VALUE_RUN; word++) {
        fetch = fetch_along(fetch, VALUE_RUN * nv, step);
        add_run(sums, nq, nv, VALUES, b->weights[at] + 4 * word, EAD_TILE, values + word * 4 * width,
                4 * width);
    }
    b->fetch = fetch;
    float *out = t->out + at * width + column;
    EAD_UNROLL
    for (size_t i = 0; i < nq; i++) {
        const float unit = b->unit[at + i], old_share = b->old_share[at + i],
                    new_share = b->new_share[at + i];
        EAD_UNROLL
        for (size_t v = 0; v < nv; v++) {
            float *cell = out + i * width + v * LANES;
            v_store(cell, v_fma(v_from_int(sums[i][v]) * unit, v_splat(new_share), v_load(cell) * old_share));
        }
    }
}

INLINE void score_group(batch *b, size_t at, size_t nq) {
    for (size_t slot = 0; slot < EAD_TILE; slot += GROUP_VECTORS * LANES)
        score_slots(b, at, nq, GROUP_VECTORS, slot);
}

INLINE void fold_group(batch *b, size_t at, size_t nq) {
    size_t column = 0;
    for (; column + GROUP_VECTORS * LANES <= b->t.width; column += GROUP_VECTORS * LANES)
        fold_columns(b, at, nq, GROUP_VECTORS, column);
    for (; (int)GROUP_VECTORS > UNIT_VECTORS && column < b->t.width; column += EAD_HEAD_UNIT)
        fold_columns(b, at, nq, UNIT_VECTORS, column);
}

/* Calls function(b, at, nq) for each group, with a constant nq. */
#define FOR_GROUPS(function, b)                                             \
    do {                                                                    \
        size_t at = 0;                                                      \
        for (; at + GROUP_QUERIES <= (b)->t.n_queries; at += GROUP_QUERIES) \
            function(b, at, GROUP_QUERIES);                                 \
        if (GROUP_QUERIES > 3 && (b)->t.n_queries - at == 3)                \
            function(b, at, 3);                                             \
        else if ((b)->t.n_queries - at == 2)                                \
            function(b, at, 2);                                             \
        else if ((b)->t.n_queries - at == 1)                                \
            function(b, at, 1);                                             \
    } while (0)

/* ---- From scores to weights ---- */

INLINE vi seen_lanes(const ead_q8_attention *t, size_t i, size_t v) {
    const vi slots = v_iota() + (int32_t)(v * LANES);
    return (slots >= (int32_t)t->first[i]) & (slots < (int32_t)t->end[i]);
}

INLINE float largest_score(const batch *b, size_t i, bool sees_all) {
    vf tops[2];
    EAD_UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        vf scores = v_load(&b->p[i][v * LANES]);
        if (!sees_all)
            scores = v_select(seen_lanes(&b->t, i, v), scores, v_splat(-INFINITY));
        tops[v % 2] = v < 2 ? scores : v_max(tops[v % 2], scores);
    }
    return v_max_across(v_max(tops[0], tops[1])) + 0.0f; /* a NaN may hide here, but it reaches the sum */
}

/* Leaves the weights in place of the scores. Gives the sum of the exponentials, and the largest sum of a set
 * of eight weights. */
INLINE void exponentiate(batch *b, size_t i, bool sees_all, float max, float *sum, float *largest) {
    typedef uint64_t pairs __attribute__((vector_size(sizeof(vf))));
    const float factor = b->t.summaries[i].scale * EAD_LOG2_E;
    const float *scales = b->t.tile.value_scales;
    vf lanes[SUM_VECTORS] = {0}, sets[UNIT_VECTORS] = {0};
    EAD_UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        vf p = v_rough_exp2((v_load(&b->p[i][v * LANES]) - max) * factor);
        vf w = p * v_load(scales + v * LANES);
        if (!sees_all) {
            p = (vf)((vi)p & seen_lanes(&b->t, i, v));
            w = (vf)((vi)w & seen_lanes(&b->t, i, v));
        }
        v_store(&b->p[i][v * LANES], w);
        lanes[v % SUM_VECTORS] = v < SUM_VECTORS ? p : lanes[v % SUM_VECTORS] + p;
        sets[v % UNIT_VECTORS] = v < UNIT_VECTORS ? w : sets[v % UNIT_VECTORS] + w;
    }
    *sum = v_sum_lanes(lanes);
    EAD_UNROLL
    for (size_t v = 0; v < UNIT_VECTORS; v++) {
        const vf whole =
            sets[v] + (vf)((pairs)sets[v] >> 32); /* odd lanes keep their half, which is no larger */
        sets[0] = v ? v_max(sets[0], whole) : whole;
    }
    *largest = v_max_across(sets[0]);
}

INLINE bool sees_all(const ead_q8_attention *t, size_t i) {
    return t->end[i] - t->first[i] == EAD_TILE;
}

INLINE int32_t sum_weights(const uint8_t weights[EAD_TILE]) {
    uint16_t sum = 0;
    for (size_t j = 0; j < EAD_TILE; j++)
        sum += weights[j];
    return sum;
}

static void weigh(batch *b) {
    const ead_q8_attention *t = &b->t;
    const size_t nq = t->n_queries, last = (nq - 1) / LANES * LANES;
    float max[BATCH], sum[BATCH], factors[BATCH];
    v_store(b->old_share + last, v_splat(0)); /* the lanes past the last query */
    v_store(b->new_share + last, v_splat(0));
    v_store(b->unit + last, v_splat(0));
    for (size_t i = 0; i < nq; i++) {
        max[i] = sees_all(t, i) ? largest_score(b, i, true) : largest_score(b, i, false);
        const float scaled = max[i] * t->summaries[i].scale,
                    new = fmaf(scaled, 0, scaled); /* NaN if infinite */
        const float old = t->max[i], top = new > old ? new : old;
        b->old_share[i] = old - top;
        b->new_share[i] = new - top;
        t->max[i] = top;
    }
    for (size_t i = 0; i < nq; i++) {
        if (sees_all(t, i))
            exponentiate(b, i, true, max[i], &sum[i], &b->unit[i]);
        else
            exponentiate(b, i, false, max[i], &sum[i], &b->unit[i]);
    }
    for (size_t i = 0; i < nq; i += LANES) {
        const vf largest = v_load(b->unit + i);
        const vi usable = largest >= EAD_SMALLEST_BLOCK;
        v_store(factors + i, (vf)((vi)(EAD_Q8_WEIGHT_SUM / largest) & usable));
        v_store(b->unit + i, (vf)((vi)(largest / EAD_Q8_WEIGHT_SUM) & usable));
        v_store(b->old_share + i, v_exp_bounded(v_load(b->old_share + i)));
        v_store(b->new_share + i, v_exp_bounded(v_load(b->new_share + i)));
    }
    for (size_t i = 0; i < nq; i++) {
        EAD_UNROLL
        for (size_t slot = 0; slot < EAD_TILE; slot += EAD_BLOCK) {
            vi q[BLOCK_VECTORS];
            EAD_UNROLL
            for (size_t v = 0; v < BLOCK_VECTORS; v++)
                q[v] = v_round(v_load(&b->p[i][slot + v * LANES]) * factors[i]);
            v_store_unsigned_block(b->weights[i] + slot, q);
        }
        if (SAME_SIGNS)
            b->start[i] = -128 * sum_weights(b->weights[i]);
        t->sum[i] = fmaf(sum[i], b->new_share[i], t->sum[i] * b->old_share[i]);
    }
}

static void start_batch(batch *b, const ead_q8_attention *tile, size_t at) {
    ead_q8_attention *t = &b->t;
    *t = *tile;
    t->n_queries = ead_min(tile->n_queries - at, BATCH);
    t->queries += at * t->width;
    t->summaries += at;
    t->out += at * t->width;
    t->first += at;
    t->end += at;
    t->max += at;
    t->sum += at;
    b->fetch = (uintptr_t)(t->next ? t->next : t->tile.keys);
    b->fetch_step = ead_div_up(sizeof(vb), ead_div_up(t->n_queries, GROUP_QUERIES));
}

void FOR_ISA(ead_attend_q8)(const ead_q8_attention *tile) {
    batch b;
    for (size_t first = 0; first < tile->n_queries; first += BATCH) {
        start_batch(&b, tile, first);
        FOR_GROUPS(score_group, &b);
        b.fetch = fetch_along(b.fetch, 2 * TILE_VECTORS, sizeof(vb)); /* as much as the scales take */
        weigh(&b);
        FOR_GROUPS(fold_group, &b);
    }
}

#endif
