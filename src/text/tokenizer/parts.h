/* What a tokenizer is made of, for the files that load it and the one that runs it.
 *
 * A text goes through, in this order: `raw_tokens`, `normalizer`, `normalized_tokens`, `splitter`, and
 * `bpe` or `wordpiece`.
 * A loader fills the vocabulary, the steps, the merges and the ids, and then calls ead_tokenizer_finish. */
#ifndef EAD_TEXT_TOKENIZER_PARTS_H
#define EAD_TEXT_TOKENIZER_PARTS_H

#include "formats/text_file.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/tokenizer.h"

struct ead_tokenizer {
    ead_vocab vocab;
    ead_steps normalizer, splitter;
    ead_bpe bpe;
    ead_wordpiece wordpiece;
    ead_id_list before, after; /* what add_bos puts around a text */
    ead_id_list markers;       /* the special tokens that its conventions take for text */
    ead_id_list ends;          /* in any order, with repeats, until it is finished */
    int32_t bos, eos;
    bool retyped; /* some token is not of the type that its file gives */

    ead_added_set raw_tokens, normalized_tokens;
    bool adds_space;
    uint64_t hash;
};

static inline bool ead_has_wordpiece(const ead_tokenizer *tokenizer) {
    return tokenizer->wordpiece.longest_word > 0;
}

/* An empty tokenizer, or NULL when memory runs out. */
ead_tokenizer *ead_tokenizer_create(void);

/* Takes the loader's status. If that or anything here fails, frees the tokenizer and clears *tokenizer. */
ead_status ead_tokenizer_finish(ead_tokenizer **tokenizer, ead_status status, ead_error *err);

/* Makes special those added tokens that are so by their spelling or their role. Finishing does it. */
void ead_tokenizer_flag_special(ead_tokenizer *tokenizer);

/* A converter that reads tokenizer.model alone types markers as ordinary pieces, which then fall apart and
 * end no reply. This makes the well-known ones special, and any other that the template spells an added
 * token. */
void ead_tokenizer_retype_markers(ead_tokenizer *tokenizer, ead_str chat_template);

/* The files beside tokenizer.json, parsed; NULL for each that is absent. */
enum { EAD_TOKENIZER_CONFIG, EAD_SPECIAL_TOKENS_MAP, EAD_MODEL_CONFIG, EAD_GENERATION_CONFIG, EAD_N_CONFIGS };

/* ead_tokenizer_from_folder without the disk. `text` holds tokenizer.json as UTF-8 and is overwritten. */
ead_status ead_tokenizer_from_json(ead_buffer *text, json_t *const configs[EAD_N_CONFIGS],
                                   ead_tokenizer **out, ead_error *err);

#endif
