/* The cache's pages: sharing, copying and eviction. */
#include "cache/budget.h"
#include "support/cache_invariants.h"
#include "support/dice.h"
#include "support/fake_executor.h"
#include "support/unit.h"

enum { USERS = 4, LONGEST = 10 * EAD_PAGE, WINDOW = 100 };

typedef struct {
    ead_page_table table;
    uint32_t pages[LONGEST / EAD_PAGE], windowed[LONGEST / EAD_PAGE];
    bool keeps[LONGEST / EAD_PAGE];
    int32_t tokens[LONGEST];
} user;

static fake_executor fake;
static ead_cache cache;
static user users[USERS];
static user *const a = &users[0], *const b = &users[1];

static void begin_with(const ead_outline *outline, ead_capacity capacity) {
    fake_init(&fake, outline, capacity, 0);
    assert_int_equal(ead_cache_init(&cache, &fake.base, NULL), EAD_OK);
    for (user *u = users; u < users + USERS; u++)
        *u = (user){.table = {.pages = u->pages, .windowed = u->windowed, .keeps = u->keeps}};
}

static void begin(size_t n_pages) {
    const ead_outline outline = fake_outline(1, 0, 0);
    begin_with(&outline, ead_capacity_of_pages(&outline, n_pages));
}

/* The budget holds the longest sequence in steps of a page, and this many pages more. */
static void begin_windowed(size_t n_full, size_t extra_pages, bool divided) {
    const ead_outline outline = fake_outline(n_full, 3, WINDOW);
    const ead_cache_use use = {.outline = &outline, .rows = EAD_PAGE, .parallel = USERS, .divided = divided};
    const size_t budget = ead_context_bytes(&use, LONGEST, 1) + extra_pages * ead_page_bytes(&outline);
    begin_with(&outline, ead_capacity_of_budget(&use, budget, LONGEST));
}

/* Checks what the user's next row would see, and computes up to `length`. */
static void run_to(user *u, size_t length) {
    const size_t from = u->table.length;
    const ead_run run =
        ead_cache_run(&cache, &u->table, u->tokens + from, from, length - from, length - from);
    fake_compute(&fake, &run);
}

static int end(void **state) {
    (void)state;
    ead_cache_free(&cache);
    return 0;
}

static void check(void) {
    holder_counts holders = {0};
    for (user *u = users; u < users + USERS; u++) {
        check_table(&cache, &u->table, u->tokens, &holders);
        run_to(u, u->table.length);
    }
    check_cache(&cache, &holders);
}

static bool compute(user *u, size_t length) {
    if (!ead_cache_grow(&cache, &u->table, length))
        return false;
    run_to(u, length);
    ead_cache_commit(&cache, &u->table, u->tokens, length);
    check();
    return true;
}

static size_t reuse(user *u, size_t limit) {
    ead_cache_reuse(&cache, &u->table, u->tokens, limit);
    check();
    return u->table.length;
}

static void release(user *u) {
    ead_cache_release(&cache, &u->table);
    check();
}

static size_t cached(const user *u) {
    return ead_cache_match(&cache, &u->table.partition, u->tokens, LONGEST).length;
}

static void past_a_limit_cached_pages_are_taken_before_free_ones(void **state) {
    (void)state;
    begin(32);
    cache.most_cached = 2 * FAKE_SLOT_BYTES;
    for (int32_t round = 0; round < 20; round++) {
        b->tokens[0] = a->tokens[0]++;
        assert_true(compute(a, 2 * EAD_PAGE));
        assert_true(a->pages[0] < 4 && a->pages[1] < 4);
        assert_int_equal(cached(b), round ? 2 * EAD_PAGE : 0);
        release(a);
    }
}

static void full_pages_are_shared_and_a_part_is_copied(void **state) {
    (void)state;
    begin(8);
    assert_true(compute(a, 150));
    b->tokens[140] = 1;
    assert_int_equal(ead_cache_match(&cache, &b->table.partition, b->tokens, 200).held[EAD_PAGED], 2);
    assert_int_equal(reuse(b, 200), 140);
    assert_memory_equal(a->pages, b->pages, 2 * sizeof *a->pages);
    assert_int_not_equal(a->pages[2], b->pages[2]);
    assert_int_equal(fake.copies, 1);
    assert_true(compute(b, 160));
    assert_int_equal(ead_cache_spare_pages(&cache), 4);
}

static void a_cached_part_is_continued_in_place(void **state) {
    (void)state;
    begin(8);
    assert_true(compute(a, 70));
    release(a);
    assert_int_equal(reuse(b, 100), 70);
    assert_int_equal(fake.copies, 0);
}

static void the_last_spare_page_can_be_its_own_source(void **state) {
    (void)state;
    begin(1);
    assert_true(compute(a, 60));
    release(a);
    assert_int_equal(reuse(b, 30), 30);
    assert_int_equal(fake.copies, 0);
}

static void equal_pages_merge(void **state) {
    (void)state;
    begin(8);
    assert_true(compute(a, 130));
    assert_true(compute(b, 130));
    assert_int_equal(ead_cache_spare_pages(&cache), 4);
}

static void the_least_recent_sequence_is_evicted_from_its_end(void **state) {
    (void)state;
    begin(5);
    b->tokens[0] = 1;
    users[2].tokens[0] = 2;
    assert_true(compute(b, 128));
    assert_true(compute(a, 192));
    release(b);
    release(a);
    assert_int_equal(reuse(b, 128), 128);
    release(b);
    assert_true(compute(&users[2], 128));
    assert_int_equal(cached(a), 64);
    assert_int_equal(cached(b), 128);
}

static void growing_is_all_or_nothing(void **state) {
    (void)state;
    begin(3);
    assert_true(compute(a, 128));
    release(a);
    assert_false(compute(b, 193));
    assert_int_equal(b->table.n_pages, 0);
    assert_int_equal(cached(a), 128);
}

static void owners_share_nothing(void **state) {
    (void)state;
    begin(8);
    a->table.partition.owner = 7;
    assert_true(compute(a, 128));
    assert_int_equal(reuse(b, 128), 0);
    assert_true(compute(b, 100));
    release(a);
    release(b);
    assert_int_equal(cached(a), 128);
    ead_cache_forget(&cache, &a->table.partition, 0);
    check();
    assert_int_equal(cached(a), 0);
    assert_int_equal(cached(b), 100);
}

/* Tries every page, where the cache asks its index. */
static size_t longest_match(const user *u, size_t limit) {
    size_t length = 0;
    for (uint32_t parent = cache.root, best = parent;; parent = best) {
        size_t most = 0;
        for (uint32_t id = 0; id < cache.root; id++) {
            const ead_page *page = &cache.pages[id];
            const size_t common =
                ead_common_prefix(page->tokens, u->tokens + length, ead_min(page->n_tokens, limit - length));
            if (page->parent == parent && ead_partition_equal(&page->partition, &u->table.partition) &&
                common > most) {
                most = common;
                best = id;
            }
        }
        length += most;
        if (most < EAD_PAGE)
            return length;
    }
}

static void use_at_random(void) {
    uint64_t dice = random_start(1);
    size_t reused = 0, refused = 0;
    for (int i = 0; i < 20000; i++) {
        user *u = &users[random_below(&dice, USERS)];
        if (one_in(&dice, 5)) {
            release(u);
            u->table.partition.owner = one_in(&dice, 8);
            u->table.partition.salt.words[3] = one_in(&dice, 8); /* which the index does not hash */
            memset(u->tokens, 0, sizeof u->tokens);
            memset(u->keeps, 0, sizeof u->keeps);
            u->table.state.n_marks = 0;
            u->tokens[random_below(&dice, LONGEST / 20) * 20] = 1;
            const size_t limit = random_below(&dice, LONGEST + 1);
            const ead_match found = ead_cache_match(&cache, &u->table.partition, u->tokens, limit);
            assert_int_equal(found.common, longest_match(u, limit));
            assert_true(found.length == found.common || fake.outline.window || ead_cache_recurs(&cache));
            const size_t goal = ead_min(LONGEST, found.length + EAD_PAGE);
            const bool fits =
                ead_cache_has_room(&cache, ead_cache_need_to_start(&cache, found, goal, EAD_PAGE));
            reused += reuse(u, limit);
            assert_true(u->table.length == found.length ||
                        (!fits && (u->table.length % EAD_PAGE == 0 || ead_cache_recurs(&cache))));
            assert_true(!fits || compute(u, goal));
        } else {
            const size_t length = ead_min(LONGEST, u->table.length + random_below(&dice, 90));
            ead_cache_grow(&cache, &u->table, ead_min(LONGEST, length + 15));
            refused += !compute(u, length);
            ead_cache_trim(&cache, &u->table);
        }
    }
    assert_true(reused > 0 && refused > 0 && (fake.copies > 0 || ead_page_bytes(&fake.outline) == 0));
}

static void random_use_keeps_the_invariants(void **state) {
    (void)state;
    begin(14);
    use_at_random();
}

/* ---- Windows ---- */

static void prefill(user *u, size_t length) {
    while (u->table.length < length)
        assert_true(compute(u, ead_min(length, u->table.length + EAD_PAGE)));
}

/* Makes the user's tokens its own from this position on. */
static void part_at(user *u, size_t position) {
    u->tokens[position] = 1 + (int32_t)(u - users);
}

static void passed_slots_serve_matches_until_they_are_needed(void **state) {
    (void)state;
    begin_windowed(1, 6, false);
    prefill(a, LONGEST);
    assert_int_equal(a->table.n_windowed, 2);
    part_at(b, 150);
    assert_int_equal(cached(b), 150);
}

static void a_match_rounds_down_to_a_whole_window(void **state) {
    (void)state;
    begin_windowed(1, 3, false);
    ead_cache_keep(&cache, &a->table, 128);
    prefill(a, LONGEST);
    part_at(b, 300);
    assert_int_equal(ead_cache_match(&cache, &b->table.partition, b->tokens, LONGEST).common, 300);
    assert_int_equal(reuse(b, LONGEST), 128);
}

static void a_fork_gets_its_window_back_and_keeps_it(void **state) {
    (void)state;
    begin_windowed(1, 8, false);
    user *c = &users[2];
    cache.most_cached = 0;
    prefill(a, LONGEST);
    cache.most_cached = SIZE_MAX;
    release(a);
    part_at(b, 200);
    part_at(c, 200);
    assert_int_equal(reuse(b, LONGEST), 0);
    prefill(b, LONGEST);
    assert_int_equal(reuse(c, LONGEST), 200);
    assert_int_equal(cached(a), LONGEST);
}

static void memory_passes_between_the_kinds(void **state) {
    (void)state;
    begin_windowed(1, 0, false);
    for (int32_t round = 0; round < 8; round++) { /* short sequences fill it with windowed slots */
        a->tokens[0] = round;
        prefill(a, EAD_PAGE);
        release(a);
    }
    b->tokens[0] = -1;
    prefill(b, LONGEST);
    assert_true(fake.discards > 0);
}

static void random_use_with_windows_keeps_the_invariants(void **state) {
    for (size_t layout = 0; layout < 3; layout++) {
        if (layout)
            end(state);
        begin_windowed(layout < 2 ? 1 : 0, 4, layout == 1);
        use_at_random();
        assert_true((fake.discards > 0) == (layout == 0));
    }
}

/* ---- Recurrent state ---- */

/* The budget holds the longest sequence, and this many states more. */
static void begin_recurrent(ead_outline pages, size_t extra_states, bool divided) {
    const ead_outline outline = with_state(pages, 10);
    const ead_cache_use use = {.outline = &outline, .rows = EAD_PAGE, .parallel = USERS, .divided = divided};
    const size_t budget = ead_context_bytes(&use, LONGEST, 1) + extra_states * ead_state_bytes(&outline);
    begin_with(&outline, ead_capacity_of_budget(&use, budget, LONGEST));
}

static void a_match_rounds_down_to_a_saved_state(void **state) {
    (void)state;
    begin_recurrent(fake_outline(1, 0, 0), 4, false);
    ead_table_mark(&a->table, 70);
    ead_table_mark(&a->table, 128);
    ead_table_mark(&a->table, 128 + EAD_LEAST_SAVED - 1);
    assert_true(compute(a, 300));
    assert_int_equal(cached(b), 128);
    release(a);
    assert_int_equal(cached(b), 300);
    part_at(b, 127);
    assert_int_equal(reuse(b, LONGEST), 70);
    prefill(b, 200);
    part_at(&users[2], 127);
    assert_int_equal(reuse(&users[2], LONGEST), 127);
}

static void a_state_with_pending_rows_is_saved_before_them(void **state) {
    (void)state;
    begin_recurrent(fake_outline(1, 0, 0), 2, false);
    assert_true(ead_cache_grow(&cache, &a->table, 70));
    const ead_run run = ead_cache_run(&cache, &a->table, a->tokens, 0, 70, 60);
    fake_compute(&fake, &run);
    ead_cache_commit(&cache, &a->table, a->tokens, 66);
    release(a);
    assert_int_equal(reuse(b, LONGEST), 60);
}

static void a_state_whose_run_failed_is_dropped(void **state) {
    (void)state;
    begin_recurrent(fake_outline(1, 0, 0), 2, false);
    assert_true(compute(a, 30));
    ead_table_mark(&a->table, 40);
    run_to(a, 50);
    release(a);
    assert_int_equal(cached(b), 0);
}

static void the_only_state_is_taken_over(void **state) {
    (void)state;
    begin_recurrent(fake_outline(1, 0, 0), 0, true);
    assert_true(compute(a, 128));
    assert_false(compute(b, 1));
    release(a);
    assert_int_equal(reuse(b, LONGEST), 128);
    assert_int_equal(fake.copies, 0);
    release(b);
    assert_int_equal(cached(a), 128);
}

static void saved_states_count_against_the_budget(void **state) {
    (void)state;
    begin_recurrent(fake_outline(1, 0, 0), 2, false);
    for (int32_t round = 1; round <= 8; round++) {
        a->tokens[0] = round;
        assert_true(compute(a, 20));
        release(a);
    }
    assert_int_equal(ead_slots_cached(&cache.pools[EAD_RECURRENT]), 3);
    assert_int_equal(cached(a), 20);
}

static void random_use_with_recurrent_state_keeps_the_invariants(void **state) {
    const ead_outline pages[] = {fake_outline(1, 0, 0), fake_outline(1, 3, WINDOW), fake_outline(0, 0, 0)};
    for (size_t i = 0; i < 2 * EAD_COUNT(pages); i++) {
        if (i)
            end(state);
        begin_recurrent(pages[i / 2], i < 4 ? 4 : 2, i % 2);
        use_at_random();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(past_a_limit_cached_pages_are_taken_before_free_ones, end),
        cmocka_unit_test_teardown(full_pages_are_shared_and_a_part_is_copied, end),
        cmocka_unit_test_teardown(a_cached_part_is_continued_in_place, end),
        cmocka_unit_test_teardown(the_last_spare_page_can_be_its_own_source, end),
        cmocka_unit_test_teardown(equal_pages_merge, end),
        cmocka_unit_test_teardown(the_least_recent_sequence_is_evicted_from_its_end, end),
        cmocka_unit_test_teardown(growing_is_all_or_nothing, end),
        cmocka_unit_test_teardown(owners_share_nothing, end),
        cmocka_unit_test_teardown(random_use_keeps_the_invariants, end),
        cmocka_unit_test_teardown(passed_slots_serve_matches_until_they_are_needed, end),
        cmocka_unit_test_teardown(a_match_rounds_down_to_a_whole_window, end),
        cmocka_unit_test_teardown(a_fork_gets_its_window_back_and_keeps_it, end),
        cmocka_unit_test_teardown(memory_passes_between_the_kinds, end),
        cmocka_unit_test_teardown(random_use_with_windows_keeps_the_invariants, end),
        cmocka_unit_test_teardown(a_match_rounds_down_to_a_saved_state, end),
        cmocka_unit_test_teardown(a_state_with_pending_rows_is_saved_before_them, end),
        cmocka_unit_test_teardown(a_state_whose_run_failed_is_dropped, end),
        cmocka_unit_test_teardown(the_only_state_is_taken_over, end),
        cmocka_unit_test_teardown(saved_states_count_against_the_budget, end),
        cmocka_unit_test_teardown(random_use_with_recurrent_state_keeps_the_invariants, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
