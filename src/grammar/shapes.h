/* What a schema compiles to. A form is what may stand in one place: any of some shapes. A shape is a set of
 * strings, numerals or words, or an array or an object whose places have forms. */
#ifndef EAD_GRAMMAR_SHAPES_H
#define EAD_GRAMMAR_SHAPES_H

#include "grammar/dfa.h"

typedef struct ead_shape ead_shape;

/* A part of a schema, for messages. */
typedef struct {
    const void *json;
    const char *keyword; /* one of its keys, or NULL */
} ead_origin;

typedef struct {
    EAD_LIST(ead_shape *) shapes;
    bool possible;

    /* While compiling. */
    const void *source;
    ead_origin choice; /* the keyword that gave it several alternatives, if one did */
    bool excludes;     /* that is a oneOf, and what two branches share was left out */
} ead_form;

typedef struct {
    ead_form *key, *value; /* an array's have no key */
    size_t stamp;          /* the mark of a declared key's name, or 0; see history.h */
    bool required;
    bool in_order;           /* it comes only after the member before it, which is also required */
    uint32_t n_keys;         /* how many different keys it has, counted no further than the minimum needs */
    uint32_t required_after; /* how many of the later ones are */
} ead_member;

/* A container can end only once it has met each of its demands, as `contains` makes one. A demand is met by
 * an undeclared member that fits one of its witnesses. */
typedef struct {
    const ead_form *key; /* that of one of the members */
    ead_form *value;
    uint32_t demand; /* a bit */
    ead_origin origin;
} ead_witness;

enum { EAD_MOST_DEMANDS = 8 };

typedef enum {
    EAD_STRING, /* in quotes, with escapes */
    EAD_BARE,   /* a number, true, false or null */
    EAD_RAW,    /* a whole answer that is not JSON */
    EAD_ARRAY,
    EAD_OBJECT,
    EAD_ROOT /* holds the outermost value, as its one member */
} ead_shape_kind;

struct ead_shape {
    ead_shape_kind kind;
    uint32_t min, max; /* characters, items or properties */
    bool possible;
    size_t mark; /* its index among a matcher's marks, with which that makes sets of shapes */

    ead_dfa *dfa;
    bool any_text;   /* a string that is bound in length alone, and may use any escape */
    uint32_t *least; /* [min][n_states]: the fewest characters to an end, of more than the first index */

    /* The first n_declared come at most once each: an array's in order, and an object's with the required
     * ones first in this list. The others may come again and again, but an object has no key twice. */
    EAD_LIST(ead_member) members;
    uint32_t n_declared, n_required;
    EAD_LIST(ead_witness) witnesses;
    uint32_t demands;  /* a bit for each */
    bool unique;       /* an array has no string, number or word twice */
    bool as_grammar_1; /* an object's members all come in order, and an undeclared key may repeat */
    ead_origin origin; /* while compiling: its uniqueItems */
};

/* These bound the time of a mask, which may try every token on each pattern, and some tokens on each shape.
 */
enum { EAD_MOST_SHAPES = 1024, EAD_MOST_PATTERNS = 32 };

static inline bool ead_is_pattern(const ead_shape *s) {
    return s->kind == EAD_STRING && !s->any_text && !s->dfa->listed;
}

/* Whether a text of `count` characters that has led to the state can be ended within the bounds. */
static inline bool ead_can_end(const ead_shape *s, uint32_t state, uint32_t count) {
    const uint32_t more = count < s->min ? s->least[(size_t)(s->min - count - 1) * s->dfa->n_states + state]
                                         : s->dfa->states[state].shortest;
    return more != EAD_UNBOUNDED && (uint64_t)count + more <= s->max;
}

ead_form *ead_form_create(ead_work *work);
ead_shape *ead_shape_create(ead_work *work, ead_shape_kind kind);
ead_shape *ead_shape_of_text(ead_work *work, ead_shape_kind kind, ead_dfa *dfa, uint32_t min, uint32_t max);
ead_shape *ead_shape_of_root(ead_work *work, ead_form *form);

/* Finds which forms and shapes have a finite value. Other forms that they use are already pruned. */
void ead_forms_judge(ead_work *work, ead_form *const *forms, size_t count);

/* Then drops from a form all that is impossible, so that nothing leads to a dead end, and keeps the rest. */
void ead_form_prune(ead_form *form);

#endif
