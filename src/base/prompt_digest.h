/* Ties the readable prompt of a rollout's record to its ids, so that an edit shows without the template. */
#ifndef EAD_BASE_PROMPT_DIGEST_H
#define EAD_BASE_PROMPT_DIGEST_H

#include "base/json.h"
#include "base/record_fields.h"
#include "eadem/eadem.h"

/* Hashes the fields of `line` that decide its prompt, with the ids and the tools, which may be NULL. What a
 * table or another writer of JSON may change does not count: the order of keys, null members, and how a value
 * is spelt. */
void ead_prompt_digest(const json_t *line, ead_tokens ids, const char *tools, char out[17]);

#endif
