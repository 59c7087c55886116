/* What the files of causal attention on the CPU share. */
#ifndef EAD_EXECUTOR_CPU_ATTEND_H
#define EAD_EXECUTOR_CPU_ATTEND_H

#include "executor/cpu/cpu.h"

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    ead_heads heads;
    uint8_t *parts; /* the operation's part of the first slot of its kind */
    size_t slot_bytes;
    size_t group; /* query heads for each key head */
} ead_attend_job;

/* The queries of `heads` heads from `first_head`, for each row of a block. They share one key head. */
typedef struct {
    const ead_query_block *block;
    size_t first_head, heads;
} ead_queries;

static inline size_t ead_count_queries(ead_queries q) {
    return q.block->n_rows * q.heads;
}

/* What queries have gathered: see ead_attention. */
typedef struct {
    float *max, *sum; /* [query] */
    float *out;       /* [query][width] */
} ead_gathered;

/* Tiles that queries go through, from `first` to before `end`. */
typedef struct {
    size_t first, end;
    ead_gathered into;
    size_t apart;      /* floats from one tile's `into` to the next's; 0 if all are folded into one */
    const void *after; /* the tile that the thread is likely to need next, or NULL */
} ead_tile_walk;

/* ---- attend_tiles.c ---- */

size_t ead_first_seen(const ead_attend_job *a, size_t position);
bool ead_sees_tile(const ead_attend_job *a, const ead_query_row *row, size_t tile);

/* What the block will read first of this tile, to be prefetched; or NULL. */
const void *ead_tile_ahead(const ead_attend_job *a, const ead_query_block *block, size_t tile,
                           size_t key_head);

void ead_store_position(const ead_attend_job *a, size_t row, size_t key_head);

/* These two take one of the queries, and its place in the state. The second may change that. */
void ead_start_query(const ead_attend_job *a, ead_queries q, size_t query, ead_gathered state);
void ead_deliver_query(const ead_attend_job *a, ead_queries q, size_t query, ead_gathered state);

/* Also stores the keys and values of the rows that ask for it, when it comes to their tile. */
void ead_walk_tiles(const ead_attend_job *a, ead_queries q, ead_tile_walk walk,
                    const ead_cpu_scratch *scratch);

/* ---- attend_long.c ---- */

bool ead_can_divide_context(const ead_attend_job *a, const ead_query_block *block);

/* Attends for one block, with all the threads. */
void ead_attend_long(const ead_attend_job *a, const ead_query_block *block);

#endif
