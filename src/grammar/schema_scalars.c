/* The shapes of strings, numerals and words, and of the values that an enum lists. */
#include <math.h>

#include "base/json.h"
#include "base/json_write.h"
#include "grammar/formats.h"
#include "grammar/schema.h"

enum { MOST_MULTIPLE = 1000 };

typedef EAD_LIST(ead_str) texts;

/* ---- Strings ---- */

static ead_dfa *both(ead_schemas *c, ead_dfa *a, ead_dfa *b) {
    return a == c->everything ? b : b == c->everything ? a : ead_dfa_intersect(c->work, a, b);
}

/* Zod has many formats of its own, and writes out the pattern of each: beside it, or with others in allOf. */
static ead_dfa *format_of(ead_schemas *c, ead_term term, bool has_pattern, uint32_t *max) {
    const json_t *name = ead_keyword(c, term, "format");
    const ead_string_format *format = ead_string_format_named(ead_json_str(name));
    if (name && !format && (!has_pattern || ead_string_format_is_checked(ead_json_str(name))))
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "the format '%.*s' cannot be enforced; give a pattern instead",
                      EAD_STR_ARG(ead_json_str(name)));
    if (!format || !format->pattern)
        return c->everything;
    if (format->longest)
        *max = (uint32_t)ead_min(*max, format->longest);
    return ead_schemas_pattern(c, ead_str_of(format->pattern), EAD_MATCHES_WHOLE);
}

static ead_shape *string_shape(ead_schemas *c, const ead_terms *terms, ead_dfa *dfa) {
    uint32_t min = 0, max = EAD_UNBOUNDED;
    bool has_pattern = false;
    for (size_t i = 0; i < terms->count; i++)
        has_pattern |= ead_keyword(c, terms->data[i], "pattern") != NULL;
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        const json_t *pattern = ead_keyword(c, term, "pattern");
        if (pattern)
            dfa = both(c, dfa, ead_schemas_pattern(c, ead_json_str(pattern), EAD_MATCHES_WITHIN));
        dfa = both(c, dfa, term.kind == EAD_IN_DFA ? term.what : format_of(c, term, has_pattern, &max));
    }
    if (has_pattern)
        ead_dfa_find_alike(c->work, dfa);
    ead_terms_counts(c, terms, "minLength", "maxLength", &min, &max);
    /* Branches that have the same string then cost the matcher as much as one. */
    const uintptr_t key[] = {(uintptr_t)dfa, min, max};
    const uint32_t number = ead_intern(c->work, &c->strings, key, sizeof key);
    ead_shape *s = c->strings.entries.data[number].value;
    if (!s) {
        s = c->strings.entries.data[number].value = ead_shape_of_text(c->work, EAD_STRING, dfa, min, max);
        s->any_text = dfa == c->everything;
    }
    return s;
}

/* ---- Numbers and words ---- */

/* With fractions, validators that divide doubles and those that do not would disagree. */
static uint32_t multiple_of(ead_schemas *c, const ead_terms *terms, unsigned types) {
    uint32_t multiple = !(types & EAD_T_FRACTION);
    for (size_t i = 0; i < terms->count; i++) {
        const json_t *value = ead_keyword(c, terms->data[i], "multipleOf");
        if (!value)
            continue;
        const double factor = json_number_value(value);
        if (factor <= 0)
            ead_work_fail(c->work, EAD_ERR_ARG, "must be above 0");
        const uint32_t unit = multiple ? multiple : 1;
        for (multiple = unit; multiple <= MOST_MULTIPLE && fmod(multiple, factor) != 0;)
            multiple += unit;
        ead_work_spend(c->work, multiple / unit);
        if (factor != floor(factor) || multiple > MOST_MULTIPLE)
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "only a whole number up to %d can be enforced",
                          MOST_MULTIPLE);
    }
    return multiple;
}

static ead_number_range range_of(ead_schemas *c, const ead_terms *terms, unsigned types) {
    ead_number_range range = ead_terms_range(c, terms, true);
    range.multiple = multiple_of(c, terms, types);
    return range;
}

static ead_shape *bare_shape(ead_schemas *c, ead_dfa *dfa) {
    return ead_shape_of_text(c->work, EAD_BARE, dfa, 0, EAD_UNBOUNDED);
}

static ead_shape *number_shape(ead_schemas *c, const ead_terms *terms, unsigned types) {
    const ead_number_range range = range_of(c, terms, types);
    const uint32_t number = ead_intern(c->work, &c->ranges, &range, sizeof range);
    if (!c->ranges.entries.data[number].value)
        c->ranges.entries.data[number].value = bare_shape(c, ead_numerals(c->work, &range));
    return c->ranges.entries.data[number].value;
}

/* The text lasts as long as the interner. */
static void add_numeral(ead_schemas *c, const json_t *value, const ead_number_range *range,
                        ead_interner *numerals) {
    enum { LONGEST = 32 };
    const double number = json_number_value(value);
    const bool exact = fabs(number) < EAD_EXACT_LIMIT;
    if (!exact && c->rounded)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "a number this large cannot be kept exact in a schema with an integer past 64 bits");
    const bool divides =
        !range->multiple || (json_is_integer(value) ? json_integer_value(value) % range->multiple == 0
                                                    : fmod(number, range->multiple) == 0);
    if (number < range->min || number > range->max || !divides)
        return;
    ead_work_spend(c->work, json_is_integer(value) ? 64 : 2048);
    ead_buffer text = {0};
    if (json_is_integer(value))
        ead_buffer_printf(&text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (exact && number == floor(number) && (c->rounded || range->multiple))
        ead_buffer_printf(&text, "%.0f", number);
    else
        ead_json_write_double(&text, number);
    char copy[LONGEST];
    const size_t size = text.failed ? 0 : text.size;
    assert(size < sizeof copy);
    memcpy(copy, ead_buffer_view(&text).data, size);
    ead_buffer_free(&text);
    if (size == 0)
        ead_work_stop(c->work, ead_fail_nomem(c->work->err));
    ead_intern(c->work, numerals, copy, size);
}

/* ---- Forms ---- */

static void add_strings(ead_schemas *c, ead_form *form, const ead_terms *terms, texts *strings, bool bare) {
    if (strings->count) {
        ead_dfa *dfa = ead_dfa_of_strings(c->work, strings->data, strings->count);
        ead_form_add(c, form, bare ? bare_shape(c, dfa) : string_shape(c, terms, dfa));
    }
    ead_work_free(c->work, strings->data);
}

void ead_add_listed(ead_schemas *c, ead_form *form, const ead_terms *terms, ead_term list, unsigned types) {
    texts strings = {0}, words = {0};
    ead_interner numerals = {0};
    json_t *value;
    for (size_t i = 0; (value = ead_term_value(list, i)); i++) {
        const unsigned type = ead_type_of(value);
        if (!ead_terms_list(c, terms, value) || !(type & types))
            continue;
        if (type == EAD_T_ARRAY || type == EAD_T_OBJECT) {
            ead_form_add(c, form,
                         (type == EAD_T_ARRAY ? ead_array_shape : ead_object_shape)(c, terms, value));
        } else if (type == EAD_T_STRING) {
            EAD_PUSH(c->work, strings, ead_json_str(value));
        } else if (type & EAD_T_NUMBER) {
            const ead_number_range range = range_of(c, terms, types);
            ead_schemas_point(c, value, NULL);
            add_numeral(c, value, &range, &numerals);
        } else {
            EAD_PUSH(c->work, words,
                     ead_str_of(json_is_null(value)   ? "null"
                                : json_is_true(value) ? "true"
                                                      : "false"));
        }
    }
    for (size_t i = 0; i < numerals.entries.count; i++)
        EAD_PUSH(c->work, words, ead_name_at(&numerals, i));
    add_strings(c, form, terms, &strings, false);
    add_strings(c, form, terms, &words, true);
    ead_interner_free(c->work, &numerals);
}

void ead_add_types(ead_schemas *c, ead_form *form, const ead_terms *terms, unsigned types) {
    texts words = {0};
    if (types & EAD_T_NULL)
        EAD_PUSH(c->work, words, ead_str_of("null"));
    if (types & EAD_T_BOOLEAN) {
        EAD_PUSH(c->work, words, ead_str_of("true"));
        EAD_PUSH(c->work, words, ead_str_of("false"));
    }
    add_strings(c, form, terms, &words, true);
    if (types & EAD_T_NUMBER)
        ead_form_add(c, form, number_shape(c, terms, types));
    if (types & EAD_T_STRING)
        ead_form_add(c, form, string_shape(c, terms, c->everything));
    if (types & EAD_T_ARRAY)
        ead_form_add(c, form, ead_array_shape(c, terms, NULL));
    if (types & EAD_T_OBJECT)
        ead_form_add(c, form, ead_object_shape(c, terms, NULL));
}
