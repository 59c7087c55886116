/* The head's edges, each with an answer that can be worked out on paper. */
#include <float.h>

#include "head_support.h"

enum { LOGITS = 700, VOCAB = 600, WORDS = (VOCAB + 31) / 32 };

/* Each test starts from zero logits, a neutral rule and a row that wants a token. */
static ead_head *head;
static float logits[LOGITS];
static ead_rule rule;
static ead_head_row row;
static ead_top top[EAD_MAX_TOP];

static int set_up(void **state) {
    (void)state;
    head = make_head(options_for(LOGITS, VOCAB));
    fill(logits, LOGITS, 0);
    rule = ead_rule_defaults();
    row = (ead_head_row){.want = EAD_WANT_TOKEN, .rule = &rule, .top = top};
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    ead_head_free(head);
    return 0;
}

#define TEST(name) static void name(void **state __attribute__((unused)))

static int32_t token(void) {
    return pick(head, logits, row, NULL);
}

static void set_bias(const ead_bias *bias, size_t count) {
    rule.bias = bias;
    rule.n_bias = count;
}

/* The filters keep exactly the ids below `count`, and draws agree whether or not they give logprobs. */
static void assert_keeps_first(int32_t count) {
    ead_rule processed = rule;
    processed.processed_logprobs = true;
    ead_head_row scored = {.want = EAD_WANT_SCORE, .rule = &processed};
    for (; scored.target < VOCAB; scored.target++) {
        float logprob;
        assert_int_equal(pick(head, logits, scored, &logprob), scored.target);
        if ((logprob > -INFINITY) != (scored.target < count))
            fail_msg("the first %d should be kept, but %d has logprob %g", count, scored.target, logprob);
    }
    scored.want = EAD_WANT_LOGPROB;
    for (row.choice = 0; row.choice < 100; scored.choice = ++row.choice) {
        assert_in_range(token(), 0, count - 1);
        assert_int_equal(token(), pick(head, logits, scored, NULL));
    }
}

/* ---- Rules ---- */

TEST(ties_go_to_the_lowest_id) {
    logits[599] = logits[300] = logits[301] = logits[40] = 2;
    for (size_t threads = 1; threads <= 3; threads++) {
        ead_head_options options = options_for(LOGITS, VOCAB);
        options.threads = threads;
        options.weights = logits;
        options.hidden = 1;
        ead_head *fused = make_head(options);
        for (rule.seed = 0; rule.seed < 30; rule.seed++) {
            rule.temperature = rule.seed % 3 ? 1 : 0;
            rule.top_k = rule.seed % 3 == 1;
            rule.top_p = rule.seed % 3 == 2 ? 0 : 1;
            int32_t id;
            from_hidden(fused, &(float){1}, 0, &row, 1, &id, NULL);
            assert_int_equal(id, 40);
        }
        ead_head_free(fused);
    }
    fill(logits, LOGITS, -1);
    logits[9] = -0.0f;
    logits[400] = 0;
    assert_int_equal(token(), 9);
    rule.temperature = 0;
    assert_int_equal(token(), 9);
}

TEST(seeds_repeat_and_differ) {
    rule.seed = 1;
    const int32_t first = token();
    rule.seed = 2;
    assert_int_not_equal(token(), first);
    rule.seed = 1;
    assert_int_equal(token(), first);
    rule.seed = 0;
    assert_int_equal(pick(head, logits, (ead_head_row){.want = EAD_WANT_TOKEN}, NULL), token());
}

TEST(a_ban_beats_any_logit) {
    const float values[] = {5, 1e30f, INFINITY, NAN};
    ead_bias bias = {256, EAD_BAN};
    set_bias(&bias, 1);
    rule.temperature = 0;
    logits[500] = 1;
    for (size_t i = 0; i < EAD_COUNT(values); i++) {
        logits[256] = values[i];
        assert_int_equal(token(), 500);
    }
    logits[256] = 102;
    bias.value = nextafterf(EAD_BAN, 0);
    assert_int_equal(token(), 256);
    bias = (ead_bias){599, 100};
    logits[256] = 99;
    assert_int_equal(token(), 599);
}

TEST(padding_is_counted_but_never_drawn) {
    fill(logits + VOCAB, LOGITS - VOCAB, 30);
    row.want = EAD_WANT_LOGPROB;
    row.n_top = 2;
    float logprob = 0;
    for (; rule.seed < 100; rule.seed++)
        assert_in_range(pick(head, logits, row, &logprob), 0, VOCAB - 1);
    assert_true(fabs(logprob + 30 + log(LOGITS - VOCAB)) < 1e-5);
    assert_true(top[0].id == 0 && top[1].id == 1);
    rule.processed_logprobs = true;
    logits[VOCAB] = NAN;
    assert_in_range(pick(head, logits, row, &logprob), 0, VOCAB - 1);
    assert_true(fabs(logprob + log(VOCAB)) < 1e-5);
}

TEST(a_fault_stays_in_its_row) {
    static float given[6][LOGITS];
    static const uint32_t nothing[WORDS];
    given[1][599] = NAN;
    given[2][0] = INFINITY;
    fill(given[3], LOGITS, -INFINITY);
    for (int way = 0; way < 8; way++) {
        rule.temperature = (float)(way & 1);
        rule.top_p = way & 2 ? 0.5f : 1;
        rule.processed_logprobs = way & 4;
        row.want = EAD_WANT_LOGPROB;
        row.n_top = 1;
        ead_top tops[6];
        ead_head_row rows[6];
        for (size_t i = 0; i < 6; i++) {
            rows[i] = row;
            rows[i].top = &tops[i];
        }
        rows[4].allowed = nothing;
        int32_t ids[6];
        float logprobs[6];
        from_logits(head, *given, LOGITS, rows, 6, ids, logprobs);
        const int32_t good = token();
        const int32_t want[] = {good, EAD_ID_NOT_FINITE, EAD_ID_NOT_FINITE, EAD_ID_NO_TOKEN, EAD_ID_NO_TOKEN,
                                good};
        assert_true(good >= 0);
        assert_memory_equal(ids, want, sizeof want);
        for (size_t i = 1; i < 5; i++)
            assert_true(logprobs[i] == 0 && tops[i].id == EAD_ID_NONE && tops[i].logprob == 0);
    }
    ead_error err;
    assert_int_equal(ead_id_status(EAD_ID_NOT_FINITE, &err), EAD_ERR_NUMERIC);
    assert_non_null(strstr(err.message, "NaN"));
    assert_int_equal(ead_id_status(EAD_ID_NO_TOKEN, NULL), EAD_ERR_NO_TOKEN);
    assert_int_equal(ead_id_status(EAD_ID_NONE, NULL), EAD_OK);
}

TEST(a_narrow_mask) {
    uint32_t allowed[WORDS] = {0};
    fill(logits, LOGITS, NAN);
    allow(allowed, VOCAB); /* the last word's spare bits mean nothing */
    row.allowed = allowed;
    assert_int_equal(token(), EAD_ID_NO_TOKEN);
    allow(allowed, 271);
    logits[271] = -80;
    row.want = EAD_WANT_LOGPROB;
    row.n_top = 2;
    assert_int_equal(token(), EAD_ID_NOT_FINITE); /* raw logprobs depend on every logit */
    rule.processed_logprobs = true;
    assert_int_equal(token(), 271);
    assert_true(top[0].id == 271 && top[0].logprob == 0 && top[1].id == EAD_ID_NONE);
    set_bias(&(ead_bias){271, EAD_BAN}, 1);
    assert_int_equal(token(), EAD_ID_NO_TOKEN);
}

TEST(filters_cut_ties_by_id) {
    const uint32_t ks[] = {1, 2, 3, 255, 256, 257, VOCAB - 1, VOCAB, VOCAB + 1, UINT32_MAX};
    for (size_t i = 0; i < EAD_COUNT(ks); i++) {
        rule.top_k = ks[i];
        assert_keeps_first((int32_t)ead_min(ks[i], VOCAB));
    }
    rule.top_k = 0;
    rule.top_p = 0.5f; /* reached exactly */
    assert_keeps_first(VOCAB / 2);
    rule.top_p = nextafterf(0.5f, 1);
    assert_keeps_first(VOCAB / 2 + 1);
    rule.top_p = nextafterf(1, 0);
    assert_keeps_first(VOCAB);
    rule.top_k = 40;
    rule.top_p = 0.25f;
    assert_keeps_first(10);
    rule.top_p = 0;
    assert_keeps_first(1);
}

TEST(filters_on_a_slope) {
    for (size_t id = 0; id < LOGITS; id++)
        logits[id] = id < 2 ? 0 : -(float)id;
    rule.min_p = 1;
    assert_keeps_first(2);
    rule.min_p = expf(-4.5f);
    assert_keeps_first(5);
    rule.temperature = 2; /* comes before the filters */
    rule.min_p = expf(-4.25f);
    assert_keeps_first(9);
    rule.min_p = 0;
    rule.top_k = 400; /* tokens whose probability underflows still have ranks */
    assert_keeps_first(400);
    fill(logits + 3, LOGITS - 3, -INFINITY);
    assert_keeps_first(3);
}

/* The first tile's best tokens lead it, but the later tiles fill the nucleus without them. */
TEST(top_p_weighs_every_tile) {
    for (size_t id = 0; id < 256; id++)
        logits[id] = -0.001f * (float)(id + 1);
    rule.top_p = 0.5f;
    for (; rule.seed < 200; rule.seed++)
        assert_in_range(token(), 256, VOCAB - 1);
}

TEST(extreme_logits) {
    fill(logits, LOGITS, -FLT_MAX);
    rule.top_p = 0.5f;
    rule.min_p = 0.5f;
    assert_keeps_first(VOCAB / 2);
    logits[0] = FLT_MAX;
    assert_keeps_first(1);
    rule.temperature = 0.5f;
    assert_int_equal(token(), EAD_ID_NOT_FINITE);
}

TEST(the_soft_cap_comes_first) {
    ead_head_options options = options_for(LOGITS, VOCAB);
    options.scale = 2;
    options.cap = 3;
    ead_head *capped = make_head(options);
    logits[1] = 1e30f;
    logits[LOGITS - 1] = -0.5f;
    set_bias(&(ead_bias){8, 3.5f}, 1);
    rule.temperature = 0;
    assert_int_equal(pick(capped, logits, row, NULL), 8);
    float out[LOGITS];
    row.want = EAD_WANT_LOGITS;
    row.logits = out;
    assert_int_equal(pick(capped, logits, row, NULL), EAD_ID_NONE);
    assert_true(out[1] == 3 && out[8] == 0 && fabs(out[LOGITS - 1] + 3 * tanh(1.0 / 3)) < 1e-6);
    ead_head_free(capped);
}

/* ---- In place ---- */

TEST(adjusting_rounds_once) {
    enum { STRIDE = LOGITS + 1 };
    static const ead_type types[] = {EAD_F32, EAD_F16, EAD_BF16};
    static const int32_t ids[] = {4, 5, 1, 2, 2, 5, -1, VOCAB};
    /* At 256 a BF16 steps by 2 upwards, so either part of token 1's amount alone would be rounded away. */
    static const ead_bias bias[] = {{0, EAD_BAN}, {1, 0.75f}, {3, -2}};
    static const float before[] = {NAN, 256, 8, 1, -3, 6, NAN, -0.0f, 9};
    static const float after[] = {-INFINITY, 129.5f, 5, -1, -6, 3.75f, NAN, -0.0f, -INFINITY};
    uint32_t allowed[WORDS];
    memset(allowed, 0xFF, sizeof allowed);
    allowed[0] &= ~(1u << 8);
    set_bias(bias, EAD_COUNT(bias));
    rule.presence_penalty = -0.5f;
    rule.frequency_penalty = -0.25f;
    row = (ead_head_row){EAD_WANT_TOKEN, &rule, .ids = ids, .n_ids = 8, .n_prompt = 2, .allowed = allowed};
    const ead_head_row rows[] = {{0}, row};
    for (size_t t = 0; t < EAD_COUNT(types); t++) {
        float got[2 * STRIDE] = {0}, want[2 * STRIDE] = {0};
        for (size_t i = 0; i < EAD_COUNT(before); i++) {
            store_as(types[t], got, STRIDE + i, before[i]);
            store_as(types[t], want, STRIDE + i, after[i]);
        }
        for (size_t id = VOCAB; id < LOGITS; id++)
            store_as(types[t], want, STRIDE + id, -INFINITY);
        rule.repetition_penalty = 2;
        assert_int_equal(ead_head_adjust(head, got, types[t], STRIDE, rows, 2, NULL), EAD_OK);
        assert_memory_equal(got, want, sizeof got);
    }
    uint16_t halves[LOGITS] = {[1] = 0x4380}; /* 256 */
    rule.repetition_penalty = 1;
    assert_int_equal(ead_head_adjust(head, halves, EAD_BF16, 0, &row, 1, NULL), EAD_OK);
    assert_int_equal(halves[1], 0x4381); /* 258 */
}

TEST(adjusting_then_drawing_is_drawing) {
    uint64_t r = 3;
    for (int n = 0; n < 300; n++) {
        sample s;
        random_sample(&r, &s, VOCAB);
        fill_random(&r, logits, LOGITS, 2);
        s.row.want = EAD_WANT_LOGPROB;
        s.rule.processed_logprobs = true;
        float want, got;
        const int32_t id = pick(head, logits, s.row, &want);
        assert_int_equal(ead_head_adjust(head, logits, EAD_F32, 0, &s.row, 1, NULL), EAD_OK);
        s.rule.n_bias = 0;
        s.rule.repetition_penalty = 1;
        s.rule.presence_penalty = s.rule.frequency_penalty = 0;
        s.row.allowed = NULL;
        assert_int_equal(pick(head, logits, s.row, &got), id);
        assert_memory_equal(&got, &want, sizeof got);
    }
}

/* ---- Drafts ---- */

TEST(prefixes_of_given_ids) {
    static const int32_t draft[] = {1, 2, 3, 1, 9, 3, 9, 2, 3, 1, -1, -1, 1, -2, 3, 0, 0, 9};
    static const int32_t target[] = {1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, -1, 1, -2, 3, 0, 0, 0};
    static const int32_t bonus[] = {4, 5, 6, 7, 8, 9};
    static const int32_t want[] = {1, 2, 3,  4,  1, 2,  -1, -1, 1, -1, -1, -1,
                                   1, 2, -1, -1, 1, -2, -1, -1, 0, 0,  0,  -1};
    static const size_t counts[] = {4, 2, 1, 2, 1, 3};
    int32_t out[EAD_COUNT(want)];
    ead_verify_prefix(draft, target, bonus, 6, 3, out);
    assert_memory_equal(out, want, sizeof want);
    for (size_t i = 0; i < 6; i++)
        assert_int_equal(ead_accepted_count(out + 4 * i, 4), counts[i]);
    ead_verify_prefix(NULL, NULL, bonus, 6, 0, out);
    assert_memory_equal(out, bonus, sizeof bonus);
    assert_int_equal(ead_accepted_count((const int32_t[]){3, INT32_MIN, 5}, 3), 1);
    assert_int_equal(ead_accepted_count(NULL, 0), 0);
}

TEST(a_bias_reaches_every_draft) {
    static const int32_t ids[] = {7, 7, 7, 7, 7, 7, 7, 7};
    set_bias(&(ead_bias){7, 100}, 1);
    ead_head_row rows[8];
    for (size_t i = 0; i < 8; i++)
        rows[i] = (ead_head_row){EAD_WANT_TOKEN, &rule, .ids = ids, .n_ids = i, .drafted = i > 0};
    int32_t out[8];
    from_logits(head, logits, 0, rows, 8, out, NULL);
    assert_memory_equal(out, ids, sizeof ids);
}

TEST(odd_draft_probabilities) {
    float q[VOCAB];
    int32_t draft = 5, out[2];
    row.draft_probs = q;
    const ead_head_row rows[] = {row, {EAD_WANT_TOKEN, &rule, .ids = &draft, .n_ids = 1, .drafted = true}};
    for (; rule.seed < 50; rule.seed++) {
        fill(q, VOCAB, 1.0f / VOCAB); /* p itself */
        from_logits(head, logits, 0, rows, 2, out, NULL);
        assert_true(out[0] == draft && out[1] >= 0);
        fill(q, VOCAB, 1); /* leaves no residual */
        from_logits(head, logits, 0, rows, 2, out, NULL);
        assert_in_range(out[0], 0, VOCAB - 1);
    }
    const float invalid[] = {NAN, INFINITY, -1};
    for (size_t i = 0; i < EAD_COUNT(invalid); i++) {
        q[VOCAB - 1] = invalid[i];
        from_logits(head, logits, 0, rows, 2, out, NULL);
        assert_true(out[0] == EAD_ID_NOT_FINITE && out[1] == EAD_ID_NONE);
    }
    draft = -1; /* no draft, so an ordinary draw */
    from_logits(head, logits, 0, rows, 2, out, NULL);
    assert_true(out[0] == token() && out[0] >= 0 && out[1] == EAD_ID_NONE);
}

/* ---- What is never touched ---- */

/* Each row has a page, and only row 1's is open. Its input and its mask end where a closed page begins. */
TEST(unwanted_and_rejected_rows_are_not_touched) {
    enum { ROWS = 5, HIDDEN = 5 };
    static const float weights[LOGITS * HIDDEN] = {[33 * HIDDEN] = 1};
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), stride = page / sizeof(float);
    char *pages = closed_pages((ROWS + 2) * page), *masks = pages + ROWS * page;
    open_pages(pages + page, page);
    open_pages(masks, page);
    float *end = (float *)(pages + page);
    void *closed = pages;
    rule.temperature = 0;
    row.allowed = memset((uint32_t *)(masks + page) - WORDS, 0xFF, WORDS * sizeof(uint32_t));
    const int32_t wrong[] = {34, 33};
    ead_head_row rows[ROWS] = {
        {EAD_WANT_NOTHING, closed, 0, closed, 9, 0, closed, true, closed, -1, 99, closed, closed, closed,
         closed},
        row,
        {EAD_WANT_LOGITS, .ids = wrong, .n_ids = 1, .drafted = true, .logits = closed},
        {EAD_WANT_LOGPROB, .ids = wrong, .n_ids = 2, .drafted = true, .allowed = closed},
    };
    const int32_t want[ROWS] = {EAD_ID_NONE, 33, EAD_ID_NONE, EAD_ID_NONE, EAD_ID_NONE};
    const float zeros[ROWS] = {0};
    int32_t ids[ROWS];
    float logprobs[ROWS] = {1, 1, 1, 1, 1};

    (end + stride - LOGITS)[33] = 1;
    from_logits(head, end - LOGITS, stride, rows, ROWS, ids, logprobs);
    assert_memory_equal(ids, want, sizeof want);
    assert_memory_equal(logprobs, zeros, sizeof zeros);
    assert_int_equal(ead_head_adjust(head, end - LOGITS, EAD_F32, stride, rows, 2, NULL), EAD_OK);

    ead_head_options options = options_for(LOGITS, VOCAB);
    options.weights = weights;
    options.hidden = HIDDEN;
    ead_head *fused = make_head(options);
    fill(end + stride - HIDDEN, HIDDEN, 1);
    from_hidden(fused, end - HIDDEN, stride, rows, ROWS, ids, logprobs);
    assert_memory_equal(ids, want, sizeof want);
    ead_head_free(fused);
    munmap(pages, (ROWS + 2) * page);
}

/* ---- Refusals ---- */

static void assert_refusal(ead_status status, const ead_error *err, const char *words) {
    assert_int_equal(status, EAD_ERR_ARG);
    if (!strstr(err->message, words))
        fail_msg("'%s' does not say '%s'", err->message, words);
}

/* A good row comes first, and its logits fault if they are touched. */
static void assert_row_refused(ead_head_row bad, const char *words) {
    const size_t size = 2 * sizeof logits;
    char *closed = closed_pages(size);
    const ead_head_row rows[] = {{.want = EAD_WANT_TOKEN}, bad};
    int32_t ids[] = {77, 77};
    ead_error err;
    assert_refusal(ead_head_from_logits(head, closed, EAD_F32, LOGITS, rows, 2, ids, NULL, &err), &err,
                   words);
    assert_refusal(ead_head_adjust(head, closed, EAD_F32, LOGITS, rows, 2, &err), &err, "row 1: ");
    assert_true(ids[0] == 77 && ids[1] == 77);
    munmap(closed, size);
}

TEST(bad_rules_are_refused) {
    const struct {
        float *field, low, high;
        const char *name;
    } fields[] = {{&rule.temperature, 0, 1e6f, "temperature"},
                  {&rule.top_p, 0, 1, "top_p"},
                  {&rule.min_p, 0, 1, "min_p"},
                  {&rule.repetition_penalty, 0.01f, 100, "repetition_penalty"},
                  {&rule.presence_penalty, -100, 100, "presence_penalty"},
                  {&rule.frequency_penalty, -100, 100, "frequency_penalty"}};
    for (size_t i = 0; i < EAD_COUNT(fields); i++) {
        const float low = fields[i].low, high = fields[i].high;
        const float values[] = {NAN, nextafterf(low, -INFINITY), nextafterf(high, INFINITY), low, high};
        for (size_t v = 0; v < EAD_COUNT(values); v++) {
            *fields[i].field = values[v];
            if (v < 3)
                assert_row_refused(row, fields[i].name);
            else
                assert_true(token() >= 0);
        }
    }
    static const struct {
        ead_bias entries[2];
        const char *words;
    } biases[] = {{{{3, 1}, {3, 1}}, "twice"},
                  {{{4, 1}, {3, 1}}, "not sorted"},
                  {{{-1, 1}, {3, 1}}, "token -1"},
                  {{{3, 1}, {VOCAB, 1}}, "ends at 599"},
                  {{{3, 1}, {4, NAN}}, "-100 to 100"},
                  {{{3, 1}, {4, -INFINITY}}, "-100 to 100"},
                  {{{3, 100.01f}, {4, 1}}, "-100 to 100"}};
    for (size_t i = 0; i < EAD_COUNT(biases); i++) {
        set_bias(biases[i].entries, 2);
        assert_row_refused(row, biases[i].words);
    }
    set_bias(NULL, 1);
    assert_row_refused(row, "no entries");

    ead_bias unsorted[] = {{9, 1}, {0, 2}, {4, 3}};
    ead_bias_sort(NULL, 0);
    ead_bias_sort(unsorted, 3);
    set_bias(unsorted, 3);
    assert_int_equal(ead_rule_check(&rule, 10, NULL), EAD_OK);
    assert_true(unsorted[0].value == 2 && unsorted[2].value == 1);
}

TEST(bad_rows_are_refused) {
    const int32_t id = 0;
    assert_row_refused((ead_head_row){.want = (ead_want)(EAD_WANT_LOGITS + 1)}, "want is 5");
    assert_row_refused((ead_head_row){EAD_WANT_TOKEN, .n_ids = 1}, "n_ids");
    assert_row_refused((ead_head_row){EAD_WANT_TOKEN, .ids = &id, .n_ids = 1, .n_prompt = 2}, "n_prompt");
    assert_row_refused((ead_head_row){EAD_WANT_TOKEN, .drafted = true}, "drafted");
    assert_row_refused((ead_head_row){EAD_WANT_SCORE, .target = VOCAB}, "target is 600");
    assert_row_refused((ead_head_row){EAD_WANT_SCORE, .target = -1}, "target is -1");
    assert_row_refused((ead_head_row){EAD_WANT_LOGPROB, .n_top = 257, .top = top}, "n_top is 257");
    assert_row_refused((ead_head_row){EAD_WANT_LOGPROB, .n_top = 1}, "needs `top`");
    assert_row_refused((ead_head_row){EAD_WANT_TOKEN, .n_top = 1, .top = top}, "top list");
    assert_row_refused((ead_head_row){.want = EAD_WANT_LOGITS}, "needs `logits`");
}

TEST(bad_calls_are_refused) {
    ead_error e;
    int32_t id = 0;
    const ead_head_row two[] = {row, row}, first = {EAD_WANT_TOKEN, .ids = &id, .n_ids = 1, .drafted = true};
    assert_refusal(ead_head_from_logits(head, logits, EAD_F32, 0, &first, 1, &id, NULL, &e), &e, "drafted");
    assert_refusal(ead_head_from_logits(head, logits, EAD_Q8_0, 0, &row, 1, &id, NULL, &e), &e, "BF16");
    assert_refusal(ead_head_from_logits(head, logits, EAD_F32, VOCAB, &row, 1, &id, NULL, &e), &e, "stride");
    assert_refusal(ead_head_from_logits(head, NULL, EAD_F32, 0, &row, 1, &id, NULL, &e), &e, "logits is");
    assert_refusal(ead_head_from_logits(head, logits, EAD_F32, 0, NULL, 1, &id, NULL, &e), &e, "rows is");
    assert_refusal(ead_head_from_logits(head, logits, EAD_F32, 0, &row, 1, NULL, NULL, &e), &e, "ids is");
    assert_refusal(ead_head_from_hidden(head, logits, 0, &row, 1, &id, NULL, &e), &e, "no weights");
    assert_refusal(ead_head_adjust(head, logits, EAD_F32, 0, two, 2, &e), &e, "share");
    assert_int_equal(ead_head_from_logits(head, NULL, EAD_F32, 0, NULL, 0, NULL, NULL, NULL), EAD_OK);

    const struct {
        ead_head_options options;
        const char *words;
    } bad[] = {{{0, 0, .scale = 1}, "n_logits"},
               {{(1 << 22) + 1, 0, .scale = 1}, "n_logits"},
               {{4, 5, .scale = 1}, "vocab"},
               {{4, 4, .scale = 0}, "scale"},
               {{4, 4, .scale = 1, .cap = NAN}, "cap"},
               {{4, 4, .scale = 1, .weights = logits}, "hidden is 0"},
               {{4, 4, .scale = 1, .weights = logits, .type = EAD_Q4_K, .hidden = 32}, "multiple of 256"}};
    for (size_t i = 0; i < EAD_COUNT(bad); i++) {
        ead_head *made = head;
        assert_refusal(ead_head_create(&bad[i].options, &made, &e), &e, bad[i].words);
        assert_null(made);
    }
    ead_head_free(NULL);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(ties_go_to_the_lowest_id),
        CASE(seeds_repeat_and_differ),
        CASE(a_ban_beats_any_logit),
        CASE(padding_is_counted_but_never_drawn),
        CASE(a_fault_stays_in_its_row),
        CASE(a_narrow_mask),
        CASE(filters_cut_ties_by_id),
        CASE(filters_on_a_slope),
        CASE(top_p_weighs_every_tile),
        CASE(extreme_logits),
        CASE(the_soft_cap_comes_first),
        CASE(adjusting_rounds_once),
        CASE(adjusting_then_drawing_is_drawing),
        CASE(prefixes_of_given_ids),
        CASE(a_bias_reaches_every_draft),
        CASE(odd_draft_probabilities),
        CASE(unwanted_and_rejected_rows_are_not_touched),
        CASE(bad_rules_are_refused),
        CASE(bad_rows_are_refused),
        CASE(bad_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
