/* Exact is not the same as right: the specification against float64 and the C library. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "kernels/math.h"
#include "support/kernel_inputs.h"

static ead_kernels scalar;

/* The largest error in ulp over floats spread evenly through the bit patterns from `low` to `high`. */
static double worst_ulp(float (*ours)(float), double (*truth)(double), float low, float high) {
    double worst = 0;
    const uint32_t first = ead_float_bits(low), last = ead_float_bits(high);
    for (uint32_t bits = first; bits <= last; bits += (last - first) / 400000 | 1) {
        const float x = ead_bits_float(bits);
        const double want = truth(x), ulp = ldexp(1, (want ? ilogb(want) : -126) - 23);
        const double error = fabs(ours(x) - want) / ulp;
        worst = error <= worst ? worst : error;
    }
    return worst;
}

static double softplus(double x) {
    return log1p(exp(x));
}

static void elementary_functions_keep_their_stated_error(void **state) {
    (void)state;
    assert_true(worst_ulp(ead_exp, exp, 0x1p-30f, 88) < 1.5);
    assert_true(worst_ulp(ead_exp, exp, -0x1p-30f, -87) < 1.5);
    assert_true(worst_ulp(ead_log, log, FLT_MIN, FLT_MAX) < 1.5);
    assert_true(worst_ulp(ead_log, log, 0.25f, 4) < 1.5);
    assert_true(worst_ulp(ead_tanh, tanh, 0x1p-20f, 100) < 2);
    assert_true(worst_ulp(ead_tanh, tanh, -0.25f, -2) < 2);
    assert_true(worst_ulp(ead_softplus, softplus, 0x1p-30f, 500) < 4);
    assert_true(worst_ulp(ead_softplus, softplus, -0x1p-30f, -87) < 4);

    assert_true(ead_exp(0) == 1 && ead_log(1) == 0 && ead_tanh(INFINITY) == 1);
    assert_true(ead_exp(-87) > 0 && ead_exp(-87.00001f) == 0 && ead_exp(-INFINITY) == 0);
    assert_true(ead_exp(88.00001f) == INFINITY && isnan(ead_exp(NAN)) && isnan(ead_tanh(NAN)));
}

static void gelu_keeps_its_stated_error(void **state) {
    (void)state;
    for (int i = -200000; i <= 200000; i++) {
        const float x = (float)i * 1e-4f, found = x / (1 + ead_exp(-ead_normal_logit(x)));
        assert_true(fabs(found - x * erfc(-x / sqrt(2)) / 2) < 0x1p-21 * fmax(x, 1));
    }
}

static void angles_and_powers_keep_their_stated_error(void **state) {
    (void)state;
    for (uint32_t bits = ead_float_bits(0x1p-12f); bits <= ead_float_bits(0x1p21f); bits += 701) {
        const float x = ead_bits_float(bits);
        float s, c;
        ead_sin_cos(x, &s, &c);
        assert_true(fabs(s - sin((double)x)) < 0x1p-23 && fabs(c - cos((double)x)) < 0x1p-23);
    }
    static const double bases[] = {1, 1e4, 5e5, 1e9};
    for (size_t b = 0; b < EAD_COUNT(bases); b++)
        for (int i = -80; i <= 80; i++)
            assert_true(fabs(ead_power(bases[b], i / 80.0) / pow(bases[b], i / 80.0) - 1) < 0x1p-45);
}

static void noise_is_gumbel_of_its_uniform(void **state) {
    (void)state;
    for (uint32_t id = 0; id < 500000; id++) {
        const double u = ead_uniform(0x123456789ABCDEFu, id), noise = ead_gumbel(0x123456789ABCDEFu, id);
        assert_true(u > 0 && u < 1 && noise > -2.9 && noise < EAD_NOISE_MAX);
        assert_true(fabs(noise + log(-log1p(-u))) < 2e-6);
    }
    assert_true(-log(-log1p(-0x1p-32)) < EAD_NOISE_MAX - 0.01); /* the smallest uniform */
}

static void halves_round_to_nearest_even(void **state) {
    (void)state;
    assert_true(ead_f16_to_float(0x3C00) == 1 && ead_f16_to_float(1) == 0x1p-24f &&
                ead_f16_to_float(0xFBFF) == -65504);
    for (uint16_t half = 0; half < 0x7BFF; half++) {
        const float low = ead_f16_to_float(half), middle = (low + ead_f16_to_float(half + 1)) / 2;
        assert_int_equal(ead_float_to_f16(-low), half | 0x8000);
        assert_int_equal(ead_float_to_f16(nextafterf(middle, 0)), half);
        assert_int_equal(ead_float_to_f16(middle), half + half % 2);
        assert_int_equal(ead_float_to_f16(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_int_equal(ead_float_to_f16(65520), 0x7C00);
    assert_int_equal(ead_float_to_bf16(0x1.01p0f), 0x3F80);
    assert_int_equal(ead_float_to_bf16(0x1.03p0f), 0x3F82);
    assert_true(isnan(ead_f16_to_float(ead_float_to_f16(NAN))) &&
                isnan(ead_bf16_to_float(ead_float_to_bf16(NAN))));

    uint16_t cached[3];
    scalar.narrow(cached, (const float[]){1e9f, -INFINITY, NAN}, 3);
    assert_true(cached[0] == 0x7BFF && cached[1] == 0xFBFF && isnan(ead_f16_to_float(cached[2])));
}

/* The bound is five standard deviations of what quantising the input costs, plus float rounding. */
static void check_product(inputs *in, ead_type type) {
    enum { OUTPUTS = 21, COLS = 768, ROWS = 3, STRIDE = 32 };
    const ead_matrix matrix = random_matrix(in, type, OUTPUTS, COLS);
    const float *x = random_floats(in, ROWS * COLS),
                *out = multiply(in, &scalar, &matrix, x, ROWS, STRIDE, 0);
    for (size_t cell = 0; cell < ROWS * OUTPUTS; cell++) {
        const float *row = x + cell / OUTPUTS * COLS;
        float w[COLS];
        ead_matrix_row(w, &matrix, cell % OUTPUTS);
        double want = 0, size = 0, variance = 0;
        for (size_t i = 0; i < COLS; i++) {
            float largest = 0;
            for (size_t j = 0; j < EAD_BLOCK && !ead_type_is_float(type); j++)
                largest = fmaxf(largest, fabsf(row[i / EAD_BLOCK * EAD_BLOCK + j]));
            const double step = largest / 127.0;
            want += (double)w[i] * row[i];
            size += fabs((double)w[i] * row[i]);
            variance += pow(w[i] * step, 2) / 12;
        }
        assert_true(fabs(out[cell / OUTPUTS * STRIDE + cell % OUTPUTS] - want) <=
                    5 * sqrt(variance) + 1e-6 * size);
    }
    release_inputs(in);
}

static void products_agree_with_float64(void **state) {
    (void)state;
    inputs in = {.state = 7};
    for (uint32_t type = 0; type < EAD_TYPE_LIMIT; type++)
        if (ead_type_lookup(type))
            check_product(&in, type);
}

static void a_non_finite_input_reaches_every_output_of_its_row_alone(void **state) {
    (void)state;
    inputs in = {.state = 8};
    const ead_matrix matrix = random_matrix(&in, EAD_Q4_0, EAD_PANEL, 64);
    float *x = random_floats(&in, 3 * 64);
    x[40] = INFINITY;
    x[2 * 64] = NAN;
    const float *out = multiply(&in, &scalar, &matrix, x, 3, EAD_PANEL, 0);
    for (size_t i = 0; i < 3 * EAD_PANEL; i++)
        assert_true(i / EAD_PANEL == 1 ? isfinite(out[i]) : isnan(out[i]));
    release_inputs(&in);
}

static void folded_tiles_are_a_softmax(void **state) {
    (void)state;
    enum { WIDTH = 48, QUERIES = 5, TILES = 3 };
    inputs in = {.state = 9};
    ead_attention tiles[TILES];
    for (size_t t = 0; t < TILES; t++) {
        tiles[t] = random_tile(&in, WIDTH, QUERIES);
        if (t == 0)
            start_state(&in, &tiles[0]);
        tiles[t].queries = tiles[0].queries;
        tiles[t].max = tiles[0].max;
        tiles[t].sum = tiles[0].sum;
        tiles[t].out = tiles[0].out;
        scalar.attend(&tiles[t]);
    }
    for (size_t i = 0; i < QUERIES; i++) {
        double total = 0, want[WIDTH] = {0};
        for (const ead_attention *t = tiles; t < tiles + TILES; t++) {
            for (size_t j = t->first[i]; j < t->end[i]; j++) {
                double score = 0;
                for (size_t d = 0; d < WIDTH; d++)
                    score += (double)t->queries[i * WIDTH + d] * ead_f16_to_float(t->keys[d * EAD_TILE + j]);
                total += exp(score * t->scale);
                for (size_t d = 0; d < WIDTH; d++)
                    want[d] += exp(score * t->scale) * ead_f16_to_float(t->values[j * WIDTH + d]);
            }
        }
        for (size_t d = 0; d < WIDTH; d++)
            assert_true(fabs(tiles[0].out[i * WIDTH + d] / tiles[0].sum[i] - want[d] / total) < 5e-6);
    }
    release_inputs(&in);
}

static void the_rough_exponential_is_within_its_bound(void **state) {
    (void)state;
    for (int i = 0; i <= 32 * 4096; i++) {
        const float x = (float)i / -4096;
        assert_true(fabs(ead_rough_exp2(x) / exp2((double)x) - 1) < 0.002);
    }
    assert_true(ead_rough_exp2(0) == 1 && ead_rough_exp2(-INFINITY) == 0x1p-32f &&
                isnan(ead_rough_exp2(NAN)));
}

int main(void) {
    ead_kernels_use_scalar(&scalar);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rough_exponential_is_within_its_bound),
        cmocka_unit_test(elementary_functions_keep_their_stated_error),
        cmocka_unit_test(gelu_keeps_its_stated_error),
        cmocka_unit_test(angles_and_powers_keep_their_stated_error),
        cmocka_unit_test(noise_is_gumbel_of_its_uniform),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(products_agree_with_float64),
        cmocka_unit_test(a_non_finite_input_reaches_every_output_of_its_row_alone),
        cmocka_unit_test(folded_tiles_are_a_softmax),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
