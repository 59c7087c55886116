/* Learns what a template can do by rendering small conversations, and reading the results. */
#ifndef EAD_TEXT_CHAT_PROBE_H
#define EAD_TEXT_CHAT_PROBE_H

#include "text/chat/chat.h"

/* The probes of one request use its tools and variables, so that they take the template's paths that it
 * takes. A probe that cannot be rendered for want of memory sets `failed`, and its answer means nothing. */
typedef struct {
    const ead_chat *chat;
    const json_t *tools, *variables;
    bool failed;
} ead_prober;

bool ead_takes_text(ead_prober *p);
bool ead_takes_parts(ead_prober *p);
bool ead_takes_argument_object(ead_prober *p);
bool ead_takes_argument_text(ead_prober *p);

/* The variable from which it takes the tools that it shows, usually "tools"; or NULL. */
const char *ead_tools_variable(ead_prober *p);

/* Whether it shows a tool's result that is a list, or else an object. */
bool ead_takes_data(ead_prober *p, bool list);

/* Whether the role, a short word, means more to it than one that it has never heard of. */
bool ead_knows_role(ead_prober *p, const char *role);

/* Whether its prompt ends within reasoning. */
bool ead_opens_reasoning(ead_prober *p);

/* Each takes over its values. The first says whether the prompt renders with that value, and the second
 * whether the two values give different results. */
bool ead_accepts_variable(ead_prober *p, const char *name, json_t *value);
bool ead_tells_apart(ead_prober *p, const char *name, json_t *first, json_t *second);

/* Whether it copies the variable into the prompt, whatever it says. */
bool ead_prints_variable(ead_prober *p, const char *name);

#endif
