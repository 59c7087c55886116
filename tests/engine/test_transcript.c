/* When a reply's text is released. tests/engine/test_engine.py compares random ones with Python's decoder. */
#include "engine/transcript.h"
#include "support/unit.h"

static ead_transcript t;
static ead_settings settings;

static void begin(const char *const *stop, size_t n_stop, bool include_stop) {
    settings = (ead_settings){.stop = stop, .n_stop = n_stop, .include_stop = include_stop};
    assert_true(ead_transcript_init(&t, 0));
}

static int end(void **state) {
    (void)state;
    ead_growing_text_free(&t.all);
    return 0;
}

static void add(const char *piece, const char *released, bool stopped) {
    assert_true(ead_transcript_add(&t, ead_str_of(piece)));
    ead_transcript_find_stop(&t, &settings, t.all.size);
    assert_true(ead_str_is((ead_str){t.all.data, t.released}, released));
    assert_int_equal(t.stop != NULL, stopped);
}

static void text_before_a_stop_in_the_same_token_is_kept(void **state) {
    (void)state;
    begin((const char *[]){"\n"}, 1, false);
    add("Why", "Why", false);
    add("?\n", "Why?", true);
}

static void a_possible_stop_is_held_back_until_it_is_settled(void **state) {
    (void)state;
    begin((const char *[]){"aab"}, 1, false);
    add("xa", "x", false);
    add("c", "xac", false);
    add("aa", "xac", false);
    add("a", "xaca", false);
    add("b tail", "xaca", true);
}

static void the_stop_can_be_included_without_what_follows_it(void **state) {
    (void)state;
    begin((const char *[]){"END"}, 1, true);
    add("the E", "the ", false);
    add("ND.", "the END", true);
}

static void characters_are_released_whole(void **state) {
    (void)state;
    begin(NULL, 0, false);
    add("a\xF0\x9F", "a", false);
    add("\x98", "a", false);
    add("\x80\xE6", "a\xF0\x9F\x98\x80", false);
    ead_transcript_close(&t);
    assert_string_equal(t.all.data, "a\xF0\x9F\x98\x80\xEF\xBF\xBD");
}

static void released_text_outlives_growth(void **state) {
    (void)state;
    begin(NULL, 0, false);
    add("kept", "kept", false);
    const char *early = t.all.data;
    for (int i = 0; i < 1000; i++)
        assert_true(ead_transcript_add(&t, ead_str_of("more")));
    assert_ptr_not_equal(early, t.all.data);
    assert_memory_equal(early, "kept", 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(text_before_a_stop_in_the_same_token_is_kept, end),
        cmocka_unit_test_teardown(a_possible_stop_is_held_back_until_it_is_settled, end),
        cmocka_unit_test_teardown(the_stop_can_be_included_without_what_follows_it, end),
        cmocka_unit_test_teardown(characters_are_released_whole, end),
        cmocka_unit_test_teardown(released_text_outlives_growth, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
