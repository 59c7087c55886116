/* BERT's tokenizer: its normaliser, its cutting of a text into words, and the spelling of a word by the
 * longest pieces that fit. Every text here is valid UTF-8. */
#ifndef EAD_TEXT_TOKENIZER_WORDPIECE_H
#define EAD_TEXT_TOKENIZER_WORDPIECE_H

#include "text/marked.h"
#include "text/tokenizer/vocab.h"

typedef struct {
    bool cleans;    /* drops control characters, and makes a space of all white space */
    bool parts_han; /* puts spaces around each Chinese character */
    bool strips_accents;
    bool lowers;
} ead_bert_style;

/* Appends the normalised text. False when memory runs out. */
bool ead_bert_normalise(ead_bert_style style, ead_str text, ead_buffer *out);

/* Moves *word, which starts as {0, 0}, to the next word or punctuation mark. False when none is left. */
bool ead_bert_next_word(ead_str text, ead_span *word);

enum { EAD_USUAL_LONGEST_WORD = 100, EAD_LONGEST_WORD = 256 }; /* in characters */

typedef struct {
    size_t longest_word; /* 0 in a tokenizer of another kind */
    int32_t unknown;     /* stands for a whole word that is longer, or that the pieces cannot spell */
} ead_wordpiece;

/* Appends the ids of a word. False when memory runs out. */
bool ead_wordpiece_encode(const ead_wordpiece *model, const ead_vocab *vocab, ead_str word, ead_id_list *ids);

#endif
