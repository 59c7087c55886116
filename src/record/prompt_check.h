/* Checks the readable prompt of a record, its `prompt` or `messages`, against its ids. */
#ifndef EAD_RECORD_PROMPT_CHECK_H
#define EAD_RECORD_PROMPT_CHECK_H

#include <jansson.h>

#include "eadem/eadem.h"

/* `ids` are the record's, and are in the vocabulary; `tools` are those of its settings. Returns
 * EAD_ERR_MISMATCH if the prompt is not the one that made the ids, and adds to *unchecked what it cannot
 * tell. */
ead_status ead_prompt_check(const ead_model *model, const json_t *record, ead_tokens ids, const char *tools,
                            uint32_t *unchecked, ead_error *err);

#endif
