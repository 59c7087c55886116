#include "model/arch/decoder.h"

ead_rows ead_self_attention(ead_builder *b, const ead_decoder *d, ead_rows x, ead_heads heads,
                            ead_head_weights norms) {
    const size_t queries = ead_query_heads(&heads) * heads.width, keys = heads.n_key * heads.width;
    const size_t paired = d->paired ? heads.width : 0;
    const ead_weight parts[] = {
        {.name = "self_attn.q_proj|attn_q", .rows = queries, .bias = d->qkv_bias, .paired = paired},
        {.name = "self_attn.k_proj|attn_k", .rows = keys, .bias = d->qkv_bias, .paired = paired},
        {.name = "self_attn.v_proj|attn_v", .rows = keys, .bias = d->qkv_bias},
    };
    const ead_weight output = {
        .name = "self_attn.o_proj|attn_output", .rows = x.width, .bias = d->output_bias};
    const ead_rows qkv = ead_project_each(b, x, parts, EAD_COUNT(parts));
    return ead_project(b, ead_attend(b, qkv, heads, norms), output);
}

ead_rows ead_dense_block(ead_builder *b, const ead_decoder *d, ead_rows x, size_t inner) {
    const ead_weight gate = {.name = "mlp.gate_proj|ffn_gate", .rows = inner, .bias = d->feed_forward_bias};
    const ead_weight up = {.name = "mlp.up_proj|ffn_up", .rows = inner, .bias = d->feed_forward_bias};
    const ead_weight down = {.name = "mlp.down_proj|ffn_down", .rows = x.width, .bias = d->feed_forward_bias};
    return ead_project(b, ead_gate(b, x, d->activation, gate, up), down);
}

ead_rows ead_feed_forward(ead_builder *b, const ead_decoder *d, ead_rows x) {
    return d->mixes[b->layer] ? ead_mixture(b, d, x) : ead_dense_block(b, d, x, d->inner);
}
