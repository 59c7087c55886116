/* A protocol reads requests of its own shape into a job and writes the job's replies. */
#ifndef EAD_SERVER_PROTOCOL_H
#define EAD_SERVER_PROTOCOL_H

#include "exchange.h"

struct protocol {
    void (*write_whole)(ead_buffer *out, struct job *j);

    /* A stream's events: for what choice i has gained, after all have finished, once one has failed, and to
     * break a silence. */
    void (*write_news)(ead_buffer *out, struct job *j, size_t i, const ead_choice *c);
    void (*write_end)(ead_buffer *out, struct job *j);
    void (*write_failure)(ead_buffer *out, struct job *j);
    void (*write_ping)(ead_buffer *out, struct job *j);
    const char *out_of_memory; /* the last events when none can be made */

    bool shows_abort; /* a choice that a pause has cancelled is written; otherwise the request fails */
    void (*free_state)(void *state); /* of the job; or NULL */
};

/* completions.c */
handler start_chat, start_completion;

/* generate.c */
handler start_generation;

/* responses.c */
handler start_response, count_response_tokens, show_response, refuse_response_route, delete_response;

/* messages.c */
handler start_message, count_message_tokens;
json_t *message_error(const exchange *x);

/* embeddings.c */
handler start_embeddings, start_rerank;

#endif
