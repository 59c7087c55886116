#include "cache/slots.h"

#include <stdlib.h>

static uint32_t ring_head(const ead_slot_pool *pool, bool kept) {
    return pool->count + kept;
}

bool ead_slots_init(ead_slot_pool *pool, size_t count, size_t bytes) {
    *pool = (ead_slot_pool){
        .slots = calloc(count + 2, sizeof *pool->slots),
        .count = (uint32_t)count,
        .bytes = bytes,
        .free = calloc(ead_max(count, 1), sizeof *pool->free),
    };
    if (!pool->slots || !pool->free)
        return false;
    for (uint32_t head = ring_head(pool, false); head <= ring_head(pool, true); head++)
        pool->slots[head] = (ead_slot){.older = head, .newer = head};
    for (uint32_t id = pool->count; id-- > 0;)
        pool->free[pool->n_free++] = id;
    return true;
}

void ead_slots_destroy(ead_slot_pool *pool) {
    free(pool->slots);
    free(pool->free);
}

uint32_t ead_slots_take(ead_slot_pool *pool) {
    assert(pool->n_free > 0);
    const uint32_t id = pool->free[--pool->n_free];
    if (pool->n_warm)
        pool->n_warm--;
    pool->n_held++;
    pool->slots[id] = (ead_slot){.holders = 1};
    return id;
}

static void leave_ring(ead_slot_pool *pool, uint32_t id) {
    ead_slot *slots = pool->slots;
    slots[slots[id].older].newer = slots[id].newer;
    slots[slots[id].newer].older = slots[id].older;
}

void ead_slots_free(ead_slot_pool *pool, uint32_t id) {
    assert(pool->slots[id].holders <= 1);
    if (pool->slots[id].holders)
        pool->n_held--;
    else
        leave_ring(pool, id);
    pool->slots[id].holders = 0;
    pool->free[pool->n_free++] = id;
    pool->n_warm++;
}

void ead_slots_hold(ead_slot_pool *pool, uint32_t id) {
    if (pool->slots[id].holders++ > 0)
        return;
    leave_ring(pool, id);
    pool->n_held++;
}

void ead_slots_release(ead_slot_pool *pool, uint32_t id, uint64_t now) {
    ead_slot *slot = &pool->slots[id];
    if (--slot->holders > 0)
        return;
    const uint32_t head = ring_head(pool, slot->kept);
    slot->older = pool->slots[head].older;
    slot->newer = head;
    slot->released_at = now;
    pool->slots[slot->older].newer = id;
    pool->slots[head].older = id;
    pool->n_held--;
}

const ead_slot *ead_slots_cheapest(const ead_slot_pool *pool) {
    for (uint32_t head = ring_head(pool, false); head <= ring_head(pool, true); head++)
        if (pool->slots[head].newer != head)
            return &pool->slots[pool->slots[head].newer];
    return NULL;
}

uint32_t ead_slots_cool(ead_slot_pool *pool) {
    assert(pool->n_warm > 0);
    return pool->free[pool->n_free - pool->n_warm--];
}
