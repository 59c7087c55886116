#include "model/bind.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"
#include "model/arch/arch.h"

static const char head_name[] = "lm_head|output";

static bool binds(const ead_builder *b) {
    return b->checkpoint && b->config->status == EAD_OK;
}

/* A fault of a tensor is the checkpoint's, not that of config.json. */
EAD_PRINTF(3, 4) static void fail(ead_builder *b, ead_status status, const char *fmt, ...) {
    ead_config *c = b->config;
    if (c->status != EAD_OK)
        return;
    char message[sizeof c->error.message];
    va_list args;
    va_start(args, fmt);
    vsnprintf(message, sizeof message, fmt, args);
    va_end(args);
    c->status = ead_fail(&c->error, status, "%s", message);
    ead_error_prefix(&c->error, "%s", b->checkpoint->path);
}

/* ---- Names ---- */

typedef struct {
    char name[EAD_MAX_NAME];
    const ead_tensor *tensor; /* or NULL */
} found_tensor;

static found_tensor find(const ead_builder *b, const char *both, const char *suffix) {
    const ead_str name = ead_config_side(b->config, both);
    const char *root = b->root;
    if (both == head_name)
        root = strcmp(root, "language_model.model.") == 0 ? "language_model." : "";
    char layer[32] = "";
    const char *layers = b->config->arch->layers ? b->config->arch->layers : "layers";
    if (b->in_layer)
        snprintf(layer, sizeof layer, "%s.%zu.", ead_is_gguf(b->config) ? "blk" : layers, b->layer);
    found_tensor found;
    snprintf(found.name, sizeof found.name, "%s%s%.*s%s", root, layer, EAD_STR_ARG(name), suffix);
    found.tensor = name.size ? ead_tensor_find(&b->checkpoint->tensors, found.name) : NULL;
    return found;
}

void ead_bind_root(ead_builder *b, const char *embedding) {
    static const char *const roots[] = {"", "transformer.", "language_model.model.", "model.language_model.",
                                        "model."};
    for (size_t i = 0; binds(b) && i < EAD_COUNT(roots); i++) {
        b->root = roots[i];
        if (ead_is_gguf(b->config) || find(b, embedding, ".weight").tensor)
            return;
    }
}

/* ---- Tensors ---- */

static void check_tensor(ead_builder *b, const ead_tensor *t, size_t length, size_t count) {
    const bool is_flat = t->shape[2] == 1 && t->shape[3] == 1;
    if (t->foreign_type[0])
        fail(b, EAD_ERR_UNSUPPORTED,
             "tensor '%s' has the type %s, which is not supported; use a file with only %s", t->name,
             t->foreign_type, ead_type_names());
    else if (t->shape[0] != length || t->shape[1] != count || !is_flat)
        fail(b, EAD_ERR_FORMAT,
             "tensor '%s' is %s%" PRIu64 " x %" PRIu64
             ", but the configuration needs %zu x %zu; are they of one model?",
             t->name, is_flat ? "" : "... x ", t->shape[1], t->shape[0], count, length);
}

static void mark_used(ead_builder *b, const ead_tensor *tensor) {
    b->used[tensor - b->checkpoint->tensors.items] = true;
}

/* Adds the binding of a tensor of `count` rows of `length`. */
static ead_binding *bind(ead_builder *b, const char *name, const char *suffix, ead_presence presence,
                         size_t length, size_t count) {
    if (!binds(b) || presence == EAD_ABSENT)
        return NULL;
    const found_tensor found = find(b, name, suffix);
    if (found.tensor)
        check_tensor(b, found.tensor, length, count);
    else if (presence == EAD_REQUIRED)
        fail(b, EAD_ERR_FORMAT, "tensor '%s' is missing; is the model complete?", found.name);
    if (!found.tensor || !binds(b))
        return NULL;
    ead_binding_list *list = b->bindings;
    if (!EAD_RESERVE(list->items, list->capacity, list->count + 1)) {
        b->config->status = ead_fail_nomem(&b->config->error);
        return NULL;
    }
    mark_used(b, found.tensor);
    list->items[list->count] = (ead_binding){.tensor = found.tensor, .op = b->program->n_written};
    return &list->items[list->count++];
}

ead_binding *ead_bind_vector(ead_builder *b, const char *name, const char *suffix, ead_presence presence,
                             size_t length, float **vector) {
    ead_binding *binding = bind(b, name, suffix, presence, length, 1);
    if (!binding)
        return NULL;
    binding->vector = vector;
    if (!ead_type_is_float(binding->tensor->type))
        fail(b, EAD_ERR_UNSUPPORTED, "tensor '%s' is a quantised vector, which is not supported",
             binding->tensor->name);
    return binding;
}

/* The embedding and the head lose most from four bits, so they keep eight. */
static ead_type loaded_type(ead_builder *b, ead_matrix_role role, const ead_tensor *tensor, size_t cols) {
    if (b->quant == EAD_QUANT_NONE || role == EAD_POSITION_TABLE || cols % EAD_BLOCK)
        return tensor->type;
    if (!ead_type_is_float(tensor->type))
        fail(b, EAD_ERR_ARG, "the weights are quantised already (%s); leave out the option 'quant'",
             ead_type_lookup(tensor->type)->name);
    return b->quant == EAD_QUANT_Q4_0 && role == EAD_IN_LAYER ? EAD_Q4_0 : EAD_Q8_0;
}

/* What follows the layers is held with the last of them. */
static bool holds_this_layer(const ead_builder *b) {
    const size_t layer = b->in_layer || b->layer == 0 ? b->layer : b->layer - 1;
    return layer >= b->own.first && layer < b->own.first + b->own.count;
}

ead_binding *ead_bind_matrix(ead_builder *b, ead_matrix_role role, ead_weight weight, size_t cols,
                             ead_matrix *matrix) {
    *matrix = (ead_matrix){.rows = weight.rows, .cols = cols};
    const bool transposed = weight.transposed && !ead_is_gguf(b->config);
    const size_t rows = weight.stored_rows ? weight.stored_rows : weight.rows;
    ead_binding *binding =
        bind(b, weight.name, ".weight", EAD_REQUIRED, transposed ? rows : cols, transposed ? cols : rows);
    if (!binding)
        return NULL;
    assert(!(transposed && weight.stored_rows));
    matrix->type = loaded_type(b, role, binding->tensor, cols);
    binding->matrix = matrix;
    binding->first_row = weight.first_row;
    binding->transposed = transposed;
    binding->looked_up = role == EAD_TOKEN_TABLE || role == EAD_POSITION_TABLE;
    binding->elsewhere = !holds_this_layer(b);
    return binding;
}

/* ---- The head ---- */

static bool is_copy(const ead_builder *b, const ead_tensor *copy, const ead_tensor *original) {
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
bool ead_bind_head(ead_builder *b, ead_presence presence, ead_matrix *matrix) {
    if (!binds(b))
        return false;
    ead_binding *embedding = b->bindings->items;
    while (embedding->matrix != b->embedding)
        embedding++;
    const ead_tensor *head = find(b, head_name, ".weight").tensor;
    if (head ? !is_copy(b, head, embedding->tensor) : presence == EAD_REQUIRED) {
        const ead_weight weight = {.name = head_name, .rows = b->embedding->rows};
        ead_bind_matrix(b, EAD_HEAD_MATRIX, weight, b->embedding->cols, matrix);
        return true;
    }
    if (head)
        mark_used(b, head);
    embedding->looked_up = false;
    embedding->elsewhere &= !holds_this_layer(b);
    return false;
}

/* ---- What is left ---- */

/* Tables that old versions of transformers saved but recompute, and image towers. */
static bool is_spare(ead_str name) {
    if (ead_str_starts(name, "model."))
        name = (ead_str){name.data + strlen("model."), name.size - strlen("model.")};
    return ead_str_ends(name, "rotary_emb.inv_freq") || ead_str_ends(name, ".attn.bias") ||
           ead_str_ends(name, ".attn.masked_bias") || ead_str_starts(name, "vision_tower.") ||
           ead_str_starts(name, "multi_modal_projector.") || ead_str_starts(name, "v.") ||
           ead_str_starts(name, "mm.");
}

void ead_refuse_unbound(ead_builder *b) {
    for (size_t i = 0; binds(b) && i < b->checkpoint->tensors.count; i++) {
        const char *name = b->checkpoint->tensors.items[i].name;
        if (!b->used[i] && !is_spare(ead_str_of(name)))
            fail(b, EAD_ERR_UNSUPPORTED,
                 "tensor '%s' has no place in a %s model of this configuration; use a plain one", name,
                 b->config->arch->name);
    }
}
