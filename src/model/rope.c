/* How fast each pair of a head turns with the position. */
#include "kernels/math.h"
#include "model/config.h"

/* Llama 3 slows the long waves by `slow`, keeps the short ones, and blends those between. */
static float band_divisor(const ead_rope *rope, double frequency) {
    double turns = rope->trained_on * frequency / (2 * M_PI);
    if (rope->slow == 0 || turns >= rope->high)
        return 1;
    double blend = turns <= rope->low ? 0 : (turns - rope->low) / (rope->high - rope->low);
    return (float)(1 / ((1 - blend) / rope->slow + blend));
}

/* The roundings are those of transformers in float32. */
void ead_rope_frequencies(float *out, const ead_rope *rope, size_t head_dim, const float *divisors) {
    for (size_t i = 0; i < head_dim / 2; i++) {
        float frequency = 1 / (float)ead_power((float)rope->base, (float)(2 * i) / (float)head_dim);
        out[i] = frequency / (divisors ? divisors[i] : band_divisor(rope, frequency)) / (float)rope->linear;
    }
}
