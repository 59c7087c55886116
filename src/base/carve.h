/* Cuts many arrays out of one region. A function that lays them out runs twice: with no base, to measure,
 * and then with the region. */
#ifndef EAD_BASE_CARVE_H
#define EAD_BASE_CARVE_H

#include "base/base.h"

typedef struct {
    char *base;
    size_t used;
} ead_carver;

/* Pieces lie two cache lines apart, so that threads do not share one by accident. */
static inline void *ead_carve(ead_carver *carver, size_t count, size_t item_size) {
    size_t at = carver->used;
    carver->used += ead_round_up(count * item_size, 128);
    return carver->base ? carver->base + at : NULL;
}

#define EAD_CARVE(carver, array, count) ((array) = ead_carve(carver, count, sizeof *(array)))

#endif
