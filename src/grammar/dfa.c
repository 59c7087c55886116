#include "grammar/dfa.h"

#include <stdlib.h>

#include "base/utf8.h"

void ead_dfa_begin_state(ead_work *work, ead_dfa_draft *d, bool accepts) {
    EAD_PUSH(work, d->states,
             (ead_state){.first = (uint32_t)d->edges.count, .shortest = accepts ? 0 : EAD_UNBOUNDED});
}

void ead_dfa_add_edge(ead_work *work, ead_dfa_draft *d, uint32_t low, uint32_t high, uint32_t to) {
    ead_work_spend(work, 2);
    if (d->edges.count > d->states.data[d->states.count - 1].first) {
        ead_edge *last = &d->edges.data[d->edges.count - 1];
        if (last->to == to && last->high + 1 == low) {
            last->high = high;
            return;
        }
    }
    EAD_PUSH(work, d->edges, (ead_edge){low, high, to, 0});
}

/* Searches backwards, breadth first, from the states that accept. */
static void measure(ead_work *work, ead_dfa_draft *d, uint32_t n_states) {
    struct {
        uint32_t from, next;
    } * arrivals; /* for each edge, in a chain for each state; numbered from 1 */
    uint32_t *chains, *queue, n_queued = 0;
    ead_state *states = d->states.data;
    EAD_NEW(work, arrivals, d->edges.count + 1);
    EAD_NEW(work, chains, n_states);
    EAD_NEW(work, queue, n_states);
    for (uint32_t s = 0; s < n_states; s++) {
        for (uint32_t e = states[s].first; e < states[s + 1].first; e++) {
            arrivals[e + 1].from = s;
            arrivals[e + 1].next = chains[d->edges.data[e].to];
            chains[d->edges.data[e].to] = e + 1;
        }
        if (states[s].shortest == 0)
            queue[n_queued++] = s;
    }
    for (uint32_t i = 0; i < n_queued; i++) {
        for (uint32_t e = chains[queue[i]]; e; e = arrivals[e].next) {
            if (states[arrivals[e].from].shortest == EAD_UNBOUNDED) {
                states[arrivals[e].from].shortest = states[queue[i]].shortest + 1;
                queue[n_queued++] = arrivals[e].from;
            }
        }
    }
    ead_work_free(work, arrivals);
    ead_work_free(work, chains);
    ead_work_free(work, queue);
}

ead_dfa *ead_dfa_finish(ead_work *work, ead_dfa_draft *d) {
    const uint32_t n_states = (uint32_t)d->states.count;
    ead_dfa_begin_state(work, d, false);
    measure(work, d, n_states);
    ead_state *states = d->states.data;
    ead_dfa *dfa;
    EAD_NEW(work, dfa, 1);
    size_t n_edges = 0;
    for (uint32_t s = 0; s < n_states; s++)
        if (states[s].shortest != EAD_UNBOUNDED)
            states[s].mark = dfa->n_states++;
    for (size_t e = 0; e < d->edges.count; e++)
        n_edges += states[d->edges.data[e].to].shortest != EAD_UNBOUNDED;
    EAD_NEW(work, dfa->states, dfa->n_states + 1);
    EAD_NEW(work, dfa->edges, n_edges);

    uint32_t used = 0;
    for (uint32_t s = 0; s < n_states; s++) {
        if (states[s].shortest == EAD_UNBOUNDED)
            continue;
        const uint32_t number = (uint32_t)states[s].mark;
        dfa->states[number] = (ead_state){.first = used, .shortest = states[s].shortest, .alike = number};
        dfa->farthest = (uint32_t)ead_max(dfa->farthest, states[s].shortest);
        for (uint32_t e = states[s].first; e < states[s + 1].first; e++) {
            const ead_edge edge = d->edges.data[e];
            if (states[edge.to].shortest != EAD_UNBOUNDED)
                dfa->edges[used++] = (ead_edge){edge.low, edge.high, (uint32_t)states[edge.to].mark, 0};
        }
    }
    dfa->states[dfa->n_states].first = used;
    ead_work_free(work, d->states.data);
    ead_work_free(work, d->edges.data);
    return dfa;
}

ead_dfa *ead_dfa_everything(ead_work *work) {
    ead_dfa_draft draft = {0};
    ead_dfa_begin_state(work, &draft, true);
    ead_dfa_add_edge(work, &draft, 0, EAD_FIRST_SURROGATE - 1, 0);
    ead_dfa_add_edge(work, &draft, EAD_LAST_SURROGATE + 1, EAD_LAST_CODE, 0);
    return ead_dfa_finish(work, &draft);
}

/* ---- States that are alike ---- */

/* Splits the states' groups by where their edges lead. Returns how many groups there are then. */
static size_t refine(ead_work *work, const ead_dfa *dfa, const uint32_t *groups, uint32_t *refined,
                     uint32_t *key) {
    ead_interner keys = {0};
    ead_work_spend(work, dfa->states[dfa->n_states].first);
    for (uint32_t s = 0; s < dfa->n_states; s++) {
        size_t size = 0;
        key[size++] = groups ? groups[s] : dfa->states[s].shortest == 0;
        for (const ead_edge *e = ead_edges_of(dfa, s); e < ead_edges_of(dfa, s + 1); e++) {
            key[size++] = groups ? groups[e->to] : e->low;
            if (!groups)
                key[size++] = e->high;
        }
        refined[s] = ead_intern(work, &keys, key, size * sizeof *key);
    }
    const size_t count = keys.entries.count;
    ead_interner_free(work, &keys);
    return count;
}

void ead_dfa_find_alike(ead_work *work, ead_dfa *dfa) {
    const size_t n = dfa->n_states, n_edges = dfa->states[n].first;
    if (dfa->compared || n <= EAD_HORIZON || !ead_work_can_spare(work, EAD_HORIZON * (16 * n + 2 * n_edges)))
        return;
    dfa->compared = true;
    uint32_t *block = ead_work_alloc(work, 2 * n + 2 * n_edges + 1, sizeof *block), *key = block + 2 * n;
    uint32_t *groups = block, *spare = block + n;
    size_t count = refine(work, dfa, NULL, groups, key);
    for (size_t round = 0, before = 0; round < EAD_HORIZON && count > before; round++) {
        before = count;
        count = refine(work, dfa, groups, spare, key);
        memcpy(groups, spare, n * sizeof *groups);
    }
    for (uint32_t s = 0; s < n; s++)
        spare[groups[s]] = s;
    for (uint32_t s = 0; s < n; s++)
        dfa->states[s].alike = spare[groups[s]];
    ead_work_free(work, block);
}

/* ---- Lists of strings ---- */

static int by_bytes(const void *a, const void *b) {
    return ead_str_compare(*(const ead_str *)a, *(const ead_str *)b);
}

static uint32_t code_at(ead_str text, size_t at, size_t *size) {
    uint32_t code = 0;
    const int length = ead_utf8_decode(text.data + at, text.size - at, &code);
    assert(length > 0);
    *size = (size_t)length;
    return code;
}

ead_dfa *ead_dfa_of_strings(ead_work *work, ead_str *strings, size_t count) {
    typedef struct {
        size_t begin, end, shared; /* a state: the strings that share their first bytes */
    } group;
    if (count)
        qsort(strings, count, sizeof *strings, by_bytes);
    EAD_LIST(group) groups = {0};
    ead_dfa_draft draft = {0};
    EAD_PUSH(work, groups, (group){0, count, 0});
    for (size_t i = 0; i < groups.count; i++) {
        const group g = groups.data[i];
        ead_work_spend(work, 2 * (g.end - g.begin));
        size_t at = g.begin, size;
        while (at < g.end && strings[at].size == g.shared)
            at++;
        ead_dfa_begin_state(work, &draft, at > g.begin);
        while (at < g.end) {
            const uint32_t code = code_at(strings[at], g.shared, &size);
            const group next = {at, 0, g.shared + size};
            while (at < g.end && code_at(strings[at], g.shared, &size) == code)
                at++;
            ead_dfa_add_edge(work, &draft, code, code, (uint32_t)groups.count);
            EAD_PUSH(work, groups, (group){next.begin, at, next.shared});
        }
    }
    ead_work_free(work, groups.data);
    ead_dfa *dfa = ead_dfa_finish(work, &draft);
    dfa->listed = true;
    return dfa;
}

bool ead_dfa_has(const ead_dfa *dfa, ead_str text) {
    if (dfa->n_states == 0)
        return false;
    uint32_t state = 0;
    for (size_t at = 0, size; at < text.size; at += size) {
        const uint32_t code = code_at(text, at, &size);
        const ead_edge *edge = ead_edge_from(dfa, state, code);
        if (edge == ead_edges_of(dfa, state + 1) || edge->low > code)
            return false;
        state = edge->to;
    }
    return dfa->states[state].shortest == 0;
}

/* ---- Products ---- */

/* Where the state goes on `low`, or EAD_UNBOUNDED. Lowers *high to the last code that goes there too. */
static uint32_t follow(const ead_dfa *dfa, uint32_t state, uint32_t low, uint32_t *high) {
    if (state == EAD_UNBOUNDED)
        return EAD_UNBOUNDED;
    const ead_edge *edge = ead_edge_from(dfa, state, low);
    if (edge == ead_edges_of(dfa, state + 1))
        return EAD_UNBOUNDED;
    *high = (uint32_t)ead_min(*high, edge->low > low ? edge->low - 1 : edge->high);
    return edge->low > low ? EAD_UNBOUNDED : edge->to;
}

static ead_dfa *product(ead_work *work, const ead_dfa *a, const ead_dfa *b, bool in_b) {
    ead_interner pairs = {0};
    ead_dfa_draft draft = {0};
    const uint32_t start[2] = {0, b->n_states ? 0 : EAD_UNBOUNDED};
    if (a->n_states)
        ead_intern(work, &pairs, start, sizeof start);
    for (size_t i = 0; i < pairs.entries.count; i++) {
        const uint32_t *pair = pairs.entries.data[i].key;
        const bool b_accepts = pair[1] != EAD_UNBOUNDED && b->states[pair[1]].shortest == 0;
        ead_dfa_begin_state(work, &draft, a->states[pair[0]].shortest == 0 && b_accepts == in_b);
        for (const ead_edge *e = ead_edges_of(a, pair[0]); e < ead_edges_of(a, pair[0] + 1); e++) {
            for (uint32_t low = e->low, high; low <= e->high; low = high + 1) {
                ead_work_spend(work, 2);
                high = e->high;
                const uint32_t next[2] = {e->to, follow(b, pair[1], low, &high)};
                if (!in_b || next[1] != EAD_UNBOUNDED)
                    ead_dfa_add_edge(work, &draft, low, high, ead_intern(work, &pairs, next, sizeof next));
            }
        }
    }
    ead_interner_free(work, &pairs);
    ead_dfa *dfa = ead_dfa_finish(work, &draft);
    dfa->listed = a->listed || (in_b && b->listed);
    return dfa;
}

ead_dfa *ead_dfa_intersect(ead_work *work, const ead_dfa *a, const ead_dfa *b) {
    return product(work, a, b, true);
}

ead_dfa *ead_dfa_subtract(ead_work *work, const ead_dfa *a, const ead_dfa *b) {
    return product(work, a, b, false);
}

ead_dfa *ead_dfa_unite(ead_work *work, const ead_dfa *a, const ead_dfa *b) {
    const ead_dfa *all = ead_dfa_everything(work);
    return ead_dfa_subtract(work, all, ead_dfa_subtract(work, ead_dfa_subtract(work, all, a), b));
}
