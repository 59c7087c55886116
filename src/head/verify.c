/* Judging drafts, and reading the results. */
#include "base/mix.h"
#include "head/state.h"
#include "kernels/math.h"

void ead_verify_prefix(const int32_t *draft, const int32_t *target, const int32_t *bonus, size_t n, size_t k,
                       int32_t *out) {
    for (size_t row = 0; row < n; row++, out += k + 1) {
        size_t i = 0;
        for (; i < k && target[row * k + i] >= 0 && target[row * k + i] == draft[row * k + i]; i++)
            out[i] = target[row * k + i];
        out[i] = i < k ? target[row * k + i] : bonus[row];
        while (i++ < k)
            out[i] = EAD_ID_NONE;
    }
}

size_t ead_accepted_count(const int32_t *ids, size_t width) {
    size_t count = 0;
    while (count < width && ids[count] >= 0)
        count++;
    return count;
}

ead_status ead_id_status(int32_t id, ead_error *err) {
    if (id == EAD_ID_NOT_FINITE)
        return ead_fail(err, EAD_ERR_NUMERIC,
                        "the logits hold a NaN or an infinity; are the weights damaged?");
    if (id == EAD_ID_NO_TOKEN)
        return ead_fail(err, EAD_ERR_NO_TOKEN, "the bans and the mask leave no token to draw");
    return EAD_OK;
}

/* ---- Rejection sampling ----
 *
 * The draft may have been drawn with this position's ordinary noise, so the test and the second draw each
 * take a stream of their own. */

enum { ACCEPTANCE_STREAM = 1, RESIDUAL_STREAM = 2 };

static void find_probabilities(const ead_head *head, const ead_head_job *job, float max, float *p) {
    float total = 0;
    for (size_t tile = 0, first = 0; tile < head->n_tiles; tile++, first += EAD_VOCAB_TILE) {
        const size_t n = ead_tile_width(tile, head->vocab);
        if (job->tile_max[tile] > -INFINITY)
            total += head->kernels.exp_sum(p + first, job->kept + first, n, max);
        else
            memset(p + first, 0, n * sizeof *p);
    }
    head->kernels.divide(p, p, total, head->vocab);
}

static uint64_t surplus(float p, float q) {
    return p > q ? ead_mass_of(p - q) : 0;
}

int32_t ead_test_draft(const ead_head *head, const ead_head_job *job, float max,
                       const ead_head_scratch *scratch) {
    const ead_head_row *next = job->row + 1;
    const uint32_t draft = (uint32_t)next->ids[next->n_ids - 1];
    const float *q = job->row->draft_probs;
    float *p = scratch->exps;
    bool valid = true;
    for (size_t id = 0; id < head->vocab; id++)
        valid &= q[id] >= 0 && q[id] < INFINITY;
    if (!valid)
        return EAD_ID_NOT_FINITE;

    find_probabilities(head, job, max, p);
    if (draft < head->vocab && ead_uniform(ead_roll(job->key, ACCEPTANCE_STREAM), 0) * q[draft] < p[draft])
        return (int32_t)draft;

    uint64_t total = 0;
    for (size_t id = 0; id < head->vocab; id++)
        total += surplus(p[id], q[id]);
    if (total == 0) { /* q covers p but for rounding, so p itself is what is left */
        for (size_t id = 0; id < head->vocab; id++)
            total += ead_mass_of(p[id]);
        q = NULL;
    }
    assert(total > 0); /* the best token has at least 1 / vocab */
    uint64_t point = ead_roll(job->key, RESIDUAL_STREAM) % total;
    for (size_t id = 0;; id++) {
        const uint64_t share = surplus(p[id], q ? q[id] : 0);
        if (point < share)
            return (int32_t)id;
        point -= share;
    }
}
