/* Our JSON reader and writer against jansson's, and on the valid JSON that jansson refuses. */
#include "support/unit.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/mix.h"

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

/* jansson refuses long numbers, half a surrogate pair and a NUL in a key, which are valid. */
static bool is_beyond_jansson(const json_error_t *error) {
    const enum json_error_code code = json_error_code(error);
    return code == json_error_numeric_overflow || code == json_error_null_byte_in_key ||
           strncmp(error->text, "invalid Unicode '", strlen("invalid Unicode '")) == 0;
}

/* What we write must read back, through jansson, as what jansson read. */
static void check_written(const char *text, size_t flags, const json_t *wanted) {
    json_t *again = json_loads(text, flags, NULL);
    if (!json_equal(again, wanted))
        fail_msg("flags %zu: '%s' is not what was read", flags, text);
    json_decref(again);
}

/* The copy has no byte to spare, so that a sanitizer sees a read past its end. */
static bool compare(const char *text, size_t size, size_t flags) {
    char *copy = malloc(size ? size : 1);
    assert_non_null(copy);
    memcpy(copy, text, size);
    const ead_json_options options = {
        .numbers = flags & JSON_DECODE_INT_AS_REAL ? EAD_JSON_ALL_REAL : EAD_JSON_ROUND_LONG,
        .unique_keys = flags & JSON_REJECT_DUPLICATES,
        .no_nul_in_strings = !(flags & JSON_ALLOW_NUL),
    };
    flags |= JSON_DECODE_ANY;
    ead_json_fault fault;
    json_error_t error;
    json_t *ours = ead_json_parse((ead_str){copy, size}, options, &fault);
    json_t *theirs = json_loadb(copy, size, flags, &error);
    if (theirs ? !json_equal(ours, theirs) : ours && !is_beyond_jansson(&error))
        fail_msg("flags %zu: '%.*s' gives '%s' and '%s'", flags, (int)size, text,
                 ours ? "a value" : fault.text, theirs ? "a value" : error.text);
    assert_true(ours || !fault.no_memory);
    if (theirs) {
        ead_buffer dumped = {0}, compact = {0};
        ead_json_write(&dumped, ours);
        ead_json_add_compact(&compact, (ead_str){copy, size});
        check_written(dumped.data, flags, theirs);
        check_written(compact.data, flags, theirs);
        ead_buffer_free(&dumped);
        ead_buffer_free(&compact);
    }
    const bool valid = ours != NULL;
    json_decref(ours);
    json_decref(theirs);
    free(copy);
    return valid;
}

static void damaged_texts_read_as_in_jansson(void **state) {
    (void)state;
    static const char bytes[] = "{}[]\",:\\/u0189dDeE+-. \n\x01\x80\xC3\xED\xF4tfn";
    static const size_t options[] = {JSON_DECODE_INT_AS_REAL, JSON_ALLOW_NUL, JSON_REJECT_DUPLICATES};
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

static void a_fault_has_a_place(void **state) {
    (void)state;
    ead_json_fault fault;
    assert_null(ead_json_parse(ead_str_of("{\n \"é\": {\"b\": [NaN]}}\n"), (ead_json_options){0}, &fault));
    assert_string_equal(fault.text, "a value expected near 'NaN]}}'");
    assert_true(!fault.no_memory && fault.position == 16 && fault.line == 2 && fault.column == 14);
    assert_string_equal(fault.keys[0], "é");
    assert_string_equal(fault.keys[1], "b");
    assert_null(ead_json_parse((ead_str){"[1]\0", 4}, (ead_json_options){0}, &fault));
}

static void check_dump(const char *text, ead_json_numbers numbers, const char *wanted) {
    json_t *value = ead_json_parse(ead_str_of(text), (ead_json_options){.numbers = numbers}, NULL);
    char *dumped = ead_json_dump(value);
    assert_non_null(dumped);
    assert_string_equal(dumped, wanted);
    free(dumped);
    json_decref(value);
}

static void all_valid_json_is_read(void **state) {
    (void)state;
    static const char numbers[] = "[9400111899223197428,-1e999,9223372036854775807,0.1,5e-324]";
    check_dump(numbers, EAD_JSON_KEEP_LONG, numbers);
    check_dump(numbers, EAD_JSON_ROUND_LONG,
               "[9.400111899223198e+18,-1.7976931348623157e+308,9223372036854775807,0.1,5e-324]");
    check_dump("{\"a\\u0000\\ud83d\": \"\\ude00\\ud83d\\ud83d\\ude00\\ud83d\\u0041\"}", EAD_JSON_ROUND_LONG,
               "{\"a\\u0000\xEF\xBF\xBD\":\"\xEF\xBF\xBD\xEF\xBF\xBD😀\xEF\xBF\xBD"
               "A\"}");
}

/* A reader that is given one more byte whenever it asks must see the tokens of one that has them all. */
static void a_cut_text_can_be_continued(void **state) {
    (void)state;
    for (size_t i = 0; i + 1 < EAD_COUNT(samples); i++) { /* the last, a bare number, has no sure end */
        ead_json_reader whole = {.text = ead_str_of(samples[i])}, growing = {.text = {samples[i], 0}};
        do {
            ead_json_token token;
            while ((token = ead_json_next(&growing)) == EAD_JSON_FAULT) {
                assert_true(growing.cut && growing.text.size < whole.text.size);
                growing.text.size++;
            }
            assert_int_equal(token, ead_json_next(&whole));
            assert_true(ead_str_equal(growing.token, whole.token));
        } while (whole.depth > 0);
    }
}

static void a_mass_of_empty_values_is_refused_early(void **state) {
    (void)state;
    ead_buffer text = {0};
    ead_buffer_add_text(&text, "[{}");
    for (size_t i = 0; i < 400000; i++)
        ead_buffer_add_text(&text, ",{}");
    ead_buffer_add_text(&text, "]");
    ead_json_fault fault;
    assert_null(ead_json_parse(ead_buffer_view(&text), (ead_json_options){0}, &fault));
    assert_non_null(strstr(fault.text, "too many small values"));
    assert_in_range(fault.position, 300000, 600000);
    ead_json_reader reader = {.text = ead_buffer_view(&text)};
    assert_true(ead_json_skip(&reader, ead_json_next(&reader), NULL) && ead_json_end(&reader));
    ead_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_texts_read_as_in_jansson),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(a_fault_has_a_place),
        cmocka_unit_test(all_valid_json_is_read),
        cmocka_unit_test(a_cut_text_can_be_continued),
        cmocka_unit_test(a_mass_of_empty_values_is_refused_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
