#include "cache/states.h"

#include <stdlib.h>

#include "base/mix.h"

bool ead_states_init(ead_cache *cache) {
    const size_t count = cache->pools[EAD_RECURRENT].count, n_places = cache->executor->capacity.places;
    cache->states = calloc(count + 1, sizeof *cache->states);
    cache->state_buckets = malloc((count + 1) * sizeof *cache->state_buckets);
    cache->free_places = malloc((n_places + 1) * sizeof *cache->free_places);
    if (!cache->states || !cache->state_buckets || !cache->free_places)
        return false;
    for (size_t i = 0; i <= count; i++)
        cache->state_buckets[i] = EAD_NO_SLOT;
    for (size_t place = n_places; place-- > 0;)
        cache->free_places[cache->n_free_places++] = (uint32_t)place;
    return true;
}

void ead_states_free(ead_cache *cache) {
    free(cache->states);
    free(cache->state_buckets);
    free(cache->free_places);
}

static uint32_t *bucket_of(const ead_cache *cache, uint64_t hash) {
    return &cache->state_buckets[hash % (cache->pools[EAD_RECURRENT].count + 1)];
}

static uint64_t hash_of(const ead_cache *cache, ead_tree_place place) {
    uint64_t hash = ead_hash_of_parent(cache, place.parent, place.partition);
    for (size_t i = 0; i < place.count; i++)
        hash = ead_roll(hash, (uint32_t)place.tokens[i]);
    return hash;
}

static uint32_t find(const ead_cache *cache, ead_tree_place place, uint64_t hash) {
    uint32_t slot = *bucket_of(cache, hash);
    for (; slot != EAD_NO_SLOT; slot = cache->states[slot].next_in_bucket) {
        const ead_saved_state *state = &cache->states[slot];
        if (state->hash == hash && state->n_tokens == place.count &&
            cache->pools[EAD_RECURRENT].slots[slot].page == place.parent &&
            ead_partition_equal(&state->partition, place.partition) &&
            ead_common_prefix(state->tokens, place.tokens, place.count) == place.count)
            break;
    }
    return slot;
}

uint32_t ead_state_at(const ead_cache *cache, ead_tree_place place) {
    return find(cache, place, hash_of(cache, place));
}

size_t ead_last_state(const ead_cache *cache, ead_tree_place place) {
    const size_t most = cache->pages[place.parent].first_state == EAD_NO_SLOT ? 0 : place.count;
    uint64_t hash = ead_hash_of_parent(cache, place.parent, place.partition);
    size_t last = 0;
    for (place.count = 1; place.count <= most; place.count++) {
        hash = ead_roll(hash, (uint32_t)place.tokens[place.count - 1]);
        if (find(cache, place, hash) != EAD_NO_SLOT)
            last = place.count;
    }
    return last;
}

static void join(ead_cache *cache, uint32_t slot, ead_tree_place place, uint64_t hash) {
    uint32_t *bucket = bucket_of(cache, hash), *first = &cache->pages[place.parent].first_state;
    ead_saved_state *state = &cache->states[slot];
    *state = (ead_saved_state){
        .hash = hash,
        .next_in_bucket = *bucket,
        .next = *first,
        .previous = EAD_NO_SLOT,
        .n_tokens = (uint32_t)place.count,
        .partition = *place.partition,
    };
    memcpy(state->tokens, place.tokens, place.count * sizeof *place.tokens);
    if (*first != EAD_NO_SLOT)
        cache->states[*first].previous = slot;
    *first = slot;
    *bucket = slot;
    cache->pools[EAD_RECURRENT].slots[slot].page = place.parent;
    cache->pools[EAD_RECURRENT].slots[slot].kept = true;
}

void ead_state_save(ead_cache *cache, uint32_t slot, ead_tree_place place) {
    ead_slot_pool *pool = &cache->pools[EAD_RECURRENT];
    const uint64_t hash = hash_of(cache, place);
    const uint32_t twin = find(cache, place, hash);
    if (twin == EAD_NO_SLOT) {
        join(cache, slot, place, hash);
    } else {
        ead_slots_free(pool, slot);
        ead_slots_hold(pool, twin);
    }
    ead_slots_release(pool, twin == EAD_NO_SLOT ? slot : twin, cache->clock++);
}

void ead_state_unlink(ead_cache *cache, uint32_t slot) {
    ead_saved_state *state = &cache->states[slot];
    uint32_t *link = bucket_of(cache, state->hash);
    while (*link != slot)
        link = &cache->states[*link].next_in_bucket;
    *link = state->next_in_bucket;
    if (state->previous != EAD_NO_SLOT)
        cache->states[state->previous].next = state->next;
    else
        cache->pages[cache->pools[EAD_RECURRENT].slots[slot].page].first_state = state->next;
    if (state->next != EAD_NO_SLOT)
        cache->states[state->next].previous = state->previous;
    state->n_tokens = 0;
}

void ead_state_discard(ead_cache *cache, uint32_t slot) {
    ead_state_unlink(cache, slot);
    ead_slots_free(&cache->pools[EAD_RECURRENT], slot);
}

void ead_states_discard(ead_cache *cache, uint32_t page, const ead_partition *only) {
    for (uint32_t slot = cache->pages[page].first_state, next; slot != EAD_NO_SLOT; slot = next) {
        next = cache->states[slot].next;
        if (only && !ead_partition_equal(&cache->states[slot].partition, only))
            continue;
        ead_state_discard(cache, slot);
    }
}
