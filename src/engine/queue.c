/* The queue of requests, and the moves of their sequences between waiting, running and finished. Which move
 * to make is for admission.c to say. */
#include "engine/guide.h"
#include "engine/scheduler.h"

/* The table must be empty. */
static void choose_context(const ead_scheduler *s, ead_sequence *q) {
    const size_t long_from = s->executor->outline->long_from;
    const bool is_long = long_from && ead_sequence_first_wanted(q) >= long_from;
    q->table.partition.long_context = is_long;
    q->short_end = is_long ? 0 : long_from;
}

void ead_scheduler_add(ead_scheduler *s, ead_reply *reply) {
    ead_sequence *last = &reply->sequences[reply->request.n - 1];
    for (ead_sequence *q = reply->sequences; q < last; q++)
        q->next = q + 1;
    for (ead_sequence *q = reply->sequences; q <= last; q++)
        choose_context(s, q);
    reply->queue =
        (ead_queue_entry){.older = s->newest, .arrival = s->arrivals++, .waiting = reply->sequences};
    if (s->newest)
        s->newest->queue.newer = reply;
    else
        s->oldest = reply;
    s->newest = reply;
    reply->batch->newest = reply;
    reply->batch->n_requests++;
    if (ead_sequence_goal(last) == 0)
        s->sweep_due = true;
    ead_reply_on_cancel(reply, &s->sweep_due);
}

static void leave_queue(ead_scheduler *s, const ead_reply *reply) {
    ead_reply *older = reply->queue.older, *newer = reply->queue.newer;
    if (older)
        older->queue.newer = newer;
    else
        s->oldest = newer;
    if (newer)
        newer->queue.older = older;
    else
        s->newest = older;
    ead_batch *batch = reply->batch;
    if (batch->newest == reply)
        batch->newest = older;
    if (--batch->n_requests == 0 && batch != &reply->own_batch)
        free(batch);
}

/* ---- Starting and preempting ---- */

static bool uses_snapshots(const ead_scheduler *s, const ead_sequence *q) {
    return s->snapshots && !q->table.partition.owner;
}

ead_sequence *ead_scheduler_start(ead_scheduler *s, ead_reply *reply) {
    ead_sequence *q = reply->queue.waiting;
    const size_t limit = ead_sequence_first_wanted(q);
    if (uses_snapshots(s, q))
        ead_snapshots_restore(s->snapshots, &q->table, q->tokens, limit);
    ead_cache_reuse(&s->cache, &q->table, q->tokens, limit);
    /* Other choices start at the prompt's end, and so does a next turn that leaves out this one's reasoning.
     */
    ead_cache_keep_window(&s->cache, &q->table, reply->request.n_prompt);
    if (!q->started) {
        q->started = true;
        q->state.cached = q->table.length;
        s->counters.cached += q->table.length;
    }

    assert(s->n_running < s->parallel);
    size_t at = s->n_running++;
    for (; at > 0 && s->running[at - 1]->reply->queue.arrival > reply->queue.arrival; at--)
        s->running[at] = s->running[at - 1];
    s->running[at] = q;
    reply->queue.waiting = q->next;
    reply->queue.n_running++;
    reply->batch->n_running++;
    s->counters.waiting--;
    s->counters.running++;
    return q;
}

static void release_pages(ead_scheduler *s, ead_sequence *q) {
    if (s->drafter)
        s->drafter->release(s->drafter, q->draft, q->state.finish != EAD_RUNNING);
    if (uses_snapshots(s, q))
        ead_snapshots_queue(s->snapshots, &q->table);
    ead_cache_release(&s->cache, &q->table);
}

/* Its pages stay cached for as long as they are not needed, so it often resumes at no cost. */
void ead_scheduler_preempt(ead_scheduler *s, size_t index) {
    ead_sequence *q = s->running[index];
    ead_queue_entry *queue = &q->reply->queue;
    assert(!queue->waiting || queue->waiting > q);
    release_pages(s, q);
    choose_context(s, q);
    s->n_running--;
    memmove(s->running + index, s->running + index + 1, (s->n_running - index) * sizeof *s->running);
    q->next = queue->waiting;
    queue->waiting = q;
    queue->n_running--;
    q->reply->batch->n_running--;
    queue->preempted_at = s->arrivals;
    s->counters.running--;
    s->counters.waiting++;
    s->counters.preempted++;
}

/* A request's later choices wait too, since choices start in order. They resume from the cache. */
void ead_scheduler_cross(ead_scheduler *s) {
    for (size_t i = s->n_running; i-- > 0;) {
        const ead_sequence *q = s->running[i];
        if (!q->short_end || ead_sequence_first_wanted(q) < q->short_end)
            continue;
        size_t end = i + 1;
        while (end < s->n_running && s->running[end]->reply == q->reply)
            end++;
        while (end > i)
            ead_scheduler_preempt(s, --end);
    }
}

/* ---- Finishing ---- */

static void close_request(ead_scheduler *s, ead_reply *reply) {
    leave_queue(s, reply);
    ead_grammar_release(reply->grammar);
    ead_reply_release_weights(reply);
    if (!reply->partition.owner)
        return;
    ead_cache_forget(&s->cache, &reply->partition, reply->request.prompt[0]);
    if (s->drafter && s->drafter->forget)
        s->drafter->forget(s->drafter, reply->drafts);
}

/* The pages of a sequence that has ended by itself hold every position but its last token's. */
static void collect_routes(ead_scheduler *s, ead_sequence *q) {
    const size_t n_layers = s->executor->outline->n_layers, n_chosen = s->executor->outline->n_chosen;
    const uint32_t *slots = q->table.pages;
    assert(q->table.length >= q->n_tokens - 1);
    for (size_t at = 0; at < q->n_tokens - 1; at++) {
        if (at % EAD_PAGE == 0 &&
            !s->executor->read_routes(s->executor, slots[at / EAD_PAGE], s->page_routes)) {
            ead_error error;
            ead_sequence_fail(q, ead_fail(&error, EAD_ERR_IO, "the other ranks did not send their routes"),
                              &error);
            return;
        }
        for (size_t layer = 0; layer < n_layers; layer++)
            memcpy(q->routes + (at * n_layers + layer) * n_chosen,
                   s->page_routes + (layer * EAD_PAGE + at % EAD_PAGE) * n_chosen,
                   n_chosen * sizeof *q->routes);
    }
}

/* The sequence has finished, and is in no list. If it is its request's last, this may free the request. */
static void hand_over(ead_scheduler *s, ead_sequence *q) {
    if (q->routes && ead_is_complete(q->state.finish))
        collect_routes(s, q);
    if (q->started)
        release_pages(s, q);
    ead_guide_free(q);
    ead_sequence_close(q);
    if (q->reply->unfinished == 1)
        close_request(s, q->reply);
    ead_sequence_publish(q);
}

void ead_scheduler_retire(ead_scheduler *s) {
    size_t kept = 0;
    for (size_t i = 0; i < s->n_running; i++) {
        ead_sequence *q = s->running[i];
        if (q->state.finish == EAD_RUNNING) {
            s->running[kept++] = q;
        } else {
            q->reply->queue.n_running--;
            q->reply->batch->n_running--;
            s->counters.running--;
            hand_over(s, q);
        }
    }
    s->n_running = kept;
}

/* Ends all of the request's waiting sequences if it is cancelled, and else those with nothing to compute. */
static void sweep_waiting(ead_scheduler *s, ead_reply *reply, bool cancelled) {
    ead_sequence **link = &reply->queue.waiting;
    for (ead_sequence *q = *link, *next; q; q = next) {
        next = q->next;
        const bool has_work = ead_sequence_goal(q) > 0;
        if (has_work && !cancelled) {
            link = &q->next;
            continue;
        }
        *link = next;
        q->state.finish = has_work ? EAD_CANCELLED : EAD_LENGTH;
        s->counters.waiting--;
        hand_over(s, q);
    }
}

static void sweep(ead_scheduler *s, bool all) {
    for (size_t i = 0; i < s->n_running; i++)
        if (all || s->running[i]->reply->cancelled)
            s->running[i]->state.finish = EAD_CANCELLED;
    ead_scheduler_retire(s);
    for (ead_reply *reply = s->oldest, *newer; reply; reply = newer) {
        newer = reply->queue.newer;
        const bool cancelled = all || reply->cancelled;
        if (cancelled || reply->request.settings.max_tokens == 0)
            sweep_waiting(s, reply, cancelled);
    }
}

void ead_scheduler_sweep(ead_scheduler *s) {
    if (atomic_exchange(&s->sweep_due, false))
        sweep(s, false);
}

void ead_scheduler_cancel_all(ead_scheduler *s) {
    sweep(s, true);
}
