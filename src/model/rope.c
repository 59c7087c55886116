#include "model/rope.h"

#include <math.h>

#include "kernels/math.h"

/* For a positive, finite x. Squaring a number doubles its logarithm, which brings out the next bit. Unlike
 * ead_log, this is so close that an amplitude rounds to the float that a GGUF holds. */
static double logarithm(double x) {
    int exponent;
    x = 2 * frexp(x, &exponent);
    double bits = exponent - 1, bit = 1;
    for (int i = 0; i < 52; i++) {
        x *= x;
        bit /= 2;
        if (x >= 2) {
            x /= 2;
            bits += bit;
        }
    }
    return bits * M_LN2;
}

double ead_yarn_amplitude(double factor, double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * logarithm(factor) + 1;
}

double ead_longrope_amplitude(double factor, size_t trained_on) {
    return factor <= 1 ? 1 : sqrt(1 + logarithm(factor) / logarithm((double)trained_on));
}

/* Llama 3 slows the long waves by `slow`, keeps the short ones, and blends those between. */
static float band_divisor(const ead_rope *rope, double frequency) {
    double turns = rope->trained_on * frequency / (2 * M_PI);
    if (rope->slow == 0 || turns >= rope->high)
        return 1;
    double blend = turns <= rope->low ? 0 : (turns - rope->low) / (rope->high - rope->low);
    return (float)(1 / ((1 - blend) / rope->slow + blend));
}

/* The number, seldom whole, of the pair that turns so many times in the original context. */
static double pair_that_turns(const ead_rope *rope, double turns) {
    const double wavelength = rope->trained_on / (turns * 2 * M_PI);
    return (double)rope->width * logarithm(wavelength) / (2 * logarithm((float)rope->base));
}

static float yarn_frequency(const ead_rope *rope, size_t pair, float power) {
    const ead_yarn *yarn = &rope->yarn;
    double first = pair_that_turns(rope, yarn->beta_fast), last = pair_that_turns(rope, yarn->beta_slow);
    first = fmax(yarn->truncate ? floor(first) : first, 0);
    last = fmin(yarn->truncate ? ceil(last) : last, (double)rope->width - 1);
    if (last == first)
        last += 0.001;
    const float ramp = ((float)pair - (float)first) / (float)(last - first);
    const float kept = 1 - fminf(fmaxf(ramp, 0), 1);
    return 1 / (yarn->factor * power) * (1 - kept) + 1 / power * kept;
}

/* The roundings are those of transformers in float32. */
static float frequency(const ead_rotation *rotation, size_t pair, const float *factors) {
    const ead_rope *rope = &rotation->rope;
    if (pair + rope->n_still >= rope->width / 2 ||
        (rotation->divisors && rotation->divisors[pair] == EAD_STILL_DIVISOR))
        return 0;
    const float power = (float)ead_power((float)rope->base, (float)(2 * pair) / (float)rope->width);
    if (rope->long_from)
        return 1 / (factors[pair] * power);
    if (rope->yarn.factor != 0)
        return yarn_frequency(rope, pair, power);
    const float plain = 1 / power;
    const float divisor = rotation->divisors ? rotation->divisors[pair] : band_divisor(rope, plain);
    return plain / divisor / (float)rope->linear;
}

void ead_rotation_compute(ead_rotation *rotation) {
    const ead_rope *rope = &rotation->rope;
    const float *short_factors = rotation->short_factors ? rotation->short_factors : rope->short_factors;
    const float *long_factors = rotation->long_factors ? rotation->long_factors : rope->long_factors;
    const size_t half = rope->width / 2;
    for (size_t i = 0; i < half; i++) {
        rotation->frequencies[i] = frequency(rotation, i, short_factors);
        rotation->frequencies[half + i] = frequency(rotation, i, long_factors);
    }
}
