/* Gemma 3: five layers in six have a window and a RoPE of their own, and each block's result is normalised.
 */
#include <math.h>

#include "model/arch/decoder.h"

enum { WINDOW_PERIOD = 6, LAYERS_OF_27B = 62 };

/* GGUF does not store that the 27B model, alone in its family, scales scores by hidden / heads. */
static void correct_scale(ead_config *c, ead_decoder *d) {
    if (!ead_is_gguf(c) || d->n_layers != LAYERS_OF_27B || ead_config_has(c, "attention.scale"))
        return;
    d->full.scale = (float)(1 / sqrt((double)d->hidden / (double)d->full.n_query));
    d->sliding.scale = d->full.scale;
}

static void build(ead_builder *b) {
    ead_decoder d = ead_read_decoder(b, EAD_GELU, WINDOW_PERIOD);
    correct_scale(b->config, &d);
    d.norm.less_one = true;
    const ead_head_weights head_norms = {
        .query = "self_attn.q_norm|attn_q_norm",
        .key = "self_attn.k_norm|attn_k_norm",
        .style = d.norm,
    };

    const ead_rows embedded = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    const ead_rows x = ead_scale(b, embedded, sqrtf((float)d.hidden));
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows y = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        y = ead_self_attention(b, &d, y, ead_heads_of(&d, i), head_norms);
        ead_add(b, x, ead_normalise(b, y, "post_attention_layernorm|post_attention_norm", d.norm));

        y = ead_normalise(b, x, "pre_feedforward_layernorm|ffn_norm", d.norm);
        y = ead_feed_forward(b, &d, y);
        ead_add(b, x, ead_normalise(b, y, "post_feedforward_layernorm|post_ffw_norm", d.norm));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_gemma3 = {
    .name = "gemma3_text",
    .gguf_name = "gemma3",
    .defaults = "{\"vocab_size\": 262208, \"hidden_size\": 2304, \"intermediate_size\": 9216,"
                " \"num_hidden_layers\": 26, \"num_attention_heads\": 8, \"num_key_value_heads\": 4,"
                " \"head_dim\": 256, \"max_position_embeddings\": 131072, \"rope_theta\": 1e6,"
                " \"rope_local_base_freq\": 1e4, \"query_pre_attn_scalar\": 256, \"sliding_window\": 4096,"
                " \"use_sliding_window\": true, \"tie_word_embeddings\": true,"
                " \"hidden_activation\": \"gelu_pytorch_tanh\"}",
    .of_release_1 = true,
    .build = build,
};
