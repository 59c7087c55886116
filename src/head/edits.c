/* Penalties and bias, merged into one sorted list with one entry for each token that they touch. */
#include <math.h>

#include "base/float_modes.h"
#include "head/state.h"

/* The first id of the history that a penalty looks at. */
static size_t history_start(const ead_head_row *row) {
    const ead_rule *rule = ead_rule_of(row);
    if (rule->repetition_penalty != 1)
        return 0;
    return rule->presence_penalty != 0 || rule->frequency_penalty != 0 ? row->n_prompt : row->n_ids;
}

size_t ead_edits_bound(const ead_head *head, const ead_head_row *row) {
    return ead_min(head->vocab, ead_rule_of(row)->n_bias + row->n_ids - history_start(row));
}

static ead_edit make_edit(const ead_rule *rule, int32_t id, bool seen, uint32_t count, float bias) {
    float penalty = count ? fmaf(rule->frequency_penalty, (float)count, rule->presence_penalty) : 0;
    return (ead_edit){id, bias == EAD_BAN ? INFINITY : penalty - bias, seen && rule->repetition_penalty != 1};
}

size_t ead_edits_list(ead_head *head, const ead_head_row *row, ead_edit *out) {
    const ead_rule *rule = ead_rule_of(row);
    size_t first_word = SIZE_MAX, end_word = 0, count = 0, next = 0;
    for (size_t i = history_start(row); i < row->n_ids; i++) {
        uint32_t id = (uint32_t)row->ids[i];
        if (id >= head->vocab) /* an image's placeholder or a rejected draft: no logit of ours */
            continue;
        head->seen[id / 32] |= 1u << id % 32;
        head->counts[id] += i >= row->n_prompt;
        first_word = ead_min(first_word, id / 32);
        end_word = ead_max(end_word, id / 32 + 1);
    }
    for (size_t word = first_word; word < end_word; word++) {
        for (uint32_t *bits = &head->seen[word]; *bits; *bits &= *bits - 1) {
            int32_t id = (int32_t)(32 * word) + __builtin_ctz(*bits);
            for (; next < rule->n_bias && rule->bias[next].id < id; next++)
                out[count++] = make_edit(rule, rule->bias[next].id, false, 0, rule->bias[next].value);
            float bias = next < rule->n_bias && rule->bias[next].id == id ? rule->bias[next++].value : 0;
            out[count++] = make_edit(rule, id, true, head->counts[id], bias);
            head->counts[id] = 0;
        }
    }
    for (; next < rule->n_bias; next++)
        out[count++] = make_edit(rule, rule->bias[next].id, false, 0, rule->bias[next].value);
    return count;
}

static float apply(const ead_rule *rule, const ead_edit *edit, float logit) {
    if (edit->amount == INFINITY)
        return -INFINITY;
    if (edit->repeated)
        logit = logit > 0 ? logit / rule->repetition_penalty : logit * rule->repetition_penalty;
    return logit - edit->amount;
}

void ead_edits_apply(const ead_head_job *job, float *values, size_t first_id, size_t n) {
    size_t low = 0;
    for (size_t count = job->n_edits; count > 0; count /= 2) /* to the first edit from first_id on */
        low += (size_t)job->edits[low + count / 2].id < first_id ? count - count / 2 : 0;
    for (; low < job->n_edits && (size_t)job->edits[low].id < first_id + n; low++) {
        float *cell = &values[(size_t)job->edits[low].id - first_id];
        *cell = apply(job->rule, &job->edits[low], *cell);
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
    const size_t size = ead_type_bytes(type, 1), n_edits = ead_edits_list(head, row, head->edits);
    for (const ead_edit *edit = head->edits; edit < head->edits + n_edits; edit++) {
        float logit;
        ead_widen(&logit, type, cells + (size_t)edit->id * size, 1);
        store_cell(cells + (size_t)edit->id * size, type, apply(ead_rule_of(row), edit, logit));
    }
    for (size_t id = 0; row->allowed && id < head->vocab; id++)
        if (!(row->allowed[id / 32] >> id % 32 & 1))
            store_cell(cells + id * size, type, -INFINITY);
    for (size_t id = head->vocab; id < head->n_logits; id++)
        store_cell(cells + id * size, type, -INFINITY);
}

ead_status ead_head_adjust(ead_head *head, void *logits, ead_type type, size_t stride,
                           const ead_head_row *rows, size_t n_rows, ead_error *err) {
    EAD_TRY(ead_logits_check(head, logits, type, stride, n_rows, err));
    if (n_rows > 1 && stride == 0)
        return ead_fail(err, EAD_ERR_ARG, "rows that are changed in place cannot share their logits");
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_status status = ead_rows_check(head, rows, n_rows, err);
    for (size_t i = 0; status == EAD_OK && i < n_rows; i++)
        if (rows[i].want != EAD_WANT_NOTHING)
            adjust_row(head, (char *)logits + ead_type_bytes(type, i * stride), type, &rows[i]);
    ead_float_modes_leave(&modes);
    return status;
}
