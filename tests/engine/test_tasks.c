/* What the scheduler does for each sequence in the pool's tasks, on the fake executor. */
#include <time.h>

#include "support/scheduler_rig.h"

enum { THREADS = 3, PARALLEL = 8, WORDS = FAKE_VOCAB / 32, PATIENCE_SECONDS = 60 };

static ead_pool *pool;
static ead_grammars shared;

/* ---- A meeting, which only two threads that work at once can hold ---- */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t arrival = PTHREAD_COND_INITIALIZER;
static size_t n_present;
static bool is_over, have_met;

static void meet(void) {
    const struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    pthread_mutex_lock(&mutex);
    have_met |= ++n_present > 1;
    while (!have_met && !is_over)
        is_over = pthread_cond_timedwait(&arrival, &mutex, &deadline) != 0;
    pthread_cond_broadcast(&arrival);
    n_present--;
    pthread_mutex_unlock(&mutex);
}

static int begin_with_pool(void **state) {
    (void)state;
    assert_int_equal(ead_pool_create(THREADS, &pool, NULL), EAD_OK);
    static const int32_t end_id = 0; /* a constraint needs one */
    model.info.end_ids = &end_id;
    model.info.n_end_ids = 1;
    ead_grammars_init(&shared, &model);
    grammars = &shared;
    begin(64, 256, PARALLEL);
    scheduler.pool = pool;
    is_over = false;
    have_met = false;
    return 0;
}

static int end_with_pool(void **state) {
    on_token_bytes = NULL;
    end(state);
    ead_grammars_free(&shared);
    ead_pool_destroy(pool);
    return 0;
}

/* ---- Masks ---- */

static size_t n_checked;

/* The fake model counts up, and so does this pattern: after each letter it allows only the next. */
static ead_request alphabet(size_t n_prompt, size_t max_tokens) {
    ead_request request = counting(FAKE_VOCAB + 'a' - (int32_t)n_prompt, n_prompt, max_tokens);
    request.settings.constraint.regex = "abcdefghijklmnopqrstuvwxyz";
    return request;
}

static ead_status check_masks_and_run(ead_executor *self, const ead_plan *plan, ead_error *err) {
    on_token_bytes = NULL; /* the commit spells tokens too */
    for (const ead_head_row *row = plan->wants; row < plan->wants + plan->n_wants; row++) {
        const size_t next = 'a' + row->n_ids - row->n_prompt;
        uint32_t wanted[WORDS] = {0};
        wanted[next / 32] = 1u << next % 32;
        assert_non_null(row->allowed);
        assert_memory_equal(row->allowed, wanted, sizeof wanted);
        n_checked++;
    }
    return fake_run(self, plan, err);
}

static void cursors_of_one_grammar_move_at_once_and_each_row_gets_its_own_mask(void **state) {
    (void)state;
    fake.base.run = check_masks_and_run;
    n_checked = 0;
    for (size_t i = 0; i < PARALLEL; i++) {
        submit(alphabet(1 + i, 20));
        step();
    }
    assert_ptr_equal(replies[0]->masks, replies[PARALLEL - 1]->masks);
    on_token_bytes = meet;
    drain();
    assert_true(have_met);
    for (size_t i = 0; i < PARALLEL; i++)
        assert_int_equal(choice(replies[i], 0).n_ids, 20);
    assert_int_equal(n_checked, PARALLEL * 20);
}

static void a_failure_in_a_task_ends_its_own_sequence(void **state) {
    (void)state;
    enum { LENGTH = 12 };
    for (size_t i = 0; i < PARALLEL; i++) {
        int32_t text[LENGTH];
        for (size_t at = 0; at < LENGTH; at++)
            text[at] = i % 2 && at == i ? '?' : 'a' + (int32_t)at;
        ead_request request = alphabet(1 + i, LENGTH);
        request.prediction = text;
        request.n_prediction = LENGTH;
        request.forced = true;
        request.logprobs = true;
        submit(request);
    }
    drain();
    for (size_t i = 0; i < PARALLEL; i += 2) {
        assert_int_equal(choice(replies[i], 0).n_ids, LENGTH);
        ead_choice failed;
        ead_error error;
        char wanted[sizeof error.message];
        snprintf(wanted, sizeof wanted, "the constraint does not allow the token at %zu", i + 1);
        assert_int_equal(ead_reply_read(replies[i + 1], 0, &failed, &error), EAD_ERR_ARG);
        assert_string_equal(error.message, wanted);
        assert_int_equal(failed.n_ids, i + 2);
    }
}

/* ---- Lookup ---- */

static void (*search_alone)(const ead_drafter *self, ead_sequence_draft *draft);

static void meet_and_search(const ead_drafter *self, ead_sequence_draft *draft) {
    meet();
    search_alone(self, draft);
}

static void histories_are_searched_at_once(void **state) {
    (void)state;
    assert_int_equal(ead_lookup_drafter_create(&scheduler.drafter, NULL), EAD_OK);
    for (int32_t i = 0; i < 2; i++)
        submit(counting(1 + 20 * i, FAKE_VOCAB + 40, 150));
    while (scheduler.n_running < 2 || ead_sequence_generated(scheduler.running[1]) == 0)
        step();
    search_alone = scheduler.drafter->search;
    scheduler.drafter->search = meet_and_search;
    drain();
    assert_true(have_met);
    for (size_t i = 0; i < 2; i++) {
        const ead_choice c = choice(replies[i], 0);
        assert_true(c.accepted > 100 && c.accepted == c.drafted);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin_with_pool, end_with_pool)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(cursors_of_one_grammar_move_at_once_and_each_row_gets_its_own_mask),
        TEST(a_failure_in_a_task_ends_its_own_sequence),
        TEST(histories_are_searched_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
