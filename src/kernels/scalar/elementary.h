/* The definitions of the functions in math.h. The CPU compiles them in math.c, and devices as they stand. */
#include "kernels/math.h"

EAD_INLINE float horner(EAD_IN_TABLE float *terms, size_t count, float x) {
    float sum = terms[0];
    for (size_t i = 1; i < count; i++)
        sum = fmaf(sum, x, terms[i]);
    return sum;
}

#define HORNER(terms, x) horner(terms, sizeof(terms) / sizeof(float), x)

EAD_FUNCTION float ead_exp(float x) {
    if (x < EAD_EXP_MIN)
        return 0;
    if (x > EAD_EXP_MAX)
        return INFINITY;
    float rounded = fmaf(x, EAD_LOG2_E, EAD_ROUNDER), n = rounded - EAD_ROUNDER;
    float r = fmaf(n, -EAD_LN2_LOW, fmaf(n, -EAD_LN2_HIGH, x));
    return HORNER(ead_exp_terms, r) * ead_bits_float((ead_float_bits(rounded) + 127) << 23);
}

EAD_FUNCTION float ead_rough_exp2(float x) {
    const float bounded = x < EAD_ROUGH_EXP2_MIN ? EAD_ROUGH_EXP2_MIN : x;
    const float rounded = bounded + (EAD_ROUNDER + 127);
    return HORNER(ead_rough_exp2_terms, bounded - (rounded - (EAD_ROUNDER + 127))) *
           ead_bits_float(ead_float_bits(rounded) << 23);
}

/* log(2^e * (1 + f)), for sqrt(1/2) <= 1 + f < sqrt(2). */
EAD_INLINE float log_parts(float e, float f) {
    return fmaf(e, EAD_LN2_HIGH, fmaf(f * f, HORNER(ead_log_terms, f), f));
}

EAD_FUNCTION float ead_log(float x) {
    uint32_t bits = ead_float_bits(x) + (0x3F800000u - EAD_SQRT_HALF_BITS);
    float f = ead_bits_float((bits & 0x7FFFFF) + EAD_SQRT_HALF_BITS) - 1;
    return log_parts((float)((int32_t)(bits >> 23) - 127), f);
}

EAD_FUNCTION float ead_softplus(float x) {
    const float rest = ead_exp(-fabsf(x));
    return (x < 0 ? 0 : x) + (rest < EAD_LOG_SMALL ? log_parts(0, rest) : ead_log(1 + rest));
}

EAD_FUNCTION float ead_tanh(float x) {
    float size = fabsf(x), square = x * x;
    if (size < EAD_TANH_SMALL)
        return copysignf(fmaf(size * square, HORNER(ead_tanh_terms, square), size), x);
    return copysignf(1 - 2 / (ead_exp(size + size) + 1), x);
}

EAD_FUNCTION float ead_normal_logit(float x) {
    const float square = x * x;
    return x * HORNER(ead_probit_terms, square < EAD_PROBIT_REACH ? square : EAD_PROBIT_REACH);
}

EAD_FUNCTION void ead_sin_cos(float x, float *sine, float *cosine) {
    /* x = n * pi/2 + r, with pi/2 in three parts. The polynomials reach to |r| = 1, because n may be
     * off by a little for a large x. */
    float rounded = fmaf(x, 0x1.45f306p-1f, EAD_ROUNDER), n = rounded - EAD_ROUNDER;
    float r = fmaf(n, 0x1.ee59dap-50f, fmaf(n, 0x1.777a5cp-25f, fmaf(n, -0x1.921fb6p0f, x)));
    float square = r * r;
    float s = fmaf(r * square, HORNER(ead_sin_terms, square), r), c = HORNER(ead_cos_terms, square);
    const uint32_t quadrant = ead_float_bits(rounded);
    const float first = quadrant & 1 ? c : s, second = quadrant & 1 ? -s : c;
    *sine = quadrant & 2 ? -first : first;
    *cosine = quadrant & 2 ? -second : second;
}

EAD_FUNCTION float ead_uniform(uint64_t key, uint32_t id) {
    uint32_t bits = id + (uint32_t)key;
    EAD_NOISE_ROUND(bits);
    bits ^= (uint32_t)(key >> 32);
    EAD_NOISE_ROUND(bits);
    float u = fmaf((float)(int32_t)(bits >> 1), 0x1p-31f, 0x1p-32f);
    return u < EAD_UNIFORM_MAX ? u : EAD_UNIFORM_MAX;
}

EAD_FUNCTION float ead_gumbel(uint64_t key, uint32_t id) {
    float u = ead_uniform(key, id);
    float log_rest =
        u < EAD_UNIFORM_SMALL ? log_parts(0, -u) : ead_log(1 - u); /* 1 - u would lose a small u */
    return -ead_log(-log_rest);
}
