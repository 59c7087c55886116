/* A reply's text, as its tokens arrive. Text is released once it is sure to stay: in whole characters, and
 * only when it can no longer turn out to begin a stop string. */
#ifndef EAD_ENGINE_TRANSCRIPT_H
#define EAD_ENGINE_TRANSCRIPT_H

#include "eadem/eadem.h"
#include "engine/growing_text.h"

typedef struct {
    ead_growing_text all;
    size_t released;
    char partial[4]; /* the start of a character */
    size_t n_partial;
    const char *stop; /* the stop string that was found, or NULL */
} ead_transcript;

/* The first two return false when memory runs out. Invalid UTF-8 becomes U+FFFD. */
bool ead_transcript_init(ead_transcript *t, size_t capacity);
bool ead_transcript_add(ead_transcript *t, ead_str bytes);

/* Looks at the held text before `end`. Cuts the text at a stop string there and returns true, or else
 * releases what can begin none. */
bool ead_transcript_find_stop(ead_transcript *t, const ead_settings *settings, size_t end);

/* Releases what was held back, and ends the text with a NUL. */
void ead_transcript_close(ead_transcript *t);

#endif
