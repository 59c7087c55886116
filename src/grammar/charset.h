/* Sets of characters, and the classes that patterns name. */
#ifndef EAD_GRAMMAR_CHARSET_H
#define EAD_GRAMMAR_CHARSET_H

#include "grammar/work.h"

typedef struct {
    uint32_t low, high;
} ead_range;

typedef EAD_LIST(ead_range) ead_charset;

/* JSON Schema's patterns are ECMAScript's. The second dialect stands for later versions of Unicode: its
 * properties have every unassigned code, so neither a property nor its opposite is sure of one. Its \d, \w,
 * \s and dot are those of Python and Rust, which grammar 1 heeds. */
typedef enum { EAD_ECMASCRIPT, EAD_UNICODE, EAD_DIALECTS } ead_dialect;

void ead_charset_add(ead_work *work, ead_charset *set, const ead_charset *more);

/* Both leave the ranges ascending and apart. */
void ead_charset_sort(ead_work *work, ead_charset *set);
void ead_charset_invert(ead_work *work, ead_charset *set);

/* Adds the class 'd', 'w', 's' or '.'. */
void ead_charset_add_class(ead_work *work, ead_charset *set, char name, ead_dialect dialect);

/* Codes of one general category. From a zeroed run on, each call gives the next, or false after the last. */
typedef struct {
    ead_range codes;
    const char *name; /* two letters, with no NUL after them */
    const char *rest;
    size_t lines;
} ead_category_run;

bool ead_next_category_run(ead_category_run *run);

/* Adds what \p{name} stands for: a general category, a script or a binary property. Returns false if there is
 * none of that name. */
bool ead_charset_add_property(ead_work *work, ead_charset *set, ead_str name, ead_dialect dialect);

/* The same for the ASCII classes that POSIX names, such as "alpha". */
bool ead_charset_add_posix(ead_work *work, ead_charset *set, ead_str name);

/* Adds every character that simple case folding takes for the same as one of the set. */
void ead_charset_add_cases(ead_work *work, ead_charset *set);

#endif
