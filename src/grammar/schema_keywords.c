/* The keywords that assert something, how each is written in the dialects that tools use, and which of them a
 * lenient schema leaves unenforced. */
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "grammar/schema.h"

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
    REQUIRED,
    LIST,
    SCHEMA,
    SCHEMAS,
    ITEMS,
    MAP,
    NEEDS
} syntax;

static const char *const expected[] = {
    [TYPES] = "a type's name, or an array of them",
    [COUNT] = "a whole number from 0 up",
    [NUMBER] = "a number",
    [LIMIT] = "a number",
    [FLAG] = "true or false",
    [TEXT] = "a string",
    [REQUIRED] = "an array of strings",
    [LIST] = "an array",
    [SCHEMA] = "a schema: an object, true or false",
    [SCHEMAS] = "an array of schemas",
    [ITEMS] = "a schema, or an array of them",
    [MAP] = "an object whose values are schemas",
    [NEEDS] = "an object whose values are schemas or arrays of strings",
};

enum {
    OWN = 1,      /* it does not become a term by itself */
    DECLARES = 2, /* it may declare keys */
    COSTLY = 4    /* a lenient schema that is too complex goes without it */
};

/* All that assert something in any draft. The standard makes the others annotations. */
static const struct {
    const char *name;
    syntax syntax;
    unsigned traits;
    const char *partner; /* without which it says nothing */
    const char *rest;    /* which covers what this one does not, and so cannot be enforced without it */
} keywords[] = {
    {.name = "type", .syntax = TYPES, .traits = OWN},
    {.name = "properties", .syntax = MAP, .traits = OWN | DECLARES, .rest = "additionalProperties"},
    {.name = "required", .syntax = REQUIRED, .traits = OWN},
    {.name = "additionalProperties", .syntax = SCHEMA, .traits = OWN | DECLARES},
    {.name = "patternProperties",
     .syntax = MAP,
     .traits = OWN | DECLARES | COSTLY,
     .rest = "additionalProperties"},
    {.name = "propertyNames", .syntax = SCHEMA, .traits = OWN},
    {.name = "minProperties", .syntax = COUNT, .traits = OWN | COSTLY},
    {.name = "maxProperties", .syntax = COUNT, .traits = OWN},
    {.name = "items", .syntax = ITEMS, .traits = OWN},
    {.name = "prefixItems", .syntax = SCHEMAS, .traits = OWN, .rest = "items"},
    {.name = "additionalItems", .syntax = SCHEMA, .traits = OWN},
    {.name = "minItems", .syntax = COUNT, .traits = OWN},
    {.name = "maxItems", .syntax = COUNT, .traits = OWN},
    {.name = "uniqueItems", .syntax = FLAG, .traits = OWN | COSTLY},
    {.name = "minLength", .syntax = COUNT, .traits = OWN | COSTLY},
    {.name = "maxLength", .syntax = COUNT, .traits = OWN},
    {.name = "pattern", .syntax = TEXT, .traits = OWN | COSTLY},
    {.name = "format", .syntax = TEXT, .traits = OWN | COSTLY},
    {.name = "minimum", .syntax = NUMBER, .traits = OWN},
    {.name = "maximum", .syntax = NUMBER, .traits = OWN},
    {.name = "exclusiveMinimum", .syntax = LIMIT, .traits = OWN},
    {.name = "exclusiveMaximum", .syntax = LIMIT, .traits = OWN},
    {.name = "multipleOf", .syntax = NUMBER, .traits = OWN | COSTLY},
    {.name = "enum", .syntax = LIST, .traits = DECLARES},
    {.name = "const", .syntax = ANYTHING, .traits = DECLARES},
    {.name = "$ref", .syntax = TEXT, .traits = DECLARES},
    {.name = "$dynamicRef", .syntax = TEXT, .traits = DECLARES},
    {.name = "$recursiveRef", .syntax = TEXT, .traits = DECLARES},
    {.name = "allOf", .syntax = SCHEMAS, .traits = DECLARES},
    {.name = "anyOf", .syntax = SCHEMAS, .traits = DECLARES},
    {.name = "oneOf", .syntax = SCHEMAS, .traits = DECLARES},
    {.name = "not", .syntax = SCHEMA, .traits = COSTLY},
    {.name = "if", .syntax = SCHEMA, .traits = DECLARES | COSTLY},
    {.name = "then", .syntax = SCHEMA, .traits = DECLARES, .partner = "if"},
    {.name = "else", .syntax = SCHEMA, .traits = DECLARES, .partner = "if"},
    {.name = "dependencies", .syntax = NEEDS, .traits = DECLARES | COSTLY},
    {.name = "dependentRequired", .syntax = NEEDS, .traits = COSTLY},
    {.name = "dependentSchemas", .syntax = MAP, .traits = DECLARES | COSTLY},
    {.name = "contains", .syntax = SCHEMA, .traits = COSTLY},
    {.name = "minContains", .syntax = COUNT, .partner = "contains"},
    {.name = "maxContains", .partner = "contains"},
    {.name = "unevaluatedItems"},
    {.name = "unevaluatedProperties", .traits = DECLARES},
    {.name = "extends", .traits = DECLARES},
    {.name = "disallow"},
    {.name = "divisibleBy"},
};

_Static_assert(UINT64_C(1) << (EAD_COUNT(keywords) - 1) <= EAD_NOTE_KEYWORDS, "a note has a bit for each");

static size_t index_of(const char *name) {
    size_t i = 0;
    while (i < EAD_COUNT(keywords) && strcmp(name, keywords[i].name) != 0)
        i++;
    return i;
}

ead_schema_note ead_keyword_bit(const char *name) {
    const size_t index = index_of(name);
    return index < EAD_COUNT(keywords) ? UINT64_C(1) << index : 0;
}

bool ead_note_hides_keys(ead_schema_note note) {
    for (size_t i = 0; i < EAD_COUNT(keywords); i++)
        if (note >> i & 1 && keywords[i].traits & DECLARES)
            return true;
    return false;
}

/* Programs that write schemas from their own types often give an unset keyword as null. */
json_t *ead_keyword_of(ead_schemas *c, json_t *schema, const char *name) {
    ead_work_spend(c->work, 6);
    json_t *value = json_object_get(schema, name);
    if (!value || (json_is_null(value) && strcmp(name, "const") != 0))
        return NULL;
    const ead_schema_note loosened = c->document.is_inexact ? ead_note_of(c, schema) & EAD_NOTE_KEYWORDS : 0;
    if (loosened && loosened & ead_keyword_bit(name))
        return NULL;
    ead_schemas_point(c, schema, name);
    return value;
}

json_t *ead_keyword(ead_schemas *c, ead_term term, const char *name) {
    if (term.kind == EAD_KEYWORDS)
        return ead_keyword_of(c, term.what, name);
    ead_work_spend(c->work, 1);
    if (term.kind != EAD_KEYWORD || strcmp(term.name, name) != 0)
        return NULL;
    ead_schemas_point(c, term.what, NULL);
    return term.what;
}

bool ead_loosen_keyword(ead_schemas *c, const json_t *schema, const char *name) {
    const ead_schema_note bit = ead_keyword_bit(name);
    if (!bit || !json_object_get(schema, name) || ead_note_of(c, schema) & bit)
        return false;
    ead_note_add(c, schema, bit);
    if (keywords[index_of(name)].rest)
        ead_loosen_keyword(c, schema, keywords[index_of(name)].rest);
    return true;
}

/* ---- Values ---- */

/* Gemini writes the standard's names in capitals. Tools that are described from Python or Java have theirs.
 */
static unsigned type_named(const json_t *name) {
    static const struct {
        unsigned types;
        const char *names[6];
    } all[] = {
        {EAD_T_STRING, {"string", "str"}},
        {EAD_T_OBJECT, {"object", "dict", "HashMap"}},
        {EAD_T_INTEGER, {"integer", "int", "long", "short"}},
        {EAD_T_NUMBER, {"number", "float", "double"}},
        {EAD_T_BOOLEAN, {"boolean", "bool"}},
        {EAD_T_ARRAY, {"array", "list", "tuple", "ArrayList"}},
        {EAD_T_NULL, {"null", "None", "NoneType"}},
        {EAD_T_ANY, {"any", "TYPE_UNSPECIFIED"}},
    };
    const char *text = ead_json_c_string(name);
    for (size_t i = 0; text && i < EAD_COUNT(all); i++)
        for (const char *const *known = all[i].names; *known; known++)
            if ((text[0] | 0x20) == (**known | 0x20) && strcasecmp(text, *known) == 0)
                return all[i].types;
    return 0;
}

unsigned ead_types_named(ead_schemas *c, const json_t *type) {
    unsigned types = type_named(type);
    ead_work_spend(c->work, 8 * json_array_size(type));
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= type_named(json_array_get(type, i));
    return types;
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

/* Gemini writes a count as a string of digits. Anything else that is no count gives -1. */
double ead_count_of(const json_t *count) {
    const ead_str text = ead_json_str(count);
    if (text.size && strspn(text.data, "0123456789") == text.size)
        return (double)strtoull(text.data, NULL, 10);
    return ead_type_of(count) == EAD_T_INTEGER ? json_number_value(count) : -1;
}

/* ---- Syntax ---- */

static bool has_syntax(ead_schemas *c, json_t *value, syntax wanted);

static bool is_array_of(ead_schemas *c, const json_t *value, syntax wanted) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_array(json_array_get(value, i)) || !has_syntax(c, json_array_get(value, i), wanted))
            return false;
    return json_is_array(value);
}

static bool is_map_of_schemas(ead_schemas *c, json_t *value, bool or_names) {
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        if (!has_syntax(c, member, SCHEMA) && !(or_names && has_syntax(c, member, TEXTS)))
            return false;
    }
    return json_is_object(value);
}

static bool has_syntax(ead_schemas *c, json_t *value, syntax wanted) {
    ead_work_spend(c->work, 2);
    switch (wanted) {
    case TYPES:
        return type_named(value) || is_array_of(c, value, TYPES);
    case COUNT:
        return ead_count_of(value) >= 0;
    case NUMBER:
        return json_is_number(value);
    case LIMIT: /* draft 4 and OpenAPI 3.0 have a flag here */
        return json_is_number(value) || json_is_boolean(value);
    case FLAG:
        return json_is_boolean(value);
    case TEXT:
        return json_is_string(value);
    case TEXTS:
        return is_array_of(c, value, TEXT);
    case REQUIRED: /* draft 3 has a flag on the property itself */
        return json_is_boolean(value) || is_array_of(c, value, TEXT);
    case LIST:
        return json_is_array(value);
    case SCHEMA:
        return json_is_object(value) || json_is_boolean(value);
    case SCHEMAS:
        return is_array_of(c, value, SCHEMA);
    case ITEMS:
        return has_syntax(c, value, SCHEMA) || is_array_of(c, value, SCHEMA);
    case MAP:
    case NEEDS:
        return is_map_of_schemas(c, value, wanted == NEEDS);
    case ANYTHING:
        return true;
    case REFUSED:
        break;
    }
    return false;
}

static void check_keyword(ead_schemas *c, json_t *schema, size_t index, json_t *value) {
    const char *name = keywords[index].name;
    const bool is_refused =
        keywords[index].syntax == REFUSED || (strcmp(name, "minContains") == 0 && ead_count_of(value) > 1);
    if (c->is_coarse && strcmp(name, "oneOf") == 0)
        ead_note_add(c, schema, EAD_NOTE_AS_ANY_OF);
    if (!is_refused && has_syntax(c, value, keywords[index].syntax) &&
        !(c->is_coarse && keywords[index].traits & COSTLY))
        return;
    if (c->use.lenient && strcmp(name, "properties") == 0 && json_is_object(value))
        ead_note_add(c, schema, EAD_NOTE_NO_SCHEMA);
    else if (c->use.lenient)
        ead_loosen_keyword(c, schema, name);
    else if (is_refused)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "this keyword cannot be enforced");
    else
        ead_work_fail(c->work, EAD_ERR_ARG, "must be %s", expected[keywords[index].syntax]);
}

ead_schema_note ead_check_keywords(ead_schemas *c, json_t *schema) {
    ead_work_spend(c->work, 16);
    ead_schema_note note = ead_note_of(c, schema);
    if (note & EAD_NOTE_CHECKED && !c->is_coarse)
        return note;
    note = EAD_NOTE_CHECKED;
    const char *key;
    json_t *value;
    json_object_foreach (schema, key, value) {
        ead_work_spend(c->work, EAD_COUNT(keywords));
        const size_t index = index_of(key);
        if (index == EAD_COUNT(keywords) ||
            (keywords[index].partner && !ead_keyword_of(c, schema, keywords[index].partner)) ||
            !ead_keyword_of(c, schema, keywords[index].name))
            continue;
        check_keyword(c, schema, index, value);
        note |= keywords[index].traits & OWN ? EAD_NOTE_OWN : EAD_NOTE_APPLIES;
    }
    ead_note_add(c, schema, note);
    return note;
}
