/* Case and character classes, as Python derives them from Unicode. */
#include "text/characters.h"
#include "text/template/text.h"

enum { SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool is_cased(uint32_t code) {
    return ead_character_has(code, EAD_CHAR_LOWERCASE | EAD_CHAR_UPPERCASE) ||
           ead_category_of(code) == EAD_LT;
}

static bool word_goes_on(ead_str text, size_t at, bool back) {
    while (at != (back ? 0 : text.size)) {
        uint32_t code = back ? ead_tpl_previous_char(text, &at) : ead_tpl_next_char(text, &at);
        if (!ead_character_has(code, EAD_CHAR_CASE_IGNORABLE))
            return is_cased(code);
    }
    return false;
}

static void write_in_case(tpl_run *run, uint32_t code, ead_case wanted, ead_mark mark) {
    uint32_t changed[3];
    const size_t count = ead_change_case(code, wanted, changed);
    for (size_t i = 0; i < count; i++)
        ead_tpl_write_char(run, changed[i], mark);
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
        if (how == TPL_UPPER || starts_word)
            write_in_case(run, code, how == TPL_UPPER ? EAD_UPPER_CASE : EAD_TITLE_CASE, mark);
        else if (code == SIGMA && word_goes_on(text, start, true) && !word_goes_on(text, at, false))
            ead_tpl_write_char(run, FINAL_SIGMA, mark);
        else
            write_in_case(run, code, EAD_LOWER_CASE, mark);
        starts_word = how == TPL_TITLE && !is_cased(code);
    }
    tpl_value changed = ead_tpl_take(run, begin);
    changed.safe = string.safe;
    return changed;
}

static bool char_is(uint32_t code, tpl_class wanted) {
    const ead_category category = ead_category_of(code);
    switch (wanted) {
    case TPL_IS_LOWER:
        return ead_character_has(code, EAD_CHAR_LOWERCASE);
    case TPL_IS_UPPER:
        return ead_character_has(code, EAD_CHAR_UPPERCASE);
    case TPL_IS_ALPHA:
        return category <= EAD_LO;
    case TPL_IS_DIGIT:
        return ead_character_has(code, EAD_CHAR_DIGIT);
    case TPL_IS_ALNUM:
        return category <= EAD_LO || (category >= EAD_ND && category <= EAD_NO);
    default:
        return ead_tpl_is_space(code);
    }
}

bool ead_tpl_is_of_class(tpl_run *run, tpl_value string, tpl_class wanted) {
    bool any = false;
    for (size_t at = 0; at < string.size;) {
        ead_tpl_charge(run, 2);
        uint32_t code = ead_tpl_next_char(ead_tpl_view(string), &at);
        if (char_is(code, wanted))
            any = true;
        else if ((wanted != TPL_IS_LOWER && wanted != TPL_IS_UPPER) || is_cased(code))
            return false;
    }
    return any;
}
