/* A conversation to a prompt, through the model's own template.
 * A loaded chat format never changes, so threads may share it. */
#ifndef EAD_TEXT_CHAT_H
#define EAD_TEXT_CHAT_H

#include <jansson.h>

#include "eadem/eadem.h"
#include "formats/gguf.h"
#include "text/template/template.h"

typedef struct ead_chat ead_chat;

/* Both copy what they need, and give NULL for a model with no template. A template that does not
 * compile fails when it is rendered, so that the model still serves raw prompts. A `replacement`, unless
 * NULL, takes the place of the model's templates, and must compile. */
ead_status ead_chat_from_folder(const char *folder, const char *replacement, ead_chat **out, ead_error *err);
ead_status ead_chat_from_gguf(const ead_gguf *gguf, const char *replacement, ead_chat **out, ead_error *err);
void ead_chat_free(ead_chat *chat);

/* The text of the template that is used without tools, or else of the only one. */
const char *ead_chat_source(const ead_chat *chat);

/* Sets the fields of `info` that describe the template: thinks, takes_effort and tool_format. */
ead_status ead_chat_describe(const ead_chat *chat, ead_model_info *info, ead_error *err);

/* The one path from a conversation, as users give it, to a prompt that holds all of its text. It fills an
 * empty `out`, which the caller frees, also on failure. `info` is from ead_chat_describe. */
ead_status ead_chat_prompt(const ead_chat *chat, const ead_model_info *info,
                           const ead_conversation *conversation, ead_marked_text *out, ead_error *err);

typedef struct {
    const json_t *messages;  /* an array of objects, each with a role */
    const json_t *tools;     /* an array, or NULL */
    const json_t *variables; /* an object of more variables, such as enable_thinking, or NULL */
    bool add_generation_prompt;
    bool continue_final_message;
    int64_t now;             /* seconds since 1970, which strftime_now reads as UTC */
    const ead_label *labels; /* in any order */
    size_t n_labels;
    size_t *replaced; /* these two as in ead_template_input */
    uint64_t *steps;
} ead_chat_input;

/* Renders as transformers' apply_chat_template does. It fills an empty `out`, marking all text that came from
 * the input. The caller frees it, also on failure. */
ead_status ead_chat_render(const ead_chat *chat, const ead_chat_input *input, ead_marked_text *out,
                           ead_error *err);

#endif
