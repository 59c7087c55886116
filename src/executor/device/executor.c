/* The device executor's memory: weights, cache and scratch, all reserved when it starts. */
#include "executor/device/executor.h"

#include <stdlib.h>

enum { USUAL_PARTIAL_FLOATS = 16 << 20 };

/* ---- Weights ---- */

static ead_device_ptr upload(ead_device_memory *m, const void *bytes, size_t size) {
    const ead_device_ptr place = ead_device_carve(m, bytes ? size : 0);
    if (place.buffer)
        ead_device_write(m->device, place, bytes, size);
    return place;
}

static ead_device_ptr upload_matrix(ead_device_memory *m, const ead_matrix *matrix) {
    return matrix ? upload(m, matrix->panels, ead_matrix_bytes(matrix)) : EAD_ABSENT_BUFFER;
}

static ead_device_ptr upload_norm(ead_device_memory *m, const ead_norm *norm) {
    return norm ? upload(m, norm->weight, norm->width * sizeof(float)) : EAD_ABSENT_BUFFER;
}

static ead_device_op upload_op(ead_device_memory *m, const ead_op *op) {
    ead_device_op own = {.norm = upload_norm(m, op->norm)};
    if (op->norm)
        own.norm_bias = upload(m, op->norm->bias, op->norm->width * sizeof(float));
    if (op->kind == EAD_OP_EMBED) {
        own.matrices[0] = upload_matrix(m, op->embed.tokens);
        own.matrices[1] = upload_matrix(m, op->embed.positions);
    }
    for (size_t i = 0; op->kind == EAD_OP_PROJECT && i < op->project.n_parts; i++) {
        const ead_linear *part = &op->project.parts[i];
        own.matrices[i] = upload_matrix(m, &part->matrix);
        own.vectors[i] = upload(m, part->bias, part->matrix.rows * sizeof(float));
    }
    if (op->kind == EAD_OP_ATTEND) {
        const ead_rotation *rotation = op->attend.heads.rotation;
        own.vectors[0] = upload_norm(m, op->attend.query_norm);
        own.vectors[1] = upload_norm(m, op->attend.key_norm);
        if (rotation)
            own.vectors[2] = upload(m, rotation->frequencies, rotation->rope.width * sizeof(float));
    }
    return own;
}

static void lay_out_weights(ead_device_memory *m, void *context) {
    ead_device_executor *x = context;
    const ead_program *program = &x->set->program;
    for (size_t i = 0; i < program->n_ops; i++)
        x->ops[i] = upload_op(m, &program->ops[i]);
    if (!ead_model_has_head(x->model))
        return;
    const ead_matrix *head = program->head.matrix;
    const bool tied = program->ops[0].kind == EAD_OP_EMBED && program->ops[0].embed.tokens == head;
    x->head.weights = tied ? x->ops[0].matrices[0] : upload_matrix(m, head);
    x->head.weight_type = head->type;
}

const ead_device_need ead_weights_need = {
    "the weights", "use a smaller model, fewer bits (the option 'quant') or a layer split",
    .lay_out = lay_out_weights};

/* An update overwrites the old ones. If its sizes differ they go first, so that it needs no room for both. */
static void load_weights(ead_device_executor *x, const ead_weight_set *set) {
    ead_device_need need = ead_weights_need;
    need.context = x;
    x->set = set;
    x->serial = set->serial;
    free(x->ops);
    if (!(x->ops = calloc(set->program.n_ops, sizeof *x->ops))) {
        x->status = ead_fail_nomem(&x->error);
    } else if (x->status != EAD_OK || !ead_device_place_again(&x->weights, need)) {
        ead_device_release(&x->weights);
        x->status = ead_device_reserve(x->device, need, &x->weights, &x->error);
    }
    ead_device_await_writes(x->device);
}

static void use_weights(ead_executor *self, const ead_weight_set *set) {
    ead_device_executor *x = (ead_device_executor *)self;
    if (set->serial != x->serial || x->status != EAD_OK)
        load_weights(x, set);
}

static ead_status outcome(const ead_device_executor *x, ead_error *err) {
    if (x->status != EAD_OK && err)
        *err = x->error;
    return x->status != EAD_OK ? x->status : ead_device_outcome(x->device, err);
}

static ead_status run(ead_executor *self, const ead_plan *plan, ead_error *err) {
    ead_device_executor *x = (ead_device_executor *)self;
    EAD_TRY(outcome(x, err));
    return ead_device_step(x, plan, err);
}

/* ---- Slots ---- */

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

static void lay_out_cache(ead_device_memory *m, void *context) {
    ead_device_executor *x = context;
    for (ead_cache_part *part = x->parts; part < x->parts + x->n_parts; part++)
        part->slots = ead_device_carve(m, x->base.capacity.slots[part->kind] * part->bytes);
}

static ead_status list_parts(ead_device_executor *x, const ead_program *program, ead_error *err) {
    if (!(x->parts = calloc(program->n_ops, sizeof *x->parts)))
        return ead_fail_nomem(err);
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->state_bytes)
            x->parts[x->n_parts++] =
                (ead_cache_part){.kind = op->state, .offset = op->state_offset, .bytes = op->state_bytes};
        if (op->kind == EAD_OP_ATTEND)
            x->heads = op->attend.heads;
    }
    return EAD_OK;
}

/* ---- Starting and stopping ---- */

static size_t most_result_bytes(const ead_device_executor *x) {
    return x->base.max_rows *
           ead_result_bytes(&(ead_head_row){.want = EAD_WANT_LOGPROB, .n_top = EAD_MAX_TOP});
}

static void lay_out_scratch(ead_device_memory *m, void *context) {
    ead_device_executor *x = context;
    const ead_program *program = &x->set->program;
    const size_t rows = x->base.max_rows, widest = x->widest;
    for (size_t i = 0; i < program->n_activations; i++)
        x->activations[i] = ead_device_carve(m, rows * x->strides[i] * sizeof(float));
    x->wanted_stream =
        ead_device_carve(m, rows * ead_round_up(program->narrowed.width, EAD_BLOCK) * sizeof(float));
    x->floats = ead_device_carve(m, rows * widest * sizeof(float));
    x->blocks = ead_device_carve(m, rows * widest / EAD_BLOCK * sizeof(ead_input_block));
    x->handed = ead_device_carve(m, rows * widest / EAD_BLOCK * sizeof(ead_input_block));
    x->partials = ead_device_carve(m, x->partial_floats * sizeof(float));
    x->table = ead_device_carve(m, x->table_bytes);
    x->results = ead_device_carve(m, most_result_bytes(x));
}

static ead_status reserve_scratch(ead_device_executor *x, ead_error *err) {
    const ead_program *program = &x->set->program;
    for (size_t i = 0; i < program->n_activations; i++) {
        x->strides[i] = ead_round_up(program->widths[i], EAD_BLOCK);
        x->widest = ead_max(x->widest, x->strides[i]);
    }
    const size_t one =
        ead_device_partial_floats(&x->heads, ead_most_pages(x->base.outline, x->base.capacity));
    x->partial_floats = ead_max(one, ead_min(one * x->max_runs, USUAL_PARTIAL_FLOATS));
    x->table_bytes = ead_device_table_bytes(x);
    const size_t stream_bytes =
        x->base.max_rows *
        ead_round_up(ead_max(program->outline.entry.width, program->outline.exit.width), EAD_BLOCK) *
        sizeof(float);
    const size_t staging = x->table_bytes + most_result_bytes(x) + stream_bytes;
    const ead_device_need need = {"a step's rows", "ask for fewer (the options 'chunk' and 'parallel')",
                                  lay_out_scratch, x, staging};
    return ead_device_reserve(x->device, need, &x->scratch, err);
}

static ead_status set_up(ead_device_executor *x, const ead_weight_set *set, ead_error *err) {
    const ead_model *model = x->model;
    EAD_TRY(ead_device_check_program(&set->program, err));
    EAD_TRY(list_parts(x, &set->program, err));
    load_weights(x, set);
    EAD_TRY(outcome(x, err));
    EAD_TRY(reserve_scratch(x, err));
    ead_head_options head = ead_head_options_of(model);
    head.hidden = model->outline.head_width;
    if (ead_model_has_head(model))
        EAD_TRY(ead_device_head_attach(&x->head, &head, x->device, x->base.max_rows, err));
    const ead_device_need need = {"the cache", "ask for a smaller one", lay_out_cache, .context = x};
    return ead_device_reserve(x->device, need, &x->cache, err);
}

static void destroy(ead_executor *self) {
    ead_device_executor *x = (ead_device_executor *)self;
    ead_device_head_detach(&x->head);
    ead_device_release(&x->scratch);
    ead_device_release(&x->cache);
    ead_device_release(&x->weights);
    free(x->parts);
    free(x->ops);
    free(x);
}

ead_status ead_device_executor_create(const ead_model *model, ead_device *device, ead_executor_size size,
                                      ead_executor **out, ead_error *err) {
    *out = NULL;
    ead_device_executor *x = calloc(1, sizeof *x);
    if (!x)
        return ead_fail_nomem(err);
    x->base = (ead_executor){
        .run = run,
        .copy_slot = copy_slot,
        .read_slot = read_slot,
        .write_slot = write_slot,
        .use_weights = use_weights,
        .destroy = destroy,
        .outline = &model->outline,
        .capacity = size.capacity,
        .max_rows = size.max_rows,
        .name = device->info.name,
        .head_on_device = ead_model_has_head(model),
    };
    x->model = model;
    x->device = device;
    x->max_runs = size.max_runs;
    ead_weight_set *set = ead_weight_set_hold(model);
    const ead_status status = set_up(x, set, err);
    ead_weight_set_release(set);
    if (status == EAD_OK)
        *out = &x->base;
    else
        destroy(&x->base);
    return status;
}
