/* What the parts of `eadem rollout` share.
 *
 * The output is always a beginning of what the command would write in one go. So it needs no other state:
 * resuming is checking that the records which are there are the ones that this command asks for. */
#ifndef EAD_CLI_ROLLOUT_H
#define EAD_CLI_ROLLOUT_H

#include <sys/stat.h>

#include "fields.h"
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

    /* What no flag gave is chosen once, and recovered on resuming. */
    uint64_t seed;
    int64_t time;        /* for templates that print the date */
    int64_t seeded_time; /* the same for a line that has a seed of its own */
    size_t context;      /* 0 until the engine has chosen */
    uint64_t grammar;    /* a run keeps the version with which it began */
    bool context_binds;  /* it lowers some prompt's max_tokens */

    size_t total, done; /* this shard's records */
} rollout;

/* ---- rollout_prompts.c: from a line to a request ---- */

typedef struct {
    size_t ordinal, line;
    field_list fields;
    json_t *asked; /* an object of those fields that decide the prompt, but for `prompt_ids` */
    ead_tokens ids;
    ead_settings *settings;
    ead_request request;
    bool own_seed, is_chat;
    char digest[17];    /* of the readable prompt; empty if there is none */
    ead_buffer carried; /* the fields with which each of its records ends */
} rollout_prompt;

/* Reads this shard's next prompt, but first passes over `skip` of them. At the end, out->line is 0. A message
 * names the line. Free the prompt after a failure too. */
ead_status next_prompt(rollout *run, size_t skip, rollout_prompt *out, ead_error *err);
void free_prompt(rollout_prompt *p);

/* Whether a field of this name means nothing to a rollout. */
bool is_foreign(ead_str name);

/* The most tokens that the context leaves for a reply. */
static inline size_t room_after(const rollout *run, const rollout_prompt *p) {
    return run->context - p->ids.count + 1;
}

/* Puts the input's name and the line, unless that is 0, before the message of a failure. */
ead_status at_line(const rollout *run, size_t line, ead_status status, ead_error *err);

/* ---- rollout_survey.c: what the first reading finds out ---- */

typedef struct {
    bool needs_seed, has_chat, needs_template;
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

/* Adds what a later run needs to know of this one: the value of `stats.run`. */
void append_run(ead_buffer *b, const rollout *run);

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
