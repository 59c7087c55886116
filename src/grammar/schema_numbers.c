/* What a list of terms allows of a number, and the numerals for that. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/json_write.h"
#include "grammar/schema.h"

/* ---- A document's numbers ---- */

ead_decimal ead_schemas_decimal(ead_schemas *c, const json_t *value) {
    if (json_is_integer(value)) {
        char text[24];
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return ead_decimal_parse(c->work, text);
    }
    const char *text = ead_interned(&c->document.numerals, &(uintptr_t){(uintptr_t)value}, sizeof(uintptr_t));
    return text ? ead_decimal_parse(c->work, text) : ead_decimal_of_double(c->work, json_real_value(value));
}

bool ead_numbers_are_equal(ead_schemas *c, const json_t *a, const json_t *b) {
    if (json_number_value(a) != json_number_value(b))
        return false;
    const ead_decimal x = ead_schemas_decimal(c, a), y = ead_schemas_decimal(c, b);
    return ead_decimal_compare(&x, &y) == 0;
}

/* ---- Multiples ---- */

/* A positive number as rest * 2^twos * 5^fives. The powers may be negative. */
typedef struct {
    uint64_t rest;
    int twos, fives;
} factors;

static _Noreturn void refuse_multiple(ead_schemas *c) {
    ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "a multiple of more than %d digits cannot be enforced",
                  EAD_MULTIPLE_DIGITS);
}

static uint64_t times(ead_schemas *c, uint64_t a, uint64_t b) {
    assert(b > 0);
    if (a > EAD_MOST_MULTIPLE / b)
        refuse_multiple(c);
    return a * b;
}

static factors factors_of(ead_schemas *c, const json_t *value) {
    const ead_decimal number = ead_schemas_decimal(c, value);
    if (number.size > EAD_MULTIPLE_DIGITS)
        refuse_multiple(c);
    if (number.sign <= 0)
        ead_work_fail(c->work, EAD_ERR_ARG, "must be above 0");
    factors f = {.twos = ead_decimal_last_power(&number), .fives = ead_decimal_last_power(&number)};
    for (int i = 0; i < number.size; i++)
        f.rest = f.rest * 10 + (uint64_t)(number.digits[i] - '0');
    for (; f.rest % 2 == 0; f.rest /= 2)
        f.twos++;
    for (; f.rest % 5 == 0; f.rest /= 5)
        f.fives++;
    return f;
}

static factors least_common_multiple(ead_schemas *c, factors a, factors b) {
    uint64_t divisor = a.rest;
    for (uint64_t other = b.rest; other;) {
        const uint64_t remainder = divisor % other;
        divisor = other;
        other = remainder;
    }
    return (factors){
        .rest = times(c, a.rest / divisor, b.rest),
        .twos = a.twos > b.twos ? a.twos : b.twos,
        .fives = a.fives > b.fives ? a.fives : b.fives,
    };
}

static void read_multiple(ead_schemas *c, const ead_terms *terms, ead_number_set *set) {
    factors all = {.rest = set->whole};
    for (size_t i = 0; i < terms->count; i++) {
        const json_t *value = ead_keyword(c, terms->data[i], "multipleOf");
        if (value)
            all = all.rest ? least_common_multiple(c, all, factors_of(c, value)) : factors_of(c, value);
    }
    const int least = all.twos < all.fives ? all.twos : all.fives;
    set->scale = least < 0 ? -least : 0;
    set->multiple = all.rest;
    for (int i = 0; i < all.twos + set->scale; i++)
        set->multiple = times(c, set->multiple, 2);
    for (int i = 0; i < all.fives + set->scale; i++)
        set->multiple = times(c, set->multiple, 5);
}

/* ---- Bounds ---- */

enum { LOWER, UPPER };

static void narrow(ead_number_set *set, size_t end, ead_decimal bound, bool open) {
    const int order = ead_decimal_compare(&bound, &set->bounds[end]) * (end == UPPER ? -1 : 1);
    if (order > 0 || (order == 0 && open)) {
        set->bounds[end] = bound;
        set->open[end] = open;
    }
}

static void read_bound(ead_schemas *c, ead_term term, size_t end, ead_number_set *set) {
    const json_t *open = ead_keyword(c, term, end == UPPER ? "exclusiveMaximum" : "exclusiveMinimum");
    if (json_is_number(open))
        narrow(set, end, ead_schemas_decimal(c, open), true);
    const json_t *closed = ead_keyword(c, term, end == UPPER ? "maximum" : "minimum");
    if (closed)
        narrow(set, end, ead_schemas_decimal(c, closed), json_is_true(open));
}

/* These are the formats of OpenAPI's registry. */
static void read_format(ead_schemas *c, ead_term term, ead_number_set *set) {
    static const struct {
        const char *name, *bounds[2];
    } formats[] = {
        {"int8", {"-128", "127"}},
        {"int16", {"-32768", "32767"}},
        {"int32", {"-2147483648", "2147483647"}},
        {"int64", {"-9223372036854775808", "9223372036854775807"}},
        {"uint8", {"0", "255"}},
        {"uint16", {"0", "65535"}},
        {"uint32", {"0", "4294967295"}},
        {"uint64", {"0", "18446744073709551615"}},
        {"float", {"-3.4028235e38", "3.4028235e38"}},
        {"double", {"-1.7976931348623157e308", "1.7976931348623157e308"}},
    };
    const ead_str name = ead_json_str(ead_keyword(c, term, "format"));
    for (size_t i = 0; i < EAD_COUNT(formats); i++)
        for (size_t end = LOWER; end <= UPPER && ead_str_is(name, formats[i].name); end++)
            narrow(set, end, ead_decimal_parse(c->work, formats[i].bounds[end]), false);
}

static ead_number_set set_of(ead_schemas *c, const ead_terms *terms, unsigned types) {
    ead_number_set set = {.whole = !(types & EAD_T_FRACTION), .brief = c->grammar == 1};
    const ead_number_range range =
        set.brief ? ead_terms_range(c, terms, true) : (ead_number_range){-INFINITY, INFINITY};
    set.bounds[LOWER] = ead_decimal_of_double(c->work, range.min);
    set.bounds[UPPER] = ead_decimal_of_double(c->work, range.max);
    for (size_t i = 0; i < terms->count && !set.brief; i++) {
        read_format(c, terms->data[i], &set);
        read_bound(c, terms->data[i], LOWER, &set);
        read_bound(c, terms->data[i], UPPER, &set);
    }
    read_multiple(c, terms, &set);
    if (set.brief && set.scale)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "grammar 1 enforces only a whole number");
    /* To allow 5.0 for 5, digits must be counted, which a large multiple has no states to spare for. */
    enum { MOST_PADDED = 1000 };
    set.whole |= set.scale == 0 && set.multiple > (set.brief ? 0 : MOST_PADDED);
    return set;
}

/* Validators read a numeral with a point or an exponent as a double. This moves a bound inwards if the
 * rounding of a numeral within it could break it. */
static void allow_for_rounding(ead_work *work, ead_number_set *set, size_t end) {
    const ead_decimal *bound = &set->bounds[end];
    if (bound->power == EAD_INFINITE_POWER)
        return;
    const double nearest = ead_decimal_to_double(bound);
    bool moves = set->open[end];
    if (bound->plain && fabs(nearest) >= EAD_EXACT_LIMIT && isfinite(nearest)) {
        char text[EAD_DECIMAL_DIGITS];
        snprintf(text, sizeof text, "%.0f", nearest);
        const ead_decimal read = ead_decimal_parse(work, text);
        moves |= ead_decimal_compare(&read, bound) == (end == UPPER ? 1 : -1);
    }
    if (moves)
        narrow(set, end, ead_decimal_of_double(work, nextafter(nearest, end == UPPER ? -INFINITY : INFINITY)),
               false);
}

static ead_dfa *numerals_of(ead_work *work, const ead_number_set *exact) {
    if (exact->whole || exact->brief)
        return ead_numerals(work, exact);
    ead_number_set rounded = *exact;
    bool loses_integers = false;
    for (size_t end = LOWER; end <= UPPER; end++) {
        allow_for_rounding(work, &rounded, end);
        loses_integers |= exact->bounds[end].power >= DBL_DIG &&
                          ead_decimal_compare(&rounded.bounds[end], &exact->bounds[end]) != 0;
    }
    ead_dfa *dfa = ead_numerals(work, &rounded);
    if (!loses_integers)
        return dfa;
    ead_number_set integers = *exact;
    integers.whole = true;
    integers.multiple = exact->multiple ? exact->multiple : 1;
    return ead_dfa_unite(work, dfa, ead_numerals(work, &integers));
}

ead_shape *ead_number_shape(ead_schemas *c, const ead_terms *terms, unsigned types) {
    const ead_number_set set = set_of(c, terms, types);
    const uint32_t number = ead_intern(c->work, &c->ranges, &set, sizeof set);
    if (!c->ranges.entries.data[number].value)
        c->ranges.entries.data[number].value =
            ead_shape_of_text(c->work, EAD_BARE, numerals_of(c->work, &set), 0, EAD_UNBOUNDED);
    return c->ranges.entries.data[number].value;
}

/* ---- Listed numbers ---- */

enum { LONGEST_NUMERAL = EAD_DECIMAL_POWER + EAD_DECIMAL_DIGITS + 16 };

/* Writes the digits with the first at this power of ten, and then the suffix. */
static void add_spelling(ead_schemas *c, const ead_decimal *number, int power, const char *suffix,
                         ead_interner *numerals) {
    char text[LONGEST_NUMERAL], *at = text;
    if (number->sign < 0)
        *at++ = '-';
    for (int place = power > 0 ? power : 0; place >= 0 || place > power - number->size; place--) {
        if (place == -1)
            *at++ = '.';
        const int index = power - place;
        *at++ = (char)(index >= 0 && index < number->size ? number->digits[index] : '0');
    }
    at = stpcpy(at, suffix);
    ead_intern(c->work, numerals, text, (size_t)(at - text));
}

/* The spellings are those of Python and JavaScript. A whole number gains a point only where the schema
 * suggests one, and a large one that has an exponent keeps it, since Python would not find the two equal. */
static void add_spellings(ead_schemas *c, const ead_decimal *number, unsigned types, ead_interner *numerals) {
    enum { LEAST_PLAIN = -4, MOST_PLAIN = 15 };
    const bool whole = !(types & EAD_T_FRACTION);
    const int power = number->size ? number->power : 0;
    if (whole || number->plain || power <= MOST_PLAIN)
        add_spelling(c, number, power, "", numerals);
    if (whole)
        return;
    if (ead_decimal_last_power(number) >= 0 &&
        (number->plain ? types != EAD_T_ANY && power < MOST_PLAIN : power <= MOST_PLAIN))
        add_spelling(c, number, power, ".0", numerals);
    if (number->plain || (power >= LEAST_PLAIN && power <= MOST_PLAIN))
        return;
    char exponents[3][16];
    snprintf(exponents[0], sizeof *exponents, "e%d", power);
    snprintf(exponents[1], sizeof *exponents, "e%+d", power);
    snprintf(exponents[2], sizeof *exponents, "e%+03d", power);
    for (size_t i = 0; i < EAD_COUNT(exponents); i++)
        add_spelling(c, number, 0, exponents[i], numerals);
}

/* Grammar 1 judges a listed number as a double, and has one spelling for it. */
static void add_listed_double(ead_schemas *c, const json_t *value, ead_number_range range, uint64_t multiple,
                              ead_interner *numerals) {
    const double number = json_number_value(value);
    const bool exact = fabs(number) < EAD_EXACT_LIMIT;
    if (!exact && c->document.rounded)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "a number this large cannot be kept exact in a schema with an integer past 64 bits");
    const bool divides =
        !multiple || (json_is_integer(value) ? json_integer_value(value) % (json_int_t)multiple == 0
                                             : fmod(number, (double)multiple) == 0);
    if (number < range.min || number > range.max || !divides)
        return;
    ead_work_spend(c->work, json_is_integer(value) ? 64 : 2048);
    ead_buffer text = {0};
    if (json_is_integer(value))
        ead_buffer_printf(&text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (exact && number == floor(number) && (c->document.rounded || multiple))
        ead_buffer_printf(&text, "%.0f", number);
    else
        ead_json_write_double(&text, number);
    char copy[32];
    const size_t size = text.failed ? 0 : text.size;
    assert(size < sizeof copy);
    memcpy(copy, ead_buffer_view(&text).data, size);
    ead_buffer_free(&text);
    if (size == 0)
        ead_work_stop(c->work, ead_fail_nomem(c->work->err));
    ead_intern(c->work, numerals, copy, size);
}

void ead_add_listed_number(ead_schemas *c, const ead_terms *terms, unsigned types, const json_t *value,
                           ead_interner *numerals) {
    const ead_number_set set = set_of(c, terms, types);
    if (set.brief) {
        const ead_number_range range = ead_terms_range(c, terms, true);
        ead_schemas_point(c, value, NULL);
        add_listed_double(c, value, range, set.multiple, numerals);
        return;
    }
    ead_schemas_point(c, value, NULL);
    const ead_decimal number = ead_schemas_decimal(c, value);
    ead_work_spend(c->work, 64 + 8 * (size_t)number.size);
    if (ead_number_set_has(&set, &number))
        add_spellings(c, &number, types, numerals);
}
