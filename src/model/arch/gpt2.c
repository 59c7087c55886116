/* GPT-2: a table of positions, layer norms, biases everywhere, and no gate. */
#include <math.h>

#include "model/arch/decoder.h"

/* Its folders were saved from convolutions, whose weights are a linear layer's transposed. */
static ead_weight weight(const char *name, size_t rows) {
    return (ead_weight){.name = name, .rows = rows, .bias = EAD_REQUIRED, .transposed = true};
}

static void build(ead_builder *b) {
    ead_config *c = b->config;
    const ead_decoder d = ead_read_shape(b, EAD_GELU);
    const size_t inner = ead_read_size(c, "intermediate_size,n_inner|feed_forward_length",
                                       4 * (int64_t)d.hidden, EAD_MAX_WIDTH);
    const ead_norm_style norm = {
        .epsilon = (float)ead_read_number(c, "layer_norm_epsilon|attention.layer_norm_epsilon", NAN),
        .center = true,
    };
    const ead_heads heads = d.full;
    const size_t qkv_rows = (heads.n_query + 2 * heads.n_key) * heads.width;

    const ead_rows x = ead_embed(b, "wte|token_embd", d.n_tokens, d.hidden);
    ead_embed_positions(b, "wpe|position_embd", d.context);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows y = ead_normalise(b, x, "ln_1|attn_norm", norm);
        y = ead_project(b, y, weight("attn.c_attn|attn_qkv", qkv_rows));
        y = ead_attend(b, y, heads, EAD_NO_HEAD_NORMS);
        ead_add(b, x, ead_project(b, y, weight("attn.c_proj|attn_output", d.hidden)));

        y = ead_normalise(b, x, "ln_2|ffn_norm", norm);
        y = ead_activate(b, y, EAD_GELU, weight("mlp.c_fc|ffn_up", inner));
        ead_add(b, x, ead_project(b, y, weight("mlp.c_proj|ffn_down", d.hidden)));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "ln_f|output_norm", norm), d.head, d.context);
}

const ead_architecture ead_arch_gpt2 = {
    .name = "gpt2",
    .gguf_name = "gpt2",
    .defaults = "{\"n_positions\": 1024, \"layer_norm_epsilon\": 1e-5, \"tie_word_embeddings\": true}",
    .layers = "h",
    .of_release_1 = true,
    .build = build,
};
