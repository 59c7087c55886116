/* Sets of strings, as deterministic automata over Unicode scalar values. */
#ifndef EAD_GRAMMAR_DFA_H
#define EAD_GRAMMAR_DFA_H

#include <stdatomic.h>

#include "grammar/work.h"

#define EAD_UNBOUNDED UINT32_MAX

enum { EAD_LAST_CODE = 0x10FFFF, EAD_FIRST_SURROGATE = 0xD800, EAD_LAST_SURROGATE = 0xDFFF };

/* Nearly every token has at most this many characters. */
enum { EAD_HORIZON = 32 };

typedef struct {
    uint32_t low, high, to;
    _Atomic uint32_t touches; /* verdict.c's note: the kinds of character that it has some of */
} ead_edge;

typedef struct {
    uint32_t first;          /* its edges ascend, and end where the next state's begin */
    uint32_t shortest;       /* the fewest characters to the end of a string: 0 if it accepts */
    uint32_t alike;          /* a state that no text of up to EAD_HORIZON characters tells from it */
    _Atomic uint32_t covers; /* verdict.c's note: the kinds of character that its edges have all of */
    uint64_t mark;           /* in a draft: the number that it will have */
} ead_state;

/* It starts in state 0, and from every state a string can be ended. The empty set has no states. */
typedef struct {
    ead_state *states;
    ead_edge *edges;
    uint32_t n_states;
    uint32_t farthest; /* the greatest `shortest` */
    bool listed;       /* its strings are some of a list, so few tokens can follow a state */
    bool compared;     /* ead_dfa_find_alike has run */
} ead_dfa;

/* Begin each state in the order of their numbers, and add its edges in ascending order. */
typedef struct {
    EAD_LIST(ead_state) states;
    EAD_LIST(ead_edge) edges;
} ead_dfa_draft;

void ead_dfa_begin_state(ead_work *work, ead_dfa_draft *draft, bool accepts);
void ead_dfa_add_edge(ead_work *work, ead_dfa_draft *draft, uint32_t low, uint32_t high, uint32_t to);

/* Drops the dead ends, and frees the draft. */
ead_dfa *ead_dfa_finish(ead_work *work, ead_dfa_draft *draft);

ead_dfa *ead_dfa_everything(ead_work *work);

/* Sorts the strings, which are valid UTF-8. */
ead_dfa *ead_dfa_of_strings(ead_work *work, ead_str *strings, size_t count);

ead_dfa *ead_dfa_intersect(ead_work *work, const ead_dfa *a, const ead_dfa *b);
ead_dfa *ead_dfa_subtract(ead_work *work, const ead_dfa *a, const ead_dfa *b);
ead_dfa *ead_dfa_unite(ead_work *work, const ead_dfa *a, const ead_dfa *b);

/* Until this is called, each state is alike only to itself. The states of [a-z]{1,200} mostly share a mask.
 */
void ead_dfa_find_alike(ead_work *work, ead_dfa *dfa);

bool ead_dfa_has(const ead_dfa *dfa, ead_str text);

static inline const ead_edge *ead_edges_of(const ead_dfa *dfa, uint32_t state) {
    return dfa->edges + dfa->states[state].first;
}

/* The state's first edge that does not end below the code, or else the next state's first edge. */
static inline const ead_edge *ead_edge_from(const ead_dfa *dfa, uint32_t state, uint32_t code) {
    const ead_edge *low = ead_edges_of(dfa, state), *high = ead_edges_of(dfa, state + 1);
    while (low < high) {
        const ead_edge *middle = low + (high - low) / 2;
        if (middle->high < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#endif
