#include "cache/cache.h"

#include <stdlib.h>

#include "base/mix.h"
#include "base/system.h"

_Static_assert((uint64_t)EAD_MOST_PAGES *EAD_PAGE < UINT32_MAX, "an entry's number fits 32 bits");

static void push_free(ead_cache *cache, uint32_t id) {
    cache->pages[id] = (ead_page){.parent = EAD_NO_PAGE, .first_child = EAD_NO_PAGE, .newer = cache->free};
    cache->free = id;
}

ead_status ead_cache_init(ead_cache *cache, ead_executor *executor, ead_error *err) {
    const uint32_t count = (uint32_t)executor->n_pages;
    const size_t positions = executor->n_pages * EAD_PAGE;
    size_t n_buckets = 1;
    while (n_buckets < positions)
        n_buckets *= 2;
    *cache = (ead_cache){
        .executor = executor,
        .pages = calloc(count + 1, sizeof *cache->pages),
        .root = count,
        .free = EAD_NO_PAGE,
        .spare = count,
        .most_cached = count,
        .entries = calloc(1 + positions, sizeof *cache->entries),
        .buckets = calloc(n_buckets, sizeof *cache->buckets),
        .n_buckets = n_buckets,
        .seed = ead_entropy(),
    };
    if (!cache->pages || !cache->entries || !cache->buckets)
        return ead_fail_nomem(err);
    cache->pages[count] = (ead_page){.first_child = EAD_NO_PAGE, .older = count, .newer = count};
    for (uint32_t id = count; id-- > 0;)
        push_free(cache, id);
    return EAD_OK;
}

void ead_cache_free(ead_cache *cache) {
    free(cache->pages);
    free(cache->entries);
    free(cache->buckets);
}

/* ---- The index ---- */

/* The first tokens of a page, which name the entry of the last of them. */
typedef struct {
    uint32_t parent;
    const ead_partition *partition;
    const int32_t *tokens;
    size_t count;
    uint64_t hash;
} prefix;

static prefix empty_prefix(const ead_cache *cache, uint32_t parent, const ead_partition *partition,
                           const int32_t *tokens) {
    uint64_t hash = ead_roll(cache->seed, parent);
    hash = ead_roll(hash, partition->salt.words[0]);
    hash = ead_roll(hash, partition->owner);
    return (prefix){.parent = parent, .partition = partition, .tokens = tokens, .hash = hash};
}

/* Lengthens the prefix to `count` tokens, and returns its bucket. */
static uint32_t *bucket_at(const ead_cache *cache, prefix *p, size_t count) {
    for (; p->count < count; p->count++)
        p->hash = ead_roll(p->hash, (uint32_t)p->tokens[p->count]);
    return &cache->buckets[p->hash & (cache->n_buckets - 1)];
}

/* Indexes the page's positions from this slot on. */
static void join_index(ead_cache *cache, uint32_t id, uint32_t from) {
    const ead_page *page = &cache->pages[id];
    prefix p = empty_prefix(cache, page->parent, &page->partition, page->tokens);
    for (uint32_t slot = from; slot < page->n_tokens; slot++) {
        const uint32_t entry = 1 + id * EAD_PAGE + slot;
        uint32_t *bucket = bucket_at(cache, &p, slot + 1);
        cache->entries[entry] = (ead_index_entry){.next = *bucket};
        if (*bucket)
            cache->entries[*bucket].previous = entry;
        *bucket = entry;
    }
}

static void leave_index(ead_cache *cache, uint32_t id) {
    const ead_page *page = &cache->pages[id];
    prefix p = empty_prefix(cache, page->parent, &page->partition, page->tokens);
    for (uint32_t slot = 0; slot < page->n_tokens; slot++) {
        const ead_index_entry entry = cache->entries[1 + id * EAD_PAGE + slot];
        if (entry.previous)
            cache->entries[entry.previous].next = entry.next;
        else
            *bucket_at(cache, &p, slot + 1) = entry.next;
        if (entry.next)
            cache->entries[entry.next].previous = entry.previous;
    }
}

/* Lengthens the prefix to `count` tokens. Returns a page other than `except` that starts with it, or
 * EAD_NO_PAGE. */
static uint32_t find_page(const ead_cache *cache, prefix *p, size_t count, uint32_t except) {
    for (uint32_t entry = *bucket_at(cache, p, count); entry; entry = cache->entries[entry].next) {
        const uint32_t id = (entry - 1) / EAD_PAGE, slot = (entry - 1) % EAD_PAGE;
        const ead_page *page = &cache->pages[id];
        if (slot + 1 == count && id != except && page->parent == p->parent &&
            ead_partition_equal(&page->partition, p->partition) &&
            ead_common_prefix(page->tokens, p->tokens, count) == count)
            return id;
    }
    return EAD_NO_PAGE;
}

/* ---- The ring and the tree ---- */

static void join_ring(ead_cache *cache, uint32_t id) {
    ead_page *pages = cache->pages, *head = &pages[cache->root];
    pages[id].older = head->older;
    pages[id].newer = cache->root;
    pages[head->older].newer = id;
    head->older = id;
    cache->cached++;
}

static void leave_ring(ead_cache *cache, uint32_t id) {
    ead_page *pages = cache->pages;
    pages[pages[id].older].newer = pages[id].newer;
    pages[pages[id].newer].older = pages[id].older;
    cache->cached--;
}

static void join_tree(ead_cache *cache, uint32_t id, uint32_t parent) {
    ead_page *pages = cache->pages, *page = &pages[id];
    page->parent = parent;
    page->previous_sibling = EAD_NO_PAGE;
    page->next_sibling = pages[parent].first_child;
    if (page->next_sibling != EAD_NO_PAGE)
        pages[page->next_sibling].previous_sibling = id;
    pages[parent].first_child = id;
}

/* Frees a page that is outside the ring. */
static void discard(ead_cache *cache, uint32_t id) {
    ead_page *pages = cache->pages, *page = &pages[id];
    assert(page->first_child == EAD_NO_PAGE);
    if (page->parent != EAD_NO_PAGE) {
        leave_index(cache, id);
        if (page->previous_sibling != EAD_NO_PAGE)
            pages[page->previous_sibling].next_sibling = page->next_sibling;
        else
            pages[page->parent].first_child = page->next_sibling;
        if (page->next_sibling != EAD_NO_PAGE)
            pages[page->next_sibling].previous_sibling = page->previous_sibling;
    }
    push_free(cache, id);
}

static void evict(ead_cache *cache, uint32_t id) {
    leave_ring(cache, id);
    discard(cache, id);
}

static void hold(ead_cache *cache, uint32_t id) {
    if (cache->pages[id].holders++ == 0) {
        leave_ring(cache, id);
        cache->spare--;
    }
}

static uint32_t take_spare(ead_cache *cache, const ead_partition *partition) {
    assert(cache->spare > 0);
    if (cache->free == EAD_NO_PAGE || cache->cached > cache->most_cached)
        evict(cache, cache->pages[cache->root].newer);
    const uint32_t id = cache->free;
    cache->free = cache->pages[id].newer;
    cache->pages[id].holders = 1;
    cache->pages[id].partition = *partition;
    cache->spare--;
    return id;
}

typedef struct {
    uint32_t id;
    size_t common;
} child;

/* The child of `parent` that starts with the most of these tokens. Each lookup asks for one that has a token
 * more than the best so far. */
static child best_child(const ead_cache *cache, uint32_t parent, const ead_partition *partition,
                        const int32_t *tokens, size_t n) {
    prefix p = empty_prefix(cache, parent, partition, tokens);
    child best = {.id = EAD_NO_PAGE};
    while (best.common < ead_min(n, EAD_PAGE)) {
        const uint32_t id = find_page(cache, &p, best.common + 1, EAD_NO_PAGE);
        if (id == EAD_NO_PAGE)
            break;
        const ead_page *page = &cache->pages[id];
        best =
            (child){.id = id, .common = ead_common_prefix(page->tokens, tokens, ead_min(n, page->n_tokens))};
    }
    return best;
}

static uint32_t page_before(const ead_cache *cache, const ead_page_table *table, size_t index) {
    return index ? table->pages[index - 1] : cache->root;
}

/* ---- Page tables ---- */

ead_match ead_cache_match(const ead_cache *cache, const ead_partition *partition, const int32_t *tokens,
                          size_t limit) {
    ead_match match = {0};
    for (uint32_t parent = cache->root;;) {
        child next = best_child(cache, parent, partition, tokens + match.length, limit - match.length);
        match.length += next.common;
        if (next.common < EAD_PAGE)
            return match;
        match.held_pages += cache->pages[next.id].holders > 0;
        parent = next.id;
    }
}

void ead_cache_suspend_hold(ead_cache *cache, const ead_page_table *table) {
    for (size_t i = 0; i < table->n_pages; i++)
        if (--cache->pages[table->pages[i]].holders == 0)
            cache->spare++;
}

void ead_cache_restore_hold(ead_cache *cache, const ead_page_table *table) {
    for (size_t i = 0; i < table->n_pages; i++)
        if (cache->pages[table->pages[i]].holders++ == 0)
            cache->spare--;
}

/* Returns the best match that is less than a page. */
static child share_full_pages(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit) {
    assert(table->length == table->n_pages * EAD_PAGE && table->length <= limit);
    for (;;) {
        child next = best_child(cache, page_before(cache, table, table->n_pages), &table->partition,
                                tokens + table->length, limit - table->length);
        if (next.common < EAD_PAGE)
            return next;
        hold(cache, next.id);
        table->pages[table->n_pages++] = next.id;
        table->length += EAD_PAGE;
    }
}

void ead_cache_share(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit) {
    share_full_pages(cache, table, tokens, limit);
}

void ead_cache_reuse(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit) {
    const child part = share_full_pages(cache, table, tokens, limit);
    if (part.common == 0 || cache->spare == 0)
        return;
    const ead_page *source = &cache->pages[part.id];
    uint32_t id = part.id;
    if (source->holders == 0 && source->n_tokens == part.common) {
        hold(cache, id); /* nothing is lost by writing on after it */
    } else {
        if (source->holders == 0) { /* it was just used, so it is evicted last */
            leave_ring(cache, id);
            join_ring(cache, id);
        }
        id = take_spare(cache, &table->partition);
        if (id != part.id)
            cache->executor->copy_page(cache->executor, id, part.id);
    }
    table->pages[table->n_pages++] = id;
    ead_cache_commit(cache, table, tokens, table->length + part.common);
}

bool ead_cache_grow(ead_cache *cache, ead_page_table *table, size_t positions) {
    const size_t wanted = ead_div_up(positions, EAD_PAGE);
    if (wanted > table->n_pages + cache->spare)
        return false;
    while (table->n_pages < wanted)
        table->pages[table->n_pages++] = take_spare(cache, &table->partition);
    return true;
}

/* A sibling that holds all that this page does, or EAD_NO_PAGE. */
static uint32_t find_twin(const ead_cache *cache, uint32_t id) {
    const ead_page *page = &cache->pages[id];
    prefix p = empty_prefix(cache, page->parent, &page->partition, page->tokens);
    return find_page(cache, &p, page->n_tokens, id);
}

void ead_cache_commit(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t length) {
    assert(length >= table->length && length <= table->n_pages * EAD_PAGE);
    while (table->length < length) {
        const size_t index = table->length / EAD_PAGE, slot = table->length % EAD_PAGE;
        const size_t count = ead_min(EAD_PAGE - slot, length - table->length);
        const uint32_t id = table->pages[index];
        ead_page *page = &cache->pages[id];
        if (page->parent == EAD_NO_PAGE)
            join_tree(cache, id, page_before(cache, table, index));
        memcpy(page->tokens + slot, tokens + table->length, count * sizeof *tokens);
        const uint32_t indexed = page->n_tokens; /* past `slot` if a cached page is being continued */
        page->n_tokens = (uint32_t)(slot + count);
        join_index(cache, id, indexed);
        table->length += count;

        /* Two sequences that computed the same page computed the same bits, so one copy serves both. */
        const uint32_t twin = page->n_tokens == EAD_PAGE ? find_twin(cache, id) : EAD_NO_PAGE;
        if (twin != EAD_NO_PAGE) {
            discard(cache, id);
            cache->spare++;
            table->pages[index] = twin;
            hold(cache, twin);
        }
    }
}

static void drop_last_page(ead_cache *cache, ead_page_table *table) {
    const uint32_t id = table->pages[--table->n_pages];
    ead_page *page = &cache->pages[id];
    if (--page->holders > 0)
        return;
    cache->spare++;
    if (page->n_tokens == 0 || (page->n_tokens < EAD_PAGE && find_twin(cache, id) != EAD_NO_PAGE))
        discard(cache, id);
    else
        join_ring(cache, id);
}

void ead_cache_trim(ead_cache *cache, ead_page_table *table) {
    while (table->n_pages > ead_div_up(table->length, EAD_PAGE))
        drop_last_page(cache, table);
}

void ead_cache_release(ead_cache *cache, ead_page_table *table) {
    table->length = 0;
    ead_cache_trim(cache, table);
}

/* Evicts a child of the root and all that is below it, from the leaves up. */
static void evict_branch(ead_cache *cache, uint32_t id) {
    while (id != cache->root) {
        const ead_page *page = &cache->pages[id];
        const uint32_t parent = page->parent;
        assert(page->holders == 0);
        if (page->first_child != EAD_NO_PAGE) {
            id = page->first_child;
        } else {
            evict(cache, id);
            id = parent;
        }
    }
}

void ead_cache_forget(ead_cache *cache, const ead_partition *partition, int32_t first_token) {
    for (;;) {
        const child first = best_child(cache, cache->root, partition, &first_token, 1);
        if (first.common == 0)
            return;
        evict_branch(cache, first.id);
    }
}

void ead_cache_clear(ead_cache *cache) {
    assert(cache->spare == cache->executor->n_pages);
    while (cache->pages[cache->root].newer != cache->root)
        evict(cache, cache->pages[cache->root].newer);
}
