/* Compiling bounds the alternatives of each form, but forms add up while a reply has not yet told the
 * branches of a union apart. A mask then fails, which that of a lenient schema must never do. So this visits
 * each set of forms that could be open together. */
#include "grammar/schema.h"

typedef EAD_LIST(ead_form *) forms;
typedef EAD_LIST(ead_shape *) shapes;

typedef struct {
    ead_schemas *c;
    ead_interner sets; /* of forms; the value is the union that opened them together, if any */
} search;

static void add_form(ead_work *work, forms *set, ead_form *form) {
    ead_work_spend(work, 1 + set->count);
    for (size_t i = 0; i < set->count; i++)
        if (set->data[i] == form)
            return;
    EAD_PUSH(work, *set, form);
}

/* Frees the set. */
static void visit_later(search *s, forms *set, ead_form *opener) {
    const size_t known = s->sets.entries.count;
    if (ead_intern(s->c->work, &s->sets, set->data, set->count * sizeof(ead_form *)) == known)
        s->sets.entries.data[known].value = set->count > 1 ? opener : NULL;
    ead_work_free(s->c->work, set->data);
}

/* Leaves out the set's own patterns if that can help, and otherwise blames the union. */
static _Noreturn void refuse(ead_schemas *c, const forms *set, const ead_form *opener, bool for_patterns) {
    for (size_t i = 0; for_patterns && i < set->count; i++)
        c->has_loosened |= ead_loosen_keyword(c, set->data[i]->source, "pattern");
    c->choice = opener ? opener->choice : (ead_origin){0};
    c->is_too_wide = true;
    ead_schemas_point(c, opener ? opener->source : c->root, NULL);
    ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "too many branches can be open at once");
}

/* The different shapes of some forms. */
static shapes shapes_of(ead_schemas *c, const forms *set, const ead_form *opener, bool are_keys) {
    ead_interner seen = {0};
    shapes all = {0};
    size_t patterns = 0;
    for (size_t i = 0; i < set->count; i++) {
        for (size_t j = 0; j < set->data[i]->shapes.count; j++) {
            ead_shape *shape = set->data[i]->shapes.data[j];
            if (ead_intern(c->work, &seen, &(uintptr_t){(uintptr_t)shape}, sizeof(uintptr_t)) < all.count)
                continue;
            EAD_PUSH(c->work, all, shape);
            patterns += ead_is_pattern(shape);
        }
    }
    ead_interner_free(c->work, &seen);
    if (patterns > EAD_MOST_PATTERNS || (!are_keys && all.count > EAD_MOST_SHAPES))
        refuse(c, set, opener, patterns > EAD_MOST_PATTERNS && !are_keys);
    return all;
}

static void add_undeclared_values(ead_work *work, forms *set, const ead_shape *shape) {
    for (size_t i = shape->n_declared; i < shape->members.count; i++)
        add_form(work, set, shape->members.data[i].value);
    for (size_t i = 0; i < shape->witnesses.count; i++)
        add_form(work, set, shape->witnesses.data[i].value);
}

static void visit_items(search *s, const shapes *all, ead_form *opener) {
    for (size_t index = 0, positions = 0; index <= positions; index++) {
        forms set = {0};
        ead_work_spend(s->c->work, all->count);
        for (size_t i = 0; i < all->count; i++) {
            const ead_shape *shape = all->data[i];
            if (shape->kind == EAD_ARRAY && index < shape->n_declared)
                add_form(s->c->work, &set, shape->members.data[index].value);
            else if (shape->kind == EAD_ARRAY)
                add_undeclared_values(s->c->work, &set, shape);
            positions = ead_max(positions, shape->kind == EAD_ARRAY ? shape->n_declared : 0);
        }
        visit_later(s, &set, opener);
    }
}

/* A key that one object declares is taken to fit each class of undeclared keys in the others. */
static void visit_properties(search *s, const shapes *all, ead_form *opener) {
    ead_work *work = s->c->work;
    ead_interner names = {0};
    EAD_LIST(forms) sets = {0};
    forms undeclared = {0}, keys = {0};
    size_t n_objects = 0;
    for (size_t i = 0; i < all->count; i++) {
        const ead_shape *shape = all->data[i];
        if (shape->kind != EAD_OBJECT)
            continue;
        n_objects++;
        add_undeclared_values(work, &undeclared, shape);
        for (size_t j = shape->n_declared; j < shape->members.count; j++)
            add_form(work, &keys, shape->members.data[j].key);
        for (size_t j = 0; j < shape->n_declared; j++) {
            const ead_member *member = &shape->members.data[j];
            const uint32_t name = ead_intern(work, &names, &member->stamp, sizeof member->stamp);
            if (name == sets.count)
                EAD_PUSH(work, sets, (forms){0});
            add_form(work, &sets.data[name], member->value);
        }
    }
    ead_work_free(work, shapes_of(s->c, &keys, opener, true).data);
    for (size_t i = 0; i < sets.count; i++) {
        for (size_t j = 0; n_objects > 1 && j < undeclared.count; j++)
            add_form(work, &sets.data[i], undeclared.data[j]);
        visit_later(s, &sets.data[i], opener);
    }
    visit_later(s, &undeclared, opener);
    ead_work_free(work, keys.data);
    ead_work_free(work, sets.data);
    ead_interner_free(work, &names);
}

/* Most schemas, with those before them, have too few shapes in all to be too broad anywhere. */
static bool is_small(ead_schemas *c) {
    ead_interner patterns = {0};
    size_t counts[EAD_ROOT] = {0}, most = 0;
    for (size_t i = 0; i < c->made.count && most <= EAD_MOST_SHAPES; i++) {
        ead_work_spend(c->work, 1 + c->made.data[i]->shapes.count);
        for (size_t j = 0; j < c->made.data[i]->shapes.count; j++) {
            const ead_shape *shape = c->made.data[i]->shapes.data[j];
            counts[shape->kind]++;
            most = ead_max(most, counts[shape->kind]);
            if (ead_is_pattern(shape))
                ead_intern(c->work, &patterns, &(uintptr_t){(uintptr_t)shape}, sizeof(uintptr_t));
        }
    }
    const bool small = most <= EAD_MOST_SHAPES && patterns.entries.count <= EAD_MOST_PATTERNS;
    ead_interner_free(c->work, &patterns);
    return small;
}

void ead_check_breadth(ead_schemas *c, ead_form *form) {
    if (is_small(c))
        return;
    search s = {.c = c};
    ead_intern(c->work, &s.sets, (const void *)&form, sizeof(ead_form *));
    for (size_t i = 0; i < s.sets.entries.count; i++) {
        const ead_entry entry = s.sets.entries.data[i];
        const forms set = {.data = (ead_form **)entry.key, .count = entry.size / sizeof(ead_form *)};
        ead_form *opener = set.count == 1 ? set.data[0] : entry.value;
        const shapes all = shapes_of(c, &set, opener, false);
        visit_items(&s, &all, opener);
        visit_properties(&s, &all, opener);
        ead_work_free(c->work, all.data);
    }
    ead_interner_free(c->work, &s.sets);
}
