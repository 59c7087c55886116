/* Ministral 3: Mistral with YaRN, whose queries grow each time the original context is passed again. */
#include <math.h>

#include "model/arch/decoder.h"

static ead_query_growth read_growth(ead_config *c) {
    json_t *outer = ead_enter_rope(c);
    const float rate = (float)ead_read_number(c, "llama_4_scaling_beta|attention.temperature_scale",
                                              ead_is_gguf(c) ? 0 : NAN);
    const size_t period = ead_read_original_context(c);
    ead_config_enter(c, outer);
    return rate == 0 ? (ead_query_growth){0} : (ead_query_growth){.rate = rate, .period = (uint32_t)period};
}

static void build(ead_builder *b) {
    ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    d.paired = true;
    ead_heads heads = d.sliding; /* all layers have the window, if there is one */
    heads.growth = read_growth(b->config);

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows normed = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        ead_add(b, x, ead_self_attention(b, &d, normed, heads, EAD_NO_HEAD_NORMS));
        normed = ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d.norm);
        ead_add(b, x, ead_feed_forward(b, &d, normed));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_ministral3 = {
    .name = "ministral3",
    .gguf_name = "mistral3",
    .defaults = "{\"vocab_size\": 131072, \"hidden_size\": 4096, \"intermediate_size\": 14336,"
                " \"num_hidden_layers\": 34, \"num_attention_heads\": 32, \"num_key_value_heads\": 8,"
                " \"head_dim\": 128, \"max_position_embeddings\": 262144, \"rms_norm_eps\": 1e-5,"
                " \"use_sliding_window\": true, \"rope_parameters\": {\"type\": \"yarn\","
                " \"rope_theta\": 1e6, \"factor\": 16, \"original_max_position_embeddings\": 16384,"
                " \"mscale\": 1, \"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}}",
    .of_release_1 = true, /* Mistral Small 3's GGUF files say "mistral3", but its folders hold a Mistral */
    .build = build,
};
