/* Drafts in the model's own cache: with its MTP layer, whose keys and values the model's steps have left
 * there, or with a 4-bit copy of its weights, which attends to the model's own. Neither has a prompt to catch
 * up on. A round runs one row of each sequence, and draws through the model's head with the sequence's own
 * noise, bias and mask.
 *
 * Lookup may come with it. Its guesses cost nothing and can be long, so they go first where they are as
 * likely. */
#include <stdlib.h>

#include "base/system.h"
#include "draft/copy_trial.h"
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
    ead_own_source source;
    ead_copy_trial trial; /* its room is 0 if the copy was asked for */
    ead_drafter *lookup;  /* or NULL */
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
        own->of[i / DEPTHS][i % DEPTHS] = self->source == EAD_FROM_MTP ? PRIOR_CHANCE : EAD_PRIOR_COPY_CHANCE;
    return &own->of[d->request->settings.rule.temperature >= EAD_GREEDY_BELOW][ead_min(depth, DEPTHS - 1)];
}

static void learn(drafter *self, ead_sequence_draft *d) {
    const ead_guess_verdict verdict = ead_judge_guess(d, &d->own_guess);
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
    if (most > 0 && pace->rows <= EAD_FEW_ROWS + length) /* a full batch says nothing against a copy */
        ead_copy_trial_note(&self->trial, length > 0);
    const double price = self->cost.seconds + pace->per_load;
    return length < ead_min(most, DEPTHS) && ead_draft_cost_affords(&self->cost, price) ? length + 1 : length;
}

/* The copy's rows wait beside the accepted ones that a recurrent state has yet to take in. */
static size_t most_length(const drafter *self, const ead_sequence_draft *d) {
    if (self->source == EAD_FROM_MTP)
        return d->n_tokens > 1 ? d->length : 0; /* it starts from a hidden state */
    const ead_table_state *state = &d->target->state;
    const size_t pending = state->is_held ? d->n_tokens - 1 - state->length : 0;
    return ead_min(d->length, EAD_MAX_DRAFT - pending);
}

/* Leaves the length that is to be drafted in `own_length`. If that is 0, the draft is complete. */
static void choose_source(drafter *self, ead_sequence_draft *d, bool is_ready, ead_pace *pace) {
    learn(self, d);
    d->own_guess.position = d->n_tokens;
    const double rival = self->lookup ? ead_lookup_guess(self->lookup, d) : 0;
    d->own_length =
        is_ready && rival < *chance_of(self, d, 0) ? choose_length(self, d, most_length(self, d), pace) : 0;
    if (!ead_cache_grow(self->cache, d->target, d->n_tokens + d->own_length))
        d->own_length = 0;
    d->length = 0;
    if (self->lookup && d->own_length == 0)
        ead_lookup_admit(self->lookup, d, pace);
}

static void plan_round(drafter *self, ead_sequence_draft *const *drafts, size_t count) {
    ead_plan *plan = &self->plan;
    ead_plan_clear(plan);
    for (size_t i = 0; i < count; i++) {
        ead_sequence_draft *d = drafts[i];
        ead_head_row row = ead_draft_row(d, d->length);
        if (d->length < d->own_length && !d->look_ahead(d->sequence, d->length, &row.allowed))
            d->own_length = d->length;
        if (d->length >= d->own_length)
            continue;
        const size_t position = d->n_tokens + d->length - 1;
        self->members[plan->n_runs] = d;
        ead_run run = ead_cache_run(self->cache, d->target, d->tokens + position, position, 1, 0);
        run.adapter = self->source == EAD_FROM_MTP ? NULL : d->adapter;
        ead_plan_add_run(plan, run);
        ead_plan_add_want(plan, row);
    }
}

static void take_round(drafter *self, bool ran) {
    for (size_t i = 0; i < self->plan.n_runs; i++) {
        ead_sequence_draft *d = self->members[i];
        const int32_t id = self->plan.ids[i];
        if (ran && ead_accepted_count(&id, 1)) {
            d->tokens[d->n_tokens + d->length++] = id;
            d->own_guess.tokens[d->own_guess.count++] = id;
        } else {
            d->own_length = d->length;
        }
    }
}

/* New weights need a new copy, so the executor is asked at every step. */
static bool prepare_source(drafter *self, size_t count, const ead_pace *pace) {
    ead_executor *executor = self->cache->executor;
    if (self->source == EAD_FROM_MTP)
        return true;
    const bool is_ready = self->trial.room ? ead_copy_trial_step(&self->trial, executor, count, pace)
                                           : executor->copy_weights(executor, 1);
    if (!is_ready) /* the next copy is measured afresh */
        self->cost = (ead_draft_cost){0};
    return is_ready;
}

static void propose(ead_drafter *base, ead_sequence_draft *const *drafts, size_t count, ead_pace *pace) {
    drafter *self = (drafter *)base;
    ead_executor *executor = self->cache->executor;
    ead_draft_cost_save_up(&self->cost, pace);
    const bool is_ready = prepare_source(self, count, pace);
    for (size_t i = 0; i < count; i++)
        choose_source(self, drafts[i], is_ready, pace);
    for (plan_round(self, drafts, count); self->plan.n_runs; plan_round(self, drafts, count)) {
        const double start = ead_seconds();
        const bool ran = (self->source == EAD_FROM_MTP ? executor->draft : executor->draft_with_copy)(
                             executor, &self->plan, NULL) == EAD_OK;
        ead_draft_cost_observe(&self->cost, (ead_seconds() - start) / (double)self->plan.n_runs);
        take_round(self, ran);
    }
}

static void search(const ead_drafter *base, ead_sequence_draft *d) {
    const ead_drafter *lookup = ((const drafter *)base)->lookup;
    if (lookup)
        lookup->search(lookup, d);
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

ead_status ead_own_drafter_create(ead_cache *cache, ead_own_source source, size_t room, size_t parallel,
                                  bool with_lookup, ead_drafter **out, ead_error *err) {
    drafter *self = malloc(sizeof *self);
    if (!self)
        return ead_fail_nomem(err);
    *self = (drafter){
        .base = {.propose = propose, .search = search, .release = release, .destroy = destroy},
        .cache = cache,
        .source = source,
        .trial.room = room,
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
