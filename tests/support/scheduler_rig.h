/* A scheduler on the fake executor, stepped by hand. Token n is the byte n. */
#ifndef EAD_TESTS_SCHEDULER_RIG_H
#define EAD_TESTS_SCHEDULER_RIG_H

#include "engine/request.h"
#include "engine/scheduler.h"
#include "support/cache_invariants.h"
#include "support/fake_executor.h"
#include "support/unit.h"

enum { CONTEXT = 32768, MOST_REPLIES = 512 };

static void (*on_token_bytes)(void); /* or NULL */

/* These stand in for the tokenizer, which is therefore not linked. */
ead_str ead_tokenizer_bytes(const ead_tokenizer *tokenizer, int32_t id, bool first) {
    (void)tokenizer, (void)first;
    static _Thread_local char bytes[FAKE_VOCAB]; /* a trie keeps many at once while it is made */
    if (on_token_bytes)
        on_token_bytes();
    char *byte = &bytes[(uint8_t)id];
    *byte = (char)id;
    return (ead_str){byte, 1};
}

bool ead_tokenizer_is_text(const ead_tokenizer *tokenizer, int32_t id, uint32_t grammar) {
    (void)tokenizer, (void)id, (void)grammar;
    return true;
}

bool ead_tokenizer_has_markers(const ead_tokenizer *tokenizer) {
    (void)tokenizer;
    return false;
}

int32_t ead_tokenizer_special_id(const ead_tokenizer *tokenizer, ead_str spelling) {
    (void)tokenizer, (void)spelling;
    return -1;
}

size_t ead_tokenizer_size(const ead_tokenizer *tokenizer) {
    (void)tokenizer;
    return FAKE_VOCAB;
}

const int32_t *ead_tokenizer_end_ids(const ead_tokenizer *tokenizer, size_t *count) {
    (void)tokenizer;
    *count = 0;
    return NULL;
}

static ead_model model = {.info = {.vocab = FAKE_VOCAB, .tasks = 1u << EAD_GENERATE}};
static fake_executor fake;
static ead_scheduler scheduler;
static ead_grammars *grammars; /* a test with constraints sets it */
static ead_reply *replies[MOST_REPLIES];
static size_t n_replies;

static inline void begin_with(const ead_outline *outline, ead_capacity capacity, size_t chunk,
                              size_t parallel) {
    fake_init(&fake, outline, capacity, ead_scheduler_max_rows(chunk, parallel));
    assert_int_equal(ead_scheduler_init(&scheduler, &fake.base, chunk, parallel, NULL), EAD_OK);
}

static inline void begin(size_t n_pages, size_t chunk, size_t parallel) {
    const ead_outline outline = fake_outline(1, 0, 0);
    begin_with(&outline, ead_capacity_of_pages(&outline, n_pages), chunk, parallel);
}

static inline int end(void **state) {
    (void)state;
    ead_scheduler_cancel_all(&scheduler);
    if (scheduler.drafter)
        scheduler.drafter->destroy(scheduler.drafter);
    ead_scheduler_free(&scheduler);
    while (n_replies)
        ead_reply_free(replies[--n_replies]);
    return 0;
}

/* The prompt counts up from `first`, and so will the reply. It lasts until the next call. */
static inline ead_request counting(int32_t first, size_t n_prompt, size_t max_tokens) {
    static int32_t prompt[CONTEXT + 1];
    for (size_t i = 0; i < n_prompt; i++)
        prompt[i] = (first + (int32_t)i) % FAKE_VOCAB;
    ead_request request = ead_request_defaults();
    request.prompt = prompt;
    request.n_prompt = n_prompt;
    request.settings.max_tokens = max_tokens;
    return request;
}

static inline ead_reply *create(ead_request request) {
    assert_int_equal(ead_request_resolve(&request, &model,
                                         ead_min(CONTEXT, fake.base.capacity.slots[EAD_PAGED] * EAD_PAGE), 0,
                                         NULL),
                     EAD_OK);
    assert_int_equal(ead_reply_create(&model, grammars, &request, &replies[n_replies], NULL), EAD_OK);
    scheduler.counters.waiting += request.n;
    return replies[n_replies++];
}

/* Of the last `count` replies that were created. */
static inline void submit_batch(size_t count) {
    assert_int_equal(ead_replies_join(replies + n_replies - count, count, NULL), EAD_OK);
    for (size_t i = n_replies - count; i < n_replies; i++)
        ead_scheduler_add(&scheduler, replies[i]);
}

static inline ead_reply *submit(ead_request request) {
    ead_reply *reply = create(request);
    submit_batch(1);
    return reply;
}

static inline void step(void) {
    scheduler.pace = (ead_pace){0};
    ead_pace_observe(&scheduler.pace, 1, 1);
    ead_scheduler_step(&scheduler);
    if (fake.base.capacity.slots[EAD_PAGED] > MOST_CHECKED_PAGES)
        return;
    holder_counts holders = {0};
    for (size_t i = 0; i < scheduler.n_running; i++)
        check_table(&scheduler.cache, &scheduler.running[i]->table, scheduler.running[i]->tokens, &holders);
    check_cache(&scheduler.cache, &holders);
}

static inline void drain(void) {
    for (int steps = 0; !ead_scheduler_is_idle(&scheduler); step())
        assert_true(steps++ < 50000);
}

static inline ead_choice choice(ead_reply *reply, size_t i) {
    ead_choice c;
    assert_int_equal(ead_reply_read(reply, i, &c, NULL), EAD_OK);
    for (size_t at = 0; at < c.n_ids; at++)
        assert_int_equal(c.ids[at],
                         (reply->request.prompt[reply->request.n_prompt - 1] + 1 + at) % FAKE_VOCAB);
    return c;
}

#endif
