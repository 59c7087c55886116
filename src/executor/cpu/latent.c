/* Latent attention on the CPU. A task takes some query heads of one row through the positions that it sees,
 * and then through its entries. */
#include "executor/cpu/latent.h"

#include <math.h>

enum { TASK_HEADS = 64 }; /* the most that share one transposition of a tile */

/* ---- Tiles and heads ---- */

typedef uint16_t eight_halves __attribute__((vector_size(16)));

/* Three perfect shuffles transpose eight rows of eight. */
static void transpose_block(uint16_t *out, size_t out_stride, const uint16_t *in, size_t in_stride) {
    eight_halves rows[8], next[8];
    EAD_UNROLLED
    for (size_t i = 0; i < 8; i++)
        memcpy(&rows[i], in + i * in_stride, sizeof rows[i]);
    EAD_UNROLLED
    for (size_t round = 0; round < 3; round++) {
        EAD_UNROLLED
        for (size_t i = 0; i < 4; i++) {
            next[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            next[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        EAD_UNROLLED
        for (size_t i = 0; i < 8; i++)
            rows[i] = next[i];
    }
    EAD_UNROLLED
    for (size_t i = 0; i < 8; i++)
        memcpy(out + i * out_stride, &rows[i], sizeof rows[i]);
}

void ead_transpose_halves(uint16_t *out, size_t stride, const uint16_t *rows, size_t count, size_t width) {
    for (size_t row = 0; row < count; row += 8)
        for (size_t column = 0; column < width; column += 8)
            transpose_block(out + column * stride + row, stride, rows + row * width + column, width);
}

void ead_rotate_end(const ead_kernels *kernels, float *head, size_t width, const ead_rope *rope,
                    const float *angles) {
    const size_t half = rope->width / 2;
    float *end = head + width - rope->width, apart[2 * EAD_MOST_PAIRS];
    assert(half > 0);
    if (!rope->neighbours) {
        kernels->rotate(end, end, angles, half);
        return;
    }
    for (size_t i = 0; i < half; i++) {
        apart[i] = end[2 * i];
        apart[half + i] = end[2 * i + 1];
    }
    kernels->rotate(apart, apart, angles, half);
    for (size_t i = 0; i < half; i++) {
        end[2 * i] = apart[i];
        end[2 * i + 1] = apart[half + i];
    }
}

static void fetch_head(const ead_cpu *cpu, const ead_heads *heads, float *out, const float *x,
                       const ead_norm *norm, size_t row) {
    memcpy(out, x, heads->width * sizeof *out);
    if (norm)
        ead_cpu_normalise(cpu, out, out, norm);
    ead_rotate_end(&cpu->kernels, out, heads->width, &heads->rotation->rope,
                   ead_row_angles(cpu, heads->rotation, row));
}

static void store_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const ead_op *op = context;
    const ead_attend_op *attend = &op->latent.attend;
    const ead_row_place *place = &cpu->places[row];
    float latent[EAD_MAX_LATENT_DIM];
    fetch_head(cpu, &attend->heads, latent, ead_cpu_row(cpu, op->second, row), attend->key_norm, row);
    uint16_t *page = ead_cpu_page(cpu, op->state, op->state_offset, place->run, place->position / EAD_TILE);
    cpu->kernels.narrow(page + place->position % EAD_TILE * attend->heads.width, latent, attend->heads.width);
}

/* ---- A task ---- */

typedef struct {
    const ead_cpu *cpu;
    const ead_op *op;
    size_t row, first_head, n_heads;
    float *queries, *sums;     /* [n_heads][width] */
    uint16_t *keys, *gathered; /* a tile, transposed; and one of entries */
    float max[TASK_HEADS], sum[TASK_HEADS];
} latent_task;

static size_t lay_out(latent_task *t, const ead_latent_op *op, void *memory) {
    const size_t width = op->attend.heads.width;
    ead_carver c = {memory, 0};
    EAD_CARVE(&c, t->queries, TASK_HEADS * width);
    EAD_CARVE(&c, t->sums, TASK_HEADS * width);
    EAD_CARVE(&c, t->keys, EAD_TILE * width);
    EAD_CARVE(&c, t->gathered, EAD_TILE * width);
    return c.used;
}

size_t ead_cpu_latent_bytes(const ead_latent_op *op) {
    return lay_out(&(latent_task){0}, op, NULL);
}

static void begin(latent_task *t) {
    const ead_attend_op *attend = &t->op->latent.attend;
    const size_t width = attend->heads.width;
    const float *queries = ead_cpu_row(t->cpu, t->op->in, t->row) + t->first_head * width;
    for (size_t i = 0; i < t->n_heads; i++) {
        fetch_head(t->cpu, &attend->heads, t->queries + i * width, queries + i * width, attend->query_norm,
                   t->row);
        t->max[i] = attend->sinks ? attend->sinks->values[t->first_head + i] : -INFINITY;
        t->sum[i] = attend->sinks ? 1 : 0;
    }
    memset(t->sums, 0, t->n_heads * width * sizeof *t->sums);
}

/* Takes the tile's rows from `first` to before `end`. */
static void fold_tile(latent_task *t, const uint16_t *tile, size_t first, size_t end, const void *next) {
    const ead_heads *heads = &t->op->latent.attend.heads;
    const size_t skipped = first / 8 * 8;
    ead_transpose_halves(t->keys + skipped, EAD_TILE, tile + skipped * heads->width, end - skipped,
                         heads->width);
    uint8_t firsts[TASK_HEADS], ends[TASK_HEADS];
    memset(firsts, (int)first, sizeof firsts);
    memset(ends, (int)end, sizeof ends);
    t->cpu->kernels.attend(&(ead_attention){
        .keys = t->keys,
        .values = tile,
        .next = next,
        .width = heads->width,
        .n_queries = t->n_heads,
        .scale = heads->scale,
        .queries = t->queries,
        .first = firsts,
        .end = ends,
        .max = t->max,
        .sum = t->sum,
        .out = t->sums,
    });
}

static void fold_positions(latent_task *t) {
    const ead_op *op = t->op;
    const ead_row_place *place = &t->cpu->places[t->row];
    const size_t window = op->latent.attend.heads.window, end = place->position + 1;
    const size_t first = window && end > window ? end - window : 0;
    for (size_t page = first / EAD_TILE, start = page * EAD_TILE; start < end; page++, start += EAD_TILE) {
        const uint16_t *tile = ead_cpu_page(t->cpu, op->state, op->state_offset, place->run, page);
        const void *next = start + EAD_TILE < end
                               ? ead_cpu_page(t->cpu, op->state, op->state_offset, place->run, page + 1)
                               : NULL;
        fold_tile(t, tile, ead_max(first, start) - start, ead_min(end - start, EAD_TILE), next);
    }
}

/* A selection that failed is NaN, which then reaches the result. */
static void fold_entries(latent_task *t) {
    const ead_latent_op *op = &t->op->latent;
    const ead_row_place *place = &t->cpu->places[t->row];
    const float *selected = op->n_selected ? ead_cpu_row(t->cpu, t->op->third, t->row) : NULL;
    const size_t width = op->entries.width, seen = ead_entries_seen(&op->entries, place);
    const size_t count = selected ? ead_min(seen, op->n_selected) : seen;
    if (selected && isnan(selected[0])) {
        for (size_t i = 0; i < t->n_heads; i++)
            t->sum[i] = NAN;
        return;
    }
    for (size_t first = 0; first < count; first += EAD_TILE) {
        const size_t n = ead_min(count - first, EAD_TILE);
        for (size_t i = 0; i < n; i++) {
            const size_t number = selected ? (size_t)selected[first + i] : first + i;
            memcpy(t->gathered + i * width, ead_source_entry(t->cpu, t->op, &op->entries, place->run, number),
                   width * sizeof *t->gathered);
        }
        fold_tile(t, t->gathered, 0, n, NULL);
    }
}

static void deliver(const latent_task *t) {
    const ead_latent_op *op = &t->op->latent;
    const ead_rotation *rotation = op->attend.heads.rotation;
    const float *angles = ead_row_angles(t->cpu, rotation, t->row);
    float backwards[2 * EAD_MOST_PAIRS];
    for (size_t i = 0; i < rotation->rope.width; i++)
        backwards[i] = i < rotation->rope.width / 2 ? angles[i] : -angles[i];
    for (size_t i = 0; i < t->n_heads; i++) {
        float *out = ead_cpu_row(t->cpu, t->op->out, t->row) + (t->first_head + i) * op->value_width;
        t->cpu->kernels.divide(out, t->sums + i * op->attend.heads.width, t->sum[i], op->value_width);
        if (op->rotates_back)
            ead_rotate_end(&t->cpu->kernels, out, op->value_width, &rotation->rope, backwards);
    }
}

typedef struct {
    const ead_cpu *cpu;
    const ead_op *op;
    size_t shares; /* among which a row's heads are divided */
} latent_job;

static void attend_task(void *context, size_t task, size_t thread) {
    const latent_job *job = context;
    const ead_latent_op *op = &job->op->latent;
    const size_t share = task % job->shares, n_query = op->attend.heads.n_query;
    latent_task t = {.cpu = job->cpu,
                     .op = job->op,
                     .row = task / job->shares,
                     .first_head = share * n_query / job->shares};
    t.n_heads = (share + 1) * n_query / job->shares - t.first_head;
    lay_out(&t, op, ead_cpu_own(&job->cpu->scratch[thread]));
    begin(&t);
    fold_positions(&t);
    if (op->entries.ratio)
        fold_entries(&t);
    deliver(&t);
}

ead_status ead_cpu_attend_latent(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    const size_t n_query = op->latent.attend.heads.n_query;
    const size_t for_threads = ead_min(n_query, ead_pool_size(cpu->pool) / cpu->n_rows);
    latent_job job = {.cpu = cpu, .op = op, .shares = ead_max(ead_div_up(n_query, TASK_HEADS), for_threads)};
    ead_cpu_for_rows(cpu, cpu->n_rows, store_row, op);
    ead_pool_run(cpu->pool, cpu->n_rows * job.shares, attend_task, &job);
    return EAD_OK;
}
