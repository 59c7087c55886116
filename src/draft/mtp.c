/* Drafts with the model's own MTP layer, whose keys and values the model's steps have left in the model's
 * cache. A round runs that layer for one row of each sequence, and draws through the model's head with the
 * sequence's own noise, bias and mask.
 *
 * Lookup may come with it. Its guesses cost nothing and can be long, so they go first where they are as
 * likely. */
#include <stdlib.h>

#include "base/system.h"
#include "draft/drafter.h"
#include "executor/plan.h"

#define PRIOR_CHANCE 0.7
#define LEARNING_RATE 0.03

enum { DEPTHS = 4 }; /* that have a chance of their own; deeper tokens share the last */

/* For greedy requests and for the others: that a token is accepted, given that those before it were. */
typedef struct {
    double of[2][DEPTHS];
} chances;

typedef struct {
    ead_drafter base;
    ead_cache *cache;
    ead_drafter *lookup; /* or NULL */
    ead_plan plan;
    ead_sequence_draft **members; /* of the plan */
    ead_salt_slots slots;
    chances chances[EAD_SALT_SLOTS];
    ead_draft_cost cost;
} drafter;

static double *chance_of(drafter *self, const ead_sequence_draft *d, size_t depth) {
    const ead_salt_slot slot = ead_salt_slot_of(&self->slots, &d->table.partition.salt);
    chances *own = &self->chances[slot.index];
    for (size_t i = 0; slot.is_new && i < 2 * DEPTHS; i++)
        own->of[i / DEPTHS][i % DEPTHS] = PRIOR_CHANCE;
    return &own->of[d->request->settings.rule.temperature >= EAD_GREEDY_BELOW][ead_min(depth, DEPTHS - 1)];
}

static void learn(drafter *self, ead_sequence_draft *d) {
    const ead_guess_verdict verdict = ead_judge_guess(d, &d->mtp_guess);
    for (size_t i = 0; i < verdict.hits + verdict.missed; i++) {
        double *chance = chance_of(self, d, i);
        *chance += LEARNING_RATE * ((i < verdict.hits) - *chance);
    }
}

/* Whenever the savings cover it, a draft is one token longer than seems to pay, in case that has changed. */
static size_t choose_length(drafter *self, const ead_sequence_draft *d, size_t most, ead_pace *pace) {
    size_t length = 0;
    for (double chance = 1; length < most; length++) {
        chance *= *chance_of(self, d, length);
        if (!ead_pace_admits(pace, chance, self->cost.seconds))
            break;
    }
    const double price = self->cost.seconds + pace->per_load;
    return length < ead_min(most, DEPTHS) && ead_draft_cost_affords(&self->cost, price) ? length + 1 : length;
}

/* Leaves the length that MTP is to draft in `mtp_length`. If that is 0, the draft is complete. */
static void choose_source(drafter *self, ead_sequence_draft *d, ead_pace *pace) {
    learn(self, d);
    d->mtp_guess.position = d->n_tokens;
    const bool has_hidden_state = d->n_tokens > 1;
    const double rival = self->lookup ? ead_lookup_guess(self->lookup, d) : 0;
    d->mtp_length =
        has_hidden_state && rival < *chance_of(self, d, 0) ? choose_length(self, d, d->length, pace) : 0;
    if (!ead_cache_grow(self->cache, d->target, d->n_tokens + d->mtp_length))
        d->mtp_length = 0;
    d->length = 0;
    if (self->lookup && d->mtp_length == 0)
        ead_lookup_admit(self->lookup, d, pace);
}

static void plan_round(drafter *self, ead_sequence_draft *const *drafts, size_t count) {
    ead_plan *plan = &self->plan;
    ead_plan_clear(plan);
    for (size_t i = 0; i < count; i++) {
        ead_sequence_draft *d = drafts[i];
        ead_head_row row = ead_draft_row(d, d->length);
        if (d->length < d->mtp_length && !d->look_ahead(d->sequence, d->length, &row.allowed))
            d->mtp_length = d->length;
        if (d->length >= d->mtp_length)
            continue;
        const size_t position = d->n_tokens + d->length - 1;
        self->members[plan->n_runs] = d;
        ead_plan_add_run(plan, ead_cache_run(self->cache, d->target, d->tokens + position, position, 1, 0));
        ead_plan_add_want(plan, row);
    }
}

static void take_round(drafter *self, bool ran) {
    for (size_t i = 0; i < self->plan.n_runs; i++) {
        ead_sequence_draft *d = self->members[i];
        const int32_t id = self->plan.ids[i];
        if (ran && ead_accepted_count(&id, 1)) {
            d->tokens[d->n_tokens + d->length++] = id;
            d->mtp_guess.tokens[d->mtp_guess.count++] = id;
        } else {
            d->mtp_length = d->length;
        }
    }
}

static void propose(ead_drafter *base, ead_sequence_draft *const *drafts, size_t count, ead_pace *pace) {
    drafter *self = (drafter *)base;
    ead_executor *executor = self->cache->executor;
    ead_draft_cost_save_up(&self->cost, pace);
    for (size_t i = 0; i < count; i++)
        choose_source(self, drafts[i], pace);
    for (plan_round(self, drafts, count); self->plan.n_runs; plan_round(self, drafts, count)) {
        const double start = ead_seconds();
        const bool ran = executor->draft(executor, &self->plan, NULL) == EAD_OK;
        ead_draft_cost_observe(&self->cost, (ead_seconds() - start) / (double)self->plan.n_runs);
        take_round(self, ran);
    }
}

static void release(ead_drafter *base, ead_sequence_draft *d, bool finished) {
    drafter *self = (drafter *)base;
    learn(self, d);
    if (self->lookup)
        self->lookup->release(self->lookup, d, finished);
}

static void destroy(ead_drafter *base) {
    drafter *self = (drafter *)base;
    if (self->lookup)
        self->lookup->destroy(self->lookup);
    ead_plan_free(&self->plan);
    free(self->members);
    free(self);
}

ead_status ead_mtp_drafter_create(ead_cache *cache, size_t parallel, bool with_lookup, ead_drafter **out,
                                  ead_error *err) {
    drafter *self = malloc(sizeof *self);
    if (!self)
        return ead_fail_nomem(err);
    *self = (drafter){
        .base = {.propose = propose, .release = release, .destroy = destroy},
        .cache = cache,
        .members = calloc(parallel, sizeof *self->members),
    };
    if (!self->members || !ead_plan_init(&self->plan, parallel, parallel) ||
        (with_lookup && ead_lookup_drafter_create(&self->lookup, err) != EAD_OK)) {
        destroy(&self->base);
        return ead_fail_nomem(err);
    }
    *out = &self->base;
    return EAD_OK;
}
