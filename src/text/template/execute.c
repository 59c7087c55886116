/* Frames, statements and macro calls. */
#include "text/template/eval.h"

tpl_frame *ead_tpl_frame(tpl_run *run, const tpl_scope *scope, tpl_frame *outer) {
    tpl_frame *frame = ead_tpl_alloc(run, sizeof *frame + scope->n_slots * sizeof(tpl_value), 1);
    *frame = (tpl_frame){.outer = outer, .text_begin = run->text.size};
    tpl_value *value = frame->slots;
    for (const tpl_slot *slot = scope->slots; slot; slot = slot->next) {
        ead_tpl_charge(run, 1 + slot->source.hops / 4);
        *value++ = slot->inherits ? *ead_tpl_variable(frame, slot->source) : ead_tpl_undefined(slot->name);
    }
    return frame;
}

void ead_tpl_assign(tpl_run *run, tpl_frame *frame, const tpl_node *target, tpl_value value) {
    if (target->kind == NODE_STORE) {
        frame->slots[target->place.index] = value;
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        ead_tpl_namespace_set(run, ead_tpl_eval(run, frame, target->a), target->value, value);
        return;
    }
    ead_tpl_enter(run);
    tpl_value items = ead_tpl_iterate(run, value);
    size_t count = 0;
    for (const tpl_node *part = target->a; part; part = part->next, count++)
        if (count < items.size)
            ead_tpl_assign(run, frame, part, ead_tpl_at(items, count));
    if (count != items.size)
        ead_tpl_raise(run, "cannot unpack %u items into %zu names", items.size, count);
    ead_tpl_charge(run, count);
    ead_tpl_leave(run);
}

static void run_statements(tpl_run *run, tpl_frame *frame, const tpl_node *first);

static void run_output(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_region region = ead_tpl_region_begin(run);
    tpl_value value = ead_tpl_eval(run, frame, node->a);
    if (value.kind != TPL_ABSENT)
        ead_tpl_write_value(run, value);
    ead_tpl_region_end(run, region);
}

static void run_set(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value value = ead_tpl_eval(run, frame, node->a);
    if (value.kind != TPL_ABSENT)
        ead_tpl_assign(run, frame, node->b, value);
}

static void run_if(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    const tpl_node *branch = node->a;
    while (branch && branch->a && !ead_tpl_truth(ead_tpl_eval(run, frame, branch->a)))
        branch = branch->next;
    if (branch)
        run_statements(run, frame, branch->b);
}

static void run_with(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_frame *inner = ead_tpl_frame(run, &node->b->scope, frame);
    for (const tpl_node *value = node->a, *target = node->b->a; value;
         value = value->next, target = target->next)
        ead_tpl_assign(run, inner, target, ead_tpl_eval(run, frame, value));
    ead_tpl_execute(run, inner, node->b);
}

static void run_jump(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    (void)frame;
    run->flow = node->op;
}

static void run_statements(tpl_run *run, tpl_frame *frame, const tpl_node *first) {
    static void (*const runners[])(tpl_run *, tpl_frame *, const tpl_node *) = {
        [NODE_OUTPUT] = run_output,    [NODE_SET] = run_set,   [NODE_IF] = run_if,
        [NODE_FOR] = ead_tpl_run_loop, [NODE_WITH] = run_with, [NODE_JUMP] = run_jump,
    };
    uint32_t line = run->line;
    ead_tpl_enter(run);
    for (const tpl_node *node = first; node && run->flow == TPL_FLOW_NEXT; node = node->next) {
        run->line = node->line;
        ead_tpl_charge(run, 1);
        runners[node->kind](run, frame, node);
    }
    ead_tpl_leave(run);
    run->line = line;
}

void ead_tpl_execute(tpl_run *run, tpl_frame *frame, const tpl_node *scope) {
    run_statements(run, frame, scope->b);
    frame->closed = true;
}

/* The named arguments that no parameter takes. */
static tpl_value spare_named(tpl_run *run, const tpl_node *parameters, const tpl_arguments *arguments) {
    tpl_value named = arguments->named, spare = TPL_EMPTY(TPL_DICT);
    for (size_t i = 0; i < named.size; i++) {
        const tpl_node *taker = parameters;
        for (size_t index = 0; taker; taker = taker->next, index++) {
            bool open = taker->op ? taker->op == SPECIAL_CALLER : index >= arguments->positional.size;
            if (ead_tpl_equal(run, taker->value, named.items[2 * i]) && open)
                break;
        }
        if (!taker)
            ead_tpl_put(run, &spare, named.items[2 * i], named.items[2 * i + 1]);
    }
    return spare;
}

/* NULL if the call gives this parameter nothing. */
static const tpl_value *argument_for(tpl_run *run, const tpl_node *parameter, size_t index,
                                     const tpl_arguments *arguments) {
    if (!parameter->op && index < arguments->positional.size)
        return &arguments->positional.items[index];
    return ead_tpl_find(run, arguments->named, parameter->value);
}

static void bind_parameters(tpl_run *run, tpl_frame *frame, const tpl_node *macro,
                            const tpl_arguments *arguments) {
    const tpl_node *parameters = macro->a->a;
    tpl_value positional = arguments->positional, named = spare_named(run, parameters, arguments);
    size_t index = 0;
    for (const tpl_node *parameter = parameters; parameter; parameter = parameter->next, index++) {
        tpl_value *slot = &frame->slots[parameter->place.index];
        const tpl_value *given = argument_for(run, parameter, index, arguments);
        if (parameter->op == SPECIAL_KWARGS || parameter->op == SPECIAL_VARARGS) {
            tpl_value *spare = parameter->op == SPECIAL_KWARGS ? &named : &positional;
            *slot = *spare;
            spare->size = 0;
        } else if (given) {
            *slot = *given;
        }
        if (!parameter->op && positional.size) {
            positional.items++;
            positional.size--;
        }
        ead_tpl_charge(run, 1);
    }
    if (positional.size || named.size)
        ead_tpl_raise(run, "the macro '%.*s' got an argument that it does not take",
                      EAD_STR_ARG(ead_tpl_view(macro->value)));

    /* A default may use any parameter that was given, and the defaults before it. */
    index = 0;
    for (const tpl_node *parameter = parameters; parameter; parameter = parameter->next, index++)
        if (parameter->a && !argument_for(run, parameter, index, arguments))
            frame->slots[parameter->place.index] = ead_tpl_eval(run, frame, parameter->a);
}

tpl_value ead_tpl_call_macro(tpl_run *run, tpl_value macro, const tpl_arguments *arguments) {
    if (macro.frame->closed)
        ead_tpl_lack(run, "calling a macro after the block that defines it has ended");
    size_t begin = run->text.size;
    tpl_region region = ead_tpl_region_begin(run);
    tpl_frame *frame = ead_tpl_frame(run, &macro.node->a->scope, macro.frame);
    bind_parameters(run, frame, macro.node, arguments);
    ead_tpl_execute(run, frame, macro.node->a);
    ead_tpl_region_end(run, region);
    return ead_tpl_take(run, begin);
}
