/* Python's operations on strings. Every byte of a result keeps the mark of the byte that it came from.
 * Offsets count bytes and lie between characters. */
#ifndef EAD_TEXT_TEMPLATE_TEXT_H
#define EAD_TEXT_TEMPLATE_TEXT_H

#include "text/template/value.h"

/* Read the character after or before *at in valid UTF-8, and step over it. */
uint32_t ead_tpl_next_char(ead_str text, size_t *at);
uint32_t ead_tpl_previous_char(ead_str text, size_t *at);

/* Python's whitespace, and the offsets at which a run of it ends or begins. */
bool ead_tpl_is_space(uint32_t code);
size_t ead_tpl_skip_space(ead_str text, size_t at);
size_t ead_tpl_skip_space_back(ead_str text, size_t at);

size_t ead_tpl_char_count(tpl_run *run, tpl_value string);

/* The offset of a character, or the size if there are not that many. */
size_t ead_tpl_char_offset(tpl_run *run, tpl_value string, size_t index);

static inline tpl_value ead_tpl_substring(tpl_value string, size_t begin, size_t end) {
    assert(begin <= end && end <= string.size);
    string.bytes += begin;
    string.size = (uint32_t)(end - begin);
    return string;
}

static inline ead_mark ead_tpl_mark_at(tpl_value string, size_t at) {
    return string.store ? ead_tpl_marks(string.store, string.bytes)[at] : string.mark;
}

void ead_tpl_write_string(tpl_run *run, tpl_value string);
void ead_tpl_write_char(tpl_run *run, uint32_t code, ead_mark mark);

/* Moves what was written from `begin` on into a string. */
tpl_value ead_tpl_take(tpl_run *run, size_t begin);

tpl_value ead_tpl_concat(tpl_run *run, tpl_value a, tpl_value b);

/* The offset of the first match from `from` on, or of the last match; SIZE_MAX if there is none. */
size_t ead_tpl_search(tpl_run *run, tpl_value string, tpl_value needle, size_t from);
size_t ead_tpl_search_back(tpl_run *run, tpl_value string, tpl_value needle);

/* `chars` and `separator` may be absent or none, for whitespace. A negative `limit` is no limit. */
tpl_value ead_tpl_strip(tpl_run *run, tpl_value string, tpl_value chars, bool left, bool right);
tpl_value ead_tpl_split(tpl_run *run, tpl_value string, tpl_value separator, int64_t limit, bool from_right);
tpl_value ead_tpl_split_lines(tpl_run *run, tpl_value string, bool keep_ends);
tpl_value ead_tpl_replace(tpl_run *run, tpl_value string, tpl_value old, tpl_value with, int64_t limit);

/* Makes a safe string, with HTML's five special characters escaped unless it is one already. */
tpl_value ead_tpl_escape(tpl_run *run, tpl_value string);

/* In letters.c. */
typedef enum { TPL_LOWER, TPL_UPPER, TPL_CAPITALIZE, TPL_TITLE } tpl_case;
typedef enum { TPL_IS_LOWER, TPL_IS_UPPER, TPL_IS_ALPHA, TPL_IS_DIGIT, TPL_IS_ALNUM, TPL_IS_SPACE } tpl_class;

tpl_value ead_tpl_change_case(tpl_run *run, tpl_value string, tpl_case how);
bool ead_tpl_is_of_class(tpl_run *run, tpl_value string, tpl_class wanted);

#endif
