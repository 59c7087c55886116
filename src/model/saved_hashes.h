/* The hashes of experts that stay on disk, saved so that a second start need not read them.
 *
 * They lie under $XDG_CACHE_HOME/eadem, in one file for each model: a 64-bit word for each matrix, and then
 * a checksum. The checksum also covers where each matrix lies, and each model file's inode, size and times.
 * They only save time, so a file that cannot be read or written is passed over. */
#ifndef EAD_MODEL_SAVED_HASHES_H
#define EAD_MODEL_SAVED_HASHES_H

#include "model/weights.h"

/* True if it has given each of this rank's routed experts its hash. */
bool ead_hashes_restore(const ead_checkpoint *checkpoint, ead_binding_list *bindings);

void ead_hashes_save(const ead_checkpoint *checkpoint, const ead_binding_list *bindings);

/* Gives the path of that file, or "" if there is no place for it. */
void ead_hashes_path(const ead_checkpoint *checkpoint, const ead_binding_list *bindings,
                     char out[EAD_PATH_MAX]);

#endif
