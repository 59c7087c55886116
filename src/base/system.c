#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/carve.h"
#include "base/file.h"

enum { SMALL_FILE = 8192, HUGE_PAGE = 2 << 20 };

/* Empty if the file cannot be read, since the beginning of a number would pass for a smaller one. */
static void read_small_file(const char *path, char text[SMALL_FILE]) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    ssize_t got = 1;
    while (fd >= 0 && size < SMALL_FILE - 1 && (got > 0 || (got < 0 && errno == EINTR))) {
        got = read(fd, text + size, SMALL_FILE - 1 - size);
        size += got > 0 ? (size_t)got : 0;
    }
    text[got < 0 ? 0 : size] = '\0';
    if (fd >= 0)
        close(fd);
}

/* The number after the first `label` in folder/name, or `fallback`. */
static size_t read_number(const char *folder, const char *name, const char *label, size_t fallback) {
    char path[EAD_PATH_MAX], text[SMALL_FILE];
    if (ead_path_join(path, folder, name, NULL) != EAD_OK)
        return fallback;
    read_small_file(path, text);
    const char *at = strstr(text, label);
    if (!at)
        return fallback;
    at += strlen(label);
    at += strspn(at, " \t");
    return *at >= '0' && *at <= '9' ? strtoull(at, NULL, 10) : fallback;
}

static void apply_cpu_limit(ead_limits *limits, size_t quota, size_t period) {
    if (quota && period)
        limits->cpus = ead_min(limits->cpus, ead_div_up(quota, period));
}

/* The lines of memory.stat that count what a group cannot give back without swap, in version 2 and in
 * version 1. Files in tmpfs count as shmem. */
static const char *const unreclaimable[] = {
    "anon ", "\nshmem ", "\nslab_unreclaimable ", "\npagetables ", "\nkernel_stack ", "\nsock ", NULL};
static const char *const unreclaimable_v1[] = {"total_rss ", "total_shmem ", NULL};

static void apply_memory_limit(ead_limits *limits, const char *folder, const char *name,
                               const char *const *labels) {
    size_t room = read_number(folder, name, "", SIZE_MAX);
    if (room >= (size_t)1 << 60) /* version 1 spells "none" as a huge number */
        return;
    for (; *labels; labels++)
        room -= ead_min(room, read_number(folder, "memory.stat", *labels, 0));
    limits->memory = ead_min(limits->memory, room);
}

/* Applies the folder's limits and those of its ancestors, up to the first `root` bytes of its path. */
static void apply_limits(ead_limits *limits, char *folder, size_t root) {
    for (;;) {
        apply_cpu_limit(limits, read_number(folder, "cpu.max", "", 0),
                        read_number(folder, "cpu.max", " ", 0));
        apply_cpu_limit(limits, read_number(folder, "cpu.cfs_quota_us", "", 0),
                        read_number(folder, "cpu.cfs_period_us", "", 0));
        apply_memory_limit(limits, folder, "memory.max", unreclaimable);
        apply_memory_limit(limits, folder, "memory.limit_in_bytes", unreclaimable_v1);
        char *slash = strrchr(folder + root, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

ead_limits ead_cgroup_limits(const char *membership, const char *mount) {
    ead_limits limits = {SIZE_MAX, SIZE_MAX};
    char text[SMALL_FILE], *rest = text;
    read_small_file(membership, text);
    for (char *line; (line = strsep(&rest, "\n"));) { /* id:controllers:path */
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        char folder[EAD_PATH_MAX];
        if (line && snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, line) < EAD_PATH_MAX)
            apply_limits(&limits, folder, strlen(mount) + 1 + strlen(controllers));
    }
    return limits;
}

static ead_limits own_limits(void) {
    return ead_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
}

static size_t allowed_cores(void) {
#ifdef __linux__
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        CPU_ZERO(&cores);
        for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (!CPU_ISSET(cpu, &allowed))
                continue;
            char folder[64];
            snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%zu/topology", cpu);
            size_t first_sibling = read_number(folder, "thread_siblings_list", "", cpu);
            CPU_SET(first_sibling, &cores);
        }
        return (size_t)CPU_COUNT(&cores);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

size_t ead_default_threads(void) {
    return ead_max(1, ead_min(allowed_cores(), own_limits().cpus));
}

/* What `ulimit -v` leaves. */
size_t ead_free_address_space(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    return limit.rlim_cur - ead_min(limit.rlim_cur, 1024 * read_number("/proc/self", "status", "VmSize:", 0));
}

size_t ead_available_memory(void) {
    size_t kib = read_number("/proc", "meminfo", "MemAvailable:", 0);
    return ead_min(ead_min(kib ? kib * 1024 : SIZE_MAX, own_limits().memory), ead_free_address_space());
}

static size_t mapped_size(size_t size) {
    return ead_round_up(ead_max(size, 1), (size_t)sysconf(_SC_PAGESIZE));
}

void *ead_region_map(size_t size) {
    if (size > SIZE_MAX / 2)
        return NULL;
    size = mapped_size(size);
    char *wide = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)wide % HUGE_PAGE;
    if (lead)
        munmap(wide, lead);
    munmap(wide + lead + size, HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
    madvise(wide + lead, size, MADV_HUGEPAGE);
#endif
    return wide + lead;
}

void ead_region_unmap(void *region, size_t size) {
    if (!region)
        return;
    ASAN_UNPOISON_MEMORY_REGION(region, size);
    munmap(region, mapped_size(size));
}

void ead_region_discard(void *region, size_t size, size_t offset, size_t count) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t start = ead_round_up(offset, page), end = (offset + count) / page * page;
    if (start >= end)
        return;
#ifdef MADV_NOHUGEPAGE
    madvise(region, mapped_size(size), MADV_NOHUGEPAGE); /* or the system would fill the hole again */
#endif
    madvise((char *)region + start, end - start, MADV_DONTNEED);
}

void ead_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

double ead_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint64_t ead_entropy(void) {
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) != 0)
        bits = (uint64_t)(ead_seconds() * 1e9) * 0x9E3779B97F4A7C15u + (uint64_t)getpid();
    return bits;
}
