#include "grammar/history.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "grammar/numerals.h"

/* A letter's length counts it and those before it. An entry's codes fill the cells that follow it. */
typedef enum { LETTER, ONLY_STAMP, STRING, BARE } note_kind;

enum { CODES_PER_CELL = sizeof(ead_cell) / sizeof(uint32_t) };

static uint32_t cells_of(ead_cell note) {
    return 1 + (note.note_kind == LETTER ? 0 : (uint32_t)ead_div_up(note.length, CODES_PER_CELL));
}

static uint32_t *codes_of(const ead_frames *m, uint32_t entry) {
    return (uint32_t *)(m->cells + entry + 1);
}

static uint32_t length_of(const ead_frames *m, uint32_t letters) {
    return letters ? m->cells[letters].length : 0;
}

/* ---- Numerals and words ---- */

/* Numbers are the same if they are the same double, but an integer that no double holds is only itself. That
 * is how Python compares them. `out` has room for the text, and for two codes. */
static ead_codes identity_of(const char *text, size_t length, uint32_t *out) {
    char plain[EAD_LONGEST_NUMERAL + 32]; /* without a point, which strtod reads by the locale */
    size_t size = 0, at = 0;
    long exponent = 0;
    bool has_point = false;
    for (; at < length && (text[at] | 0x20) != 'e'; at++) {
        exponent -= has_point;
        if (text[at] == '.')
            has_point = true;
        else
            plain[size++] = text[at];
    }
    bool is_double = text[0] <= '9';
    if (is_double && at < length)
        exponent += (long)fmax(fmin((double)strtol(text + at + 1, NULL, 10), 1e6), -1e6);
    plain[size] = '\0';
    if (exponent)
        snprintf(plain + size, sizeof plain - size, "e%ld", exponent);
    const double value = is_double ? strtod(plain, NULL) + 0.0 : 0; /* the sum makes -0 into 0 */
    if (fabs(value) >= EAD_EXACT_LIMIT && size == length) {
        snprintf(plain, sizeof plain, "%.0f", value);
        is_double = strcmp(plain, text) == 0;
    }
    if (is_double) {
        memcpy(out, &value, sizeof value);
        return (ead_codes){out, sizeof value / sizeof *out};
    }
    for (at = 0; at < length; at++)
        out[at] = (uint8_t)text[at];
    return (ead_codes){out, length};
}

static bool try_text(ead_numeral_search *search) {
    uint32_t codes[EAD_LONGEST_NUMERAL];
    search->text[search->length] = '\0';
    return search->is_wanted(search, identity_of(search->text, search->length, codes));
}

/* Tries the endings of just `more` characters. Sets *has_longer if it passes over a longer one. */
static bool find_ending(ead_numeral_search *search, const ead_dfa *dfa, uint32_t state, size_t more,
                        bool *has_longer) {
    if (dfa->states[state].shortest > more || more == 0) {
        *has_longer |= ead_edges_of(dfa, state) < ead_edges_of(dfa, state + 1);
        return dfa->states[state].shortest == 0 && try_text(search);
    }
    for (const ead_edge *e = ead_edges_of(dfa, state); e < ead_edges_of(dfa, state + 1); e++) {
        for (uint32_t code = e->low; code <= e->high && search->steps > 0; code++) {
            search->steps--;
            search->text[search->length++] = (char)code;
            const bool found = find_ending(search, dfa, e->to, more - 1, has_longer);
            search->length--;
            if (found)
                return true;
        }
    }
    return false;
}

/* A search from further along the way to what was found takes fewer steps, so it finds that too. */
bool ead_numeral_find(ead_numeral_search *search, const ead_dfa *dfa, uint32_t state) {
    bool has_longer = true;
    for (size_t more = dfa->states[state].shortest;
         has_longer && search->length + more <= EAD_LONGEST_NUMERAL; more++) {
        has_longer = false;
        if (find_ending(search, dfa, state, more, &has_longer))
            return true;
    }
    return false;
}

/* Returns the length, of which no more is written than a set allows. */
static size_t spell(const ead_frames *m, uint32_t letters, char text[EAD_LONGEST_NUMERAL + 1]) {
    const size_t length = ead_min(length_of(m, letters), EAD_LONGEST_NUMERAL);
    memset(text, 0, length + 1);
    for (uint32_t at = letters; at; at = m->cells[at].previous)
        if (m->cells[at].length <= length)
            text[m->cells[at].length - 1] = (char)m->cells[at].letter;
    return length;
}

/* ---- Notes ---- */

uint32_t ead_history_add_letter(ead_frames *m, ead_value *p, uint32_t code) {
    const ead_cell head = m->cells[p->top];
    const uint32_t length = length_of(m, head.notes) + 1;
    if (!ead_frames_reserve(m, p->used + 1))
        return 0;
    m->cells[p->used] = (ead_cell){
        .previous = head.notes, .length = length & 0x3FFFFFFF, .note_kind = LETTER, .letter = code};
    return p->used++;
}

uint32_t ead_history_add_entry(ead_frames *m, ead_value *p) {
    const ead_cell head = m->cells[p->top];
    const bool is_bare = m->cells[p->top + 1].shape->kind == EAD_BARE;
    ead_cell entry = {.previous = m->cells[head.below].notes,
                      .length = length_of(m, head.notes) & 0x3FFFFFFF,
                      .note_kind = !head.is_recorded ? ONLY_STAMP
                                   : is_bare         ? BARE
                                                     : STRING};
    const uint32_t at = p->used, room = cells_of(entry);
    if (!ead_frames_reserve(m, (size_t)at + room))
        return 0;
    memset(m->cells + at, 0, room * sizeof *m->cells);
    if (is_bare) {
        char text[EAD_LONGEST_NUMERAL + 1];
        const size_t length = spell(m, head.notes, text);
        entry.length = identity_of(text, length, codes_of(m, at)).length & 0x3FFFFFFF;
    }
    for (uint32_t letter = head.notes; letter && !is_bare; letter = m->cells[letter].previous)
        codes_of(m, at)[m->cells[letter].length - 1] = (uint32_t)m->cells[letter].letter;
    m->cells[at] = entry;
    p->used += cells_of(entry);
    return at;
}

uint32_t ead_history_size(const ead_frames *m, uint32_t notes) {
    uint32_t size = 0;
    for (uint32_t at = notes; at; at = m->cells[at].previous)
        size += cells_of(m->cells[at]);
    return size;
}

uint32_t ead_history_copy(ead_frames *m, uint32_t notes, uint32_t at, uint32_t base) {
    uint32_t offset = 0;
    for (uint32_t note = notes; note; note = m->cells[note].previous) {
        const uint32_t size = cells_of(m->cells[note]);
        ead_cell *copy = memcpy(m->cells + at + offset, m->cells + note, size * sizeof *m->cells);
        offset += size;
        if (copy->previous)
            copy->previous = base + offset;
    }
    return notes ? base : 0;
}

void ead_history_stamp(ead_frames *m, uint32_t history) {
    m->stamp++;
    for (uint32_t at = history; at; at = m->cells[at].previous)
        if (m->cells[at].stamp)
            m->marks[m->cells[at].stamp] = m->stamp;
}

/* ---- Rivals. Of a string's, only the part after its letters is listed. ---- */

static bool begins_with(const ead_frames *m, uint32_t entry, uint32_t letters) {
    if (m->cells[entry].length < length_of(m, letters))
        return false;
    for (uint32_t at = letters; at; at = m->cells[at].previous)
        if (codes_of(m, entry)[m->cells[at].length - 1] != m->cells[at].letter)
            return false;
    return true;
}

ead_rivals ead_history_rivals(ead_frames *m, uint32_t history, uint32_t letters, ead_shape_kind kind) {
    ead_rivals rivals = {.letters = letters};
    const note_kind wanted = kind == EAD_BARE ? BARE : STRING;
    const uint32_t shared = wanted == BARE ? 0 : length_of(m, letters);
    for (uint32_t at = history; at; at = m->cells[at].previous) {
        if (m->cells[at].note_kind != wanted || (shared && !begins_with(m, at, letters)))
            continue;
        if (rivals.count == m->rivals_capacity &&
            !EAD_RESERVE(m->rivals, m->rivals_capacity, rivals.count + 1)) {
            m->failed = true;
            break;
        }
        m->rivals[rivals.count++] = (ead_codes){codes_of(m, at) + shared, m->cells[at].length - shared};
    }
    return rivals;
}

ead_rivals ead_frame_rivals(ead_frames *m, uint32_t frame) {
    const ead_cell head = m->cells[frame];
    return ead_history_rivals(m, m->cells[head.below].notes, head.notes, m->cells[frame + 1].shape->kind);
}

static size_t shared_length(ead_codes a, ead_codes b) {
    size_t length = 0;
    while (length < a.length && length < b.length && a.codes[length] == b.codes[length])
        length++;
    return length;
}

static int by_codes(const void *first, const void *second) {
    const ead_codes *a = first, *b = second;
    const size_t at = shared_length(*a, *b);
    if (at == a->length || at == b->length)
        return (a->length > at) - (b->length > at);
    return a->codes[at] < b->codes[at] ? -1 : 1;
}

static bool is_among(const ead_codes *list, size_t count, ead_codes text) {
    for (size_t i = 0; i < count; i++)
        if (list[i].length == text.length && shared_length(list[i], text) == text.length)
            return true;
    return false;
}

typedef struct {
    const ead_codes *list;
    size_t count;
} identities;

static bool is_new(ead_numeral_search *search, ead_codes identity) {
    const identities *seen = search->user;
    return !is_among(seen->list, seen->count, identity);
}

/* How many characters of the range the string can take next. */
static size_t count_characters(ead_cell item, uint32_t low, uint32_t high) {
    const ead_dfa *dfa = item.shape->dfa;
    const ead_edge *end = ead_edges_of(dfa, item.state + 1);
    size_t count = 0;
    for (const ead_edge *e = ead_edge_from(dfa, item.state, low); e < end && e->low <= high; e++)
        if (ead_can_end(item.shape, e->to, item.count + 1))
            count += ead_min(e->high, high) - ead_max(e->low, low) + 1;
    return count;
}

static bool advance(ead_cell *item, uint32_t code) {
    if (count_characters(*item, code, code) == 0)
        return false;
    item->state = ead_edge_from(item->shape->dfa, item->state, code)->to;
    item->count++;
    return true;
}

static bool can_end_here(ead_cell item) {
    return item.shape->dfa->states[item.state].shortest == 0 && item.count >= item.shape->min;
}

/* The rivals make a tree, whose every node offers some ways on: characters, and perhaps the end. A new string
 * exists if the tree itself takes fewer of those ways than there are. */
static bool leave_string(ead_frames *m, size_t count, ead_cell start, uint32_t low, uint32_t high,
                         bool may_end) {
    size_t ways = count_characters(start, low, high) + (may_end && can_end_here(start));
    if (ways > count || ways == 0)
        return ways > 0;
    qsort(m->rivals, count, sizeof *m->rivals, by_codes);
    for (size_t i = 0; i < count; i++) {
        const ead_codes rival = m->rivals[i];
        const size_t shared = i ? shared_length(m->rivals[i - 1], rival) : 0;
        const bool is_again = i && shared == rival.length;
        if (is_again || (rival.length ? rival.codes[0] < low || rival.codes[0] > high : !may_end))
            continue;
        ead_cell item = start;
        size_t at = 0;
        for (; at < rival.length && advance(&item, rival.codes[at]); at++)
            if (at >= shared)
                ways += count_characters(item, 0, EAD_LAST_CODE) + can_end_here(item) - 1;
        ways -= at == rival.length && can_end_here(item);
        if (ways > count - i - 1)
            return true;
    }
    return ways > 0;
}

bool ead_rivals_leave_text(ead_frames *m, const ead_rivals *rivals, ead_cell item) {
    if (item.shape->kind != EAD_BARE)
        return rivals->count == 0 || leave_string(m, rivals->count, item, 0, EAD_LAST_CODE, true);
    if (length_of(m, rivals->letters) + item.shape->dfa->states[item.state].shortest > EAD_LONGEST_NUMERAL)
        return false;
    identities seen = {m->rivals, rivals->count};
    ead_numeral_search search = {.is_wanted = is_new,
                                 .user = &seen,
                                 .steps = EAD_SEARCH_STEPS + EAD_SEARCH_STEPS_PER_VALUE * rivals->count};
    search.length = spell(m, rivals->letters, search.text);
    return rivals->count == 0 || ead_numeral_find(&search, item.shape->dfa, item.state);
}

bool ead_rivals_leave_character(ead_frames *m, const ead_rivals *rivals, ead_cell item, uint32_t low,
                                uint32_t high) {
    return leave_string(m, rivals->count, item, low, high, false);
}

bool ead_frame_repeats(ead_frames *m, uint32_t frame) {
    const ead_rivals rivals = ead_frame_rivals(m, frame);
    if (m->cells[frame + 1].shape->kind != EAD_BARE)
        return is_among(m->rivals, rivals.count, (ead_codes){0});
    char text[EAD_LONGEST_NUMERAL + 1];
    uint32_t codes[EAD_LONGEST_NUMERAL];
    const size_t length = spell(m, rivals.letters, text);
    return is_among(m->rivals, rivals.count, identity_of(text, length, codes));
}

/* Where only repeats are left, the longest of them can take no further character. */
bool ead_frame_might_run_out(ead_frames *m, uint32_t frame, ead_cell item) {
    if (!m->cells[frame].has_rivals || (item.shape->any_text && item.shape->max == EAD_UNBOUNDED))
        return false;
    const ead_rivals rivals = ead_frame_rivals(m, frame);
    for (size_t i = 0; i < rivals.count; i++) {
        ead_cell end = item;
        size_t at = 0;
        while (at < m->rivals[i].length && advance(&end, m->rivals[i].codes[at]))
            at++;
        if (at == m->rivals[i].length && count_characters(end, 0, EAD_LAST_CODE) == 0)
            return true;
    }
    return false;
}
