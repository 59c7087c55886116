/* Numbers as a schema writes them: exact, and in base ten. */
#ifndef EAD_GRAMMAR_DECIMAL_H
#define EAD_GRAMMAR_DECIMAL_H

#include "grammar/work.h"

enum {
    EAD_DECIMAL_DIGITS = 320, /* enough for the greatest double, written out */
    EAD_DECIMAL_POWER = 1000,
    EAD_INFINITE_POWER = 30000
};

/* It has no padding, so it can be part of a key. */
typedef struct {
    int16_t sign;  /* -1, 0 or 1 */
    int16_t size;  /* of the digits; zero and infinity have none */
    int16_t power; /* of ten, at the first digit; for zero it is -EAD_INFINITE_POWER */
    int16_t plain; /* it was written with no point and no exponent, so Python reads it exactly */
    char digits[EAD_DECIMAL_DIGITS]; /* neither the first nor the last is a 0, and NULs follow */
} ead_decimal;

/* Reads the JSON numeral with which the text begins. Refuses one that is past the limits above. */
ead_decimal ead_decimal_parse(ead_work *work, const char *text);

/* The fewest digits that read back as the value, which may be infinite. */
ead_decimal ead_decimal_of_double(ead_work *work, double value);

/* The nearest double to a finite number. */
double ead_decimal_to_double(const ead_decimal *number);

int ead_decimal_compare(const ead_decimal *a, const ead_decimal *b);

/* The power of ten at the last digit, which is below 0 exactly if the number has a fraction. */
static inline int ead_decimal_last_power(const ead_decimal *number) {
    return number->size ? number->power - number->size + 1 : 0;
}

#endif
