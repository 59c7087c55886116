/* What the parts of `eadem rollout` share.
 *
 * The output is always a beginning of what the command would write in one go. So it needs no other state:
 * resuming is checking that the records which are there are the ones that this command asks for. */
#ifndef EAD_CLI_ROLLOUT_H
#define EAD_CLI_ROLLOUT_H

#include <sys/stat.h>

#include "base/json_fields.h"
#include "eadem/rollout.h"
#include "objects.h"

/* ---- rollout_output.c: a file that only grows, by whole records ---- */

typedef struct {
    const char *name;
    int fd;
    bool regular;     /* a pipe, a device or standard output is only written to */
    bool replaces;    /* --overwrite was given, so the same command would erase the records */
    bool unwanted;    /* this run created it, and has not begun */
    struct stat file; /* as it was opened, but with the size that it should have now */
    bool unsynced;
    double synced; /* when */
} output;

/* These return an exit status. Opening locks the file and changes nothing; close it after a failure too. */
int open_output(const options *o, const object_reader *input, output *out);
int begin_output(output *out, off_t kept);
int write_records(output *out, const char *lines, size_t size);
int finish_output(output *out); /* syncs it, checks it and closes it */
int close_output(output *out);

/* Fails if the file was removed, replaced or changed by another program. */
int check_output(const output *out);

/* How to go on from what the output holds, as the end of a message. */
const char *how_to_resume(const output *out);

/* ---- The run ---- */

typedef struct {
    const options *o;
    session s;
    object_reader input;
    output out;

    ead_rollout plan; /* what no flag gave is chosen once, and recovered on resuming */
    ead_drafts *drafts;
    size_t context;     /* 0 until the engine has chosen */
    uint64_t grammar;   /* a run keeps the version with which it began */
    bool context_binds; /* it lowers some prompt's max_tokens */

    size_t total, done; /* this shard's records */
    size_t prompts_done;
    uint32_t samples_done; /* of the next prompt, by an earlier run */
} rollout;

typedef struct {
    size_t ordinal, line;
    ead_line *read;
    ead_line_info info;
} rollout_prompt;

/* rollout.c. Reads this shard's next prompt, but first passes over `skip` of them. At the end, out->read is
 * NULL. A message names the line. */
ead_status next_prompt(rollout *run, size_t skip, rollout_prompt *out, ead_error *err);

/* The most tokens that the context leaves for a reply. */
static inline size_t room_after(const rollout *run, const rollout_prompt *p) {
    return run->context - p->info.request.n_prompt + 1;
}

/* ---- rollout_survey.c: what the first reading finds out ---- */

typedef struct {
    bool needs_seed, has_chat, needs_template, names_adapter;
    size_t prompts, drafted;
    size_t longest; /* of the sequences, prompt and reply */
    json_t *names;  /* its keys are those of foreign fields, among which a misspelt setting shows */
    bool more_names;
} survey;

/* Also counts the prompt's records into the run. */
ead_status survey_prompt(rollout *run, const rollout_prompt *p, survey *v, ead_error *err);
int announce(const rollout *run, const survey *v);

/* ---- rollout_resume.c: what an earlier run left ---- */

typedef struct {
    FILE *stream; /* NULL if there is nothing to resume */
    text line;    /* the next to check; its size is 0 at the end */
    size_t capacity, number;
    off_t kept; /* the bytes of whole records that were found right */
} earlier;

/* Opens the output for reading, and takes from it what the flags left open. Close it after a failure too. */
ead_status open_earlier(rollout *run, earlier *e, ead_error *err);
void close_earlier(earlier *e);

/* Checks the records that the output has for this prompt, and counts them as done. */
ead_status match_earlier(rollout *run, earlier *e, const rollout_prompt *p, ead_error *err);

/* Refuses an output that goes on after the last prompt. */
ead_status end_earlier(const rollout *run, const earlier *e, ead_error *err);

/* ---- rollout_window.c ---- */

/* Writes the records that are not done, and a closing line. Returns an exit status. */
int generate(rollout *run);

#endif
