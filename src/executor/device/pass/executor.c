/* The device executor's slots and scratch, all reserved when it starts. */
#include <stdio.h>
#include <stdlib.h>

#include "executor/cpu/mixer.h"
#include "executor/device/pass/step.h"

enum { USUAL_PARTIAL_FLOATS = 16 << 20 };

ead_status ead_device_executor_outcome(const ead_device_executor *x, ead_error *err) {
    if (x->weights.status != EAD_OK && err)
        *err = x->weights.error;
    return x->weights.status != EAD_OK ? x->weights.status : ead_device_outcome(x->device, err);
}

static void use_weights(ead_executor *self, ead_weight_set *set) {
    ead_device_executor *x = (ead_device_executor *)self;
    if (set == x->weights.set && x->weights.status == EAD_OK)
        return;
    ead_device_load_weights(x, set);
    ead_device_take_weights(x);
}

/* ---- Slots ---- */

const ead_cache_part *ead_device_part(const ead_device_executor *x, const ead_device_pass *pass,
                                      ead_state_kind kind, size_t offset) {
    const ead_cache_part *part = x->parts;
    while (part->kind != kind || part->offset != pass->state_offsets[kind] + offset)
        part++;
    return part;
}

static ead_device_ptr slot_of(const ead_device_executor *x, const ead_cache_part *part, uint32_t slot) {
    assert(slot < x->base.capacity.slots[part->kind]);
    return ead_device_at(part->slots, slot * part->bytes);
}

static void copy_slot(ead_executor *self, ead_state_kind kind, uint32_t to, uint32_t from) {
    const ead_device_executor *x = (ead_device_executor *)self;
    for (const ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        if (part->kind == kind)
            ead_device_copy(x->device, slot_of(x, part, to), slot_of(x, part, from), part->bytes);
}

static bool read_slot(ead_executor *self, ead_state_kind kind, uint32_t slot, void *bytes) {
    const ead_device_executor *x = (ead_device_executor *)self;
    for (const ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        if (part->kind == kind)
            ead_device_read(x->device, (char *)bytes + part->offset, slot_of(x, part, slot), part->bytes);
    return x->device->status == EAD_OK;
}

static void write_slot(ead_executor *self, ead_state_kind kind, uint32_t slot, const void *bytes) {
    const ead_device_executor *x = (ead_device_executor *)self;
    for (const ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        if (part->kind == kind)
            ead_device_write(x->device, slot_of(x, part, slot), (const char *)bytes + part->offset,
                             part->bytes);
    ead_device_await_writes(x->device);
}

static bool read_routes(ead_executor *self, uint32_t slot, uint16_t *routes) {
    const ead_device_executor *x = (ead_device_executor *)self;
    const size_t bytes = ead_route_bytes(self->outline);
    memset(routes, 0, x->model->own.count * bytes);
    for (const ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        if (part->has_routes)
            ead_device_read(x->device, (char *)routes + (part->layer - x->model->own.first) * bytes,
                            slot_of(x, part, slot), bytes);
    return x->device->status == EAD_OK;
}

static void lay_out_cache(ead_device_memory *m, void *context) {
    ead_device_executor *x = context;
    for (ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        part->slots = ead_device_carve(m, x->base.capacity.slots[part->kind] * part->bytes);
}

static void add_parts(ead_device_executor *x, const ead_device_pass *pass) {
    const ead_program *program = pass->program;
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (op->state_bytes)
            x->parts[x->n_parts++] = (ead_cache_part){
                .kind = op->state,
                .offset = pass->state_offsets[op->state] + op->state_offset,
                .bytes = op->state_bytes,
                .pending_bytes = ead_most_pending(program) * op->pending_bytes,
                .layer = op->layer,
                .has_routes = op->kind == EAD_OP_EXPERTS,
            };
}

/* The MTP layer's part of each slot follows the model's. */
static ead_status list_parts(ead_device_executor *x, ead_error *err) {
    ead_device_pass *model = &x->passes[EAD_MODEL_PASS], *mtp = &x->passes[EAD_MTP_PASS];
    if (!(x->parts =
              calloc(model->program->n_ops + (mtp->program ? mtp->program->n_ops : 0), sizeof *x->parts)))
        return ead_fail_nomem(err);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        mtp->state_offsets[kind] = model->program->outline.slot[kind].own;
    add_parts(x, model);
    if (mtp->program)
        add_parts(x, mtp);
    return EAD_OK;
}

/* ---- Scratch ---- */

static ead_measure_fn *const measures[EAD_OP_KINDS] = {
    [EAD_OP_PROJECT] = ead_measure_projection,      [EAD_OP_PROJECT_GROUPS] = ead_measure_groups,
    [EAD_OP_EXPERTS] = ead_measure_experts,         [EAD_OP_ATTEND] = ead_measure_attention,
    [EAD_OP_ATTEND_LATENT] = ead_measure_attention, [EAD_OP_SELECT] = ead_measure_selection,
};

static void measure_pass(ead_device_executor *x, ead_device_pass *pass) {
    const ead_program *program = pass->program;
    for (size_t i = 0; i < program->n_activations; i++)
        pass->strides[i] = ead_round_up(program->widths[i], EAD_BLOCK);
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (measures[op->kind])
            measures[op->kind](x, pass, op, &x->most);
}

/* A row has a top list, or a sampling mask as well. */
static size_t most_result_bytes(const ead_device_executor *x) {
    const ead_head_row row = {
        .want = EAD_WANT_LOGPROB, .n_top = EAD_MAX_TOP, .sampling_mask = &(uint32_t){0}};
    return x->base.head_on_device ? x->base.max_rows * ead_result_bytes(&row, x->base.outline->n_logits) : 0;
}

static size_t count_floats(const ead_device_pass *pass, ead_live_set live) {
    size_t floats = 0;
    for (size_t i = 0; i < pass->program->n_activations; i++)
        floats += ead_is_live(live, i) ? pass->strides[i] : 0;
    return floats;
}

/* Of what follows the table in the staging. */
static size_t most_crossing_bytes(const ead_device_executor *x) {
    const ead_device_pass *pass = &x->passes[EAD_MODEL_PASS];
    const ead_outline *outline = &pass->program->outline;
    const size_t stream = ead_max(count_floats(pass, outline->entry), count_floats(pass, outline->exit));
    return ead_max(most_result_bytes(x),
                   x->base.max_rows * ead_max(stream, x->most.exchanged) * sizeof(float));
}

static ead_device_ptr carve_rows(const ead_device_executor *x, ead_device_memory *m, size_t floats) {
    return ead_device_carve(m, x->base.max_rows * floats * sizeof(float));
}

static ead_device_ptr carve_blocks(const ead_device_executor *x, ead_device_memory *m, size_t floats) {
    return ead_device_carve(m, x->base.max_rows * floats / EAD_BLOCK * sizeof(ead_input_block));
}

static void lay_out_pass(const ead_device_executor *x, ead_device_memory *m, ead_device_pass *pass) {
    const ead_program *program = pass->program;
    for (size_t i = 0; i < program->n_activations; i++) {
        const bool narrows =
            ead_is_live(program->narrowed, i) || (program->feeds_mtp && i == program->head_input);
        pass->activations[i] = carve_rows(x, m, pass->strides[i]);
        pass->narrowed[i] = carve_rows(x, m, narrows ? pass->strides[i] : 0);
    }
}

static void lay_out_scratch(ead_device_memory *m, void *context) {
    ead_device_executor *x = context;
    const size_t rows = x->base.max_rows;
    for (ead_device_pass *pass = x->passes; pass < x->passes + EAD_PASSES && pass->program; pass++)
        lay_out_pass(x, m, pass);
    for (ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        part->pending = ead_device_carve(m, x->base.capacity.places * part->pending_bytes);
    x->floats = carve_rows(x, m, x->most.input);
    x->blocks = carve_blocks(x, m, x->most.input);
    x->handed = carve_blocks(x, m, x->most.input);
    x->additions = carve_rows(x, m, x->most.additions);
    x->partials = ead_device_carve(m, x->partial_floats * sizeof(float));
    x->mixture.picks = ead_device_carve(m, rows * x->most.picks * sizeof(ead_device_pick));
    x->mixture.places = ead_device_carve(m, x->most.places * sizeof(uint32_t));
    x->mixture.sources = ead_device_carve(m, x->most.places * sizeof(uint32_t));
    x->mixture.slabs = ead_device_carve(m, x->most.places * sizeof(ead_slab));
    x->mixture.inner = carve_rows(x, m, x->most.inner);
    x->mixture.inner_blocks = carve_blocks(x, m, x->most.inner);
    x->mixture.cells = carve_rows(x, m, x->most.cells);
    x->mixture.exchanged = carve_rows(x, m, x->most.exchanged);
    x->table = ead_device_carve(m, x->table_bytes);
    x->results = ead_device_carve(m, most_result_bytes(x));
}

static ead_device_need size_scratch(ead_device_executor *x) {
    for (ead_device_pass *pass = x->passes; pass < x->passes + EAD_PASSES && pass->program; pass++)
        measure_pass(x, pass);
    const size_t least = x->most.least_partials;
    x->partial_floats =
        ead_max(least, ead_min(least * ead_max(x->max_runs, EAD_QUERY_TILE), USUAL_PARTIAL_FLOATS));
    x->table_bytes = ead_step_table_bytes(x);
    return (ead_device_need){"a step's rows", "ask for fewer (the options 'chunk' and 'parallel')",
                             lay_out_scratch, x, x->table_bytes + most_crossing_bytes(x)};
}

static ead_head_options head_options(const ead_model *model) {
    ead_head_options head = ead_head_options_of(model);
    head.hidden = model->outline.head_width;
    return head;
}

static void set_size(ead_device_executor *x, ead_device *device, const ead_model *model,
                     ead_executor_size size) {
    x->base.outline = &model->outline;
    x->base.capacity = size.capacity;
    x->base.max_rows = size.max_rows;
    x->base.head_on_device = ead_model_has_head(model) && model->outline.has_logits;
    x->model = model;
    x->device = device;
    x->max_runs = size.max_runs;
}

size_t ead_device_step_bytes(ead_device *device, const ead_model *model, ead_executor_size size) {
    ead_device_executor x = {0};
    set_size(&x, device, model, size);
    ead_weight_set *set = ead_weight_set_hold(model);
    assert(set);
    size_t bytes = 0, count = 0;
    for (const ead_weight_set *part = set; part; part = part->mtp) {
        x.passes[count++].program = &part->program;
        bytes += size.capacity.places * ead_most_pending(&part->program) * part->program.pending_bytes;
    }
    bytes += ead_device_measure(device, size_scratch(&x));
    ead_weight_set_release(set);
    const ead_head_options head = head_options(model);
    return bytes + (x.base.head_on_device ? ead_device_head_bytes(&head, device, size.max_rows) : 0);
}

/* ---- Starting and stopping ---- */

static ead_status start_mixer(ead_device_executor *x, const ead_backend *backend, ead_error *err) {
    const ead_program *program = &x->weights.set->program;
    EAD_TRY(ead_mixer_create(program, x->base.max_rows, backend->threads, &x->mixer, err));
    char line[160];
    snprintf(line, sizeof line, "the CPU runs the routed experts of %zu of %zu layers, and %s the rest",
             x->weights.n_host_layers, ead_count_mixtures(program), x->device->info.name);
    if (backend->log)
        backend->log(backend->log_user, line);
    return EAD_OK;
}

static ead_status set_up(ead_device_executor *x, const ead_backend *backend, ead_weight_set *set,
                         size_t later_bytes, ead_error *err) {
    EAD_TRY(ead_device_check_program(&set->program, err));
    const ead_executor_size size = {
        .max_rows = x->base.max_rows, .max_runs = x->max_runs, .capacity = x->base.capacity};
    const ead_claims claims = {
        .cache_bytes = ead_slot_bytes(&x->base),
        .step_bytes = ead_device_step_bytes(x->device, x->model, size),
        .later_bytes = later_bytes,
    };
    x->weights.n_host_layers = ead_count_host_layers(backend, set, claims);
    ead_device_load_weights(x, set);
    EAD_TRY(ead_device_executor_outcome(x, err));
    EAD_TRY(list_parts(x, err));
    EAD_TRY(ead_device_reserve(x->device, size_scratch(x), &x->scratch, err));
    const ead_head_options head = head_options(x->model);
    if (x->base.head_on_device)
        EAD_TRY(ead_device_head_attach(&x->head, &head, x->device, x->base.max_rows, err));
    const ead_device_need need = {"the cache", "ask for a smaller one", lay_out_cache, .context = x};
    EAD_TRY(ead_device_reserve(x->device, need, &x->cache, err));
    if (x->weights.n_host_layers)
        EAD_TRY(start_mixer(x, backend, err));
    x->base.draft = set->mtp ? ead_device_draft : NULL;
    x->weights.takes = backend->takes_weights && !x->model->as_typed; /* whose engine runs on the CPU */
    ead_device_take_weights(x);
    return EAD_OK;
}

static void destroy(ead_executor *self) {
    ead_device_executor *x = (ead_device_executor *)self;
    ead_device_head_detach(&x->head);
    ead_device_release(&x->scratch);
    ead_device_release(&x->cache);
    ead_device_free_adapters(&x->adapters);
    ead_device_free_weights(x);
    ead_mixer_free(x->mixer);
    free(x->parts);
    free(x);
}

ead_status ead_device_executor_create(const ead_model *model, const ead_backend *backend,
                                      ead_executor_size size, ead_executor **out, ead_error *err) {
    *out = NULL;
    ead_device_executor *x = calloc(1, sizeof *x);
    if (!x)
        return ead_fail_nomem(err);
    x->base = (ead_executor){
        .run = ead_device_run_plan,
        .copy_slot = copy_slot,
        .read_slot = read_slot,
        .write_slot = write_slot,
        .read_routes = read_routes,
        .use_weights = use_weights,
        .destroy = destroy,
        .name = backend->device->info.name,
    };
    set_size(x, backend->device, model, size);
    ead_weight_set *set = ead_weight_set_hold(model);
    const ead_status status = set_up(x, backend, set, size.later_bytes, err);
    ead_weight_set_release(set);
    if (status == EAD_OK)
        *out = &x->base;
    else
        destroy(&x->base);
    return status;
}
