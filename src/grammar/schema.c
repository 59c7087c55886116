/* From lists of terms to forms, and the shapes of scalars. */
#include "grammar/schema.h"

#include <math.h>

#include "base/json.h"
#include "base/json_write.h"
#include "grammar/formats.h"

enum { MOST_MULTIPLE = 1000 };

typedef EAD_LIST(ead_str) texts;

ead_form *ead_form_of(ead_schemas *c, ead_terms *terms) {
    const uint32_t number = ead_intern(c->work, &c->forms, terms->data, terms->count * sizeof *terms->data);
    if (number == c->made.count) {
        EAD_PUSH(c->work, c->made, ead_form_create(c->work));
        for (size_t i = terms->count; i-- > 0;) {
            const ead_term term = terms->data[i];
            if (term.kind != EAD_IN_DFA && (json_is_object((json_t *)term.what) || term.kind == EAD_ENUM))
                c->made.data[number]->source = term.what;
        }
    }
    ead_work_free(c->work, terms->data);
    return c->made.data[number];
}

static void add_shape(ead_schemas *c, ead_form *form, ead_shape *shape) {
    size_t patterns = ead_is_pattern(shape);
    ead_work_spend(c->work, form->shapes.count);
    for (size_t i = 0; i < form->shapes.count; i++) {
        if (form->shapes.data[i] == shape)
            return;
        patterns += ead_is_pattern(form->shapes.data[i]);
    }
    if (form->shapes.count == EAD_MOST_SHAPES || patterns > EAD_MOST_PATTERNS) {
        ead_schemas_point(c, form->source, NULL);
        if (patterns > EAD_MOST_PATTERNS)
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                          "one string has more than %d patterns; join some with |", EAD_MOST_PATTERNS);
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "one value has more than %d alternatives",
                      EAD_MOST_SHAPES);
    }
    EAD_PUSH(c->work, form->shapes, shape);
}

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
        add_shape(c, form, bare ? bare_shape(c, dfa) : string_shape(c, terms, dfa));
    }
    ead_work_free(c->work, strings->data);
}

static void add_listed(ead_schemas *c, ead_form *form, const ead_terms *terms, ead_term list,
                       unsigned types) {
    texts strings = {0}, words = {0};
    ead_interner numerals = {0};
    json_t *value;
    for (size_t i = 0; (value = ead_term_value(list, i)); i++) {
        const unsigned type = ead_type_of(value);
        if (!ead_terms_list(c, terms, value) || !(type & types))
            continue;
        if (type == EAD_T_ARRAY || type == EAD_T_OBJECT) {
            add_shape(c, form, (type == EAD_T_ARRAY ? ead_array_shape : ead_object_shape)(c, terms, value));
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

static void add_types(ead_schemas *c, ead_form *form, const ead_terms *terms, unsigned types) {
    texts words = {0};
    if (types & EAD_T_NULL)
        EAD_PUSH(c->work, words, ead_str_of("null"));
    if (types & EAD_T_BOOLEAN) {
        EAD_PUSH(c->work, words, ead_str_of("true"));
        EAD_PUSH(c->work, words, ead_str_of("false"));
    }
    add_strings(c, form, terms, &words, true);
    if (types & EAD_T_NUMBER)
        add_shape(c, form, number_shape(c, terms, types));
    if (types & EAD_T_STRING)
        add_shape(c, form, string_shape(c, terms, c->everything));
    if (types & EAD_T_ARRAY)
        add_shape(c, form, ead_array_shape(c, terms, NULL));
    if (types & EAD_T_OBJECT)
        add_shape(c, form, ead_object_shape(c, terms, NULL));
}

static void build(ead_schemas *c, ead_form *form, const ead_terms *terms, size_t depth) {
    const unsigned types = ead_terms_types(c, terms);
    if (types == 0)
        return;
    const size_t split = ead_terms_find(terms, EAD_ANY_OF, EAD_ONE_OF);
    if (split == terms->count) {
        const size_t list = ead_terms_find(terms, EAD_ENUM, EAD_CONST);
        if (list < terms->count)
            add_listed(c, form, terms, terms->data[list], types);
        else
            add_types(c, form, terms, types);
        return;
    }
    ead_schemas_point(c, terms->data[split].what, NULL);
    if (depth > EAD_MOST_SCHEMA_DEPTH)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "anyOf and oneOf go round in a circle, or more than %d deep", EAD_MOST_SCHEMA_DEPTH);
    if (terms->data[split].kind == EAD_ONE_OF)
        ead_check_exclusive(c, terms, split);
    const json_t *branches = ead_branches(terms->data[split]);
    for (size_t i = 0; i < json_array_size(branches); i++) {
        ead_terms chosen = ead_terms_choose(c, terms, split, json_array_get(branches, i), NULL);
        build(c, form, &chosen, depth + 1);
        ead_work_free(c->work, chosen.data);
    }
}

/* Follows what is required to the innermost part that allows nothing. */
static _Noreturn void refuse_empty(ead_schemas *c, const ead_form *form, const json_t *schema) {
    ead_schemas_point(c, schema, NULL);
    for (size_t depth = 0; form && depth < EAD_MOST_SCHEMA_DEPTH; depth++) {
        if (form->source)
            ead_schemas_point(c, form->source, NULL);
        const ead_shape *s = form->shapes.count == 1 ? form->shapes.data[0] : NULL;
        form = NULL;
        for (size_t i = 0; s && !form && i < s->members.count; i++)
            if (s->members.data[i].required && !s->members.data[i].value->possible)
                form = s->members.data[i].value;
    }
    ead_work_fail(c->work, EAD_ERR_ARG, "allows no value that can be generated");
}

ead_shape *ead_schemas_compile(ead_schemas *c, json_t *schema, ead_schema_use use) {
    if (!c->everything)
        c->everything = ead_dfa_everything(c->work);
    c->root = schema;
    c->has_ref = c->has_inner_id = false;
    ead_terms terms = {0};
    if (use.is_arguments)
        ead_terms_add(c, &terms, EAD_AN_OBJECT, NULL);
    ead_terms_add_schema(c, &terms, schema);
    ead_form *form = ead_form_of(c, &terms);

    const size_t first = c->n_built;
    for (; c->n_built < c->made.count; c->n_built++) {
        const ead_entry entry = c->forms.entries.data[c->n_built];
        const ead_terms waiting = {.data = (ead_term *)entry.key, .count = entry.size / sizeof(ead_term)};
        build(c, c->made.data[c->n_built], &waiting, 0);
    }
    ead_schemas_point(c, schema, NULL);
    ead_forms_judge(c->work, c->made.data + first, c->made.count - first);
    if (!form->possible)
        refuse_empty(c, form, schema);
    for (size_t i = first; i < c->made.count; i++)
        ead_form_prune(c->made.data[i]);
    return ead_shape_of_root(c->work, form);
}
