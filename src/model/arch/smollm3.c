/* SmolLM3: Llama, but every fourth layer does not rotate its heads. */
#include "model/arch/decoder.h"

enum { USUAL_INTERVAL = 4 }; /* an older GGUF states nothing */

/* Despite its name, no_rope_layers has a 1 for each layer that rotates. */
static void read_rotating_layers(ead_config *c, size_t n_layers, double *rotates) {
    const size_t interval = ead_read_size(c, "no_rope_layer_interval|", USUAL_INTERVAL, INT32_MAX);
    static const char key[] = "no_rope_layers|attention.rope_pattern";
    if (ead_read_list(c, key, n_layers, rotates))
        return;
    if (ead_config_has(c, key))
        ead_config_refuse(c, key);
    for (size_t i = 0; i < n_layers; i++)
        rotates[i] = (i + 1) % interval != 0;
}

static void build(ead_builder *b) {
    ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    d.paired = true;
    double rotates[EAD_MAX_LAYERS];
    read_rotating_layers(b->config, d.n_layers, rotates);
    const bool lists_windows = ead_config_has(b->config, "layer_types|attention.sliding_window_pattern");

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        const bool rotated = rotates[i] != 0;
        const bool slides = lists_windows ? d.slides[i] : !rotated;
        ead_heads heads = slides ? d.sliding : d.full;
        if (!rotated)
            heads.rotation = NULL;
        ead_rows normed = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        ead_add(b, x, ead_self_attention(b, &d, normed, heads, EAD_NO_HEAD_NORMS));
        normed = ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d.norm);
        ead_add(b, x, ead_feed_forward(b, &d, normed));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_smollm3 = {
    .name = "smollm3",
    .gguf_name = "smollm3",
    .defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 4, \"rope_theta\": 2e6,"
                " \"tie_word_embeddings\": true}",
    .build = build,
};
