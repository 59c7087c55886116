/* What Unicode 16.0 says of each character. The table is in the source, because a system's libraries would
 * give one text other ids on another system. scripts/unicode_table.py writes it. */
#ifndef EAD_TEXT_CHARACTERS_H
#define EAD_TEXT_CHARACTERS_H

#include "base/base.h"

/* The general categories. Those that share a first letter lie together. */
// clang-format off
typedef enum {
    EAD_LU, EAD_LL, EAD_LT, EAD_LM, EAD_LO,
    EAD_MN, EAD_MC, EAD_ME,
    EAD_ND, EAD_NL, EAD_NO,
    EAD_PC, EAD_PD, EAD_PS, EAD_PE, EAD_PI, EAD_PF, EAD_PO,
    EAD_SM, EAD_SC, EAD_SK, EAD_SO,
    EAD_ZS, EAD_ZL, EAD_ZP,
    EAD_CC, EAD_CF, EAD_CS, EAD_CO, EAD_CN,
    EAD_CATEGORIES
} ead_category;
// clang-format on

enum {
    EAD_CHAR_LOWERCASE = 1 << 0,
    EAD_CHAR_UPPERCASE = 1 << 1,
    EAD_CHAR_CASE_IGNORABLE = 1 << 2,
    EAD_CHAR_DIGIT = 1 << 3, /* a decimal digit, or one such as a superscript */

    /* These three and the combining class are Unicode 9.0's, as NFC is in `tokenizers`. */
    EAD_CHAR_DECOMPOSES = 1 << 4, /* canonically; a Hangul syllable does not count */
    EAD_CHAR_NOT_IN_NFC = 1 << 5, /* it is never composed again */
    EAD_CHAR_COMPOSES = 1 << 6,   /* it may join a character before it */
};

typedef struct {
    uint8_t category, combining_class, flags;
} ead_character;

/* A trie of three levels, in which equal blocks are stored once. */
enum { EAD_CHARACTER_LEAF = 16, EAD_CHARACTER_BRANCH = 32 };
extern const ead_character ead_character_kinds[];
extern const uint8_t ead_character_leaves[][EAD_CHARACTER_LEAF];
extern const uint16_t ead_character_branches[][EAD_CHARACTER_BRANCH];
extern const uint8_t ead_character_root[];

/* Every code here is at most U+10FFFF. */
static inline const ead_character *ead_character_of(uint32_t code) {
    const uint32_t block = code / EAD_CHARACTER_LEAF;
    const size_t branch = ead_character_root[block / EAD_CHARACTER_BRANCH];
    const size_t leaf = ead_character_branches[branch][block % EAD_CHARACTER_BRANCH];
    return &ead_character_kinds[ead_character_leaves[leaf][code % EAD_CHARACTER_LEAF]];
}

static inline ead_category ead_category_of(uint32_t code) {
    return (ead_category)ead_character_of(code)->category;
}

static inline bool ead_character_has(uint32_t code, unsigned any_of_flags) {
    return ead_character_of(code)->flags & any_of_flags;
}

/* A bit for each category whose name starts with `name`, such as "L" or "Nd". */
uint32_t ead_categories_named(ead_str name);

typedef enum { EAD_LOWER_CASE, EAD_UPPER_CASE, EAD_TITLE_CASE } ead_case;

/* Writes a character in that case, as it is out of context, and returns how many characters that takes. */
size_t ead_change_case(uint32_t code, ead_case wanted, uint32_t out[3]);

/* One step of the decomposition of a character with EAD_CHAR_DECOMPOSES. The second part may be 0. */
void ead_decompose(uint32_t code, uint32_t parts[2]);

/* The character that NFC makes of two, Hangul included, or 0. */
uint32_t ead_compose(uint32_t first, uint32_t second);

#endif
