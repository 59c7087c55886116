/* Which sequences run: the queue, admission, preemption and leaving. */
#include "engine/guide.h"
#include "engine/scheduler.h"

enum { WORTH_WAITING = 32 }; /* positions that another request is about to compute */

void ead_scheduler_add(ead_scheduler *s, ead_reply *reply) {
    for (ead_sequence *q = reply->sequences; q < reply->sequences + reply->request.n; q++) {
        *(s->waiting ? &s->last_waiting->next : &s->waiting) = q;
        s->last_waiting = q;
    }
}

/* Takes out the sequence after `before`, or the first. */
static ead_sequence *leave_queue(ead_scheduler *s, ead_sequence *before) {
    ead_sequence **link = before ? &before->next : &s->waiting, *q = *link;
    *link = q->next;
    if (s->last_waiting == q)
        s->last_waiting = before;
    q->next = NULL;
    s->counters.waiting--;
    return q;
}

static void release_pages(ead_scheduler *s, ead_sequence *q) {
    if (s->drafter)
        s->drafter->release(s->drafter, q);
    if (s->snapshots && !q->lease.owner)
        ead_snapshots_queue(s->snapshots, &q->lease);
    ead_cache_release(&s->cache, &q->lease);
}

/* For a finished sequence that is in neither list. */
static void hand_over(ead_scheduler *s, ead_sequence *q) {
    if (q->started)
        release_pages(s, q);
    ead_guide_free(q);
    ead_sequence_close(q);
    if (q->reply->unfinished == 1) {
        ead_grammar_release(q->reply->grammar);
        ead_weight_set_release(q->reply->weights);
        q->reply->weights = NULL;
    }
    if (q->lease.owner && q->reply->unfinished == 1) {
        ead_cache_forget(&s->cache, q->lease.owner);
        if (s->drafter && s->drafter->forget)
            s->drafter->forget(s->drafter, q->lease.owner);
    }
    ead_sequence_publish(q);
}

void ead_scheduler_retire(ead_scheduler *s) {
    size_t kept = 0;
    for (size_t i = 0; i < s->n_running; i++) {
        if (s->running[i]->state.finish == EAD_RUNNING) {
            s->running[kept++] = s->running[i];
        } else {
            s->counters.running--;
            hand_over(s, s->running[i]);
        }
    }
    s->n_running = kept;
}

/* For a waiting sequence that is to stay: the last one that is sure to stay with it. Choices that have never
 * started lie together in the queue, so a step need not visit each of them. */
static ead_sequence *last_alike(ead_sequence *q) {
    ead_sequence *last = &q->reply->sequences[q->reply->request.n - 1];
    return !q->started && !last->started && ead_sequence_goal(last) > 0 ? last : q;
}

/* Ends the cancelled sequences, or all, and those with nothing to compute. */
static void sweep(ead_scheduler *s, bool all) {
    for (size_t i = 0; i < s->n_running; i++)
        if (all || s->running[i]->reply->cancelled)
            s->running[i]->state.finish = EAD_CANCELLED;
    ead_scheduler_retire(s);
    for (ead_sequence *before = NULL, *q; (q = before ? before->next : s->waiting);) {
        if (!all && !q->reply->cancelled && ead_sequence_goal(q) > 0) {
            before = last_alike(q);
            continue;
        }
        q->state.finish = ead_sequence_goal(q) > 0 ? EAD_CANCELLED : EAD_LENGTH;
        hand_over(s, leave_queue(s, before));
    }
}

void ead_scheduler_cancel_all(ead_scheduler *s) {
    sweep(s, true);
}

/* Its pages stay cached for as long as they are not needed, so it often resumes at little cost. */
static void preempt_youngest(ead_scheduler *s) {
    ead_sequence *q = s->running[--s->n_running];
    release_pages(s, q);
    if (!s->waiting)
        s->last_waiting = q;
    q->next = s->waiting;
    s->waiting = q;
    s->counters.running--;
    s->counters.waiting++;
    s->counters.preempted++;
}

/* Returns false if that took a preemption. */
static bool find_pages(ead_scheduler *s) {
    const size_t before = s->n_running;
    for (size_t i = 0; i < s->n_running; i++)
        while (i < s->n_running &&
               !ead_cache_grow(&s->cache, &s->running[i]->lease, ead_sequence_goal(s->running[i])))
            preempt_youngest(s);
    return s->n_running == before;
}

/* True if a running sequence is about to compute more of this one's prompt than the cache has now. This is
 * how the choices of a request, and requests with a common prefix, come to share one prefill. */
static bool should_wait(const ead_scheduler *s, const ead_sequence *q, size_t cached) {
    for (size_t i = 0; i < s->n_running; i++) {
        const ead_sequence *other = s->running[i];
        const size_t n_prompt = other->reply->request.n_prompt;
        if (other->lease.owner != q->lease.owner || other->lease.length >= n_prompt)
            continue;
        const size_t common =
            ead_common_prefix(other->tokens, q->tokens, ead_min(n_prompt, ead_sequence_first_wanted(q)));
        if (common >= cached + (other->reply == q->reply ? 1 : WORTH_WAITING))
            return true;
    }
    return false;
}

static void start(ead_scheduler *s, ead_sequence *q) {
    const size_t limit = ead_sequence_first_wanted(q);
    if (s->snapshots && !q->lease.owner) {
        ead_cache_share(&s->cache, &q->lease, q->tokens, limit);
        ead_snapshots_restore(s->snapshots, &q->lease, q->tokens, limit);
    }
    ead_cache_reuse(&s->cache, &q->lease, q->tokens, limit);
    const bool room = ead_cache_grow(&s->cache, &q->lease, ead_sequence_goal(q));
    assert(room);
    (void)room;
    if (!q->started)
        s->counters.cached += q->state.cached = q->lease.length;
    q->started = true;
    s->running[s->n_running++] = q;
    s->counters.running++;
}

/* Turns to the reply's weights. False if sequences with others are still running. */
static bool take_up_weights(ead_scheduler *s, const ead_reply *reply) {
    if (s->n_running)
        return reply->weights == s->running[0]->reply->weights;
    s->executor->use_weights(s->executor, reply->weights);
    if (s->drafter && s->drafter->resume)
        s->drafter->resume(s->drafter);
    if (strcmp(s->fingerprint, reply->fingerprint) != 0) {
        memcpy(s->fingerprint, reply->fingerprint, sizeof s->fingerprint);
        ead_cache_clear(&s->cache);
        if (s->snapshots)
            ead_snapshots_set_model(s->snapshots, s->fingerprint);
    }
    return true;
}

void ead_scheduler_admit(ead_scheduler *s) {
    sweep(s, false);
    if (!find_pages(s))
        return;
    size_t held_back = 0; /* they keep their places, so that later arrivals cannot starve them */
    for (ead_sequence *before = NULL, *q;
         s->n_running + held_back < s->parallel && (q = before ? before->next : s->waiting);) {
        if (!take_up_weights(s, q->reply))
            return;
        const ead_match match =
            ead_cache_match(&s->cache, q->lease.owner, q->tokens, ead_sequence_first_wanted(q));
        if (should_wait(s, q, match.length)) {
            held_back++;
            before = q;
        } else if (ead_div_up(ead_sequence_goal(q), EAD_PAGE) - match.held_pages <= s->cache.spare) {
            start(s, leave_queue(s, before));
        } else {
            return;
        }
    }
}
