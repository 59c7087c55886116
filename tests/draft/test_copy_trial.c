/* When a copy that nobody asked for is made and given up, with made-up times. */
#include "draft/copy_trial.h"
#include "support/unit.h"

typedef struct {
    ead_executor base;
    double made;
} copier;

static bool copy_weights(ead_executor *self, double share) {
    ((copier *)self)->made += share;
    return ((copier *)self)->made > 0.999;
}

static void drop_copy(ead_executor *self) {
    ((copier *)self)->made = 0;
}

/* The steps until the copy is ready, or is no longer; or `most`. */
static size_t steps_until(bool ready, ead_copy_trial *trial, copier *c, size_t count, bool pays,
                          size_t most) {
    c->base.copy_weights = copy_weights;
    c->base.drop_copy = drop_copy;
    ead_pace pace = {0};
    ead_pace_observe(&pace, count, 0.01);
    ead_pace_begin(&pace, count);
    size_t steps = 0;
    for (; steps < most && ead_copy_trial_step(trial, &c->base, count, &pace) != ready; steps++)
        if (!ready)
            ead_copy_trial_note(trial, pays);
    return steps;
}

static void a_copy_stays_only_while_it_pays(void **state) {
    (void)state;
    ead_copy_trial trial = {.room = 1};
    copier c = {0};
    assert_int_equal(steps_until(true, &trial, &c, 1, true, 5000), 22);
    assert_int_equal(steps_until(false, &trial, &c, 1, true, 1024), 1024);
    assert_int_equal(steps_until(false, &trial, &c, 1, false, 5000), 256);
    assert_true(c.made == 0);
    assert_int_equal(steps_until(true, &trial, &c, 1, true, 5000), 64 * 12 + 10);
}

static void none_is_started_for_a_full_batch_or_without_room(void **state) {
    (void)state;
    copier c = {0};
    steps_until(true, &(ead_copy_trial){.room = 1}, &c, 16, true, 100);
    steps_until(true, &(ead_copy_trial){.room = SIZE_MAX}, &c, 1, true, 100);
    assert_true(c.made == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_stays_only_while_it_pays),
        cmocka_unit_test(none_is_started_for_a_full_batch_or_without_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
