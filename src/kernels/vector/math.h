/* scalar/math.c, in lanes. */
#ifndef EAD_KERNELS_VECTOR_MATH_H
#define EAD_KERNELS_VECTOR_MATH_H

#include "kernels/vector/vector.h"

INLINE vf v_horner(const float *terms, size_t count, vf x) {
    vf sum = v_splat(terms[0]);
    EAD_UNROLL
    for (size_t i = 1; i < count; i++)
        sum = v_fma(sum, x, v_splat(terms[i]));
    return sum;
}

#define V_HORNER(terms, x) v_horner(terms, EAD_COUNT(terms), x)

/* For x <= EAD_EXP_MAX, or NaN. */
INLINE vf v_exp_bounded(vf x) {
    vf rounded = v_fma(x, v_splat(EAD_LOG2_E), v_splat(EAD_ROUNDER)), n = rounded - EAD_ROUNDER;
    vf r = v_fma(n, v_splat(-EAD_LN2_LOW), v_fma(n, v_splat(-EAD_LN2_HIGH), x));
    vf result = V_HORNER(ead_exp_terms, r) * (vf)(((vu)rounded + 127) << 23);
    return (vf)((vi)result & ~(x < EAD_EXP_MIN));
}

INLINE vf v_exp(vf x) {
    return v_select(x > EAD_EXP_MAX, v_splat(INFINITY), v_exp_bounded(x));
}

INLINE vf v_rough_exp2(vf x) {
    const vf bounded = v_max(v_splat(EAD_ROUGH_EXP2_MIN), x);
    const vf rounded = bounded + (EAD_ROUNDER + 127);
    return V_HORNER(ead_rough_exp2_terms, bounded - (rounded - (EAD_ROUNDER + 127))) *
           (vf)((vu)rounded << 23);
}

INLINE void v_log_split(vf x, vf *e, vf *f) {
    vu bits = (vu)x + (0x3F800000u - EAD_SQRT_HALF_BITS);
    *f = (vf)((bits & 0x7FFFFF) + EAD_SQRT_HALF_BITS) - 1;
    *e = v_from_int((vi)(bits >> 23) - 127);
}

INLINE vf v_log_parts(vf e, vf f) {
    return v_fma(e, v_splat(EAD_LN2_HIGH), v_fma(f * f, V_HORNER(ead_log_terms, f), f));
}

INLINE vf v_tanh(vf x) {
    vf size = v_abs(x), square = x * x;
    vf small = v_fma(size * square, V_HORNER(ead_tanh_terms, square), size);
    return v_with_sign(v_select(size < EAD_TANH_SMALL, small, 1 - 2 / (v_exp(size + size) + 1)), x);
}

INLINE vf v_normal_logit(vf x) {
    const vf square = x * x;
    return x *
           V_HORNER(ead_probit_terms, v_select(square < EAD_PROBIT_REACH, square, v_splat(EAD_PROBIT_REACH)));
}

INLINE vf v_uniform(uint64_t key, vu ids) {
    vu bits = ids + (uint32_t)key;
    EAD_NOISE_ROUND(bits);
    bits ^= (uint32_t)(key >> 32);
    EAD_NOISE_ROUND(bits);
    vf u = v_fma(v_from_int((vi)(bits >> 1)), v_splat(0x1p-31f), v_splat(0x1p-32f));
    return v_select(u < EAD_UNIFORM_MAX, u, v_splat(EAD_UNIFORM_MAX));
}

/* log(1 - u). */
INLINE vf v_log_rest(vf u) {
    vf e, f;
    v_log_split(1 - u, &e, &f);
    return v_log_parts(e, v_select(u < EAD_UNIFORM_SMALL, -u, f)); /* e is 0 there already */
}

INLINE vf v_log(vf x) {
    vf e, f;
    v_log_split(x, &e, &f);
    return v_log_parts(e, f);
}

INLINE vf v_softplus(vf x) {
    const vf rest = v_exp_bounded(-v_abs(x));
    vf e, f;
    v_log_split(1 + rest, &e, &f);
    const vf small = v_log_parts(e, v_select(rest < EAD_LOG_SMALL, rest, f)); /* e is 0 there already */
    return v_select(x < 0, v_splat(0), x) + small;
}

#endif
