/* What load.c reads from a model and render.c renders with. */
#ifndef EAD_TEXT_CHAT_FORMAT_H
#define EAD_TEXT_CHAT_FORMAT_H

#include "text/chat/chat.h"

/* Of a model's named templates, the two that transformers picks by itself. */
typedef enum { EAD_CHAT_DEFAULT, EAD_CHAT_TOOL_USE, EAD_CHAT_KINDS } ead_chat_kind;

typedef struct {
    bool present;
    ead_buffer source;
    ead_template *compiled; /* or NULL, for the reason below */
    ead_status status;
    ead_error error;
} ead_chat_template;

struct ead_chat {
    ead_chat_template templates[EAD_CHAT_KINDS];
    json_t *tokens; /* bos_token and its like, each a string */
};

/* These refuse what no template could take: a message, and all of an input but its messages. */
ead_status ead_chat_check_message(const json_t *message, size_t index, ead_error *err);
ead_status ead_chat_check_options(const ead_chat_input *input, ead_error *err);

#endif
