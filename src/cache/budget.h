/* What a context takes of a cache's bytes, and which slots a budget buys. */
#ifndef EAD_CACHE_BUDGET_H
#define EAD_CACHE_BUDGET_H

#include "executor/executor.h"

/* How a cache will be used. */
typedef struct {
    const ead_outline *outline;
    size_t rows;     /* the most that one sequence must be able to compute in a step */
    size_t parallel; /* sequences */
    bool divided;    /* memory cannot pass from one kind of state to another, so each gets a fixed part */
} ead_cache_use;

/* The bytes that hold one whole context, with the windows and recurrent states of this many sequences in all.
 */
size_t ead_context_bytes(const ead_cache_use *use, size_t context, size_t n_sequences);

/* The longest context, up to `limit`, for which those bytes are within the budget. */
size_t ead_longest_context(const ead_cache_use *use, size_t budget, size_t limit, size_t n_sequences);

/* The budget must hold the context. */
ead_capacity ead_capacity_of_budget(const ead_cache_use *use, size_t budget, size_t context);

#endif
