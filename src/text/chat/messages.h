/* A conversation's messages in one plain shape, whichever of the many that clients send they came in:
 *
 *     {"role": ..., "content": TEXT, "tool_calls": [{"id": ..., "function": {"name": ..., "arguments":
 * {...}}}]}
 *
 * Content stays an object or a list where it is data, and arguments stay text where they are no JSON object.
 * Other members are kept for the template. */
#ifndef EAD_TEXT_CHAT_MESSAGES_H
#define EAD_TEXT_CHAT_MESSAGES_H

#include "base/json.h"

typedef struct {
    json_t *json;  /* owned, and never changed; lists of messages share them */
    size_t origin; /* its index among those that the user gave, for errors */
} ead_chat_message;

/* A zeroed one is empty. After a failed allocation `failed` is set, so a writer checks once, at the end. */
typedef struct {
    ead_chat_message *items;
    size_t count, capacity;
    bool failed;
    bool prompt_opens_reasoning; /* so an earlier reply may begin within it */
} ead_message_list;

/* Takes over `json`, where NULL stands for a failed allocation. */
void ead_messages_add(ead_message_list *list, json_t *json, size_t origin);
void ead_messages_free(ead_message_list *list);

/* Reads a JSON array of messages, and refuses by name what is not text. With `keep_parts`, a list of text
 * parts is not joined. Free `out` after a failure too. */
ead_status ead_messages_read(const json_t *given, bool keep_parts, ead_message_list *out, ead_error *err);

/* Puts "messages[index]" before the message, and blames that field. */
ead_status ead_refuse_message(ead_error *err, size_t index, const char *fmt, ...) EAD_PRINTF(3, 4);

static inline bool ead_has_role(const json_t *message, const char *role) {
    return ead_json_is_word(json_object_get(message, "role"), role);
}

static inline json_t *ead_content_of(const json_t *message) {
    return ead_json_member(message, "content");
}

static inline json_t *ead_calls_of(const json_t *message) {
    return ead_json_member(message, "tool_calls");
}

/* A call's "name" or "arguments". */
static inline json_t *ead_call_member(const json_t *call, const char *key) {
    return json_object_get(json_object_get(call, "function"), key);
}

/* The reasoning that a message has in a member of its own, or NULL. */
json_t *ead_reasoning_of(const json_t *message);

/* How many bytes at the start of a message's content are reasoning, markers included. */
size_t ead_leading_reasoning(const json_t *message, bool prompt_opens);

#endif
