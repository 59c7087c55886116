/* The names of a record's fields, for the library, which replays records, and for rollouts, which add to
 * them. */
#ifndef EAD_BASE_RECORD_FIELDS_H
#define EAD_BASE_RECORD_FIELDS_H

/* Those that the library writes. */
#define EAD_RECORD_FIELDS                                                                                \
    "format", "numerics", "grammar", "model", "prompt_ids", "settings", "index", "ids", "text",          \
        "finish_reason", "logprobs", "top_logprobs", "prompt_logprobs", "prompt_top_logprobs", "digest", \
        "routed_experts", "sampling_mask", "stats"

/* Those of a rollout's line that decide its prompt: the prompt itself, and how a chat is rendered. */
#define EAD_PROMPT_SOURCES "prompt", "messages"
#define EAD_PROMPT_OPTIONS                                                                         \
    "chat_template_kwargs", "continue_final_message", "add_generation_prompt", "reasoning_effort", \
        "enable_thinking"

#endif
