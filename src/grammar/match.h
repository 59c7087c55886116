/* Reads a reply byte by byte: its markers and free text by the script, and its answer or a call's arguments
 * by their shapes. To go back, keep the old place. */
#ifndef EAD_GRAMMAR_MATCH_H
#define EAD_GRAMMAR_MATCH_H

#include "grammar/arguments.h"

/* What the next byte of an unfinished character may be. */
typedef struct {
    uint8_t missing, least, most;
} ead_open_character;

/* It has no padding, so it can be part of a key. */
typedef struct {
    ead_track tracks[2]; /* the second only while `forked`; outside a call, the first has the answer */
    uint32_t scene, tool;
    ead_open_character character; /* of the script's text */
    bool in_call, forked;
    uint8_t unused[3];
} ead_place;

/* The first free cell. */
static inline uint32_t ead_place_used(const ead_place *p) {
    return p->tracks[0].value.used;
}

ead_place ead_match_start(ead_matcher *m);

/* Returns false, and spoils the place, if no reply goes on with this byte. */
bool ead_match_byte(ead_matcher *m, ead_place *p, uint8_t byte);

bool ead_match_is_complete(const ead_matcher *m, const ead_place *p);

static inline bool ead_match_is_free(const ead_matcher *m, const ead_place *p) {
    return m->script->scenes.data[p->scene].free && p->character.missing == 0;
}

/* Moves the place's frames together, at the start of the cells. Other places are lost. */
void ead_match_compact(ead_matcher *m, ead_place *p);

#endif
