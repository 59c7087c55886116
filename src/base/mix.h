/* A mixer for keys. */
#ifndef EAD_BASE_MIX_H
#define EAD_BASE_MIX_H

#include <stdint.h>

/* A bijection in which every input bit reaches every output bit (SplitMix64's finaliser). */
static inline uint64_t ead_mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

/* Folds one more value into a rolling hash. */
static inline uint64_t ead_roll(uint64_t hash, uint64_t value) {
    return ead_mix(hash + (value + 1) * 0x9E3779B97F4A7C15u);
}

#endif
