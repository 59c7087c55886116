/* Text that one thread appends to while others read. When it has to move, the old copy stays until the end,
 * so a reader's pointer never dangles. A zeroed one is empty. */
#ifndef EAD_ENGINE_GROWING_TEXT_H
#define EAD_ENGINE_GROWING_TEXT_H

#include "base/base.h"

typedef struct ead_text_block ead_text_block;

typedef struct {
    ead_text_block *block;
    char *data;
    size_t size, capacity;
} ead_growing_text;

/* Both return false when memory runs out. */
bool ead_growing_text_reserve(ead_growing_text *t, size_t more);
bool ead_growing_text_add(ead_growing_text *t, ead_str bytes);

void ead_growing_text_free(ead_growing_text *t);

#endif
