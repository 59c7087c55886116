/* Our JSON parser against jansson's: the same values, and the same texts refused. */
#include "support/unit.h"

#include <stdlib.h>

#include "base/mix.h"
#include "formats/json.h"

static const char *const samples[] = {
    "{\"a\": [1, -0, 0.5, -1.25e+2, 1E-400, 1e308, true, false, null], \"b\": {\"a\": {}, \"\": []}, \"c\": "
    "2}",
    "[9223372036854775807, -9223372036854775808, 9007199254740993, 0.1234567890123456789012345]",
    "[\"\\\"\\\\\\/\\b\\f\\n\\r\\t\", \"\\u00e9\\uD83D\\ude00\\uffff\", \"é€😀\x7f\", {\"\\u0001\": "
    "\"\\u0000\"}]",
    " \t\r\n{\"k\": 1, \"l\": 2, \"\\u006b\": 3} ",
    "\"text\"",
    "-10.0e1",
};

/* The copy has no byte to spare, so that a sanitizer sees a read past its end. */
static bool compare(const char *text, size_t size, size_t flags) {
    char *copy = malloc(size ? size : 1);
    assert_non_null(copy);
    memcpy(copy, text, size);
    ead_json_fault fault;
    json_t *ours = ead_json_parse((ead_str){copy, size}, flags, &fault);
    json_t *theirs = json_loadb(copy, size, flags, NULL);
    char *got = ours ? ead_json_dump(ours, JSON_ENCODE_ANY) : NULL,
         *wanted = json_dumps(theirs, JSON_ENCODE_ANY);
    if (!ours != !theirs || (ours ? strcmp(got, wanted) != 0 : ead_json_ran_out(&fault)))
        fail_msg("flags %zu: '%.*s' gives %s, not %s", flags, (int)size, text, ours ? got : fault.text,
                 theirs ? wanted : "an error");
    const bool valid = ours != NULL;
    json_decref(ours);
    json_decref(theirs);
    free(got);
    free(wanted);
    free(copy);
    return valid;
}

static void damaged_texts_read_as_in_jansson(void **state) {
    (void)state;
    static const char bytes[] = "{}[]\",:\\/u0189dDeE+-. \n\x01\x80\xC3\xED\xF4tfn";
    static const size_t options[] = {JSON_DECODE_ANY, JSON_DECODE_INT_AS_REAL, JSON_ALLOW_NUL,
                                     JSON_REJECT_DUPLICATES};
    enum { ROUNDS = 30000 };
    size_t valid = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        char text[256];
        size_t size = strlen(samples[round % EAD_COUNT(samples)]), flags = 0;
        memcpy(text, samples[round % EAD_COUNT(samples)], size);
        for (size_t i = 0; i < EAD_COUNT(options); i++)
            flags |= ead_roll(round, i) >> 20 & 1 ? options[i] : 0;
        for (uint64_t edit = 0; size && edit < ead_roll(round, 4) % 3; edit++) {
            const uint64_t dice = ead_roll(round, 5 + edit);
            const size_t at = (dice >> 32) % size;
            if (dice % 8 == 0)
                size = at;
            else if (dice % 8 == 1)
                memmove(text + at, text + at + 1, --size - at);
            else if (dice % 8 < 5)
                memmove(text + at + 1, text + at, size++ - at);
            if (dice % 8 > 1)
                text[at] = bytes[(dice >> 8) % (sizeof bytes - 1)];
        }
        valid += compare(text, size, flags);
    }
    assert_in_range(valid, ROUNDS / 8, ROUNDS - ROUNDS / 8);
}

static void nesting_has_a_limit(void **state) {
    (void)state;
    static char text[2 * 2049];
    memset(text, '[', sizeof text / 2);
    memset(text + sizeof text / 2, ']', sizeof text / 2);
    assert_false(compare(text, sizeof text, 0));
    assert_true(compare(text + 1, sizeof text - 2, 0));
}

static void a_fault_has_a_place_and_a_kind(void **state) {
    (void)state;
    ead_json_fault fault;
    assert_null(ead_json_parse(ead_str_of("{\n \"é\": NaN}\n"), 0, &fault));
    assert_string_equal(fault.text, "a value expected near 'NaN}'");
    assert_true(fault.kind == EAD_JSON_INVALID && fault.position == 9 && fault.line == 2 &&
                fault.column == 7);
    assert_null(ead_json_parse(ead_str_of("[9223372036854775808]"), 0, &fault));
    assert_int_equal(fault.kind, EAD_JSON_OVERFLOW);
    assert_null(ead_json_parse((ead_str){"[1]\0", 4}, 0, &fault));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_texts_read_as_in_jansson),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(a_fault_has_a_place_and_a_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
