#include "model/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/mix.h"
#include "formats/mxfp4.h"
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
    uint8_t *whole; /* the decoded rows that hold a transposed matrix, or NULL */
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

static size_t row_bytes(const ead_tensor *tensor) {
    const bool is_in_blocks = tensor->element == EAD_BYTE && tensor->n_dims == 4;
    return ead_tensor_span(tensor, tensor->shape[0] * (is_in_blocks ? tensor->shape[1] : 1));
}

/* Rows `first`, `first + step` and so on of a tensor. */
typedef struct {
    size_t first, count, step;
} row_range;

static size_t rows_spanned(row_range rows) {
    return (rows.count - 1) * rows.step + 1;
}

/* `out` needs room for all the rows that they span. */
static ead_status read_stored(const ead_reader *r, const ead_tensor *tensor, row_range rows, uint8_t *out,
                              ead_error *err) {
    const size_t bytes = row_bytes(tensor);
    EAD_TRY(
        ead_checkpoint_read(r->checkpoint, tensor, rows.first * bytes, out, rows_spanned(rows) * bytes, err));
    for (size_t i = 1; rows.step > 1 && i < rows.count; i++)
        memcpy(out + i * bytes, out + i * rows.step * bytes, bytes);
    return EAD_OK;
}

static size_t decoded_row_bytes(const ead_binding *b) {
    return ead_type_bytes(b->decoded, b->transposed ? b->tensor->shape[0] : b->matrix->cols);
}

/* Codes and scales pass through the memory that follows the decoded rows. */
static size_t room_to_decode(const ead_binding *b, size_t count) {
    const size_t scale_bytes = b->tensor->element == EAD_BYTE ? row_bytes(b->scales) : 0;
    return count * b->step * (decoded_row_bytes(b) + (b->scales ? row_bytes(b->tensor) + scale_bytes : 0));
}

/* Quantised rows as floats, by way of a panel. */
static ead_status read_dequantised(const ead_reader *r, const ead_tensor *tensor, row_range rows, float *out,
                                   ead_error *err) {
    ead_matrix panel = {.type = tensor->type, .cols = tensor->shape[0]};
    const size_t panel_bytes = ead_panel_bytes(panel.type, panel.cols);
    if (!(panel.panels = malloc(panel_bytes + EAD_PANEL * row_bytes(tensor))))
        return ead_fail_nomem(err);
    uint8_t *stored = panel.panels + panel_bytes;
    ead_status status = EAD_OK;
    for (size_t done = 0; status == EAD_OK && done < rows.count; done += panel.rows) {
        panel.rows = ead_min(rows.count - done, EAD_PANEL);
        status = read_stored(r, tensor, (row_range){rows.first + done, panel.rows, 1}, stored, err);
        if (status == EAD_OK)
            ead_panel_pack_from(panel.panels, &panel, stored, 0);
        for (size_t i = 0; status == EAD_OK && i < panel.rows; i++)
            ead_matrix_row(out + (done + i) * panel.cols, &panel, i);
    }
    free(panel.panels);
    return status;
}

static ead_status read_decoded(const ead_reader *r, const matrix_read *m, row_range rows, uint8_t *out,
                               ead_error *err) {
    const ead_binding *b = m->binding;
    if (!b->scales)
        return read_stored(r, b->tensor, rows, out, err);
    uint8_t *codes = out + rows.count * decoded_row_bytes(b),
            *scales = codes + rows.count * row_bytes(b->tensor);
    EAD_TRY(read_stored(r, b->tensor, rows, codes, err));
    if (b->tensor->element == EAD_FP8) {
        const ead_fp8_matrix fp8 = {.scales = m->scales, .block = b->block, .cols = b->tensor->shape[0]};
        ead_fp8_decode((uint16_t *)out, codes, &fp8, rows.first, rows.count);
        return EAD_OK;
    }
    EAD_TRY(read_stored(r, b->scales, rows, scales, err));
    ead_mxfp4_join(out, codes, scales, rows.count * row_bytes(b->scales));
    return EAD_OK;
}

static ead_status read_rows(const ead_reader *r, const matrix_read *m, size_t first, size_t count,
                            uint8_t *out, ead_error *err) {
    const ead_binding *b = m->binding;
    if (!m->whole)
        return read_decoded(r, m, (row_range){b->first + first * b->step, count, b->step}, out, err);
    const size_t size = ead_type_bytes(b->decoded, 1), cols = b->matrix->cols;
    for (size_t col = 0; col < cols; col++) {
        const uint8_t *source = m->whole + col * decoded_row_bytes(b) + b->first_column * size;
        for (size_t row = 0; row < count; row++)
            memcpy(out + (row * cols + col) * size, source + (first + row) * b->step * size, size);
    }
    return EAD_OK;
}

/* From the stored floats to the loaded type, through `wide`. */
static void convert_row(const ead_reader *r, const ead_binding *b, uint8_t *out, const uint8_t *row,
                        float *wide) {
    const ead_matrix *matrix = b->matrix;
    r->kernels.widen(wide, b->decoded, row, matrix->cols);
    if (matrix->type == EAD_F32)
        memcpy(out, wide, matrix->cols * sizeof *wide);
    else
        r->kernels.quantise(out, matrix->type, wide, matrix->cols);
}

/* A thread's buffer holds one row as floats, a panel's rows as loaded, and a task's rows as stored. */
static bool make_room(thread_state *t, const matrix_read *m) {
    const ead_matrix *matrix = m->binding->matrix;
    const size_t count = ead_min(m->task_rows, matrix->rows);
    const size_t stored = m->whole ? count * ead_type_bytes(m->binding->decoded, matrix->cols)
                                   : room_to_decode(m->binding, count);
    const size_t needed =
        matrix->cols * sizeof(float) + EAD_PANEL * ead_type_bytes(matrix->type, matrix->cols) + stored;
    return EAD_RESERVE(t->scratch, t->capacity, needed);
}

static ead_status load_rows(const ead_reader *r, matrix_read *m, size_t first, thread_state *self) {
    const ead_binding *b = m->binding;
    const ead_matrix *matrix = b->matrix;
    const size_t count = ead_min(m->task_rows, matrix->rows - first);
    const size_t stored_bytes = ead_type_bytes(b->decoded, matrix->cols);
    const size_t loaded_bytes = ead_type_bytes(matrix->type, matrix->cols);
    float *wide = (float *)self->scratch;
    uint8_t *converted = (uint8_t *)(wide + matrix->cols), *raw = converted + EAD_PANEL * loaded_bytes;
    EAD_TRY(read_rows(r, m, first, count, raw, &self->error));

    uint64_t sum = 0;
    for (size_t at = 0; at < count; at += EAD_PANEL) {
        const uint8_t *rows[EAD_PANEL] = {0};
        for (size_t i = 0; i < EAD_PANEL && at + i < count; i++) {
            rows[i] = raw + source_row(b, at + i) * stored_bytes;
            if (matrix->type != b->decoded) {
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

/* Into memory that the caller frees, also on failure. */
static ead_status read_values(const ead_reader *r, const ead_tensor *tensor, size_t first, size_t count,
                              uint8_t **out, ead_error *err) {
    const size_t size = ead_tensor_span(tensor, count);
    if (!(*out = malloc(size)))
        return ead_fail_nomem(err);
    return ead_checkpoint_read(r->checkpoint, tensor, ead_tensor_span(tensor, first), *out, size, err);
}

static float power_of_two(uint8_t code) {
    return code == UINT8_MAX ? NAN : ldexpf(1, code - 127);
}

/* The caller frees them, also on failure. */
static ead_status read_scales(const ead_reader *r, const ead_tensor *tensor, float **out, ead_error *err) {
    const size_t count = tensor->shape[0] * tensor->shape[1];
    if (!(*out = malloc(count * sizeof **out)))
        return ead_fail_nomem(err);
    uint8_t *raw;
    const ead_status status = read_values(r, tensor, 0, count, &raw, err);
    if (status == EAD_OK && tensor->element == EAD_OF_TYPE)
        ead_widen(*out, tensor->type, raw, count);
    for (size_t i = 0; status == EAD_OK && tensor->element == EAD_POWER && i < count; i++)
        (*out)[i] = power_of_two(raw[i]);
    free(raw);
    return status;
}

static ead_status begin_matrix(const ead_reader *r, matrix_read *m, const ead_binding *b, size_t first_task,
                               ead_error *err) {
    const size_t unit = b->paired ? b->paired : EAD_PANEL, cols = b->matrix->cols;
    *m = (matrix_read){.binding = b};
    m->task_rows = unit * ead_max(1, READ_BYTES / (unit * ead_type_bytes(b->decoded, cols)));
    m->end_task = first_task + ead_div_up(b->matrix->rows, m->task_rows);
    if (b->tensor->element == EAD_FP8)
        EAD_TRY(read_scales(r, b->scales, &m->scales, err));
    if (!b->transposed)
        return EAD_OK;
    if (!(m->whole = malloc(room_to_decode(b, cols) / b->step)))
        return ead_fail_nomem(err);
    const row_range rows = {b->first, cols, 1};
    if (!b->scales && b->decoded != b->tensor->type)
        return read_dequantised(r, b->tensor, rows, (float *)m->whole, err);
    return read_decoded(r, m, rows, m->whole, err);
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
    const size_t bytes = row_bytes(b->tensor);
    const size_t count =
        b->transposed ? b->matrix->cols : rows_spanned((row_range){0, b->matrix->rows, b->step});
    ead_file_read_ahead(&r->checkpoint->files[b->tensor->file], b->tensor->offset + b->first * bytes,
                        count * bytes);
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

static ead_status take_index(const ead_reader *r, const ead_binding *b, const uint8_t *stored, float *out,
                             ead_error *err) {
    uint64_t index = 0; /* a negative one becomes too large */
    memcpy(&index, stored, ead_tensor_span(b->tensor, 1));
    *out = (float)index;
    if (index < b->n_choices)
        return EAD_OK;
    return ead_fail(err, EAD_ERR_FORMAT,
                    "tensor '%s' of %s holds %" PRIu64 ", but there are only %zu to choose from",
                    b->tensor->name, r->checkpoint->path, index, b->n_choices);
}

/* llama-quantize takes some small tables for matrices. Gives all the values. The caller frees them. */
static ead_status read_table(const ead_reader *r, const ead_tensor *tensor, uint8_t **out, ead_error *err) {
    const size_t rows = tensor->shape[1] * tensor->shape[2];
    float *values = malloc(rows * tensor->shape[0] * sizeof *values);
    *out = (uint8_t *)values;
    return values ? read_dequantised(r, tensor, (row_range){0, rows, 1}, values, err) : ead_fail_nomem(err);
}

ead_status ead_read_vector(const ead_reader *r, ead_binding *b, ead_error *err) {
    const ead_tensor *tensor = b->tensor;
    const bool is_quantised = !tensor->element && !ead_type_is_float(tensor->type);
    const size_t count = b->n_values, columns = tensor->shape[0], rows = b->transposed ? count / columns : 1;
    float *out = *b->vector;
    uint8_t *raw;
    ead_status status = is_quantised ? read_table(r, tensor, &raw, err)
                                     : read_values(r, tensor, b->first,
                                                   rows_spanned((row_range){0, count, b->step}), &raw, err);
    for (size_t i = 0; status == EAD_OK && i < count; i++) {
        const size_t source = i % rows * columns + source_row(b, i / rows);
        const size_t at = source * b->step;
        if (is_quantised)
            out[i] = ((const float *)raw)[b->first + at];
        else if (b->n_choices)
            status = take_index(r, b, raw + ead_tensor_span(tensor, at), out + i, err);
        else
            ead_widen(out + i, tensor->type, raw + ead_tensor_span(tensor, at), 1);
        out[i] = restore(out[i], b->form);
    }
    free(raw);
    b->hash = XXH3_64bits(out, count * sizeof *out);
    return status;
}
