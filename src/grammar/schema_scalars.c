/* The shapes of strings, numerals and words, and of the values that an enum lists. */
#include "base/json.h"
#include "grammar/formats.h"
#include "grammar/schema.h"

typedef EAD_LIST(ead_str) texts;

/* ---- Strings ---- */

static ead_dfa *both(ead_schemas *c, ead_dfa *a, ead_dfa *b) {
    return a == c->everything ? b : b == c->everything ? a : ead_dfa_intersect(c->work, a, b);
}

static ead_dfa *format_of(ead_schemas *c, ead_term term, uint32_t *max) {
    const ead_str name = ead_json_str(ead_keyword(c, term, "format"));
    const ead_string_format *format = ead_string_format_named(name, c->grammar);
    if (!format)
        return c->everything;
    if (format->longest)
        *max = (uint32_t)ead_min(*max, format->longest);
    const uint32_t number = ead_intern(c->work, &c->formats, name.data, name.size);
    if (!c->formats.entries.data[number].value)
        c->formats.entries.data[number].value = ead_string_format_compile(c->work, format);
    return c->formats.entries.data[number].value;
}

/* A large count in the pattern narrows *min and *max instead of the automaton. */
static ead_dfa *pattern_of(ead_schemas *c, ead_str pattern, uint32_t *min, uint32_t *max) {
    const uint32_t number = ead_intern(c->work, &c->lifted, pattern.data, pattern.size);
    struct {
        ead_dfa *dfa;
        ead_lengths lengths;
    } *made = c->lifted.entries.data[number].value;
    if (!made) {
        EAD_NEW(c->work, made, 1);
        made->dfa = ead_regex_compile(c->work, pattern, EAD_MATCHES_WITHIN, c->grammar, &made->lengths);
        c->lifted.entries.data[number].value = made;
    }
    *min = (uint32_t)ead_max(*min, made->lengths.min);
    *max = (uint32_t)ead_min(*max, made->lengths.max);
    return made->dfa;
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
            dfa = both(c, dfa, pattern_of(c, ead_json_str(pattern), &min, &max));
        dfa = both(c, dfa, term.kind == EAD_IN_DFA ? term.what : format_of(c, term, &max));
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

/* ---- Forms ---- */

static ead_shape *bare_shape(ead_schemas *c, ead_dfa *dfa) {
    return ead_shape_of_text(c->work, EAD_BARE, dfa, 0, EAD_UNBOUNDED);
}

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
            ead_add_listed_number(c, terms, types, value, &numerals);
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
        ead_form_add(c, form, ead_number_shape(c, terms, types));
    if (types & EAD_T_STRING)
        ead_form_add(c, form, string_shape(c, terms, c->everything));
    if (types & EAD_T_ARRAY)
        ead_form_add(c, form, ead_array_shape(c, terms, NULL));
    if (types & EAD_T_OBJECT)
        ead_form_add(c, form, ead_object_shape(c, terms, NULL));
}
