/* What the two halves of OpenAI's Responses share: responses.c reads requests, and responses_output.c writes
 * replies. */
#ifndef EAD_SERVER_RESPONSES_H
#define EAD_SERVER_RESPONSES_H

#include "job.h"

#define RESPONSE_PREFIX "resp_"

/* Clients that keep nothing on the server carry reasoning from turn to turn in `encrypted_content`. Ours is
 * this mark and the plain text, which the client has anyway. */
#define CARRIED_MARK "eadem:"

/* What a job keeps of its request. */
typedef struct {
    ead_buffer echo;  /* members that the response repeats */
    ead_buffer input; /* all items so far, if the response is to be stored */
    json_t *tools;    /* by the name that the model sees: {name, namespace, custom} */
    bool stores, carries_reasoning;
    size_t n_events;
    size_t logged; /* ids whose logprobs have been streamed */
} response;

/* A job's state is a `response`, which this frees too. */
extern const protocol responses_protocol;

#endif
