/* A request to generate, from its submission on. It has one reply for each prompt, and choice i is choice
 * i % n of reply i / n. The engine never waits for a job: a reply holds all that was drawn. */
#ifndef EAD_SERVER_JOB_H
#define EAD_SERVER_JOB_H

#include "fields.h"

typedef struct {
    ead_tokens tokens;
    json_t *echo; /* its text, if that is to be returned */
    ead_reply *reply;
} prompt;

/* Counts the characters that bytes become, where each broken sequence becomes one U+FFFD. */
typedef struct {
    size_t count;
    unsigned missing, least, most; /* bytes that the last character lacks, and the range of the next */
} characters;

/* How much of a choice has been rendered. */
typedef struct {
    bool opened, closed;
    size_t ids, content, reasoning;
    size_t calls, arguments; /* calls begun, and bytes of the last one's arguments */
    characters text;         /* for text_offset */
} progress;

typedef struct {
    size_t prompt, cached, generated, reasoning, drafted, accepted;
} usage;

typedef struct job {
    exchange *x;
    order order;
    char id[48];
    int64_t created;
    uint64_t fresh_seed; /* for a request that gives none */
    double submitted;
    prompt *prompts;
    progress *progress;
    size_t n_prompts, n_choices;
    usage usage; /* once it has finished */

    int wake;           /* an eventfd, written on the engine's thread */
    atomic_size_t held; /* its unfinished choices' places in the queue */
} job;

handler start_chat, start_completion;

/* Cancels what is unfinished. */
void job_free(job *j);

typedef enum { NEWS, SILENCE, GONE } waking;

/* Sleeps until there is news, the client has left, or the time is up, unless that is negative. A job that
 * does not stream has news only when a reply finishes. */
waking job_wait(job *j, int milliseconds);

/* Refuses if the choice has failed. */
bool job_read(const job *j, size_t i, ead_choice *out);

/* Counts the usage, once every choice has finished well. */
void job_conclude(job *j);

#endif
