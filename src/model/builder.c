#include "model/builder.h"

#include <math.h>
#include <stdlib.h>

#include "model/arch/arch.h"
#include "model/writing.h"

enum { MOST_ROTATED_POSITIONS = 1 << 21 }; /* the reach of ead_sin_cos */
enum { MOST_COLUMNS = EAD_MOST_PARTS * EAD_MAX_WIDTH };

void *ead_new_block(ead_builder *b, size_t size) {
    void *memory = ead_is_sound(b) ? ead_program_allocate(b->program, size) : NULL;
    if (!memory && ead_is_sound(b))
        b->config->status = ead_fail_nomem(&b->config->error);
    return memory;
}

ead_rows ead_write_op(ead_builder *b, ead_op op, size_t width) {
    if (width > MOST_COLUMNS)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED, "rows of %zu values are not supported", width);
    if (!ead_is_sound(b))
        return EAD_NO_ROWS;
    op.layer = b->layer;
    const ead_op *written = ead_program_write(b->program, op, width);
    if (written)
        return (ead_rows){.result = written->out, .width = width};
    b->config->status = ead_fail_nomem(&b->config->error);
    return EAD_NO_ROWS;
}

void ead_check_positive(ead_builder *b, const char *what, float value) {
    if (!(isfinite(value) && value > 0))
        ead_config_fail(b->config, EAD_ERR_FORMAT, "%s is %g, not a positive number", what, value);
}

const ead_vector *ead_new_vector(ead_builder *b, const char *name, size_t n_rows, size_t length) {
    ead_vector *vector = name ? ead_new_block(b, sizeof *vector) : NULL;
    if (vector)
        ead_bind_rows(b, name, n_rows, length, &vector->values);
    return vector;
}

/* ---- Layers ---- */

void ead_enter_layer(ead_builder *b, size_t layer) {
    b->layer = layer;
    b->in_layer = true;
}

void ead_leave_layers(ead_builder *b) {
    b->layer++;
    b->in_layer = false;
    ead_outline *outline = &b->program->outline;
    outline->n_layers = b->layer;
    for (size_t i = 0; i < b->program->n_written; i++) {
        const ead_op *op = &b->program->written[i];
        if (op->kind == EAD_OP_ATTEND && op->attend.shares)
            outline->n_joined =
                ead_max(outline->n_joined, b->layer - ead_program_writer(b->program, op->source)->layer);
    }
}

/* ---- Tables ---- */

ead_rows ead_embed(ead_builder *b, const char *name, size_t n_tokens, size_t width) {
    if (!(b->embedding = ead_new_block(b, sizeof *b->embedding)))
        return EAD_NO_ROWS;
    b->program->embedding = b->embedding;
    ead_bind_root(b, name);
    ead_bind_matrix(b, EAD_TOKEN_TABLE, (ead_weight){.name = name, .rows = n_tokens}, width, b->embedding);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_EMBED, .scale = 1, .embed.tokens = b->embedding}, width);
}

ead_rows ead_look_up(ead_builder *b, const char *name, size_t n_tokens, size_t width) {
    ead_matrix *table = ead_new_block(b, sizeof *table);
    if (table)
        ead_bind_matrix(b, EAD_TOKEN_TABLE, (ead_weight){.name = name, .rows = n_tokens}, width, table);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_EMBED, .scale = 1, .embed.tokens = table}, width);
}

/* Returns the embedding, which is to take the table; or NULL after a fault. */
static ead_embed_op *bind_table(ead_builder *b, const char *name, size_t rows, ead_matrix **table) {
    if (!(*table = ead_new_block(b, sizeof **table)))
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

static float *make_ones(ead_builder *b, size_t width) {
    float *ones = ead_new_block(b, ead_round_up(width, EAD_BLOCK) * sizeof *ones);
    for (size_t i = 0; ones && i < width; i++)
        ones[i] = 1;
    return ones;
}

const ead_norm *ead_new_norm(ead_builder *b, const char *name, size_t width, ead_norm_style style) {
    if (!(style.epsilon >= 0 && style.epsilon < 1))
        ead_config_fail(b->config, EAD_ERR_FORMAT, "the norm's epsilon is %g, not between 0 and 1",
                        style.epsilon);
    ead_norm *norm = ead_new_block(b, sizeof *norm);
    if (!norm)
        return NULL;
    *norm = (ead_norm){.width = width, .epsilon = style.epsilon, .center = style.center};
    if (!name) {
        norm->weight = make_ones(b, width);
        return norm;
    }
    ead_binding *weight = ead_bind_vector(b, name, ".weight", EAD_REQUIRED, width, &norm->weight);
    if (weight && style.less_one && !ead_is_gguf(b->config))
        weight->form = EAD_LESS_ONE;
    ead_bind_vector(b, name, ".bias", style.center ? EAD_REQUIRED : EAD_ABSENT, width, &norm->bias);
    return norm;
}

ead_rows ead_normalise(ead_builder *b, ead_rows x, const char *name, ead_norm_style style) {
    return ead_normalise_each(b, x, x.width, name, style);
}

ead_rows ead_normalise_each(ead_builder *b, ead_rows x, size_t width, const char *name,
                            ead_norm_style style) {
    const ead_norm *norm = ead_new_norm(b, name, width, style);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_COPY, .in = x.result, .norm = norm, .scale = 1}, x.width);
}

ead_rows ead_scale(ead_builder *b, ead_rows x, float factor) {
    ead_check_positive(b, "a multiplier", factor);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_COPY, .in = x.result, .scale = factor}, x.width);
}

ead_rows ead_multiply(ead_builder *b, ead_rows x, ead_rows y) {
    assert(!ead_is_sound(b) || x.width == y.width);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_MULTIPLY, .in = x.result, .second = y.result, .scale = 1},
                        x.width);
}

ead_rows ead_multiply_by(ead_builder *b, ead_rows x, const char *name, size_t n_factors) {
    const ead_multiply_op by = {.factors = ead_new_vector(b, name, 1, n_factors), .n_factors = n_factors};
    return ead_write_op(b, (ead_op){.kind = EAD_OP_MULTIPLY, .in = x.result, .scale = 1, .multiply = by},
                        x.width);
}

ead_rows ead_slice(ead_builder *b, ead_rows x, size_t first, size_t width) {
    assert(!ead_is_sound(b) || first + width <= x.width);
    const ead_slice_op slice = {.first = first, .copies = 1};
    return ead_write_op(b, (ead_op){.kind = EAD_OP_SLICE, .in = x.result, .scale = 1, .slice = slice}, width);
}

ead_rows ead_repeat(ead_builder *b, ead_rows x, size_t copies) {
    return ead_write_op(b, (ead_op){.kind = EAD_OP_SLICE, .in = x.result, .scale = 1, .slice.copies = copies},
                        copies * x.width);
}

void ead_add(ead_builder *b, ead_rows x, ead_rows y) {
    assert(!ead_is_sound(b) || x.width == y.width);
    ead_write_op(b, (ead_op){.kind = EAD_OP_COPY, .in = y.result, .out = x.result, .scale = 1, .add = true},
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
    char *name = ead_new_block(b, strlen(whole) + 1);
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
    ead_binding *matrix = ead_bind_matrix(b, EAD_IN_LAYER, weight, cols, &linear->matrix);
    if (matrix && ead_is_gguf(b->config))
        matrix->paired = weight.paired;
    ead_bind_bias(b, weight, &linear->bias);
}

static ead_rows project(ead_builder *b, ead_rows x, const ead_weight *weights, size_t count,
                        ead_activation activation) {
    assert(count <= EAD_MOST_PARTS);
    ead_linear *parts = ead_new_block(b, count * sizeof *parts);
    size_t width = 0;
    for (size_t i = 0; parts && i < count; i++) {
        bind_linear(b, weights[i], x.width, &parts[i]);
        width = activation == EAD_LINEAR ? ead_round_up(width, EAD_PANEL) + weights[i].rows : weights[i].rows;
    }
    const ead_project_op projection = {.parts = parts, .n_parts = count, .activation = activation};
    return ead_write_op(
        b, (ead_op){.kind = EAD_OP_PROJECT, .in = x.result, .scale = 1, .project = projection}, width);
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

ead_rows ead_project_groups(ead_builder *b, ead_rows x, size_t n_groups, size_t passed, ead_weight first,
                            size_t stride) {
    if (n_groups > EAD_MOST_GROUPS || x.width % n_groups || x.width / n_groups <= passed)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "a projection of %zu values in %zu groups is not supported", x.width, n_groups);
    ead_matrix *matrices = ead_new_block(b, n_groups * sizeof *matrices);
    for (size_t i = 0; matrices && i < n_groups; i++) {
        ead_weight weight = first;
        if (first.stack.count)
            weight.stack.index = i;
        else if (first.transposed)
            weight.first_col += i * stride;
        else
            weight.first_row += i * stride;
        ead_bind_matrix(b, EAD_IN_LAYER, weight, x.width / n_groups - passed, &matrices[i]);
    }
    const ead_groups_op groups = {.matrices = matrices, .n_groups = n_groups, .passed = passed};
    return ead_write_op(b,
                        (ead_op){.kind = EAD_OP_PROJECT_GROUPS, .in = x.result, .scale = 1, .groups = groups},
                        n_groups * (first.rows + passed));
}

/* ---- Residual streams ---- */

ead_rows ead_balance(ead_builder *b, ead_rows logits, ead_balancing balancing) {
    assert(!ead_is_sound(b) || logits.width == ead_stream_weights(balancing));
    ead_check_positive(b, "the residual streams' epsilon", balancing.epsilon);
    ead_balance_op op = {
        .n_streams = balancing.n_streams, .n_rounds = balancing.n_rounds, .epsilon = balancing.epsilon};
    op.scales = ead_new_vector(b, balancing.scales, 1, op.n_rounds ? 3 : 1);
    op.biases = ead_new_vector(b, balancing.biases, 1, logits.width);
    return ead_write_op(b, (ead_op){.kind = EAD_OP_BALANCE, .in = logits.result, .scale = 1, .balance = op},
                        logits.width);
}

ead_rows ead_blend(ead_builder *b, ead_rows streams, ead_rows weights, size_t n_streams) {
    const ead_op op = {.kind = EAD_OP_BLEND, .in = streams.result, .second = weights.result, .scale = 1};
    return ead_write_op(b, op, streams.width / n_streams);
}

void ead_spread(ead_builder *b, ead_rows streams, ead_rows y, ead_rows weights) {
    const ead_op op = {.kind = EAD_OP_SPREAD,
                       .in = y.result,
                       .second = weights.result,
                       .out = streams.result,
                       .scale = 1,
                       .add = true};
    ead_write_op(b, op, streams.width);
}

/* ---- Recurrent layers ---- */

ead_rows ead_convolve(ead_builder *b, ead_rows x, const char *name, size_t n_channels, size_t n_taps) {
    if (n_channels % EAD_PANEL || n_taps < 2)
        ead_config_fail(b->config, EAD_ERR_UNSUPPORTED,
                        "a convolution of %zu channels over %zu positions is not supported", n_channels,
                        n_taps);
    ead_vector *weights = ead_new_block(b, sizeof *weights);
    if (!weights)
        return EAD_NO_ROWS;
    const ead_convolve_op convolution = {.n_channels = n_channels, .n_taps = n_taps, .weights = weights};
    ead_bind_taps(b, name, n_channels, n_taps, &weights->values);
    return ead_write_op(
        b, (ead_op){.kind = EAD_OP_CONVOLVE, .in = x.result, .scale = 1, .convolve = convolution},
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
    ead_vector *rates = ead_new_block(b, sizeof *rates), *biases = ead_new_block(b, sizeof *biases);
    if (!rates || !biases)
        return EAD_NO_ROWS;
    ead_binding *binding = ead_bind_vector(b, weights.rates, "", EAD_REQUIRED, heads.n_value, &rates->values);
    if (binding && !ead_is_gguf(b->config))
        binding->form = EAD_LOG_OF_NEGATIVE;
    ead_bind_vector(b, weights.step_biases, "", EAD_REQUIRED, heads.n_value, &biases->values);
    const ead_delta_op rule = {
        .heads = heads,
        .gates_at = qkv.width,
        .rates = rates,
        .step_biases = biases,
        .norm = ead_new_norm(b, weights.norm, heads.value_width, weights.style),
    };
    const ead_op op = {
        .kind = EAD_OP_DELTA, .in = qkv.result, .second = gates.result, .scale = 1, .delta = rule};
    return ead_write_op(b, op, heads.n_value * heads.value_width);
}

/* ---- Experts ---- */

ead_experts_op ead_new_experts(ead_builder *b, ead_routing routing, ead_activation activation,
                               ead_clamp clamp, ead_router_weights weights) {
    ead_check_positive(b, "the scale of the experts' weights", routing.scale);
    if (clamp.limit != 0)
        ead_check_positive(b, "the activation's limit", clamp.limit);
    ead_experts_op op = {.routing = routing, .activation = activation, .clamp = clamp};
    op.experts = ead_new_block(b, ead_expert_count(&routing) * sizeof *op.experts);
    op.biases = ead_new_vector(b, weights.biases, 1, routing.n_experts);
    op.scales = ead_new_vector(b, weights.scales, 1, routing.n_experts);
    ead_vector *table = weights.table ? ead_new_block(b, sizeof *table) : NULL;
    if (table)
        ead_bind_indices(b, weights.table, b->embedding->rows, routing.n_chosen, routing.n_experts,
                         &table->values);
    op.table = table;
    return op;
}

/* `routing` is NULL for the shared expert. */
static void bind_expert_part(ead_builder *b, ead_weight weight, size_t cols, const ead_routing *routing,
                             ead_matrix *matrix) {
    ead_binding *binding = ead_bind_matrix(b, EAD_OF_EXPERT, weight, cols, matrix);
    if (!binding || !routing)
        return;
    binding->routed = true;
    binding->read_share = (double)routing->n_chosen / (double)routing->n_experts;
}

void ead_set_expert(ead_builder *b, ead_experts_op *op, size_t index, ead_expert_weights weights) {
    if (!ead_is_sound(b))
        return;
    const ead_routing *routing = index < op->routing.n_experts ? &op->routing : NULL;
    ead_expert *expert = &op->experts[index];
    bind_expert_part(b, weights.gate, weights.down.rows, routing, &expert->gate);
    bind_expert_part(b, weights.up, weights.down.rows, routing, &expert->up);
    bind_expert_part(b, weights.down, weights.gate.rows, routing, &expert->down);
    ead_bind_bias(b, weights.gate, &expert->gate_bias);
    ead_bind_bias(b, weights.up, &expert->up_bias);
    ead_bind_bias(b, weights.down, &expert->down_bias);
}

ead_rows ead_run_experts(ead_builder *b, ead_rows x, ead_rows logits, ead_experts_op op) {
    const ead_op mixture = {
        .kind = EAD_OP_EXPERTS, .in = x.result, .second = logits.result, .scale = 1, .experts = op};
    return ead_write_op(b, mixture, x.width);
}

/* ---- The head ---- */

void ead_end_without_head(ead_builder *b, ead_rows x, size_t context) {
    if (!ead_is_sound(b))
        return;
    b->program->head = (ead_head_op){.in = x.result, .scale = 1};
    const bool has_table = b->program->written[0].embed.positions != NULL;
    b->program->outline.context = has_table ? context : ead_min(context, MOST_ROTATED_POSITIONS);
}

void ead_predict(ead_builder *b, ead_rows x, ead_head_style style, size_t context) {
    ead_check_positive(b, "the logits' scale", style.scale);
    if (style.cap != 0)
        ead_check_positive(b, "the logit cap", style.cap);
    ead_end_without_head(b, x, context);
    ead_matrix *own = ead_new_block(b, sizeof *own);
    if (!own || (style.own_matrix == EAD_REQUIRED && b->config->lacks_head))
        return;
    ead_head_op *head = &b->program->head;
    head->matrix = ead_bind_head(b, style.own_matrix, own) ? own : b->embedding;
    head->scale = style.scale;
    head->cap = style.cap;
}

/* ---- An MTP layer ---- */

ead_rows ead_embed_as_model(ead_builder *b, size_t width) {
    return ead_write_op(b, (ead_op){.kind = EAD_OP_EMBED, .scale = 1}, width);
}

void ead_predict_as_model(ead_builder *b, ead_rows x) {
    b->program->head.in = x.result;
}

ead_rows ead_recall(ead_builder *b, size_t width) {
    return ead_write_op(b, (ead_op){.kind = EAD_OP_RECALL, .scale = 1}, width);
}

ead_rows ead_join(ead_builder *b, ead_rows first, ead_rows second) {
    const ead_op op = {.kind = EAD_OP_JOIN, .in = first.result, .second = second.result, .scale = 1};
    return ead_write_op(b, op, first.width + second.width);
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
