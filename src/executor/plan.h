/* Building a plan in arrays that are reserved once. */
#ifndef EAD_EXECUTOR_PLAN_H
#define EAD_EXECUTOR_PLAN_H

#include "executor/executor.h"

/* Returns false when memory runs out. Free it either way. A caller that wants hidden states sets `hidden`,
 * which the plan then owns. */
bool ead_plan_init(ead_plan *plan, size_t max_runs, size_t max_rows);
void ead_plan_free(ead_plan *plan);

static inline void ead_plan_clear(ead_plan *plan) {
    plan->n_runs = 0;
    plan->n_rows = 0;
    plan->n_wants = 0;
    plan->n_hidden = 0;
}

static inline void ead_plan_add_run(ead_plan *plan, ead_run run) {
    plan->runs[plan->n_runs++] = run;
    plan->n_rows += run.n_rows;
}

/* For the last run, whose wanted rows are its last. */
static inline void ead_plan_add_want(ead_plan *plan, ead_head_row row) {
    plan->runs[plan->n_runs - 1].n_wanted++;
    plan->wants[plan->n_wants++] = row;
}

/* The same for a row that wants its hidden state. All later wants must be such too. */
static inline void ead_plan_add_hidden(ead_plan *plan) {
    ead_plan_add_want(plan, (ead_head_row){0});
    plan->n_hidden++;
}

#endif
