/* Seeded choices, the same on every machine. */
#ifndef EAD_TESTS_DICE_H
#define EAD_TESTS_DICE_H

#include <stdbool.h>

#include "base/base.h"
#include "base/mix.h"

static inline size_t random_below(uint64_t *state, size_t limit) {
    return (size_t)(ead_roll(0, (*state)++) % limit);
}

static inline bool one_in(uint64_t *state, size_t n) {
    return random_below(state, n) == 0;
}

static inline uint64_t random_start(uint64_t seed) {
    return ead_roll(1, seed);
}

#endif
