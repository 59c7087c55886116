/* Applies a row's list of penalties and bias. */
#include <math.h>

#include "base/float_modes.h"
#include "head/state.h"

void ead_edits_apply(const ead_head_job *job, float *values, size_t first_id, size_t n) {
    size_t low = 0;
    for (size_t count = job->n_edits; count > 0; count /= 2) /* to the first edit from first_id on */
        low += (size_t)job->edits[low + count / 2].id < first_id ? count - count / 2 : 0;
    for (; low < job->n_edits && (size_t)job->edits[low].id < first_id + n; low++) {
        float *cell = &values[(size_t)job->edits[low].id - first_id];
        *cell = ead_edit_apply(job->edits[low], job->rule->repetition_penalty, *cell);
    }
}

static void store_cell(char *cell, ead_type type, float value) {
    uint16_t half = type == EAD_F16 ? ead_float_to_f16(value) : ead_float_to_bf16(value);
    if (type == EAD_F32)
        memcpy(cell, &value, sizeof value);
    else
        memcpy(cell, &half, sizeof half);
}

static void adjust_row(ead_head *head, char *cells, ead_type type, const ead_head_row *row) {
    const size_t size = ead_type_bytes(type, 1),
                 n_edits = ead_edits_list(head->scratch[0].tally, head->vocab, row, head->edits);
    for (const ead_edit *edit = head->edits; edit < head->edits + n_edits; edit++) {
        float logit;
        ead_widen(&logit, type, cells + (size_t)edit->id * size, 1);
        store_cell(cells + (size_t)edit->id * size, type,
                   ead_edit_apply(*edit, ead_rule_of(row)->repetition_penalty, logit));
    }
    for (size_t id = 0; row->allowed && id < head->vocab; id++)
        if (!(row->allowed[id / 32] >> id % 32 & 1))
            store_cell(cells + id * size, type, -INFINITY);
    for (size_t id = head->vocab; id < head->n_logits; id++)
        store_cell(cells + id * size, type, -INFINITY);
}

ead_status ead_head_adjust(ead_head *head, void *logits, ead_type type, size_t stride,
                           const ead_head_row *rows, size_t n_rows, ead_error *err) {
    EAD_TRY(ead_input_check("logits", head->n_logits, logits, type, stride, n_rows, err));
    if (n_rows > 1 && stride == 0)
        return ead_fail(err, EAD_ERR_ARG, "rows that are changed in place cannot share their logits");
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_status status = ead_rows_check(head->vocab, false, rows, n_rows, err);
    for (size_t i = 0; status == EAD_OK && i < n_rows; i++)
        if (rows[i].want != EAD_WANT_NOTHING)
            adjust_row(head, (char *)logits + ead_type_bytes(type, i * stride), type, &rows[i]);
    ead_float_modes_leave(&modes);
    return status;
}
