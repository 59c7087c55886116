/* An encoder's attention, in which a row sees all of its run. It keeps no state, so keys and values stay in
 * float32. A task lays out one head's of one run as the panels of two matrices, and both halves of attention
 * are then ordinary products. */
#include "executor/cpu/cpu.h"

/* Offsets into a thread's scratch, in floats. */
typedef struct {
    size_t keys, values, input, scores, sums, end;
} scratch_layout;

static scratch_layout lay_out(size_t n_rows, size_t width) {
    const size_t rows = ead_round_up(n_rows, EAD_BLOCK), cols = ead_round_up(width, EAD_BLOCK);
    scratch_layout at = {.values = rows * cols};
    at.input = at.values + rows * cols;
    at.scores = at.input + EAD_TASK_QUERIES * ead_max(rows, cols);
    at.sums = at.scores + EAD_TASK_QUERIES * rows;
    at.end = at.sums + EAD_TASK_QUERIES * cols;
    return at;
}

size_t ead_cpu_both_ways_floats(const ead_heads *heads, size_t longest_run) {
    return lay_out(longest_run, heads->width).end;
}

typedef struct {
    const ead_cpu *cpu;
    const ead_op *op;
    size_t first_row, n_rows, head;
    ead_matrix keys;   /* a row for each position */
    ead_matrix values; /* a column for each position */
    float *input, *scores, *sums;
} head_task;

/* `part` is 0 for the query, 1 for the key and 2 for the value. */
static const float *head_of(const head_task *t, size_t row, size_t part) {
    const ead_heads *heads = &t->op->attend.heads;
    return ead_cpu_row(t->cpu, t->op->in, t->first_row + row) +
           (part * heads->n_query + t->head) * heads->width;
}

static void fill_panels(const head_task *t) {
    memset(t->keys.panels, 0, ead_matrix_bytes(&t->keys));
    memset(t->values.panels, 0, ead_matrix_bytes(&t->values));
    for (size_t row = 0; row < t->n_rows; row++) {
        const float *key = head_of(t, row, 1), *value = head_of(t, row, 2);
        float *lane = (float *)ead_matrix_panel(&t->keys, row) + row % EAD_PANEL;
        for (size_t d = 0; d < t->keys.cols; d++)
            lane[d * EAD_PANEL] = key[d];
        for (size_t d = 0; d < t->values.rows; d += EAD_PANEL)
            memcpy(ead_matrix_panel(&t->values, d) + row * EAD_PLANE, value + d, EAD_PLANE);
    }
}

/* Of the prepared input. Returns the stride of `out`. */
static size_t multiply(const head_task *t, const ead_matrix *matrix, size_t rows, float *out) {
    const size_t stride = ead_round_up(matrix->rows, EAD_PANEL);
    t->cpu->kernels.product(&(ead_product){
        .type = EAD_F32,
        .panels = matrix->panels,
        .n_panels = stride / EAD_PANEL,
        .cols = matrix->cols,
        .input = t->input,
        .rows = rows,
        .out = out,
        .stride = stride,
        .reading = t->cpu->kernels.reading,
    });
    return stride;
}

static void attend_queries(const head_task *t, size_t first, size_t count) {
    const ead_kernels *k = &t->cpu->kernels;
    const size_t width = t->keys.cols, n = t->n_rows;
    for (size_t i = 0; i < count; i++)
        k->prepare(t->input, EAD_F32, count, i, head_of(t, first + i, 0), width);
    const size_t stride = multiply(t, &t->keys, count, t->scores);
    float totals[EAD_TASK_QUERIES];
    for (size_t i = 0; i < count; i++) {
        float *scores = t->scores + i * stride;
        k->soft_cap(scores, stride, t->op->attend.heads.scale, 0);
        totals[i] = k->exp_sum(scores, scores, n, k->max(scores, n));
        k->prepare(t->input, EAD_F32, count, i, scores, n);
    }
    multiply(t, &t->values, count, t->sums);
    for (size_t i = 0; i < count; i++) {
        float *out = ead_cpu_row(t->cpu, t->op->out, t->first_row + first + i) + t->head * width;
        k->divide(out, t->sums + i * width, totals[i], width);
    }
}

typedef struct {
    const ead_cpu *cpu;
    const ead_op *op;
} attention_job;

static void attend_task(void *context, size_t task, size_t thread) {
    const attention_job *job = context;
    const ead_heads *heads = &job->op->attend.heads;
    const ead_placed_run *placed = &job->cpu->runs[task / heads->n_query];
    const size_t n = placed->run->n_rows;
    const scratch_layout at = lay_out(n, heads->width);
    float *scratch = ead_cpu_own(&job->cpu->scratch[thread]);
    const head_task t = {
        .cpu = job->cpu,
        .op = job->op,
        .first_row = placed->first_row,
        .n_rows = n,
        .head = task % heads->n_query,
        .keys = {.type = EAD_F32, .rows = n, .cols = heads->width, .panels = (uint8_t *)(scratch + at.keys)},
        .values = {.type = EAD_F32,
                   .rows = heads->width,
                   .cols = n,
                   .panels = (uint8_t *)(scratch + at.values)},
        .input = scratch + at.input,
        .scores = scratch + at.scores,
        .sums = scratch + at.sums,
    };
    fill_panels(&t);
    for (size_t first = 0; first < n; first += EAD_TASK_QUERIES)
        attend_queries(&t, first, ead_min(EAD_TASK_QUERIES, n - first));
}

ead_status ead_cpu_attend_both_ways(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    attention_job job = {.cpu = cpu, .op = op};
    ead_pool_run(cpu->pool, cpu->plan->n_runs * op->attend.heads.n_query, attend_task, &job);
    return EAD_OK;
}
