#include "model/forward.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_OPS_IN_LAYER = 7 };

static void emit(ead_forward *f, ead_op op) {
    f->ops[f->n_ops++] = op;
}

static const ead_norm *if_present(const ead_norm *norm) {
    return norm->weight ? norm : NULL;
}

/* stream += norm(linear(in)), where the norm is Gemma's and otherwise absent. */
static void add_to_stream(ead_forward *f, ead_activations in, const ead_linear *linear,
                          const ead_norm *norm) {
    const ead_project_op project = {linear, 1, EAD_LINEAR};
    if (!norm->weight) {
        emit(f, (ead_op){EAD_PROJECT, in, EAD_STREAM, .add = true, .project = project});
        return;
    }
    emit(f, (ead_op){EAD_PROJECT, in, EAD_BRANCH, .project = project});
    emit(f, (ead_op){EAD_NORMALISE, EAD_BRANCH, EAD_STREAM, .norm = norm, .add = true});
}

static void add_layer(ead_forward *f, const ead_config *c, const ead_layer *layer, size_t index,
                      size_t first) {
    const ead_architecture *arch = c->arch;
    const ead_attend_op attend = {
        .layer = index - first,
        .query_norm = if_present(&layer->query_norm),
        .key_norm = if_present(&layer->key_norm),
        .rope = arch->position_table ? -1 : c->sliding[index],
        .window = c->sliding[index] ? c->window : 0,
        .last = index + 1 == c->n_layers,
    };
    emit(f, (ead_op){EAD_PROJECT, EAD_STREAM, EAD_QKV, .norm = &layer->attention_norm,
                     .project = {layer->qkv, arch->fused_qkv ? 1 : 3, EAD_LINEAR}});
    emit(f, (ead_op){EAD_ATTEND, EAD_QKV, EAD_MIXED, .attend = attend});
    add_to_stream(f, EAD_MIXED, &layer->attention_out, &layer->attention_out_norm);

    emit(f, (ead_op){EAD_PROJECT, EAD_STREAM, EAD_INNER, .norm = &layer->feed_forward_norm,
                     .project = {layer->up, arch->ungated ? 1 : 2, arch->activation}});
    add_to_stream(f, EAD_INNER, &layer->down, &layer->feed_forward_out_norm);
}

ead_status ead_forward_build(const ead_config *c, const ead_weights *w, ead_layer_range own, ead_forward *f,
                             ead_error *err) {
    *f = (ead_forward){
        .ops = calloc(2 + MOST_OPS_IN_LAYER * own.count, sizeof *f->ops),
        .widths = {[EAD_STREAM] = c->hidden,
                   [EAD_QKV] = (c->n_heads + 2 * c->n_kv_heads) * c->head_dim,
                   [EAD_MIXED] = c->n_heads * c->head_dim,
                   [EAD_INNER] = c->inner,
                   [EAD_BRANCH] = c->hidden},
    };
    if (!f->ops)
        return ead_fail_nomem(err);
    for (size_t i = 0; i < 2; i++)
        ead_rope_frequencies(f->frequencies[i], &c->rope[i], c->head_dim, w->rope_divisors);

    const float scale = c->arch->scaled_inputs ? sqrtf((float)c->hidden) : 1;
    emit(f, (ead_op){EAD_EMBED, .out = EAD_STREAM,
                     .embed = {own.first ? NULL : &w->embedding, w->positions.rows ? &w->positions : NULL,
                               scale}});
    for (size_t i = own.first; i < own.first + own.count; i++)
        add_layer(f, c, &w->layers[i], i, own.first);
    if (own.first + own.count == c->n_layers)
        emit(f, (ead_op){EAD_NORMALISE, EAD_STREAM, EAD_BRANCH, .norm = &w->final_norm});
    return EAD_OK;
}
