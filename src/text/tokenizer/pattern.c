/* Translating a pattern from Oniguruma's syntax, and running it with PCRE2. */
#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Unicode's White_Space. PCRE2's own \s takes U+180E too. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

struct ead_pattern {
    pcre2_code *code;
    bool compiled; /* to machine code, which not every system allows */
};

struct ead_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
};

/* Translation. Each function reads one construct at `rest`, and returns false if it is not portable. */

typedef struct {
    ead_str rest;
    ead_buffer out;
    size_t depth, caseless_depth; /* of groups; the second is 0 outside (?i:...) */
} translator;

static bool is_one_of(ead_str text, size_t at, const char *set) {
    return at < text.size && text.data[at] && strchr(set, text.data[at]);
}

static size_t skip_all_of(ead_str text, size_t at, const char *set) {
    while (is_one_of(text, at, set))
        at++;
    return at;
}

static bool put(translator *t, size_t consumed, const char *text) {
    ead_buffer_add_text(&t->out, text);
    t->rest = (ead_str){t->rest.data + consumed, t->rest.size - consumed};
    return true;
}

static bool copy(translator *t, size_t size) {
    ead_buffer_add(&t->out, t->rest.data, size);
    return put(t, size, "");
}

/* \xHH is a byte to Oniguruma and a character to PCRE2, which agree below 0x80. */
static bool translate_code_point(translator *t) {
    static const char hex[] = "0123456789abcdefABCDEF";
    ead_str s = t->rest;
    if (s.data[1] == 'u') {
        if (skip_all_of(s, 2, hex) < 6)
            return false;
        return put(t, 2, "\\x{") && copy(t, 4) && put(t, 0, "}");
    }
    if (is_one_of(s, 2, "01234567") && is_one_of(s, 3, hex))
        return copy(t, 4);
    size_t end = skip_all_of(s, 3, hex);
    return is_one_of(s, 2, "{") && is_one_of(s, end, "}") && copy(t, end + 1);
}

/* General categories only: for a script, PCRE2 also takes the characters that it shares with others. */
static bool translate_property(translator *t) {
    size_t end = 4 + is_one_of(t->rest, 4, "cdefiklmnopstu");
    return is_one_of(t->rest, 2, "{") && is_one_of(t->rest, 3, "CLMNPSZ") && is_one_of(t->rest, end, "}") &&
           copy(t, end + 1);
}

static bool translate_escape(translator *t, bool in_class) {
    if (is_one_of(t->rest, 1, "rntfdD !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"))
        return copy(t, 2);
    if (is_one_of(t->rest, 1, "s"))
        return put(t, 2, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
    if (is_one_of(t->rest, 1, "S"))
        return put(t, 2, in_class ? "\\P{White_Space}" : "[^" WHITE_SPACE "]");
    if (is_one_of(t->rest, 1, "pP"))
        return translate_property(t);
    return is_one_of(t->rest, 1, "xu") && translate_code_point(t);
}

/* Oniguruma folds case fully, so that ß is "ss" and a ligature is its letters. Caseless matching is
 * therefore kept to ASCII that spells none of those. */
static bool folds_alike(const translator *t, bool in_class) {
    if (!t->caseless_depth)
        return true;
    ead_str s = t->rest;
    if ((uint8_t)s.data[0] >= 0x80 || is_one_of(s, 0, "\\^"))
        return false;
    return in_class || !((is_one_of(s, 0, "sS") && is_one_of(s, 1, "sStT")) ||
                         (is_one_of(s, 0, "fF") && is_one_of(s, 1, "fFiIlL")));
}

/* Oniguruma nests classes and intersects them with &&; PCRE2 reads both as plain characters. */
static bool translate_class(translator *t) {
    size_t opening = !t->caseless_depth && is_one_of(t->rest, 1, "^") ? 2 : 1;
    if (is_one_of(t->rest, opening, "]"))
        return false;
    copy(t, opening);
    while (t->rest.size > 0 && t->rest.data[0] != ']') {
        if (t->rest.data[0] == '[' || ead_str_starts(t->rest, "&&") || !folds_alike(t, true))
            return false;
        if (!(t->rest.data[0] == '\\' ? translate_escape(t, true) : copy(t, 1)))
            return false;
    }
    return true;
}

static bool translate_group(translator *t) {
    static const char *const openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    t->depth++;
    if (!t->caseless_depth && ead_str_starts(t->rest, "(?i:"))
        t->caseless_depth = t->depth;
    for (size_t i = 0; i < EAD_COUNT(openings); i++)
        if (ead_str_starts(t->rest, openings[i]))
            return copy(t, strlen(openings[i]));
    return !is_one_of(t->rest, 1, "?*") && put(t, 1, "(?:");
}

/* To Oniguruma, {n,m}+ repeats the repetition, {n}? makes it optional and {,m} is {0,m}. */
static bool translate_interval(translator *t) {
    static const char digits[] = "0123456789";
    size_t low_end = skip_all_of(t->rest, 1, digits), end = low_end;
    if (is_one_of(t->rest, end, ","))
        end = skip_all_of(t->rest, end + 1, digits);
    return low_end > 1 && is_one_of(t->rest, end, "}") &&
           !is_one_of(t->rest, end + 1, end == low_end ? "+?" : "+") && copy(t, end + 1);
}

static bool translate_next(translator *t) {
    if (!folds_alike(t, false))
        return false;
    switch (t->rest.data[0]) {
    case '\\':
        return translate_escape(t, false);
    case '[':
        return translate_class(t);
    case '(':
        return translate_group(t);
    case ')':
        if (t->depth-- == t->caseless_depth)
            t->caseless_depth = 0;
        return copy(t, 1);
    case '{':
        return translate_interval(t);
    default:
        return copy(t, 1);
    }
}

static ead_status compile(ead_pattern *pattern, ead_str source, uint32_t options, ead_error *err) {
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context)
        return ead_fail_nomem(err);
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    int code;
    PCRE2_SIZE offset;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)source.data, source.size, options | PCRE2_UTF, &code, &offset, context);
    pcre2_compile_context_free(context);
    if (!pattern->code) {
        if (code == PCRE2_ERROR_HEAP_FAILED)
            return ead_fail_nomem(err);
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof reason);
        return ead_fail(err, EAD_ERR_FORMAT, "is invalid: %s", (const char *)reason);
    }
    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "can match an empty text, which is not supported");
    pattern->compiled = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return EAD_OK;
}

static ead_status translate_and_compile(ead_pattern *pattern, ead_str source, ead_error *err) {
    translator t = {.rest = source};
    ead_status status = EAD_OK;
    while (status == EAD_OK && t.rest.size > 0)
        if (!translate_next(&t))
            status =
                ead_fail(err, EAD_ERR_UNSUPPORTED,
                         "has syntax at '%.*s' that is not supported, since regex engines disagree on it",
                         (int)ead_min(t.rest.size, 12), t.rest.data);
    if (status == EAD_OK)
        status = t.out.failed ? ead_fail_nomem(err)
                              : compile(pattern, ead_buffer_view(&t.out), PCRE2_UCP | PCRE2_MULTILINE, err);
    ead_buffer_free(&t.out);
    return status;
}

ead_status ead_pattern_compile(ead_str source, bool literal, ead_pattern **out, ead_error *err) {
    if (!(*out = calloc(1, sizeof **out)))
        return ead_fail_nomem(err);
    ead_status status =
        literal ? compile(*out, source, PCRE2_LITERAL, err) : translate_and_compile(*out, source, err);
    if (status != EAD_OK) {
        ead_error_prefix(err, "the pattern '%.*s'", EAD_STR_ARG(source));
        ead_pattern_free(*out);
        *out = NULL;
    }
    return status;
}

void ead_pattern_free(ead_pattern *pattern) {
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

/* Matching */

ead_matcher *ead_matcher_create(void) {
    ead_matcher *matcher = calloc(1, sizeof *matcher);
    if (matcher && (matcher->data = pcre2_match_data_create(1, NULL)) &&
        (matcher->context = pcre2_match_context_create(NULL)))
        return matcher;
    ead_matcher_free(matcher);
    return NULL;
}

void ead_matcher_free(ead_matcher *matcher) {
    if (matcher) {
        pcre2_match_data_free(matcher->data);
        pcre2_match_context_free(matcher->context);
    }
    free(matcher);
}

ead_status ead_pattern_find(const ead_pattern *pattern, ead_matcher *matcher, ead_str text, size_t from,
                            ead_span *match, ead_error *err) {
    /* Real patterns back up over a long run a few times. The limit stops those that explode. */
    pcre2_set_match_limit(matcher->context, (uint32_t)ead_min(10000 + 64 * (text.size - from), UINT32_MAX));
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    if (pattern->compiled)
        result = pcre2_jit_match(pattern->code, subject, text.size, from, 0, matcher->data, matcher->context);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) /* the interpreter keeps its stack on the heap */
        result = pcre2_match(pattern->code, subject, text.size, from, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK,
                             matcher->data, matcher->context);

    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(matcher->data);
    *match = result >= 0 ? (ead_span){ends[0], ends[1]} : (ead_span){text.size, text.size};
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH)
        return EAD_OK;
    if (result == PCRE2_ERROR_NOMEMORY)
        return ead_fail_nomem(err);
    return ead_fail(err, EAD_ERR_UNSUPPORTED, "the tokenizer's pattern backtracks too much on this text");
}
