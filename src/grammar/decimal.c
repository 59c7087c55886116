#include "grammar/decimal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const ead_decimal zero = {.power = -EAD_INFINITE_POWER};

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static _Noreturn void refuse(ead_work *work) {
    ead_work_fail(work, EAD_ERR_UNSUPPORTED,
                  "a number has more than %d significant digits, or a power of ten past %d",
                  EAD_DECIMAL_DIGITS, EAD_DECIMAL_POWER);
}

ead_decimal ead_decimal_parse(ead_work *work, const char *text) {
    ead_decimal number = {.sign = *text == '-' ? -1 : 1};
    const char *start = text + (*text == '-'), *at = start;
    long power = (long)strspn(start, "0123456789") - 1;
    size_t seen = 0; /* digits, from the first that is not 0 */
    number.plain = true;
    for (; is_digit(*at) || *at == '.'; at++) {
        if (*at == '.') {
            number.plain = false;
        } else if (*at == '0') {
            power -= seen == 0;
            seen += seen > 0;
        } else if (seen < EAD_DECIMAL_DIGITS) {
            memset(number.digits + number.size, '0', seen - (size_t)number.size);
            number.digits[seen++] = *at;
            number.size = (int16_t)seen;
        } else {
            refuse(work);
        }
    }
    ead_work_spend(work, 16 + (size_t)(at - text));
    const bool has_exponent = *at == 'e' || *at == 'E';
    if (has_exponent)
        number.plain = false;
    if (number.size == 0) {
        number.sign = 0;
        number.power = zero.power;
        return number;
    }
    const long exponent = has_exponent ? strtol(at + 1, NULL, 10) : 0;
    if (exponent > EAD_DECIMAL_POWER - power || exponent < -EAD_DECIMAL_POWER - power)
        refuse(work);
    number.power = (int16_t)(power + exponent);
    return number;
}

ead_decimal ead_decimal_of_double(ead_work *work, double value) {
    if (value == 0)
        return zero;
    ead_decimal number = {.sign = value < 0 ? -1 : 1, .power = EAD_INFINITE_POWER};
    if (isinf(value))
        return number;
    char text[48];
    for (int precision = 0; precision < DBL_DECIMAL_DIG; precision++) {
        ead_work_spend(work, 32);
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }
    const char *at = text;
    for (; *at != 'e'; at++) /* the point is the locale's */
        if (is_digit(*at))
            number.digits[number.size++] = *at;
    number.power = (int16_t)strtol(at + 1, NULL, 10);
    return number;
}

double ead_decimal_to_double(const ead_decimal *number) {
    char text[EAD_DECIMAL_DIGITS + 16];
    snprintf(text, sizeof text, "0%.*se%d", number->size, number->digits, ead_decimal_last_power(number));
    return number->sign * strtod(text, NULL);
}

int ead_decimal_compare(const ead_decimal *a, const ead_decimal *b) {
    if (a->sign != b->sign)
        return a->sign < b->sign ? -1 : 1;
    const int order =
        a->power != b->power ? a->power - b->power : strncmp(a->digits, b->digits, EAD_DECIMAL_DIGITS);
    return a->sign * ((order > 0) - (order < 0));
}
