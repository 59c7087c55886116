/* The `for` statement and its `loop` variable.
 *
 * A loop's filter may read a namespace that its body changes, so items are tested as late as Jinja2 tests
 * them: one at a time, one ahead for `last` and `nextitem`, and all at once for `length`. */
#include "text/template/eval.h"

struct tpl_loop {
    const tpl_node *filter; /* a scope, or NULL */
    tpl_frame *frame;       /* of the statement */
    tpl_value items;
    uint32_t *passed; /* with a filter, the indices of the items that passed it so far */
    size_t n_passed, n_tested;
    size_t turn;
    tpl_value last_seen; /* by loop.changed */
    size_t position;     /* in the arena */
    bool ended;
};

/* Whether the loop will have this turn. */
static bool reaches(tpl_run *run, tpl_loop *loop, size_t turn) {
    if (!loop->filter)
        return turn < loop->items.size;
    ead_tpl_enter(run);
    while (loop->n_passed <= turn && loop->n_tested < loop->items.size) {
        size_t index = loop->n_tested++;
        tpl_region region = ead_tpl_region_begin(run);
        tpl_frame *frame = ead_tpl_frame(run, &loop->filter->scope, loop->frame);
        ead_tpl_assign(run, frame, loop->filter->a, ead_tpl_at(loop->items, index));
        if (ead_tpl_truth(ead_tpl_eval(run, frame, loop->filter->c)))
            loop->passed[loop->n_passed++] = (uint32_t)index;
        ead_tpl_region_end(run, region);
    }
    ead_tpl_leave(run);
    return turn < loop->n_passed;
}

static tpl_value item_of(const tpl_loop *loop, size_t turn) {
    return ead_tpl_at(loop->items, loop->filter ? loop->passed[turn] : turn);
}

static int64_t length_of(tpl_run *run, tpl_loop *loop) {
    reaches(run, loop, SIZE_MAX);
    return (int64_t)(loop->filter ? loop->n_passed : loop->items.size);
}

static tpl_value loop_cycle(tpl_run *run, const tpl_call *call) {
    tpl_value choices = call->rest.positional;
    if (choices.size == 0 || call->rest.named.size)
        ead_tpl_raise(run, "'cycle' takes one or more values");
    return choices.items[call->self.loop->turn % choices.size];
}

static tpl_value loop_changed(tpl_run *run, const tpl_call *call) {
    tpl_loop *loop = call->self.loop;
    bool changed = !ead_tpl_equal(run, loop->last_seen, call->rest.positional);
    if (changed) {
        loop->last_seen = call->rest.positional;
        ead_tpl_changed(run, loop->position);
    }
    return ead_tpl_bool(changed);
}

tpl_value ead_tpl_loop_attribute(tpl_run *run, tpl_value self, ead_str name) {
    static const tpl_builtin methods[] = {
        {"changed", "*", loop_changed, 0}, {"cycle", "*", loop_cycle, 0}, {0}};
    tpl_loop *loop = self.loop;
    int64_t turn = (int64_t)loop->turn;
    if (loop->ended)
        ead_tpl_lack(run, "using 'loop' after its loop has ended");
    if (ead_str_is(name, "index0") || ead_str_is(name, "index"))
        return ead_tpl_int(turn + !ead_str_ends(name, "0"));
    if (ead_str_is(name, "first"))
        return ead_tpl_bool(turn == 0);
    if (ead_str_is(name, "last"))
        return ead_tpl_bool(!reaches(run, loop, loop->turn + 1));
    if (ead_str_is(name, "previtem") && turn > 0)
        return item_of(loop, loop->turn - 1);
    if (ead_str_is(name, "nextitem") && reaches(run, loop, loop->turn + 1))
        return item_of(loop, loop->turn + 1);
    if (ead_str_is(name, "length"))
        return ead_tpl_int(length_of(run, loop));
    if (ead_str_is(name, "revindex0") || ead_str_is(name, "revindex"))
        return ead_tpl_int(length_of(run, loop) - turn - ead_str_ends(name, "0"));
    if (ead_str_is(name, "depth0") || ead_str_is(name, "depth"))
        return ead_tpl_int(!ead_str_ends(name, "0"));
    const tpl_builtin *method = ead_tpl_lookup(methods, name);
    return method ? ead_tpl_bind(run, method, self) : TPL_EMPTY(TPL_ABSENT);
}

/* Returns whether any turn ran to the end of the body. That, not whether there was one, keeps `else` off. */
static bool run_turns(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    tpl_value sequence = ead_tpl_eval(run, frame, node->a), items = ead_tpl_iterate(run, sequence);
    size_t position = ead_tpl_position(run);
    tpl_loop *loop = ead_tpl_alloc(run, 1, sizeof *loop);
    *loop = (tpl_loop){.filter = node->b, .frame = frame, .items = items, .position = position};
    if (loop->filter) {
        ead_tpl_charge_bytes(run, items.size);
        loop->passed = ead_tpl_alloc(run, items.size, sizeof *loop->passed);
    }
    if (sequence.kind == TPL_GENERATOR)
        sequence.object->interrupted = true;

    const tpl_node *body = node->c;
    bool completed = false, broken = false;
    for (; !broken && reaches(run, loop, loop->turn); loop->turn++) {
        tpl_region region = ead_tpl_region_begin(run);
        tpl_frame *inner = ead_tpl_frame(run, &body->scope, frame);
        ead_tpl_assign(run, inner, body->a, item_of(loop, loop->turn));
        ead_tpl_assign(run, inner, body->a->next, (tpl_value){.kind = TPL_LOOP, .loop = loop});
        ead_tpl_execute(run, inner, body);
        ead_tpl_region_end(run, region);
        completed |= run->flow == TPL_FLOW_NEXT;
        broken = run->flow == TPL_FLOW_BREAK;
        run->flow = TPL_FLOW_NEXT;
    }
    loop->ended = true;
    if (sequence.kind == TPL_GENERATOR)
        sequence.object->interrupted = broken;
    return completed;
}

void ead_tpl_run_loop(tpl_run *run, tpl_frame *frame, const tpl_node *node) {
    ead_tpl_enter(run);
    tpl_region region = ead_tpl_region_begin(run);
    if (!run_turns(run, frame, node) && node->d)
        ead_tpl_execute(run, ead_tpl_frame(run, &node->d->scope, frame), node->d);
    ead_tpl_region_end(run, region);
    ead_tpl_leave(run);
}
