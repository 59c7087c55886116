/* What must be true of a cache between any two calls. */
#ifndef EAD_TESTS_CACHE_INVARIANTS_H
#define EAD_TESTS_CACHE_INVARIANTS_H

#include "cache/cache.h"
#include "support/require.h"

enum { MOST_CHECKED_PAGES = 256 };

/* Checks that the table's pages spell its tokens, and counts it among their holders. */
static inline void check_table(const ead_cache *cache, const ead_page_table *table, const int32_t *tokens,
                               uint32_t *holders) {
    REQUIRE(table->length <= table->n_pages * EAD_PAGE);
    for (size_t i = 0; i < table->n_pages; i++) {
        const ead_page *page = &cache->pages[table->pages[i]];
        const size_t count = ead_min(EAD_PAGE, table->length - ead_min(table->length, i * EAD_PAGE));
        holders[table->pages[i]]++;
        REQUIRE(ead_partition_equal(&page->partition, &table->partition) && page->n_tokens == count);
        REQUIRE(!count || ead_common_prefix(page->tokens, tokens + i * EAD_PAGE, count) == count);
        REQUIRE(page->parent == (!count ? EAD_NO_PAGE : i ? table->pages[i - 1] : cache->root));
    }
}

/* Returns the number of pages below this one. */
static inline size_t check_tree(const ead_cache *cache, uint32_t parent) {
    const ead_page *pages = cache->pages;
    size_t count = 0;
    uint32_t previous = EAD_NO_PAGE;
    for (uint32_t id = pages[parent].first_child; id != EAD_NO_PAGE; id = pages[id].next_sibling) {
        const ead_page *page = &pages[id];
        REQUIRE(page->parent == parent && page->previous_sibling == previous && page->n_tokens > 0);
        REQUIRE(parent == cache->root || (pages[parent].n_tokens == EAD_PAGE &&
                                          ead_partition_equal(&pages[parent].partition, &page->partition)));
        for (uint32_t other = page->next_sibling; other != EAD_NO_PAGE; other = pages[other].next_sibling)
            REQUIRE(!ead_partition_equal(&page->partition, &pages[other].partition) ||
                    ead_common_prefix(page->tokens, pages[other].tokens,
                                      ead_min(page->n_tokens, pages[other].n_tokens)) < EAD_PAGE);
        count += 1 + check_tree(cache, id);
        previous = id;
    }
    return count;
}

/* Returns the number of positions in the index. */
static inline size_t check_index(const ead_cache *cache) {
    size_t count = 0;
    for (size_t bucket = 0; bucket < cache->n_buckets; bucket++) {
        uint32_t previous = 0;
        for (uint32_t entry = cache->buckets[bucket]; entry; entry = cache->entries[entry].next) {
            REQUIRE(cache->entries[entry].previous == previous);
            REQUIRE((entry - 1) % EAD_PAGE < cache->pages[(entry - 1) / EAD_PAGE].n_tokens);
            previous = entry;
            count++;
        }
    }
    return count;
}

/* `holders` is what check_table counted over all tables. */
static inline void check_cache(const ead_cache *cache, const uint32_t *holders) {
    const ead_page *pages = cache->pages;
    REQUIRE(cache->root <= MOST_CHECKED_PAGES);
    bool spare[MOST_CHECKED_PAGES + 1] = {0};
    size_t n_spare = 0, with_tokens = 0, positions = 0;
    for (uint32_t id = cache->free; id != EAD_NO_PAGE; id = pages[id].newer, n_spare++) {
        REQUIRE(!spare[id] && pages[id].n_tokens == 0);
        spare[id] = true;
    }
    REQUIRE(n_spare + cache->cached == cache->spare);
    for (uint32_t id = pages[cache->root].newer; id != cache->root; id = pages[id].newer, n_spare++) {
        REQUIRE(!spare[id] && pages[id].n_tokens > 0 && pages[pages[id].newer].older == id);
        REQUIRE(!spare[pages[id].parent]); /* children are evicted first */
        spare[id] = true;
    }
    REQUIRE(n_spare == cache->spare);
    for (uint32_t id = 0; id < cache->root; id++) {
        REQUIRE(pages[id].holders == holders[id] && spare[id] == (holders[id] == 0));
        REQUIRE(holders[id] <= 1 || pages[id].n_tokens == EAD_PAGE);
        with_tokens += pages[id].n_tokens > 0;
        positions += pages[id].n_tokens;
    }
    REQUIRE(check_index(cache) == positions);
    REQUIRE(check_tree(cache, cache->root) == with_tokens);
}

#endif
