/* The schema compiler. What must hold of one value is a list of terms. Reading (schema_terms.c) flattens
 * $ref and allOf into such lists; building (schema.c) splits them at anyOf and makes a shape for each type
 * that is left. Equal lists share a form, which is how recursion ends. */
#ifndef EAD_GRAMMAR_SCHEMA_H
#define EAD_GRAMMAR_SCHEMA_H

#include <jansson.h>

#include "base/buffer.h"
#include "grammar/numerals.h"
#include "grammar/pattern.h"
#include "grammar/shapes.h"

/* A number whose text a double may not hold. */
typedef struct {
    const json_t *value;
    const char *text;
} ead_long_numeral;

/* Zero all but `work` and `grammar`. */
typedef struct {
    ead_work *work;
    uint32_t grammar; /* the version whose rules apply */
    ead_buffer
        unenforced;   /* the paths of what lenient schemas left free, parted by ", "; the caller frees it */
    json_t *document; /* what was parsed last */
    bool rounded;     /* it has an integer past 64 bits, so grammar 1 read all its numbers as doubles */
    json_t *root;     /* what $ref starts from */
    bool has_ref, has_inner_id;

    const json_t *at; /* where a failure would be, with one of its keywords or NULL */
    const char *keyword;

    ead_interner forms, patterns, ranges, keys, strings; /* so that each is compiled once */
    EAD_LIST(ead_form *) made;                           /* in the order of `forms` */
    size_t n_built;
    ead_dfa *everything;

    ead_interner formats, lifted; /* as `patterns`, for formats, and for patterns with their lengths apart */
    EAD_LIST(ead_long_numeral) numerals; /* the document's, by address */
} ead_schemas;

/* The document lasts until the next one, or ead_schemas_close. */
json_t *ead_schemas_parse(ead_schemas *c, const char *text);

typedef struct {
    bool is_arguments; /* of a tool: the value is an object, and keys come in any order at any depth */
    bool lenient;      /* what cannot be enforced is left free, and not refused */
} ead_schema_use;

/* Compiles an object or a boolean of the document. Returns a root. */
ead_shape *ead_schemas_compile(ead_schemas *c, json_t *schema, ead_schema_use use);

/* After a failure, puts the path before its message. */
void ead_schemas_close(ead_schemas *c);

/* ---- Between the compiler's files ---- */

enum { EAD_MOST_SCHEMA_DEPTH = 128 };

enum {
    EAD_T_NULL = 1,
    EAD_T_BOOLEAN = 2,
    EAD_T_INTEGER = 4,
    EAD_T_FRACTION = 8,
    EAD_T_STRING = 16,
    EAD_T_ARRAY = 32,
    EAD_T_OBJECT = 64,
    EAD_T_NUMBER = EAD_T_INTEGER | EAD_T_FRACTION,
    EAD_T_ANY = 127
};

typedef enum {
    EAD_KEYWORDS, /* a schema's own, but for those below */
    EAD_ANY_OF,   /* of this schema */
    EAD_ONE_OF,
    EAD_ENUM,    /* one of this array's values */
    EAD_CONST,   /* this value */
    EAD_HAS_KEY, /* an object has the key that this string names */
    EAD_IN_DFA,  /* a string of this set */
    EAD_AN_OBJECT,
    EAD_NOTHING
} ead_term_kind;

typedef struct {
    void *what;
    uintptr_t kind; /* as wide, so that a list of terms can be a key */
} ead_term;

typedef EAD_LIST(ead_term) ead_terms;

static inline void ead_schemas_point(ead_schemas *c, const json_t *at, const char *keyword) {
    c->at = at;
    c->keyword = keyword;
}

/* A keyword of a term, or NULL. If it is there, a failure would now be blamed on it. */
json_t *ead_keyword(ead_schemas *c, ead_term term, const char *name);

void ead_terms_add(ead_schemas *c, ead_terms *terms, ead_term_kind kind, void *what);

/* Checks a schema's keywords, and adds its terms. NULL adds nothing. */
void ead_terms_add_schema(ead_schemas *c, ead_terms *terms, json_t *schema);

/* The index of the first term of either kind, or the count. */
size_t ead_terms_find(const ead_terms *terms, ead_term_kind a, ead_term_kind b);

/* The branches of an anyOf or a oneOf; and the terms, with one or two of those in its place. */
json_t *ead_branches(ead_term term);
ead_terms ead_terms_choose(ead_schemas *c, const ead_terms *terms, size_t at, json_t *branch, json_t *also);

unsigned ead_terms_types(ead_schemas *c, const ead_terms *terms);
unsigned ead_type_of(const json_t *value);

/* The values of an enum or a const, from 0 on, and then NULL. */
json_t *ead_term_value(ead_term term, size_t index);

/* Whether every enum and const but the first has this value, which is one of the first's. */
bool ead_terms_list(ead_schemas *c, const ead_terms *terms, const json_t *value);

/* Narrows *min and *max by a pair of keywords such as minItems and maxItems. */
void ead_terms_counts(ead_schemas *c, const ead_terms *terms, const char *min_name, const char *max_name,
                      uint32_t *min, uint32_t *max);

/* Inclusive bounds. Those that may have been rounded move inwards if `narrow`, and outwards otherwise. */
ead_number_range ead_terms_range(ead_schemas *c, const ead_terms *terms, bool narrow);

/* What holds of an item, or of a property. With `narrow`, a patternProperties that might apply does;
 * otherwise only one that must. */
ead_terms ead_terms_of_item(ead_schemas *c, const ead_terms *terms, size_t index);
ead_terms ead_terms_of_property(ead_schemas *c, const ead_terms *terms, ead_str name, bool narrow);

/* Adds the names that an object must have. */
void ead_terms_required(ead_schemas *c, const ead_terms *terms, ead_interner *names);

/* Each pattern is compiled once. */
ead_dfa *ead_schemas_pattern(ead_schemas *c, ead_str pattern, ead_pattern_use use);

/* Refuses the oneOf that is at this index, unless no value can match two of its branches. */
void ead_check_exclusive(ead_schemas *c, const ead_terms *terms, size_t at);

/* Frees the terms. The form is built later. */
ead_form *ead_form_of(ead_schemas *c, ead_terms *terms);

void ead_form_add(ead_schemas *c, ead_form *form, ead_shape *shape);

/* Add the shapes of the values that an enum or a const lists, and of all values of these types. */
void ead_add_listed(ead_schemas *c, ead_form *form, const ead_terms *terms, ead_term list, unsigned types);
void ead_add_types(ead_schemas *c, ead_form *form, const ead_terms *terms, unsigned types);

/* The document's numbers, exactly as its text has them. The text outlasts the document. */
void ead_schemas_note_numerals(ead_schemas *c, const char *text);
ead_decimal ead_schemas_decimal(ead_schemas *c, const json_t *value);
bool ead_numbers_are_equal(ead_schemas *c, const json_t *a, const json_t *b);

ead_shape *ead_number_shape(ead_schemas *c, const ead_terms *terms, unsigned types);

/* Adds the spellings of a listed number, if the terms allow it. */
void ead_add_listed_number(ead_schemas *c, const ead_terms *terms, unsigned types, const json_t *value,
                           ead_interner *numerals);

/* `value` is the one value that is allowed, or NULL. */
ead_shape *ead_array_shape(ead_schemas *c, const ead_terms *terms, json_t *value);
ead_shape *ead_object_shape(ead_schemas *c, const ead_terms *terms, json_t *value);

static inline ead_str ead_name_at(const ead_interner *names, size_t index) {
    return (ead_str){names->entries.data[index].key, names->entries.data[index].size};
}

#endif
