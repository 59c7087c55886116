/* What cache.c asks of recurrent.c: a table's own recurrent state. Each call does nothing for a model without
 * any.
 *
 * The state stands at the table's length or up to a draft's length before it, with the rows between pending
 * in its place. While a run is out it stands ahead, and if that run is never committed, the state is dropped.
 */
#ifndef EAD_CACHE_RECURRENT_H
#define EAD_CACHE_RECURRENT_H

#include "cache/states.h"

/* From cache.c: holds a slot, for which there must be room. */
uint32_t ead_cache_take_slot(ead_cache *cache, ead_state_kind kind);

/* Where the state after this many of the table's positions hangs. The table has the pages before the last,
 * and with NULL for `tokens` that one too. */
ead_tree_place ead_place_in_table(const ead_cache *cache, const ead_page_table *table, const int32_t *tokens,
                                  size_t length);

/* Gives the table a state of its own: an empty one, or else the saved one, which the caller holds. Without
 * room for a copy, it takes the saved one out of the tree. */
void ead_recurrent_start(ead_cache *cache, ead_page_table *table, uint32_t saved);

/* Saves the copies that the last run made, as far as the table has committed them. */
void ead_recurrent_commit(ead_cache *cache, ead_page_table *table);

/* Saves the table's state, if that is worth a slot, and lets go of it. */
void ead_recurrent_release(ead_cache *cache, ead_page_table *table);

#endif
