/* What the host and the device's kernels agree on. Both compile this file, so its structs hold only numbers
 * of fixed size, without gaps. */
#ifndef EAD_EXECUTOR_DEVICE_ARGUMENTS_H
#define EAD_EXECUTOR_DEVICE_ARGUMENTS_H

#include "head/formulas.h"

enum {
    EAD_GROUP = 256,      /* threads in most work-groups */
    EAD_ROW_TILE = 8,     /* rows that share each load of a weight */
    EAD_QUERY_TILE = 8,   /* queries that share each load of a key or a value */
    EAD_MOST_BUFFERS = 10 /* among a kernel's arguments */
};

#define EAD_NOWHERE 0xFFFFFFFFu

/* Each kernel, with the threads in its work-groups and the buffers that come before its struct of arguments.
 */
#define EAD_DEVICE_KERNELS(X)      \
    X(probe, EAD_TILE, 2)          \
    X(embed, EAD_GROUP, 4)         \
    X(prepare, EAD_GROUP, 6)       \
    X(project_one, EAD_GROUP, 10)  \
    X(project_many, EAD_GROUP, 10) \
    X(store, EAD_TILE, 6)          \
    X(attend, EAD_TILE, 7)         \
    X(fold, EAD_TILE, 4)           \
    X(head_one, EAD_GROUP, 7)      \
    X(head_many, EAD_GROUP, 7)     \
    X(head_given, EAD_GROUP, 5)    \
    X(head_cut, EAD_GROUP, 4)      \
    X(head_again, EAD_GROUP, 4)    \
    X(head_finish, EAD_GROUP, 6)   \
    X(head_verify, EAD_TILE, 4)    \
    X(head_adjust, EAD_GROUP, 3)   \
    X(verify_prefix, EAD_TILE, 4)

/* ---- The check at start. Each case has three floats as its input, and a word for each of these. ---- */

enum {
    EAD_PROBE_SUM,
    EAD_PROBE_PRODUCT,
    EAD_PROBE_UNFUSED,
    EAD_PROBE_FUSED,
    EAD_PROBE_QUOTIENT,
    EAD_PROBE_ROOT,
    EAD_PROBE_NARROW,
    EAD_PROBE_WIDEN,
    EAD_PROBE_DOT,
    EAD_PROBE_EXP,
    EAD_PROBE_NOISE,
    EAD_PROBES
};

typedef struct {
    uint32_t n_cases;
} ead_probe_args;

/* ---- The forward pass. A row of floats is padded with zeros to whole blocks. ---- */

/* 32 activations, quantised as ead_prepare_fn says. */
typedef struct {
    uint32_t q[EAD_BLOCK / 4];
    float scale, sum;  /* the second is the first, times the sum of the integers */
    int32_t low, high; /* the sums of the first 16 integers, and of the others */
} ead_input_block;

/* A step's table starts with one of these for each row. */
typedef struct {
    int32_t token;
    uint32_t position;
    uint32_t pages; /* the word of the table at which its sequence's pages are listed */
    uint32_t long_context;
} ead_device_row;

/* Queries of one key head that attend together. A run's are numbered row by row, and then by head. */
typedef struct {
    uint32_t in, out;         /* the run's first row that attends, before and after */
    uint32_t position, pages; /* that row's */
    uint32_t first, count;
} ead_query_tile;

typedef struct {
    uint32_t width, token_type, position_type;
    float scale;
} ead_embed_args;

typedef struct {
    uint32_t width, in_type, in_stride;
    uint32_t center, add;
    float epsilon, scale;
} ead_prepare_args;

typedef struct {
    uint32_t type, rows;
    uint32_t first_group, first_column; /* where it starts among the parts */
} ead_part_args;

typedef struct {
    uint32_t n_rows, n_blocks, out_stride;
    uint32_t ways; /* threads that share a cell's segments */
    uint32_t activation, gated, add;
    float scale;
    ead_part_args parts[3];
} ead_project_args;

typedef struct {
    uint32_t width, n_heads, n_kv_heads, in_stride, out_stride;
    uint32_t kind, n_kinds; /* of state: the operation's, and how many the table lists for each page */
    uint32_t window;
    uint32_t rotated;       /* the first values of a query or key head */
    uint32_t span;          /* the most tiles that a query sees, if each has a work-group; or 0 */
    uint32_t growth_period; /* of the queries, or 0 */
    float growth_rate;
    float amplitude; /* of the rotation */
    float scale, epsilon;
} ead_attend_args;

/* ---- The head ---- */

enum {
    EAD_JOB_PICKS = 1,
    EAD_JOB_GREEDY = 2,
    EAD_JOB_RAW_STATS = 4,
    EAD_JOB_PROCESSED_STATS = 8,
    EAD_JOB_FILTERED = 16,
    EAD_JOB_ADJUSTED = 32,
    EAD_JOB_RULED = EAD_JOB_PICKS | EAD_JOB_PROCESSED_STATS,
    EAD_JOB_STATS = EAD_JOB_RAW_STATS | EAD_JOB_PROCESSED_STATS
};

/* One row. It has no flags if it wants nothing. */
typedef struct {
    uint64_t key;
    uint32_t flags;
    float temperature, repetition_penalty, top_p, min_p;
    uint32_t top_k;                /* or 0 */
    uint32_t edits, n_edits, mask; /* words of the head's table; EAD_NOWHERE for no mask */
    int32_t target, draft;         /* the second is negative unless the row stands on one */
    uint32_t logprob, top, n_top;  /* places among the results; EAD_NOWHERE for no logprob */
} ead_device_job;

/* What is left of one row's tile of the vocabulary. "Stats" are the values that its logprobs are about. */
typedef struct {
    uint64_t best;           /* the rank of the best draw */
    uint64_t top;            /* the best rank among the stats */
    uint32_t max, stats_max; /* as orders, with NaN above all */
    float sum;               /* of exp(stat - its maximum) */
    uint32_t unused;
} ead_tile_summary;

typedef struct {
    uint32_t n_jobs, n_logits, vocab, n_tiles;
    uint32_t type;  /* of the weights, or of the logits that are given */
    uint32_t width; /* blocks in a row of the weights, or the stride of the logits */
    float scale, cap;
} ead_head_args;

typedef struct {
    uint32_t n, k;
} ead_prefix_args;

#endif
