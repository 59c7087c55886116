/* Compares two heads' distributions for the same positions. The vocabulary streams past a group of rows in
 * tiles, as it does for a draw, so no row's logits are ever whole. */
#ifndef EAD_HEAD_DIVERGENCE_H
#define EAD_HEAD_DIVERGENCE_H

#include "base/pool.h"
#include "kernels/kernels.h"

enum { EAD_REFERENCE, EAD_COMPARED, EAD_SIDES };

typedef struct {
    const ead_matrix *weights;
    float scale, cap;
    const float *hidden; /* [n_rows][the weights' columns] */
} ead_head_side;

typedef struct {
    float logprobs[EAD_SIDES]; /* of the target, with the bits that a head gives */
    double kl;                 /* KL(reference || compared) */
    bool same_best;
} ead_divergence;

typedef struct {
    ead_head_side sides[EAD_SIDES];
    size_t vocab, n_rows;
    const int32_t *targets;
    ead_divergence *results;
} ead_comparison;

ead_status ead_compare_heads(const ead_comparison *comparison, ead_pool *pool, ead_error *err);

#endif
