/* Puts a model's weights on a device, leaves on the CPU the experts that do not fit, and lets the host go of
 * the rest. */
#include <stdlib.h>

#include "base/system.h"
#include "executor/device/pass/executor.h"

enum { ALIGNMENT = 256 };

#define MOST_SPARE_BYTES ((size_t)4 << 30)

static const ead_device_need weights_need = {
    .what = "the weights", .advice = "use a smaller model, fewer bits (the option 'quant') or a layer split"};

/* ---- What goes where ---- */

static size_t routed_bytes(const ead_experts_op *op) {
    size_t bytes = 0;
    for (const ead_expert *e = op->experts; e < op->experts + op->routing.n_experts; e++)
        bytes += ead_matrix_bytes(&e->gate) + ead_matrix_bytes(&e->up) + ead_matrix_bytes(&e->down);
    return bytes;
}

typedef struct {
    size_t n_host_layers, bytes, free_bytes; /* the last two are the device's */
} division;

static size_t usual_spare_bytes(size_t free_bytes) {
    return ead_min(free_bytes / 4, MOST_SPARE_BYTES);
}

/* Experts leave a quarter of the memory, up to a bound, or else what the rest is known to need and a margin.
 * Those that the host reads from disk all stay there. */
static division divide(const ead_backend *backend, const ead_weight_set *set, ead_claims claims) {
    division d = {
        .bytes = set->weights.region_size + (set->mtp ? set->mtp->weights.region_size : 0),
        .free_bytes = ead_device_free_bytes(backend->device),
    };
    const size_t usual = usual_spare_bytes(d.free_bytes);
    const size_t own = ead_min(claims.cache_bytes + claims.step_bytes, d.free_bytes);
    const size_t spare = ead_max(usual, own + claims.later_bytes + usual / 8);
    const bool are_on_disk = set->weights.experts != NULL;
    d.bytes -= are_on_disk ? set->weights.expert_bytes : 0;
    for (const ead_op *op = set->program.ops; op < set->program.ops + set->program.n_ops; op++) {
        if (op->kind != EAD_OP_EXPERTS)
            continue;
        if (!are_on_disk && d.n_host_layers >= backend->cpu_experts && d.bytes + spare <= d.free_bytes)
            break;
        d.n_host_layers++;
        d.bytes -= are_on_disk ? 0 : routed_bytes(&op->experts);
    }
    return d;
}

size_t ead_count_host_layers(const ead_backend *backend, const ead_weight_set *set, ead_claims claims) {
    return divide(backend, set, claims).n_host_layers;
}

bool ead_are_on_host(const ead_device_executor *x, const ead_program *program, const ead_op *mixture) {
    size_t earlier = 0;
    for (const ead_op *op = program->ops; op < mixture; op++)
        earlier += op->kind == EAD_OP_EXPERTS;
    return !program->is_mtp && earlier < x->weights.n_host_layers;
}

ead_status ead_device_room(const ead_backend *backend, const ead_weight_set *set, ead_claims claims,
                           size_t *room, ead_error *err) {
    const size_t free_bytes = ead_device_free_bytes(backend->device);
    claims.cache_bytes =
        claims.cache_bytes ? ead_min(claims.cache_bytes, free_bytes) : usual_spare_bytes(free_bytes);
    const division d = divide(backend, set, claims);
    const size_t left = d.free_bytes - ead_min(d.free_bytes, d.bytes);
    *room = left - ead_min(left, claims.later_bytes);
    EAD_TRY(ead_device_outcome(backend->device, err));
    return left ? EAD_OK : ead_device_refuse(backend->device, &weights_need, d.bytes, d.free_bytes, err);
}

/* ---- Arrays. Each function runs twice, as an ead_lay_out_fn does. ---- */

typedef struct {
    ead_device_executor *x;
    ead_device_memory *memory;
    bool is_mtp; /* whose weights several sets may share, so the host keeps them */
} uploader;

static void write_matrix(const uploader *u, ead_device_ptr place, const ead_matrix *matrix) {
    ead_device_weights *w = &u->x->weights;
    if (place.buffer)
        ead_device_write(u->x->device, place, matrix->panels, ead_matrix_bytes(matrix));
    if (u->is_mtp)
        return;
    if (EAD_RESERVE(w->held, w->held_capacity, w->n_held + 1))
        w->held[w->n_held++] =
            (ead_held_matrix){.panels = matrix->panels, .size = ead_matrix_bytes(matrix), .place = place};
    else
        u->memory->failed = true;
}

static ead_device_ptr upload_floats(const uploader *u, const float *values, size_t count) {
    const ead_device_ptr place = ead_device_carve(u->memory, values ? count * sizeof *values : 0);
    if (place.buffer)
        ead_device_write(u->x->device, place, values, count * sizeof *values);
    return place;
}

static ead_device_ptr upload_vector(const uploader *u, const ead_vector *vector, size_t count) {
    return upload_floats(u, vector ? vector->values : NULL, count);
}

static ead_device_ptr upload_norm(const uploader *u, const ead_norm *norm) {
    return norm ? upload_floats(u, norm->weight, norm->width) : EAD_ABSENT_BUFFER;
}

static ead_device_ptr upload_rotation(const uploader *u, const ead_rotation *rotation) {
    return rotation ? upload_floats(u, rotation->frequencies, rotation->rope.width) : EAD_ABSENT_BUFFER;
}

/* The head and the MTP layer may share the embedding's. */
static ead_device_ptr upload_table(const uploader *u, const ead_matrix *matrix) {
    const ead_device_weights *w = &u->x->weights;
    if (!matrix)
        return EAD_ABSENT_BUFFER;
    for (const ead_held_matrix *held = w->held; held < w->held + w->n_held; held++)
        if (held->panels == matrix->panels)
            return held->place;
    const ead_device_ptr place = ead_device_carve(u->memory, ead_matrix_bytes(matrix));
    write_matrix(u, place, matrix);
    return place;
}

/* ---- An operation's matrices ---- */

typedef struct {
    const ead_matrix *matrix; /* or NULL, if it stays on the host */
    const float *bias;
} linear;

static size_t count_linears(const ead_op *op) {
    if (op->kind == EAD_OP_EXPERTS)
        return EAD_EXPERT_MATRICES * ead_expert_count(&op->experts.routing);
    return op->kind == EAD_OP_PROJECT ? op->project.n_parts : op->groups.n_groups;
}

static linear linear_of(const ead_op *op, const ead_device_op *own, size_t i) {
    if (op->kind == EAD_OP_PROJECT)
        return (linear){&op->project.parts[i].matrix, op->project.parts[i].bias};
    if (op->kind == EAD_OP_PROJECT_GROUPS)
        return (linear){&op->groups.matrices[i], NULL};
    const size_t index = i / EAD_EXPERT_MATRICES;
    const ead_expert *e = &op->experts.experts[index];
    const linear roles[] = {[EAD_GATE] = {&e->gate, e->gate_bias},
                            [EAD_UP] = {&e->up, e->up_bias},
                            [EAD_DOWN] = {&e->down, e->down_bias}};
    return own->experts.are_on_host && index < op->experts.routing.n_experts ? (linear){0}
                                                                             : roles[i % EAD_EXPERT_MATRICES];
}

static bool gates(const ead_op *op, size_t i) {
    if (op->kind == EAD_OP_EXPERTS)
        return i % EAD_EXPERT_MATRICES == EAD_GATE;
    return op->kind == EAD_OP_PROJECT && op->project.activation != EAD_LINEAR && op->project.n_parts == 2 &&
           i == 0;
}

static bool are_scaled_alike(ead_type a, ead_type b) {
    const ead_layout first = ead_layout_of(a), second = ead_layout_of(b);
    return first.mins == second.mins &&
           (first.scales == EAD_SCALES_HALVES) == (second.scales == EAD_SCALES_HALVES);
}

static bool can_tile(const ead_op *op, const ead_device_op *own) {
    for (size_t i = 0; i < count_linears(op); i++) {
        const ead_matrix *matrix = linear_of(op, own, i).matrix;
        if (matrix && ead_type_is_float(matrix->type))
            return false;
        if (matrix && gates(op, i) && !are_scaled_alike(matrix->type, linear_of(op, own, i + 1).matrix->type))
            return false;
    }
    return true;
}

static bool takes_blocks(const ead_op *op, const ead_device_op *own) {
    for (size_t i = 0; i < count_linears(op); i++) {
        const ead_matrix *matrix = linear_of(op, own, i).matrix;
        const bool reads_input = op->kind != EAD_OP_EXPERTS || i % EAD_EXPERT_MATRICES != EAD_DOWN;
        if (matrix && reads_input && !ead_type_is_float(matrix->type))
            return true;
    }
    return false;
}

/* Moves `used` past it. A part that another follows in the result takes in the gap between them. */
static ead_device_matrix describe(const ead_op *op, size_t i, linear l, size_t *used) {
    if (!l.matrix)
        return (ead_device_matrix){0};
    ead_device_matrix own = {
        .panels = ead_round_up(*used, ALIGNMENT),
        .bias = EAD_NO_BIAS,
        .type = l.matrix->type,
        .rows = (uint32_t)l.matrix->rows,
        .n_blocks = (uint32_t)ead_div_up(l.matrix->cols, EAD_BLOCK),
    };
    if (op->kind == EAD_OP_PROJECT_GROUPS)
        own.column = (uint32_t)(i * (l.matrix->rows + op->groups.passed));
    if (op->kind == EAD_OP_PROJECT)
        own.column = (uint32_t)ead_part_column(&op->project, i);
    if (op->kind == EAD_OP_PROJECT && op->project.activation == EAD_LINEAR && i + 1 < op->project.n_parts)
        own.rows = (uint32_t)ead_round_up(own.rows, EAD_PANEL);
    *used = own.panels + ead_matrix_bytes(l.matrix);
    if (l.bias) {
        own.bias = ead_round_up(*used, ALIGNMENT);
        *used = own.bias + own.rows * sizeof *l.bias;
    }
    return own;
}

static void upload_linears(const uploader *u, const ead_op *op, ead_device_op *own) {
    ead_device *device = u->x->device;
    ead_device_matrix list[EAD_EXPERT_MATRICES * (EAD_MOST_EXPERTS + 1)];
    const size_t count = count_linears(op),
                 list_bytes = op->kind == EAD_OP_PROJECT ? 0 : count * sizeof *list;
    size_t used = list_bytes;
    for (size_t i = 0; i < count; i++)
        list[i] = describe(op, i, linear_of(op, own, i), &used);
    own->matrices = ead_device_carve(u->memory, used);
    own->can_tile = can_tile(op, own);
    own->takes_blocks = takes_blocks(op, own);
    for (size_t i = 0; i < count; i++) {
        const linear l = linear_of(op, own, i);
        if (l.matrix)
            write_matrix(u, ead_device_at(own->matrices, list[i].panels), l.matrix);
        if (l.bias && own->matrices.buffer)
            ead_device_write(device, ead_device_at(own->matrices, list[i].bias), l.bias,
                             list[i].rows * sizeof *l.bias);
    }
    if (op->kind == EAD_OP_PROJECT) {
        memcpy(own->parts, list, count * sizeof *list);
    } else if (own->matrices.buffer) {
        ead_device_write(device, own->matrices, list, list_bytes);
        ead_device_await_writes(device);
    }
}

/* ---- Operations ---- */

static void upload_experts(const uploader *u, const ead_op *op, ead_device_op *own) {
    const ead_experts_op *e = &op->experts;
    const ead_routing *r = &e->routing;
    own->experts.biases = upload_vector(u, e->biases, r->n_experts);
    own->experts.scales = upload_vector(u, e->scales, r->n_experts);
    own->experts.table = upload_vector(u, e->table, u->x->model->outline.n_logits * r->n_chosen);
    for (size_t i = own->experts.are_on_host ? r->n_experts : 0; i < ead_expert_count(r); i++)
        own->experts.hands_on_blocks |= !ead_type_is_float(e->experts[i].down.type);
    upload_linears(u, op, own);
}

static void upload_attention(const uploader *u, const ead_attend_op *op, ead_device_op *own) {
    own->attend.query_norm = upload_norm(u, op->query_norm);
    own->attend.key_norm = upload_norm(u, op->key_norm);
    own->attend.value_norm = upload_norm(u, op->value_norm);
    own->attend.sinks = upload_vector(u, op->sinks, op->heads.n_query);
    own->attend.frequencies = upload_rotation(u, op->heads.rotation);
}

static void upload_op(const uploader *u, const ead_program *program, const ead_op *op, ead_device_op *own) {
    own->norm = upload_norm(u, op->norm);
    own->norm_bias = op->norm ? upload_floats(u, op->norm->bias, op->norm->width) : EAD_ABSENT_BUFFER;
    switch (op->kind) {
    case EAD_OP_EMBED:
        own->embed.tokens =
            upload_table(u, op->embed.tokens ? op->embed.tokens : u->x->weights.set->program.embedding);
        own->embed.positions = upload_table(u, op->embed.positions);
        own->embed.types = upload_table(u, op->embed.types);
        break;
    case EAD_OP_PROJECT:
    case EAD_OP_PROJECT_GROUPS:
        upload_linears(u, op, own);
        break;
    case EAD_OP_EXPERTS:
        own->experts.are_on_host = ead_are_on_host(u->x, program, op);
        upload_experts(u, op, own);
        break;
    case EAD_OP_ATTEND:
    case EAD_OP_ATTEND_LATENT:
        upload_attention(u, ead_attention_of(op), own);
        break;
    case EAD_OP_KEEP:
        own->attend.frequencies = upload_rotation(u, op->keep.rotation);
        break;
    case EAD_OP_SELECT:
        own->attend.frequencies = upload_rotation(u, op->select.entries.rotation);
        break;
    case EAD_OP_CONVOLVE:
        own->vector = upload_vector(u, op->convolve.weights, op->convolve.n_taps * op->convolve.n_channels);
        break;
    case EAD_OP_COMPRESS:
        own->vector =
            upload_vector(u, op->compress.biases, op->compress.ratio * ead_compressed_columns(&op->compress));
        break;
    case EAD_OP_MULTIPLY:
        own->vector = upload_vector(u, op->multiply.factors, op->multiply.n_factors);
        break;
    case EAD_OP_DELTA:
        own->delta.rates = upload_vector(u, op->delta.rates, op->delta.heads.n_value);
        own->delta.step_biases = upload_vector(u, op->delta.step_biases, op->delta.heads.n_value);
        own->delta.norm = upload_norm(u, op->delta.norm);
        break;
    case EAD_OP_BALANCE:
        own->balance.scales = upload_vector(u, op->balance.scales, op->balance.n_rounds ? 3 : 1);
        own->balance.biases = upload_vector(u, op->balance.biases, program->widths[op->in]);
        break;
    case EAD_OP_COPY:
    case EAD_OP_RECALL:
    case EAD_OP_JOIN:
    case EAD_OP_ATTEND_BOTH_WAYS:
    case EAD_OP_SLICE:
    case EAD_OP_BLEND:
    case EAD_OP_SPREAD:
    case EAD_OP_KINDS:
        break;
    }
}

static void upload_pass(const uploader *u, const ead_device_pass *pass) {
    memset(pass->ops, 0, pass->program->n_ops * sizeof *pass->ops);
    for (size_t i = 0; i < pass->program->n_ops; i++)
        upload_op(u, pass->program, &pass->program->ops[i], &pass->ops[i]);
}

static void lay_out(ead_device_memory *m, void *context) {
    ead_device_executor *x = context;
    const ead_matrix *head = x->weights.set->program.head.matrix;
    uploader u = {.x = x, .memory = m};
    x->weights.n_held = 0;
    if (x->base.head_on_device) {
        x->head.weights = upload_table(&u, head);
        x->head.weight_type = head->type;
    }
    upload_pass(&u, &x->passes[EAD_MODEL_PASS]);
    u.is_mtp = true;
    if (x->passes[EAD_MTP_PASS].program)
        upload_pass(&u, &x->passes[EAD_MTP_PASS]);
}

/* ---- The host's copy ---- */

void ead_device_take_weights(ead_device_executor *x) {
    ead_device_weights *w = &x->weights;
    if (!w->takes || w->status != EAD_OK || x->device->status != EAD_OK)
        return;
    const ead_weights *weights = &w->set->weights;
    for (ead_held_matrix *held = w->held; held < w->held + w->n_held; held++) {
        ead_region_discard(weights->region, weights->region_size,
                           (size_t)(held->panels - (uint8_t *)weights->region), held->size);
        held->is_taken = true;
        w->set->taken_bytes += held->size;
    }
}

static void give_back(ead_device_executor *x, ead_held_matrix *held) {
    if (!held->is_taken)
        return;
    ead_device_read(x->device, held->panels, held->place, held->size);
    held->is_taken = false;
    x->weights.set->taken_bytes -= held->size;
}

void ead_device_return_head(ead_device_executor *x) {
    if (x->base.head_on_device)
        give_back(x, x->weights.held);
}

/* ---- Loading ---- */

/* A request that still holds the old weights may have its turn later, and the device's copy is the only one.
 */
static void turn_to(ead_device_executor *x, ead_weight_set *set) {
    ead_device_weights *w = &x->weights;
    if (set == w->set)
        return;
    for (size_t i = 0; w->set && w->set->holders > 1 && i < w->n_held; i++)
        give_back(x, &w->held[i]);
    ead_weight_set_release(w->set);
    set->holders++;
    w->set = set;
    w->n_held = 0;
}

static bool start_pass(ead_device_pass *pass, const ead_weight_set *set) {
    free(pass->ops);
    pass->program = set ? &set->program : NULL;
    pass->ops = set ? calloc(set->program.n_ops, sizeof *pass->ops) : NULL;
    return !set || pass->ops;
}

/* An update overwrites the old ones. If its sizes differ they go first, so that it needs no room for both. */
void ead_device_load_weights(ead_device_executor *x, ead_weight_set *set) {
    ead_device_weights *w = &x->weights;
    ead_device_need need = weights_need;
    need.lay_out = lay_out;
    need.context = x;
    turn_to(x, set);
    if (!start_pass(&x->passes[EAD_MODEL_PASS], set) || !start_pass(&x->passes[EAD_MTP_PASS], set->mtp)) {
        w->status = ead_fail_nomem(&w->error);
    } else if (set->weights.experts && w->n_host_layers < ead_count_mixtures(&set->program)) {
        w->status = ead_fail(
            &w->error, EAD_ERR_NOMEM,
            "the new weights' experts do not fit the host's memory; load them as a model of their own");
    } else if (w->status != EAD_OK || !ead_device_place_again(&w->memory, need)) {
        ead_device_release(&w->memory);
        w->status = ead_device_reserve(x->device, need, &w->memory, &w->error);
    }
    ead_device_await_writes(x->device);
}

void ead_device_free_weights(ead_device_executor *x) {
    ead_device_release(&x->weights.memory);
    ead_weight_set_release(x->weights.set);
    free(x->weights.held);
    for (size_t i = 0; i < EAD_PASSES; i++)
        free(x->passes[i].ops);
}
