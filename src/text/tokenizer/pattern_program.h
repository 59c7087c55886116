/* A compiled pattern: a program for a backtracking machine. pattern_compile.c writes it, and pattern_match.c
 * runs it. */
#ifndef EAD_TEXT_TOKENIZER_PATTERN_PROGRAM_H
#define EAD_TEXT_TOKENIZER_PATTERN_PROGRAM_H

#include "text/characters.h"
#include "text/tokenizer/pattern.h"

typedef struct {
    uint32_t low, high;
} ead_code_range;

/* The characters that are in one of the categories or one of the ranges, or with `negated`, all others. */
typedef struct {
    uint32_t categories;            /* a bit for each ead_category */
    uint32_t first_range, n_ranges; /* among the pattern's */
    ead_code_range wide; /* spans those that reach past ASCII, so that most characters need no search */
    bool negated;
} ead_code_set;

#define EAD_UNBOUNDED UINT32_MAX

/* Unless it says otherwise, an operation that succeeds goes on to the next. */
typedef enum {
    EAD_DO_RUN,        /* takes `most` characters of the set, and gives them back down to `least` */
    EAD_DO_TRY_NEXT,   /* if what follows fails, goes to the target */
    EAD_DO_TRY_TARGET, /* goes to the target, and if that fails, to the next */
    EAD_DO_JUMP,
    EAD_DO_LINE_START,
    EAD_DO_LINE_END,
    EAD_DO_BACK, /* steps back over `least` characters */

    /* What follows each of these, up to its own EAD_DO_MATCH, is matched alone and never entered again. The
     * program then goes on at the target. */
    EAD_DO_ATOMIC,
    EAD_DO_IF,     /* it must match, and takes no text */
    EAD_DO_UNLESS, /* it must not match */

    EAD_DO_MATCH
} ead_instruction_kind;

enum { EAD_END_OF_TEXT = 256 };

typedef struct {
    ead_instruction_kind kind;
    int32_t target; /* counted from this operation, so that code can be moved and copied */
    uint32_t least, most;
    ead_code_set set;
    bool takes[256]; /* the ASCII characters of the set; false for every other byte */

    /* False where the program cannot succeed from here before this byte, or at EAD_END_OF_TEXT. It is false
     * for every byte inside a character, so a search by this table needs no decoding. */
    bool starts[EAD_END_OF_TEXT + 1];
} ead_pattern_op;

struct ead_pattern {
    ead_pattern_op *ops;
    ead_code_range *ranges;
    size_t n_ops, ops_capacity, n_ranges, ranges_capacity;
};

static inline bool ead_code_set_has(const ead_pattern *pattern, const ead_code_set *set, uint32_t code) {
    if (set->categories >> ead_category_of(code) & 1)
        return !set->negated;
    if (code >= 0x80 && (code > set->wide.high || code < set->wide.low))
        return set->negated;
    for (size_t i = set->first_range; i < set->first_range + set->n_ranges; i++)
        if (code >= pattern->ranges[i].low && code <= pattern->ranges[i].high)
            return !set->negated;
    return set->negated;
}

#endif
