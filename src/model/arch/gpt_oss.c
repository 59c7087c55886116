/* gpt-oss: attention with sinks, a window in every other layer, and experts with biases and a clamped
 * activation. */
#include "kernels/constants.h"
#include "model/arch/decoder.h"

enum { WINDOW_PERIOD = 2, USUAL_LIMIT = 7 };

static ead_decoder read_config(ead_builder *b) {
    ead_config *c = b->config;
    ead_decoder d = ead_read_blocks(b, EAD_SILU);
    ead_read_windows(c, WINDOW_PERIOD, &d);
    if (ead_is_gguf(c) && d.full.rotation) {
        ead_expect(c, "rope.freq_base_swa", d.full.rotation->rope.base);
        /* Its first files lack this key. */
        d.full.rotation->rope.yarn.truncate = ead_read_flag(c, "rope.scaling.yarn_truncate", false);
    }
    if ((float)ead_read_number(c, "swiglu_alpha|", EAD_QUICK_GELU_SLOPE) != EAD_QUICK_GELU_SLOPE)
        ead_config_refuse(c, "swiglu_alpha|");
    d.activation = EAD_QUICK_GELU;
    d.clamp = (ead_clamp){.limit = (float)ead_read_number(c, "swiglu_limit|", USUAL_LIMIT), .shift = 1};
    return d;
}

/* A folder alternates the rows of gate and up. */
static ead_expert_weights expert(const ead_builder *b, const ead_decoder *d, size_t index) {
    const ead_weight part = {
        .rows = d->expert_inner,
        .stack = {.index = index, .count = d->routing.n_experts},
        .bias = EAD_REQUIRED,
        .transposed = true,
    };
    ead_expert_weights weights = {.gate = part, .up = part, .down = part};
    weights.gate.name = "mlp.experts.gate_up_proj|ffn_gate_exps";
    weights.down.name = "mlp.experts.down_proj|ffn_down_exps";
    weights.down.rows = d->hidden;
    if (ead_is_gguf(b->config)) {
        weights.up.name = "ffn_up_exps";
        return weights;
    }
    weights.gate.stored_rows = 2 * d->expert_inner;
    weights.gate.row_step = 2;
    weights.up = weights.gate;
    weights.up.first_row = 1;
    return weights;
}

static ead_rows mixture(ead_builder *b, const ead_decoder *d, ead_rows x) {
    const ead_weight router = {.name = "mlp.router|ffn_gate_inp",
                               .rows = d->routing.n_experts,
                               .bias = EAD_REQUIRED,
                               .unrounded = true};
    const ead_rows logits = ead_project(b, x, router);
    ead_experts_op op = ead_new_experts(b, d->routing, d->activation, d->clamp, (ead_router_weights){0});
    for (size_t i = 0; i < d->routing.n_experts; i++)
        ead_set_expert(b, &op, i, expert(b, d, i));
    return ead_run_experts(b, x, logits, op);
}

static void build(ead_builder *b) {
    const ead_decoder d = read_config(b);
    const ead_head_weights sinks = {.sinks = "self_attn.sinks|attn_sinks.weight"};

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d.n_tokens, d.hidden);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows normed = ead_normalise(b, x, "input_layernorm|attn_norm", d.norm);
        ead_add(b, x, ead_self_attention(b, &d, normed, ead_heads_of(&d, i), sinks));
        normed = ead_normalise(b, x, "post_attention_layernorm|post_attention_norm", d.norm);
        ead_add(b, x, mixture(b, &d, normed));
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d.norm), d.head, d.context);
}

const ead_architecture ead_arch_gpt_oss = {
    .name = "gpt_oss",
    .gguf_name = "gpt-oss",
    .defaults = "{\"num_hidden_layers\": 36, \"num_local_experts\": 128, \"vocab_size\": 201088,"
                " \"hidden_size\": 2880, \"intermediate_size\": 2880, \"head_dim\": 64,"
                " \"num_attention_heads\": 64, \"num_key_value_heads\": 8, \"sliding_window\": 128,"
                " \"use_sliding_window\": true, \"max_position_embeddings\": 131072, \"rms_norm_eps\": 1e-5,"
                " \"num_experts_per_tok\": 4, \"attention_bias\": true, \"rope_theta\": 150000,"
                " \"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false,"
                " \"original_max_position_embeddings\": 4096}}",
    .has_experts = true,
    .build = build,
};
