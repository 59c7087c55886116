#include "base/json_reader.h"

#include <stdio.h>

#include "base/utf8.h"

/* The functions here move a position of their own, which the reader takes on only once a token is whole. */

/* The byte at a position, or -1 at the end. */
static int peek(const ead_json_reader *r, size_t at) {
    return at < r->text.size ? (uint8_t)r->text.data[at] : -1;
}

static size_t skip_space(const ead_json_reader *r, size_t at) {
    for (int byte = peek(r, at); byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';)
        byte = peek(r, ++at);
    return at;
}

static ead_json_token fault(ead_json_reader *r, size_t at, const char *problem) {
    r->problem = problem;
    r->problem_at = at;
    r->cut = at == r->text.size;
    return EAD_JSON_FAULT;
}

/* For a token that more text could complete. */
static ead_json_token unfinished(ead_json_reader *r, const char *problem) {
    return fault(r, r->text.size, problem);
}

/* ---- Strings ---- */

static const char escape_letters[] = "\"\\/bfnrt", escape_meanings[] = "\"\\/\b\f\n\r\t";

static int hex_digit(int byte) {
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f' ? (byte | 0x20) - 'a' + 10 : -1;
}

static ead_json_token scan_escape(ead_json_reader *r, size_t *at) {
    const size_t start = *at;
    const int letter = peek(r, start + 1);
    bool valid = letter == 'u' || (letter > 0 && strchr(escape_letters, letter));
    size_t end = start + 1 + valid;
    while (letter == 'u' && valid && end < start + 6) {
        valid = hex_digit(peek(r, end)) >= 0;
        end += valid;
    }
    if (!valid)
        return end == r->text.size ? unfinished(r, "'\"' expected") : fault(r, start, "invalid escape");
    *at = end;
    return EAD_JSON_STRING;
}

static ead_json_token scan_character(ead_json_reader *r, size_t *at) {
    uint32_t code;
    const int length = ead_utf8_decode(r->text.data + *at, r->text.size - *at, &code);
    if (length <= 0)
        return length ? fault(r, *at, "invalid UTF-8") : unfinished(r, "'\"' expected");
    *at += (size_t)length;
    return EAD_JSON_STRING;
}

/* Moves from a string's opening quote to after its closing one. */
static ead_json_token scan_string(ead_json_reader *r, size_t *position) {
    size_t at = *position + 1;
    for (int byte; (byte = peek(r, at)) != '"';) {
        if (byte < 0x20)
            return fault(r, at, byte < 0 ? "'\"' expected" : "a control character in a string");
        if (byte < 0x80 && byte != '\\')
            at++;
        else if ((byte == '\\' ? scan_escape(r, &at) : scan_character(r, &at)) == EAD_JSON_FAULT)
            return EAD_JSON_FAULT;
    }
    r->token = (ead_str){r->text.data + *position + 1, at - *position - 1};
    *position = at + 1;
    return EAD_JSON_STRING;
}

/* The UTF-16 unit of the \uXXXX that `text` starts with. */
static uint32_t escaped_unit(const char *text) {
    uint32_t unit = 0;
    for (size_t i = 2; i < 6; i++)
        unit = unit << 4 | (uint32_t)hex_digit(text[i]);
    return unit;
}

/* Reads the valid escape that `text` starts with, or both of a surrogate pair. Returns its length. */
static size_t read_escape(ead_str text, uint32_t *code) {
    if (text.data[1] != 'u') {
        *code = (uint8_t)escape_meanings[strchr(escape_letters, text.data[1]) - escape_letters];
        return 2;
    }
    *code = escaped_unit(text.data);
    if (*code < 0xD800 || *code > 0xDFFF)
        return 6;
    const bool followed = text.size >= 12 && text.data[6] == '\\' && text.data[7] == 'u';
    const uint32_t low = followed ? escaped_unit(text.data + 6) : 0;
    if (*code >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) {
        *code = 0xFFFD;
        return 6;
    }
    *code = 0x10000 + (*code - 0xD800) * 0x400 + (low - 0xDC00);
    return 12;
}

size_t ead_json_unescape(ead_str token, char *out) {
    size_t size = 0;
    for (size_t at = 0; at < token.size;) {
        const char *escape = memchr(token.data + at, '\\', token.size - at);
        const size_t plain = escape ? (size_t)(escape - token.data) - at : token.size - at;
        memmove(out + size, token.data + at, plain);
        size += plain;
        at += plain;
        if (escape) {
            uint32_t code;
            at += read_escape((ead_str){escape, token.size - at}, &code);
            size += ead_utf8_encode(code, out + size);
        }
    }
    return size;
}

/* ---- Numbers and words ---- */

static bool skip_digits(const ead_json_reader *r, size_t *at) {
    const size_t start = *at;
    while (peek(r, *at) >= '0' && peek(r, *at) <= '9')
        ++*at;
    return *at > start;
}

static ead_json_token scan_number(ead_json_reader *r, size_t *position) {
    size_t at = *position + (peek(r, *position) == '-');
    bool valid = true;
    if (peek(r, at) == '0')
        at++;
    else
        valid = skip_digits(r, &at);
    const size_t whole_end = at;
    if (valid && peek(r, at) == '.') {
        at++;
        valid = skip_digits(r, &at);
    }
    if (valid && (peek(r, at) == 'e' || peek(r, at) == 'E')) {
        at += peek(r, at + 1) == '+' || peek(r, at + 1) == '-' ? 2 : 1;
        valid = skip_digits(r, &at);
    }
    if (at == r->text.size && (!valid || r->depth > 0))
        return unfinished(r, valid ? "a closing bracket expected" : "a value expected");
    if (!valid)
        return fault(r, *position, "a value expected");
    r->token = (ead_str){r->text.data + *position, at - *position};
    *position = at;
    return at == whole_end ? EAD_JSON_INTEGER : EAD_JSON_REAL;
}

static ead_json_token scan_word(ead_json_reader *r, size_t *position, const char *word, ead_json_token kind) {
    const size_t size = strlen(word);
    const ead_str found = {r->text.data + *position, ead_min(size, r->text.size - *position)};
    if (memcmp(found.data, word, found.size) != 0)
        return fault(r, *position, "a value expected");
    if (found.size < size)
        return unfinished(r, "a value expected");
    r->token = found;
    *position += size;
    return kind;
}

static ead_json_token scan_scalar(ead_json_reader *r, size_t *at) {
    switch (peek(r, *at)) {
    case '"':
        return scan_string(r, at);
    case 't':
        return scan_word(r, at, "true", EAD_JSON_TRUE);
    case 'f':
        return scan_word(r, at, "false", EAD_JSON_FALSE);
    case 'n':
        return scan_word(r, at, "null", EAD_JSON_NULL);
    default:
        return scan_number(r, at);
    }
}

/* ---- Structure ---- */

static const char too_deep[] = "it nests too deep";

static bool is_in_object(const ead_json_reader *r) {
    return r->depth > 0 && r->in_object[(r->depth - 1) / 8] >> (r->depth - 1) % 8 & 1;
}

static ead_json_token advance(ead_json_reader *r, size_t at, ead_json_token token) {
    r->at = at;
    r->after_key = token == EAD_JSON_KEY;
    r->after_value = token != EAD_JSON_KEY && token != EAD_JSON_OBJECT && token != EAD_JSON_ARRAY;
    r->problem = NULL;
    r->cut = false;
    return token;
}

static ead_json_token read_value(ead_json_reader *r, size_t at) {
    const int byte = peek(r, at);
    if (byte != '{' && byte != '[') {
        const ead_json_token token = scan_scalar(r, &at);
        return token == EAD_JSON_FAULT ? token : advance(r, at, token);
    }
    if (r->depth == (r->deepest ? r->deepest : EAD_JSON_DEEPEST))
        return fault(r, at, too_deep);
    uint8_t *bits = &r->in_object[r->depth / 8];
    const unsigned bit = 1u << r->depth % 8;
    *bits = (uint8_t)(byte == '{' ? *bits | bit : *bits & ~bit);
    r->depth++;
    r->token = (ead_str){r->text.data + at, 1};
    return advance(r, at + 1, byte == '{' ? EAD_JSON_OBJECT : EAD_JSON_ARRAY);
}

static ead_json_token read_key(ead_json_reader *r, size_t at) {
    if (peek(r, at) != '"')
        return fault(r, at, "a key in quotes expected");
    return scan_string(r, &at) == EAD_JSON_FAULT ? EAD_JSON_FAULT : advance(r, at, EAD_JSON_KEY);
}

ead_json_token ead_json_next(ead_json_reader *r) {
    assert(r->deepest <= EAD_JSON_DEEPEST);
    size_t at = skip_space(r, r->at);
    if (r->depth == 0)
        return read_value(r, at);
    if (r->after_key)
        return peek(r, at) == ':' ? read_value(r, skip_space(r, at + 1)) : fault(r, at, "':' expected");
    const bool keyed = is_in_object(r);
    if (peek(r, at) == (keyed ? '}' : ']')) {
        r->depth--;
        r->token = (ead_str){r->text.data + at, 1};
        return advance(r, at + 1, EAD_JSON_CLOSE);
    }
    if (r->after_value) {
        if (peek(r, at) != ',')
            return fault(r, at, keyed ? "',' or '}' expected" : "',' or ']' expected");
        at = skip_space(r, at + 1);
    }
    return keyed ? read_key(r, at) : read_value(r, at);
}

/* Where the latest token begins, with its quote. */
static size_t token_start(const ead_json_reader *r) {
    const size_t start = (size_t)(r->token.data - r->text.data);
    return start - (start + r->token.size < r->at);
}

bool ead_json_skip(ead_json_reader *r, ead_json_token first, ead_str *whole) {
    assert(first != EAD_JSON_CLOSE && first != EAD_JSON_KEY);
    if (first == EAD_JSON_FAULT)
        return false;
    const size_t start = token_start(r);
    const size_t depth = r->depth - (first == EAD_JSON_OBJECT || first == EAD_JSON_ARRAY);
    while (r->depth > depth)
        if (ead_json_next(r) == EAD_JSON_FAULT)
            return false;
    if (whole)
        *whole = (ead_str){r->text.data + start, r->at - start};
    return true;
}

bool ead_json_end(ead_json_reader *r) {
    const size_t at = skip_space(r, r->at);
    if (at < r->text.size)
        fault(r, at, "the end expected");
    return at == r->text.size;
}

bool ead_json_reject(ead_json_reader *r, const char *problem) {
    fault(r, token_start(r), problem);
    return false;
}

void ead_json_add_compact(ead_buffer *out, ead_str value) {
    ead_json_reader r = {.text = value};
    do {
        const char *separator = r.after_key ? ":" : r.after_value ? "," : "";
        const ead_json_token token = ead_json_next(&r);
        assert(token != EAD_JSON_FAULT);
        if (token != EAD_JSON_CLOSE)
            ead_buffer_add_text(out, separator);
        ead_buffer_add(out, value.data + token_start(&r), r.at - token_start(&r));
    } while (r.depth > 0);
}

ead_json_fault ead_json_describe(const ead_json_reader *r) {
    enum { LONGEST_QUOTE = 20 };
    if (!r->problem)
        return (ead_json_fault){.no_memory = true, .line = 1, .column = 1, .text = "out of memory"};
    ead_json_fault fault = {
        .too_deep = r->problem == too_deep, .position = r->problem_at, .line = 1, .column = 1};
    for (size_t i = 0; i < fault.position; i++) {
        const int byte = peek(r, i);
        fault.line += byte == '\n';
        fault.column = byte == '\n' ? 1 : fault.column + (byte >> 6 != 2);
    }
    size_t size = 0;
    while (size < LONGEST_QUOTE && peek(r, fault.position + size) >= 0x20)
        size++;
    if (size)
        size = ead_utf8_valid_prefix(r->text.data + fault.position, size);
    if (size)
        snprintf(fault.text, sizeof fault.text, "%s near '%.*s'", r->problem, (int)size,
                 r->text.data + fault.position);
    else
        snprintf(fault.text, sizeof fault.text, "%s%s", r->problem, r->cut ? " where the text ends" : "");
    return fault;
}
