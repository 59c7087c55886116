#include "record/rounding.h"

#include <float.h>
#include <math.h>

#include "base/json_write.h"

enum { LEAST_DECIMALS = 2, LEAST_DIGITS = 3 }; /* fewer would let a made-up number pass */

static int leading_power(double value) {
    char text[40];
    snprintf(text, sizeof text, "%.16e", value);
    const char *exponent = strchr(text, 'e');
    return exponent ? (int)strtol(exponent + 1, NULL, 10) : 0;
}

static double power_of_ten(int power) {
    char text[16];
    snprintf(text, sizeof text, "1e%d", power);
    return strtod(text, NULL);
}

/* The fewest that read back as this double. */
static int count_digits(double value) {
    int digits = 1;
    for (char text[40]; digits < 17; digits++) {
        snprintf(text, sizeof text, "%.*e", digits - 1, value);
        if (strtod(text, NULL) == value)
            break;
    }
    return digits;
}

/* A parser's error, or a float32's, leaves stray digits after a rounded number. */
static double as_meant(double value) {
    return fabs(value) < FLT_MAX ? ead_shortest_double((float)value) : value;
}

void ead_precision_observe(ead_precision *p, const json_t *logprobs) {
    const double value = as_meant(json_number_value(logprobs));
    for (size_t i = 0; i < json_array_size(logprobs); i++)
        ead_precision_observe(p, json_array_get(logprobs, i));
    if (value >= 0) /* an id, or no number */
        return;
    const int digits = count_digits(value), decimals = digits - 1 - leading_power(value);
    p->digits = digits > p->digits ? digits : p->digits;
    p->decimals = decimals > p->decimals ? decimals : p->decimals;
}

/* A tool starts from the digits that were written, or from the float that they stand for. */
static bool is_within_half(double given, float exact, int last_power) {
    const double distance = fmin(fabs(given - exact), fabs(given - ead_shortest_double(exact)));
    return distance <= 0.5 * power_of_ten(last_power) * (1 + 1e-6);
}

/* Zeros at the end are not written, so numbers that look shorter than the least are held to it. */
bool ead_is_rounded(ead_precision p, double given, float exact) {
    if (p.digits == 0) /* none was observed */
        return false;
    given = as_meant(given);
    const int decimals = p.decimals > LEAST_DECIMALS ? p.decimals : LEAST_DECIMALS;
    const int digits = p.digits > LEAST_DIGITS ? p.digits : LEAST_DIGITS;
    return is_within_half(given, exact, -decimals) ||
           (given < 0 && is_within_half(given, exact, leading_power(given) + 1 - digits));
}
