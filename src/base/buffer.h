/* Arrays that grow. A zeroed one is empty. */
#ifndef EAD_BASE_BUFFER_H
#define EAD_BASE_BUFFER_H

#include "base/base.h"

/* Makes room for `count` items in a malloc'ed array, given the address of its pointer. The capacity
 * at least doubles. Returns false, and changes nothing, when memory runs out. */
bool ead_reserve(void *array_address, size_t *capacity, size_t count, size_t item_size);

#define EAD_RESERVE(array, capacity, count) ead_reserve(&(array), &(capacity), count, sizeof *(array))

/* Bytes, followed by a NUL once anything was added. After a failed allocation `failed` is set and
 * later additions do nothing, so a writer checks once, at the end. */
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} ead_buffer;

void ead_buffer_add(ead_buffer *buffer, const void *bytes, size_t size);
void ead_buffer_add_text(ead_buffer *buffer, const char *text);
void ead_buffer_add_byte(ead_buffer *buffer, char byte);
void ead_buffer_printf(ead_buffer *buffer, const char *fmt, ...) EAD_PRINTF(2, 3);
void ead_buffer_free(ead_buffer *buffer);

static inline ead_str ead_buffer_view(const ead_buffer *buffer) {
    return (ead_str){buffer->data ? buffer->data : "", buffer->size};
}

/* Token ids. The owner frees `data`. */
typedef struct {
    int32_t *data;
    size_t count, capacity;
} ead_id_list;

static inline bool ead_id_list_push(ead_id_list *list, int32_t id) {
    if (list->count == list->capacity && !EAD_RESERVE(list->data, list->capacity, list->count + 1))
        return false;
    list->data[list->count++] = id;
    return true;
}

#endif
