/* The scheduler with sliding windows, recurrent state and a long context, on the fake executor. */
#include "cache/budget.h"
#include "support/dice.h"
#include "support/folders.h"
#include "support/scheduler_rig.h"

enum { WINDOW = 200, CHUNK = 128, PARALLEL = 8, LONG_FROM = 300 };

/* The budget holds a context, and this many windows more. */
static void begin_windowed(size_t context, size_t extra_windows) {
    const ead_outline outline = fake_outline(1, 5, WINDOW);
    const ead_cache_use use = {.outline = &outline, .rows = CHUNK, .parallel = PARALLEL};
    const size_t budget = ead_context_bytes(&use, context, 1 + extra_windows);
    begin_with(&outline, ead_capacity_of_budget(&use, budget, context), CHUNK, PARALLEL);
}

static void begin_long(void) {
    ead_outline outline = fake_outline(1, 0, 0);
    outline.long_from = LONG_FROM;
    begin_with(&outline, ead_capacity_of_pages(&outline, 64), CHUNK, PARALLEL);
}

/* The prompt counts up from 0, except for the token at `position`. */
static ead_request parting_at(size_t position, int32_t step, size_t n_prompt, size_t max_tokens) {
    const ead_request request = counting(0, n_prompt, max_tokens);
    int32_t *token = (int32_t *)request.prompt + position;
    *token = (*token + step) % FAKE_VOCAB;
    return request;
}

/* Runs it to its end, and returns the positions that came from the cache. */
static size_t reused_by(ead_request request) {
    ead_reply *reply = submit(request);
    drain();
    assert_int_equal(choice(reply, 0).finish, EAD_LENGTH);
    return choice(reply, 0).cached;
}

/* ---- Windows ---- */

/* In a full cache, the slots that a window passes are used again at once unless they are kept. */
static void fill_cache(void) {
    for (int32_t first = 1; first <= 10; first++)
        reused_by(counting(first, WINDOW, 1));
}

static void gemmas_layout_takes_under_a_third(void **state) {
    (void)state;
    const ead_outline outline = fake_outline(5, 29, 1024);
    const ead_cache_use use = {.outline = &outline, .rows = 256, .parallel = 32};
    const size_t budget = ead_context_bytes(&use, CONTEXT, 1);
    assert_true(5 * budget < CONTEXT / EAD_PAGE * ead_page_bytes(&outline));
    begin_with(&outline, ead_capacity_of_budget(&use, budget, CONTEXT), 256, 32);
    assert_int_equal(reused_by(counting(0, CONTEXT - 100, 100)), 0);
    assert_int_equal(scheduler.counters.rows, CONTEXT - 1);
}

static void a_next_turn_resumes_at_the_replys_end_or_near_the_prompts(void **state) {
    (void)state;
    begin_windowed(4096, 2);
    fill_cache();
    reused_by(counting(0, 2000, 1000));
    assert_int_equal(reused_by(parting_at(1997, 1, 2100, 1)), 1997);
    assert_int_equal(reused_by(counting(0, 3100, 1)), 2999);
}

static void a_system_prompt_is_computed_at_most_twice(void **state) {
    (void)state;
    begin_windowed(4096, 3);
    reused_by(parting_at(1000, 1, 3000, 1));
    assert_int_equal(reused_by(parting_at(1000, 2, 3000, 1)), 0);
    for (int32_t question = 3; question < 9; question++)
        assert_int_equal(reused_by(parting_at(1000, question, 3000, 1)), 1000);
}

static void those_who_wait_for_a_prefix_find_its_window(void **state) {
    (void)state;
    begin_windowed(2048, 2);
    fill_cache();
    for (int32_t question = 1; question <= 2; question++)
        submit(parting_at(700, question, 1200, 1));
    drain();
    assert_int_equal(choice(replies[n_replies - 1], 0).cached, 700);
}

static void choices_share_one_prefill_and_one_window(void **state) {
    (void)state;
    begin_windowed(2048, 2);
    ead_request request = counting(0, 1990, 5);
    request.n = 6;
    reused_by(request);
    assert_int_equal(scheduler.counters.rows, 1989 + 6 * 5);
    assert_int_equal(scheduler.counters.preempted, 0);
    assert_true(scheduler.counters.steps <= ead_div_up(1990, CHUNK) + 5);
}

/* ---- Recurrent state ---- */

static void begin_recurrent(size_t context, size_t extra_states) {
    const ead_outline outline = with_state(fake_outline(1, 0, 0), 8);
    const ead_cache_use use = {.outline = &outline, .rows = CHUNK, .parallel = PARALLEL};
    begin_with(&outline,
               ead_capacity_of_budget(&use, ead_context_bytes(&use, context, 1 + extra_states), context),
               CHUNK, PARALLEL);
}

static void choices_start_from_one_saved_state(void **state) {
    (void)state;
    begin_recurrent(2048, 8);
    ead_request request = counting(0, 1923, 5); /* its last chunk has three rows */
    request.n = 6;
    reused_by(request);
    assert_int_equal(scheduler.counters.rows, 1922 + 6 * 5);
    assert_true(scheduler.counters.steps <= ead_div_up(1923, CHUNK) + 5);
}

static void those_who_wait_for_a_prefix_find_its_state(void **state) {
    (void)state;
    begin_recurrent(2048, 8);
    for (int32_t question = 1; question <= 3; question++)
        submit(parting_at(700, question, 1200, 1));
    drain();
    assert_int_equal(choice(replies[1], 0).cached, 700);
    assert_int_equal(choice(replies[2], 0).cached, 700);
}

static void a_changed_end_costs_a_few_times_its_length(void **state) {
    for (size_t changed = 3; changed < 1000; changed = changed * 3 / 2) {
        if (changed > 3)
            end(state);
        begin_recurrent(6000, 8);
        reused_by(counting(0, 6000, 1));
        assert_true(6000 - reused_by(parting_at(6000 - changed, 1, 6000, 1)) <= 4 * changed + 3 * EAD_PAGE);
        assert_true(6000 - reused_by(parting_at(6000 - changed, 2, 6000, 1)) < changed + EAD_LEAST_SAVED);
    }
}

static void a_long_prediction_is_checked_a_draft_at_a_time(void **state) {
    (void)state;
    begin_recurrent(512, 1);
    ead_request request = counting(0, 200, 100);
    request.prediction = request.prompt + 100;
    request.n_prompt = 100;
    request.n_prediction = 100;
    reused_by(request);
    assert_int_equal(scheduler.counters.steps, ead_div_up(100, 1 + EAD_MAX_DRAFT));
}

/* ---- The long context. The fake executor checks that each result is computed in the right one. ---- */

static void a_reply_that_becomes_long_is_computed_again_once(void **state) {
    (void)state;
    begin_long();
    reused_by(counting(0, 290, LONG_FROM + 1 - 290));
    assert_int_equal(scheduler.counters.rows, LONG_FROM);
    assert_int_equal(reused_by(counting(0, 290, 20)), 289);
    assert_int_equal(scheduler.counters.rows, LONG_FROM + 11 + 309);
    assert_int_equal(reused_by(counting(0, 400, 1)), 309);
    assert_int_equal(reused_by(counting(0, LONG_FROM, 1)), LONG_FROM - 1);
}

static void a_draft_stops_at_the_long_context(void **state) {
    (void)state;
    begin_long();
    int32_t prediction[40];
    for (size_t i = 0; i < EAD_COUNT(prediction); i++)
        prediction[i] = (int32_t)(280 + i) % FAKE_VOCAB;
    ead_request request = counting(0, 280, EAD_COUNT(prediction));
    request.prediction = prediction;
    request.n_prediction = EAD_COUNT(prediction);
    reused_by(request);
    assert_int_equal(choice(replies[0], 0).accepted, EAD_COUNT(prediction) - 2);
}

static void choices_that_become_long_share_their_second_prefill(void **state) {
    (void)state;
    begin_long();
    ead_request request = counting(0, 295, 20);
    request.n = 4;
    reused_by(request);
    assert_true(scheduler.counters.rows <= 2 * 295 + 4 * (20 + 6));
}

static void a_long_prompt_is_scored_in_both_contexts(void **state) {
    (void)state;
    begin_long();
    ead_request request = counting(0, 500, 0);
    request.prompt_logprobs = true;
    request.cache_prompt = false;
    reused_by(request);
    for (size_t i = 1; i < 500; i++)
        assert_true(replies[0]->prompt_logprobs[i] == -(float)(i % FAKE_VOCAB));
    assert_int_equal(scheduler.counters.rows, LONG_FROM + 499);
    assert_int_equal(ead_slots_cached(&scheduler.cache.pools[EAD_PAGED]), 0);
}

/* ---- All at once, with snapshots, in a cache that barely holds a context ---- */

static void fail_on_log(void *user, const char *line) {
    (void)user;
    fail_msg("%s", line);
}

static void submit_at_random(uint64_t *dice, size_t context) {
    const size_t n_prompt = 2 + random_below(dice, context - 2);
    const size_t max_tokens = 1 + random_below(dice, ead_min(150, context - n_prompt));
    const size_t position = random_below(dice, n_prompt - 1) / 100 * 100;
    ead_request request = parting_at(position, (int32_t)random_below(dice, 2), n_prompt, max_tokens);
    request.n = one_in(dice, 3) ? 3 : 1;
    request.prompt_logprobs = one_in(dice, 6);
    request.cache_prompt = !one_in(dice, 8);
    submit(request);
}

static void play_at_random(uint64_t *dice, size_t context) {
    for (size_t i = 0; i < 8; i++) {
        submit_at_random(dice, context);
        for (size_t steps = random_below(dice, 40); steps > 0; steps--) {
            step();
            if (scheduler.snapshots) {
                ead_snapshots_store_next(scheduler.snapshots);
                ead_snapshots_await(scheduler.snapshots); /* so that a seed repeats a failure */
            }
        }
    }
    drain();
    for (size_t i = 0; i < n_replies; i++)
        for (size_t k = 0; k < replies[i]->request.n; k++)
            assert_int_equal(choice(replies[i], k).n_ids, replies[i]->request.settings.max_tokens);
}

static void every_request_finishes_with_the_right_state(void **state) {
    static const size_t windows[] = {1, 63, 64, 65, 130, 2000}, chunks[] = {7, 64, 150};
    const size_t context = 640;
    size_t preempted = 0, cached = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        uint64_t dice = random_start(seed);
        ead_outline outline =
            fake_outline(seed % 4 ? 1 : 0, 3, windows[random_below(&dice, EAD_COUNT(windows))]);
        outline.long_from = one_in(&dice, 2) ? LONG_FROM + random_below(&dice, 40) : 0;
        const ead_cache_use use = {&outline, chunks[seed % 3], 1 + random_below(&dice, 6), one_in(&dice, 3)};
        const size_t budget =
            ead_context_bytes(&use, context, 1) + random_below(&dice, 5) * ead_page_bytes(&outline);
        char folder[] = "/tmp/eadem-state-XXXXXX";
        assert_non_null(mkdtemp(folder));
        const ead_engine_options disk = {.cache_dir = folder, .cache_dir_bytes = 100000, .log = fail_on_log};
        begin_with(&outline, ead_capacity_of_budget(&use, budget, context), use.rows, use.parallel);
        assert_int_equal(ead_lookup_drafter_create(&scheduler.drafter, NULL), EAD_OK);
        if (one_in(&dice, 2))
            assert_int_equal(
                ead_snapshots_open(&disk, &scheduler.cache, NULL, (ead_waker){0}, &scheduler.snapshots, NULL),
                EAD_OK);
        play_at_random(&dice, context);
        preempted += scheduler.counters.preempted;
        cached += scheduler.counters.cached;
        ead_snapshots_close(scheduler.snapshots);
        end(state);
        remove_folder(folder);
    }
    assert_true(preempted > 0 && cached > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(gemmas_layout_takes_under_a_third, end),
        cmocka_unit_test_teardown(a_next_turn_resumes_at_the_replys_end_or_near_the_prompts, end),
        cmocka_unit_test_teardown(a_system_prompt_is_computed_at_most_twice, end),
        cmocka_unit_test_teardown(those_who_wait_for_a_prefix_find_its_window, end),
        cmocka_unit_test_teardown(choices_share_one_prefill_and_one_window, end),
        cmocka_unit_test_teardown(a_reply_that_becomes_long_is_computed_again_once, end),
        cmocka_unit_test_teardown(a_draft_stops_at_the_long_context, end),
        cmocka_unit_test_teardown(choices_that_become_long_share_their_second_prefill, end),
        cmocka_unit_test_teardown(a_long_prompt_is_scored_in_both_contexts, end),
        cmocka_unit_test(every_request_finishes_with_the_right_state),
        cmocka_unit_test_teardown(choices_start_from_one_saved_state, end),
        cmocka_unit_test_teardown(those_who_wait_for_a_prefix_find_its_state, end),
        cmocka_unit_test_teardown(a_changed_end_costs_a_few_times_its_length, end),
        cmocka_unit_test_teardown(a_long_prediction_is_checked_a_draft_at_a_time, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
