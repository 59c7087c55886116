/* Replies in OpenAI's shapes. A whole choice is rendered as one chunk that holds everything, so a stream and
 * a plain response cannot disagree. */
#ifndef EAD_SERVER_RENDER_H
#define EAD_SERVER_RENDER_H

#include "job.h"

/* Whether choice i has gained anything since it was last written. A finished one that never was has. */
bool has_news(const job *j, size_t i, const ead_choice *c);

/* What it has gained. */
void write_choice(ead_buffer *out, job *j, size_t i, const ead_choice *c);

/* A response or a chunk, before and after its choices. */
void open_envelope(ead_buffer *out, const job *j);
void close_envelope(ead_buffer *out, const job *j, bool with_usage);

#endif
