#include "text/chat/probe.h"

#include <stdio.h>

#include "base/chat_fields.h"
#include "text/conventions.h"
#include "text/template/text.h"

#define WORD "probe_word"
#define NAME EAD_PROBE_NAME
#define DESCRIPTION "probe_description"

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define QUESTION MESSAGE("user", "Why?")
#define ANSWER(content) MESSAGE("assistant", content)
#define CALLING(arguments)                                                                              \
    QUESTION ", {\"role\": \"assistant\", \"content\": \"\", \"reasoning_content\": \"Hm.\", "          \
             "\"tool_calls\": [{\"id\": \"call00000\", "                                                \
             "\"type\": \"function\", \"function\": {\"name\": \"" NAME "\", \"arguments\": " arguments \
             "}}]}"
#define CALL(arguments) "[" CALLING(arguments) "]"
#define RESULT(content) \
    "[" CALLING("{}") ", {\"role\": \"tool\", \"tool_call_id\": \"call00000\", \"content\": " content "}]"

/* The prompt, which the caller frees; NULL if the template throws. */
static char *render(ead_prober *p, const char *messages, const json_t *variables) {
    json_t *parsed = ead_json_parse(ead_str_of(messages), (ead_json_options){0}, NULL);
    const json_t *last = json_array_get(parsed, json_array_size(parsed) - 1);
    const ead_chat_input input = {
        .messages = parsed,
        .tools = p->tools,
        .variables = variables,
        .add_generation_prompt = ead_json_is_word(json_object_get(last, "role"), "user"),
        .now = EAD_FIXED_TIME,
    };
    ead_marked_text prompt = {0};
    const ead_status status = parsed ? ead_chat_render(p->chat, &input, &prompt, NULL) : EAD_ERR_NOMEM;
    p->failed |= status == EAD_ERR_NOMEM;
    char *text = NULL;
    if (status == EAD_OK) {
        text = prompt.text.data;
        prompt.text = (ead_buffer){0};
    }
    ead_marked_text_free(&prompt);
    json_decref(parsed);
    return text;
}

/* Takes over `value`. */
static char *render_with(ead_prober *p, const char *messages, const char *name, json_t *value) {
    json_t *variables = p->variables ? ead_json_with(p->variables, name, value) : json_object();
    if (!p->variables)
        ead_json_put(&variables, name, value);
    p->failed |= !variables;
    char *text = variables ? render(p, messages, variables) : NULL;
    json_decref(variables);
    return text;
}

/* These two free the prompts. */
static bool holds(char *prompt, const char *word) {
    const bool found = prompt && strstr(prompt, word);
    free(prompt);
    return found;
}

static bool differ(char *first, char *second) {
    const bool different = first && second ? strcmp(first, second) != 0 : first != second;
    free(first);
    free(second);
    return different;
}

/* ---- For a request ---- */

bool ead_takes_text(ead_prober *p) {
    return holds(render(p, "[" MESSAGE("user", WORD) "]", p->variables), WORD);
}

bool ead_takes_parts(ead_prober *p) {
    static const char messages[] =
        "[{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"" WORD "\"}]}]";
    return holds(render(p, messages, p->variables), WORD);
}

bool ead_takes_argument_object(ead_prober *p) {
    return holds(render(p, CALL("{\"x\": \"" WORD "\"}"), p->variables), WORD);
}

bool ead_takes_argument_text(ead_prober *p) {
    return holds(render(p, CALL("\"{\\\"x\\\": \\\"" WORD "\\\"}\""), p->variables), WORD);
}

bool ead_takes_data(ead_prober *p, bool list) {
    static const char object_result[] = RESULT("{\"x\": \"" WORD "\"}"),
                      list_result[] = RESULT("[\"" WORD "\"]");
    return holds(render(p, list ? list_result : object_result, p->variables), WORD);
}

static char *render_role(ead_prober *p, int size, const char *role) {
    char messages[256];
    snprintf(messages, sizeof messages, "[" MESSAGE("%.*s", WORD) ", " QUESTION "]", size, role);
    return render(p, messages, p->variables);
}

/* A template that prints any role gives prompts of one length for two roles of one length. */
bool ead_knows_role(ead_prober *p, const char *role) {
    char *known = render_role(p, (int)strlen(role), role);
    char *unknown = render_role(p, (int)strlen(role), "probe_unheard_of_role");
    const bool alike = known && unknown && strlen(known) == strlen(unknown);
    free(unknown);
    return holds(known, WORD) && !alike;
}

bool ead_opens_reasoning(ead_prober *p) {
    char *prompt = render(p, "[" QUESTION "]", p->variables);
    ead_str text = ead_str_of(prompt ? prompt : "");
    text.size = ead_tpl_skip_space_back(text, text.size);
    bool opens = false;
    for (int format = 0; format <= EAD_LAST_TOOL_FORMAT; format++)
        opens |= ead_str_ends(text, ead_convention_of((ead_tool_format)format, EAD_GRAMMAR)->reasoning.open);
    free(prompt);
    return opens;
}

bool ead_accepts_variable(ead_prober *p, const char *name, json_t *value) {
    return holds(render_with(p, "[" QUESTION "]", name, value), "");
}

bool ead_tells_apart(ead_prober *p, const char *name, json_t *first, json_t *second) {
    return differ(render_with(p, "[" QUESTION "]", name, first),
                  render_with(p, "[" QUESTION "]", name, second));
}

bool ead_prints_variable(ead_prober *p, const char *name) {
    return holds(render_with(p, "[" QUESTION "]", name, json_string(WORD)), WORD);
}

/* ---- For a model ---- */

/* The prompt for an earlier answer that began with reasoning, with every switch on or off. */
static char *render_switched(ead_prober *p, bool on) {
    static const char *const switches[] = {EAD_THINKING_SWITCHES};
    static const char messages[] =
        "[" QUESTION ", " ANSWER(WORD EAD_THINK_CLOSE NAME) ", " QUESTION ", " ANSWER("So.") ", " QUESTION
                                                                                             "]";
    json_t *variables = json_pack("{s:s}", EAD_EFFORT_VARIABLE, on ? "high" : "low");
    for (size_t i = 0; i < EAD_COUNT(switches); i++)
        ead_json_put(&variables, switches[i], json_boolean(on));
    p->failed |= !variables;
    char *prompt = render(p, messages, variables);
    json_decref(variables);
    return prompt;
}

/* A template that knows the markers writes one, or drops what comes before </think>. */
static bool shows_thinking(const char *prompt, const char *open) {
    return prompt && (strstr(prompt, open) || (strstr(prompt, NAME) && !strstr(prompt, WORD)));
}

/* Some show reasoning only beside a call. */
static void describe_reasoning(ead_prober *p, ead_model_info *info) {
    static const char reasoned[] =
        "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"So.\", \"reasoning_content\": \"Hm.\"}]";
    const ead_reasoning_markers *markers = &ead_convention_of(info->tool_format, EAD_GRAMMAR)->reasoning;
    char *on = render_switched(p, true), *off = render_switched(p, false);
    info->thinks = shows_thinking(on, markers->open) || shows_thinking(off, markers->open) ||
                   holds(render(p, reasoned, NULL), markers->close) ||
                   holds(render(p, CALL("{\"x\": 1}"), NULL), markers->open);
    info->takes_effort = differ(on, off) || info->thinks;
}

/* Later rows are more particular, and their templates may quote an earlier one's markers. */
static ead_tool_format classify(const char *prompt) {
    for (int format = EAD_LAST_TOOL_FORMAT; prompt && format > EAD_TOOLS_UNSET; format--) {
        const ead_convention *c = ead_convention_of((ead_tool_format)format, EAD_GRAMMAR);
        for (size_t i = 0; i < EAD_COUNT(c->signs); i++)
            if (c->signs[i] && strstr(prompt, c->signs[i]))
                return (ead_tool_format)format;
    }
    return EAD_TOOLS_UNSET;
}

static json_t *probe_tools(ead_prober *p) {
    static const char text[] =
        "[{\"type\": \"function\", \"function\": {\"name\": \"" NAME "\", \"description\": \"" DESCRIPTION
        "\", "
        "\"parameters\": {\"type\": \"object\", \"properties\": {\"x\": {\"type\": \"integer\", "
        "\"description\": \"x\"}}, \"required\": [\"x\"]}}}]";
    json_t *tools = ead_json_parse(ead_str_of(text), (ead_json_options){0}, NULL);
    p->failed |= !tools;
    return tools;
}

const char *ead_tools_variable(ead_prober *p) {
    static const char *const names[] = {"xml_tools"}; /* SmolLM3's */
    ead_prober with = {.chat = p->chat, .tools = probe_tools(p), .variables = p->variables};
    const char *found = holds(render(&with, "[" QUESTION "]", p->variables), DESCRIPTION) ? "tools" : NULL;
    for (size_t i = 0; !found && i < EAD_COUNT(names); i++)
        if (holds(render_with(&with, "[" QUESTION "]", names[i], json_incref((json_t *)with.tools)),
                  DESCRIPTION))
            found = names[i];
    json_decref((json_t *)with.tools);
    p->failed |= with.failed;
    return found;
}

/* A model that would not be told of its tools has no convention. */
static void describe_tools(ead_prober *p, ead_model_info *info) {
    const char *variable = ead_tools_variable(p);
    if (!variable)
        return;
    json_t *tools = probe_tools(p);
    p->tools = tools;
    char *prompt = strcmp(variable, "tools") == 0
                       ? render(p, CALL("{\"x\": 1}"), NULL)
                       : render_with(p, CALL("{\"x\": 1}"), variable, json_incref(tools));
    p->tools = NULL;
    info->tool_format = classify(prompt);
    free(prompt);
    json_decref(tools);
}

ead_status ead_chat_describe(const ead_chat *chat, ead_model_info *info, ead_error *err) {
    ead_prober p = {.chat = chat};
    describe_tools(&p, info);
    describe_reasoning(&p, info);
    return p.failed ? ead_fail_nomem(err) : EAD_OK;
}
