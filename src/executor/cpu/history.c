/* The operations whose state is their own last few inputs: a short convolution, an MTP layer's recall, and
 * the pooling of groups. A task takes some channels of one run through all of its rows. */
#include <math.h>

#include "executor/cpu/cpu.h"

enum { TASK_CHANNELS = 512 };

typedef struct {
    const ead_cpu *cpu;
    const ead_op *op;
    const ead_cpu *source; /* whose activation is the input */
    size_t input, width;
    size_t depth; /* the positions that the state holds */
} history_job;

typedef struct {
    const history_job *job;
    const ead_run *run;
    size_t first_row;
    size_t channel, count;
} stretch;

static float *held_row(const stretch *s, uint32_t slot, size_t index) {
    const history_job *job = s->job;
    return ead_cpu_state(job->cpu, job->op, slot) + index * ead_round_up(job->width, EAD_PANEL) + s->channel;
}

static float *pending_row(const stretch *s, size_t index) {
    return ead_cpu_pending(s->job->cpu, s->job->op, s->run, index) + s->channel;
}

/* The input `back` positions before this one, wherever it lies now. */
static const float *input_at(const stretch *s, size_t position, size_t back) {
    static const float zeros[TASK_CHANNELS];
    const ead_run *run = s->run;
    if (back > position)
        return zeros;
    position -= back;
    if (position >= run->position)
        return ead_cpu_row(s->job->source, s->job->input, s->first_row + position - run->position) +
               s->channel;
    if (position >= run->state.before)
        return pending_row(s, position - run->state.before);
    return held_row(s, run->state.slot, s->job->depth - (run->state.before - position));
}

/* The slot may be the run's own, whose rows then move down. */
static void write_state(const stretch *s, uint32_t slot, size_t position) {
    const size_t depth = s->job->depth;
    for (size_t i = 0; i < depth; i++)
        memcpy(held_row(s, slot, i), input_at(s, position, depth - i), s->count * sizeof(float));
}

static void remember(const stretch *s) {
    const ead_run *run = s->run;
    const ead_run_state *state = &run->state;
    for (size_t i = 0; i < state->n_saves; i++)
        write_state(s, state->saves[i].slot, state->saves[i].position);
    if (state->after > state->before)
        write_state(s, state->slot, state->after);
    for (size_t at = ead_max(state->after, run->position); at < run->position + run->n_rows; at++)
        memcpy(pending_row(s, at - state->after), input_at(s, at, 0), s->count * sizeof(float));
}

static stretch stretch_of(const history_job *job, size_t task) {
    const size_t per_run = ead_div_up(job->width, TASK_CHANNELS), channel = task % per_run * TASK_CHANNELS;
    const ead_placed_run *placed = &job->cpu->runs[task / per_run];
    return (stretch){
        .job = job,
        .run = placed->run,
        .first_row = placed->first_row,
        .channel = channel,
        .count = ead_min(TASK_CHANNELS, job->width - channel),
    };
}

static void run_stretches(history_job job, ead_task_fn *task) {
    ead_pool_run(job.cpu->pool, job.cpu->plan->n_runs * ead_div_up(job.width, TASK_CHANNELS), task, &job);
}

static float *output_row(const stretch *s, size_t index) {
    return ead_cpu_row(s->job->cpu, s->job->op->out, s->first_row + index) + s->channel;
}

/* ---- The convolution ---- */

static void convolve_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const stretch s = stretch_of(context, task);
    const ead_convolve_op *op = &s.job->op->convolve;
    const ead_kernels *k = &s.job->cpu->kernels;
    ead_convolution c = {
        .weights = op->weights->values + s.channel,
        .n_taps = op->n_taps,
        .stride = op->n_channels,
        .count = s.count,
    };
    for (size_t i = 0; i < s.run->n_rows; i++) {
        for (size_t tap = 0; tap < op->n_taps; tap++)
            c.rows[tap] = input_at(&s, s.run->position + i, op->n_taps - 1 - tap);
        c.out = output_row(&s, i);
        k->convolve(&c);
        k->activate(c.out, NULL, s.count, EAD_SILU);
    }
    remember(&s);
}

ead_status ead_cpu_convolve(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    const history_job job = {
        .cpu = cpu,
        .op = op,
        .source = cpu,
        .input = op->in,
        .width = op->convolve.n_channels,
        .depth = op->convolve.n_taps - 1,
    };
    run_stretches(job, convolve_task);
    return EAD_OK;
}

/* ---- The recall ---- */

static history_job recall_job(const ead_cpu *cpu, const ead_op *op, const ead_cpu *source) {
    return (history_job){
        .cpu = cpu,
        .op = op,
        .source = source,
        .input = source->program->head_input,
        .width = cpu->program->widths[op->out],
        .depth = 1,
    };
}

static void recall_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const stretch s = stretch_of(context, task);
    for (size_t i = 0; i < s.run->n_rows; i++)
        memcpy(output_row(&s, i), input_at(&s, s.run->position + i, 1), s.count * sizeof(float));
}

ead_status ead_cpu_recall(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    run_stretches(recall_job(cpu, op, cpu->target), recall_task);
    return EAD_OK;
}

static void remember_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const stretch s = stretch_of(context, task);
    remember(&s);
}

void ead_cpu_remember(const ead_cpu *mtp, const ead_cpu *source) {
    for (const ead_op *op = mtp->program->ops; op < mtp->program->ops + mtp->program->n_ops; op++)
        if (op->kind == EAD_OP_RECALL)
            run_stretches(recall_job(mtp, op, source), remember_task);
}

/* ---- Groups ---- */

/* The values and the biased gates of one of a group's positions, which count from the oldest. */
static const float *pooled_position(const stretch *whole, size_t last, size_t index, float *gates) {
    const ead_compress_op *op = &whole->job->op->compress;
    const size_t columns = ead_compressed_columns(op), half = index < op->ratio ? 0 : op->width;
    const float *values = input_at(whole, last, ead_compressed_positions(op) - 1 - index) + half;
    const float *biases = op->biases->values + index % op->ratio * columns + half;
    whole->job->cpu->kernels.add(gates, values + columns, biases, op->width);
    return values;
}

static void pool_group(const stretch *whole, size_t last, float *out) {
    const ead_compress_op *op = &whole->job->op->compress;
    const size_t end = ead_compressed_positions(op), first = end - ead_min(end, last + 1);
    float gates[EAD_MAX_LATENT_DIM], max[EAD_MAX_LATENT_DIM], total[EAD_MAX_LATENT_DIM];
    for (size_t c = 0; c < op->width; c++) {
        max[c] = -INFINITY;
        total[c] = 0;
    }
    for (size_t i = first; i < end; i++) {
        pooled_position(whole, last, i, gates);
        for (size_t c = 0; c < op->width; c++)
            max[c] = gates[c] > max[c] ? gates[c] : max[c];
    }
    for (size_t i = first; i < end; i++) {
        const float *values = pooled_position(whole, last, i, gates);
        for (size_t c = 0; c < op->width; c++)
            gates[c] -= max[c];
        whole->job->cpu->kernels.exp_sum(gates, gates, op->width, 0);
        for (size_t c = 0; c < op->width; c++) {
            total[c] += gates[c];
            out[c] += gates[c] * values[c];
        }
    }
    for (size_t c = 0; c < op->width; c++)
        out[c] /= total[c];
}

static void compress_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const history_job *job = context;
    const ead_row_place *place = &cpu->places[row];
    float *out = ead_cpu_row(cpu, job->op->out, row);
    memset(out, 0, job->op->compress.width * sizeof *out);
    const stretch whole = {
        .job = job, .run = place->run, .first_row = row - (place->position - place->run->position)};
    if ((place->position + 1) % job->op->compress.ratio == 0)
        pool_group(&whole, place->position, out);
}

ead_status ead_cpu_compress(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    const history_job job = {
        .cpu = cpu,
        .op = op,
        .source = cpu,
        .input = op->in,
        .width = cpu->program->widths[op->in],
        .depth = ead_compressed_positions(&op->compress) - 1,
    };
    ead_cpu_for_rows(cpu, cpu->n_rows, compress_row, &job);
    run_stretches(job, remember_task);
    return EAD_OK;
}
