/* Divides attention among the threads. A task takes one key head for a block of rows, with all the query
 * heads that share it. A block whose tasks would keep the other threads waiting is divided along its context.
 */
#include "executor/cpu/attend.h"

enum { LEAST_QUERIES = 12 }; /* in a block of one run, since the kernels lose speed with fewer */
enum { LEAST_LONG_TILES = 4 };

typedef struct {
    ead_attend_job job;
    size_t most_rows;   /* in a block */
    size_t most_joined; /* in a block of several runs */
    size_t n_query_rows, n_blocks, n_stored;
    size_t stored_in_task;
} division;

/* ---- Tasks ---- */

static void store_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const division *d = context;
    const size_t per_head = ead_div_up(d->n_stored, d->stored_in_task),
                 first = task % per_head * d->stored_in_task;
    for (size_t i = first; i < ead_min(d->n_stored, first + d->stored_in_task); i++)
        ead_store_position(&d->job, d->job.cpu->stored_rows[i], task / per_head);
}

/* Later rows see more, so they come first, and the short tasks fill the gaps at the end. */
static const ead_query_block *block_of(const division *d, size_t task) {
    return &d->job.cpu->blocks[d->n_blocks - 1 - task % d->n_blocks];
}

static void attend_task(void *context, size_t task, size_t thread) {
    const division *d = context;
    const ead_attend_job *a = &d->job;
    const ead_cpu_scratch *scratch = &a->cpu->scratch[thread];
    const ead_query_block *block = block_of(d, task), *next = block_of(d, task + 1);
    const size_t key_head = task / d->n_blocks, next_head = (task + 1) / d->n_blocks;
    float max[EAD_TASK_QUERIES], sum[EAD_TASK_QUERIES];
    const ead_tile_walk walk = {
        .first = block->first_tile,
        .end = block->last_tile + 1,
        .into = {.max = max, .sum = sum, .out = scratch->sums},
        .after = next_head < a->heads.n_key ? ead_tile_ahead(a, next, next->first_tile, next_head) : NULL,
    };
    for (size_t done = 0; done < a->group; done += EAD_TASK_QUERIES) {
        const ead_queries q = {
            .block = block,
            .first_head = key_head * a->group + done,
            .heads = ead_min(EAD_TASK_QUERIES, a->group - done),
        };
        for (size_t i = 0; i < ead_count_queries(q); i++)
            ead_start_query(a, q, i, walk.into);
        ead_walk_tiles(a, q, walk, scratch);
        for (size_t i = 0; i < ead_count_queries(q); i++)
            ead_deliver_query(a, q, i, walk.into);
    }
}

/* ---- Dividing the rows into blocks ---- */

/* Blocks grow only as far as leaves the threads enough tasks. */
static void choose_sizes(division *d) {
    const ead_attend_job *a = &d->job;
    const size_t threads = ead_pool_size(a->cpu->pool);
    const size_t fair_share =
        threads == 1 ? EAD_TILE : a->cpu->n_rows * a->heads.n_key / (EAD_TASKS_PER_THREAD * threads);
    const size_t fit = ead_max(1, EAD_TASK_QUERIES / a->group), least = ead_div_up(LEAST_QUERIES, a->group);
    d->most_rows = ead_min(fit, ead_max(fair_share, least));
    d->most_joined = ead_min(fit, fair_share);
    d->stored_in_task = ead_min(EAD_TILE, ead_round_up(ead_max(1, fair_share), EAD_PANEL));
}

static void open_block(division *d) {
    d->job.cpu->blocks[d->n_blocks++] =
        (ead_query_block){.rows = d->job.cpu->query_rows + d->n_query_rows, .first_tile = SIZE_MAX};
}

static ead_query_block *last_block(const division *d) {
    return &d->job.cpu->blocks[d->n_blocks - 1];
}

static void add_to_block(division *d, ead_query_row row) {
    const size_t position = d->job.cpu->places[row.in].position;
    ead_query_block *block = last_block(d);
    d->job.cpu->query_rows[d->n_query_rows++] = row;
    block->n_rows++;
    block->first_tile = ead_min(block->first_tile, ead_first_seen(&d->job, position) / EAD_TILE);
    block->last_tile = ead_max(block->last_tile, position / EAD_TILE);
}

/* If the operation narrows, the rows that the head does not want only store their keys and values. */
static size_t rows_that_only_store(const division *d, const ead_run *run) {
    return d->job.op->narrows ? run->n_rows - run->n_wanted : 0;
}

/* Then one task has all of the run's queries of a key head, so that task can store its keys and values too.
 */
static bool fits_one_task(const division *d, const ead_placed_run *placed) {
    return rows_that_only_store(d, placed->run) == 0 && placed->n_rows > 0 && placed->n_rows <= d->most_rows;
}

/* Whether the run shares pages with the one before it, in whose block there is room. */
static bool joins_last_block(const division *d, const ead_placed_run *placed) {
    if (placed == d->job.cpu->runs)
        return false;
    const ead_placed_run *before = placed - 1;
    return fits_one_task(d, placed) && fits_one_task(d, before) &&
           placed->run->slots[EAD_PAGED][0] == before->run->slots[EAD_PAGED][0] &&
           last_block(d)->n_rows + placed->n_rows <= d->most_joined;
}

static void add_run(division *d, const ead_placed_run *placed) {
    const bool has_keys = !d->job.op->attend.shares;
    const bool stores = has_keys && fits_one_task(d, placed), joins = joins_last_block(d, placed);
    for (size_t i = 0; has_keys && !stores && i < placed->n_rows; i++)
        d->job.cpu->stored_rows[d->n_stored++] = placed->first_row + i;

    const size_t skipped = rows_that_only_store(d, placed->run);
    const size_t first_in = placed->first_row + skipped;
    const size_t first_out = d->job.op->narrows ? placed->first_wanted : placed->first_row;
    for (size_t i = 0; i < placed->n_rows - skipped; i++) {
        if (!joins && i % d->most_rows == 0)
            open_block(d);
        add_to_block(d, (ead_query_row){.in = first_in + i, .out = first_out + i, .stores = stores});
    }
}

/* ---- Long blocks ---- */

static size_t count_tiles(const ead_query_block *block) {
    return block->last_tile + 1 - block->first_tile;
}

/* Whether one of its tasks would be over half of a thread's work, and its tiles can keep all threads busy. */
static bool is_long(const division *d, const ead_query_block *block, size_t n_blocks, size_t all_work) {
    const size_t threads = ead_pool_size(d->job.cpu->pool), n_key = d->job.heads.n_key,
                 tiles = count_tiles(block);
    if (threads == 1 || tiles < LEAST_LONG_TILES || !ead_can_divide_context(&d->job, block))
        return false;
    if (n_blocks == 1)
        return n_key % threads != 0;
    return 2 * threads * tiles * block->n_rows > all_work * n_key && tiles * n_key >= 2 * threads;
}

/* Leaves the other blocks. */
static void attend_long_blocks(division *d) {
    ead_query_block *blocks = d->job.cpu->blocks;
    const size_t count = d->n_blocks;
    size_t all_work = 0;
    for (size_t i = 0; i < count; i++)
        all_work += count_tiles(&blocks[i]) * blocks[i].n_rows;
    d->n_blocks = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_long(d, &blocks[i], count, all_work))
            ead_attend_long(&d->job, &blocks[i]);
        else
            blocks[d->n_blocks++] = blocks[i];
    }
}

ead_status ead_cpu_attend(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    const ead_heads heads = op->attend.heads;
    division d = {
        .job = {
            .cpu = cpu,
            .op = op,
            .heads = heads,
            .parts = cpu->cache[op->state] + (op->attend.shares ? op->source_offset : op->state_offset),
            .slot_bytes = cpu->base.outline->slot[op->state].own,
            .group = heads.n_query / heads.n_key,
        }};
    choose_sizes(&d);
    for (size_t i = 0; i < cpu->plan->n_runs; i++)
        add_run(&d, &cpu->runs[i]);
    ead_pool_run(cpu->pool, heads.n_key * ead_div_up(d.n_stored, d.stored_in_task), store_task, &d);
    attend_long_blocks(&d);
    ead_pool_run(cpu->pool, heads.n_key * d.n_blocks, attend_task, &d);
    return EAD_OK;
}
