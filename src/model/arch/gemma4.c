/* Gemma 4's text models. Layers without the window have wider heads. The E sizes feed each layer an input of
 * its own, and their last layers share earlier ones' keys. In the mixture, experts run beside the dense
 * block. */
#include <math.h>

#include "model/arch/decoder.h"

enum { WINDOW_PERIOD = 6, USUAL_FULL_WIDTH = 512 };

typedef struct {
    ead_decoder d;
    size_t inner[EAD_MAX_LAYERS];
    size_t n_with_keys;           /* the first layers, which have keys of their own */
    size_t own_width, own_tokens; /* of a layer's input, or 0; and the rows of their table */
} gemma;

/* ---- Keys ---- */

/* transformers now saves what differs in the full layers as an object for each. */
static void read_layer_objects(ead_config *c, ead_decoder *d, json_t *objects) {
    size_t n_full = 0;
    for (size_t i = 0; i < d->n_layers; i++)
        n_full += !d->slides[i];
    json_t *first = json_object_iter_value(json_object_iter(objects)), *object;
    bool is_usual = json_is_object(objects) && (!first || json_object_size(objects) == n_full);
    const char *key;
    json_object_foreach (objects, key, object) {
        const size_t layer = strtoul(key, NULL, 10);
        is_usual &= layer < d->n_layers && !d->slides[layer] && json_equal(object, first);
    }
    json_t *outer = ead_config_enter(c, first);
    d->full.width = ead_read_size(c, "head_dim", (int64_t)d->full.width, EAD_MAX_WIDTH);
    d->full.n_key = ead_read_size(c, "num_key_value_heads", (int64_t)d->full.n_key, EAD_MAX_WIDTH);
    const size_t n_known = (size_t)ead_config_has(c, "head_dim") + ead_config_has(c, "num_key_value_heads");
    ead_config_enter(c, outer);
    if (!is_usual || n_known != json_object_size(first))
        ead_config_refuse(c, "per_layer_config");
}

static void read_folder_heads(ead_config *c, ead_decoder *d) {
    d->slides[d->n_layers - 1] = false; /* as transformers has it, whatever is listed */
    d->sliding.width = ead_read_size(c, "head_dim", EAD_NEEDED, EAD_MAX_WIDTH);
    d->sliding.n_key = ead_read_size(c, "num_key_value_heads", EAD_NEEDED, EAD_MAX_WIDTH);
    d->full.width = d->sliding.width;
    d->full.n_key = d->sliding.n_key;
    d->full.keys_are_values = ead_read_flag(c, "attention_k_eq_v", false);
    json_t *objects = ead_json_member(c->root, "per_layer_config");
    if (objects) {
        read_layer_objects(c, d, objects);
        return;
    }
    d->full.width = ead_read_size(c, "global_head_dim", USUAL_FULL_WIDTH, EAD_MAX_WIDTH);
    if (d->full.keys_are_values)
        d->full.n_key = ead_read_size(c, "num_global_key_value_heads", (int64_t)d->full.n_key, EAD_MAX_WIDTH);
}

static void read_gguf_heads(ead_config *c, ead_decoder *d) {
    static const char key[] = "attention.head_count_kv";
    size_t counts[EAD_MAX_LAYERS];
    ead_read_layer_sizes(c, key, d->n_layers, 1, counts);
    for (size_t i = d->n_layers; i-- > 0;) {
        ead_heads *heads = d->slides[i] ? &d->sliding : &d->full;
        if (heads->n_key && heads->n_key != counts[i])
            ead_config_refuse(c, key);
        heads->n_key = counts[i];
        heads->keys_are_values =
            !ead_gguf_has_tensor(c, i, "attn_v.weight"); /* the first of its kind decides */
    }
    d->full.width = ead_read_size(c, "attention.key_length", EAD_NEEDED, EAD_MAX_WIDTH);
    d->sliding.width = ead_read_size(c, "attention.key_length_swa", EAD_NEEDED, EAD_MAX_WIDTH);
    ead_expect(c, "attention.value_length", (double)d->full.width);
    ead_expect(c, "attention.value_length_swa", (double)d->sliding.width);
    ead_expect(c, "rope.dimension_count_swa", (double)d->sliding.width);
}

static void read_heads(ead_builder *b, ead_decoder *d) {
    ead_config *c = b->config;
    d->full.scale = 1;
    ead_read_windows(c, WINDOW_PERIOD, d);
    (ead_is_gguf(c) ? read_gguf_heads : read_folder_heads)(c, d);
    if (ead_is_gguf(c) ? !ead_tensor_find(&c->checkpoint->tensors, "rope_freqs.weight")
                       : !ead_has_sliding_rope(c))
        ead_config_fail(c, EAD_ERR_FORMAT, "it does not say how the layers without a window rotate");
    d->full.rotation = ead_use_rope(b, d, ead_read_rope(c, d->full.width));
    d->sliding.rotation = ead_rotate(b, ead_read_sliding_rope(c, d->sliding.width));
}

static void read_config(ead_builder *b, gemma *g) {
    ead_config *c = b->config;
    ead_decoder *d = &g->d;
    *d = ead_read_frame(b, EAD_GELU);
    d->norm.epsilon = ead_read_epsilon(c);
    read_heads(b, d);
    const size_t n_sharing =
        ead_read_size(c, "num_kv_shared_layers|attention.shared_kv_layers", 0, (int64_t)d->n_layers);
    g->n_with_keys = d->n_layers - n_sharing;
    ead_read_layer_sizes(c, "intermediate_size|feed_forward_length", d->n_layers, 1, g->inner);
    for (size_t i = g->n_with_keys; i < d->n_layers && ead_read_flag(c, "use_double_wide_mlp|", false); i++)
        g->inner[i] *= 2;
    d->inner = ead_read_size(c, "expert_intermediate_size|expert_feed_forward_length", 1, EAD_MAX_WIDTH);
    ead_read_mixture(c, d);
    g->own_width =
        ead_read_size(c, "hidden_size_per_layer_input|embedding_length_per_layer_input", 0, EAD_MAX_WIDTH);
    g->own_tokens = ead_read_size(c, "vocab_size_per_layer_input|", (int64_t)d->n_tokens, EAD_MAX_WIDTH);
    if (g->own_width && g->own_tokens < d->n_tokens)
        ead_config_refuse(c, "vocab_size_per_layer_input|");
}

/* ---- Blocks ---- */

/* [n_layers][own_width]: half from the token's embedding, and half from a table. */
static ead_rows layer_inputs(ead_builder *b, const gemma *g, ead_rows embedded) {
    const size_t width = g->d.n_layers * g->own_width;
    const ead_weight projection = {.name = "per_layer_model_projection|per_layer_model_proj", .rows = width};
    ead_rows y = ead_scale(b, ead_project(b, embedded, projection), 1 / sqrtf((float)g->d.hidden));
    y = ead_normalise_each(b, y, g->own_width, "per_layer_projection_norm|per_layer_proj_norm", g->d.norm);
    const ead_rows looked_up =
        ead_look_up(b, "embed_tokens_per_layer|per_layer_token_embd", g->own_tokens, width);
    ead_add(b, y, ead_scale(b, looked_up, sqrtf((float)g->own_width)));
    return ead_scale(b, y, (float)M_SQRT1_2);
}

/* `latest` is the last attention of this layer's kind that had keys, or has no width. */
static ead_rows attention(ead_builder *b, const gemma *g, ead_rows x, ead_rows *latest) {
    const ead_heads heads = ead_heads_of(&g->d, b->layer);
    const ead_presence bias = g->d.qkv_bias;
    const ead_weight parts[] = {
        {.name = "self_attn.q_proj|attn_q", .rows = heads.n_query * heads.width, .bias = bias},
        {.name = "self_attn.k_proj|attn_k", .rows = heads.n_key * heads.width, .bias = bias},
        {.name = "self_attn.v_proj|attn_v", .rows = heads.n_key * heads.width, .bias = bias},
    };
    const ead_weight output = {.name = "self_attn.o_proj|attn_output", .rows = x.width, .bias = bias};
    ead_head_weights norms = {.query = "self_attn.q_norm|attn_q_norm", .style = g->d.norm};
    if (b->layer < g->n_with_keys) {
        norms.key = "self_attn.k_norm|attn_k_norm";
        norms.plain_value = true;
        *latest = ead_attend(b, ead_project_each(b, x, parts, heads.keys_are_values ? 2 : 3), heads, norms);
        return ead_project(b, *latest, output);
    }
    if (latest->width == 0)
        ead_config_fail(b->config, EAD_ERR_FORMAT,
                        "layer %zu is to share keys, but no layer of its kind has any", b->layer);
    ead_pass_over(b, "self_attn.k_|attn_k"); /* which the publisher's files still hold */
    ead_pass_over(b, "self_attn.v_|attn_v");
    return ead_project(b, ead_attend_shared(b, ead_project(b, x, parts[0]), *latest, heads, norms), output);
}

static ead_rows experts(ead_builder *b, const ead_decoder *d, ead_rows x) {
    const ead_weight router = {
        .name = "router.proj|ffn_gate_inp", .rows = d->routing.n_experts, .unrounded = true};
    const ead_router_weights scales = {.scales = "router.per_expert_scale|ffn_down_exps.scale"};
    ead_rows y =
        ead_multiply_by(b, ead_normalise(b, x, NULL, d->norm), "router.scale|ffn_gate_inp.scale", x.width);
    const ead_rows logits = ead_project(b, ead_scale(b, y, 1 / sqrtf((float)x.width)), router);
    y = ead_normalise(b, x, "pre_feedforward_layernorm_2|pre_ffw_norm_2", d->norm);
    y = ead_experts(b, d, y, logits, scales);
    return ead_normalise(b, y, "post_feedforward_layernorm_2|post_ffw_norm_2", d->norm);
}

static ead_rows feed_forward(ead_builder *b, const gemma *g, ead_rows x) {
    const ead_decoder *d = &g->d;
    ead_rows y = ead_normalise(b, x, "pre_feedforward_layernorm|ffn_norm", d->norm);
    y = ead_dense_block(b, d, y, g->inner[b->layer]);
    if (!d->mixes[b->layer])
        return y;
    y = ead_normalise(b, y, "post_feedforward_layernorm_1|post_ffw_norm_1", d->norm);
    ead_add(b, y, experts(b, d, x));
    return y;
}

static ead_rows take_layer_input(ead_builder *b, const gemma *g, ead_rows x, ead_rows inputs) {
    const ead_weight gate = {.name = "per_layer_input_gate|inp_gate", .rows = g->own_width};
    const ead_weight back = {.name = "per_layer_projection|proj", .rows = x.width};
    const ead_rows own = ead_slice(b, inputs, b->layer * g->own_width, g->own_width);
    const ead_rows y = ead_project(b, ead_multiply(b, ead_activate(b, x, EAD_GELU, gate), own), back);
    return ead_normalise(b, y, "post_per_layer_input_norm|post_norm", g->d.norm);
}

static void build(ead_builder *b) {
    gemma g;
    read_config(b, &g);
    const ead_decoder *d = &g.d;

    ead_rows x = ead_embed(b, "embed_tokens|token_embd", d->n_tokens, d->hidden);
    x = ead_scale(b, x, sqrtf((float)d->hidden));
    const ead_rows inputs = g.own_width ? layer_inputs(b, &g, x) : x;
    ead_rows latest[2] = {0}; /* without the window, and with it */
    for (size_t i = 0; i < d->n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows y = ead_normalise(b, x, "input_layernorm|attn_norm", d->norm);
        y = attention(b, &g, y, &latest[d->slides[i]]);
        ead_add(b, x, ead_normalise(b, y, "post_attention_layernorm|post_attention_norm", d->norm));

        y = feed_forward(b, &g, x);
        ead_add(b, x, ead_normalise(b, y, "post_feedforward_layernorm|post_ffw_norm", d->norm));
        if (g.own_width)
            ead_add(b, x, take_layer_input(b, &g, x, inputs));
        x = ead_multiply_by(b, x, "layer_scalar|layer_output_scale.weight", 1);
    }
    ead_leave_layers(b);
    ead_predict(b, ead_normalise(b, x, "norm|output_norm", d->norm), d->head, d->context);
}

#define DEFAULTS                                                                                             \
    "\"vocab_size\": 262144, \"hidden_size\": 2304, \"intermediate_size\": 9216, \"num_hidden_layers\": 30," \
    " \"num_attention_heads\": 8, \"num_key_value_heads\": 4, \"head_dim\": 256,"                            \
    " \"use_sliding_window\": true, \"tie_word_embeddings\": true, \"rope_parameters\": {"                   \
    "\"sliding_attention\": {\"rope_theta\": 1e4}, \"full_attention\": {\"rope_type\": \"proportional\","    \
    " \"partial_rotary_factor\": 0.25, \"rope_theta\": 1e6}}"

const ead_architecture ead_arch_gemma4 = {
    .name = "gemma4_text",
    .gguf_name = "gemma4",
    .defaults = "{" DEFAULTS ", \"max_position_embeddings\": 131072, \"sliding_window\": 512,"
                " \"hidden_size_per_layer_input\": 256, \"vocab_size_per_layer_input\": 262144}",
    .build = build,
};

const ead_architecture ead_arch_gemma4_unified = {
    .name = "gemma4_unified_text",
    .defaults = "{" DEFAULTS ", \"max_position_embeddings\": 262144, \"sliding_window\": 1024}",
    .build = build,
};
