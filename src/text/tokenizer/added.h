/* Finding added tokens, which are cut out of a text before anything is merged. */
#ifndef EAD_TEXT_TOKENIZER_ADDED_H
#define EAD_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocab.h"

/* Tokens sorted by their text, which makes the array a trie: those with one prefix lie together. */
typedef struct {
    struct ead_added_token *tokens;
    char *texts;
    uint32_t by_first_byte[257]; /* where the tokens that start with each byte begin */
} ead_added_set;

/* Collects the tokens that are looked for in normalised text or, with no `normalizer`, in raw text. */
ead_status ead_added_init(ead_added_set *set, const ead_vocab *vocab, const ead_steps *normalizer,
                          ead_error *err);
void ead_added_free(ead_added_set *set);

/* A walk through one passage. All but the first two members start as zero. */
typedef struct {
    const ead_added_set *set;
    ead_passage passage;
    size_t at;        /* the search goes on from here */
    size_t done;      /* the text before here has been handed out or swallowed */
    size_t space_end; /* of the last white space swallowed, so that none is read twice */
} ead_added_search;

/* Returns the next token, leftmost and then longest, and sets the text before it, which may be empty.
 * With none left it returns -1 and sets the rest. No special token is matched over plain bytes. */
int32_t ead_added_next(ead_added_search *search, ead_passage *before);

#endif
