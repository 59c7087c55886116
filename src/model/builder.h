/* What an architecture writes its forward pass with. Each call binds and checks the tensors that it names,
 * and appends an operation to the program.
 *
 * A tensor's name is "IN A FOLDER|IN A GGUF", without the layer's prefix and without ".weight". One that
 * starts with a slash lies outside the root under which a folder has the others. After the
 * first fault, calls do nothing, so an architecture checks none of them. */
#ifndef EAD_MODEL_BUILDER_H
#define EAD_MODEL_BUILDER_H

#include "model/config.h"
#include "model/weights.h"

typedef struct ead_builder {
    ead_config *config; /* also keeps the first fault */
    ead_program *program;
    size_t layer;
    bool in_layer;
    ead_matrix *embedding;

    /* Without a checkpoint nothing is bound, and the program has only its numbers. */
    const ead_checkpoint *checkpoint;
    ead_quant quant;
    ead_layer_range own;
    ead_binding_list *bindings;
    const char *root; /* what the names of all tensors but the head start with */
    size_t mtp_block; /* of an MTP layer: the number of the model's layers, which is its block's in a GGUF */
    bool *used;       /* for each tensor of the checkpoint */
} ead_builder;

/* Runs the architecture. Of the builder, the caller sets the config and the program, and perhaps what binds.
 * A checkpoint with tensors left over is refused. The program is yet to be derived. */
ead_status ead_build(ead_builder *b, ead_error *err);

/* ---- For architectures ---- */

/* A result: one row of floats for each row of a step. */
typedef struct {
    size_t result, width;
} ead_rows;

typedef enum { EAD_ABSENT, EAD_OPTIONAL, EAD_REQUIRED } ead_presence;

/* One of the matrices that a tensor of three dimensions stacks. With a count of 0, the tensor is one matrix.
 */
typedef struct {
    size_t index, count;
} ead_stack;

/* A matrix with a row for each output, and its bias. */
typedef struct {
    const char *name;
    size_t rows;
    size_t first_row, stored_rows; /* if it is only a part of the tensor, which then has no bias */
    size_t paired;                 /* the width of heads whose rows a GGUF orders in rotation pairs, or 0 */
    const char *merged_from;       /* a folder's name for this matrix, if a GGUF has merged it with others */
    ead_stack stack;
    ead_tiling tiling;
    ead_presence bias;
    bool transposed; /* a folder stores it as [inputs][outputs] */
    bool unrounded; /* it is held in float32, since it steers what follows, as a router does */
} ead_weight;

typedef struct {
    float epsilon;
    bool center;   /* a layer norm, which has a bias too */
    bool less_one; /* a folder stores its weights less one */
} ead_norm_style;

/* Names are looked for under the layer's prefix from here on, until the layers are left. */
void ead_enter_layer(ead_builder *b, size_t layer);
void ead_leave_layers(ead_builder *b);

/* For an architecture whose files come in several layouts. It is false wherever nothing is bound. */
bool ead_has_matrix(const ead_builder *b, const char *name);

/* The first call of a pass. */
ead_rows ead_embed(ead_builder *b, const char *name, size_t n_tokens, size_t width);

/* Adds each position's row of a table to the embedding, which must be the last call. */
void ead_embed_positions(ead_builder *b, const char *name, size_t n_positions);

/* The same for a table of the types of text. */
void ead_embed_types(ead_builder *b, const char *name, size_t n_types, bool takes_pairs);

ead_rows ead_normalise(ead_builder *b, ead_rows x, const char *name, ead_norm_style style);
ead_rows ead_scale(ead_builder *b, ead_rows x, float factor);

/* x = x + y. */
void ead_add(ead_builder *b, ead_rows x, ead_rows y);

ead_rows ead_project(ead_builder *b, ead_rows x, ead_weight weight);

/* Their results lie side by side, each from the start of a panel. */
ead_rows ead_project_each(ead_builder *b, ead_rows x, const ead_weight *weights, size_t count);

/* activation(weight x). */
ead_rows ead_activate(ead_builder *b, ead_rows x, ead_activation activation, ead_weight weight);

/* activation(gate x) * (up x). */
ead_rows ead_gate(ead_builder *b, ead_rows x, ead_activation activation, ead_weight gate, ead_weight up);

/* A table of frequencies, for the heads of any number of layers. */
ead_rotation *ead_rotate(ead_builder *b, ead_rope rope);

/* Norms of each query head and each key head, before their rotation. A zeroed one is none. */
typedef struct {
    const char *query, *key;
    ead_norm_style style;
} ead_head_norms;

/* From queries, keys and values to [n_query][width]. */
ead_rows ead_attend(ead_builder *b, ead_rows qkv, ead_heads heads, ead_head_norms norms);

/* The same for an encoder. */
ead_rows ead_attend_both_ways(ead_builder *b, ead_rows qkv, ead_heads heads);

/* Of the first `n_channels` columns, with SiLU. */
ead_rows ead_convolve(ead_builder *b, ead_rows x, const char *name, size_t n_channels, size_t n_taps);

/* The first two names have their ends. A folder holds the logarithms of the rates' negatives. */
typedef struct {
    const char *rates, *step_biases, *norm;
    ead_norm_style style;
} ead_delta_weights;

/* Gives [n_value][value_width]. `gates` has what ead_delta_op takes, after as many columns as `qkv` has. */
ead_rows ead_run_delta(ead_builder *b, ead_rows qkv, ead_rows gates, ead_delta_heads heads,
                       ead_delta_weights weights);

typedef struct {
    ead_weight gate, up, down;
} ead_expert_weights;

/* A mixture is made in three steps: the first, the second for each expert, and the third. */
ead_experts_op ead_new_experts(ead_builder *b, ead_routing routing, ead_activation activation);
void ead_set_expert(ead_builder *b, ead_experts_op *op, size_t index, ead_expert_weights weights);
ead_rows ead_run_experts(ead_builder *b, ead_rows x, ead_rows logits, ead_experts_op op);

typedef struct {
    ead_presence own_matrix; /* without one, the embedding serves */
    float scale, cap;
} ead_head_style;

/* The last call of a pass. `context` is the most positions that the model takes. */
void ead_predict(ead_builder *b, ead_rows x, ead_head_style style, size_t context);

/* The last call of a pass whose rows are only pooled. */
void ead_end_without_head(ead_builder *b, ead_rows x, size_t context);

/* Lets the tensors whose names start so go unused. */
void ead_pass_over(ead_builder *b, const char *start);

/* ---- For an MTP layer, which has its model's embedding and head ---- */

ead_rows ead_embed_as_model(ead_builder *b, size_t width);
void ead_predict_as_model(ead_builder *b, ead_rows x);

/* The model's hidden state at the position before. Position 0 has none, so attention passes over it. */
ead_rows ead_recall(ead_builder *b, size_t width);

/* The two side by side. */
ead_rows ead_join(ead_builder *b, ead_rows first, ead_rows second);

#endif
