/* Turns a wish for more or less reasoning into what a template understands. */
#ifndef EAD_TEXT_CHAT_EFFORT_H
#define EAD_TEXT_CHAT_EFFORT_H

#include "text/chat/probe.h"

/* Adds to `variables`, which are the prober's, and whose own members outweigh `effort_name`. That may be
 * NULL. Where the template cannot ask for as little reasoning as is wanted, *budget is set to a number of
 * tokens that comes near; otherwise to EAD_NO_BUDGET. */
ead_status ead_apply_effort(ead_prober *p, const char *effort_name, json_t *variables, size_t *budget,
                            ead_error *err);

#endif
