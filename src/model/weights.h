/* A model's weights in memory, and the way there from a checkpoint: bind, then load. */
#ifndef EAD_MODEL_WEIGHTS_H
#define EAD_MODEL_WEIGHTS_H

#include "base/pool.h"
#include "eadem/eadem.h"
#include "model/config.h"

/* The layers that a process holds. The embedding goes with the model's first, and the head with its last. */
typedef struct {
    size_t first, count;
} ead_layer_range;

/* Absent parts are NULL, and an absent matrix has no rows. Vectors are padded with zeros to whole blocks. */
typedef struct {
    float *weight, *bias;
} ead_norm;

typedef struct {
    ead_matrix matrix;
    float *bias;
} ead_linear;

typedef struct {
    ead_norm attention_norm, query_norm, key_norm, attention_out_norm;
    ead_linear qkv[3]; /* only the first, where they are fused */
    ead_linear attention_out;
    ead_norm feed_forward_norm, feed_forward_out_norm;
    ead_linear up[2]; /* the gate and what it gates; only the first, where there is no gate */
    ead_linear down;
} ead_layer;

typedef struct {
    ead_matrix embedding, positions;
    ead_layer *layers;
    ead_norm final_norm;
    ead_matrix head; /* may share the embedding's panels */
    float *rope_divisors;

    void *region; /* owns every panel and vector */
    size_t region_size;

    /* Of the whole model, whichever layers are held. */
    size_t bytes;
    size_t step_bytes; /* read for each step: all but the tables that are only looked up */
    uint64_t parameters, step_parameters;
    uint64_t bytes_of_type[EAD_TYPE_LIMIT]; /* of the matrices */
    uint64_t hash;                          /* of every tensor's type, shape and values, as loaded */
} ead_weights;

/* Where one tensor goes, and what is done to it on the way. */
typedef struct {
    const ead_tensor *tensor;
    ead_matrix *matrix; /* with its shape and its type as loaded set; or else */
    float **vector;
    size_t paired; /* the width of heads whose rows come in rotation pairs, or 0 */
    bool transposed, plus_one;
    bool looked_up; /* a step reads only a few of its rows */
    bool elsewhere; /* a matrix of another rank, which gets no panels */
    uint64_t hash;  /* once it is loaded */
} ead_binding;

typedef struct {
    ead_binding *items; /* in an order that no format changes; the owner frees it */
    size_t count, capacity;
} ead_binding_list;

/* Finds every tensor and checks its type and shape. Refuses a checkpoint with tensors left over. */
ead_status ead_weights_bind(const ead_checkpoint *checkpoint, const ead_config *config, ead_quant quant,
                            ead_layer_range own, ead_weights *weights, ead_binding_list *bindings,
                            ead_error *err);

/* Reads, converts, hashes and interleaves what was bound. Rank 0 of a split also hashes what the other ranks
 * hold, and they pass over it. */
ead_status ead_weights_load(const ead_checkpoint *checkpoint, ead_binding_list *bindings,
                            const ead_model_options *options, ead_weights *weights, ead_error *err);

#endif
