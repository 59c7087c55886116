/* Makes a test program's sleeps a hundred times shorter, so that the hub's retries take no time. Include it
 * once. */
#ifndef EAD_TESTS_SHORT_WAITS_H
#define EAD_TESTS_SHORT_WAITS_H

#include <time.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int nanosleep(const struct timespec *asked, struct timespec *rest) {
    (void)rest;
    const struct timespec shorter = {asked->tv_sec / 100,
                                     asked->tv_sec % 100 * 10000000 + asked->tv_nsec / 100};
    clock_nanosleep(CLOCK_MONOTONIC, 0, &shorter, NULL);
    return 0;
}

#endif
