/* A model's weights in memory, and the way there from a checkpoint: the builder binds each tensor to its
 * place in the program, and then they are all loaded. */
#ifndef EAD_MODEL_WEIGHTS_H
#define EAD_MODEL_WEIGHTS_H

#include "base/pool.h"
#include "eadem/eadem.h"
#include "formats/checkpoint.h"
#include "formats/fp8.h"
#include "model/program.h"

typedef struct {
    void *region; /* owns every panel and vector */
    size_t region_size;

    /* Of the whole model, whichever layers are held. */
    size_t bytes;
    size_t step_bytes; /* read for each step: all but the tables that are only looked up */
    uint64_t parameters, step_parameters;
    uint64_t bytes_of_type[EAD_TYPE_LIMIT]; /* of the matrices */
    uint64_t hash;                          /* of every tensor's type, shape and values, as loaded */
} ead_weights;

/* Where one tensor, or some rows of one, go, and what is done to them on the way. */
typedef struct {
    const ead_tensor *tensor;
    size_t first_row;   /* of a matrix within the tensor */
    ead_matrix *matrix; /* with its shape and its type as loaded set; or else */
    float **vector;
    const ead_tensor *scales; /* of an FP8 matrix, one for each `block`; or NULL */
    ead_fp8_block block;
    size_t op;     /* the index of the operation, as written, that uses it */
    size_t paired; /* the width of heads whose rows come in rotation pairs, or 0 */
    bool transposed, plus_one;
    bool looked_up;   /* a step reads only a few of its rows */
    bool elsewhere;   /* a matrix of another rank, which gets no panels */
    bool of_rotation; /* a table of factors, which only GGUF keeps as a tensor; it counts as configuration */
    uint64_t hash;    /* once it is loaded */
} ead_binding;

typedef struct {
    ead_binding *items; /* in an order that no format changes; the owner frees it */
    size_t count, capacity;
} ead_binding_list;

/* Reads, converts, hashes and interleaves what was bound. Rank 0 of a split also hashes what the other ranks
 * hold, and they pass over it. */
ead_status ead_weights_load(const ead_checkpoint *checkpoint, ead_binding_list *bindings,
                            const ead_model_options *options, ead_weights *weights, ead_error *err);

#endif
