/* Turns what the stream left into each row's id, logprob and top list. */
#include "head/state.h"
#include "kernels/math.h"

static ead_leaders merge_leaders(const ead_head *head, size_t j) {
    ead_leaders all;
    ead_leaders_clear(&all);
    for (size_t thread = 0; thread < ead_pool_size(head->pool); thread++) {
        const ead_leaders *part = &head->scratch[thread].leaders[j];
        if (ead_outranks(part->best, all.best)) {
            all.best = part->best;
            all.best_value = part->best_value;
        }
        for (size_t i = 0; i < part->n_top; i++)
            ead_leaders_add_top(&all, head->jobs[j].row->n_top, part->top[i]);
    }
    return all;
}

/* Cuts the kept values and reduces what is left. Only the raw top list survives from the stream. */
static void reduce_again(const ead_head *head, ead_head_job *job, float max, ead_leaders *leaders,
                         const ead_head_scratch *scratch) {
    ead_filters_apply(head, job, max, scratch);
    leaders->best = (ead_ranked){-INFINITY, EAD_ID_NONE};
    for (size_t tile = 0, first = 0; tile < head->n_tiles; tile++, first += EAD_VOCAB_TILE)
        if (job->tile_max[tile] > -INFINITY)
            ead_reduce_tile(head, job, tile, job->kept + first, job->kept_raw ? job->kept_raw + first : NULL,
                            leaders);
}

/* The sum of exp(value - max) over a row: its tiles' sums, weighted and summed in lanes. */
static float total_of(const ead_head *head, const float *tile_max, float *tile_sum, float max,
                      float *weights) {
    for (size_t tile = 0; tile < head->n_tiles; tile++)
        if (tile_max[tile] == -INFINITY)
            tile_sum[tile] = 0;
    head->kernels.exp_sum(weights, tile_max, head->n_tiles, max);
    return head->kernels.dot(tile_sum, weights, head->n_tiles);
}

/* The filters have been applied, unless the row is greedy. */
static void write_sampling_mask(const ead_head *head, const ead_head_job *job, int32_t drawn) {
    uint32_t *words = job->row->sampling_mask;
    memset(words, 0, ead_div_up(head->vocab, 32) * sizeof *words);
    words[drawn / 32] = 1u << drawn % 32;
    for (size_t tile = 0; job->needs.filtered && tile < head->n_tiles; tile++) {
        const size_t first = tile * EAD_VOCAB_TILE, end = first + ead_tile_width(tile, head->vocab);
        for (size_t id = first; job->tile_max[tile] > -INFINITY && id < end; id++)
            words[id / 32] |= (uint32_t)(job->kept[id] > -INFINITY) << id % 32;
    }
}

static uint32_t rank_of_target(const ead_head *head, const ead_head_job *job) {
    assert(job->kept_raw);
    const ead_ranked target = {job->kept_raw[job->row->target], job->row->target};
    uint32_t rank = 1;
    for (size_t tile = 0; tile < head->n_tiles; tile++) {
        const size_t first = tile * EAD_VOCAB_TILE, end = first + ead_tile_width(tile, head->vocab);
        for (size_t id = first; job->raw_max[tile] >= target.value && id < end; id++)
            rank += ead_outranks((ead_ranked){job->kept_raw[id], (int32_t)id}, target);
    }
    return rank;
}

static int32_t fault_of(float max) {
    return max == -INFINITY ? EAD_ID_NO_TOKEN : EAD_ID_NOT_FINITE;
}

static int32_t finish_job(ead_head *head, size_t j, float *logprob, const ead_head_scratch *scratch) {
    ead_head_job *job = &head->jobs[j];
    const ead_head_row *row = job->row;
    if (row->want == EAD_WANT_LOGITS)
        return EAD_ID_NONE;
    const float raw_max = job->needs.raw_stats ? head->kernels.max(job->raw_max, head->n_tiles) : 0;
    const float max =
        job->needs.picks || job->needs.processed_stats ? head->kernels.max(job->tile_max, head->n_tiles) : 0;
    if (!isfinite(max) || !isfinite(raw_max))
        return fault_of(isfinite(max) ? raw_max : max);

    ead_leaders leaders = merge_leaders(head, j);
    if (job->needs.filtered &&
        (job->deferred || !ead_filters_surely_keep(head, job, max, leaders.best.id, scratch)))
        reduce_again(head, job, max, &leaders, scratch);
    int32_t id = job->needs.picks ? leaders.best.id : row->target;
    float value = job->needs.picks ? leaders.best_value : job->target_value;
    if (job->tests_draft) {
        if ((id = ead_test_draft(head, job, max, scratch)) < 0)
            return id;
        value = (job->kept_raw ? job->kept_raw : job->kept)[id];
    }
    if (row->sampling_mask)
        write_sampling_mask(head, job, id);
    if (row->rank)
        *row->rank = rank_of_target(head, job);
    if (row->want == EAD_WANT_TOKEN)
        return id;

    const float top = job->needs.raw_stats ? raw_max : max;
    const float *tile_max = job->needs.raw_stats ? job->raw_max : job->tile_max;
    const float log_total = ead_log(total_of(head, tile_max, job->tile_sum, top, scratch->exps));
    *logprob = value - top - log_total;
    for (size_t i = 0; i < leaders.n_top; i++)
        row->top[i] = (ead_top){leaders.top[i].id, leaders.top[i].value - top - log_total};
    return id;
}

static void finish_chain(void *context, size_t chain, size_t thread) {
    ead_head *head = context;
    const ead_head_call *call = &head->call;
    for (size_t j = head->chain_starts[chain]; j < head->chain_starts[chain + 1]; j++) {
        const size_t index = head->jobs[j].index;
        if (!ead_row_is_reached(call, index))
            return;
        float logprob = 0;
        call->ids[index] = finish_job(head, j, &logprob, &head->scratch[thread]);
        if (call->logprobs)
            call->logprobs[index] = logprob;
    }
}

void ead_head_finish(ead_head *head) {
    size_t n_chains = 0;
    for (size_t j = 0; j < head->n_jobs; j++)
        if (j == 0 || !head->jobs[j].row->drafted)
            head->chain_starts[n_chains++] = j;
    head->chain_starts[n_chains] = head->n_jobs;
    ead_pool_run(head->pool, n_chains, finish_chain, head);
}
