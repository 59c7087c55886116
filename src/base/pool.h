/* A parallel `for`. The caller works too, and never waits for a thread that has not started a task, so
 * a pool with more threads than free cores slows down gently. */
#ifndef EAD_BASE_POOL_H
#define EAD_BASE_POOL_H

#include <pthread.h>

#include "base/nodes.h"

enum { EAD_MAX_THREADS = 1024 };

typedef struct ead_pool ead_pool;

/* `thread` is below ead_pool_size, and no two tasks run with the same one at once. */
typedef void ead_task_fn(void *context, size_t task, size_t thread);

/* `threads` counts the caller; 0 means ead_default_threads. */
ead_status ead_pool_create(size_t threads, ead_pool **out, ead_error *err);
void ead_pool_destroy(ead_pool *pool);

size_t ead_pool_size(const ead_pool *pool);

/* Those among which its threads are divided. The caller counts as the first node's, but is not moved there.
 */
const ead_nodes *ead_pool_nodes(const ead_pool *pool);

/* Runs tasks 0 to count - 1 and returns when all are done. Each thread starts on its own run of
 * consecutive tasks, then helps the others. One caller at a time. With a NULL pool, as an engine on a
 * device has, the caller runs them all. */
void ead_pool_run(ead_pool *pool, size_t count, ead_task_fn *fn, void *context);

/* Starts a thread that leaves signals to the host program's own. */
ead_status ead_thread_start(pthread_t *thread, void *(*body)(void *), void *argument, ead_error *err);

#endif
