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

/* No stop string begins before `released`, so the search starts there. The first to begin wins, and of
 * those the shortest. */
static void find_stop(ead_transcript *t, const ead_settings *settings) {
    size_t open = t->size; /* the first place where one may yet be completed */
    for (size_t at = t->released; settings->n_stop && at < t->size; at++) {
        size_t shortest = SIZE_MAX;
        for (size_t i = 0; i < settings->n_stop; i++) {
            const char *stop = settings->stop[i];
            size_t n = 0;
            while (stop[n] && at + n < t->size && stop[n] == t->text[at + n])
                n++;
            if (!stop[n])
                shortest = ead_min(shortest, n);
            else if (at + n == t->size)
                open = ead_min(open, at);
        }
        if (shortest != SIZE_MAX) {
            open = t->size = at + (settings->include_stop ? shortest : 0);
            t->n_partial = 0;
            t->stopped = true;
            break;
        }
    }
    t->released = open;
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
