#include "model/builder.h"

#include <math.h>
#include <stdlib.h>

#include "model/arch/arch.h"
#include "model/bind.h"

enum { MOST_ROTATED_POSITIONS = 1 << 21 }; /* the reach of ead_sin_cos */

static const ead_rows no_rows = {.width = 1};

static bool is_sound(const ead_builder *b) {
    return b->config->status == EAD_OK;
}

/* NULL after a fault. */
static void *allocate(ead_builder *b, size_t size) {
    void *memory = is_sound(b) ? ead_program_allocate(b->program, size) : NULL;
    if (!memory && is_sound(b))
        b->config->status = ead_fail_nomem(&b->config->error);
    return memory;
}

static ead_rows write_op(ead_builder *b, ead_op op, size_t width) {
    if (!is_sound(b))
        return no_rows;
    op.layer = b->layer;
    const ead_op *written = ead_program_write(b->program, op, width);
    if (written)
        return (ead_rows){.result = written->out, .width = width};
    b->config->status = ead_fail_nomem(&b->config->error);
    return no_rows;
}

static void check_positive(ead_builder *b, const char *what, float value) {
    if (!(isfinite(value) && value > 0))
        ead_config_fail(b->config, EAD_ERR_FORMAT, "%s is %g, not a positive number", what, value);
}

/* ---- Layers ---- */

void ead_enter_layer(ead_builder *b, size_t layer) {
    b->layer = layer;
    b->in_layer = true;
}

void ead_leave_layers(ead_builder *b) {
    b->layer++;
    b->in_layer = false;
    b->program->outline.n_layers = b->layer;
}

/* ---- Tables ---- */

ead_rows ead_embed(ead_builder *b, const char *name, size_t n_tokens, size_t width) {
    if (!(b->embedding = allocate(b, sizeof *b->embedding)))
        return no_rows;
    b->program->embedding = b->embedding;
    ead_bind_root(b, name);
    ead_bind_matrix(b, EAD_TOKEN_TABLE, (ead_weight){.name = name, .rows = n_tokens}, width, b->embedding);
    return write_op(b, (ead_op){.kind = EAD_OP_EMBED, .scale = 1, .embed.tokens = b->embedding}, width);
}

/* Returns the embedding, which is to take the table; or NULL after a fault. */
static ead_embed_op *bind_table(ead_builder *b, const char *name, size_t rows, ead_matrix **table) {
    if (!(*table = allocate(b, sizeof **table)))
        return NULL;
    ead_op *op = &b->program->written[b->program->n_written - 1];
    assert(op->kind == EAD_OP_EMBED);
    ead_bind_matrix(b, EAD_POSITION_TABLE, (ead_weight){.name = name, .rows = rows}, b->embedding->cols,
                    *table);
    return &op->embed;
}

void ead_embed_positions(ead_builder *b, const char *name, size_t n_positions) {
    ead_matrix *table;
    ead_embed_op *embed = bind_table(b, name, n_positions, &table);
    if (embed)
        embed->positions = table;
}

void ead_embed_types(ead_builder *b, const char *name, size_t n_types, bool takes_pairs) {
    ead_matrix *table;
    ead_embed_op *embed = bind_table(b, name, n_types, &table);
    if (!embed)
        return;
    embed->types = table;
    embed->takes_pairs = takes_pairs;
}

/* ---- Rows ---- */

static const ead_norm *bind_norm(ead_builder *b, const char *name, size_t width, ead_norm_style style) {
    if (!(style.epsilon >= 0 && style.epsilon < 1))
        ead_config_fail(b->config, EAD_ERR_FORMAT, "the norm's epsilon is %g, not between 0 and 1",
                        style.epsilon);
    ead_norm *norm = allocate(b, sizeof *norm);
    if (!norm)
        return NULL;
    *norm = (ead_norm){.width = width, .epsilon = style.epsilon, .center = style.center};
    ead_binding *weight = ead_bind_vector(b, name, ".weight", EAD_REQUIRED, width, &norm->weight);
    if (weight && style.less_one && !ead_is_gguf(b->config))
        weight->form = EAD_LESS_ONE;
    ead_bind_vector(b, name, ".bias", style.center ? EAD_REQUIRED : EAD_ABSENT, width, &norm->bias);
    return norm;
}

ead_rows ead_normalise(ead_builder *b, ead_rows x, const char *name, ead_norm_style style) {
    const ead_norm *norm = bind_norm(b, name, x.width, style);
    return write_op(b, (ead_op){.kind = EAD_OP_COPY, .in = x.result, .norm = norm, .scale = 1}, x.width);
}

ead_rows ead_scale(ead_builder *b, ead_rows x, float factor) {
    check_positive(b, "a multiplier", factor);
    return write_op(b, (ead_op){.kind = EAD_OP_COPY, .in = x.result, .scale = factor}, x.width);
}

void ead_add(ead_builder *b, ead_rows x, ead_rows y) {
    assert(!is_sound(b) || x.width == y.width);
    write_op(b, (ead_op){.kind = EAD_OP_COPY, .in = y.result, .out = x.result, .scale = 1, .add = true},
             x.width);
}

/* ---- Projections ---- */

static ead_module module_of(ead_builder *b, ead_weight weight) {
    const char *both = weight.merged_from ? weight.merged_from : weight.name;
    char layer[32] = "", whole[EAD_MAX_NAME];
    if (b->in_layer)
        snprintf(layer, sizeof layer, "%s.%zu.", ead_layers_name(b), b->layer);
    both += both[0] == '/';
    snprintf(whole, sizeof whole, "%s%.*s", layer, (int)strcspn(both, "|"), both);
    char *name = allocate(b, strlen(whole) + 1);
    const bool is_part = weight.stored_rows && !weight.merged_from;
    return (ead_module){
        .name = name ? memcpy(name, whole, strlen(whole) + 1) : NULL,
        .rows = is_part ? weight.stored_rows : weight.rows,
        .first_row = is_part ? weight.first_row : 0,
        .tiling = weight.tiling,
    };
}

static void bind_linear(ead_builder *b, ead_weight weight, size_t cols, ead_linear *linear) {
    linear->index = b->program->n_linears++;
    linear->module = module_of(b, weight);
    const size_t paired = ead_is_gguf(b->config) ? weight.paired : 0;
    ead_binding *matrix = ead_bind_matrix(b, EAD_IN_LAYER, weight, cols, &linear->matrix);
    if (matrix)
        matrix->paired = paired;
    ead_binding *bias = ead_bind_vector(b, weight.name, ".bias", weight.bias, weight.rows, &linear->bias);
    if (bias)
        bias->paired = paired;
}

static ead_rows project(ead_builder *b, ead_rows x, const ead_weight *weights, size_t count,
                        ead_activation activation) {
    assert(count <= EAD_MOST_PARTS);
    ead_linear *parts = allocate(b, count * sizeof *parts);
    size_t width = 0;
    for (size_t i = 0; parts && i < count; i++) {
        bind_linear(b, weights[i], x.width, &parts[i]);
        width = activation == EAD_LINEAR ? ead_round_up(width, EAD_PANEL) + weights[i].rows : weights[i].rows;
    }
    const ead_project_op projection = {.parts = parts, .n_parts = count, .activation = activation};
    return write_op(b, (ead_op){.kind = EAD_OP_PROJECT, .in = x.result, .scale = 1, .project = projection},
                    width);
}

ead_rows ead_project(ead_builder *b, ead_rows x, ead_weight weight) {
    return project(b, x, &weight, 1, EAD_LINEAR);
}

ead_rows ead_project_each(ead_builder *b, ead_rows x, const ead_weight *weights, size_t count) {
    return project(b, x, weights, count, EAD_LINEAR);
}

ead_rows ead_activate(ead_builder *b, ead_rows x, ead_activation activation, ead_weight weight) {
    return project(b, x, &weight, 1, activation);
}

ead_rows ead_gate(ead_builder *b, ead_rows x, ead_activation activation, ead_weight gate, ead_weight up) {
    assert(gate.rows == up.rows);
    return project(b, x, (const ead_weight[]){gate, up}, 2, activation);
}

/* ---- Attention ---- */

static void bind_factors(ead_builder *b, const char *name, ead_presence presence, size_t count,
                         float **table) {
    ead_binding *binding = ead_bind_vector(b, name, ".weight", presence, count, table);
    if (binding)
        binding->of_rotation = true;
}

ead_rotation *ead_rotate(ead_builder *b, ead_rope rope) {
    ead_rotation *rotation = allocate(b, sizeof *rotation);
    if (!rotation)
        return NULL;
    rotation->rope = rope;
    const size_t half = rope.width / 2;
    if (rope.long_from && ead_is_gguf(b->config)) {
        bind_factors(b, "rope_factors_short", EAD_REQUIRED, half, &rotation->short_factors);
        bind_factors(b, "rope_factors_long", EAD_REQUIRED, half, &rotation->long_factors);
    } else if (rope.yarn.factor == 0) {
        bind_factors(b, "|rope_freqs", EAD_OPTIONAL, half, &rotation->divisors);
    }
    return rotation;
}

static void check_heads(ead_builder *b, ead_heads heads) {
    if (heads.width == 0 || heads.width % EAD_HEAD_UNIT || heads.width > EAD_MAX_HEAD_DIM)
        ead_config_fail(
            b->config, EAD_ERR_UNSUPPORTED,
            "attention heads of width %zu are not supported; it must be a multiple of %d up to %d",
            heads.width, EAD_HEAD_UNIT, EAD_MAX_HEAD_DIM);
    if (heads.n_query % heads.n_key || heads.n_query * heads.width > EAD_MAX_WIDTH)
        ead_config_fail(b->config, EAD_ERR_FORMAT, "%zu query heads cannot share %zu key heads",
                        heads.n_query, heads.n_key);
    check_positive(b, "the attention scale", heads.scale);
    if (heads.growth.period)
        check_positive(b, "the queries' growth with the position", heads.growth.rate);
}

ead_rows ead_attend(ead_builder *b, ead_rows qkv, ead_heads heads, ead_head_norms norms) {
    check_heads(b, heads);
    assert(!is_sound(b) || qkv.width == (ead_query_heads(&heads) + 2 * heads.n_key) * heads.width);
    heads.skips_first = b->program->is_mtp;
    ead_op op = {.kind = EAD_OP_ATTEND, .in = qkv.result, .scale = 1, .attend.heads = heads};
    if (norms.query) {
        op.attend.query_norm = bind_norm(b, norms.query, heads.width, norms.style);
        op.attend.key_norm = bind_norm(b, norms.key, heads.width, norms.style);
    }
    return write_op(b, op, heads.n_query * heads.width);
}

ead_rows ead_attend_both_ways(ead_builder *b, ead_rows qkv, ead_heads heads) {
    check_heads(b, heads);
    if (heads.n_key != heads.n_query)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "an encoder whose query heads share keys is not supported");
    b->program->outline.is_encoder = true;
    const ead_op op = {.kind = EAD_OP_ATTEND_BOTH_WAYS, .in = qkv.result, .scale = 1, .attend.heads = heads};
    return write_op(b, op, heads.n_query * heads.width);
}

/* ---- Recurrent layers ---- */

ead_rows ead_convolve(ead_builder *b, ead_rows x, const char *name, size_t n_channels, size_t n_taps) {
    if (n_channels % EAD_PANEL || n_taps < 2)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "a convolution of %zu channels over %zu positions is not supported", n_channels,
                        n_taps);
    ead_vector *weights = allocate(b, sizeof *weights);
    if (!weights)
        return no_rows;
    const ead_convolve_op convolution = {.n_channels = n_channels, .n_taps = n_taps, .weights = weights};
    ead_bind_taps(b, name, n_channels, n_taps, &weights->values);
    return write_op(b, (ead_op){.kind = EAD_OP_CONVOLVE, .in = x.result, .scale = 1, .convolve = convolution},
                    n_channels);
}

static void check_delta_heads(ead_builder *b, ead_delta_heads heads) {
    if (heads.key_width % EAD_PANEL || heads.value_width % EAD_PANEL || heads.value_width == 0 ||
        ead_max(heads.key_width, heads.value_width) > EAD_MAX_HEAD_DIM)
        ead_config_fail(
            b->config, EAD_ERR_UNSUPPORTED,
            "recurrent heads of %zu by %zu are not supported; both must be multiples of %d up to %d",
            heads.key_width, heads.value_width, EAD_PANEL, EAD_MAX_HEAD_DIM);
    if (heads.n_value % heads.n_key)
        ead_config_fail(b->config, EAD_ERR_FORMAT, "%zu value heads cannot share %zu key heads",
                        heads.n_value, heads.n_key);
}

ead_rows ead_run_delta(ead_builder *b, ead_rows qkv, ead_rows gates, ead_delta_heads heads,
                       ead_delta_weights weights) {
    check_delta_heads(b, heads);
    ead_vector *rates = allocate(b, sizeof *rates), *biases = allocate(b, sizeof *biases);
    if (!rates || !biases)
        return no_rows;
    ead_binding *binding = ead_bind_vector(b, weights.rates, "", EAD_REQUIRED, heads.n_value, &rates->values);
    if (binding && !ead_is_gguf(b->config))
        binding->form = EAD_LOG_OF_NEGATIVE;
    ead_bind_vector(b, weights.step_biases, "", EAD_REQUIRED, heads.n_value, &biases->values);
    const ead_delta_op rule = {
        .heads = heads,
        .gates_at = qkv.width,
        .rates = rates,
        .step_biases = biases,
        .norm = bind_norm(b, weights.norm, heads.value_width, weights.style),
    };
    const ead_op op = {
        .kind = EAD_OP_DELTA, .in = qkv.result, .second = gates.result, .scale = 1, .delta = rule};
    return write_op(b, op, heads.n_value * heads.value_width);
}

/* ---- Experts ---- */

ead_experts_op ead_new_experts(ead_builder *b, ead_routing routing, ead_activation activation) {
    ead_expert *experts = allocate(b, ead_expert_count(&routing) * sizeof *experts);
    return (ead_experts_op){.routing = routing, .activation = activation, .experts = experts};
}

/* `routing` is NULL for the shared expert. */
static void bind_expert_part(ead_builder *b, ead_weight weight, size_t cols, const ead_routing *routing,
                             ead_matrix *matrix) {
    ead_binding *binding = ead_bind_matrix(b, EAD_IN_LAYER, weight, cols, matrix);
    if (!binding || !routing)
        return;
    binding->routed = true;
    binding->read_share = (double)routing->n_chosen / (double)routing->n_experts;
}

void ead_set_expert(ead_builder *b, ead_experts_op *op, size_t index, ead_expert_weights weights) {
    if (!is_sound(b))
        return;
    const ead_routing *routing = index < op->routing.n_experts ? &op->routing : NULL;
    ead_expert *expert = &op->experts[index];
    bind_expert_part(b, weights.gate, weights.down.rows, routing, &expert->gate);
    bind_expert_part(b, weights.up, weights.down.rows, routing, &expert->up);
    bind_expert_part(b, weights.down, weights.gate.rows, routing, &expert->down);
}

ead_rows ead_run_experts(ead_builder *b, ead_rows x, ead_rows logits, ead_experts_op op) {
    const ead_op mixture = {
        .kind = EAD_OP_EXPERTS, .in = x.result, .second = logits.result, .scale = 1, .experts = op};
    return write_op(b, mixture, x.width);
}

/* ---- The head ---- */

void ead_end_without_head(ead_builder *b, ead_rows x, size_t context) {
    if (!is_sound(b))
        return;
    b->program->head = (ead_head_op){.in = x.result, .scale = 1};
    const bool has_table = b->program->written[0].embed.positions != NULL;
    b->program->outline.context = has_table ? context : ead_min(context, MOST_ROTATED_POSITIONS);
}

void ead_predict(ead_builder *b, ead_rows x, ead_head_style style, size_t context) {
    check_positive(b, "the logits' scale", style.scale);
    if (style.cap != 0)
        check_positive(b, "the logit cap", style.cap);
    ead_end_without_head(b, x, context);
    ead_matrix *own = allocate(b, sizeof *own);
    if (!own || (style.own_matrix == EAD_REQUIRED && b->config->lacks_head))
        return;
    ead_head_op *head = &b->program->head;
    head->matrix = ead_bind_head(b, style.own_matrix, own) ? own : b->embedding;
    head->scale = style.scale;
    head->cap = style.cap;
}

/* ---- An MTP layer ---- */

ead_rows ead_embed_as_model(ead_builder *b, size_t width) {
    return write_op(b, (ead_op){.kind = EAD_OP_EMBED, .scale = 1}, width);
}

void ead_predict_as_model(ead_builder *b, ead_rows x) {
    b->program->head.in = x.result;
}

ead_rows ead_recall(ead_builder *b, size_t width) {
    return write_op(b, (ead_op){.kind = EAD_OP_RECALL, .scale = 1}, width);
}

ead_rows ead_join(ead_builder *b, ead_rows first, ead_rows second) {
    const ead_op op = {.kind = EAD_OP_JOIN, .in = first.result, .second = second.result, .scale = 1};
    return write_op(b, op, first.width + second.width);
}

/* ---- The whole ---- */

ead_status ead_build(ead_builder *b, ead_error *err) {
    b->root = b->root ? b->root : "";
    b->used = b->checkpoint ? calloc(b->checkpoint->tensors.count + 1, sizeof *b->used) : NULL;
    if (b->checkpoint && !b->used)
        return ead_fail_nomem(err);
    (b->program->is_mtp ? b->config->arch->build_mtp : b->config->arch->build)(b);
    ead_refuse_unbound(b);
    free(b->used);
    return ead_config_outcome(b->config, err);
}
