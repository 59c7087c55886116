/* This runs once for each head of a row, not for each tile, so the four lanes that every processor has will
 * do. */
#include "kernels/q8_cache.h"

#include <math.h>

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_ints __attribute__((vector_size(16)));

static four_floats load(const float *x) {
    four_floats four;
    memcpy(&four, x, sizeof four);
    return four;
}

static void store(float *out, four_floats four) {
    memcpy(out, &four, sizeof four);
}

static size_t block_of(size_t width) {
    return width & -width;
}

static void mix(float *x, size_t width) {
    for (size_t i = 0; i < width; i += 4) {
        four_floats v = load(x + i);
        v = __builtin_shufflevector(v, v, 1, 0, 3, 2) + v * (four_floats){1, -1, 1, -1};
        store(x + i, __builtin_shufflevector(v, v, 2, 3, 0, 1) + v * (four_floats){1, 1, -1, -1});
    }
    for (size_t w = 4; w < block_of(width); w *= 2) {
        for (size_t pair = 0; pair < width / 2; pair += 4) {
            float *at = x + pair + (pair & -w);
            const four_floats a = load(at), b = load(at + w);
            store(at, a + b);
            store(at + w, a - b);
        }
    }
}

/* Magnitudes are compared as bits, which order NaN above all else. */
static four_ints larger(four_ints top, four_floats x) {
    const four_ints bits = (four_ints)x & 0x7FFFFFFF, wins = bits > top;
    return (bits & wins) | (top & ~wins);
}

static float largest_lane(four_ints top) {
    top = larger(top, (four_floats)__builtin_shufflevector(top, top, 2, 3, 0, 1));
    top = larger(top, (four_floats)__builtin_shufflevector(top, top, 1, 0, 3, 2));
    return ((four_floats)top)[0];
}

/* Scales x so that `largest` becomes `limit`, and returns what one unit stands for. */
static float quantise(int8_t *restrict out, const float *restrict x, size_t width, float largest,
                      float limit) {
    if (!isfinite(largest) || largest < EAD_SMALLEST_BLOCK) {
        memset(out, 0, width);
        return isfinite(largest) ? 0 : NAN;
    }
    const float factor = limit / largest;
    for (size_t at = 0; at < width; at += EAD_HEAD_UNIT)
        for (size_t i = 0; i < EAD_HEAD_UNIT; i++)
            out[at + i] = (int8_t)ead_round_small(x[at + i] * factor);
    return largest / limit;
}

static float quantise_head(int8_t *out, float *x, size_t width) {
    mix(x, width);
    four_ints top = {0};
    for (size_t i = 0; i < width; i += 4)
        top = larger(top, load(x + i));
    return quantise(out, x, width, largest_lane(top), 127);
}

void ead_q8_store(ead_q8_tile tile, size_t slot, float *key, float *value, size_t width) {
    int8_t bytes[EAD_MAX_HEAD_DIM];
    const float key_scale = quantise_head(bytes, key, width);
    for (size_t d = 0; d < width; d += 4) {
        const uint32_t biased = ead_load_word((const uint8_t *)bytes + d) ^ 0x01010101u * EAD_Q8_KEY_BIAS;
        memcpy(tile.keys + ead_q8_key_index(slot, d), &biased, sizeof biased);
    }
    const float value_scale = quantise_head(bytes, value, width);
    for (size_t d = 0; d < width; d++)
        tile.values[ead_q8_value_index(slot, d, width)] = bytes[d];
    tile.key_scales[slot] = isnan(value_scale) ? NAN : key_scale;
    tile.value_scales[slot] = value_scale;
}

/* The positive values if `sign` is 1, and the negative ones if it is -1. A NaN is both. */
static four_floats of_sign(four_floats x, float sign) {
    return (four_floats)((four_ints)x & ~(x * sign < 0));
}

ead_q8_query ead_q8_prepare_query(int8_t *out, float *query, size_t width, float score_scale) {
    mix(query, width);
    four_ints top = {0};
    for (size_t i = 0; i < width; i += 8) {
        const four_floats low = load(query + i), high = load(query + i + 4);
        const four_floats positive = of_sign(low, 1) + of_sign(high, 1);
        const four_floats negative = of_sign(low, -1) + of_sign(high, -1);
        top = larger(top, __builtin_shufflevector(positive, negative, 0, 2, 4, 6) +
                              __builtin_shufflevector(positive, negative, 1, 3, 5, 7));
    }
    const float unit = quantise(out, query, width, largest_lane(top), EAD_Q8_QUERY_SUM);
    int32_t sum = 0;
    for (size_t at = 0; at < width; at += EAD_HEAD_UNIT)
        for (size_t i = 0; i < EAD_HEAD_UNIT; i++)
            sum += out[at + i];
    return (ead_q8_query){.scale = unit * (score_scale / (float)block_of(width)), .sum = sum};
}

void ead_q8_unmix(float *head, size_t width) {
    mix(head, width);
    const float factor = 1 / (float)block_of(width);
    for (size_t i = 0; i < width; i += 4)
        store(head + i, load(head + i) * factor);
}
