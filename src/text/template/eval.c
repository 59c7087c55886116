/* Expressions. Each kind has a function of its own, reached through a table, so that a level of recursion
 * holds only that kind's locals on the stack. */
#include "text/template/eval.h"

typedef tpl_value evaluator(tpl_run *run, tpl_frame *frame, const tpl_node *node);

static tpl_value eval_constant(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    (void)run, (void)frame;
    return node->value;
}

static tpl_value eval_load(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    ead_tpl_charge(run, node->place.hops / 4);
    return *ead_tpl_variable(frame, node->place);
}

static tpl_value eval_list(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value list = TPL_EMPTY(node->kind == NODE_LIST ? TPL_LIST : TPL_TUPLE);
    for (const tpl_node *item = node->a; item; item = item->next)
        ead_tpl_push(run, &list, ead_tpl_eval(run, frame, item));
    return list;
}

static tpl_value eval_dict(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value dict = TPL_EMPTY(TPL_DICT);
    for (const tpl_node *item = node->a; item; item = item->next->next) {
        tpl_value key = ead_tpl_eval(run, frame, item);
        ead_tpl_put(run, &dict, key, ead_tpl_eval(run, frame, item->next));
    }
    return dict;
}

static tpl_value eval_attribute(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    return ead_tpl_attribute(run, ead_tpl_eval(run, frame, node->a), node->value);
}

static tpl_value eval_item(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value subject = ead_tpl_eval(run, frame, node->a);
    return ead_tpl_item(run, subject, ead_tpl_eval(run, frame, node->b));
}

static tpl_value eval_slice(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    const tpl_node *const parts[] = {node->a, node->b, node->c, node->d};
    tpl_value values[EAD_COUNT(parts)];
    for (size_t i = 0; i < EAD_COUNT(parts); i++)
        values[i] = parts[i] ? ead_tpl_eval(run, frame, parts[i]) : TPL_EMPTY(TPL_ABSENT);
    return ead_tpl_slice(run, values[0], values[1], values[2], values[3]);
}

static void add_named(tpl_run *run, tpl_arguments *arguments, tpl_value name, tpl_value value) {
    if (ead_tpl_find(run, arguments->named, ead_tpl_need(run, name, TPL_STRING)))
        ead_tpl_raise(run, "the argument '%.*s' is given twice", EAD_STR_ARG(ead_tpl_view(name)));
    ead_tpl_put(run, &arguments->named, name, value);
}

static void eval_arguments(tpl_run *run, tpl_frame *frame, const tpl_node *first, tpl_arguments *arguments) {
    *arguments = TPL_NO_ARGUMENTS;
    for (const tpl_node *argument = first; argument; argument = argument->next) {
        tpl_value value = ead_tpl_eval(run, frame, argument->a);
        if (argument->op == PASS_POSITIONAL)
            ead_tpl_push(run, &arguments->positional, value);
        else if (argument->op == PASS_NAMED)
            add_named(run, arguments, argument->value, value);
        else if (argument->op == PASS_LIST)
            ead_tpl_push_all(run, &arguments->positional, ead_tpl_iterate(run, value));
        else
            for (size_t i = 0; i < ead_tpl_need(run, value, TPL_DICT).size; i++)
                add_named(run, arguments, value.items[2 * i], value.items[2 * i + 1]);
    }
}

static tpl_value eval_call(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value callee = ead_tpl_eval(run, frame, node->a);
    tpl_arguments arguments;
    eval_arguments(run, frame, node->b, &arguments);
    if (callee.kind == TPL_MACRO)
        return ead_tpl_call_macro(run, callee, &arguments);
    ead_tpl_need(run, callee, TPL_FUNCTION);
    return ead_tpl_call_builtin(run, callee.builtin, callee.items ? *callee.items : TPL_EMPTY(TPL_NONE),
                                &arguments);
}

static tpl_value eval_filter(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    const tpl_builtin *builtin = node->builtin;
    if (!builtin)
        builtin = (node->kind == NODE_TEST ? ead_tpl_need_test
                                           : ead_tpl_need_filter)(run, ead_tpl_view(node->value));
    tpl_value subject = ead_tpl_eval(run, frame, node->a);
    tpl_arguments arguments;
    eval_arguments(run, frame, node->b, &arguments);
    return ead_tpl_call_builtin(run, builtin, subject, &arguments);
}

static tpl_value eval_unary(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value value = ead_tpl_eval(run, frame, node->a);
    return node->kind == NODE_NOT ? ead_tpl_bool(!ead_tpl_truth(value)) : ead_tpl_sign(run, value, node->op);
}

static tpl_value eval_logic(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value left = ead_tpl_eval(run, frame, node->a);
    return ead_tpl_truth(left) == (node->kind == NODE_OR) ? left : ead_tpl_eval(run, frame, node->b);
}

static tpl_value eval_binary(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value left = ead_tpl_eval(run, frame, node->a);
    return ead_tpl_operate(run, node->op, left, ead_tpl_eval(run, frame, node->b));
}

static tpl_value eval_compare(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value left = ead_tpl_eval(run, frame, node->a);
    for (const tpl_node *operand = node->b; operand; operand = operand->next) {
        tpl_value right = ead_tpl_eval(run, frame, operand->a);
        if (!ead_tpl_operate(run, operand->op, left, right).integer)
            return ead_tpl_bool(false);
        left = right;
    }
    return ead_tpl_bool(true);
}

static tpl_value eval_choice(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    const tpl_node *chosen = ead_tpl_truth(ead_tpl_eval(run, frame, node->a)) ? node->b : node->c;
    return chosen ? ead_tpl_eval(run, frame, chosen) : ead_tpl_undefined(ead_str_of(""));
}

static tpl_value eval_macro(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    (void)run;
    return (tpl_value){.kind = TPL_MACRO, .node = node, .frame = frame};
}

/* A block that is left by break or continue has no value, and its text is lost. */
static tpl_value eval_capture(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_frame *inner = ead_tpl_frame(run, &node->a->scope, frame);
    ead_tpl_execute(run, inner, node->a);
    if (run->flow == TPL_FLOW_NEXT)
        return ead_tpl_eval(run, inner, node->a->c);
    ead_tpl_unwrite(run, inner->text_begin);
    return TPL_EMPTY(TPL_ABSENT);
}

static tpl_value eval_captured(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    (void)node;
    return ead_tpl_take(run, frame->text_begin);
}

tpl_value ead_tpl_eval(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    static evaluator *const evaluators[] = {
        [NODE_CONSTANT] = eval_constant, [NODE_LOAD] = eval_load,       [NODE_LIST] = eval_list,
        [NODE_TUPLE] = eval_list,        [NODE_DICT] = eval_dict,       [NODE_ATTRIBUTE] = eval_attribute,
        [NODE_ITEM] = eval_item,         [NODE_SLICE] = eval_slice,     [NODE_CALL] = eval_call,
        [NODE_FILTER] = eval_filter,     [NODE_TEST] = eval_filter,     [NODE_NOT] = eval_unary,
        [NODE_SIGN] = eval_unary,        [NODE_AND] = eval_logic,       [NODE_OR] = eval_logic,
        [NODE_BINARY] = eval_binary,     [NODE_COMPARE] = eval_compare, [NODE_CHOICE] = eval_choice,
        [NODE_MACRO] = eval_macro,       [NODE_CAPTURE] = eval_capture, [NODE_CAPTURED] = eval_captured,
    };
    assert(node->kind < EAD_COUNT(evaluators));
    uint32_t line = run->line;
    run->line = node->line;
    ead_tpl_enter(run);
    tpl_value value = evaluators[node->kind](run, frame, node);
    ead_tpl_leave(run);
    run->line = line;
    return value;
}
