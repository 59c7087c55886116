/* Every vector kernel against the scalar one, bit for bit; and proof that the comparison can fail. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "kernels/math.h"
#include "support/kernel_inputs.h"

static ead_kernels scalar;

/* Names the first kernel that differed. */
typedef struct {
    inputs in;
    const ead_kernels *k;
    const char *culprit;
    char where[160];
} comparison;

static void expect(comparison *c, const char *kernel, bool same, size_t size) {
    if (same || c->culprit)
        return;
    c->culprit = kernel;
    snprintf(c->where, sizeof c->where, "%s on %s, size %zu, flavour %d, generator at %llx", kernel,
             ead_isa_name(c->k->isa), size, (int)c->in.flavour, (unsigned long long)c->in.state);
}

static bool same_floats(const float *a, const float *b, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (ead_float_bits(a[i]) != ead_float_bits(b[i]) && !(isnan(a[i]) && isnan(b[i])))
            return false;
    return true;
}

static bool same_float(float a, float b) {
    return same_floats(&a, &b, 1);
}

/* Calls a kernel of each table with `out` as a fresh copy of x, and compares what they leave there. */
#define COMPARE_ROW(kernel, ...)                          \
    do {                                                  \
        float *out = memcpy(want, x, n * sizeof *x);      \
        scalar.kernel(__VA_ARGS__);                       \
        out = memcpy(got, x, n * sizeof *x);              \
        c->k->kernel(__VA_ARGS__);                        \
        expect(c, #kernel, same_floats(want, got, n), n); \
    } while (0)

static void compare_rows(comparison *c, size_t n) {
    const float *x = random_floats(&c->in, n), *y = random_floats(&c->in, n), factor = next_float(&c->in);
    const uint32_t *bits = (const uint32_t *)random_floats(&c->in, ead_div_up(n, 32));
    float *want = copy_floats(&c->in, x, n), *got = copy_floats(&c->in, x, n);
    COMPARE_ROW(rms_norm, out, out, y, n, 1e-6f);
    COMPARE_ROW(center, out, out, n);
    COMPARE_ROW(add, out, out, y, n);
    COMPARE_ROW(add_scaled, out, y, factor, n);
    COMPARE_ROW(divide, out, x, factor, n);
    COMPARE_ROW(rotate, out, out, y, n / 2);
    COMPARE_ROW(activate, out, y, n, EAD_SILU);
    COMPARE_ROW(activate, out, y, n, EAD_GELU);
    COMPARE_ROW(activate, out, NULL, n, EAD_GELU);
    COMPARE_ROW(activate, out, y, n, EAD_SIGMOID);
    COMPARE_ROW(activate, out, NULL, n, EAD_ERF_GELU);
    COMPARE_ROW(activate, out, NULL, n, EAD_TANH);
    COMPARE_ROW(activate, out, y, n, EAD_QUICK_GELU);
    COMPARE_ROW(clamp, out, n, -0.5f, 0.7f, 1);
    COMPARE_ROW(clamp, out, n, -INFINITY, 0, 0);
    COMPARE_ROW(decay, out, n, 0.5f, -11.0f);
    COMPARE_ROW(soft_cap, out, n, 0.3f, 0);
    COMPARE_ROW(soft_cap, out, n, 1.7f, 3);
    COMPARE_ROW(mask, out, bits, n);
    COMPARE_ROW(perturb, out, n, c->in.state, 77);
    COMPARE_ROW(exp_sum, out, out, n, 0.25f);
    expect(c, "exp_sum", same_float(scalar.exp_sum(NULL, x, n, 90), c->k->exp_sum(NULL, x, n, 90)), n);
    expect(c, "exp_sum", same_float(scalar.exp_sum(NULL, x, n, 1), c->k->exp_sum(NULL, x, n, 1)), n);
    expect(c, "dot", same_float(scalar.dot(x, y, n), c->k->dot(x, y, n)), n);
    const uint32_t *words = (const uint32_t *)random_floats(&c->in, n / 8);
    expect(c, "nibble_dot", same_float(scalar.nibble_dot(words, x, n / 8), c->k->nibble_dot(words, x, n / 8)),
           n);
    expect(c, "max", same_float(scalar.max(x, n), c->k->max(x, n)), n);

    uint16_t *halves = guarded(&c->in, 2 * n), *other = guarded(&c->in, 2 * n);
    scalar.narrow(halves, x, n);
    c->k->narrow(other, x, n);
    ead_widen(want, EAD_F16, halves, n);
    ead_widen(got, EAD_F16, other, n);
    expect(c, "narrow", same_floats(want, got, n), n);
    for (size_t i = 0; i < n; i++)
        halves[i] = (uint16_t)next_bits(&c->in);
    COMPARE_ROW(widen, out, EAD_F16, halves, n);
    COMPARE_ROW(widen, out, EAD_BF16, halves, n);
    COMPARE_ROW(widen, out, EAD_F32, y, n);
    release_inputs(&c->in);
}

static void compare_logits(comparison *c, size_t n) {
    float *x = random_floats(&c->in, n);
    for (size_t i = 0; i < n; i++) /* these kernels are promised no NaN and no +infinity */
        x[i] = !(x[i] < INFINITY) || next_below(&c->in, 16) == 0 ? -INFINITY : fminf(x[i], 1.5f);
    const float floor = n ? x[n / 2] : 0;
    const uint64_t key = next_bits(&c->in);
    const int32_t first_id = (int32_t)next_below(&c->in, 1 << 20);

    const ead_kernels *tables[] = {&scalar, c->k};
    ead_mass mass[2] = {{1, 2}, {1, 2}};
    ead_ranked best[2], rival[2];
    float *values[2];
    int32_t *ids[2];
    size_t count[2];
    for (size_t t = 0; t < 2; t++) {
        tables[t]->mass(&mass[t], x, n, 1.5f, floor);
        best[t] = (ead_ranked){-INFINITY, -1};
        tables[t]->draw(&best[t], x, n, key, first_id);
        rival[t] =
            (ead_ranked){best[0].value, INT32_MAX}; /* an exact tie, which the winner must still take */
        tables[t]->draw(&rival[t], x, n, key, first_id);
        values[t] = guarded(&c->in, n * sizeof(float));
        ids[t] = guarded(&c->in, n * sizeof(int32_t));
        count[t] = tables[t]->gather(values[t], ids[t], x, n, floor, first_id);
    }
    expect(c, "mass", mass[0].all == mass[1].all && mass[0].above == mass[1].above, n);
    expect(c, "draw",
           best[0].id == best[1].id && same_float(best[0].value, best[1].value) && rival[0].id == rival[1].id,
           n);
    expect(c, "gather",
           count[0] == count[1] && same_floats(values[0], values[1], count[0]) &&
               memcmp(ids[0], ids[1], count[0] * sizeof(int32_t)) == 0,
           n);
    release_inputs(&c->in);
}

static void compare_product(comparison *c, ead_type type, size_t n_outputs, size_t cols, size_t rows) {
    const ead_matrix matrix = random_matrix(&c->in, type, n_outputs, cols);
    const float *x = random_activations(&c->in, rows * cols);
    const size_t stride = ead_round_up(n_outputs, EAD_PANEL) + next_below(&c->in, 3);
    const size_t skip = next_below(&c->in, 4) / 2 * (1 + next_below(&c->in, 2));
    const float *want = multiply(&c->in, &scalar, &matrix, x, rows, stride, skip);
    ead_kernels k = *c->k;
    for (k.reading.streams = rows <= EAD_FEW_ROWS ? EAD_MOST_STREAMS : 1; k.reading.streams;
         k.reading.streams--) {
        const float *got = multiply(&c->in, &k, &matrix, x, rows, stride, skip);
        expect(c, ead_types[type].name, same_floats(want, got, rows * stride), 10000 * rows + cols);
    }
    release_inputs(&c->in);
}

static void compare_products(comparison *c, ead_type type) {
    static const size_t row_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 17, 25, 33};
    static const size_t widths[] = {1, 31, 32, 33, 224, 255, 256, 257, 288, 512, 1024, 1056, 1280, 2304};
    for (size_t w = 0; w < EAD_COUNT(widths); w++)
        if (widths[w] % ead_types[type].block_values == 0)
            compare_product(c, type, 1 + next_below(&c->in, 64), widths[w], w % 2 ? 1 + w % 4 / 2 : 13);
    for (size_t r = 0; r < EAD_COUNT(row_counts); r++)
        compare_product(c, type, r < 4 ? 139 : 35, row_counts[r] % 8 == 1 ? 1280 : 512, row_counts[r]);
}

static void compare_quantising(comparison *c, ead_type type, size_t n) {
    const float *x = random_activations(&c->in, n);
    const size_t size = ead_type_bytes(type, n);
    uint8_t *want = guarded(&c->in, size), *got = guarded(&c->in, size);
    scalar.quantise(want, type, x, n);
    c->k->quantise(got, type, x, n);
    expect(c, "quantise", memcmp(want, got, size) == 0, n);
    release_inputs(&c->in);
}

static void compare_attention(comparison *c, size_t width, size_t n) {
    ead_attention want = random_tile(&c->in, width, n), got = want;
    start_state(&c->in, &want);
    start_state(&c->in, &got);
    for (int tile = 0; tile < 3; tile++) { /* the same keys, with a maximum that rises and falls */
        got.scale = want.scale = tile == 1 ? 0.2f : 0.09f;
        got.next = tile ? want.keys : NULL;
        scalar.attend(&want);
        c->k->attend(&got);
    }
    bool same = same_floats(want.sum, got.sum, n) && same_floats(want.out, got.out, n * width);
    for (size_t i = 0; i < n; i++)
        same &= isnan(want.sum[i]) || same_float(want.max[i], got.max[i]);
    expect(c, "attend", same, 1000 * n + width);
    release_inputs(&c->in);
}

/* A head that mixing makes flat, so that every integer is at its limit. */
static float *lone_value(inputs *in, size_t width, float value) {
    float *head = memset(guarded(in, width * sizeof(float)), 0, width * sizeof(float));
    for (size_t d = 0; d < width; d += width & -width)
        head[d] = value;
    return head;
}

/* With `at_limits`, the sums in 16 bits are as large as they can be. Unused slots keep their poison. */
static void compare_q8_attention(comparison *c, size_t width, size_t n, bool at_limits) {
    ead_attention state = random_tile(&c->in, width, n), other = state;
    start_state(&c->in, &state);
    start_state(&c->in, &other);
    const ead_q8_tile tile = ead_q8_tile_at(guarded(&c->in, ead_q8_tile_bytes(width)), width);
    const float sign = next_below(&c->in, 2) ? 1 : -1;
    float *keys = random_floats(&c->in, EAD_TILE * width), *values = random_floats(&c->in, EAD_TILE * width);
    const float *flat_key = lone_value(&c->in, width, 1), *flat_value = lone_value(&c->in, width, sign);
    for (size_t j = 0; j < EAD_TILE; j++) {
        if (at_limits) {
            memcpy(keys + j * width, flat_key, width * sizeof *keys);
            memcpy(values + j * width, flat_value, width * sizeof *values);
        }
        if (!isnan(ead_f16_to_float(state.values[j * width])))
            ead_q8_store(tile, j, keys + j * width, values + j * width, width);
    }
    int8_t *queries = guarded(&c->in, n * width);
    ead_q8_query *summaries = guarded(&c->in, n * sizeof *summaries);
    float *floats = random_floats(&c->in, n * width);
    for (size_t i = 0; i < n; i++) {
        if (at_limits)
            memcpy(floats + i * width, flat_value, width * sizeof *floats);
        summaries[i] = ead_q8_prepare_query(queries + i * width, floats + i * width, width, 0.088f);
    }
    ead_q8_attention want = {tile,        NULL,      width,     n,         queries,  summaries,
                             state.first, state.end, state.max, state.sum, state.out};
    ead_q8_attention got = {tile,        tile.keys, width,     n,         queries,  summaries,
                            state.first, state.end, other.max, other.sum, other.out};
    for (int round = 0; round < 3; round++) { /* a maximum that rises and falls */
        scalar.attend_q8(&want);
        c->k->attend_q8(&got);
        for (size_t i = 0; i < n; i++)
            summaries[i].scale *= round ? 0.3f : 2.1f;
    }
    bool same = same_floats(want.sum, got.sum, n);
    for (size_t i = 0; i < n; i++)
        same &= isnan(want.sum[i]) || (same_float(want.max[i], got.max[i]) &&
                                       same_floats(want.out + i * width, got.out + i * width, width));
    expect(c, "attend_q8", same, 1000 * n + width);
    release_inputs(&c->in);
}

static void compare_thin_product(comparison *c, size_t rows, size_t n_panels, size_t cols) {
    const size_t count = n_panels * cols * EAD_PANEL, width = n_panels * EAD_PANEL;
    uint16_t *weights = guarded(&c->in, count * sizeof *weights);
    scalar.narrow(weights, random_floats(&c->in, count), count);
    ead_thin_product want = {.weights = weights,
                             .n_panels = n_panels,
                             .cols = cols,
                             .x_stride = cols + 3,
                             .rows = rows,
                             .stride = width};
    want.x = random_floats(&c->in, (rows - 1) * want.x_stride + cols);
    want.factor = next_ordinary(&c->in);
    ead_thin_product got = want;
    want.out = guarded(&c->in, rows * width * sizeof(float));
    got.out = guarded(&c->in, rows * width * sizeof(float));
    scalar.thin_product(&want);
    c->k->thin_product(&got);
    expect(c, "thin_product", same_floats(want.out, got.out, rows * width), 1000 * rows + cols);
    release_inputs(&c->in);
}

static void compare_convolution(comparison *c, size_t n_taps, size_t count) {
    ead_convolution want = {.n_taps = n_taps, .stride = count + EAD_PANEL, .count = count};
    want.weights = random_floats(&c->in, (n_taps - 1) * want.stride + count);
    for (size_t tap = 0; tap < n_taps; tap++)
        want.rows[tap] = random_floats(&c->in, count);
    ead_convolution got = want;
    want.out = guarded(&c->in, count * sizeof(float));
    got.out = guarded(&c->in, count * sizeof(float));
    scalar.convolve(&want);
    c->k->convolve(&got);
    expect(c, "convolve", same_floats(want.out, got.out, count), count);
    release_inputs(&c->in);
}

/* Into another state, and then in place. */
static void compare_delta(comparison *c, size_t key_width, size_t value_width, size_t n_rows) {
    const size_t cells = key_width * value_width;
    ead_delta_rule want = {.key_width = key_width, .value_width = value_width, .n_rows = n_rows};
    want.before = random_floats(&c->in, cells);
    want.queries = random_floats(&c->in, n_rows * key_width);
    want.keys = random_floats(&c->in, n_rows * key_width);
    want.values = random_floats(&c->in, n_rows * value_width);
    want.decays = random_floats(&c->in, n_rows);
    want.strengths = random_floats(&c->in, n_rows);
    ead_delta_rule got = want;
    want.after = guarded(&c->in, cells * sizeof(float));
    got.after = guarded(&c->in, cells * sizeof(float));
    want.out = guarded(&c->in, n_rows * value_width * sizeof(float));
    got.out = guarded(&c->in, n_rows * value_width * sizeof(float));
    for (int round = 0; round < 2; round++) {
        scalar.delta(&want);
        c->k->delta(&got);
        const bool same = same_floats(want.after, got.after, cells);
        expect(c, "delta", same && same_floats(want.out, got.out, n_rows * value_width),
               1000 * n_rows + value_width);
        want.before = want.after;
        got.before = got.after;
    }
    release_inputs(&c->in);
}

/* Stops soon after the first difference. */
static comparison compare_all(const ead_kernels *k) {
    static const size_t sizes[] = {0,  1,  2,  7,  8,  9,   15,  16,  17,   31,   32,
                                   33, 63, 64, 65, 80, 255, 256, 257, 2039, 2041, 4099};
    static const size_t widths[] = {16, 32, 48, 64, 80, 128, 256, EAD_MAX_HEAD_DIM};
    static const size_t crowds[] = {70, 55, 17, 48, 23, 42, 32, 18}; /* of queries */
    comparison c = {.in.state = 1, .k = k};
    for (c.in.flavour = 0; c.in.flavour < FLAVOURS && !c.culprit; c.in.flavour++) {
        for (size_t i = 0; i < 4 * EAD_COUNT(sizes); i++) {
            compare_rows(&c, sizes[i / 4]);
            compare_logits(&c, sizes[i / 4]);
        }
        for (size_t i = 0; i < 30; i++) {
            compare_thin_product(&c, 1 + i % 7, 1 + i % 3, 1 + i * i / 3);
            compare_convolution(&c, 2 + i % (EAD_MOST_TAPS - 1), EAD_PANEL * (1 + i));
            compare_delta(&c, widths[i % 6], widths[i / 5], 1 + i % 7);
        }
        for (size_t i = 0; i < 200; i++)
            compare_quantising(&c, i % 2 ? EAD_Q8_0 : EAD_Q4_0, i / 2 * EAD_BLOCK);
        for (size_t i = 0; i < 15 * EAD_COUNT(widths) && !c.culprit; i++)
            compare_attention(&c, widths[i / 15], 1 + i % 15);
        for (size_t i = 0; i < EAD_COUNT(crowds) && !c.culprit; i++)
            compare_attention(&c, widths[i % EAD_COUNT(widths)], crowds[i]);
        for (size_t i = 0; i < 10 * EAD_COUNT(widths) && !c.culprit; i++)
            compare_q8_attention(&c, widths[i / 10], i % 10 < 9 ? 1 + i % 10 : 53, i % 7 == 0);
        for (uint32_t type = 0; type < EAD_TYPE_LIMIT && !c.culprit; type++)
            if (ead_types[type].name)
                compare_products(&c, type);
    }
    return c;
}

static void every_instruction_set_matches_scalar(void **state) {
    (void)state;
    size_t compared = 0;
    for (ead_isa isa = EAD_ISA_AVX2; isa <= EAD_ISA_I8MM; isa++) {
        ead_kernels k;
        if (ead_kernels_init(&k, isa, NULL) != EAD_OK)
            continue;
        const comparison c = compare_all(&k);
        if (c.culprit)
            fail_msg("%s", c.where);
        print_message("%s matches scalar\n", ead_isa_name(isa));
        compared++;
    }
    if (!compared) {
        print_message("this machine runs no vector kernels\n");
        skip();
    }
}

/* ---- Kernels that are as accurate as the real ones, and would pass any test with a tolerance ---- */

static float dot_in_one_lane(const float *a, const float *b, size_t n) {
    float sum = 0;
    for (size_t i = 0; i < n; i++)
        sum = fmaf(a[i], b[i], sum);
    return sum;
}

static void divide_by_reciprocal(float *out, const float *x, float divisor, size_t n) {
    for (size_t i = 0; i < n; i++)
        out[i] = x[i] * (1 / divisor);
}

static void attend_with_one_cell_off(const ead_attention *tile) {
    scalar.attend(tile);
    if (tile->n_queries == 7)
        tile->out[6 * tile->width] = nextafterf(tile->out[6 * tile->width], INFINITY);
}

static void attend_q8_with_one_cell_off(const ead_q8_attention *tile) {
    scalar.attend_q8(tile);
    if (tile->n_queries == 7)
        tile->out[6 * tile->width] = nextafterf(tile->out[6 * tile->width], INFINITY);
}

static void product_with_one_cell_off(const ead_product *p) {
    scalar.product(p);
    if (p->type == EAD_Q4_0 && p->rows == 5)
        p->out[4 * p->stride] = nextafterf(p->out[4 * p->stride], INFINITY);
}

static void delta_with_one_cell_off(const ead_delta_rule *rule) {
    scalar.delta(rule);
    if (rule->n_rows == 3)
        rule->after[5] = nextafterf(rule->after[5], INFINITY);
}

static void assert_caught(const ead_kernels *wrong, const char *name) {
    const comparison c = compare_all(wrong);
    assert_string_equal(c.culprit ? c.culprit : "nothing", name);
}

static void wrong_kernels_are_caught(void **state) {
    (void)state;
    ead_kernels wrong[6] = {scalar, scalar, scalar, scalar, scalar, scalar};
    wrong[0].dot = dot_in_one_lane;
    wrong[1].divide = divide_by_reciprocal;
    wrong[2].attend = attend_with_one_cell_off;
    wrong[3].product = product_with_one_cell_off;
    wrong[4].delta = delta_with_one_cell_off;
    wrong[5].attend_q8 = attend_q8_with_one_cell_off;
    assert_caught(&wrong[5], "attend_q8");
    assert_caught(&wrong[0], "dot");
    assert_caught(&wrong[1], "divide");
    assert_caught(&wrong[2], "attend");
    assert_caught(&wrong[3], "Q4_0");
    assert_caught(&wrong[4], "delta");
}

static void a_missing_instruction_set_is_refused_by_name(void **state) {
    (void)state;
    ead_kernels k;
    ead_error err;
#if defined(__x86_64__)
    const ead_isa foreign = EAD_ISA_NEON;
#else
    const ead_isa foreign = EAD_ISA_AVX2;
#endif
    assert_int_equal(ead_kernels_init(&k, foreign, &err), EAD_ERR_UNSUPPORTED);
    assert_non_null(strstr(err.message, ead_isa_name(foreign)));
}

int main(void) {
    ead_kernels_use_scalar(&scalar);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_set_matches_scalar),
        cmocka_unit_test(wrong_kernels_are_caught),
        cmocka_unit_test(a_missing_instruction_set_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
