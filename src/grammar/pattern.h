/* Regular expressions: their syntax (pattern_parse.c), their bounds on length (pattern_lengths.c) and their
 * automata (pattern.c). */
#ifndef EAD_GRAMMAR_PATTERN_H
#define EAD_GRAMMAR_PATTERN_H

#include "grammar/charset.h"
#include "grammar/dfa.h"

/* Where validators differ, the first two take what matches in all of them, and the last what might in any.
 * They differ on the properties of characters that Unicode 14 lacks. Grammar 1 also heeds Python's classes.
 */
typedef enum { EAD_MATCHES_WHOLE, EAD_MATCHES_WITHIN, EAD_MIGHT_MATCH_WITHIN } ead_pattern_use;

typedef struct {
    uint32_t min, max;
} ead_lengths;

/* With `lengths`, a large count may be left out of the automaton. The pattern's strings are then those of the
 * automaton that have such a length. */
ead_dfa *ead_regex_compile(ead_work *work, ead_str pattern, ead_pattern_use use, uint32_t grammar,
                           ead_lengths *lengths);

typedef enum {
    EAD_RE_SET,
    EAD_RE_SEQUENCE,
    EAD_RE_EITHER,
    EAD_RE_REPEAT,
    EAD_RE_AHEAD,
    EAD_RE_BEHIND,
    EAD_RE_START,
    EAD_RE_END,
    EAD_RE_LINE_END /* the end, or before a newline that is last */
} ead_regex_kind;

typedef struct ead_regex {
    ead_regex_kind kind;
    uint32_t set, min, max;
    bool negated;           /* of a lookaround */
    uint32_t look;          /* pattern.c's number for a lookaround */
    struct ead_regex *last; /* of its parts */
    struct ead_regex *previous;
} ead_regex;

/* Interns each set's ranges in `sets`. */
ead_regex *ead_regex_parse(ead_work *work, ead_str pattern, bool generous, uint32_t grammar,
                           ead_interner *sets);

/* Turns into a * each large count that a bound on the whole text's length can stand for, and returns that
 * bound. `whole` says that the pattern is anchored at both ends without saying so. */
ead_lengths ead_regex_lift_counts(ead_regex *tree, bool whole);

#endif
