/* The Unicode that tokenizers need beside their patterns: NFC, NFD and two classes of characters.
 * Every text here is valid UTF-8. */
#ifndef EAD_TEXT_TOKENIZER_UNICODE_H
#define EAD_TEXT_TOKENIZER_UNICODE_H

#include "text/marked.h"

/* Reads the character at *at and moves past it. */
uint32_t ead_take_code(ead_str text, size_t *at);

/* Moves *run, which starts as {0, 0}, to the next stretch that NFC might change. Runs are independent
 * of each other. Returns false when none is left. */
bool ead_nfc_next_run(ead_str text, ead_span *run);

/* It starts zeroed. */
typedef struct {
    uint32_t *codes;
    uint64_t *keys;
    size_t count, codes_capacity, keys_capacity;
} ead_nfc_scratch;

/* Composes a run in O(n log n). *out points into the scratch. Returns false when memory runs out. */
bool ead_nfc(ead_str run, ead_nfc_scratch *scratch, ead_str *out);

/* Leaves the decomposed text in the scratch's codes. */
bool ead_nfd(ead_str text, ead_nfc_scratch *scratch);
void ead_nfc_scratch_free(ead_nfc_scratch *scratch);

bool ead_is_space(uint32_t code);

/* Where the white space that starts at `at` ends, and where that which ends there starts. */
size_t ead_skip_space(ead_str text, size_t at);
size_t ead_skip_space_back(ead_str text, size_t at, size_t floor);

/* True if a word character (\w in Unicode's sense) lies just before or just after the span. */
bool ead_touches_word(ead_str text, ead_span span);

#endif
