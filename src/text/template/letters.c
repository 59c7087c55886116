/* Case and character classes, as Python derives them from Unicode. */
#include <utf8proc.h>

#include "text/template/text.h"

enum { SHARP_S = 0xDF, DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

/* Unicode's properties that utf8proc lacks, as first and last code points: Other_Lowercase,
 * Other_Uppercase, and the punctuation that may stand inside a word. */
static const uint32_t other_lower[][2] = {
    {0xAA, 0xAA},     {0xBA, 0xBA},     {0x2B0, 0x2B8},   {0x2C0, 0x2C1},   {0x2E0, 0x2E4},
    {0x345, 0x345},   {0x37A, 0x37A},   {0x1D2C, 0x1D6A}, {0x1D78, 0x1D78}, {0x1D9B, 0x1DBF},
    {0x2071, 0x2071}, {0x207F, 0x207F}, {0x2090, 0x209C}, {0x2170, 0x217F}, {0x24D0, 0x24E9},
    {0x2C7C, 0x2C7D}, {0xA69C, 0xA69D}, {0xA770, 0xA770}, {0xA7F8, 0xA7F9}, {0xAB5C, 0xAB5F}};
static const uint32_t other_upper[][2] = {
    {0x2160, 0x216F}, {0x24B6, 0x24CF}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
static const uint32_t mid_word[][2] = {
    {'\'', '\''},     {'.', '.'},       {':', ':'},       {0xB7, 0xB7},
    {0x387, 0x387},   {0x55F, 0x55F},   {0x5F4, 0x5F4},   {0x2018, 0x2019},
    {0x2024, 0x2024}, {0x2027, 0x2027}, {0xFE13, 0xFE13}, {0xFE52, 0xFE52},
    {0xFE55, 0xFE55}, {0xFF07, 0xFF07}, {0xFF0E, 0xFF0E}, {0xFF1A, 0xFF1A}};

static bool in_ranges(uint32_t code, const uint32_t ranges[][2], size_t count) {
    for (size_t i = 0; i < count && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1])
            return true;
    return false;
}

static utf8proc_category_t category(uint32_t code) {
    return utf8proc_category((int32_t)code);
}

static bool is_lower(uint32_t code) {
    return category(code) == UTF8PROC_CATEGORY_LL || in_ranges(code, other_lower, EAD_COUNT(other_lower));
}

static bool is_upper(uint32_t code) {
    return category(code) == UTF8PROC_CATEGORY_LU || in_ranges(code, other_upper, EAD_COUNT(other_upper));
}

static bool is_cased(uint32_t code) {
    return is_lower(code) || is_upper(code) || category(code) == UTF8PROC_CATEGORY_LT;
}

static bool is_case_ignorable(uint32_t code) {
    utf8proc_category_t kind = category(code);
    return kind == UTF8PROC_CATEGORY_MN || kind == UTF8PROC_CATEGORY_ME || kind == UTF8PROC_CATEGORY_CF ||
           kind == UTF8PROC_CATEGORY_LM || kind == UTF8PROC_CATEGORY_SK ||
           in_ranges(code, mid_word, EAD_COUNT(mid_word));
}

static bool word_goes_on(ead_str text, size_t at, bool back) {
    while (at != (back ? 0 : text.size)) {
        uint32_t code = back ? ead_tpl_previous_char(text, &at) : ead_tpl_next_char(text, &at);
        if (!is_case_ignorable(code))
            return is_cased(code);
    }
    return false;
}

/* A letter with no single capital, such as a ligature, is spelt out as case folding spells it. */
static void write_capital(tpl_run *run, uint32_t code, bool title, ead_mark mark) {
    int32_t parts[4], letter = (int32_t)code;
    int boundary = 0;
    utf8proc_ssize_t count =
        is_upper(code) ? 1 : utf8proc_decompose_char(letter, parts, 4, UTF8PROC_CASEFOLD, &boundary);
    if (count < 2 || (title && category((uint32_t)utf8proc_totitle(letter)) == UTF8PROC_CATEGORY_LT)) {
        ead_tpl_write_char(run, (uint32_t)(title ? utf8proc_totitle(letter) : utf8proc_toupper(letter)),
                           mark);
        return;
    }
    if (title && code != SHARP_S && (code < 0xFB00 || code > 0xFB17))
        ead_tpl_lack(run, "the title case of U+%04X", code);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        ead_tpl_write_char(run, (uint32_t)(title && i ? parts[i] : utf8proc_toupper(parts[i])), mark);
}

tpl_value ead_tpl_change_case(tpl_run *run, tpl_value string, tpl_case how) {
    ead_str text = ead_tpl_view(string);
    ead_tpl_charge(run, 2 * text.size);
    size_t begin = run->text.size;
    bool starts_word = how != TPL_LOWER;
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        ead_mark mark = ead_tpl_mark_at(string, at);
        uint32_t code = ead_tpl_next_char(text, &at);
        if (how == TPL_UPPER || starts_word) {
            write_capital(run, code, how != TPL_UPPER, mark);
        } else if (code == SIGMA && word_goes_on(text, start, true) && !word_goes_on(text, at, false)) {
            ead_tpl_write_char(run, FINAL_SIGMA, mark);
        } else {
            ead_tpl_write_char(run, (uint32_t)utf8proc_tolower((int32_t)code), mark);
            if (code == DOTTED_I)
                ead_tpl_write_char(run, DOT_ABOVE, mark);
        }
        starts_word = how == TPL_TITLE && !is_cased(code);
    }
    tpl_value changed = ead_tpl_take(run, begin);
    changed.safe = string.safe;
    return changed;
}

static bool char_is(tpl_run *run, uint32_t code, tpl_class wanted) {
    utf8proc_category_t kind = category(code);
    bool letter = kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_LO;
    switch (wanted) {
    case TPL_IS_LOWER:
        return is_lower(code);
    case TPL_IS_UPPER:
        return is_upper(code);
    case TPL_IS_ALPHA:
        return letter;
    case TPL_IS_DIGIT:
        if (kind == UTF8PROC_CATEGORY_NO) /* superscripts are digits and fractions are not */
            ead_tpl_lack(run, "isdigit of U+%04X", code);
        return kind == UTF8PROC_CATEGORY_ND;
    case TPL_IS_ALNUM:
        return letter || (kind >= UTF8PROC_CATEGORY_ND && kind <= UTF8PROC_CATEGORY_NO);
    default:
        return ead_tpl_is_space(code);
    }
}

bool ead_tpl_is_of_class(tpl_run *run, tpl_value string, tpl_class wanted) {
    bool any = false;
    for (size_t at = 0; at < string.size;) {
        ead_tpl_charge(run, 2);
        uint32_t code = ead_tpl_next_char(ead_tpl_view(string), &at);
        if (char_is(run, code, wanted))
            any = true;
        else if ((wanted != TPL_IS_LOWER && wanted != TPL_IS_UPPER) || is_cased(code))
            return false;
    }
    return any;
}
