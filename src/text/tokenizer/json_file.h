/* Parsing tokenizer.json. Its two long lists, model.vocab and model.merges, are read in place, since
 * jansson's values would take several allocations for each entry. */
#ifndef EAD_TEXT_TOKENIZER_JSON_FILE_H
#define EAD_TEXT_TOKENIZER_JSON_FILE_H

#include "formats/text_file.h"

typedef struct {
    ead_str spelling;
    uint32_t id;
} ead_vocab_entry;

typedef struct {
    ead_str left, right;
} ead_merge_entry;

typedef struct {
    json_t *root; /* with `true` in place of each list that was read */
    ead_vocab_entry *vocab;
    ead_merge_entry *merges;
    size_t n_vocab, vocab_capacity, n_merges, merges_capacity;
} ead_tokenizer_file;

/* Fills a zeroed `file`, which the caller frees, also on failure. The lists' strings are unescaped where
 * they lie in `text`, which must outlive them. */
ead_status ead_tokenizer_file_parse(ead_buffer *text, ead_tokenizer_file *file, ead_error *err);
void ead_tokenizer_file_free(ead_tokenizer_file *file);

#endif
