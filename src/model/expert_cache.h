/* Routed experts that stay on disk, because they do not all fit in memory.
 *
 * An expert has panels only while it holds a slot. A step brings in those of a layer that its rows chose, in
 * place of the experts that recent rows have chosen least. Each is checked against the hash that went into
 * the model's fingerprint, so a file that has changed gives an error and never other bits. */
#ifndef EAD_MODEL_EXPERT_CACHE_H
#define EAD_MODEL_EXPERT_CACHE_H

#include "model/saved_hashes.h"

typedef struct ead_expert_cache ead_expert_cache;

/* Keeps the checkpoint's files open. It has no memory for experts yet. Destroy it after a failure too. */
ead_status ead_expert_cache_create(const ead_checkpoint *checkpoint, const ead_binding_list *bindings,
                                   ead_expert_cache **out, ead_error *err);

/* Which also destroys it. Gives NULL for NULL. */
ead_expert_source *ead_expert_cache_source(ead_expert_cache *cache);

/* The least memory that it can work with: a step may choose all of a layer's experts. */
size_t ead_expert_cache_least(const ead_expert_cache *cache);

/* Takes its slots from `memory`, and the hashes from the bindings that it was created with. */
void ead_expert_cache_start(ead_expert_cache *cache, const ead_binding_list *bindings,
                            const ead_saved_hashes *saved, void *memory, size_t size);

#endif
