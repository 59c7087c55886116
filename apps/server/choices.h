/* What the replies that have a list of choices share: those of chats, completions and /inference/v1/generate.
 */
#ifndef EAD_SERVER_CHOICES_H
#define EAD_SERVER_CHOICES_H

#include "job.h"

#define LAST_EVENT "data: [DONE]\n\n"

const char *finish_json(ead_finish finish);

/* These write members, each after a comma. The first ends with the bracket that opens the choices. */
void open_choices(ead_buffer *out, const job *j);
void write_choice_extras(ead_buffer *out, const job *j, size_t i); /* what was asked for of a finished one */
void write_usage(ead_buffer *out, const job *j);

void write_failure_event(ead_buffer *out, job *j);
void write_ping_comment(ead_buffer *out, job *j);

#endif
