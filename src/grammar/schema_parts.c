/* What a list of terms says of the items of an array and of the properties of an object. */
#include "base/json.h"
#include "grammar/schema.h"

/* A part is tested if its container is. That its container is in a branch says nothing of its own keys. */
static ead_role role_within(ead_term outer) {
    return outer.role == EAD_IN_TEST ? EAD_IN_TEST : EAD_ALWAYS;
}

ead_origin ead_sought_origin(ead_term term) {
    const bool is_for_key = term.kind == EAD_SOME_KEY || term.kind == EAD_KEY_WITNESS;
    return (ead_origin){term.what, !is_for_key ? term.name
                                   : term.name ? "patternProperties"
                                               : "additionalProperties"};
}

json_t *ead_sought_schema(ead_schemas *c, ead_term term) {
    json_t *value = ead_keyword_of(c, term.what, ead_sought_origin(term).keyword);
    const bool has_pattern = (term.kind == EAD_SOME_KEY || term.kind == EAD_KEY_WITNESS) && term.name;
    return has_pattern ? json_object_get(value, term.name) : value;
}

/* A tag's test is mostly a bare list of values, whose negation then needs no splitting. */
static ead_term negation_of_part(ead_schemas *c, json_t *schema) {
    ead_terms parts = {0};
    ead_terms_add_schema(c, &parts, schema, EAD_IN_TEST);
    const bool is_list = parts.count == 1 && ead_terms_find(&parts, EAD_ENUM, EAD_CONST) == 0;
    const ead_term negation = is_list ? ead_unlike(parts.data[0]) : ead_negation_of(schema);
    ead_work_free(c->work, parts.data);
    return negation;
}

void ead_terms_add_inner(ead_schemas *c, ead_terms *inner, ead_term outer) {
    const bool is_witness = outer.kind == EAD_ITEM_WITNESS || outer.kind == EAD_KEY_WITNESS;
    json_t *what = is_witness ? ead_sought_schema(c, outer) : outer.what;
    if (outer.inner == EAD_KEYWORDS)
        ead_terms_add_schema(c, inner, what, role_within(outer));
    else if (outer.inner == EAD_NOT)
        ead_terms_add(c, inner, negation_of_part(c, what));
    else
        ead_terms_add(c, inner, (ead_term){.what = what, .kind = outer.inner, .role = EAD_IN_TEST});
}

/* ---- Arrays ---- */

const char *ead_rest_keyword(ead_schemas *c, ead_term term, json_t **prefix) {
    *prefix = ead_keyword(c, term, "prefixItems");
    json_t *items = ead_keyword(c, term, "items");
    if (!json_is_array(items))
        return "items";
    if (*prefix)
        ead_work_fail(c->work, EAD_ERR_ARG, "must be one schema where there is prefixItems");
    *prefix = items; /* as drafts before 2020 write a tuple */
    return "additionalItems";
}

size_t ead_terms_positions(ead_schemas *c, const ead_terms *terms) {
    enum { FEW_ITEMS = 4 };
    size_t count = 0;
    bool seeks = false;
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        json_t *prefix;
        ead_rest_keyword(c, term, &prefix);
        count = ead_max(count, json_array_size(prefix));
        const json_t *listed;
        for (size_t j = 0; (listed = ead_term_value(term, j)); j++)
            count = ead_max(count, json_array_size(listed));
        const bool is_sought = term.kind == EAD_SOME_ITEM || term.kind == EAD_ITEM_WITNESS;
        if (is_sought || term.kind == EAD_OF_ITEM)
            count = ead_max(count, term.number + (term.kind == EAD_OF_ITEM));
        seeks |= is_sought;
    }
    uint32_t min = 0, max = EAD_UNBOUNDED;
    if (seeks) /* a short array needs no witnesses, which its maximum would limit to one */
        ead_terms_counts(c, terms, "minItems", "maxItems", &min, &max);
    return max <= FEW_ITEMS ? max : count;
}

ead_terms ead_terms_of_item(ead_schemas *c, const ead_terms *terms, size_t index) {
    ead_terms inner = {0};
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        json_t *prefix;
        json_t *rest = ead_keyword(c, term, ead_rest_keyword(c, term, &prefix));
        ead_terms_add_schema(c, &inner,
                             index < json_array_size(prefix) ? json_array_get(prefix, index) : rest,
                             role_within(term));
        if (term.kind == EAD_OF_ITEMS || (term.kind == EAD_OF_ITEM && term.number == index))
            ead_terms_add_inner(c, &inner, term);
    }
    return inner;
}

/* ---- One property ---- */

static bool matches(ead_schemas *c, json_t *patterns, const char *pattern, ead_str name, bool surely) {
    ead_schemas_point(c, patterns, pattern);
    ead_work_spend(c->work, 2 * name.size);
    const ead_pattern_use use = surely ? EAD_MATCHES_WITHIN : EAD_MIGHT_MATCH_WITHIN;
    return ead_dfa_has(ead_schemas_pattern(c, ead_str_of(pattern), use), name);
}

static bool matches_any(ead_schemas *c, json_t *patterns, ead_str name, bool surely) {
    const char *pattern;
    json_t *unused;
    json_object_foreach (patterns, pattern, unused) {
        if (matches(c, patterns, pattern, name, surely))
            return true;
    }
    return false;
}

ead_terms ead_terms_of_property(ead_schemas *c, const ead_terms *terms, ead_str name, bool narrow) {
    ead_terms inner = {0};
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        ead_work_spend(c->work, 1 + name.size / 4);
        if (term.kind == EAD_OF_PROPERTY && ead_str_equal(ead_term_key(term), name))
            ead_terms_add_inner(c, &inner, term);
        if (term.kind != EAD_KEYWORDS)
            continue;
        json_t *declared = json_object_getn(ead_keyword(c, term, "properties"), name.data, name.size);
        ead_terms_add_schema(c, &inner, declared, role_within(term));
        json_t *patterns = ead_keyword(c, term, "patternProperties"), *schema;
        const char *pattern;
        json_object_foreach (patterns, pattern, schema) {
            if (matches(c, patterns, pattern, name, !narrow))
                ead_terms_add_schema(c, &inner, schema, role_within(term));
        }
        if (!declared && !matches_any(c, patterns, name, narrow))
            ead_terms_add_schema(c, &inner, ead_keyword(c, term, "additionalProperties"), role_within(term));
    }
    return inner;
}

bool ead_term_seeks_key(ead_schemas *c, ead_term term, ead_str name) {
    json_t *patterns = ead_keyword_of(c, term.what, "patternProperties");
    if (term.name)
        return matches(c, patterns, term.name, name, true);
    return !json_object_getn(ead_keyword_of(c, term.what, "properties"), name.data, name.size) &&
           !matches_any(c, patterns, name, false);
}

/* ---- Keys ---- */

static void add_keys_of(ead_schemas *c, json_t *object, ead_interner *names) {
    const char *key;
    json_t *unused;
    json_object_foreach (object, key, unused) {
        ead_intern(c->work, names, key, strlen(key));
    }
}

static void add_name(ead_schemas *c, const json_t *name, ead_interner *names) {
    if (json_is_string(name))
        ead_intern(c->work, names, json_string_value(name), json_string_length(name));
}

void ead_term_required(ead_schemas *c, ead_term term, ead_interner *names) {
    if (term.kind == EAD_HAS_KEY)
        ead_intern(c->work, names, term.name, term.number);
    const json_t *listed = ead_keyword(c, term, "required");
    for (size_t i = 0; i < json_array_size(listed); i++)
        add_name(c, json_array_get(listed, i), names);
    json_t *properties = c->grammar > 1 ? ead_keyword(c, term, "properties") : NULL, *property;
    const char *key;
    json_object_foreach (properties, key, property) {
        if (json_is_true(ead_keyword_of(c, property, "required")))
            ead_intern(c->work, names, key, strlen(key));
    }
}

void ead_terms_required(ead_schemas *c, const ead_terms *terms, ead_interner *names) {
    for (size_t i = 0; i < terms->count; i++)
        ead_term_required(c, terms->data[i], names);
}

/* The keys that propertyNames lists count as declared. */
static void add_listed_names(ead_schemas *c, const ead_terms *terms, ead_interner *names) {
    ead_terms key = {0};
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role != EAD_IN_TEST)
            ead_terms_add_schema(c, &key, ead_keyword(c, terms->data[i], "propertyNames"), EAD_ALWAYS);
    const size_t at = ead_terms_find(&key, EAD_ENUM, EAD_CONST);
    const json_t *name;
    for (size_t i = 0; at < key.count && (name = ead_term_value(key.data[at], i)); i++)
        add_name(c, name, names);
    ead_work_free(c->work, key.data);
}

/* Adds every key that one term names. */
static void add_named_keys(ead_schemas *c, ead_term term, ead_interner *names) {
    if (term.kind == EAD_MENTIONS || term.kind == EAD_SOME_KEY || term.kind == EAD_KEY_WITNESS)
        term.kind = EAD_KEYWORDS;
    add_keys_of(c, ead_keyword(c, term, "properties"), names);
    ead_term_required(c, term, names);
    if (term.kind == EAD_OF_PROPERTY)
        ead_intern(c->work, names, term.name, term.number);
    json_t *listed;
    for (size_t i = 0; (listed = ead_term_value(term, i)); i++)
        add_keys_of(c, listed, names);
}

/* An object that declares some keys and is silent on others gets no others, unless it needs them. An empty
 * `properties` describes a free object, except that of a tool which takes no arguments. */
static bool is_open(ead_schemas *c, const ead_terms *terms, size_t n_declared) {
    const bool empty_declares =
        c->grammar == 1 || ead_terms_find(terms, EAD_ARGUMENTS, EAD_ARGUMENTS) < terms->count;
    bool declares = false, has_patterns = false, needs_more = false;
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        if (term.role == EAD_IN_TEST)
            continue;
        if (ead_keyword(c, term, "additionalProperties") || (term.kind == EAD_INEXACT && term.number))
            return true;
        const json_t *properties = ead_keyword(c, term, "properties");
        declares |= json_object_size(properties) || (properties && empty_declares);
        has_patterns |= json_object_size(ead_keyword(c, term, "patternProperties")) > 0;
        needs_more |=
            c->grammar > 1 && ead_count_of(ead_keyword(c, term, "minProperties")) > (double)n_declared;
    }
    return !has_patterns && (!declares || needs_more);
}

ead_keys ead_terms_keys(ead_schemas *c, const ead_terms *terms) {
    ead_keys keys = {0};
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role != EAD_IN_TEST)
            add_keys_of(c, ead_keyword(c, terms->data[i], "properties"), &keys.names);
    add_listed_names(c, terms, &keys.names);
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role != EAD_IN_TEST)
            add_named_keys(c, terms->data[i], &keys.names);
    keys.n_declared = keys.names.entries.count;
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role == EAD_IN_TEST)
            add_named_keys(c, terms->data[i], &keys.names);
    keys.is_open = is_open(c, terms, keys.n_declared);
    return keys;
}

bool ead_key_stays_out(ead_schemas *c, const ead_terms *terms, ead_keys *keys, ead_str name) {
    if (keys->is_open || ead_intern(c->work, &keys->names, name.data, name.size) < keys->n_declared)
        return false;
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].role != EAD_IN_TEST &&
            matches_any(c, ead_keyword(c, terms->data[i], "patternProperties"), name, true))
            return false;
    return true;
}
