/* An executor with no model. A slot holds a hash of its token and of all the slots before it, so a page that
 * is stale, lost or wrongly shared fails a check at once. The next token is the last plus one. */
#ifndef EAD_TESTS_FAKE_EXECUTOR_H
#define EAD_TESTS_FAKE_EXECUTOR_H

#include "base/mix.h"
#include "executor/executor.h"
#include "support/require.h"

enum { FAKE_PAGES = 1024, FAKE_VOCAB = 256 };

typedef struct {
    ead_executor base;
    uint64_t slots[FAKE_PAGES][EAD_PAGE];
    size_t copies, last_rows;
    bool broken;       /* every step fails */
    int32_t poisonous; /* the token after which the logits hold a NaN */
} fake_executor;

static inline uint64_t *fake_slot(fake_executor *fake, const uint32_t *pages, size_t position) {
    return &fake->slots[pages[position / EAD_PAGE]][position % EAD_PAGE];
}

/* Checks the slots before `from`, and writes those from there to `to`. */
static inline void fake_compute(fake_executor *fake, const uint32_t *pages, const int32_t *tokens,
                                size_t from, size_t to) {
    uint64_t hash = 0;
    for (size_t at = 0; at < to; at++) {
        hash = ead_roll(hash, (uint64_t)tokens[at]);
        if (at >= from)
            *fake_slot(fake, pages, at) = hash;
        REQUIRE(*fake_slot(fake, pages, at) == hash);
    }
}

static inline ead_status fake_run(ead_executor *self, const ead_plan *plan, ead_error *err) {
    fake_executor *fake = (fake_executor *)self;
    REQUIRE(plan->n_rows <= self->max_rows);
    if (fake->broken)
        return ead_fail(err, EAD_ERR_IO, "the device is gone");
    fake->last_rows = plan->n_rows;
    for (const ead_run *run = plan->runs; run < plan->runs + plan->n_runs; run++)
        fake_compute(fake, run->pages, run->tokens - run->position, run->position,
                     run->position + run->n_rows);
    for (size_t i = 0; i < plan->n_wants; i++) {
        const ead_head_row *row = &plan->wants[i];
        const int32_t last = row->want == EAD_WANT_SCORE ? row->target - 1 : row->ids[row->n_ids - 1];
        plan->ids[i] = row->drafted && plan->ids[i - 1] != last ? EAD_ID_NONE
                       : last == fake->poisonous                ? EAD_ID_NOT_FINITE
                                                                : (last + 1) % FAKE_VOCAB;
        plan->logprobs[i] = -(float)plan->ids[i];
    }
    return EAD_OK;
}

static inline void fake_copy_page(ead_executor *self, uint32_t to, uint32_t from) {
    fake_executor *fake = (fake_executor *)self;
    memcpy(fake->slots[to], fake->slots[from], sizeof fake->slots[to]);
    fake->copies++;
}

static inline void fake_use_weights(ead_executor *self, const ead_weight_set *set) {
    (void)self, (void)set;
}

static inline void fake_init(fake_executor *fake, size_t n_pages, size_t max_rows) {
    REQUIRE(n_pages <= FAKE_PAGES);
    *fake = (fake_executor){
        {fake_run, fake_copy_page, .use_weights = fake_use_weights, .n_pages = n_pages, .max_rows = max_rows},
        .poisonous = INT32_MAX};
}

#endif
