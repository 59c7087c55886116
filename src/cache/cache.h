/* The cache's pages, and the tree of prefixes that they hold.
 *
 * A position's keys and values depend only on the tokens up to it, so a page is known by its parent and
 * its own tokens, whoever computed it and however. A page is in one of three states:
 *
 *     free     in the free list
 *     held     by one sequence or more; only a full page is ever shared
 *     cached   held by none, and in line for eviction, children before their parents
 *
 * A match may end anywhere in a page, so a hash table indexes every position that a page holds, under the
 * page's parent and its tokens through that position. No call takes longer as the cache grows. */
#ifndef EAD_CACHE_CACHE_H
#define EAD_CACHE_CACHE_H

#include "cache/salt.h"
#include "executor/executor.h"

#define EAD_NO_PAGE UINT32_MAX

/* Pages are shared only within a partition. A zeroed one is that of the requests with no salt. */
typedef struct {
    ead_salt salt;
    uintptr_t owner; /* the one request that may use the pages, or 0 for any request with this salt */
} ead_partition;

static inline bool ead_partition_equal(const ead_partition *a, const ead_partition *b) {
    return a->owner == b->owner && ead_salt_equal(&a->salt, &b->salt);
}

typedef struct {
    uint32_t parent; /* EAD_NO_PAGE until it has tokens */
    uint32_t first_child, next_sibling, previous_sibling;
    uint32_t older, newer; /* the eviction ring; `newer` also links the free list */
    uint32_t holders, n_tokens;
    ead_partition partition;
    bool on_disk;
    int32_t tokens[EAD_PAGE];
} ead_page;

/* A position's neighbours in its bucket of the index. Entries are numbered from 1, and 0 is none. */
typedef struct {
    uint32_t next, previous;
} ead_index_entry;

typedef struct {
    ead_executor *executor;
    ead_page *pages; /* and one more: the tree's root, and the head of the ring */
    uint32_t root, free;
    size_t spare;       /* free or cached */
    size_t cached;      /* among those */
    size_t most_cached; /* above this, eviction comes before taking a free page */

    ead_index_entry *entries; /* [1 + page * EAD_PAGE + slot] */
    uint32_t *buckets;
    size_t n_buckets; /* a power of two */
    uint64_t seed;    /* random, so that no choice of prompts can crowd a bucket */
} ead_cache;

/* One sequence's hold on the cache. Set `pages` and `partition`, and zero the rest. */
typedef struct {
    uint32_t *pages; /* with room for the whole sequence */
    ead_partition partition;
    size_t n_pages;
    size_t length; /* positions that are computed and committed */
} ead_page_table;

ead_status ead_cache_init(ead_cache *cache, ead_executor *executor, ead_error *err);
void ead_cache_free(ead_cache *cache);

/* What ead_cache_reuse would find for an empty table. */
typedef struct {
    size_t length;
    size_t held_pages; /* the pages among them that cost no spare one */
} ead_match;

ead_match ead_cache_match(const ead_cache *cache, const ead_partition *partition, const int32_t *tokens,
                          size_t limit);

/* Counts the table's pages as they would be after its release, so that `spare` and matches can be weighed
 * without it. Until ead_cache_restore_hold undoes that, only these three calls may be made. */
void ead_cache_suspend_hold(ead_cache *cache, const ead_page_table *table);
void ead_cache_restore_hold(ead_cache *cache, const ead_page_table *table);

/* Lengthens a table of whole pages, up to `limit`, by sharing the full pages that continue it. */
void ead_cache_share(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit);

/* The same, and then by the best part of one more page, which becomes the table's own. */
void ead_cache_reuse(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit);

/* Gives the table pages for this many positions, evicting if it must. All or nothing. */
bool ead_cache_grow(ead_cache *cache, ead_page_table *table, size_t positions);

/* Records that the positions below `length` hold `tokens`. Slots past them, such as those of rejected
 * drafts, are simply written again. */
void ead_cache_commit(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t length);

/* Gives back the pages that hold nothing committed. */
void ead_cache_trim(ead_cache *cache, ead_page_table *table);

/* Empties the table. What it committed stays cached. */
void ead_cache_release(ead_cache *cache, ead_page_table *table);

/* Frees the pages of a partition's sequences that start with this token. None of them may be held. */
void ead_cache_forget(ead_cache *cache, const ead_partition *partition, int32_t first_token);

/* Frees every page. None may be held. */
void ead_cache_clear(ead_cache *cache);

static inline size_t ead_common_prefix(const int32_t *a, const int32_t *b, size_t limit) {
    size_t n = 0;
    while (n < limit && a[n] == b[n])
        n++;
    return n;
}

#endif
