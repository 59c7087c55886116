/* What an open container has had so far, so that no key of an object and no item of a set comes twice.
 *
 * Notes are cells, chained from the latest back, so a step shares the old ones just as it shares frames. A
 * container's chain is its *history*, with an *entry* for each key or item. A text that must differ from
 * those has a chain of *letters*. Its *rivals* are the entries that it might yet turn out to be. It is alive
 * only while its shape has a way to end that is no rival's, so a repeat is never a dead end. */
#ifndef EAD_GRAMMAR_HISTORY_H
#define EAD_GRAMMAR_HISTORY_H

#include "grammar/decimal.h"
#include "grammar/value.h"

/* Both take cells from p->used on, and return the note, or 0 if memory ran out. The first adds to the top
 * frame's letters, and the second adds that frame's text to the history below it. */
uint32_t ead_history_add_letter(ead_frames *m, ead_value *p, uint32_t code);
uint32_t ead_history_add_entry(ead_frames *m, ead_value *p);

/* How many cells a chain takes. */
uint32_t ead_history_size(const ead_frames *m, uint32_t notes);

/* Copies a chain to the cells from `at` on, numbered as if that were `base`, and returns its latest note. */
uint32_t ead_history_copy(ead_frames *m, uint32_t notes, uint32_t at, uint32_t base);

/* Declared keys need no comparing of texts. An entry names the mark of its key, which this sets. */
void ead_history_stamp(ead_frames *m, uint32_t history);

/* Whether the history that was stamped last has this declared key. */
static inline bool ead_history_has_key(const ead_frames *m, const ead_member *member) {
    return m->marks[member->stamp] == m->stamp;
}

/* They are in the frames' scratch, until other rivals are found or cells are added. A numeral's rivals are
 * all earlier numerals and words, since a number has many spellings. */
typedef struct {
    size_t count;
    uint32_t letters;
} ead_rivals;

ead_rivals ead_history_rivals(ead_frames *m, uint32_t history, uint32_t letters, ead_shape_kind kind);
ead_rivals ead_frame_rivals(ead_frames *m, uint32_t frame);

/* Whether the item's text can end as no rival; for the second, by a string's next character in the range. */
bool ead_rivals_leave_text(ead_frames *m, const ead_rivals *rivals, ead_cell item);
bool ead_rivals_leave_character(ead_frames *m, const ead_rivals *rivals, ead_cell item, uint32_t low,
                                uint32_t high);

/* Whether the frame's text, were it to end here, would be a repeat. */
bool ead_frame_repeats(ead_frames *m, uint32_t frame);

/* False if no way in which this item's string can go on leads only to repeats. */
bool ead_frame_might_run_out(ead_frames *m, uint32_t frame, ead_cell item);

/* ---- Numerals and words ---- */

/* A search may take the first many steps, and the second many more for each value that it must pass. */
enum { EAD_SEARCH_STEPS = 4096, EAD_SEARCH_STEPS_PER_VALUE = 256 };

/* In a set, no numeral is longer. */
enum { EAD_LONGEST_NUMERAL = EAD_DECIMAL_POWER + EAD_DECIMAL_DIGITS + 16 };

typedef struct ead_numeral_search {
    /* Gets a value's identity, which all its spellings share. It may add to `steps`. */
    bool (*is_wanted)(struct ead_numeral_search *search, ead_codes identity);
    void *user;
    size_t steps;
    size_t length; /* of the text so far */
    char text[EAD_LONGEST_NUMERAL + 1];
} ead_numeral_search;

/* Goes through the ways to end the text from this state, shortest first, until one is wanted. */
bool ead_numeral_find(ead_numeral_search *search, const ead_dfa *dfa, uint32_t state);

#endif
