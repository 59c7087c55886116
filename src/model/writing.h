/* What the files of the builder share. */
#ifndef EAD_MODEL_WRITING_H
#define EAD_MODEL_WRITING_H

#include "model/bind.h"

#define EAD_NO_ROWS ((ead_rows){.width = 1}) /* what a call gives after a fault */

static inline bool ead_is_sound(const ead_builder *b) {
    return b->config->status == EAD_OK;
}

/* Zeroed memory of the program's. This and the next two give NULL after a fault. */
void *ead_new_block(ead_builder *b, size_t size);
const ead_norm *ead_new_norm(ead_builder *b, const char *name, size_t width, ead_norm_style style);

/* Also NULL without a name, which has its end. */
const ead_vector *ead_new_vector(ead_builder *b, const char *name, size_t n_rows, size_t length);

ead_rows ead_write_op(ead_builder *b, ead_op op, size_t width);
void ead_check_positive(ead_builder *b, const char *what, float value);

#endif
