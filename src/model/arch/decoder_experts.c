/* A feed-forward block that is a mixture of experts: its keys, and its tensors in each layout that files
 * have. */
#include <stdio.h>

#include "model/arch/decoder.h"

/* ---- Keys ---- */

static void read_dense_layers(ead_config *c, ead_decoder *d) {
    const size_t step = ead_read_size(c, "decoder_sparse_step|", 1, INT32_MAX);
    for (size_t i = 0; i < d->n_layers; i++)
        d->mixes[i] = (i + 1) % step == 0;
    const json_t *listed = ead_json_member(c->root, "mlp_only_layers");
    bool is_sound = !listed || json_is_array(listed);
    for (size_t i = 0; is_sound && i < json_array_size(listed); i++) {
        int64_t layer;
        is_sound = ead_json_whole(json_array_get(listed, i), 0, (int64_t)d->n_layers - 1, &layer);
        if (is_sound)
            d->mixes[layer] = false;
    }
    if (!is_sound)
        ead_config_fail(c, EAD_ERR_FORMAT, "'mlp_only_layers' is not a list of the model's layers");
}

void ead_read_mixture(ead_config *c, ead_decoder *d) {
    static const char count_key[] = "num_local_experts,num_experts,n_routed_experts|expert_count";
    const bool is_stated = ead_is_gguf(c) ? ead_read_size(c, count_key, 0, EAD_MOST_EXPERTS) > 1
                                          : ead_read_flag(c, "enable_moe_block", false);
    if (!c->arch->has_experts && !is_stated)
        return;
    ead_routing *r = &d->routing;
    r->n_experts = ead_read_size(c, count_key, EAD_NEEDED, EAD_MOST_EXPERTS);
    const size_t most_chosen = ead_min(r->n_experts, EAD_MOST_CHOSEN);
    r->n_chosen = ead_read_size(c, "num_experts_per_tok,top_k_experts|expert_used_count", EAD_NEEDED,
                                (int64_t)most_chosen);
    r->normalises = true;
    r->scale = 1;
    d->expert_inner = ead_read_size(c, EAD_EXPERT_WIDTH_KEY, (int64_t)d->inner, EAD_MAX_WIDTH);
    d->shared_inner = ead_read_size(c, "shared_expert_intermediate_size|expert_shared_feed_forward_length", 0,
                                    EAD_MAX_WIDTH);
    r->shared = d->shared_inner ? EAD_PLAIN_SHARED : EAD_NO_SHARED;
    read_dense_layers(c, d);
}

static void read_groups(ead_config *c, ead_routing *r) {
    const size_t n_groups = ead_read_size(c, "n_group|expert_group_count", 0, EAD_MOST_CHOSEN);
    const size_t n_kept = ead_read_size(c, "topk_group|expert_group_used_count", 0, EAD_MOST_CHOSEN);
    if (n_groups <= 1 || n_kept == n_groups)
        return;
    const size_t size = r->n_experts / n_groups;
    if (r->n_experts % n_groups || size < 2 || n_kept > n_groups || n_kept * size < r->n_chosen)
        ead_config_fail(c, EAD_ERR_FORMAT, "%zu of %zu experts cannot be chosen within %zu of %zu groups",
                        r->n_chosen, r->n_experts, n_kept, n_groups);
    r->n_groups = n_groups;
    r->n_kept = n_kept;
}

void ead_read_scored_mixture(ead_config *c, ead_decoder *d, ead_scoring scoring) {
    static const struct {
        const char *name;
        double number; /* in a GGUF */
    } scorings[] = {[EAD_SOFTMAX_SCORES] = {"softmax", 1},
                    [EAD_SIGMOID_SCORES] = {"sigmoid", 2},
                    [EAD_ROOT_SOFTPLUS_SCORES] = {"sqrtsoftplus", 4}};
    if (!ead_str_is(ead_read_word(c, "scoring_func|", scorings[scoring].name), scorings[scoring].name))
        ead_config_refuse(c, "scoring_func|");
    ead_expect(c, "|expert_gating_func", scorings[scoring].number);
    ead_read_mixture(c, d);
    ead_routing *r = &d->routing;
    r->scoring = scoring;
    r->scale = (float)ead_read_number(c, "routed_scaling_factor|expert_weights_scale", 1);
    r->normalises = ead_read_flag(c, "norm_topk_prob|expert_weights_norm", false);
    read_groups(c, r);
    d->shared_inner =
        d->expert_inner * ead_read_size(c, "n_shared_experts|expert_shared_count", 0, EAD_MOST_CHOSEN);
    r->shared = d->shared_inner ? EAD_PLAIN_SHARED : EAD_NO_SHARED;
}

/* ---- Tensors ---- */

/* Each expert has tensors of its own, named PREFIX.N.NAME; or with no prefix, one tensor stacks them all.
 * Without an `up`, `gate` has the gate's rows and then the up's. */
typedef struct {
    const char *prefix, *gate, *up, *down;
} expert_layout;

static const expert_layout folder_layouts[] = {
    {.prefix = "mlp.experts", .gate = "gate_proj", .up = "up_proj", .down = "down_proj"},
    {.prefix = "block_sparse_moe.experts", .gate = "w1", .up = "w3", .down = "w2"},
    {.prefix = "ffn.experts", .gate = "w1", .up = "w3", .down = "w2"},
    {.gate = "experts.gate_up_proj", .down = "experts.down_proj"},
    {.gate = "mlp.experts.gate_up_proj", .down = "mlp.experts.down_proj"},
    {.gate = "block_sparse_moe.experts.gate_up_proj", .down = "block_sparse_moe.experts.down_proj"},
    {.gate = "block_sparse_moe.input_linear", .down = "block_sparse_moe.output_linear"},
};

static const expert_layout gguf_layouts[] = {
    {.gate = "ffn_gate_exps", .up = "ffn_up_exps", .down = "ffn_down_exps"},
    {.gate = "ffn_gate_up_exps", .down = "ffn_down_exps"},
};

static const expert_layout shared_layouts[] = {
    {.gate = "mlp.shared_expert.gate_proj|ffn_gate_shexp",
     .up = "mlp.shared_expert.up_proj|ffn_up_shexp",
     .down = "mlp.shared_expert.down_proj|ffn_down_shexp"},
    {.gate = "mlp.shared_experts.gate_proj|",
     .up = "mlp.shared_experts.up_proj|",
     .down = "mlp.shared_experts.down_proj|"},
    {.gate = "ffn.shared_experts.w1|", .up = "ffn.shared_experts.w3|", .down = "ffn.shared_experts.w2|"},
};

static const char *const router_names[] = {
    "mlp.gate|ffn_gate_inp",
    "block_sparse_moe.gate|",
    "block_sparse_moe.router.layer|",
    "block_sparse_moe.router|",
    "ffn.gate|",
};

typedef struct {
    char text[EAD_MAX_NAME];
} tensor_name;

static tensor_name name_of(const expert_layout *layout, size_t expert, const char *part) {
    tensor_name name;
    if (layout->prefix)
        snprintf(name.text, sizeof name.text, "%s.%zu.%s", layout->prefix, expert, part);
    else
        snprintf(name.text, sizeof name.text, "%s", part);
    return name;
}

/* If a file has none of them, the first names what is missing. */
static const expert_layout *find_layout(const ead_builder *b, const expert_layout *layouts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const tensor_name name = name_of(&layouts[i], 0, layouts[i].gate);
        if (ead_has_matrix(b, name.text))
            return &layouts[i];
    }
    return layouts;
}

static const char *find_router(const ead_builder *b) {
    for (size_t i = 0; i < EAD_COUNT(router_names); i++)
        if (ead_has_matrix(b, router_names[i]))
            return router_names[i];
    return router_names[0];
}

static void bind_routed(ead_builder *b, const ead_decoder *d, const expert_layout *layout, ead_experts_op *op,
                        size_t index) {
    const tensor_name gate = name_of(layout, index, layout->gate);
    const tensor_name up = name_of(layout, index, layout->up ? layout->up : layout->gate);
    const tensor_name down = name_of(layout, index, layout->down);
    const ead_stack stack = {.index = layout->prefix ? 0 : index,
                             .count = layout->prefix ? 0 : d->routing.n_experts};
    const size_t inner = d->expert_inner, stored = layout->up ? inner : 2 * inner;
    const ead_expert_weights weights = {
        .gate = {.name = gate.text, .rows = inner, .stored_rows = stored, .stack = stack},
        .up = {.name = up.text,
               .rows = inner,
               .first_row = stored - inner,
               .stored_rows = stored,
               .stack = stack},
        .down = {.name = down.text, .rows = d->hidden, .stack = stack},
    };
    ead_set_expert(b, op, index, weights);
}

static void bind_shared(ead_builder *b, const ead_decoder *d, ead_experts_op *op) {
    const expert_layout *layout = find_layout(b, shared_layouts, EAD_COUNT(shared_layouts));
    const ead_expert_weights weights = {
        .gate = {.name = layout->gate, .rows = d->shared_inner},
        .up = {.name = layout->up, .rows = d->shared_inner},
        .down = {.name = layout->down, .rows = d->hidden},
    };
    ead_set_expert(b, op, d->routing.n_experts, weights);
}

ead_rows ead_route(ead_builder *b, const ead_decoder *d, ead_rows x) {
    const ead_weight routers[] = {
        {.name = find_router(b), .rows = d->routing.n_experts, .unrounded = true},
        {.name = "mlp.shared_expert_gate|ffn_gate_inp_shexp", .rows = 1, .unrounded = true},
    };
    return ead_project_each(b, x, routers, d->routing.shared == EAD_GATED_SHARED ? 2 : 1);
}

ead_rows ead_experts(ead_builder *b, const ead_decoder *d, ead_rows x, ead_rows logits,
                     ead_router_weights router) {
    ead_experts_op op = ead_new_experts(b, d->routing, d->activation, d->clamp, router);
    const expert_layout *layout = ead_is_gguf(b->config)
                                      ? find_layout(b, gguf_layouts, EAD_COUNT(gguf_layouts))
                                      : find_layout(b, folder_layouts, EAD_COUNT(folder_layouts));
    for (size_t i = 0; i < d->routing.n_experts; i++)
        bind_routed(b, d, layout, &op, i);
    if (d->routing.shared != EAD_NO_SHARED)
        bind_shared(b, d, &op);
    return ead_run_experts(b, x, logits, op);
}

ead_rows ead_mixture(ead_builder *b, const ead_decoder *d, ead_rows x) {
    const bool is_biased = d->routing.scoring != EAD_SOFTMAX_SCORES;
    const ead_router_weights router = {
        .biases = is_biased ? "mlp.gate.e_score_correction_bias|exp_probs_b.bias" : NULL};
    return ead_experts(b, d, x, ead_route(b, d, x), router);
}
