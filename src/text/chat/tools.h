/* Tells a model of its tools where its template would not. */
#ifndef EAD_TEXT_CHAT_TOOLS_H
#define EAD_TEXT_CHAT_TOOLS_H

#include "text/chat/messages.h"

/* Adds to the system message that the answer must call a tool in Hermes' convention: the one named, or with
 * NULL any of them. False when memory runs out. */
bool ead_describe_tools(ead_message_list *messages, const json_t *tools, const char *name);

/* Gives each function that lacks them an empty description and empty parameters. False if memory runs out. */
bool ead_complete_tools(json_t *tools, bool *changed);

#endif
