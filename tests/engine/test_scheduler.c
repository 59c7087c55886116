/* The scheduler's policy and the checks of a request, with no model. */
#include "support/scheduler_rig.h"

static const ead_model able_model = {
    .info = {.vocab = FAKE_VOCAB,
             .tasks = 1u << EAD_GENERATE | 1u << EAD_EMBED | 1u << EAD_RERANK,
             .n_end_ids = 1,
             .thinks = true,
             .tool_format = EAD_TOOLS_HERMES,
             .n_experts = 2}};

/* ---- Batching ---- */

static void a_stream_flows_beside_a_long_prompt(void **state) {
    (void)state;
    begin(64, 256, 4);
    ead_reply *stream = submit(counting(0, 4, 100));
    step();
    ead_reply *long_one = submit(counting(9, 1000, 1));
    size_t steps = 1;
    while (choice(long_one, 0).finish == EAD_RUNNING) {
        step();
        assert_int_equal(choice(stream, 0).n_ids, ++steps);
        assert_in_range(fake.last_rows, 2, 65);
    }
    assert_int_equal(steps, 1 + ead_div_up(1000, 64));
}

static void a_prompt_alone_takes_whole_chunks(void **state) {
    (void)state;
    begin(64, 256, 4);
    ead_reply *reply = submit(counting(0, 1000, 1));
    drain();
    assert_int_equal(scheduler.counters.steps, 4);
    assert_int_equal(choice(reply, 0).head_rows, 1);
}

static void a_short_prompt_passes_a_long_one(void **state) {
    (void)state;
    begin(64, 256, 4);
    ead_reply *long_one = submit(counting(0, 2000, 1)), *short_one = submit(counting(9, 20, 1));
    step();
    assert_int_equal(choice(short_one, 0).finish, EAD_LENGTH);
    assert_int_equal(choice(long_one, 0).n_ids, 0);
    assert_int_equal(fake.last_rows, 256);
}

static void choices_share_one_prefill_and_its_pages(void **state) {
    (void)state;
    begin(64, 256, 8);
    ead_request request = counting(0, 650, 10);
    request.n = 4;
    request.cache_prompt = false;
    ead_reply *reply = submit(request);
    while (choice(reply, 3).n_ids == 0)
        step();
    assert_int_equal(scheduler.cache.pools[EAD_PAGED].n_held, 10 + 4);
    drain();
    assert_int_equal(scheduler.counters.rows, 649 + 4 * 10);
    assert_int_equal(choice(reply, 3).n_ids, 10);
}

static void requests_that_arrive_together_share_their_prefix(void **state) {
    (void)state;
    begin(64, 256, 8);
    submit(counting(0, 600, 1));
    ead_reply *second = submit(counting(0, 610, 1));
    drain();
    assert_int_equal(choice(second, 0).cached, 600);
}

static void the_youngest_is_preempted_and_resumes(void **state) {
    (void)state;
    begin(4, 256, 4);
    ead_reply *old = submit(counting(0, 60, 190)), *young = submit(counting(9, 60, 190));
    for (size_t steps = 1; steps <= 190; steps++) {
        step();
        assert_int_equal(choice(old, 0).n_ids, steps);
    }
    assert_int_equal(scheduler.counters.preempted, 1);
    assert_in_range(choice(young, 0).n_ids, 1, 100);
    drain();
    assert_int_equal(choice(young, 0).n_ids, 190);
}

/* ---- The prefix cache ---- */

static void one_prompt_twice_gives_two_replies(void **state) {
    (void)state;
    begin(64, 256, 4);
    submit(counting(0, 128, 50));
    drain();
    ead_reply *again = submit(counting(0, 128, 50)), *next_turn = submit(counting(0, 200, 1));
    drain();
    assert_int_equal(choice(again, 0).n_ids, 50);
    assert_int_equal(choice(again, 0).cached, 127);
    assert_int_equal(choice(next_turn, 0).cached, 128 + 49);
}

static void without_cache_prompt_nothing_is_taken_or_left(void **state) {
    (void)state;
    begin(64, 256, 4);
    for (int i = 0; i < 3; i++) {
        ead_request request = counting(0, 200, 1);
        request.cache_prompt = i == 1;
        ead_reply *reply = submit(request);
        drain();
        assert_int_equal(choice(reply, 0).cached, 0);
    }
}

static void a_cached_prompt_is_scored_in_full(void **state) {
    (void)state;
    begin(64, 50, 4);
    submit(counting(0, 200, 1));
    for (size_t max_tokens = 0; max_tokens <= 1; max_tokens++) {
        drain();
        ead_request request = counting(0, 200, max_tokens);
        request.prompt_logprobs = true;
        ead_reply *reply = submit(request);
        step();
        assert_null(choice(reply, 0).prompt_logprobs);
        drain();
        const ead_choice c = choice(reply, 0);
        assert_int_equal(c.n_ids, max_tokens);
        for (int i = 0; i < 200; i++)
            assert_true(c.prompt_logprobs[i] == -(float)i);
    }
}

static void no_choice_finishes_before_the_prompt_is_scored(void **state) {
    (void)state;
    begin(64, 50, 4);
    submit(counting(0, 200, 1));
    drain();
    ead_request request = counting(0, 200, 1);
    request.prompt_logprobs = true;
    request.n = 2;
    ead_reply *reply = submit(request);
    step();
    assert_int_equal(choice(reply, 1).n_ids, 1); /* it took the prompt from the cache */
    assert_int_equal(choice(reply, 1).finish, EAD_RUNNING);
    drain();
    assert_int_equal(choice(reply, 1).finish, EAD_LENGTH);
    assert_non_null(choice(reply, 1).prompt_logprobs);
}

/* ---- Ending ---- */

static void cancelled_requests_make_way_at_once(void **state) {
    (void)state;
    begin(64, 256, 1);
    ead_reply *a = submit(counting(0, 10, 100)), *b = submit(counting(1, 10, 100));
    step();
    ead_reply_cancel(b);
    step();
    assert_int_equal(choice(b, 0).finish, EAD_CANCELLED);
    ead_reply_cancel(a);
    ead_reply *c = submit(counting(2, 10, 100));
    step();
    assert_int_equal(choice(a, 0).finish, EAD_CANCELLED);
    assert_int_equal(choice(a, 0).n_ids, 2);
    assert_int_equal(choice(c, 0).n_ids, 1);
    assert_int_equal(scheduler.counters.rows, 11 + 10);
}

static ead_request predicting(const char *text, size_t max_tokens) {
    static int32_t prediction[32];
    ead_request request = counting('a', 1, max_tokens);
    for (; text[request.n_prediction]; request.n_prediction++)
        prediction[request.n_prediction] = (unsigned char)text[request.n_prediction];
    request.prediction = prediction;
    return request;
}

static void a_stop_string_ends_an_accepted_run(void **state) {
    (void)state;
    begin(64, 256, 4);
    ead_request request = predicting("bcdefghijkl", 20);
    request.settings.stop = (const char *[]){"ef"};
    request.settings.n_stop = 1;
    ead_reply *reply = submit(request);
    step();
    const ead_choice c = choice(reply, 0);
    assert_int_equal(c.finish, EAD_STOPPED);
    assert_int_equal(c.n_ids, 5);
    assert_int_equal(c.accepted, 5);
    assert_string_equal(c.text, "bcd");
}

static void a_prediction_is_dropped_once_it_is_wrong(void **state) {
    (void)state;
    begin(64, 256, 4);
    ead_reply *reply = submit(predicting("bcXefg", 8));
    drain();
    assert_string_equal(choice(reply, 0).text, "bcdefghi");
    assert_int_equal(choice(reply, 0).drafted, 6);
    assert_int_equal(scheduler.counters.steps, 6);
}

static void a_nan_fails_its_own_request_alone(void **state) {
    (void)state;
    begin(64, 256, 4);
    fake.poisonous = 'd';
    ead_reply *bad = submit(predicting("bcdefg", 8)), *good = submit(counting('m', 1, 8));
    drain();
    ead_choice c;
    assert_int_equal(ead_reply_read(bad, 0, &c, NULL), EAD_ERR_NUMERIC);
    assert_string_equal(c.text, "bcd");
    assert_int_equal(choice(good, 0).n_ids, 8);
}

static void a_failed_step_caches_nothing(void **state) {
    (void)state;
    begin(64, 256, 4);
    fake.broken = true;
    ead_reply *failed = submit(counting(0, 100, 8));
    step();
    ead_choice c;
    ead_error err;
    assert_int_equal(ead_reply_read(failed, 0, &c, &err), EAD_ERR_IO);
    assert_string_equal(err.message, "the device is gone");
    fake.broken = false;
    ead_reply *retried = submit(counting(0, 100, 8));
    drain();
    assert_int_equal(choice(retried, 0).cached, 0);
    assert_int_equal(choice(retried, 0).n_ids, 8);
}

/* ---- Lookup ---- */

static size_t drafts_accepted(ead_request request, size_t i) {
    ead_reply *reply = submit(request);
    drain();
    return choice(reply, i).accepted;
}

static void lookup_drafts_from_the_prompt_siblings_and_recent_replies(void **state) {
    (void)state;
    begin(64, 512, 1);
    assert_int_equal(ead_lookup_drafter_create(&scheduler.drafter, NULL), EAD_OK);
    ead_request request = counting(0, FAKE_VOCAB + 40, 100);
    request.cache_prompt = false;
    assert_in_range(drafts_accepted(request, 0), 85, 99);
    request.draft = false;
    assert_int_equal(drafts_accepted(request, 0), 0);

    request = counting(0, 10, 100);
    assert_int_equal(drafts_accepted(request, 0), 0);
    assert_in_range(drafts_accepted(request, 0), 80, 99);
    request.cache_prompt = false;
    assert_int_equal(drafts_accepted(request, 0), 0);
    request.n = 2;
    assert_in_range(drafts_accepted(request, 1), 80, 99);
}

/* ---- Salts ---- */

static ead_request salted(const char *salt, size_t n_prompt, size_t max_tokens) {
    ead_request request = counting(0, n_prompt, max_tokens);
    request.cache_salt = salt;
    return request;
}

static ead_choice run_alone(ead_request request) {
    ead_reply *reply = submit(request);
    drain();
    return choice(reply, 0);
}

static void only_equal_salts_share_the_cache(void **state) {
    (void)state;
    begin(64, 256, 4);
    static char long_salt[100000];
    memset(long_salt, 'k', sizeof long_salt - 1);
    for (size_t round = 0; round < 2; round++) {
        const size_t expected = round ? 149 : 0; /* two pages, and a part of one */
        assert_int_equal(run_alone(salted(round ? "" : NULL, 150, 1)).cached, expected);
        assert_int_equal(run_alone(salted("a", 150, 1)).cached, expected);
        for (int last = '1'; last <= '2'; last++) {
            long_salt[sizeof long_salt - 2] = (char)last;
            assert_int_equal(run_alone(salted(long_salt, 150, 1)).cached, expected);
        }
    }
    assert_null(replies[n_replies - 1]->request.cache_salt);
}

static void a_prefill_under_another_salt_is_not_waited_for(void **state) {
    (void)state;
    begin(64, 256, 4);
    submit(salted("a", 600, 5));
    ead_reply *other = submit(salted("b", 600, 5)), *same = submit(salted("a", 600, 5));
    step();
    assert_int_equal(scheduler.n_running, 2);
    drain();
    assert_int_equal(choice(other, 0).cached, 0);
    assert_int_equal(choice(same, 0).cached, 599);
}

static void lookup_learns_nothing_from_another_salt(void **state) {
    (void)state;
    begin(64, 512, 1);
    assert_int_equal(ead_lookup_drafter_create(&scheduler.drafter, NULL), EAD_OK);
    const ead_choice first = run_alone(salted("a", 10, 400));
    assert_in_range(run_alone(salted("a", 10, 400)).accepted, first.accepted + 200, 400);
    for (int i = 0; i < EAD_SALT_SLOTS + 2; i++) { /* the last ones take the slots of earlier salts */
        char salt[16];
        snprintf(salt, sizeof salt, "b%d", i);
        const ead_choice other = run_alone(salted(salt, 10, 400));
        assert_int_equal(other.drafted, first.drafted);
        assert_int_equal(other.accepted, first.accepted);
        assert_int_equal(other.head_rows, first.head_rows);
    }
}

/* The digest is the first example of FIPS 180. */
static void a_salt_is_kept_as_its_sha256(void **state) {
    (void)state;
    const ead_salt salt = ead_salt_of("abc");
    assert_memory_equal(&salt,
                        "\xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23"
                        "\xb0\x03\x61\xa3\x96\x17\x7a\x9c\xb4\x10\xff\x61\xf2\x00\x15\xad",
                        sizeof salt);
}

/* ---- Requests ---- */

static void refused(ead_request request, uint32_t denied, ead_status status, const char *words) {
    ead_error err;
    assert_int_equal(ead_request_resolve(&request, &able_model, CONTEXT, denied, &err), status);
    if (!strstr(err.message, words))
        fail_msg("'%s' lacks '%s'", err.message, words);
}

static void each_capability_is_refused_by_name(void **state) {
    (void)state;
    static const int32_t id = 1;
    const ead_request plain = counting(0, 4, 4);
    ead_request needs[EAD_LAST_CAPABILITY + 1];
    for (size_t i = 0; i < EAD_LAST_CAPABILITY + 1; i++)
        needs[i] = plain;
    needs[EAD_CAN_LOGIT_BIAS].settings.rule.bias = &(ead_bias){1, 1};
    needs[EAD_CAN_LOGIT_BIAS].settings.rule.n_bias = 1;
    needs[EAD_CAN_PENALTIES].settings.rule.presence_penalty = 1;
    needs[EAD_CAN_FILTERS].settings.rule.min_p = 0.1f;
    needs[EAD_CAN_LOGPROBS].logprobs = needs[EAD_CAN_PROMPT_LOGPROBS].prompt_logprobs = true;
    needs[EAD_CAN_N].n = 2;
    needs[EAD_CAN_STOP].settings.stop_ids = needs[EAD_CAN_PREDICTION].prediction = &id;
    needs[EAD_CAN_STOP].settings.n_stop_ids = needs[EAD_CAN_PREDICTION].n_prediction = 1;
    needs[EAD_CAN_MIN_TOKENS].settings.min_tokens = 1;
    needs[EAD_CAN_JSON_SCHEMA].settings.constraint.json_schema = "{}";
    needs[EAD_CAN_REGEX].settings.constraint.regex = "a";
    needs[EAD_CAN_CHOICE].settings.constraint.choices = (const char *[]){"a"};
    needs[EAD_CAN_CHOICE].settings.constraint.n_choices = 1;
    needs[EAD_CAN_TOOLS].settings.constraint.tools = "[]";
    needs[EAD_CAN_THINKING_BUDGET].settings.constraint.thinking_budget = 1;
    needs[EAD_CAN_ROUTED_EXPERTS].routed_experts = true;
    needs[EAD_CAN_EMBEDDINGS] = counting(0, 4, ead_request_defaults().settings.max_tokens);
    needs[EAD_CAN_RERANK] = needs[EAD_CAN_EMBEDDINGS];
    needs[EAD_CAN_EMBEDDINGS].task = EAD_EMBED;
    needs[EAD_CAN_RERANK].task = EAD_RERANK;
    for (ead_capability c = 0; ead_capability_name(c); c++) {
        const uint32_t needed = 1u << c | (uint32_t)(needs[c].task == EAD_GENERATE) << EAD_CAN_GENERATION;
        char words[64];
        snprintf(words, sizeof words, "does not offer %s", ead_capability_name(c));
        refused(needs[c], 1u << c, EAD_ERR_UNSUPPORTED, words);
        assert_int_equal(ead_request_resolve(&needs[c], &able_model, CONTEXT, ~needed, NULL), EAD_OK);
    }
    assert_null(ead_capability_name(EAD_LAST_CAPABILITY + 1));
}

static void requests_past_a_limit_are_refused(void **state) {
    (void)state;
    refused(counting(0, 0, 1), 0, EAD_ERR_ARG, "empty");
    refused(counting(0, CONTEXT + 1, 0), 0, EAD_ERR_TOO_LONG, "32769 tokens, but the context holds 32768");
    ead_request overflowing = counting(0, CONTEXT, 2);
    overflowing.settings.min_tokens = 2;
    refused(overflowing, 0, EAD_ERR_TOO_LONG, "room for 1");
    refused(counting(-1, 1, 1), 0, EAD_ERR_ARG, "the id -1 at position 0");
    ead_request request = counting(0, 1, 1);
    request.n = 0;
    refused(request, 0, EAD_ERR_ARG, "n is 0");
    request.n = 1;
    request.settings.stop = (const char *[]){"\xE6\xAD"};
    request.settings.n_stop = 1;
    refused(request, 0, EAD_ERR_ARG, "UTF-8");
}

static void a_reply_can_fill_the_context_and_the_cache(void **state) {
    (void)state;
    begin(CONTEXT / EAD_PAGE, 256, 4);
    ead_request request = counting(0, CONTEXT - 30, EAD_FILL_CONTEXT);
    request.n = 2;
    ead_reply *reply = submit(request);
    drain();
    assert_int_equal(choice(reply, 0).n_ids, 31);
    assert_int_equal(choice(reply, 1).n_ids, 31);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_stream_flows_beside_a_long_prompt, end),
        cmocka_unit_test_teardown(a_prompt_alone_takes_whole_chunks, end),
        cmocka_unit_test_teardown(a_short_prompt_passes_a_long_one, end),
        cmocka_unit_test_teardown(choices_share_one_prefill_and_its_pages, end),
        cmocka_unit_test_teardown(requests_that_arrive_together_share_their_prefix, end),
        cmocka_unit_test_teardown(the_youngest_is_preempted_and_resumes, end),
        cmocka_unit_test_teardown(one_prompt_twice_gives_two_replies, end),
        cmocka_unit_test_teardown(without_cache_prompt_nothing_is_taken_or_left, end),
        cmocka_unit_test_teardown(a_cached_prompt_is_scored_in_full, end),
        cmocka_unit_test_teardown(no_choice_finishes_before_the_prompt_is_scored, end),
        cmocka_unit_test_teardown(cancelled_requests_make_way_at_once, end),
        cmocka_unit_test_teardown(a_stop_string_ends_an_accepted_run, end),
        cmocka_unit_test_teardown(a_prediction_is_dropped_once_it_is_wrong, end),
        cmocka_unit_test_teardown(a_nan_fails_its_own_request_alone, end),
        cmocka_unit_test_teardown(a_failed_step_caches_nothing, end),
        cmocka_unit_test_teardown(lookup_drafts_from_the_prompt_siblings_and_recent_replies, end),
        cmocka_unit_test_teardown(only_equal_salts_share_the_cache, end),
        cmocka_unit_test_teardown(a_prefill_under_another_salt_is_not_waited_for, end),
        cmocka_unit_test_teardown(lookup_learns_nothing_from_another_salt, end),
        cmocka_unit_test(a_salt_is_kept_as_its_sha256),
        cmocka_unit_test(each_capability_is_refused_by_name),
        cmocka_unit_test(requests_past_a_limit_are_refused),
        cmocka_unit_test_teardown(a_reply_can_fill_the_context_and_the_cache, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
