/* The head against the float64 reference, over seeded random rules. */
#include "head_reference.h"
#include "head_support.h"

typedef struct {
    const ead_head_options *options;
    const sample *s;
    ref_row *r;
    int32_t id;
    float logprob;
} outcome;

static bool is_close(float got, double want, double slack) {
    return got == want || fabs(got - want) <= slack + 2e-6 + 0x1p-22 * fabs(want);
}

/* Returns what differs, or NULL. */
static const char *compare_logprobs(const outcome *o) {
    const ead_head_row *row = &o->s->row;
    const ref_token *t = row->rule->processed_logprobs ? o->r->kept : o->r->raw;
    const size_t n = row->rule->processed_logprobs ? o->r->n_kept : o->r->n_raw;
    const double total = ref_total(t, n), offset = t[0].value + log(total);
    double slack = 0;
    ref_token chosen = {o->id, -INFINITY, 0};
    for (size_t i = 0; i < n; i++) {
        slack += t[i].slack * exp(t[i].value - offset);
        chosen = t[i].id == o->id ? t[i] : chosen;
    }
    if (chosen.value == -INFINITY ? o->logprob != -INFINITY
                                  : !is_close(o->logprob, chosen.value - offset, slack + chosen.slack))
        return "the logprob";
    for (size_t rank = 0, i = 0; rank < row->n_top; rank++, i++) {
        while (i < n && (size_t)t[i].id >= o->options->vocab)
            i++;
        const ead_top got = row->top[rank];
        o->r->near_tie |= i + 1 < n && ref_near(t[i], t[i + 1]);
        if (i >= n ? got.id != EAD_ID_NONE || got.logprob != 0
                   : got.id != t[i].id || !is_close(got.logprob, t[i].value - offset, slack + t[i].slack))
            return "the top list";
    }
    return NULL;
}

static const char *compare(const outcome *o) {
    const ead_head_row *row = &o->s->row;
    int32_t id = row->want == EAD_WANT_SCORE ? row->target : ref_draw(o->r, row);
    if (row->want != EAD_WANT_TOKEN && !(row->rule->processed_logprobs ? o->r->n_kept : o->r->n_raw))
        id = EAD_ID_NO_TOKEN;
    if (id != o->id)
        return "the id";
    if (id < 0 || row->want == EAD_WANT_TOKEN)
        return o->logprob == 0 ? NULL : "a logprob that should be 0";
    return compare_logprobs(o);
}

/* From flat to peaked; some rows have few distinct values, and some have minus infinities. */
static void random_logits(uint64_t *r, float *logits, size_t n) {
    fill_random(r, logits, n, powf(2, random_between(r, -2, 2.5)));
    const bool coarse = one_in(r, 4), holes = one_in(r, 8);
    const float shift = one_in(r, 2) ? 0 : random_between(r, -8, 8);
    for (size_t i = 0; i < n; i++)
        logits[i] = holes && one_in(r, 2) ? -INFINITY : shift + (coarse ? rintf(logits[i]) : logits[i]);
}

static void agrees_over_random_rules(void **state) {
    (void)state;
    static const struct {
        size_t n_logits, vocab, rows;
        float scale, cap;
    } shapes[] = {{1, 1, 300, 1, 0},
                  {7, 7, 4000, 1, 0},
                  {40, 33, 4000, 0.5f, 0},
                  {256, 256, 2000, 1, 0},
                  {257, 257, 2000, 1, 30},
                  {800, 500, 2000, 1, 0},
                  {1030, 1025, 1000, 1.5f, 50},
                  {SAMPLE_VOCAB, 19990, 80, 1, 0}};
    static float logits[SAMPLE_VOCAB];
    static ref_token raw[SAMPLE_VOCAB], kept[SAMPLE_VOCAB];
    size_t rows = 0, near_ties = 0, excused = 0, no_token = 0;
    for (size_t i = 0; i < EAD_COUNT(shapes); i++) {
        ead_head_options options = options_for(shapes[i].n_logits, shapes[i].vocab);
        options.scale = shapes[i].scale;
        options.cap = shapes[i].cap;
        ead_head *head = make_head(options);
        uint64_t random = i;
        for (size_t n = 0; n < shapes[i].rows / (SANITIZED ? 10 : 1); n++, rows++) {
            sample s;
            random_sample(&random, &s, options.vocab);
            random_logits(&random, logits, options.n_logits);
            ref_row r = {.raw = raw, .kept = kept};
            outcome o = {&options, &s, &r, 0, 0};
            o.id = pick(head, logits, s.row, &o.logprob);
            ref_rank(&r, &options, logits, &s.row);
            const char *difference = compare(&o);
            if (difference && !r.near_tie)
                fail_msg("shape %zu, row %zu: %s differs; got %d, %g", i, n, difference, o.id, o.logprob);
            near_ties += r.near_tie;
            excused += difference != NULL;
            no_token += o.id == EAD_ID_NO_TOKEN;
        }
        ead_head_free(head);
    }
    print_message("%zu rows, %zu with no token; %zu near-ties, of which %zu differ\n", rows, no_token,
                  near_ties, excused);
    assert_true(near_ties * 50 < rows);
    assert_true(excused * 500 < rows);
    assert_in_range(no_token, 1, rows / 10);
}

/* The acceptance test and the residual draw use the streams that the manual gives them. */
static void rejection_sampling_agrees(void **state) {
    (void)state;
    enum { VOCAB = 300, ROWS = SANITIZED ? 300 : 3000 };
    const ead_head_options options = options_for(VOCAB, VOCAB);
    ead_head *head = make_head(options);
    uint64_t random = 11;
    size_t accepted = 0, rejected = 0;
    for (size_t n = 0; n < ROWS; n++) {
        sample s;
        float logits[VOCAB], q[VOCAB];
        double p[VOCAB];
        ref_token raw[VOCAB], kept[VOCAB];
        ref_row r = {.raw = raw, .kept = kept};
        random_sample(&random, &s, VOCAB);
        fill_random(&random, logits, VOCAB, 2);
        ref_rank(&r, &options, logits, &s.row);
        if (!r.n_kept || r.near_tie || ref_is_greedy(&s.rule))
            continue;
        ref_probabilities(&r, p, VOCAB);
        const int32_t draft = one_in(&random, 8) ? VOCAB : kept[random_below(&random, r.n_kept)].id;
        for (size_t id = 0; id < VOCAB; id++)
            q[id] = (float)(0.5 * p[id] + 0.25 / VOCAB + ((int32_t)id == draft ? 0.25 : 0));
        s.ids[s.row.n_ids] = draft;
        s.row.want = EAD_WANT_LOGPROB;
        s.row.draft_probs = q;
        const ead_head_row rows[] = {
            s.row, {.want = EAD_WANT_TOKEN, .ids = s.ids, .n_ids = s.row.n_ids + 1, .drafted = true}};
        int32_t ids[2];
        float logprobs[2];
        from_logits(head, logits, 0, rows, 2, ids, logprobs);
        assert_in_range(ids[0], 0, VOCAB - 1);
        if (draft < VOCAB && ref_uniform(ref_roll(ref_key(&s.row), 1), 0) < p[draft] / q[draft]) {
            assert_true(ids[0] == draft && ids[1] >= 0);
            accepted++;
        } else {
            assert_true(p[ids[0]] > q[ids[0]] && ids[1] == EAD_ID_NONE);
            rejected++;
        }
        const char *difference = compare_logprobs(&(outcome){&options, &s, &r, ids[0], logprobs[0]});
        if (difference && !r.near_tie)
            fail_msg("row %zu: %s differs", n, difference);
    }
    ead_head_free(head);
    assert_true(accepted > ROWS / 10 && rejected > ROWS / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_over_random_rules),
                                       cmocka_unit_test(rejection_sampling_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
