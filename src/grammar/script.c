#include "grammar/script.h"

#include <stdio.h>

#include "base/json.h"
#include "base/utf8.h"
#include "text/markers.h"

enum { MOST_NAME = 64, MOST_CHOICE_BYTES = 1 << 20, MOST_GAP = 2 };

typedef struct {
    char name[MOST_NAME + 1];
    uint32_t scene; /* of its arguments; 0 if it must not be called */
} tool;

typedef struct {
    ead_work *work;
    ead_schemas *schemas;
    const ead_constraint *constraint;
    ead_script *script;
    EAD_LIST(tool) tools;
    uint32_t text;    /* an answer without a form, once it is under way; or 0 */
    uint32_t in_call; /* Hermes: after the marker that opens a call; 0 if that is banned */
} writer;

/* ---- Answers ---- */

static ead_shape *raw_answer(ead_work *work, ead_dfa *dfa) {
    if (dfa->n_states == 0)
        ead_work_fail(work, EAD_ERR_ARG, "the pattern matches no text");
    ead_form *form = ead_form_create(work);
    EAD_PUSH(work, form->shapes, ead_shape_of_text(work, EAD_RAW, dfa, 0, EAD_UNBOUNDED));
    ead_form_prune(form);
    return ead_shape_of_root(work, form);
}

static ead_dfa *choices_of(ead_work *work, const ead_constraint *c) {
    ead_str *choices;
    size_t bytes = 0;
    EAD_NEW(work, choices, c->n_choices);
    for (size_t i = 0; i < c->n_choices; i++) {
        choices[i] = ead_str_of(c->choices[i]);
        if (ead_utf8_valid_prefix(choices[i].data, choices[i].size) < choices[i].size)
            ead_work_fail(work, EAD_ERR_ARG, "choice %zu is not valid UTF-8", i + 1);
        if ((bytes += choices[i].size) > MOST_CHOICE_BYTES)
            ead_work_fail(work, EAD_ERR_UNSUPPORTED, "the choices have more than %d bytes",
                          MOST_CHOICE_BYTES);
    }
    return ead_dfa_of_strings(work, choices, c->n_choices);
}

static ead_shape *compile_answer(writer *w) {
    const ead_constraint *c = w->constraint;
    if (c->regex) {
        ead_dfa *dfa = ead_regex_compile(w->work, ead_str_of(c->regex), EAD_MATCHES_WHOLE);
        ead_dfa_find_alike(w->work, dfa);
        return raw_answer(w->work, dfa);
    }
    if (c->n_choices)
        return raw_answer(w->work, choices_of(w->work, c));
    if (!c->json_schema)
        return NULL;
    json_t *schema = ead_schemas_parse(w->schemas, c->json_schema);
    if (!json_is_object(schema) && !json_is_boolean(schema))
        ead_work_fail(w->work, EAD_ERR_ARG, "a schema is an object, true or false");
    ead_shape *root = ead_schemas_compile(w->schemas, schema, false);
    ead_schemas_close(w->schemas);
    return root;
}

/* ---- The graph ---- */

static uint32_t add_scene(writer *w, ead_scene scene) {
    EAD_PUSH(w->work, w->script->scenes, scene);
    return (uint32_t)w->script->scenes.count - 1;
}

static void add_cue(writer *w, uint32_t from, char byte, uint32_t to) {
    ead_scene *scene = &w->script->scenes.data[from];
    EAD_PUSH(w->work, w->script->cues, (ead_cue){scene->cues, to, (uint8_t)byte});
    scene->cues = (uint32_t)w->script->cues.count - 1;
}

/* Free text that leaves the marker half way goes on from where that text would have been. That loses no
 * match, since a marker that can come anywhere has its first byte only once. */
static void add_marker(writer *w, uint32_t from, const char *marker, uint32_t to) {
    const ead_scene origin = w->script->scenes.data[from];
    const ead_scene partial = {
        .otherwise = !origin.free       ? 0
                     : origin.otherwise ? origin.otherwise
                                        : from,
        .free = origin.free,
        .ends = origin.free && origin.ends,
        .reasoning = origin.reasoning,
    };
    for (; marker[1]; marker++) {
        ead_work_spend(w->work, 16);
        if (!ead_cue_for(w->script, from, (uint8_t)*marker))
            add_cue(w, from, *marker, add_scene(w, partial));
        from = ead_cue_for(w->script, from, (uint8_t)*marker)->scene;
        w->script->scenes.data[from].tense |= !strpbrk(marker + 1, ">\"");
    }
    add_cue(w, from, *marker, to);
}

static void add_space(writer *w, uint32_t from, uint32_t to) {
    for (const char *byte = EAD_MARKER_SPACE; *byte; byte++)
        add_cue(w, from, *byte, to);
}

/* ---- Tools ---- */

static ead_shape *no_arguments(ead_work *work) {
    ead_form *form = ead_form_create(work);
    EAD_PUSH(work, form->shapes, ead_shape_create(work, EAD_OBJECT));
    ead_forms_judge(work, &form, 1);
    ead_form_prune(form);
    return ead_shape_of_root(work, form);
}

static void read_name(writer *w, const json_t *function, ead_interner *names, tool *out) {
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
    const ead_str name = ead_json_str(json_object_get(function, "name"));
    ead_schemas_point(w->schemas, function, "name");
    if (name.size == 0 || name.size > MOST_NAME || strspn(name.data, allowed) < name.size)
        ead_work_fail(w->work, EAD_ERR_ARG, "must be 1 to %d of the characters A-Z, a-z, 0-9, _, . and -",
                      MOST_NAME);
    if (ead_intern(w->work, names, name.data, name.size) < w->tools.count)
        ead_work_fail(w->work, EAD_ERR_ARG, "two tools are named '%s'", name.data);
    memcpy(out->name, name.data, name.size + 1);
}

/* Compiles the tools that may be called. Each goes on at `after` once its arguments end. */
static void read_tools(writer *w, uint32_t after) {
    const ead_constraint *c = w->constraint;
    const json_t *list = ead_schemas_parse(w->schemas, c->tools);
    if (json_array_size(list) == 0)
        ead_work_fail(w->work, EAD_ERR_ARG, "tools must be an array of one or more functions");
    ead_interner names = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i), *function = json_object_get(entry, "function");
        const json_t *type = json_object_get(entry, "type");
        if (!json_is_object(function) || (type && !ead_str_is(ead_json_str(type), "function"))) {
            ead_schemas_point(w->schemas, NULL, NULL);
            ead_work_fail(w->work, EAD_ERR_ARG,
                          "#/%zu: must be {\"type\": \"function\", \"function\": {...}}", i);
        }
        tool t = {0};
        read_name(w, function, &names, &t);
        json_t *schema = json_object_get(function, "parameters");
        ead_schemas_point(w->schemas, function, "parameters");
        if (schema && !json_is_null(schema) && !json_is_object(schema))
            ead_work_fail(w->work, EAD_ERR_ARG, "must be an object, with the schema of the arguments");
        if (c->tool_choice != EAD_CALL_NONE && (!c->tool_name || strcmp(c->tool_name, t.name) == 0)) {
            ead_shape *arguments = json_object_size(schema) ? ead_schemas_compile(w->schemas, schema, true)
                                                            : no_arguments(w->work);
            t.scene = add_scene(w, (ead_scene){.otherwise = after, .arguments = arguments});
        }
        EAD_PUSH(w->work, w->tools, t);
    }
    ead_schemas_close(w->schemas);
}

static void add_names(writer *w, uint32_t from, const char *before, const char *after) {
    for (const tool *t = w->tools.data; t < w->tools.data + w->tools.count; t++) {
        char opening[MOST_NAME + 64];
        snprintf(opening, sizeof opening, "%s%s%s", before, t->name, after);
        if (t->scene || w->constraint->tool_choice == EAD_CALL_NONE)
            add_marker(w, from, opening, t->scene);
    }
}

static void write_calls(writer *w, const char **field) {
    const ead_constraint *c = w->constraint;
    const bool hermes = c->tool_format == EAD_TOOLS_HERMES;
    const uint32_t after = add_scene(w, (ead_scene){0}), done = add_scene(w, (ead_scene){.ends = true});
    add_marker(w, after, hermes ? "}\n" EAD_CALL_CLOSE : "}", done);
    read_tools(w, after);
    bool callable = false;
    for (size_t i = 0; i < w->tools.count; i++)
        callable |= w->tools.data[i].scene != 0;
    if (c->tool_name && !callable) {
        *field = "tool_choice";
        ead_work_fail(w->work, EAD_ERR_ARG, "no tool is named '%.*s'", EAD_STR_ARG(ead_str_of(c->tool_name)));
    }
    if (!hermes || !callable)
        return;
    w->in_call = add_scene(w, (ead_scene){.ends_answer = true});
    add_names(w, w->in_call, "\n" EAD_CALL_NAME, EAD_HERMES_ARGUMENTS);
    if (c->parallel_tool_calls && !c->tool_name)
        add_marker(w, done, "\n" EAD_CALL_OPEN, w->in_call);
}

/* Lets a call begin here, or bans that. An answer with a form is never taken for a call that is banned. */
static void add_triggers(writer *w, uint32_t from, bool at_start) {
    const ead_constraint *c = w->constraint;
    if (!c->tools || (c->tool_choice == EAD_CALL_NONE && !w->text))
        return;
    if (c->tool_format == EAD_TOOLS_HERMES && (at_start || w->text))
        add_marker(w, from, EAD_CALL_OPEN, w->in_call);
    else if (at_start)
        add_names(w, from, EAD_CALL_NAME, EAD_LLAMA3_ARGUMENTS);
}

/* ---- The reply ---- */

static uint32_t add_opening(writer *w, ead_scene scene, bool at_start) {
    scene.otherwise = w->text;
    scene.free = scene.ends = w->text != 0;
    const uint32_t added = add_scene(w, scene);
    add_triggers(w, added, at_start);
    return added;
}

/* White space after the reasoning is no part of the answer. Before a form there is room for a blank line;
 * more belongs to the answer, which is then no call. */
static uint32_t write_after_reasoning(writer *w) {
    const uint32_t answer = add_opening(w, (ead_scene){0}, true);
    if (w->text) {
        add_space(w, answer, answer);
        return answer;
    }
    uint32_t gap = 0;
    for (size_t i = 0; i <= MOST_GAP; i++) {
        const uint32_t earlier =
            add_scene(w, (ead_scene){.otherwise = answer, .begins_answer = true, .tense = true});
        if (gap)
            add_cue(w, earlier, '\n', gap);
        gap = earlier;
    }
    return gap;
}

static uint32_t write_reasoning(writer *w) {
    const uint32_t after = write_after_reasoning(w);
    const uint32_t reasoning =
        add_scene(w, (ead_scene){.free = true, .ends = w->text != 0, .reasoning = true, .ends_answer = true});
    add_marker(w, reasoning, EAD_THINK_CLOSE, after);
    w->script->out_of_budget = add_scene(w, (ead_scene){0});
    add_marker(w, w->script->out_of_budget, "\n" EAD_THINK_CLOSE, after);
    return reasoning;
}

static uint32_t write_start(writer *w) {
    if (w->constraint->reasoning == EAD_REASONING_OPEN)
        return write_reasoning(w);
    const uint32_t start = add_opening(w, (ead_scene){.begins_answer = true}, true);
    if (w->constraint->reasoning == EAD_REASONING_ALLOWED) {
        const uint32_t reasoning = write_reasoning(w);
        const uint32_t spaced = add_opening(w, (ead_scene){.needs_answer = !w->text}, false);
        add_space(w, start, spaced);
        add_space(w, spaced, spaced);
        add_marker(w, start, EAD_THINK_OPEN, reasoning);
        add_marker(w, spaced, EAD_THINK_OPEN, reasoning);
    }
    return start;
}

void ead_script_compile(ead_schemas *schemas, const ead_constraint *c, ead_script *out, const char **field) {
    writer w = {.work = schemas->work, .schemas = schemas, .constraint = c, .script = out};
    *field = c->regex ? "regex" : c->n_choices ? "choice" : "json_schema";
    add_scene(&w, (ead_scene){0});
    EAD_PUSH(w.work, out->cues, (ead_cue){0});
    out->answer = compile_answer(&w);
    if (c->tools) {
        *field = "tools";
        write_calls(&w, field);
    }
    if (c->tools && c->tool_choice == EAD_CALL_REQUIRED) {
        out->answer = NULL;
    } else if (!out->answer) {
        w.text = add_scene(&w, (ead_scene){.free = true, .ends = true});
        add_triggers(&w, w.text, false);
    }
    out->start = write_start(&w);
    ead_work_keep(out->scenes.data);
    ead_work_keep(out->cues.data);
}
