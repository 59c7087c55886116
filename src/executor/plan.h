/* Building a plan in arrays that are reserved once. */
#ifndef EAD_EXECUTOR_PLAN_H
#define EAD_EXECUTOR_PLAN_H

#include "executor/executor.h"

/* Returns false when memory runs out. Free it either way. */
bool ead_plan_init(ead_plan *plan, size_t max_runs, size_t max_rows);
void ead_plan_free(ead_plan *plan);

static inline void ead_plan_clear(ead_plan *plan) {
    plan->n_runs = plan->n_rows = plan->n_wants = 0;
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

#endif
