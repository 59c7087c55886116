/* Who waits for whom, counted in rows, and what fairness costs a rollout. */
#include "support/dice.h"
#include "support/scheduler_rig.h"

enum { CHUNK = 256, PLACES = 32, MOST_WAIT = 4000 };

static ead_reply *submit_choices(int32_t first, size_t n_prompt, size_t max_tokens, uint32_t n) {
    ead_request request = counting(first, n_prompt, max_tokens);
    request.n = n;
    return submit(request);
}

static void take_steps(size_t count) {
    while (count--)
        step();
}

/* The rows that the engine computes from now until the reply has finished. */
static size_t rows_until_done(ead_reply *reply) {
    const uint64_t before = scheduler.counters.rows;
    while (!ead_reply_wait(reply, 0))
        step();
    assert_int_equal(choice(reply, 0).finish, EAD_LENGTH);
    return scheduler.counters.rows - before;
}

static size_t wait_of_a_short_request(void) {
    return rows_until_done(submit(counting(200, 200, 1)));
}

/* ---- Rows ---- */

static void behind_a_long_prompt(void **state) {
    (void)state;
    begin(1024, CHUNK, PLACES);
    submit(counting(0, 20000, 1));
    step();
    assert_int_equal(wait_of_a_short_request(), 2 * CHUNK);
}

static void behind_a_long_prompt_that_needs_the_whole_cache(void **state) {
    (void)state;
    begin(ead_div_up(20000, EAD_PAGE), CHUNK, PLACES);
    submit(counting(0, 20000, 1));
    step();
    assert_int_equal(wait_of_a_short_request(), 2 * CHUNK);
    drain();
    assert_int_equal(scheduler.counters.rows, 20000 + 200);
}

static void behind_a_stream_and_a_long_prompt(void **state) {
    (void)state;
    begin(128, CHUNK, PLACES);
    submit(counting(0, 4, 1000));
    step();
    submit(counting(1, 2500, 1));
    step();
    assert_int_equal(rows_until_done(submit(counting(2, 34, 1))), 2 * (1 + 64));
}

static void behind_a_long_prompt_whose_prefix_it_shares(void **state) {
    (void)state;
    begin(1024, CHUNK, PLACES);
    submit(counting(0, 20000, 1));
    submit(counting(1, 10000, 1));
    submit(counting(200, 20000, 1));
    step();
    assert_in_range(wait_of_a_short_request(), 1, MOST_WAIT);
    assert_int_equal(choice(replies[3], 0).cached, 199);
}

static void short_prompts_do_not_starve_a_long_one(void **state) {
    (void)state;
    begin(256, CHUNK, PLACES);
    ead_reply *long_one = submit(counting(0, 5000, 1));
    for (int32_t i = 0; i < (int32_t)ead_div_up(5000, CHUNK / 2); i++) {
        submit(counting(1 + 2 * i, 150, 1));
        submit(counting(2 + 2 * i, 150, 1));
        step();
    }
    assert_int_equal(choice(long_one, 0).finish, EAD_LENGTH);
}

/* ---- Places ---- */

static void behind_many_choices(void **state) {
    (void)state;
    begin(1024, CHUNK, PLACES);
    ead_reply *wide = submit_choices(0, 10, 1000, 128);
    take_steps(100);
    assert_int_equal(rows_until_done(submit(counting(9, 1, 1))), PLACES);
    assert_in_range(wait_of_a_short_request(), 1, 400);
    drain();
    assert_int_equal(choice(wide, 127).n_ids, 1000);
    assert_int_equal(scheduler.counters.rows, 9 + 128 * 1000 + 1 + 200); /* nothing was computed twice */
}

static void behind_several_requests_of_many_choices(void **state) {
    (void)state;
    begin(1024, CHUNK, PLACES);
    for (int32_t i = 0; i < 5; i++)
        submit_choices(i, 1000, 1000, 128);
    step();
    assert_in_range(wait_of_a_short_request(), 1, MOST_WAIT);
    take_steps(100);
    assert_in_range(rows_until_done(submit(counting(100, 200, 1))), 1, MOST_WAIT);
}

/* The batch is longer than what a step considers of the queue. */
static void behind_a_batch_of_prompts(void **state) {
    enum { PROMPTS = 400 };
    for (size_t max_tokens = 1; max_tokens <= 1000; max_tokens *= 10) {
        begin(1024, CHUNK, PLACES);
        for (int32_t i = 0; i < PROMPTS; i++)
            create(counting(i % 199, 100 + (size_t)i / 199, max_tokens));
        submit_batch(PROMPTS);
        take_steps(20);
        assert_in_range(wait_of_a_short_request(), 1, 3 * CHUNK);
        drain();
        assert_int_equal(choice(replies[PROMPTS - 1], 0).n_ids, max_tokens);
        end(state);
    }
}

static void a_narrower_request_gets_half_of_the_places(void **state) {
    (void)state;
    begin(1024, CHUNK, PLACES);
    ead_reply *wide = submit_choices(0, 10, 1000, 128);
    take_steps(10);
    ead_reply *narrow = submit_choices(1, 10, 1000, 64);
    take_steps(100);
    assert_int_equal(wide->queue.n_running, PLACES / 2);
    assert_int_equal(narrow->queue.n_running, PLACES / 2);
    assert_int_equal(scheduler.counters.preempted, PLACES / 2);
}

static void behind_requests_that_wait_for_one_long_prefix(void **state) {
    (void)state;
    begin(1024, CHUNK, PLACES);
    for (size_t i = 0; i < PLACES + 8; i++)
        submit(counting(0, 20000 + i, 1));
    step();
    assert_in_range(wait_of_a_short_request(), 1, MOST_WAIT);
    drain();
    assert_in_range(scheduler.counters.rows, 20000, 21200);
}

static void narrow_requests_do_not_starve_a_wide_one(void **state) {
    (void)state;
    begin(256, CHUNK, 4);
    ead_reply *wide = submit_choices(0, 10, 20, 8);
    for (int32_t i = 0; i <= 8 * 20; i++) {
        submit(counting(1 + i, 2, 10));
        step();
    }
    assert_true(ead_reply_wait(wide, 0));
}

/* ---- Pages ---- */

static void behind_a_request_that_waits_for_pages(void **state) {
    (void)state;
    begin(256, CHUNK, PLACES);
    submit(counting(0, 2000, 14000));
    take_steps(10);
    ead_reply *blocked = submit(counting(1, 15000, 1));
    step();
    assert_int_equal(rows_until_done(submit(counting(9, 1, 1))), 2);
    assert_in_range(wait_of_a_short_request(), 1, 210);
    assert_in_range(rows_until_done(submit(counting(3, 3000, 1))), 1, 3100);
    assert_false(blocked->sequences[0].started);
}

static void behind_many_requests_that_wait_for_pages(void **state) {
    (void)state;
    begin(256, CHUNK, PLACES);
    submit(counting(0, 2000, 14000));
    take_steps(10);
    for (int32_t i = 1; i <= 2 * PLACES; i++)
        submit(counting(i, 15000, 1));
    assert_in_range(wait_of_a_short_request(), 1, 210);
}

static void behind_a_preempted_request(void **state) {
    (void)state;
    begin(64, CHUNK, PLACES);
    submit(counting(0, 100, 3900));
    ead_reply *preempted = submit(counting(1, 100, 3900));
    while (scheduler.counters.preempted == 0)
        step();
    assert_in_range(wait_of_a_short_request(), 1, 210);
    assert_int_equal(preempted->queue.n_running, 0);
}

static void behind_choices_that_fill_the_cache(void **state) {
    (void)state;
    begin(40, CHUNK, PLACES);
    submit_choices(0, 10, 1000, 128);
    for (int32_t i = 1; i <= 20; i++) {
        take_steps(37);
        assert_in_range(rows_until_done(submit(counting(i, 200, 20))), 1, MOST_WAIT);
    }
}

static void those_who_pass_do_not_starve_a_request_that_waits_for_pages(void **state) {
    (void)state;
    begin(64, CHUNK, PLACES);
    ead_reply *first = submit(counting(0, 1000, 200)), *blocked = submit(counting(1, 4000, 1));
    for (int32_t i = 0; !ead_reply_wait(first, 0); i++) {
        submit(counting(2 + i, 100, 500));
        take_steps(20);
    }
    assert_true(choice(replies[2], 0).n_ids > 0);
    step();
    assert_true(blocked->sequences[0].started);
    assert_in_range(rows_until_done(blocked), 1, 4100);
    drain();
}

/* ---- Whole workloads ---- */

static void a_rollout_runs_group_by_group_in_full_steps(void **state) {
    (void)state;
    begin(256, CHUNK, PLACES);
    for (int32_t i = 0; i < 12; i++)
        submit_choices(i, 256, 200, 8);
    while (!ead_scheduler_is_idle(&scheduler)) {
        step();
        size_t groups = 0;
        for (size_t i = 0; i < n_replies; i++)
            groups += replies[i]->queue.n_running > 0;
        assert_in_range(groups, 0, PLACES / 8 + 1);
    }
    assert_int_equal(scheduler.counters.preempted, 0);
    assert_int_equal(scheduler.counters.rows, 12 * (255 + 8 * 200));
    assert_in_range(scheduler.counters.steps, 1, 3 * 200 + 25);
}

/* The rig checks the cache after each step, and the executor every position that a row attends to. */
static void any_mixture_finishes(void **state) {
    for (uint64_t seed = 0; seed < 300; seed++) {
        uint64_t dice = random_start(seed);
        begin(10 + random_below(&dice, 20), 1 + random_below(&dice, 100), 1 + random_below(&dice, 12));
        for (size_t i = 0, in_batch = 0; i < 12; i++) {
            const size_t n_prompt = 1 + random_below(&dice, one_in(&dice, 2) ? 40 : 550);
            ead_request request =
                counting((int32_t)random_below(&dice, 5), n_prompt, random_below(&dice, 90));
            request.n = one_in(&dice, 2) ? 1 : 1 + (uint32_t)random_below(&dice, 9);
            request.cache_prompt = !one_in(&dice, 5);
            request.prompt_logprobs = one_in(&dice, 5);
            create(request);
            in_batch++;
            if (seed % 2 && i < 11 && !one_in(&dice, 3))
                continue;
            submit_batch(in_batch);
            in_batch = 0;
            take_steps(random_below(&dice, 12));
        }
        drain();
        for (size_t i = 0; i < n_replies; i++)
            for (size_t k = 0; k < replies[i]->request.n; k++)
                assert_int_equal(choice(replies[i], k).n_ids, replies[i]->request.settings.max_tokens);
        assert_int_equal(scheduler.counters.running + scheduler.counters.waiting, 0);
        end(state);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(behind_a_long_prompt, end),
        cmocka_unit_test_teardown(behind_a_long_prompt_that_needs_the_whole_cache, end),
        cmocka_unit_test_teardown(behind_a_stream_and_a_long_prompt, end),
        cmocka_unit_test_teardown(behind_a_long_prompt_whose_prefix_it_shares, end),
        cmocka_unit_test_teardown(short_prompts_do_not_starve_a_long_one, end),
        cmocka_unit_test_teardown(behind_many_choices, end),
        cmocka_unit_test_teardown(behind_several_requests_of_many_choices, end),
        cmocka_unit_test(behind_a_batch_of_prompts),
        cmocka_unit_test_teardown(a_narrower_request_gets_half_of_the_places, end),
        cmocka_unit_test_teardown(behind_requests_that_wait_for_one_long_prefix, end),
        cmocka_unit_test_teardown(narrow_requests_do_not_starve_a_wide_one, end),
        cmocka_unit_test_teardown(behind_a_request_that_waits_for_pages, end),
        cmocka_unit_test_teardown(behind_many_requests_that_wait_for_pages, end),
        cmocka_unit_test_teardown(behind_a_preempted_request, end),
        cmocka_unit_test_teardown(behind_choices_that_fill_the_cache, end),
        cmocka_unit_test_teardown(those_who_pass_do_not_starve_a_request_that_waits_for_pages, end),
        cmocka_unit_test_teardown(a_rollout_runs_group_by_group_in_full_steps, end),
        cmocka_unit_test(any_mixture_finishes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
