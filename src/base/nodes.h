/* The machine's NUMA nodes. Threads are divided evenly among them, in order, and so are the panels of each
 * matrix, so that a thread reads weights from the memory next to it. */
#ifndef EAD_BASE_NODES_H
#define EAD_BASE_NODES_H

#include <pthread.h>
#include <sched.h>

#include "base/base.h"

enum { EAD_MOST_NODES = 32 };

/* With a count of 1, threads and memory are left to the system. */
typedef struct {
    size_t count;
    unsigned ids[EAD_MOST_NODES];
    cpu_set_t cpus[EAD_MOST_NODES];
} ead_nodes;

/* Those for so many threads of this process. A memory policy that it was started with stands. */
void ead_nodes_find(ead_nodes *out, size_t threads);

/* The nodes in a sysfs folder that have allowed processors, if each has as many and each gets a thread. */
void ead_nodes_read(ead_nodes *out, const char *folder, const cpu_set_t *allowed, size_t threads);

static inline size_t ead_node_of_thread(size_t thread, size_t threads, size_t n_nodes) {
    return thread * n_nodes / threads;
}

/* The items that each node takes. The last ones may get fewer. */
static inline size_t ead_node_share(size_t items, size_t n_nodes) {
    return ead_div_up(items, n_nodes);
}

/* These three only advise the system, so a refusal costs nothing but speed. Memory must be untouched. */
void ead_nodes_bind_thread(const ead_nodes *nodes, size_t node, pthread_t thread);
void ead_nodes_interleave(const ead_nodes *nodes, void *region, size_t size);
void ead_nodes_divide(const ead_nodes *nodes, void *items, size_t count, size_t item_size);

#endif
