/* Full pages of the cache, kept in a folder so that they outlive a restart. A fault in here costs a fresh
 * prefill and a line in the log, and never a reply. */
#ifndef EAD_CACHE_SNAPSHOTS_H
#define EAD_CACHE_SNAPSHOTS_H

#include "cache/snapshot_writer.h"

typedef struct ead_snapshots ead_snapshots;

/* Takes the folder, the budget and the log from `options`. Borrows the cache, and the pool, which may be
 * NULL. One thread makes all calls on the result, and the log is called on that one. */
ead_status ead_snapshots_open(const ead_engine_options *options, ead_cache *cache, ead_pool *pool,
                              ead_waker waker, ead_snapshots **out, ead_error *err);

/* Drops the pages that are still queued. */
void ead_snapshots_close(ead_snapshots *snapshots);

/* Names the weights behind the cache's pages: before the first is made, and whenever the cache is cleared. */
void ead_snapshots_set_model(ead_snapshots *snapshots, const char *fingerprint);

/* Brings into the cache what would lengthen an empty table's match, up to `limit`. The table stays empty. */
void ead_snapshots_restore(ead_snapshots *snapshots, ead_page_table *table, const int32_t *tokens,
                           size_t limit);

/* Queues the table's full pages to be stored, or marked as used if they are stored already. */
void ead_snapshots_queue(ead_snapshots *snapshots, const ead_page_table *table);

/* Copies at most one queued page for the writer, and logs the writes that have failed. It never waits for the
 * disk. Returns true if another call could do more at once. Otherwise the waker says when one could. */
bool ead_snapshots_store_next(ead_snapshots *snapshots);

/* Waits until the writer has done what it was given. */
void ead_snapshots_await(ead_snapshots *snapshots);

/* Returns once every queued page is stored. */
void ead_snapshots_flush(ead_snapshots *snapshots);

#endif
