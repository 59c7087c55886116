/* The file that holds one page of the cache. docs/formats.md has its layout. A model with only paged state
 * has format 1, with all layers in order. The others write format 2, which holds each kind of state apart
 * and may lack some. A model with a window reads both. */
#ifndef EAD_CACHE_SNAPSHOT_FILE_H
#define EAD_CACHE_SNAPSHOT_FILE_H

#include "cache/cache.h"

enum { EAD_SNAPSHOT_DIGITS = 32, EAD_SNAPSHOT_NAME_SIZE = 64 };
#define EAD_SNAPSHOT_SUFFIX ".snapshot"

/* The page that a file is of. */
typedef struct {
    const ead_outline *outline;
    char fingerprint[EAD_SNAPSHOT_DIGITS]; /* the model's, or what takes its place in the partition */
    const int32_t *ids;                    /* from the start of the sequence through the page */
    size_t n_ids;
    char name[EAD_SNAPSHOT_NAME_SIZE];
} ead_snapshot;

/* Borrows the outline and the ids. */
ead_snapshot ead_snapshot_of(const ead_outline *outline, const char *fingerprint,
                             const ead_partition *partition, const int32_t *ids, size_t n_ids);

/* A set of kinds of state has a bit for each. These are the kinds whose slots have any bytes. */
uint32_t ead_stored_kinds(const ead_outline *outline);

uint64_t ead_snapshot_size(const ead_outline *outline, size_t n_ids, uint32_t kinds);

typedef struct {
    uint8_t *bytes; /* with room for a whole page, and for the slot that is asked for */
    uint32_t kinds; /* that the file holds */
} ead_snapshot_contents;

/* Returns what is wrong with the file, or NULL. Then, if it holds this kind, `bytes` starts with that slot.
 */
const char *ead_snapshot_read(const ead_snapshot *snapshot, int fd, ead_state_kind kind,
                              ead_snapshot_contents *out);

/* `bytes` has the slots of these kinds, in order. False, with errno set, on failure. */
bool ead_snapshot_write(const ead_snapshot *snapshot, int fd, uint32_t kinds, const uint8_t *bytes);

#endif
