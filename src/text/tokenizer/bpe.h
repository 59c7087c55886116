/* Byte-pair encoding of one word. It starts as bytes or characters, and the neighbours with the lowest
 * rank join until none can; among equal ranks the leftmost go first. No merge yields a special token. */
#ifndef EAD_TEXT_TOKENIZER_BPE_H
#define EAD_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/vocab.h"

typedef struct {
    /* The loader sets these. */
    bool byte_level;   /* words start as bytes, not as characters */
    bool whole_words;  /* a word that is a piece is taken as it stands */
    bool fuse_unknown; /* a run of unknown characters gives one token */
    int32_t unknown;   /* the token for what cannot be spelt; with -1, that is left out */

    /* Ranks come from a list of merges... */
    uint64_t *listed; /* [n_merges], while loading: left id, right id */
    uint64_t *pairs;  /* open addressing; from the top: left id, right id, rank + 1 */
    int32_t *results; /* [n_merges], by rank; -1 where the merge is barred */
    size_t n_merges, pairs_mask;
    /* ...or, as in SentencePiece, from the piece that two neighbours spell. */
    uint32_t *ranks; /* [vocab->count] */

    int32_t byte_ids[256];
    uint64_t *adjacent; /* a hashed set of the characters that are neighbours in some piece */
} ead_bpe;

/* A loader either reserves its merges and adds them, best first, or gives every token's score. */
ead_status ead_bpe_reserve(ead_bpe *bpe, size_t n_merges, ead_error *err);
ead_status ead_bpe_add_merge(ead_bpe *bpe, ead_vocab *vocab, ead_str left, ead_str right, ead_error *err);
ead_status ead_bpe_set_scores(ead_bpe *bpe, const ead_vocab *vocab, const double *scores, ead_error *err);

/* Parts a merge written as "left right". */
ead_status ead_bpe_parse_merge(ead_str line, ead_str *left, ead_str *right, ead_error *err);

/* Ends the loading. The special flags must be set; one on the only token for a byte is cleared. */
ead_status ead_bpe_finish(ead_bpe *bpe, ead_vocab *vocab, ead_error *err);
void ead_bpe_free(ead_bpe *bpe);

/* Memory that one word leaves to the next. It starts zeroed. */
typedef struct {
    struct ead_bpe_symbol *symbols;
    uint64_t *heap;
    size_t n_symbols, symbols_capacity, heap_size, heap_capacity;
} ead_bpe_scratch;

void ead_bpe_scratch_free(ead_bpe_scratch *scratch);

/* Appends the ids of a word of valid UTF-8, in O(n log n). Returns false when memory runs out. */
bool ead_bpe_encode(const ead_bpe *bpe, const ead_vocab *vocab, ead_str word, ead_bpe_scratch *scratch,
                    ead_id_list *ids);

#endif
