/* The scanner for tokenizer.json's long lists. */
#include "text/tokenizer/json_file.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "text/tokenizer/bpe.h"

/* The text ends in a NUL, which no rule here accepts, so nothing reads past it. */
typedef struct {
    char *at;
    size_t line;
    ead_tokenizer_file *file;
    ead_error *err;
} scanner;

static ead_status fail_expected(const scanner *s, const char *what) {
    return ead_fail(s->err, EAD_ERR_FORMAT, "invalid JSON at line %zu: expected %s%s", s->line, what,
                    *s->at ? "" : "; incomplete download?");
}

static char peek(scanner *s) {
    for (; *s->at == ' ' || *s->at == '\n' || *s->at == '\t' || *s->at == '\r'; s->at++)
        s->line += *s->at == '\n';
    return *s->at;
}

static bool accept(scanner *s, char wanted) {
    bool found = peek(s) == wanted;
    s->at += found;
    return found;
}

static ead_status take_string(scanner *s, ead_str *out) {
    if (!accept(s, '"'))
        return fail_expected(s, "a token in quotes");
    char *begin = s->at, *end = begin;
    while (*s->at != '"') {
        uint32_t code;
        if ((uint8_t)*s->at < 0x20)
            return fail_expected(s, "a closing quote");
        if (*s->at != '\\') {
            *end++ = *s->at++;
            continue;
        }
        const size_t length =
            ead_json_unescape((ead_str){s->at, strnlen(s->at, EAD_JSON_LONGEST_ESCAPE)}, &code);
        if (!length)
            return fail_expected(s, "a valid escape");
        s->at += length;
        end += ead_utf8_encode(code, end);
    }
    s->at++;
    *out = (ead_str){begin, (size_t)(end - begin)};
    return EAD_OK;
}

static ead_status take_vocab_entry(scanner *s) {
    ead_tokenizer_file *file = s->file;
    ead_vocab_entry entry = {0};
    EAD_TRY(take_string(s, &entry.spelling));
    if (!accept(s, ':') || peek(s) < '0' || *s->at > '9')
        return fail_expected(s, "a colon and an id");
    for (; *s->at >= '0' && *s->at <= '9'; s->at++)
        if ((entry.id = entry.id * 10 + (uint32_t)(*s->at - '0')) >= EAD_MAX_TOKENS)
            return ead_fail(s->err, EAD_ERR_UNSUPPORTED, "the id of '%.*s' is above the limit of %d",
                            EAD_STR_ARG(entry.spelling), EAD_MAX_TOKENS - 1);
    if (!EAD_RESERVE(file->vocab, file->vocab_capacity, file->n_vocab + 1))
        return ead_fail_nomem(s->err);
    file->vocab[file->n_vocab++] = entry;
    return EAD_OK;
}

/* Either ["left", "right"] or, in older files, "left right". */
static ead_status take_merge(scanner *s) {
    ead_tokenizer_file *file = s->file;
    ead_merge_entry merge;
    bool is_pair = accept(s, '[');
    EAD_TRY(take_string(s, &merge.left));
    if (is_pair) {
        if (!accept(s, ','))
            return fail_expected(s, "a merge of two tokens");
        EAD_TRY(take_string(s, &merge.right));
        if (!accept(s, ']'))
            return fail_expected(s, "a merge of two tokens");
    } else if (ead_str_starts(merge.left, "#version")) {
        return EAD_OK; /* the first line of merges.txt */
    } else {
        EAD_TRY(ead_bpe_parse_merge(merge.left, &merge.left, &merge.right, s->err));
    }
    if (!EAD_RESERVE(file->merges, file->merges_capacity, file->n_merges + 1))
        return ead_fail_nomem(s->err);
    file->merges[file->n_merges++] = merge;
    return EAD_OK;
}

/* Reads a list from its opening bracket, and leaves its lines empty in `rest` for the parser's messages. */
static ead_status take_list(scanner *s, ead_status (*take_item)(scanner *), char closing, ead_buffer *rest) {
    size_t line = s->line;
    s->at++;
    if (!accept(s, closing)) {
        do
            EAD_TRY(take_item(s));
        while (accept(s, ','));
        if (!accept(s, closing))
            return fail_expected(s, "a comma or the end of the list");
    }
    ead_buffer_add_text(rest, "true");
    for (; line < s->line; line++)
        ead_buffer_add_byte(rest, '\n');
    return EAD_OK;
}

/* Returns a string as written, without its quotes. */
static ead_str skip_string(scanner *s) {
    const char *begin = ++s->at;
    while (*s->at && *s->at != '"')
        s->at += s->at[0] == '\\' && s->at[1] ? 2 : 1;
    ead_str string = {begin, (size_t)(s->at - begin)};
    s->at += *s->at == '"';
    return string;
}

/* Copies all but the two lists to `rest`. It only follows the nesting: the parser checks the grammar, under
 * which the last string before an opening bracket in an object is that value's key. */
static ead_status lift_lists(scanner *s, const char *end, ead_buffer *rest) {
    const char *copied = s->at;
    ead_str key = {0};
    size_t depth = 0;
    bool in_model = false;
    for (char c; (c = peek(s)) != '\0';) {
        bool is_vocab = c == '{' && ead_str_is(key, "vocab"),
             is_merges = c == '[' && ead_str_is(key, "merges");
        if (c == '"') {
            key = skip_string(s);
        } else if (in_model && depth == 2 && (is_vocab || is_merges)) {
            ead_buffer_add(rest, copied, (size_t)(s->at - copied));
            EAD_TRY(is_vocab ? take_list(s, take_vocab_entry, '}', rest)
                             : take_list(s, take_merge, ']', rest));
            copied = s->at;
        } else {
            if (depth == 1)
                in_model = c == '{' && ead_str_is(key, "model");
            depth += c == '{' || c == '[';
            depth -= c == '}' || c == ']';
            s->at++;
        }
    }
    ead_buffer_add(rest, copied, (size_t)(end - copied));
    return rest->failed ? ead_fail_nomem(s->err) : EAD_OK;
}

ead_status ead_tokenizer_file_parse(ead_buffer *text, ead_tokenizer_file *file, ead_error *err) {
    scanner s = {.at = text->data, .line = 1, .file = file, .err = err};
    ead_buffer rest = {0};
    ead_status status = lift_lists(&s, text->data + text->size, &rest);
    if (status == EAD_OK)
        status = ead_json_parse_object(&rest, &file->root, err);
    ead_buffer_free(&rest);
    return status;
}

void ead_tokenizer_file_free(ead_tokenizer_file *file) {
    json_decref(file->root);
    free(file->vocab);
    free(file->merges);
}
