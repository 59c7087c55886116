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
    size_t layer, n_rows;
    const uint32_t *choosers; /* for each of the layer's routed experts, how many of those rows chose it */
} ead_expert_demand;

/* Where routed experts come from if not all are in memory. An executor knows nothing else of files. */
typedef struct ead_expert_source {
    /* On success, the chosen experts have their panels until they are released. Engines that share the model
     * take turns. */
    ead_status (*hold)(struct ead_expert_source *self, ead_expert_demand demand, ead_pool *pool,
                       ead_error *err);
    void (*release)(struct ead_expert_source *self);
    void (*destroy)(struct ead_expert_source *self);
} ead_expert_source;

typedef struct {
    void *region; /* owns every panel and vector */
    size_t region_size;
    size_t expert_bytes;        /* the part of it that routed experts have */
    ead_expert_source *experts; /* or NULL, if that holds them all */

    /* Of the whole model, whichever layers are held. */
    size_t bytes;
    size_t step_bytes; /* read for one row: of experts only the chosen, and no table that is only looked up */
    size_t routed_step_bytes; /* the chosen experts' part of that */
    uint64_t parameters, step_parameters;
    uint64_t bytes_of_type[EAD_TYPE_LIMIT]; /* of the matrices */
    uint64_t hash;                          /* of every tensor's type, shape and values, as loaded */
} ead_weights;

/* Hashes by which a rank can tell that another has other weights, without reading them. */
typedef struct {
    uint64_t shape;     /* and type */
    uint64_t first_row; /* 0 if unknown */
} ead_sample;

/* What a file holds of each value of a vector. */
typedef enum { EAD_AS_IT_IS, EAD_LESS_ONE, EAD_LOG_OF_NEGATIVE } ead_stored_form;

/* Where one tensor, or some rows of one, go, and what is done to them on the way. */
typedef struct {
    const ead_tensor *tensor;
    ead_matrix *matrix; /* with its shape and its type as loaded set; or else */
    float **vector;

    /* Row i of a matrix is the tensor's row first + i * step, and so are a vector's values. A transposed
     * matrix's row is the column first_column + i * step, of the tensor's rows from `first` on. */
    size_t first, step, first_column;
    size_t n_values;  /* of a vector */
    size_t n_choices; /* if its values are indices, they are below this; or 0 */

    const ead_tensor *scales; /* of FP8, one for each `block`; of MXFP4 codes, one for each 32; or NULL */
    ead_fp8_block block;
    ead_type decoded; /* the type of a matrix's rows once those scales are applied or joined to them */
    size_t op;        /* the index of the operation, as written, that uses it */
    size_t layer;
    size_t paired; /* the width of heads whose rows come in rotation pairs, or 0 */
    ead_stored_form form;
    bool transposed;   /* a vector then takes its tensor column by column */
    double read_share; /* of a matrix, by one row on average: 0 for a table that is only looked up */
    bool routed;       /* a matrix of a routed expert, whose gate, up and down are bound in turn */
    bool elsewhere;    /* a matrix of another rank, which gets no panels */
    bool of_rotation;  /* a table of factors, which only GGUF keeps as a tensor; it counts as configuration */
    uint64_t hash;     /* once it is loaded */
    ead_sample sample; /* of a matrix, in a split */
} ead_binding;

typedef struct {
    ead_binding *items; /* in an order that no format changes; the owner frees it */
    size_t count, capacity;
} ead_binding_list;

static inline bool ead_is_own_expert(const ead_binding *binding) {
    return binding->routed && !binding->elsewhere;
}

static inline size_t ead_binding_values(const ead_binding *binding) {
    return binding->matrix ? binding->matrix->rows * binding->matrix->cols : binding->n_values;
}

/* What it takes in memory, in whole cache lines. */
static inline size_t ead_binding_bytes(const ead_binding *binding) {
    if (binding->matrix)
        return ead_round_up(ead_matrix_bytes(binding->matrix), 64);
    return ead_round_up(ead_binding_values(binding), EAD_BLOCK) * sizeof(float);
}

/* Asks for each node's share of the panels to lie on it. */
static inline void ead_matrix_divide(const ead_matrix *matrix, const ead_nodes *nodes) {
    ead_nodes_divide(nodes, matrix->panels, ead_div_up(matrix->rows, EAD_PANEL),
                     ead_panel_bytes(matrix->type, matrix->cols));
}

/* Loads and hashes what was bound, but for other ranks' matrices. The weights keep what they own after a
 * failure too. */
ead_status ead_weights_load(const ead_checkpoint *checkpoint, ead_binding_list *bindings,
                            const ead_model_options *options, ead_weights *weights, ead_error *err);

#endif
