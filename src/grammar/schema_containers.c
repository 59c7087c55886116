/* The shapes of arrays and objects. */
#include "base/json.h"
#include "grammar/schema.h"

static void hold_to_size(ead_shape *s, size_t size) {
    s->min = (uint32_t)ead_max(s->min, size);
    s->max = (uint32_t)ead_min(s->max, size);
}

/* The term for a part of a listed value, which declares its keys unless only tests list it. */
static ead_term listed_part(const ead_terms *terms, json_t *part) {
    ead_term term = {.what = part, .kind = EAD_CONST, .role = EAD_IN_TEST};
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role != EAD_IN_TEST && ead_term_value(terms->data[i], 0))
            term.role = EAD_ALWAYS;
    return term;
}

/* Returns the bit of a new demand. */
static uint32_t add_demand(ead_schemas *c, ead_shape *s, ead_term term) {
    const ead_origin origin = ead_sought_origin(term);
    ead_schemas_point(c, origin.json, origin.keyword);
    const uint32_t demand = s->demands + 1;
    if (demand >> EAD_MOST_DEMANDS)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "more than %d different members are sought in one value",
                      EAD_MOST_DEMANDS);
    s->demands |= demand;
    return demand;
}

/* Frees `inner`, which is what holds of the member anyway. */
static void add_witness(ead_schemas *c, ead_shape *s, ead_term term, uint32_t demand, const ead_form *key,
                        ead_terms *inner) {
    ead_terms_add_inner(c, inner, term);
    const ead_witness witness = {
        .key = key, .value = ead_form_of(c, inner), .demand = demand, .origin = ead_sought_origin(term)};
    EAD_PUSH(c->work, s->witnesses, witness);
}

/* ---- Arrays ---- */

static bool has_repeats(ead_schemas *c, const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++)
        for (size_t j = 0; j < i; j++)
            if (ead_values_are_equal(c, json_array_get(array, i), json_array_get(array, j)))
                return true;
    return false;
}

ead_shape *ead_array_shape(ead_schemas *c, const ead_terms *terms, json_t *value) {
    ead_shape *s = ead_shape_create(c->work, EAD_ARRAY);
    ead_terms_counts(c, terms, "minItems", "maxItems", &s->min, &s->max);
    if (value)
        hold_to_size(s, json_array_size(value));
    for (size_t i = 0; i < terms->count; i++) {
        if (s->max > 1 && json_is_true(ead_keyword(c, terms->data[i], "uniqueItems"))) {
            s->origin = (ead_origin){terms->data[i].what, "uniqueItems"};
            s->unique = !value;
            if (has_repeats(c, value))
                hold_to_size(s, 0);
        }
    }
    const size_t positions = ead_terms_positions(c, terms);
    s->n_declared = (uint32_t)ead_min(positions, s->max);
    for (size_t i = 0; i <= positions && i < s->max; i++) {
        ead_terms inner = ead_terms_of_item(c, terms, i);
        if (value)
            ead_terms_add(c, &inner, listed_part(terms, json_array_get(value, i)));
        EAD_PUSH(c->work, s->members, (ead_member){.value = ead_form_of(c, &inner), .required = i < s->min});
    }
    for (size_t i = 0; i < terms->count; i++) {
        if (terms->data[i].kind != EAD_ITEM_WITNESS)
            continue;
        const uint32_t demand = add_demand(c, s, terms->data[i]);
        if (s->max <= positions)
            continue;
        if (demand > 1 && s->max != EAD_UNBOUNDED)
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                          "cannot be enforced where maxItems limits an array in which two items are sought");
        ead_terms inner = ead_terms_of_item(c, terms, positions);
        add_witness(c, s, terms->data[i], demand, NULL, &inner);
    }
    return s;
}

/* ---- Objects ---- */

/* An object whose shape is being made. */
typedef struct {
    ead_schemas *c;
    const ead_terms *terms;
    json_t *value; /* the one that is allowed, or NULL */
    ead_shape *shape;
    ead_keys keys;
    ead_interner required;
    size_t n_ordering; /* the first so many required keys keep the schema's order */
    size_t n_required;
    ead_interner patterns; /* each with its NUL, and with the map that has it as its value */
} object;

/* What all members of one name share. */
typedef struct {
    ead_dfa *dfa;
    size_t stamp;
} declared_key;

static ead_form *key_form(const object *o, ead_dfa *keys) {
    ead_terms key = {0};
    for (size_t i = 0; i < o->terms->count; i++)
        ead_terms_add_schema(o->c, &key, ead_keyword(o->c, o->terms->data[i], "propertyNames"), EAD_ALWAYS);
    ead_terms_add(o->c, &key, (ead_term){.what = keys, .kind = EAD_IN_DFA});
    return ead_form_of(o->c, &key);
}

static declared_key *key_named(ead_schemas *c, ead_str name) {
    const uint32_t number = ead_intern(c->work, &c->keys, name.data, name.size);
    declared_key *key = c->keys.entries.data[number].value;
    if (!key) {
        EAD_NEW(c->work, key, 1);
        key->dfa = ead_dfa_of_strings(c->work, &name, 1);
        key->stamp = ++c->work->n_marks;
        c->keys.entries.data[number].value = key;
    }
    return key;
}

/* The required keys of a format keep the order of its `properties`. A key that is only required in some
 * cases, by a branch that does not declare it, is as free as an optional one. */
static void find_required(object *o) {
    ead_schemas *c = o->c;
    for (size_t i = 0; i < o->terms->count && !c->use.is_arguments && !o->value; i++) {
        const ead_term term = o->terms->data[i];
        ead_interner names = {0};
        if (term.role != EAD_IN_TEST)
            ead_term_required(c, term, &names);
        for (size_t j = 0; j < names.entries.count; j++) {
            const ead_str name = ead_name_at(&names, j);
            bool is_ordered = false;
            for (size_t k = 0; k < o->terms->count; k++)
                is_ordered |=
                    (k == i || (term.role == EAD_ALWAYS && o->terms->data[k].role != EAD_IN_TEST)) &&
                    json_object_getn(ead_keyword(c, o->terms->data[k], "properties"), name.data, name.size);
            if (is_ordered)
                ead_intern(c->work, &o->required, name.data, name.size);
        }
        ead_interner_free(c->work, &names);
    }
    o->n_ordering = o->required.entries.count;
    const char *key;
    json_t *unused;
    json_object_foreach (o->value, key, unused) {
        ead_intern(c->work, &o->required, key, strlen(key));
    }
    ead_terms_required(c, o->terms, &o->required);
    o->n_required = o->required.entries.count;
}

typedef enum { IN_ORDER, REQUIRED, OPTIONAL } standing;

static standing standing_of(object *o, ead_str name) {
    const uint32_t number = ead_intern(o->c->work, &o->required, name.data, name.size);
    return number < o->n_ordering ? IN_ORDER : number < o->n_required ? REQUIRED : OPTIONAL;
}

static void add_declared(object *o, ead_str name, standing place) {
    ead_schemas *c = o->c;
    json_t *part = json_object_getn(o->value, name.data, name.size);
    const bool stays_out = (o->value && !part) || ead_key_stays_out(c, o->terms, &o->keys, name);
    if (stays_out && place == OPTIONAL)
        return;
    ead_terms inner = ead_terms_of_property(c, o->terms, name, true);
    if (stays_out)
        ead_terms_add(c, &inner, (ead_term){.kind = EAD_TYPES});
    else if (part)
        ead_terms_add(c, &inner, listed_part(o->terms, part));
    declared_key *key = key_named(c, name);
    ead_member member = {
        .key = key_form(o, key->dfa),
        .stamp = o->shape->as_grammar_1 ? 0 : key->stamp,
        .required = place != OPTIONAL,
        .in_order = place == IN_ORDER && o->shape->members.count > 0,
        .n_keys = 1,
    };
    member.value = ead_form_of(c, &inner);
    EAD_PUSH(c->work, o->shape->members, member);
}

static void add_all_declared(object *o) {
    const size_t count = o->keys.names.entries.count;
    if (o->shape->as_grammar_1) {
        const ead_interner *names = o->value ? &o->required : &o->keys.names;
        for (size_t i = 0; i < names->entries.count; i++)
            add_declared(o, ead_name_at(names, i), standing_of(o, ead_name_at(names, i)));
        return;
    }
    for (standing place = IN_ORDER; place <= OPTIONAL; place++)
        for (size_t i = 0; i < count; i++)
            if (standing_of(o, ead_name_at(&o->keys.names, i)) == place)
                add_declared(o, ead_name_at(&o->keys.names, i), place);
}

/* ---- Undeclared keys. They fall into classes by the patterns that they match, which have a bit each. ----
 */

typedef uint64_t pattern_set;

static bool has_pattern(object *o, pattern_set matched, const char *pattern) {
    return matched >> ead_intern(o->c->work, &o->patterns, pattern, strlen(pattern) + 1) & 1;
}

/* Adds the schemas that a map of patterns has for the class, unless `inner` is NULL. Returns whether it has
 * any.
 */
static bool add_matched(object *o, json_t *patterns, pattern_set matched, ead_terms *inner, ead_role role) {
    const char *pattern;
    json_t *schema;
    bool any = false;
    json_object_foreach (patterns, pattern, schema) {
        if (!has_pattern(o, matched, pattern))
            continue;
        any = true;
        if (inner)
            ead_terms_add_schema(o->c, inner, schema, role);
    }
    return any;
}

/* Sets *is_declared if a pattern outside any test matches. */
static ead_terms terms_of_class(object *o, pattern_set matched, bool *is_declared) {
    ead_terms inner = {0};
    for (size_t i = 0; i < o->terms->count; i++) {
        const ead_term term = o->terms->data[i];
        const ead_role role = term.role == EAD_IN_TEST ? EAD_IN_TEST : EAD_ALWAYS;
        if (add_matched(o, ead_keyword(o->c, term, "patternProperties"), matched, &inner, role))
            *is_declared |= role != EAD_IN_TEST;
        else
            ead_terms_add_schema(o->c, &inner, ead_keyword(o->c, term, "additionalProperties"), role);
    }
    return inner;
}

static void add_witnesses(object *o, pattern_set matched, const ead_form *key) {
    uint32_t demand = 1;
    for (size_t i = 0; i < o->terms->count; i++) {
        const ead_term term = o->terms->data[i];
        if (term.kind != EAD_KEY_WITNESS)
            continue;
        json_t *patterns = ead_keyword_of(o->c, term.what, "patternProperties");
        if (term.name ? has_pattern(o, matched, term.name)
                      : !add_matched(o, patterns, matched, NULL, EAD_IN_TEST)) {
            ead_terms inner = terms_of_class(o, matched, &(bool){false});
            add_witness(o->c, o->shape, term, demand, key, &inner);
        }
        demand *= 2;
    }
}

static _Noreturn void refuse_patterns(const object *o) {
    for (size_t i = 0; i < o->terms->count; i++)
        ead_keyword(o->c, o->terms->data[i], "patternProperties"); /* for the path */
    ead_work_fail(o->c->work, EAD_ERR_UNSUPPORTED, "one key has more than %d patterns, or sets of them",
                  EAD_MOST_PATTERNS);
}

static ead_dfa *all_but(ead_schemas *c, const ead_interner *names) {
    if (names->entries.count == 0)
        return c->everything;
    ead_str *declared;
    EAD_NEW(c->work, declared, names->entries.count);
    for (size_t i = 0; i < names->entries.count; i++)
        declared[i] = ead_name_at(names, i);
    const ead_dfa *dfa = ead_dfa_of_strings(c->work, declared, names->entries.count);
    ead_work_free(c->work, declared);
    return ead_dfa_subtract(c->work, c->everything, dfa);
}

static const ead_dfa *key_pattern(const object *o, size_t index, ead_pattern_use use) {
    const ead_entry pattern = o->patterns.entries.data[index];
    ead_schemas_point(o->c, pattern.value,
                      json_object_iter_key(json_object_iter_at(pattern.value, pattern.key)));
    return ead_schemas_pattern(o->c, ead_str_of(pattern.key), use);
}

/* Splits the keys by each pattern from `next` on. NULL stands for all that are undeclared. */
static void add_classes(object *o, ead_dfa *keys, pattern_set matched, size_t next) {
    ead_schemas *c = o->c;
    if (keys && keys->n_states == 0)
        return;
    const bool is_last = next == o->patterns.entries.count;
    bool is_allowed = o->keys.is_open;
    ead_terms inner = terms_of_class(o, matched, &is_allowed);
    is_allowed &= ead_terms_types(c, &inner) != 0;
    if (!keys && (is_allowed || !is_last))
        keys = all_but(c, &o->keys.names);
    if (is_last && is_allowed) {
        if (o->shape->members.count - o->shape->n_declared == EAD_MOST_PATTERNS)
            refuse_patterns(o);
        ead_member member = {.key = key_form(o, keys), .n_keys = 1};
        member.value = ead_form_of(c, &inner);
        EAD_PUSH(c->work, o->shape->members, member);
        add_witnesses(o, matched, member.key);
        return;
    }
    ead_work_free(c->work, inner.data);
    if (is_last)
        return;
    if (!matched || !o->shape->as_grammar_1)
        add_classes(o, ead_dfa_intersect(c->work, keys, key_pattern(o, next, EAD_MATCHES_WITHIN)),
                    matched | (pattern_set)1 << next, next + 1);
    add_classes(o, ead_dfa_subtract(c->work, keys, key_pattern(o, next, EAD_MIGHT_MATCH_WITHIN)), matched,
                next + 1);
}

static void add_undeclared(object *o) {
    ead_schemas *c = o->c;
    for (size_t i = 0; i < o->terms->count; i++) {
        ead_term term = o->terms->data[i];
        if (term.kind == EAD_KEY_WITNESS)
            term.kind = EAD_KEYWORDS;
        json_t *patterns = ead_keyword(c, term, "patternProperties"), *unused;
        const char *pattern;
        json_object_foreach (patterns, pattern, unused) {
            const uint32_t number = ead_intern(c->work, &o->patterns, pattern, strlen(pattern) + 1);
            o->patterns.entries.data[number].value = patterns;
        }
    }
    if (o->patterns.entries.count > 8 * sizeof(pattern_set))
        refuse_patterns(o);
    add_classes(o, NULL, 0, 0);
}

ead_shape *ead_object_shape(ead_schemas *c, const ead_terms *terms, json_t *value) {
    ead_shape *s = ead_shape_create(c->work, EAD_OBJECT);
    s->as_grammar_1 = c->grammar == 1;
    ead_terms_counts(c, terms, "minProperties", "maxProperties", &s->min, &s->max);
    if (value)
        hold_to_size(s, json_object_size(value));
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].kind == EAD_KEY_WITNESS)
            add_demand(c, s, terms->data[i]);
    object o = {.c = c, .terms = terms, .value = value, .shape = s, .keys = ead_terms_keys(c, terms)};
    find_required(&o);
    add_all_declared(&o);
    s->n_declared = (uint32_t)s->members.count;
    if (!value)
        add_undeclared(&o);
    ead_interner_free(c->work, &o.keys.names);
    ead_interner_free(c->work, &o.required);
    ead_interner_free(c->work, &o.patterns);
    return s;
}
