#include "grammar/forms.h"

#include "base/json.h"
#include "base/utf8.h"

enum { MOST_CHOICE_BYTES = 1 << 20 };

/* ---- Answers ---- */

static ead_shape *raw_answer(ead_work *work, ead_dfa *dfa, ead_lengths lengths) {
    ead_shape *text = ead_shape_of_text(work, EAD_RAW, dfa, lengths.min, lengths.max);
    if (!text->possible)
        ead_work_fail(work, EAD_ERR_ARG, "the pattern matches no text");
    ead_form *form = ead_form_create(work);
    EAD_PUSH(work, form->shapes, text);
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

static ead_shape *compile_answer(ead_schemas *schemas, const ead_constraint *c) {
    ead_work *work = schemas->work;
    ead_lengths lengths = {.max = EAD_UNBOUNDED};
    if (c->regex) {
        ead_dfa *dfa =
            ead_regex_compile(work, ead_str_of(c->regex), EAD_MATCHES_WHOLE, schemas->grammar, &lengths);
        ead_dfa_find_alike(work, dfa);
        return raw_answer(work, dfa, lengths);
    }
    if (c->n_choices)
        return raw_answer(work, choices_of(work, c), lengths);
    if (!c->json_schema)
        return NULL;
    json_t *schema = ead_schemas_parse(schemas, c->json_schema);
    if (!json_is_object(schema) && !json_is_boolean(schema))
        ead_work_fail(work, EAD_ERR_ARG, "a schema is an object, true or false");
    ead_shape *root = ead_schemas_compile(schemas, schema, (ead_schema_use){.lenient = c->lenient});
    ead_schemas_close(schemas);
    return root;
}

/* ---- Tools ---- */

static ead_shape *no_arguments(ead_work *work) {
    ead_form *form = ead_form_create(work);
    EAD_PUSH(work, form->shapes, ead_shape_create(work, EAD_OBJECT));
    ead_forms_judge(work, &form, 1);
    ead_form_prune(form);
    return ead_shape_of_root(work, form);
}

static void read_name(ead_schemas *schemas, const json_t *function, ead_interner *names,
                      ead_script_tool *out) {
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
    const ead_str name = ead_json_str(json_object_get(function, "name"));
    const size_t earlier = names->entries.count;
    ead_schemas_point(schemas, function, "name");
    if (name.size == 0 || name.size > EAD_LONGEST_TOOL_NAME || strspn(name.data, allowed) < name.size)
        ead_work_fail(schemas->work, EAD_ERR_ARG,
                      "must be 1 to %d of the characters A-Z, a-z, 0-9, _, . and -", EAD_LONGEST_TOOL_NAME);
    if (ead_intern(schemas->work, names, name.data, name.size) < earlier)
        ead_work_fail(schemas->work, EAD_ERR_ARG, "two tools are named '%s'", name.data);
    memcpy(out->name, name.data, name.size + 1);
}

static ead_shape *compile_arguments(ead_schemas *schemas, const json_t *function) {
    json_t *schema = json_object_get(function, "parameters");
    const ead_schema_use use = {
        .is_arguments = true,
        .lenient = schemas->grammar > 1 && !json_is_true(json_object_get(function, "strict")),
    };
    return json_object_size(schema) ? ead_schemas_compile(schemas, schema, use) : no_arguments(schemas->work);
}

/* Returns whether any may be called. */
static bool read_tools(ead_schemas *schemas, const ead_constraint *c, ead_script *script) {
    ead_work *work = schemas->work;
    const json_t *list = ead_schemas_parse(schemas, c->tools);
    if (json_array_size(list) == 0)
        ead_work_fail(work, EAD_ERR_ARG, "tools must be an array of one or more functions");
    ead_interner names = {0};
    bool callable = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i), *function = json_object_get(entry, "function");
        const json_t *type = json_object_get(entry, "type"),
                     *schema = ead_json_member(function, "parameters");
        if (!json_is_object(function) || (type && !ead_json_is_word(type, "function"))) {
            ead_schemas_point(schemas, NULL, NULL);
            ead_work_fail(work, EAD_ERR_ARG, "#/%zu: must be {\"type\": \"function\", \"function\": {...}}",
                          i);
        }
        ead_script_tool tool = {0};
        read_name(schemas, function, &names, &tool);
        ead_schemas_point(schemas, function, "parameters");
        if (schema && !json_is_object(schema))
            ead_work_fail(work, EAD_ERR_ARG, "must be an object, with the schema of the arguments");
        if (c->tool_choice != EAD_CALL_NONE && (!c->tool_name || strcmp(c->tool_name, tool.name) == 0))
            tool.arguments = compile_arguments(schemas, function);
        callable |= tool.arguments != NULL;
        EAD_PUSH(work, script->tools, tool);
    }
    ead_schemas_close(schemas);
    ead_work_keep(script->tools.data);
    return callable;
}

void ead_forms_compile(ead_schemas *schemas, const ead_constraint *c, ead_script *script,
                       const char **field) {
    *field = c->regex ? "regex" : c->n_choices ? "choice" : "json_schema";
    script->answer = compile_answer(schemas, c);
    if (!c->tools)
        return;
    *field = "tools";
    if (!read_tools(schemas, c, script) && c->tool_name) {
        *field = "tool_choice";
        ead_work_fail(schemas->work, EAD_ERR_ARG, "no tool is named '%.*s'",
                      EAD_STR_ARG(ead_str_of(c->tool_name)));
    }
    if (c->tool_choice == EAD_CALL_REQUIRED)
        script->answer = NULL;
}
