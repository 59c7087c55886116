/* The tree that the parser builds and the evaluator walks. */
#ifndef EAD_TEXT_TEMPLATE_SYNTAX_H
#define EAD_TEXT_TEMPLATE_SYNTAX_H

#include "text/template/builtins.h"

/* The comments say what the fields hold; "a..." is a chain linked by `next`, and "a?" may be NULL.
 * Children are in the order in which Jinja meets their names, which decides what the names mean. */
typedef enum {
    /* Expressions */
    NODE_CONSTANT,  /* value */
    NODE_LOAD,      /* value: the name; place */
    NODE_LIST,      /* a... */
    NODE_TUPLE,     /* a...; also a target, of targets */
    NODE_DICT,      /* a...: keys and values in turn */
    NODE_ATTRIBUTE, /* a, value: the name; also a target, in a namespace */
    NODE_ITEM,      /* a[b] */
    NODE_SLICE,     /* a[b?:c?:d?] */
    NODE_CALL,      /* a(b...) */
    NODE_FILTER,    /* a | value(b...); builtin, or NULL for one that we lack */
    NODE_TEST,      /* a is value(b...); the same */
    NODE_NOT,       /* a */
    NODE_SIGN,      /* a; op: whether to negate */
    NODE_AND,       /* a, b */
    NODE_OR,        /* a, b */
    NODE_BINARY,    /* a op b */
    NODE_COMPARE,   /* a, b...: operands */
    NODE_CHOICE,    /* b if a else c? */
    NODE_MACRO,     /* a: its scope; value: its name */
    NODE_CAPTURE,   /* a: a scope whose c, applied to its text, is the result */
    NODE_CAPTURED,  /* that text */
    /* Statements */
    NODE_OUTPUT, /* a */
    NODE_SET,    /* b = a */
    NODE_IF,     /* a...: branches */
    NODE_FOR,    /* a: the sequence; scopes b? for the filter, c for the body and d? for else */
    NODE_WITH,   /* a...: values for the parameters of the scope b */
    NODE_JUMP,   /* op: a tpl_flow */
    /* Parts */
    NODE_STORE, /* a target. value: the name; place. As a macro's parameter, a?: its default; op: tpl_special
                 */
    NODE_OPERAND,  /* op a, in a chain of comparisons */
    NODE_ARGUMENT, /* a; op: tpl_passing; value: the name */
    NODE_BRANCH,   /* a?: the condition; b... */
    NODE_SCOPE     /* a...: parameters, which are targets; b...: statements; c?: an expression; scope */
} tpl_node_kind;

typedef enum { PASS_POSITIONAL, PASS_NAMED, PASS_LIST, PASS_DICT } tpl_passing;

/* A macro that mentions one of these names gains it as a parameter. */
typedef enum { SPECIAL_NONE, SPECIAL_CALLER, SPECIAL_KWARGS, SPECIAL_VARARGS } tpl_special;

/* A variable: slot `index` of the frame that lies `hops` scopes out. */
typedef struct {
    uint32_t hops, index;
} tpl_place;

/* On entry to its scope a slot is undefined, or if `inherits` a copy of the variable at `source`. */
typedef struct tpl_slot {
    ead_str name;
    bool inherits;
    tpl_place source;
    struct tpl_slot *next;
} tpl_slot;

typedef struct {
    tpl_slot *slots;
    uint32_t n_slots;
} tpl_scope;

struct tpl_node {
    uint8_t kind, op;
    uint32_t line;
    tpl_node *a, *b, *c, *d, *next;
    tpl_value value;
    union {
        tpl_place place;
        tpl_scope scope;
        const tpl_builtin *builtin;
    };
};

/* Returns the template's scope. */
tpl_node *ead_tpl_parse(tpl_run *run, ead_str source);

/* Gives every name its place, and returns the scope around the template: the names that it looks up
 * among the caller's variables and the global functions. */
tpl_scope ead_tpl_resolve(tpl_run *run, tpl_node *root);

#endif
