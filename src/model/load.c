/* Finds bound tensors their memory, and has them read. Routed experts that do not fit are only hashed. */
#include "base/system.h"
#include "eadem/split.h"
#include "model/expert_cache.h"
#include "model/reader.h"
#include "model/saved_hashes.h"

enum { BATCH_BYTES = 32 << 20 }; /* of the matrices that are read in one job, unless one alone is larger */

typedef struct {
    const ead_checkpoint *checkpoint;
    ead_binding_list *bindings;
    const ead_model_options *options;
    ead_weights *weights;
    ead_pool *pool;
    ead_reader *reader;
    ead_expert_cache *cache; /* which the weights own; or NULL */

    size_t fixed_bytes, routed_bytes; /* of this rank's other weights, and of its routed experts */
    ead_saved_hashes saved;           /* of the experts that stay on disk */
    bool knows_hashes;                /* of those experts, without reading them */
    size_t used;                      /* of the region */
    size_t done, total;               /* bytes to read */

    ead_binding *batch[EAD_MOST_READ];
    size_t n_batched, batched_bytes;
} loader;

static void count(loader *l) {
    ead_weights *w = l->weights;
    for (const ead_binding *b = l->bindings->items; b < l->bindings->items + l->bindings->count; b++) {
        const uint64_t parameters = ead_binding_values(b);
        const size_t bytes = ead_binding_bytes(b);
        const size_t step_bytes = (size_t)(b->read_share * (double)bytes);
        w->bytes += bytes;
        w->parameters += b->of_rotation ? 0 : parameters;
        if (b->matrix)
            w->bytes_of_type[b->matrix->type] += bytes;
        w->step_bytes += step_bytes;
        w->routed_step_bytes += b->routed ? step_bytes : 0;
        w->step_parameters += (uint64_t)(b->read_share * (double)parameters);
        if (!b->elsewhere)
            *(b->routed ? &l->routed_bytes : &l->fixed_bytes) += bytes;
    }
}

/* ---- Memory ---- */

/* Experts leave a quarter of the spare memory, within these bounds, for keys, values and a step's rows. */
static size_t usual_expert_bytes(size_t spare) {
    const size_t least_left = (size_t)192 << 20, most_left = (size_t)4 << 30;
    return spare - ead_min(spare, ead_max(least_left, ead_min(spare / 4, most_left)));
}

static ead_status plan_experts(loader *l, size_t available, ead_error *err) {
    ead_weights *w = l->weights;
    const size_t stated = l->options->expert_bytes;
    const size_t budget =
        stated ? stated : usual_expert_bytes(available - ead_min(available, l->fixed_bytes));
    w->expert_bytes = l->routed_bytes;
    if (l->routed_bytes <= budget || l->checkpoint->n_files == 0)
        return EAD_OK;
    const ead_status status = ead_expert_cache_create(l->checkpoint, l->bindings, &l->cache, err);
    w->experts = ead_expert_cache_source(l->cache);
    EAD_TRY(status);
    const size_t least = ead_expert_cache_least(l->cache);
    if (stated && stated < least)
        return ead_fail(err, EAD_ERR_ARG, "the experts are to have %.1f MiB, but one step may need %.1f MiB",
                        0x1p-20 * (double)stated, 0x1p-20 * (double)least);
    w->expert_bytes = ead_max(budget, least);
    return EAD_OK;
}

static ead_status reserve(loader *l, ead_error *err) {
    ead_weights *w = l->weights;
    const size_t available = ead_available_memory();
    EAD_TRY(plan_experts(l, available, err));
    w->region_size = l->fixed_bytes + w->expert_bytes;
    if (w->region_size > available)
        return ead_fail(
            err, EAD_ERR_NOMEM,
            "the weights need %.2f GB of memory, but %.2f GB is available; use a smaller model or "
            "fewer bits (the option 'quant')",
            1e-9 * (double)w->region_size, 1e-9 * (double)available);
    if (!(w->region = ead_region_map(w->region_size)))
        return ead_fail(
            err, EAD_ERR_NOMEM,
            "the weights need %.2f GB of memory, which the system refused; raise the limit, or use a "
            "smaller model or fewer bits (the option 'quant')",
            1e-9 * (double)w->region_size);
    return EAD_OK;
}

/* Memory counts only once it is touched, and an engine sizes its cache by what is free. */
static void start_expert_cache(loader *l) {
    const ead_weights *w = l->weights;
    uint8_t *slots = (uint8_t *)w->region + l->fixed_bytes;
    memset(slots, 0, w->expert_bytes);
    ead_expert_cache_start(l->cache, l->bindings, &l->saved, slots, w->expert_bytes);
    if (!l->knows_hashes)
        ead_hashes_save(&l->saved, l->bindings);
}

/* ---- Reading ---- */

static ead_status check_divisors(const loader *l, const ead_binding *binding, ead_error *err) {
    for (size_t i = 0; i < binding->tensor->shape[0]; i++) {
        const float divisor = (*binding->vector)[i];
        if (!ead_slows(divisor) && divisor != EAD_STILL_DIVISOR)
            return ead_fail(err, EAD_ERR_FORMAT,
                            "tensor '%s' of %s holds %g, not a factor from 1 up; convert the model again",
                            binding->tensor->name, l->checkpoint->path, divisor);
    }
    return EAD_OK;
}

static ead_status finish_batch(loader *l, ead_error *err) {
    uint64_t hashes[EAD_MOST_READ];
    EAD_TRY(ead_read_matrices(l->reader, l->pool, l->batch, l->n_batched, hashes, err));
    for (size_t i = 0; i < l->n_batched; i++)
        l->batch[i]->hash = hashes[i];
    l->done += l->batched_bytes;
    l->n_batched = 0;
    l->batched_bytes = 0;
    const ead_model_options *o = l->options;
    if (o->progress && !o->progress(o->progress_user, "loading", l->done, l->total))
        return ead_fail(err, EAD_ERR_CANCELLED, "loading was cancelled");
    return EAD_OK;
}

static void *take_memory(loader *l, const ead_binding *b) {
    void *place = (uint8_t *)l->weights->region + l->used;
    l->used += ead_binding_bytes(b);
    return place;
}

static ead_status load_vector(loader *l, ead_binding *b, ead_error *err) {
    *b->vector = take_memory(l, b);
    l->done += ead_binding_bytes(b);
    EAD_TRY(ead_read_vector(l->reader, b, err));
    return b->of_rotation ? check_divisors(l, b, err) : EAD_OK;
}

static ead_status load_matrix(loader *l, ead_binding *b, ead_error *err) {
    if (l->options->split && l->options->split->n_ranks > 1)
        EAD_TRY(ead_read_sample(l->reader, b, err));
    const bool stays_on_disk = b->routed && l->cache;
    if (b->elsewhere || (stays_on_disk && l->knows_hashes))
        return EAD_OK;
    if (l->n_batched == EAD_MOST_READ ||
        (l->n_batched && l->batched_bytes + ead_binding_bytes(b) > BATCH_BYTES))
        EAD_TRY(finish_batch(l, err));
    b->matrix->panels = stays_on_disk ? NULL : take_memory(l, b);
    if (!b->routed && b->read_share > 0) /* any thread may read the others */
        ead_matrix_divide(b->matrix, ead_pool_nodes(l->pool));
    l->batch[l->n_batched++] = b;
    l->batched_bytes += ead_binding_bytes(b);
    return EAD_OK;
}

static ead_status load_all(loader *l, ead_error *err) {
    count(l);
    EAD_TRY(reserve(l, err));
    EAD_TRY(ead_reader_create(l->checkpoint, &l->reader, err));
    EAD_TRY(ead_pool_create(l->options->threads, &l->pool, err));
    ead_nodes_interleave(ead_pool_nodes(l->pool), l->weights->region, l->weights->region_size);
    if (l->cache) {
        l->saved = ead_hashes_locate(l->checkpoint, l->bindings);
        l->knows_hashes = ead_hashes_restore(&l->saved, l->bindings);
    }
    l->total = l->fixed_bytes + (l->knows_hashes ? 0 : l->routed_bytes);
    for (ead_binding *b = l->bindings->items; b < l->bindings->items + l->bindings->count; b++)
        EAD_TRY(b->matrix ? load_matrix(l, b, err) : load_vector(l, b, err));
    EAD_TRY(finish_batch(l, err));
    EAD_TRY(ead_checkpoint_check_unchanged(l->checkpoint, err));
    if (l->cache)
        start_expert_cache(l);
    return EAD_OK;
}

ead_status ead_weights_load(const ead_checkpoint *checkpoint, ead_binding_list *bindings,
                            const ead_model_options *options, ead_weights *weights, ead_error *err) {
    loader l = {.checkpoint = checkpoint, .bindings = bindings, .options = options, .weights = weights};
    const ead_status status = load_all(&l, err);
    ead_reader_free(l.reader);
    ead_pool_destroy(l.pool);
    return status;
}
