/* Values to text as Python spells them, and numbers back. Quotes, brackets and digits take the mark of
 * the value that they spell. */
#ifndef EAD_TEXT_TEMPLATE_PRINT_H
#define EAD_TEXT_TEMPLATE_PRINT_H

#include "text/template/text.h"

/* str() and repr(), to the writer. */
void ead_tpl_write_value(tpl_run *run, tpl_value value);
void ead_tpl_write_repr(tpl_run *run, tpl_value value);

/* str() as a value. A string stays as it is, safe or not. */
tpl_value ead_tpl_to_string(tpl_run *run, tpl_value value);

typedef struct {
    bool ascii, sort_keys;
    tpl_value indent; /* a string, or absent for one line */
    tpl_value comma, colon;
} tpl_json_style;

/* json.dumps, to the writer. */
void ead_tpl_write_json(tpl_run *run, tpl_value value, const tpl_json_style *style);

/* In format.c: `format % values`, and format.format(*positional, **named). */
tpl_value ead_tpl_format_percent(tpl_run *run, tpl_value format, tpl_value values);
tpl_value ead_tpl_format_braces(tpl_run *run, tpl_value format, tpl_value positional, tpl_value named);
tpl_value ead_tpl_format_time(tpl_run *run, tpl_value format, int64_t seconds);

/* In number.c. Reads all of `text` as int() or float() would, or returns an absent value. */
tpl_value ead_tpl_parse_int(tpl_run *run, ead_str text, unsigned base);
tpl_value ead_tpl_parse_float(tpl_run *run, ead_str text);

/* The end of the digits from `at` on, which single underscores may separate. */
size_t ead_tpl_skip_digits(ead_str text, size_t at, unsigned base);

/* "%.*f", in any locale. */
tpl_value ead_tpl_fixed_point(tpl_run *run, double real, int64_t decimals);

/* int() of a number. */
int64_t ead_tpl_truncate(tpl_run *run, tpl_value number);

#endif
