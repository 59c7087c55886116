/* The screened head against the plain one, on weights and inputs made to break its bounds. */
#include "head/head_support.h"
#include "head/state.h"

enum { ROWS = 1100, VOCAB = 1061, MOST_COLS = 256 };

typedef enum { PLAIN, COMMON_MEAN, OUTLIERS, TIES, NEAR_TIES, SPARSE, MINUTE, FLAVOURS } flavour;

/* With a common mean, and in near-ties, rounding decides the winner. */
static void make_weights(uint64_t *r, float *w, size_t cols, flavour f) {
    fill_random(r, w, ROWS * cols, f == MINUTE ? 0x1p-70f : 0.3f);
    for (size_t i = cols; i < ROWS * cols; i++) {
        const float earlier = w[i % (3 * cols)];
        if (f == COMMON_MEAN)
            w[i] = 0.001f * w[i] + 300 * w[i % cols];
        if (f == OUTLIERS)
            w[i] *= (i % cols == 5 ? 200.0f : 1) * (one_in(r, 5000) ? 100.0f : 1);
        if (f == TIES || f == NEAR_TIES)
            w[i] = f == TIES ? earlier : earlier * random_between(r, 1, 1.0000005);
        if (f == SPARSE && (i / cols % 3 == 0 || !one_in(r, 40)))
            w[i] = 0;
    }
}

static void *store_weights(uint64_t *r, const float *w, ead_type type, size_t cols) {
    uint8_t *bytes = zeroed(ROWS, ead_type_bytes(type, cols));
    ead_kernels k;
    assert_int_equal(ead_kernels_init(&k, EAD_ISA_AUTO, NULL), EAD_OK);
    if (type == EAD_Q8_0)
        k.quantise(bytes, type, w, ROWS * cols);
    for (size_t i = 0; ead_type_is_float(type) && i < ROWS * cols; i++)
        store_as(type, bytes, i, w[i]);
    for (size_t i = 0; type == EAD_Q6_K && i < ead_type_bytes(type, ROWS * cols); i++)
        bytes[i] = i % 210 == 209 ? 0x08 : (uint8_t)random_word(r); /* a finite scale */
    return bytes;
}

typedef struct {
    ead_head *plain, *screened;
} pair;

static pair make_pair(const void *weights, ead_type type, size_t cols, ead_screen mode, size_t threads) {
    ead_head_options options = options_for(ROWS, VOCAB);
    options.weights = weights;
    options.type = type;
    options.hidden = cols;
    options.screen = EAD_SCREEN_OFF;
    ead_head *plain = make_head(options);
    options.screen = mode;
    options.threads = threads;
    return (pair){plain, make_head(options)};
}

static void free_pair(pair p) {
    ead_head_free(p.plain);
    ead_head_free(p.screened);
}

static bool agree(pair p, const float *hidden, const ead_head_row *rows, size_t n) {
    int32_t want[EAD_SCREEN_ROWS], got[EAD_SCREEN_ROWS];
    from_hidden(p.plain, hidden, MOST_COLS, rows, n, want, NULL);
    from_hidden(p.screened, hidden, MOST_COLS, rows, n, got, NULL);
    return memcmp(want, got, n * sizeof *got) == 0;
}

static void compare_random_groups(uint64_t *r, pair p, size_t groups) {
    static sample samples[EAD_SCREEN_ROWS];
    static float hidden[EAD_SCREEN_ROWS][MOST_COLS];
    size_t total = 0;
    for (size_t group = 0; group < groups; group++) {
        ead_head_row rows[EAD_SCREEN_ROWS];
        const size_t n = 1 + random_below(r, group % 4 ? 3 : EAD_SCREEN_ROWS);
        for (size_t j = 0; j < n; j++) {
            ead_rule *rule = &samples[j].rule;
            random_sample(r, &samples[j], VOCAB);
            rule->top_k %= EAD_SCREEN_TOP_K + 1;
            rule->top_p = rule->top_k ? rule->top_p : 1;
            rows[j] = samples[j].row;
            rows[j].want = EAD_WANT_TOKEN;
            rows[j].n_top = 0;
            fill_random(r, hidden[j], MOST_COLS, (float[]){1, 1, 1, 0, 1e-30f, 1e6f}[random_below(r, 6)]);
            hidden[j][random_below(r, 16)] *= one_in(r, 3) ? 500 : 1;
        }
        if (!agree(p, hidden[0], rows, n))
            fail_msg("%s, with the generator at %llx", ead_types[p.plain->weights.type].name,
                     (unsigned long long)*r);
        total += n;
    }
    assert_in_range(p.screened->screen.rows_screened, total * 3 / 4, total);
}

/* A greedy row with no rule leaves its first bounds as its keys. A draw would hide most that are too low. */
static void check_every_bound(uint64_t *r, pair p) {
    const ead_screen_state *s = &p.screened->screen;
    ead_rule greedy = ead_rule_defaults();
    greedy.temperature = 0;
    float x[MOST_COLS], logits[ROWS];
    int32_t id;
    fill_random(r, x, MOST_COLS, 1);
    const uint64_t before = s->rows_screened;
    from_hidden(p.plain, x, 0, &(ead_head_row){.want = EAD_WANT_LOGITS, .logits = logits}, 1, &id, NULL);
    from_hidden(p.screened, x, 0, &(ead_head_row){.want = EAD_WANT_TOKEN, .rule = &greedy}, 1, &id, NULL);
    assert_int_equal(s->rows_screened, before + 1);
    for (size_t i = 0; i < VOCAB; i++) {
        const ead_screen_row *row = &s->rows[0];
        const float fine =
            ead_sketch_refine(&s->sketch, &p.screened->kernels, &row->probe, i, row->estimates[i]);
        if (!(row->keys[i] >= logits[i] && fine >= logits[i]))
            fail_msg("logit %zu is %a, but its bounds are %a and %a", i, logits[i], row->keys[i], fine);
    }
}

static void every_rule_draws_the_same(void **state) {
    (void)state;
    static const ead_type types[] = {EAD_F32, EAD_F16, EAD_BF16, EAD_Q8_0, EAD_Q6_K};
    static float w[ROWS * MOST_COLS];
    uint64_t r = 1;
    for (size_t i = 0; i < EAD_COUNT(types) * FLAVOURS; i++) {
        const ead_type type = types[i / FLAVOURS];
        const size_t cols = type == EAD_Q6_K ? 256 : type == EAD_Q8_0 ? 96 : i % 2 ? 77 : 128;
        make_weights(&r, w, cols, (flavour)(i % FLAVOURS));
        void *weights = store_weights(&r, w, type, cols);
        const pair p = make_pair(weights, type, cols, EAD_SCREEN_ON, 1 + i % 3);
        compare_random_groups(&r, p, SANITIZED ? 8 : 120);
        for (size_t round = 0; round < 4; round++)
            check_every_bound(&r, p);
        free_pair(p);
        free(weights);
    }
}

/* The input that lies along what a row's high bits miss, which makes its first bound tight. */
static void aim_at(const ead_sketch *s, size_t row, float *x) {
    for (size_t c = 0, n = s->width / 8; c < s->width; c++)
        x[c] = (float)(ead_sketch_low_row(s, row)[c % n] >> 4 * (c / n) & 15) - 7.5f;
    ead_hadamard(x, s->width);
    for (size_t c = 0; c < s->width; c++)
        x[c] *= s->scales[c] / 200;
}

/* Each row in turn wins by a hair over a rival, from an estimate that is as low as it can be. */
static size_t count_lost_winners(pair p) {
    size_t lost = 0;
    for (size_t winner = 1; winner < VOCAB; winner += 7) {
        float x[MOST_COLS], logits[ROWS];
        int32_t id;
        aim_at(&p.screened->screen.sketch, winner, x);
        from_hidden(p.plain, x, 0, &(ead_head_row){.want = EAD_WANT_LOGITS, .logits = logits}, 1, &id, NULL);
        uint32_t allowed[ROWS / 32 + 1] = {1};
        allow(allowed, winner);
        ead_rule rule = ead_rule_defaults();
        rule.temperature = 0;
        rule.bias = &(ead_bias){0, logits[winner] - logits[0] - 1e-4f};
        rule.n_bias = 1;
        const ead_head_row row = {.want = EAD_WANT_TOKEN, .rule = &rule, .allowed = allowed};
        from_hidden(p.plain, x, 0, &row, 1, &id, NULL);
        assert_int_equal(id, winner);
        lost += !agree(p, x, &row, 1);
    }
    return lost;
}

static void tight_bounds_hold_and_shrunken_ones_fail(void **state) {
    (void)state;
    static float w[ROWS * MOST_COLS];
    uint64_t r = 2;
    make_weights(&r, w, MOST_COLS, PLAIN);
    const pair p = make_pair(w, EAD_F32, MOST_COLS, EAD_SCREEN_ON, 1);
    compare_random_groups(&r, p, 1);
    assert_int_equal(count_lost_winners(p), 0);
    for (size_t row = 0; row < VOCAB; row++)
        p.screened->screen.sketch.notes[row / EAD_SKETCH_TILE].error[row % EAD_SKETCH_TILE] *= 0.9f;
    assert_true(count_lost_winners(p) > VOCAB / 7 / 2);
    free_pair(p);
}

static void what_is_not_finite_takes_the_plain_path(void **state) {
    (void)state;
    static float w[ROWS * MOST_COLS], x[MOST_COLS];
    const float faults[] = {NAN, INFINITY, -INFINITY, 3e38f};
    uint64_t r = 3;
    for (size_t i = 0; i < 3 * EAD_COUNT(faults); i++) {
        make_weights(&r, w, MOST_COLS, PLAIN);
        fill_random(&r, x, MOST_COLS, 5);
        *(float *[]){&x[9], &w[9], &w[ROWS / 2 * MOST_COLS + 9]}[i % 3] = faults[i / 3];
        const pair p = make_pair(w, EAD_F32, MOST_COLS, EAD_SCREEN_ON, 1);
        assert_true(agree(p, x, &(ead_head_row){.want = EAD_WANT_TOKEN}, 1));
        assert_int_equal(p.screened->screen.rows_screened, 0);
        free_pair(p);
    }
}

static void new_weights_get_a_new_sketch(void **state) {
    (void)state;
    static float w[ROWS * MOST_COLS];
    uint64_t r = 4;
    pair pairs[2];
    for (size_t i = 0; i < 2; i++) {
        make_weights(&r, w, MOST_COLS, PLAIN);
        pairs[i] = make_pair(w, EAD_F32, MOST_COLS, EAD_SCREEN_ON, 1);
    }
    compare_random_groups(&r, pairs[0], 4);
    ead_head_use_weights(pairs[0].screened, &pairs[1].plain->weights);
    pairs[0].screened->screen.rows_screened = 0;
    compare_random_groups(&r, (pair){pairs[1].plain, pairs[0].screened}, 8);
    free_pair(pairs[0]);
    free_pair(pairs[1]);
}

/* Returns the rows that were screened in so many calls. */
static uint64_t draw_often(ead_head *head, const float *x, size_t calls) {
    const uint64_t before = head->screen.rows_screened;
    ead_rule greedy = ead_rule_defaults();
    greedy.temperature = 0;
    for (int32_t id; calls > 0; calls--)
        from_hidden(head, x, 0, &(ead_head_row){.want = EAD_WANT_TOKEN, .rule = &greedy}, 1, &id, NULL);
    return head->screen.rows_screened - before;
}

static void by_default_it_waits_and_backs_off(void **state) {
    (void)state;
    static float w[ROWS * MOST_COLS], flat[MOST_COLS];
    uint64_t r = 5;
    make_weights(&r, w, MOST_COLS, PLAIN);
    pair p = make_pair(w, EAD_F32, MOST_COLS, EAD_SCREEN_AUTO, 1);
    assert_int_equal(draw_often(p.screened, w, 200), 0); /* so small a head is left alone */
    free_pair(p);

    p = make_pair(w, EAD_F32, MOST_COLS, EAD_SCREEN_ON, 1);
    p.screened->screen.mode = EAD_SCREEN_AUTO;
    ead_screen_forget(p.screened);
    assert_int_equal(draw_often(p.screened, w, 100), 0);
    assert_int_equal(p.screened->screen.state, EAD_UNBUILT);
    assert_in_range(draw_often(p.screened, w, 200), 100, 200);
    assert_in_range(draw_often(p.screened, flat, 200), 1, 20);
    assert_in_range(draw_often(p.screened, w, 400), 100, 400);
    free_pair(p);

    p = make_pair(w, EAD_Q8_0, MOST_COLS, EAD_SCREEN_ON, 1);
    p.screened->screen.mode = EAD_SCREEN_AUTO;
    ead_screen_forget(p.screened);
    assert_int_equal(draw_often(p.screened, w, 300), 0); /* and so is an 8-bit one */
    free_pair(p);
}

/* The other panels lie on pages that fault. */
static void a_narrow_mask_reads_only_its_panels(void **state) {
    (void)state;
    static float w[ROWS * MOST_COLS], x[MOST_COLS];
    uint64_t r = 6;
    make_weights(&r, w, MOST_COLS, PLAIN);
    const pair p = make_pair(w, EAD_F32, MOST_COLS, EAD_SCREEN_OFF, 1);
    const size_t panel = ead_panel_bytes(EAD_F32, MOST_COLS), size = ead_matrix_bytes(&p.plain->weights);
    ead_matrix guarded = p.plain->weights;
    guarded.panels = (uint8_t *)closed_pages(size);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), at = 20 * panel;
    open_pages(guarded.panels + at / page * page, ead_round_up(panel, page));
    memcpy(guarded.panels + at, p.plain->weights.panels + at, panel);
    ead_head_use_weights(p.screened, &guarded);
    uint32_t allowed[ROWS / 32 + 1] = {[10] = 0x0F0F};
    fill_random(&r, x, MOST_COLS, 1);
    assert_true(agree(p, x, &(ead_head_row){.want = EAD_WANT_TOKEN, .allowed = allowed}, 1));
    munmap(guarded.panels, size);
    free_pair(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_draws_the_same),
        cmocka_unit_test(tight_bounds_hold_and_shrunken_ones_fail),
        cmocka_unit_test(what_is_not_finite_takes_the_plain_path),
        cmocka_unit_test(new_weights_get_a_new_sketch),
        cmocka_unit_test(by_default_it_waits_and_backs_off),
        cmocka_unit_test(a_narrow_mask_reads_only_its_panels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
