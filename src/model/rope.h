/* RoPE: how fast each pair of a head's values turns with the position. */
#ifndef EAD_MODEL_ROPE_H
#define EAD_MODEL_ROPE_H

#include "base/base.h"
#include "kernels/shapes.h"

typedef struct {
    size_t width; /* the first values of a head, which are rotated; value i pairs with value width / 2 + i */
    double base;
    double linear;                      /* divides every frequency; 1 for none */
    double slow, low, high, trained_on; /* Llama 3's bands; slow is 0 for none */
} ead_rope;

/* One table of frequencies, which layers share. */
typedef struct {
    ead_rope rope;
    float *divisors;                         /* GGUF's table, which stands for the bands; or NULL */
    size_t index;                            /* among the tables of its program */
    float frequencies[EAD_MAX_HEAD_DIM / 2]; /* radians per position */
} ead_rotation;

/* Fills in the frequencies. */
void ead_rotation_compute(ead_rotation *rotation);

#endif
