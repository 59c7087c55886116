/* What expressions do with values: operators, subscripts, filters, tests, methods and functions. */
#ifndef EAD_TEXT_TEMPLATE_BUILTINS_H
#define EAD_TEXT_TEMPLATE_BUILTINS_H

#include "text/template/print.h"

/* In operators.c. The comparisons come first. */
typedef enum {
    TPL_EQ,
    TPL_NE,
    TPL_LT,
    TPL_LE,
    TPL_GT,
    TPL_GE,
    TPL_IN,
    TPL_NOT_IN,
    TPL_ADD,
    TPL_SUBTRACT,
    TPL_CONCAT,
    TPL_MULTIPLY,
    TPL_DIVIDE,
    TPL_FLOOR_DIVIDE,
    TPL_MODULO,
    TPL_POWER
} tpl_operator;

tpl_value ead_tpl_operate(tpl_run *run, tpl_operator op, tpl_value a, tpl_value b);

/* +number or -number. */
tpl_value ead_tpl_sign(tpl_run *run, tpl_value number, bool negate);

/* In access.c. `a.b` prefers a method to a key, and `a['b']` a key to a method. */
tpl_value ead_tpl_attribute(tpl_run *run, tpl_value value, tpl_value name);
tpl_value ead_tpl_item(tpl_run *run, tpl_value value, tpl_value key);

/* Any of the three may be absent or none. */
tpl_value ead_tpl_slice(tpl_run *run, tpl_value value, tpl_value start, tpl_value stop, tpl_value step);

typedef struct {
    tpl_value positional; /* a tuple */
    tpl_value named;      /* a dict */
} tpl_arguments;

#define TPL_NO_ARGUMENTS ((tpl_arguments){TPL_EMPTY(TPL_TUPLE), TPL_EMPTY(TPL_DICT)})

enum { TPL_MAX_PARAMETERS = 4 };

typedef struct {
    tpl_value self;                    /* what is filtered or tested, or a method's object */
    tpl_value arg[TPL_MAX_PARAMETERS]; /* by parameter; absent if left out */
    tpl_arguments rest;                /* for the parameter list "*" */
    int variant;
} tpl_call;

struct tpl_builtin {
    const char *name;
    const char *parameters; /* names with spaces between, "?" after optional ones; or "*" for any */
    tpl_value (*function)(tpl_run *run, const tpl_call *call);
    int variant; /* tells apart the names that share a function */
};

/* In builtins.c. A table ends with a NULL name. */
const tpl_builtin *ead_tpl_lookup(const tpl_builtin *table, ead_str name);
tpl_value ead_tpl_call_builtin(tpl_run *run, const tpl_builtin *builtin, tpl_value self,
                               const tpl_arguments *arguments);

/* These refuse a name that we lack. */
const tpl_builtin *ead_tpl_need_filter(tpl_run *run, ead_str name);
const tpl_builtin *ead_tpl_need_test(tpl_run *run, ead_str name);

/* NULL for a name that we lack. */
const tpl_builtin *ead_tpl_filter(ead_str name);

/* One table in each of filters.c, sequences.c, predicates.c and functions.c. */
extern const tpl_builtin ead_tpl_value_filters[], ead_tpl_sequence_filters[], ead_tpl_tests[],
    ead_tpl_functions[];

/* In methods.c. Python's attribute of that name, or an absent value if it has none. */
tpl_value ead_tpl_method(tpl_run *run, tpl_value self, ead_str name);
tpl_value ead_tpl_bind(tpl_run *run, const tpl_builtin *method, tpl_value self);

/* In functions.c. Sets a namespace's attribute. */
void ead_tpl_namespace_set(tpl_run *run, tpl_value space, tpl_value name, tpl_value value);

/* In loop.c. */
tpl_value ead_tpl_loop_attribute(tpl_run *run, tpl_value loop, ead_str name);

#endif
