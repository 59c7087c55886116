/* The pipeline that a tokenizer.json describes: normalizer, pre_tokenizer, post_processor and decoder. */
#ifndef EAD_TEXT_TOKENIZER_JSON_STEPS_H
#define EAD_TEXT_TOKENIZER_JSON_STEPS_H

#include "text/tokenizer/parts.h"

/* Sets the tokenizer's steps, its `before` and `after`, and whether it is byte-level. */
ead_status ead_tokenizer_read_steps(ead_tokenizer *tokenizer, const json_t *root, ead_error *err);

/* Leaves *value as it is if the member is absent or null. */
ead_status ead_json_flag(const json_t *object, const char *key, bool *value, ead_error *err);

#endif
