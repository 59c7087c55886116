/* What must be true of a cache between any two calls. */
#ifndef EAD_TESTS_CACHE_INVARIANTS_H
#define EAD_TESTS_CACHE_INVARIANTS_H

#include "cache/states.h"
#include "support/require.h"

enum { MOST_CHECKED_PAGES = 256 };

typedef struct {
    uint32_t of[EAD_STATE_KINDS][MOST_CHECKED_PAGES];
} holder_counts;

/* Checks that the table's pages spell its tokens and that it holds just its window, and counts it among the
 * holders. */
static inline void check_table(const ead_cache *cache, const ead_page_table *table, const int32_t *tokens,
                               holder_counts *holders) {
    const ead_outline *outline = cache->executor->outline;
    const size_t first_windowed =
        outline->window ? ead_first_page(outline, EAD_WINDOWED, table->length) : table->n_pages;
    REQUIRE(first_windowed + table->n_windowed == table->n_pages);
    REQUIRE(table->length <= table->n_pages * EAD_PAGE);
    const ead_table_state *state = &table->state;
    REQUIRE(state->n_saves == 0 && (state->is_held || !ead_cache_recurs(cache) || table->n_pages == 0));
    if (state->is_held) {
        REQUIRE(state->length <= table->length && table->length - state->length <= EAD_MAX_DRAFT);
        holders->of[EAD_RECURRENT][state->slot]++;
    }
    for (size_t i = 0; i < table->n_pages; i++) {
        const ead_page *page = &cache->pages[table->pages[i]];
        const size_t count = ead_min(EAD_PAGE, table->length - ead_min(table->length, i * EAD_PAGE));
        holders->of[EAD_PAGED][table->pages[i]]++;
        if (i >= first_windowed) {
            REQUIRE(table->windowed[i] != EAD_NO_SLOT && table->windowed[i] == page->slots[EAD_WINDOWED]);
            holders->of[EAD_WINDOWED][table->windowed[i]]++;
        }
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

typedef enum { HELD, FREE, CACHED } slot_state;

/* Each slot is in one state. Unless it is free, it and its page name each other. */
static inline void check_pool(const ead_cache *cache, ead_state_kind kind, const uint32_t *holders,
                              slot_state *states) {
    const ead_slot_pool *pool = &cache->pools[kind];
    const ead_slot *slots = pool->slots;
    REQUIRE(pool->count <= MOST_CHECKED_PAGES && pool->n_warm <= pool->n_free);
    for (size_t i = 0; i < pool->n_free; i++) {
        REQUIRE(states[pool->free[i]] == HELD);
        states[pool->free[i]] = FREE;
    }
    size_t n_cached = 0;
    for (uint32_t head = pool->count; head < pool->count + 2; head++) {
        for (uint32_t id = slots[head].newer; id != head; id = slots[id].newer, n_cached++) {
            REQUIRE(states[id] == HELD && slots[slots[id].newer].older == id);
            const ead_page *page = &cache->pages[slots[id].page];
            REQUIRE(slots[id].kept == (head > pool->count) && (kind == EAD_RECURRENT || page->n_tokens > 0));
            REQUIRE(kind != EAD_PAGED || states[page->parent] == HELD); /* children are evicted first */
            states[id] = CACHED;
        }
    }
    REQUIRE(n_cached == ead_slots_cached(pool));
    for (uint32_t id = 0; id < pool->count; id++) {
        REQUIRE(slots[id].holders == holders[id] && (states[id] == HELD) == (holders[id] > 0));
        if (kind == EAD_RECURRENT) {
            REQUIRE(holders[id] <= 1 && (cache->states[id].n_tokens > 0) == (states[id] == CACHED));
            continue;
        }
        const ead_page *page = &cache->pages[slots[id].page];
        REQUIRE(states[id] == FREE || page->slots[kind] == id);
        REQUIRE(holders[id] <= 1 || page->n_tokens == EAD_PAGE);
    }
}

/* Returns the number of saved states that hang on the page, each of which the index must find. */
static inline size_t check_saved_states(const ead_cache *cache, uint32_t page) {
    size_t count = 0;
    uint32_t previous = EAD_NO_SLOT;
    for (uint32_t id = cache->pages[page].first_state; id != EAD_NO_SLOT;
         id = cache->states[id].next, count++) {
        const ead_saved_state *state = &cache->states[id];
        const ead_tree_place place = {page, &state->partition, state->tokens, state->n_tokens};
        REQUIRE(state->previous == previous && ead_state_at(cache, place) == id);
        REQUIRE(page == cache->root || cache->pages[page].n_tokens == EAD_PAGE);
        previous = id;
    }
    return count;
}

/* `holders` is what check_table counted over all tables. */
static inline void check_cache(const ead_cache *cache, const holder_counts *holders) {
    slot_state states[EAD_STATE_KINDS][MOST_CHECKED_PAGES + 1] = {0};
    size_t resident = 0, with_tokens = 0, positions = 0, with_window = 0;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        check_pool(cache, kind, holders->of[kind], states[kind]);
        resident += ead_slots_resident(&cache->pools[kind]) * cache->pools[kind].bytes;
    }
    REQUIRE(resident <= cache->executor->capacity.bytes);
    size_t saved = check_saved_states(cache, cache->root);
    for (uint32_t id = 0; id < cache->root; id++) {
        saved += states[EAD_PAGED][id] == FREE ? 0 : check_saved_states(cache, id);
        const ead_page *page = &cache->pages[id];
        REQUIRE(states[EAD_PAGED][id] != FREE || page->n_tokens == 0);
        with_window += states[EAD_PAGED][id] != FREE && page->slots[EAD_WINDOWED] != EAD_NO_SLOT;
        with_tokens += page->n_tokens > 0;
        positions += page->n_tokens;
    }
    REQUIRE(with_window == cache->pools[EAD_WINDOWED].count - cache->pools[EAD_WINDOWED].n_free);
    REQUIRE(saved == ead_slots_cached(&cache->pools[EAD_RECURRENT]));
    REQUIRE(cache->n_free_places + cache->pools[EAD_RECURRENT].n_held == cache->executor->capacity.places);
    REQUIRE(check_index(cache) == positions);
    REQUIRE(check_tree(cache, cache->root) == with_tokens);
}

#endif
