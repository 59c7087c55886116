#include "engine/transcript.h"

#include <stdlib.h>

#include "base/utf8.h"

enum { REPLACEMENT_SIZE = sizeof EAD_UTF8_REPLACEMENT - 1, CLOSING_ROOM = REPLACEMENT_SIZE + 1 };

struct ead_text_block {
    ead_text_block *smaller;
    char text[];
};

static bool make_room(ead_transcript *t, size_t more) {
    if (t->size + more + CLOSING_ROOM <= t->capacity)
        return true;
    const size_t capacity = ead_max(2 * t->capacity, t->size + more + CLOSING_ROOM);
    ead_text_block *block = malloc(sizeof *block + capacity);
    if (!block)
        return false;
    if (t->size)
        memcpy(block->text, t->text, t->size);
    block->smaller = t->block;
    t->block = block;
    t->text = block->text;
    t->capacity = capacity;
    return true;
}

bool ead_transcript_init(ead_transcript *t, size_t capacity) {
    *t = (ead_transcript){0};
    return make_room(t, capacity);
}

static void put(ead_transcript *t, const char *bytes, size_t size) {
    memcpy(t->text + t->size, bytes, size);
    t->size += size;
}

static void put_byte(ead_transcript *t, char byte) {
    t->partial[t->n_partial++] = byte;
    while (t->n_partial) {
        uint32_t code;
        const int length = ead_utf8_decode(t->partial, t->n_partial, &code);
        if (length == 0)
            return;
        const size_t taken = (size_t)abs(length);
        put(t, length > 0 ? t->partial : EAD_UTF8_REPLACEMENT, length > 0 ? taken : REPLACEMENT_SIZE);
        memmove(t->partial, t->partial + taken, t->n_partial -= taken);
    }
}

/* The first to begin wins, and of those the shortest. None begins before `released`. */
static bool cut_at_stop(ead_transcript *t, const ead_settings *settings) {
    size_t first = SIZE_MAX, shortest = 0;
    for (size_t i = 0; i < settings->n_stop; i++) {
        const size_t size = strlen(settings->stop[i]);
        const char *found = memmem(t->text + t->released, t->size - t->released, settings->stop[i], size);
        const size_t at = found ? (size_t)(found - t->text) : SIZE_MAX;
        if (at < first || (at == first && size < shortest)) {
            first = at;
            shortest = size;
        }
    }
    if (first == SIZE_MAX)
        return false;
    t->released = t->size = first + (settings->include_stop ? shortest : 0);
    t->n_partial = 0;
    return true;
}

/* The held text holds no whole stop string, so a NUL in it cannot match the end of one. */
static bool may_begin_stop(const ead_transcript *t, const ead_settings *settings) {
    for (size_t i = 0; i < settings->n_stop; i++)
        if (strncmp(settings->stop[i], t->text + t->released, t->size - t->released) == 0)
            return true;
    return false;
}

/* A token costs one pass over each stop string and the held text, and each byte is released once. */
static void find_stop(ead_transcript *t, const ead_settings *settings) {
    t->stopped |= cut_at_stop(t, settings);
    while (t->released < t->size && !may_begin_stop(t, settings))
        t->released++;
}

bool ead_transcript_add(ead_transcript *t, ead_str bytes, const ead_settings *settings) {
    if (!make_room(t, REPLACEMENT_SIZE * (t->n_partial + bytes.size)))
        return false;
    for (size_t i = 0; i < bytes.size; i++)
        put_byte(t, bytes.data[i]);
    find_stop(t, settings);
    return true;
}

void ead_transcript_close(ead_transcript *t) {
    if (t->n_partial)
        put(t, EAD_UTF8_REPLACEMENT, REPLACEMENT_SIZE);
    t->n_partial = 0;
    t->text[t->released = t->size] = '\0';
}

void ead_transcript_free(ead_transcript *t) {
    for (ead_text_block *block = t->block, *smaller; block; block = smaller) {
        smaller = block->smaller;
        free(block);
    }
}
