/* Which sequences run: how the batch's places and the cache's pages are shared among requests.
 *
 * Requests are served in order of arrival, so that the choices of a prompt run together and read its pages
 * once. There are three exceptions.
 *
 *   - A request with fewer choices is owed as many places as a wider one has. It is first in line for a free
 *     place, and if places or pages are lacking, the wider one's extra choices are preempted.
 *   - Later requests pass one that waits for pages. It does not starve, since it preempts them as soon as
 *     that makes room for it.
 *   - What is only set aside, as the places of those who wait for a shared prefix and the pages for the rest
 *     of a long prompt are, is lent to a much shorter prompt.
 *
 * The requests of one batch count as one, with the choices and the places of them all. */
#include "engine/scheduler.h"

enum {
    WORTH_WAITING = 32, /* positions that another request is about to compute */
    MUCH_SHORTER = 8,   /* times */
    SEQUENCES_PER_SPARE_PAGE = 3,
    LOOKAHEAD =
        256 /* the batches that a step considers, and the requests of each, beyond one for each place */
};

#define NO_VICTIM SIZE_MAX

/* The state of one step's admissions. */
typedef struct {
    size_t widest;            /* the most choices of a request that has several running */
    size_t n_reserved;        /* places kept for sequences that wait for a shared prefix */
    size_t awaited;           /* the most rows that one of those waits for */
    const ead_reply *blocked; /* the oldest request that waits for pages, or NULL */
} admission;

/* ---- Preemption ---- */

/* True if `reply`, with this many places, has a better claim to one more than `other` has with its own. */
static bool is_owed(const ead_reply *reply, size_t places, const ead_reply *other, size_t other_places) {
    return reply->batch->n_choices < other->batch->n_choices && places < other_places;
}

/* The last running sequence of the request that has the most, among those that owe `reply` one while it has
 * this many. */
static size_t find_extra_choice(const ead_scheduler *s, const ead_reply *reply, size_t places) {
    size_t victim = NO_VICTIM, most = 0;
    for (size_t i = 0; i < s->n_running; i++) {
        const ead_reply *other = s->running[i]->reply;
        if (other->batch->n_running >= most && is_owed(reply, places, other, other->batch->n_running - 1)) {
            most = other->batch->n_running;
            victim = i;
        }
    }
    return victim;
}

/* The sequence to preempt for the sake of `reply`: an extra choice of a wider request, or else the youngest.
 */
static size_t choose_victim(const ead_scheduler *s, const ead_reply *reply, size_t places) {
    const size_t extra = find_extra_choice(s, reply, places);
    return extra != NO_VICTIM ? extra : s->n_running - 1;
}

/* Leaves the request's waiting sequences where they are until the next step. */
static void block(admission *a, ead_reply *reply) {
    reply->queue.candidate = NULL;
    if (!a->blocked || reply->queue.arrival < a->blocked->queue.arrival)
        a->blocked = reply;
}

static void preempt(ead_scheduler *s, admission *a, size_t index) {
    block(a, s->running[index]->reply);
    ead_scheduler_preempt(s, index);
}

/* ---- Pages ---- */

static bool grow_for_step(ead_scheduler *s, ead_sequence *q) {
    return ead_cache_grow(&s->cache, &q->table, ead_min(ead_sequence_goal(q), q->table.length + s->chunk));
}

/* Returns false if that took a preemption. */
static bool grow_running(ead_scheduler *s) {
    const size_t before = s->n_running;
    for (size_t i = 0; i < s->n_running;) {
        if (grow_for_step(s, s->running[i])) {
            i++;
            continue;
        }
        const ead_reply *youngest = s->running[s->n_running - 1]->reply;
        const size_t victim = choose_victim(s, youngest, youngest->batch->n_running - 1);
        ead_scheduler_preempt(s, victim);
        if (victim < i)
            i--;
    }
    return s->n_running == before;
}

static ead_match match_of(const ead_scheduler *s, const ead_sequence *q) {
    return ead_cache_match(&s->cache, &q->table.partition, q->tokens, ead_sequence_first_wanted(q));
}

/* What the sequences that go on running will soon need. */
typedef struct {
    size_t n_sequences;
    ead_need promised; /* the slots that they are yet to take for the rest of their prompts */
} demand;

static void add_demand(const ead_scheduler *s, demand *d, const ead_sequence *q) {
    const ead_need need = ead_cache_need_to_go_on(&s->cache, &q->table, ead_sequence_goal(q), s->chunk);
    d->n_sequences++;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        d->promised.slots[kind] += need.slots[kind];
}

/* Some pages stay spare for the others to grow into, or the sequence would be preempted as soon as it began.
 */
static bool fits_beside(const ead_scheduler *s, const ead_sequence *q, demand others) {
    ead_need need = ead_cache_need_to_start(&s->cache, match_of(s, q), ead_sequence_goal(q), s->chunk);
    const size_t headroom = others.n_sequences / SEQUENCES_PER_SPARE_PAGE;
    const bool borrows = need.slots[EAD_PAGED] * MUCH_SHORTER <= others.promised.slots[EAD_PAGED];
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        if (s->executor->capacity.slots[kind])
            need.slots[kind] += headroom + (borrows ? 0 : others.promised.slots[kind]);
    return ead_cache_has_room(&s->cache, need);
}

static bool fits(const ead_scheduler *s, const ead_sequence *q) {
    demand others = {0};
    for (size_t i = 0; i < s->n_running; i++)
        add_demand(s, &others, s->running[i]);
    return fits_beside(s, q, others);
}

/* True if running[i] may be preempted to find pages for `reply`. A request's running sequences lie together,
 * so one that has more than k of them before it has one at i - k - 1. */
static bool gives_way(const ead_scheduler *s, size_t i, const ead_reply *reply) {
    const ead_reply *other = s->running[i]->reply;
    const size_t places = reply->batch->n_running;
    if (places == 0 && other->queue.arrival > reply->queue.arrival)
        return true;
    return i > places && s->running[i - places - 1]->reply->batch == other->batch &&
           is_owed(reply, places, other, places + 1);
}

/* True if the sequence would fit once all that give way to it were preempted. */
static bool could_fit(ead_scheduler *s, const ead_sequence *q) {
    demand others = {0};
    for (size_t i = 0; i < s->n_running; i++) {
        if (gives_way(s, i, q->reply))
            ead_cache_suspend_hold(&s->cache, &s->running[i]->table);
        else
            add_demand(s, &others, s->running[i]);
    }
    const bool room = fits_beside(s, q, others);
    for (size_t i = 0; i < s->n_running; i++)
        if (gives_way(s, i, q->reply))
            ead_cache_restore_hold(&s->cache, &s->running[i]->table);
    return room;
}

/* ---- Shared prefixes ---- */

/* How much of this one's prompt the other must share to be worth waiting for. What the other has computed is
 * in the cache already, unless the state is recurrent. */
static size_t worthwhile_prefix(const ead_scheduler *s, const ead_sequence *q, const ead_sequence *other,
                                size_t cached) {
    const bool is_sibling = other->reply == q->reply;
    if (ead_cache_recurs(&s->cache))
        return ead_max(cached + (is_sibling ? EAD_LEAST_SAVED : WORTH_WAITING), other->table.length + 1);
    return ead_max(cached, other->table.length) + (is_sibling ? 1 : WORTH_WAITING);
}

/* The running sequence that is about to compute more of this one's prompt than the cache has now, or NULL.
 * This is how the choices of a request, and requests with a common prefix, come to share one prefill. */
static ead_sequence *find_leader(const ead_scheduler *s, const ead_sequence *q, size_t cached) {
    for (size_t i = 0; i < s->n_running; i++) {
        ead_sequence *other = s->running[i];
        const size_t n_prompt = other->reply->request.n_prompt;
        const size_t worthwhile = worthwhile_prefix(s, q, other, cached);
        if (other->table.length < n_prompt && worthwhile <= ead_min(n_prompt, ead_sequence_first_wanted(q)) &&
            ead_partition_equal(&other->table.partition, &q->table.partition) &&
            ead_common_prefix(other->tokens, q->tokens, worthwhile) == worthwhile)
            return other;
    }
    return NULL;
}

/* ---- Places ---- */

static size_t places_of(const ead_reply *reply) {
    return reply->batch->n_running + reply->batch->n_reserved;
}

static bool has_free_place(const ead_scheduler *s, const admission *a) {
    return s->n_running + a->n_reserved < s->parallel;
}

static bool can_borrow_place(const ead_scheduler *s, const admission *a, const ead_sequence *q) {
    return s->n_running < s->parallel && ead_sequence_goal(q) * MUCH_SHORTER <= a->awaited;
}

static bool can_have_place(const ead_scheduler *s, const admission *a, const ead_reply *reply) {
    if (has_free_place(s, a) || can_borrow_place(s, a, reply->queue.candidate))
        return true;
    return reply->batch->n_choices < a->widest &&
           find_extra_choice(s, reply, reply->batch->n_running) != NO_VICTIM;
}

/* In a rollout that is short of pages, a request like the blocked one would only evict its pages and be
 * preempted in turn. So one that is neither narrower nor much shorter passes only if all sequences can have
 * places, and if it was not in the queue already when the blocked one was preempted. */
static bool may_pass_blocked(const ead_scheduler *s, const admission *a, const ead_reply *reply) {
    if (!a->blocked || reply->queue.arrival < a->blocked->queue.arrival)
        return true;
    if (reply->batch->n_choices < a->blocked->batch->n_choices ||
        reply->request.n_prompt * MUCH_SHORTER <= a->blocked->request.n_prompt)
        return true;
    const bool backlog = s->n_running + s->counters.waiting > s->parallel;
    return !backlog && reply->queue.arrival >= a->blocked->queue.preempted_at;
}

/* The request whose turn it is: the oldest that wants a place and can have one, unless a later one is owed
 * it. An oldest that has no place yet owes none, so it cannot starve. */
static ead_reply *next_request(const ead_scheduler *s, const admission *a) {
    ead_reply *best = NULL;
    for (ead_reply *reply = s->oldest; reply; reply = reply->queue.next_considered) {
        if (best && places_of(best) == 0)
            break;
        if (!reply->queue.candidate || (best && !is_owed(reply, places_of(reply), best, places_of(best))))
            continue;
        if (may_pass_blocked(s, a, reply) && can_have_place(s, a, reply))
            best = reply;
    }
    return best;
}

/* The sequence keeps its place, so that later arrivals cannot starve it. The leader inherits its turn for
 * rows, so that a short prompt does not wait behind a long one by waiting for a prefix. It also keeps the
 * window or the recurrent state where the two part. */
static void wait_for_leader(ead_scheduler *s, admission *a, const ead_sequence *q, ead_sequence *leader,
                            size_t cached) {
    ead_queue_entry *queue = &q->reply->queue, *leading = &leader->reply->queue;
    leading->prefill = ead_min(leading->prefill, ead_sequence_goal(q) - cached);
    if (s->executor->outline->window || ead_cache_recurs(&s->cache)) {
        const size_t limit = ead_min(leader->n_tokens, ead_sequence_first_wanted(q));
        ead_cache_keep(&s->cache, &leader->table, ead_common_prefix(leader->tokens, q->tokens, limit));
    }
    if (!has_free_place(s, a)) {
        queue->candidate = NULL;
        return;
    }
    queue->candidate = q->next;
    q->reply->batch->n_reserved++;
    a->n_reserved++;
    a->awaited = ead_max(a->awaited, ead_sequence_rows_left(leader));
}

static void start(ead_scheduler *s, admission *a, ead_reply *reply) {
    const ead_sequence *next = reply->queue.waiting;
    if (!has_free_place(s, a) && !can_borrow_place(s, a, next))
        preempt(s, a, find_extra_choice(s, reply, reply->batch->n_running));
    while (!fits(s, next))
        preempt(s, a, choose_victim(s, reply, reply->batch->n_running));
    ead_sequence *q = ead_scheduler_start(s, reply);
    reply->queue.candidate = reply->queue.waiting;
    if (grow_for_step(s, q))
        return;
    /* Snapshots that proved to lack a window have evicted the one that it was counted on to share. */
    assert(s->snapshots && s->n_running > 1);
    size_t index = 0;
    while (s->running[index] != q)
        index++;
    preempt(s, a, index);
}

/* Starts the request's next sequence, keeps a place for it, or leaves it waiting. */
static void consider(ead_scheduler *s, admission *a, ead_reply *reply) {
    const ead_sequence *q = reply->queue.candidate;
    const size_t cached = match_of(s, q).length;
    ead_sequence *leader = find_leader(s, q, cached);
    if (leader) {
        wait_for_leader(s, a, q, leader, cached);
    } else if (q != reply->queue.waiting) { /* choices start in order */
        reply->queue.candidate = NULL;
    } else if (could_fit(s, q)) {
        start(s, a, reply);
    } else {
        block(a, reply);
    }
}

/* ---- A step ---- */

/* Turns to the weights of the oldest request. Nothing may be running. */
static void take_up_weights(ead_scheduler *s) {
    const ead_reply *reply = s->oldest;
    s->executor->use_weights(s->executor, reply->weights);
    if (s->drafter && s->drafter->resume)
        s->drafter->resume(s->drafter);
    if (strcmp(s->state_name, reply->state_name) != 0) {
        memcpy(s->state_name, reply->state_name, sizeof s->state_name);
        ead_cache_clear(&s->cache);
        if (s->snapshots)
            ead_snapshots_set_model(s->snapshots, s->state_name);
    }
}

/* Links the requests that this step considers: from the oldest on, those that have its weights. They include
 * all that are running. A long batch is cut short, so that it hides none behind it. */
static admission begin_admission(ead_scheduler *s) {
    admission a = {0};
    const size_t most = s->parallel + LOOKAHEAD;
    size_t n_batches = 0, n_of_batch = 0;
    for (ead_reply *reply = s->oldest; reply; reply = reply->queue.next_considered) {
        ead_batch *batch = reply->batch;
        reply->queue.candidate = reply->queue.waiting;
        reply->queue.prefill = SIZE_MAX;
        batch->n_reserved = 0;
        if (batch->n_running > 1)
            a.widest = ead_max(a.widest, batch->n_choices);
        ead_reply *next = reply->queue.newer;
        if (++n_of_batch == most || reply == batch->newest) {
            n_of_batch = 0;
            const bool same_weights = batch->newest->weights == reply->weights;
            next = ++n_batches < most && same_weights ? batch->newest->queue.newer : NULL;
        }
        reply->queue.next_considered = next && next->weights == s->oldest->weights ? next : NULL;
    }
    return a;
}

/* A request's turn among the prompts goes by the rows of all its choices, unless it has inherited a better.
 */
static void measure_prefills(ead_scheduler *s) {
    for (size_t first = 0, end; first < s->n_running; first = end) {
        end = first + s->running[first]->reply->batch->n_running;
        size_t rows = 0;
        for (size_t i = first; i < end; i++)
            rows += ead_sequence_rows_left(s->running[i]);
        for (size_t i = first; i < end; i++) {
            ead_queue_entry *queue = &s->running[i]->reply->queue;
            queue->prefill = ead_min(queue->prefill, rows);
        }
    }
}

void ead_scheduler_admit(ead_scheduler *s) {
    if (s->oldest && s->n_running == 0)
        take_up_weights(s);
    admission a = begin_admission(s);
    if (grow_running(s))
        for (ead_reply *reply = next_request(s, &a); reply; reply = next_request(s, &a))
            consider(s, &a, reply);
    measure_prefills(s);
}
