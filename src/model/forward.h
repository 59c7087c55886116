/* The forward pass, as a list of operations that any executor can run. */
#ifndef EAD_MODEL_FORWARD_H
#define EAD_MODEL_FORWARD_H

#include "model/weights.h"

/* The activations. Each holds one row of floats for every row of a step. */
typedef enum {
    EAD_STREAM, /* [hidden]: the residual stream */
    EAD_QKV,    /* [n_heads + 2 * n_kv_heads][head_dim] */
    EAD_MIXED,  /* [n_heads][head_dim]: attention's result */
    EAD_INNER,  /* [inner] */
    EAD_BRANCH, /* [hidden]: on its way to a norm; at the end, the head's input */
    EAD_ACTIVATIONS
} ead_activations;

/* Starts the stream. After another rank's layers there are no tokens, and the plan brings the rows. */
typedef struct {
    const ead_matrix *tokens;    /* or NULL */
    const ead_matrix *positions; /* or NULL */
    float scale;
} ead_embed_op;

enum { EAD_MOST_PARTS = 3 };

/* The parts' outputs, each plus its bias, lie side by side. With an activation, it is applied to the
 * first part, which then multiplies the second if there is one. */
typedef struct {
    const ead_linear *parts;
    size_t n_parts;
    ead_activation activation;
} ead_project_op;

/* Normalises and rotates queries and keys, stores keys and values, and attends. */
typedef struct {
    size_t layer;                          /* among those that are held */
    const ead_norm *query_norm, *key_norm; /* or NULL */
    int rope;                              /* which table of frequencies, or -1 */
    size_t window;                         /* or 0 */
    bool last;                             /* from here on, only the rows that the head wants go on */
} ead_attend_op;

typedef struct {
    enum { EAD_EMBED, EAD_PROJECT, EAD_ATTEND, EAD_NORMALISE } kind;
    ead_activations in, out;
    const ead_norm *norm; /* applied to the input first, or NULL */
    bool add;             /* the result is added to `out` instead of replacing it */
    union {
        ead_embed_op embed;
        ead_project_op project;
        ead_attend_op attend;
    };
} ead_op;

typedef struct {
    ead_op *ops; /* views of the weights; the owner frees the array */
    size_t n_ops;
    size_t widths[EAD_ACTIVATIONS];
    float frequencies[2][EAD_MAX_HEAD_DIM / 2];
} ead_forward;

/* Unless `own` ends with the model's last layer, the pass ends with the stream. */
ead_status ead_forward_build(const ead_config *config, const ead_weights *weights, ead_layer_range own,
                             ead_forward *forward, ead_error *err);

#endif
