#include "text/characters.h"

#include <stdlib.h>

/* The codes first, first + step, ... last. The first of them becomes `result`, then `second` and `third`
 * unless they are 0. For the others, `result` moves as the code does. */
typedef struct {
    uint32_t first, last, step, result, second, third;
} case_run;

typedef struct {
    uint32_t code, first, second;
} decomposition;

/* Runs and decompositions ascend by code, and title_runs holds only what differs from the upper case.
 * `compositions` has the places of those decompositions that NFC undoes, in the order of their parts. */
#include "text/characters.inc"

uint32_t ead_categories_named(ead_str name) {
    static const char names[2 * EAD_CATEGORIES + 1] =
        "LuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCoCn";
    uint32_t found = 0;
    for (size_t i = 0; i < EAD_CATEGORIES; i++)
        if ((name.size == 1 || name.size == 2) && memcmp(names + 2 * i, name.data, name.size) == 0)
            found |= 1u << i;
    return found;
}

static int compare_with_run(const void *key, const void *item) {
    const uint32_t code = *(const uint32_t *)key;
    const case_run *run = item;
    return (code > run->last) - (code < run->first);
}

static const case_run *find_run(uint32_t code, const case_run *runs, size_t count) {
    const case_run *run = bsearch(&code, runs, count, sizeof *runs, compare_with_run);
    return run && (code - run->first) % run->step == 0 ? run : NULL;
}

size_t ead_change_case(uint32_t code, ead_case wanted, uint32_t out[3]) {
    const case_run *run = wanted == EAD_TITLE_CASE ? find_run(code, title_runs, EAD_COUNT(title_runs)) : NULL;
    if (wanted == EAD_LOWER_CASE)
        run = find_run(code, lower_runs, EAD_COUNT(lower_runs));
    else if (!run)
        run = find_run(code, upper_runs, EAD_COUNT(upper_runs));
    if (!run) {
        out[0] = code;
        return 1;
    }
    out[0] = run->result + (code - run->first);
    out[1] = run->second;
    out[2] = run->third;
    return 1 + (run->second != 0) + (run->third != 0);
}

static int order(uint32_t a, uint32_t b) {
    return (a > b) - (a < b);
}

static int compare_codes(const void *key, const void *item) {
    return order(*(const uint32_t *)key, ((const decomposition *)item)->code);
}

void ead_decompose(uint32_t code, uint32_t parts[2]) {
    const decomposition *found =
        bsearch(&code, decompositions, EAD_COUNT(decompositions), sizeof *decompositions, compare_codes);
    assert(found);
    parts[0] = found->first;
    parts[1] = found->second;
}

static int compare_parts(const void *key, const void *item) {
    const decomposition *a = key, *b = &decompositions[*(const uint16_t *)item];
    return a->first != b->first ? order(a->first, b->first) : order(a->second, b->second);
}

/* Syllables are numbered by their initial, vowel and final, where the final 0 is none. */
static uint32_t compose_hangul(uint32_t first, uint32_t second) {
    enum { INITIALS = 19, VOWELS = 21, FINALS = 28, FIRST_SYLLABLE = 0xAC00 };
    const uint32_t initial = first - 0x1100, syllable = first - FIRST_SYLLABLE;
    const uint32_t vowel = second - 0x1161, final = second - 0x11A7;
    if (initial < INITIALS && vowel < VOWELS)
        return FIRST_SYLLABLE + (initial * VOWELS + vowel) * FINALS;
    if (syllable < INITIALS * VOWELS * FINALS && syllable % FINALS == 0 && final > 0 && final < FINALS)
        return first + final;
    return 0;
}

uint32_t ead_compose(uint32_t first, uint32_t second) {
    if (!ead_character_has(second, EAD_CHAR_COMPOSES))
        return 0;
    const uint32_t syllable = compose_hangul(first, second);
    if (syllable)
        return syllable;
    const decomposition key = {.first = first, .second = second};
    const uint16_t *place =
        bsearch(&key, compositions, EAD_COUNT(compositions), sizeof *compositions, compare_parts);
    return place ? decompositions[*place].code : 0;
}
