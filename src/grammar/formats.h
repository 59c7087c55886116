/* The values of JSON Schema's "format" for strings. */
#ifndef EAD_GRAMMAR_FORMATS_H
#define EAD_GRAMMAR_FORMATS_H

#include "grammar/dfa.h"

typedef struct {
    const char *name;
    const char *pattern; /* of the whole string; NULL if no automaton can hold the format */
    uint32_t longest;    /* 0 if the pattern says all */
    enum { EAD_NO_CLOCK, EAD_CLOCK_FIRST, EAD_CLOCK_AFTER_DATE } clock; /* which may have a leap second */
} ead_string_format;

/* NULL for a name that is only an annotation. */
const ead_string_format *ead_string_format_named(ead_str name, uint32_t grammar);

/* The format's strings, of any length. Refuses a format that has no pattern. */
ead_dfa *ead_string_format_compile(ead_work *work, const ead_string_format *format);

#endif
