/* A parallel `for` for code that may have no pool, as an engine on a device has none. */
#ifndef EAD_BASE_TASKS_H
#define EAD_BASE_TASKS_H

#include "base/pool.h"

/* As ead_pool_run. If the pool is NULL, the caller runs every task. */
static inline void ead_run_tasks(ead_pool *pool, size_t count, ead_task_fn *fn, void *context) {
    if (pool) {
        ead_pool_run(pool, count, fn, context);
        return;
    }
    for (size_t task = 0; task < count; task++)
        fn(context, task, 0);
}

#endif
