/* Rollouts: from the lines of a data set to requests, and from their replies to records that carry the lines'
 * other fields. docs/rollouts.md says what a line may hold. The caller submits the requests, in any order. */
#ifndef EADEM_ROLLOUT_H
#define EADEM_ROLLOUT_H

#include "eadem/eadem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Drafts: an earlier run's replies, as predictions for a new one. They change only the speed. ---- */

typedef struct ead_drafts ead_drafts;

EAD_API ead_status ead_drafts_create(ead_drafts **out, ead_error *err);
EAD_API ead_status ead_drafts_add(ead_drafts *drafts, const char *record, size_t size, ead_error *err);
EAD_API void ead_drafts_free(ead_drafts *drafts);

/* ---- Runs ---- */

typedef struct {
    /* What each line starts from. EAD_FRESH_SEED leaves a line without a seed to derive one from the run's,
     * and EAD_REASONING_AUTO applies to chats alone. */
    ead_request request;
    ead_conversation conversation; /* the template's options, with no messages, tools or settings */

    const char *prompt_field; /* holds each line's prompt; NULL: "prompt", "messages" or "prompt_ids" */
    const char *system;       /* a message for each chat that does not begin with one; or NULL */
    bool chat;                /* a text is a user's message */
    bool raw;                 /* messages are refused */
    bool no_bos;
    const ead_drafts *drafts; /* or NULL */

    /* Records state these, so that a run can be resumed. */
    uint64_t seed;
    int64_t time, seeded_time; /* for templates that print the date; the second where a line has a seed */
    uint64_t context;          /* if it bounds some reply; or 0 */
    uint64_t shard, shards;
    uint64_t reserved[8];
} ead_rollout;

EAD_API ead_rollout ead_rollout_defaults(void);

/* Draws the seed if it is EAD_FRESH_SEED, and chooses the times if they are 0. */
EAD_API void ead_rollout_settle(ead_rollout *rollout);

/* ---- Lines ---- */

typedef struct ead_line ead_line;

/* Reads a JSON object, and tokenizes its prompt. `ordinal` is its place in the whole data set. The line
 * borrows what the rollout's request points to. */
EAD_API ead_status ead_line_read(ead_engine *engine, const ead_rollout *rollout, const char *json,
                                 size_t size, uint64_t ordinal, ead_line **out, ead_error *err);
EAD_API void ead_line_free(ead_line *line);

/* What its pointers show lives as long as the line. */
typedef struct {
    ead_request request;
    char fingerprint[33]; /* that its records would have now */
    bool has_seed;        /* of its own */
    bool is_chat;
    ead_text carried;       /* the members with which each of its records ends, each after a comma */
    const ead_text *unread; /* the names of the fields that mean nothing to a rollout */
    size_t n_unread;
    uint64_t reserved[4];
} ead_line_info;

EAD_API ead_line_info ead_line_get_info(const ead_line *line);

/* The record of choice i of a reply to the line's request. Release *json with ead_free. */
EAD_API ead_status ead_line_record(const ead_line *line, ead_reply *reply, size_t i, char **json,
                                   ead_error *err);

#ifdef __cplusplus
}
#endif

#endif
