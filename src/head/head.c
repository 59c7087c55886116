/* Making and freeing a head. Its scratch is one region, of which only the parts in use take memory. */
#include <math.h>
#include <stdlib.h>

#include "base/carve.h"
#include "base/system.h"
#include "head/state.h"

ead_head_options ead_head_defaults(void) {
    return (ead_head_options){.scale = 1};
}

static size_t lay_out(ead_head *head, bool own_weights) {
    ead_carver c = {head->region, 0};
    const size_t padded = head->n_tiles * EAD_VOCAB_TILE, threads = ead_pool_size(head->pool);
    if (own_weights)
        EAD_CARVE(&c, head->weights.panels, ead_matrix_bytes(&head->weights));
    EAD_CARVE(&c, head->scratch, threads);
    EAD_CARVE(&c, head->jobs, EAD_GROUP_ROWS);
    EAD_CARVE(&c, head->chain_starts, EAD_GROUP_ROWS + 1);
    head->input = ead_carve(&c, ead_input_size(EAD_GROUP_ROWS, head->weights.cols), 1);
    EAD_CARVE(&c, head->tile_floats, EAD_GROUP_ROWS * 3 * head->n_tiles);
    for (size_t t = 0; t < threads; t++) {
        ead_head_scratch scratch = {0};
        EAD_CARVE(&c, scratch.logits, EAD_GROUP_ROWS * EAD_VOCAB_TILE);
        EAD_CARVE(&c, scratch.leaders, EAD_GROUP_ROWS);
        scratch.lone_input = ead_carve(&c, ead_input_size(1, head->weights.cols), 1);
        if (head->scratch)
            head->scratch[t] = scratch;
    }
    for (size_t t = 0; t < threads; t++) { /* seldom used, so kept off the huge pages of the rest */
        ead_head_scratch measured, *scratch = head->scratch ? &head->scratch[t] : &measured;
        EAD_CARVE(&c, scratch->values, padded);
        EAD_CARVE(&c, scratch->exps, padded);
        EAD_CARVE(&c, scratch->ids, padded);
        EAD_CARVE(&c, scratch->tally.seen, padded / 32);
        EAD_CARVE(&c, scratch->tally.counts, padded);
    }
    EAD_CARVE(&c, head->kept, EAD_KEPT_ROWS * padded);
    EAD_CARVE(&c, head->edits, EAD_EDITED_ROWS * padded);
    return c.used;
}

typedef struct {
    const ead_matrix *matrix;
    const uint8_t *source;
} pack_job;

static void pack_task(void *context, size_t panel, size_t thread) {
    (void)thread;
    const pack_job *job = context;
    ead_panel_pack_from(ead_matrix_panel(job->matrix, panel * EAD_PANEL), job->matrix, job->source, panel);
}

static ead_status set_up(ead_head *head, const ead_head_options *o, ead_error *err) {
    EAD_TRY(ead_head_options_check(o, err));
    EAD_TRY(ead_kernels_init(&head->kernels, o->isa, err));
    if (!head->pool) {
        EAD_TRY(ead_pool_create(o->threads, &head->own_pool, err));
        head->pool = head->own_pool;
    }
    head->n_logits = o->n_logits;
    head->vocab = o->vocab ? o->vocab : o->n_logits;
    head->n_tiles = ead_div_up(o->n_logits, EAD_VOCAB_TILE);
    head->scale = o->scale;
    head->cap = o->cap;
    if (o->weights)
        head->weights = (ead_matrix){o->type, o->n_logits, o->hidden, NULL};

    head->region_size = lay_out(head, o->weights != NULL);
    if (!(head->region = ead_region_map(head->region_size)))
        return ead_fail_nomem(err);
    lay_out(head, o->weights != NULL);
    if (o->weights)
        ead_pool_run(head->pool, ead_div_up(o->n_logits, EAD_PANEL), pack_task,
                     &(pack_job){&head->weights, o->weights});
    ead_screen_init(head, o->screen);
    return EAD_OK;
}

ead_status ead_head_attach(const ead_head_options *options, const ead_matrix *weights, ead_pool *pool,
                           ead_head **out, ead_error *err) {
    *out = NULL;
    ead_head *head = calloc(1, sizeof *head);
    if (!head)
        return ead_fail_nomem(err);
    head->weights = *weights;
    head->pool = pool;
    ead_status status = set_up(head, options, err);
    if (status == EAD_OK)
        *out = head;
    else
        ead_head_free(head);
    return status;
}

void ead_head_use_weights(ead_head *head, const ead_matrix *weights) {
    assert(weights->rows == head->weights.rows && weights->cols == head->weights.cols);
    head->weights = *weights;
    ead_screen_forget(head);
}

ead_status ead_head_create(const ead_head_options *options, ead_head **out, ead_error *err) {
    return ead_head_attach(options, &(ead_matrix){0}, NULL, out, err);
}

void ead_head_free(ead_head *head) {
    if (!head)
        return;
    ead_screen_free(head);
    ead_region_unmap(head->region, head->region_size);
    ead_pool_destroy(head->own_pool);
    free(head);
}
