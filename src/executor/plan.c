#include "executor/plan.h"

#include <stdlib.h>

bool ead_plan_init(ead_plan *plan, size_t max_runs, size_t max_rows) {
    *plan = (ead_plan){
        .runs = calloc(max_runs, sizeof *plan->runs),
        .wants = calloc(max_rows, sizeof *plan->wants),
        .ids = calloc(max_rows, sizeof *plan->ids),
        .logprobs = calloc(max_rows, sizeof *plan->logprobs),
    };
    return plan->runs && plan->wants && plan->ids && plan->logprobs;
}

void ead_plan_free(ead_plan *plan) {
    free(plan->runs);
    free(plan->wants);
    free(plan->ids);
    free(plan->logprobs);
    free(plan->hidden);
}
