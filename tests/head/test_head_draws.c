/* Chi-square tests of the head's draws. Every seed is fixed, so each run counts the same tokens.
 * With the argument "full", each makes a million draws. */
#include "head_reference.h"
#include "head_support.h"

enum { BATCH = 500, SMALL = 8, PAIRS = SMALL * SMALL, WIDE = 300 };

static size_t n_draws = SANITIZED ? 20000 : 100000, tail_draws = SANITIZED ? 2 * BATCH : 5000;

/* The statistic as a standard normal deviate (Wilson and Hilferty). Thin cells are pooled. */
static double deviate(const size_t *counts, const double *p, size_t cells) {
    double draws = 0, sum = 0, freedom = -1, seen = 0, expected = 0, left = 1;
    for (size_t i = 0; i < cells; i++)
        draws += (double)counts[i];
    for (size_t i = 0; i < cells; i++) {
        if (p[i] == 0 && counts[i])
            return INFINITY;
        seen += (double)counts[i];
        expected += draws * p[i];
        left -= p[i];
        if (i + 1 == cells || (expected >= 10 && draws * left >= 10)) {
            sum += (seen - expected) * (seen - expected) / expected;
            freedom++;
            seen = expected = 0;
        }
    }
    assert_true(freedom >= 3);
    return (cbrt(sum / freedom) - 1 + 2 / (9 * freedom)) / sqrt(2 / (9 * freedom));
}

static const double limit = 4; /* a sound sampler exceeds it, on either side, once in 16,000 tests */

/* The counts must fit p, and must not fit p with every other cell raised: by 5% at a million draws. */
static void assert_fits(const char *name, const size_t *counts, const double *p, size_t cells, size_t draws) {
    double *wrong = zeroed(cells, sizeof *wrong), total = 0;
    size_t counted = 0;
    for (size_t i = 0, live = 0; i<cells; live += p[i++]> 0) {
        total += wrong[i] = p[i] * (live % 2 ? 1 : 1 + 50 / sqrt((double)draws));
        counted += counts[i];
    }
    for (size_t i = 0; i < cells; i++)
        wrong[i] /= total;
    const double right_z = deviate(counts, p, cells), wrong_z = deviate(counts, wrong, cells);
    free(wrong);
    print_message("%s: %zu draws, z = %.2f; against a wrong expectation, %.1f\n", name, counted, right_z,
                  wrong_z);
    assert_int_equal(counted, draws);
    assert_true(fabs(right_z) < limit);
    assert_true(wrong_z > limit);
}

static void expect(double *p, const float *logits, size_t vocab, ead_head_row row) {
    const ead_head_options options = options_for(vocab, vocab);
    ref_row r = {.raw = zeroed(vocab, sizeof *r.raw), .kept = zeroed(vocab, sizeof *r.kept)};
    ref_rank(&r, &options, logits, &row);
    assert_false(r.near_tie);
    ref_probabilities(&r, p, vocab);
    free(r.raw);
    free(r.kept);
}

/* ---- One draw at a time ---- */

typedef enum { SEEDS, HIGH_SEEDS, CHOICES, LAST_IDS, POSITIONS, NOTHING } axis;

/* Draws `count` tokens whose keys are neighbours along an axis. The caller frees them. */
static int32_t *draw_along(axis along, const float *logits, size_t vocab, ead_head_row row, size_t count) {
    static const int32_t zeros[BATCH];
    ead_head *head = make_head(options_for(vocab, vocab));
    int32_t *ids = zeroed(count, sizeof *ids), last[BATCH];
    static ead_rule rules[BATCH];
    static ead_head_row rows[BATCH];
    for (size_t first = 0; first < count; first += BATCH) {
        for (size_t i = 0, n = first; i < BATCH; i++, n++) {
            rules[i] = *row.rule;
            rows[i] = row;
            rows[i].want = EAD_WANT_TOKEN;
            rows[i].rule = &rules[i];
            rules[i].seed += along == SEEDS ? n : along == HIGH_SEEDS ? n << 32 : 0;
            rows[i].choice = (uint32_t)(along == CHOICES ? n : along == POSITIONS ? first : 0);
            last[i] = (int32_t)n;
            if (along == LAST_IDS || along == POSITIONS) {
                rows[i].ids = along == LAST_IDS ? &last[i] : zeros;
                rows[i].n_ids = along == LAST_IDS ? 1 : i;
            }
        }
        from_logits(head, logits, 0, rows, BATCH, ids + first, NULL);
    }
    ead_head_free(head);
    for (size_t i = 0; i < count; i++)
        assert_in_range(ids[i], 0, vocab - 1);
    return ids;
}

static void check_rule(const char *name, ead_head_row row) {
    float logits[WIDE];
    double p[WIDE];
    size_t counts[WIDE] = {0};
    fill_random(&(uint64_t){1}, logits, WIDE, 1.2f);
    expect(p, logits, WIDE, row);
    int32_t *ids = draw_along(SEEDS, logits, WIDE, row, n_draws);
    for (size_t i = 0; i < n_draws; i++)
        counts[ids[i]]++;
    free(ids);
    assert_fits(name, counts, p, WIDE, n_draws);
}

static void plain_draws(void **state) {
    (void)state;
    const ead_rule rule = ead_rule_defaults();
    check_rule("plain", (ead_head_row){.rule = &rule});
}

/* Without top-k the head draws first and filters only if it must, so that is a path of its own. */
static void filtered_draws(void **state) {
    (void)state;
    ead_rule rule = ead_rule_defaults();
    rule.seed = 1u << 21;
    rule.temperature = 0.8f;
    rule.top_p = 0.85f;
    check_rule("top-p", (ead_head_row){.rule = &rule});
    rule.seed = 2u << 21;
    rule.top_k = 30;
    rule.top_p = 0.9f;
    rule.min_p = 0.15f;
    check_rule("top-k, top-p and min-p", (ead_head_row){.rule = &rule});
}

static void biased_draws(void **state) {
    (void)state;
    static const ead_bias bias[] = {{0, 3}, {5, EAD_BAN}, {7, -2}, {255, 2.5f}, {256, EAD_BAN}, {299, 3}};
    static const int32_t ids[] = {3, 7, 0, 0, 299, 12};
    uint32_t allowed[WIDE / 32 + 1];
    memset(allowed, 0xEF, sizeof allowed);
    ead_rule rule = ead_rule_defaults();
    rule.seed = 3u << 21;
    rule.bias = bias;
    rule.n_bias = EAD_COUNT(bias);
    rule.repetition_penalty = 1.3f;
    rule.presence_penalty = 0.4f;
    rule.frequency_penalty = 0.3f;
    check_rule("biased",
               (ead_head_row){.rule = &rule, .ids = ids, .n_ids = 6, .n_prompt = 2, .allowed = allowed});
}

/* Each token of the tail wins only with noise near its upper end, where a coarse uniform would show. */
static void flat_tail(void **state) {
    (void)state;
    enum { PEAKS = 4, TAIL = 150000, BINS = 100 };
    const size_t draws = tail_draws;
    float *logits = zeroed(PEAKS + TAIL, sizeof *logits);
    double p[2][PEAKS + BINS], total = TAIL;
    size_t counts[2][PEAKS + BINS] = {0};
    for (size_t i = 0; i < PEAKS; i++)
        total += exp((double)(logits[i] = 11 - 0.5f * (float)i));
    for (size_t i = 0; i < PEAKS + BINS; i++)
        p[0][i] = p[1][i] = (i < PEAKS ? exp((double)logits[i]) : (double)TAIL / BINS) / total;
    const ead_rule rule = ead_rule_defaults();
    int32_t *ids = draw_along(SEEDS, logits, PEAKS + TAIL, (ead_head_row){.rule = &rule}, draws);
    for (size_t i = 0; i < draws; i++) {
        const int32_t at = ids[i] - PEAKS;
        counts[0][at < 0 ? ids[i] : PEAKS + at / (TAIL / BINS)]++;
        counts[1][at < 0 ? ids[i] : PEAKS + at % BINS]++;
    }
    free(ids);
    free(logits);
    if (draws < 20000) { /* too few to tell a wrong expectation in every other bin */
        assert_true(fabs(deviate(counts[0], p[0], PEAKS + BINS)) < limit);
        return;
    }
    assert_fits("flat tail, by range", counts[0], p[0], PEAKS + BINS, draws);
    assert_fits("flat tail, by remainder", counts[1], p[1], PEAKS + BINS, draws);
}

/* ---- Pairs ---- */

static const float small_logits[SMALL] = {0.5f, 0, 1, -0.5f, 0.25f, -1, 0.75f, -0.25f};

/* The joint counts of two neighbours fit the product of their distributions. */
static void neighbours_are_independent(void **state) {
    (void)state;
    static const char *const names[] = {"seeds", "seeds 2^32 apart", "choices", "last ids", "positions"};
    const ead_rule rule = ead_rule_defaults();
    const ead_head_row row = {.rule = &rule};
    double p[SMALL], joint[PAIRS];
    expect(p, small_logits, SMALL, row);
    for (size_t i = 0; i < PAIRS; i++)
        joint[i] = p[i / SMALL] * p[i % SMALL];
    for (axis along = SEEDS; along <= NOTHING; along++) {
        const size_t pairs = along == NOTHING ? BATCH : n_draws;
        size_t counts[PAIRS] = {0};
        int32_t *ids = draw_along(along, small_logits, SMALL, row, 2 * pairs);
        for (size_t i = 0; i < pairs; i++)
            counts[ids[2 * i] * SMALL + ids[2 * i + 1]]++;
        free(ids);
        if (along == NOTHING)
            assert_true(deviate(counts, joint, PAIRS) > limit);
        else
            assert_fits(names[along], counts, joint, PAIRS, pairs);
    }
}

/* A model whose logits depend on the last token. The drafter's are a poor guess at the target's. */
typedef struct {
    ead_head *head;
    ead_rule rule;
    float target[SMALL][SMALL], drafter[SMALL][SMALL], q[SMALL][SMALL];
    double p[SMALL][SMALL];
} chain_model;

static void make_chain_model(chain_model *m) {
    const ead_rule plain = ead_rule_defaults();
    m->head = make_head(options_for(SMALL, SMALL));
    m->rule = plain;
    m->rule.temperature = 0.9f;
    m->rule.min_p = 0.1f;
    uint64_t r = 5;
    for (size_t last = 0; last < SMALL; last++) {
        double q[SMALL];
        fill_random(&r, m->target[last], SMALL, 0.8f);
        fill_random(&r, m->drafter[last], SMALL, 0.8f);
        expect(m->p[last], m->target[last], SMALL, (ead_head_row){.rule = &m->rule});
        expect(q, m->drafter[last], SMALL, (ead_head_row){.rule = &m->rule});
        for (size_t id = 0; id < SMALL; id++)
            m->q[last][id] = (float)q[id];
    }
}

/* One round with a draft of one, which the head draws under the same seed. Returns the new length. */
static size_t speculate(chain_model *m, bool rejection, int32_t *ids, size_t n) {
    ead_head_row rows[2] = {{.want = EAD_WANT_TOKEN, .rule = &m->rule, .ids = ids, .n_ids = n}};
    ids[n] = pick(m->head, m->drafter[ids[n - 1]], rows[0], NULL);
    rows[1] = rows[0];
    rows[1].n_ids++;
    rows[1].drafted = true;
    rows[0].draft_probs = rejection ? m->q[ids[n - 1]] : NULL;
    float logits[2 * SMALL];
    memcpy(logits, m->target[ids[n - 1]], sizeof *m->target);
    memcpy(logits + SMALL, m->target[ids[n]], sizeof *m->target);
    int32_t out[2];
    from_logits(m->head, logits, SMALL, rows, 2, out, NULL);
    const size_t count = ead_accepted_count(out, 2);
    assert_true(count > 0);
    memcpy(ids + n, out, count * sizeof *out);
    return n + count;
}

/* A reply's first two tokens have the target's joint distribution. Returns the share of first drafts
 * accepted, less the most that any verifier can accept. */
static double check_verifier(const char *name, bool rejection) {
    chain_model m;
    make_chain_model(&m);
    size_t counts[PAIRS] = {0}, accepted = 0;
    for (m.rule.seed = 0; m.rule.seed < n_draws; m.rule.seed++) {
        int32_t ids[4] = {0};
        if (speculate(&m, rejection, ids, 1) == 3)
            accepted++;
        else
            speculate(&m, rejection, ids, 2);
        counts[ids[1] * SMALL + ids[2]]++;
    }
    ead_head_free(m.head);
    double joint[PAIRS], overlap = 0;
    for (size_t i = 0; i < PAIRS; i++)
        joint[i] = m.p[0][i / SMALL] * m.p[i / SMALL][i % SMALL];
    for (size_t id = 0; id < SMALL; id++)
        overlap += fmin(m.p[0][id], m.q[0][id]);
    assert_fits(name, counts, joint, PAIRS, n_draws);
    assert_true(overlap < 0.9);
    assert_true((double)accepted / (double)n_draws >=
                overlap / (2 - overlap) - 0.01); /* what shared noise ensures */
    return (double)accepted / (double)n_draws - overlap;
}

static void prefix_verifier(void **state) {
    (void)state;
    assert_true(check_verifier("prefix verifier", false) < limit * 0.5 / sqrt((double)n_draws));
}

static void rejection_sampler(void **state) {
    (void)state;
    assert_true(fabs(check_verifier("rejection sampler", true)) < limit * 0.5 / sqrt((double)n_draws));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_draws),
        cmocka_unit_test(filtered_draws),
        cmocka_unit_test(biased_draws),
        cmocka_unit_test(flat_tail),
        cmocka_unit_test(neighbours_are_independent),
        cmocka_unit_test(prefix_verifier),
        cmocka_unit_test(rejection_sampler),
    };
    if (argc > 1 && strcmp(argv[1], "full") == 0)
        n_draws = tail_draws = 1000000;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
