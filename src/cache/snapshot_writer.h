/* The thread that writes snapshots. It sees only the copies in its jobs, never the cache.
 *
 * There are a few jobs, which are reserved at the start and go round in order:
 *
 *     vacant --its owner fills and submits it--> pending --the thread does it--> done --taken back--> vacant
 *
 * One thread, the owner, makes all of these calls. */
#ifndef EAD_CACHE_SNAPSHOT_WRITER_H
#define EAD_CACHE_SNAPSHOT_WRITER_H

#include "cache/snapshot_folder.h"

/* How the writer's thread says that a job is done. A zeroed one does nothing. */
typedef struct {
    void (*wake)(void *user);
    void *user;
} ead_waker;

typedef struct {
    uint32_t id;     /* in the cache, when the job was filled */
    size_t n_ids;    /* from the start of the sequence through the page */
    int64_t used_at; /* in milliseconds */
    uint32_t
        on_disk; /* the kinds that its file is thought to hold, and once the job is done, those it does */
} ead_stored_page;

/* Some pages of one sequence. The last may come with its bytes. The others have their files already, which
 * are only marked as used. */
typedef struct {
    uint32_t ticket; /* the owner's */
    char fingerprint[EAD_SNAPSHOT_DIGITS];
    ead_partition partition;
    int32_t *ids; /* through the last page */
    ead_stored_page *pages;
    size_t n_pages;
    uint32_t kinds; /* of the last page's slots, which `bytes` has in order; or 0 */
    uint8_t *bytes;

    /* What became of the last page's bytes. */
    bool was_written;
    int error;                         /* errno's value if the write failed, or 0 */
    char name[EAD_SNAPSHOT_NAME_SIZE]; /* of the file */
} ead_store_job;

typedef struct ead_snapshot_writer ead_snapshot_writer;

/* Borrows the folder, in which it alone stores from now on. A job has room for `most_pages`. */
ead_status ead_snapshot_writer_start(ead_snapshot_folder *folder, const ead_outline *outline,
                                     size_t most_pages, ead_waker waker, ead_snapshot_writer **out,
                                     ead_error *err);

/* Does the pending jobs first. */
void ead_snapshot_writer_free(ead_snapshot_writer *writer);

/* The job to fill next, or NULL if none is vacant. */
ead_store_job *ead_snapshot_writer_vacancy(ead_snapshot_writer *writer);
void ead_snapshot_writer_submit(ead_snapshot_writer *writer);

/* Takes back the oldest job, which stays as it is until it is filled again. Returns NULL if all are vacant,
 * or if that one is pending and `wait` is false. */
const ead_store_job *ead_snapshot_writer_take_back(ead_snapshot_writer *writer, bool wait);

#endif
