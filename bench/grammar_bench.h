/* What the benchmarks of masks share: a clock, and leaving at the first failure. */
#ifndef EAD_BENCH_GRAMMAR_BENCH_H
#define EAD_BENCH_GRAMMAR_BENCH_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "grammar/trie.h"

static ead_error error;

static inline void check(ead_status status) {
    if (status == EAD_OK)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

/* On the processor, so that other programs count for less. */
static inline double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

#endif
