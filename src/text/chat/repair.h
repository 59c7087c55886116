/* Rewritings of a conversation that keep all of its text, for templates that would throw on it or leave part
 * of it out. */
#ifndef EAD_TEXT_CHAT_REPAIR_H
#define EAD_TEXT_CHAT_REPAIR_H

#include "text/chat/messages.h"
#include "text/marked.h"

/* In the order in which they are tried: the further down, the more a repair departs from what was given. */
typedef enum {
    EAD_REPAIR_DEVELOPER,      /* `developer` becomes `system` */
    EAD_REPAIR_PARTS,          /* text becomes a list of one part */
    EAD_REPAIR_ARGUMENT_TEXT,  /* arguments become a string of JSON */
    EAD_REPAIR_TOOL_TEMPLATE,  /* no rewriting: the template gets an empty list of tools */
    EAD_REPAIR_ROLES,          /* `human`, `User`, `function` and their like become the standard roles */
    EAD_REPAIR_HIDE_MARKERS,   /* an answer that quotes </think> is not taken for reasoning */
    EAD_REPAIR_CALL_IDS,       /* each call gets an id of nine characters, which its result repeats */
    EAD_REPAIR_DATA_TEXT,      /* content that is data becomes a string of JSON */
    EAD_REPAIR_WRAP_ARGUMENTS, /* arguments that are no object become {"arguments": ...} */
    EAD_REPAIR_JOIN,           /* adjacent messages of one role become one */
    EAD_REPAIR_DROP_EMPTY,     /* a message that says nothing is left out */
    EAD_REPAIR_SPLIT_CONTENT,  /* text beside calls becomes a message before them */
    EAD_REPAIR_SPLIT_CALLS,    /* each call becomes a message, followed by its result */
    EAD_REPAIR_LATE_SYSTEM,    /* a system message within the conversation becomes the user's */
    EAD_REPAIR_ALL_SYSTEM,     /* so does every system message */
    EAD_REPAIR_USER_FIRST,     /* an empty user's message comes before an assistant's greeting */
    EAD_REPAIR_ANSWER_RESULTS, /* an empty answer comes between a result and the user's next message */
    EAD_REPAIR_CALL_TEXT,      /* calls become part of the assistant's text */
    EAD_REPAIR_RESULT_TEXT,    /* results become the user's text */
    EAD_REPAIRS
} ead_repair;

/* A set, in which repair r is bit 1 << r. */
typedef uint32_t ead_repairs;

/* Fills an empty `out`, whose `failed` the caller checks. Returns those of the repairs that changed
 * something. With `continued`, the last message stays the last. */
ead_repairs ead_messages_repair(const ead_message_list *in, ead_repairs repairs, bool continued,
                                ead_message_list *out);

/* Undoes EAD_REPAIR_HIDE_MARKERS in the prompt. */
void ead_show_markers(ead_marked_text *prompt);

#endif
