/* Keys and the items of a set must differ, so a container can run out of them. The matcher sees to it that
 * the next one is new. This sees to it that enough are left for what the container still needs. */
#include "grammar/history.h"
#include "grammar/schema.h"

/* The different values of a form, as far as they are needed. */
typedef struct {
    ead_work *work;
    size_t needed;
    ead_interner strings, others;
} value_tally;

static size_t count_of(const value_tally *t) {
    return t->strings.entries.count + t->others.entries.count;
}

/* The search is given no more steps than the matcher's would have, so that one finds these values too. */
static bool note_numeral(ead_numeral_search *search, ead_codes identity) {
    value_tally *t = search->user;
    const size_t before = count_of(t);
    ead_work_spend(t->work, 64);
    ead_intern(t->work, &t->others, identity.codes, identity.length * sizeof *identity.codes);
    search->steps += count_of(t) > before ? EAD_SEARCH_STEPS_PER_VALUE : 0;
    return count_of(t) >= t->needed;
}

typedef struct {
    uint32_t state, code, parent, length;
} string_prefix;

static void note_string(value_tally *t, const string_prefix *prefixes, size_t last) {
    uint32_t *codes;
    EAD_NEW(t->work, codes, prefixes[last].length);
    for (size_t at = last; at; at = prefixes[at].parent)
        codes[prefixes[at].length - 1] = prefixes[at].code;
    ead_intern(t->work, &t->strings, codes, prefixes[last].length * sizeof *codes);
    ead_work_free(t->work, codes);
}

/* Goes breadth first. Each prefix that waits leads to a string of its own, so it stops when enough of them
 * do. Returns whether it stopped for that reason. */
static bool note_strings(value_tally *t, const ead_shape *s) {
    EAD_LIST(string_prefix) queue = {0};
    EAD_PUSH(t->work, queue, (string_prefix){0});
    uint32_t at = 0;
    for (; at < queue.count && queue.count - at < t->needed && count_of(t) < t->needed; at++) {
        const string_prefix from = queue.data[at];
        if (s->dfa->states[from.state].shortest == 0 && from.length >= s->min)
            note_string(t, queue.data, at);
        const ead_edge *end = ead_edges_of(s->dfa, from.state + 1);
        for (const ead_edge *e = ead_edges_of(s->dfa, from.state); e < end; e++) {
            ead_work_spend(t->work, 2);
            const bool is_alive = ead_can_end(s, e->to, from.length + 1);
            for (uint32_t code = e->low; is_alive && code <= e->high && queue.count - at <= t->needed; code++)
                EAD_PUSH(t->work, queue, (string_prefix){e->to, code, at, from.length + 1});
        }
    }
    ead_work_free(t->work, queue.data);
    return queue.count - at >= t->needed;
}

static uint32_t count_values(ead_work *work, const ead_form *form, uint32_t needed) {
    value_tally t = {.work = work, .needed = needed};
    bool has_enough = false;
    for (size_t i = 0; i < form->shapes.count && !has_enough && count_of(&t) < needed; i++) {
        const ead_shape *s = form->shapes.data[i];
        ead_numeral_search search = {.is_wanted = note_numeral, .user = &t, .steps = EAD_SEARCH_STEPS};
        if (s->possible && s->kind == EAD_STRING)
            has_enough = note_strings(&t, s);
        else if (s->possible)
            ead_numeral_find(&search, s->dfa, 0);
    }
    const size_t count = has_enough ? needed : count_of(&t);
    ead_interner_free(work, &t.strings);
    ead_interner_free(work, &t.others);
    return (uint32_t)count;
}

/* Takes away the states that no edge leads to, until none is left or the rest are on cycles. */
static bool has_cycle(ead_work *work, const ead_dfa *dfa) {
    const size_t n = dfa->n_states;
    uint32_t *arrivals = ead_work_alloc(work, 2 * n, sizeof *arrivals), *queue = arrivals + n;
    ead_work_spend(work, 2 * (size_t)dfa->states[n].first);
    for (const ead_edge *e = dfa->edges; e < ead_edges_of(dfa, dfa->n_states); e++)
        arrivals[e->to]++;
    size_t n_queued = arrivals[0] == 0;
    for (size_t i = 0; i < n_queued; i++)
        for (const ead_edge *e = ead_edges_of(dfa, queue[i]); e < ead_edges_of(dfa, queue[i] + 1); e++)
            if (--arrivals[e->to] == 0)
                queue[n_queued++] = e->to;
    ead_work_free(work, arrivals);
    return n_queued < n;
}

static bool can_run_out(ead_work *work, const ead_form *keys) {
    bool has_any = false;
    for (size_t i = 0; i < keys->shapes.count; i++) {
        const ead_shape *s = keys->shapes.data[i];
        if (s->possible && s->max == EAD_UNBOUNDED && has_cycle(work, s->dfa))
            return false;
        has_any |= s->possible;
    }
    return has_any;
}

static void count_keys(ead_schemas *c, ead_shape *s) {
    for (size_t i = s->n_declared; i < s->members.count && s->min > 1; i++)
        s->members.data[i].n_keys = count_values(c->work, s->members.data[i].key, s->min);
    for (size_t i = 0; i < s->witnesses.count; i++) {
        const ead_witness *w = &s->witnesses.data[i];
        ead_schemas_point(c, w->origin.json, w->origin.keyword);
        if (s->max != EAD_UNBOUNDED || can_run_out(c->work, w->key))
            ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                          "its failure cannot be enforced where an object has room for only so many keys");
    }
}

static bool has_container(const ead_form *form) {
    for (size_t i = 0; i < form->shapes.count; i++)
        if (!form->shapes.data[i]->dfa)
            return true;
    return false;
}

static void count_items(ead_schemas *c, ead_shape *s) {
    ead_schemas_point(c, s->origin.json, s->origin.keyword);
    for (size_t i = 0; i < s->members.count; i++)
        if (has_container(s->members.data[i].value))
            ead_work_fail(
                c->work, EAD_ERR_UNSUPPORTED,
                "can be enforced only for items that are no arrays or objects; give the items a type, "
                "or ask for a list and drop repeats afterwards");
    if (s->n_declared == 0) {
        if (s->min > 1 && count_values(c->work, s->members.data[0].value, s->min) < s->min)
            s->max = 0;
        return;
    }
    /* In a tuple, an earlier item could take the last value that a later one needs. */
    bool might_run_out = s->witnesses.count > 0;
    for (size_t i = 1; i < s->members.count && i < s->min; i++) {
        const uint32_t needed = i < s->n_declared ? (uint32_t)i + 1 : s->min;
        might_run_out |= count_values(c->work, s->members.data[i].value, needed) < needed;
    }
    if (might_run_out)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "cannot be enforced in a tuple whose later items have so few values");
}

void ead_count_distinct(ead_schemas *c, ead_shape *container) {
    if (container->kind == EAD_OBJECT && !container->as_grammar_1)
        count_keys(c, container);
    else if (container->unique)
        count_items(c, container);
}
