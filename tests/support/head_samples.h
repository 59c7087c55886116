/* Seeded random numbers, and random rows for a head. */
#ifndef EAD_TESTS_HEAD_SAMPLES_H
#define EAD_TESTS_HEAD_SAMPLES_H

#include <math.h>
#include <stdlib.h>

#include "base/types.h"
#include "eadem/head.h"

/* The top half of a linear congruential generator, which is unrelated to the head's noise. */
static inline uint32_t random_word(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static inline size_t random_below(uint64_t *state, size_t limit) {
    return (size_t)((uint64_t)random_word(state) * limit >> 32);
}

static inline bool one_in(uint64_t *state, size_t count) {
    return random_below(state, count) == 0;
}

static inline float random_between(uint64_t *state, double low, double high) {
    return (float)(low + (high - low) * random_word(state) * 0x1p-32);
}

/* Bell-shaped, with this standard deviation. */
static inline void fill_random(uint64_t *state, float *out, size_t count, float deviation) {
    for (size_t i = 0; i < count; i++) {
        out[i] = 0;
        for (int term = 0; term < 3; term++)
            out[i] += random_between(state, -deviation, deviation);
    }
}

static inline void fill(float *out, size_t count, float value) {
    for (size_t i = 0; i < count; i++)
        out[i] = value;
}

static inline void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}

static inline void store_as(ead_type type, void *cells, size_t index, float value) {
    if (type == EAD_F32)
        ((float *)cells)[index] = value;
    else
        ((uint16_t *)cells)[index] = type == EAD_F16 ? ead_float_to_f16(value) : ead_float_to_bf16(value);
}

static inline ead_head_options options_for(size_t n_logits, size_t vocab) {
    ead_head_options options = ead_head_defaults();
    options.n_logits = n_logits;
    options.vocab = vocab;
    options.threads = 1;
    return options;
}

static inline void allow(uint32_t *allowed, size_t id) {
    allowed[id / 32] |= 1u << id % 32;
}

/* ---- Random rows ---- */

enum { SAMPLE_BIAS = 24, SAMPLE_IDS = 48, SAMPLE_VOCAB = 20000 };

/* A row with all that it points to, so it must not move. */
typedef struct {
    ead_head_row row;
    ead_rule rule;
    ead_bias bias[SAMPLE_BIAS];
    int32_t ids[SAMPLE_IDS];
    uint32_t allowed[SAMPLE_VOCAB / 32];
    ead_top top[EAD_MAX_TOP];
} sample;

static inline void random_rule(uint64_t *r, sample *s, size_t vocab) {
    ead_rule *rule = &s->rule;
    *rule = ead_rule_defaults();
    rule->seed = random_word(r);
    rule->seed = rule->seed << 32 | random_word(r);
    rule->processed_logprobs = one_in(r, 2);
    if (!one_in(r, 4))
        rule->temperature = one_in(r, 4) ? 0 : random_between(r, 0.2, 2);
    if (one_in(r, 3))
        rule->top_k = 1 + (uint32_t)random_below(r, one_in(r, 2) ? 12 : vocab + 2);
    if (one_in(r, 2))
        rule->top_p = random_between(r, 0, 1);
    if (one_in(r, 3))
        rule->min_p = powf(10, random_between(r, -4, 0));
    if (one_in(r, 3))
        rule->repetition_penalty = random_between(r, 0.5, 2);
    if (one_in(r, 3))
        rule->presence_penalty = random_between(r, -2, 2);
    if (one_in(r, 3))
        rule->frequency_penalty = random_between(r, -2, 2);
    rule->bias = s->bias;
    const size_t gap = one_in(r, 2) ? 4 : vocab / 8 + 1, most = one_in(r, 2) ? SAMPLE_BIAS : 0;
    for (size_t id = random_below(r, gap); id < vocab && rule->n_bias < most; id += 1 + random_below(r, gap))
        s->bias[rule->n_bias++] = (ead_bias){(int32_t)id, one_in(r, 4) ? EAD_BAN : random_between(r, -6, 9)};
}

/* Half of SAMPLE_IDS stay free for drafts. Low ids recur, so that penalties meet each other and the bias. */
static inline void random_sample(uint64_t *r, sample *s, size_t vocab) {
    static const ead_want wants[] = {EAD_WANT_TOKEN, EAD_WANT_LOGPROB, EAD_WANT_LOGPROB, EAD_WANT_SCORE};
    memset(s, 0, sizeof *s);
    random_rule(r, s, vocab);
    ead_head_row *row = &s->row;
    *row = (ead_head_row){.want = wants[random_below(r, 4)], .rule = &s->rule, .ids = s->ids, .top = s->top};
    row->choice = (uint32_t)random_below(r, 4);
    row->target = (int32_t)random_below(r, vocab);
    row->n_top = row->want == EAD_WANT_TOKEN ? 0 : random_below(r, EAD_MAX_TOP + 1);
    row->n_ids = random_below(r, SAMPLE_IDS / 2);
    row->n_prompt = random_below(r, row->n_ids + 1);
    for (size_t i = 0; i < row->n_ids; i++)
        s->ids[i] = (int32_t)random_below(r, one_in(r, 2) ? 8 : vocab + 2);
    if (one_in(r, 3)) {
        row->allowed = s->allowed;
        for (size_t count = one_in(r, 2) ? random_below(r, 6) : vocab; count > 0; count--)
            allow(s->allowed, random_below(r, ead_round_up(vocab, 32)));
    }
}

#endif
