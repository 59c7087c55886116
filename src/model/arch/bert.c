/* BERT: an encoder, whose norms follow each block. With a classifier, it scores a pair of texts. */
#include <math.h>

#include "model/arch/decoder.h"

static ead_weight weight(const char *name, size_t rows) {
    return (ead_weight){.name = name, .rows = rows, .bias = EAD_REQUIRED};
}

static void refuse_variants(ead_config *c) {
    if (!ead_str_is(ead_read_word(c, "position_embedding_type|", "absolute"), "absolute"))
        ead_config_refuse(c, "position_embedding_type|");
    if (ead_read_flag(c, "is_decoder|attention.causal", false))
        ead_config_refuse(c, "is_decoder|attention.causal");
    if (ead_is_gguf(c) && ead_tensor_find(&c->checkpoint->tensors, "cls.output.weight"))
        ead_config_fail(
            c, EAD_ERR_UNSUPPORTED,
            "the converter leaves out a layer that a BERT reranker needs; use the model's folder");
}

static bool has_classifier(ead_config *c) {
    const json_t *kind = json_array_get(ead_json_member(c->root, "architectures"), 0);
    if (!ead_json_is_word(kind, "BertForSequenceClassification"))
        return false;
    const size_t listed = json_object_size(ead_json_member(c->root, "id2label"));
    const size_t n_labels = listed ? listed : ead_read_size(c, "num_labels|", 2, INT32_MAX);
    if (n_labels != 1)
        ead_config_fail(c, EAD_ERR_UNSUPPORTED,
                        "the classifier has %zu labels; only a reranker, with one, is supported", n_labels);
    return true;
}

static size_t count_text_types(ead_config *c) {
    const ead_tensor *table =
        ead_is_gguf(c) ? ead_tensor_find(&c->checkpoint->tensors, "token_types.weight") : NULL;
    return ead_read_size(c, "type_vocab_size|", table ? (int64_t)ead_min(table->shape[1], INT32_MAX) : 2,
                         EAD_MAX_WIDTH);
}

static ead_rows classify(ead_builder *b, ead_rows x) {
    const ead_weight pooler = {
        .name = "pooler.dense", .rows = x.width, .bias = EAD_REQUIRED, .unrounded = true};
    const ead_weight classifier = {.name = "/classifier", .rows = 1, .bias = EAD_REQUIRED, .unrounded = true};
    return ead_project(b, ead_activate(b, x, EAD_TANH, pooler), classifier);
}

static void build(ead_builder *b) {
    ead_config *c = b->config;
    refuse_variants(c);
    const ead_decoder d = ead_read_shape(b, EAD_ERF_GELU);
    const size_t inner = ead_read_size(c, "intermediate_size|feed_forward_length", EAD_NEEDED, EAD_MAX_WIDTH);
    const ead_norm_style norm = {
        .epsilon = (float)ead_read_number(c, "layer_norm_eps|attention.layer_norm_epsilon", NAN),
        .center = true,
    };
    const bool scores = has_classifier(c);
    const size_t n_types = count_text_types(c), heads_width = d.full.n_query * d.full.width;
    const ead_weight qkv[] = {
        weight("attention.self.query|attn_q", heads_width),
        weight("attention.self.key|attn_k", heads_width),
        weight("attention.self.value|attn_v", heads_width),
    };

    ead_rows x = ead_embed(b, "embeddings.word_embeddings|token_embd", d.n_tokens, d.hidden);
    ead_embed_positions(b, "embeddings.position_embeddings|position_embd", d.context);
    ead_embed_types(b, "embeddings.token_type_embeddings|token_types", n_types, scores && n_types > 1);
    x = ead_normalise(b, x, "embeddings.LayerNorm|token_embd_norm", norm);
    for (size_t i = 0; i < d.n_layers; i++) {
        ead_enter_layer(b, i);
        ead_rows y = ead_attend_both_ways(b, ead_project_each(b, x, qkv, EAD_COUNT(qkv)), d.full);
        ead_add(b, x, ead_project(b, y, weight("attention.output.dense|attn_output", d.hidden)));
        x = ead_normalise(b, x, "attention.output.LayerNorm|attn_output_norm", norm);

        y = ead_activate(b, x, EAD_ERF_GELU, weight("intermediate.dense|ffn_up", inner));
        ead_add(b, x, ead_project(b, y, weight("output.dense|ffn_down", d.hidden)));
        x = ead_normalise(b, x, "output.LayerNorm|layer_output_norm", norm);
    }
    ead_leave_layers(b);
    ead_end_without_head(b, scores ? classify(b, x) : x, d.context);
    b->program->outline.scores = scores;

    ead_pass_over(b, "embeddings.position_ids");
    ead_pass_over(b, "pooler.");
    ead_pass_over(b, "/cls."); /* the heads of pretraining */
}

const ead_architecture ead_arch_bert = {
    .name = "bert",
    .gguf_name = "bert",
    .defaults = "{\"max_position_embeddings\": 512, \"layer_norm_eps\": 1e-12}",
    .layers = "encoder.layer",
    .build = build,
};
