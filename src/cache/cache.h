/* The cache's pages, and the tree of prefixes that they hold.
 *
 * A position's keys and values depend only on the tokens up to it, so a page is known by its parent and its
 * own tokens, whoever computed it and however. Only a full page is ever shared, and children are evicted
 * before their parents. A match may end anywhere in a page, so a hash table indexes every position that a
 * page holds, under the page's parent and its tokens through that position. No call takes longer as the cache
 * grows.
 *
 * A page has a paged slot and a windowed one (slots.h). Its number is that of its paged slot, which it has
 * for life. It can lose its windowed slot, and get one again from a sequence that computes the same tokens. A
 * sequence holds only the windowed slots that its next row sees, so a match rounds down to a position whose
 * window is all there. Slots that a window has passed are evicted first, except those that are kept because
 * some sequence is likely to resume there. Kept slots and pages are evicted together, by age.
 *
 * Recurrent state cannot be wound back. A running sequence holds one, and saves copies at its table's marks
 * and at its end (states.h). A match rounds down to the last saved state. Those are evicted by age, with the
 * pages.
 *
 * All kinds share one budget. When it is spent, free slots of one kind give their memory up for another. */
#ifndef EAD_CACHE_CACHE_H
#define EAD_CACHE_CACHE_H

#include "base/carve.h"
#include "base/mix.h"
#include "cache/salt.h"
#include "cache/slots.h"
#include "executor/executor.h"

#define EAD_NO_PAGE EAD_NO_SLOT

/* Pages are shared only within a partition. A zeroed one is that of the requests with no salt. */
typedef struct {
    ead_salt salt;
    uint64_t adapter[2]; /* its fingerprint, or zeros */
    uintptr_t owner;     /* the one request that may use the pages, or 0 for any request with this salt */
    bool long_context;   /* as in the runs that compute the pages */
} ead_partition;

static inline bool ead_partition_equal(const ead_partition *a, const ead_partition *b) {
    return a->owner == b->owner && a->long_context == b->long_context && ead_salt_equal(&a->salt, &b->salt) &&
           memcmp(a->adapter, b->adapter, sizeof a->adapter) == 0;
}

typedef struct {
    uint32_t parent; /* EAD_NO_PAGE until it has tokens */
    uint32_t first_child, next_sibling, previous_sibling;
    uint32_t first_state;           /* of the saved ones that hang on it, or EAD_NO_SLOT */
    uint32_t slots[EAD_PAGE_KINDS]; /* each holds all of the page's positions, or is EAD_NO_SLOT */
    uint32_t n_tokens;
    uint32_t on_disk; /* a bit for each kind that its snapshot is known to hold, or is about to */
    uint32_t ticket;  /* of the last job that took it to the snapshots' writer, or 0 */
    ead_partition partition;
    int32_t tokens[EAD_PAGE];
} ead_page;

/* A position's neighbours in its bucket of the index. Entries are numbered from 1, and 0 is none. */
typedef struct {
    uint32_t next, previous;
} ead_index_entry;

typedef struct {
    ead_executor *executor;
    ead_page *pages; /* and one more: the tree's root */
    uint32_t root;
    ead_slot_pool pools[EAD_STATE_KINDS];
    uint64_t clock;     /* counts the releases of slots */
    size_t most_cached; /* in bytes; above this, eviction comes before touching more memory */

    ead_index_entry *entries; /* [1 + page * EAD_PAGE + offset] */
    uint32_t *buckets;
    size_t n_buckets; /* a power of two */
    uint64_t seed;    /* random, so that no choice of prompts can crowd a bucket */

    struct ead_saved_state *states; /* for each recurrent slot */
    uint32_t *state_buckets;
    uint32_t *free_places; /* a stack */
    size_t n_free_places;
    bool is_stored; /* snapshots are taken of it */
} ead_cache;

static inline bool ead_cache_recurs(const ead_cache *cache) {
    return cache->pools[EAD_RECURRENT].bytes > 0;
}

/* The start of the hash of any tokens after this page. */
static inline uint64_t ead_hash_of_parent(const ead_cache *cache, uint32_t parent,
                                          const ead_partition *partition) {
    const uint64_t hash =
        ead_roll(ead_roll(cache->seed, parent), partition->salt.words[0] + partition->adapter[0]);
    return ead_roll(hash, partition->owner + partition->long_context);
}

enum {
    EAD_MOST_MARKS = 24,
    EAD_LEAST_SAVED =
        8 /* positions since the last saved state; computing fewer costs about as much as a copy */
};

/* A sequence's recurrent state (recurrent.h). */
typedef struct {
    bool is_held;
    uint32_t slot, place;
    size_t length;   /* the positions that it has taken in */
    size_t saved_at; /* the last position on its way that has a saved state */
    size_t trail;    /* where a state was saved only for a snapshot of the reply, or 0 */
    uint32_t marks[EAD_MOST_MARKS];
    ead_save saves[EAD_MOST_SAVES]; /* of the run that is out; their slots are held */
    size_t n_marks, n_saves;
} ead_table_state;

/* One sequence's hold on the cache. Its arrays have an entry for each page of the whole sequence. */
typedef struct {
    uint32_t *pages;
    uint32_t *windowed; /* the slots of the last n_windowed pages; the earlier entries are stale */
    bool *keeps;        /* the page's windowed slot is to be kept once the window has passed it */
    ead_partition partition;
    size_t n_pages, n_windowed;
    size_t length; /* positions that are computed and committed */
    ead_table_state state;
} ead_page_table;

/* An empty table for a sequence of up to this many positions. */
ead_page_table ead_page_table_carve(ead_carver *carver, size_t positions, ead_partition partition);

/* Has the recurrent state saved whenever the sequence passes this position. Marks past the most are dropped.
 */
void ead_table_mark(ead_page_table *table, size_t position);
bool ead_table_has_mark(const ead_page_table *table, size_t from, size_t to); /* both included */

ead_status ead_cache_init(ead_cache *cache, ead_executor *executor, ead_error *err);
void ead_cache_free(ead_cache *cache);

/* ---- Room. A slot is spare if it is free or cached. ---- */

typedef struct {
    size_t slots[EAD_STATE_KINDS];
} ead_need;

/* True if that many spare slots can be held at once. */
bool ead_cache_has_room(const ead_cache *cache, ead_need need);

/* The pages by which a table could grow. */
size_t ead_cache_spare_pages(const ead_cache *cache);

/* What ead_cache_reuse would find for an empty table. */
typedef struct {
    size_t common;                /* the tokens that the tree has */
    size_t length;                /* those among them from which a sequence can resume */
    size_t held[EAD_STATE_KINDS]; /* the slots that it would share, which cost no spare ones */
    bool pins_slot;               /* it needs one windowed slot more while it copies part of a page */
} ead_match;

ead_match ead_cache_match(const ead_cache *cache, const ead_partition *partition, const int32_t *tokens,
                          size_t limit);

/* The most spare slots that a sequence takes on its way to `goal` positions, in steps of up to `rows`. The
 * first is for an empty table that starts from a match, and the second is beyond what a table holds now. */
ead_need ead_cache_need_to_start(const ead_cache *cache, ead_match match, size_t goal, size_t rows);
ead_need ead_cache_need_to_go_on(const ead_cache *cache, const ead_page_table *table, size_t goal,
                                 size_t rows);

/* Counts the table's slots as they would be after its release, so that room and matches can be weighed
 * without it. Until ead_cache_restore_hold undoes that, only the calls of this section may be made. */
void ead_cache_suspend_hold(ead_cache *cache, const ead_page_table *table);
void ead_cache_restore_hold(ead_cache *cache, const ead_page_table *table);

/* ---- A sequence's life ---- */

/* Fills an empty table with its match, up to `limit`. Full pages are shared, and part of one becomes the
 * table's own. */
void ead_cache_reuse(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit);

/* Says that some sequence is likely to resume at this position of the table's, or a few tokens earlier. The
 * table need not have reached it. */
void ead_cache_keep(ead_cache *cache, ead_page_table *table, size_t position);
void ead_cache_keep_window(ead_cache *cache, ead_page_table *table, size_t position); /* but saves no state */

/* Gives the table pages for this many positions, and a recurrent state if it has none, evicting if it must.
 * All or nothing. */
bool ead_cache_grow(ead_cache *cache, ead_page_table *table, size_t positions);

/* A run over the table's pages, of which the first `n_sure` rows will be committed. `tokens` are those of its
 * own rows. Unless that commit follows, the table can only be released. */
ead_run ead_cache_run(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t position,
                      size_t n_rows, size_t n_sure);

/* Records that the positions below `length` hold `tokens`, and moves the window on. Positions past them, such
 * as those of rejected drafts, are simply written again. */
void ead_cache_commit(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t length);

/* Gives back the pages that hold nothing committed. */
void ead_cache_trim(ead_cache *cache, ead_page_table *table);

/* Empties the table. What it committed stays cached. */
void ead_cache_release(ead_cache *cache, ead_page_table *table);

/* Frees the pages of an owner's sequences that start with this token. None of them may be held. */
void ead_cache_forget(ead_cache *cache, const ead_partition *partition, int32_t first_token);

/* Frees every page. None may be held. */
void ead_cache_clear(ead_cache *cache);

/* ---- Putting stored state back. A table gains whole pages first, and then a window from its end. ---- */

/* Lengthens the table, up to `limit`, by the full pages that continue it. */
void ead_cache_share(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit);

/* Lengthens the table by a full page whose paged slot has these bytes. False if there is no room. */
bool ead_cache_insert(ead_cache *cache, ead_page_table *table, const int32_t *tokens, const void *bytes);

/* Holds the windowed slot of the page before those whose slots the table holds. If that page has none, it
 * gets one with these bytes. False if they are then NULL, or there is no room. */
bool ead_cache_widen(ead_cache *cache, ead_page_table *table, const void *bytes);

/* The slot of the saved state at the end of a full page, or EAD_NO_SLOT. */
uint32_t ead_cache_state_after(const ead_cache *cache, uint32_t page);

/* Saves a state with these bytes at the table's end. False if there is no room. */
bool ead_cache_insert_state(ead_cache *cache, const ead_page_table *table, const void *bytes);

/* Shortens the table to this many of its full pages. */
void ead_cache_cut(ead_cache *cache, ead_page_table *table, size_t n_pages);

static inline size_t ead_common_prefix(const int32_t *a, const int32_t *b, size_t limit) {
    size_t n = 0;
    while (n < limit && a[n] == b[n])
        n++;
    return n;
}

#endif
