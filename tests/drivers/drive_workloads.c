/* Runs seeded random workloads, and aborts unless each reply equals its solo, undrafted, cold run.
 *
 *     drive_workloads stepped|threads MODEL none|q8_0 FOLDER FIRST_SEED COUNT LONGEST RANKS DEVICE
 * EXPERT_BYTES
 *
 * `stepped` steps a scheduler by hand, so that a seed repeats a failure; `threads` uses the public interface
 * from several threads. The draft model is MODEL at Q4_0. The workloads' model is split over RANKS, with rank
 * 0 on DEVICE, and each keeps EXPERT_BYTES of its experts. The solo runs are whole, on the CPU. Each seed is
 * printed to standard error before it runs, and the totals to standard output as JSON.
 *
 * `threads` also gives requests constraints, and so does `stepped` on a model with recurrent state.
 * PLANTED_FAULT in the environment gives such a model's executor a fault. DRAFT_SELF there makes every
 * workload draft with a copy, and KV_Q8 gives the model that cache. */
#include <inttypes.h>
#include <math.h>

#include "base/float_modes.h"
#include "cache/budget.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "executor/cpu/cpu.h"
#include "executor/split/split.h"
#include "support/cache_invariants.h"
#include "support/jobs.h"
#include "support/thread_ring.h"

enum { MOST_JOBS = 6, MOST_STEPS = 20000, CLIENTS = 4, SUBMISSIONS = 6 };

typedef enum { OFF, LOOKUP, MODEL, WRONG, RIGHT, MTP, AUTO, SELF, DRAFTERS } drafter_kind;
static const char *const drafter_names[] = {"off",   "lookup", "model", "wrong",
                                            "right", "mtp",    "auto",  "self"};

typedef struct {
    ead_model *model, *draft_model;
    ead_backend backend;
    const char *device;
    uint16_t *page;
    job_source source;
    const char *folder;

    _Atomic uint64_t finished, stopped, cancelled;
    uint64_t cached, restored, preempted, accepted[DRAFTERS], rejected[DRAFTERS];
} world;

typedef struct {
    world *world;
    uint64_t dice;
    job jobs[MOST_JOBS];
    size_t n_jobs;
    drafter_kind kind;
    size_t chunk, parallel;
    size_t extra_pages, extra_states; /* that the cache has beyond one longest sequence */
    bool divided;
    const char *cache_dir;
} workload;

static void log_is_a_failure(void *user, const char *line) {
    (void)user;
    /* A rank says which layers it has. */
    if (!ead_str_starts(ead_str_of(line), "layers "))
        require_failed(__FILE__, __LINE__, line);
}

/* Returns true once every choice has finished. */
static bool check_reply(const workload *w, const job *j, ead_reply *reply, bool cancelled) {
    const bool finished = ead_reply_wait(reply, 0);
    for (size_t i = 0; i < j->request.n; i++) {
        const ead_choice got = check_choice(j, reply, i);
        REQUIRE(cancelled || got.finish != EAD_CANCELLED);
        if (!finished)
            continue;
        REQUIRE(got.finish != EAD_RUNNING);
        REQUIRE(j->request.draft || j->request.n_prediction || got.drafted == 0);
        w->world->finished += got.finish != EAD_CANCELLED;
        w->world->stopped += got.finish == EAD_STOPPED;
        w->world->cancelled += got.finish == EAD_CANCELLED;
        if (!j->request.n_prediction && !is_constrained(&j->request)) {
            REQUIRE(w->kind != WRONG || got.accepted == 0);
            REQUIRE(w->kind != RIGHT || got.accepted == got.drafted);
        }
    }
    return finished;
}

/* ---- A scheduler stepped by hand ---- */

typedef struct {
    ead_drafter oracle; /* knows each reply, and drafts it or never does */
    workload *load;
    ead_scheduler scheduler;
    ead_grammars grammars;
    ead_reply *replies[MOST_JOBS]; /* NULL before arrival and once freed */
    const ead_reply *submitted[MOST_JOBS];
} stage;

static void propose(ead_drafter *self, ead_sequence_draft *const *drafts, size_t count, ead_pace *pace) {
    (void)pace;
    const stage *st = (stage *)self;
    workload *w = st->load;
    for (size_t i = 0; i < count; i++) {
        ead_sequence_draft *d = drafts[i];
        size_t at = 0;
        while (!st->submitted[at] || &st->submitted[at]->request != d->request)
            at++;
        const ead_choice *reply = &w->jobs[at].expected[d->index - d->request->first_index];
        const size_t done = d->n_tokens - d->request->n_prompt;
        REQUIRE(done < reply->n_ids);
        d->length = ead_min(ead_min(d->length, reply->n_ids - done), 1 + random_below(&w->dice, 20));
        for (size_t k = 0; k < d->length; k++)
            d->tokens[d->n_tokens + k] =
                (reply->ids[done + k] + (w->kind == WRONG)) % (int32_t)w->world->source.vocab;
    }
}

static void release(ead_drafter *self, ead_sequence_draft *draft, bool finished) {
    (void)self, (void)draft, (void)finished;
}

static void destroy(ead_drafter *self) {
    (void)self;
}

static ead_cache_use use_of(const workload *w, const ead_model *model) {
    const bool divided = w->divided || model->ranks || w->world->backend.device;
    return (ead_cache_use){&model->outline, w->chunk, w->parallel, divided};
}

static size_t budget_of(const workload *w, const ead_cache_use *use) {
    return ead_context_bytes(use, w->world->source.longest, 1 + w->extra_states) +
           w->extra_pages * ead_page_bytes(use->outline);
}

static ead_executor *make_executor(const workload *w, const ead_model *model) {
    ead_executor *executor;
    ead_backend *backend = &w->world->backend;
    backend->screen = w->chunk % 2 ? EAD_SCREEN_ON : EAD_SCREEN_OFF;
    const size_t rows = ead_scheduler_max_rows(w->chunk, w->parallel);
    ead_cache_use use = use_of(w, model);
    use.rows = model == w->world->draft_model ? rows + EAD_MAX_DRAFT : w->chunk;
    const ead_executor_size size = {
        .max_rows = rows,
        .max_runs = w->parallel,
        .capacity = ead_capacity_of_budget(&use, budget_of(w, &use), w->world->source.longest)};
    if (model->ranks) {
        REQUIRE(ead_split_executor_create(model, backend, &(ead_engine_options){0}, size, &executor, NULL) ==
                EAD_OK);
        return executor;
    }
    REQUIRE(ead_executor_create(model, backend, size, &executor, NULL) == EAD_OK);
    if (!backend->device) /* other processors cut a product into other tasks */
        ((ead_cpu *)executor)->kernels.reading.streams = 1 + w->extra_pages % EAD_MOST_STREAMS;
    return executor;
}

static ead_status (*run_soundly)(ead_executor *self, const ead_plan *plan, ead_error *err);

static ead_status run_with_fault(ead_executor *self, const ead_plan *plan, ead_error *err) {
    const char *fault = getenv("PLANTED_FAULT");
    for (ead_run *run = plan->runs; run < plan->runs + plan->n_runs; run++) {
        ead_run_state *state = &run->state;
        if (fault && strcmp(fault, "no rollback") == 0) {
            for (; state->n_saves && state->saves->position <= run->position; state->n_saves--)
                state->saves++;
            state->before = run->position;
            state->after = run->position + run->n_rows;
        } else if (state->n_saves == 1 && state->saves[0].position < state->after) {
            static ead_save late[EAD_MOST_ROWS];
            late[run - plan->runs] = (ead_save){state->saves[0].position + 1, state->saves[0].slot};
            state->saves = &late[run - plan->runs];
        }
    }
    return run_soundly(self, plan, err);
}

static void open_stage(stage *st, workload *w) {
    *st = (stage){.oracle = {.propose = propose, .release = release, .destroy = destroy}, .load = w};
    const ead_model *model = w->world->model;
    ead_scheduler *s = &st->scheduler;
    REQUIRE(ead_scheduler_init(s, make_executor(w, model), w->chunk, w->parallel, NULL) == EAD_OK);
    s->pool = w->world->backend.pool;
    ead_grammars_init(&st->grammars, model);
    run_soundly = s->executor->run;
    s->executor->run = getenv("PLANTED_FAULT") ? run_with_fault : run_soundly;
    if (w->kind == MTP || w->kind == AUTO)
        REQUIRE(ead_own_drafter_create(&s->cache, EAD_FROM_MTP, 0, w->parallel, w->kind == AUTO, &s->drafter,
                                       NULL) == EAD_OK);
    else if (w->kind == SELF)
        REQUIRE(ead_own_drafter_create(&s->cache, EAD_FROM_COPY, 0, w->parallel, false, &s->drafter, NULL) ==
                EAD_OK);
    else if (w->kind == LOOKUP)
        REQUIRE(ead_lookup_drafter_create(&s->drafter, NULL) == EAD_OK);
    else if (w->kind == MODEL) /* its context ends early, so that sequences outgrow it */
        REQUIRE(ead_model_drafter_create(w->world->draft_model, make_executor(w, w->world->draft_model),
                                         w->world->source.longest * 7 / 8, w->parallel, &s->drafter,
                                         NULL) == EAD_OK);
    else if (w->kind != OFF)
        s->drafter = &st->oracle;
    const ead_engine_options disk = {
        .cache_dir = w->cache_dir,
        .cache_dir_bytes = 12 * (ead_page_bytes(&model->outline) + ead_state_bytes(&model->outline)),
        .log = log_is_a_failure};
    if (w->cache_dir)
        REQUIRE(ead_snapshots_open(&disk, &s->cache, s->pool, (ead_waker){0}, &s->snapshots, NULL) == EAD_OK);
}

static void close_stage(stage *st) {
    ead_scheduler *s = &st->scheduler;
    if (s->snapshots)
        ead_snapshots_flush(s->snapshots);
    REQUIRE(s->cache.pools[EAD_PAGED].n_held == 0 && s->cache.pools[EAD_WINDOWED].n_held == 0 &&
            s->counters.running == 0 && s->counters.waiting == 0);
    for (size_t id = 0; id < s->cache.root; id++)
        REQUIRE(s->cache.pages[id].partition.owner == 0); /* private pages are gone */
    REQUIRE(s->cache.pools[EAD_RECURRENT].n_held == 0);
    for (size_t id = 0; id < s->cache.pools[EAD_RECURRENT].count; id++)
        REQUIRE(s->cache.states[id].n_tokens == 0 || s->cache.states[id].partition.owner == 0);
    st->load->world->cached += s->counters.cached;
    st->load->world->preempted += s->counters.preempted;
    ead_snapshots_close(s->snapshots);
    if (s->drafter)
        s->drafter->destroy(s->drafter);
    ead_scheduler_free(s);
    s->executor->destroy(s->executor);
    ead_grammars_free(&st->grammars);
}

/* In an array of rows of this width, all but the first `used`. Returns its end. */
static uint16_t *poison_rows(uint16_t *cells, size_t n_rows, size_t width, size_t used) {
    memset(cells + used * width, 0xFF, (n_rows - used) * width * sizeof *cells);
    return cells + n_rows * width;
}

/* Takes the operation's part of a slot, as docs/formats.md lays it out, and returns its end. */
static uint16_t *poison_part(const ead_program *program, const ead_op *op, const ead_outline *outline,
                             ead_state_kind kind, uint16_t *cells, size_t used) {
    if (op->kind == EAD_OP_EXPERTS && kind == EAD_PAGED && !program->is_mtp)
        return poison_rows(cells, EAD_PAGE, op->experts.routing.n_chosen, used);
    if (op->kind == EAD_OP_KEEP && kind == EAD_PAGED)
        return poison_rows(cells, ead_entries_in_page(&op->keep), op->keep.width, used / op->keep.ratio);
    const ead_attend_op *attention = ead_attention_of(op);
    if (!attention || attention->shares)
        return cells;
    const ead_heads *heads = &attention->heads;
    if ((heads->window && heads->window < outline->context) != (kind == EAD_WINDOWED))
        return cells;
    for (size_t head = 0; heads->in_q8 && head < heads->n_key; head++) {
        const ead_q8_tile tile = ead_q8_tile_at(cells, heads->width);
        for (size_t slot = used; slot < EAD_PAGE; slot++) {
            tile.key_scales[slot] = tile.value_scales[slot] = NAN;
            for (size_t d = 0; d < heads->width; d++) {
                tile.keys[ead_q8_key_index(slot, d)] = UINT8_MAX;
                tile.values[ead_q8_value_index(slot, d, heads->width)] = INT8_MIN;
            }
        }
        cells += ead_q8_tile_bytes(heads->width) / sizeof *cells;
    }
    for (size_t head = 0; !heads->in_q8 && head < heads->n_key; head++) {
        for (size_t d = 0; op->kind == EAD_OP_ATTEND && d < heads->width; d++)
            cells = poison_rows(cells, EAD_PAGE, 1, used);
        cells = poison_rows(cells, EAD_PAGE, heads->width, used);
    }
    return cells;
}

/* Fills each position that holds nothing committed with NaN. */
static void poison(const ead_scheduler *s, ead_state_kind kind, const ead_model *model, uint16_t *cells) {
    const ead_slot_pool *pool = &s->cache.pools[kind];
    for (uint32_t id = 0; pool->bytes && id < pool->count; id++) {
        const ead_page *page = &s->cache.pages[pool->slots[id].page];
        const size_t used = page->slots[kind] == id ? page->n_tokens : 0;
        if (used == EAD_PAGE)
            continue;
        REQUIRE(s->executor->read_slot(s->executor, kind, id, cells));
        uint16_t *at = cells;
        for (const ead_weight_set *set = model->current->set; set; set = set->mtp)
            for (size_t i = 0; i < set->program.n_written; i++)
                at = poison_part(&set->program, &set->program.written[i], &model->outline, kind, at, used);
        REQUIRE((size_t)(at - cells) * sizeof *cells == pool->bytes);
        s->executor->write_slot(s->executor, kind, id, cells);
    }
}

static void poison_free_states(const ead_scheduler *s, void *bytes) {
    const ead_slot_pool *pool = &s->cache.pools[EAD_RECURRENT];
    memset(bytes, 0xFF, pool->bytes);
    for (size_t i = 0; i < pool->n_free; i++)
        s->executor->write_slot(s->executor, EAD_RECURRENT, pool->free[i], bytes);
}

static void step(stage *st) {
    ead_scheduler *s = &st->scheduler;
    workload *w = st->load;
    /* On a split, reading a page waits for all that is on its way, which most steps must find in flight. */
    if (!w->world->model->ranks || one_in(&w->dice, 8)) {
        for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
            poison(s, kind, w->world->model, w->world->page);
        poison_free_states(s, w->world->page);
    }
    s->pace = (ead_pace){0}; /* a step so slow that the real clock decides nothing */
    ead_pace_observe(&s->pace, 1, 1e9);
    const bool fresh = s->counters.steps == 0;
    ead_scheduler_step(s);
    if (fresh)
        w->world->restored += s->counters.cached;
    if (s->snapshots && one_in(&w->dice, 2)) {
        ead_snapshots_store_next(s->snapshots);
        ead_snapshots_await(s->snapshots); /* so that a seed repeats a failure */
    }

    holder_counts holders = {0};
    REQUIRE(s->n_running <= w->parallel && s->n_running == s->counters.running);
    for (size_t i = 0; i < s->n_running; i++)
        check_table(&s->cache, &s->running[i]->table, s->running[i]->tokens, &holders);
    check_cache(&s->cache, &holders);
}

static void submit(stage *st, size_t i) {
    const world *wd = st->load->world;
    ead_request request = st->load->jobs[i].request;
    REQUIRE(ead_request_resolve(&request, wd->model, wd->source.longest, 0, NULL) == EAD_OK);
    REQUIRE(ead_reply_create(wd->model, &st->grammars, &request, &st->replies[i], NULL) == EAD_OK);
    for (size_t other = 0; other < MOST_JOBS; other++) /* a freed reply's address may come again */
        if (other == i || st->submitted[other] == st->replies[i])
            st->submitted[other] = other == i ? st->replies[i] : NULL;
    st->scheduler.counters.waiting += request.n;
    ead_scheduler_add(&st->scheduler, st->replies[i]);
}

static void count_drafts(const workload *w, const job *j, const ead_reply *reply) {
    for (size_t i = 0; i < j->request.n && !j->request.n_prediction; i++) {
        const ead_choice *c = &reply->sequences[i].shown;
        w->world->accepted[w->kind] += c->accepted;
        w->world->rejected[w->kind] += c->drafted - c->accepted;
    }
}

/* Every job arrives once, and some are cancelled or abandoned. */
static void play(stage *st) {
    workload *w = st->load;
    const size_t spread = one_in(&w->dice, 2) ? 1 : 60;
    size_t arrives[MOST_JOBS], cancels[MOST_JOBS];
    for (size_t i = 0; i < w->n_jobs; i++) {
        arrives[i] = random_below(&w->dice, spread);
        cancels[i] = one_in(&w->dice, 5) ? arrives[i] + random_below(&w->dice, 30) : SIZE_MAX;
    }
    for (size_t now = 0; now < spread || !ead_scheduler_is_idle(&st->scheduler); now++) {
        REQUIRE(now < MOST_STEPS);
        for (size_t i = 0; i < w->n_jobs; i++) {
            if (arrives[i] == now)
                submit(st, i);
            if (cancels[i] == now && st->replies[i])
                ead_reply_cancel(st->replies[i]);
            if (cancels[i] == now && one_in(&w->dice, 3)) {
                ead_reply_free(st->replies[i]);
                st->replies[i] = NULL;
            }
        }
        step(st);
        for (size_t i = 0; i < w->n_jobs; i++) {
            if (st->replies[i] && check_reply(w, &w->jobs[i], st->replies[i], cancels[i] <= now)) {
                count_drafts(w, &w->jobs[i], st->replies[i]);
                ead_reply_free(st->replies[i]);
                st->replies[i] = NULL;
            }
            REQUIRE(!st->replies[i] || cancels[i] > now); /* a cancellation takes one step */
        }
    }
    for (size_t i = 0; i < w->n_jobs; i++)
        REQUIRE(!st->replies[i]);
}

/* From a cold cache, and then perhaps again: from a warm one, or after a restart. */
static void run_stepped(workload *w) {
    stage st;
    open_stage(&st, w);
    play(&st);
    if (w->cache_dir) {
        close_stage(&st);
        open_stage(&st, w);
    }
    if (w->cache_dir || one_in(&w->dice, 3))
        play(&st);
    close_stage(&st);
}

/* ---- The public interface, from several threads ---- */

typedef struct {
    const workload *load;
    ead_engine *engine;
    uint64_t dice;
    const job *job;
    ead_reply *reply; /* the last is left in flight */
    bool cancels;
} client;

static void *follow(void *argument) {
    const client *c = argument;
    while (!check_reply(c->load, c->job, c->reply, c->cancels))
        ead_reply_wait(c->reply, -1);
    return NULL;
}

static void submit_any(client *c) {
    c->job = &c->load->jobs[random_below(&c->dice, c->load->n_jobs)];
    REQUIRE(ead_submit(c->engine, &c->job->request, &c->reply, NULL) == EAD_OK);
}

static void *run_client(void *argument) {
    client *c = argument;
    for (submit_any(c); !one_in(&c->dice, SUBMISSIONS); submit_any(c)) {
        c->cancels = one_in(&c->dice, 3);
        pthread_t reader;
        const bool reads = !one_in(&c->dice, 5);
        if (reads)
            REQUIRE(pthread_create(&reader, NULL, follow, c) == 0);
        for (size_t waits = random_below(&c->dice, 6); waits > 0; waits--)
            ead_reply_wait(c->reply, 0.002);
        if (c->cancels)
            ead_reply_cancel(c->reply);
        REQUIRE(ead_engine_get_info(c->engine).running <= c->load->parallel);
        if (reads)
            pthread_join(reader, NULL);
        ead_reply_free(c->reply);
    }
    c->cancels = true;
    return NULL;
}

static void run_threads(workload *w) {
    world *wd = w->world;
    w->kind = w->kind == RIGHT ? LOOKUP : w->kind == WRONG ? MODEL : w->kind;
    ead_engine_options options = ead_engine_defaults();
    options.device = w->world->device;
    options.threads = 1 + random_below(&w->dice, 3);
    options.chunk = w->chunk;
    options.parallel = w->parallel;
    static const ead_draft drafts[DRAFTERS] = {[LOOKUP] = EAD_DRAFT_LOOKUP,
                                               [MODEL] = EAD_DRAFT_MODEL,
                                               [MTP] = EAD_DRAFT_MTP,
                                               [AUTO] = EAD_DRAFT_AUTO,
                                               [SELF] = EAD_DRAFT_SELF};
    options.draft = drafts[w->kind];
    options.draft_model = w->kind == MODEL ? wd->draft_model : NULL;
    ead_cache_use use = use_of(w, wd->model);
    use.rows = ead_max(w->chunk, 1 + EAD_MAX_DRAFT);
    options.context = wd->source.longest;
    options.cache_bytes = budget_of(w, &use) * (1 + (w->kind == MODEL));
    options.cache_dir = w->cache_dir;
    options.log = log_is_a_failure;
    ead_engine *engine;
    REQUIRE(ead_engine_create(wd->model, &options, &engine, NULL) == EAD_OK);

    client clients[CLIENTS];
    pthread_t threads[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client){w, engine, .dice = random_start(w->dice++)};
        REQUIRE(pthread_create(&threads[i], NULL, run_client, &clients[i]) == 0);
    }
    for (size_t i = 0; i < CLIENTS; i++)
        pthread_join(threads[i], NULL);
    const ead_engine_info info = ead_engine_get_info(engine);
    wd->cached += info.cached;
    wd->preempted += info.preempted;
    wd->accepted[w->kind] += info.accepted;

    /* The engine is freed with work in flight, and with readers waiting for it. */
    for (size_t i = 0; i < CLIENTS; i++) {
        ead_reply_free(clients[i].reply);
        submit_any(&clients[i]);
        REQUIRE(pthread_create(&threads[i], NULL, follow, &clients[i]) == 0);
    }
    ead_engine_free(engine);
    for (size_t i = 0; i < CLIENTS; i++) {
        pthread_join(threads[i], NULL);
        ead_reply_free(clients[i].reply);
    }
}

/* ---- Workloads ---- */

static void run_workload(world *wd, uint64_t seed, bool stepped) {
    static const size_t chunks[] = {1, 3, 7, 16, 63, 64, 100, 512};
    workload w = {wd, random_start(seed), .kind = seed % (wd->model->outline.has_mtp ? SELF : MTP)};
    w.kind = getenv("DRAFT_SELF") ? SELF : w.kind;
    w.chunk = chunks[random_below(&w.dice, EAD_COUNT(chunks))];
    w.parallel = 1 + random_below(&w.dice, 8);
    w.extra_pages = random_below(&w.dice, seed % 2 ? 2 : 12);
    w.extra_states = wd->model->info.state_bytes ? random_below(&w.dice, seed % 5 ? 8 : 2) : 0;
    if (wd->backend.pool) /* it poses as a machine with NUMA nodes, among which products are divided */
        ((ead_nodes *)ead_pool_nodes(wd->backend.pool))->count = 1 + seed / 2 % 3;
    w.divided = seed % 3 == 0;
    w.cache_dir = seed % 4 == 0 ? wd->folder : NULL;
    w.n_jobs = 2 + random_below(&w.dice, MOST_JOBS - 1);
    for (size_t i = 0; i < w.n_jobs; i++) {
        make_job(&wd->source, &w.dice, w.jobs, i);
        w.jobs[i].request.cache_salt = (seed + i) % 7 < 2 ? "salt" : NULL;
    }
    (stepped ? run_stepped : run_threads)(&w);
    for (size_t i = 0; i < w.n_jobs; i++)
        free_job(&w.jobs[i]);
}

static ead_model *load(const char *name, ead_quant quant, ead_kv kv) {
    ead_model *model;
    ead_error err;
    if (ead_model_load(name, &(ead_model_options){.quant = quant, .kv = kv, .threads = 1}, &model, &err) !=
        EAD_OK)
        require_failed(__FILE__, __LINE__, err.message);
    return model;
}

static void print_totals(const world *wd) {
    printf("{\"finished\":%" PRIu64 ",\"stopped\":%" PRIu64 ",\"cancelled\":%" PRIu64, wd->finished,
           wd->stopped, wd->cancelled);
    for (drafter_kind kind = LOOKUP; kind < DRAFTERS; kind++)
        printf(",\"%s accepted\":%" PRIu64 ",\"%s rejected\":%" PRIu64, drafter_names[kind],
               wd->accepted[kind], drafter_names[kind], wd->rejected[kind]);
    printf(",\"cached\":%" PRIu64 ",\"restored\":%" PRIu64 ",\"preempted\":%" PRIu64 "}\n", wd->cached,
           wd->restored, wd->preempted);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 11);
    const bool stepped = strcmp(argv[1], "stepped") == 0;
    world wd = {.folder = argv[4], .device = argv[9]};
    const ead_quant quant = strcmp(argv[3], "q8_0") == 0 ? EAD_QUANT_Q8_0 : EAD_QUANT_NONE;
    const ead_kv kv = getenv("KV_Q8") ? EAD_KV_Q8 : EAD_KV_F16;
    ead_model *whole = load(argv[2], quant, kv);
    thread_ring ring = {.name = argv[2], .quant = quant, .kv = kv, .n_ranks = strtoul(argv[8], NULL, 10)};
    ring.expert_bytes = strtoul(argv[10], NULL, 10);
    REQUIRE(ring_start(&ring, &wd.model, NULL) == EAD_OK);
    REQUIRE((wd.page = malloc(EAD_PAGE * whole->info.cache_bytes_per_token + whole->info.state_bytes)));
    wd.draft_model = load(argv[2], EAD_QUANT_Q4_0, EAD_KV_F16);
    wd.source = (job_source){
        .model = wd.model,
        .vocab = wd.model->info.vocab,
        .longest = strtoul(argv[7], NULL, 10),
        .is_mixture = wd.model->info.n_experts > 0,
        .constrains = wd.model->info.state_bytes > 0 || !stepped,
        .has_schemas = !stepped,
    };
    REQUIRE(wd.source.longest >= 8 && wd.source.longest <= MOST_LENGTH);
    const ead_engine_options solo = {
        .threads = 1,
        .chunk = MOST_LENGTH,
        .parallel = 1,
        .cache_bytes = MOST_LENGTH * wd.model->info.cache_bytes_per_token + 2 * wd.model->info.state_bytes,
    };
    REQUIRE(ead_engine_create(whole, &solo, &wd.source.engine, NULL) == EAD_OK);
    REQUIRE(ead_backend_open(&wd.backend, &(ead_engine_options){.device = wd.device, .threads = 1}, NULL) ==
            EAD_OK);
    ead_float_modes inherited;
    ead_float_modes_enter(&inherited);

    const uint64_t first = strtoull(argv[5], NULL, 10), count = strtoull(argv[6], NULL, 10);
    for (uint64_t seed = first; seed < first + count; seed++) {
        fprintf(stderr, "seed %" PRIu64 "\n", seed);
        run_workload(&wd, seed, stepped);
    }
    print_totals(&wd);
    ead_backend_close(&wd.backend);
    ead_engine_free(wd.source.engine);
    ead_model_free(wd.draft_model);
    ead_model_free(wd.model);
    REQUIRE(ring_stop(&ring, NULL) == EAD_OK);
    ead_model_free(whole);
    free(wd.page);
    return 0;
}
