/* The CPU executor: its memory, and a step from tokens to the head. */
#include "executor/cpu/cpu.h"

#include "base/carve.h"
#include "base/system.h"
#include "head/attach.h"
#include "kernels/math.h"

static ead_cpu_op_fn *const operations[EAD_OP_KINDS] = {
    [EAD_OP_EMBED] = ead_cpu_embed,         [EAD_OP_COPY] = ead_cpu_copy,
    [EAD_OP_PROJECT] = ead_cpu_project,     [EAD_OP_ATTEND] = ead_cpu_attend,
    [EAD_OP_EXPERTS] = ead_cpu_run_experts,
};

/* ---- A step ---- */

/* A run's last page is its own, so two runs differ before either ends. */
static bool has_earlier_pages(const ead_run *a, const ead_run *b) {
    const size_t last = ead_min(a->position + a->n_rows - 1, b->position + b->n_rows - 1) / EAD_PAGE;
    size_t i = 0;
    while (i < last && a->slots[EAD_PAGED][i] == b->slots[EAD_PAGED][i])
        i++;
    return a->slots[EAD_PAGED][i] < b->slots[EAD_PAGED][i];
}

static void place_rows(ead_cpu *cpu) {
    const ead_plan *plan = cpu->plan;
    cpu->n_rows = 0;
    for (size_t index = 0, wanted = 0; index < plan->n_runs; index++) {
        const ead_run *r = &plan->runs[index];
        size_t at = index;
        for (; at > 0 && has_earlier_pages(r, cpu->runs[at - 1].run); at--)
            cpu->runs[at] = cpu->runs[at - 1];
        cpu->runs[at] = (ead_placed_run){.run = r, .first_row = cpu->n_rows, .first_wanted = wanted};
        for (size_t i = 0; i < r->n_rows; i++)
            cpu->places[cpu->n_rows++] = (ead_row_place){
                .token = r->tokens ? r->tokens[i] : 0,
                .position = r->position + i,
                .run = r,
            };
        wanted += r->n_wanted;
    }
}

/* A row's angles are the same in every layer, so they are worked out once. */
static void find_angles(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)context, (void)thread;
    const float position = (float)cpu->places[row].position;
    for (size_t table = 0; table < cpu->program->n_rotations; table++) {
        const ead_rotation *rotation = cpu->program->rotations[table];
        const size_t half = rotation->rope.width / 2;
        float *cosines = cpu->cos_sin[table] + row * 2 * half, *sines = cosines + half;
        const float *frequencies = ead_frequencies(rotation, cpu->places[row].run->long_context);
        for (size_t i = 0; i < half; i++) {
            ead_sin_cos(position * frequencies[i], &sines[i], &cosines[i]);
            sines[i] *= rotation->rope.amplitude;
            cosines[i] *= rotation->rope.amplitude;
        }
    }
}

typedef enum { FROM_STREAM, TO_STREAM } direction;

static void move_stream(const ead_cpu *cpu, ead_live_set live, direction way) {
    float *stream = cpu->plan->stream;
    for (size_t row = 0; live.width && row < cpu->plan->n_rows; row++) {
        for (size_t i = 0; i < cpu->program->n_activations; i++) {
            const size_t width = ead_is_live(live, i) ? cpu->program->widths[i] : 0;
            float *own = ead_cpu_row(cpu, i, row);
            memcpy(way == TO_STREAM ? stream : own, way == TO_STREAM ? own : stream, width * sizeof *own);
            stream += width;
        }
    }
}

/* Leaves only the wanted rows in an activation. */
static void drop_unwanted_rows(const ead_cpu *cpu, size_t which) {
    size_t end = 0, kept = 0;
    for (const ead_run *run = cpu->plan->runs; run < cpu->plan->runs + cpu->plan->n_runs; run++) {
        end += run->n_rows;
        if (kept + run->n_wanted < end)
            memmove(ead_cpu_row(cpu, which, kept), ead_cpu_row(cpu, which, end - run->n_wanted),
                    run->n_wanted * cpu->strides[which] * sizeof(float));
        kept += run->n_wanted;
    }
}

static void narrow(ead_cpu *cpu) {
    for (size_t i = 0; i < cpu->program->n_activations; i++)
        if (ead_is_live(cpu->program->narrowed, i))
            drop_unwanted_rows(cpu, i);
    cpu->n_rows = cpu->plan->n_wants;
}

static ead_status run(ead_executor *self, const ead_plan *plan, ead_error *err) {
    ead_cpu *cpu = (ead_cpu *)self;
    const ead_program *program = cpu->program;
    assert(plan->n_rows <= self->max_rows);
    cpu->plan = plan;
    place_rows(cpu);
    ead_cpu_for_rows(cpu, cpu->n_rows, find_angles, NULL);
    move_stream(cpu, program->outline.entry, FROM_STREAM);
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops && cpu->n_rows; op++) {
        EAD_TRY(operations[op->kind](cpu, op, err));
        if (op->narrows)
            narrow(cpu);
    }
    move_stream(cpu, program->outline.exit, TO_STREAM);
    if (!cpu->head)
        return EAD_OK;
    return ead_head_from_hidden(cpu->head, cpu->activations[program->head_input],
                                cpu->strides[program->head_input], plan->wants, plan->n_wants, plan->ids,
                                plan->logprobs, err);
}

/* ---- Slots ---- */

static size_t slot_bytes(const ead_executor *self, ead_state_kind kind) {
    return self->outline->slot[kind].own;
}

static size_t reserved_bytes(const ead_executor *self, ead_state_kind kind) {
    return self->capacity.slots[kind] * slot_bytes(self, kind);
}

static void *slot_at(ead_executor *self, ead_state_kind kind, uint32_t slot) {
    assert(slot < self->capacity.slots[kind]);
    return ((ead_cpu *)self)->cache[kind] + slot * slot_bytes(self, kind);
}

static bool read_slot(ead_executor *self, ead_state_kind kind, uint32_t slot, void *bytes) {
    memcpy(bytes, slot_at(self, kind, slot), slot_bytes(self, kind));
    return true;
}

static void write_slot(ead_executor *self, ead_state_kind kind, uint32_t slot, const void *bytes) {
    memcpy(slot_at(self, kind, slot), bytes, slot_bytes(self, kind));
}

static bool read_routes(ead_executor *self, uint32_t slot, uint16_t *routes) {
    const ead_cpu *cpu = (ead_cpu *)self;
    const char *state = slot_at(self, EAD_PAGED, slot);
    const size_t bytes = ead_route_bytes(self->outline);
    const ead_layer_range own = cpu->model->own;
    memset(routes, 0, own.count * bytes);
    for (const ead_op *op = cpu->program->ops; op < cpu->program->ops + cpu->program->n_ops; op++)
        if (op->kind == EAD_OP_EXPERTS)
            memcpy((char *)routes + (op->layer - own.first) * bytes, state + op->state_offset, bytes);
    return true;
}

static void discard_slot(ead_executor *self, ead_state_kind kind, uint32_t slot) {
    const size_t bytes = slot_bytes(self, kind);
    ead_region_discard(((ead_cpu *)self)->cache[kind], reserved_bytes(self, kind), slot * bytes, bytes);
}

enum { COPIED_IN_TASK = 64 << 10 };

typedef struct {
    char *to;
    const char *from;
    size_t size;
} copy_job;

static void copy_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const copy_job *job = context;
    const size_t start = task * COPIED_IN_TASK;
    memcpy(job->to + start, job->from + start, ead_min(COPIED_IN_TASK, job->size - start));
}

static void copy_slot(ead_executor *self, ead_state_kind kind, uint32_t to, uint32_t from) {
    copy_job job = {
        .to = slot_at(self, kind, to), .from = slot_at(self, kind, from), .size = slot_bytes(self, kind)};
    ead_pool_run(((ead_cpu *)self)->pool, ead_div_up(job.size, COPIED_IN_TASK), copy_task, &job);
}

/* ---- Starting and stopping ---- */

static void use_weights(ead_executor *self, const ead_weight_set *set) {
    ead_cpu *cpu = (ead_cpu *)self;
    if (set->serial == cpu->serial) /* the head keeps what it has built from them */
        return;
    cpu->serial = set->serial;
    cpu->program = &set->program;
    cpu->expert_source = set->weights.experts;
    if (cpu->head)
        ead_head_use_weights(cpu->head, set->program.head.matrix);
}

static void destroy(ead_executor *self) {
    ead_cpu *cpu = (ead_cpu *)self;
    ead_head_free(cpu->head);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        ead_region_unmap(cpu->cache[kind], reserved_bytes(self, kind));
    ead_region_unmap(cpu->region, cpu->region_size);
    free(cpu);
}

/* The most floats that any operation needs of each kind of scratch. */
typedef struct {
    size_t row, head;
    size_t input; /* for each row: a product's parts may each want another form of it */
} scratch_widths;

static scratch_widths measure(const ead_program *program) {
    scratch_widths most = {0};
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++) {
        const size_t in = ead_round_up(program->widths[op->in], EAD_BLOCK);
        most.row = ead_max(most.row, ead_max(in, program->widths[op->out]));
        if (op->kind == EAD_OP_ATTEND)
            most.head = ead_max(most.head, op->attend.heads.width);
        if (op->kind == EAD_OP_PROJECT)
            most.input = ead_max(most.input, op->project.n_parts * in);
    }
    return most;
}

static size_t lay_out(ead_cpu *cpu) {
    const ead_program *program = cpu->program;
    const scratch_widths most = measure(program);
    const size_t rows = cpu->base.max_rows, threads = ead_pool_size(cpu->pool);
    ead_carver c = {cpu->region, 0};
    EAD_CARVE(&c, cpu->scratch, threads);
    for (size_t t = 0; t < threads; t++) {
        ead_cpu_scratch scratch;
        EAD_CARVE(&c, scratch.row, most.row);
        EAD_CARVE(&c, scratch.cells, 2 * EAD_SLAB_ROWS * EAD_TASK_PANELS * EAD_PANEL);
        EAD_CARVE(&c, scratch.queries, EAD_TASK_QUERIES * most.head);
        EAD_CARVE(&c, scratch.sums, EAD_TASK_QUERIES * most.head);
        if (cpu->scratch)
            cpu->scratch[t] = scratch;
    }
    EAD_CARVE(&c, cpu->places, rows);
    EAD_CARVE(&c, cpu->runs, rows);
    EAD_CARVE(&c, cpu->query_rows, rows);
    EAD_CARVE(&c, cpu->stored_rows, rows);
    EAD_CARVE(&c, cpu->blocks, rows);
    for (size_t i = 0; i < program->n_rotations; i++)
        EAD_CARVE(&c, cpu->cos_sin[i], rows * program->rotations[i]->rope.width);
    for (size_t i = 0; i < program->n_activations; i++) {
        /* An odd number of cache lines, so that the rows of a column do not crowd into one cache set. */
        cpu->strides[i] = ead_round_up(program->widths[i], EAD_BLOCK) + EAD_PANEL;
        EAD_CARVE(&c, cpu->activations[i], rows * cpu->strides[i]);
    }
    EAD_CARVE(&c, cpu->input, ead_input_size(rows, most.input));
    cpu->experts = ead_cpu_experts_lay_out(cpu, &c);
    return c.used;
}

size_t ead_step_bytes(const ead_backend *backend, const ead_model *model, size_t max_rows) {
    if (backend->device)
        return 0;
    ead_weight_set *set = ead_weight_set_hold(model);
    const size_t bytes =
        lay_out(&(ead_cpu){.base.max_rows = max_rows, .program = &set->program, .pool = backend->pool});
    ead_weight_set_release(set);
    return bytes;
}

static ead_status set_up(ead_cpu *cpu, const ead_weight_set *set, ead_isa isa, ead_screen screen,
                         ead_error *err) {
    const ead_model *model = cpu->model;
    cpu->serial = set->serial;
    cpu->program = &set->program;
    cpu->expert_source = set->weights.experts;
    EAD_TRY(ead_kernels_init(&cpu->kernels, isa, err));
    cpu->base.name = ead_isa_name(cpu->kernels.isa);

    ead_head_options head = ead_head_options_of(model);
    head.isa = isa;
    /* The screen is not worth its memory where the head takes little of a step's time. */
    const bool minor =
        set->weights.experts || ead_matrix_bytes(set->program.head.matrix) < set->weights.step_bytes / 10;
    head.screen = screen == EAD_SCREEN_AUTO && minor ? EAD_SCREEN_OFF : screen;
    if (ead_model_has_head(model))
        EAD_TRY(ead_head_attach(&head, set->program.head.matrix, cpu->pool, &cpu->head, err));

    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        const size_t cache_bytes = reserved_bytes(&cpu->base, kind);
        if (!(cpu->cache[kind] = ead_region_map(cache_bytes)))
            return ead_fail(err, EAD_ERR_NOMEM,
                            "the system refused %.2f GB for the cache; ask for a smaller one",
                            1e-9 * (double)cache_bytes);
    }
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
    cpu->base = (ead_executor){
        .run = run,
        .copy_slot = copy_slot,
        .read_slot = read_slot,
        .write_slot = write_slot,
        .read_routes = read_routes,
        .discard_slot = discard_slot,
        .use_weights = use_weights,
        .destroy = destroy,
        .outline = &model->outline,
        .capacity = size.capacity,
        .max_rows = size.max_rows,
    };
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
