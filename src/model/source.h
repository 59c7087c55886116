/* Where weights came from, as a record's `stats.source` says it. A local file is known by its name alone,
 * since its path may be private. */
#ifndef EAD_MODEL_SOURCE_H
#define EAD_MODEL_SOURCE_H

#include "base/buffer.h"
#include "model/weight_set.h"

/* Adds the members that name a file or a folder, each followed by a comma: `hub` and `commit` if it lies in
 * the hub's cache, and otherwise `file`. */
void ead_source_add_place(ead_buffer *out, const char *path);

/* Sets the source of weights that are loaded and hashed. `path` is NULL if they came from memory. */
ead_status ead_source_describe(const ead_model *model, const char *path, ead_weight_set *set, ead_error *err);

#endif
