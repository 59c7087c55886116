#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool ead_reserve(void *array_address, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity)
        return true;
    if (count > SIZE_MAX / 4 / item_size)
        return false;
    size_t wanted = ead_max(ead_max(count, *capacity * 2), 8);
    void *array;
    memcpy(&array, array_address, sizeof array);
    array = realloc(array, wanted * item_size);
    if (!array)
        return false;
    memcpy(array_address, &array, sizeof array);
    *capacity = wanted;
    return true;
}

static bool make_room(ead_buffer *buffer, size_t more) {
    if (!buffer->failed)
        buffer->failed =
            more > SIZE_MAX / 2 || !EAD_RESERVE(buffer->data, buffer->capacity, buffer->size + more + 1);
    return !buffer->failed;
}

void ead_buffer_add(ead_buffer *buffer, const void *bytes, size_t size) {
    if (!make_room(buffer, size))
        return;
    if (size)
        memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void ead_buffer_add_text(ead_buffer *buffer, const char *text) {
    ead_buffer_add(buffer, text, strlen(text));
}

void ead_buffer_add_byte(ead_buffer *buffer, char byte) {
    ead_buffer_add(buffer, &byte, 1);
}

void ead_buffer_printf(ead_buffer *buffer, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    int size = vsnprintf(NULL, 0, fmt, args);
    va_end(args);
    if (!make_room(buffer, size < 0 ? SIZE_MAX : (size_t)size))
        return;
    va_start(args, fmt);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, fmt, args);
    va_end(args);
    buffer->size += (size_t)size;
}

void ead_buffer_free(ead_buffer *buffer) {
    free(buffer->data);
    *buffer = (ead_buffer){0};
}
