/* NFC and character classes. */
#include "text/tokenizer/unicode.h"

#include "base/utf8.h"
#include "text/characters.h"

uint32_t ead_take_code(ead_str text, size_t *at) {
    uint32_t code = 0;
    int length = ead_utf8_decode(text.data + *at, text.size - *at, &code);
    assert(length > 0);
    *at += (size_t)length;
    return code;
}

static uint32_t code_at(ead_str text, size_t at) {
    return ead_take_code(text, &at);
}

static size_t previous_start(ead_str text, size_t at) {
    do
        at--;
    while (((uint8_t)text.data[at] & 0xC0) == 0x80);
    return at;
}

/* True for characters that NFC leaves alone and that never join the one before. */
static bool is_inert(uint32_t code) {
    if (code < 0x300 || (code >= 0x3400 && code <= 0x9FFF)) /* the commonest need no look-up */
        return true;
    const ead_character *character = ead_character_of(code);
    return !character->combining_class && !(character->flags & (EAD_CHAR_NOT_IN_NFC | EAD_CHAR_COMPOSES));
}

bool ead_nfc_next_run(ead_str text, ead_span *run) {
    size_t at = run->end, base = at; /* the inert character that the run may join */
    for (;;) {
        if (at == text.size)
            return false;
        size_t start = at;
        if ((uint8_t)text.data[at] < 0x80)
            at++;
        else if (!is_inert(ead_take_code(text, &at)))
            break;
        base = start;
    }
    for (size_t next = at; at < text.size && !is_inert(ead_take_code(text, &next));)
        at = next;
    *run = (ead_span){base, at};
    return true;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static unsigned combining_class(uint32_t code) {
    return ead_character_of(code)->combining_class;
}

/* Syllables are numbered by their initial, vowel and final, where the final 0 is none. */
enum { FIRST_SYLLABLE = 0xAC00, VOWELS = 21, FINALS = 28, SYLLABLES = 19 * VOWELS * FINALS };

static bool add_decomposed(ead_nfc_scratch *scratch, uint32_t code) {
    const uint32_t syllable = code - FIRST_SYLLABLE;
    if (syllable < SYLLABLES)
        return add_decomposed(scratch, 0x1100 + syllable / FINALS / VOWELS) &&
               add_decomposed(scratch, 0x1161 + syllable / FINALS % VOWELS) &&
               (syllable % FINALS == 0 || add_decomposed(scratch, 0x11A7 + syllable % FINALS));
    if (ead_character_has(code, EAD_CHAR_DECOMPOSES)) {
        uint32_t parts[2];
        ead_decompose(code, parts);
        return add_decomposed(scratch, parts[0]) && (!parts[1] || add_decomposed(scratch, parts[1]));
    }
    if (!EAD_RESERVE(scratch->codes, scratch->codes_capacity, scratch->count + 1))
        return false;
    scratch->codes[scratch->count++] = code;
    return true;
}

/* Sorts each run of marks by class, stably. */
static bool order_marks(ead_nfc_scratch *scratch) {
    uint32_t *codes = scratch->codes;
    const size_t count = scratch->count;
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
            codes[begin + i] = (uint32_t)(scratch->keys[i] & 0x1FFFFF);
    }
    return true;
}

/* A character joins the last starter, unless one of its own class or a higher one lies between them. */
static void compose(ead_nfc_scratch *scratch) {
    uint32_t *codes = scratch->codes;
    size_t kept = 0, starter = SIZE_MAX;
    for (size_t i = 0; i < scratch->count; i++) {
        const unsigned class = combining_class(codes[i]);
        const bool reaches =
            starter != SIZE_MAX && (starter == kept - 1 || combining_class(codes[kept - 1]) < class);
        const uint32_t composite = reaches ? ead_compose(codes[starter], codes[i]) : 0;
        if (composite) {
            codes[starter] = composite;
            continue;
        }
        if (class == 0)
            starter = kept;
        codes[kept++] = codes[i];
    }
    scratch->count = kept;
}

bool ead_nfd(ead_str text, ead_nfc_scratch *scratch) {
    scratch->count = 0;
    for (size_t at = 0; at < text.size;)
        if (!add_decomposed(scratch, ead_take_code(text, &at)))
            return false;
    return order_marks(scratch);
}

bool ead_nfc(ead_str run, ead_nfc_scratch *scratch, ead_str *out) {
    if (!ead_nfd(run, scratch))
        return false;
    compose(scratch);

    /* The text overwrites the codes, none of which takes more than its own four bytes. */
    char *text = (char *)scratch->codes;
    size_t size = 0;
    for (size_t i = 0; i < scratch->count; i++)
        size += ead_utf8_encode(scratch->codes[i], text + size);
    *out = (ead_str){text, size};
    return true;
}

void ead_nfc_scratch_free(ead_nfc_scratch *scratch) {
    free(scratch->codes);
    free(scratch->keys);
}

bool ead_is_space(uint32_t code) {
    const ead_category category = ead_category_of(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 || (category >= EAD_ZS && category <= EAD_ZP);
}

size_t ead_skip_space(ead_str text, size_t at) {
    for (size_t next = at; at < text.size && ead_is_space(ead_take_code(text, &next));)
        at = next;
    return at;
}

size_t ead_skip_space_back(ead_str text, size_t at, size_t floor) {
    while (at > floor && ead_is_space(code_at(text, previous_start(text, at))))
        at = previous_start(text, at);
    return at;
}

static bool is_word(uint32_t code) {
    /* The joiners, and the circled and squared Latin letters. */
    static const uint32_t others[][2] = {
        {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
    for (size_t i = 0; i < EAD_COUNT(others); i++)
        if (code >= others[i][0] && code <= others[i][1])
            return true;
    const ead_category category = ead_category_of(code); /* letters, marks, Nd and Nl lie together */
    return category <= EAD_NL || category == EAD_PC;
}

bool ead_touches_word(ead_str text, ead_span span) {
    return (span.begin > 0 && is_word(code_at(text, previous_start(text, span.begin)))) ||
           (span.end < text.size && is_word(code_at(text, span.end)));
}
