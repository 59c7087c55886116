/* The cache's pages: sharing, copying and eviction. */
#include "support/cache_invariants.h"
#include "support/dice.h"
#include "support/fake_executor.h"
#include "support/unit.h"

enum { USERS = 4, LONGEST = 5 * EAD_PAGE };

typedef struct {
    ead_page_table table;
    uint32_t pages[LONGEST / EAD_PAGE];
    int32_t tokens[LONGEST];
} user;

static fake_executor fake;
static ead_cache cache;
static user users[USERS];
static user *const a = &users[0], *const b = &users[1];

static void begin(size_t n_pages) {
    fake_init(&fake, n_pages, 0);
    assert_int_equal(ead_cache_init(&cache, &fake.base, NULL), EAD_OK);
    for (user *u = users; u < users + USERS; u++)
        *u = (user){.table.pages = u->pages};
}

static int end(void **state) {
    (void)state;
    ead_cache_free(&cache);
    return 0;
}

static void check(void) {
    uint32_t holders[MOST_CHECKED_PAGES] = {0};
    for (const user *u = users; u < users + USERS; u++) {
        check_table(&cache, &u->table, u->tokens, holders);
        fake_compute(&fake, u->pages, u->tokens, u->table.length, u->table.length);
    }
    check_cache(&cache, holders);
}

static bool compute(user *u, size_t length) {
    if (!ead_cache_grow(&cache, &u->table, length))
        return false;
    fake_compute(&fake, u->pages, u->tokens, u->table.length, length);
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
    cache.most_cached = 2;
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
    assert_int_equal(ead_cache_match(&cache, &b->table.partition, b->tokens, 200).held_pages, 2);
    assert_int_equal(reuse(b, 200), 140);
    assert_memory_equal(a->pages, b->pages, 2 * sizeof *a->pages);
    assert_int_not_equal(a->pages[2], b->pages[2]);
    assert_int_equal(fake.copies, 1);
    assert_true(compute(b, 160));
    assert_int_equal(cache.spare, 4);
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
    assert_int_equal(cache.spare, 4);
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

static void random_use_keeps_the_invariants(void **state) {
    (void)state;
    begin(9);
    uint64_t dice = random_start(1);
    size_t reused = 0, refused = 0;
    for (int i = 0; i < 20000; i++) {
        user *u = &users[random_below(&dice, USERS)];
        if (one_in(&dice, 3)) {
            release(u);
            u->table.partition.owner = one_in(&dice, 8);
            u->table.partition.salt.words[3] = one_in(&dice, 8); /* which the index does not hash */
            memset(u->tokens, 0, sizeof u->tokens);
            u->tokens[random_below(&dice, LONGEST / 20) * 20] = 1;
            const size_t limit = random_below(&dice, LONGEST + 1);
            const size_t found = ead_cache_match(&cache, &u->table.partition, u->tokens, limit).length;
            assert_int_equal(found, longest_match(u, limit));
            reused += reuse(u, limit);
            assert_true(u->table.length == found || cache.spare == 0);
        } else {
            const size_t length = ead_min(LONGEST, u->table.length + random_below(&dice, 90));
            ead_cache_grow(&cache, &u->table, ead_min(LONGEST, length + 15));
            refused += !compute(u, length);
            ead_cache_trim(&cache, &u->table);
        }
    }
    assert_true(reused > 0 && refused > 0 && fake.copies > 0);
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
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
