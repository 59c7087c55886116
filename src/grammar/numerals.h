/* The ways to write the numbers of a set. */
#ifndef EAD_GRAMMAR_NUMERALS_H
#define EAD_GRAMMAR_NUMERALS_H

#include "grammar/decimal.h"
#include "grammar/dfa.h"

/* From here on, a double does not hold every integer. */
#define EAD_EXACT_LIMIT 0x1p53

/* Ten times a remainder still fits in 64 bits. */
#define EAD_MOST_MULTIPLE UINT64_C(999999999999999999)
enum { EAD_MULTIPLE_DIGITS = 18 };

typedef struct {
    double min, max; /* inclusive, or infinite */
} ead_number_range;

/* It has no padding, so it can be a key. */
typedef struct {
    uint64_t multiple;     /* each number, times 10^scale, is a multiple of this; 0 allows any number */
    ead_decimal bounds[2]; /* the lower and the upper one, which may be infinite */
    int32_t scale;
    bool open[2]; /* the bound itself is left out */
    bool whole;   /* numerals have no point and no exponent */
    bool brief;   /* as in grammar 1: at most 19 digits before the point, 20 after it and 2 in an exponent */
} ead_number_set;

/* Compares exactly. A numeral has an exponent only if there is no multiple, and only after a mantissa from 1
 * to below 10. */
ead_dfa *ead_numerals(ead_work *work, const ead_number_set *set);

bool ead_number_set_has(const ead_number_set *set, const ead_decimal *number);

#endif
