/* Reads schemas into lists of terms, and answers questions about such a list. */
#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "grammar/schema.h"

/* ---- Keywords ---- */

typedef enum {
    REFUSED,
    ANYTHING,
    TYPES,
    COUNT,
    NUMBER,
    LIMIT,
    FLAG,
    TEXT,
    TEXTS,
    LIST,
    SCHEMA,
    SCHEMAS,
    ITEMS,
    MAP
} syntax;

static const char *const expected[] = {
    [TYPES] = "a type's name, or an array of them",
    [COUNT] = "a whole number from 0 up",
    [NUMBER] = "a number",
    [LIMIT] = "a number",
    [FLAG] = "true or false",
    [TEXT] = "a string",
    [TEXTS] = "an array of strings",
    [LIST] = "an array",
    [SCHEMA] = "a schema: an object, true or false",
    [SCHEMAS] = "an array of schemas",
    [ITEMS] = "a schema, or an array of them",
    [MAP] = "an object whose values are schemas",
};

/* All that assert something in any draft. The standard makes the others annotations. */
static const struct {
    const char *name;
    syntax syntax;
    bool own; /* it does not become a term by itself */
} keywords[] = {
    {"type", TYPES, true},
    {"properties", MAP, true},
    {"required", TEXTS, true},
    {"additionalProperties", SCHEMA, true},
    {"patternProperties", MAP, true},
    {"propertyNames", SCHEMA, true},
    {"minProperties", COUNT, true},
    {"maxProperties", COUNT, true},
    {"items", ITEMS, true},
    {"prefixItems", SCHEMAS, true},
    {"additionalItems", SCHEMA, true},
    {"minItems", COUNT, true},
    {"maxItems", COUNT, true},
    {"uniqueItems", FLAG, true},
    {"minLength", COUNT, true},
    {"maxLength", COUNT, true},
    {"pattern", TEXT, true},
    {"format", TEXT, true},
    {"minimum", NUMBER, true},
    {"maximum", NUMBER, true},
    {"exclusiveMinimum", LIMIT, true},
    {"exclusiveMaximum", LIMIT, true},
    {"multipleOf", NUMBER, true},
    {"enum", LIST, false},
    {"const", ANYTHING, false},
    {"$ref", TEXT, false},
    {"allOf", SCHEMAS, false},
    {"anyOf", SCHEMAS, false},
    {"oneOf", SCHEMAS, false},
    {"not", SCHEMA, false},
    {.name = "if"},
    {.name = "contains"},
    {.name = "dependencies"},
    {.name = "dependentRequired"},
    {.name = "dependentSchemas"},
    {.name = "unevaluatedItems"},
    {.name = "unevaluatedProperties"},
    {.name = "$dynamicRef"},
    {.name = "$recursiveRef"},
    {.name = "extends"},
    {.name = "disallow"},
    {.name = "divisibleBy"},
};

/* 0 if it is not a type's name. */
static unsigned type_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } all[] = {{"null", EAD_T_NULL},     {"boolean", EAD_T_BOOLEAN}, {"integer", EAD_T_INTEGER},
               {"number", EAD_T_NUMBER}, {"string", EAD_T_STRING},   {"array", EAD_T_ARRAY},
               {"object", EAD_T_OBJECT}};
    for (size_t i = 0; i < EAD_COUNT(all); i++)
        if (ead_str_is(ead_json_str(name), all[i].name))
            return all[i].types;
    return 0;
}

unsigned ead_type_of(const json_t *value) {
    const double number = json_number_value(value);
    return json_is_number(value)    ? (number == floor(number) ? EAD_T_INTEGER : EAD_T_FRACTION)
           : json_is_string(value)  ? EAD_T_STRING
           : json_is_array(value)   ? EAD_T_ARRAY
           : json_is_object(value)  ? EAD_T_OBJECT
           : json_is_boolean(value) ? EAD_T_BOOLEAN
                                    : EAD_T_NULL;
}

static bool has_syntax(ead_schemas *c, json_t *value, syntax wanted);

static bool is_array_of(ead_schemas *c, const json_t *value, syntax wanted) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_array(json_array_get(value, i)) || !has_syntax(c, json_array_get(value, i), wanted))
            return false;
    return json_is_array(value);
}

static bool has_syntax(ead_schemas *c, json_t *value, syntax wanted) {
    const char *key;
    json_t *member;
    ead_work_spend(c->work, 2);
    switch (wanted) {
    case TYPES:
        return type_named(value) || is_array_of(c, value, TYPES);
    case COUNT:
        return ead_type_of(value) == EAD_T_INTEGER && json_number_value(value) >= 0;
    case NUMBER:
        return json_is_number(value);
    case LIMIT: /* draft 4 has a flag here */
        return json_is_number(value) || json_is_boolean(value);
    case FLAG:
        return json_is_boolean(value);
    case TEXT:
        return json_is_string(value);
    case TEXTS:
        return is_array_of(c, value, TEXT);
    case LIST:
        return json_is_array(value);
    case SCHEMA:
        return json_is_object(value) || json_is_boolean(value);
    case SCHEMAS:
        return is_array_of(c, value, SCHEMA);
    case ITEMS:
        return has_syntax(c, value, SCHEMA) || is_array_of(c, value, SCHEMA);
    case MAP:
        json_object_foreach (value, key, member) {
            if (!has_syntax(c, member, SCHEMA))
                return false;
        }
        return json_is_object(value);
    default:
        return true;
    }
}

/* Returns whether the schema has keywords of its own. */
static bool check_keywords(ead_schemas *c, json_t *schema) {
    bool own = false;
    const char *key;
    json_t *value;
    json_object_foreach (schema, key, value) {
        ead_work_spend(c->work, EAD_COUNT(keywords));
        for (size_t i = 0; i < EAD_COUNT(keywords); i++) {
            if (strcmp(key, keywords[i].name) != 0)
                continue;
            ead_schemas_point(c, schema, keywords[i].name);
            if (keywords[i].syntax == REFUSED)
                ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "this keyword cannot be enforced");
            if (!has_syntax(c, value, keywords[i].syntax))
                ead_work_fail(c->work, EAD_ERR_ARG, "must be %s", expected[keywords[i].syntax]);
            own |= keywords[i].own;
        }
    }
    return own;
}

json_t *ead_keyword(ead_schemas *c, ead_term term, const char *name) {
    ead_work_spend(c->work, 6);
    json_t *value = term.kind == EAD_KEYWORDS ? json_object_get(term.what, name) : NULL;
    if (value)
        ead_schemas_point(c, term.what, name);
    return value;
}

/* ---- References ---- */

/* An inner schema with an id is the base of the references in it. */
static void note_id(ead_schemas *c, const json_t *schema) {
    static const char *const names[] = {"$id", "id"};
    for (size_t i = 0; i < EAD_COUNT(names) && schema != c->root; i++) {
        const ead_str id = ead_json_str(json_object_get(schema, names[i]));
        /* Zod copies a schema's name into "id". */
        c->has_inner_id |= id.size && id.data[0] != '#' && (i == 0 || strpbrk(id.data, "/:."));
    }
    if (c->has_inner_id && c->has_ref)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "$ref cannot be followed where an inner schema has an $id");
}

static size_t unescape_percents(ead_str text, char *out) {
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        const bool escaped =
            text.data[at] == '%' && strspn(text.data + at + 1, "0123456789abcdefABCDEF") >= 2;
        out[size++] = text.data[at];
        if (escaped) {
            out[size - 1] = (char)strtol((char[]){text.data[at + 1], text.data[at + 2], '\0'}, NULL, 16);
            at += 2;
        }
    }
    return size;
}

static json_t *child_named(json_t *parent, const char *name, size_t size) {
    if (!json_is_array(parent))
        return json_object_getn(parent, name, size);
    return size && strspn(name, "0123456789") == size ? json_array_get(parent, strtoul(name, NULL, 10))
                                                      : NULL;
}

static json_t *resolve(ead_schemas *c, ead_str reference) {
    if (!ead_str_is(reference, "#") && !ead_str_starts(reference, "#/"))
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "'%.*s' cannot be followed: only a pointer into this schema can, such as #/$defs/name",
                      EAD_STR_ARG(reference));
    ead_work_spend(c->work, 4 * reference.size);
    char *text = ead_work_alloc(c->work, 2, reference.size + 1), *name = text + reference.size + 1;
    const size_t size = unescape_percents(reference, text);
    json_t *target = c->root;
    c->has_ref = true;
    for (size_t at = 1; at < size;) {
        size_t length = 0;
        for (at++; at < size && text[at] != '/'; at++) {
            const bool escaped = text[at] == '~' && (text[at + 1] == '0' || text[at + 1] == '1');
            name[length++] = (char)(!escaped ? text[at] : text[++at] == '0' ? '~' : '/');
        }
        name[length] = '\0';
        target = child_named(target, name, length);
        note_id(c, target);
    }
    ead_work_free(c->work, text);
    if (!has_syntax(c, target, SCHEMA))
        ead_work_fail(c->work, EAD_ERR_ARG, "'%.*s' points to no schema", EAD_STR_ARG(reference));
    return target;
}

/* ---- Making lists ---- */

void ead_terms_add(ead_schemas *c, ead_terms *terms, ead_term_kind kind, void *what) {
    ead_work_spend(c->work, 1 + terms->count);
    for (size_t i = 0; i < terms->count; i++)
        if (terms->data[i].kind == kind && terms->data[i].what == what)
            return;
    EAD_PUSH(c->work, *terms, (ead_term){what, kind});
}

static void flatten(ead_schemas *c, ead_terms *terms, json_t *schema, size_t depth) {
    if (json_is_false(schema))
        ead_terms_add(c, terms, EAD_NOTHING, NULL);
    if (!json_is_object(schema))
        return;
    ead_schemas_point(c, schema, NULL);
    if (depth > EAD_MOST_SCHEMA_DEPTH)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "$ref and allOf go round in a circle, or more than %d deep", EAD_MOST_SCHEMA_DEPTH);
    note_id(c, schema);
    const bool own = check_keywords(c, schema);
    const ead_term self = {schema, EAD_KEYWORDS};
    json_t *value;
    if ((value = ead_keyword(c, self, "$ref")))
        flatten(c, terms, resolve(c, ead_json_str(value)), depth + 1);
    if (own)
        ead_terms_add(c, terms, EAD_KEYWORDS, schema);
    value = ead_keyword(c, self, "allOf");
    for (size_t i = 0; i < json_array_size(value); i++)
        flatten(c, terms, json_array_get(value, i), depth + 1);
    if ((value = ead_keyword(c, self, "const")))
        ead_terms_add(c, terms, EAD_CONST, value);
    if ((value = ead_keyword(c, self, "enum")))
        ead_terms_add(c, terms, EAD_ENUM, value);
    if (ead_keyword(c, self, "anyOf"))
        ead_terms_add(c, terms, EAD_ANY_OF, schema);
    if (ead_keyword(c, self, "oneOf")) {
        ead_terms_add(c, terms, EAD_ONE_OF, schema);
        /* Pydantic needs the tag to be there, but does not list it as required if it has a default. */
        value = json_object_get(json_object_get(schema, "discriminator"), "propertyName");
        if (json_is_string(value))
            ead_terms_add(c, terms, EAD_HAS_KEY, value);
    }
    if ((value = ead_keyword(c, self, "not")) && !json_is_false(value)) {
        if (json_object_size(value) > 0)
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "this keyword cannot be enforced");
        ead_terms_add(c, terms, EAD_NOTHING, NULL);
    }
}

void ead_terms_add_schema(ead_schemas *c, ead_terms *terms, json_t *schema) {
    flatten(c, terms, schema, 0);
}

size_t ead_terms_find(const ead_terms *terms, ead_term_kind a, ead_term_kind b) {
    size_t at = 0;
    while (at < terms->count && terms->data[at].kind != a && terms->data[at].kind != b)
        at++;
    return at;
}

json_t *ead_branches(ead_term term) {
    return json_object_get(term.what, term.kind == EAD_ANY_OF ? "anyOf" : "oneOf");
}

ead_terms ead_terms_choose(ead_schemas *c, const ead_terms *terms, size_t at, json_t *branch, json_t *also) {
    ead_terms chosen = {0};
    for (size_t i = 0; i < terms->count; i++) {
        if (i == at) {
            ead_terms_add_schema(c, &chosen, branch);
            ead_terms_add_schema(c, &chosen, also);
        } else {
            ead_terms_add(c, &chosen, terms->data[i].kind, terms->data[i].what);
        }
    }
    return chosen;
}

/* ---- Scalars ---- */

unsigned ead_terms_types(ead_schemas *c, const ead_terms *terms) {
    unsigned types = EAD_T_ANY;
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        const json_t *type = ead_keyword(c, term, "type");
        unsigned named = type ? type_named(type) : EAD_T_ANY;
        ead_work_spend(c->work, 8 * json_array_size(type));
        for (size_t j = 0; j < json_array_size(type); j++)
            named |= type_named(json_array_get(type, j));
        types &= term.kind == EAD_NOTHING     ? 0
                 : term.kind == EAD_IN_DFA    ? EAD_T_STRING
                 : term.kind == EAD_AN_OBJECT ? EAD_T_OBJECT
                                              : named;
    }
    return types;
}

json_t *ead_term_value(ead_term term, size_t index) {
    return term.kind == EAD_ENUM                  ? json_array_get(term.what, index)
           : term.kind == EAD_CONST && index == 0 ? term.what
                                                  : NULL;
}

/* Unlike json_equal, it takes 1 and 1.0 for the same. */
static bool are_equal(ead_schemas *c, const json_t *a, const json_t *b) {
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
        if (!are_equal(c, part, json_array_get(b, index)))
            return false;
    }
    json_object_foreach ((json_t *)a, key, part) {
        ead_work_spend(c->work, strlen(key) / 4);
        if (!are_equal(c, part, json_object_get(b, key)))
            return false;
    }
    return json_is_array(a) || json_is_object(a) || json_equal(a, b);
}

bool ead_terms_list(ead_schemas *c, const ead_terms *terms, const json_t *value) {
    ead_work_spend(c->work, 4 + terms->count);
    for (size_t i = ead_terms_find(terms, EAD_ENUM, EAD_CONST) + 1; i < terms->count; i++) {
        bool found = terms->data[i].kind != EAD_ENUM && terms->data[i].kind != EAD_CONST;
        const json_t *listed;
        for (size_t j = 0; !found && (listed = ead_term_value(terms->data[i], j)); j++)
            found = are_equal(c, value, listed);
        if (!found)
            return false;
    }
    return true;
}

void ead_terms_counts(ead_schemas *c, const ead_terms *terms, const char *min_name, const char *max_name,
                      uint32_t *min, uint32_t *max) {
    for (size_t i = 0; i < terms->count; i++) {
        const json_t *value;
        if ((value = ead_keyword(c, terms->data[i], max_name)))
            *max = (uint32_t)fmin(*max, json_number_value(value));
        if ((value = ead_keyword(c, terms->data[i], min_name)))
            *min = (uint32_t)fmin(fmax(*min, json_number_value(value)), EAD_UNBOUNDED);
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

/* ---- Parts of containers ---- */

ead_terms ead_terms_of_item(ead_schemas *c, const ead_terms *terms, size_t index) {
    ead_terms inner = {0};
    for (size_t i = 0; i < terms->count; i++) {
        json_t *prefix = ead_keyword(c, terms->data[i], "prefixItems");
        json_t *rest = ead_keyword(c, terms->data[i], "items");
        if (json_is_array(rest)) { /* as drafts before 2020 write a tuple */
            if (prefix)
                ead_work_fail(c->work, EAD_ERR_ARG, "must be one schema where there is prefixItems");
            prefix = rest;
            rest = ead_keyword(c, terms->data[i], "additionalItems");
        }
        ead_terms_add_schema(c, &inner,
                             index < json_array_size(prefix) ? json_array_get(prefix, index) : rest);
    }
    return inner;
}

ead_terms ead_terms_of_property(ead_schemas *c, const ead_terms *terms, ead_str name, bool narrow) {
    ead_terms inner = {0};
    for (size_t i = 0; i < terms->count; i++) {
        const ead_term term = terms->data[i];
        ead_work_spend(c->work, name.size / 4);
        json_t *schema = json_object_getn(ead_keyword(c, term, "properties"), name.data, name.size);
        ead_terms_add_schema(c, &inner, schema);
        bool additional = !schema;
        json_t *patterns = ead_keyword(c, term, "patternProperties");
        const char *pattern;
        json_object_foreach (patterns, pattern, schema) {
            ead_schemas_point(c, patterns, pattern);
            ead_work_spend(c->work, 4 * name.size);
            const bool must =
                ead_dfa_has(ead_schemas_pattern(c, ead_str_of(pattern), EAD_MATCHES_WITHIN), name);
            const bool might =
                ead_dfa_has(ead_schemas_pattern(c, ead_str_of(pattern), EAD_MIGHT_MATCH_WITHIN), name);
            if (narrow ? might : must)
                ead_terms_add_schema(c, &inner, schema);
            additional &= !(narrow ? must : might);
        }
        if (additional)
            ead_terms_add_schema(c, &inner, ead_keyword(c, term, "additionalProperties"));
    }
    return inner;
}

void ead_terms_required(ead_schemas *c, const ead_terms *terms, ead_interner *names) {
    for (size_t i = 0; i < terms->count; i++) {
        const json_t *listed = ead_keyword(c, terms->data[i], "required");
        for (size_t j = 0; j < json_array_size(listed); j++) {
            const ead_str name = ead_json_str(json_array_get(listed, j));
            ead_intern(c->work, names, name.data, name.size);
        }
        if (terms->data[i].kind == EAD_HAS_KEY) {
            const ead_str name = ead_json_str(terms->data[i].what);
            ead_intern(c->work, names, name.data, name.size);
        }
    }
}
