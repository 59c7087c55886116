/* Qwen2 and Qwen2.5: Llama, with biases on queries, keys and values. Their mixtures have a shared expert. */
#include "model/arch/decoder.h"

/* The first GGUF files of Qwen1.5-MoE state neither, and llama.cpp then takes these. */
static void read_expert_widths(ead_config *c, ead_decoder *d) {
    const size_t share = ead_max(1, d->inner / d->routing.n_chosen);
    d->expert_inner = ead_read_size(c, "expert_feed_forward_length", (int64_t)share, EAD_MAX_WIDTH);
    if (!ead_config_has(c, "expert_shared_feed_forward_length"))
        d->shared_inner = d->inner;
}

/* Unlike in the dense models, every other layer below max_window_layers has the window. */
static void read_sliding_layers(ead_config *c, ead_decoder *d) {
    const double end = ead_read_number(c, "max_window_layers", 0);
    for (size_t i = 0; i < d->n_layers; i++)
        d->slides[i] = d->sliding.window && i % 2 == 0 && (double)i < end;
}

static void read_mixture(ead_config *c, ead_decoder *d) {
    if (ead_is_gguf(c))
        read_expert_widths(c, d);
    else if (!ead_config_has(c, "layer_types"))
        read_sliding_layers(c, d);
    d->routing.shared = d->shared_inner ? EAD_GATED_SHARED : EAD_NO_SHARED;
    d->routing.normalises = ead_read_flag(c, "norm_topk_prob|expert_weights_norm", false);
}

static void build(ead_builder *b) {
    ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    d.qkv_bias = EAD_REQUIRED;
    if (!ead_is_gguf(b->config))
        d.output_bias = EAD_ABSENT; /* whatever attention_bias says */
    if (d.routing.n_experts)
        read_mixture(b->config, &d);

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows normed = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        ead_add(b, x, ead_self_attention(b, &d, normed, ead_heads_of(&d, i), EAD_NO_HEAD_NORMS));
        normed = ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d.norm);
        ead_add(b, x, ead_feed_forward(b, &d, normed));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_qwen2 = {
    .name = "qwen2",
    .gguf_name = "qwen2",
    .defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 32,"
                " \"sliding_window\": 4096, \"max_window_layers\": 28}",
    .of_release_1 = true,
    .build = build,
};

const ead_architecture ead_arch_qwen2_moe = {
    .name = "qwen2_moe",
    .gguf_name = "qwen2moe",
    .defaults =
        "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 16, \"intermediate_size\": 5632,"
        " \"moe_intermediate_size\": 1408, \"shared_expert_intermediate_size\": 5632,"
        " \"num_experts_per_tok\": 4, \"sliding_window\": 4096, \"max_window_layers\": 28}",
    .has_experts = true,
    .build = build,
};
