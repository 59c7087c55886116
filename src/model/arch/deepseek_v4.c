/* DeepSeek V4, under its publisher's tensor names. Four residual streams mix at each block. Attention has one
 * vector for each position of a short window, and sees the rest through entries that each pool a group of
 * positions. Where groups are small, an indexer selects among the entries. */
#include <math.h>

#include "model/arch/decoder.h"

enum { SMALL_RATIO = 4, LARGE_RATIO = 128, MOST_ROUNDS = 1024 };

typedef struct {
    ead_decoder d;                 /* its full heads are those of layers with entries */
    size_t ratios[EAD_MAX_LAYERS]; /* 0 for a layer with the window alone */
    bool hashes[EAD_MAX_LAYERS];   /* the token chooses its experts */
    double limits[EAD_MAX_LAYERS];
    size_t query_rank, output_rank, n_output_groups;
    size_t n_index_heads, index_width, n_selected;
    ead_balancing streams;
} v4;

/* ---- Keys ---- */

/* The publisher lists ratios, and transformers names them. */
static void read_ratios(ead_config *c, v4 *m) {
    static const char *const names[] = {"sliding_attention", "compressed_sparse_attention",
                                        "heavily_compressed_attention"};
    static const size_t ratios[] = {0, SMALL_RATIO, LARGE_RATIO};
    const json_t *types = ead_json_member(c->root, "layer_types");
    if (!types)
        ead_read_layer_sizes(c, "compress_ratios|attention.compress_ratios", m->d.n_layers, 0, m->ratios);
    for (size_t i = 0; i < m->d.n_layers; i++) {
        size_t kind = 0;
        while (kind < EAD_COUNT(names) && !(types ? ead_json_is_word(json_array_get(types, i), names[kind])
                                                  : m->ratios[i] == ratios[kind]))
            kind++;
        if (kind == EAD_COUNT(names))
            ead_config_refuse(c, "layer_types,compress_ratios|attention.compress_ratios");
        m->ratios[i] = ratios[kind % EAD_COUNT(names)];
    }
    ead_expect(c, "compress_rate_csa|", SMALL_RATIO);
    ead_expect(c, "compress_rate_hca|", LARGE_RATIO);
    json_t *outer = ead_config_enter(c, ead_json_member(c->root, "compress_rates"));
    ead_expect(c, "compressed_sparse_attention|", SMALL_RATIO);
    ead_expect(c, "heavily_compressed_attention|", LARGE_RATIO);
    ead_config_enter(c, outer);
}

/* In the publisher's keys, only layers with entries are stretched by YaRN, and at an amplitude of 1. */
static void read_shared_rope(ead_config *c, size_t head_width, ead_rope *plain, ead_rope *stretched) {
    const double base = ead_read_number(c, "rope_theta|rope.freq_base", 1e4);
    const double wide_base = ead_read_number(c, "compress_rope_theta|attention.compress_rope_freq_base", NAN);
    *stretched = ead_read_named_rope(c, "compress", head_width, wide_base);
    stretched->base = wide_base;
    if (!ead_is_gguf(c)) {
        const double usual =
            (double)ead_read_size(c, "qk_rope_head_dim", (int64_t)head_width / 8, EAD_MAX_HEAD_DIM);
        const double share = ead_read_number(c, "partial_rotary_factor", usual / (double)head_width);
        stretched->width = share > 0 && share <= 1 ? (size_t)(share * (double)head_width + 1e-9) : 0;
    }
    json_t *outer = ead_enter_rope(c);
    if (!ead_config_has(c, "attention_factor|"))
        stretched->amplitude = 1;
    ead_config_enter(c, outer);
    *plain = (ead_rope){.width = stretched->width, .base = base, .amplitude = 1, .linear = 1};
    if (!(base >= 1 && base < 1e30) || !(wide_base > 1 && wide_base < 1e30))
        ead_config_fail(c, EAD_ERR_FORMAT, "a base of RoPE is out of range");
}

/* transformers saves an object for each kind of layer. */
static void read_rotations(ead_builder *b, ead_decoder *d) {
    ead_config *c = b->config;
    json_t *outer = ead_enter_rope(c);
    const bool has_objects = ead_config_has(c, "main|") && ead_config_has(c, "compress|");
    ead_config_enter(c, outer);
    ead_rope plain, stretched;
    if (has_objects) {
        plain = ead_read_named_rope(c, "main", d->full.width, NAN);
        stretched = ead_read_named_rope(c, "compress", d->full.width, NAN);
    } else {
        read_shared_rope(c, d->full.width, &plain, &stretched);
    }
    plain.neighbours = true;
    stretched.neighbours = true;
    d->sliding = d->full;
    d->sliding.rotation = ead_rotate(b, plain);
    d->full.rotation = ead_use_rope(b, d, stretched);
}

static void read_attention(ead_builder *b, v4 *m) {
    ead_config *c = b->config;
    ead_expect(c, "num_key_value_heads|attention.head_count_kv", 1);
    m->d.full.window = ead_read_size(c, "sliding_window|attention.sliding_window", EAD_NEEDED, INT32_MAX);
    read_rotations(b, &m->d);
    read_ratios(c, m);
    m->query_rank = ead_read_size(c, "q_lora_rank|attention.q_lora_rank", EAD_NEEDED, EAD_MAX_WIDTH);
    m->output_rank = ead_read_size(c, "o_lora_rank|attention.output_lora_rank", EAD_NEEDED, EAD_MAX_WIDTH);
    m->n_output_groups =
        ead_read_size(c, "o_groups|attention.output_group_count", EAD_NEEDED, EAD_MOST_GROUPS);
    m->n_index_heads =
        ead_read_size(c, "index_n_heads|attention.indexer.head_count", EAD_NEEDED, EAD_MOST_GROUPS);
    m->index_width =
        ead_read_size(c, "index_head_dim|attention.indexer.key_length", EAD_NEEDED, EAD_MAX_HEAD_DIM);
    m->n_selected = ead_read_size(c, "index_topk|attention.indexer.top_k", EAD_NEEDED, EAD_MOST_SELECTED);
}

static void read_mixture(ead_config *c, v4 *m) {
    ead_decoder *d = &m->d;
    d->inner = ead_read_size(c, "|feed_forward_length", 1, EAD_MAX_WIDTH);
    ead_read_scored_mixture(c, d, EAD_ROOT_SOFTPLUS_SCORES);
    if (!d->routing.normalises || d->routing.n_groups)
        ead_config_refuse(c, d->routing.n_groups ? "n_group|expert_group_count"
                                                 : "norm_topk_prob|expert_weights_norm");
    const size_t n_hashing = ead_read_size(c, "num_hash_layers|hash_layer_count", 0, EAD_MAX_LAYERS);
    const json_t *types = ead_json_member(c->root, "mlp_layer_types");
    for (size_t i = 0; i < d->n_layers; i++) {
        m->hashes[i] = types ? ead_json_is_word(json_array_get(types, i), "hash_moe") : i < n_hashing;
        if (types && !m->hashes[i] && !ead_json_is_word(json_array_get(types, i), "moe"))
            ead_config_refuse(c, "mlp_layer_types");
    }
    static const char shared_key[] = "|swiglu_clamp_shexp";
    ead_read_each_layer(c, "swiglu_limit|swiglu_clamp_exp", d->n_layers, m->limits);
    if (!ead_config_has(c, shared_key))
        return;
    double of_shared[EAD_MAX_LAYERS];
    ead_read_each_layer(c, shared_key, d->n_layers, of_shared);
    for (size_t i = 0; i < d->n_layers; i++)
        if (of_shared[i] != m->limits[i])
            ead_config_refuse(c, shared_key);
}

static void read_config(ead_builder *b, v4 *m) {
    ead_config *c = b->config;
    m->d = ead_read_shape(b, EAD_SILU);
    m->d.norm.epsilon = ead_read_epsilon(c);
    ead_read_mtp_blocks(c, &m->d);
    read_attention(b, m);
    read_mixture(c, m);
    m->streams = (ead_balancing){
        .n_streams = ead_read_size(c, "hc_mult|hyper_connection.count", EAD_NEEDED, EAD_MOST_RESIDUALS),
        .n_rounds = ead_read_size(c, "hc_sinkhorn_iters|hyper_connection.sinkhorn_iterations", EAD_NEEDED,
                                  MOST_ROUNDS),
        .epsilon = (float)ead_read_number(c, "hc_eps|hyper_connection.epsilon", NAN),
    };
    ead_expect(c, "|embedding_length_out", (double)(m->streams.n_streams * m->d.hidden));
}

/* ---- Blocks ---- */

typedef struct {
    const char *matrix, *scales, *biases;
} stream_names;

#define STREAM_NAMES(folder, gguf)                                                           \
    {                                                                                        \
        .matrix = folder "_fn|" gguf "_fn", .scales = folder "_scale|" gguf "_scale.weight", \
        .biases = folder "_base|" gguf "_base.weight"                                        \
    }

static ead_rows weigh_streams(ead_builder *b, const v4 *m, ead_rows streams, stream_names names) {
    ead_balancing balancing = m->streams;
    balancing.n_rounds = b->in_layer ? balancing.n_rounds : 0; /* the head only reads them */
    balancing.scales = names.scales;
    balancing.biases = names.biases;
    const ead_weight matrix = {
        .name = names.matrix, .rows = ead_stream_weights(balancing), .unrounded = true};
    return ead_balance(b, ead_project(b, ead_normalise(b, streams, NULL, m->d.norm), matrix), balancing);
}

typedef struct {
    const char *values, *gates, *biases, *norm;
} compressor_names;

#define COMPRESSOR_NAMES(folder, gguf)                                                    \
    {                                                                                     \
        .values = folder ".wkv|" gguf "_kv", .gates = folder ".wgate|" gguf "_gate",      \
        .biases = folder ".ape|" gguf "_ape.weight", .norm = folder ".norm|" gguf "_norm" \
    }

static ead_kept make_entries(ead_builder *b, const v4 *m, ead_rows x, size_t width, compressor_names names) {
    const size_t ratio = m->ratios[b->layer];
    const bool overlaps = ratio == SMALL_RATIO;
    const size_t rows = overlaps ? 2 * width : width;
    const ead_weight parts[] = {{.name = names.values, .rows = rows}, {.name = names.gates, .rows = rows}};
    const ead_rows pooled = ead_compress(b, ead_project_each(b, x, parts, 2), ratio, overlaps, names.biases);
    return ead_keep(b, ead_normalise(b, pooled, names.norm, m->d.norm), ratio, m->d.full.rotation);
}

/* The publisher also scales the scores by constants, which change no order. */
static ead_rows select_entries(ead_builder *b, const v4 *m, ead_rows x, ead_rows small_query) {
    static const compressor_names names = COMPRESSOR_NAMES("attn.indexer.compressor", "indexer_compressor");
    const ead_weight to_queries = {.name = "attn.indexer.wq_b|indexer.attn_q_b",
                                   .rows = m->n_index_heads * m->index_width};
    const ead_weight to_weights = {
        .name = "attn.indexer.weights_proj|indexer.proj", .rows = m->n_index_heads, .unrounded = true};
    const ead_kept keys = make_entries(b, m, x, m->index_width, names);
    const ead_rows queries = ead_project(b, small_query, to_queries);
    return ead_select(b, queries, ead_project(b, x, to_weights), keys, m->n_selected);
}

static ead_rows attention(ead_builder *b, const v4 *m, ead_rows x) {
    static const compressor_names names = COMPRESSOR_NAMES("attn.compressor", "attn_compressor");
    const size_t ratio = m->ratios[b->layer];
    const ead_heads heads = ratio ? m->d.full : m->d.sliding;
    ead_rows y = ead_project(b, x, (ead_weight){.name = "attn.wq_a|attn_q_a", .rows = m->query_rank});
    y = ead_normalise(b, y, "attn.q_norm|attn_q_a_norm", m->d.norm);

    const ead_kept kept = ratio ? make_entries(b, m, x, heads.width, names) : (ead_kept){0};
    const ead_rows selected = ratio == SMALL_RATIO ? select_entries(b, m, x, y) : (ead_rows){0};
    const ead_latent latent = {
        .heads = heads,
        .weights = {.key = "attn.kv_norm|attn_kv_a_norm",
                    .sinks = "attn.attn_sink|attn_sinks.weight",
                    .style = m->d.norm,
                    .plain_query = true},
        .normalised = heads.width,
        .value_width = heads.width,
        .rotates_back = true,
        .kept = ratio ? &kept : NULL,
        .selected = ratio == SMALL_RATIO ? &selected : NULL,
    };
    y = ead_project(b, y, (ead_weight){.name = "attn.wq_b|attn_q_b", .rows = heads.n_query * heads.width});
    y = ead_attend_latent(
        b, y, ead_project(b, x, (ead_weight){.name = "attn.wkv|attn_kv", .rows = heads.width}), latent);

    const ead_weight first = {.name = "attn.wo_a|attn_output_a",
                              .rows = m->output_rank,
                              .stored_rows = m->n_output_groups * m->output_rank};
    y = ead_project_groups(b, y, m->n_output_groups, 0, first, m->output_rank);
    return ead_project(b, y, (ead_weight){.name = "attn.wo_b|attn_output_b", .rows = x.width});
}

static ead_rows mixture(ead_builder *b, v4 *m, ead_rows x) {
    const ead_router_weights by_token = {.table = "ffn.gate.tid2eid|ffn_gate_tid2eid.weight"};
    const ead_router_weights by_score = {.biases = "ffn.gate.bias|exp_probs_b.bias"};
    ead_pass_over(b, "ffn.gate.bias|exp_probs_b"); /* also where the token chooses, and those for images */
    m->d.clamp.limit = (float)m->limits[b->layer];
    return ead_experts(b, &m->d, x, ead_route(b, &m->d, x), m->hashes[b->layer] ? by_token : by_score);
}

static void build(ead_builder *b) {
    static const stream_names of_attention = STREAM_NAMES("hc_attn", "hc_attn");
    static const stream_names of_mixture = STREAM_NAMES("hc_ffn", "hc_ffn");
    static const stream_names of_head = STREAM_NAMES("hc_head", "output_hc");
    v4 m;
    read_config(b, &m);
    const ead_decoder *d = &m.d;
    const size_t n = m.streams.n_streams;

    const ead_rows streams = ead_repeat(b, ead_embed(b, "embed|token_embd", d->n_tokens, d->hidden), n);
    for (size_t i = 0; i < d->n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows weights = weigh_streams(b, &m, streams, of_attention);
        ead_rows x = ead_normalise(b, ead_blend(b, streams, weights, n), "attn_norm", d->norm);
        ead_spread(b, streams, attention(b, &m, x), weights);

        weights = weigh_streams(b, &m, streams, of_mixture);
        x = ead_normalise(b, ead_blend(b, streams, weights, n), "ffn_norm", d->norm);
        ead_spread(b, streams, mixture(b, &m, x), weights);
    }
    ead_leave_layers(b);
    ead_pass_over_mtp(b);
    const ead_rows x = ead_blend(b, streams, weigh_streams(b, &m, streams, of_head), n);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d->norm), d->head, d->context);
}

const ead_architecture ead_arch_deepseek_v4 = {
    .name = "deepseek_v4",
    .gguf_name = "deepseek4",
    .defaults = "{\"moe_intermediate_size\": 2048, \"num_key_value_heads\": 1, \"head_dim\": 512,"
                " \"q_lora_rank\": 1024, \"num_experts_per_tok\": 6, \"n_routed_experts\": 256,"
                " \"n_shared_experts\": 1, \"norm_topk_prob\": true, \"routed_scaling_factor\": 1.5,"
                " \"max_position_embeddings\": 1048576, \"compress_rope_theta\": 160000, \"hc_mult\": 4,"
                " \"hc_sinkhorn_iters\": 20, \"hc_eps\": 1e-6, \"num_hash_layers\": 3, \"swiglu_limit\": 10,"
                " \"sliding_window\": 128, \"o_groups\": 8, \"o_lora_rank\": 1024, \"index_n_heads\": 64,"
                " \"index_head_dim\": 128, \"index_topk\": 512}",
    .head = "head|output",
    .partial_rotation = true,
    .has_experts = true,
    .build = build,
};
