#include "head/rows.h"

#include <math.h>

#include "base/mix.h"

ead_row_needs ead_row_needs_of(const ead_head_row *row, size_t vocab) {
    const ead_rule *rule = ead_rule_of(row);
    const bool stats = ead_wants_logprob(row);
    ead_row_needs n = {
        .picks = row->want == EAD_WANT_TOKEN || row->want == EAD_WANT_LOGPROB,
        .greedy = rule->temperature < EAD_GREEDY_BELOW,
        .raw_stats = stats && !rule->processed_logprobs,
        .processed_stats = stats && rule->processed_logprobs,
    };
    const bool may_filter = (n.picks || n.processed_stats) && !n.greedy;
    n.top_k = may_filter && rule->top_k && rule->top_k < vocab;
    n.filtered = n.top_k || (may_filter && (rule->top_p < 1 || rule->min_p > 0));
    return n;
}

uint64_t ead_noise_key(ead_history *h, const ead_head_row *row) {
    assert(row->ids || row->n_ids == 0);
    if (row->ids != h->ids || row->n_ids < h->count)
        *h = (ead_history){row->ids, 0, 0};
    for (; h->count < row->n_ids; h->count++)
        h->hash = ead_roll(h->hash, (uint32_t)row->ids[h->count]);
    return ead_roll(ead_roll(ead_roll(0, ead_rule_of(row)->seed), row->choice), h->hash);
}

/* The first id of the history that a penalty looks at. */
static size_t history_start(const ead_head_row *row) {
    const ead_rule *rule = ead_rule_of(row);
    if (rule->repetition_penalty != 1)
        return 0;
    return rule->presence_penalty != 0 || rule->frequency_penalty != 0 ? row->n_prompt : row->n_ids;
}

size_t ead_edits_bound(size_t vocab, const ead_head_row *row) {
    return ead_min(vocab, ead_rule_of(row)->n_bias + row->n_ids - history_start(row));
}

static ead_edit make_edit(const ead_rule *rule, int32_t id, bool seen, uint32_t count, float bias) {
    float penalty = count ? fmaf(rule->frequency_penalty, (float)count, rule->presence_penalty) : 0;
    return (ead_edit){id, bias == EAD_BAN ? INFINITY : penalty - bias, seen && rule->repetition_penalty != 1};
}

size_t ead_edits_list(ead_tally tally, size_t vocab, const ead_head_row *row, ead_edit *out) {
    const ead_rule *rule = ead_rule_of(row);
    size_t first_word = SIZE_MAX, end_word = 0, count = 0, next = 0;
    for (size_t i = history_start(row); i < row->n_ids; i++) {
        uint32_t id = (uint32_t)row->ids[i];
        if (id >= vocab) /* an image's placeholder or a rejected draft: no logit of ours */
            continue;
        tally.seen[id / 32] |= 1u << id % 32;
        tally.counts[id] += i >= row->n_prompt;
        first_word = ead_min(first_word, id / 32);
        end_word = ead_max(end_word, id / 32 + 1);
    }
    for (size_t word = first_word; word < end_word; word++) {
        for (uint32_t *bits = &tally.seen[word]; *bits; *bits &= *bits - 1) {
            int32_t id = (int32_t)(32 * word) + __builtin_ctz(*bits);
            for (; next < rule->n_bias && rule->bias[next].id < id; next++)
                out[count++] = make_edit(rule, rule->bias[next].id, false, 0, rule->bias[next].value);
            float bias = next < rule->n_bias && rule->bias[next].id == id ? rule->bias[next++].value : 0;
            out[count++] = make_edit(rule, id, true, tally.counts[id], bias);
            tally.counts[id] = 0;
        }
    }
    for (; next < rule->n_bias; next++)
        out[count++] = make_edit(rule, rule->bias[next].id, false, 0, rule->bias[next].value);
    return count;
}
