/* drive_function_sums NAME FIRST STEP COUNT    prints the sum that conformance/functions.txt defines */
#include <inttypes.h>

#include "base/types.h"
#include "kernels/math.h"
#include "support/require.h"

static float apply(const char *name, uint32_t first, uint32_t step, uint32_t i) {
    const float x = ead_bits_float(first + i * step);
    if (strcmp(name, "noise") == 0)
        return ead_gumbel((uint64_t)first << 32 | step, i);
    if (strcmp(name, "exp") == 0)
        return ead_exp(x);
    if (strcmp(name, "log") == 0)
        return ead_log(x);
    if (strcmp(name, "tanh") == 0)
        return ead_tanh(x);
    float sine, cosine;
    ead_sin_cos(x, &sine, &cosine);
    REQUIRE(strcmp(name, "sin") == 0 || strcmp(name, "cos") == 0);
    return strcmp(name, "sin") == 0 ? sine : cosine;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 5);
    uint32_t numbers[3];
    for (size_t i = 0; i < 3; i++)
        numbers[i] = (uint32_t)strtoul(argv[2 + i], NULL, 0);
    uint64_t sum = 0;
    for (uint32_t i = 0; i < numbers[2]; i++)
        sum += (i + (uint64_t)1) * ead_float_bits(apply(argv[1], numbers[0], numbers[1], i));
    printf("0x%016" PRIx64 "\n", sum);
    return 0;
}
