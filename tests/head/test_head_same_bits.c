/* A row's result is that of the row alone, from F32 logits, on one scalar thread: bit for bit, however it is
 * given, whatever its neighbours, and whether or not it is a draft. */
#include <fenv.h>

#include "head_support.h"
#include "kernels/panel.h"
#include "support/block_scales.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

typedef struct {
    int32_t id;
    float logprob;
    ead_top top[EAD_MAX_TOP];
} result;

static result result_of(const ead_head_row *row, int32_t id, float logprob) {
    result r = {id, logprob, {{0}}};
    for (size_t i = 0; row->want != EAD_WANT_NOTHING && i < row->n_top; i++)
        r.top[i] = row->top[i];
    return r;
}

static result alone(ead_head *plain, const float *logits, ead_head_row row) {
    float logprob;
    const int32_t id = pick(plain, logits, row, &logprob);
    return result_of(&row, id, logprob);
}

/* ---- A batch of random rows, with hidden states and the logits that they give ---- */

#define LISTED(NAME, ...) EAD_##NAME,
static const ead_type all_types[] = {EAD_FILE_TYPES(LISTED)}, float_types[] = {EAD_FLOAT_TYPES(LISTED)};

typedef struct {
    ead_head_options options;
    ead_head *plain;
    uint64_t random;
    size_t n_rows, stride;
    void *weights;
    float *hidden, *logits; /* [n_rows][stride] and [n_rows][n_logits] */
    sample *samples;
    ead_head_row *rows;
    result *expected;
} batch;

static void random_blocks(uint64_t *r, uint8_t *out, ead_type type, size_t count, float size) {
    const ead_type_info *info = ead_type_lookup(type);
    for (size_t b = 0; b < count / info->block_values; b++, out += info->block_bytes) {
        for (size_t i = 0; i < info->block_bytes; i++)
            out[i] = (uint8_t)random_word(r);
        const float d = random_between(r, -size, size);
        put_scales(out, type, d, random_between(r, -size, size));
    }
}

/* The root mean square of random blocks' weights, for scales of up to 1. */
static float spread_of(uint64_t *r, ead_type type) {
    enum { COLS = 4096 };
    uint8_t *row = zeroed(1, ead_type_bytes(type, COLS));
    const ead_matrix matrix = {type, 1, COLS, zeroed(1, ead_panel_bytes(type, COLS))};
    random_blocks(r, row, type, COLS, 1);
    ead_panel_pack_from(matrix.panels, &matrix, row, 0);
    float values[COLS], squares = 0;
    ead_matrix_row(values, &matrix, 0);
    for (size_t i = 0; i < COLS; i++)
        squares += values[i] * values[i];
    free(matrix.panels);
    free(row);
    return sqrtf(squares / COLS);
}

static void *random_weights(uint64_t *r, ead_type type, size_t rows, size_t cols) {
    const float size = 4 / sqrtf((float)cols);
    uint8_t *weights = zeroed(rows, ead_type_bytes(type, cols));
    for (size_t i = 0; ead_type_is_float(type) && i < rows * cols; i++)
        store_as(type, weights, i, random_between(r, -size, size));
    if (!ead_type_is_float(type))
        random_blocks(r, weights, type, rows * cols, size / sqrtf(3) / spread_of(r, type));
    return weights;
}

static void find_expected(batch *b) {
    for (size_t i = 0; i < b->n_rows; i++)
        b->expected[i] = alone(b->plain, b->logits + i * b->options.n_logits, b->rows[i]);
}

/* A few hidden rows hold a NaN, and the gaps between rows are full of them. */
static batch make_batch(ead_type type, ead_head_options options, size_t hidden, size_t n_rows) {
    batch b = {.options = options, .random = type + n_rows, .n_rows = n_rows, .stride = hidden + 3};
    b.options.weights = b.weights = random_weights(&b.random, type, options.n_logits, hidden);
    b.options.type = type;
    b.options.hidden = hidden;
    b.options.isa = EAD_ISA_SCALAR;
    b.plain = make_head(b.options);
    b.hidden = zeroed(n_rows * b.stride, sizeof *b.hidden);
    b.logits = zeroed(n_rows * options.n_logits, sizeof *b.logits);
    b.samples = zeroed(n_rows, sizeof *b.samples);
    b.rows = zeroed(n_rows, sizeof *b.rows);
    b.expected = zeroed(n_rows, sizeof *b.expected);

    ead_head_options uncapped = b.options;
    uncapped.scale = 1;
    uncapped.cap = 0;
    ead_head *projector = make_head(uncapped);
    fill(b.hidden, n_rows * b.stride, NAN);
    for (size_t i = 0; i < n_rows; i++) {
        fill_random(&b.random, b.hidden + i * b.stride, hidden - (i % 23 == 5), 1);
        const ead_head_row all = {.want = EAD_WANT_LOGITS, .logits = b.logits + i * options.n_logits};
        int32_t id;
        from_hidden(projector, b.hidden + i * b.stride, 0, &all, 1, &id, NULL);
        assert_int_equal(id, EAD_ID_NONE);
        random_sample(&b.random, &b.samples[i], options.vocab);
        b.rows[i] = i % 11 == 7 ? (ead_head_row){0} : b.samples[i].row;
    }
    ead_head_free(projector);
    find_expected(&b);
    return b;
}

static void free_batch(batch *b) {
    ead_head_free(b->plain);
    void *owned[] = {b->weights, b->hidden, b->logits, b->samples, b->rows, b->expected};
    for (size_t i = 0; i < EAD_COUNT(owned); i++)
        free(owned[i]);
}

/* Runs rows from `first` on in one call: from `logits`, or from the hidden states if that is NULL. */
static void check_call(const batch *b, ead_head *head, size_t first, const void *logits, ead_type type,
                       size_t stride) {
    const size_t n = b->n_rows - first;
    const ead_head_row *rows = b->rows + first;
    int32_t *ids = zeroed(n, sizeof *ids);
    float *logprobs = zeroed(n, sizeof *logprobs);
    fill(logprobs, n, 7);
    for (size_t i = first; i < b->n_rows; i++)
        memset(b->samples[i].top, 0x55, sizeof b->samples[i].top);
    if (logits)
        assert_int_equal(ead_head_from_logits(head,
                                              (const char *)logits + ead_type_bytes(type, first * stride),
                                              type, stride, rows, n, ids, logprobs, NULL),
                         EAD_OK);
    else
        from_hidden(head, b->hidden + first * b->stride, b->stride, rows, n, ids, logprobs);
    for (size_t i = 0; i < n; i++) {
        const result got = result_of(&rows[i], ids[i], logprobs[i]), *want = &b->expected[first + i];
        if (got.id != want->id)
            fail_msg("weights of type %d, row %zu: want %d, got %d", b->options.type, first + i, want->id,
                     got.id);
        assert_memory_equal(&got, want, sizeof got);
    }
    free(ids);
    free(logprobs);
}

/* Both ways in, with each instruction set that this machine has, and with different neighbours each time. */
static void check_every_way(const batch *b) {
    for (ead_isa isa = EAD_ISA_SCALAR; isa <= EAD_ISA_I8MM; isa++) {
        for (size_t threads = isa == EAD_ISA_SCALAR ? 3 : 1; threads <= 3; threads++) {
            ead_head_options options = b->options;
            options.isa = isa;
            options.threads = threads;
            ead_head *head;
            const ead_status status = ead_head_create(&options, &head, NULL);
            if (status == EAD_ERR_UNSUPPORTED && isa != EAD_ISA_SCALAR)
                break;
            assert_int_equal(status, EAD_OK);
            check_call(b, head, threads - 1, NULL, EAD_F32, 0);
            check_call(b, head, 3 - threads, b->logits, EAD_F32, options.n_logits);
            ead_head_free(head);
        }
    }
}

static void each_weight_type(void **state) {
    (void)state;
    for (size_t i = 0; i < EAD_COUNT(all_types); i++) {
        batch b = make_batch(all_types[i], options_for(300, 270), ead_type_is_float(all_types[i]) ? 70 : 256,
                             SANITIZED ? 8 : 30);
        check_every_way(&b);
        assert_true(b.expected[5].id < 0); /* the row with a NaN */
        free_batch(&b);
    }
}

static void logits_are_the_product(void **state) {
    (void)state;
    enum { LOGITS = 277, HIDDEN = 300, ROWS = 4 };
    for (size_t k = 0; k < EAD_COUNT(float_types); k++) {
        batch b = make_batch(float_types[k], options_for(LOGITS, 260), HIDDEN, ROWS);
        for (size_t cell = 0; cell < ROWS * LOGITS; cell++) {
            float weights[HIDDEN];
            ead_widen(weights, float_types[k],
                      (char *)b.weights + ead_type_bytes(float_types[k], cell % LOGITS * HIDDEN), HIDDEN);
            double sum = 0;
            for (size_t i = 0; i < HIDDEN; i++)
                sum += (double)weights[i] * b.hidden[cell / LOGITS * b.stride + i];
            assert_true(fabs(b.logits[cell] - sum) < 2e-5);
        }
        free_batch(&b);
    }
}

/* More rows than a group holds; then more that keep their values than there is room for. */
static void more_rows_than_scratch(void **state) {
    (void)state;
    ead_head_options options = options_for(SANITIZED ? 300 : 600, SANITIZED ? 290 : 590);
    options.scale = 1.25f;
    options.cap = 9;
    batch b = make_batch(EAD_Q8_0, options, 32, 300);
    check_every_way(&b);
    for (size_t i = 0; i < b.n_rows; i++) {
        b.samples[i].rule = ead_rule_defaults();
        b.samples[i].rule.seed = i;
    }
    find_expected(&b);
    check_every_way(&b);
    for (size_t i = 0; i < b.n_rows; i++)
        b.samples[i].rule.top_p = 0.7f;
    find_expected(&b);
    check_every_way(&b);
    free_batch(&b);
}

/* Each row's history may name every token, so a group's room for edits runs out first. Neighbours share one
 * array of ids, across groups too, and their lengths go up and down. */
static void more_edits_than_scratch(void **state) {
    (void)state;
    enum { VOCAB = 100, IDS = 3 * VOCAB, NEIGHBOURS = 45 };
    batch b = make_batch(EAD_Q8_0, options_for(VOCAB, VOCAB), 32, 150);
    int32_t ids[2][IDS];
    for (size_t i = 0; i < 2 * IDS; i++)
        ids[i / IDS][i % IDS] = (int32_t)random_below(&b.random, VOCAB);
    for (size_t i = 0; i < b.n_rows; i++) {
        b.samples[i].rule.repetition_penalty = 1.5f;
        b.samples[i].rule.frequency_penalty = 0.3f;
        b.rows[i].ids = ids[i / NEIGHBOURS % 2];
        b.rows[i].n_ids = VOCAB + random_below(&b.random, IDS - VOCAB);
    }
    find_expected(&b);
    check_every_way(&b);
    free_batch(&b);
}

/* Wide enough that given logits are shared among threads too. */
static void a_wide_vocabulary(void **state) {
    (void)state;
    batch b = make_batch(EAD_Q8_0, options_for(SAMPLE_VOCAB, SAMPLE_VOCAB - 300), 32, SANITIZED ? 6 : 40);
    check_every_way(&b);
    free_batch(&b);
}

/* Rounding to 16 bits also makes ties common. The rows start at odd addresses. */
static void given_logits_of_each_type(void **state) {
    (void)state;
    enum { LOGITS = 531, STRIDE = LOGITS + 6, ROWS = 60 };
    batch b = make_batch(EAD_Q8_0, options_for(LOGITS, 520), 32, ROWS);
    ead_head *head = make_head(options_for(LOGITS, 520));
    for (size_t k = 0; k < EAD_COUNT(float_types); k++) {
        const ead_type type = float_types[k];
        const size_t size = ead_type_bytes(type, ROWS * STRIDE);
        char *cells = memset(zeroed(size + 1, 1), 0xFF, size);
        for (size_t i = 0; i < ROWS * LOGITS; i++) {
            const size_t at = i / LOGITS * STRIDE + i % LOGITS;
            store_as(type, cells, at, b.logits[i]);
            ead_widen(&b.logits[i], type, cells + ead_type_bytes(type, at), 1);
        }
        find_expected(&b);
        check_call(&b, head, 0, memmove(cells + 1, cells, size), type, STRIDE);
        free(cells);
    }
    ead_head_free(head);
    free_batch(&b);
}

/* ---- Drafts ---- */

/* Turns the batch into sequences of up to K + 1 rows. Each is decoded one row at a time; then one draft may
 * be spoilt, and everything from there on is expected to be empty. */
static void make_chains(batch *b, size_t k, bool padded) {
    const int32_t vocab = (int32_t)b->options.vocab, spoilt[] = {-1, INT32_MIN, INT32_MAX, vocab};
    for (size_t first = 0, width; first < b->n_rows; first += width) {
        const size_t length = ead_min(b->n_rows - first, 1 + random_below(&b->random, k + 1));
        const size_t wrong = 1 + random_below(&b->random, 2 * k);
        width = padded ? k + 1 : length;
        sample *s = &b->samples[first];
        random_sample(&b->random, s, b->options.vocab);
        s->rule.frequency_penalty = -1.5f; /* so that each row depends on the drafts before it */
        bool reached = true;
        for (size_t i = 0, at = first; i < width; i++, at++) {
            ead_head_row *row = &b->rows[at];
            *row = i < length ? s->row : (ead_head_row){.drafted = true};
            row->top = b->samples[at].top;
            row->n_ids += i;
            b->expected[at] = (result){.id = EAD_ID_NONE};
            for (size_t t = 0; t < row->n_top; t++)
                b->expected[at].top[t].id = EAD_ID_NONE;
            if (i > 0 && i < length) {
                const int32_t drawn = b->expected[at - 1].id;
                const size_t kind = random_below(&b->random, 8);
                s->ids[row->n_ids - 1] = i != wrong ? drawn : kind < 4 ? spoilt[kind] : (drawn + 1) % vocab;
                reached &= i != wrong && drawn >= 0;
            }
            if (reached && i < length)
                b->expected[at] = alone(b->plain, b->logits + at * b->options.n_logits, *row);
            row->drafted = i > 0;
        }
    }
}

static void chains_of_drafts(void **state) {
    (void)state;
    enum { K = 4, ROWS = (SANITIZED ? 40 : 120) * (K + 1) };
    batch b = make_batch(EAD_Q8_0, options_for(300, 290), 32, ROWS);
    for (int padded = 0; padded <= 1; padded++) {
        make_chains(&b, K, padded);
        size_t accepted = 0, rejected = 0;
        for (size_t i = 0; i < ROWS; i++) {
            accepted += b.rows[i].drafted && b.expected[i].id >= 0;
            rejected += b.rows[i].want != EAD_WANT_NOTHING && b.expected[i].id == EAD_ID_NONE;
        }
        assert_true(accepted > ROWS / 8 && rejected > ROWS / 20);
        for (size_t threads = 1; threads <= 3; threads++) {
            ead_head_options options = b.options;
            options.threads = threads;
            options.isa = EAD_ISA_AUTO;
            ead_head *head = make_head(options);
            check_call(&b, head, 0, NULL, EAD_F32, 0);
            check_call(&b, head, 0, b.logits, EAD_F32, options.n_logits);
            ead_head_free(head);
        }
    }
    free_batch(&b);
}

/* ---- The host's float modes ---- */

/* The control bits that C cannot name. Setting them flushes denormals, as inputs and as results. */
static uint64_t swap_controls(uint64_t controls) {
    uint64_t before = controls;
#if defined(__x86_64__)
    before = _mm_getcsr() & ~0x3Fu;
    _mm_setcsr((unsigned)controls);
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(controls));
#endif
    return before;
}

#if defined(__x86_64__)
enum { FLUSH = 0x8040 };
#else
enum { FLUSH = 1 << 24 };
#endif

static void hostile_float_modes(void **state) {
    (void)state;
    enum { LOGITS = 300, ROWS = 40 };
    static const int roundings[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    static const ead_bias bias[] = {{0, 0x1p-30f}, {1, -0x1p-30f}, {2, 0x1p-140f}};
    batch b = make_batch(EAD_F32, options_for(LOGITS, LOGITS), 32, ROWS);
    ead_rule greedy = ead_rule_defaults();
    greedy.temperature = 0;
    greedy.bias = bias;
    greedy.n_bias = EAD_COUNT(bias);
    const ead_head_row row = {.want = EAD_WANT_TOKEN, .rule = &greedy};
    for (size_t i = 0; i < EAD_COUNT(roundings); i++) {
        float denormal[LOGITS] = {-1, -1, [280] = 0x1p-139f}, cells[LOGITS] = {1, 1};
        ead_head_options options = b.options;
        options.isa = EAD_ISA_AUTO;
        options.threads = 1 + i;

        fesetround(roundings[i]);
        const uint64_t hostile = swap_controls(0) | FLUSH;
        swap_controls(hostile);
        ead_head *head = make_head(options); /* its threads inherit the modes */
        check_call(&b, head, 0, NULL, EAD_F32, 0);
        check_call(&b, head, 0, b.logits, EAD_F32, LOGITS);
        const int32_t id = pick(head, denormal, row, NULL);
        const ead_status adjusted = ead_head_adjust(head, cells, EAD_F32, 0, &row, 1, NULL);
        const ead_head_row invalid = {.want = EAD_WANT_LOGITS};
        const ead_status refused =
            ead_head_from_logits(head, cells, EAD_F32, 0, &invalid, 1, &(int32_t){0}, NULL, NULL);
        const int rounding = fegetround();
        const uint64_t after = swap_controls(hostile & ~(uint64_t)FLUSH);
        fesetround(FE_TONEAREST);

        ead_head_free(head);
        assert_int_equal(rounding, roundings[i]);
        assert_int_equal(after, hostile);
        assert_int_equal(id, 280);
        assert_true(adjusted == EAD_OK && refused == EAD_ERR_ARG);
        assert_true(cells[0] == 1 && cells[1] == 1 && cells[2] == 0x1p-140f);
    }
    free_batch(&b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_weight_type),       cmocka_unit_test(logits_are_the_product),
        cmocka_unit_test(more_rows_than_scratch), cmocka_unit_test(more_edits_than_scratch),
        cmocka_unit_test(a_wide_vocabulary),      cmocka_unit_test(given_logits_of_each_type),
        cmocka_unit_test(chains_of_drafts),       cmocka_unit_test(hostile_float_modes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
