/* What the head's benchmarks share: a model on the CPU executor, and leaving with a message. */
#ifndef EAD_BENCH_HEAD_BENCH_H
#define EAD_BENCH_HEAD_BENCH_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/mix.h"
#include "base/system.h"
#include "executor/executor.h"

static ead_error err;

static inline void check(ead_status status) {
    if (status == EAD_OK)
        return;
    fprintf(stderr, "error: %s\n", err.message);
    exit(status == EAD_ERR_ARG ? 2 : 1);
}

/* Zeroed, and kept until the program ends. */
static inline void *reserve(size_t count, size_t size) {
    void *memory = ead_region_map(count * size);
    check(memory ? EAD_OK : ead_fail_nomem(&err));
    return memory;
}

static inline size_t count_argument(int argc, char **argv, int at, size_t otherwise) {
    if (at >= argc)
        return otherwise;
    char *rest;
    const long count = strtol(argv[at], &rest, 10);
    if (*rest || count < 1 || count > 1 << 16)
        check(ead_fail(&err, EAD_ERR_ARG, "'%s' is not a count from 1 to 65536", argv[at]));
    return (size_t)count;
}

/* Room for `sequences` of `length` positions, each filled with seeded ids. */
typedef struct {
    ead_model *model;
    ead_model_info info;
    ead_pool *pool;
    int32_t *tokens; /* [sequences][length] */
    uint32_t *pages; /* [sequences][pages_each] */
    size_t pages_each;
} workload;

static inline workload load_workload(const char *name, size_t threads, size_t sequences, size_t length) {
    workload w = {.pages_each = ead_div_up(length, EAD_PAGE)};
    ead_model_options options = ead_model_defaults();
    options.threads = threads;
    check(ead_model_load(name, &options, &w.model, &err));
    check(ead_pool_create(threads, &w.pool, &err));
    w.info = ead_model_get_info(w.model);
    if (length > w.info.context)
        check(ead_fail(&err, EAD_ERR_ARG, "the model's context is only %zu positions", w.info.context));
    w.tokens = reserve(sequences * length, sizeof *w.tokens);
    w.pages = reserve(sequences * w.pages_each, sizeof *w.pages);
    for (size_t i = 0; i < sequences * length; i++)
        w.tokens[i] = (int32_t)(ead_roll(0, i) % w.info.vocab);
    for (size_t i = 0; i < sequences * w.pages_each; i++)
        w.pages[i] = (uint32_t)i;
    return w;
}

/* Seconds. One thread is timed by its own processor time, which leaves out other programs' turns. */
static inline double now(const workload *w) {
    struct timespec t;
    clock_gettime(ead_pool_size(w->pool) == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static inline void free_workload(workload *w) {
    ead_pool_destroy(w->pool);
    ead_model_free(w->model);
}

#endif
