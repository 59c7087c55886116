/* Numbers from text and to fixed-point text. The locale's decimal point is kept out of both. */
#include <inttypes.h>
#include <math.h>

#include "text/characters.h"
#include "text/template/print.h"

static unsigned digit_value(char c) {
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z' ? (unsigned)((c | 0x20) - 'a' + 10) : 36;
}

size_t ead_tpl_skip_digits(ead_str text, size_t at, unsigned base) {
    size_t end = at;
    while (at < text.size && digit_value(text.data[at]) < base) {
        end = ++at;
        at += at < text.size && text.data[at] == '_';
    }
    return end;
}

static bool skip_sign(ead_str text, size_t *at) {
    bool negative = *at < text.size && text.data[*at] == '-';
    *at += negative || (*at < text.size && text.data[*at] == '+');
    return negative;
}

tpl_value ead_tpl_parse_int(tpl_run *run, ead_str text, unsigned base) {
    ead_tpl_charge(run, text.size);
    size_t at = 0;
    bool negative = skip_sign(text, &at);
    if (at == text.size || ead_tpl_skip_digits(text, at, base) != text.size)
        return TPL_EMPTY(TPL_ABSENT);
    int64_t value = 0;
    for (; at < text.size; at++) {
        int64_t digit = digit_value(text.data[at]);
        if (text.data[at] != '_' && (__builtin_mul_overflow(value, (int64_t)base, &value) ||
                                     __builtin_add_overflow(value, negative ? -digit : digit, &value)))
            ead_tpl_lack(run, "an integer beyond 64 bits");
    }
    return ead_tpl_int(value);
}

/* Appends the digits from *at on to the scratch buffer, and returns how many there were. */
static int64_t copy_digits(tpl_run *run, ead_str text, size_t *at) {
    int64_t count = 0;
    for (size_t end = ead_tpl_skip_digits(text, *at, 10); *at < end; ++*at) {
        if (text.data[*at] != '_') {
            ead_buffer_add_byte(&run->scratch, text.data[*at]);
            count++;
        }
    }
    return count;
}

/* float() also reads the digits of other scripts, and three words. */
static void refuse_exotic(tpl_run *run, ead_str text, size_t at) {
    char word[10] = "";
    for (size_t i = 0; i < sizeof word - 1 && at + i < text.size; i++)
        word[i] = (char)(text.data[at + i] | 0x20);
    if (!strcmp(word, "inf") || !strcmp(word, "infinity") || !strcmp(word, "nan"))
        ead_tpl_float(run, INFINITY);
    while (at < text.size) {
        uint32_t code = ead_tpl_next_char(text, &at);
        if (code > 0x7F && ead_category_of(code) == EAD_ND)
            ead_tpl_lack(run, "reading the digit U+%04X", code);
    }
}

tpl_value ead_tpl_parse_float(tpl_run *run, ead_str text) {
    ead_tpl_charge(run, 40 + 4 * text.size);
    size_t at = 0;
    bool negative = skip_sign(text, &at);
    refuse_exotic(run, text, at);
    int64_t whole = copy_digits(run, text, &at), decimals = 0, exponent = 0;
    if (at < text.size && text.data[at] == '.') {
        at++;
        decimals = copy_digits(run, text, &at);
    }
    bool valid = whole + decimals > 0;
    if (valid && at < text.size) {
        tpl_value power = TPL_EMPTY(TPL_ABSENT);
        if ((text.data[at] | 0x20) == 'e')
            power = ead_tpl_parse_int(run, (ead_str){text.data + at + 1, text.size - at - 1}, 10);
        valid = power.kind == TPL_INT;
        exponent = power.integer < INT64_MIN / 2 ? INT64_MIN / 2 : power.integer;
    }
    ead_buffer_printf(&run->scratch, "e%" PRId64, exponent - decimals);
    double real = strtod(ead_tpl_scratch(run).data, NULL);
    return valid ? ead_tpl_float(run, negative ? -real : real) : TPL_EMPTY(TPL_ABSENT);
}

tpl_value ead_tpl_fixed_point(tpl_run *run, double real, int64_t decimals) {
    if (decimals < 0 || decimals > 100)
        ead_tpl_lack(run, "rounding to %" PRId64 " decimals", decimals);
    ead_tpl_charge(run, 500);
    ead_buffer_printf(&run->scratch, "%.*f", (int)decimals, real);
    ead_str text = ead_tpl_scratch(run);
    size_t begin = run->text.size;
    ead_tpl_write(run, (ead_str){text.data, strspn(text.data, "-0123456789")}, false);
    if (decimals) {
        ead_tpl_write_text(run, ".", false);
        ead_tpl_write_text(run, text.data + text.size - decimals, false);
    }
    return ead_tpl_take(run, begin);
}

int64_t ead_tpl_truncate(tpl_run *run, tpl_value number) {
    if (number.kind != TPL_FLOAT)
        return ead_tpl_need_int(run, number);
    if (number.real < -0x1p63 || number.real >= 0x1p63)
        ead_tpl_lack(run, "an integer beyond 64 bits");
    return (int64_t)number.real;
}
