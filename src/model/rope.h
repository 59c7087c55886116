/* RoPE: how fast each pair of a head's values turns with the position. */
#ifndef EAD_MODEL_ROPE_H
#define EAD_MODEL_ROPE_H

#include "base/base.h"
#include "kernels/shapes.h"

enum { EAD_MOST_PAIRS = EAD_MAX_HEAD_DIM / 2 };

/* In GGUF's table of divisors, that of a pair which does not turn at all. */
#define EAD_STILL_DIVISOR 1e30f

/* YaRN slows by `factor` the pairs that turned fewer than `beta_slow` times in the original context, keeps
 * those that turned more than `beta_fast` times, and blends those between. */
typedef struct {
    float factor; /* 0 for none */
    float beta_fast, beta_slow;
    bool truncate; /* the blend starts and ends at whole pairs */
} ead_yarn;

typedef struct {
    size_t width; /* the first values of a head, which are rotated; value i pairs with value width / 2 + i */
    size_t n_still;   /* the last so many pairs do not turn */
    bool neighbours;  /* in latent attention, value 2 i may pair with 2 i + 1 instead */
    bool lacks_table; /* a GGUF's table of divisors is for other layers */
    double base;
    float amplitude;        /* multiplies every cosine and sine; 1 for none */
    double linear;          /* divides every frequency; 1 for none */
    double trained_on;      /* the original context, for the bands and YaRN */
    double slow, low, high; /* Llama 3's bands; slow is 0 for none */
    ead_yarn yarn;

    /* LongRoPE slows each pair by a factor of its own: the short one, or in a sequence of more than
     * `long_from` positions, the long one. A GGUF keeps the factors as tensors instead. */
    size_t long_from; /* 0 for none */
    float short_factors[EAD_MOST_PAIRS], long_factors[EAD_MOST_PAIRS];
} ead_rope;

/* One table of frequencies, which layers share. */
typedef struct {
    ead_rope rope;
    float *divisors;                     /* GGUF's table, which stands for the bands; or NULL */
    float *short_factors, *long_factors; /* GGUF's tables, which stand for the rope's; or NULL */
    size_t index;                        /* among the tables of its program */

    /* [2][width / 2]: radians per position in a short context and in a long one, which only LongRoPE parts.
     */
    float frequencies[2 * EAD_MOST_PAIRS];
} ead_rotation;

/* Fills in the frequencies. */
void ead_rotation_compute(ead_rotation *rotation);

static inline const float *ead_frequencies(const ead_rotation *rotation, bool long_context) {
    return rotation->frequencies + (long_context ? rotation->rope.width / 2 : 0);
}

/* A factor slows a rotation. One that sped it up could take angles past the reach of ead_sin_cos. */
static inline bool ead_slows(double factor) {
    return factor > 0.999f && factor < 1e30f;
}

/* The amplitudes that go with stretching the original context by `factor`, which is finite. */
double ead_yarn_amplitude(double factor, double mscale);
double ead_longrope_amplitude(double factor, size_t trained_on);

#endif
