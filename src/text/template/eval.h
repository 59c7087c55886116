/* Running a tree: expressions in eval.c, statements and macros in execute.c, `for` in loop.c. */
#ifndef EAD_TEXT_TEMPLATE_EVAL_H
#define EAD_TEXT_TEMPLATE_EVAL_H

#include "text/template/syntax.h"

/* The variables of one entry to a scope. */
struct tpl_frame {
    tpl_frame *outer;  /* of the enclosing scope in the source */
    size_t text_begin; /* where the scope's text starts in the writer */
    bool closed;       /* the scope has ended; only a macro kept in a namespace can still lead here */
    tpl_value slots[];
};

tpl_frame *ead_tpl_frame(tpl_run *run, const tpl_scope *scope, tpl_frame *outer);

static inline tpl_value *ead_tpl_variable(tpl_frame *frame, tpl_place place) {
    for (uint32_t i = 0; i < place.hops; i++)
        frame = frame->outer;
    return &frame->slots[place.index];
}

tpl_value ead_tpl_eval(tpl_run *run, tpl_frame *frame, const tpl_node *node);
void ead_tpl_assign(tpl_run *run, tpl_frame *frame, const tpl_node *target, tpl_value value);

/* Runs a scope's statements in its frame, and closes that. A break or continue is left in run->flow. */
void ead_tpl_execute(tpl_run *run, tpl_frame *frame, const tpl_node *scope);

tpl_value ead_tpl_call_macro(tpl_run *run, tpl_value macro, const tpl_arguments *arguments);
void ead_tpl_run_loop(tpl_run *run, tpl_frame *frame, const tpl_node *node);

#endif
