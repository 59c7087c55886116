/* Granite, dense or with experts: Llama, with multipliers on the embedding, the scores, each block's result
 * and the logits. */
#include "model/arch/decoder.h"

static float read_multiplier(ead_config *c, const char *key) {
    return (float)ead_read_number(c, key, 1);
}

static void build(ead_builder *b) {
    ead_config *c = b->config;
    ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    d.paired = true;
    d.full.scale = (float)ead_read_number(c, "attention_multiplier|attention.scale", d.full.scale);
    d.head.scale = 1 / read_multiplier(c, "logits_scaling|logit_scale");
    const float embedding_scale = read_multiplier(c, "embedding_multiplier|embedding_scale");
    const float residual_scale = read_multiplier(c, "residual_multiplier|residual_scale");
    if (!ead_read_flag(c, "|rope.scaling.finetuned", true)) /* for Granite, this key switches RoPE */
        d.full.rotation = NULL;

    const ead_rows embedded = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    const ead_rows x = ead_scale(b, embedded, embedding_scale);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows y = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        y = ead_self_attention(b, &d, y, d.full, EAD_NO_HEAD_NORMS);
        ead_add(b, x, ead_scale(b, y, residual_scale));

        y = ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d.norm);
        y = ead_feed_forward(b, &d, y);
        ead_add(b, x, ead_scale(b, y, residual_scale));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_granite = {
    .name = "granite",
    .gguf_name = "granite",
    .defaults = "{\"max_position_embeddings\": 2048, \"attention_multiplier\": 1}",
    .build = build,
};

const ead_architecture ead_arch_granitemoe = {
    .name = "granitemoe",
    .gguf_name = "granitemoe",
    .defaults = "{\"max_position_embeddings\": 2048, \"attention_multiplier\": 1, \"num_local_experts\": 8,"
                " \"num_experts_per_tok\": 2}",
    .has_experts = true,
    .build = build,
};
