#include "executor/device/generated.h"

#include "base/carve.h"
#include "base/system.h"
#include "support/require.h"

enum { DISTINCT_PANELS = 37 }; /* later ones repeat these, which is quick and makes ties */

static const ead_architecture architectures[FAMILIES] = {
    [LLAMA] = {.activation = EAD_SILU},
    [QWEN] = {.activation = EAD_SILU, .qkv_bias = true, .qk_norm = true},
    [GEMMA] = {.activation = EAD_GELU, .qk_norm = true, .branch_norms = true, .scaled_inputs = true},
    [GPT2] = {.activation = EAD_GELU,
              .layer_norm = true,
              .position_table = true,
              .fused_qkv = true,
              .ungated = true},
};

typedef struct {
    inputs *in;
    const shape *shape;
    ead_carver carver;
    size_t turn;
} maker;

static float *make_vector(maker *m, bool present, size_t n) {
    float *x = present ? ead_carve(&m->carver, ead_round_up(n, EAD_BLOCK), sizeof *x) : NULL;
    for (size_t i = 0; x && i < n; i++)
        x[i] = m->in->flavour == BROKEN && next_below(m->in, 4) ? next_ordinary(m->in) : next_float(m->in);
    return x;
}

static ead_matrix make_matrix(maker *m, size_t rows, size_t cols) {
    ead_matrix matrix = {EAD_BF16, rows, cols, NULL};
    for (size_t tries = 0; tries < m->shape->n_types; tries++) {
        const ead_type type = m->shape->types[m->turn++ % m->shape->n_types];
        if (cols % ead_types[type].block_values == 0) {
            matrix.type = type;
            break;
        }
    }
    if (!(matrix.panels = ead_carve(&m->carver, ead_matrix_bytes(&matrix), 1)))
        return matrix;
    const size_t distinct = ead_min(rows, DISTINCT_PANELS * EAD_PANEL),
                 row_bytes = ead_type_bytes(matrix.type, cols);
    uint8_t *source = malloc(distinct * row_bytes);
    REQUIRE(source);
    for (size_t row = 0; row < distinct; row++)
        random_row(m->in, source + row * row_bytes, matrix.type, cols);
    for (size_t row = 0; row < rows; row += EAD_PANEL) {
        const ead_matrix rest = {matrix.type, row % distinct + ead_min(EAD_PANEL, rows - row), cols, NULL};
        ead_panel_pack_from(ead_matrix_panel(&matrix, row), &rest, source, row % distinct / EAD_PANEL);
    }
    free(source);
    return matrix;
}

static ead_linear make_linear(maker *m, size_t rows, size_t cols, bool biased) {
    const ead_matrix matrix = make_matrix(m, rows, cols);
    return (ead_linear){matrix, make_vector(m, biased || m->shape->family == GPT2, rows)};
}

static ead_norm make_norm(maker *m, bool present, size_t n) {
    float *weight = make_vector(m, present, n);
    return (ead_norm){weight, make_vector(m, present && m->shape->family == GPT2, n)};
}

static void make_layer(maker *m, const ead_config *c, ead_layer *layer) {
    const ead_architecture *arch = c->arch;
    const size_t queries = c->n_heads * c->head_dim, keys = c->n_kv_heads * c->head_dim;
    layer->attention_norm = make_norm(m, true, c->hidden);
    for (size_t i = 0; i < (arch->fused_qkv ? 1 : 3); i++)
        layer->qkv[i] = make_linear(m,
                                    arch->fused_qkv ? queries + 2 * keys
                                    : i             ? keys
                                                    : queries,
                                    c->hidden, arch->qkv_bias);
    layer->query_norm = make_norm(m, arch->qk_norm, c->head_dim);
    layer->key_norm = make_norm(m, arch->qk_norm, c->head_dim);
    layer->attention_out = make_linear(m, c->hidden, queries, false);
    layer->attention_out_norm = make_norm(m, arch->branch_norms, c->hidden);
    layer->feed_forward_norm = make_norm(m, true, c->hidden);
    for (size_t i = 0; i < (arch->ungated ? 1 : 2); i++)
        layer->up[i] = make_linear(m, c->inner, c->hidden, false);
    layer->down = make_linear(m, c->hidden, c->inner, false);
    layer->feed_forward_out_norm = make_norm(m, arch->branch_norms, c->hidden);
}

static size_t lay_out(inputs *in, const shape *s, const ead_model *model, ead_weights *w) {
    const ead_config *c = &model->config;
    maker m = {in, s, {w->region, 0}, 0};
    w->head = w->embedding = make_matrix(&m, c->n_logits, c->hidden);
    if (c->arch->position_table)
        w->positions = make_matrix(&m, c->context, c->hidden);
    for (size_t i = 0; i < model->own.count; i++)
        make_layer(&m, c, &w->layers[model->own.first + i]);
    w->final_norm = make_norm(&m, true, c->hidden);
    if (s->family == QWEN)
        w->head = make_matrix(&m, c->n_logits, c->hidden);
    return m.carver.used;
}

static ead_config config_of(const shape *s) {
    ead_config c = {
        .arch = &architectures[s->family],
        .n_layers = s->n_layers,
        .hidden = s->hidden,
        .inner = s->inner,
        .n_heads = s->n_heads,
        .n_kv_heads = s->n_kv_heads,
        .head_dim = s->head_dim,
        .n_logits = s->n_logits,
        .context = s->context,
        .epsilon = 1e-5f,
        .attention_scale = 0.7f / sqrtf((float)s->head_dim),
        .logit_cap = s->family == GEMMA ? 30 : 0,
        .rope = {{.base = 1e5, .linear = 1}, {.base = 500, .linear = 2}},
        .window = s->family == GEMMA ? 150 : 0,
    };
    for (size_t i = 0; c.window && i < c.n_layers; i += 2)
        c.sliding[i] = true;
    return c;
}

ead_model *generate_model(inputs *in, shape s, ead_layer_range own) {
    ead_model *model = calloc(1, sizeof *model);
    ead_current_weights *current = calloc(1, sizeof *current);
    ead_weight_set *set = calloc(1, sizeof *set);
    REQUIRE(model && current && set && pthread_mutex_init(&current->mutex, NULL) == 0);
    model->config = config_of(&s);
    model->own = own.count ? own : (ead_layer_range){0, s.n_layers};
    model->info.vocab = s.n_logits - (s.family == QWEN ? 7 : 0);
    model->info.cache_bytes_per_token = s.n_layers * s.n_kv_heads * s.head_dim * 2 * sizeof(uint16_t);
    model->current = current;
    current->set = set;
    set->holders = 1;

    ead_weights *w = &set->weights;
    REQUIRE((w->layers = calloc(s.n_layers, sizeof *w->layers)));
    w->region_size = w->step_bytes = lay_out(in, &s, model, w);
    REQUIRE((w->region = ead_region_map(w->region_size)));
    lay_out(in, &s, model, w);
    REQUIRE(ead_forward_build(&model->config, w, model->own, &set->forward, NULL) == EAD_OK);
    return model;
}

void free_generated(ead_model *model) {
    ead_weight_set_release(model->current->set);
    free(model->current);
    free(model);
}
