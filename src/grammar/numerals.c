/* A numeral is compared with a bound as two things: its significant digits, in dictionary order, and the
 * power of ten of the first. The automaton's states are what must be remembered for that, and for being a
 * multiple. Digits are counted only as far as a bound can tell the counts apart. */
#include "grammar/numerals.h"

#include <float.h>

enum { BRIEF_WHOLE_DIGITS = 19, BRIEF_FRACTION_DIGITS = 20 };
enum { LEAST_DOUBLE_POWER = -324 };

/* Zeros may fill a multiple's fraction up to this many digits, as in a price. */
enum { PADDED_DIGITS = 2 };

/* The magnitudes that a sign allows. */
typedef struct {
    const ead_number_set *set;
    ead_decimal bounds[2];
    bool open[2];
    bool possible, has_zero;
    int most_compared, most_whole, most_zeros; /* from these counts on, the bounds see no difference */
} side;

typedef enum { START, SIGNED, WHOLE, FRACTION, E, E_DIGITS, FINISHED } part;

typedef struct {
    /* The fewest further digits that make the digits so far a multiple, and the least number that they can
     * spell. Unlike a remainder, this gives the smallest automaton: 7 states for a multiple of a million. */
    uint64_t owed;
    int16_t owed_digits;

    int16_t order[2]; /* against each bound: below, equal so far, or above */
    int16_t part, negative;
    int16_t count;    /* of digits in this part */
    int16_t compared; /* significant digits, while an order is open; otherwise 1. With none, it is zero. */
    int16_t settled;  /* the orders take in the power of ten too */
    int16_t exponent, least_exponent, most_exponent, unused;
} numeral;

static int lesser(int a, int b) {
    return a < b ? a : b;
}

static int greater(int a, int b) {
    return a > b ? a : b;
}

/* A point makes parsers read a double, and with more than DBL_DIG digits that may be no multiple. Where all
 * numbers are whole, a point only pads, so such a numeral goes without. */
static bool only_pads(const ead_number_set *set) {
    return set->multiple && set->scale == 0 && !set->whole;
}

static int16_t sign_of(int difference) {
    return (int16_t)((difference > 0) - (difference < 0));
}

/* ---- Multiples ---- */

static void owe_after(numeral *n, uint64_t multiple, char digit) {
    int size = greater(n->owed_digits - 1, 0);
    uint64_t limit = 1;
    for (int i = 0; i < size; i++)
        limit *= 10;
    uint64_t owed = (n->owed + multiple - (uint64_t)(digit - '0') * limit % multiple) % multiple;
    for (; owed >= limit; size++) {
        owed = owed * 10 % multiple;
        limit *= 10;
    }
    n->owed = owed;
    n->owed_digits = (int16_t)size;
}

/* Whether this many zeros after the digits so far make a multiple. */
static bool zeros_pay(const numeral *n, uint64_t multiple, int zeros) {
    enum { MOST_FACTORS = 64 }; /* of 2 or 5, in a multiple */
    uint64_t owed = n->owed;
    for (int size = n->owed_digits; owed && size < lesser(zeros, n->owed_digits + MOST_FACTORS); size++)
        owed = owed * 10 % multiple;
    return owed == 0 && n->owed_digits <= greater(zeros, 0);
}

/* ---- Bounds ---- */

static void compare_digit(numeral *n, const side *s, char digit) {
    if (n->compared == 0 && digit == '0')
        return;
    for (size_t i = 0; i < 2; i++)
        if (n->order[i] == 0)
            n->order[i] =
                sign_of(digit - (n->compared < s->bounds[i].size ? s->bounds[i].digits[n->compared] : '0'));
    n->compared = (int16_t)(n->order[0] && n->order[1] ? 1 : lesser(n->compared + 1, s->most_compared));
}

static void settle(numeral *n, const side *s, int power) {
    for (size_t i = 0; i < 2 && !n->settled; i++)
        if (power != s->bounds[i].power)
            n->order[i] = sign_of(power - s->bounds[i].power);
    n->settled = true;
}

/* Whether the digits, if they end here, are on the wrong side of a bound. */
static bool breaks(const numeral *n, const side *s, size_t bound) {
    const int order = n->order[bound] ? n->order[bound] : -(n->compared < s->bounds[bound].size);
    return order == 0 ? s->open[bound] : order == (bound ? 1 : -1);
}

static bool is_complete(numeral n, const side *s) {
    if (n.part == FINISHED)
        return true;
    if (n.count == 0)
        return false;
    if (n.part == E_DIGITS)
        return n.exponent >= n.least_exponent;
    if (n.compared == 0)
        return s->has_zero;
    if (!zeros_pay(&n, s->set->multiple, s->set->scale - (n.part == FRACTION ? n.count : 0)))
        return false;
    settle(&n, s, n.part == WHOLE ? n.count - 1 : 0);
    return !breaks(&n, s, 0) && !breaks(&n, s, 1);
}

/* ---- Steps. Each returns false where no numeral goes on so. ---- */

static bool add_whole_digit(numeral *n, const side *s, char digit) {
    const ead_number_set *set = s->set;
    if (!s->possible || (n->count && n->compared == 0) || (set->brief && n->count == BRIEF_WHOLE_DIGITS))
        return false;
    n->part = WHOLE;
    n->count = (int16_t)lesser(n->count + 1, s->most_whole);
    const int room = s->bounds[1].power + 1 - n->count;
    if (n->count > 1) { /* no exponent can follow, so the power of ten only grows */
        if (room < 0)
            return false;
        if (n->count - 1 > s->bounds[0].power)
            n->order[0] = 1;
        if (s->bounds[1].power == EAD_INFINITE_POWER)
            n->order[1] = -1;
    }
    compare_digit(n, s, digit);
    if (set->multiple)
        owe_after(n, set->multiple, digit);
    return n->owed_digits <= greater(room, 0) + set->scale;
}

static bool add_fraction_digit(numeral *n, const side *s, char digit) {
    const ead_number_set *set = s->set;
    const bool was_zero = n->compared == 0;
    compare_digit(n, s, digit);
    n->count++;
    if (was_zero && digit != '0')
        settle(n, s, -n->count);
    if (!was_zero && n->count > BRIEF_FRACTION_DIGITS) /* or a mantissa might never come to its exponent */
        settle(n, s, 0);
    if (n->settled && (n->order[0] < 0 || n->order[1] > 0))
        return false;
    if (set->multiple && n->count > set->scale)
        return digit == '0' && n->count <= PADDED_DIGITS;
    if (set->multiple) {
        owe_after(n, set->multiple, digit);
        return n->owed_digits <= set->scale - n->count;
    }
    if (set->brief)
        return n->count <= BRIEF_FRACTION_DIGITS;
    if (n->settled || n->compared == 0)
        n->count = (int16_t)lesser(n->count, n->settled ? 1 : s->most_zeros);
    return true;
}

/* What is left to remember is which exponents keep the mantissa within the bounds and a double's range. */
static void begin_exponent(numeral *n, const side *s) {
    const int least = s->bounds[0].power + breaks(n, s, 0);
    const int most = lesser(s->bounds[1].power, DBL_MAX_10_EXP) - breaks(n, s, 1);
    *n = (numeral){
        .part = E,
        .least_exponent = (int16_t)greater(least, s->set->brief ? -99 : LEAST_DOUBLE_POWER),
        .most_exponent = (int16_t)(s->set->brief ? lesser(most, 99) : most),
    };
}

/* From here on the limits are those of the exponent's magnitude. */
static void sign_exponent(numeral *n, bool negative) {
    const int least = negative ? -n->most_exponent : n->least_exponent;
    n->most_exponent = (int16_t)(negative ? -n->least_exponent : n->most_exponent);
    n->least_exponent = (int16_t)greater(least, 0);
    n->part = E_DIGITS;
}

static bool add_exponent_digit(numeral *n, const side *s, char digit) {
    if (n->part == E)
        sign_exponent(n, false);
    n->exponent = (int16_t)(n->exponent * 10 + digit - '0');
    n->count++;
    if (n->exponent > n->most_exponent)
        return false;
    if (n->count < (s->set->brief ? 2 : 3) && n->exponent * 10 <= n->most_exponent)
        return true;
    const bool fits = n->exponent >= n->least_exponent;
    *n = (numeral){.part = FINISHED};
    return fits;
}

static bool add(numeral *n, const side *s, char symbol) {
    if (symbol >= '0' && symbol <= '9')
        return n->part <= WHOLE      ? add_whole_digit(n, s, symbol)
               : n->part == FRACTION ? add_fraction_digit(n, s, symbol)
                                     : n->part != FINISHED && add_exponent_digit(n, s, symbol);
    const bool is_mantissa = !s->set->multiple && n->compared && !n->settled &&
                             (n->part == WHOLE ? n->count == 1 : n->part == FRACTION && n->count > 0);
    if (symbol == '-' && n->part == START) {
        n->part = SIGNED;
        n->negative = true;
    } else if ((symbol == '-' || symbol == '+') && n->part == E) {
        sign_exponent(n, symbol == '-');
    } else if (symbol == '.' && n->part == WHOLE && !s->set->whole) {
        if (only_pads(s->set) && n->count > DBL_DIG)
            return false;
        if (n->compared && !is_mantissa)
            settle(n, s, n->count - 1);
        n->part = FRACTION;
        n->count = 0;
    } else if ((symbol == 'e' || symbol == 'E') && is_mantissa) {
        begin_exponent(n, s);
    } else {
        return false;
    }
    return true;
}

/* ---- Sets ---- */

static side side_of(ead_work *work, const ead_number_set *set, bool negative) {
    const ead_decimal zero = ead_decimal_of_double(work, 0);
    side s = {.set = set, .most_compared = 1, .most_whole = 2, .most_zeros = 1};
    for (size_t i = 0; i < 2; i++) {
        const ead_decimal *given = &set->bounds[i ^ negative];
        s.bounds[i] = given->sign == (negative ? -1 : 1) ? *given : zero;
        s.open[i] = set->open[i ^ negative];
        if (s.bounds[i].size) {
            s.most_whole = greater(s.most_whole, s.bounds[i].power + 2);
            s.most_zeros = greater(s.most_zeros, -s.bounds[i].power);
        }
    }
    if (only_pads(set))
        s.most_whole = greater(s.most_whole, DBL_DIG + 1);
    if (set->brief)
        s.most_whole = BRIEF_WHOLE_DIGITS;
    s.has_zero = ead_number_set_has(set, &zero) && !(negative && (set->whole || set->brief));
    s.possible = s.bounds[1].sign != 0 || (s.has_zero && !negative);
    /* With the greatest double's digits, an infinite bound keeps an exponent from overflowing. */
    if (s.bounds[1].power == EAD_INFINITE_POWER && !set->multiple && !set->brief) {
        s.bounds[1] = ead_decimal_parse(work, "1.7976931348623157");
        s.bounds[1].power = EAD_INFINITE_POWER;
    }
    s.most_compared = greater(s.most_compared, greater(s.bounds[0].size, s.bounds[1].size));
    return s;
}

ead_dfa *ead_numerals(ead_work *work, const ead_number_set *set) {
    assert(set->multiple || !set->whole);
    const side sides[2] = {side_of(work, set, false), side_of(work, set, true)};
    ead_interner states = {0};
    ead_dfa_draft draft = {0};
    ead_intern(work, &states, &(numeral){.part = START}, sizeof(numeral));
    for (size_t i = 0; i < states.entries.count; i++) {
        const numeral *n = states.entries.data[i].key;
        const side *s = &sides[n->negative];
        ead_work_spend(work, 16);
        ead_dfa_begin_state(work, &draft, is_complete(*n, s));
        numeral last = *n;
        uint32_t to = (uint32_t)i;
        for (const char *symbol = "+-.0123456789Ee"; *symbol; symbol++) {
            numeral next = *n;
            if (!add(&next, s, *symbol))
                continue;
            if (memcmp(&next, &last, sizeof next) != 0)
                to = ead_intern(work, &states, &next, sizeof next);
            last = next;
            ead_dfa_add_edge(work, &draft, (uint32_t)*symbol, (uint32_t)*symbol, to);
        }
    }
    ead_interner_free(work, &states);
    return ead_dfa_finish(work, &draft);
}

bool ead_number_set_has(const ead_number_set *set, const ead_decimal *number) {
    if (ead_decimal_compare(number, &set->bounds[0]) < set->open[0] ||
        ead_decimal_compare(&set->bounds[1], number) < set->open[1])
        return false;
    if (!set->multiple)
        return true;
    const int zeros = ead_decimal_last_power(number) + set->scale;
    numeral n = {0};
    for (int i = 0; i < number->size; i++)
        owe_after(&n, set->multiple, number->digits[i]);
    return zeros >= 0 && zeros_pay(&n, set->multiple, zeros);
}
