#include "grammar/script.h"

#include "grammar/forms.h"
#include "grammar/graph.h"

enum { MOST_GAP = 2 };

typedef struct {
    ead_graph g;
    const ead_constraint *constraint;
    const ead_convention *convention;
    uint32_t text;      /* an answer without a form, once it is under way; or 0 */
    uint32_t reasoning; /* or 0 */
    ead_tips starts;    /* where the answer begins, so calls that have no trigger may take its place */
    ead_tips texts;     /* the other places in free text, where only a trigger starts a call */
} script_writer;

static uint32_t add_scene(script_writer *w, ead_scene scene) {
    return ead_graph_scene(w->g, scene);
}

static void add_marker(script_writer *w, uint32_t from, const char *pattern, uint32_t to) {
    ead_graph_link(w->g, ead_tips_of(w->g, from), pattern, to);
}

static void add_space(script_writer *w, uint32_t from, uint32_t to) {
    for (const char *byte = EAD_MARKER_SPACE; *byte; byte++)
        ead_graph_cue(w->g, from, *byte, to);
}

static void remember(script_writer *w, ead_tips *places, uint32_t scene) {
    EAD_PUSH(w->g.work, *places, (ead_tip){.scene = scene});
}

/* ---- Calls ---- */

/* Adds what leads from the start of a call to its arguments, or with 0 bans that. */
static void add_names(script_writer *w, ead_tips from, const ead_call_spelling *s, uint32_t arguments) {
    const ead_tips before = ead_graph_extend(w->g, from, s->before_name);
    ead_tips named = {0};
    for (uint32_t i = 0; i < w->g.script->tools.count; i++) {
        const ead_script_tool *tool = &w->g.script->tools.data[i];
        if (arguments && !tool->arguments)
            continue;
        const ead_tips ends = ead_graph_extend(w->g, before, tool->name);
        for (size_t k = 0; k < ends.count; k++)
            w->g.script->scenes.data[ends.data[k].scene].tool = i + 1;
        ead_tips_add(w->g, &named, ends);
        ead_work_free(w->g.work, ends.data);
    }
    ead_graph_link(w->g, named, s->after_name, arguments);
}

static void make_rare(ead_tips tips) {
    for (size_t i = 0; i < tips.count; i++)
        tips.data[i].rare = true;
}

/* `from` is what follows the spelling's trigger, or else the starts of the answer. */
static void write_calls(script_writer *w, ead_tips from, const ead_call_spelling *s) {
    const uint32_t after = add_scene(w, (ead_scene){0});
    const uint32_t arguments =
        add_scene(w, (ead_scene){.after_arguments = after,
                                 .after_colon = ead_str_ends(ead_str_of(s->after_name), ":")});
    const ead_tips called = ead_graph_extend(w->g, ead_tips_of(w->g, after), s->after_arguments);
    const ead_tips closed = ead_graph_extend(w->g, called, s->close);
    for (size_t i = 0; i < closed.count; i++)
        w->g.script->scenes.data[closed.data[i].scene].ends = true;
    from = ead_graph_extend(w->g, from, NULL);
    if (s != w->convention->spellings)
        make_rare(from);
    add_names(w, ead_graph_extend(w->g, from, s->open), s, arguments);
    if (s->separator && w->constraint->parallel_tool_calls && !w->constraint->tool_name)
        add_names(w, ead_graph_extend(w->g, called, s->separator), s, arguments);
}

/* Returns the scene after the trigger, which spellings with the same one share. */
static uint32_t add_trigger(script_writer *w, size_t which, uint32_t triggered[EAD_MOST_SPELLINGS]) {
    const ead_call_spelling *spellings = w->convention->spellings;
    for (size_t i = 0; i < which; i++)
        if (spellings[i].trigger && strcmp(spellings[i].trigger, spellings[which].trigger) == 0)
            return triggered[i];
    const bool banned = w->constraint->tool_choice == EAD_CALL_NONE;
    triggered[which] = banned ? 0 : add_scene(w, (ead_scene){.ends_answer = true});
    ead_tips from = ead_graph_extend(w->g, w->starts, NULL);
    ead_tips_add(w->g, &from, w->texts);
    if (which > 0)
        make_rare(from);
    ead_graph_link(w->g, from, spellings[which].trigger, triggered[which]);
    if (which == 0 && !banned && w->reasoning && w->convention->reasoning.call_ends_it)
        add_marker(w, w->reasoning, spellings[which].trigger, triggered[which]);
    return triggered[which];
}

/* What may stand only at the answer's start comes first. Otherwise it would join the scenes that a trigger
 * has in all free text. Where calls are banned, only free text can look like one, and only the usual spelling
 * is banned. */
static void write_tools(script_writer *w) {
    const bool banned = w->constraint->tool_choice == EAD_CALL_NONE;
    const ead_call_spelling *spellings = w->convention->spellings;
    const size_t count = banned ? 1 : ead_spelling_count(w->convention);
    uint32_t triggered[EAD_MOST_SPELLINGS] = {0};
    if (banned && (!w->text || w->convention->headers.next))
        return;
    for (size_t i = 0; i < count; i++) {
        if (!spellings[i].trigger && banned)
            add_names(w, w->starts, &spellings[i], 0);
        else if (!spellings[i].trigger)
            write_calls(w, w->starts, &spellings[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const uint32_t scene = spellings[i].trigger ? add_trigger(w, i, triggered) : 0;
        if (scene)
            write_calls(w, ead_tips_of(w->g, scene), &spellings[i]);
    }
}

/* ---- Reasoning ---- */

static uint32_t add_opening(script_writer *w, ead_scene scene) {
    scene.otherwise = w->text;
    scene.free = scene.ends = w->text != 0;
    return add_scene(w, scene);
}

static void write_reasoning(script_writer *w, uint32_t after) {
    const ead_reasoning_markers *markers = &w->convention->reasoning;
    w->reasoning =
        add_scene(w, (ead_scene){.free = true, .ends = w->text != 0, .reasoning = true, .ends_answer = true});
    add_marker(w, w->reasoning, markers->close, after);
    w->g.script->out_of_budget = add_scene(w, (ead_scene){0});
    add_marker(w, w->g.script->out_of_budget, markers->cut, after);
}

/* White space after the reasoning is no part of the answer. Before a form there is room for a blank line;
 * more belongs to the answer, which is then no call. */
static uint32_t write_after_reasoning(script_writer *w) {
    const uint32_t answer = add_opening(w, (ead_scene){0});
    remember(w, &w->starts, answer);
    if (w->text) {
        add_space(w, answer, answer);
        return answer;
    }
    uint32_t gap = 0;
    for (size_t i = 0; i <= MOST_GAP; i++) {
        const uint32_t earlier = add_scene(w, (ead_scene){.otherwise = answer, .begins_answer = true});
        if (gap)
            ead_graph_cue(w->g, earlier, '\n', gap);
        gap = earlier;
    }
    return gap;
}

/* ---- The reply ---- */

static uint32_t add_header(script_writer *w, uint32_t answer, bool may_reason) {
    const ead_constraint *c = w->constraint;
    const ead_headers *headers = &w->convention->headers;
    const uint32_t header = add_scene(w, (ead_scene){0});
    remember(w, &w->starts, header);
    if (may_reason)
        add_marker(w, header, w->convention->reasoning.open, w->reasoning);
    if (answer)
        add_marker(w, header, headers->answer, answer);
    if (w->text && c->tool_choice != EAD_CALL_NONE)
        add_marker(w, header, headers->preamble, w->text);
    return header;
}

/* A reply that is a run of messages. With a budget, it reasons only once. */
static uint32_t write_messages(script_writer *w) {
    const bool has_answer = w->text || w->g.script->answer;
    const uint32_t answer = has_answer ? add_opening(w, (ead_scene){.begins_answer = true}) : 0;
    const uint32_t between = add_scene(w, (ead_scene){.ends = w->text != 0});
    write_reasoning(w, between);
    if (w->text)
        add_marker(w, w->text, w->convention->reasoning.close, between);
    const uint32_t later = add_header(w, answer, w->constraint->thinking_budget == EAD_NO_BUDGET);
    add_marker(w, between, w->convention->headers.next, later);
    return w->constraint->reasoning == EAD_REASONING_OPEN ? w->reasoning : add_header(w, answer, true);
}

static uint32_t write_start(script_writer *w) {
    const ead_reasoning mode = w->constraint->reasoning;
    if (mode != EAD_REASONING_OFF && w->convention->headers.next)
        return write_messages(w);
    if (mode != EAD_REASONING_OFF)
        write_reasoning(w, write_after_reasoning(w));
    if (mode == EAD_REASONING_OPEN)
        return w->reasoning;
    const uint32_t start = add_opening(w, (ead_scene){.begins_answer = true});
    remember(w, &w->starts, start);
    const bool spaced_calls =
        w->text && w->constraint->tools && w->constraint->grammar != 1 && !w->convention->headers.next;
    if (mode == EAD_REASONING_OFF && !spaced_calls)
        return start;
    const uint32_t spaced = add_opening(w, (ead_scene){.needs_answer = !w->text, .partial = true});
    add_space(w, start, spaced);
    add_space(w, spaced, spaced);
    if (w->text)
        remember(w, spaced_calls ? &w->starts : &w->texts, spaced);
    if (mode == EAD_REASONING_ALLOWED) {
        add_marker(w, start, w->convention->reasoning.open, w->reasoning);
        add_marker(w, spaced, w->convention->reasoning.open, w->reasoning);
    }
    return start;
}

void ead_script_compile(ead_schemas *schemas, const ead_constraint *c, ead_script *out, const char **field) {
    script_writer w = {.g = {.work = schemas->work, .script = out}, .constraint = c};
    w.convention = out->convention = ead_convention_of(c->tool_format, schemas->grammar);
    add_scene(&w, (ead_scene){0});
    EAD_PUSH(schemas->work, out->cues, (ead_cue){0});
    ead_forms_compile(schemas, c, out, field);
    if (!out->answer && !(c->tools && c->tool_choice == EAD_CALL_REQUIRED)) {
        w.text = add_scene(&w, (ead_scene){.free = true, .ends = true});
        remember(&w, &w.texts, w.text);
    }
    out->start = write_start(&w);
    if (c->tools)
        write_tools(&w);
    ead_graph_finish(w.g);
}
