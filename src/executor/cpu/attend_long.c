/* Attention for one block of rows, divided along the context, with the bits of a single walk.
 *
 * A task takes one *segment* of a key head's tiles. If all before it are folded already, it walks straight on
 * from their state. Otherwise it keeps each tile's results apart, and they are folded in order by whichever
 * task comes second: this one, or the one that folds the segment before. No task ever waits. A context whose
 * results do not fit the scratch takes several rounds. */
#include <math.h>

#include "executor/cpu/attend.h"
#include "kernels/math.h"

/* Short segments let the threads finish together, but each prepares the queries. */
enum { SEGMENT_TILES = 4 };

/* The scratch is [key head][1 + tiles]{max, sum, out}: the state so far, and then the round's tiles. */
typedef struct {
    const ead_attend_job *a;
    const ead_query_block *block;
    size_t n_queries;  /* of a key head */
    size_t places;     /* for a key head in the scratch */
    size_t first, end; /* the round's tiles */
    size_t n_segments; /* of a key head */
    size_t threads, turns;
} round_job;

static size_t place_floats(const ead_attend_job *a, size_t n_queries) {
    return ead_round_up(2 * n_queries, EAD_PANEL) + n_queries * a->heads.width;
}

static size_t places_that_fit(const ead_attend_job *a, const ead_query_block *block) {
    return ead_cpu_tile_results_floats(a->cpu) / a->heads.n_key / place_floats(a, block->n_rows * a->group);
}

bool ead_can_divide_context(const ead_attend_job *a, const ead_query_block *block) {
    return a->group <= EAD_TASK_QUERIES && places_that_fit(a, block) > 1;
}

static ead_gathered gathered_at(const round_job *r, size_t key_head, size_t place) {
    float *start =
        r->a->cpu->tile_results + (key_head * r->places + place) * place_floats(r->a, r->n_queries);
    return (ead_gathered){
        .max = start, .sum = start + r->n_queries, .out = start + ead_round_up(2 * r->n_queries, EAD_PANEL)};
}

static ead_gathered results_of(const round_job *r, size_t key_head, size_t tile) {
    return gathered_at(r, key_head, 1 + tile - r->first);
}

static ead_queries queries_of(const round_job *r, size_t key_head) {
    return (ead_queries){.block = r->block, .first_head = key_head * r->a->group, .heads = r->a->group};
}

static size_t first_tile(const round_job *r, size_t segment) {
    return r->first + segment * (r->end - r->first) / r->n_segments;
}

/* ---- Folding ---- */

/* The last steps of ead_attention. The side with the larger maximum has a share of exactly 1. */
static void fold_query(const ead_kernels *kernels, ead_gathered state, ead_gathered tile, size_t query,
                       size_t width) {
    float *out = state.out + query * width, share = 1;
    if (tile.max[query] > state.max[query]) {
        const float old_share = ead_exp(state.max[query] - tile.max[query]);
        state.max[query] = tile.max[query];
        state.sum[query] *= old_share;
        kernels->soft_cap(out, width, old_share, 0);
    } else {
        share = ead_exp(tile.max[query] - state.max[query]);
    }
    state.sum[query] = fmaf(tile.sum[query], share, state.sum[query]);
    kernels->add_scaled(out, tile.out + query * width, share, width);
}

static void fold_segment(const round_job *r, size_t key_head, size_t segment) {
    const ead_attend_job *a = r->a;
    const ead_gathered state = gathered_at(r, key_head, 0);
    for (size_t tile = first_tile(r, segment), end = first_tile(r, segment + 1); tile < end; tile++) {
        const ead_gathered results = results_of(r, key_head, tile);
        for (size_t row = 0; row < r->block->n_rows; row++)
            if (ead_sees_tile(a, &r->block->rows[row], tile))
                for (size_t query = row * a->group; query < (row + 1) * a->group; query++)
                    fold_query(&a->cpu->kernels, state, results, query, a->heads.width);
    }
}

/* Set by the first of the two tasks that meet at the start of a segment, and cleared by the second. */
static atomic_bool *meeting(const round_job *r, size_t key_head, size_t segment) {
    return &r->a->cpu->meetings[key_head * (r->n_segments - 1) + segment - 1];
}

static bool comes_second(atomic_bool *place) {
    return atomic_exchange(place, true) && atomic_exchange(place, false);
}

/* All before `segment` are folded. */
static void fold_onwards(const round_job *r, size_t key_head, size_t segment) {
    for (; segment < r->n_segments; segment++) {
        if (!comes_second(meeting(r, key_head, segment)))
            return;
        fold_segment(r, key_head, segment);
    }
    for (size_t i = 0; r->end > r->block->last_tile && i < r->n_queries; i++)
        ead_deliver_query(r->a, queries_of(r, key_head), i, gathered_at(r, key_head, 0));
}

/* ---- Tasks ---- */

/* Segments are numbered [segment][key head], and a thread's own range of tasks takes every `threads`th of
 * them. So the threads go through the context side by side, and the folding keeps up. */
static void segment_task(void *context, size_t task, size_t thread) {
    const round_job *r = context;
    const ead_attend_job *a = r->a;
    const size_t number = task % r->turns * r->threads + task / r->turns, n_key = a->heads.n_key;
    const size_t key_head = number % n_key, segment = number / n_key, next = number + r->threads;
    if (segment >= r->n_segments)
        return;
    const ead_queries q = queries_of(r, key_head);
    const bool goes_on = segment == 0 || *meeting(r, key_head, segment);
    const size_t first = first_tile(r, segment);
    const ead_tile_walk walk = {
        .first = first,
        .end = first_tile(r, segment + 1),
        .into = goes_on ? gathered_at(r, key_head, 0) : results_of(r, key_head, first),
        .apart = goes_on ? 0 : place_floats(a, r->n_queries),
        .after = ead_tile_ahead(a, r->block, first_tile(r, next / n_key), next % n_key),
    };
    for (size_t i = 0; first == r->block->first_tile && i < r->n_queries; i++)
        ead_start_query(a, q, i, walk.into);
    ead_walk_tiles(a, q, walk, &a->cpu->scratch[thread]);
    if (segment > 0 && !comes_second(meeting(r, key_head, segment)))
        return;
    if (!goes_on)
        fold_segment(r, key_head, segment);
    fold_onwards(r, key_head, segment + 1);
}

/* As far as the tiles allow, every thread gets as many. */
static size_t count_segments(size_t tiles, size_t n_key, size_t threads) {
    const size_t turns =
        ead_min(EAD_SEGMENTS_PER_THREAD, ead_max(1, tiles * n_key / (SEGMENT_TILES * threads)));
    return ead_min(tiles, ead_max(1, turns * threads / n_key));
}

void ead_attend_long(const ead_attend_job *a, const ead_query_block *block) {
    const size_t most = ead_min(places_that_fit(a, block) - 1, block->last_tile + 1 - block->first_tile);
    round_job r = {
        .a = a,
        .block = block,
        .n_queries = block->n_rows * a->group,
        .places = 1 + most,
        .threads = ead_pool_size(a->cpu->pool),
    };
    for (r.first = block->first_tile; r.first <= block->last_tile; r.first = r.end) {
        r.end = ead_min(r.first + most, block->last_tile + 1);
        r.n_segments = count_segments(r.end - r.first, a->heads.n_key, r.threads);
        r.turns = ead_div_up(r.n_segments * a->heads.n_key, r.threads);
        ead_pool_run(a->cpu->pool, r.turns * r.threads, segment_task, &r);
    }
}
