/* Attention for one block of rows, divided along the context. One job computes each tile's results apart, and a
 * second folds them for each query in the tiles' order, which gives the bits of a single walk. A context whose
 * results do not fit the scratch takes several rounds. */
#include <math.h>

#include "executor/cpu/attend.h"
#include "kernels/math.h"

enum { TASK_TILES = 8 }; /* at least, before a thread gets a second task, since each task prepares the queries */

/* The scratch is [1 + tiles][key head]{max, sum, out}: the state so far, and then the round's tiles. */
typedef struct {
    const ead_attend_job *a;
    const ead_query_block *block;
    size_t n_queries;  /* of a key head */
    size_t first, end; /* the round's tiles */
    size_t n_tasks;    /* of the first job */
} round_job;

static size_t head_floats(const ead_attend_job *a, size_t n_queries) {
    return ead_round_up(2 * n_queries, EAD_PANEL) + n_queries * a->heads.width;
}

static size_t tile_floats(const ead_attend_job *a, size_t n_queries) {
    return a->heads.n_key * head_floats(a, n_queries);
}

/* With the state so far. */
static size_t tiles_that_fit(const ead_attend_job *a, const ead_query_block *block) {
    return ead_cpu_tile_results_floats(a->cpu) / tile_floats(a, block->n_rows * a->group);
}

bool ead_can_divide_context(const ead_attend_job *a, const ead_query_block *block) {
    return a->group <= EAD_TASK_QUERIES && tiles_that_fit(a, block) > 1;
}

static ead_gathered gathered_at(const round_job *r, size_t index, size_t key_head) {
    const ead_attend_job *a = r->a;
    float *start = a->cpu->tile_results + (index * a->heads.n_key + key_head) * head_floats(a, r->n_queries);
    return (ead_gathered){
        .max = start, .sum = start + r->n_queries, .out = start + ead_round_up(2 * r->n_queries, EAD_PANEL)};
}

static ead_gathered results_of(const round_job *r, size_t tile, size_t key_head, size_t query) {
    const ead_gathered all = gathered_at(r, 1 + tile - r->first, key_head);
    return (ead_gathered){.max = all.max + query, .sum = all.sum + query, .out = all.out + query * r->a->heads.width};
}

static ead_queries queries_of(const round_job *r, size_t key_head) {
    return (ead_queries){.block = r->block, .first_head = key_head * r->a->group, .heads = r->a->group};
}

/* Takes its share of all the key heads' tiles, laid end to end. */
static void tiles_task(void *context, size_t task, size_t thread) {
    const round_job *r = context;
    const size_t tiles = r->end - r->first, all = tiles * r->a->heads.n_key;
    const size_t end = (task + 1) * all / r->n_tasks;
    for (size_t at = task * all / r->n_tasks, count; at < end; at += count) {
        const size_t key_head = at / tiles, index = at % tiles;
        count = ead_min(end - at, tiles - index);
        const ead_tile_walk walk = {
            .first = r->first + index,
            .end = r->first + index + count,
            .into = gathered_at(r, 1 + index, key_head),
            .apart = tile_floats(r->a, r->n_queries),
        };
        ead_walk_tiles(r->a, queries_of(r, key_head), walk, &r->a->cpu->scratch[thread]);
    }
}

/* The last steps of ead_attention, for one query. The side with the larger maximum has a share of exactly 1. */
static void fold(const ead_kernels *kernels, ead_gathered state, ead_gathered tile, size_t width) {
    float share = 1;
    if (*tile.max > *state.max) {
        const float old_share = ead_exp(*state.max - *tile.max);
        *state.max = *tile.max;
        *state.sum *= old_share;
        kernels->soft_cap(state.out, width, old_share, 0);
    } else {
        share = ead_exp(*tile.max - *state.max);
    }
    *state.sum = fmaf(*tile.sum, share, *state.sum);
    kernels->add_scaled(state.out, tile.out, share, width);
}

static void fold_task(void *context, size_t task, size_t thread) {
    (void)thread;
    enum { AHEAD = 4 };
    const round_job *r = context;
    const ead_attend_job *a = r->a;
    const size_t key_head = task / r->n_queries, query = task % r->n_queries, width = a->heads.width;
    const ead_queries q = queries_of(r, key_head);
    const ead_gathered shared = gathered_at(r, 0, key_head);
    if (r->first == r->block->first_tile)
        ead_start_query(a, q, query, shared);
    float max = shared.max[query], sum = shared.sum[query]; /* other tasks write to their cache line */
    const ead_gathered state = {.max = &max, .sum = &sum, .out = shared.out + query * width};
    for (size_t tile = r->first; tile < r->end; tile++) {
        const ead_gathered later = results_of(r, ead_min(tile + AHEAD, r->end - 1), key_head, query);
        __builtin_prefetch(later.max);
        for (size_t d = 0; d < width; d += EAD_PANEL)
            __builtin_prefetch(later.out + d);
        if (ead_sees_tile(a, &r->block->rows[query / q.heads], tile))
            fold(&a->cpu->kernels, state, results_of(r, tile, key_head, query), width);
    }
    shared.max[query] = max;
    shared.sum[query] = sum;
    if (r->end > r->block->last_tile)
        ead_deliver_query(a, q, query, shared);
}

void ead_attend_long(const ead_attend_job *a, const ead_query_block *block) {
    const size_t threads = ead_pool_size(a->cpu->pool), most = tiles_that_fit(a, block) - 1;
    round_job r = {.a = a, .block = block, .n_queries = block->n_rows * a->group};
    for (r.first = block->first_tile; r.first <= block->last_tile; r.first = r.end) {
        r.end = ead_min(r.first + most, block->last_tile + 1);
        const size_t all = (r.end - r.first) * a->heads.n_key;
        const size_t each = ead_min(EAD_TASKS_PER_THREAD, ead_max(1, all / (TASK_TILES * threads)));
        r.n_tasks = ead_min(all, each * threads);
        ead_pool_run(a->cpu->pool, r.n_tasks, tiles_task, &r);
        ead_pool_run(a->cpu->pool, a->heads.n_key * r.n_queries, fold_task, &r);
    }
}
