/* Top-k, top-p and min-p, without sorting. Each keeps the tokens down to some "cut", the last one kept.
 * Mass is summed in integers, so no order of summing can move a cut. */
#include <float.h>

#include "head/state.h"
#include "kernels/math.h"

enum { BUCKETS = 1024 };

static const ead_ranked keep_all = {-FLT_MAX, INT32_MAX};

/* Finds the candidate at which the weight, summed from the best down, reaches `need`. Without `exps` each
 * weighs 1. Each round keeps one bucket of a histogram, overwriting the candidates. */
static ead_ranked select_cut(float *values, int32_t *ids, float *exps, size_t n, uint64_t need) {
    while (n > 1) {
        uint64_t top = 0, bottom = UINT64_MAX, weights[BUCKETS] = {0};
        for (size_t i = 0; i < n; i++) {
            uint64_t rank = ead_rank_of(values[i], ids[i]);
            top = rank > top ? rank : top;
            bottom = rank < bottom ? rank : bottom;
        }
        unsigned shift = 0;
        while ((top - bottom) >> shift >= BUCKETS)
            shift++;
        for (size_t i = 0; i < n; i++)
            weights[(top - ead_rank_of(values[i], ids[i])) >> shift] += exps ? ead_mass_of(exps[i]) : 1;
        size_t bucket = 0, kept = 0;
        for (; weights[bucket] < need; bucket++)
            need -= weights[bucket];
        for (size_t i = 0; i < n; i++) {
            if ((top - ead_rank_of(values[i], ids[i])) >> shift != bucket)
                continue;
            if (exps)
                exps[kept] = exps[i];
            values[kept] = values[i];
            ids[kept++] = ids[i];
        }
        n = kept;
    }
    return (ead_ranked){values[0], ids[0]};
}

/* Lists the tokens down to `cut` as candidates, and returns how many. */
static size_t collect(const ead_head *head, const ead_head_job *job, ead_ranked cut,
                      const ead_head_scratch *s) {
    size_t n = 0;
    for (size_t tile = 0, first = 0; tile < head->n_tiles; tile++, first += EAD_VOCAB_TILE)
        if (job->tile_max[tile] >= cut.value)
            n += head->kernels.gather(s->values + n, s->ids + n, job->kept + first,
                                      ead_tile_width(tile, head->vocab), cut.value, (int32_t)first);
    if (cut.id == INT32_MAX)
        return n;
    size_t kept = 0;
    for (size_t i = 0; i < n; i++) {
        s->values[kept] = s->values[i];
        s->ids[kept] = s->ids[i];
        kept += !ead_outranks(cut, (ead_ranked){s->values[i], s->ids[i]});
    }
    return kept;
}

static ead_ranked top_k_cut(const ead_head *head, const ead_head_job *job, const ead_head_scratch *s) {
    const size_t k = job->rule->top_k;
    ead_ranked floor = keep_all;
    size_t n = head->kernels.gather(s->values, s->ids, job->tile_max, head->n_tiles, floor.value, 0);
    if (n >= k) /* k tiles have a token this good */
        floor.value = select_cut(s->values, s->ids, NULL, n, k).value;
    n = collect(head, job, floor, s);
    return select_cut(s->values, s->ids, NULL, n, ead_min(n, k));
}

static ead_mass row_mass(const ead_head *head, const ead_head_job *job, float max) {
    const float weightless = -28; /* exp of less is under 2^-EAD_MASS_BITS */
    ead_mass mass = {0};
    for (size_t tile = 0; tile < head->n_tiles; tile++)
        if (job->tile_max[tile] - max >= weightless)
            head->kernels.mass(&mass, job->kept + tile * EAD_VOCAB_TILE, ead_tile_width(tile, head->vocab),
                               max, max);
    return mass;
}

/* `limit` is top-k's cut, or keep_all. */
static ead_ranked top_p_cut(const ead_head *head, const ead_head_job *job, float max, ead_ranked limit,
                            const ead_head_scratch *s) {
    ead_mass mass = {0};
    size_t n;
    if (limit.id != keep_all.id) {
        n = collect(head, job, limit, s);
        head->kernels.mass(&mass, s->values, n, max, max);
    } else {
        mass = row_mass(head, job, max);
        limit.value = ead_top_p_floor(max, mass.all, job->rule->top_p, head->vocab);
        n = collect(head, job, limit, s);
    }
    head->kernels.exp_sum(s->exps, s->values, n, max);
    return select_cut(s->values, s->ids, s->exps, n, ead_mass_needed(mass.all, job->rule->top_p));
}

/* The worst that an unread tile can be for a token: full of its maximum if that reaches the token's value,
 * and otherwise empty but for it. The two extra ones cover exp's error and the rounding down. */
static ead_mass worst_case(float exp_of_max, bool reaching) {
    const uint64_t best = ead_mass_of(exp_of_max), full = (EAD_VOCAB_TILE + 1) * (best + 1);
    return reaching ? (ead_mass){full, full} : (ead_mass){best, 0};
}

/* Whether top-p keeps a token of this value, even behind all its equals. Every tile starts at its worst, so
 * reading one can only help, the first verdict in favour is final, and most tiles go unread. */
static bool top_p_surely_keeps(const ead_head *head, const ead_head_job *job, float max, float value,
                               float *exps) {
    const uint64_t own = ead_mass_of(ead_exp(value - max));
    ead_mass mass = {0};
    head->kernels.exp_sum(exps, job->tile_max, head->n_tiles, max);
    for (size_t tile = 0; tile < head->n_tiles; tile++) {
        const ead_mass worst = worst_case(exps[tile], job->tile_max[tile] >= value);
        mass = (ead_mass){mass.all + worst.all, mass.above + worst.above};
    }
    for (int reaching = 1; reaching >= 0; reaching--) {
        for (size_t tile = 0; tile < head->n_tiles; tile++) {
            if ((job->tile_max[tile] >= value) != reaching || job->tile_max[tile] == -INFINITY)
                continue;
            const ead_mass worst = worst_case(exps[tile], reaching);
            mass = (ead_mass){mass.all - worst.all, mass.above - worst.above};
            head->kernels.mass(&mass, job->kept + tile * EAD_VOCAB_TILE, ead_tile_width(tile, head->vocab),
                               max, value);
            if (mass.above - own < ead_mass_needed(mass.all, job->rule->top_p))
                return true;
        }
    }
    return false;
}

/* If the winner of a draw over all tokens is kept, it is the winner among those kept. Checking that takes
 * one pass at most, and finding the cut takes several. */
bool ead_filters_surely_keep(const ead_head *head, const ead_head_job *job, float max, int32_t id,
                             const ead_head_scratch *scratch) {
    const float value = job->kept[id];
    return value >= ead_min_p_floor(job->rule->min_p, max) &&
           (job->rule->top_p == 1 || top_p_surely_keeps(head, job, max, value, scratch->exps));
}

void ead_filters_apply(const ead_head *head, ead_head_job *job, float max, const ead_head_scratch *scratch) {
    const ead_rule *rule = job->rule;
    ead_ranked cut = job->needs.top_k ? top_k_cut(head, job, scratch) : keep_all;
    if (rule->top_p < 1)
        cut = top_p_cut(head, job, max, cut, scratch);
    const float floor = ead_min_p_floor(rule->min_p, max);
    if (floor > cut.value)
        cut = (ead_ranked){floor, INT32_MAX};

    const size_t n = collect(head, job, cut, scratch);
    for (size_t tile = 0, next = 0; tile < head->n_tiles; tile++) {
        const size_t end = tile * EAD_VOCAB_TILE + ead_tile_width(tile, head->vocab);
        if (next == n || (size_t)scratch->ids[next] >= end) {
            job->tile_max[tile] = -INFINITY;
            continue;
        }
        for (size_t id = tile * EAD_VOCAB_TILE; id < end; id++)
            job->kept[id] = -INFINITY;
        for (; next < n && (size_t)scratch->ids[next] < end; next++)
            job->kept[scratch->ids[next]] = scratch->values[next];
    }
}
