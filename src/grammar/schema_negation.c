/* The ways in which a value can fail a schema. Each is a list of terms, so a negation ends up as shapes like
 * any others, and the matcher knows nothing of it. */
#include <math.h>
#include <stdio.h>

#include "base/json.h"
#include "grammar/schema.h"

typedef struct {
    ead_schemas *c;
    const ead_terms *terms; /* what else holds of the value */
    unsigned types;         /* that those allow */
    bool narrow;
    ead_choices ways;
} negation;

/* Adds a way for values of these types, with up to two terms. A zeroed term is none. */
static void add_way(negation *n, unsigned types, ead_term first, ead_term second) {
    if (!(types & n->types))
        return;
    ead_terms *way = ead_choices_add(n->c, &n->ways, types);
    first.role = second.role = EAD_IN_TEST;
    if (first.kind)
        ead_terms_add(n->c, way, first);
    if (second.kind)
        ead_terms_add(n->c, way, second);
}

static void add_term(negation *n, unsigned types, ead_term term) {
    add_way(n, types, term, (ead_term){0});
}

static void add_types(negation *n, unsigned types) {
    add_term(n, types & EAD_T_ANY, (ead_term){0});
}

static bool allows_all(const json_t *schema) {
    return !json_is_false(schema) && json_object_size(schema) == 0;
}

/* ---- Counts, bounds and strings ---- */

typedef struct {
    unsigned types;
    const char *min, *max;
} count_keywords;

static const count_keywords lengths = {EAD_T_STRING, "minLength", "maxLength"};
static const count_keywords items = {EAD_T_ARRAY, "minItems", "maxItems"};
static const count_keywords properties = {EAD_T_OBJECT, "minProperties", "maxProperties"};

static ead_term at_least(const count_keywords *of, size_t count) {
    return (ead_term){.name = of->min, .number = (uint32_t)count, .kind = EAD_AT_LEAST};
}

static void fail_range(negation *n, const count_keywords *of, size_t min, size_t max) {
    if (min > 0)
        add_term(n, of->types, (ead_term){.name = of->max, .number = (uint32_t)min - 1, .kind = EAD_AT_MOST});
    if (max < EAD_UNBOUNDED)
        add_term(n, of->types, at_least(of, max + 1));
}

static void fail_counts(negation *n, ead_term term, const count_keywords *of) {
    uint32_t min = 0, max = EAD_UNBOUNDED;
    ead_terms_counts(n->c, &(ead_terms){.data = &term, .count = 1}, of->min, of->max, &min, &max);
    fail_range(n, of, min, max);
}

static void add_bound(negation *n, const char *keyword, json_t *value) {
    if (json_is_number(value))
        add_term(n, EAD_T_NUMBER, (ead_term){.what = value, .name = keyword, .kind = EAD_KEYWORD});
}

static void fail_number(negation *n, ead_term term) {
    static const char *const closed[] = {"minimum", "maximum"};
    static const char *const open[] = {"exclusiveMinimum", "exclusiveMaximum"};
    for (size_t end = 0; end < 2; end++) {
        json_t *exclusive = ead_keyword(n->c, term, open[end]);
        add_bound(n, (json_is_true(exclusive) ? closed : open)[1 - end],
                  ead_keyword(n->c, term, closed[end]));
        add_bound(n, closed[1 - end], exclusive);
    }
    const ead_term multiple = {.what = ead_keyword(n->c, term, "multipleOf"), .kind = EAD_NO_MULTIPLE};
    if (multiple.what) {
        add_term(n, EAD_T_INTEGER, multiple);
        add_term(n, EAD_T_FRACTION, multiple);
    }
}

/* The entry of `complements` for a part of the schema, or for an automaton. */
static ead_entry *complement_of(ead_schemas *c, const void *what) {
    const uint32_t number =
        ead_intern(c->work, &c->complements, &(uintptr_t){(uintptr_t)what}, sizeof(uintptr_t));
    return &c->complements.entries.data[number];
}

static void add_strings_outside(negation *n, const ead_dfa *dfa) {
    ead_entry *entry = complement_of(n->c, dfa);
    if (!entry->value)
        entry->value = ead_dfa_subtract(n->c->work, n->c->everything, dfa);
    if (((const ead_dfa *)entry->value)->n_states)
        add_term(n, EAD_T_STRING, (ead_term){.what = entry->value, .kind = EAD_IN_DFA});
}

static void fail_string(negation *n, ead_term term) {
    ead_schemas *c = n->c;
    fail_counts(n, term, &lengths);
    const json_t *pattern = ead_keyword(c, term, "pattern");
    const ead_pattern_use use = n->narrow ? EAD_MIGHT_MATCH_WITHIN : EAD_MATCHES_WITHIN;
    if (pattern)
        add_strings_outside(n, ead_schemas_pattern(c, ead_json_str(pattern), use));
    ead_term format = {.what = ead_keyword(c, term, "format"), .name = "format", .kind = EAD_KEYWORD};
    if (format.what) {
        ead_form strings = {0};
        ead_add_types(c, &strings, &(ead_terms){.data = &format, .count = 1}, EAD_T_STRING);
        add_strings_outside(n, strings.shapes.data[0]->dfa);
        fail_range(n, &lengths, 0, strings.shapes.data[0]->max);
        ead_work_free(c->work, strings.shapes.data);
    }
}

/* ---- Containers ---- */

static void fail_item(negation *n, size_t index, ead_term_kind inner, json_t *what) {
    const ead_term item = {
        .what = what, .number = (uint32_t)index, .kind = EAD_OF_ITEM, .inner = (uint8_t)inner};
    add_way(n, EAD_T_ARRAY, at_least(&items, index + 1), item);
}

static void fail_property(negation *n, const char *key, ead_term_kind inner, json_t *what) {
    const ead_str name = ead_str_of(key);
    add_way(n, EAD_T_OBJECT, ead_need_of(name, EAD_IN_TEST), ead_test_of_property(name, inner, what));
}

static void fail_array(negation *n, ead_term term) {
    fail_counts(n, term, &items);
    json_t *prefix;
    const char *rest = ead_rest_keyword(n->c, term, &prefix);
    const size_t first = json_array_size(prefix);
    for (size_t i = 0; i < first; i++)
        if (!allows_all(json_array_get(prefix, i)))
            fail_item(n, i, EAD_NOT, json_array_get(prefix, i));
    const json_t *others = ead_keyword(n->c, term, rest);
    const ead_term some = {
        .what = term.what, .name = rest, .number = (uint32_t)first, .kind = EAD_SOME_ITEM, .inner = EAD_NOT};
    if (!allows_all(others))
        add_way(n, EAD_T_ARRAY, at_least(&items, first + 1), json_is_false(others) ? (ead_term){0} : some);
    if (json_is_true(ead_keyword(n->c, term, "uniqueItems")))
        add_way(n, EAD_T_ARRAY, at_least(&items, 2),
                (ead_term){.what = term.what, .name = "uniqueItems", .kind = EAD_BEYOND});
}

static void fail_object(negation *n, ead_term term) {
    ead_schemas *c = n->c;
    fail_counts(n, term, &properties);
    const json_t *required = ead_keyword(c, term, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        add_term(n, EAD_T_OBJECT, ead_lack_of(ead_json_str(json_array_get(required, i))));
    json_t *map = ead_keyword(c, term, "properties"), *schema;
    const char *key;
    json_object_foreach (map, key, schema) {
        if (json_is_true(ead_keyword_of(c, schema, "required")))
            add_term(n, EAD_T_OBJECT, ead_lack_of(ead_str_of(key)));
        if (!allows_all(schema))
            fail_property(n, key, EAD_NOT, schema);
    }
    ead_term some = {.what = term.what, .kind = EAD_SOME_KEY, .inner = EAD_NOT};
    if (!allows_all(ead_keyword(c, term, "additionalProperties")))
        add_term(n, EAD_T_OBJECT, some);
    map = ead_keyword(c, term, "patternProperties");
    json_object_foreach (map, some.name, schema) {
        if (!allows_all(schema))
            add_term(n, EAD_T_OBJECT, some);
    }
    if (!allows_all(ead_keyword(c, term, "propertyNames")))
        add_way(n, EAD_T_OBJECT, at_least(&properties, 1),
                (ead_term){.what = term.what, .name = "propertyNames", .kind = EAD_BEYOND});
}

static void fail_keywords(negation *n, ead_term term) {
    const json_t *type = ead_keyword(n->c, term, "type");
    const unsigned all = n->types, named = type ? ead_types_named(n->c, type) : EAD_T_ANY;
    add_types(n, ~named);
    n->types &= named;
    if (n->types & EAD_T_NUMBER)
        fail_number(n, term);
    if (n->types & EAD_T_STRING)
        fail_string(n, term);
    if (n->types & EAD_T_ARRAY)
        fail_array(n, term);
    if (n->types & EAD_T_OBJECT)
        fail_object(n, term);
    n->types = all;
}

/* ---- Listed values ---- */

static unsigned kind_of(const json_t *value) {
    return json_is_number(value) ? EAD_T_NUMBER : ead_type_of(value);
}

static void fail_strings(negation *n, ead_term list) {
    ead_entry *entry = complement_of(n->c, list.what);
    if (!entry->value) {
        EAD_LIST(ead_str) strings = {0};
        const json_t *value;
        for (size_t i = 0; (value = ead_term_value(list, i)); i++)
            if (json_is_string(value))
                EAD_PUSH(n->c->work, strings, ead_json_str(value));
        entry->value = ead_dfa_of_strings(n->c->work, strings.data, strings.count);
        ead_work_free(n->c->work, strings.data);
    }
    add_strings_outside(n, entry->value);
}

static void fail_const(negation *n, json_t *value) {
    add_types(n, ~kind_of(value));
    if (json_is_boolean(value))
        add_term(n, EAD_T_BOOLEAN, (ead_term){.what = json_boolean(json_is_false(value)), .kind = EAD_CONST});
    if (json_is_string(value) && n->types & EAD_T_STRING)
        fail_strings(n, (ead_term){.what = value, .kind = EAD_CONST});
    add_bound(n, "exclusiveMaximum", value);
    add_bound(n, "exclusiveMinimum", value);
    if (json_is_array(value))
        fail_range(n, &items, json_array_size(value), json_array_size(value));
    if (json_is_object(value))
        fail_range(n, &properties, 0, json_object_size(value));
    const char *key;
    size_t index;
    json_t *part;
    json_array_foreach (value, index, part) {
        fail_item(n, index, EAD_UNLIKE, part);
    }
    json_object_foreach (value, key, part) {
        add_term(n, EAD_T_OBJECT, ead_lack_of(ead_str_of(key)));
        fail_property(n, key, EAD_UNLIKE, part);
    }
}

static void fail_enum(negation *n, ead_term list) {
    unsigned listed = 0;
    json_t *value;
    for (size_t i = 0; (value = ead_term_value(list, i)); i++)
        listed |= kind_of(value);
    add_types(n, ~listed);
    if (listed & n->types & EAD_T_STRING)
        fail_strings(n, list);
    const unsigned others = listed & ~(unsigned)(EAD_T_STRING | EAD_T_NULL);
    ead_terms *way = others & n->types ? ead_choices_add(n->c, &n->ways, others) : NULL;
    for (size_t i = 0; way && (value = ead_term_value(list, i)); i++)
        if (kind_of(value) & others)
            ead_terms_add(n->c, way, (ead_term){.what = value, .kind = EAD_UNLIKE, .role = EAD_IN_TEST});
}

/* ---- Schemas of schemas ---- */

static void fail_branches(negation *n, ead_term term) {
    ead_schemas *c = n->c;
    const json_t *branches = json_object_get(term.what, ead_choice_origin(term).keyword);
    ead_terms *way = ead_choices_add(c, &n->ways, EAD_T_ANY);
    for (size_t i = 0; i < json_array_size(branches); i++)
        ead_terms_add(c, way, ead_negation_of(json_array_get(branches, i)));
    for (size_t i = 0; term.kind == EAD_ONE_OF && i < json_array_size(branches); i++) {
        for (size_t j = 0; j < i; j++) {
            way = ead_choices_add(c, &n->ways, EAD_T_ANY);
            ead_terms_add_schema(c, way, json_array_get(branches, i), EAD_IN_TEST);
            ead_terms_add_schema(c, way, json_array_get(branches, j), EAD_IN_TEST);
        }
    }
}

static void fail_condition(negation *n, json_t *schema) {
    ead_schemas *c = n->c;
    json_t *test = ead_keyword_of(c, schema, "if");
    json_t *then = ead_keyword_of(c, schema, "then"), *otherwise = ead_keyword_of(c, schema, "else");
    if (then) {
        ead_terms *way = ead_choices_add(c, &n->ways, EAD_T_ANY);
        ead_terms_add_schema(c, way, test, EAD_IN_TEST);
        ead_terms_add(c, way, ead_negation_of(then));
    }
    if (otherwise)
        add_way(n, EAD_T_ANY, ead_negation_of(test), ead_negation_of(otherwise));
}

static void fail_dependency(negation *n, ead_term term) {
    const ead_term has_key = ead_need_of(ead_term_key(term), EAD_IN_TEST);
    if (!json_is_array((json_t *)term.what))
        add_way(n, EAD_T_OBJECT, has_key, ead_negation_of(term.what));
    for (size_t i = 0; i < json_array_size(term.what); i++)
        add_way(n, EAD_T_OBJECT, has_key, ead_lack_of(ead_json_str(json_array_get(term.what, i))));
}

/* A negation's `number` says that its schema's `nullable` has been seen to. */
static void add_negated(ead_schemas *c, ead_terms *terms, ead_term negated) {
    (negated.number ? ead_terms_add_body : ead_terms_add_schema)(c, terms, negated.what, EAD_IN_TEST);
}

/* Takes each kind of term that reading a schema gives. What is not enforced might fail for any value. */
static void fail_term(negation *n, ead_term term) {
    switch (term.kind) {
    case EAD_KEYWORDS:
        fail_keywords(n, term);
        break;
    case EAD_TYPES:
    case EAD_INEXACT:
        add_types(n, EAD_T_ANY);
        break;
    case EAD_ENUM:
    case EAD_CONST:
        add_term(n, EAD_T_ANY, ead_unlike(term));
        break;
    case EAD_ANY_OF:
    case EAD_ONE_OF:
        fail_branches(n, term);
        break;
    case EAD_NULLABLE:
        add_term(n, EAD_T_ANY & ~(unsigned)EAD_T_NULL,
                 (ead_term){.what = term.what, .number = 1, .kind = EAD_NOT});
        break;
    case EAD_NOT:
        add_negated(n->c, ead_choices_add(n->c, &n->ways, EAD_T_ANY), term);
        break;
    case EAD_IF:
        fail_condition(n, term.what);
        break;
    case EAD_DEPENDS:
        fail_dependency(n, term);
        break;
    case EAD_SOME_ITEM:
        add_term(n, EAD_T_ARRAY,
                 (ead_term){.what = ead_sought_schema(n->c, term), .kind = EAD_OF_ITEMS, .inner = EAD_NOT});
        break;
    default:
        assert(term.kind == EAD_MENTIONS);
    }
}

/* Branches often share a definition, or copies of one. Where ids differ, copies need not mean the same. */
static bool holds_anyway(const negation *n, ead_term term) {
    for (size_t i = 0; i < n->terms->count && term.what; i++) {
        const ead_term other = n->terms->data[i];
        if (other.kind != term.kind || other.number != term.number || other.inner != term.inner ||
            (term.name && strcmp(other.name, term.name) != 0))
            continue;
        if (other.what == term.what ||
            (!ead_has_inner_id(n->c) && ead_values_are_equal(n->c, other.what, term.what)))
            return true;
    }
    return false;
}

ead_choices ead_ways_to_fail(ead_schemas *c, const ead_terms *terms, ead_term negated, bool narrow) {
    negation n = {.c = c, .terms = terms, .types = ead_terms_types(c, terms), .narrow = narrow};
    if (negated.kind == EAD_UNLIKE) {
        if (negated.number)
            fail_enum(&n, ead_list_of(negated));
        else
            fail_const(&n, negated.what);
        return n.ways;
    }
    ead_terms parts = {0};
    add_negated(c, &parts, negated);
    const size_t inexact = ead_terms_find(&parts, EAD_INEXACT, EAD_INEXACT);
    const bool is_unknown = inexact < parts.count && !holds_anyway(&n, parts.data[inexact]);
    for (size_t i = 0; i < parts.count; i++)
        if (is_unknown ? i == inexact : !holds_anyway(&n, parts.data[i]))
            fail_term(&n, parts.data[i]);
    ead_work_free(c->work, parts.data);
    return n.ways;
}

/* ---- Numbers that no keywords describe ---- */

/* The numerals that are no integer even when they are read as a double: the first 15 digits show a fraction.
 */
static ead_dfa *fractions(ead_schemas *c, bool with_exponents) {
    enum { DIGITS = 15 };
    char pattern[1024];
    int size = snprintf(pattern, sizeof pattern, "-?(0\\.0{0,300}[1-8][0-9]*|0\\.0{1,300}9[0-9]*");
    for (int whole = 1; whole < DIGITS; whole++)
        size += snprintf(pattern + size, sizeof pattern - (size_t)size,
                         "|[0-9]{%d}\\.(?!0{%d}|9{%d})0*[1-9][0-9]*", whole, DIGITS - whole, DIGITS - whole);
    snprintf(pattern + size, sizeof pattern - (size_t)size, "%s)",
             with_exponents ? "|(?!9\\.9{14})[1-9](\\.[0-9]+)?[eE]-0*([1-9][0-9]?|[12][0-9][0-9])" : "");
    return ead_schemas_pattern(c, ead_str_of(pattern), EAD_MATCHES_WHOLE);
}

ead_dfa *ead_negated_numerals(ead_schemas *c, const ead_terms *terms, unsigned types, ead_dfa *numerals) {
    const bool has_no_multiple = ead_terms_find(terms, EAD_NO_MULTIPLE, EAD_NO_MULTIPLE) < terms->count;
    if (!(types & EAD_T_INTEGER))
        numerals = ead_dfa_intersect(c->work, numerals, fractions(c, !has_no_multiple));
    for (size_t i = 0; i < terms->count; i++) {
        if (terms->data[i].kind != EAD_NO_MULTIPLE)
            continue;
        ead_term multiple = {.what = terms->data[i].what, .name = "multipleOf", .kind = EAD_KEYWORD};
        const ead_shape *multiples = ead_number_shape(c, &(ead_terms){.data = &multiple, .count = 1}, types);
        numerals = ead_dfa_subtract(c->work, numerals, multiples->dfa);
    }
    return numerals;
}
