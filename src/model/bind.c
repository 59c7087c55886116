/* Which tensor of a checkpoint plays which role, under each format's names. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "model/weights.h"

typedef enum {
    EMBEDDING,
    POSITIONS,
    FINAL_NORM,
    HEAD,
    ROPE_DIVISORS,
    ATTENTION_NORM, /* from here on, each layer has one */
    QUERY,
    KEY,
    VALUE,
    FUSED_QKV,
    QUERY_NORM,
    KEY_NORM,
    ATTENTION_OUT,
    ATTENTION_OUT_NORM,
    FEED_FORWARD_NORM,
    GATE,
    UP,
    DOWN,
    FEED_FORWARD_OUT_NORM,
    ROLES
} role;

/* In the order of ead_naming: GGUF, Llama, Gemma (NULL: as Llama), GPT-2. */
static const char *const layer_names[EAD_NAMINGS] = {"blk", "layers", "layers", "h"};
static const char *const role_names[ROLES][EAD_NAMINGS] = {
    [EMBEDDING] = {"token_embd", "embed_tokens", NULL, "wte"},
    [POSITIONS] = {"position_embd", NULL, NULL, "wpe"},
    [FINAL_NORM] = {"output_norm", "norm", NULL, "ln_f"},
    [HEAD] = {"output", "lm_head"},
    [ROPE_DIVISORS] = {"rope_freqs"},
    [ATTENTION_NORM] = {"attn_norm", "input_layernorm", NULL, "ln_1"},
    [QUERY] = {"attn_q", "self_attn.q_proj"},
    [KEY] = {"attn_k", "self_attn.k_proj"},
    [VALUE] = {"attn_v", "self_attn.v_proj"},
    [FUSED_QKV] = {"attn_qkv", NULL, NULL, "attn.c_attn"},
    [QUERY_NORM] = {"attn_q_norm", "self_attn.q_norm"},
    [KEY_NORM] = {"attn_k_norm", "self_attn.k_norm"},
    [ATTENTION_OUT] = {"attn_output", "self_attn.o_proj", NULL, "attn.c_proj"},
    [ATTENTION_OUT_NORM] = {"post_attention_norm", NULL, "post_attention_layernorm"},
    [FEED_FORWARD_NORM] = {"ffn_norm", "post_attention_layernorm", "pre_feedforward_layernorm", "ln_2"},
    [GATE] = {"ffn_gate", "mlp.gate_proj"},
    [UP] = {"ffn_up", "mlp.up_proj", NULL, "mlp.c_fc"},
    [DOWN] = {"ffn_down", "mlp.down_proj", NULL, "mlp.c_proj"},
    [FEED_FORWARD_OUT_NORM] = {"post_ffw_norm", NULL, "post_feedforward_layernorm"},
};

/* After the first fault, binding does nothing, so that a run of calls is checked once. */
typedef struct {
    const ead_checkpoint *checkpoint;
    const ead_config *config;
    ead_quant quant;
    ead_layer_range own;
    ead_naming naming;
    const char *root; /* what the names of all but the head start with */
    size_t layer;
    bool *used; /* for each tensor of the checkpoint */
    ead_binding_list *bindings;
    ead_status status;
    ead_error *err;
} binder;

static const ead_tensor *find(const binder *b, role r, const char *suffix, char name[EAD_MAX_NAME]) {
    const char *own = role_names[r][b->naming] ? role_names[r][b->naming] : role_names[r][EAD_NAMES_LLAMA];
    const char *root = r != HEAD                                       ? b->root
                       : strcmp(b->root, "language_model.model.") == 0 ? "language_model."
                                                                       : "";
    if (r >= ATTENTION_NORM)
        snprintf(name, EAD_MAX_NAME, "%s%s.%zu.%s.%s", root, layer_names[b->naming], b->layer, own, suffix);
    else
        snprintf(name, EAD_MAX_NAME, "%s%s.%s", root, own, suffix);
    return ead_tensor_find(&b->checkpoint->tensors, name);
}

static ead_status check_tensor(const ead_tensor *t, size_t length, size_t count, ead_error *err) {
    if (t->foreign_type[0])
        return ead_fail(
            err, EAD_ERR_UNSUPPORTED,
            "tensor '%s' has the type %s, which is not supported; use a Q8_0, Q6_K, Q5_K_M, Q4_K_M, "
            "Q4_0 or 16-bit file",
            t->name, t->foreign_type);
    if (t->shape[0] != length || t->shape[1] != count || t->shape[2] != 1 || t->shape[3] != 1)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "tensor '%s' is %s%" PRIu64 " x %" PRIu64
                        ", but the configuration needs %zu x %zu; are they of one model?",
                        t->name, t->shape[2] != 1 || t->shape[3] != 1 ? "... x " : "", t->shape[1],
                        t->shape[0], count, length);
    return EAD_OK;
}

/* Adds the binding of a tensor of `count` rows of `length`. NULL if it is absent, or after a fault. */
static ead_binding *bind(binder *b, role r, const char *suffix, ead_presence presence, size_t length,
                         size_t count) {
    if (b->status != EAD_OK || presence == EAD_ABSENT)
        return NULL;
    char name[EAD_MAX_NAME];
    const ead_tensor *tensor = find(b, r, suffix, name);
    if (!tensor && presence == EAD_REQUIRED)
        b->status = ead_fail(b->err, EAD_ERR_FORMAT, "tensor '%s' is missing; is the model complete?", name);
    if (!tensor || (b->status = check_tensor(tensor, length, count, b->err)) != EAD_OK)
        return NULL;
    ead_binding_list *list = b->bindings;
    if (!EAD_RESERVE(list->items, list->capacity, list->count + 1)) {
        b->status = ead_fail_nomem(b->err);
        return NULL;
    }
    b->used[tensor - b->checkpoint->tensors.items] = true;
    bool paired = (r == QUERY || r == KEY) && b->naming == EAD_NAMES_GGUF && b->config->arch->paired_rope;
    list->items[list->count] = (ead_binding){.tensor = tensor, .paired = paired ? b->config->head_dim : 0};
    return &list->items[list->count++];
}

static ead_binding *bind_vector(binder *b, role r, const char *suffix, ead_presence presence, size_t length,
                                float **vector) {
    ead_binding *binding = bind(b, r, suffix, presence, length, 1);
    if (!binding)
        return NULL;
    binding->vector = vector;
    if (!ead_type_is_float(binding->tensor->type))
        b->status =
            ead_fail(b->err, EAD_ERR_UNSUPPORTED, "tensor '%s' is a quantised vector, which is not supported",
                     binding->tensor->name);
    return binding;
}

/* The embedding and the head lose most from four bits, so they keep eight. */
static ead_type loaded_type(binder *b, role r, const ead_tensor *tensor, size_t cols) {
    if (b->quant == EAD_QUANT_NONE || r == POSITIONS || cols % EAD_BLOCK)
        return tensor->type;
    if (!ead_type_is_float(tensor->type))
        b->status = ead_fail(b->err, EAD_ERR_ARG, "the weights are quantised already (%s); leave out --quant",
                             ead_type_lookup(tensor->type)->name);
    return b->quant == EAD_QUANT_Q4_0 && r >= ATTENTION_NORM ? EAD_Q4_0 : EAD_Q8_0;
}

static bool is_held(const binder *b, role r) {
    const size_t end = b->own.first + b->own.count;
    if (r >= ATTENTION_NORM)
        return b->layer >= b->own.first && b->layer < end;
    return r == HEAD ? end == b->config->n_layers : b->own.first == 0;
}

static void bind_matrix(binder *b, role r, size_t rows, size_t cols, ead_matrix *matrix) {
    bool transposed = r >= ATTENTION_NORM && b->naming != EAD_NAMES_GGUF && b->config->arch->transposed;
    ead_binding *binding =
        bind(b, r, "weight", EAD_REQUIRED, transposed ? rows : cols, transposed ? cols : rows);
    if (!binding)
        return;
    *matrix = (ead_matrix){.type = loaded_type(b, r, binding->tensor, cols), .rows = rows, .cols = cols};
    binding->matrix = matrix;
    binding->transposed = transposed;
    binding->elsewhere = !is_held(b, r);
}

static void bind_linear(binder *b, role r, size_t rows, size_t cols, ead_presence bias, ead_linear *linear) {
    bind_matrix(b, r, rows, cols, &linear->matrix);
    bind_vector(b, r, "bias", bias, rows, &linear->bias);
}

static void bind_norm(binder *b, role r, size_t length, ead_norm *norm) {
    const ead_architecture *arch = b->config->arch;
    ead_binding *weight = bind_vector(b, r, "weight", EAD_REQUIRED, length, &norm->weight);
    if (weight)
        weight->plus_one = arch->norm_plus_one && b->naming != EAD_NAMES_GGUF;
    bind_vector(b, r, "bias", arch->layer_norm ? EAD_REQUIRED : EAD_ABSENT, length, &norm->bias);
}

static void bind_layer(binder *b, ead_layer *layer) {
    const ead_config *c = b->config;
    const ead_architecture *arch = c->arch;
    const size_t queries = c->n_heads * c->head_dim, keys = c->n_kv_heads * c->head_dim;
    const ead_presence qkv_bias = arch->qkv_bias ? EAD_REQUIRED : c->attention_bias;

    bind_norm(b, ATTENTION_NORM, c->hidden, &layer->attention_norm);
    if (arch->fused_qkv) {
        bind_linear(b, FUSED_QKV, queries + 2 * keys, c->hidden, qkv_bias, &layer->qkv[0]);
    } else {
        bind_linear(b, QUERY, queries, c->hidden, qkv_bias, &layer->qkv[0]);
        bind_linear(b, KEY, keys, c->hidden, qkv_bias, &layer->qkv[1]);
        bind_linear(b, VALUE, keys, c->hidden, qkv_bias, &layer->qkv[2]);
    }
    if (arch->qk_norm) {
        bind_norm(b, QUERY_NORM, c->head_dim, &layer->query_norm);
        bind_norm(b, KEY_NORM, c->head_dim, &layer->key_norm);
    }
    bind_linear(b, ATTENTION_OUT, c->hidden, queries, c->attention_bias, &layer->attention_out);

    bind_norm(b, FEED_FORWARD_NORM, c->hidden, &layer->feed_forward_norm);
    if (!arch->ungated)
        bind_linear(b, GATE, c->inner, c->hidden, c->feed_forward_bias, &layer->up[0]);
    bind_linear(b, UP, c->inner, c->hidden, c->feed_forward_bias, &layer->up[!arch->ungated]);
    bind_linear(b, DOWN, c->hidden, c->inner, c->feed_forward_bias, &layer->down);
    if (arch->branch_norms) {
        bind_norm(b, ATTENTION_OUT_NORM, c->hidden, &layer->attention_out_norm);
        bind_norm(b, FEED_FORWARD_OUT_NORM, c->hidden, &layer->feed_forward_out_norm);
    }
}

static bool is_copy(binder *b, const ead_tensor *copy, const ead_tensor *original) {
    uint64_t size;
    if (copy->foreign_type[0] || copy->type != original->type ||
        memcmp(copy->shape, original->shape, sizeof copy->shape) != 0 ||
        ead_tensor_bytes(copy, &size, NULL) != EAD_OK)
        return false;
    if (copy->data && copy->data == original->data)
        return true;
    char ours[1 << 15], theirs[sizeof ours];
    for (uint64_t at = 0; at < size; at += sizeof ours) {
        size_t n = ead_min(sizeof ours, size - at);
        if (ead_checkpoint_read(b->checkpoint, copy, at, ours, n, NULL) != EAD_OK ||
            ead_checkpoint_read(b->checkpoint, original, at, theirs, n, NULL) != EAD_OK ||
            memcmp(ours, theirs, n) != 0)
            return false; /* loading it will report a failed read */
    }
    return true;
}

/* Some tied models store the embedding twice. The copy is not loaded. */
static void bind_head(binder *b, ead_weights *w) {
    if (b->status != EAD_OK)
        return;
    char name[EAD_MAX_NAME];
    const ead_tensor *head = find(b, HEAD, "weight", name);
    if (head && is_copy(b, head, b->bindings->items[0].tensor)) {
        b->used[head - b->checkpoint->tensors.items] = true;
    } else if (head || b->config->head == EAD_REQUIRED) {
        b->bindings->items[0].looked_up = true;
        bind_matrix(b, HEAD, b->config->n_logits, b->config->hidden, &w->head);
    }
    if (!w->head.rows && is_held(b, HEAD))
        b->bindings->items[0].elsewhere = false;
}

static void bind_all(binder *b, ead_weights *w) {
    const ead_config *c = b->config;
    bind_matrix(b, EMBEDDING, c->n_logits, c->hidden, &w->embedding);
    if (c->arch->position_table) {
        bind_matrix(b, POSITIONS, c->context, c->hidden, &w->positions);
        if (b->status == EAD_OK)
            b->bindings->items[b->bindings->count - 1].looked_up = true;
    }
    for (b->layer = 0; b->layer < c->n_layers; b->layer++)
        bind_layer(b, &w->layers[b->layer]);
    bind_norm(b, FINAL_NORM, c->hidden, &w->final_norm);
    bind_head(b, w);
    if (b->naming == EAD_NAMES_GGUF)
        bind_vector(b, ROPE_DIVISORS, "weight", EAD_OPTIONAL, c->head_dim / 2, &w->rope_divisors);
}

/* Tables that old versions of transformers saved but recompute, and Gemma's image tower. */
static bool is_spare(ead_str name) {
    if (ead_str_starts(name, "model."))
        name = (ead_str){name.data + strlen("model."), name.size - strlen("model.")};
    return ead_str_ends(name, "rotary_emb.inv_freq") || ead_str_ends(name, ".attn.bias") ||
           ead_str_ends(name, ".attn.masked_bias") || ead_str_starts(name, "vision_tower.") ||
           ead_str_starts(name, "multi_modal_projector.") || ead_str_starts(name, "v.") ||
           ead_str_starts(name, "mm.");
}

static void find_root(binder *b) {
    static const char *const roots[] = {"", "transformer.", "language_model.model.", "model.language_model.",
                                        "model."};
    char name[EAD_MAX_NAME];
    for (size_t i = 0; i < EAD_COUNT(roots); i++) {
        b->root = roots[i];
        if (b->naming == EAD_NAMES_GGUF || find(b, EMBEDDING, "weight", name))
            return;
    }
}

ead_status ead_weights_bind(const ead_checkpoint *checkpoint, const ead_config *config, ead_quant quant,
                            ead_layer_range own, ead_weights *weights, ead_binding_list *bindings,
                            ead_error *err) {
    const ead_tensor_list *tensors = &checkpoint->tensors;
    binder b = {.checkpoint = checkpoint, .config = config, .quant = quant, .bindings = bindings, .err = err};
    b.own = own;
    b.naming = checkpoint->gguf ? EAD_NAMES_GGUF : config->arch->naming;
    b.used = calloc(tensors->count + 1, sizeof *b.used);
    weights->layers = calloc(config->n_layers, sizeof *weights->layers);
    if (!b.used || !weights->layers) {
        free(b.used);
        return ead_fail_nomem(err);
    }
    find_root(&b);
    bind_all(&b, weights);
    for (size_t i = 0; i < tensors->count && b.status == EAD_OK; i++)
        if (!b.used[i] && !is_spare(ead_str_of(tensors->items[i].name)))
            b.status =
                ead_fail(err, EAD_ERR_UNSUPPORTED,
                         "tensor '%s' has no place in a %s model of this configuration; use a plain one",
                         tensors->items[i].name, config->arch->name);
    free(b.used);
    if (b.status != EAD_OK)
        ead_error_prefix(err, "%s", checkpoint->path);
    return b.status;
}
