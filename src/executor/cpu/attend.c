/* Attention on the CPU. A task takes one key head for a block of rows, with all the query heads that share
 * it, and folds the pages in order. A page that several of the rows see is read once for them all, whether
 * they are positions of one sequence or samples of one prompt. Where that would leave threads without a task,
 * the query heads are shared out too. */
#include <math.h>

#include "executor/cpu/cpu.h"
#include "kernels/math.h"

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    ead_heads heads;
    uint8_t *parts; /* the operation's part of the first slot of its kind */
    size_t slot_bytes;
    size_t group;       /* query heads for each key head */
    size_t shares;      /* tasks among which they are divided */
    size_t most_rows;   /* in a block */
    size_t most_joined; /* in a block of several runs */
    size_t n_query_rows, n_blocks, n_stored;
} attention;

/* ---- Keys and values ---- */

static uint16_t *keys_of(const attention *a, uint32_t page, size_t key_head) {
    uint16_t *part = (uint16_t *)(a->parts + page * a->slot_bytes);
    return part + key_head * 2 * EAD_TILE * a->heads.width;
}

/* Reads a query or key head, counted along the row, and normalises and rotates it. */
static void fetch_head(const attention *a, float *out, size_t row, size_t head, const ead_norm *norm) {
    const ead_cpu *cpu = a->cpu;
    const ead_rotation *rotation = a->heads.rotation;
    const size_t rotated = rotation ? rotation->rope.width : 0;
    const float *x = ead_cpu_row(cpu, a->op->in, row) + head * a->heads.width;
    if (norm) {
        ead_cpu_normalise(cpu, out, x, norm);
        x = out;
    }
    if (rotation)
        cpu->kernels.rotate(out, x, cpu->cos_sin[rotation->index] + row * rotated, rotated / 2);
    if (x != out && rotated < a->heads.width)
        memcpy(out + rotated, x + rotated, (a->heads.width - rotated) * sizeof *out);
}

static void fetch_query(const attention *a, float *out, size_t row, size_t head) {
    fetch_head(a, out, row, a->heads.gated ? 2 * head : head, a->op->attend.query_norm);
    const ead_query_growth growth = a->heads.growth;
    if (!growth.period)
        return;
    const size_t periods = a->cpu->places[row].position / growth.period;
    const float gain = 1 + growth.rate * ead_log((float)(1 + periods));
    for (size_t d = 0; d < a->heads.width; d++)
        out[d] *= gain;
}

static void store(const attention *a, size_t row, size_t key_head) {
    const ead_cpu *cpu = a->cpu;
    const ead_heads *heads = &a->heads;
    const ead_row_place *place = &cpu->places[row];
    const size_t slot = place->position % EAD_TILE, width = heads->width;
    uint16_t *keys = keys_of(a, place->run->slots[a->op->state][place->position / EAD_TILE], key_head);

    float key[EAD_MAX_HEAD_DIM];
    uint16_t halves[EAD_MAX_HEAD_DIM];
    fetch_head(a, key, row, ead_query_heads(heads) + key_head, a->op->attend.key_norm);
    cpu->kernels.narrow(halves, key, width);
    for (size_t d = 0; d < width; d++)
        keys[d * EAD_TILE + slot] = halves[d];
    const float *value = ead_cpu_row(cpu, a->op->in, row) +
                         (ead_query_heads(heads) + ead_value_heads(heads) + key_head) * width;
    if (a->op->attend.value_norm) {
        ead_cpu_normalise(cpu, key, value, a->op->attend.value_norm);
        value = key;
    }
    cpu->kernels.narrow(keys + (EAD_TILE + slot) * width, value, width);
}

static void store_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const attention *a = context;
    const size_t per_head = ead_div_up(a->n_stored, EAD_TILE), first = task % per_head * EAD_TILE;
    for (size_t i = first; i < ead_min(a->n_stored, first + EAD_TILE); i++)
        store(a, a->cpu->stored_rows[i], task / per_head);
}

/* ---- A block's walk over its pages ---- */

static size_t first_seen(const attention *a, size_t position) {
    const size_t window = a->heads.window;
    return window && position >= window ? position + 1 - window : a->heads.skips_first;
}

static const ead_row_place *place_of(const attention *a, const ead_query_row *row) {
    return &a->cpu->places[row->in];
}

static bool sees(const attention *a, const ead_query_row *row, size_t tile) {
    const size_t position = place_of(a, row)->position;
    return tile >= first_seen(a, position) / EAD_TILE && tile <= position / EAD_TILE;
}

static uint32_t page_of(const attention *a, const ead_query_row *row, size_t tile) {
    return place_of(a, row)->run->slots[a->op->state][tile];
}

/* Neighbouring rows of a block, from `first` to `end`, that see one tile and have it in the same page. */
typedef struct {
    size_t tile, first, end;
    uint32_t page;
} visit;

static bool has_rows(visit v) {
    return v.first < v.end;
}

/* The first visit of this tile among the rows from `first` on. It has no rows if none of them sees the tile.
 */
static visit visit_tile(const attention *a, const ead_query_block *b, size_t tile, size_t first) {
    while (first < b->n_rows && !sees(a, &b->rows[first], tile))
        first++;
    if (first == b->n_rows)
        return (visit){0};
    const uint32_t page = page_of(a, &b->rows[first], tile);
    size_t end = first + 1;
    while (end < b->n_rows && sees(a, &b->rows[end], tile) && page_of(a, &b->rows[end], tile) == page)
        end++;
    return (visit){.tile = tile, .first = first, .end = end, .page = page};
}

static visit first_visit(const attention *a, const ead_query_block *b) {
    return visit_tile(a, b, b->first_tile, 0);
}

/* Visits go tile by tile, so each row meets its tiles in order. The one after the last has no rows. */
static visit next_visit(const attention *a, const ead_query_block *b, visit last) {
    visit next = visit_tile(a, b, last.tile, last.end);
    for (size_t tile = last.tile + 1; !has_rows(next) && tile <= b->last_tile; tile++)
        next = visit_tile(a, b, tile, 0);
    return next;
}

/* ---- Tasks ---- */

/* May change the sums. */
static void deliver_head(const attention *a, const ead_query_row *row, size_t head, float *sums,
                         float total) {
    const ead_cpu *cpu = a->cpu;
    const size_t width = a->heads.width;
    float *out = ead_cpu_row(cpu, a->op->out, row->out) + head * width;
    cpu->kernels.divide(a->heads.gated ? sums : out, sums, total, width);
    if (!a->heads.gated)
        return;
    memcpy(out, ead_cpu_row(cpu, a->op->in, row->in) + (2 * head + 1) * width, width * sizeof *out);
    cpu->kernels.activate(out, sums, width, EAD_SIGMOID);
}

/* Attends with `heads` query heads from `first_head`, for each row of the block. `after` is the tile that the
 * thread is likely to need next, or NULL. */
static void attend_block(const attention *a, const ead_query_block *b, size_t first_head, size_t heads,
                         const void *after, const ead_cpu_scratch *scratch) {
    const ead_cpu *cpu = a->cpu;
    const size_t width = a->heads.width, n = b->n_rows * heads, key_head = first_head / a->group;
    const ead_vector *sinks = a->op->attend.sinks;
    float max[EAD_TASK_QUERIES], sum[EAD_TASK_QUERIES];
    for (size_t i = 0; i < n; i++) {
        fetch_query(a, scratch->queries + i * width, b->rows[i / heads].in, first_head + i % heads);
        max[i] = sinks ? sinks->values[first_head + i % heads] : -INFINITY;
        sum[i] = sinks ? 1 : 0;
    }
    memset(scratch->sums, 0, n * width * sizeof *scratch->sums);

    for (visit v = first_visit(a, b), next; has_rows(v); v = next) {
        next = next_visit(a, b, v);
        const size_t start = v.tile * EAD_TILE, skipped = v.first * heads;
        uint8_t first[EAD_TASK_QUERIES], end[EAD_TASK_QUERIES];
        size_t count = 0;
        for (const ead_query_row *row = b->rows + v.first; row < b->rows + v.end; row++) {
            const size_t position = place_of(a, row)->position;
            if (row->stores && position / EAD_TILE == v.tile && first_head % a->group == 0)
                store(a, row->in, key_head); /* not earlier, since only now has its page been fetched */
            for (size_t h = 0; h < heads; h++, count++) {
                first[count] = (uint8_t)(ead_max(first_seen(a, position), start) - start);
                end[count] = (uint8_t)ead_min(position + 1 - start, EAD_TILE);
            }
        }
        const uint16_t *keys = keys_of(a, v.page, key_head);
        cpu->kernels.attend(&(ead_attention){
            .keys = keys,
            .values = keys + EAD_TILE * width,
            .next = has_rows(next) ? keys_of(a, next.page, key_head) : after,
            .width = width,
            .n_queries = count,
            .scale = a->heads.scale,
            .queries = scratch->queries + skipped * width,
            .first = first,
            .end = end,
            .max = max + skipped,
            .sum = sum + skipped,
            .out = scratch->sums + skipped * width,
        });
    }
    for (size_t i = 0; i < n; i++)
        deliver_head(a, &b->rows[i / heads], first_head + i % heads, scratch->sums + i * width, sum[i]);
}

/* NULL past the last task. */
static const void *first_tile(const attention *a, size_t task) {
    const size_t key_head = task / a->n_blocks / a->shares;
    if (key_head == a->heads.n_key)
        return NULL;
    return keys_of(a, first_visit(a, &a->cpu->blocks[task % a->n_blocks]).page, key_head);
}

static void attend_task(void *context, size_t task, size_t thread) {
    const attention *a = context;
    const ead_query_block *block = &a->cpu->blocks[task % a->n_blocks];
    const size_t share = task / a->n_blocks, end = (share + 1) * a->group / a->shares;
    for (size_t head = share * a->group / a->shares; head < end; head += EAD_TASK_QUERIES)
        attend_block(a, block, head, ead_min(EAD_TASK_QUERIES, end - head), first_tile(a, task + 1),
                     &a->cpu->scratch[thread]);
}

/* ---- Dividing the rows into blocks ---- */

/* Runs join up only as far as leaves the threads enough tasks. */
static void choose_sizes(attention *a) {
    const ead_cpu *cpu = a->cpu;
    const size_t threads = ead_pool_size(cpu->pool);
    a->group = a->heads.n_query / a->heads.n_key;
    a->most_rows = ead_max(1, EAD_TASK_QUERIES / a->group);
    const size_t fair_share = cpu->n_rows * a->heads.n_key / (EAD_TASKS_PER_THREAD * threads);
    a->most_joined = threads == 1 ? a->most_rows : ead_min(a->most_rows, fair_share);
    const size_t blocks = ead_max(cpu->plan->n_runs, ead_div_up(cpu->n_rows, a->most_rows));
    a->shares = ead_max(1, ead_min(a->group, threads / (blocks * a->heads.n_key)));
}

static void open_block(attention *a) {
    a->cpu->blocks[a->n_blocks++] =
        (ead_query_block){.rows = a->cpu->query_rows + a->n_query_rows, .first_tile = SIZE_MAX};
}

static ead_query_block *last_block(const attention *a) {
    return &a->cpu->blocks[a->n_blocks - 1];
}

static void add_to_block(attention *a, ead_query_row row) {
    const size_t position = place_of(a, &row)->position;
    ead_query_block *block = last_block(a);
    a->cpu->query_rows[a->n_query_rows++] = row;
    block->n_rows++;
    block->first_tile = ead_min(block->first_tile, first_seen(a, position) / EAD_TILE);
    block->last_tile = ead_max(block->last_tile, position / EAD_TILE);
}

/* If the operation narrows, the rows that the head does not want only store their keys and values. */
static size_t rows_that_only_store(const attention *a, const ead_run *run) {
    return a->op->narrows ? run->n_rows - run->n_wanted : 0;
}

/* Then one task has all of the run's queries of a key head, so that task can store its keys and values too.
 */
static bool fits_one_task(const attention *a, const ead_placed_run *placed) {
    return rows_that_only_store(a, placed->run) == 0 && placed->n_rows > 0 &&
           placed->n_rows <= a->most_rows && a->shares == 1;
}

/* Whether the run shares pages with the one before it, in whose block there is room. */
static bool joins_last_block(const attention *a, const ead_placed_run *placed) {
    if (placed == a->cpu->runs)
        return false;
    const ead_placed_run *before = placed - 1;
    return fits_one_task(a, placed) && fits_one_task(a, before) &&
           placed->run->slots[EAD_PAGED][0] == before->run->slots[EAD_PAGED][0] &&
           last_block(a)->n_rows + placed->n_rows <= a->most_joined;
}

static void add_run(attention *a, const ead_placed_run *placed) {
    const bool has_keys = !a->op->attend.shares;
    const bool stores = has_keys && fits_one_task(a, placed), joins = joins_last_block(a, placed);
    for (size_t i = 0; has_keys && !stores && i < placed->n_rows; i++)
        a->cpu->stored_rows[a->n_stored++] = placed->first_row + i;

    const size_t skipped = rows_that_only_store(a, placed->run);
    const size_t first_in = placed->first_row + skipped;
    const size_t first_out = a->op->narrows ? placed->first_wanted : placed->first_row;
    for (size_t i = 0; i < placed->n_rows - skipped; i++) {
        if (!joins && i % a->most_rows == 0)
            open_block(a);
        add_to_block(a, (ead_query_row){.in = first_in + i, .out = first_out + i, .stores = stores});
    }
}

ead_status ead_cpu_attend(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    attention a = {
        .cpu = cpu,
        .op = op,
        .heads = op->attend.heads,
        .parts = cpu->cache[op->state] + (op->attend.shares ? op->source_offset : op->state_offset),
        .slot_bytes = cpu->base.outline->slot[op->state].own,
    };
    choose_sizes(&a);
    for (size_t i = 0; i < cpu->plan->n_runs; i++)
        add_run(&a, &cpu->runs[i]);
    ead_pool_run(cpu->pool, a.heads.n_key * ead_div_up(a.n_stored, EAD_TILE), store_task, &a);
    ead_pool_run(cpu->pool, a.heads.n_key * a.shares * a.n_blocks, attend_task, &a);
    return EAD_OK;
}
