#include "formats/json.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

enum { DEEPEST = 2048, LONGEST_QUOTE = 20 };

typedef struct {
    ead_str text;
    size_t at, flags;
    ead_buffer scratch;  /* a stack of the keys whose values are being read, and then the current token */
    const char *problem; /* NULL after a failure: there was no memory */
    bool overflow;
} parser;

/* The byte that is next, or -1. */
static int peek(const parser *p) {
    return p->at < p->text.size ? (uint8_t)p->text.data[p->at] : -1;
}

static ead_str rest(const parser *p) {
    return (ead_str){p->text.data + p->at, p->text.size - p->at};
}

static bool accept(parser *p, char wanted) {
    const bool found = peek(p) == wanted;
    p->at += found;
    return found;
}

static void skip_space(parser *p) {
    while (accept(p, ' ') || accept(p, '\n') || accept(p, '\t') || accept(p, '\r'))
        ;
}

static bool accept_token(parser *p, char wanted) {
    skip_space(p);
    return accept(p, wanted);
}

static bool refuse(parser *p, size_t at, const char *problem) {
    p->at = at;
    p->problem = problem;
    return false;
}

/* ---- Strings ---- */

/* Reads \uXXXX. */
static bool read_unit(ead_str text, size_t at, uint32_t *unit) {
    if (text.size < at + 6 || text.data[at] != '\\' || text.data[at + 1] != 'u')
        return false;
    *unit = 0;
    for (size_t i = at + 2; i < at + 6; i++) {
        const unsigned byte = (uint8_t)text.data[i], digit = byte - '0', letter = (byte | 0x20u) - 'a';
        if (digit > 9 && letter > 5)
            return false;
        *unit = *unit << 4 | (digit <= 9 ? digit : letter + 10);
    }
    return true;
}

size_t ead_json_unescape(ead_str text, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = text.size >= 2 ? memchr(letters, text.data[1], sizeof letters - 1) : NULL;
    if (letter) {
        *code = (uint8_t)meanings[letter - letters];
        return 2;
    }
    if (!read_unit(text, 0, code))
        return 0;
    if (*code >> 11 != 0x1B)
        return 6;
    uint32_t low;
    if (*code >= 0xDC00 || !read_unit(text, 6, &low) || low >> 10 != 0x37)
        return 0;
    *code = 0x10000 + (*code - 0xD800) * 0x400 + (low - 0xDC00);
    return 12;
}

/* Adds the string whose quote was just read to the scratch. */
static bool read_string(parser *p, bool allow_nul) {
    for (;;) {
        const size_t start = p->at;
        while (peek(p) >= 0x20 && peek(p) != '"' && peek(p) != '\\')
            p->at++;
        const size_t valid = ead_utf8_valid_prefix(p->text.data + start, p->at - start);
        if (start + valid < p->at)
            return refuse(p, start + valid, "invalid UTF-8");
        ead_buffer_add(&p->scratch, p->text.data + start, valid);
        if (accept(p, '"'))
            return !p->scratch.failed;
        if (peek(p) != '\\')
            return refuse(p, p->at, peek(p) < 0 ? "'\"' expected" : "a control character in a string");
        uint32_t code;
        const size_t length = ead_json_unescape(rest(p), &code);
        if (!length || (!code && !allow_nul))
            return refuse(p, p->at, length ? "a NUL is not allowed" : "invalid escape");
        char bytes[4];
        ead_buffer_add(&p->scratch, bytes, ead_utf8_encode(code, bytes));
        p->at += length;
    }
}

/* ---- Numbers ---- */

static bool skip_digits(parser *p) {
    const size_t start = p->at;
    while (peek(p) >= '0' && peek(p) <= '9')
        p->at++;
    return p->at > start;
}

static bool skip_number(parser *p, bool *whole) {
    accept(p, '-');
    if (!accept(p, '0') && !skip_digits(p))
        return false;
    const size_t end = p->at;
    if (accept(p, '.') && !skip_digits(p))
        return false;
    if (accept(p, 'e') || accept(p, 'E')) {
        p->at += peek(p) == '+' || peek(p) == '-';
        if (!skip_digits(p))
            return false;
    }
    *whole = p->at == end;
    return true;
}

/* The program's own locale may have another decimal point. */
static bool to_double(const char *text, double *out) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    *out = strtod_l(text, NULL, plain);
    freelocale(plain);
    return true;
}

static json_t *read_number(parser *p) {
    const size_t start = p->at, base = p->scratch.size;
    bool whole;
    if (!skip_number(p, &whole)) {
        refuse(p, start, "a value expected");
        return NULL;
    }
    ead_buffer_add(&p->scratch, p->text.data + start, p->at - start);
    if (p->scratch.failed)
        return NULL;
    const char *token = p->scratch.data + base;
    if (whole && !(p->flags & JSON_DECODE_INT_AS_REAL)) {
        errno = 0;
        const long long integer = strtoll(token, NULL, 10);
        if (errno != ERANGE)
            return json_integer(integer);
    } else {
        double real;
        if (!to_double(token, &real))
            return NULL;
        if (isfinite(real))
            return json_real(real);
    }
    p->overflow = true;
    refuse(p, start, "a number is too large");
    return NULL;
}

/* ---- Values ---- */

static json_t *read_value(parser *p, size_t depth);

static bool read_member(parser *p, json_t *object, size_t depth) {
    const size_t base = p->scratch.size;
    if (!accept_token(p, '"'))
        return refuse(p, p->at, "a key in quotes expected");
    const size_t start = p->at - 1;
    if (!read_string(p, false))
        return false;
    const size_t size = p->scratch.size - base;
    if (p->flags & JSON_REJECT_DUPLICATES && json_object_getn(object, p->scratch.data + base, size))
        return refuse(p, start, "duplicate object key");
    if (!accept_token(p, ':'))
        return refuse(p, p->at, "':' expected");
    json_t *value = read_value(p, depth);
    p->scratch.size = base;
    return value && json_object_setn_new_nocheck(object, p->scratch.data + base, size, value) == 0;
}

static bool read_items(parser *p, json_t *container, size_t depth) {
    const bool keyed = json_is_object(container);
    const char closing = keyed ? '}' : ']';
    if (accept_token(p, closing))
        return true;
    do {
        if (keyed ? !read_member(p, container, depth)
                  : json_array_append_new(container, read_value(p, depth)) != 0)
            return false;
    } while (accept_token(p, ','));
    return accept(p, closing) || refuse(p, p->at, keyed ? "',' or '}' expected" : "',' or ']' expected");
}

static bool accept_word(parser *p, const char *word) {
    const bool found = ead_str_starts(rest(p), word);
    p->at += found ? strlen(word) : 0;
    return found;
}

static json_t *read_scalar(parser *p) {
    const size_t base = p->scratch.size;
    json_t *value = NULL;
    if (!accept(p, '"'))
        value = accept_word(p, "true")    ? json_true()
                : accept_word(p, "false") ? json_false()
                : accept_word(p, "null")  ? json_null()
                                          : read_number(p);
    else if (read_string(p, p->flags & JSON_ALLOW_NUL))
        value = json_stringn_nocheck(p->scratch.data + base, p->scratch.size - base);
    p->scratch.size = base;
    return value;
}

static json_t *read_value(parser *p, size_t depth) {
    skip_space(p);
    if (depth == DEEPEST) {
        refuse(p, p->at, "it nests too deep");
        return NULL;
    }
    if (peek(p) != '{' && peek(p) != '[')
        return read_scalar(p);
    json_t *container = p->text.data[p->at++] == '{' ? json_object() : json_array();
    if (container && read_items(p, container, depth + 1))
        return container;
    json_decref(container);
    return NULL;
}

static json_t *read_document(parser *p) {
    skip_space(p);
    if (!(p->flags & JSON_DECODE_ANY) && peek(p) != '{' && peek(p) != '[') {
        refuse(p, p->at, "'[' or '{' expected");
        return NULL;
    }
    json_t *value = read_value(p, 0);
    if (!value)
        return NULL;
    skip_space(p);
    if (peek(p) < 0)
        return value;
    json_decref(value);
    refuse(p, p->at, "the end expected");
    return NULL;
}

static void describe(const parser *p, ead_json_fault *fault) {
    *fault = (ead_json_fault){EAD_JSON_NO_MEMORY, p->at, 1, 1, "out of memory"};
    if (!p->problem)
        return;
    fault->kind = p->overflow ? EAD_JSON_OVERFLOW : EAD_JSON_INVALID;
    for (size_t i = 0; i < p->at; i++) {
        const uint8_t byte = (uint8_t)p->text.data[i];
        fault->line += byte == '\n';
        fault->column = byte == '\n' ? 1 : fault->column + (byte >> 6 != 2);
    }
    const ead_str next = rest(p);
    size_t size = 0;
    while (size < ead_min(next.size, LONGEST_QUOTE) && (uint8_t)next.data[size] >= 0x20)
        size++;
    size = ead_utf8_valid_prefix(next.data, size);
    if (size)
        snprintf(fault->text, sizeof fault->text, "%s near '%.*s'", p->problem, (int)size, next.data);
    else
        snprintf(fault->text, sizeof fault->text, "%s%s", p->problem,
                 next.size ? "" : " where the text ends");
}

json_t *ead_json_parse(ead_str text, size_t flags, ead_json_fault *fault) {
    parser p = {.text = text.size ? text : ead_str_of(""), .flags = flags};
    json_t *value = read_document(&p);
    ead_buffer_free(&p.scratch);
    if (!value && fault)
        describe(&p, fault);
    return value;
}

bool ead_json_whole(const json_t *value, int64_t min, int64_t max, int64_t *out) {
    int64_t whole = json_integer_value(value);
    if (!json_is_integer(value)) {
        double real = json_real_value(value);
        if (!json_is_real(value) || real < -0x1p53 || real > 0x1p53 || real != (double)(int64_t)real)
            return false;
        whole = (int64_t)real;
    }
    if (whole < min || whole > max)
        return false;
    *out = whole;
    return true;
}

/* ---- Writing ---- */

static int collect(const char *bytes, size_t size, void *buffer) {
    ead_buffer_add(buffer, bytes, size);
    return 0;
}

char *ead_json_dump(const json_t *value, size_t flags) {
    ead_buffer text = {0};
    if (json_dump_callback(value, collect, &text, flags) != 0 || text.failed)
        ead_buffer_free(&text);
    return text.data;
}
