/* The head as docs/head.md describes it, in float64 and with a full sort. It calls nothing in the library. */
#ifndef EAD_TESTS_HEAD_REFERENCE_H
#define EAD_TESTS_HEAD_REFERENCE_H

#include <math.h>
#include <stdlib.h>

#include "eadem/head.h"

typedef struct {
    int32_t id;
    double value;
    double slack; /* how far float32 may be from it */
} ref_token;

/* The caller provides both arrays, with n_logits entries. */
typedef struct {
    ref_token *raw, *kept; /* best first; neither holds minus infinity */
    size_t n_raw, n_kept;
    bool near_tie; /* float32 may decide otherwise, and be right */
} ref_row;

static inline uint64_t ref_roll(uint64_t hash, uint64_t value) {
    uint64_t x = hash + (value + 1) * 0x9E3779B97F4A7C15u;
    x ^= x >> 30;
    x *= 0xBF58476D1CE4E5B9u;
    x ^= x >> 27;
    x *= 0x94D049BB133111EBu;
    return x ^ (x >> 31);
}

static inline uint64_t ref_key(const ead_head_row *row) {
    uint64_t history = 0;
    for (size_t i = 0; i < row->n_ids; i++)
        history = ref_roll(history, (uint32_t)row->ids[i]);
    return ref_roll(ref_roll(ref_roll(0, row->rule->seed), row->choice), history);
}

static inline uint32_t ref_scramble(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x21F0AAADu;
    x = (x ^ (x >> 15)) * 0x735A2D97u;
    return x ^ (x >> 15);
}

static inline double ref_uniform(uint64_t key, uint32_t id) {
    uint32_t bits = ref_scramble(ref_scramble(id + (uint32_t)key) ^ (uint32_t)(key >> 32));
    return fmin(((bits >> 1) + 0.5) * 0x1p-31, 1 - 0x1p-24);
}

static inline int ref_order(const void *first, const void *second) {
    const ref_token *a = first, *b = second;
    return a->value != b->value ? (a->value < b->value ? 1 : -1) : a->id - b->id;
}

/* Equal values are no near-tie: they come from equal inputs, and the lower id must win. */
static inline bool ref_near(ref_token a, ref_token b) {
    return a.value != b.value && fabs(a.value - b.value) <= a.slack + b.slack;
}

static inline double ref_total(const ref_token *tokens, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += exp(tokens[i].value - tokens[0].value);
    return total;
}

static inline bool ref_is_greedy(const ead_rule *rule) {
    return rule->temperature < 1e-5f;
}

static inline ref_token ref_apply_rule(const ead_head_row *row, ref_token t) {
    const ead_rule *rule = row->rule;
    double seen = 0, replied = 0, bias = 0;
    for (size_t i = 0; i < row->n_ids; i++) {
        seen += row->ids[i] == t.id;
        replied += row->ids[i] == t.id && i >= row->n_prompt;
    }
    for (size_t i = 0; i < rule->n_bias; i++)
        bias += rule->bias[i].id == t.id ? rule->bias[i].value : 0;
    const double factor = !seen ? 1 : t.value > 0 ? 1.0 / rule->repetition_penalty : rule->repetition_penalty;
    const double penalty = replied ? rule->presence_penalty + replied * rule->frequency_penalty : 0;
    const double temperature = ref_is_greedy(rule) ? 1 : rule->temperature;
    t.slack =
        (t.slack * factor + 0x1p-22 * (fabs(t.value * factor) + fabs(penalty) + fabs(bias))) / temperature;
    t.value = (t.value * factor - penalty + bias) / temperature;
    if (bias == -100 || (row->allowed && !(row->allowed[t.id / 32] & 1u << t.id % 32)))
        t.value = -INFINITY;
    return t;
}

static inline void ref_filter(ref_row *r, const ead_rule *rule) {
    const ref_token *t = r->kept;
    const size_t all = r->n_kept;
    size_t n = rule->top_k && rule->top_k < all ? rule->top_k : all;
    r->near_tie |= n < all && ref_near(t[n - 1], t[n]);
    if (rule->top_p < 1) {
        const double total = ref_total(t, n), blur = 1e-6 + 2 * t[0].slack;
        size_t count = 0;
        for (double share = 0; count < n && (count == 0 || share < rule->top_p);) {
            share += exp(t[count++].value - t[0].value) / total;
            r->near_tie |= fabs(share - rule->top_p) < blur;
        }
        n = count;
        r->near_tie |= n < all && ref_near(t[n - 1], t[n]);
    }
    const ref_token floor = {0, t[0].value + log((double)rule->min_p), t[0].slack + 2e-6};
    for (r->n_kept = 0; r->n_kept < n; r->n_kept++) {
        r->near_tie |= ref_near(t[r->n_kept], floor);
        if (t[r->n_kept].value < floor.value)
            break;
    }
}

/* Ranks a row's finite logits, before and after its rule. */
static inline void ref_rank(ref_row *r, const ead_head_options *o, const float *logits,
                            const ead_head_row *row) {
    r->n_raw = r->n_kept = 0;
    r->near_tie = false;
    for (size_t id = 0; id < o->n_logits; id++) {
        double value = (double)logits[id] * o->scale;
        value = o->cap > 0 ? o->cap * tanh(value / o->cap) : value;
        if (value == -INFINITY)
            continue;
        const ref_token raw = {(int32_t)id, value, o->cap > 0 || o->scale != 1 ? fabs(value) * 0x1p-21 : 0};
        const ref_token ruled = ref_apply_rule(row, raw);
        r->raw[r->n_raw++] = raw;
        if (id < o->vocab && ruled.value > -INFINITY)
            r->kept[r->n_kept++] = ruled;
    }
    qsort(r->raw, r->n_raw, sizeof *r->raw, ref_order);
    qsort(r->kept, r->n_kept, sizeof *r->kept, ref_order);
    if (r->n_kept && !ref_is_greedy(row->rule))
        ref_filter(r, row->rule);
}

static inline int32_t ref_draw(ref_row *r, const ead_head_row *row) {
    const uint64_t key = ref_key(row);
    ref_token best = {EAD_ID_NO_TOKEN, -INFINITY, 0}, second = best;
    for (size_t i = 0; i < r->n_kept; i++) {
        ref_token t = r->kept[i];
        if (!ref_is_greedy(row->rule)) {
            const double u = ref_uniform(key, (uint32_t)t.id);
            t.value -= log(-log1p(-u));
            t.slack += 0x1p-22 * (fabs(t.value) + 24 + 1 / (1 - u));
        }
        if (ref_order(&t, &best) < 0) {
            second = best;
            best = t;
        } else if (ref_order(&t, &second) < 0) {
            second = t;
        }
    }
    r->near_tie |= ref_near(best, second);
    return best.id;
}

/* Writes the distribution that is drawn from. */
static inline void ref_probabilities(const ref_row *r, double *p, size_t vocab) {
    const double total = ref_total(r->kept, r->n_kept);
    for (size_t id = 0; id < vocab; id++)
        p[id] = 0;
    for (size_t i = 0; i < r->n_kept; i++)
        p[r->kept[i].id] = exp(r->kept[i].value - r->kept[0].value) / total;
}

#endif
