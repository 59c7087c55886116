/* Phi-3 and Phi-4: Llama, with one tensor for queries, keys and values, and one for the gate and up. */
#include "model/arch/decoder.h"

static void build(ead_builder *b) {
    const ead_decoder d = ead_read_decoder(b, EAD_SILU, 0);
    ead_heads heads = d.sliding;   /* all layers have the window, if there is one */
    if (heads.window >= d.context) /* as from Phi-3.5 on */
        heads.window = 0;

    const size_t qkv_rows = (heads.n_query + 2 * heads.n_key) * heads.width;
    const ead_weight qkv = {.name = "self_attn.qkv_proj|attn_qkv", .rows = qkv_rows};
    const ead_weight output = {.name = "self_attn.o_proj|attn_output", .rows = d.hidden};
    const ead_weight gate = {.name = "mlp.gate_up_proj|ffn_up", .rows = d.inner, .stored_rows = 2 * d.inner};
    ead_weight up = gate;
    up.first_row = d.inner;
    const ead_weight down = {.name = "mlp.down_proj|ffn_down", .rows = d.hidden};

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows y = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        y = ead_attend(b, ead_project(b, y, qkv), heads, EAD_NO_HEAD_NORMS);
        ead_add(b, x, ead_project(b, y, output));

        y = ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d.norm);
        y = ead_gate(b, y, d.activation, gate, up);
        ead_add(b, x, ead_project(b, y, down));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_phi3 = {
    .name = "phi3",
    .gguf_name = "phi3",
    .defaults = "{\"max_position_embeddings\": 4096, \"original_max_position_embeddings\": 4096,"
                " \"rms_norm_eps\": 1e-5, \"use_sliding_window\": true}",
    .partial_rotation = true,
    .build = build,
};
