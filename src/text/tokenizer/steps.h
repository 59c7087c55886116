/* What happens to a text before merging: steps that rewrite it, and steps that cut it into words.
 * A normaliser is a list of the first kind; a pre-tokenizer may have both. */
#ifndef EAD_TEXT_TOKENIZER_STEPS_H
#define EAD_TEXT_TOKENIZER_STEPS_H

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/wordpiece.h"

#define EAD_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* The step Digits follows Rust's library and not Oniguruma, and so also has the numbers of Unicode 17. */
#define EAD_DIGIT_PATTERN "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"

typedef enum {
    EAD_STEP_NFC,
    EAD_STEP_MARK_SPACES,
    EAD_STEP_PREFIX,
    EAD_STEP_BERT,
    EAD_STEP_SPLIT,
    EAD_STEP_BERT_WORDS
} ead_step_kind;

/* What becomes of a pattern's matches. */
typedef enum {
    EAD_SPLIT_ISOLATED,
    EAD_SPLIT_REMOVED,
    EAD_SPLIT_WITH_PREVIOUS,
    EAD_SPLIT_WITH_NEXT,
    EAD_SPLIT_CONTIGUOUS
} ead_split_rule;

typedef struct {
    ead_step_kind kind;

    const char *prefix;  /* a static string */
    bool first_only;     /* only where the whole text starts, and so not after an added token */
    bool unless_present; /* not before a text that starts with it */

    ead_bert_style bert;

    ead_pattern *pattern; /* owned */
    ead_split_rule rule;
    bool invert; /* the rule is for the text between matches */
} ead_step;

enum { EAD_MAX_STEPS = 16 };

typedef struct {
    ead_step items[EAD_MAX_STEPS];
    size_t count;
} ead_steps;

ead_status ead_steps_add(ead_steps *steps, ead_step step, ead_error *err);
ead_status ead_steps_add_split(ead_steps *steps, ead_str source, bool literal, ead_split_rule rule,
                               bool invert, ead_error *err);
void ead_steps_free(ead_steps *steps);

/* True if some step puts SentencePiece's space before a text. */
bool ead_steps_add_space_mark(const ead_steps *steps);

/* A stretch of the text being encoded: valid UTF-8, and not empty. */
typedef struct {
    ead_str text;
    const char *plain; /* [text.size]: nonzero where a byte came from a message; NULL if none did */
    bool first;        /* it starts the whole text */
    bool continues;    /* the whole text goes on from an earlier one */
} ead_passage;

static inline ead_passage ead_passage_part(ead_passage whole, size_t begin, size_t end) {
    return (ead_passage){{whole.text.data + begin, end - begin},
                         whole.plain ? whole.plain + begin : NULL,
                         whole.first && begin == 0,
                         whole.continues};
}

/* Where one step writes. It starts zeroed and may be used again. */
typedef struct {
    ead_buffer text, plain;
} ead_rewrite;

/* Applies a step that cuts nothing. *passage may then point into `room`. False means out of memory. */
bool ead_step_rewrite(const ead_step *step, ead_passage *passage, ead_rewrite *room);

/* The same for a whole normaliser. */
bool ead_steps_rewrite(const ead_steps *steps, ead_passage *passage, ead_rewrite rooms[EAD_MAX_STEPS]);
void ead_rewrites_free(ead_rewrite rooms[EAD_MAX_STEPS]);

#endif
