#include "grammar/verdict.h"

#include "grammar/history.h"

enum { NOTED = 1 << EAD_KINDS, MOST_STATES = 64 };

/* Returns the kinds that the state covers. The first call also notes what its edges touch. Threads that make
 * that call at once write the same notes. */
static uint32_t note_kinds(const ead_token_trie *trie, ead_dfa *dfa, uint32_t state) {
    uint32_t covers = atomic_load_explicit(&dfa->states[state].covers, memory_order_acquire);
    if (covers)
        return covers;
    uint32_t counts[EAD_KINDS] = {0}, totals[EAD_KINDS] = {0};
    for (ead_edge *e = dfa->edges + dfa->states[state].first; e < ead_edges_of(dfa, state + 1); e++)
        atomic_store_explicit(&e->touches, ead_kinds_within(trie, e->low, e->high, counts),
                              memory_order_relaxed);
    ead_kinds_within(trie, 0, EAD_LAST_CODE, totals);
    covers = NOTED;
    for (size_t kind = 0; kind < EAD_KINDS; kind++)
        covers |= (uint32_t)(counts[kind] == totals[kind]) << kind;
    atomic_store_explicit(&dfa->states[state].covers, covers, memory_order_release);
    return covers;
}

static bool has_state(const uint32_t *set, size_t size, uint32_t state) {
    while (size > 0 && set[size - 1] != state)
        size--;
    return size > 0;
}

/* Follows all strings of the slice's kinds at once, for as long as they all can go on. */
static ead_verdict judge_item(const ead_token_trie *trie, ead_cell item, const ead_slice *slice) {
    const ead_shape *shape = item.shape;
    if (shape->any_text)
        return (ead_verdict){shape->max - item.count, true};
    ead_dfa *dfa = shape->dfa;
    uint32_t sets[2][MOST_STATES], size = 1;
    sets[0][0] = item.state;
    for (uint32_t depth = 0; depth < slice->longest; depth++) {
        const uint32_t kinds = depth ? slice->later_kinds : slice->first_kinds, *from = sets[depth % 2];
        uint32_t *to = sets[(depth + 1) % 2], reached = 0;
        bool all = true;
        for (uint32_t i = 0; i < size; i++) {
            all &= !(kinds & ~note_kinds(trie, dfa, from[i]));
            for (const ead_edge *e = ead_edges_of(dfa, from[i]); e < ead_edges_of(dfa, from[i] + 1); e++) {
                const uint32_t touches = atomic_load_explicit(&e->touches, memory_order_relaxed);
                if (!(touches & kinds) || has_state(to, reached, e->to))
                    continue;
                if (reached == MOST_STATES)
                    return (ead_verdict){depth, false};
                if (ead_can_end(shape, e->to, item.count + depth + 1))
                    to[reached++] = e->to;
                else
                    all = false;
            }
        }
        if (!all)
            return (ead_verdict){depth, reached == 0};
        if (depth > 0 && shape->max == EAD_UNBOUNDED && item.count + depth >= shape->min && reached == size &&
            memcmp(from, to, size * sizeof *to) == 0)
            break;
        size = reached;
    }
    return EAD_ALL_TOKENS;
}

ead_verdict ead_value_judge(const ead_token_trie *trie, ead_frames *m, const ead_value *p,
                            const ead_slice *slice) {
    ead_verdict best = EAD_NO_TOKENS;
    for (uint32_t i = 1; i <= m->cells[p->top].size; i++) {
        ead_verdict v = judge_item(trie, m->cells[p->top + i], slice);
        if (v.characters && ead_frame_might_run_out(m, p->top, m->cells[p->top + i]))
            v = EAD_UNSURE;
        if (v.characters >= slice->longest)
            return EAD_ALL_TOKENS;
        best = (ead_verdict){(uint32_t)ead_max(best.characters, v.characters), best.exact && v.exact};
    }
    return best;
}

void ead_value_blur(ead_frames *m, const ead_value *p) {
    if (p->phase == EAD_NO_VALUE || p->phase == EAD_AFTER_ROOT || m->cells[p->top].has_rivals)
        return;
    for (uint32_t i = 1; i <= m->cells[p->top].size; i++) {
        ead_cell *item = &m->cells[p->top + i];
        const ead_shape *s = item->shape;
        if (s->dfa && item->count >= s->min &&
            (uint64_t)item->count + EAD_HORIZON + s->dfa->farthest <= s->max) {
            item->state = s->dfa->states[item->state].alike;
            item->count = s->min;
        }
    }
}
