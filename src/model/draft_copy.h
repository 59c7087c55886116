/* A copy of a program whose float matrices are in Q4_0, to draft for it. It borrows everything else: vectors,
 * tables, routers and the head. It has the same operations, so it runs in the same scratch and the same
 * cache.
 */
#ifndef EAD_MODEL_DRAFT_COPY_H
#define EAD_MODEL_DRAFT_COPY_H

#include "model/weight_set.h"

typedef struct ead_draft_copy ead_draft_copy;

/* What a copy would take, and how many bytes less than the weights it would read for a row. */
typedef struct {
    size_t bytes, saved_bytes;
} ead_draft_copy_size;

ead_draft_copy_size ead_draft_copy_measure(const ead_weight_set *set);

/* Borrows all three. Nothing is quantised yet. Returns NULL if memory runs out. */
ead_draft_copy *ead_draft_copy_create(const ead_weight_set *set, const ead_kernels *kernels, ead_pool *pool);
void ead_draft_copy_free(ead_draft_copy *copy);

/* Quantises at least this share of it more. Returns its program once all is done, and NULL until then. */
const ead_program *ead_draft_copy_fill(ead_draft_copy *copy, double share);

#endif
