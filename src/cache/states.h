/* Saved recurrent states, and how to find them. A state that has taken in n positions hangs on the page
 * before the one with position n - 1, or on the root, and is known by the tokens from there on. So it serves
 * any page that starts with those tokens, and goes when the page that it hangs on does. */
#ifndef EAD_CACHE_STATES_H
#define EAD_CACHE_STATES_H

#include "cache/cache.h"

typedef struct ead_saved_state {
    uint64_t hash;
    uint32_t next_in_bucket;
    uint32_t next, previous; /* among those that hang on one page */
    uint32_t n_tokens;       /* from 1 to EAD_PAGE; 0 for a slot that holds no saved state */
    ead_partition partition;
    int32_t tokens[EAD_PAGE];
} ead_saved_state;

/* A place in the tree. */
typedef struct {
    uint32_t parent;
    const ead_partition *partition;
    const int32_t *tokens;
    size_t count;
} ead_tree_place;

/* False when memory runs out. Free them either way. */
bool ead_states_init(ead_cache *cache);
void ead_states_free(ead_cache *cache);

/* The slot of the state at this place, or EAD_NO_SLOT. */
uint32_t ead_state_at(const ead_cache *cache, ead_tree_place place);

/* The tokens of the last state on the way to this place from its parent, or 0. */
size_t ead_last_state(const ead_cache *cache, ead_tree_place place);

/* Saves a slot that the caller holds, and releases it. If the place has a state already, that one is renewed.
 */
void ead_state_save(ead_cache *cache, uint32_t slot, ead_tree_place place);

/* Takes a state out of the tree. Its slot stays held or cached, for the caller to use or free. */
void ead_state_unlink(ead_cache *cache, uint32_t slot);

/* Also frees its slot. */
void ead_state_discard(ead_cache *cache, uint32_t slot);

/* Frees the states that hang on a page: all, or those of one partition. */
void ead_states_discard(ead_cache *cache, uint32_t page, const ead_partition *only);

#endif
