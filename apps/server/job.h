/* A request for the engine, from its submission on. It has one reply for each prompt, and choice i is choice
 * i % n of reply i / n. The engine never waits for a job: a reply holds all that was drawn. */
#ifndef EAD_SERVER_JOB_H
#define EAD_SERVER_JOB_H

#include "fields.h"
#include "protocol.h"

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

/* A place among a choice's blocks. A zeroed one is at the start. */
typedef struct {
    size_t index, sent; /* the block, and bytes of its text */
    bool begun;
    size_t calls, first_id; /* before it */
} block_cursor;

/* How much of a choice has been rendered. */
typedef struct {
    bool opened, closed;
    bool called; /* a call is complete */
    size_t ids, content, reasoning;
    block_cursor blocks;
    characters text; /* for text_offset */
} progress;

typedef struct {
    size_t prompt, cached, generated, reasoning, drafted, accepted;
} usage;

typedef struct job {
    exchange *x;
    const protocol *protocol;
    void *state;      /* the protocol's */
    const char *list; /* what the request calls its prompts */
    order order;
    char id[48];
    int64_t created;
    uint64_t fresh_seed; /* for a request that gives none */
    double submitted;
    prompt *prompts;
    progress *progress;
    size_t n_prompts, n_choices;
    char prompt_digest[17]; /* of a chat */
    usage usage;            /* once it has finished */

    int wake;           /* an eventfd, written on the engine's thread */
    atomic_size_t held; /* its unfinished choices' places in the queue */
} job;

/* A job is created, given an order, reserved, given its prompts, submitted and handed over. The first returns
 * NULL once it has refused. */
job *job_create(exchange *x, const protocol *p, const char *id_prefix);

/* For this many prompts, which take so many places in the queue. */
bool job_reserve(job *j, size_t n_prompts, size_t places);
bool job_submit(job *j);

/* Refuses what submitting would, of prompt i alone. A batch is checked so first, since only this can name the
 * prompt. */
bool job_check(const job *j, size_t i);

/* All three steps, for a chat whose prompt lists these tools, or for a completion. */
bool job_submit_chat(job *j, json_t *body, const json_t *listed);

/* One for ids alone has no usual length, and the server may give it a sampling mask unasked. */
typedef enum { WITH_TEXT, TOKENS_ONLY } completion_kind;

bool job_submit_completion(job *j, json_t *body, completion_kind kind);

/* Makes it the exchange's if it was `submitted`, and else frees it. Returns that. Accepts NULL. */
bool job_hand_over(job *j, bool submitted);

static inline uint64_t seed_of(const prompt *p) {
    return ead_reply_settings(p->reply)->rule.seed;
}

/* Cancels what is unfinished. */
void job_free(job *j);

typedef enum { NEWS, SILENCE, GONE } waking;

/* Sleeps until there is news, the client has left, or the time is up, unless that is negative. A job that
 * does not stream has news only when a reply finishes. */
waking job_wait(job *j, int milliseconds);

/* Refuses if the choice has failed. */
bool job_read(const job *j, size_t i, ead_choice *out);

/* Counts the usage and keeps the records, once every choice has finished well. False once it has refused. */
bool job_conclude(job *j);

#endif
