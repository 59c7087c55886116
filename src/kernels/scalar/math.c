#include "kernels/scalar/elementary.h"

/* Each bit of the exponent contributes a repeated square root, which IEEE 754 rounds correctly. */
double ead_power(double base, double exponent) {
    double rest = fabs(exponent), result = 1, root = base;
    for (int bit = 0; bit < 64 && rest > 0; bit++) {
        if (rest >= 1) {
            result *= root;
            rest -= 1;
        }
        rest *= 2;
        root = sqrt(root);
    }
    return exponent < 0 ? 1 / result : result;
}
