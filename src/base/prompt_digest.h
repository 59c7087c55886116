/* Ties the readable prompt of a rollout's record to its ids, so that an edit shows without the template. */
#ifndef EAD_BASE_PROMPT_DIGEST_H
#define EAD_BASE_PROMPT_DIGEST_H

#include "base/json.h"
#include "eadem/eadem.h"

/* The fields of a rollout's line that decide its prompt: the prompt itself, and how a chat is rendered. */
#define EAD_PROMPT_SOURCES "prompt", "messages"
#define EAD_PROMPT_OPTIONS                                                                         \
    "chat_template_kwargs", "continue_final_message", "add_generation_prompt", "reasoning_effort", \
        "enable_thinking"

/* Hashes those fields of `line` with the ids and the tools, which may be NULL. What a table or another writer
 * of JSON may change does not count: the order of keys, null members, and how a value is spelt. */
void ead_prompt_digest(const json_t *line, ead_tokens ids, const char *tools, char out[17]);

#endif
