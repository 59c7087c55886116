#include "executor/device/generated.h"

#include "base/carve.h"
#include "base/system.h"
#include "executor/executor.h"
#include "support/require.h"

enum { DISTINCT_PANELS = 37 }; /* later ones repeat these, which is quick and makes ties */

typedef struct {
    inputs *in;
    const shape *shape;
    ead_program *program;
    size_t layer;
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

static void *allocate(const maker *m, size_t size) {
    void *memory = ead_program_allocate(m->program, size);
    REQUIRE(memory);
    return memory;
}

static const ead_matrix *make_table(maker *m, size_t rows) {
    ead_matrix *table = allocate(m, sizeof *table);
    *table = make_matrix(m, rows, m->shape->hidden);
    return table;
}

static const ead_norm *make_norm(maker *m, size_t width) {
    ead_norm *norm = allocate(m, sizeof *norm);
    *norm = (ead_norm){.width = width, .epsilon = 1e-5f, .center = m->shape->family == GPT2};
    norm->weight = make_vector(m, true, width);
    norm->bias = make_vector(m, norm->center, width);
    return norm;
}

/* ---- Operations. Each returns its result. ---- */

static size_t write_op(const maker *m, ead_op op, size_t width) {
    op.layer = m->layer;
    op.scale = op.scale == 0 ? 1 : op.scale;
    const ead_op *written = ead_program_write(m->program, op, width);
    REQUIRE(written);
    return written->out;
}

static size_t normalise(maker *m, size_t x) {
    const size_t width = m->shape->hidden;
    return write_op(m, (ead_op){.kind = EAD_OP_COPY, .in = x, .norm = make_norm(m, width)}, width);
}

static size_t scale(const maker *m, size_t x, float factor) {
    return write_op(m, (ead_op){.kind = EAD_OP_COPY, .in = x, .scale = factor}, m->shape->hidden);
}

/* `rows` has an entry for each part, and then 0. */
static size_t project(maker *m, size_t x, const size_t *rows, bool biased, ead_activation activation) {
    ead_linear *parts = allocate(m, EAD_MOST_PARTS * sizeof *parts);
    size_t count = 0, width = 0;
    for (; rows[count]; count++) {
        parts[count].matrix = make_matrix(m, rows[count], m->program->result_widths[x]);
        parts[count].bias = make_vector(m, biased || m->shape->family == GPT2, rows[count]);
        width = activation == EAD_LINEAR ? width + rows[count] : rows[count];
    }
    return write_op(m, (ead_op){.kind = EAD_OP_PROJECT, .in = x, .project = {parts, count, activation}},
                    width);
}

/* Gemma normalises a block's result, and Qwen stands here for the models that scale it. */
static void add_to_stream(maker *m, size_t stream, size_t x) {
    x = project(m, x, (size_t[]){m->shape->hidden, 0}, false, EAD_LINEAR);
    x = m->shape->family == GEMMA ? normalise(m, x) : x;
    x = m->shape->family == QWEN || (m->shape->family == GEMMA && m->layer == 0) ? scale(m, x, 0.22f) : x;
    write_op(m, (ead_op){.kind = EAD_OP_COPY, .in = x, .out = stream, .add = true}, 0);
}

static void write_layer(maker *m, size_t stream, ead_heads heads) {
    const shape *s = m->shape;
    const size_t queries = s->n_heads * s->head_dim, keys = s->n_kv_heads * s->head_dim;
    const size_t apart[] = {queries, keys, keys, 0}, fused[] = {queries + 2 * keys, 0};
    ead_op attend = {.kind = EAD_OP_ATTEND, .attend.heads = heads};
    attend.in =
        project(m, normalise(m, stream), s->family == GPT2 ? fused : apart, s->family == QWEN, EAD_LINEAR);
    if (s->family == QWEN || s->family == GEMMA) {
        attend.attend.query_norm = make_norm(m, s->head_dim);
        attend.attend.key_norm = make_norm(m, s->head_dim);
    }
    add_to_stream(m, stream, write_op(m, attend, queries));

    const size_t inner[] = {s->inner, s->family == GPT2 ? 0 : s->inner, 0};
    const ead_activation activation = s->family == LLAMA || s->family == QWEN ? EAD_SILU : EAD_GELU;
    add_to_stream(m, stream, project(m, normalise(m, stream), inner, false, activation));
}

static ead_rotation *make_rotation(const maker *m, size_t width, double base, double linear) {
    ead_rotation *rotation = allocate(m, sizeof *rotation);
    rotation->rope = (ead_rope){.width = width, .base = base, .amplitude = 1, .linear = linear};
    return rotation;
}

/* Gives the heads LongRoPE, and queries that grow. */
static void stretch(ead_heads *heads) {
    ead_rope *rope = &heads->rotation->rope;
    rope->amplitude = 1.19f;
    rope->long_from = 64;
    for (size_t i = 0; i < rope->width / 2; i++) {
        rope->short_factors[i] = 1 + 0.1f * (float)i;
        rope->long_factors[i] = 1 + (float)i;
    }
    heads->growth = (ead_query_growth){.rate = 0.1f, .period = 20};
}

/* Qwen stands for the models that rotate only a part of each head, and for those that stretch their context.
 * Returns the bytes of the weights. */
static size_t write_program(maker *m) {
    const shape *s = m->shape;
    ead_heads full = {s->n_heads, s->n_kv_heads, s->head_dim, .scale = 0.7f / sqrtf((float)s->head_dim)};
    if (s->family != GPT2)
        full.rotation = make_rotation(m, s->family == QWEN ? s->head_dim * 3 / 4 : s->head_dim, 1e5, 1);
    if (s->family == QWEN)
        stretch(&full);
    ead_heads sliding = full;
    sliding.window = 150;
    sliding.rotation = make_rotation(m, s->head_dim, 500, 2);

    ead_op embed = {.kind = EAD_OP_EMBED, .embed.tokens = make_table(m, s->n_logits)};
    m->program->embedding = embed.embed.tokens;
    embed.embed.positions = s->family == GPT2 ? make_table(m, s->context) : NULL;
    size_t stream = write_op(m, embed, s->hidden);
    stream = s->family == GEMMA ? scale(m, stream, sqrtf((float)s->hidden)) : stream;
    for (; m->layer < s->n_layers; m->layer++)
        write_layer(m, stream, s->family == GEMMA && m->layer % 2 == 0 ? sliding : full);
    m->program->head =
        (ead_head_op){.in = normalise(m, stream), .scale = 1, .cap = s->family == GEMMA ? 30 : 0};
    m->program->head.matrix = s->family == QWEN ? make_table(m, s->n_logits) : embed.embed.tokens;
    m->program->outline = (ead_outline){.n_layers = s->n_layers, .context = s->context};
    return m->carver.used;
}

ead_model *generate_model(inputs *in, shape s, ead_layer_range own) {
    ead_model *model = calloc(1, sizeof *model);
    ead_current_weights *current = calloc(1, sizeof *current);
    ead_weight_set *set = calloc(1, sizeof *set);
    REQUIRE(model && current && set && pthread_mutex_init(&current->mutex, NULL) == 0);
    model->own = own.count ? own : (ead_layer_range){0, s.n_layers};
    model->info.vocab = s.n_logits - (s.family == QWEN ? 7 : 0);
    model->current = current;
    current->set = set;
    set->holders = 1;

    ead_weights *w = &set->weights;
    w->region_size = write_program(&(maker){in, &s, .program = &set->program});
    w->step_bytes = w->region_size;
    ead_program_free(&set->program);
    REQUIRE((w->region = ead_region_map(w->region_size)));
    write_program(&(maker){in, &s, &set->program, .carver.base = w->region});
    REQUIRE(ead_program_derive(&set->program, model->own, NULL) == EAD_OK);
    ead_program_finish(&set->program);
    model->outline = set->program.outline;
    model->info.cache_bytes_per_token = ead_page_bytes(&model->outline) / EAD_TILE;
    return model;
}

void free_generated(ead_model *model) {
    ead_weight_set_release(model->current->set);
    free(model->current);
    free(model);
}
