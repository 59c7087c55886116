/* A model that is split over ranks: the layers that each holds, and the check that all have one model. */
#ifndef EAD_MODEL_RANKS_H
#define EAD_MODEL_RANKS_H

#include <stdatomic.h>

#include "eadem/split.h"
#include "model/program.h"
#include "model/weights.h"

/* Names the layouts of the greeting and of the messages in executor/split/wire.h. */
enum { EAD_SPLIT_PROTOCOL = 5 };

typedef struct {
    ead_split ring;    /* without its `layers` */
    size_t cache_room; /* on rank 0: the largest cache, of all layers, whose parts fit their machines */
    atomic_bool in_use;
} ead_ranks;

ead_status ead_ranks_divide(const ead_split *split, const ead_outline *outline, ead_layer_range *own,
                            ead_error *err);

/* What a rank has loaded. */
typedef struct {
    ead_layer_range layers;
    const ead_byte_share *slot; /* for each kind of state */
    uint64_t configuration;     /* a hash of all that decides a reply but the tensors */
    ead_binding_list *bindings;
    bool has_mtp; /* rank 0's is what counts, and the greeting sets the others' */
} ead_rank_share;

/* Sends rank 0's versions, hashes and samples round the ring. Each rank compares them with its own, and adds
 * the hashes of its matrices, which rank 0's bindings then take. */
ead_status ead_ranks_greet(ead_ranks *ranks, ead_rank_share *own, ead_error *err);

#endif
