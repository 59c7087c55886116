#include "cache/cache.h"

#include <stdlib.h>

#include "base/system.h"
#include "cache/recurrent.h"

_Static_assert((uint64_t)EAD_MOST_PAGES *EAD_PAGE < UINT32_MAX, "an entry's number fits 32 bits");

ead_page_table ead_page_table_carve(ead_carver *carver, size_t positions, ead_partition partition) {
    const size_t n_pages = ead_div_up(positions, EAD_PAGE);
    ead_page_table table = {.partition = partition};
    EAD_CARVE(carver, table.pages, n_pages);
    EAD_CARVE(carver, table.windowed, n_pages);
    EAD_CARVE(carver, table.keeps, n_pages);
    if (table.keeps)
        memset(table.keeps, 0, n_pages * sizeof *table.keeps);
    return table;
}

ead_status ead_cache_init(ead_cache *cache, ead_executor *executor, ead_error *err) {
    const size_t count = executor->capacity.slots[EAD_PAGED], positions = count * EAD_PAGE;
    size_t n_buckets = 1;
    while (n_buckets < positions)
        n_buckets *= 2;
    *cache = (ead_cache){
        .executor = executor,
        .pages = calloc(count + 1, sizeof *cache->pages),
        .root = (uint32_t)count,
        .most_cached = SIZE_MAX,
        .entries = calloc(1 + positions, sizeof *cache->entries),
        .buckets = calloc(n_buckets, sizeof *cache->buckets),
        .n_buckets = n_buckets,
        .seed = ead_entropy(),
    };
    if (!cache->pages || !cache->entries || !cache->buckets)
        return ead_fail_nomem(err);
    cache->pages[count].first_child = EAD_NO_PAGE;
    cache->pages[count].first_state = EAD_NO_SLOT;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        if (!ead_slots_init(&cache->pools[kind], executor->capacity.slots[kind],
                            executor->outline->slot[kind].all))
            return ead_fail_nomem(err);
    return ead_states_init(cache) ? EAD_OK : ead_fail_nomem(err);
}

void ead_cache_free(ead_cache *cache) {
    ead_states_free(cache);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        ead_slots_destroy(&cache->pools[kind]);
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
    const uint64_t hash = ead_hash_of_parent(cache, parent, partition);
    return (prefix){.parent = parent, .partition = partition, .tokens = tokens, .hash = hash};
}

/* Lengthens the prefix to `count` tokens, and returns its bucket. */
static uint32_t *bucket_at(const ead_cache *cache, prefix *p, size_t count) {
    for (; p->count < count; p->count++)
        p->hash = ead_roll(p->hash, (uint32_t)p->tokens[p->count]);
    return &cache->buckets[p->hash & (cache->n_buckets - 1)];
}

/* Indexes the page's positions from this offset on. */
static void join_index(ead_cache *cache, uint32_t id, uint32_t from) {
    const ead_page *page = &cache->pages[id];
    prefix p = empty_prefix(cache, page->parent, &page->partition, page->tokens);
    for (uint32_t offset = from; offset < page->n_tokens; offset++) {
        const uint32_t entry = 1 + id * EAD_PAGE + offset;
        uint32_t *bucket = bucket_at(cache, &p, offset + 1);
        cache->entries[entry] = (ead_index_entry){.next = *bucket};
        if (*bucket)
            cache->entries[*bucket].previous = entry;
        *bucket = entry;
    }
}

static void leave_index(ead_cache *cache, uint32_t id) {
    const ead_page *page = &cache->pages[id];
    prefix p = empty_prefix(cache, page->parent, &page->partition, page->tokens);
    for (uint32_t offset = 0; offset < page->n_tokens; offset++) {
        const ead_index_entry entry = cache->entries[1 + id * EAD_PAGE + offset];
        if (entry.previous)
            cache->entries[entry.previous].next = entry.next;
        else
            *bucket_at(cache, &p, offset + 1) = entry.next;
        if (entry.next)
            cache->entries[entry.next].previous = entry.previous;
    }
}

/* Lengthens the prefix to `count` tokens. Returns a page other than `except` that starts with it, or
 * EAD_NO_PAGE. */
static uint32_t find_page(const ead_cache *cache, prefix *p, size_t count, uint32_t except) {
    for (uint32_t entry = *bucket_at(cache, p, count); entry; entry = cache->entries[entry].next) {
        const uint32_t id = (entry - 1) / EAD_PAGE, offset = (entry - 1) % EAD_PAGE;
        const ead_page *page = &cache->pages[id];
        if (offset + 1 == count && id != except && page->parent == p->parent &&
            ead_partition_equal(&page->partition, p->partition) &&
            ead_common_prefix(page->tokens, p->tokens, count) == count)
            return id;
    }
    return EAD_NO_PAGE;
}

/* ---- The tree ---- */

static void join_tree(ead_cache *cache, uint32_t id, uint32_t parent) {
    ead_page *pages = cache->pages, *page = &pages[id];
    page->parent = parent;
    page->previous_sibling = EAD_NO_PAGE;
    page->next_sibling = pages[parent].first_child;
    if (page->next_sibling != EAD_NO_PAGE)
        pages[page->next_sibling].previous_sibling = id;
    pages[parent].first_child = id;
}

static void leave_tree(ead_cache *cache, uint32_t id) {
    ead_page *pages = cache->pages;
    const ead_page *page = &pages[id];
    if (page->previous_sibling != EAD_NO_PAGE)
        pages[page->previous_sibling].next_sibling = page->next_sibling;
    else
        pages[page->parent].first_child = page->next_sibling;
    if (page->next_sibling != EAD_NO_PAGE)
        pages[page->next_sibling].previous_sibling = page->previous_sibling;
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

/* A sibling that holds all that this page does, or EAD_NO_PAGE. */
static uint32_t find_twin(const ead_cache *cache, uint32_t id) {
    const ead_page *page = &cache->pages[id];
    prefix p = empty_prefix(cache, page->parent, &page->partition, page->tokens);
    return find_page(cache, &p, page->n_tokens, id);
}

/* ---- A page's slots ---- */

static bool has_window(const ead_cache *cache) {
    return cache->executor->outline->window > 0;
}

/* The first page whose windowed slot the row at this position sees. */
static size_t window_start(const ead_cache *cache, size_t position) {
    return ead_first_page(cache->executor->outline, EAD_WINDOWED, position);
}

/* NULL if the page has none of this kind. */
static ead_slot *slot_of(const ead_cache *cache, uint32_t id, ead_state_kind kind) {
    const uint32_t slot = cache->pages[id].slots[kind];
    return slot == EAD_NO_SLOT ? NULL : &cache->pools[kind].slots[slot];
}

static bool is_held(const ead_cache *cache, uint32_t id, ead_state_kind kind) {
    const ead_slot *slot = slot_of(cache, id, kind);
    return slot && slot->holders > 0;
}

static bool lacks_window(const ead_cache *cache, uint32_t id) {
    return has_window(cache) && !slot_of(cache, id, EAD_WINDOWED);
}

/* These three do nothing if the page has no slot of the kind. */

static void hold(ead_cache *cache, uint32_t id, ead_state_kind kind) {
    if (slot_of(cache, id, kind))
        ead_slots_hold(&cache->pools[kind], cache->pages[id].slots[kind]);
}

static void release(ead_cache *cache, uint32_t id, ead_state_kind kind) {
    if (slot_of(cache, id, kind))
        ead_slots_release(&cache->pools[kind], cache->pages[id].slots[kind], cache->clock++);
}

static void detach(ead_cache *cache, uint32_t id, ead_state_kind kind) {
    if (slot_of(cache, id, kind))
        ead_slots_free(&cache->pools[kind], cache->pages[id].slots[kind]);
    cache->pages[id].slots[kind] = EAD_NO_SLOT;
}

static void attach(ead_cache *cache, uint32_t id, ead_state_kind kind, uint32_t slot) {
    cache->pages[id].slots[kind] = slot;
    cache->pools[kind].slots[slot].page = id;
}

/* Frees a page that has no child, and no holder but the caller. */
static void discard(ead_cache *cache, uint32_t id) {
    assert(cache->pages[id].first_child == EAD_NO_PAGE);
    ead_states_discard(cache, id, NULL);
    if (cache->pages[id].parent != EAD_NO_PAGE) {
        leave_index(cache, id);
        leave_tree(cache, id);
    }
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        detach(cache, id, kind);
    cache->pages[id] = (ead_page){0};
}

/* Frees all that is below a page, from the leaves up. */
static void discard_below(ead_cache *cache, uint32_t top) {
    for (uint32_t id = top; cache->pages[top].first_child != EAD_NO_PAGE;) {
        while (cache->pages[id].first_child != EAD_NO_PAGE)
            id = cache->pages[id].first_child;
        const uint32_t parent = cache->pages[id].parent;
        assert(!is_held(cache, id, EAD_PAGED));
        discard(cache, id);
        id = parent;
    }
}

/* ---- The budget ---- */

typedef struct {
    size_t held, cached, resident;
} byte_counts;

static byte_counts count_bytes(const ead_cache *cache) {
    byte_counts bytes = {0};
    for (const ead_slot_pool *pool = cache->pools; pool < cache->pools + EAD_STATE_KINDS; pool++) {
        bytes.held += pool->n_held * pool->bytes;
        bytes.cached += ead_slots_cached(pool) * pool->bytes;
        bytes.resident += ead_slots_resident(pool) * pool->bytes;
    }
    return bytes;
}

bool ead_cache_has_room(const ead_cache *cache, ead_need need) {
    size_t bytes = 0;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        const ead_slot_pool *pool = &cache->pools[kind];
        if (pool->n_held + need.slots[kind] > pool->count)
            return false;
        bytes += (pool->n_held + need.slots[kind]) * pool->bytes;
    }
    return bytes <= cache->executor->capacity.bytes;
}

size_t ead_cache_spare_pages(const ead_cache *cache) {
    const ead_executor *executor = cache->executor;
    const size_t page_bytes = ead_page_bytes(executor->outline);
    size_t pages = page_bytes ? (executor->capacity.bytes - count_bytes(cache).held) / page_bytes : SIZE_MAX;
    for (const ead_slot_pool *pool = cache->pools; pool < cache->pools + EAD_PAGE_KINDS; pool++)
        if (pool->count)
            pages = ead_min(pages, pool->count - pool->n_held);
    return pages;
}

/* Evicts the cheapest slot of this kind. A paged slot takes its whole page with it. */
static void evict(ead_cache *cache, ead_state_kind kind) {
    const ead_slot *slot = ead_slots_cheapest(&cache->pools[kind]);
    assert(slot);
    const uint32_t id = (uint32_t)(slot - cache->pools[kind].slots);
    if (kind == EAD_PAGED)
        discard(cache, id);
    else if (kind == EAD_WINDOWED)
        detach(cache, slot->page, kind);
    else
        ead_state_discard(cache, id);
}

static bool is_cheaper(const ead_slot *a, const ead_slot *b) {
    return a->kept != b->kept ? b->kept : a->released_at < b->released_at;
}

static ead_state_kind cheapest_kind(const ead_cache *cache) {
    ead_state_kind best = EAD_PAGED;
    const ead_slot *cheapest = NULL;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        const ead_slot *slot = ead_slots_cheapest(&cache->pools[kind]);
        if (slot && (!cheapest || is_cheaper(slot, cheapest))) {
            cheapest = slot;
            best = kind;
        }
    }
    return best;
}

/* Gives the memory of one free slot back to the system. False if none has any. */
static bool give_back_memory(ead_cache *cache) {
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        ead_slot_pool *pool = &cache->pools[kind];
        if (pool->n_warm && pool->bytes) {
            cache->executor->discard_slot(cache->executor, kind, ead_slots_cool(pool));
            return true;
        }
    }
    return false;
}

/* There must be room for it. */
uint32_t ead_cache_take_slot(ead_cache *cache, ead_state_kind kind) {
    ead_slot_pool *pool = &cache->pools[kind];
    while (pool->n_warm == 0) {
        const byte_counts bytes = count_bytes(cache);
        const bool hoards = bytes.cached > cache->most_cached;
        if (pool->n_free == 0)
            evict(cache, kind);
        else if (!hoards && bytes.resident + pool->bytes <= cache->executor->capacity.bytes)
            break;
        else if (hoards || !give_back_memory(cache))
            evict(cache, cheapest_kind(cache));
    }
    return ead_slots_take(pool);
}

/* Holds a new page that has only its paged slot. */
static uint32_t take_bare_page(ead_cache *cache, const ead_partition *partition) {
    const uint32_t id = ead_cache_take_slot(cache, EAD_PAGED);
    ead_page *page = &cache->pages[id];
    *page = (ead_page){.parent = EAD_NO_PAGE,
                       .first_child = EAD_NO_PAGE,
                       .first_state = EAD_NO_SLOT,
                       .partition = *partition};
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        page->slots[kind] = EAD_NO_SLOT;
    attach(cache, id, EAD_PAGED, id);
    slot_of(cache, id, EAD_PAGED)->kept = true;
    return id;
}

static uint32_t take_page(ead_cache *cache, const ead_partition *partition) {
    const uint32_t id = take_bare_page(cache, partition);
    if (has_window(cache))
        attach(cache, id, EAD_WINDOWED, ead_cache_take_slot(cache, EAD_WINDOWED));
    return id;
}

/* ---- Matches, and what they need ---- */

/* Counts what others hold of a match whose last full page is `last`. */
static void count_held(const ead_cache *cache, ead_match *match, uint32_t last) {
    const size_t first_windowed = window_start(cache, match->length);
    size_t index = match->length / EAD_PAGE;
    for (uint32_t id = last; index-- > 0; id = cache->pages[id].parent) {
        match->held[EAD_PAGED] += is_held(cache, id, EAD_PAGED);
        match->held[EAD_WINDOWED] += index >= first_windowed && is_held(cache, id, EAD_WINDOWED);
    }
}

ead_match ead_cache_match(const ead_cache *cache, const ead_partition *partition, const int32_t *tokens,
                          size_t limit) {
    ead_match match = {0};
    uint32_t parent = cache->root, last = cache->root;
    size_t unbroken = 0; /* the page from which on all so far have their windowed slots */
    for (size_t index = 0; match.common == index * EAD_PAGE; index++) {
        const child next = best_child(cache, parent, partition, tokens + match.common, limit - match.common);
        if (next.common == 0)
            break;
        const ead_tree_place end = {
            .parent = parent, .partition = partition, .tokens = tokens + match.common, .count = next.common};
        const size_t resumable = ead_cache_recurs(cache) ? ead_last_state(cache, end) : next.common;
        match.common += next.common;
        if (lacks_window(cache, next.id)) {
            unbroken = index + 1;
        } else if (resumable && window_start(cache, index * EAD_PAGE + resumable) >= unbroken) {
            const bool is_part = resumable < EAD_PAGE;
            match.length = index * EAD_PAGE + resumable;
            match.pins_slot = is_part && has_window(cache) && is_held(cache, next.id, EAD_PAGED) &&
                              !is_held(cache, next.id, EAD_WINDOWED);
            last = is_part ? parent : next.id;
        }
        parent = next.id;
    }
    count_held(cache, &match, last);
    return match;
}

ead_need ead_cache_need_to_start(const ead_cache *cache, ead_match match, size_t goal, size_t rows) {
    const size_t n_pages = ead_div_up(goal, EAD_PAGE);
    const size_t unshared = n_pages - window_start(cache, match.length) - match.held[EAD_WINDOWED];
    const size_t windowed = ead_min(unshared, ead_window_pages(cache->executor->outline, rows));
    return (ead_need){{[EAD_PAGED] = n_pages - match.held[EAD_PAGED],
                       [EAD_WINDOWED] = windowed + match.pins_slot,
                       [EAD_RECURRENT] = ead_cache_recurs(cache)}};
}

static bool lacks_state(const ead_cache *cache, const ead_page_table *table) {
    return ead_cache_recurs(cache) && !table->state.is_held;
}

ead_need ead_cache_need_to_go_on(const ead_cache *cache, const ead_page_table *table, size_t goal,
                                 size_t rows) {
    const size_t all = ead_div_up(goal, EAD_PAGE), pages = all - ead_min(all, table->n_pages);
    const size_t window = ead_window_pages(cache->executor->outline, rows);
    const size_t windowed = ead_min(pages, window - ead_min(window, table->n_windowed));
    return (ead_need){
        {[EAD_PAGED] = pages, [EAD_WINDOWED] = windowed, [EAD_RECURRENT] = lacks_state(cache, table)}};
}

/* The first page whose slot of this kind the table holds. */
static size_t first_held(const ead_page_table *table, ead_state_kind kind) {
    return kind == EAD_WINDOWED ? table->n_pages - table->n_windowed : 0;
}

void ead_cache_suspend_hold(ead_cache *cache, const ead_page_table *table) {
    cache->pools[EAD_RECURRENT].n_held -= table->state.is_held;
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        for (size_t i = first_held(table, kind); i < table->n_pages; i++)
            if (--slot_of(cache, table->pages[i], kind)->holders == 0)
                cache->pools[kind].n_held--;
}

void ead_cache_restore_hold(ead_cache *cache, const ead_page_table *table) {
    cache->pools[EAD_RECURRENT].n_held += table->state.is_held;
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        for (size_t i = first_held(table, kind); i < table->n_pages; i++)
            if (slot_of(cache, table->pages[i], kind)->holders++ == 0)
                cache->pools[kind].n_held++;
}

/* ---- A table's window ---- */

/* Lets go of the windowed slot of the table's page. */
static void pass(ead_cache *cache, const ead_page_table *table, size_t index) {
    slot_of(cache, table->pages[index], EAD_WINDOWED)->kept |= table->keeps[index];
    release(cache, table->pages[index], EAD_WINDOWED);
}

/* For a page that the window has passed: if its slot is still there and is to be kept, it counts as just
 * used. */
static void renew(ead_cache *cache, const ead_page_table *table, size_t index) {
    if (!table->keeps[index] || !slot_of(cache, table->pages[index], EAD_WINDOWED))
        return;
    hold(cache, table->pages[index], EAD_WINDOWED);
    pass(cache, table, index);
}

void ead_cache_keep_window(ead_cache *cache, ead_page_table *table, size_t position) {
    if (!has_window(cache))
        return;
    const size_t first = window_start(cache, position - ead_min(position, EAD_PAGE));
    for (size_t i = ead_div_up(position, EAD_PAGE); i-- > first;) {
        table->keeps[i] = true;
        if (i < first_held(table, EAD_WINDOWED))
            renew(cache, table, i);
    }
}

void ead_cache_keep(ead_cache *cache, ead_page_table *table, size_t position) {
    if (ead_cache_recurs(cache) && position > table->length)
        ead_table_mark(table, position);
    ead_cache_keep_window(cache, table, position);
}

bool ead_cache_widen(ead_cache *cache, ead_page_table *table, const void *bytes) {
    const size_t index = first_held(table, EAD_WINDOWED) - 1;
    const uint32_t id = table->pages[index];
    if (slot_of(cache, id, EAD_WINDOWED)) {
        hold(cache, id, EAD_WINDOWED);
    } else if (bytes && ead_cache_has_room(cache, (ead_need){{[EAD_WINDOWED] = 1}})) {
        const uint32_t slot = ead_cache_take_slot(cache, EAD_WINDOWED);
        attach(cache, id, EAD_WINDOWED, slot);
        cache->executor->write_slot(cache->executor, EAD_WINDOWED, slot, bytes);
    } else {
        return false;
    }
    table->windowed[index] = cache->pages[id].slots[EAD_WINDOWED];
    table->n_windowed++;
    return true;
}

/* ---- A table's pages ---- */

static uint32_t page_before(const ead_cache *cache, const ead_page_table *table, size_t index) {
    return index ? table->pages[index - 1] : cache->root;
}

/* The caller has taken hold of all the page's slots. */
static void append(const ead_cache *cache, ead_page_table *table, uint32_t id) {
    table->pages[table->n_pages] = id;
    table->windowed[table->n_pages] = cache->pages[id].slots[EAD_WINDOWED];
    table->n_pages++;
    table->n_windowed += slot_of(cache, id, EAD_WINDOWED) != NULL;
}

static child next_child(const ead_cache *cache, const ead_page_table *table, const int32_t *tokens,
                        size_t limit) {
    assert(table->length == table->n_pages * EAD_PAGE && table->length <= limit);
    return best_child(cache, page_before(cache, table, table->n_pages), &table->partition,
                      tokens + table->length, limit - table->length);
}

void ead_cache_share(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit) {
    assert(table->n_windowed == 0);
    for (;;) {
        const child next = next_child(cache, table, tokens, limit);
        if (next.common < EAD_PAGE)
            return;
        hold(cache, next.id, EAD_PAGED);
        table->pages[table->n_pages++] = next.id;
        table->length += EAD_PAGE;
    }
}

bool ead_cache_insert(ead_cache *cache, ead_page_table *table, const int32_t *tokens, const void *bytes) {
    assert(table->n_windowed == 0);
    if (!ead_cache_has_room(cache, (ead_need){{[EAD_PAGED] = 1}}))
        return false;
    const uint32_t id = take_bare_page(cache, &table->partition);
    if (cache->pools[EAD_PAGED].bytes)
        cache->executor->write_slot(cache->executor, EAD_PAGED, id, bytes);
    append(cache, table, id);
    ead_cache_commit(cache, table, tokens, table->length + EAD_PAGE);
    return true;
}

static uint32_t copy_page(ead_cache *cache, uint32_t source) {
    const uint32_t id = take_page(cache, &cache->pages[source].partition);
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        if (cache->pools[kind].bytes)
            cache->executor->copy_slot(cache->executor, kind, cache->pages[id].slots[kind],
                                       cache->pages[source].slots[kind]);
    return id;
}

/* Takes a page's tokens out of the tree, with all that follows them. Its slots keep what they hold. */
static void empty_page(ead_cache *cache, uint32_t id) {
    discard_below(cache, id);
    ead_states_discard(cache, id, NULL);
    leave_index(cache, id);
    cache->pages[id].n_tokens = 0;
    cache->pages[id].on_disk = 0;
    cache->pages[id].ticket = 0;
}

/* Holds a page for the caller alone that starts as the part does. Returns EAD_NO_PAGE if there is no room. */
static uint32_t take_part(ead_cache *cache, child part) {
    const bool is_unused = !is_held(cache, part.id, EAD_PAGED);
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        hold(cache, part.id, kind);
    if (is_unused && cache->pages[part.id].n_tokens == part.common)
        return part.id; /* nothing is lost by writing on after it */
    const bool has_room = ead_cache_spare_pages(cache) > 0;
    if (is_unused && !has_room) {
        empty_page(cache, part.id);
        return part.id;
    }
    const uint32_t id = has_room ? copy_page(cache, part.id) : EAD_NO_PAGE;
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++)
        release(cache, part.id, kind);
    return id;
}

/* False if it finds no room. */
static bool take_last_part(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t length) {
    const uint32_t id = take_part(cache, next_child(cache, table, tokens, length));
    if (id == EAD_NO_PAGE)
        return false;
    append(cache, table, id);
    ead_cache_commit(cache, table, tokens, length);
    return true;
}

/* Fills an empty table up to the length of its match. False if the last part of a page finds no room. */
static bool take_match(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t length) {
    ead_cache_share(cache, table, tokens, length);
    while (has_window(cache) && first_held(table, EAD_WINDOWED) > window_start(cache, length))
        ead_cache_widen(cache, table, NULL);
    if (!ead_cache_recurs(cache) || length == 0)
        return table->length == length || take_last_part(cache, table, tokens, length);

    const uint32_t saved = ead_state_at(cache, ead_place_in_table(cache, table, tokens, length));
    ead_slots_hold(&cache->pools[EAD_RECURRENT], saved);
    const bool is_whole = table->length == length || take_last_part(cache, table, tokens, length);
    if (is_whole)
        ead_recurrent_start(cache, table, saved);
    else
        ead_slots_release(&cache->pools[EAD_RECURRENT], saved, cache->clock++);
    return is_whole;
}

void ead_cache_reuse(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t limit) {
    assert(table->n_pages == 0);
    const ead_match match = ead_cache_match(cache, &table->partition, tokens, limit);
    for (size_t length = match.length; !take_match(cache, table, tokens, length);) {
        const size_t whole = table->length;
        ead_cache_release(cache, table);
        length = ead_cache_match(cache, &table->partition, tokens, whole).length;
    }
    ead_cache_keep(cache, table, match.common); /* where two sequences part, a third is likely to */
}

bool ead_cache_grow(ead_cache *cache, ead_page_table *table, size_t positions) {
    const size_t wanted = ead_div_up(positions, EAD_PAGE), more = wanted - ead_min(wanted, table->n_pages);
    const ead_need need = {{
        [EAD_PAGED] = more,
        [EAD_WINDOWED] = has_window(cache) ? more : 0,
        [EAD_RECURRENT] = lacks_state(cache, table),
    }};
    if (!ead_cache_has_room(cache, need))
        return false;
    ead_recurrent_start(cache, table, EAD_NO_SLOT);
    while (table->n_pages < wanted)
        append(cache, table, take_page(cache, &table->partition));
    return true;
}

/* Two sequences that computed the same page computed the same bits, so one copy serves both. The twin takes
 * over any slot that it has lost. */
static void merge_with_twin(ead_cache *cache, ead_page_table *table, size_t index, uint32_t twin) {
    ead_page *own = &cache->pages[table->pages[index]];
    for (ead_state_kind kind = 0; kind < EAD_PAGE_KINDS; kind++) {
        if (own->slots[kind] == EAD_NO_SLOT)
            continue;
        if (cache->pages[twin].slots[kind] != EAD_NO_SLOT) {
            hold(cache, twin, kind);
        } else {
            attach(cache, twin, kind, own->slots[kind]);
            own->slots[kind] = EAD_NO_SLOT;
        }
    }
    discard(cache, table->pages[index]);
    table->pages[index] = twin;
    table->windowed[index] = cache->pages[twin].slots[EAD_WINDOWED];
}

void ead_cache_commit(ead_cache *cache, ead_page_table *table, const int32_t *tokens, size_t length) {
    assert(length >= table->length && length <= table->n_pages * EAD_PAGE);
    while (table->length < length) {
        const size_t index = table->length / EAD_PAGE, offset = table->length % EAD_PAGE;
        const size_t count = ead_min(EAD_PAGE - offset, length - table->length);
        const uint32_t id = table->pages[index];
        ead_page *page = &cache->pages[id];
        if (page->parent == EAD_NO_PAGE)
            join_tree(cache, id, page_before(cache, table, index));
        memcpy(page->tokens + offset, tokens + table->length, count * sizeof *tokens);
        const uint32_t indexed = page->n_tokens; /* past `offset` if a cached page is being continued */
        page->n_tokens = (uint32_t)(offset + count);
        join_index(cache, id, indexed);
        table->length += count;
        const uint32_t twin = page->n_tokens == EAD_PAGE ? find_twin(cache, id) : EAD_NO_PAGE;
        if (twin != EAD_NO_PAGE)
            merge_with_twin(cache, table, index, twin);
    }
    for (; first_held(table, EAD_WINDOWED) < window_start(cache, length); table->n_windowed--)
        pass(cache, table, first_held(table, EAD_WINDOWED));
    ead_recurrent_commit(cache, table);
}

/* True if a page that is not full holds nothing that a match could not find elsewhere. */
static bool is_redundant(const ead_cache *cache, uint32_t id) {
    const size_t n_tokens = cache->pages[id].n_tokens;
    if (n_tokens == 0 || n_tokens == EAD_PAGE)
        return n_tokens == 0;
    const uint32_t twin = find_twin(cache, id);
    return twin != EAD_NO_PAGE && !lacks_window(cache, twin);
}

/* A page is released before its windowed slot, so that a kept slot lasts as long as its page. */
static void drop_last_page(ead_cache *cache, ead_page_table *table) {
    const size_t index = --table->n_pages;
    const uint32_t id = table->pages[index];
    const bool is_in_window = table->n_windowed > 0;
    table->n_windowed -= is_in_window;
    if (is_redundant(cache, id)) {
        discard(cache, id);
        return;
    }
    release(cache, id, EAD_PAGED);
    if (is_in_window)
        pass(cache, table, index);
    else
        renew(cache, table, index);
}

void ead_cache_trim(ead_cache *cache, ead_page_table *table) {
    while (table->n_pages > ead_div_up(table->length, EAD_PAGE))
        drop_last_page(cache, table);
}

void ead_cache_cut(ead_cache *cache, ead_page_table *table, size_t n_pages) {
    assert(n_pages * EAD_PAGE <= table->length);
    table->length = n_pages * EAD_PAGE;
    ead_cache_trim(cache, table);
}

void ead_cache_release(ead_cache *cache, ead_page_table *table) {
    ead_recurrent_release(cache, table);
    ead_cache_keep(cache, table, table->length);
    ead_cache_cut(cache, table, 0);
}

static void forget_partition(ead_cache *cache, const ead_partition *partition, int32_t first_token) {
    ead_states_discard(cache, cache->root, partition);
    for (;;) {
        const child first = best_child(cache, cache->root, partition, &first_token, 1);
        if (first.common == 0)
            return;
        assert(!is_held(cache, first.id, EAD_PAGED));
        discard_below(cache, first.id);
        discard(cache, first.id);
    }
}

void ead_cache_forget(ead_cache *cache, const ead_partition *partition, int32_t first_token) {
    ead_partition other = *partition;
    other.long_context = !other.long_context;
    forget_partition(cache, partition, first_token);
    forget_partition(cache, &other, first_token);
}

void ead_cache_clear(ead_cache *cache) {
    assert(cache->pools[EAD_PAGED].n_held == 0);
    discard_below(cache, cache->root);
    ead_states_discard(cache, cache->root, NULL);
}
