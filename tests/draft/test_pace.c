/* How many draft rows the pace admits, for steps whose cost is made up. */
#include <math.h>

#include "draft/pace.h"
#include "support/unit.h"

enum { MOST = 15 };

static size_t draft_length(ead_pace *pace, size_t rows, double acceptance, double seconds) {
    ead_pace_begin(pace, rows);
    size_t length = 0;
    double chance = acceptance;
    for (; length < MOST && ead_pace_admits(pace, chance, seconds); length++)
        chance *= acceptance;
    return length;
}

/* A step takes 1, and `per_row` for each row past the first. */
static void observe(ead_pace *pace, double per_row) {
    for (size_t i = 0; i < 300; i++)
        ead_pace_observe(pace, 1 + i % 8, 1 + per_row * (double)(i % 8));
}

static void nothing_is_drafted_before_a_measurement(void **state) {
    (void)state;
    assert_int_equal(draft_length(&(ead_pace){0}, 1, 1, 0), 0);
}

static void the_length_is_near_the_best_for_the_cost(void **state) {
    (void)state;
    static const double costs[] = {0.05, 0.15, 0.4, 0.9}, acceptances[] = {0.02, 0.3, 0.6, 0.9, 0.99};
    ead_pace pace = {0}; /* it must also forget the cost before */
    for (const double *cost = costs; cost < costs + EAD_COUNT(costs); cost++) {
        observe(&pace, *cost);
        for (size_t i = 0; i < EAD_COUNT(acceptances); i++) {
            double rates[MOST + 1], tokens = 0, chance = 1;
            for (size_t length = 0; length <= MOST; length++) {
                tokens += chance;
                chance *= acceptances[i];
                rates[length] = tokens / (1 + *cost * (double)length);
            }
            const size_t chosen = draft_length(&pace, 1, acceptances[i], 0);
            for (size_t length = 0; length <= MOST; length++)
                assert_true(rates[chosen] > 0.99 * rates[length]);
        }
    }
}

static void a_full_batch_or_a_slow_drafter_leaves_no_draft(void **state) {
    (void)state;
    ead_pace pace = {0};
    observe(&pace, 0.2);
    assert_true(draft_length(&pace, 1, 0.6, 0) > 0);
    assert_int_equal(draft_length(&pace, 32, 0.6, 0), 0);
    assert_int_equal(draft_length(&pace, 1, 0.6, 0.5), 0);
}

static void a_stall_changes_little(void **state) {
    (void)state;
    ead_pace pace = {0};
    observe(&pace, 0.2);
    const size_t before = draft_length(&pace, 1, 0.8, 0);
    ead_pace_observe(&pace, 8, 1000);
    assert_in_range(draft_length(&pace, 1, 0.8, 0), before - 1, before);
}

/* A step's time, where each row chooses 8 of 128 experts that are most of what one row reads. */
static double mixture_seconds(size_t rows) {
    const double experts = 16 * (1 - pow(15.0 / 16, (double)rows));
    return 0.4 + 0.6 * experts + 0.2 * ((double)rows - 1 - 0.6 * (experts - 1));
}

/* One stream's rows bring their own experts, and a crowd's find them read already. */
static void rows_of_a_mixture_get_cheaper_as_they_share_experts(void **state) {
    (void)state;
    ead_pace pace = {.mixture = {.chosen = 1.0 / 16, .share = 0.6}};
    for (size_t i = 0; i < 300; i++)
        ead_pace_observe(&pace, 1, mixture_seconds(1));
    assert_int_equal(draft_length(&pace, 1, 0.5, 0), 0);
    assert_true(draft_length(&pace, 1, 0.9, 0) > 0);
    ead_pace_begin(&pace, 64);
    assert_true(pace.duration > 0.95 * mixture_seconds(64) && pace.duration < 1.05 * mixture_seconds(64));
    assert_true(draft_length(&pace, 64, 0.7, 0) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_drafted_before_a_measurement),
        cmocka_unit_test(the_length_is_near_the_best_for_the_cost),
        cmocka_unit_test(a_full_batch_or_a_slow_drafter_leaves_no_draft),
        cmocka_unit_test(a_stall_changes_little),
        cmocka_unit_test(rows_of_a_mixture_get_cheaper_as_they_share_experts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
