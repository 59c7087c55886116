/* The executor's slots of one kind. A slot is in one of three states:
 *
 *     free     It holds nothing. It is warm while it still takes memory from an earlier use.
 *     held     One sequence or more is using it.
 *     cached   No sequence is using it, and it waits in one of two rings to be evicted.
 *
 * All of the ring of ordinary slots is evicted before any of the ring of kept ones, each from its oldest. */
#ifndef EAD_CACHE_SLOTS_H
#define EAD_CACHE_SLOTS_H

#include "base/base.h"

#define EAD_NO_SLOT UINT32_MAX

typedef struct {
    uint32_t page; /* that it belongs to */
    uint32_t holders;
    uint32_t older, newer; /* in its ring */
    uint64_t released_at;
    bool kept; /* this may change only while it is held */
} ead_slot;

typedef struct {
    ead_slot *slots; /* and two more: the heads of the ordinary ring and of the kept one */
    uint32_t count;
    size_t bytes;   /* of each */
    uint32_t *free; /* a stack, with the warm ones on top */
    size_t n_free, n_warm, n_held;
} ead_slot_pool;

/* Returns false when memory runs out. Destroy it either way. */
bool ead_slots_init(ead_slot_pool *pool, size_t count, size_t bytes);
void ead_slots_destroy(ead_slot_pool *pool);

/* Holds a free slot, which is a warm one if there is any. */
uint32_t ead_slots_take(ead_slot_pool *pool);

/* The slot is cached, or the caller is its only holder. */
void ead_slots_free(ead_slot_pool *pool, uint32_t id);

void ead_slots_hold(ead_slot_pool *pool, uint32_t id);
void ead_slots_release(ead_slot_pool *pool, uint32_t id, uint64_t now);

/* The cached slot to evict first, or NULL. */
const ead_slot *ead_slots_cheapest(const ead_slot_pool *pool);

/* Returns a warm slot, which is no longer counted as one. The caller gives its memory back. */
uint32_t ead_slots_cool(ead_slot_pool *pool);

static inline size_t ead_slots_cached(const ead_slot_pool *pool) {
    return pool->count - pool->n_free - pool->n_held;
}

/* The slots that take memory. */
static inline size_t ead_slots_resident(const ead_slot_pool *pool) {
    return pool->count - pool->n_free + pool->n_warm;
}

#endif
