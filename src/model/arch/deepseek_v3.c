/* DeepSeek V3 and GLM-4.7-Flash: latent attention, and experts that are chosen by a biased sigmoid.
 *
 * Attention is in its absorbed form alone. The matrix that would make keys of the latent is applied to the
 * queries instead, and the one that would make values, to the result. The expanded form rounds differently.
 */
#include <math.h>

#include "model/arch/decoder.h"

enum { LAYERS_OF_V3 = 61, EXPERTS_OF_V3 = 256, GROUPS_OF_V3 = 8 };

/* Of the query's and the latent's norms, whatever the others have. */
static const ead_norm_style inner_norm = {.epsilon = 1e-6f};

typedef struct {
    ead_decoder d;
    size_t query_rank, latent_rank; /* the first may be 0 */
    size_t plain, rotated, value;   /* a head's widths before absorption */
    bool is_absorbed;               /* the file holds each head's two matrices as they are used */
} latent_model;

/* ---- Keys ---- */

static void read_widths(ead_config *c, latent_model *m) {
    m->query_rank = ead_read_size(c, "q_lora_rank|attention.q_lora_rank", 0, EAD_MAX_WIDTH);
    m->latent_rank = ead_read_size(c, "kv_lora_rank|attention.kv_lora_rank", EAD_NEEDED, EAD_MAX_WIDTH);
    m->rotated = ead_read_size(c, "qk_rope_head_dim|rope.dimension_count", EAD_NEEDED, EAD_MAX_HEAD_DIM);
    m->value = ead_read_size(c, "v_head_dim|attention.value_length_mla,attention.value_length", EAD_NEEDED,
                             EAD_MAX_WIDTH);
    m->plain = ead_read_size(c, "qk_nope_head_dim|attention.key_length_mla,attention.key_length", EAD_NEEDED,
                             EAD_MAX_WIDTH);
    if (ead_is_gguf(c))
        m->plain -= ead_min(m->rotated, m->plain - 1);
    m->is_absorbed = ead_config_has(c, "|attention.key_length_mla");
    ead_expect(c, "num_key_value_heads|attention.head_count_kv",
               m->is_absorbed ? 1 : (double)m->d.full.n_query);
    if (!m->is_absorbed)
        return;
    ead_expect(c, "attention.key_length", (double)(m->latent_rank + m->rotated));
    ead_expect(c, "attention.value_length", (double)m->latent_rank);
}

/* YaRN's amplitude for all dimensions enters the scale. A GGUF holds a tenth of its coefficient, and takes
 * the rotated values to have no more. */
static void read_heads(ead_builder *b, latent_model *m) {
    ead_config *c = b->config;
    ead_rope rope = ead_read_rope(c, m->rotated);
    rope.neighbours = ead_read_flag(c, "rope_interleave|", true);
    json_t *outer = ead_enter_rope(c);
    const double stated = ead_read_number(c, "mscale_all_dim|rope.scaling.yarn_log_multiplier", 0);
    const bool is_scaled = rope.linear != 1 || rope.slow != 0; /* transformers applies it under any kind */
    const float factor = is_scaled ? (float)ead_read_number(c, "factor|", 1) : rope.yarn.factor;
    ead_config_enter(c, outer);
    const float all_dim = (float)(ead_is_gguf(c) ? 10 * stated : stated);
    if (ead_is_gguf(c) && all_dim != 0)
        rope.amplitude = 1;
    const double amplitude = ead_yarn_amplitude(factor, all_dim);
    ead_heads *heads = &m->d.full;
    heads->n_key = 1;
    heads->width = m->latent_rank + m->rotated;
    heads->scale = (float)(amplitude * amplitude / sqrt((double)(m->plain + m->rotated)));
    heads->rotation = ead_use_rope(b, &m->d, rope);
}

static void read_dense_layers(ead_config *c, ead_decoder *d) {
    const size_t n_dense =
        ead_read_size(c, "first_k_dense_replace|leading_dense_block_count", 0, EAD_MAX_LAYERS);
    const json_t *types = ead_json_member(c->root, "mlp_layer_types");
    for (size_t i = 0; i < d->n_layers; i++) {
        d->mixes[i] = types ? ead_json_is_word(json_array_get(types, i), "sparse") : i >= n_dense;
        if (types && !d->mixes[i] && !ead_json_is_word(json_array_get(types, i), "dense"))
            ead_config_refuse(c, "mlp_layer_types");
    }
    ead_expect(c, "moe_layer_freq|", 1);
}

static void read_mixture(ead_config *c, ead_decoder *d) {
    ead_read_scored_mixture(c, d, EAD_SIGMOID_SCORES);
    read_dense_layers(c, d);
    if (!ead_is_gguf(c))
        return;
    const size_t last = d->n_layers - 1;
    if (d->mixes[last] && !ead_gguf_has_tensor(c, last, "exp_probs_b.bias"))
        ead_config_fail(c, EAD_ERR_UNSUPPORTED,
                        "its routers have no biases, as in DeepSeek V2, which is not supported");

    /* V3's first files do not state its groups. */
    ead_routing *r = &d->routing;
    if (d->n_layers == LAYERS_OF_V3 && r->n_experts == EXPERTS_OF_V3 &&
        !ead_config_has(c, "expert_group_count")) {
        r->n_groups = GROUPS_OF_V3;
        r->n_kept = GROUPS_OF_V3 / 2;
    }
}

static latent_model read_config(ead_builder *b) {
    ead_config *c = b->config;
    latent_model m = {.d = ead_read_frame(b, EAD_SILU)};
    ead_read_mtp_blocks(c, &m.d);
    m.d.norm.epsilon = ead_read_epsilon(c);
    m.d.inner = ead_read_size(c, "intermediate_size|feed_forward_length", EAD_NEEDED, EAD_MAX_WIDTH);
    read_widths(c, &m);
    read_heads(b, &m);
    read_mixture(c, &m.d);
    return m;
}

/* ---- Blocks ---- */

/* A folder has one matrix, with each head's rows for keys and then its rows for values. So have the first
 * GGUF files, some with copies of its parts beside it. */
static ead_weight absorbed(const latent_model *m, bool of_keys) {
    const size_t n_heads = m->d.full.n_query, stored = n_heads * (m->plain + m->value);
    ead_weight weight = {.name = "self_attn.kv_b_proj|attn_kv_b",
                         .rows = of_keys ? m->latent_rank : m->value};
    if (m->is_absorbed) {
        weight.name = of_keys ? "attn_k_b" : "attn_v_b";
        weight.stack.count = n_heads;
    } else if (of_keys) {
        weight.transposed = true;
        weight.stored_cols = stored;
    } else {
        weight.first_row = m->plain;
        weight.stored_rows = stored;
    }
    return weight;
}

/* [n_query][plain + rotated] */
static ead_rows make_queries(ead_builder *b, const latent_model *m, ead_rows x) {
    const size_t width = m->d.full.n_query * (m->plain + m->rotated);
    if (m->query_rank == 0)
        return ead_project(b, x, (ead_weight){.name = "self_attn.q_proj|attn_q", .rows = width});
    const ead_weight down = {
        .name = "self_attn.q_a_proj|attn_q_a", .rows = m->query_rank, .bias = m->d.qkv_bias};
    const ead_rows small =
        ead_normalise(b, ead_project(b, x, down), "self_attn.q_a_layernorm|attn_q_a_norm", inner_norm);
    return ead_project(b, small, (ead_weight){.name = "self_attn.q_b_proj|attn_q_b", .rows = width});
}

static ead_rows attention(ead_builder *b, const latent_model *m, ead_rows x) {
    const ead_heads heads = m->d.full;
    const size_t stride = m->plain + m->value;
    const ead_weight to_latent = {
        .name = "self_attn.kv_a_proj_with_mqa|attn_kv_a_mqa", .rows = heads.width, .bias = m->d.qkv_bias};
    const ead_weight output = {
        .name = "self_attn.o_proj|attn_output", .rows = x.width, .bias = m->d.output_bias};
    const ead_latent latent = {
        .heads = heads,
        .weights = {.key = "self_attn.kv_a_layernorm|attn_kv_a_norm", .style = inner_norm},
        .normalised = m->latent_rank,
        .value_width = m->latent_rank,
    };
    ead_pass_over(b, "|attn_k_b");
    ead_pass_over(b, "|attn_v_b");
    ead_pass_over(b, "|attn_kv_b");
    ead_rows y = make_queries(b, m, x);
    y = ead_project_groups(b, y, heads.n_query, m->rotated, absorbed(m, true), stride);
    y = ead_attend_latent(b, y, ead_project(b, x, to_latent), latent);
    y = ead_project_groups(b, y, heads.n_query, 0, absorbed(m, false), stride);
    return ead_project(b, y, output);
}

static void build(ead_builder *b) {
    const latent_model m = read_config(b);
    const ead_decoder *d = &m.d;

    const ead_rows x = ead_embed(b, "embed_tokens|token_embd", d->n_tokens, d->hidden);
    for (size_t i = 0; i < d->n_layers; i++) {
        ead_enter_layer(b, i);
        ead_add(b, x, attention(b, &m, ead_normalise(b, x, "input_layernorm|attn_norm", d->norm)));
        ead_add(b, x,
                ead_feed_forward(b, d, ead_normalise(b, x, "post_attention_layernorm|ffn_norm", d->norm)));
    }
    ead_leave_layers(b);
    ead_pass_over_mtp(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d->norm), d->head, d->context);
}

#define DEFAULTS \
    "\"n_shared_experts\": 1, \"kv_lora_rank\": 512, \"qk_rope_head_dim\": 64, \"norm_topk_prob\": true"

const ead_architecture ead_arch_deepseek_v3 = {
    .name = "deepseek_v3",
    .gguf_name = "deepseek2",
    .defaults = "{" DEFAULTS ", \"moe_intermediate_size\": 2048, \"n_routed_experts\": 256,"
                " \"routed_scaling_factor\": 2.5, \"q_lora_rank\": 1536, \"v_head_dim\": 128,"
                " \"qk_nope_head_dim\": 128, \"n_group\": 8, \"topk_group\": 4, \"num_experts_per_tok\": 8,"
                " \"first_k_dense_replace\": 3, \"max_position_embeddings\": 4096}",
    .has_experts = true,
    .build = build,
};

const ead_architecture ead_arch_glm4_moe_lite = {
    .name = "glm4_moe_lite",
    .defaults = "{" DEFAULTS ", \"moe_intermediate_size\": 1536, \"n_routed_experts\": 64,"
                " \"routed_scaling_factor\": 1.8, \"q_lora_rank\": 768, \"v_head_dim\": 256,"
                " \"qk_nope_head_dim\": 192, \"num_experts_per_tok\": 4, \"first_k_dense_replace\": 1,"
                " \"max_position_embeddings\": 202752, \"rms_norm_eps\": 1e-5}",
    .has_experts = true,
    .build = build,
};
