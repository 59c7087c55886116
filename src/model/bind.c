#include "model/bind.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"
#include "formats/mxfp4.h"
#include "model/arch/arch.h"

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

const char *const ead_folder_roots[] = {
    "", "transformer.", "bert.", "language_model.model.", "model.language_model.", "model.", NULL};

const char *ead_layers_name(const ead_builder *b) {
    return b->config->arch->layers ? b->config->arch->layers : "layers";
}

static const char *head_name(const ead_builder *b) {
    static const char usual[] = "lm_head|output";
    return b->config->arch->head ? b->config->arch->head : usual;
}

typedef struct {
    char name[EAD_MAX_NAME];
    const ead_tensor *tensor; /* or NULL */
} found_tensor;

/* A folder has its MTP layer under a root of its own. A GGUF has all of it in one more block. */
static found_tensor find(const ead_builder *b, const char *both, const char *suffix) {
    ead_str name = ead_config_side(b->config, both);
    const bool is_mtp_block = b->program->is_mtp && ead_is_gguf(b->config);
    const char *root = b->root;
    if (ead_str_starts(name, "/")) {
        name = (ead_str){name.data + 1, name.size - 1};
        root = "";
    }
    if (both == head_name(b))
        root = strcmp(root, "language_model.model.") == 0 ? "language_model." : "";
    char layer[32] = "";
    if (b->in_layer || is_mtp_block)
        snprintf(layer, sizeof layer, "%s.%zu.", ead_is_gguf(b->config) ? "blk" : ead_layers_name(b),
                 is_mtp_block ? b->mtp_block : b->layer);
    found_tensor found;
    snprintf(found.name, sizeof found.name, "%s%s%.*s%s", root, layer, EAD_STR_ARG(name), suffix);
    found.tensor = name.size ? ead_tensor_find(&b->checkpoint->tensors, found.name) : NULL;
    const char *older = strcmp(suffix, ".weight") == 0 ? ".gamma"
                        : strcmp(suffix, ".bias") == 0 ? ".beta"
                                                       : NULL;
    if (found.tensor || !older || !ead_str_ends(name, "LayerNorm"))
        return found;
    const found_tensor renamed = find(b, both, older); /* as the first BERT checkpoints have it */
    return renamed.tensor ? renamed : found;
}

/* transformers keeps stacked experts as bare parameters, whose names lack the usual end. */
static const char *matrix_suffix(const ead_builder *b, const char *name) {
    if (binds(b) && find(b, name, "").tensor)
        return "";
    return binds(b) && find(b, name, "_blocks").tensor ? "_blocks" : ".weight";
}

bool ead_has_matrix(const ead_builder *b, const char *name) {
    return binds(b) && find(b, name, matrix_suffix(b, name)).tensor;
}

void ead_bind_root(ead_builder *b, const char *embedding) {
    for (const char *const *root = ead_folder_roots; binds(b) && *root; root++) {
        b->root = *root;
        if (ead_is_gguf(b->config) || find(b, embedding, ".weight").tensor)
            return;
    }
}

/* The root of the tensor's name if it is of the MTP layer of a model with this many layers, or else NULL. */
static const char *mtp_root_of(ead_str name, size_t n_layers) {
    static const char *const roots[] = {"mtp.", "model.mtp."};
    for (size_t i = 0; i < EAD_COUNT(roots); i++)
        if (ead_str_starts(name, roots[i]))
            return roots[i];
    char block[32];
    snprintf(block, sizeof block, "blk.%zu.", n_layers);
    return ead_str_starts(name, block) ? "" : NULL;
}

const char *ead_mtp_root(const ead_checkpoint *checkpoint, size_t n_layers) {
    const char *root = NULL;
    for (size_t i = 0; i < checkpoint->tensors.count && !root; i++)
        root = mtp_root_of(ead_str_of(checkpoint->tensors.items[i].name), n_layers);
    return root;
}

/* ---- Tensors ---- */

/* `depth` matrices of `count` rows of `length`. */
typedef struct {
    uint64_t length, count, depth;
} tensor_shape;

typedef struct {
    char text[96];
} shape_text;

static shape_text spell(tensor_shape s) {
    shape_text out;
    const int used = s.depth == 1 ? 0 : snprintf(out.text, sizeof out.text, "%" PRIu64 " x ", s.depth);
    snprintf(out.text + used, sizeof out.text - (size_t)used, "%" PRIu64 " x %" PRIu64, s.count, s.length);
    return out;
}

/* In weights, which for MXFP4's codes are two to a byte, and may be grouped by block. */
static bool read_shape(const ead_tensor *t, bool is_mxfp4, tensor_shape *out) {
    const bool in_blocks = is_mxfp4 && t->n_dims == 4;
    const uint64_t *shape = t->shape + in_blocks;
    *out = (tensor_shape){.length = shape[0], .count = shape[1], .depth = shape[2]};
    if (is_mxfp4)
        out->length *= in_blocks ? EAD_MXFP4_VALUES : 2;
    return in_blocks ? t->shape[0] == EAD_MXFP4_CODE_BYTES : t->shape[3] == 1;
}

/* `element` is what the tensor may hold in place of a weight type. */
static void check_tensor(ead_builder *b, const ead_tensor *t, tensor_shape needed, ead_element element) {
    tensor_shape found;
    const bool is_plain = read_shape(t, element == EAD_BYTE, &found);
    if (t->foreign_type[0] && (!element || t->element != element)) {
        fail(b, EAD_ERR_UNSUPPORTED,
             "tensor '%s' has the type %s, which is not supported; use a file with only %s", t->name,
             t->foreign_type, ead_type_names());
    } else if (memcmp(&found, &needed, sizeof found) != 0 || !is_plain) {
        const shape_text has = spell(found), wants = spell(needed);
        fail(b, EAD_ERR_FORMAT, "tensor '%s' is %s%s, but the configuration needs %s; are they of one model?",
             t->name, is_plain ? "" : "... x ", has.text, wants.text);
    }
}

static void mark_used(ead_builder *b, const ead_tensor *tensor) {
    b->used[tensor - b->checkpoint->tensors.items] = true;
}

static ead_binding *bind(ead_builder *b, const char *name, const char *suffix, ead_presence presence,
                         tensor_shape shape, ead_element element) {
    if (!binds(b) || presence == EAD_ABSENT)
        return NULL;
    const found_tensor found = find(b, name, suffix);
    if (found.tensor)
        check_tensor(b, found.tensor, shape, element);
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
    list->items[list->count] =
        (ead_binding){.tensor = found.tensor, .step = 1, .op = b->program->n_written, .layer = b->layer};
    return &list->items[list->count++];
}

/* ---- Vectors ---- */

static ead_binding *bind_floats(ead_builder *b, const char *name, const char *suffix, ead_presence presence,
                                tensor_shape shape, float **vector) {
    ead_binding *binding = bind(b, name, suffix, presence, shape, EAD_FP8);
    if (!binding)
        return NULL;
    binding->vector = vector;
    binding->n_values = shape.length * shape.count * shape.depth;
    if (binding->tensor->element)
        fail(b, EAD_ERR_UNSUPPORTED, "tensor '%s' is a quantised vector, which is not supported",
             binding->tensor->name);
    return binding;
}

ead_binding *ead_bind_vector(ead_builder *b, const char *name, const char *suffix, ead_presence presence,
                             size_t length, float **vector) {
    return bind_floats(b, name, suffix, presence, (tensor_shape){.length = length, .count = 1, .depth = 1},
                       vector);
}

void ead_bind_rows(ead_builder *b, const char *name, size_t n_rows, size_t length, float **vector) {
    bind_floats(b, name, "", EAD_REQUIRED, (tensor_shape){.length = length, .count = n_rows, .depth = 1},
                vector);
}

/* A folder's tensor has a middle dimension of 1. */
void ead_bind_taps(ead_builder *b, const char *name, size_t n_channels, size_t n_taps, float **vector) {
    const bool is_flat = ead_is_gguf(b->config);
    const tensor_shape shape = {
        .length = n_taps, .count = is_flat ? n_channels : 1, .depth = is_flat ? 1 : n_channels};
    ead_binding *binding = bind_floats(b, name, ".weight", EAD_REQUIRED, shape, vector);
    if (binding)
        binding->transposed = true;
}

/* A bare parameter's bias is one too. */
void ead_bind_bias(ead_builder *b, ead_weight weight, float **vector) {
    const size_t rows = weight.stored_rows ? weight.stored_rows : weight.rows;
    const tensor_shape shape = {.length = rows, .count = ead_max(weight.stack.count, 1), .depth = 1};
    const char *suffix = weight.stack.count && !ead_is_gguf(b->config) ? "_bias" : ".bias";
    ead_binding *binding = bind_floats(b, weight.name, suffix, weight.bias, shape, vector);
    if (!binding)
        return;
    binding->first = weight.stack.index * rows + weight.first_row;
    binding->step = ead_max(weight.row_step, 1);
    binding->n_values = weight.rows;
    binding->paired = ead_is_gguf(b->config) ? weight.paired : 0;
}

void ead_bind_indices(ead_builder *b, const char *name, size_t n_rows, size_t length, size_t n_choices,
                      float **vector) {
    const ead_tensor *tensor = binds(b) ? find(b, name, "").tensor : NULL;
    const ead_element element = tensor && tensor->element == EAD_INT64 ? EAD_INT64 : EAD_INT32;
    const tensor_shape shape = {.length = length, .count = n_rows, .depth = 1};
    ead_binding *binding = bind(b, name, "", EAD_REQUIRED, shape, element);
    if (!binding)
        return;
    binding->vector = vector;
    binding->n_values = n_rows * length;
    binding->n_choices = n_choices;
    if (binding->tensor->element != element)
        fail(b, EAD_ERR_FORMAT, "tensor '%s' does not hold integers", binding->tensor->name);
}

/* ---- Matrices ---- */

/* There is one scale for the whole tensor, for each row, or for each block of the configuration's size. */
static bool find_block(const ead_config *c, const ead_tensor *weights, const ead_tensor *scales,
                       ead_fp8_block *block) {
    const size_t rows = weights->shape[1], cols = weights->shape[0];
    const ead_fp8_block kinds[] = {{rows, cols}, {1, cols}, {c->fp8_block[0], c->fp8_block[1]}};
    for (size_t i = 0; i < EAD_COUNT(kinds); i++) {
        *block = kinds[i];
        const uint64_t shape[EAD_MAX_DIMS] = {ead_div_up(cols, block->cols), ead_div_up(rows, block->rows), 1,
                                              1};
        if (memcmp(shape, scales->shape, sizeof shape) == 0)
            return true;
    }
    return false;
}

/* Under any of these names, a scale multiplies its weights. */
static found_tensor find_scales(const ead_builder *b, const char *name) {
    static const char *const suffixes[] = {".weight_scale_inv", ".weight_scale", ".scale", "_scales"};
    for (size_t i = 0; i < EAD_COUNT(suffixes); i++)
        if (find(b, name, suffixes[i]).tensor)
            return find(b, name, suffixes[i]);
    return find(b, name, suffixes[0]);
}

/* Bytes are MXFP4's codes only if their scales are bytes too. */
static ead_element element_of_matrix(const ead_builder *b, const char *name, const char *suffix) {
    const ead_tensor *tensor = binds(b) ? find(b, name, suffix).tensor : NULL;
    const ead_tensor *scales = tensor && tensor->element == EAD_BYTE ? find_scales(b, name).tensor : NULL;
    return scales && (scales->element == EAD_BYTE || scales->element == EAD_POWER) ? EAD_BYTE : EAD_FP8;
}

static void check_mxfp4_scales(ead_builder *b, const ead_binding *binding, tensor_shape shape) {
    const uint64_t needed[EAD_MAX_DIMS] = {shape.length / EAD_MXFP4_VALUES, shape.count, shape.depth, 1};
    if (shape.length % EAD_MXFP4_VALUES || memcmp(needed, binding->scales->shape, sizeof needed) != 0)
        fail(b, EAD_ERR_FORMAT, "tensor '%s' has no scale for each %d weights", binding->scales->name,
             EAD_MXFP4_VALUES);
}

static void check_fp8_scales(ead_builder *b, ead_binding *binding) {
    const ead_tensor *scales = binding->scales;
    if (binding->tensor->shape[2] > 1 || binding->step > 1)
        fail(b, EAD_ERR_UNSUPPORTED, "tensor '%s' is both FP8 and stacked, which is not supported",
             binding->tensor->name);
    else if (scales->foreign_type[0] && scales->element != EAD_POWER)
        fail(b, EAD_ERR_UNSUPPORTED,
             "tensor '%s' has the type %s; only F32, F16, BF16 and F8_E8M0 scales are supported",
             scales->name, scales->foreign_type);
    else if (!find_block(b->config, binding->tensor, scales, &binding->block))
        fail(b, EAD_ERR_FORMAT,
             "tensor '%s' has no scale for each row, for each block of %zu x %zu or for the whole matrix",
             scales->name, b->config->fp8_block[0], b->config->fp8_block[1]);
}

static void bind_scales(ead_builder *b, const char *name, ead_binding *binding, tensor_shape shape) {
    const found_tensor found = find_scales(b, name);
    if (!found.tensor) {
        fail(b, EAD_ERR_FORMAT, "tensor '%s' is missing; is the model complete?", found.name);
        return;
    }
    mark_used(b, found.tensor);
    binding->scales = found.tensor;
    const bool is_fp8 = binding->tensor->element == EAD_FP8;
    binding->decoded = is_fp8 ? EAD_BF16 : EAD_MXFP4;
    if (is_fp8)
        check_fp8_scales(b, binding);
    else
        check_mxfp4_scales(b, binding, shape);
}

/* The embedding and the head lose most from four bits, so they keep eight. Experts in MXFP4 were trained in
 * it, and stay beside the floats that are quantised. */
static ead_type loaded_type(ead_builder *b, ead_matrix_role role, ead_weight weight, ead_type stored,
                            size_t cols) {
    if (weight.unrounded && ead_type_is_float(stored))
        return EAD_F32;
    if (b->quant == EAD_QUANT_NONE || role == EAD_POSITION_TABLE || cols % EAD_BLOCK ||
        (stored == EAD_MXFP4 && role == EAD_OF_EXPERT))
        return stored;
    if (!ead_type_is_float(stored))
        fail(b, EAD_ERR_ARG, "the weights are quantised already (%s); leave out the option 'quant'",
             ead_type_lookup(stored)->name);
    return b->quant == EAD_QUANT_Q4_0 && (role == EAD_IN_LAYER || role == EAD_OF_EXPERT) ? EAD_Q4_0
                                                                                         : EAD_Q8_0;
}

/* What follows the layers is held with the last of them. */
static bool holds_this_layer(const ead_builder *b) {
    const size_t layer = b->in_layer || b->layer == 0 ? b->layer : b->layer - 1;
    return layer >= b->own.first && layer < b->own.first + b->own.count;
}

ead_binding *ead_bind_matrix(ead_builder *b, ead_matrix_role role, ead_weight weight, size_t cols,
                             ead_matrix *matrix) {
    *matrix = (ead_matrix){.rows = weight.rows, .cols = cols};
    const char *suffix = matrix_suffix(b, weight.name);
    const ead_element element = element_of_matrix(b, weight.name, suffix);
    const bool transposed =
        weight.transposed && (weight.stored_cols || !ead_is_gguf(b->config)) && element != EAD_BYTE;
    const size_t rows = weight.stored_rows ? weight.stored_rows : weight.rows;
    const size_t stored_cols = transposed && weight.stored_cols ? weight.stored_cols : cols;
    const tensor_shape shape = {
        .length = transposed ? rows : stored_cols,
        .count = transposed ? stored_cols : rows,
        .depth = ead_max(weight.stack.count, 1),
    };
    ead_binding *binding = bind(b, weight.name, suffix, EAD_REQUIRED, shape, element);
    if (!binding)
        return NULL;
    binding->matrix = matrix;
    binding->first = weight.stack.index * shape.count + (transposed ? weight.first_col : weight.first_row);
    binding->first_column = transposed ? weight.first_row : 0;
    binding->step = ead_max(weight.row_step, 1);
    binding->transposed = transposed;
    binding->read_share = role != EAD_TOKEN_TABLE && role != EAD_POSITION_TABLE;
    binding->elsewhere = !holds_this_layer(b);
    const ead_type stored = binding->tensor->type;
    binding->decoded =
        transposed && !ead_type_is_float(stored) ? EAD_F32 : stored; /* blocks cannot be transposed */
    if (binding->tensor->element)
        bind_scales(b, weight.name, binding, shape);
    matrix->type = loaded_type(b, role, weight, binding->decoded, cols);
    return binding;
}

/* ---- The head ---- */

static bool is_copy(const ead_builder *b, const ead_tensor *copy, const ead_tensor *original) {
    uint64_t size;
    if (copy->foreign_type[0] || original->element || copy->type != original->type ||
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
    if (b->program->feeds_mtp)
        embedding->elsewhere &= !holds_this_layer(b);
    const ead_tensor *head = find(b, head_name(b), ".weight").tensor;
    if (head ? !is_copy(b, head, embedding->tensor) : presence == EAD_REQUIRED) {
        const ead_weight weight = {.name = head_name(b), .rows = b->embedding->rows};
        ead_bind_matrix(b, EAD_HEAD_MATRIX, weight, b->embedding->cols, matrix);
        return true;
    }
    if (head)
        mark_used(b, head);
    embedding->read_share = 1;
    embedding->elsewhere &= !holds_this_layer(b);
    return false;
}

/* ---- What is left ---- */

/* With these, a GPU rounds activations, keys and values to FP8 too. Here they keep their usual precision. */
static bool scales_activations(ead_str name) {
    static const char *const ends[] = {".activation_scale", ".input_scale", ".k_scale", ".v_scale",
                                       ".kv_scale"};
    for (size_t i = 0; i < EAD_COUNT(ends); i++)
        if (ead_str_ends(name, ends[i]))
            return true;
    return false;
}

bool ead_is_spare_tensor(ead_str name) {
    static const char *const towers[] = {"vision_tower.",    "visual.",      "multi_modal_projector.",
                                         "audio_tower.",     "embed_audio.", "embed_vision.",
                                         "vision_embedder.", "v.",           "mm."};
    if (ead_str_starts(name, "model."))
        name = (ead_str){name.data + strlen("model."), name.size - strlen("model.")};
    for (size_t i = 0; i < EAD_COUNT(towers); i++)
        if (ead_str_starts(name, towers[i]))
            return true;
    return ead_str_ends(name, "rotary_emb.inv_freq") || ead_str_ends(name, ".attn.bias") ||
           ead_str_ends(name, ".attn.masked_bias");
}

static void pass_over(ead_builder *b, const char *start) {
    for (size_t i = 0; binds(b) && i < b->checkpoint->tensors.count; i++)
        b->used[i] |= ead_str_starts(ead_str_of(b->checkpoint->tensors.items[i].name), start);
}

void ead_pass_over(ead_builder *b, const char *start) {
    if (!binds(b) || ead_config_side(b->config, start).size == 0)
        return;
    const found_tensor found = find(b, start, "");
    pass_over(b, found.name);
}

void ead_pass_over_mtp(ead_builder *b) {
    ead_pass_over(b, "mtp.|");
    b->in_layer = true; /* the one after the last */
    if (ead_has_matrix(b, "eh_proj|nextn.eh_proj")) {
        const found_tensor layer = find(b, "", "");
        pass_over(b, layer.name);
    }
    b->in_layer = false;
}

/* A model and its MTP layer are bound in turn, so each passes over the other's tensors. */
static bool is_of_other_program(const ead_builder *b, ead_str name) {
    if (b->program->is_mtp)
        return !mtp_root_of(name, b->mtp_block);
    return b->config->arch->build_mtp && mtp_root_of(name, b->program->outline.n_layers);
}

void ead_refuse_unbound(ead_builder *b) {
    for (size_t i = 0; binds(b) && i < b->checkpoint->tensors.count; i++) {
        const ead_str name = ead_str_of(b->checkpoint->tensors.items[i].name);
        if (!b->used[i] && !ead_is_spare_tensor(name) && !scales_activations(name) &&
            !is_of_other_program(b, name))
            fail(b, EAD_ERR_UNSUPPORTED,
                 "tensor '%s' has no place in a %s model of this configuration; use a plain one", name.data,
                 b->config->arch->name);
    }
}
