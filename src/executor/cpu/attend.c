/* Attention on the CPU. A task takes one key head for a block of rows, with all the query heads that share
 * it, and folds the pages in order. A page that several of the rows see is read once for them all, whether
 * they are positions of one sequence or samples of one prompt. Where that would leave threads without a task,
 * the query heads are shared out too. */
#include <math.h>

#include "executor/cpu/cpu.h"

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    size_t width;  /* of a head */
    size_t group;  /* query heads for each key head */
    size_t shares; /* tasks among which they are divided */
    size_t n_blocks, n_stored;
} attention;

static uint16_t *keys_of(const attention *a, uint32_t page, size_t key_head) {
    const ead_config *c = &a->cpu->model->config;
    const size_t tile = (page * a->cpu->model->own.count + a->op->attend.layer) * c->n_kv_heads + key_head;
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

static const ead_row_place *place_of(const attention *a, const ead_query_row *row) {
    return &a->cpu->places[row->in];
}

static bool sees(const attention *a, const ead_query_row *row, size_t index) {
    const size_t position = place_of(a, row)->position;
    return index >= first_seen(a, position) / EAD_TILE && index <= position / EAD_TILE;
}

/* Neighbouring rows of a block that see one page, the `index`th of each. */
typedef struct {
    size_t index, first, end;
    uint32_t page;
} visit;

/* The visits go by index, so each row meets its pages in order. The one after the last has no rows. */
static visit next_visit(const attention *a, const ead_query_block *b, visit v) {
    for (bool later = true; later; v.index++, v.end = 0) {
        later = v.end > 0;
        for (v.first = v.end; v.first < b->n_rows && !sees(a, &b->rows[v.first], v.index); v.first++)
            later |= place_of(a, &b->rows[v.first])->position / EAD_TILE > v.index;
        if (v.first == b->n_rows)
            continue;
        v.page = place_of(a, &b->rows[v.first])->pages[v.index];
        for (v.end = v.first + 1; v.end < b->n_rows && sees(a, &b->rows[v.end], v.index) &&
                                  place_of(a, &b->rows[v.end])->pages[v.index] == v.page;)
            v.end++;
        return v;
    }
    return (visit){0};
}

static visit first_visit(const attention *a, const ead_query_block *b) {
    size_t earliest = SIZE_MAX;
    for (size_t r = 0; r < b->n_rows; r++)
        earliest = ead_min(earliest, first_seen(a, place_of(a, &b->rows[r])->position));
    return next_visit(a, b, (visit){.index = earliest / EAD_TILE});
}

/* Attends with `heads` query heads from `first_head`, for each row of the block. `after` is the tile that the
 * thread is likely to need next, or NULL. */
static void attend_block(const attention *a, const ead_query_block *b, size_t first_head, size_t heads,
                         const void *after, const ead_cpu_scratch *scratch) {
    const ead_cpu *cpu = a->cpu;
    const size_t width = a->width, n = b->n_rows * heads, key_head = first_head / a->group;
    float max[EAD_TASK_QUERIES], sum[EAD_TASK_QUERIES];
    for (size_t i = 0; i < n; i++) {
        fetch_head(a, scratch->queries + i * width, b->rows[i / heads].in, first_head + i % heads,
                   a->op->attend.query_norm);
        max[i] = -INFINITY;
        sum[i] = 0;
    }
    memset(scratch->sums, 0, n * width * sizeof *scratch->sums);

    for (visit v = first_visit(a, b), next; v.first < v.end; v = next) {
        next = next_visit(a, b, v);
        const size_t start = v.index * EAD_TILE, skipped = v.first * heads;
        uint8_t first[EAD_TASK_QUERIES], end[EAD_TASK_QUERIES];
        size_t count = 0;
        for (const ead_query_row *row = b->rows + v.first; row < b->rows + v.end; row++) {
            const size_t position = place_of(a, row)->position;
            if (row->stores && position / EAD_TILE == v.index && first_head % a->group == 0)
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
            .next = next.first < next.end ? keys_of(a, next.page, key_head) : after,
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
        cpu->kernels.divide(ead_cpu_row(cpu, a->op->out, b->rows[i / heads].out) +
                                (first_head + i % heads) * width,
                            scratch->sums + i * width, sum[i], width);
}

/* NULL past the last task. */
static const void *first_tile(const attention *a, size_t task) {
    const size_t key_head = task / a->n_blocks / a->shares;
    if (key_head == a->cpu->model->config.n_kv_heads)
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

/* Cuts the rows that attend into blocks, and returns their number. Runs join up only as far as leaves the
 * threads enough tasks. */
static size_t divide_rows(attention *a) {
    ead_cpu *cpu = a->cpu;
    const size_t threads = ead_pool_size(cpu->pool), most = ead_max(1, EAD_TASK_QUERIES / a->group);
    const size_t fair_share = cpu->n_rows * cpu->model->config.n_kv_heads / (EAD_TASKS_PER_THREAD * threads);
    const size_t most_joined = threads == 1 ? most : ead_min(most, fair_share);
    const size_t blocks = ead_max(cpu->plan->n_runs, ead_div_up(cpu->n_rows, most));
    a->shares = ead_max(1, ead_min(a->group, threads / (blocks * cpu->model->config.n_kv_heads)));
    ead_query_row *rows = cpu->query_rows;
    ead_query_block *open = NULL; /* the last block, if it is of whole runs */
    for (const ead_placed_run *p = cpu->runs; p < cpu->runs + cpu->plan->n_runs; p++) {
        const ead_run *run = p->run;
        const size_t skipped = a->op->attend.last ? run->n_rows - run->n_wanted : 0;
        const size_t first_out = a->op->attend.last ? p->first_wanted : p->first_row;
        const bool whole = skipped == 0 && run->n_rows <= most && a->shares == 1;
        for (size_t i = 0; !whole && i < run->n_rows; i++)
            cpu->stored_rows[a->n_stored++] = p->first_row + i;
        if (!whole || !open || open->n_rows + run->n_rows > most_joined ||
            p[-1].run->pages[0] != run->pages[0])
            open = NULL;
        for (size_t i = skipped; i < run->n_rows; i++, open->n_rows++) {
            if (!open || open->n_rows == most)
                *(open = &cpu->blocks[a->n_blocks++]) = (ead_query_block){rows, 0};
            *rows++ = (ead_query_row){p->first_row + i, first_out + i - skipped, whole};
        }
        open = whole ? open : NULL;
    }
    return (size_t)(rows - cpu->query_rows);
}

/* Leaves only the wanted rows in the stream, as they are in attention's result. */
static void close_up_stream(const ead_cpu *cpu) {
    size_t end = 0, kept = 0;
    for (const ead_run *run = cpu->plan->runs; run < cpu->plan->runs + cpu->plan->n_runs; run++) {
        end += run->n_rows;
        if (kept + run->n_wanted < end)
            memmove(ead_cpu_row(cpu, EAD_STREAM, kept), ead_cpu_row(cpu, EAD_STREAM, end - run->n_wanted),
                    run->n_wanted * cpu->strides[EAD_STREAM] * sizeof(float));
        kept += run->n_wanted;
    }
}

void ead_cpu_attend(ead_cpu *cpu, const ead_op *op) {
    const ead_config *c = &cpu->model->config;
    attention a = {.cpu = cpu, .op = op, .width = c->head_dim, .group = c->n_heads / c->n_kv_heads};
    cpu->n_rows = divide_rows(&a);
    ead_pool_run(cpu->pool, c->n_kv_heads * ead_div_up(a.n_stored, EAD_TILE), store_task, &a);
    ead_pool_run(cpu->pool, c->n_kv_heads * a.shares * a.n_blocks, attend_task, &a);
    if (op->attend.last)
        close_up_stream(cpu);
}
