/* The table of tokens: how the model's files spell each one, what kind it is and what it decodes to. */
#ifndef EAD_TEXT_TOKENIZER_VOCAB_H
#define EAD_TEXT_TOKENIZER_VOCAB_H

#include "base/buffer.h"

/* U+2581, which SentencePiece writes for a space. */
#define EAD_SPACE_MARK "\xE2\x96\x81"

/* What WordPiece writes before a piece that starts no word. */
#define EAD_CONTINUATION "##"

enum {
    EAD_CONTINUATION_SIZE = 2,
    EAD_SPACE_MARK_SIZE = 3,
    EAD_ID_BITS = 20,
    EAD_MAX_TOKENS = 1 << EAD_ID_BITS
};

/* A token with none of the first three flags never comes from a text. */
enum {
    EAD_TOKEN_PIECE = 1 << 0,       /* merging may produce it */
    EAD_TOKEN_BYTE = 1 << 1,        /* <0xNN>, for a character that is no piece */
    EAD_TOKEN_ADDED = 1 << 2,       /* looked for in the text before anything is merged */
    EAD_TOKEN_SPECIAL = 1 << 3,     /* an added token that marks structure */
    EAD_TOKEN_NORMALIZED = 1 << 4,  /* looked for after the text is normalised */
    EAD_TOKEN_LSTRIP = 1 << 5,      /* swallows the white space before it */
    EAD_TOKEN_RSTRIP = 1 << 6,      /* and after it */
    EAD_TOKEN_SINGLE_WORD = 1 << 7, /* is not matched beside a letter or a digit */
};

/* Strings packed end to end: string i is data[starts[i]] to data[starts[i + 1]]. */
typedef struct {
    char *data;
    uint32_t *starts;
} ead_string_pool;

typedef struct {
    size_t count;
    uint8_t *flags; /* [count] */
    ead_string_pool spellings, bytes;
    uint32_t *index; /* by spelling, open addressing: 12 bits of the hash, never all 0, above the id */
    size_t index_mask;
} ead_vocab;

/* Copies and indexes the spellings; an empty one is an unused id. The caller then sets the flags. */
ead_status ead_vocab_init(ead_vocab *vocab, const ead_str *spellings, size_t count, ead_error *err);

typedef enum { EAD_SPELT_WITH_MARKS, EAD_SPELT_IN_BYTES, EAD_SPELT_AS_WORDPIECE } ead_spelling;

/* Fills `bytes`, once the flags are final. */
ead_status ead_vocab_decode(ead_vocab *vocab, ead_spelling style, ead_error *err);
void ead_vocab_free(ead_vocab *vocab);

/* The lowest id with this spelling, or -1. */
int32_t ead_vocab_find(const ead_vocab *vocab, ead_str spelling);

/* NN for the spelling <0xNN>, or -1. */
int ead_byte_token_value(ead_str spelling);

/* Byte-level vocabularies spell each byte as one printable character. Writes it; returns its length. */
size_t ead_spell_byte(uint8_t byte, char out[4]);

static inline ead_str ead_string_pool_at(const ead_string_pool *pool, size_t i) {
    return (ead_str){pool->data + pool->starts[i], pool->starts[i + 1] - pool->starts[i]};
}

#endif
