#include "model/reader.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/mix.h"
#include "kernels/math.h"

enum { READ_BYTES = 192 << 10 };

typedef struct {
    uint8_t *scratch;
    size_t capacity;
    ead_status status;
    ead_error error;
} thread_state;

typedef struct {
    const ead_binding *binding;
    uint8_t *whole; /* all of a transposed tensor, or NULL */
    float *scales;  /* of an FP8 tensor, or NULL */
    size_t task_rows, end_task;
    _Atomic uint64_t sum; /* of its rows' hashes, so that no order matters */
} matrix_read;

struct ead_reader {
    const ead_checkpoint *checkpoint;
    ead_kernels kernels;
    matrix_read reads[EAD_MOST_READ];
    thread_state threads[EAD_MAX_THREADS];
};

ead_status ead_reader_create(const ead_checkpoint *checkpoint, ead_reader **out, ead_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ead_fail_nomem(err);
    (*out)->checkpoint = checkpoint;
    return ead_kernels_init(&(*out)->kernels, EAD_ISA_AUTO, err);
}

void ead_reader_free(ead_reader *reader) {
    for (size_t i = 0; reader && i < EAD_MAX_THREADS; i++)
        free(reader->threads[i].scratch);
    free(reader);
}

/* ---- Rows ---- */

/* GGUF's Llama keeps the two halves of each head as alternating rows. */
static size_t source_row(const ead_binding *binding, size_t row) {
    if (!binding->paired)
        return row;
    size_t within = row % binding->paired, half = binding->paired / 2;
    return row - within + 2 * (within % half) + within / half;
}

static size_t stored_row_bytes(const ead_binding *b) {
    return b->tensor->is_fp8 ? b->matrix->cols : ead_type_bytes(b->tensor->type, b->matrix->cols);
}

static ead_status read_stored(const ead_reader *r, const ead_binding *b, size_t first, size_t count,
                              void *out, ead_error *err) {
    const size_t bytes = stored_row_bytes(b);
    return ead_checkpoint_read(r->checkpoint, b->tensor, (b->first_row + first) * bytes, out, count * bytes,
                               err);
}

/* The codes pass through the memory that follows the decoded rows. */
static ead_status read_fp8_rows(const ead_reader *r, const matrix_read *m, size_t first, size_t count,
                                uint16_t *out, ead_error *err) {
    const ead_binding *b = m->binding;
    const ead_fp8_matrix fp8 = {.scales = m->scales, .block = b->block, .cols = b->matrix->cols};
    uint8_t *codes = (uint8_t *)(out + count * fp8.cols);
    EAD_TRY(read_stored(r, b, first, count, codes, err));
    ead_fp8_decode(out, codes, &fp8, b->first_row + first, count);
    return EAD_OK;
}

static ead_status read_rows(const ead_reader *r, const matrix_read *m, size_t first, size_t count,
                            uint8_t *out, ead_error *err) {
    if (m->scales)
        return read_fp8_rows(r, m, first, count, (uint16_t *)out, err);
    if (!m->whole)
        return read_stored(r, m->binding, first, count, out, err);
    const ead_matrix *matrix = m->binding->matrix;
    const size_t size = ead_type_bytes(m->binding->tensor->type, 1);
    for (size_t col = 0; col < matrix->cols; col++)
        for (size_t row = 0; row < count; row++)
            memcpy(out + (row * matrix->cols + col) * size,
                   m->whole + (col * matrix->rows + first + row) * size, size);
    return EAD_OK;
}

/* From the stored floats to the loaded type, through `wide`. */
static void convert_row(const ead_reader *r, const ead_binding *b, uint8_t *out, const uint8_t *row,
                        float *wide) {
    const ead_matrix *matrix = b->matrix;
    r->kernels.widen(wide, b->tensor->type, row, matrix->cols);
    if (matrix->type == EAD_F32)
        memcpy(out, wide, matrix->cols * sizeof *wide);
    else
        r->kernels.quantise(out, matrix->type, wide, matrix->cols);
}

/* A thread's buffer holds one row as floats, a panel's rows as loaded, and a task's rows as stored. */
static bool make_room(thread_state *t, const matrix_read *m) {
    const ead_matrix *matrix = m->binding->matrix;
    const size_t stored_bytes = ead_type_bytes(m->binding->tensor->type, matrix->cols);
    const size_t code_bytes = m->scales ? matrix->cols : 0;
    const size_t needed = matrix->cols * sizeof(float) +
                          EAD_PANEL * ead_type_bytes(matrix->type, matrix->cols) +
                          ead_min(m->task_rows, matrix->rows) * (stored_bytes + code_bytes);
    return EAD_RESERVE(t->scratch, t->capacity, needed);
}

static ead_status load_rows(const ead_reader *r, matrix_read *m, size_t first, thread_state *self) {
    const ead_binding *b = m->binding;
    const ead_matrix *matrix = b->matrix;
    const size_t count = ead_min(m->task_rows, matrix->rows - first);
    const size_t stored_bytes = ead_type_bytes(b->tensor->type, matrix->cols);
    const size_t loaded_bytes = ead_type_bytes(matrix->type, matrix->cols);
    float *wide = (float *)self->scratch;
    uint8_t *converted = (uint8_t *)(wide + matrix->cols), *raw = converted + EAD_PANEL * loaded_bytes;
    EAD_TRY(read_rows(r, m, first, count, raw, &self->error));

    uint64_t sum = 0;
    for (size_t at = 0; at < count; at += EAD_PANEL) {
        const uint8_t *rows[EAD_PANEL] = {0};
        for (size_t i = 0; i < EAD_PANEL && at + i < count; i++) {
            rows[i] = raw + source_row(b, at + i) * stored_bytes;
            if (matrix->type != b->tensor->type) {
                convert_row(r, b, converted + i * loaded_bytes, rows[i], wide);
                rows[i] = converted + i * loaded_bytes;
            }
            sum += ead_roll(XXH3_64bits(rows[i], loaded_bytes), first + at + i);
        }
        if (matrix->panels)
            ead_panel_pack(ead_matrix_panel(matrix, first + at), matrix->type, matrix->cols, rows);
    }
    m->sum += sum;
    return EAD_OK;
}

static void load_task(void *context, size_t task, size_t thread) {
    ead_reader *r = context;
    matrix_read *m = r->reads;
    size_t first_task = 0;
    for (; task >= m->end_task; m++)
        first_task = m->end_task;
    thread_state *self = &r->threads[thread];
    if (self->status == EAD_OK)
        self->status = load_rows(r, m, (task - first_task) * m->task_rows, self);
}

/* ---- Matrices ---- */

/* Reads all of a tensor into memory that the caller frees, also on failure. */
static ead_status read_whole(const ead_reader *r, const ead_tensor *tensor, uint8_t **out, ead_error *err) {
    size_t size = ead_type_bytes(tensor->type, tensor->shape[0] * tensor->shape[1] * tensor->shape[2]);
    if (!(*out = malloc(size)))
        return ead_fail_nomem(err);
    return ead_checkpoint_read(r->checkpoint, tensor, 0, *out, size, err);
}

/* The caller frees them, also on failure. */
static ead_status read_scales(const ead_reader *r, const ead_tensor *tensor, float **out, ead_error *err) {
    const size_t count = tensor->shape[0] * tensor->shape[1];
    if (!(*out = malloc(count * sizeof **out)))
        return ead_fail_nomem(err);
    uint8_t *raw;
    const ead_status status = read_whole(r, tensor, &raw, err);
    if (status == EAD_OK)
        ead_widen(*out, tensor->type, raw, count);
    free(raw);
    return status;
}

static ead_status begin_matrix(const ead_reader *r, matrix_read *m, const ead_binding *b, size_t first_task,
                               ead_error *err) {
    const size_t unit = b->paired ? b->paired : EAD_PANEL;
    *m = (matrix_read){.binding = b};
    m->task_rows = unit * ead_max(1, READ_BYTES / (unit * ead_type_bytes(b->tensor->type, b->matrix->cols)));
    m->end_task = first_task + ead_div_up(b->matrix->rows, m->task_rows);
    if (b->transposed)
        return read_whole(r, b->tensor, &m->whole, err);
    return b->scales ? read_scales(r, b->scales, &m->scales, err) : EAD_OK;
}

static uint64_t with_shape(uint64_t hash, const ead_matrix *matrix) {
    return ead_roll(ead_roll(ead_roll(hash, matrix->type), matrix->rows), matrix->cols);
}

/* The pool's threads allocate nothing, since glibc would reserve 64 MB of address space for each. */
static ead_status run_tasks(ead_reader *r, ead_pool *pool, size_t n_reads, ead_error *err) {
    for (thread_state *t = r->threads; t < r->threads + ead_pool_size(pool); t++)
        for (size_t i = 0; i < n_reads; i++)
            if (!make_room(t, &r->reads[i]))
                return ead_fail_nomem(err);
    ead_pool_run(pool, n_reads ? r->reads[n_reads - 1].end_task : 0, load_task, r);
    ead_status status = EAD_OK;
    for (thread_state *t = r->threads; t < r->threads + ead_pool_size(pool); t++) {
        if (t->status != EAD_OK)
            status = ead_fail(err, t->status, "%s", t->error.message);
        t->status = EAD_OK;
    }
    return status;
}

ead_status ead_read_matrices(ead_reader *r, ead_pool *pool, ead_binding *const *bindings, size_t count,
                             uint64_t *hashes, ead_error *err) {
    assert(count <= EAD_MOST_READ);
    ead_status status = EAD_OK;
    size_t begun = 0, n_tasks = 0;
    for (; begun < count && status == EAD_OK; begun++) {
        status = begin_matrix(r, &r->reads[begun], bindings[begun], n_tasks, err);
        n_tasks = r->reads[begun].end_task;
    }
    if (status == EAD_OK)
        status = run_tasks(r, pool, count, err);
    for (size_t i = 0; i < begun; i++) {
        hashes[i] = with_shape(r->reads[i].sum, bindings[i]->matrix);
        free(r->reads[i].whole);
        free(r->reads[i].scales);
    }
    return status;
}

void ead_read_ahead(const ead_reader *r, const ead_binding *b) {
    const size_t bytes = stored_row_bytes(b);
    ead_file_read_ahead(&r->checkpoint->files[b->tensor->file], b->tensor->offset + b->first_row * bytes,
                        b->matrix->rows * bytes);
}

/* ---- Samples and vectors ---- */

/* The first row, as it would be loaded, so that it is the same in every format. Of a transposed tensor, whose
 * first row is spread over all of it, only the shape counts. */
ead_status ead_read_sample(const ead_reader *r, ead_binding *b, ead_error *err) {
    ead_matrix first_row = {.type = b->matrix->type, .rows = 1, .cols = b->matrix->cols};
    ead_binding part = *b;
    part.matrix = &first_row;
    part.paired = 0; /* which leaves the first row in its place */
    matrix_read m = {0};
    thread_state own = {0};
    if (!b->transposed) {
        own.status = begin_matrix(r, &m, &part, 0, &own.error);
        if (own.status == EAD_OK)
            own.status = make_room(&own, &m) ? load_rows(r, &m, 0, &own) : ead_fail_nomem(&own.error);
    }
    free(m.scales);
    free(own.scratch);
    b->sample = (ead_sample){.shape = with_shape(0, b->matrix), .first_row = m.sum};
    return own.status == EAD_OK ? EAD_OK : ead_fail(err, own.status, "%s", own.error.message);
}

static float restore(float stored, ead_stored_form form) {
    return form == EAD_LESS_ONE ? stored + 1 : form == EAD_LOG_OF_NEGATIVE ? -ead_exp(stored) : stored;
}

ead_status ead_read_vector(const ead_reader *r, ead_binding *binding, ead_error *err) {
    const ead_tensor *tensor = binding->tensor;
    const size_t count = ead_binding_values(binding), columns = tensor->shape[0], rows = count / columns;
    float *out = *binding->vector;
    uint8_t *raw;
    ead_status status = read_whole(r, tensor, &raw, err);
    for (size_t i = 0; status == EAD_OK && i < count; i++) {
        const size_t source = i % rows * columns + source_row(binding, i / rows);
        ead_widen(out + i, tensor->type, raw + ead_type_bytes(tensor->type, source), 1);
        out[i] = restore(out[i], binding->form);
    }
    free(raw);
    binding->hash = XXH3_64bits(out, count * sizeof *out);
    return status;
}
