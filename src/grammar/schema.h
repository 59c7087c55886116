/* The schema compiler. What must hold of one value is a list of terms. Reading (schema_terms.c) flattens
 * $ref and allOf into such lists; building (schema.c) splits them at each term that offers a choice
 * (schema_choices.c), and makes a shape for each type that is left. A negation is such a term: it offers each
 * way in which a value can fail its schema. Equal lists share a form, which is how recursion ends. */
#ifndef EAD_GRAMMAR_SCHEMA_H
#define EAD_GRAMMAR_SCHEMA_H

#include <jansson.h>

#include "base/buffer.h"
#include "grammar/numerals.h"
#include "grammar/pattern.h"
#include "grammar/shapes.h"

/* The JSON that was parsed last, with what is known of its parts. It outlasts a failed attempt. */
typedef struct {
    json_t *json;
    bool rounded;          /* it has an integer past 64 bits, so grammar 1 read all its numbers as doubles */
    ead_interner numerals; /* the text of its numbers that a double may not hold */
    json_t *notes;         /* an ead_schema_note for some of its objects, by their address */
    bool is_inexact;       /* some note has a keyword that is not enforced */
    ead_error flaw;        /* why only a lenient schema may stand in it, or in its flawed parts */
    ead_status flaw_status;
    size_t size; /* of its text */
} ead_schema_document;

typedef struct {
    bool is_arguments; /* of a tool: the value is an object, and keys come in any order at any depth */
    bool lenient;      /* what cannot be enforced is left free, and not refused */
} ead_schema_use;

/* Zero all but `work` and `grammar`. */
typedef struct {
    ead_work *work;
    uint32_t grammar; /* the version whose rules apply */
    ead_buffer
        unenforced; /* the paths of what lenient schemas left free, parted by ", "; the caller frees it */
    ead_schema_document document;
    ead_allowance lent; /* what attempts at lenient schemas have used */

    /* The schema that is being compiled. */
    json_t *root;
    ead_schema_use use;
    bool is_coarse;     /* costly keywords are left unenforced */
    bool is_indexed;    /* the next three are filled in */
    ead_interner ids;   /* the schema that each URI names */
    ead_interner bases; /* the URI from which each reference starts, by its schema's address */
    bool has_inner_id;
    size_t proof_steps; /* what is left of them for the current proof */

    /* Where a failure would be, with one of its keywords or NULL. */
    const json_t *at;
    const char *keyword;
    size_t step_at;    /* when that was set */
    ead_origin choice; /* the keyword whose alternatives are being built, if any */
    bool is_too_wide;  /* the failure is that there are too many of those */
    bool has_loosened; /* the failed attempt has itself left out what it failed for */

    /* So that each is compiled once. A failed attempt forgets these. */
    ead_interner forms, patterns, ranges, keys, strings, complements;
    ead_interner formats, lifted; /* as `patterns`, for formats, and for patterns with their lengths apart */
    EAD_LIST(ead_form *) made;    /* in the order of `forms` */
    size_t n_built;
    ead_dfa *everything;
} ead_schemas;

/* The document lasts until the next one, or ead_schemas_close. */
json_t *ead_schemas_parse(ead_schemas *c, const char *text);

/* Compiles an object or a boolean of the document. Returns a root. */
ead_shape *ead_schemas_compile(ead_schemas *c, json_t *schema, ead_schema_use use);

/* Adds to `unenforced`. After a failure, puts the path before its message instead. */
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
    EAD_KEYWORDS,    /* a schema's own, but for those that become the terms below */
    EAD_KEYWORD,     /* the keyword `name` alone, with this value */
    EAD_TYPES,       /* one of the types in `number` */
    EAD_AT_LEAST,    /* the keyword `name`, such as minItems, with the value `number` */
    EAD_AT_MOST,     /* the same for one such as maxItems */
    EAD_ENUM,        /* one of this array's values */
    EAD_CONST,       /* this value */
    EAD_IN_DFA,      /* a string of this set */
    EAD_NO_MULTIPLE, /* a number that is no multiple of this one */
    EAD_HAS_KEY,     /* an object has the key `name` */
    EAD_MENTIONS,    /* the keys that this schema names count as declared */
    EAD_ARGUMENTS,   /* the object that is all of a tool's arguments */
    EAD_INEXACT,     /* something of this schema is not enforced; with `number`, it may have declared keys */
    EAD_BEYOND,      /* this schema's keyword `name` fails, which cannot be enforced */

    /* These say that a term of the kind `inner` holds of some parts of a container. */
    EAD_OF_PROPERTY,  /* of the one called `name`, if it is there */
    EAD_OF_ITEM,      /* of the one at the index `number`, if it is there */
    EAD_OF_ITEMS,     /* of all */
    EAD_ITEM_WITNESS, /* as EAD_SOME_ITEM, for an item past all that are described singly */
    EAD_KEY_WITNESS,  /* as EAD_SOME_KEY, for an undeclared key */

    /* The rest offer choices. They are split in the order of their groups. */
    EAD_ANY_OF, /* of this schema */
    EAD_ONE_OF,
    EAD_NULLABLE, /* null, or else this schema */

    EAD_NOT,    /* this schema fails; with `number`, it fails even without its `nullable` */
    EAD_UNLIKE, /* not this value; with `number`, none of this array's. Beside a list it offers no choice. */

    EAD_IF,      /* of this schema */
    EAD_DEPENDS, /* if an object has the key `name`, this schema holds or it has these keys */

    EAD_SOME_ITEM, /* from the index `number` on, an item fits or fails what this schema's keyword `name` says
                    */
    EAD_SOME_KEY /* a property fails this schema's patternProperties for the pattern `name`, or with NULL its
                  * additionalProperties */
} ead_term_kind;

/* Why a term is in its list. */
typedef enum {
    EAD_ALWAYS,
    EAD_IN_BRANCH,
    EAD_IN_TEST /* it stems from a condition or a negation, so it declares no keys and orders none */
} ead_role;

/* It has no padding, so a list of terms can be a key. */
typedef struct {
    void *what;
    const char *name;
    uint32_t number; /* for a key's name, its size */
    uint8_t kind;
    uint8_t inner; /* EAD_KEYWORDS stands for a whole schema */
    uint16_t role;
} ead_term;

typedef EAD_LIST(ead_term) ead_terms;

static inline void ead_schemas_point(ead_schemas *c, const json_t *at, const char *keyword) {
    c->at = at;
    c->keyword = keyword;
    c->step_at = c->work->steps;
}

static inline ead_str ead_name_at(const ead_interner *names, size_t index) {
    return (ead_str){names->entries.data[index].key, names->entries.data[index].size};
}

static inline ead_str ead_term_key(ead_term term) {
    return (ead_str){term.name, term.number};
}

static inline ead_term ead_negation_of(json_t *schema) {
    return (ead_term){.what = schema, .kind = EAD_NOT, .role = EAD_IN_TEST};
}

/* The opposite of an enum or a const. */
static inline ead_term ead_unlike(ead_term list) {
    return (ead_term){
        .what = list.what, .number = list.kind == EAD_ENUM, .kind = EAD_UNLIKE, .role = EAD_IN_TEST};
}

static inline ead_term ead_list_of(ead_term unlike) {
    return (ead_term){.what = unlike.what, .kind = unlike.number ? EAD_ENUM : EAD_CONST};
}

/* These three keep a view of the name. */
static inline ead_term ead_need_of(ead_str name, ead_role role) {
    return (ead_term){
        .name = name.data, .number = (uint32_t)name.size, .kind = EAD_HAS_KEY, .role = (uint16_t)role};
}

static inline ead_term ead_test_of_property(ead_str name, ead_term_kind inner, json_t *what) {
    return (ead_term){.what = what,
                      .name = name.data,
                      .number = (uint32_t)name.size,
                      .kind = EAD_OF_PROPERTY,
                      .inner = (uint8_t)inner,
                      .role = EAD_IN_TEST};
}

static inline ead_term ead_lack_of(ead_str name) {
    return ead_test_of_property(name, EAD_TYPES, NULL);
}

/* ---- schema_document.c ---- */

/* A note has a bit for each keyword that is left unenforced, which ead_keyword_bit gives, and these. */
typedef uint64_t ead_schema_note;
#define EAD_NOTE_KEYWORDS ((UINT64_C(1) << 56) - 1)
#define EAD_NOTE_AS_ANY_OF (UINT64_C(1) << 56) /* its oneOf allows what two branches share */
#define EAD_NOTE_WHOLE (UINT64_C(1) << 57)     /* it is named as a whole, in place of its keywords */
#define EAD_NOTE_FLAWED (UINT64_C(1) << 58)    /* it has a key twice, or one with a NUL */
#define EAD_NOTE_NO_SCHEMA (UINT64_C(1) << 59) /* one of its `properties` is malformed */
#define EAD_NOTE_CHECKED (UINT64_C(1) << 60)
#define EAD_NOTE_OWN (UINT64_C(1) << 61)     /* it has keywords for a term of the kind EAD_KEYWORDS */
#define EAD_NOTE_APPLIES (UINT64_C(1) << 62) /* it has keywords that become other terms */
#define EAD_NOTE_INEXACT (EAD_NOTE_KEYWORDS | EAD_NOTE_AS_ANY_OF | EAD_NOTE_NO_SCHEMA)

ead_schema_note ead_note_of(const ead_schemas *c, const json_t *object);
void ead_note_add(ead_schemas *c, const json_t *object, ead_schema_note bits);

/* Fails if the root is, or lies in, JSON that only a lenient schema may be. */
void ead_refuse_flaws(ead_schemas *c);

/* The innermost checked schema that is or holds this part of the root, with the keyword that leads there. */
ead_origin ead_schema_around(ead_schemas *c, ead_origin part);

/* ---- schema_keywords.c ---- */

/* The bit of a note, or 0 for any other name. */
ead_schema_note ead_keyword_bit(const char *name);

/* Whether a keyword that is left unenforced may have declared keys of an object. */
bool ead_note_hides_keys(ead_schema_note note);

/* Refuses what is malformed or cannot be enforced, or if the use is lenient leaves that out. */
ead_schema_note ead_check_keywords(ead_schemas *c, json_t *schema);

/* Leaves a keyword unenforced. Returns false if it is not there, or is already left out. */
bool ead_loosen_keyword(ead_schemas *c, const json_t *schema, const char *name);

/* A keyword of a term or a schema, or NULL. If it is there, a failure would now be blamed on it. */
json_t *ead_keyword(ead_schemas *c, ead_term term, const char *name);
json_t *ead_keyword_of(ead_schemas *c, json_t *schema, const char *name);

/* The types that the value of a `type` allows; the number that a count's value is; and a value's type. */
unsigned ead_types_named(ead_schemas *c, const json_t *type);
double ead_count_of(const json_t *count);
unsigned ead_type_of(const json_t *value);

/* ---- schema_refs.c ---- */

/* What a schema's reference of this keyword points to. If the use is lenient, that may be NULL. */
json_t *ead_follow(ead_schemas *c, json_t *schema, const char *keyword);

/* Whether some inner schema has an id, so that equal references may point to different schemas. */
bool ead_has_inner_id(ead_schemas *c);

/* Whether the root names a draft that ignores the keywords beside a $ref. */
bool ead_ref_stands_alone(const ead_schemas *c);

/* ---- schema_terms.c ---- */

void ead_terms_add(ead_schemas *c, ead_terms *terms, ead_term term);

/* Checks a schema's keywords, and adds its terms. NULL adds nothing. The second passes over its `nullable`.
 */
void ead_terms_add_schema(ead_schemas *c, ead_terms *terms, json_t *schema, ead_role role);
void ead_terms_add_body(ead_schemas *c, ead_terms *terms, json_t *schema, ead_role role);

/* A new list, with other terms in the place of one. */
ead_terms ead_terms_replace(ead_schemas *c, const ead_terms *terms, size_t at, const ead_terms *others);

/* The index of the first term whose kind is in this range, or the count. */
size_t ead_terms_find(const ead_terms *terms, ead_term_kind first, ead_term_kind last);

bool ead_terms_have_test(const ead_terms *terms);
unsigned ead_terms_types(ead_schemas *c, const ead_terms *terms);

/* Unlike json_equal, it takes 1 and 1.0 for the same. */
bool ead_values_are_equal(ead_schemas *c, const json_t *a, const json_t *b);

/* The values of an enum or a const, from 0 on, and then NULL. */
json_t *ead_term_value(ead_term term, size_t index);

/* Whether every enum and const but the first has this value, which is one of the first's, and no negated one
 * has. */
bool ead_terms_list(ead_schemas *c, const ead_terms *terms, const json_t *value);

/* Narrows *min and *max by a pair of keywords such as minItems and maxItems. */
void ead_terms_counts(ead_schemas *c, const ead_terms *terms, const char *min_name, const char *max_name,
                      uint32_t *min, uint32_t *max);

/* Inclusive bounds. Those that may have been rounded move inwards if `narrow`, and outwards otherwise. */
ead_number_range ead_terms_range(ead_schemas *c, const ead_terms *terms, bool narrow);

/* Each pattern is compiled once. */
ead_dfa *ead_schemas_pattern(ead_schemas *c, ead_str pattern, ead_pattern_use use);

/* ---- schema_parts.c ---- */

/* The keyword that describes a term's items after those that it describes singly, which *prefix is set to. */
const char *ead_rest_keyword(ead_schemas *c, ead_term term, json_t **prefix);

/* How many of an array's first items are described singly. */
size_t ead_terms_positions(ead_schemas *c, const ead_terms *terms);

/* What holds of an item, or of a property. With `narrow`, a patternProperties that might apply does;
 * otherwise only one that must. */
ead_terms ead_terms_of_item(ead_schemas *c, const ead_terms *terms, size_t index);
ead_terms ead_terms_of_property(ead_schemas *c, const ead_terms *terms, ead_str name, bool narrow);

/* Adds what a term that has an `inner` kind says of its parts. */
void ead_terms_add_inner(ead_schemas *c, ead_terms *inner, ead_term outer);

/* The schema that a term for some item or some key speaks of, with the keyword that has it. */
json_t *ead_sought_schema(ead_schemas *c, ead_term term);
ead_origin ead_sought_origin(ead_term term);

/* Whether a term for some key speaks of this one. */
bool ead_term_seeks_key(ead_schemas *c, ead_term term, ead_str name);

/* Adds the names that one term, or any, makes an object have. */
void ead_term_required(ead_schemas *c, ead_term term, ead_interner *names);
void ead_terms_required(ead_schemas *c, const ead_terms *terms, ead_interner *names);

/* The keys that the terms name. The caller frees `names`. */
typedef struct {
    ead_interner names;
    size_t n_declared; /* these come first, and only tests name the others */
    bool is_open;      /* undeclared keys may come, as far as additionalProperties allows */
} ead_keys;

ead_keys ead_terms_keys(ead_schemas *c, const ead_terms *terms);

/* Whether a key stays out because it is undeclared. */
bool ead_key_stays_out(ead_schemas *c, const ead_terms *terms, ead_keys *keys, ead_str name);

/* ---- schema_choices.c and schema_negation.c ---- */

typedef EAD_LIST(ead_terms) ead_choices;

/* The index of the term to split next, or the count. */
size_t ead_next_choice(const ead_terms *terms);

/* What may stand in that term's place. With `narrow`, each choice is sure to satisfy it; otherwise the
 * choices are sure to cover it, as a proof needs. */
ead_choices ead_choices_of(ead_schemas *c, const ead_terms *terms, size_t at, bool narrow);
void ead_choices_free(ead_schemas *c, ead_choices *choices);

/* Adds a choice that has only these types so far. It lasts until the next is added. */
ead_terms *ead_choices_add(ead_schemas *c, ead_choices *choices, unsigned types);

/* The same for EAD_NOT and EAD_UNLIKE. */
ead_choices ead_ways_to_fail(ead_schemas *c, const ead_terms *terms, ead_term negation, bool narrow);

/* Those of the numerals that a negation leaves, where it allows only fractions or forbids multiples. */
ead_dfa *ead_negated_numerals(ead_schemas *c, const ead_terms *terms, unsigned types, ead_dfa *numerals);

ead_origin ead_choice_origin(ead_term term);

/* ---- schema_proofs.c. A proof has a bounded number of steps, and gives false if it is not sure. ---- */

/* Whether the terms allow no value; with `generated`, none without undeclared keys that stay out. Frees them.
 */
bool ead_proves_empty(ead_schemas *c, ead_terms terms, bool generated);

/* The same for generated values, without trying the choices that the terms themselves offer. */
bool ead_is_plainly_empty(ead_schemas *c, const ead_terms *terms);

/* ---- schema.c ---- */

/* Compiles the root, or fails. */
ead_shape *ead_compile_root(ead_schemas *c);

/* Frees the terms. The form is built later. */
ead_form *ead_form_of(ead_schemas *c, ead_terms *terms);

void ead_form_add(ead_schemas *c, ead_form *form, ead_shape *shape);

/* ---- schema_scalars.c and schema_numbers.c ---- */

/* Add the shapes of the values that an enum or a const lists, and of all values of these types. */
void ead_add_listed(ead_schemas *c, ead_form *form, const ead_terms *terms, ead_term list, unsigned types);
void ead_add_types(ead_schemas *c, ead_form *form, const ead_terms *terms, unsigned types);

/* The document's numbers, exactly as its text has them. The text outlasts the document. */
ead_decimal ead_schemas_decimal(ead_schemas *c, const json_t *value);
bool ead_numbers_are_equal(ead_schemas *c, const json_t *a, const json_t *b);

ead_shape *ead_number_shape(ead_schemas *c, const ead_terms *terms, unsigned types);

/* Adds the spellings of a listed number, if the terms allow it. */
void ead_add_listed_number(ead_schemas *c, const ead_terms *terms, unsigned types, const json_t *value,
                           ead_interner *numerals);

/* ---- schema_containers.c and schema_distinct.c ---- */

/* `value` is the one value that is allowed, or NULL. */
ead_shape *ead_array_shape(ead_schemas *c, const ead_terms *terms, json_t *value);
ead_shape *ead_object_shape(ead_schemas *c, const ead_terms *terms, json_t *value);

/* Once its parts' forms are built: counts the different keys or items that a container can have, as far as
 * its minimum needs, and refuses one in which running out of them could be a dead end. */
void ead_count_distinct(ead_schemas *c, ead_shape *container);

/* ---- schema_breadth.c ---- */

/* Fails, and may leave some patterns unenforced, unless ead_value_is_too_broad is false in every reply. */
void ead_check_breadth(ead_schemas *c, ead_form *form);

#endif
