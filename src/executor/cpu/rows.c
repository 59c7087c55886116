/* The operations that take each row alone. */
#include "executor/cpu/cpu.h"

enum { ROWS_IN_TASK = 4 };

typedef struct {
    ead_cpu *cpu;
    size_t count, in_task;
    ead_item_fn *fn;
    const void *context;
} row_job;

static void row_task(void *context, size_t task, size_t thread) {
    const row_job *job = context;
    for (size_t i = task * job->in_task; i < ead_min(job->count, (task + 1) * job->in_task); i++)
        job->fn(job->cpu, job->context, i, thread);
}

void ead_cpu_for_rows(ead_cpu *cpu, size_t count, ead_item_fn *fn, const void *context) {
    const size_t threads = ead_pool_size(cpu->pool);
    const size_t in_task =
        count <= ROWS_IN_TASK ? ROWS_IN_TASK : ead_min(ROWS_IN_TASK, ead_div_up(count, threads));
    row_job job = {.cpu = cpu, .count = count, .in_task = in_task, .fn = fn, .context = context};
    ead_pool_run(cpu->pool, ead_div_up(count, in_task), row_task, &job);
}

void ead_cpu_normalise(const ead_cpu *cpu, float *out, const float *x, const ead_norm *norm) {
    if (norm->center) {
        cpu->kernels.center(out, x, norm->width);
        x = out;
    }
    cpu->kernels.rms_norm(out, x, norm->weight, norm->width, norm->epsilon);
    if (norm->bias)
        cpu->kernels.add(out, out, norm->bias, norm->width);
}

void ead_cpu_deliver(const ead_cpu *cpu, const ead_op *op, float *out, float *result, size_t count) {
    if (op->scale != 1)
        cpu->kernels.soft_cap(result, count, op->scale, 0);
    if (op->add)
        cpu->kernels.add(out, out, result, count);
    else if (out != result)
        memcpy(out, result, count * sizeof *out);
}

static void copy_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    const ead_op *op = context;
    const size_t width = cpu->program->widths[op->in];
    const float *x = ead_cpu_row(cpu, op->in, row);
    float *out = ead_cpu_row(cpu, op->out, row);
    float *result = op->add ? cpu->scratch[thread].row : out;
    for (size_t at = 0; op->norm && at < width; at += op->norm->width)
        ead_cpu_normalise(cpu, result + at, x + at, op->norm);
    if (!op->norm)
        memcpy(result, x, width * sizeof *x);
    ead_cpu_deliver(cpu, op, out, result, width);
}

ead_status ead_cpu_copy(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, copy_row, op);
    return EAD_OK;
}

static void embed_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    const ead_op *op = context;
    const ead_row_place *place = &cpu->places[row];
    const ead_matrix *tokens = cpu->target ? cpu->target->program->embedding : op->embed.tokens;
    const size_t width = tokens->cols;
    float *out = ead_cpu_row(cpu, op->out, row), *spare = cpu->scratch[thread].row;
    ead_matrix_row(out, tokens, (size_t)place->token);
    ead_cpu_deliver(cpu, op, out, out, width);
    if (op->embed.positions) {
        ead_matrix_row(spare, op->embed.positions, place->position);
        cpu->kernels.add(out, out, spare, width);
    }
    if (op->embed.types) {
        ead_matrix_row(spare, op->embed.types, op->embed.takes_pairs && place->in_second_text);
        cpu->kernels.add(out, out, spare, width);
    }
}

ead_status ead_cpu_embed(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, embed_row, op);
    return EAD_OK;
}

static void join_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const ead_op *op = context;
    const size_t *widths = cpu->program->widths;
    float *out = ead_cpu_row(cpu, op->out, row);
    memcpy(out, ead_cpu_row(cpu, op->in, row), widths[op->in] * sizeof *out);
    memcpy(out + widths[op->in], ead_cpu_row(cpu, op->second, row), widths[op->second] * sizeof *out);
}

ead_status ead_cpu_join(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, join_row, op);
    return EAD_OK;
}

static void slice_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const ead_op *op = context;
    const size_t width = cpu->program->widths[op->out] / op->slice.copies;
    const float *x = ead_cpu_row(cpu, op->in, row) + op->slice.first;
    for (size_t i = 0; i < op->slice.copies; i++)
        memcpy(ead_cpu_row(cpu, op->out, row) + i * width, x, width * sizeof *x);
}

ead_status ead_cpu_slice(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, slice_row, op);
    return EAD_OK;
}

static void multiply_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const ead_op *op = context;
    const size_t width = cpu->program->widths[op->in];
    const float *x = ead_cpu_row(cpu, op->in, row);
    const float *factors =
        op->multiply.factors ? op->multiply.factors->values : ead_cpu_row(cpu, op->second, row);
    float *out = ead_cpu_row(cpu, op->out, row);
    if (op->multiply.n_factors == 1) {
        memcpy(out, x, width * sizeof *x);
        cpu->kernels.soft_cap(out, width, factors[0], 0);
        return;
    }
    for (size_t i = 0; i < width; i++)
        out[i] = x[i] * factors[i];
}

ead_status ead_cpu_multiply(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, multiply_row, op);
    return EAD_OK;
}
