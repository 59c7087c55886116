/* Reads the fields of a JSON request that say how its chat is rendered, in the spellings that clients use. */
#ifndef EAD_BASE_CHAT_FIELDS_H
#define EAD_BASE_CHAT_FIELDS_H

#include "base/json.h"
#include "eadem/eadem.h"

/* The variables by which templates turn reasoning on or off, and the one by which they say how much. */
#define EAD_THINKING_SWITCHES "enable_thinking", "thinking"
#define EAD_EFFORT_VARIABLE "reasoning_effort"

typedef enum {
    EAD_EFFORT_UNSET,
    EAD_EFFORT_NONE,
    EAD_EFFORT_AUTO,
    EAD_EFFORT_MINIMAL,
    EAD_EFFORT_LOW,
    EAD_EFFORT_MEDIUM,
    EAD_EFFORT_HIGH,
    EAD_EFFORT_XHIGH,
    EAD_EFFORT_MAX
} ead_effort;

/* NULL for EAD_EFFORT_UNSET. */
const char *ead_effort_name(ead_effort effort);

/* An error blames `field`. */
ead_status ead_effort_parse(ead_str name, const char *field, ead_effort *out, ead_error *err);

/* Reads "YYYY-MM-DD" as the start of that day in UTC, and "today" as now. False for anything else. */
bool ead_date_parse(const char *text, int64_t *out);

typedef struct {
    ead_conversation conversation;
    size_t thinking_budget; /* from `thinking` or `reasoning`; EAD_NO_BUDGET if they name none */
    char *variables;        /* owned; the conversation may point to it */
} ead_chat_fields;

/* The fields that are read, from 0 on, and then NULL. */
const char *ead_chat_field_name(size_t index);

/* Reads them from `request` over `defaults`. The caller adds the messages, tools and settings. Free the
 * result after a failure too. */
ead_status ead_chat_fields_read(const json_t *request, const ead_conversation *defaults, ead_chat_fields *out,
                                ead_error *err);
void ead_chat_fields_free(ead_chat_fields *fields);

#endif
