#include "base/nodes.h"

#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

enum { MOST_ID = 63 };                  /* so that a set of nodes is one word */
enum { LEAST_SHARE_BYTES = 256 << 10 }; /* each share takes a mapping of its own, and breaks a huge page */

static bool read_cpus(cpu_set_t *out, const char *folder, unsigned id, const cpu_set_t *allowed) {
    char path[EAD_PATH_MAX];
    CPU_ZERO(out);
    snprintf(path, sizeof path, "%s/node%u", folder, id);
    if (access(path, F_OK) != 0)
        return false;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        snprintf(path, sizeof path, "%s/node%u/cpu%zu", folder, id, cpu);
        if (CPU_ISSET(cpu, allowed) && access(path, F_OK) == 0)
            CPU_SET(cpu, out);
    }
    return CPU_COUNT(out) > 0;
}

void ead_nodes_read(ead_nodes *out, const char *folder, const cpu_set_t *allowed, size_t threads) {
    size_t count = 0;
    for (unsigned id = 0; id <= MOST_ID && count < EAD_MOST_NODES; id++)
        if (read_cpus(&out->cpus[count], folder, id, allowed))
            out->ids[count++] = id;
    bool is_even = count > 0 && count <= threads;
    for (size_t i = 0; i < count; i++)
        is_even &= (size_t)CPU_COUNT(&out->cpus[i]) * count == (size_t)CPU_COUNT(allowed);
    out->count = is_even ? count : 1;
}

void ead_nodes_find(ead_nodes *out, size_t threads) {
    cpu_set_t allowed;
    int policy = MPOL_DEFAULT;
    out->count = 1;
    if (threads > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
        syscall(SYS_get_mempolicy, &policy, NULL, 0ul, NULL, 0ul) == 0 && policy == MPOL_DEFAULT)
        ead_nodes_read(out, "/sys/devices/system/node", &allowed, threads);
}

void ead_nodes_bind_thread(const ead_nodes *nodes, size_t node, pthread_t thread) {
    if (nodes->count > 1)
        pthread_setaffinity_np(thread, sizeof *nodes->cpus, &nodes->cpus[node]);
}

/* For the pages that start within the bytes. */
static void set_policy(uintptr_t start, size_t size, int policy, unsigned long ids) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), first = ead_round_up(start, page);
    syscall(SYS_mbind, first, ead_round_up(start + size, page) - first, policy, &ids, MOST_ID + 2ul, 0u);
}

void ead_nodes_interleave(const ead_nodes *nodes, void *region, size_t size) {
    if (nodes->count == 1)
        return;
    unsigned long ids = 0;
    for (size_t i = 0; i < nodes->count; i++)
        ids |= 1ul << nodes->ids[i];
    set_policy((uintptr_t)region, size, MPOL_INTERLEAVE, ids);
}

void ead_nodes_divide(const ead_nodes *nodes, void *items, size_t count, size_t item_size) {
    const size_t share = ead_node_share(count, nodes->count);
    if (nodes->count == 1 || share * item_size < LEAST_SHARE_BYTES)
        return;
    for (size_t node = 0, first = 0; first < count; node++, first += share)
        set_policy((uintptr_t)items + first * item_size, ead_min(share, count - first) * item_size,
                   MPOL_PREFERRED, 1ul << nodes->ids[node]);
}
