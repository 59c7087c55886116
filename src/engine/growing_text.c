#include "engine/growing_text.h"

#include <stdlib.h>

struct ead_text_block {
    ead_text_block *smaller;
    char text[];
};

bool ead_growing_text_reserve(ead_growing_text *t, size_t more) {
    if (t->size + more <= t->capacity)
        return true;
    const size_t capacity = ead_max(2 * t->capacity, t->size + more);
    ead_text_block *block = malloc(sizeof *block + capacity);
    if (!block)
        return false;
    if (t->size)
        memcpy(block->text, t->data, t->size);
    block->smaller = t->block;
    t->block = block;
    t->data = block->text;
    t->capacity = capacity;
    return true;
}

bool ead_growing_text_add(ead_growing_text *t, ead_str bytes) {
    if (!ead_growing_text_reserve(t, bytes.size))
        return false;
    if (bytes.size)
        memcpy(t->data + t->size, bytes.data, bytes.size);
    t->size += bytes.size;
    return true;
}

void ead_growing_text_free(ead_growing_text *t) {
    for (ead_text_block *block = t->block, *smaller; block; block = smaller) {
        smaller = block->smaller;
        free(block);
    }
}
