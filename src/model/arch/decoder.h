/* What most decoders have in common: the usual keys of a configuration, and blocks under Llama's names. */
#ifndef EAD_MODEL_ARCH_DECODER_H
#define EAD_MODEL_ARCH_DECODER_H

#include "model/arch/arch.h"

typedef struct {
    size_t n_layers, n_tokens, context;
    size_t hidden, inner;
    ead_activation activation;
    ead_norm_style norm;
    ead_presence qkv_bias, output_bias, feed_forward_bias;
    bool paired; /* a GGUF orders the rows of query and key heads in rotation pairs */

    ead_heads full, sliding; /* of a layer without and with the window */
    bool slides[EAD_MAX_LAYERS];
    ead_head_style head;

    bool mixes[EAD_MAX_LAYERS]; /* its feed-forward block is a mixture of experts */
    ead_routing routing;
    ead_clamp clamp;
    size_t expert_inner, shared_inner;
} ead_decoder;

/* ---- decoder_keys.c ---- */

/* Reads all of it, for a family with this activation. With a `period`, all layers but every so manyth have
 * the window unless the configuration lists them; with 0, all have it if there is one. */
ead_decoder ead_read_decoder(ead_builder *b, ead_activation activation, size_t period);

/* The same without the windows; and also without the feed-forward blocks, the norms and the rotations. */
ead_decoder ead_read_blocks(ead_builder *b, ead_activation activation);
ead_decoder ead_read_shape(ead_builder *b, ead_activation activation);

/* Its parts, for a family whose heads or layers are its own. The first reads no more of the heads than their
 * number. */
ead_decoder ead_read_frame(ead_builder *b, ead_activation activation);
float ead_read_epsilon(ead_config *c);
void ead_read_windows(ead_config *c, size_t period, ead_decoder *d);

/* Also lets the context grow as far as YaRN stretches it. */
ead_rotation *ead_use_rope(ead_builder *b, ead_decoder *d, ead_rope rope);

/* Takes out of the layers those that a GGUF counts for MTP. */
void ead_read_mtp_blocks(ead_config *c, ead_decoder *d);

/* Whether a folder lists its layers' types. If so, flags those of this type; the others must be full. */
bool ead_read_layer_types(ead_config *c, const char *type, size_t n_layers, bool *flags);

/* ---- rope_keys.c ---- */

/* The RoPE of heads of this width, in layers without the window or with it. */
ead_rope ead_read_rope(ead_config *c, size_t head_width);
ead_rope ead_read_sliding_rope(ead_config *c, size_t head_width);

/* The same from a folder's object under this name among RoPE's keys, or if there is none, from those keys. */
ead_rope ead_read_named_rope(ead_config *c, const char *name, size_t head_width, double base);

/* Makes the reads that follow look among RoPE's keys, as ead_config_enter does. */
json_t *ead_enter_rope(ead_config *c);

/* From there: the context that the model had before RoPE's scaling stretched it. */
size_t ead_read_original_context(ead_config *c);

/* Whether the configuration states one for each kind of layer. */
bool ead_has_sliding_rope(ead_config *c);

/* ---- decoder_blocks.c ---- */

static inline ead_heads ead_heads_of(const ead_decoder *d, size_t layer) {
    return d->slides[layer] ? d->sliding : d->full;
}

/* The projections to queries, keys and values, attention, and the projection back. */
ead_rows ead_self_attention(ead_builder *b, const ead_decoder *d, ead_rows x, ead_heads heads,
                            ead_head_weights norms);

/* down(activation(gate x) * (up x)). The second is a mixture of such experts, in a layer that mixes. */
ead_rows ead_dense_block(ead_builder *b, const ead_decoder *d, ead_rows x, size_t inner);
ead_rows ead_feed_forward(ead_builder *b, const ead_decoder *d, ead_rows x);

#define EAD_NO_HEAD_NORMS ((ead_head_weights){0})

/* ---- decoder_experts.c ---- */

#define EAD_EXPERT_WIDTH_KEY "moe_intermediate_size|expert_feed_forward_length"

/* Reads the routing, and which layers mix, if any do. */
void ead_read_mixture(ead_config *c, ead_decoder *d);

/* The same for DeepSeek's routers, which have scores of their own, biases and a scale. Every layer mixes. */
void ead_read_scored_mixture(ead_config *c, ead_decoder *d, ead_scoring scoring);

/* A mixture is its router's logits, and then its experts. */
ead_rows ead_mixture(ead_builder *b, const ead_decoder *d, ead_rows x);
ead_rows ead_route(ead_builder *b, const ead_decoder *d, ead_rows x);
ead_rows ead_experts(ead_builder *b, const ead_decoder *d, ead_rows x, ead_rows logits,
                     ead_router_weights router);

#endif
