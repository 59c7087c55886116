/* What the head's files share.
 *
 * Rows are taken in groups, and each row is set up in a task of its own (group.c). The vocabulary streams
 * past a group in tiles, on any thread in any order, and leaves a few floats for each tile and each thread's
 * best tokens (stream.c). Only rows with a filter keep their values. Then each chain of rows is finished on
 * one thread, up to its first rejection (finish.c). */
#ifndef EAD_HEAD_STATE_H
#define EAD_HEAD_STATE_H

#include "head/attach.h"
#include "head/rows.h"
#include "head/screen.h"

enum {
    EAD_GROUP_ROWS = 128,
    EAD_KEPT_ROWS = 64,
    EAD_EDITED_ROWS = 32 /* a group has room for this many rows that edit every token */
};

/* One row of the group. */
typedef struct {
    const ead_head_row *row;
    const ead_rule *rule;
    size_t index; /* among the call's rows */
    uint64_t key;
    ead_history history; /* the last that was hashed, for this row or an earlier one */
    ead_edit *edits;     /* sorted by id; NULL if it can have none */
    size_t n_edits;
    const uint32_t *allowed; /* the row's mask, or the screen's narrower one */

    ead_row_needs needs;
    bool deferred; /* nothing can be reduced until the filters' cut is known */
    bool tests_draft;

    float *tile_max, *raw_max; /* [n_tiles] of the values after the rule, and before it */
    float *tile_sum;           /* [n_tiles] of whichever the logprobs are about */
    float *kept, *kept_raw;    /* [n_logits], or NULL. A tile whose maximum is -infinity is not stored. */
    float target_value;
} ead_head_job;

/* What one thread has seen of one row. */
typedef struct {
    ead_ranked best;
    float best_value; /* the value that its logprob comes from */
    size_t n_top;
    ead_ranked top[EAD_MAX_TOP];
} ead_leaders;

typedef struct {
    float *logits;        /* [EAD_GROUP_ROWS][EAD_VOCAB_TILE] */
    ead_leaders *leaders; /* [EAD_GROUP_ROWS] */
    float *values, *exps; /* [n_logits]: candidates for a cut */
    int32_t *ids;
    ead_tally tally;
    void *lone_input; /* one hidden row, prepared */
} ead_head_scratch;

/* One call's arguments. Exactly one of `hidden` and `logits` is set. */
typedef struct {
    const float *hidden;
    const void *logits;
    ead_type type;
    size_t stride;
    const ead_head_row *rows;
    size_t n_rows;
    int32_t *ids;
    float *logprobs;
} ead_head_call;

struct ead_head {
    ead_kernels kernels;
    ead_pool *pool, *own_pool;
    ead_matrix weights;
    size_t n_logits, vocab, n_tiles;
    float scale, cap;

    void *region; /* owns all that follows, and the weights if they were copied */
    size_t region_size;
    ead_head_scratch *scratch; /* for each thread */
    void *input;               /* the group's hidden rows, prepared */
    float *tile_floats, *kept;
    ead_edit *edits; /* [EAD_EDITED_ROWS * vocab] */

    ead_screen_state screen;

    ead_head_call call;
    ead_head_job *jobs;
    size_t n_jobs;
    size_t *chain_starts; /* [EAD_GROUP_ROWS + 1] indexes of jobs */
};

/* The number of ids of a tile that are below `limit`. */
static inline size_t ead_tile_width(size_t tile, size_t limit) {
    return ead_min(EAD_VOCAB_TILE, limit - ead_min(limit, tile * EAD_VOCAB_TILE));
}

/* edits.c */
void ead_edits_apply(const ead_head_job *job, float *values, size_t first_id, size_t n);

/* stream.c */
void ead_head_stream(ead_head *head);

/* Bit p says that the row needs panel p of the tile. */
unsigned ead_needed_panels(const ead_head *head, const ead_head_job *job, size_t tile);

void ead_leaders_clear(ead_leaders *leaders);
void ead_leaders_add_top(ead_leaders *leaders, size_t capacity, ead_ranked entry);

/* Folds one tile of values, whose maximum is stored, into the leaders and the sums. `raw` may be NULL. */
void ead_reduce_tile(const ead_head *head, ead_head_job *job, size_t tile, const float *values,
                     const float *raw, ead_leaders *leaders);

/* filter.c. `max` is the row's largest value. */
bool ead_filters_surely_keep(const ead_head *head, const ead_head_job *job, float max, int32_t id,
                             const ead_head_scratch *scratch);
void ead_filters_apply(const ead_head *head, ead_head_job *job, float max, const ead_head_scratch *scratch);

/* verify.c: the token for a row that tests a draft, whose kept values have this maximum. */
int32_t ead_test_draft(const ead_head *head, const ead_head_job *job, float max,
                       const ead_head_scratch *scratch);

/* finish.c */
void ead_head_finish(ead_head *head);

/* False for a drafted row whose draft was rejected. The row before it must be finished. */
static inline bool ead_row_is_reached(const ead_head_call *call, size_t index) {
    const ead_head_row *row = &call->rows[index];
    return !row->drafted || (call->ids[index - 1] >= 0 && call->ids[index - 1] == row->ids[row->n_ids - 1]);
}

#endif
