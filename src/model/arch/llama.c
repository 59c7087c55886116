/* Llama; Mistral, which adds a sliding window; and Mixtral, which has experts. */
#include "model/arch/decoder.h"

static void build(ead_builder *b) {
    ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    d.paired = true;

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

const ead_architecture ead_arch_llama = {
    .name = "llama",
    .gguf_name = "llama",
    .defaults = "{\"max_position_embeddings\": 2048}",
    .of_release_1 = true,
    .build = build,
};

/* Its GGUF files say "llama". */
const ead_architecture ead_arch_mistral = {
    .name = "mistral",
    .defaults = "{\"max_position_embeddings\": 131072, \"num_key_value_heads\": 8,"
                " \"sliding_window\": 4096, \"use_sliding_window\": true}",
    .of_release_1 = true,
    .build = build,
};

/* So do these. */
const ead_architecture ead_arch_mixtral = {
    .name = "mixtral",
    .defaults = "{\"max_position_embeddings\": 131072, \"num_key_value_heads\": 8, \"rms_norm_eps\": 1e-5,"
                " \"rope_theta\": 1e6, \"use_sliding_window\": true, \"num_local_experts\": 8,"
                " \"num_experts_per_tok\": 2}",
    .has_experts = true,
    .build = build,
};
