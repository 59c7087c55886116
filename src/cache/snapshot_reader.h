/* Reads a sequence's snapshots ahead of their use, several at once, each in a task of the pool. */
#ifndef EAD_CACHE_SNAPSHOT_READER_H
#define EAD_CACHE_SNAPSHOT_READER_H

#include "cache/snapshot_folder.h"

/* One slot of one page, as its file gave it. */
typedef struct {
    ead_snapshot snapshot;
    ead_snapshot_contents contents;
    const char *problem; /* or NULL */
} ead_loaded_slot;

typedef struct {
    const ead_snapshot_folder *folder;
    const ead_outline *outline;
    ead_pool *pool;
    uint8_t *bytes;         /* those of all the slots */
    ead_loaded_slot *slots; /* [capacity] */
    size_t capacity;

    /* The sequence. */
    const char *fingerprint;
    const ead_partition *partition;
    const int32_t *tokens;

    /* `slots` has this kind of slot of `count` pages, from the sequence's page `first` on. */
    ead_state_kind kind;
    size_t first, count;
} ead_snapshot_reader;

/* Borrows its arguments, of which the pool may be NULL. False when memory runs out. Free it either way. */
bool ead_snapshot_reader_init(ead_snapshot_reader *reader, const ead_snapshot_folder *folder,
                              const ead_outline *outline, ead_pool *pool);
void ead_snapshot_reader_free(ead_snapshot_reader *reader);

/* Turns to a sequence, and forgets what it has read. Borrows the arguments. */
void ead_snapshot_reader_begin(ead_snapshot_reader *reader, const char *fingerprint,
                               const ead_partition *partition, const int32_t *tokens);

/* The slot of the sequence's page `index`, which lasts until the next call. The caller is likely to ask next
 * for the same kind of the pages from there to `last`, which may lie before it. */
const ead_loaded_slot *ead_snapshot_reader_get(ead_snapshot_reader *reader, ead_state_kind kind, size_t index,
                                               size_t last);

#endif
