/* Snapshots with their writer held up and with a pool to read them, on the fake executor, which checks every
 * position that is restored. */
#include <semaphore.h>
#include <sys/stat.h>

#include "support/folders.h"
#include "support/scheduler_rig.h"

enum { PAGES = 11, PROMPT = PAGES * EAD_PAGE + 5, THREADS = 4 };

static const char fingerprint[EAD_FINGERPRINT_SIZE] = {0}; /* the rig's model has no weights */
static char folder[32];
static ead_pool *pool;
static pthread_t own_thread;
static size_t n_lines, n_copies;
static ead_error last_line;

static sem_t job_done, gate;
static atomic_bool holds_writer;

static void wake(void *user) {
    (void)user;
    REQUIRE(!pthread_equal(pthread_self(), own_thread));
    if (!holds_writer)
        return;
    sem_post(&job_done);
    sem_wait(&gate);
}

static void release_writer(void) {
    holds_writer = false;
    sem_post(&gate);
}

static void note_line(void *user, const char *line) {
    (void)user;
    REQUIRE(pthread_equal(pthread_self(), own_thread));
    ead_error_set(&last_line, "%s", line);
    n_lines++;
}

static bool count_copy(ead_executor *self, ead_state_kind kind, uint32_t slot, void *bytes) {
    REQUIRE(pthread_equal(pthread_self(), own_thread));
    n_copies += kind == EAD_PAGED;
    return fake_read_slot(self, kind, slot, bytes);
}

/* The cache holds one prompt, so a second one takes the pages of the first. */
static void start(size_t window) {
    const ead_outline outline = fake_outline(1, window ? 1 : 0, window);
    begin_with(&outline, ead_capacity_of_pages(&outline, PAGES + 1), 1024, 1);
    fake.base.read_slot = count_copy;
    const ead_engine_options disk = {.cache_dir = folder, .cache_dir_bytes = 1 << 20, .log = note_line};
    assert_int_equal(ead_snapshots_open(&disk, &scheduler.cache, pool, (ead_waker){.wake = wake},
                                        &scheduler.snapshots, NULL),
                     EAD_OK);
    n_copies = 0;
}

static void stop(void) {
    ead_snapshots_flush(scheduler.snapshots);
    ead_snapshots_close(scheduler.snapshots);
    end(NULL);
}

static void restart(void) {
    const size_t window = fake.outline.window;
    stop();
    start(window);
}

/* Returns the positions that it did not compute. */
static size_t run_prompt(int32_t first) {
    ead_reply *reply = submit(counting(first, PROMPT, 1));
    drain();
    return choice(reply, 0).cached;
}

/* It lasts until the next call. */
static const char *path_of(int32_t first, size_t page) {
    static char path[sizeof folder + EAD_SNAPSHOT_NAME_SIZE];
    const ead_snapshot snapshot = ead_snapshot_of(&fake.outline, fingerprint, &(ead_partition){0},
                                                  counting(first, PROMPT, 1).prompt, (page + 1) * EAD_PAGE);
    snprintf(path, sizeof path, "%s/%s", folder, snapshot.name);
    return path;
}

static int set_up(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "/tmp/eadem-threads-XXXXXX");
    assert_non_null(mkdtemp(folder));
    assert_int_equal(ead_pool_create(THREADS, &pool, NULL), EAD_OK);
    own_thread = pthread_self();
    sem_init(&job_done, 0, 0);
    sem_init(&gate, 0, 0);
    n_lines = 0;
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    release_writer();
    stop();
    ead_pool_destroy(pool);
    sem_destroy(&job_done);
    sem_destroy(&gate);
    remove_folder(folder);
    return 0;
}

/* Lets the writer store the first queued page, and then gives it all that it will take. */
static void stall_writer(void) {
    holds_writer = true;
    assert_true(ead_snapshots_store_next(scheduler.snapshots));
    assert_int_equal(n_copies, 1);
    sem_wait(&job_done);
    for (size_t i = 0; i < PAGES; i++)
        ead_snapshots_store_next(scheduler.snapshots);
}

static void a_stalled_writer_gets_two_pages_and_stalls_nothing_else(void **state) {
    (void)state;
    start(0);
    run_prompt(0);
    stall_writer();
    assert_int_equal(n_copies, 1 + 2);
    assert_false(ead_snapshots_store_next(scheduler.snapshots));
    assert_int_equal(access(path_of(0, 1), F_OK), -1);
    assert_int_equal(run_prompt(0), PROMPT - 1);

    release_writer();
    ead_snapshots_flush(scheduler.snapshots);
    assert_int_equal(n_copies, PAGES);
    restart();
    assert_int_equal(run_prompt(0), PAGES * EAD_PAGE);
}

static void pages_may_be_reused_while_the_writer_has_their_copies(void **state) {
    (void)state;
    start(0);
    run_prompt(0);
    stall_writer();
    run_prompt(7);
    release_writer();
    ead_snapshots_await(scheduler.snapshots);
    for (size_t id = 0; id < scheduler.cache.root; id++)
        assert_int_equal(scheduler.cache.pages[id].on_disk, 0);
    restart();
    assert_int_equal(run_prompt(0), 3 * EAD_PAGE);
    restart();
    assert_int_equal(run_prompt(7), PAGES * EAD_PAGE);
    assert_int_equal(n_lines, 0);
}

static void a_file_that_has_gone_is_written_again(void **state) {
    (void)state;
    start(0);
    run_prompt(0);
    ead_snapshots_flush(scheduler.snapshots);
    assert_int_equal(unlink(path_of(0, 4)), 0);
    run_prompt(0);
    ead_snapshots_flush(scheduler.snapshots);
    assert_int_equal(n_copies, PAGES + 1);
    restart();
    assert_int_equal(run_prompt(0), PAGES * EAD_PAGE);
}

static void failed_writes_cost_one_line_on_the_callers_thread_and_are_tried_again(void **state) {
    (void)state;
    start(0);
    for (size_t page = 2; page < 5; page++) /* a file cannot take the name of a folder */
        assert_int_equal(mkdir(path_of(0, page), 0700), 0);
    run_prompt(0);
    ead_snapshots_flush(scheduler.snapshots);
    for (size_t page = 2; page < 5; page++)
        assert_int_equal(rmdir(path_of(0, page)), 0);
    assert_int_equal(n_lines, 1);
    assert_non_null(strstr(last_line.message, path_of(0, 2)));
    assert_non_null(strstr(last_line.message, "it was not stored"));

    run_prompt(0);
    restart();
    assert_int_equal(run_prompt(0), PAGES * EAD_PAGE);
}

static void reading_ahead_stops_at_the_first_damaged_file_and_reports_only_that(void **state) {
    (void)state;
    start(0);
    run_prompt(0);
    for (size_t page = 0; page + 1 < PAGES; page++) {
        restart();
        assert_int_equal(truncate(path_of(0, page), 100), 0);
        assert_int_equal(truncate(path_of(0, page + 1), 100), 0);
        assert_int_equal(run_prompt(0), page * EAD_PAGE);
        assert_int_equal(n_lines, page + 1);
        assert_non_null(strstr(last_line.message, path_of(0, page)));
    }
}

static void a_window_of_more_pages_than_threads_is_read_backwards(void **state) {
    (void)state;
    start((THREADS + 2) * EAD_PAGE + 9);
    run_prompt(0);
    restart();
    assert_int_equal(run_prompt(0), PAGES * EAD_PAGE);
    assert_int_equal(n_lines, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_stalled_writer_gets_two_pages_and_stalls_nothing_else),
        TEST(pages_may_be_reused_while_the_writer_has_their_copies),
        TEST(a_file_that_has_gone_is_written_again),
        TEST(failed_writes_cost_one_line_on_the_callers_thread_and_are_tried_again),
        TEST(reading_ahead_stops_at_the_first_damaged_file_and_reports_only_that),
        TEST(a_window_of_more_pages_than_threads_is_read_backwards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
