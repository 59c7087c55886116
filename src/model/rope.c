#include "model/rope.h"

#include <math.h>

#include "kernels/math.h"

/* Llama 3 slows the long waves by `slow`, keeps the short ones, and blends those between. */
static float band_divisor(const ead_rope *rope, double frequency) {
    double turns = rope->trained_on * frequency / (2 * M_PI);
    if (rope->slow == 0 || turns >= rope->high)
        return 1;
    double blend = turns <= rope->low ? 0 : (turns - rope->low) / (rope->high - rope->low);
    return (float)(1 / ((1 - blend) / rope->slow + blend));
}

/* The roundings are those of transformers in float32. */
void ead_rotation_compute(ead_rotation *rotation) {
    const ead_rope *rope = &rotation->rope;
    for (size_t i = 0; i < rope->width / 2; i++) {
        const float plain = 1 / (float)ead_power((float)rope->base, (float)(2 * i) / (float)rope->width);
        const float divisor = rotation->divisors ? rotation->divisors[i] : band_divisor(rope, plain);
        rotation->frequencies[i] = plain / divisor / (float)rope->linear;
    }
}
