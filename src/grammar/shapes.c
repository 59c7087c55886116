#include "grammar/shapes.h"

ead_form *ead_form_create(ead_work *work) {
    return ead_work_alloc(work, 1, sizeof(ead_form));
}

ead_shape *ead_shape_create(ead_work *work, ead_shape_kind kind) {
    ead_shape *s;
    EAD_NEW(work, s, 1);
    s->kind = kind;
    s->mark = ++work->n_marks;
    s->max = EAD_UNBOUNDED;
    return s;
}

static void measure_least(ead_work *work, ead_shape *s) {
    const ead_dfa *dfa = s->dfa;
    const size_t n = dfa->n_states;
    s->least = ead_work_alloc(work, s->min, n * sizeof *s->least);
    for (size_t row = 0; row < s->min; row++) {
        ead_work_spend(work, dfa->states[n].first);
        for (uint32_t state = 0; state < n; state++) {
            size_t best = EAD_UNBOUNDED;
            for (const ead_edge *e = ead_edges_of(dfa, state); e < ead_edges_of(dfa, state + 1); e++)
                best = ead_min(best, row ? s->least[(row - 1) * n + e->to] : dfa->states[e->to].shortest);
            s->least[row * n + state] = (uint32_t)best + (best != EAD_UNBOUNDED);
        }
    }
}

ead_shape *ead_shape_of_text(ead_work *work, ead_shape_kind kind, ead_dfa *dfa, uint32_t min, uint32_t max) {
    ead_shape *s = ead_shape_create(work, kind);
    s->dfa = dfa;
    s->min = min;
    s->max = max;
    if (dfa->n_states == 0 || min > max)
        return s;
    if (min > 0)
        measure_least(work, s);
    s->possible = ead_can_end(s, 0, 0);
    return s;
}

ead_shape *ead_shape_of_root(ead_work *work, ead_form *form) {
    ead_shape *s = ead_shape_create(work, EAD_ROOT);
    EAD_PUSH(work, s->members, (ead_member){.value = form});
    ead_work_keep(s);
    ead_work_keep(s->members.data);
    return s;
}

/* ---- Pruning ---- */

static bool is_usable(const ead_member *m) {
    return (!m->key || m->key->possible) && m->value->possible;
}

static uint32_t most_items(const ead_shape *s) {
    for (uint32_t i = 0; i < s->members.count; i++)
        if (!is_usable(&s->members.data[i]))
            return (uint32_t)ead_min(i, s->max);
    return s->members.count > s->n_declared ? s->max : (uint32_t)ead_min(s->n_declared, s->max);
}

static bool object_is_possible(const ead_shape *s) {
    uint64_t required = 0, keys = 0;
    for (uint32_t i = 0; i < s->members.count; i++) {
        const ead_member *m = &s->members.data[i];
        if (m->required && !is_usable(m))
            return false;
        required += m->required;
        keys += is_usable(m) ? m->n_keys : 0;
    }
    return s->min <= s->max && required <= s->max && keys >= s->min;
}

static bool can_meet_demands(const ead_shape *s) {
    uint32_t met = 0;
    for (size_t i = 0; i < s->witnesses.count; i++) {
        const ead_witness *w = &s->witnesses.data[i];
        met |= (!w->key || w->key->possible) && w->value->possible ? w->demand : 0;
    }
    return met == s->demands && (!met || s->kind == EAD_OBJECT || most_items(s) > s->n_declared);
}

void ead_forms_judge(ead_work *work, ead_form *const *forms, size_t count) {
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = count; i-- > 0;) { /* inner forms mostly come later */
            ead_form *form = forms[i];
            for (size_t j = 0; j < form->shapes.count; j++) {
                ead_shape *s = form->shapes.data[j];
                ead_work_spend(work, 2 + (s->possible ? 0 : s->members.count));
                if (!s->possible && !s->dfa)
                    s->possible = (s->kind == EAD_ARRAY ? s->min <= most_items(s) : object_is_possible(s)) &&
                                  can_meet_demands(s);
                changed |= s->possible && !form->possible;
                form->possible |= s->possible;
            }
        }
    }
}

static void prune_members(ead_shape *s) {
    uint32_t kept = 0, n_declared = 0;
    for (uint32_t i = 0; i < s->members.count; i++) {
        if (is_usable(&s->members.data[i])) {
            s->members.data[kept++] = s->members.data[i];
            n_declared += i < s->n_declared;
        }
    }
    s->members.count = kept;
    s->n_declared = n_declared;
    s->n_required = 0;
    for (uint32_t i = kept; i-- > 0;) {
        s->members.data[i].required_after = s->n_required;
        s->n_required += s->members.data[i].required;
    }
}

void ead_form_prune(ead_form *form) {
    size_t kept = 0;
    for (size_t i = 0; i < form->shapes.count; i++) {
        ead_shape *s = form->shapes.data[i];
        if (!s->possible)
            continue;
        form->shapes.data[kept++] = s;
        if (s->kind == EAD_ARRAY)
            s->max = most_items(s);
        else if (s->kind == EAD_OBJECT)
            prune_members(s);
        void *blocks[] = {
            s,
            s->members.data,
            s->witnesses.data,
            s->least,
            s->dfa,
            s->dfa ? s->dfa->states : NULL,
            s->dfa ? s->dfa->edges : NULL,
        };
        for (size_t j = 0; j < EAD_COUNT(blocks); j++)
            ead_work_keep(blocks[j]);
    }
    form->shapes.count = kept;
    ead_work_keep(form);
    ead_work_keep(form->shapes.data);
}
