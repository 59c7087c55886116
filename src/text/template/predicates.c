/* Jinja's tests: what may follow `is`. */
#include "text/template/builtins.h"

/* Sets of kinds. Jinja's undefined value can be iterated, measured, indexed and called. */
enum {
    NUMBERS = 1 << TPL_BOOL | 1 << TPL_INT | 1 << TPL_FLOAT,
    SEQUENCES = 1 << TPL_UNDEFINED | 1 << TPL_STRING | 1 << TPL_LIST | 1 << TPL_TUPLE | 1 << TPL_RANGE |
                1 << TPL_DICT,
    ITERABLES =
        SEQUENCES | 1 << TPL_KEYS | 1 << TPL_VALUES | 1 << TPL_ITEMS | 1 << TPL_GENERATOR | 1 << TPL_LOOP,
    CALLABLES = 1 << TPL_UNDEFINED | 1 << TPL_LOOP | 1 << TPL_MACRO | 1 << TPL_FUNCTION,
};

static tpl_value test_kind(tpl_run *run, const tpl_call *call) {
    (void)run;
    return ead_tpl_bool((unsigned)call->variant >> call->self.kind & 1);
}

static tpl_value test_boolean(tpl_run *run, const tpl_call *call) {
    (void)run;
    return ead_tpl_bool(call->self.kind == TPL_BOOL && call->self.integer == call->variant);
}

static tpl_value test_escaped(tpl_run *run, const tpl_call *call) {
    (void)run;
    return ead_tpl_bool(call->self.safe);
}

static tpl_value test_operator(tpl_run *run, const tpl_call *call) {
    return ead_tpl_operate(run, (tpl_operator)call->variant, call->self, call->arg[0]);
}

static tpl_value test_remainder(tpl_run *run, const tpl_call *call) {
    tpl_value rest = ead_tpl_operate(run, TPL_MODULO, call->self, ead_tpl_or(call->arg[0], ead_tpl_int(2)));
    return ead_tpl_operate(run, TPL_EQ, rest, ead_tpl_int(call->variant));
}

static tpl_value test_class(tpl_run *run, const tpl_call *call) {
    return ead_tpl_bool(
        ead_tpl_is_of_class(run, ead_tpl_to_string(run, call->self), (tpl_class)call->variant));
}

/* Whether two equal strings or numbers are one object is up to the Python at hand. */
static tpl_value test_sameas(tpl_run *run, const tpl_call *call) {
    tpl_value a = call->self, b = call->arg[0];
    if (a.kind == TPL_NAMESPACE && b.kind == TPL_NAMESPACE)
        return ead_tpl_bool(a.object == b.object);
    bool same = a.kind == b.kind && ead_tpl_equal(run, a, b);
    if (same && a.kind != TPL_NONE && a.kind != TPL_BOOL)
        ead_tpl_lack(run, "'sameas' on %s", ead_tpl_kind_name(a));
    return ead_tpl_bool(same);
}

const tpl_builtin ead_tpl_tests[] = {
    {"boolean", "", test_kind, 1 << TPL_BOOL},
    {"callable", "", test_kind, CALLABLES},
    {"defined", "", test_kind, ~(1 << TPL_UNDEFINED)},
    {"float", "", test_kind, 1 << TPL_FLOAT},
    {"integer", "", test_kind, 1 << TPL_INT},
    {"iterable", "", test_kind, ITERABLES},
    {"mapping", "", test_kind, 1 << TPL_DICT},
    {"none", "", test_kind, 1 << TPL_NONE},
    {"number", "", test_kind, NUMBERS},
    {"sequence", "", test_kind, SEQUENCES},
    {"string", "", test_kind, 1 << TPL_STRING},
    {"undefined", "", test_kind, 1 << TPL_UNDEFINED},
    {"false", "", test_boolean, false},
    {"true", "", test_boolean, true},
    {"escaped", "", test_escaped, 0},
    {"divisibleby", "num", test_remainder, 0},
    {"even", "", test_remainder, 0},
    {"odd", "", test_remainder, 1},
    {"lower", "", test_class, TPL_IS_LOWER},
    {"upper", "", test_class, TPL_IS_UPPER},
    {"sameas", "other", test_sameas, 0},
    {"in", "seq", test_operator, TPL_IN},
    {"==", "other", test_operator, TPL_EQ},
    {"eq", "other", test_operator, TPL_EQ},
    {"equalto", "other", test_operator, TPL_EQ},
    {"!=", "other", test_operator, TPL_NE},
    {"ne", "other", test_operator, TPL_NE},
    {"<", "other", test_operator, TPL_LT},
    {"lt", "other", test_operator, TPL_LT},
    {"lessthan", "other", test_operator, TPL_LT},
    {"<=", "other", test_operator, TPL_LE},
    {"le", "other", test_operator, TPL_LE},
    {">", "other", test_operator, TPL_GT},
    {"gt", "other", test_operator, TPL_GT},
    {"greaterthan", "other", test_operator, TPL_GT},
    {">=", "other", test_operator, TPL_GE},
    {"ge", "other", test_operator, TPL_GE},
    {0},
};
