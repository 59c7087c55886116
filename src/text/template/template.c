/* The interpreter's two entry points: source to tree, and tree and variables to marked text. */
#include "text/template/eval.h"

/* Real templates have tens of kilobytes at most. */
enum { MAX_SOURCE = 1 << 20 };

struct ead_template {
    tpl_block *arena; /* holds all of it, this struct included */
    const tpl_node *root;
    tpl_scope variables;
};

typedef struct {
    ead_str source;
    ead_template *compiled;
} template_compilation;

static void compile(tpl_run *run, void *argument) {
    template_compilation *job = argument;
    if (job->source.size > MAX_SOURCE)
        ead_tpl_lack(run, "a template of more than %d bytes", MAX_SOURCE);
    tpl_node *root = ead_tpl_parse(run, job->source);
    tpl_scope variables = ead_tpl_resolve(run, root);
    job->compiled = ead_tpl_alloc(run, 1, sizeof *job->compiled);
    *job->compiled = (ead_template){run->arena, root, variables};
}

ead_status ead_template_compile(ead_str source, ead_template **out, ead_error *err) {
    template_compilation job = {.source = source};
    tpl_run run = {.limits = EAD_TEMPLATE_LIMITS, .err = err};
    ead_status status = ead_tpl_protect(&run, compile, &job);
    if (status != EAD_OK)
        ead_tpl_arena_free(run.arena);
    *out = job.compiled;
    return status;
}

void ead_template_free(ead_template *compiled) {
    if (compiled)
        ead_tpl_arena_free(compiled->arena);
}

typedef struct {
    const ead_template *compiled;
    const ead_template_input *input;
    ead_marked_text *out;
} rendering;

static tpl_value look_up(tpl_run *run, const ead_template_input *input, ead_str name) {
    const json_t *json = json_object_getn(input->marked, name.data, name.size);
    if (json)
        return ead_tpl_from_json(run, json, EAD_MARK_INPUT, input);
    if ((json = json_object_getn(input->plain, name.data, name.size)))
        return ead_tpl_from_json(run, json, EAD_MARK_NONE, input);
    const tpl_builtin *function = ead_tpl_lookup(ead_tpl_functions, name);
    return function ? (tpl_value){.kind = TPL_FUNCTION, .builtin = function} : ead_tpl_undefined(name);
}

static void hand_over(tpl_run *run, ead_marked_text *out) {
    size_t size = ead_tpl_extend(run, 0); /* so that there are buffers, with room for a NUL */
    run->text.data[size] = '\0';
    for (size_t begin = 0, end = 0; begin < size; begin = end) {
        const ead_mark mark = run->marks[begin];
        while (end < size && run->marks[end] == mark)
            end++;
        if (mark == EAD_MARK_NONE)
            continue;
        if (!EAD_RESERVE(out->spans, out->spans_capacity, out->n_spans + 1) ||
            !EAD_RESERVE(out->marks, out->marks_capacity, out->n_spans + 1))
            ead_tpl_fail(run, EAD_ERR_NOMEM, "out of memory");
        out->marks[out->n_spans] = mark;
        out->spans[out->n_spans++] = (ead_span){begin, end};
    }
    out->text = run->text;
    run->text = (ead_buffer){0};
}

static void render(tpl_run *run, void *argument) {
    const rendering *job = argument;
    const tpl_node *root = job->compiled->root;
    tpl_frame *variables = ead_tpl_frame(run, &job->compiled->variables, NULL);
    tpl_value *value = variables->slots;
    for (const tpl_slot *slot = job->compiled->variables.slots; slot; slot = slot->next)
        *value++ = look_up(run, job->input, slot->name);
    ead_tpl_execute(run, ead_tpl_frame(run, &root->scope, variables), root);
    hand_over(run, job->out);
}

ead_status ead_template_render(const ead_template *compiled, const ead_template_input *input,
                               ead_marked_text *out, ead_error *err) {
    assert(!out->text.data && !out->n_spans);
    tpl_run run = {.limits = input->limits, .now = input->now, .replaced = input->replaced, .err = err};
    run.steps = input->steps ? *input->steps : 0;
    ead_status status = ead_tpl_protect(&run, render, &(rendering){compiled, input, out});
    if (input->steps)
        *input->steps = run.steps;
    ead_tpl_arena_free(run.arena);
    return status;
}
