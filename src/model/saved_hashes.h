/* The hashes of experts that stay on disk, saved so that a second start need not read them.
 *
 * They lie under $XDG_CACHE_HOME/eadem, in one file for each model: a 64-bit word for each matrix, and then
 * a checksum. The checksum also covers where each matrix lies, and each model file's inode, size and times.
 * They only save time, so a file that cannot be read or written is passed over. */
#ifndef EAD_MODEL_SAVED_HASHES_H
#define EAD_MODEL_SAVED_HASHES_H

#include "model/weights.h"

typedef struct {
    char folder[EAD_PATH_MAX];
    char path[EAD_PATH_MAX]; /* empty if there is no place for the file */
    uint64_t seed;           /* of the checksum */
    size_t size;             /* of the hashes */
} ead_saved_hashes;

ead_saved_hashes ead_hashes_locate(const ead_checkpoint *checkpoint, const ead_binding_list *bindings);

/* True if it has given each of this rank's routed experts its hash. */
bool ead_hashes_restore(const ead_saved_hashes *saved, ead_binding_list *bindings);

void ead_hashes_save(ead_saved_hashes *saved, const ead_binding_list *bindings);

void ead_hashes_forget(const ead_saved_hashes *saved);

#endif
