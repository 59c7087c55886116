/* Brings bound tensors into memory. Each thread reads a few rows at a time into a small buffer and
 * interleaves them from there, so the file's pages are never held beside the copy. */
#include <stdlib.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/mix.h"
#include "base/system.h"
#include "eadem/split.h"
#include "model/weights.h"

enum { READ_BYTES = 192 << 10, ALIGNMENT = 64 };

typedef struct {
    uint8_t *scratch;
    size_t capacity;
    uint64_t hash; /* a sum of row hashes, so that no order matters */
    ead_status status;
    ead_error error;
} thread_state;

typedef struct {
    const ead_checkpoint *checkpoint;
    ead_kernels kernels;
    ead_pool *pool;
    thread_state *threads;

    const ead_binding *binding; /* the matrix being loaded */
    size_t task_rows;
    const uint8_t *whole; /* all of a transposed tensor */
    const float *scales;  /* of an FP8 tensor */
} loader;

/* GGUF's Llama keeps the two halves of each head as alternating rows. */
static size_t source_row(const ead_binding *binding, size_t row) {
    if (!binding->paired)
        return row;
    size_t within = row % binding->paired, half = binding->paired / 2;
    return row - within + 2 * (within % half) + within / half;
}

/* The codes pass through the memory that follows the decoded rows. */
static ead_status read_fp8_rows(const loader *l, size_t first, size_t count, uint16_t *out, ead_error *err) {
    const ead_binding *b = l->binding;
    const ead_fp8_matrix fp8 = {.scales = l->scales, .block = b->block, .cols = b->matrix->cols};
    const size_t row = b->first_row + first;
    uint8_t *codes = (uint8_t *)(out + count * fp8.cols);
    EAD_TRY(ead_checkpoint_read(l->checkpoint, b->tensor, row * fp8.cols, codes, count * fp8.cols, err));
    ead_fp8_decode(out, codes, &fp8, row, count);
    return EAD_OK;
}

static ead_status read_rows(const loader *l, size_t first, size_t count, uint8_t *out, ead_error *err) {
    if (l->scales)
        return read_fp8_rows(l, first, count, (uint16_t *)out, err);
    const ead_tensor *tensor = l->binding->tensor;
    const ead_matrix *matrix = l->binding->matrix;
    const size_t row_bytes = ead_type_bytes(tensor->type, matrix->cols);
    const uint64_t offset = (l->binding->first_row + first) * row_bytes;
    if (!l->binding->transposed)
        return ead_checkpoint_read(l->checkpoint, tensor, offset, out, count * row_bytes, err);
    const size_t size = ead_type_bytes(tensor->type, 1);
    for (size_t col = 0; col < matrix->cols; col++)
        for (size_t row = 0; row < count; row++)
            memcpy(out + row * row_bytes + col * size, l->whole + (col * matrix->rows + first + row) * size,
                   size);
    return EAD_OK;
}

static void load_rows(void *context, size_t task, size_t thread) {
    const loader *l = context;
    thread_state *self = &l->threads[thread];
    const ead_matrix *matrix = l->binding->matrix;
    const ead_type stored = l->binding->tensor->type;
    const size_t first = task * l->task_rows, count = ead_min(l->task_rows, matrix->rows - first);
    const size_t stored_bytes = ead_type_bytes(stored, matrix->cols);
    const size_t loaded_bytes = ead_type_bytes(matrix->type, matrix->cols);

    const size_t code_bytes = l->scales ? matrix->cols : 0;
    const size_t needed =
        matrix->cols * sizeof(float) + EAD_PANEL * loaded_bytes + count * (stored_bytes + code_bytes);
    if (self->status == EAD_OK && !EAD_RESERVE(self->scratch, self->capacity, needed))
        self->status = ead_fail_nomem(&self->error);
    if (self->status != EAD_OK)
        return;
    float *wide = (float *)self->scratch;
    uint8_t *quantised = (uint8_t *)(wide + matrix->cols), *raw = quantised + EAD_PANEL * loaded_bytes;
    if ((self->status = read_rows(l, first, count, raw, &self->error)) != EAD_OK)
        return;

    uint64_t hash = 0;
    for (size_t at = 0; at < count; at += EAD_PANEL) {
        const uint8_t *rows[EAD_PANEL] = {0};
        for (size_t i = 0; i < EAD_PANEL && at + i < count; i++) {
            rows[i] = raw + source_row(l->binding, at + i) * stored_bytes;
            if (matrix->type != stored) {
                l->kernels.widen(wide, stored, rows[i], matrix->cols);
                l->kernels.quantise(quantised + i * loaded_bytes, matrix->type, wide, matrix->cols);
                rows[i] = quantised + i * loaded_bytes;
            }
            hash += ead_roll(XXH3_64bits(rows[i], loaded_bytes), first + at + i);
        }
        if (matrix->panels)
            ead_panel_pack(ead_matrix_panel(matrix, first + at), matrix->type, matrix->cols, rows);
    }
    self->hash += hash;
}

/* Reads all of a tensor into memory that the caller frees, also on failure. */
static ead_status read_whole(const loader *l, const ead_tensor *tensor, uint8_t **out, ead_error *err) {
    size_t size = ead_type_bytes(tensor->type, tensor->shape[0] * tensor->shape[1]);
    if (!(*out = malloc(size)))
        return ead_fail_nomem(err);
    return ead_checkpoint_read(l->checkpoint, tensor, 0, *out, size, err);
}

/* The caller frees them, also on failure. */
static ead_status read_scales(const loader *l, const ead_tensor *tensor, float **out, ead_error *err) {
    const size_t count = tensor->shape[0] * tensor->shape[1];
    if (!(*out = malloc(count * sizeof **out)))
        return ead_fail_nomem(err);
    uint8_t *raw;
    const ead_status status = read_whole(l, tensor, &raw, err);
    if (status == EAD_OK)
        ead_widen(*out, tensor->type, raw, count);
    free(raw);
    return status;
}

static ead_status load_matrix(loader *l, const ead_binding *binding, uint64_t *hash, ead_error *err) {
    const ead_matrix *matrix = binding->matrix;
    const size_t unit = binding->paired ? binding->paired : EAD_PANEL;
    uint8_t *whole = NULL;
    ead_status status = binding->transposed ? read_whole(l, binding->tensor, &whole, err) : EAD_OK;
    float *scales = NULL;
    if (status == EAD_OK && binding->scales)
        status = read_scales(l, binding->scales, &scales, err);
    l->scales = scales;
    l->binding = binding;
    l->whole = whole;
    l->task_rows =
        unit * ead_max(1, READ_BYTES / (unit * ead_type_bytes(binding->tensor->type, matrix->cols)));
    if (status == EAD_OK)
        ead_pool_run(l->pool, ead_div_up(matrix->rows, l->task_rows), load_rows, l);
    free(whole);
    free(scales);

    uint64_t sum = 0;
    for (thread_state *t = l->threads; t < l->threads + ead_pool_size(l->pool); t++) {
        if (t->status != EAD_OK)
            status = ead_fail(err, t->status, "%s", t->error.message);
        sum += t->hash;
        t->hash = 0;
    }
    *hash = ead_roll(ead_roll(ead_roll(sum, matrix->type), matrix->rows), matrix->cols);
    return status;
}

static ead_status load_vector(const loader *l, const ead_binding *binding, uint64_t *hash, ead_error *err) {
    const ead_tensor *tensor = binding->tensor;
    float *out = *binding->vector;
    uint8_t *raw;
    ead_status status = read_whole(l, tensor, &raw, err);
    for (size_t i = 0; status == EAD_OK && i < tensor->shape[0]; i++) {
        ead_widen(out + i, tensor->type, raw + ead_type_bytes(tensor->type, source_row(binding, i)), 1);
        if (binding->plus_one)
            out[i] += 1;
    }
    free(raw);
    *hash = XXH3_64bits(out, tensor->shape[0] * sizeof *out);
    return status;
}

static size_t binding_bytes(const ead_binding *binding) {
    if (binding->matrix)
        return ead_round_up(ead_matrix_bytes(binding->matrix), ALIGNMENT);
    return ead_round_up(binding->tensor->shape[0], EAD_BLOCK) * sizeof(float);
}

static void count(const ead_binding_list *bindings, ead_weights *w) {
    for (const ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++) {
        const uint64_t parameters = b->matrix ? b->matrix->rows * b->matrix->cols : b->tensor->shape[0];
        w->bytes += binding_bytes(b);
        w->region_size += b->elsewhere ? 0 : binding_bytes(b);
        w->parameters += b->of_rotation ? 0 : parameters;
        if (b->matrix)
            w->bytes_of_type[b->matrix->type] += binding_bytes(b);
        if (b->matrix && !b->looked_up) {
            w->step_bytes += binding_bytes(b);
            w->step_parameters += parameters;
        }
    }
}

static ead_status reserve(ead_weights *w, ead_error *err) {
    const size_t available = ead_available_memory();
    if (w->region_size > available)
        return ead_fail(
            err, EAD_ERR_NOMEM,
            "the weights need %.2f GB of memory, but %.2f GB is available; use a smaller model or "
            "fewer bits (the option 'quant')",
            1e-9 * (double)w->region_size, 1e-9 * (double)available);
    if (!(w->region = ead_region_map(w->region_size)))
        return ead_fail(
            err, EAD_ERR_NOMEM,
            "the weights need %.2f GB of memory, which the system refused; raise the limit, or use a "
            "smaller model or fewer bits (the option 'quant')",
            1e-9 * (double)w->region_size);
    return EAD_OK;
}

static ead_status check_divisors(const loader *l, const ead_binding *binding, ead_error *err) {
    for (size_t i = 0; i < binding->tensor->shape[0]; i++) {
        const float divisor = (*binding->vector)[i];
        if (!ead_slows(divisor))
            return ead_fail(err, EAD_ERR_FORMAT,
                            "tensor '%s' of %s holds %g, not a factor from 1 up; convert the model again",
                            binding->tensor->name, l->checkpoint->path, divisor);
    }
    return EAD_OK;
}

static ead_status load_all(loader *l, ead_binding_list *bindings, const ead_model_options *options,
                           ead_weights *w, ead_error *err) {
    const bool reads_all = !options->split || options->split->rank == 0;
    size_t used = 0, done = 0;
    for (ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++) {
        if (b->elsewhere && !reads_all)
            continue;
        void *place = b->elsewhere ? NULL : (uint8_t *)w->region + used;
        if (b->matrix) {
            b->matrix->panels = place;
            EAD_TRY(load_matrix(l, b, &b->hash, err));
        } else {
            *b->vector = place;
            EAD_TRY(load_vector(l, b, &b->hash, err));
        }
        if (b->of_rotation)
            EAD_TRY(check_divisors(l, b, err));
        used += b->elsewhere ? 0 : binding_bytes(b);
        done += binding_bytes(b);
        if (options->progress && !options->progress(options->progress_user, "loading", done,
                                                    reads_all ? w->bytes : w->region_size))
            return ead_fail(err, EAD_ERR_CANCELLED, "loading was cancelled");
    }
    return EAD_OK;
}

ead_status ead_weights_load(const ead_checkpoint *checkpoint, ead_binding_list *bindings,
                            const ead_model_options *options, ead_weights *weights, ead_error *err) {
    count(bindings, weights);
    EAD_TRY(reserve(weights, err));
    loader l = {.checkpoint = checkpoint};
    EAD_TRY(ead_kernels_init(&l.kernels, EAD_ISA_AUTO, err));
    EAD_TRY(ead_pool_create(options->threads, &l.pool, err));
    l.threads = calloc(ead_pool_size(l.pool), sizeof *l.threads);
    ead_status status = l.threads ? load_all(&l, bindings, options, weights, err) : ead_fail_nomem(err);
    for (size_t i = 0; l.threads && i < ead_pool_size(l.pool); i++)
        free(l.threads[i].scratch);
    free(l.threads);
    ead_pool_destroy(l.pool);
    return status == EAD_OK ? ead_checkpoint_check_unchanged(checkpoint, err) : status;
}
