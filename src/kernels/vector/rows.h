/* The kernels that work on one row. A row's tail goes through the same lanes as the rest. */
#ifndef EAD_KERNELS_VECTOR_ROWS_H
#define EAD_KERNELS_VECTOR_ROWS_H

#include "kernels/vector/math.h"

/* Sums `lane = STEP` in lanes. STEP sees `lane`, the position `at` and the count `left` from there. */
#define RETURN_SUM_IN_LANES(n, STEP)                                   \
    vf lanes[SUM_VECTORS] = {0};                                       \
    size_t at = 0;                                                     \
    while (at + EAD_SUM_LANES <= (n)) {                                \
        EAD_UNROLL                                                     \
        for (size_t j = 0; j < SUM_VECTORS; j++, at += LANES) {        \
            const size_t left = LANES;                                 \
            vf lane = lanes[j];                                        \
            lanes[j] = STEP;                                           \
        }                                                              \
    }                                                                  \
    EAD_UNROLL                                                         \
    for (size_t j = 0; j < SUM_VECTORS; j++, at += LANES) {            \
        if (at < (n)) {                                                \
            const size_t left = ead_min(LANES, (n)-at);                \
            vf lane = lanes[j];                                        \
            lanes[j] = v_select(v_iota() < (int32_t)left, STEP, lane); \
        }                                                              \
    }                                                                  \
    return v_sum_lanes(lanes)

static float dot(const float *a, const float *b, size_t n) {
    RETURN_SUM_IN_LANES(n, v_fma(v_load_part(a + at, left, 0), v_load_part(b + at, left, 0), lane));
}

static float sum(const float *x, size_t n) {
    RETURN_SUM_IN_LANES(n, lane + v_load_part(x + at, left, 0));
}

INLINE vf exp_term(float *out, const float *x, size_t at, size_t left, float max) {
    vf term = v_exp(v_load_part(x + at, left, 0) - max);
    if (out)
        v_store_part(out + at, left, term);
    return term;
}

static float exp_sum(float *out, const float *x, size_t n, float max) {
    RETURN_SUM_IN_LANES(n, lane + exp_term(out, x, at, left, max));
}

INLINE vf add_nibbles(vf sum, const uint32_t *words, const float *x, size_t n, size_t count) {
    const vu word = (vu)v_load_part((const float *)words, count, 0);
    EAD_UNROLL
    for (unsigned k = 0; k < 8; k++)
        sum = v_fma(v_from_int((vi)(word >> 4 * k & 15)), v_load_part(x + k * n, count, 0), sum);
    return sum;
}

static float nibble_dot(const uint32_t *words, const float *x, size_t n) {
    RETURN_SUM_IN_LANES(n, add_nibbles(lane, words + at, x + at, n, left));
}

static void rms_norm(float *out, const float *x, const float *weight, size_t n, float epsilon) {
    float factor = 1 / sqrtf(dot(x, x, n) / (float)n + epsilon);
    for (size_t i = 0; i < n; i += LANES)
        v_store_part(out + i, n - i,
                     v_load_part(x + i, n - i, 0) * factor * v_load_part(weight + i, n - i, 0));
}

static void center(float *out, const float *x, size_t n) {
    float mean = sum(x, n) / (float)n;
    for (size_t i = 0; i < n; i += LANES)
        v_store_part(out + i, n - i, v_load_part(x + i, n - i, 0) - mean);
}

static void add(float *out, const float *a, const float *b, size_t n) {
    for (size_t i = 0; i < n; i += LANES)
        v_store_part(out + i, n - i, v_load_part(a + i, n - i, 0) + v_load_part(b + i, n - i, 0));
}

static void add_scaled(float *sums, const float *x, float factor, size_t n) {
    for (size_t i = 0; i < n; i += LANES)
        v_store_part(sums + i, n - i,
                     v_fma(v_splat(factor), v_load_part(x + i, n - i, 0), v_load_part(sums + i, n - i, 0)));
}

static void divide(float *out, const float *x, float divisor, size_t n) {
    for (size_t i = 0; i < n; i += LANES)
        v_store_part(out + i, n - i, v_load_part(x + i, n - i, 0) / divisor);
}

static void rotate(float *out, const float *x, const float *turns, size_t half) {
    for (size_t i = 0; i < half; i += LANES) {
        size_t left = half - i;
        vf a = v_load_part(x + i, left, 0), b = v_load_part(x + half + i, left, 0);
        vf cos = v_load_part(turns + i, left, 0), sin = v_load_part(turns + half + i, left, 0);
        v_store_part(out + i, left, v_fma(a, cos, -(b * sin)));
        v_store_part(out + half + i, left, v_fma(b, cos, a * sin));
    }
}

INLINE vf activated(vf x, ead_activation activation) {
    if (activation == EAD_TANH)
        return v_tanh(x);
    vf z = x;
    if (activation == EAD_GELU)
        z = x * v_fma(x * x, v_splat(EAD_GELU_CUBIC), v_splat(EAD_GELU_LINEAR));
    if (activation == EAD_ERF_GELU)
        z = v_normal_logit(x);
    if (activation == EAD_QUICK_GELU)
        z = x * EAD_QUICK_GELU_SLOPE;
    return (activation == EAD_SIGMOID ? v_splat(1) : x) / (1 + v_exp(-z));
}

static void activate(float *x, const float *up, size_t n, ead_activation activation) {
    assert(activation != EAD_LINEAR);
    for (size_t i = 0; i < n; i += LANES) {
        const vf y = activated(v_load_part(x + i, n - i, 0), activation);
        v_store_part(x + i, n - i, up ? y * v_load_part(up + i, n - i, 0) : y);
    }
}

static void clamp(float *x, size_t n, float low, float high, float shift) {
    for (size_t i = 0; i < n; i += LANES) {
        const vf v = v_load_part(x + i, n - i, 0);
        v_store_part(x + i, n - i,
                     v_select(v < low, v_splat(low), v_select(v > high, v_splat(high), v)) + shift);
    }
}

static void narrow(uint16_t *out, const float *x, size_t n) {
    for (size_t i = 0; i < n; i += LANES) {
        vf v = v_load_part(x + i, n - i, 0);
        v = v_select(v_abs(v) > EAD_F16_MAX, v_with_sign(v_splat(EAD_F16_MAX), v), v);
        uint16_t tail[LANES];
        v_store_f16(n - i >= LANES ? out + i : tail, v);
        if (n - i < LANES)
            memcpy(out + i, tail, (n - i) * sizeof *out);
    }
}

static void widen(float *out, ead_type type, const void *values, size_t n) {
    const char *bytes = values;
    size_t i = 0;
    if (type != EAD_F32)
        for (; i + LANES <= n; i += LANES, bytes += 2 * LANES)
            v_store(out + i, type == EAD_F16 ? v_load_f16(bytes) : v_load_bf16(bytes));
    ead_widen(out + i, type, bytes, n - i);
}

static float max(const float *x, size_t n) {
    vf even = v_splat(-INFINITY), odd = even;
    vi nan = {0};
    size_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        vf a = v_load(x + i), b = v_load(x + i + LANES);
        even = v_max(even, a);
        odd = v_max(odd, b);
        nan |= v_is_nan(a) | v_is_nan(b);
    }
    for (; i < n; i += LANES) {
        vf a = v_load_part(x + i, n - i, -INFINITY);
        even = v_max(even, a);
        nan |= v_is_nan(a);
    }
    return v_mask_bits(nan) ? NAN : v_max_across(v_max(even, odd)) + 0.0f;
}

INLINE uint64_t sum_integers(vi x) {
    int32_t total = 0;
    for (size_t j = 0; j < LANES; j++)
        total += x[j];
    return (uint64_t)total;
}

/* Each mass is split into two halves of 20 bits, whose sums over a run fit 31 bits. */
static void mass(ead_mass *sums, const float *x, size_t n, float top, float floor) {
    enum { HALF_BITS = EAD_MASS_BITS / 2, RUN = 2047 / LANES * LANES };
    const float shift = 1 << HALF_BITS;
    for (size_t run = 0; run < n; run += RUN) {
        vi high = {0}, low = {0}, high_above = {0}, low_above = {0};
        for (size_t i = run; i < ead_min(n, run + RUN); i += LANES) {
            vf v = v_load_part(x + i, n - i, -INFINITY), scaled = v_exp_bounded(v - top) * shift;
            vi whole = v_truncate(scaled), rest = v_truncate((scaled - v_from_int(whole)) * shift);
            high += whole;
            low += rest;
            high_above += whole & (v >= floor);
            low_above += rest & (v >= floor);
        }
        sums->all += (sum_integers(high) << HALF_BITS) + sum_integers(low);
        sums->above += (sum_integers(high_above) << HALF_BITS) + sum_integers(low_above);
    }
}

static void soft_cap(float *x, size_t n, float scale, float cap) {
    for (size_t i = 0; i < n; i += LANES) {
        vf v = v_load_part(x + i, n - i, 0) * scale;
        v_store_part(x + i, n - i, cap > 0 ? cap * v_tanh(v / cap) : v);
    }
}

static void mask(float *x, const uint32_t *allowed, size_t n) {
    const vu lane_bits = ((vu){0} + 1) << (vu)v_iota();
    for (size_t i = 0; i < n; i += LANES) {
        vi banned = (lane_bits & (allowed[i / 32] >> i % 32)) == 0;
        v_store_part(x + i, n - i, v_select(banned, v_splat(-INFINITY), v_load_part(x + i, n - i, 0)));
    }
}

/* Few tokens can win, so the two logarithms are skipped for the rest. The noise is below -log(u), and a
 * float's bits, read as an integer, never overstate its logarithm; the margin covers every rounding. */
static void draw(ead_ranked *best, const float *x, size_t n, uint64_t key, int32_t first_id) {
    const float per_bit = EAD_LN2_HIGH * 0x1p-23f, margin = 0x1p-8f;
    ead_ranked leader = *best;
    vu ids = (vu)v_iota() + (uint32_t)first_id;
    for (size_t i = 0; i < n; i += LANES, ids += LANES) {
        vf v = v_load_part(x + i, n - i, -INFINITY), u = v_uniform(key, ids);
        vf bound = v_fma(v_from_int(0x3F800000 - (vi)u), v_splat(per_bit), v_splat(margin));
        if (!v_mask_bits(v + bound >= leader.value))
            continue;
        float scores[LANES];
        v_store(scores, v + -v_log(-v_log_rest(u)));
        for (size_t j = 0; j < ead_min(LANES, n - i); j++) {
            ead_ranked entry = {scores[j], first_id + (int32_t)(i + j)};
            if (ead_outranks(entry, leader))
                leader = entry;
        }
    }
    *best = leader;
}

static void perturb(float *x, size_t n, uint64_t key, int32_t first_id) {
    vu ids = (vu)v_iota() + (uint32_t)first_id;
    for (size_t i = 0; i < n; i += LANES, ids += LANES)
        v_store_part(x + i, n - i, v_load_part(x + i, n - i, 0) + -v_log(-v_log_rest(v_uniform(key, ids))));
}

static size_t gather(float *values, int32_t *ids, const float *x, size_t n, float floor, int32_t first_id) {
    size_t count = 0;
    for (size_t at = 0; at < n; at += 64) {
        uint64_t found = 0;
        for (size_t i = at; i < ead_min(n, at + 64); i += LANES)
            found |= (uint64_t)v_mask_bits(v_load_part(x + i, n - i, NAN) >= floor) << (i - at);
        for (; found; found &= found - 1) {
            size_t i = at + (size_t)__builtin_ctzll(found);
            values[count] = x[i];
            ids[count++] = first_id + (int32_t)i;
        }
    }
    return count;
}

static void use_row_kernels(ead_kernels *kernels) {
    kernels->rms_norm = rms_norm;
    kernels->center = center;
    kernels->add = add;
    kernels->add_scaled = add_scaled;
    kernels->divide = divide;
    kernels->dot = dot;
    kernels->nibble_dot = nibble_dot;
    kernels->rotate = rotate;
    kernels->activate = activate;
    kernels->clamp = clamp;
    kernels->narrow = narrow;
    kernels->widen = widen;
    kernels->max = max;
    kernels->exp_sum = exp_sum;
    kernels->mass = mass;
    kernels->soft_cap = soft_cap;
    kernels->mask = mask;
    kernels->draw = draw;
    kernels->perturb = perturb;
    kernels->gather = gather;
}

#endif
