/* Reads schemas into lists of terms, and answers questions about such a list. */
#include <math.h>

#include "base/json.h"
#include "grammar/schema.h"

/* ---- Making lists ---- */

static bool is_among(const ead_term *terms, size_t count, ead_term term) {
    for (size_t i = 0; i < count; i++)
        if (memcmp(&terms[i], &term, sizeof term) == 0)
            return true;
    return false;
}

void ead_terms_add(ead_schemas *c, ead_terms *terms, ead_term term) {
    ead_work_spend(c->work, 1 + terms->count);
    if (!is_among(terms->data, terms->count, term))
        EAD_PUSH(c->work, *terms, term);
}

ead_terms ead_terms_replace(ead_schemas *c, const ead_terms *terms, size_t at, const ead_terms *others) {
    ead_terms made = {0};
    ead_work_spend(c->work, terms->count * (1 + others->count));
    ead_work_reserve(c->work, &made.data, &made.capacity, terms->count + others->count, sizeof *made.data);
    for (size_t i = 0; i < terms->count; i++) {
        for (size_t j = 0; i == at && j < others->count; j++)
            if (!is_among(terms->data, at, others->data[j]))
                made.data[made.count++] = others->data[j];
        if (i < at || (i > at && !is_among(others->data, others->count, terms->data[i])))
            made.data[made.count++] = terms->data[i];
    }
    return made;
}

/* A schema whose terms are being added. */
typedef struct {
    ead_schemas *c;
    ead_terms *terms;
    ead_role role;
    size_t depth;
} term_reading;

static void add(const term_reading *r, ead_term_kind kind, void *what, const char *name, size_t number) {
    const ead_term term = {.what = what,
                           .name = name,
                           .number = (uint32_t)number,
                           .kind = (uint8_t)kind,
                           .role = (uint16_t)r->role};
    ead_terms_add(r->c, r->terms, term);
}

static void read_schema(term_reading r, json_t *schema);

static void read_inner(term_reading r, json_t *schema, const char *keyword, json_t *inner) {
    ead_schemas_point(r.c, schema, keyword);
    if (++r.depth > EAD_MOST_SCHEMA_DEPTH)
        ead_work_fail(r.c->work, EAD_ERR_UNSUPPORTED,
                      "$ref and allOf go round in a circle, or more than %d deep", EAD_MOST_SCHEMA_DEPTH);
    read_schema(r, inner);
}

static void read_conditions(const term_reading *r, json_t *schema) {
    static const char *const dependencies[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    ead_schemas *c = r->c;
    json_t *test = ead_keyword_of(c, schema, "not");
    if (json_is_true(test) || (json_is_object(test) && json_object_size(test) == 0)) {
        add(r, EAD_TYPES, NULL, NULL, 0);
    } else if (json_is_object(test)) {
        ead_terms_add(c, r->terms, ead_negation_of(test));
        add(r, EAD_MENTIONS, test, NULL, 0);
    }
    test = ead_keyword_of(c, schema, "if");
    if (test && (ead_keyword_of(c, schema, "then") || ead_keyword_of(c, schema, "else"))) {
        add(r, EAD_IF, schema, NULL, 0);
        add(r, EAD_MENTIONS, test, NULL, 0);
    }
    for (size_t i = 0; i < EAD_COUNT(dependencies); i++) {
        json_t *map = ead_keyword_of(c, schema, dependencies[i]), *needed;
        const char *key;
        json_object_foreach (map, key, needed) {
            add(r, EAD_DEPENDS, needed, key, strlen(key));
        }
    }
    const json_t *least = ead_keyword_of(c, schema, "minContains");
    if (ead_keyword_of(c, schema, "contains") && (!least || ead_count_of(least) > 0))
        add(r, EAD_SOME_ITEM, schema, "contains", 0);
}

static void read_keywords(const term_reading *r, json_t *schema, ead_schema_note note) {
    ead_schemas *c = r->c;
    if (note & EAD_NOTE_OWN)
        add(r, EAD_KEYWORDS, schema, NULL, 0);
    if (!(note & EAD_NOTE_APPLIES))
        return;
    json_t *value = ead_keyword_of(c, schema, "allOf");
    for (size_t i = 0; i < json_array_size(value); i++)
        read_inner(*r, schema, "allOf", json_array_get(value, i));
    if ((value = ead_keyword_of(c, schema, "const")))
        add(r, EAD_CONST, value, NULL, 0);
    if ((value = ead_keyword_of(c, schema, "enum")))
        add(r, EAD_ENUM, value, NULL, 0);
    if (ead_keyword_of(c, schema, "anyOf"))
        add(r, EAD_ANY_OF, schema, NULL, 0);
    if (ead_keyword_of(c, schema, "oneOf")) {
        add(r, EAD_ONE_OF, schema, NULL, 0);
        /* Pydantic needs the tag to be there, but does not list it as required if it has a default. */
        value = json_object_get(json_object_get(schema, "discriminator"), "propertyName");
        if (json_is_string(value) && r->role != EAD_IN_TEST)
            add(r, EAD_HAS_KEY, NULL, json_string_value(value), json_string_length(value));
    }
    read_conditions(r, schema);
}

static void read_body(term_reading r, json_t *schema) {
    static const char *const references[] = {"$ref", "$dynamicRef", "$recursiveRef"};
    ead_schemas *c = r.c;
    ead_schema_note note = ead_check_keywords(c, schema);
    bool has_only_ref = false;
    for (size_t i = 0; i < EAD_COUNT(references) && note & EAD_NOTE_APPLIES; i++) {
        json_t *target =
            ead_keyword_of(c, schema, references[i]) ? ead_follow(c, schema, references[i]) : NULL;
        if (target)
            read_inner(r, schema, references[i], target);
        /* Validators differ on whether keywords beside an old draft's $ref apply. A value obeys them, but a
         * test goes by the standard. */
        has_only_ref |= target && r.role == EAD_IN_TEST && ead_ref_stands_alone(c);
    }
    if (!has_only_ref)
        read_keywords(&r, schema, note);
    note = c->document.is_inexact ? ead_note_of(c, schema) : 0;
    if (note & EAD_NOTE_INEXACT)
        add(&r, EAD_INEXACT, schema, NULL, ead_note_hides_keys(note));
    ead_schemas_point(c, schema, NULL);
}

static void read_schema(term_reading r, json_t *schema) {
    if (json_is_false(schema))
        add(&r, EAD_TYPES, NULL, NULL, 0);
    else if (r.c->grammar > 1 && json_is_true(json_object_get(schema, "nullable")))
        add(&r, EAD_NULLABLE, schema, NULL, 0);
    else if (json_is_object(schema))
        read_body(r, schema);
}

void ead_terms_add_schema(ead_schemas *c, ead_terms *terms, json_t *schema, ead_role role) {
    read_schema((term_reading){.c = c, .terms = terms, .role = role}, schema);
}

void ead_terms_add_body(ead_schemas *c, ead_terms *terms, json_t *schema, ead_role role) {
    read_body((term_reading){.c = c, .terms = terms, .role = role}, schema);
}

/* ---- Questions ---- */

size_t ead_terms_find(const ead_terms *terms, ead_term_kind first, ead_term_kind last) {
    size_t at = 0;
    while (at < terms->count && (terms->data[at].kind < first || terms->data[at].kind > last))
        at++;
    return at;
}

bool ead_terms_have_test(const ead_terms *terms) {
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role == EAD_IN_TEST)
            return true;
    return false;
}

unsigned ead_terms_types(ead_schemas *c, const ead_terms *terms) {
    unsigned types = EAD_T_ANY;
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        const json_t *type = ead_keyword(c, term, "type");
        types &= type                         ? ead_types_named(c, type)
                 : term.kind == EAD_TYPES     ? term.number
                 : term.kind == EAD_IN_DFA    ? EAD_T_STRING
                 : term.kind == EAD_ARGUMENTS ? EAD_T_OBJECT
                                              : EAD_T_ANY;
    }
    return types;
}

json_t *ead_term_value(ead_term term, size_t index) {
    return term.kind == EAD_ENUM                  ? json_array_get(term.what, index)
           : term.kind == EAD_CONST && index == 0 ? term.what
                                                  : NULL;
}

bool ead_values_are_equal(ead_schemas *c, const json_t *a, const json_t *b) {
    ead_work_spend(c->work, 4 + json_string_length(a) / 16);
    if (json_is_number(a) && json_is_number(b) && c->grammar > 1)
        return ead_numbers_are_equal(c, a, b);
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b)) {
        const double real = json_real_value(json_is_real(a) ? a : b);
        return json_number_value(a) == json_number_value(b) && real < 0x1p63 &&
               (json_int_t)real == json_integer_value(json_is_real(a) ? b : a);
    }
    if (!b || json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;
    const char *key;
    size_t index;
    json_t *part;
    json_array_foreach (a, index, part) {
        if (!ead_values_are_equal(c, part, json_array_get(b, index)))
            return false;
    }
    json_object_foreach ((json_t *)a, key, part) {
        ead_work_spend(c->work, strlen(key) / 4);
        if (!ead_values_are_equal(c, part, json_object_get(b, key)))
            return false;
    }
    return json_is_array(a) || json_is_object(a) || json_equal(a, b);
}

static bool lists(ead_schemas *c, ead_term list, const json_t *value) {
    const json_t *listed;
    for (size_t i = 0; (listed = ead_term_value(list, i)); i++)
        if (ead_values_are_equal(c, value, listed))
            return true;
    return false;
}

bool ead_terms_list(ead_schemas *c, const ead_terms *terms, const json_t *value) {
    ead_work_spend(c->work, 4 + terms->count);
    const size_t first = ead_terms_find(terms, EAD_ENUM, EAD_CONST);
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        const bool is_list = term.kind == EAD_ENUM || term.kind == EAD_CONST;
        if (is_list ? i != first && !lists(c, term, value)
                    : term.kind == EAD_UNLIKE && lists(c, ead_list_of(term), value))
            return false;
    }
    return true;
}

void ead_terms_counts(ead_schemas *c, const ead_terms *terms, const char *min_name, const char *max_name,
                      uint32_t *min, uint32_t *max) {
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        const json_t *value;
        if ((value = ead_keyword(c, term, max_name)))
            *max = (uint32_t)fmin(*max, ead_count_of(value));
        if ((value = ead_keyword(c, term, min_name)))
            *min = (uint32_t)fmin(fmax(*min, ead_count_of(value)), EAD_UNBOUNDED);
        if (term.kind == EAD_AT_MOST && strcmp(term.name, max_name) == 0)
            *max = (uint32_t)ead_min(*max, term.number);
        if (term.kind == EAD_AT_LEAST && strcmp(term.name, min_name) == 0)
            *min = (uint32_t)ead_max(*min, term.number);
    }
}

/* The least double that the term allows, after multiplying by `sign`. */
static double least(ead_schemas *c, ead_term term, const char *inclusive, const char *exclusive,
                    double sign) {
    const json_t *closed = ead_keyword(c, term, inclusive), *open = ead_keyword(c, term, exclusive);
    double bound = closed ? sign * json_number_value(closed) : -INFINITY;
    if (closed && json_is_true(open))
        bound = nextafter(bound, INFINITY);
    return json_is_number(open) ? fmax(bound, nextafter(sign * json_number_value(open), INFINITY)) : bound;
}

/* Two steps cover the rounding of a large bound when it was read, and again when it is written. */
static double make_safe(double bound, bool narrow) {
    const double towards = narrow ? INFINITY : -INFINITY;
    return isfinite(bound) && fabs(bound) >= EAD_EXACT_LIMIT ? nextafter(nextafter(bound, towards), towards)
                                                             : bound;
}

ead_number_range ead_terms_range(ead_schemas *c, const ead_terms *terms, bool narrow) {
    double above = -INFINITY, below = -INFINITY;
    for (size_t i = 0; i < terms->count; i++) {
        above = fmax(above, least(c, terms->data[i], "minimum", "exclusiveMinimum", 1));
        below = fmax(below, least(c, terms->data[i], "maximum", "exclusiveMaximum", -1));
        const ead_str format = ead_json_str(ead_keyword(c, terms->data[i], "format"));
        if (narrow && (ead_str_is(format, "int32") || ead_str_is(format, "int64"))) {
            const double limit = ead_str_is(format, "int32") ? 0x1p31 : 0x1p63;
            above = fmax(above, -limit);
            below = fmax(below, 1 - limit);
        }
    }
    return (ead_number_range){.min = make_safe(above, narrow), .max = -make_safe(below, narrow)};
}

ead_dfa *ead_schemas_pattern(ead_schemas *c, ead_str pattern, ead_pattern_use use) {
    const uint32_t number = ead_intern(c->work, &c->patterns, pattern.data, pattern.size);
    ead_dfa **uses = c->patterns.entries.data[number].value;
    if (!uses)
        c->patterns.entries.data[number].value = EAD_NEW(c->work, uses, EAD_MIGHT_MATCH_WITHIN + 1);
    if (!uses[use])
        uses[use] = ead_regex_compile(c->work, pattern, use, c->grammar, NULL);
    return uses[use];
}
