/* Translates a call's arguments, byte by byte, from a convention's syntax into JSON of one layout. That JSON
 * is what the schema's shapes see, and also what a client gets, so the two cannot disagree. */
#ifndef EAD_GRAMMAR_ARGUMENTS_H
#define EAD_GRAMMAR_ARGUMENTS_H

#include "base/buffer.h"
#include "grammar/script.h"
#include "grammar/value.h"

typedef struct {
    const ead_script *script;
    ead_frames frames;
    bool only_usual; /* refuses each spelling that is not the usual one */

    /* For a reader of the reply. `calls` is NULL, or two buffers: for the JSON of each track. */
    ead_buffer *calls;
    bool left_marker; /* the last byte showed that those before it were no marker */
    bool in_marker;   /* it is itself part of one, or may be */
} ead_matcher;

/* One reading of the arguments so far. Between tags, 123 may be a number or the start of a string, so where
 * the schema allows both, there are two tracks until one fails or the value ends. It has no padding. */
typedef struct {
    ead_value value;
    uint8_t state;
    uint8_t matched;    /* bytes of a tag, or of a Python word */
    uint8_t candidates; /* a bit for each of the tags that these may begin; or 1 + which word it is */
    uint8_t gap;        /* bytes of white space */
    bool on_new_line;   /* a newline came before the tag */
    bool after_separator, before_closer;
    uint8_t unused;
} ead_track;

/* The track's value is at its start. Returns false only if memory runs out. */
bool ead_arguments_begin(ead_matcher *m, ead_track *track, bool after_colon);

/* Returns false, and spoils the tracks, if no arguments go on with this byte. Once they are complete, the
 * first track's value is at EAD_AFTER_ROOT. */
bool ead_arguments_byte(ead_matcher *m, ead_track tracks[2], bool *forked, uint8_t byte);

/* Whether bytes now go to the value as they come; and whether they go there as a string's characters. */
bool ead_track_in_json(const ead_matcher *m, const ead_track *track);
bool ead_track_in_raw_string(const ead_track *track);

/* In a raw string: takes what may have begun its closing tag as text. False if the string cannot have that.
 */
bool ead_track_as_text(ead_matcher *m, ead_track *track);

#endif
