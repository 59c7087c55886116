/* Two runs' records, in the small form that `eadem diff` pairs and compares. */
#ifndef EAD_CLI_RUNS_H
#define EAD_CLI_RUNS_H

#include "cli.h"

enum { MOST_SETTINGS = 48 };

typedef struct {
    float *values; /* NULL if the record has none; NaN for a null */
    size_t count;
} logprob_list;

/* What is only compared is kept as a hash, which is 0 where the record lacks it. */
typedef struct stored_reply {
    size_t line;
    int64_t ordinal, index; /* the first is -1 outside a rollout */
    uint64_t prompt, model, template, all_settings, seed;
    uint32_t settings[MOST_SETTINGS]; /* in the order of ead_setting_name */

    ead_tokens ids;
    ead_buffer text;
    logprob_list logprobs, prompt_logprobs;
    ead_top *top; /* [the ids][n_top], padded with EAD_ID_NONE */
    size_t n_top;
    struct stored_reply *partner; /* in the other run, or NULL */
} stored_reply;

typedef struct {
    const char *name;
    stored_reply *replies;
    size_t count, capacity;
} stored_run;

/* These return an exit status. Free the run after a failure too. */
int read_run(const char *path, stored_run *out);
int pair_runs(stored_run *a, stored_run *b);
void free_run(stored_run *run);

#endif
