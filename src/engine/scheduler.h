/* A step is schedule, run, commit. The scheduler does the first and the last, on one thread. What
 * takes long for each sequence, which is its masks and the search for its draft, goes to the pool's tasks.
 *
 *     waiting --admitted to a place, with room for all its tokens--> running --> finished
 *        ^-------preempted, when pages run out or another request is owed its share--'
 *
 * admission.c shares out the places and the pages, and scheduler.c the rows of a step. The cache holds at
 * least one whole context, so the oldest request always advances. All running sequences have one set of
 * weights; a request with another waits until those before it have finished.
 *
 * Some models rotate every position in another way once a sequence is long. The result at a position must
 * depend only on the tokens up to it, so a sequence stops where the long context starts, and is preempted. It
 * then computes all its positions again, in another partition of the cache. */
#ifndef EAD_ENGINE_SCHEDULER_H
#define EAD_ENGINE_SCHEDULER_H

#include "cache/snapshots.h"
#include "draft/drafter.h"
#include "engine/reply.h"
#include "executor/plan.h"

/* Any thread may read these. They are updated before the replies that they count. */
typedef struct {
    _Atomic uint64_t steps, rows, head_rows, generated, cached, drafted, accepted, preempted;
    atomic_size_t running, waiting;
} ead_counters;

typedef struct {
    ead_executor *executor;
    ead_pool *pool;           /* or NULL */
    ead_drafter *drafter;     /* or NULL */
    ead_snapshots *snapshots; /* or NULL */
    size_t chunk, parallel;
    ead_cache cache;
    char state_name[EAD_FINGERPRINT_SIZE]; /* of the weights that filled the cache */
    ead_pace pace;
    ead_counters counters;

    ead_reply *oldest, *newest; /* the queue, which holds every unfinished request */
    uint64_t arrivals;
    atomic_bool sweep_due;  /* some sequence is to end without running further */
    ead_sequence **running; /* in the order of the queue, and then of their indexes */
    size_t n_running;

    ead_plan plan;
    ead_sequence **members;      /* of the plan's runs */
    ead_sequence **in_tasks;     /* one for each task of the pool's job */
    ead_sequence_draft **drafts; /* those that the drafter is asked for */
    size_t *rows;                /* for each running sequence, in this step, without its draft */
    uint16_t *page_routes;       /* those of one page, as the executor gives them */
    uint32_t *sampling_masks;    /* for each of the plan's wants */
} ead_scheduler;

/* The rows that an executor must take in one step. */
static inline size_t ead_scheduler_max_rows(size_t chunk, size_t parallel) {
    return chunk + parallel * (1 + EAD_MAX_DRAFT);
}

/* Borrows the executor. The caller may then set `pool`, `drafter` and `snapshots`, and keeps them too. */
ead_status ead_scheduler_init(ead_scheduler *s, ead_executor *executor, size_t chunk, size_t parallel,
                              ead_error *err);
void ead_scheduler_free(ead_scheduler *s);

/* Whoever submitted the reply has counted its sequences as waiting. */
void ead_scheduler_add(ead_scheduler *s, ead_reply *reply);

static inline bool ead_scheduler_is_idle(const ead_scheduler *s) {
    return !s->oldest;
}

void ead_scheduler_step(ead_scheduler *s);

/* Ends every sequence as cancelled. */
void ead_scheduler_cancel_all(ead_scheduler *s);

/* ---- Shared by the scheduler's files ---- */

/* The positions that must be computed before the sequence's next token, its end, or its long context. */
static inline size_t ead_sequence_goal(const ead_sequence *q) {
    const bool needs_last = q->reply->request.settings.max_tokens || q->reply->embedding;
    const size_t goal = needs_last ? q->n_tokens : q->unscored ? q->n_tokens - 1 : 0;
    return q->short_end ? ead_min(goal, q->short_end) : goal;
}

/* The first position whose result is wanted, and which therefore cannot come from the cache. */
static inline size_t ead_sequence_first_wanted(const ead_sequence *q) {
    return q->n_tokens - 1 - q->unscored;
}

static inline size_t ead_sequence_rows_left(const ead_sequence *q) {
    return ead_sequence_goal(q) - q->table.length;
}

/* queue.c: starts the request's first waiting sequence, on whatever the cache and the snapshots hold of it.
 * There must be a place for it. Returns it. */
ead_sequence *ead_scheduler_start(ead_scheduler *s, ead_reply *reply);

/* queue.c: makes running[index] wait again. It must be the last of its request's. */
void ead_scheduler_preempt(ead_scheduler *s, size_t index);

/* queue.c: makes the sequences that have reached the long context wait, so that they start again in it. */
void ead_scheduler_cross(ead_scheduler *s);

/* queue.c: takes the finished sequences out of `running`, and hands them to their readers. */
void ead_scheduler_retire(ead_scheduler *s);

/* queue.c: ends the cancelled sequences, and those with nothing to compute. */
void ead_scheduler_sweep(ead_scheduler *s);

/* admission.c: finds the running sequences pages for the next step, and starts waiting ones. */
void ead_scheduler_admit(ead_scheduler *s);

#endif
