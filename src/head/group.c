/* Takes a call's rows in groups that fit the scratch, and works out what each row needs. */
#include <math.h>

#include "base/float_modes.h"
#include "head/state.h"

typedef struct {
    size_t kept, edits;  /* scratch in use */
    ead_history history; /* as the last group left it */
} group_state;

static ead_head_job describe(const ead_head *head, size_t index) {
    const ead_head_call *call = &head->call;
    const ead_head_row *row = &call->rows[index], *next = row + 1;
    const ead_rule *rule = ead_rule_of(row);
    ead_head_job job = {
        .row = row, .rule = rule, .index = index, .allowed = row->allowed, .target_value = -INFINITY};
    job.needs = ead_row_needs_of(row, head->vocab);
    job.tests_draft = job.needs.picks && !job.needs.greedy && row->draft_probs && index + 1 < call->n_rows &&
                      next->want != EAD_WANT_NOTHING && next->drafted && next->ids[next->n_ids - 1] >= 0;
    job.deferred = job.needs.filtered &&
                   (job.needs.top_k || job.needs.processed_stats || job.tests_draft || row->sampling_mask);
    return job;
}

static bool has_same_ids(const ead_head *head, size_t j, size_t other) {
    return head->jobs[j].row->ids == head->jobs[other].row->ids;
}

/* Neighbours with the same ids, as a draft's rows are, share one pass over them. `first` begins such rows. */
static void make_keys(ead_head *head, size_t first) {
    ead_history history = head->jobs[first].history;
    for (size_t j = first; j < head->n_jobs && has_same_ids(head, j, first); j++) {
        ead_head_job *job = &head->jobs[j];
        if (job->needs.picks && !job->needs.greedy)
            job->key = ead_noise_key(&history, job->row);
        job->history = history;
    }
}

/* Does all of a row's setting up that grows with its history, its width or the threads. */
static void set_up_job(void *context, size_t j, size_t thread) {
    ead_head *head = context;
    const ead_head_call *call = &head->call;
    ead_head_job *job = &head->jobs[j];
    if (j == 0 || !has_same_ids(head, j, j - 1))
        make_keys(head, j);
    if (job->edits)
        job->n_edits = ead_edits_list(head->scratch[thread].tally, head->vocab, job->row, job->edits);
    for (size_t t = 0; t < ead_pool_size(head->pool); t++)
        ead_leaders_clear(&head->scratch[t].leaders[j]);
    if (call->hidden)
        head->kernels.prepare(head->input, head->weights.type, head->n_jobs, j,
                              call->hidden + job->index * call->stride, head->weights.cols);
}

static void run_group(ead_head *head, group_state *g) {
    if (head->n_jobs) {
        head->jobs[0].history = g->history;
        ead_pool_run(head->pool, head->n_jobs, set_up_job, head);
        g->history = head->jobs[head->n_jobs - 1].history;
        ead_head_stream(head);
        ead_head_finish(head);
    }
    head->n_jobs = g->kept = g->edits = 0;
}

static void add_row(ead_head *head, group_state *g, size_t index) {
    const ead_head_call *call = &head->call;
    ead_head_job job = describe(head, index);
    const bool ruled = job.needs.picks || job.needs.processed_stats,
               keeps = job.needs.filtered || job.tests_draft;
    const bool keeps_raw = (keeps && job.needs.raw_stats) || job.row->rank;
    const size_t most_edits = ruled ? ead_edits_bound(head->vocab, job.row) : 0;

    /* Sharing a pass over the weights is worth projecting a row that may be rejected. Given logits have
     * nothing to share, and logits that were written cannot be taken back, so those drafts await a verdict.
     */
    if (head->n_jobs == EAD_GROUP_ROWS || g->kept + keeps + keeps_raw > EAD_KEPT_ROWS ||
        g->edits + most_edits > EAD_EDITED_ROWS * head->vocab ||
        (job.row->drafted && (call->logits || job.row->want == EAD_WANT_LOGITS)))
        run_group(head, g);
    const bool undecided = head->n_jobs && head->jobs[head->n_jobs - 1].index + 1 == index;
    if (undecided ? job.row->drafted && job.row->ids[job.row->n_ids - 1] < 0
                  : !ead_row_is_reached(call, index))
        return;

    job.tile_max = head->tile_floats + 3 * head->n_jobs * head->n_tiles;
    job.raw_max = job.tile_max + head->n_tiles;
    job.tile_sum = job.raw_max + head->n_tiles;
    if (keeps)
        job.kept = head->kept + g->kept++ * head->n_tiles * EAD_VOCAB_TILE;
    if (keeps_raw)
        job.kept_raw = head->kept + g->kept++ * head->n_tiles * EAD_VOCAB_TILE;
    if (most_edits)
        job.edits = head->edits + g->edits;
    g->edits += most_edits;
    head->jobs[head->n_jobs++] = job;
}

static void run_rows(ead_head *head) {
    const ead_head_call *call = &head->call;
    group_state g = {0};
    for (size_t i = 0; i < call->n_rows; i++) {
        const ead_head_row *row = &call->rows[i];
        call->ids[i] = EAD_ID_NONE;
        if (call->logprobs)
            call->logprobs[i] = 0;
        if (row->want == EAD_WANT_NOTHING)
            continue;
        for (size_t t = 0; t < row->n_top; t++)
            row->top[t] = (ead_top){EAD_ID_NONE, 0};
        add_row(head, &g, i);
    }
    run_group(head, &g);
}

static ead_status run_call(ead_head *head, ead_head_call call, ead_error *err) {
    if (call.n_rows && !call.ids)
        return ead_fail(err, EAD_ERR_ARG, "ids is NULL");
    head->call = call;
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_status status = ead_rows_check(head->vocab, false, call.rows, call.n_rows, err);
    if (status == EAD_OK)
        run_rows(head);
    ead_float_modes_leave(&modes);
    return status;
}

ead_status ead_head_from_hidden(ead_head *head, const float *hidden, size_t stride, const ead_head_row *rows,
                                size_t n_rows, int32_t *ids, float *logprobs, ead_error *err) {
    if (!head->weights.panels)
        return ead_fail(err, EAD_ERR_ARG, "this head has no weights, so it takes only logits");
    EAD_TRY(ead_input_check("hidden", head->weights.cols, hidden, EAD_F32, stride, n_rows, err));
    return run_call(head, (ead_head_call){hidden, NULL, EAD_F32, stride, rows, n_rows, ids, logprobs}, err);
}

ead_status ead_head_from_logits(ead_head *head, const void *logits, ead_type type, size_t stride,
                                const ead_head_row *rows, size_t n_rows, int32_t *ids, float *logprobs,
                                ead_error *err) {
    EAD_TRY(ead_input_check("logits", head->n_logits, logits, type, stride, n_rows, err));
    return run_call(head, (ead_head_call){NULL, logits, type, stride, rows, n_rows, ids, logprobs}, err);
}
