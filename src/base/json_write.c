#include "base/json_write.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

static void write_escape(ead_buffer *out, uint32_t code) {
    static const char plain[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = code < 0x80 ? memchr(plain, (int)code, sizeof plain - 1) : NULL;
    if (found)
        ead_buffer_printf(out, "\\%c", letters[found - plain]);
    else if (code > 0xFFFF)
        ead_buffer_printf(out, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    else
        ead_buffer_printf(out, "\\u%04x", code);
}

static bool is_plain(char byte) {
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

void ead_json_write_string(ead_buffer *out, ead_str text, bool ascii) {
    ead_buffer_add_byte(out, '"');
    for (size_t at = 0; at < text.size;) {
        const size_t start = at;
        while (at < text.size && is_plain(text.data[at]))
            at++;
        ead_buffer_add(out, text.data + start, at - start);
        if (at == text.size)
            break;
        uint32_t code = 0xFFFD;
        int length = ead_utf8_decode(text.data + at, text.size - at, &code);
        at += length ? (size_t)abs(length) : text.size - at;
        char bytes[4];
        if (code < 0x20 || code == '"' || code == '\\' || (ascii && code > 0x7E))
            write_escape(out, code);
        else
            ead_buffer_add(out, bytes, ead_utf8_encode(code, bytes));
    }
    ead_buffer_add_byte(out, '"');
}

enum { NUMBER_SIZE = 48 };

/* Prints the fewest digits, perhaps with zeros after them, and returns what they read back as. A normal
 * number that needs fewer digits than its type always keeps is printed as those and zeros, so the search
 * starts there. printf and strtod agree on the locale's decimal point. */
static double print_shortest(char text[NUMBER_SIZE], double value, bool narrow) {
    const int kept = narrow ? FLT_DIG : DBL_DIG;
    const bool normal = fabs(value) >= (narrow ? FLT_MIN : DBL_MIN);
    for (int precision = normal ? kept - 1 : 0;; precision++) {
        snprintf(text, NUMBER_SIZE, "%.*e", precision, value);
        const double back = strtod(text, NULL);
        if (precision == 16 ||
            (narrow ? (float)back == (float)value && strtof(text, NULL) == (float)value : back == value))
            return back;
    }
}

double ead_shortest_double(float value) {
    char text[NUMBER_SIZE];
    return print_shortest(text, value, true);
}

static void write_shortest(ead_buffer *out, double value, bool narrow) {
    assert(isfinite(value));
    char text[NUMBER_SIZE], digits[24] = "";
    print_shortest(text, value, narrow);
    int count = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            digits[count++] = *at;
    while (count > 1 && digits[count - 1] == '0')
        digits[--count] = '\0';
    int exponent = (int)strtol(at + 1, NULL, 10), whole = exponent + 1;

    static const char zeros[] = "0000000000000000";
    if (signbit(value))
        ead_buffer_add_byte(out, '-');
    if (exponent < -4 || exponent >= 16)
        ead_buffer_printf(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (whole <= 0)
        ead_buffer_printf(out, "0.%.*s%s", -whole, zeros, digits);
    else if (whole >= count)
        ead_buffer_printf(out, "%s%.*s.0", digits, whole - count, zeros);
    else
        ead_buffer_printf(out, "%.*s.%s", whole, digits, digits + whole);
}

void ead_json_write_double(ead_buffer *out, double value) {
    write_shortest(out, value, false);
}

void ead_json_write_float(ead_buffer *out, float value) {
    write_shortest(out, value, true);
}

void ead_json_write_ids(ead_buffer *out, const int32_t *ids, size_t count) {
    ead_buffer_add_byte(out, '[');
    for (size_t i = 0; i < count; i++)
        ead_buffer_printf(out, "%s%d", i ? "," : "", ids[i]);
    ead_buffer_add_byte(out, ']');
}
