/* Which of a job's tasks a thread takes. The pool and its simulation share this. */
#ifndef EAD_BASE_STEALING_H
#define EAD_BASE_STEALING_H

#include "base/base.h"

/* A thread gives up on a job once so many ranges in a row had nothing left, however many threads there are.
 */
enum { EAD_MOST_MISSES = 6 };

/* Where a thread's own range starts. */
static inline size_t ead_first_task(size_t thread, size_t threads, size_t count) {
    return ead_div_up(count * thread, threads);
}

/* The thread whose range is the next to be tried, from try 0 up to threads - 1. Its own is first, and then
 * the nearest on either side, which are likely on its node. */
static inline size_t ead_victim(size_t self, size_t threads, size_t try) {
    const size_t distance = (try + 1) / 2;
    return (try % 2 ? self + distance : self + threads - distance) % threads;
}

#endif
