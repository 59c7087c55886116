#include "engine/engine.h"

#include "base/float_modes.h"
#include "base/system.h"
#include "cache/budget.h"
#include "engine/request.h"
#include "executor/split/split.h"
#include "model/draft_copy.h"

enum { USUAL_CHUNK = 256, MOST_CHUNK = 1 << 16, MOST_PARALLEL = 4096 };
_Static_assert(MOST_CHUNK + MOST_PARALLEL * (1 + EAD_MAX_DRAFT) <= EAD_MOST_ROWS, "a step fits an executor");

#define USUAL_CACHE_BYTES ((size_t)2 << 30)
#define CACHED_WEIGHT_BYTES \
    ((size_t)32 << 20) /* fewer stay in a processor's cache, where a copy gains nothing */

ead_engine_options ead_engine_defaults(void) {
    return (ead_engine_options){
        .parallel = 32, .draft = EAD_DRAFT_AUTO, .cache_dir_bytes = (uint64_t)8 << 30};
}

/* ---- The engine's thread ---- */

/* Hands the inbox to the scheduler, and sleeps until there is something to do. False once it is to stop. */
static bool receive(ead_engine *e, bool storing) {
    ead_scheduler *s = &e->scheduler;
    pthread_mutex_lock(&e->mutex);
    for (;;) {
        for (; e->inbox; e->inbox = e->inbox->next)
            ead_scheduler_add(s, e->inbox);
        if (e->cancels_done < e->cancels_asked) {
            const uint64_t asked = e->cancels_asked;
            pthread_mutex_unlock(&e->mutex);
            ead_scheduler_cancel_all(s);
            pthread_mutex_lock(&e->mutex);
            e->cancels_done = asked;
            pthread_cond_broadcast(&e->cancelled);
        } else if (e->stopping || (!e->paused && (storing || e->stored || !ead_scheduler_is_idle(s)))) {
            break;
        } else {
            pthread_cond_wait(&e->wake, &e->mutex);
        }
    }
    e->stored = false;
    const bool stopping = e->stopping;
    pthread_mutex_unlock(&e->mutex);
    return !stopping;
}

/* Runs on the thread that writes snapshots. */
static void wake_for_snapshots(void *user) {
    ead_engine *e = user;
    pthread_mutex_lock(&e->mutex);
    e->stored = true;
    pthread_cond_signal(&e->wake);
    pthread_mutex_unlock(&e->mutex);
}

static void *serve(void *argument) {
    ead_engine *e = argument;
    ead_scheduler *s = &e->scheduler;
    ead_float_modes inherited;
    ead_float_modes_enter(&inherited);
    if (e->backend.pool)
        ead_nodes_bind_thread(ead_pool_nodes(e->backend.pool), 0, pthread_self());
    for (bool storing = false; receive(e, storing);) {
        ead_scheduler_step(s);
        storing = s->snapshots && ead_snapshots_store_next(s->snapshots);
    }
    ead_scheduler_cancel_all(s);
    if (s->snapshots)
        ead_snapshots_flush(s->snapshots);
    return NULL;
}

/* ---- Starting and stopping ---- */

static ead_status check_options(const ead_model *model, const ead_engine_options *o, ead_error *err) {
    if (!model->current)
        return ead_fail(err, EAD_ERR_ARG, "the model was loaded without its weights");
    if (!ead_model_has_head(model))
        return ead_fail(err, EAD_ERR_ARG, "only rank 0 of a split starts an engine; the others serve it");
    if (o->chunk > MOST_CHUNK)
        return ead_fail(err, EAD_ERR_ARG, "chunk is %zu; it must be from 1 to %d", o->chunk, MOST_CHUNK);
    if (o->parallel == 0 || o->parallel > MOST_PARALLEL)
        return ead_fail(err, EAD_ERR_ARG, "parallel is %zu; it must be from 1 to %d", o->parallel,
                        MOST_PARALLEL);
    if (o->context > model->info.context)
        return ead_fail(err, EAD_ERR_ARG, "context is %zu, but the model's limit is %zu", o->context,
                        model->info.context);
    if ((unsigned)o->draft > EAD_DRAFT_SELF)
        return ead_fail(err, EAD_ERR_ARG, "draft is %d, which is no ead_draft", (int)o->draft);
    if (o->draft == EAD_DRAFT_MTP && !model->outline.has_mtp)
        return ead_fail(err, EAD_ERR_ARG, "the model has no MTP layer to draft with; use 'auto' or 'lookup'");
    if ((o->draft == EAD_DRAFT_MODEL) != (o->draft_model != NULL))
        return ead_fail(err, EAD_ERR_ARG, "draft_model and EAD_DRAFT_MODEL must be given together");
    const ead_model *draft = o->draft_model;
    if (draft && !draft->current)
        return ead_fail(err, EAD_ERR_ARG, "the draft model was loaded without its weights");
    if (draft && !(draft->outline.has_logits && model->outline.has_logits))
        return ead_fail(err, EAD_ERR_ARG,
                        "a model that does not generate can neither draft nor be drafted for");
    if (draft && draft->ranks)
        return ead_fail(err, EAD_ERR_ARG, "the draft model cannot be split; load all of it on rank 0");
    if (draft && !ead_model_can_draft_for(draft, model))
        return ead_fail(err, EAD_ERR_ARG,
                        "the draft model has another vocabulary; use one of the same family");
    return EAD_OK;
}

/* Of all layers, wherever they are. A draft model may have been loaded since the ranks told of theirs. */
static size_t memory_for_cache(const ead_model *model, size_t here) {
    if (!model->ranks)
        return here;
    size_t room = model->ranks->cache_room;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        const ead_byte_share slot = model->outline.slot[kind];
        if (slot.own && here / slot.own <= room / slot.all)
            room = here / slot.own * slot.all;
    }
    return room;
}

/* Kinds of state share a budget by each reserving all of it, and giving back the memory that they do not use.
 */
static bool must_divide(const ead_engine *e, const ead_model *model, size_t budget) {
    const size_t kinds = ead_state_bytes(&model->outline) ? EAD_STATE_KINDS : EAD_PAGE_KINDS;
    return e->backend.device || model->ranks || budget > ead_free_address_space() / (kinds + 1);
}

static ead_status choose_budget(const ead_engine *e, const ead_engine_options *o, const ead_cache_use *use,
                                ead_executor_size size, size_t *out, ead_error *err) {
    const size_t context = o->context ? o->context : e->model->info.context;
    const size_t context_bytes = ead_context_bytes(use, context, 1);
    const size_t page_bytes = ead_page_bytes(use->outline);
    const ead_claims claims = {
        .cache_bytes = ead_max(o->cache_bytes, o->context ? context_bytes : 0),
        .step_bytes = ead_step_bytes(&e->backend, e->model, size.max_rows, size.max_runs),
        .later_bytes = size.later_bytes,
    };
    size_t here;
    EAD_TRY(ead_backend_room(&e->backend, e->model, claims, &here, err));
    const size_t available = memory_for_cache(e->model, here);
    const size_t most = EAD_MOST_PAGES * (page_bytes ? page_bytes : ead_state_bytes(use->outline));
    size_t budget = o->cache_bytes;
    if (!budget) {
        const size_t usual = ead_max(ead_context_bytes(use, context, o->parallel), USUAL_CACHE_BYTES);
        const size_t spare = memory_for_cache(e->model, here - ead_min(here / 2, claims.step_bytes));
        budget = ead_min(usual, ead_min(spare / 2, most));
        budget = o->context && context_bytes <= available ? ead_max(budget, context_bytes) : budget;
    }
    if (budget > available)
        return ead_fail(
            err, EAD_ERR_NOMEM, "the cache is to have %.0f MiB, but %.0f MiB of %smemory is available",
            0x1p-20 * (double)budget, 0x1p-20 * (double)available, e->backend.device ? "device " : "");
    if (budget > most)
        return ead_fail(err, EAD_ERR_ARG, "the cache is to have %.0f MiB, but this model's limit is %.0f MiB",
                        0x1p-20 * (double)budget, 0x1p-20 * (double)most);
    const size_t least = o->context ? context_bytes : ead_context_bytes(use, EAD_PAGE, 1);
    if (budget < least)
        return ead_fail(err, o->cache_bytes ? EAD_ERR_ARG : EAD_ERR_NOMEM,
                        "a context of %zu needs %.1f MiB of cache, but there is %.1f MiB",
                        o->context ? context : (size_t)EAD_PAGE, 0x1p-20 * (double)least,
                        0x1p-20 * (double)budget);
    *out = budget;
    return EAD_OK;
}

/* In a divided cache, a context that nobody asked for must leave every place its window and its state. */
static size_t windows_beside_context(const ead_cache_use *use) {
    return use->divided ? use->parallel : 1;
}

/* An encoder has no state, so its pages hold only tokens, and each place has as many as it can use. */
static ead_capacity capacity_of_encoder(const ead_engine_options *o) {
    return (ead_capacity){.slots[EAD_PAGED] = o->parallel * (ead_div_up(o->context, EAD_PAGE) + 1)};
}

static ead_executor_size size_of_draft(const ead_engine_options *o) {
    return (ead_executor_size){.max_rows = o->chunk + 2 * o->parallel, .max_runs = o->parallel};
}

/* Without its cache, which takes what it can get. */
static size_t draft_model_bytes(const ead_engine *e, const ead_engine_options *o) {
    const ead_executor_size size = size_of_draft(o);
    return ead_model_get_info(o->draft_model).weight_bytes +
           ead_step_bytes(&e->backend, o->draft_model, size.max_rows, size.max_runs);
}

/* Settles the context and the cache's size. */
static ead_status size_cache(ead_engine *e, const ead_engine_options *o, ead_cache_use *use,
                             ead_executor_size *size, ead_error *err) {
    *use = (ead_cache_use){
        .outline = &e->model->outline,
        .rows = ead_max(o->chunk, 1 + EAD_MAX_DRAFT),
        .parallel = o->parallel,
    };
    if (use->outline->is_encoder) {
        e->info.context = o->context;
        size->capacity = capacity_of_encoder(o);
        return EAD_OK;
    }
    size->later_bytes = o->draft_model ? draft_model_bytes(e, o) : 0;
    size_t budget = 0;
    EAD_TRY(choose_budget(e, o, use, *size, &budget, err));
    use->divided = must_divide(e, e->model, budget);
    e->info.context =
        o->context ? o->context
                   : ead_longest_context(use, budget, e->model->info.context, windows_beside_context(use));
    size->capacity = ead_capacity_of_budget(use, budget, e->info.context);
    e->info.cache_bytes = size->capacity.bytes;
    return EAD_OK;
}

static void log_cut_context(const ead_engine *e, const ead_engine_options *o, const ead_cache_use *use) {
    const ead_model_info *model = &e->model->info;
    if (!o->log || o->context || e->info.context == model->context)
        return;
    const size_t needed = ead_context_bytes(use, model->context, windows_beside_context(use));
    ead_error line;
    ead_error_set(&line, "the context is %zu tokens, since %s %.1f MiB; the model's %zu would take %.1f MiB",
                  e->info.context, o->cache_bytes ? "the cache has" : "the free memory allows a cache of",
                  0x1p-20 * (double)e->info.cache_bytes, model->context, 0x1p-20 * (double)needed);
    o->log(o->log_user, line.message);
}

/* The most of this process's memory that an executor's cache takes. */
static size_t own_cache_bytes(const ead_executor *executor) {
    return ead_min(ead_slot_bytes(executor), executor->capacity.bytes);
}

/* A draft model's cache comes on top of the budget, since it must not shorten the context. It is to hold as
 * much as the target's, but can do with less. */
static ead_status size_draft_cache(const ead_engine *e, const ead_model *draft, ead_executor_size *size,
                                   ead_error *err) {
    const ead_claims claims = {.step_bytes =
                                   ead_step_bytes(&e->backend, draft, size->max_rows, size->max_runs)};
    size_t spare;
    EAD_TRY(ead_backend_room(&e->backend, draft, claims, &spare, err));
    if (!e->backend.device) /* the host's memory counts only once it is touched */
        spare -= ead_min(spare, own_cache_bytes(e->executor));
    ead_cache_use use = {
        .outline = &draft->outline, .rows = size->max_rows + EAD_MAX_DRAFT, .parallel = size->max_runs};
    const size_t page_bytes = ead_page_bytes(use.outline);
    const size_t target_page_bytes = ead_page_bytes(&e->model->outline);
    const size_t n_pages =
        target_page_bytes ? e->info.cache_bytes / target_page_bytes : e->executor->capacity.slots[EAD_PAGED];
    const size_t wanted = ead_max(n_pages * page_bytes, ead_context_bytes(&use, e->info.context, 1)) +
                          2 * use.parallel * ead_state_bytes(use.outline);
    const size_t budget = ead_max(ead_context_bytes(&use, EAD_PAGE, 1), ead_min(wanted, spare / 2));
    use.divided = must_divide(e, draft, budget);
    size->capacity =
        ead_capacity_of_budget(&use, budget, ead_longest_context(&use, budget, e->info.context, 1));
    return EAD_OK;
}

/* Fails unless a 4-bit copy can draft. One that was not asked for must leave as much memory again, and enough
 * for an update of the weights; `room` is then that sum, and otherwise 0. */
static ead_status check_copy(const ead_engine *e, bool is_asked_for, size_t *room, ead_error *err) {
    if (!e->executor->copy_weights)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "a model on a device or in a split cannot draft for itself; use 'auto'");
    ead_weight_set *set = ead_weight_set_hold(e->model);
    const ead_draft_copy_size copy = ead_draft_copy_measure(set);
    const size_t step_bytes = set->weights.step_bytes;
    *room = is_asked_for ? 0 : 2 * copy.bytes + (e->model->config ? set->weights.region_size : 0);
    ead_weight_set_release(set);
    if (copy.saved_bytes < step_bytes / 4)
        return ead_fail(err, EAD_ERR_ARG,
                        "a 4-bit copy would be little faster than these weights, since too few are floats in "
                        "memory; use 'auto'");
    const size_t available = ead_available_memory();
    const size_t spare = available - ead_min(available, own_cache_bytes(e->executor));
    if (ead_max(copy.bytes, *room) > spare)
        return ead_fail(
            err, EAD_ERR_NOMEM,
            "a 4-bit copy needs %.0f MiB, but the cache leaves %.0f MiB; use 'auto' or a smaller cache",
            0x1p-20 * (double)copy.bytes, 0x1p-20 * (double)spare);
    return EAD_OK;
}

static ead_status make_own_drafter(ead_engine *e, const ead_engine_options *o, ead_own_source source,
                                   size_t room, ead_error *err) {
    return ead_own_drafter_create(&e->scheduler.cache, source, room, o->parallel, o->draft == EAD_DRAFT_AUTO,
                                  &e->scheduler.drafter, err);
}

static ead_status make_drafter(ead_engine *e, const ead_engine_options *o, ead_error *err) {
    const bool is_auto = o->draft == EAD_DRAFT_AUTO;
    if (!e->model->outline.has_logits)
        return EAD_OK;
    if (o->draft == EAD_DRAFT_MTP || (is_auto && e->model->outline.has_mtp))
        return make_own_drafter(e, o, EAD_FROM_MTP, 0, err);
    size_t room = 0;
    if (o->draft == EAD_DRAFT_SELF)
        EAD_TRY(check_copy(e, true, &room, err));
    if (o->draft == EAD_DRAFT_SELF ||
        (is_auto && ead_model_get_info(e->model).step_bytes >= CACHED_WEIGHT_BYTES &&
         check_copy(e, false, &room, NULL) == EAD_OK))
        return make_own_drafter(e, o, EAD_FROM_COPY, room, err);
    if (o->draft == EAD_DRAFT_LOOKUP || is_auto)
        return ead_lookup_drafter_create(&e->scheduler.drafter, err);
    if (o->draft == EAD_DRAFT_OFF)
        return EAD_OK;
    ead_executor_size size = size_of_draft(o);
    assert(o->draft_model);
    EAD_TRY(size_draft_cache(e, o->draft_model, &size, err));
    ead_executor *executor;
    EAD_TRY(ead_executor_create(o->draft_model, &e->backend, size, &executor, err));
    return ead_model_drafter_create(o->draft_model, executor, o->draft_model->info.context, o->parallel,
                                    &e->scheduler.drafter, err);
}

static ead_pace_mixture mixture_of(const ead_model *model) {
    if (model->outline.n_experts == 0)
        return (ead_pace_mixture){0};
    ead_weight_set *set = ead_weight_set_hold(model);
    const ead_pace_mixture mixture = {
        .chosen = (double)model->outline.n_chosen / (double)model->outline.n_experts,
        .share = (double)set->weights.routed_step_bytes / (double)set->weights.step_bytes,
    };
    ead_weight_set_release(set);
    return mixture;
}

static ead_status enlist(ead_engine *e, const ead_engine_options *o, ead_error *err) {
    const ead_model *const models[] = {e->model, o->draft_model};
    for (size_t i = 0; i < (o->draft_model ? 2u : 1u); i++) {
        EAD_TRY(ead_model_enlist(models[i], o->takes_weights, err));
        e->enlisted[i] = models[i];
    }
    return EAD_OK;
}

static ead_status set_up(ead_engine *e, const ead_engine_options *o, ead_error *err) {
    EAD_TRY(check_options(e->model, o, err));
    EAD_TRY(ead_backend_open(&e->backend, o, err));
    EAD_TRY(enlist(e, o, err));
    ead_cache_use use;
    ead_executor_size size = {.max_rows = ead_scheduler_max_rows(o->chunk, o->parallel),
                              .max_runs = o->parallel};
    EAD_TRY(size_cache(e, o, &use, &size, err));
    if (e->model->ranks)
        EAD_TRY(ead_split_executor_create(e->model, &e->backend, o, size, &e->executor, err));
    else
        EAD_TRY(ead_executor_create(e->model, &e->backend, size, &e->executor, err));
    EAD_TRY(ead_scheduler_init(&e->scheduler, e->executor, o->chunk, o->parallel, err));
    e->scheduler.plan.hidden = calloc(size.max_rows, e->model->outline.head_width * sizeof(float));
    if (!e->scheduler.plan.hidden)
        return ead_fail_nomem(err);
    e->scheduler.pool = e->backend.pool;
    e->scheduler.pace.mixture = mixture_of(e->model);
    const ead_model_info model = ead_model_get_info(e->model);
    e->scheduler.pace.reads_floats = model.weight_bytes >= 2 * model.parameters;
    if (o->reuse_bytes)
        e->scheduler.cache.most_cached = o->reuse_bytes;
    EAD_TRY(make_drafter(e, o, err));
    if (o->cache_dir && e->model->outline.is_encoder)
        return ead_fail(err, EAD_ERR_ARG,
                        "an encoder has no cache to keep; leave out the option 'cache_dir'");
    if (o->cache_dir)
        EAD_TRY(ead_snapshots_open(o, &e->scheduler.cache, e->backend.pool,
                                   (ead_waker){wake_for_snapshots, e}, &e->scheduler.snapshots, err));
    e->info.chunk = o->chunk;
    e->info.threads = e->backend.pool ? ead_pool_size(e->backend.pool) : 1;
    e->info.device = e->backend.device ? e->executor->name : "cpu";
    e->info.isa = e->executor->name;
    e->info.capabilities = ead_capabilities_of(e->model, e->denied = o->denied);
    EAD_TRY(ead_thread_start(&e->thread, serve, e, err));
    e->started = true;
    log_cut_context(e, o, &use);
    return EAD_OK;
}

/* By default, an embedder takes no input longer than it was trained for. 0 leaves the context to the cache.
 */
static size_t usual_context(const ead_model *model) {
    const size_t trained = model->embedder.longest;
    if (model->outline.is_encoder)
        return ead_min(model->info.context, trained ? trained : MOST_CHUNK);
    return model->embedder.is_published && trained < model->info.context ? trained : 0;
}

static ead_engine_options settle(const ead_model *model, ead_engine_options o) {
    if (o.chunk == 0)
        o.chunk = USUAL_CHUNK * ead_row_factor(&model->outline);
    if (o.context == 0)
        o.context = usual_context(model);
    if (model->outline.is_encoder) /* it takes a whole input in a step */
        o.chunk = ead_max(o.chunk, ead_min(o.context, model->info.context));
    return o;
}

ead_status ead_engine_create(const ead_model *model, const ead_engine_options *options, ead_engine **out,
                             ead_error *err) {
    *out = NULL;
    const ead_engine_options settled = settle(model, options ? *options : ead_engine_defaults());
    ead_engine *e = calloc(1, sizeof *e);
    if (!e)
        return ead_fail_nomem(err);
    e->model = model;
    ead_grammars_init(&e->grammars, model);
    pthread_mutex_init(&e->mutex, NULL);
    pthread_cond_init(&e->wake, NULL);
    pthread_cond_init(&e->cancelled, NULL);
    ead_status status = set_up(e, &settled, err);
    if (status == EAD_OK)
        *out = e;
    else
        ead_engine_free(e);
    return status;
}

void ead_engine_free(ead_engine *e) {
    if (!e)
        return;
    if (e->started) {
        pthread_mutex_lock(&e->mutex);
        e->stopping = true;
        pthread_cond_signal(&e->wake);
        pthread_mutex_unlock(&e->mutex);
        pthread_join(e->thread, NULL);
    }
    ead_snapshots_close(e->scheduler.snapshots);
    if (e->scheduler.drafter)
        e->scheduler.drafter->destroy(e->scheduler.drafter);
    ead_scheduler_free(&e->scheduler);
    if (e->executor)
        e->executor->destroy(e->executor);
    ead_grammars_free(&e->grammars);
    ead_backend_close(&e->backend);
    for (size_t i = 0; i < EAD_COUNT(e->enlisted) && e->enlisted[i]; i++)
        ead_model_discharge(e->enlisted[i], e->started);
    pthread_cond_destroy(&e->wake);
    pthread_cond_destroy(&e->cancelled);
    pthread_mutex_destroy(&e->mutex);
    free(e);
}

/* ---- Other threads ---- */

ead_engine_info ead_engine_get_info(ead_engine *e) {
    const ead_counters *c = &e->scheduler.counters;
    ead_engine_info info = e->info;
    info.steps = c->steps;
    info.rows = c->rows;
    info.head_rows = c->head_rows;
    info.generated = c->generated;
    info.cached = c->cached;
    info.drafted = c->drafted;
    info.accepted = c->accepted;
    info.preempted = c->preempted;
    info.bytes_sent = e->executor->bytes_sent;
    info.bytes_received = e->executor->bytes_received;
    info.running = c->running;
    info.waiting = c->waiting;
    return info;
}

void ead_engine_pause(ead_engine *e, bool paused) {
    pthread_mutex_lock(&e->mutex);
    e->paused = paused;
    pthread_cond_signal(&e->wake);
    pthread_mutex_unlock(&e->mutex);
}

void ead_engine_cancel(ead_engine *e) {
    pthread_mutex_lock(&e->mutex);
    const uint64_t ticket = ++e->cancels_asked;
    pthread_cond_signal(&e->wake);
    while (e->cancels_done < ticket)
        pthread_cond_wait(&e->cancelled, &e->mutex);
    pthread_mutex_unlock(&e->mutex);
}
