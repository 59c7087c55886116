/* The CPU executor: its memory, and a step from tokens to the head. */
#include "executor/cpu/cpu.h"

#include "base/carve.h"
#include "base/system.h"
#include "head/attach.h"
#include "kernels/math.h"

enum { ROWS_IN_TASK = 4 };

typedef struct {
    ead_cpu *cpu;
    size_t count;
    ead_item_fn *fn;
    const void *context;
} row_job;

static void row_task(void *context, size_t task, size_t thread) {
    const row_job *job = context;
    for (size_t i = task * ROWS_IN_TASK; i < ead_min(job->count, (task + 1) * ROWS_IN_TASK); i++)
        job->fn(job->cpu, job->context, i, thread);
}

void ead_cpu_for_rows(ead_cpu *cpu, size_t count, ead_item_fn *fn, const void *context) {
    ead_pool_run(cpu->pool, ead_div_up(count, ROWS_IN_TASK), row_task, &(row_job){cpu, count, fn, context});
}

void ead_cpu_normalise(const ead_cpu *cpu, float *out, const float *x, const ead_norm *norm) {
    const ead_config *c = &cpu->model->config;
    if (c->arch->layer_norm) {
        cpu->kernels.center(out, x, c->hidden);
        x = out;
    }
    cpu->kernels.rms_norm(out, x, norm->weight, c->hidden, c->epsilon);
    if (norm->bias)
        cpu->kernels.add(out, out, norm->bias, c->hidden);
}

static void normalise_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    const ead_op *op = context;
    float *out = ead_cpu_row(cpu, op->out, row), *result = op->add ? cpu->scratch[thread].row : out;
    ead_cpu_normalise(cpu, result, ead_cpu_row(cpu, op->in, row), op->norm);
    if (op->add)
        cpu->kernels.add(out, out, result, cpu->model->config.hidden);
}

static void look_up(const ead_cpu *cpu, const ead_embed_op *op, const ead_row_place *place, float *out,
                    float *spare) {
    const size_t hidden = cpu->model->config.hidden;
    ead_matrix_row(out, op->tokens, (size_t)place->token);
    for (size_t i = 0; op->scale != 1 && i < hidden; i++)
        out[i] *= op->scale;
    if (op->positions) {
        ead_matrix_row(spare, op->positions, place->position);
        cpu->kernels.add(out, out, spare, hidden);
    }
}

/* A row's angles are the same in every layer, so they are worked out here, once. */
static void embed_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    const ead_op *op = context;
    const ead_config *c = &cpu->model->config;
    const ead_row_place *place = &cpu->places[row];
    float *out = ead_cpu_row(cpu, op->out, row);
    if (op->embed.tokens)
        look_up(cpu, &op->embed, place, out, cpu->scratch[thread].row);
    else
        memcpy(out, cpu->plan->stream + row * c->hidden, c->hidden * sizeof *out);
    for (size_t table = 0; !op->embed.positions && table < (c->window ? 2 : 1); table++) {
        float *turns = cpu->turns[table] + row * c->head_dim;
        for (size_t i = 0, half = c->head_dim / 2; i < half; i++)
            ead_sin_cos((float)place->position * cpu->forward->frequencies[table][i], &turns[half + i],
                        &turns[i]);
    }
}

/* A run's last page is its own, so two runs differ before either ends. */
static bool has_earlier_pages(const ead_run *a, const ead_run *b) {
    const size_t last = ead_min(a->position + a->n_rows - 1, b->position + b->n_rows - 1) / EAD_PAGE;
    size_t i = 0;
    while (i < last && a->pages[i] == b->pages[i])
        i++;
    return a->pages[i] < b->pages[i];
}

static void place_rows(ead_cpu *cpu) {
    const ead_plan *plan = cpu->plan;
    cpu->n_rows = 0;
    for (size_t index = 0, wanted = 0; index < plan->n_runs; index++) {
        const ead_run *r = &plan->runs[index];
        size_t at = index;
        for (; at > 0 && has_earlier_pages(r, cpu->runs[at - 1].run); at--)
            cpu->runs[at] = cpu->runs[at - 1];
        cpu->runs[at] = (ead_placed_run){r, cpu->n_rows, wanted};
        for (size_t i = 0; i < r->n_rows; i++)
            cpu->places[cpu->n_rows++] =
                (ead_row_place){r->tokens ? r->tokens[i] : 0, r->position + i, r->pages};
        wanted += r->n_wanted;
    }
}

static ead_status run(ead_executor *self, const ead_plan *plan, ead_error *err) {
    ead_cpu *cpu = (ead_cpu *)self;
    assert(plan->n_rows <= self->max_rows);
    cpu->plan = plan;
    place_rows(cpu);

    const ead_forward *forward = cpu->forward;
    for (const ead_op *op = forward->ops; op < forward->ops + forward->n_ops && cpu->n_rows; op++) {
        switch (op->kind) {
        case EAD_EMBED:
            ead_cpu_for_rows(cpu, cpu->n_rows, embed_row, op);
            break;
        case EAD_PROJECT:
            ead_cpu_project(cpu, op);
            break;
        case EAD_ATTEND:
            ead_cpu_attend(cpu, op);
            break;
        case EAD_NORMALISE:
            ead_cpu_for_rows(cpu, cpu->n_rows, normalise_row, op);
            break;
        }
    }
    if (cpu->head)
        return ead_head_from_hidden(cpu->head, cpu->activations[EAD_BRANCH], cpu->strides[EAD_BRANCH],
                                    plan->wants, plan->n_wants, plan->ids, plan->logprobs, err);
    const size_t hidden = cpu->model->config.hidden;
    for (size_t row = 0; row < plan->n_rows; row++)
        memcpy(plan->stream + row * hidden, ead_cpu_row(cpu, EAD_STREAM, row), hidden * sizeof(float));
    return EAD_OK;
}

static void *page(ead_executor *self, uint32_t index) {
    assert(index < self->n_pages);
    return (char *)((ead_cpu *)self)->cache + index * self->page_bytes;
}

static bool read_page(ead_executor *self, uint32_t index, void *bytes) {
    memcpy(bytes, page(self, index), self->page_bytes);
    return true;
}

static void write_page(ead_executor *self, uint32_t index, const void *bytes) {
    memcpy(page(self, index), bytes, self->page_bytes);
}

typedef struct {
    char *to;
    const char *from;
    size_t layer_bytes;
} copy_job;

static void copy_layer(void *context, size_t layer, size_t thread) {
    (void)thread;
    const copy_job *job = context;
    memcpy(job->to + layer * job->layer_bytes, job->from + layer * job->layer_bytes, job->layer_bytes);
}

static void copy_page(ead_executor *self, uint32_t to, uint32_t from) {
    const ead_cpu *cpu = (ead_cpu *)self;
    const size_t n_layers = cpu->model->own.count;
    ead_pool_run(cpu->pool, n_layers, copy_layer,
                 &(copy_job){page(self, to), page(self, from), self->page_bytes / n_layers});
}

static void use_weights(ead_executor *self, const ead_weight_set *set) {
    ead_cpu *cpu = (ead_cpu *)self;
    if (set->serial == cpu->serial) /* the head keeps what it has built from them */
        return;
    cpu->serial = set->serial;
    cpu->forward = &set->forward;
    if (cpu->head)
        ead_head_use_weights(cpu->head, &set->weights.head);
}

static void destroy(ead_executor *self) {
    ead_cpu *cpu = (ead_cpu *)self;
    ead_head_free(cpu->head);
    ead_region_unmap(cpu->cache, self->n_pages * self->page_bytes);
    ead_region_unmap(cpu->region, cpu->region_size);
    free(cpu);
}

static size_t lay_out(ead_cpu *cpu) {
    const ead_config *config = &cpu->model->config;
    const size_t rows = cpu->base.max_rows, threads = ead_pool_size(cpu->pool);
    ead_carver c = {cpu->region, 0};
    EAD_CARVE(&c, cpu->scratch, threads);
    for (size_t t = 0; t < threads; t++) {
        ead_cpu_scratch scratch;
        EAD_CARVE(&c, scratch.row, config->hidden);
        EAD_CARVE(&c, scratch.cells, 2 * EAD_SLAB_ROWS * EAD_TASK_PANELS * EAD_PANEL);
        EAD_CARVE(&c, scratch.queries, EAD_TASK_QUERIES * config->head_dim);
        EAD_CARVE(&c, scratch.sums, EAD_TASK_QUERIES * config->head_dim);
        if (cpu->scratch)
            cpu->scratch[t] = scratch;
    }
    EAD_CARVE(&c, cpu->places, rows);
    EAD_CARVE(&c, cpu->runs, rows);
    EAD_CARVE(&c, cpu->query_rows, rows);
    EAD_CARVE(&c, cpu->stored_rows, rows);
    EAD_CARVE(&c, cpu->blocks, rows);
    for (size_t table = 0; table < 2; table++)
        EAD_CARVE(&c, cpu->turns[table], rows * config->head_dim);
    size_t widest = 0;
    for (size_t i = 0; i < EAD_ACTIVATIONS; i++) {
        /* An odd number of cache lines, so that the rows of a column do not crowd into one cache set. */
        cpu->strides[i] = ead_round_up(cpu->forward->widths[i], EAD_BLOCK) + EAD_PANEL;
        EAD_CARVE(&c, cpu->activations[i], rows * cpu->strides[i]);
        widest = ead_max(widest, cpu->strides[i]);
    }
    EAD_CARVE(&c, cpu->input,
              ead_input_size(rows, ead_max(widest, EAD_MOST_PARTS * cpu->strides[EAD_STREAM])));
    return c.used;
}

static ead_status set_up(ead_cpu *cpu, const ead_weight_set *set, ead_isa isa, ead_screen screen,
                         ead_error *err) {
    const ead_model *model = cpu->model;
    cpu->serial = set->serial;
    cpu->forward = &set->forward;
    EAD_TRY(ead_kernels_init(&cpu->kernels, isa, err));
    cpu->base.name = ead_isa_name(cpu->kernels.isa);

    ead_head_options head = ead_head_options_of(model);
    head.isa = isa;
    const bool minor = ead_matrix_bytes(&set->weights.head) < set->weights.step_bytes / 10;
    head.screen = screen == EAD_SCREEN_AUTO && minor ? EAD_SCREEN_OFF : screen;
    if (ead_model_has_head(model))
        EAD_TRY(ead_head_attach(&head, &set->weights.head, cpu->pool, &cpu->head, err));

    const size_t cache_bytes = cpu->base.n_pages * cpu->base.page_bytes;
    if (!(cpu->cache = ead_region_map(cache_bytes)))
        return ead_fail(err, EAD_ERR_NOMEM, "the system refused %.2f GB for the cache; ask for a smaller one",
                        1e-9 * (double)cache_bytes);
    cpu->region_size = lay_out(cpu);
    if (!(cpu->region = ead_region_map(cpu->region_size)))
        return ead_fail(err, EAD_ERR_NOMEM, "the system refused %.2f GB for a step's rows; ask for fewer",
                        1e-9 * (double)cpu->region_size);
    lay_out(cpu);
    return EAD_OK;
}

ead_status ead_cpu_executor_create(const ead_model *model, const ead_backend *backend, ead_executor_size size,
                                   ead_executor **out, ead_error *err) {
    *out = NULL;
    ead_cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return ead_fail_nomem(err);
    cpu->base = (ead_executor){run,
                               copy_page,
                               read_page,
                               write_page,
                               use_weights,
                               destroy,
                               .n_pages = size.n_pages,
                               .page_bytes = ead_own_page_bytes(model),
                               .max_rows = size.max_rows};
    cpu->model = model;
    cpu->pool = backend->pool;
    ead_weight_set *set = ead_weight_set_hold(model);
    ead_status status = set_up(cpu, set, backend->isa, backend->screen, err);
    ead_weight_set_release(set);
    if (status == EAD_OK)
        *out = &cpu->base;
    else
        destroy(&cpu->base);
    return status;
}
