/* Jinja's tokens, with trim_blocks and lstrip_blocks on. */
#include "text/template/lexer.h"

#include "base/utf8.h"
#include "text/template/print.h"

/* 0 past the end. */
static char byte_at(const tpl_lexer *lexer, size_t at) {
    return (char)(at < lexer->source.size ? lexer->source.data[at] : 0);
}

static bool is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}

static bool looks_at(const tpl_lexer *lexer, size_t at, const char *text) {
    return ead_str_starts((ead_str){lexer->source.data + at, lexer->source.size - at}, text);
}

/* The size of the source if there is no match. */
static size_t find(const tpl_lexer *lexer, size_t at, const char *text) {
    const char *found = memmem(lexer->source.data + at, lexer->source.size - at, text, strlen(text));
    return found ? (size_t)(found - lexer->source.data) : lexer->source.size;
}

static void count_lines(tpl_lexer *lexer, size_t end) {
    for (; lexer->counted < end; lexer->counted++)
        lexer->line += lexer->source.data[lexer->counted] == '\n';
    lexer->run->line = lexer->line;
}

static void emit(tpl_lexer *lexer, tpl_token_kind kind, size_t end) {
    lexer->kind = kind;
    lexer->text = (ead_str){lexer->source.data + lexer->at, end - lexer->at};
    lexer->at = end;
}

/* The offset after the `{%` at `tag` and its sign. */
static size_t after_opening(const tpl_lexer *lexer, size_t tag) {
    return tag + 2 + is_one_of(byte_at(lexer, tag + 2), "+-");
}

/* If a closing such as `%}` is at `at`, with or without a sign, returns where the text resumes. Else 0. */
static size_t after_closing(const tpl_lexer *lexer, size_t at, const char *closing) {
    bool block = closing[0] != '}';
    if (looks_at(lexer, at, closing))
        return at + 2 + (block && byte_at(lexer, at + 2) == '\n');
    char sign = byte_at(lexer, at);
    if (!is_one_of(sign, block ? "+-" : "-") || !looks_at(lexer, at + 1, closing))
        return 0;
    return sign == '-' ? ead_tpl_skip_space(lexer->source, at + 3) : at + 3;
}

/* If the `{%` at `tag` starts with this word, returns the offset of what follows it. Else 0. */
static size_t after_word(const tpl_lexer *lexer, size_t tag, const char *word) {
    size_t at = ead_tpl_skip_space(lexer->source, after_opening(lexer, tag));
    return looks_at(lexer, at, word) ? ead_tpl_skip_space(lexer->source, at + strlen(word)) : 0;
}

/* Emits the text up to `tag`, less the whitespace that the tag strips. */
static void emit_text(tpl_lexer *lexer, size_t tag) {
    char sign = byte_at(lexer, tag + 2);
    size_t end = tag;
    if (tag < lexer->source.size && (sign == '-' || (sign != '+' && byte_at(lexer, tag + 1) != '{'))) {
        ead_str text = {lexer->source.data + lexer->at, tag - lexer->at};
        size_t blank = lexer->at + ead_tpl_skip_space_back(text, text.size), line = tag;
        while (line > blank && byte_at(lexer, line - 1) != '\n')
            line--;
        if (sign == '-')
            end = blank;
        else if (line == 0 || byte_at(lexer, line - 1) == '\n')
            end = line;
    }
    emit(lexer, TOKEN_TEXT, end);
    lexer->at = tag;
}

static void lex_raw(tpl_lexer *lexer) {
    for (size_t tag = lexer->at; (tag = find(lexer, tag, "{%")) < lexer->source.size; tag += 2) {
        size_t closing = after_word(lexer, tag, "endraw"),
               end = closing ? after_closing(lexer, closing, "%}") : 0;
        if (end) {
            emit_text(lexer, tag);
            lexer->at = end;
            return;
        }
    }
    ead_tpl_malformed(lexer->run, "'raw' has no 'endraw'");
}

static void skip_comment(tpl_lexer *lexer) {
    size_t begin = after_opening(lexer, lexer->at), end = find(lexer, begin, "#}");
    if (end == lexer->source.size)
        ead_tpl_malformed(lexer->run, "the comment does not end");
    end -= end > begin && is_one_of(byte_at(lexer, end - 1), "+-");
    emit(lexer, TOKEN_TEXT, lexer->at);
    lexer->at = after_closing(lexer, end, "#}");
}

/* Gives an empty text for what is to be skipped. */
static void lex_outside(tpl_lexer *lexer) {
    size_t size = lexer->source.size, tag = lexer->at;
    while ((tag = find(lexer, tag, "{")) < size && !is_one_of(byte_at(lexer, tag + 1), "{%#"))
        tag++;
    char kind = byte_at(lexer, tag + 1);
    size_t raw = tag == lexer->at && kind == '%' ? after_word(lexer, tag, "raw") : 0;
    if (tag > lexer->at) {
        emit_text(lexer, tag);
    } else if (tag == size) {
        emit(lexer, TOKEN_END, size);
    } else if (kind == '#') {
        skip_comment(lexer);
    } else if (raw && (looks_at(lexer, raw, "%}") || looks_at(lexer, raw, "-%}"))) {
        lexer->at = byte_at(lexer, raw) == '-' ? after_closing(lexer, raw, "%}") : raw + 2;
        lex_raw(lexer);
    } else {
        emit(lexer, TOKEN_SYMBOL, tag + 2);
        lexer->at = after_opening(lexer, tag);
        lexer->tag = kind;
    }
}

static void lex_number(tpl_lexer *lexer) {
    ead_str source = lexer->source;
    size_t begin = lexer->at, whole = ead_tpl_skip_digits(source, begin, 10), end = whole;
    if (begin == 0 || source.data[begin - 1] != '.') { /* a.0.1 is two subscripts */
        if (byte_at(lexer, end) == '.' && ead_tpl_skip_digits(source, end + 1, 10) > end + 1)
            end = ead_tpl_skip_digits(source, end + 1, 10);
        size_t power = end + 1 + is_one_of(byte_at(lexer, end + 1), "+-");
        if (is_one_of(byte_at(lexer, end), "eE") && ead_tpl_skip_digits(source, power, 10) > power)
            end = ead_tpl_skip_digits(source, power, 10);
    }
    if (end > whole) {
        emit(lexer, TOKEN_CONSTANT, end);
        lexer->value = ead_tpl_parse_float(lexer->run, lexer->text);
        return;
    }
    unsigned base = 10;
    if (source.data[begin] == '0') {
        char letter = (char)(byte_at(lexer, begin + 1) | 0x20);
        size_t digits = begin + 2 + (byte_at(lexer, begin + 2) == '_');
        base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 1;
        if (base > 1 && ead_tpl_skip_digits(source, digits, base) > digits)
            begin = digits;
        else
            base = 1; /* only zeros may follow a zero */
        end = ead_tpl_skip_digits(source, begin, base);
    }
    emit(lexer, TOKEN_CONSTANT, end);
    lexer->value = ead_tpl_parse_int(lexer->run, (ead_str){source.data + begin, end - begin}, base);
}

/* Reads from `fewest` to `most` digits of an escape. */
static uint32_t read_code(tpl_run *run, ead_str text, size_t *at, unsigned base, size_t fewest, size_t most) {
    size_t count = 0;
    while (count < most &&
           ead_tpl_skip_digits((ead_str){text.data, *at + count + 1}, *at + count, base) > *at + count)
        count++;
    if (count < fewest)
        ead_tpl_malformed(run, "an escape in a string lacks digits");
    int64_t code = ead_tpl_parse_int(run, (ead_str){text.data + *at, count}, base).integer;
    if (code > 0x10FFFF || code >> 11 == 0x1B)
        ead_tpl_malformed(run, "the escape for U+%04X names no character", (unsigned)code);
    *at += count;
    return (uint32_t)code;
}

/* `at` is past the backslash, and `text` ends with the closing quote. */
static void write_escaped(tpl_run *run, ead_str text, size_t *at) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    if (is_one_of(text.data[*at], "01234567")) {
        ead_tpl_write_char(run, read_code(run, text, at, 8, 1, 3), false);
        return;
    }
    uint32_t code = ead_tpl_next_char(text, at);
    if (code > 0x7F || code == 'N')
        ead_tpl_lack(run, "a backslash before %s", code == 'N' ? "N" : "a character outside ASCII");
    if (code == 'x' || code == 'u' || code == 'U') {
        size_t digits = code == 'x' ? 2 : code == 'u' ? 4 : 8;
        ead_tpl_write_char(run, read_code(run, text, at, 16, digits, digits), false);
    } else if (is_one_of((char)code, letters)) {
        ead_tpl_write_char(run, (uint32_t)meanings[strchr(letters, (int)code) - letters], false);
    } else if (code != '\n') {
        ead_tpl_write(run, (ead_str){text.data + *at - 2, 2}, false);
    }
}

static void lex_string(tpl_lexer *lexer) {
    tpl_run *run = lexer->run;
    size_t end = lexer->at + 1, begin = run->text.size;
    while (end < lexer->source.size && byte_at(lexer, end) != byte_at(lexer, lexer->at))
        end += byte_at(lexer, end) == '\\' ? 2 : 1;
    if (end >= lexer->source.size)
        ead_tpl_malformed(run, "the string does not end");
    emit(lexer, TOKEN_CONSTANT, end + 1);
    for (size_t at = 1; at < lexer->text.size - 1;) {
        uint32_t code = ead_tpl_next_char(lexer->text, &at);
        if (code == '\\')
            write_escaped(run, lexer->text, &at);
        else
            ead_tpl_write_char(run, code, false);
    }
    lexer->value = ead_tpl_take(run, begin);
}

static bool is_name_byte(char byte) {
    return byte == '_' || (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static void lex_symbol(tpl_lexer *lexer) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    size_t at = lexer->at;
    for (size_t i = 0; i < EAD_COUNT(pairs); i++) {
        if (looks_at(lexer, at, pairs[i])) {
            emit(lexer, TOKEN_SYMBOL, at + 2);
            return;
        }
    }
    char byte = byte_at(lexer, at);
    ead_tpl_next_char(lexer->source, &at);
    emit(lexer, TOKEN_SYMBOL, at);
    if (byte & 0x80)
        ead_tpl_lack(lexer->run, "'%.*s' outside a string", EAD_STR_ARG(lexer->text));
    lexer->brackets += is_one_of(byte, "([{");
    lexer->brackets -= lexer->brackets && is_one_of(byte, ")]}");
}

static void lex_inside(tpl_lexer *lexer) {
    const char *closing = lexer->tag == '%' ? "%}" : "}}";
    size_t at = lexer->at, end = lexer->brackets ? 0 : after_closing(lexer, at, closing);
    char byte = byte_at(lexer, at);
    if (end) {
        emit(lexer, TOKEN_SYMBOL, end);
        lexer->text = ead_str_of(closing);
        lexer->tag = 0;
    } else if (at == lexer->source.size) {
        emit(lexer, TOKEN_END, at);
    } else if (byte >= '0' && byte <= '9') {
        lex_number(lexer);
    } else if (byte == '\'' || byte == '"') {
        lex_string(lexer);
    } else if (is_name_byte(byte)) {
        while (is_name_byte(byte_at(lexer, at)))
            at++;
        emit(lexer, TOKEN_NAME, at);
    } else {
        lex_symbol(lexer);
    }
}

void ead_tpl_lex(tpl_lexer *lexer) {
    do {
        if (lexer->tag)
            lexer->at = ead_tpl_skip_space(lexer->source, lexer->at);
        count_lines(lexer, lexer->at);
        (lexer->tag ? lex_inside : lex_outside)(lexer);
    } while (lexer->kind == TOKEN_TEXT && lexer->text.size == 0);
}

tpl_lexer ead_tpl_lexer(tpl_run *run, ead_str source) {
    char *copy = ead_tpl_alloc(run, source.size, 1);
    size_t size = 0;
    for (size_t at = 0; at < source.size; at++) {
        bool carriage = source.data[at] == '\r';
        copy[size++] = (char)(carriage ? '\n' : source.data[at]);
        at += carriage && at + 1 < source.size && source.data[at + 1] == '\n';
    }
    size -= size && copy[size - 1] == '\n';
    tpl_lexer lexer = {.run = run, .source = {copy, size}, .line = 1};
    size_t valid = ead_utf8_valid_prefix(copy, size);
    if (valid < size) {
        count_lines(&lexer, valid);
        ead_tpl_malformed(run, "the text is not UTF-8");
    }
    ead_tpl_lex(&lexer);
    return lexer;
}
