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
    size_t expert_inner, shared_inner;
} ead_decoder;

/* ---- decoder_keys.c ---- */

/* Reads all of it, for a family with this activation. With a `period`, all layers but every so manyth have
 * the window unless the configuration lists them; with 0, all have it if there is one. */
ead_decoder ead_read_decoder(ead_builder *b, ead_activation activation, size_t period);

/* The same without the windows; and also without the feed-forward blocks, the norms and the rotations. */
ead_decoder ead_read_blocks(ead_builder *b, ead_activation activation);
ead_decoder ead_read_shape(ead_builder *b, ead_activation activation);

/* Whether a folder lists its layers' types. If so, flags those of this type; the others must be full. */
bool ead_read_layer_types(ead_config *c, const char *type, size_t n_layers, bool *flags);

/* ---- rope_keys.c ---- */

/* The RoPE of heads of this width, in layers without the window or with it. */
ead_rope ead_read_rope(ead_config *c, size_t head_width);
ead_rope ead_read_sliding_rope(ead_config *c, size_t head_width);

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
                            ead_head_norms norms);

/* down(activation(gate x) * (up x)), or in a layer that mixes, a mixture of such experts. */
ead_rows ead_feed_forward(ead_builder *b, const ead_decoder *d, ead_rows x);

#define EAD_NO_HEAD_NORMS ((ead_head_norms){0})

/* ---- decoder_experts.c ---- */

#define EAD_EXPERT_WIDTH_KEY "moe_intermediate_size|expert_feed_forward_length"

/* Reads the routing, and which layers mix, if any do. */
void ead_read_mixture(ead_config *c, ead_decoder *d);
ead_rows ead_mixture(ead_builder *b, const ead_decoder *d, ead_rows x);

#endif
