/* Qwen3.5 and its successors, dense or with experts. Three layers in four are Gated DeltaNet, and the fourth
 * attends through a gate. One more layer, for multi-token prediction (MTP), drafts. */
#include "model/arch/decoder.h"

typedef struct {
    ead_decoder common;
    bool recurs[EAD_MAX_LAYERS];
    ead_delta_heads heads;
    size_t n_taps;
} hybrid;

/* ---- Keys ---- */

/* A GGUF's list has an entry for the MTP layer too. */
static void read_layer_kinds(ead_config *c, hybrid *h) {
    const size_t n_layers = h->common.n_layers;
    const size_t interval = ead_read_size(c, "full_attention_interval", 4, INT32_MAX);
    const size_t n_blocks = ead_read_size(c, "|block_count", (int64_t)n_layers, EAD_MAX_LAYERS);
    double flags[EAD_MAX_LAYERS];
    const bool listed = ead_read_list(c, "|attention.recurrent_layers", n_blocks, flags);
    for (size_t i = 0; i < n_layers; i++)
        h->recurs[i] = listed ? flags[i] != 0 : (i + 1) % interval != 0;
    ead_read_layer_types(c, "linear_attention", n_layers, h->recurs);
}

static hybrid read_hybrid(ead_builder *b) {
    ead_config *c = b->config;
    hybrid h = {.common = ead_read_blocks(b, EAD_SILU)};
    h.common.norm.less_one = true;
    h.common.full.gated = true;
    if (h.common.shared_inner)
        h.common.routing.shared = EAD_GATED_SHARED;
    ead_config_has(c, "|rope.dimension_sections"); /* for text, the sections have one position */
    const ead_str gate = ead_read_word(c, "output_gate_type|", "silu");
    if (!ead_str_is(gate, "silu") && !ead_str_is(gate, "swish"))
        ead_config_refuse(c, "output_gate_type");
    read_layer_kinds(c, &h);

    ead_delta_heads *heads = &h.heads;
    h.n_taps = ead_read_size(c, "linear_conv_kernel_dim|ssm.conv_kernel", EAD_NEEDED, EAD_MOST_TAPS);
    heads->n_key = ead_read_size(c, "linear_num_key_heads|ssm.group_count", EAD_NEEDED, EAD_MOST_DELTA_HEADS);
    heads->n_value =
        ead_read_size(c, "linear_num_value_heads|ssm.time_step_rank", EAD_NEEDED, EAD_MOST_DELTA_HEADS);
    heads->key_width = ead_read_size(c, "linear_key_head_dim|ssm.state_size", EAD_NEEDED, EAD_MAX_HEAD_DIM);
    heads->value_width = ead_read_size(c, "linear_value_head_dim|ssm.inner_size", EAD_NEEDED, EAD_MAX_WIDTH);
    heads->tiled = ead_is_gguf(c); /* the converter reorders everything that value heads index */
    if (ead_is_gguf(c))
        heads->value_width /= heads->n_value;
    return h;
}

/* ---- Layers ---- */

/* A newer GGUF holds these two matrices as one, under this name. */
static void merge(const ead_builder *b, const char *name, ead_weight *first, ead_weight *second) {
    if (!ead_has_matrix(b, name))
        return;
    first->merged_from = first->name;
    second->merged_from = second->name;
    first->name = name;
    first->stored_rows = first->rows + second->rows;
    second->name = name;
    second->first_row = first->rows;
    second->stored_rows = first->stored_rows;
}

static ead_tiling tiling_of(const ead_delta_heads *heads, size_t first, size_t width) {
    const ead_tiling tiling = {
        .n_key = heads->n_key, .n_value = heads->n_value, .first = first, .width = width};
    return heads->tiled ? tiling : (ead_tiling){0};
}

static ead_rows gated_delta_net(ead_builder *b, const hybrid *h, ead_rows x) {
    const size_t values = h->heads.n_value * h->heads.value_width;
    const size_t channels = 2 * h->heads.n_key * h->heads.key_width + values;
    ead_weight parts[] = {
        {.name = "linear_attn.in_proj_qkv|attn_qkv", .rows = channels},
        {.name = "linear_attn.in_proj_z|attn_gate", .rows = values},
        {.name = "linear_attn.in_proj_b|ssm_beta", .rows = h->heads.n_value, .unrounded = true},
        {.name = "linear_attn.in_proj_a|ssm_alpha", .rows = h->heads.n_value, .unrounded = true},
    };
    ead_weight output = {.name = "linear_attn.out_proj|ssm_out", .rows = x.width};
    parts[0].tiling = tiling_of(&h->heads, channels - values, h->heads.value_width);
    parts[1].tiling = tiling_of(&h->heads, 0, h->heads.value_width);
    parts[2].tiling = tiling_of(&h->heads, 0, 1);
    parts[3].tiling = parts[2].tiling;
    output.tiling = parts[1].tiling;
    output.tiling.of_inputs = true;
    merge(b, "|attn_qkv_gate", &parts[0], &parts[1]);
    merge(b, "|ssm_beta_alpha", &parts[2], &parts[3]);
    const ead_delta_weights weights = {
        .rates = "linear_attn.A_log|ssm_a",
        .step_biases = "linear_attn.dt_bias|ssm_dt.bias",
        .norm = "linear_attn.norm|ssm_norm",
        .style.epsilon = h->common.norm.epsilon, /* the one norm whose weights are stored whole */
    };

    const ead_rows projected = ead_project_each(b, x, parts, EAD_COUNT(parts));
    const ead_rows qkv = ead_convolve(b, projected, "linear_attn.conv1d|ssm_conv1d", channels, h->n_taps);
    const ead_rows mixed = ead_run_delta(b, qkv, projected, h->heads, weights);
    return ead_project(b, mixed, output);
}

static void run_layer(ead_builder *b, const hybrid *h, size_t layer, ead_rows x) {
    const ead_decoder *d = &h->common;
    const ead_head_weights head_norms = {
        .query = "self_attn.q_norm|attn_q_norm",
        .key = "self_attn.k_norm|attn_k_norm",
        .style = d->norm,
    };
    ead_enter_layer(b, layer);
    ead_rows normed = ead_normalise(b, x, "input_layernorm|attn_norm", d->norm);
    if (h->recurs[layer])
        ead_add(b, x, gated_delta_net(b, h, normed));
    else
        ead_add(b, x, ead_self_attention(b, d, normed, d->full, head_norms));
    normed = ead_normalise(b, x, "post_attention_layernorm|post_attention_norm", d->norm);
    ead_add(b, x, ead_feed_forward(b, d, normed));
}

static void build(ead_builder *b) {
    const hybrid h = read_hybrid(b);
    const ead_decoder *d = &h.common;
    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d->n_tokens, d->hidden);
    for (size_t i = 0; i < d->n_layers; i++)
        run_layer(b, &h, i, x);
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d->norm), d->head, d->context);
}

static void build_mtp(ead_builder *b) {
    hybrid h = read_hybrid(b);
    h.recurs[0] = false;
    const ead_decoder *d = &h.common;
    ead_rows token = ead_embed_as_model(b, d->hidden);
    token = ead_normalise(b, token, "pre_fc_norm_embedding|nextn.enorm", d->norm);
    const ead_rows before =
        ead_normalise(b, ead_recall(b, d->hidden), "pre_fc_norm_hidden|nextn.hnorm", d->norm);
    const ead_rows both = ead_join(b, token, before);
    const ead_rows x = ead_project(b, both, (ead_weight){.name = "fc|nextn.eh_proj", .rows = d->hidden});
    run_layer(b, &h, 0, x);
    ead_leave_layers(b);
    ead_predict_as_model(b, ead_normalise(b, x, "norm|nextn.shared_head_norm", d->norm));
}

#define SHARED_DEFAULTS                                                                            \
    "\"vocab_size\": 248320, \"max_position_embeddings\": 32768, \"num_attention_heads\": 16,"     \
    " \"head_dim\": 256, \"partial_rotary_factor\": 0.25, \"linear_conv_kernel_dim\": 4,"          \
    " \"linear_key_head_dim\": 128, \"linear_value_head_dim\": 128, \"linear_num_key_heads\": 16," \
    " \"linear_num_value_heads\": 32"

const ead_architecture ead_arch_qwen3_5 = {
    .name = "qwen3_5_text",
    .gguf_name = "qwen35",
    .defaults = "{" SHARED_DEFAULTS ", \"hidden_size\": 4096, \"intermediate_size\": 12288,"
                " \"num_hidden_layers\": 32, \"num_key_value_heads\": 4}",
    .partial_rotation = true,
    .build = build,
    .build_mtp = build_mtp,
};

const ead_architecture ead_arch_qwen3_5_moe = {
    .name = "qwen3_5_moe_text",
    .gguf_name = "qwen35moe",
    .defaults = "{" SHARED_DEFAULTS ", \"hidden_size\": 2048, \"num_hidden_layers\": 40,"
                " \"num_key_value_heads\": 2, \"num_experts\": 256, \"num_experts_per_tok\": 8,"
                " \"moe_intermediate_size\": 512, \"shared_expert_intermediate_size\": 512}",
    .partial_rotation = true,
    .has_experts = true,
    .build = build,
    .build_mtp = build_mtp,
};
