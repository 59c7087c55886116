/* Qwen3, dense or with experts: Llama, with a norm on each query and key head. */
#include "model/arch/decoder.h"

static void build(ead_builder *b) {
    ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    if (d.routing.n_experts)
        d.routing.normalises = ead_read_flag(b->config, "norm_topk_prob|expert_weights_norm", true);
    const ead_head_weights head_norms = {
        .query = "self_attn.q_norm|attn_q_norm",
        .key = "self_attn.k_norm|attn_k_norm",
        .style = d.norm,
    };

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows normed = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        ead_add(b, x, ead_self_attention(b, &d, normed, ead_heads_of(&d, i), head_norms));
        normed = ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d.norm);
        ead_add(b, x, ead_feed_forward(b, &d, normed));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_qwen3 = {
    .name = "qwen3",
    .gguf_name = "qwen3",
    .defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 32, \"head_dim\": 128,"
                " \"sliding_window\": 4096, \"max_window_layers\": 28}",
    .of_release_1 = true,
    .build = build,
};

const ead_architecture ead_arch_qwen3_moe = {
    .name = "qwen3_moe",
    .gguf_name = "qwen3moe",
    .defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 4, \"sliding_window\": 4096,"
                " \"intermediate_size\": 6144, \"moe_intermediate_size\": 768, \"num_experts_per_tok\": 8,"
                " \"norm_topk_prob\": false}",
    .has_experts = true,
    .build = build,
};
