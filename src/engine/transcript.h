/* A reply's text, as its tokens arrive. Text is released once it is sure to stay: in whole characters, and
 * only when it can no longer turn out to begin a stop string. */
#ifndef EAD_ENGINE_TRANSCRIPT_H
#define EAD_ENGINE_TRANSCRIPT_H

#include "base/base.h"
#include "eadem/eadem.h"

typedef struct ead_text_block ead_text_block;

typedef struct {
    ead_text_block *block; /* readers may still point into the smaller ones that it replaced */
    char *text;
    size_t size, capacity, released;
    char partial[4]; /* the start of a character */
    size_t n_partial;
    bool stopped; /* a stop string was found */
} ead_transcript;

/* The first two return false when memory runs out. Invalid UTF-8 becomes U+FFFD. */
bool ead_transcript_init(ead_transcript *t, size_t capacity);
bool ead_transcript_add(ead_transcript *t, ead_str bytes, const ead_settings *settings);

/* Releases what was held back, and ends the text with a NUL. */
void ead_transcript_close(ead_transcript *t);
void ead_transcript_free(ead_transcript *t);

#endif
