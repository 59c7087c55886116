/* Attention on the CPU. A task takes one key head for a block of rows, with all the query heads that share
 * it, and folds the pages in order. */
#include <math.h>

#include "executor/cpu.h"

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    size_t width; /* of a head */
    size_t group; /* query heads for each key head */
    size_t n_blocks, n_stored;
} attention;

static uint16_t *keys_of(const attention *a, uint32_t page, size_t key_head) {
    const ead_config *c = &a->cpu->model->config;
    const size_t tile = (page * c->n_layers + a->op->attend.layer) * c->n_kv_heads + key_head;
    return a->cpu->cache + tile * 2 * EAD_TILE * a->width;
}

/* Reads a query or key head, counted along the row, and normalises and rotates it. */
static void fetch_head(const attention *a, float *out, size_t row, size_t head, const ead_norm *norm) {
    const ead_cpu *cpu = a->cpu;
    const float *x = ead_cpu_row(cpu, a->op->in, row) + head * a->width;
    if (norm) {
        cpu->kernels.rms_norm(out, x, norm->weight, a->width, cpu->model->config.epsilon);
        x = out;
    }
    if (a->op->attend.rope >= 0)
        cpu->kernels.rotate(out, x, cpu->turns[a->op->attend.rope] + row * a->width, a->width / 2);
    else if (x != out)
        memcpy(out, x, a->width * sizeof *out);
}

static void store(const attention *a, size_t row, size_t key_head) {
    const ead_cpu *cpu = a->cpu;
    const ead_config *c = &cpu->model->config;
    const ead_row_place *place = &cpu->places[row];
    const size_t slot = place->position % EAD_TILE, width = a->width;
    uint16_t *keys = keys_of(a, place->pages[place->position / EAD_TILE], key_head);

    float key[EAD_MAX_HEAD_DIM];
    uint16_t halves[EAD_MAX_HEAD_DIM];
    fetch_head(a, key, row, c->n_heads + key_head, a->op->attend.key_norm);
    cpu->kernels.narrow(halves, key, width);
    for (size_t d = 0; d < width; d++)
        keys[d * EAD_TILE + slot] = halves[d];
    const float *value = ead_cpu_row(cpu, a->op->in, row) + (c->n_heads + c->n_kv_heads + key_head) * width;
    cpu->kernels.narrow(keys + (EAD_TILE + slot) * width, value, width);
}

static void store_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const attention *a = context;
    const size_t per_head = ead_div_up(a->n_stored, EAD_TILE), first = task % per_head * EAD_TILE;
    for (size_t i = first; i < ead_min(a->n_stored, first + EAD_TILE); i++)
        store(a, a->cpu->stored_rows[i], task / per_head);
}

static size_t first_seen(const attention *a, size_t position) {
    const size_t window = a->op->attend.window;
    return window && position >= window ? position + 1 - window : 0;
}

/* Attends with `heads` query heads from `first_head`, for each row of the block. */
static void attend_block(const attention *a, const ead_query_block *b, size_t first_head, size_t heads,
                         const ead_cpu_scratch *scratch) {
    const ead_cpu *cpu = a->cpu;
    const size_t width = a->width, n = b->n_rows * heads, key_head = first_head / a->group;
    float max[EAD_TASK_QUERIES], sum[EAD_TASK_QUERIES];
    for (size_t i = 0; i < n; i++) {
        fetch_head(a, scratch->queries + i * width, b->in_row + i / heads, first_head + i % heads,
                   a->op->attend.query_norm);
        max[i] = -INFINITY;
        sum[i] = 0;
    }
    memset(scratch->sums, 0, n * width * sizeof *scratch->sums);

    const size_t last_page = (b->position + b->n_rows - 1) / EAD_TILE;
    for (size_t page = first_seen(a, b->position) / EAD_TILE; page <= last_page; page++) {
        /* The rows that see any of a page are consecutive. */
        const size_t start = page * EAD_TILE;
        uint8_t first[EAD_TASK_QUERIES], end[EAD_TASK_QUERIES];
        size_t skipped = 0, count = 0;
        for (size_t position = b->position; position < b->position + b->n_rows; position++) {
            const size_t from = ead_max(first_seen(a, position), start),
                         to = ead_min(position + 1, start + EAD_TILE);
            skipped += position < start ? heads : 0;
            for (size_t h = 0; from < to && h < heads; h++, count++) {
                first[count] = (uint8_t)(from - start);
                end[count] = (uint8_t)(to - start);
            }
        }
        const uint16_t *keys = keys_of(a, b->run->pages[page], key_head);
        cpu->kernels.attend(&(ead_attention){
            .keys = keys,
            .values = keys + EAD_TILE * width,
            .next = page < last_page ? keys_of(a, b->run->pages[page + 1], key_head) : NULL,
            .width = width,
            .n_queries = count,
            .scale = cpu->model->config.attention_scale,
            .queries = scratch->queries + skipped * width,
            .first = first,
            .end = end,
            .max = max + skipped,
            .sum = sum + skipped,
            .out = scratch->sums + skipped * width,
        });
    }
    for (size_t i = 0; i < n; i++)
        cpu->kernels.divide(ead_cpu_row(cpu, a->op->out, b->out_row + i / heads) +
                                (first_head + i % heads) * width,
                            scratch->sums + i * width, sum[i], width);
}

static void attend_task(void *context, size_t task, size_t thread) {
    const attention *a = context;
    const ead_query_block *block = &a->cpu->blocks[task % a->n_blocks];
    const size_t key_head = task / a->n_blocks;
    for (size_t i = 0; block->stores && i < block->n_rows; i++)
        store(a, block->in_row + i, key_head);
    for (size_t at = 0; at < a->group; at += EAD_TASK_QUERIES)
        attend_block(a, block, key_head * a->group + at, ead_min(EAD_TASK_QUERIES, a->group - at),
                     &a->cpu->scratch[thread]);
}

/* Cuts the rows that attend into blocks, and returns their number. */
static size_t divide_rows(attention *a) {
    ead_cpu *cpu = a->cpu;
    const size_t most = ead_max(1, EAD_TASK_QUERIES / a->group);
    size_t in_row = 0, out_row = 0;
    for (const ead_run *run = cpu->plan->runs; run < cpu->plan->runs + cpu->plan->n_runs; run++) {
        const size_t skipped = a->op->attend.last ? run->n_rows - run->n_wanted : 0;
        const bool whole = skipped == 0 && run->n_rows <= most;
        for (size_t i = 0; !whole && i < run->n_rows; i++)
            cpu->stored_rows[a->n_stored++] = in_row + i;
        for (size_t at = skipped; at < run->n_rows; at += most) {
            const size_t count = ead_min(most, run->n_rows - at);
            cpu->blocks[a->n_blocks++] =
                (ead_query_block){run, run->position + at, count, in_row + at, out_row, whole};
            out_row += count;
        }
        in_row += run->n_rows;
    }
    return out_row;
}

void ead_cpu_attend(ead_cpu *cpu, const ead_op *op) {
    const ead_config *c = &cpu->model->config;
    attention a = {.cpu = cpu, .op = op, .width = c->head_dim, .group = c->n_heads / c->n_kv_heads};
    cpu->n_rows = divide_rows(&a);
    ead_pool_run(cpu->pool, c->n_kv_heads * ead_div_up(a.n_stored, EAD_TILE), store_task, &a);
    ead_pool_run(cpu->pool, c->n_kv_heads * a.n_blocks, attend_task, &a);

    /* The stream closes up as attention's result did. */
    for (const ead_query_block *b = cpu->blocks; b < cpu->blocks + a.n_blocks; b++)
        if (b->in_row != b->out_row)
            memmove(ead_cpu_row(cpu, EAD_STREAM, b->out_row), ead_cpu_row(cpu, EAD_STREAM, b->in_row),
                    b->n_rows * cpu->strides[EAD_STREAM] * sizeof(float));
}
