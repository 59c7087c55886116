/* What the operating system grants this process: processors, memory, time and entropy. */
#ifndef EAD_BASE_SYSTEM_H
#define EAD_BASE_SYSTEM_H

#include "base/base.h"

/* The cores in the affinity mask, counting hardware threads of one core once, within the cgroup's quota. */
size_t ead_default_threads(void);

/* The bytes that can still be used without swapping, within the limits of the cgroup and of the
 * address space. SIZE_MAX if unknown. */
size_t ead_available_memory(void);

/* The bytes that can still be mapped, touched or not. SIZE_MAX if there is no limit. */
size_t ead_free_address_space(void);

/* The tightest limits of a process's cgroup and its ancestors, for versions 1 and 2; SIZE_MAX for none.
 * `membership` is its /proc/PID/cgroup, and `mount` is where the hierarchy is mounted. */
typedef struct {
    size_t cpus;   /* the quota, rounded up */
    size_t memory; /* the limit, less what cannot be reclaimed */
} ead_limits;

ead_limits ead_cgroup_limits(const char *membership, const char *mount);

/* Zeroed memory on huge pages where possible. It counts only once touched. NULL on failure. */
void *ead_region_map(size_t size);
void ead_region_unmap(void *region, size_t size);

/* Gives back the memory behind `count` bytes of a region, whose contents are then unspecified. */
void ead_region_discard(void *region, size_t size, size_t offset, size_t count);

/* Hands freed heap memory back to the system. */
void ead_trim_heap(void);

/* Seconds on a clock that never goes back. */
double ead_seconds(void);

uint64_t ead_entropy(void);

#endif
