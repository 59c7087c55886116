/* Drafts with a smaller model, which has a cache of its own. It draws under each sequence's own rule, and
 * so with the target's noise: where the two models nearly agree, they pick the same token at any
 * temperature.
 *
 * Either model may have a few tokens that the other lacks. The draft model reads a stand-in for one that it
 * lacks, and a draft ends before one that the target lacks. */
#include "model/model.h"
#include "base/system.h"
#include "draft/drafter.h"
#include "executor/plan.h"

/* A trial drafts two tokens, since the second one's step has no catching up, and so shows the cost. */
enum { TRIAL_STEPS = 4, TRIAL_LENGTH = 2 };

enum { STAND_IN = 0, TOKENS_PER_DIFFERENCE = 32 };

#define PRIOR_CHANCE 0.7
#define LEARNING_RATE 0.05

typedef struct {
    ead_drafter base;
    ead_executor *executor;
    const ead_model *model;
    ead_weight_set *weights; /* held; those that the executor has */
    ead_cache cache;
    ead_plan plan;
    ead_sequence_draft **members; /* of the plan */
    int32_t *tokens;              /* of the plan's rows */
    ead_rule *rules;              /* of the plan's wants */
    size_t context;
    ead_salt_slots slots;
    double chances[EAD_SALT_SLOTS]; /* that a draft is accepted, given that those before it were */
    ead_draft_cost cost;
} drafter;

bool ead_model_can_draft_for(const ead_model *draft, const ead_model *target) {
    const size_t smaller = ead_min(draft->info.vocab, target->info.vocab);
    const size_t larger = ead_max(draft->info.vocab, target->info.vocab);
    size_t differences = larger - smaller;
    for (int32_t id = 0; (size_t)id < smaller; id++)
        differences += !ead_str_equal(ead_tokenizer_bytes(draft->tokenizer, id, false),
                                      ead_tokenizer_bytes(target->tokenizer, id, false));
    return differences <= larger / TOKENS_PER_DIFFERENCE;
}

static double *chance_of(drafter *self, const ead_sequence_draft *d) {
    const ead_salt_slot slot = ead_salt_slot_of(&self->slots, &d->table.partition.salt);
    if (slot.is_new)
        self->chances[slot.index] = PRIOR_CHANCE;
    return &self->chances[slot.index];
}

/* The guesses but the last were fed to the model, so those that came true are in its cache already. */
static void learn(drafter *self, ead_sequence_draft *d) {
    const size_t fed = d->guess.count ? d->guess.count - 1 : 0;
    const ead_guess_verdict verdict = ead_judge_guess(d, &d->guess);
    double *chance = chance_of(self, d);
    for (size_t i = 0; i < verdict.hits + verdict.missed; i++)
        *chance += LEARNING_RATE * ((i < verdict.hits) - *chance);
    if (fed && verdict.hits)
        ead_cache_commit(&self->cache, &d->table, d->tokens,
                         ead_min(d->guess.position + ead_min(fed, verdict.hits), d->n_tokens - 1));
}

/* When drafts do not pay, they are tried again whenever the savings cover a trial, in case that has changed.
 * Most of its price is catching up on the tokens that the model sat out. */
static size_t choose_length(drafter *self, ead_sequence_draft *d, size_t context, ead_pace *pace) {
    const size_t most = ead_min(d->length, context - ead_min(context, d->n_tokens - 1));
    size_t length = 0;
    const double each = *chance_of(self, d);
    double chance = each;
    for (; length < most && ead_pace_admits(pace, chance, self->cost.seconds); length++)
        chance *= each;
    if (length || !most)
        return length;

    const double behind = (double)(d->n_tokens - d->table.length);
    const double price = (EAD_USUAL_ROW_SHARE * behind + TRIAL_STEPS * TRIAL_LENGTH) * self->cost.seconds;
    if (d->trial_steps == 0 && ead_draft_cost_affords(&self->cost, price))
        d->trial_steps = TRIAL_STEPS;
    if (d->trial_steps == 0)
        return 0;
    d->trial_steps--;
    return ead_min(most, TRIAL_LENGTH);
}

/* A sequence that has become long starts again in the model's long context. Returns the most positions that
 * it can have in the context that it is in. */
static size_t enter_context(drafter *self, ead_sequence_draft *d) {
    const size_t long_from = self->executor->outline->long_from;
    const bool is_long = long_from && d->n_tokens > long_from;
    if (is_long != d->table.partition.long_context) {
        ead_cache_release(&self->cache, &d->table);
        d->table.partition.long_context = is_long;
    }
    return long_from && !is_long ? ead_min(self->context, long_from) : self->context;
}

/* Finds pages for this step's rounds, but only if there is room to catch up entirely. */
static bool reserve(drafter *self, ead_sequence_draft *d) {
    ead_cache *cache = &self->cache;
    ead_page_table *table = &d->table;
    if (table->n_pages == 0) {
        ead_cache_reuse(cache, table, d->tokens, d->n_tokens - 1);
        ead_cache_keep_window(cache, table, d->request->n_prompt);
    }
    const size_t goal = d->n_tokens + d->length - 1, rows = self->executor->max_rows + EAD_MAX_DRAFT;
    if (ead_cache_has_room(cache, ead_cache_need_to_go_on(cache, table, goal, rows)) &&
        ead_cache_grow(cache, table, ead_min(goal, table->length + rows)))
        return true;
    ead_cache_release(cache, table);
    return false;
}

static void add_run(drafter *self, ead_sequence_draft *d, size_t from, size_t rows) {
    int32_t *tokens = self->tokens + self->plan.n_rows;
    for (size_t i = 0; i < rows; i++) {
        const int32_t id = d->tokens[from + i];
        tokens[i] = (size_t)id < self->model->info.vocab ? id : STAND_IN;
    }
    self->members[self->plan.n_runs] = d;
    ead_plan_add_run(&self->plan,
                     ead_cache_run(&self->cache, &d->table, tokens, from, rows, d->guess.count ? 0 : rows));
}

/* The bias is sorted, so the entries for tokens that the draft model lacks are its last. */
static void add_want(drafter *self, const ead_sequence_draft *d) {
    ead_head_row row = ead_draft_row(d, d->guess.count);
    ead_rule *rule = &self->rules[self->plan.n_wants];
    *rule = *row.rule;
    while (rule->n_bias && (size_t)rule->bias[rule->n_bias - 1].id >= self->model->info.vocab)
        rule->n_bias--;
    row.rule = rule;
    ead_plan_add_want(&self->plan, row);
}

/* Plans the rows that lead to each sequence's next guess. One that is further behind than the step has
 * rows catches up as far as it can, and goes without a draft. */
static void plan_round(drafter *self, ead_sequence_draft *const *drafts, size_t count) {
    ead_plan *plan = &self->plan;
    ead_plan_clear(plan);
    for (size_t i = 0; i < count; i++) {
        ead_sequence_draft *d = drafts[i];
        const size_t made = d->guess.count, end = d->n_tokens + made;
        if (made == d->length)
            continue;
        const size_t from = made ? end - 1 : d->table.length;
        const size_t rows = ead_min(end - from, self->executor->max_rows - plan->n_rows - (count - 1 - i));
        add_run(self, d, from, rows);
        if (from + rows == end)
            add_want(self, d);
    }
}

static void take_round(drafter *self, bool ran) {
    const int32_t *id = self->plan.ids;
    for (size_t i = 0; i < self->plan.n_runs; i++) {
        const ead_run *run = &self->plan.runs[i];
        ead_sequence_draft *d = self->members[i];
        if (ran && d->guess.count == 0)
            ead_cache_commit(&self->cache, &d->table, d->tokens, run->position + run->n_rows);
        else if (d->guess.count == 0)
            ead_cache_release(&self->cache, &d->table);
        if (ran && ead_accepted_count(id, run->n_wanted) && (size_t)*id < d->vocab) {
            d->tokens[d->n_tokens + d->guess.count] = *id;
            d->guess.tokens[d->guess.count++] = *id;
        } else {
            d->length = d->guess.count;
        }
        id += run->n_wanted;
    }
}

static void propose(ead_drafter *base, ead_sequence_draft *const *drafts, size_t count, ead_pace *pace) {
    drafter *self = (drafter *)base;
    ead_draft_cost_save_up(&self->cost, pace);
    for (size_t i = 0; i < count; i++) {
        ead_sequence_draft *d = drafts[i];
        learn(self, d);
        d->guess.position = d->n_tokens;
        const size_t context = enter_context(self, d);
        d->length = choose_length(self, d, context, pace);
        if (d->length && !reserve(self, d))
            d->length = 0;
    }
    for (plan_round(self, drafts, count); self->plan.n_runs; plan_round(self, drafts, count)) {
        const double start = ead_seconds();
        const bool ran = self->executor->run(self->executor, &self->plan, NULL) == EAD_OK;
        const double each = (ead_seconds() - start) / (double)self->plan.n_runs;
        if (self->plan.n_rows <= 2 * self->plan.n_runs) /* not catching up */
            ead_draft_cost_observe(&self->cost, each);
        take_round(self, ran);
    }
}

static void release(ead_drafter *base, ead_sequence_draft *d, bool finished) {
    (void)finished;
    drafter *self = (drafter *)base;
    learn(self, d);
    ead_cache_release(&self->cache, &d->table);
}

static void forget(ead_drafter *base, const ead_sequence_draft *d) {
    ead_cache_forget(&((drafter *)base)->cache, &d->table.partition, d->tokens[0]);
}

/* Takes up an update of the model. Until then the older weights draft, which can cost only speed. */
static void resume(ead_drafter *base) {
    drafter *self = (drafter *)base;
    ead_weight_set *latest = ead_weight_set_hold(self->model);
    if (latest != self->weights) {
        ead_cache_clear(&self->cache);
        self->executor->use_weights(self->executor, latest);
    }
    ead_weight_set_release(self->weights);
    self->weights = latest;
}

static void destroy(ead_drafter *base) {
    drafter *self = (drafter *)base;
    self->executor->destroy(self->executor);
    ead_weight_set_release(self->weights);
    ead_cache_free(&self->cache);
    ead_plan_free(&self->plan);
    free(self->members);
    free(self->tokens);
    free(self->rules);
    free(self);
}

ead_status ead_model_drafter_create(const ead_model *model, ead_executor *executor, size_t context,
                                    size_t parallel, ead_drafter **out, ead_error *err) {
    drafter *self = malloc(sizeof *self);
    if (!self) {
        executor->destroy(executor);
        return ead_fail_nomem(err);
    }
    *self = (drafter){
        .base =
            {.propose = propose, .release = release, .forget = forget, .resume = resume, .destroy = destroy},
        .executor = executor,
        .model = model,
        .members = calloc(parallel, sizeof *self->members),
        .tokens = calloc(executor->max_rows, sizeof *self->tokens),
        .rules = calloc(parallel, sizeof *self->rules),
        .context = context,
    };
    if (!self->members || !self->tokens || !self->rules || !ead_plan_init(&self->plan, parallel, parallel) ||
        ead_cache_init(&self->cache, executor, err) != EAD_OK) {
        destroy(&self->base);
        return ead_fail_nomem(err);
    }
    *out = &self->base;
    return EAD_OK;
}
