/* NFC and character classes, from utf8proc's tables. */
#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include "base/utf8.h"

/* Reads the character at *at and moves past it. */
static int32_t take_code(ead_str text, size_t *at) {
    uint32_t code = 0;
    int length = ead_utf8_decode(text.data + *at, text.size - *at, &code);
    assert(length > 0);
    *at += (size_t)length;
    return (int32_t)code;
}

static int32_t code_at(ead_str text, size_t at) {
    return take_code(text, &at);
}

static size_t previous_start(ead_str text, size_t at) {
    do
        at--;
    while (((uint8_t)text.data[at] & 0xC0) == 0x80);
    return at;
}

/* True for characters that NFC leaves alone and that never join the one before: all below U+0300, the
 * common ideographs, and U+11A7, which utf8proc up to 2.11 would drop after a Hangul syllable. */
static bool is_inert(int32_t code) {
    return code < 0x300 || code == 0x11A7 || (code >= 0x3400 && code <= 0x9FFF);
}

bool ead_nfc_next_run(ead_str text, ead_span *run) {
    size_t at = run->end, base = at; /* the inert character that the run may join */
    for (;;) {
        if (at == text.size)
            return false;
        size_t start = at;
        if ((uint8_t)text.data[at] < 0x80)
            at++;
        else if (!is_inert(take_code(text, &at)))
            break;
        base = start;
    }
    for (size_t next = at; at < text.size && !is_inert(take_code(text, &next));)
        at = next;
    *run = (ead_span){base, at};
    return true;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static unsigned combining_class(int32_t code) {
    return (unsigned)utf8proc_get_property(code)->combining_class;
}

/* Sorts each run of marks by class, stably. utf8proc's own sort takes quadratic time. */
static bool order_marks(ead_nfc_scratch *scratch, size_t count) {
    int32_t *codes = scratch->codes;
    for (size_t begin = 0, end; begin < count; begin = end + 1) {
        for (end = begin; end < count && combining_class(codes[end]) != 0;)
            end++;
        size_t n = end - begin;
        if (n < 2)
            continue;
        if (!EAD_RESERVE(scratch->keys, scratch->keys_capacity, n))
            return false;
        for (size_t i = 0; i < n; i++) /* class, position, character */
            scratch->keys[i] = (uint64_t)combining_class(codes[begin + i]) << 56 | (uint64_t)i << 21 |
                               (uint64_t)codes[begin + i];
        qsort(scratch->keys, n, sizeof *scratch->keys, compare_keys);
        for (size_t i = 0; i < n; i++)
            codes[begin + i] = (int32_t)(scratch->keys[i] & 0x1FFFFF);
    }
    return true;
}

bool ead_nfc(ead_str run, ead_nfc_scratch *scratch, ead_str *out) {
    enum { LONGEST_DECOMPOSITION = 4 };
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    size_t count = 0;
    for (size_t at = 0; at < run.size;) {
        /* One more, for the NUL that utf8proc_reencode writes. */
        if (!EAD_RESERVE(scratch->codes, scratch->codes_capacity, count + LONGEST_DECOMPOSITION + 1))
            return false;
        utf8proc_ssize_t added = utf8proc_decompose_char(take_code(run, &at), scratch->codes + count,
                                                         LONGEST_DECOMPOSITION, options, NULL);
        assert(added > 0 && added <= LONGEST_DECOMPOSITION);
        count += (size_t)added;
    }
    if (!order_marks(scratch, count))
        return false;
    utf8proc_ssize_t size = utf8proc_reencode(scratch->codes, (utf8proc_ssize_t)count, options);
    *out = (ead_str){(const char *)scratch->codes, (size_t)size};
    return true;
}

void ead_nfc_scratch_free(ead_nfc_scratch *scratch) {
    free(scratch->codes);
    free(scratch->keys);
}

static bool is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t ead_skip_space(ead_str text, size_t at) {
    for (size_t next = at; at < text.size && is_space(take_code(text, &next));)
        at = next;
    return at;
}

size_t ead_skip_space_back(ead_str text, size_t at, size_t floor) {
    while (at > floor && is_space(code_at(text, previous_start(text, at))))
        at = previous_start(text, at);
    return at;
}

static bool is_word(int32_t code) {
    /* The joiners, and the circled and squared Latin letters. */
    static const int32_t others[][2] = {
        {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
    for (size_t i = 0; i < EAD_COUNT(others); i++)
        if (code >= others[i][0] && code <= others[i][1])
            return true;
    utf8proc_category_t category = utf8proc_category(code); /* letters, marks, Nd and Nl lie together */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC;
}

bool ead_touches_word(ead_str text, ead_span span) {
    return (span.begin > 0 && is_word(code_at(text, previous_start(text, span.begin)))) ||
           (span.end < text.size && is_word(code_at(text, span.end)));
}
