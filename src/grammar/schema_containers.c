/* The shapes of arrays and objects. */
#include "base/json.h"
#include "grammar/schema.h"

static void hold_to_size(ead_shape *s, size_t size) {
    s->min = (uint32_t)ead_max(s->min, size);
    s->max = (uint32_t)ead_min(s->max, size);
}

ead_shape *ead_array_shape(ead_schemas *c, const ead_terms *terms, json_t *value) {
    ead_shape *s = ead_shape_create(c->work, EAD_ARRAY);
    ead_terms_counts(c, terms, "minItems", "maxItems", &s->min, &s->max);
    size_t ordered = json_array_size(value);
    if (value)
        hold_to_size(s, ordered);
    for (size_t i = 0; i < terms->count; i++) {
        if (s->max > 1 && json_is_true(ead_keyword(c, terms->data[i], "uniqueItems")))
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                          "this keyword cannot be enforced; ask for a list instead of a set, and drop "
                          "repeats afterwards");
        ordered = ead_max(ordered, json_array_size(ead_keyword(c, terms->data[i], "prefixItems")));
        ordered = ead_max(ordered, json_array_size(ead_keyword(c, terms->data[i], "items")));
    }
    s->n_ordered = (uint32_t)ead_min(ordered, s->max);
    for (size_t i = 0; i <= ordered && i < s->max; i++) {
        ead_terms inner = ead_terms_of_item(c, terms, i);
        if (value)
            ead_terms_add(c, &inner, EAD_CONST, json_array_get(value, i));
        EAD_PUSH(c->work, s->members, (ead_member){.value = ead_form_of(c, &inner), .required = i < s->min});
    }
    return s;
}

/* ---- Objects ---- */

static ead_terms name_terms(ead_schemas *c, const ead_terms *terms) {
    ead_terms inner = {0};
    for (size_t i = 0; i < terms->count; i++)
        ead_terms_add_schema(c, &inner, ead_keyword(c, terms->data[i], "propertyNames"));
    return inner;
}

static void add_member(ead_schemas *c, ead_shape *s, const ead_terms *terms, ead_dfa *keys, ead_terms *inner,
                       bool required) {
    ead_terms key = name_terms(c, terms);
    ead_terms_add(c, &key, EAD_IN_DFA, keys);
    ead_member member = {.key = ead_form_of(c, &key), .required = required};
    member.value = ead_form_of(c, inner);
    EAD_PUSH(c->work, s->members, member);
}

static ead_dfa *only(ead_schemas *c, ead_str name) {
    const uint32_t number = ead_intern(c->work, &c->keys, name.data, name.size);
    if (!c->keys.entries.data[number].value)
        c->keys.entries.data[number].value = ead_dfa_of_strings(c->work, &name, 1);
    return c->keys.entries.data[number].value;
}

static void add_keys_of(ead_schemas *c, json_t *object, ead_interner *names) {
    const char *key;
    json_t *unused;
    json_object_foreach (object, key, unused) {
        ead_intern(c->work, names, key, strlen(key));
    }
}

/* Where propertyNames lists the keys, they count as declared, so that none comes twice. */
static void add_listed_keys(ead_schemas *c, const ead_terms *terms, ead_interner *names) {
    ead_terms key = name_terms(c, terms);
    const size_t at = ead_terms_find(&key, EAD_ENUM, EAD_CONST);
    const json_t *name;
    for (size_t i = 0; at < key.count && (name = ead_term_value(key.data[at], i)); i++)
        if (json_is_string(name))
            ead_intern(c->work, names, json_string_value(name), json_string_length(name));
    ead_work_free(c->work, key.data);
}

/* The undeclared keys that match this one of the patternProperties, or with NULL none, and no other. */
static void add_undeclared(ead_schemas *c, ead_shape *s, const ead_terms *terms, ead_dfa *keys,
                           const char *chosen) {
    ead_terms inner = {0};
    for (size_t i = 0; i < terms->count; i++) {
        json_t *patterns = ead_keyword(c, terms->data[i], "patternProperties"), *schema, *applies = NULL;
        const char *pattern;
        json_object_foreach (patterns, pattern, schema) {
            ead_schemas_point(c, patterns, pattern);
            const bool matches = chosen && strcmp(pattern, chosen) == 0;
            const ead_dfa *dfa = ead_schemas_pattern(c, ead_str_of(pattern),
                                                     matches ? EAD_MATCHES_WITHIN : EAD_MIGHT_MATCH_WITHIN);
            keys = (matches ? ead_dfa_intersect : ead_dfa_subtract)(c->work, keys, dfa);
            applies = matches ? schema : applies;
        }
        ead_terms_add_schema(c, &inner,
                             applies ? applies : ead_keyword(c, terms->data[i], "additionalProperties"));
    }
    add_member(c, s, terms, keys, &inner, false);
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

static void add_unordered(ead_schemas *c, ead_shape *s, const ead_terms *terms, const ead_interner *names) {
    ead_interner patterns = {0};
    bool declares = false, invites = false, forbids = false;
    for (size_t i = 0; i < terms->count; i++) {
        json_t *matched = ead_keyword(c, terms->data[i], "patternProperties"), *unused;
        const json_t *additional = ead_keyword(c, terms->data[i], "additionalProperties");
        const char *pattern;
        json_object_foreach (matched, pattern, unused) {
            ead_intern(c->work, &patterns, pattern, strlen(pattern) + 1);
        }
        declares |= json_object_size(matched) || ead_keyword(c, terms->data[i], "properties");
        invites |= additional != NULL;
        forbids |= json_is_false(additional);
    }
    const bool open = !forbids && (invites || !declares);
    if (patterns.entries.count + open > EAD_MOST_PATTERNS) {
        for (size_t i = 0; i < terms->count; i++)
            ead_keyword(c, terms->data[i], "patternProperties"); /* for the path */
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "one key has more than %d patterns", EAD_MOST_PATTERNS);
    }
    ead_dfa *keys = open || patterns.entries.count ? all_but(c, names) : NULL;
    for (size_t i = 0; i < patterns.entries.count; i++)
        add_undeclared(c, s, terms, keys, patterns.entries.data[i].key);
    if (open)
        add_undeclared(c, s, terms, keys, NULL);
    ead_interner_free(c->work, &patterns);
    if (keys && s->min > s->n_ordered + 1 && s->min <= s->max) {
        ead_terms_counts(c, terms, "minProperties", "minProperties", &(uint32_t){0}, &(uint32_t){0});
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "cannot be enforced where it needs two undeclared keys, which might be the same");
    }
}

ead_shape *ead_object_shape(ead_schemas *c, const ead_terms *terms, json_t *value) {
    ead_shape *s = ead_shape_create(c->work, EAD_OBJECT);
    ead_terms_counts(c, terms, "minProperties", "maxProperties", &s->min, &s->max);
    ead_interner names = {0}, required = {0};
    add_keys_of(c, value, &names);
    add_keys_of(c, value, &required);
    if (value) {
        hold_to_size(s, json_object_size(value));
    } else {
        for (size_t i = 0; i < terms->count; i++)
            add_keys_of(c, ead_keyword(c, terms->data[i], "properties"), &names);
        add_listed_keys(c, terms, &names);
    }
    ead_terms_required(c, terms, &names);
    ead_terms_required(c, terms, &required);

    const size_t n_required = required.entries.count;
    s->n_ordered = (uint32_t)names.entries.count;
    for (size_t i = 0; i < s->n_ordered; i++) {
        const ead_str name = ead_name_at(&names, i);
        ead_terms inner = ead_terms_of_property(c, terms, name, true);
        json_t *part = json_object_getn(value, name.data, name.size);
        if (value)
            ead_terms_add(c, &inner, part ? EAD_CONST : EAD_NOTHING, part);
        add_member(c, s, terms, only(c, name), &inner,
                   ead_intern(c->work, &required, name.data, name.size) < n_required);
    }
    if (!value)
        add_unordered(c, s, terms, &names);
    ead_interner_free(c->work, &names);
    ead_interner_free(c->work, &required);
    return s;
}
