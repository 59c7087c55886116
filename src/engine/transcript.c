#include "engine/transcript.h"

#include <stdlib.h>

#include "base/utf8.h"

enum { REPLACEMENT_SIZE = sizeof EAD_UTF8_REPLACEMENT - 1, CLOSING_ROOM = REPLACEMENT_SIZE + 1 };

static bool make_room(ead_transcript *t, size_t more) {
    return ead_growing_text_reserve(&t->all, more + CLOSING_ROOM);
}

bool ead_transcript_init(ead_transcript *t, size_t capacity) {
    *t = (ead_transcript){0};
    return make_room(t, capacity);
}

static void put(ead_transcript *t, const char *bytes, size_t size) {
    memcpy(t->all.data + t->all.size, bytes, size);
    t->all.size += size;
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
static bool cut_at_stop(ead_transcript *t, const ead_settings *settings, size_t end) {
    size_t first = SIZE_MAX, shortest = 0;
    for (size_t i = 0; i < settings->n_stop; i++) {
        const size_t size = strlen(settings->stop[i]);
        const char *found = memmem(t->all.data + t->released, end - t->released, settings->stop[i], size);
        const size_t at = found ? (size_t)(found - t->all.data) : SIZE_MAX;
        if (at < first || (at == first && size < shortest)) {
            first = at;
            shortest = size;
            t->stop = settings->stop[i];
        }
    }
    if (first == SIZE_MAX)
        return false;
    t->released = t->all.size = first + (settings->include_stop ? shortest : 0);
    t->n_partial = 0;
    return true;
}

/* The held text holds no whole stop string, so a NUL in it cannot match the end of one. */
static bool may_begin_stop(const ead_transcript *t, const ead_settings *settings, size_t end) {
    for (size_t i = 0; i < settings->n_stop; i++)
        if (strncmp(settings->stop[i], t->all.data + t->released, end - t->released) == 0)
            return true;
    return false;
}

/* A token costs one pass over each stop string and the held text, and each byte is released once. */
bool ead_transcript_find_stop(ead_transcript *t, const ead_settings *settings, size_t end) {
    if (t->released < end && cut_at_stop(t, settings, end))
        return true;
    while (t->released < end && !may_begin_stop(t, settings, end))
        t->released++;
    return false;
}

bool ead_transcript_add(ead_transcript *t, ead_str bytes) {
    if (!make_room(t, REPLACEMENT_SIZE * (t->n_partial + bytes.size)))
        return false;
    for (size_t i = 0; i < bytes.size; i++)
        put_byte(t, bytes.data[i]);
    return true;
}

void ead_transcript_close(ead_transcript *t) {
    if (t->n_partial)
        put(t, EAD_UTF8_REPLACEMENT, REPLACEMENT_SIZE);
    t->n_partial = 0;
    t->all.data[t->released = t->all.size] = '\0';
}
