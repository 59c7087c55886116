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
    ead_kv kv;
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
    size_t first_row, stored_rows; /* if it is only a part of the tensor */
    size_t row_step;               /* 2 if that part is every other row */
    size_t first_col,
        stored_cols;         /* the same for the inputs, where it is transposed; then a GGUF has it so too */
    size_t paired;           /* the width of heads whose rows a GGUF orders in rotation pairs, or 0 */
    const char *merged_from; /* a folder's name for this matrix, if a GGUF has merged it with others */
    ead_stack stack;
    ead_tiling tiling;
    ead_presence bias;
    bool transposed; /* a folder stores its floats as [inputs][outputs] */
    bool unrounded;  /* it is held in float32, since it steers what follows, as a router does */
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

/* The token's row of another table. */
ead_rows ead_look_up(ead_builder *b, const char *name, size_t n_tokens, size_t width);

/* Without a name, the norm has no weights. The second takes the row in pieces of this width. */
ead_rows ead_normalise(ead_builder *b, ead_rows x, const char *name, ead_norm_style style);
ead_rows ead_normalise_each(ead_builder *b, ead_rows x, size_t width, const char *name, ead_norm_style style);

ead_rows ead_scale(ead_builder *b, ead_rows x, float factor);
ead_rows ead_multiply(ead_builder *b, ead_rows x, ead_rows y);

/* By a tensor of one factor, or of one for each column. The name has its end. */
ead_rows ead_multiply_by(ead_builder *b, ead_rows x, const char *name, size_t n_factors);

ead_rows ead_slice(ead_builder *b, ead_rows x, size_t first, size_t width);
ead_rows ead_repeat(ead_builder *b, ead_rows x, size_t copies);

/* x = x + y. */
void ead_add(ead_builder *b, ead_rows x, ead_rows y);

ead_rows ead_project(ead_builder *b, ead_rows x, ead_weight weight);

/* Their results lie side by side, each from the start of a panel. */
ead_rows ead_project_each(ead_builder *b, ead_rows x, const ead_weight *weights, size_t count);

/* activation(weight x). */
ead_rows ead_activate(ead_builder *b, ead_rows x, ead_activation activation, ead_weight weight);

/* activation(gate x) * (up x). */
ead_rows ead_gate(ead_builder *b, ead_rows x, ead_activation activation, ead_weight gate, ead_weight up);

/* Each group of the row has its own matrix, but for its last `passed` values, which follow its outputs.
 * `first` is that of group 0. A later group's is the next of its stack, or else lies `stride` further on in
 * the tensor's rows. */
ead_rows ead_project_groups(ead_builder *b, ead_rows x, size_t n_groups, size_t passed, ead_weight first,
                            size_t stride);

/* A table of frequencies, for the heads of any number of layers. */
ead_rotation *ead_rotate(ead_builder *b, ead_rope rope);

/* Norms of each query head and each key head, before their rotation. A zeroed one is none. */
typedef struct {
    const char *query, *key;
    const char *sinks; /* with its end */
    ead_norm_style style;
    bool plain_query, plain_value; /* those get a norm without weights */
} ead_head_weights;

/* From queries, keys and values to [n_query][width]. */
ead_rows ead_attend(ead_builder *b, ead_rows qkv, ead_heads heads, ead_head_weights norms);

/* The same from queries alone, with the keys and values of the attention that gave `source`. The layers from
 * that one's on stay on one rank. */
ead_rows ead_attend_shared(ead_builder *b, ead_rows queries, ead_rows source, ead_heads heads,
                           ead_head_weights norms);

/* The same for an encoder. */
ead_rows ead_attend_both_ways(ead_builder *b, ead_rows qkv, ead_heads heads);

/* Entries, which only operations of the same layer read. */
typedef struct {
    ead_rows kept; /* their operation's result */
    ead_entries entries;
} ead_kept;

/* From values and gates to a row for each group: see ead_compress_op. The biases' name has its end. */
ead_rows ead_compress(ead_builder *b, ead_rows x, size_t ratio, bool overlaps, const char *biases);
ead_kept ead_keep(ead_builder *b, ead_rows groups, size_t ratio, ead_rotation *rotation);

/* `weights` has one for each head of the queries. */
ead_rows ead_select(ead_builder *b, ead_rows queries, ead_rows weights, ead_kept keys, size_t n_selected);

typedef struct {
    ead_heads heads; /* with one key head */
    ead_head_weights weights;
    size_t normalised; /* the start of the latent, which the key's norm covers */
    size_t value_width;
    bool rotates_back;
    const ead_kept *kept;     /* or NULL */
    const ead_rows *selected; /* among those; NULL for all */
} ead_latent;

/* Gives [n_query][value_width]. */
ead_rows ead_attend_latent(ead_builder *b, ead_rows queries, ead_rows latent, ead_latent attention);

/* The names have their ends. With no rounds, the weights only read the streams. */
typedef struct {
    size_t n_streams, n_rounds;
    float epsilon;
    const char *scales, *biases;
} ead_balancing;

static inline size_t ead_stream_weights(ead_balancing balancing) {
    return balancing.n_streams * (balancing.n_rounds ? 2 + balancing.n_streams : 1);
}

/* See ead_balance_op. */
ead_rows ead_balance(ead_builder *b, ead_rows logits, ead_balancing balancing);
ead_rows ead_blend(ead_builder *b, ead_rows streams, ead_rows weights, size_t n_streams);
void ead_spread(ead_builder *b, ead_rows streams, ead_rows y, ead_rows weights);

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

/* What a router has beside its matrix: see ead_experts_op. The names have their ends, and may be NULL. */
typedef struct {
    const char *biases, *scales, *table;
} ead_router_weights;

/* A mixture is made in three steps: the first, the second for each expert, and the third. */
ead_experts_op ead_new_experts(ead_builder *b, ead_routing routing, ead_activation activation,
                               ead_clamp clamp, ead_router_weights weights);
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

/* After the layers: the same for an MTP layer that the architecture does not run. */
void ead_pass_over_mtp(ead_builder *b);

/* ---- For an MTP layer, which has its model's embedding and head ---- */

ead_rows ead_embed_as_model(ead_builder *b, size_t width);
void ead_predict_as_model(ead_builder *b, ead_rows x);

/* The model's hidden state at the position before. Position 0 has none, so attention passes over it. */
ead_rows ead_recall(ead_builder *b, size_t width);

/* The two side by side. */
ead_rows ead_join(ead_builder *b, ead_rows first, ead_rows second);

#endif
