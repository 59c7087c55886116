/* From a pattern's tree to a nondeterministic program, and from that to an automaton by subsets.
 *
 * A state is a set of threads. A thread is a place in the program and its debts: one for each lookaround that
 * it has passed and that is not yet decided. A debt is itself a state, which the rest of the text must, or
 * must not, take to a match.
 *
 * Which debt a lookaround incurs depends on the context, that is, on the text so far. A lookahead's is the
 * start of its own program. A lookbehind's program runs beside the pattern's from the start of the text, and
 * its debt is what its threads that match here still owe: mostly nothing, or there are none. */
#include "grammar/pattern.h"

#include <stdlib.h>

enum { MOST_REPEATS = 100000 };

typedef enum { READ, FORK, AT_START, OWE, MATCH_HERE, MATCH_ANY_REST } opcode;

/* A count makes copies of its body. Of two threads at the same point in different copies, the one with the
 * higher rank can match all that the other can, so the other is dropped. That keeps a.{0,40}$ from exploding.
 * It is done for the innermost two counts. */
enum { RANKED_COUNTS = 2 };

typedef struct {
    uint32_t family; /* what is the same in all copies, or 0 */
    uint32_t rank;
} copy_rank;

typedef struct {
    uint8_t op;
    bool negated;
    uint32_t next;
    uint32_t operand;                  /* READ: a set. FORK: the other place. OWE: a lookaround */
    copy_rank rankings[RANKED_COUNTS]; /* READ: its family is its place in the first copy */
} instruction;

typedef struct {
    uint32_t start;
    bool behind;
} lookaround;

/* A context has one of these for each lookaround. */
typedef struct {
    uint32_t debt;    /* a state */
    uint32_t tracker; /* the state of a lookbehind's program */
} outlook;

typedef struct {
    uint32_t place, debts;
} thread;

typedef struct {
    uint32_t visited;                 /* the last closure that came to it */
    uint32_t families[RANKED_COUNTS]; /* of the threads that differ from it only in rank, or 0 */
} thread_note;

typedef struct {
    uint32_t pass, rank; /* the highest rank in the last pass that met it */
} family_note;

/* What is made first, and so has a known number. A debt is twice its state, plus 1 if it is negated. */
enum { HERE, ANY_REST };
enum { EVERY_CHARACTER, NEWLINE };
enum { NEVER, ALWAYS };
enum { AT_END };
enum { FIRST_CONTEXT };
enum { NO_DEBTS, BROKEN = INT32_MAX };

typedef struct {
    uint32_t low, group;
} interval;

typedef struct {
    ead_work *work;
    EAD_LIST(instruction) program;
    EAD_LIST(lookaround) looks; /* each comes after those inside it */
    bool looks_behind;
    ead_interner sets, threads, families, debts, states, contexts;

    const outlook *context; /* where closures are now taken */
    bool at_start;
    ead_numbers successors; /* [context][group], as far as they are known; otherwise FIRST_CONTEXT */

    EAD_LIST(interval) intervals; /* they divide the codes, and the last is past them */
    ead_interner groups;          /* of characters that no set tells apart: a bit for each set */

    ead_numbers stack; /* lists that are being made, the innermost last */
    EAD_LIST(thread_note) thread_notes;
    EAD_LIST(family_note) family_notes;
    uint32_t passes;
} nfa_compiler;

/* ---- The program, from its end backwards ---- */

static uint32_t emit(nfa_compiler *c, opcode op, uint32_t next, uint32_t operand) {
    EAD_PUSH(c->work, c->program, (instruction){.op = (uint8_t)op, .next = next, .operand = operand});
    return (uint32_t)c->program.count - 1;
}

static uint32_t emit_tree(nfa_compiler *c, const ead_regex *node, uint32_t next);

/* Emits a copy of a repeat's body. The first that is ranked begins at `first`, and rank 0 is none. */
static uint32_t emit_copy(nfa_compiler *c, const ead_regex *body, uint32_t next, size_t first,
                          uint32_t rank) {
    const size_t begin = c->program.count;
    const uint32_t start = emit_tree(c, body, next);
    for (size_t at = begin; rank && at < c->program.count; at++) {
        instruction *in = &c->program.data[at];
        copy_rank *slot = in->rankings;
        while (slot < in->rankings + RANKED_COUNTS && slot->family)
            slot++;
        if (in->op == READ && slot < in->rankings + RANKED_COUNTS)
            *slot = (copy_rank){.family = (uint32_t)(first + at - begin), .rank = rank};
    }
    return start;
}

/* A copy ranks higher if more copies may follow it, or where there is no maximum, if fewer must. */
static uint32_t emit_repeat(nfa_compiler *c, const ead_regex *node, uint32_t next) {
    const bool endless = node->max == EAD_UNBOUNDED;
    if ((endless ? node->min : node->max) > MOST_REPEATS)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "a count in the pattern is above %d", MOST_REPEATS);
    const uint32_t optional = endless ? 0 : node->max - node->min;
    const bool ranked = endless ? node->min > 1 : optional > 1;
    uint32_t start = endless ? emit(c, FORK, next, 0) : next;
    const size_t first = c->program.count;
    if (endless) {
        const uint32_t body = emit_copy(c, node->last, start, first, ranked ? node->min + 1 : 0);
        c->program.data[start].operand = body;
    }
    for (uint32_t i = 0; i < optional; i++)
        start = emit(c, FORK, next, emit_copy(c, node->last, start, first, ranked ? i + 1 : 0));
    for (uint32_t i = 0; i < node->min; i++) {
        const uint32_t rank = endless ? node->min - i : i == 0 ? optional + 1 : 0;
        start = emit_copy(c, node->last, start, first, ranked ? rank : 0);
    }
    return start;
}

static uint32_t emit_tree(nfa_compiler *c, const ead_regex *node, uint32_t next) {
    assert(node); /* only a sequence may have no part */
    ead_work_spend(c->work, 4);
    uint32_t start = next;
    switch (node->kind) {
    case EAD_RE_SET:
        return emit(c, READ, next, node->set);
    case EAD_RE_SEQUENCE:
        for (const ead_regex *part = node->last; part; part = part->previous)
            start = emit_tree(c, part, start);
        break;
    case EAD_RE_EITHER:
        start = emit_tree(c, node->last, next);
        for (const ead_regex *part = node->last->previous; part; part = part->previous)
            start = emit(c, FORK, start, emit_tree(c, part, next));
        break;
    case EAD_RE_REPEAT:
        return emit_repeat(c, node, next);
    case EAD_RE_START:
        return emit(c, AT_START, next, 0);
    case EAD_RE_AHEAD:
    case EAD_RE_BEHIND:
    case EAD_RE_END:
    case EAD_RE_LINE_END:
        start = emit(c, OWE, next, node->look);
        c->program.data[start].negated = node->negated;
        break;
    }
    return start;
}

static uint32_t emit_any_prefix(nfa_compiler *c, uint32_t next) {
    const uint32_t skip = emit(c, READ, (uint32_t)c->program.count + 1, EVERY_CHARACTER);
    return emit(c, FORK, next, skip);
}

/* A lookaround has one program, however many copies a count makes of it. */
static void emit_lookarounds(nfa_compiler *c, ead_regex *node) {
    for (ead_regex *part = node->last; part; part = part->previous)
        emit_lookarounds(c, part);
    lookaround look = {.behind = node->kind == EAD_RE_BEHIND};
    node->look = AT_END;
    if (node->kind == EAD_RE_AHEAD)
        look.start = emit_tree(c, node->last, ANY_REST);
    else if (node->kind == EAD_RE_BEHIND)
        look.start = emit_any_prefix(c, emit_tree(c, node->last, HERE));
    else if (node->kind == EAD_RE_LINE_END)
        look.start = emit(c, FORK, HERE, emit(c, READ, HERE, NEWLINE));
    else
        return;
    node->look = (uint32_t)c->looks.count;
    c->looks_behind |= look.behind;
    EAD_PUSH(c->work, c->looks, look);
}

/* ---- Lists ---- */

static int ascending(const void *a, const void *b) {
    const uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

/* Pops the stack down to `base`, and returns the number of that set. */
static uint32_t pop_set(nfa_compiler *c, ead_interner *interner, size_t base) {
    const size_t count = c->stack.count - base;
    if (count == 0)
        return ead_intern(c->work, interner, NULL, 0);
    uint32_t *items = c->stack.data + base;
    ead_work_spend(c->work, 12 * count);
    qsort(items, count, sizeof *items, ascending);
    size_t distinct = 1;
    for (size_t i = 1; i < count; i++)
        if (items[i] != items[distinct - 1])
            items[distinct++] = items[i];
    c->stack.count = base;
    return ead_intern(c->work, interner, items, distinct * sizeof *items);
}

typedef struct {
    const uint32_t *items;
    size_t count;
} set;

static set set_of(const ead_interner *interner, uint32_t number) {
    const ead_entry *entry = &interner->entries.data[number];
    return (set){entry->key, entry->size / sizeof(uint32_t)};
}

static thread thread_of(const nfa_compiler *c, uint32_t number) {
    return *(const thread *)c->threads.entries.data[number].key;
}

/* Families are numbered from 1. */
static uint32_t family_of(nfa_compiler *c, thread first) {
    const uint32_t number = 1 + ead_intern(c->work, &c->families, &first, sizeof first);
    while (number >= c->family_notes.count)
        EAD_PUSH(c->work, c->family_notes, (family_note){0});
    return number;
}

static void push_thread(nfa_compiler *c, uint32_t place, uint32_t debts) {
    if (debts == BROKEN)
        return;
    const uint32_t number = ead_intern(c->work, &c->threads, &(thread){place, debts}, sizeof(thread));
    if (number == c->thread_notes.count) {
        const copy_rank *rankings = c->program.data[place].rankings;
        thread_note note = {0};
        for (size_t i = 0; i < RANKED_COUNTS && rankings[i].family; i++)
            note.families[i] = family_of(c, (thread){rankings[i].family, debts});
        EAD_PUSH(c->work, c->thread_notes, note);
    }
    EAD_PUSH(c->work, c->stack, number);
}

/* Leaves out a debt that is paid. Returns false for one that never can be. */
static bool push_debt(nfa_compiler *c, uint32_t debt) {
    if (debt / 2 == NEVER || debt / 2 == ALWAYS)
        return (debt / 2 == ALWAYS) != debt % 2;
    EAD_PUSH(c->work, c->stack, debt);
    return true;
}

/* ---- Subsets ---- */

static uint32_t add_debt(nfa_compiler *c, uint32_t debts, uint32_t debt) {
    const size_t base = c->stack.count;
    if (!push_debt(c, debt))
        return BROKEN;
    const set old = set_of(&c->debts, debts);
    for (size_t i = 0; i < old.count; i++)
        EAD_PUSH(c->work, c->stack, old.items[i]);
    return pop_set(c, &c->debts, base);
}

static uint32_t rank_of(const nfa_compiler *c, uint32_t number, size_t level) {
    return c->program.data[thread_of(c, number).place].rankings[level].rank;
}

/* Of the threads from `base` on, keeps only the highest of each family. */
static void drop_outranked(nfa_compiler *c, size_t base, size_t level) {
    c->passes++;
    for (size_t i = base; i < c->stack.count; i++) {
        const uint32_t number = c->stack.data[i], family = c->thread_notes.data[number].families[level];
        if (!family)
            continue;
        family_note *best = &c->family_notes.data[family];
        if (best->pass != c->passes || best->rank < rank_of(c, number, level))
            *best = (family_note){.pass = c->passes, .rank = rank_of(c, number, level)};
    }
    size_t kept = base;
    for (size_t i = base; i < c->stack.count; i++) {
        const uint32_t number = c->stack.data[i], family = c->thread_notes.data[number].families[level];
        if (!family || c->family_notes.data[family].rank == rank_of(c, number, level))
            c->stack.data[kept++] = number;
    }
    c->stack.count = kept;
}

/* Pops threads down to `base`, and returns the state of all that they reach without reading. */
static uint32_t close_over(nfa_compiler *c, size_t base) {
    size_t kept = base;
    c->passes++;
    for (size_t i = base; i < c->stack.count; i++) {
        const uint32_t number = c->stack.data[i];
        if (c->thread_notes.data[number].visited == c->passes)
            continue;
        c->thread_notes.data[number].visited = c->passes;
        const thread t = thread_of(c, number);
        const instruction in = c->program.data[t.place];
        if (in.op == MATCH_ANY_REST && t.debts == NO_DEBTS) {
            c->stack.count = base;
            return ALWAYS;
        }
        if (in.op == FORK)
            push_thread(c, in.operand, t.debts);
        if (in.op == FORK || (in.op == AT_START && c->at_start))
            push_thread(c, in.next, t.debts);
        else if (in.op == OWE)
            push_thread(c, in.next, add_debt(c, t.debts, 2 * c->context[in.operand].debt + in.negated));
        else if (in.op != AT_START)
            c->stack.data[kept++] = number;
    }
    c->stack.count = kept;
    for (size_t level = 0; level < RANKED_COUNTS && c->family_notes.count; level++)
        drop_outranked(c, base, level);
    return pop_set(c, &c->states, base);
}

static uint32_t state_at(nfa_compiler *c, uint32_t place) {
    push_thread(c, place, NO_DEBTS);
    return close_over(c, 0);
}

static uint32_t step(nfa_compiler *c, uint32_t state, const uint8_t *group);

static uint32_t step_debts(nfa_compiler *c, uint32_t debts, const uint8_t *group) {
    const size_t base = c->stack.count;
    const set old = set_of(&c->debts, debts);
    for (size_t i = 0; i < old.count; i++) {
        if (!push_debt(c, 2 * step(c, old.items[i] / 2, group) + old.items[i] % 2)) {
            c->stack.count = base;
            return BROKEN;
        }
    }
    return old.count ? pop_set(c, &c->debts, base) : NO_DEBTS;
}

static uint32_t step(nfa_compiler *c, uint32_t state, const uint8_t *group) {
    const size_t base = c->stack.count;
    const set threads = set_of(&c->states, state);
    ead_work_spend(c->work, 1 + threads.count);
    for (size_t i = 0; i < threads.count; i++) {
        const thread t = thread_of(c, threads.items[i]);
        const instruction in = c->program.data[t.place];
        if (in.op == MATCH_ANY_REST || (in.op == READ && group[in.operand / 8] >> in.operand % 8 & 1))
            push_thread(c, in.next, step_debts(c, t.debts, group));
    }
    return c->stack.count == base ? NEVER : close_over(c, base);
}

static bool accepts(nfa_compiler *c, uint32_t state) {
    const set threads = set_of(&c->states, state);
    ead_work_spend(c->work, 1 + threads.count);
    for (size_t i = 0; i < threads.count; i++) {
        const thread t = thread_of(c, threads.items[i]);
        const set debts = set_of(&c->debts, t.debts);
        bool matches = t.place == HERE || t.place == ANY_REST;
        for (size_t j = 0; matches && j < debts.count; j++)
            matches = accepts(c, debts.items[j] / 2) != debts.items[j] % 2;
        if (matches)
            return true;
    }
    return false;
}

/* ---- Contexts ---- */

static uint32_t debt_behind(nfa_compiler *c, uint32_t tracker) {
    const set threads = set_of(&c->states, tracker);
    for (size_t i = 0; i < threads.count; i++) {
        const thread t = thread_of(c, threads.items[i]);
        if (t.place == HERE)
            push_thread(c, ANY_REST, t.debts);
    }
    return close_over(c, 0);
}

/* The context after a character of the group, or with NULL the first. Each outlook needs only earlier ones.
 */
static uint32_t make_context(nfa_compiler *c, const outlook *before, const uint8_t *group) {
    const size_t count = c->looks.count;
    outlook *context;
    EAD_NEW(c->work, context, count + 1); /* one more sets the first context apart from any other */
    c->context = context;
    c->at_start = !before;
    for (size_t i = 0; i < count; i++) {
        const lookaround look = c->looks.data[i];
        if (look.behind)
            context[i].tracker = before ? step(c, before[i].tracker, group) : state_at(c, look.start);
        context[i].debt = look.behind ? debt_behind(c, context[i].tracker) : state_at(c, look.start);
    }
    const uint32_t number = ead_intern(c->work, &c->contexts, context, (count + !before) * sizeof *context);
    c->context = c->contexts.entries.data[number].key;
    ead_work_free(c->work, context);
    return number;
}

/* Enters the context that follows. Without a lookbehind, that is always the same. */
static uint32_t step_context(nfa_compiler *c, uint32_t from, size_t group) {
    const size_t at = c->looks_behind ? from * c->groups.entries.count + group : 0;
    while (at >= c->successors.count)
        EAD_PUSH(c->work, c->successors, FIRST_CONTEXT);
    if (c->successors.data[at] == FIRST_CONTEXT)
        c->successors.data[at] =
            make_context(c, c->contexts.entries.data[from].key, c->groups.entries.data[group].key);
    c->context = c->contexts.entries.data[c->successors.data[at]].key;
    return c->successors.data[at];
}

/* ---- The automaton ---- */

static void group_characters(nfa_compiler *c) {
    const size_t n_sets = c->sets.entries.count, size = ead_div_up(n_sets, 8);
    for (uint32_t s = 0; s < n_sets; s++) {
        const set bounds = set_of(&c->sets, s);
        for (size_t i = 0; i < bounds.count; i++)
            EAD_PUSH(c->work, c->stack, bounds.items[i] + i % 2);
    }
    const set cuts = set_of(&c->groups, pop_set(c, &c->groups, 0));
    ead_interner groups = {0};
    uint32_t *passed; /* for each set, how many of its bounds */
    uint8_t *bits;
    EAD_NEW(c->work, passed, n_sets);
    EAD_NEW(c->work, bits, size);
    for (size_t i = 0; i < cuts.count; i++) {
        ead_work_spend(c->work, n_sets);
        for (uint32_t s = 0; s < n_sets; s++) {
            const set bounds = set_of(&c->sets, s);
            if (passed[s] < bounds.count && bounds.items[passed[s]] + passed[s] % 2 == cuts.items[i]) {
                passed[s]++;
                bits[s / 8] ^= (uint8_t)(1 << s % 8);
            }
        }
        EAD_PUSH(c->work, c->intervals, (interval){cuts.items[i], ead_intern(c->work, &groups, bits, size)});
    }
    ead_work_free(c->work, passed);
    ead_work_free(c->work, bits);
    ead_interner_free(c->work, &c->groups);
    c->groups = groups;
}

typedef struct {
    uint32_t state, context;
} position;

/* The number of the position after a character of the group, or EAD_UNBOUNDED. */
static uint32_t target_of(nfa_compiler *c, ead_interner *reached, position from, size_t group) {
    const uint8_t *bits = c->groups.entries.data[group].key;
    if (!(bits[0] >> EVERY_CHARACTER & 1))
        return EAD_UNBOUNDED;
    position next = {.context = step_context(c, from.context, group)};
    next.state = step(c, from.state, bits);
    if (next.state == ALWAYS || !c->looks_behind)
        next.context = FIRST_CONTEXT; /* it makes no difference */
    return next.state == NEVER ? EAD_UNBOUNDED : ead_intern(c->work, reached, &next, sizeof next);
}

static ead_dfa *determinise(nfa_compiler *c, uint32_t start) {
    ead_interner reached = {0};
    ead_dfa_draft draft = {0};
    uint32_t *targets;
    EAD_NEW(c->work, targets, c->groups.entries.count);
    position first = {.context = make_context(c, NULL, NULL)};
    first.state = state_at(c, start);
    ead_intern(c->work, &reached, &first, sizeof first);
    for (size_t i = 0; i < reached.entries.count; i++) {
        const position from = *(const position *)reached.entries.data[i].key;
        ead_dfa_begin_state(c->work, &draft, accepts(c, from.state));
        for (size_t g = 0; g < c->groups.entries.count; g++)
            targets[g] = target_of(c, &reached, from, g);
        ead_work_spend(c->work, c->intervals.count);
        for (const interval *at = c->intervals.data; at + 1 < c->intervals.data + c->intervals.count; at++)
            if (targets[at->group] != EAD_UNBOUNDED)
                ead_dfa_add_edge(c->work, &draft, at->low, at[1].low - 1, targets[at->group]);
    }
    ead_work_free(c->work, targets);
    ead_interner_free(c->work, &reached);
    return ead_dfa_finish(c->work, &draft);
}

static void prepare(nfa_compiler *c) {
    static const ead_range every[] = {{0, EAD_FIRST_SURROGATE - 1}, {EAD_LAST_SURROGATE + 1, EAD_LAST_CODE}};
    ead_intern(c->work, &c->sets, every, sizeof every);
    ead_intern(c->work, &c->sets, &(ead_range){'\n', '\n'}, sizeof(ead_range));
    emit(c, MATCH_HERE, HERE, 0);
    emit(c, MATCH_ANY_REST, ANY_REST, 0);
    EAD_PUSH(c->work, c->looks, (lookaround){.start = HERE});
    pop_set(c, &c->debts, 0);
    pop_set(c, &c->states, 0);
    push_thread(c, ANY_REST, NO_DEBTS);
    pop_set(c, &c->states, 0);
}

ead_dfa *ead_regex_compile(ead_work *work, ead_str pattern, ead_pattern_use use, uint32_t grammar,
                           ead_lengths *lengths) {
    nfa_compiler c = {.work = work};
    prepare(&c);
    const bool whole = use == EAD_MATCHES_WHOLE;
    ead_regex *tree = ead_regex_parse(work, pattern, use == EAD_MIGHT_MATCH_WITHIN, grammar, &c.sets);
    if (lengths)
        *lengths = ead_regex_lift_counts(tree, whole);
    emit_lookarounds(&c, tree);
    const uint32_t start =
        whole ? emit_tree(&c, tree, HERE) : emit_any_prefix(&c, emit_tree(&c, tree, ANY_REST));
    group_characters(&c);
    ead_dfa *dfa = determinise(&c, start);

    ead_interner *interners[] = {&c.sets,   &c.threads,  &c.families, &c.debts,
                                 &c.states, &c.contexts, &c.groups};
    void *lists[] = {c.program.data, c.looks.data,        c.successors.data,  c.intervals.data,
                     c.stack.data,   c.thread_notes.data, c.family_notes.data};
    for (size_t i = 0; i < EAD_COUNT(interners); i++)
        ead_interner_free(work, interners[i]);
    for (size_t i = 0; i < EAD_COUNT(lists); i++)
        ead_work_free(work, lists[i]);
    return dfa;
}
