/* Decides which variable each name means, by Jinja's rules.
 *
 * An assignment makes a variable of its own scope, which starts as a copy of the enclosing one of that
 * name: so `set` in a loop lasts one turn. A scope is settled before those inside it, so they also see
 * what it assigns after them. A name whose first mention is an assignment outside any `if` starts
 * undefined, even if the caller gave it a value. */
#include "text/template/syntax.h"

typedef struct resolver {
    tpl_run *run;
    tpl_scope *scope;
    struct resolver *outer; /* NULL for the caller's variables */
    unsigned branches;      /* how many `if` blocks of this scope are open */
} resolver;

static bool find(const resolver *r, ead_str name, uint32_t *index) {
    *index = 0;
    for (const tpl_slot *slot = r->scope->slots; slot; slot = slot->next, ++*index) {
        ead_tpl_charge_bytes(r->run, name.size);
        if (ead_str_equal(slot->name, name))
            return true;
    }
    return false;
}

/* Searches the enclosing scopes but not the caller's variables, where a failed search leaves `place`. */
static bool find_outside(const resolver *r, ead_str name, tpl_place *place) {
    for (place->hops = 1; r->outer->outer; r = r->outer, place->hops++)
        if (find(r->outer, name, &place->index))
            return true;
    return false;
}

static uint32_t add(const resolver *r, tpl_slot slot) {
    tpl_slot **link = &r->scope->slots;
    while (*link)
        link = &(*link)->next;
    *link = ead_tpl_alloc(r->run, 1, sizeof slot);
    **link = slot;
    return r->scope->n_slots++;
}

static uint32_t find_or_add(const resolver *r, ead_str name) {
    uint32_t index;
    return find(r, name, &index) ? index : add(r, (tpl_slot){.name = name});
}

static void place_name(const resolver *r, tpl_node *node) {
    tpl_slot slot = {.name = ead_tpl_view(node->value)};
    if (find(r, slot.name, &node->place.index))
        return;
    slot.inherits = find_outside(r, slot.name, &slot.source);
    if (slot.inherits && node->kind == NODE_LOAD) {
        node->place = slot.source;
        return;
    }
    if (!slot.inherits && (node->kind == NODE_LOAD || r->branches)) {
        const resolver *outermost = r;
        while (outermost->outer)
            outermost = outermost->outer;
        slot.inherits = true;
        slot.source.index = find_or_add(outermost, slot.name);
    }
    node->place.index = add(r, slot);
}

static void declare(const resolver *r, const tpl_node *parameters) {
    for (const tpl_node *node = parameters; node; node = node->next) {
        if (node->kind == NODE_TUPLE)
            declare(r, node->a); /* no deeper than the parser went */
        else
            find_or_add(r, ead_tpl_view(node->value));
    }
}

static void resolve_scope(resolver *outer, tpl_node *node);

/* A scope is walked twice: for its own names, then for the scopes within it. */
static void walk_children(resolver *r, tpl_node *parent, bool inner_scopes) {
    r->run->line = parent->line;
    ead_tpl_enter(r->run);
    r->branches += parent->kind == NODE_BRANCH;
    tpl_node *const chains[] = {parent->a, parent->b, parent->c, parent->d};
    for (size_t i = 0; i < EAD_COUNT(chains); i++) {
        for (tpl_node *node = chains[i]; node; node = node->next) {
            if (node->kind != NODE_SCOPE)
                walk_children(r, node, inner_scopes);
            else if (inner_scopes)
                resolve_scope(r, node);
            if (!inner_scopes && (node->kind == NODE_LOAD || node->kind == NODE_STORE))
                place_name(r, node);
        }
    }
    r->branches -= parent->kind == NODE_BRANCH;
    ead_tpl_leave(r->run);
}

static void resolve_scope(resolver *outer, tpl_node *node) {
    resolver r = {.run = outer->run, .scope = &node->scope, .outer = outer};
    node->scope = (tpl_scope){0};
    declare(&r, node->a);
    walk_children(&r, node, false);
    walk_children(&r, node, true);
}

tpl_scope ead_tpl_resolve(tpl_run *run, tpl_node *root) {
    tpl_scope variables = {0};
    resolve_scope(&(resolver){.run = run, .scope = &variables}, root);
    return variables;
}
