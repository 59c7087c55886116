#include "text/chat/probe.h"

#include "base/chat_fields.h"
#include "text/markers.h"

#define WORD "probe_word"
#define NAME "probe_name"
#define DESCRIPTION "probe_description"

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define QUESTION MESSAGE("user", "Why?")
#define ANSWER(content) MESSAGE("assistant", content)
#define CALL(arguments)                                                                                     \
    "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"call00000\", " \
    "\"type\": \"function\", \"function\": {\"name\": \"" NAME "\", \"arguments\": " arguments "}}]}]"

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

/* A template that prints any role gives prompts of one length for two roles of one length. */
bool ead_knows_developer(ead_prober *p) {
    char *known = render(p, "[" MESSAGE("developer", WORD) ", " QUESTION "]", p->variables);
    char *unknown = render(p, "[" MESSAGE("proberole", WORD) ", " QUESTION "]", p->variables);
    const bool alike = known && unknown && strlen(known) == strlen(unknown);
    free(unknown);
    return holds(known, WORD) && !alike;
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

/* A template that knows the markers writes one, or drops what comes before one. */
static bool shows_thinking(const char *prompt) {
    return prompt && (strstr(prompt, EAD_THINK_OPEN) || (strstr(prompt, NAME) && !strstr(prompt, WORD)));
}

static void describe_reasoning(ead_prober *p, ead_model_info *info) {
    static const char reasoned[] =
        "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"So.\", \"reasoning_content\": \"Hm.\"}]";
    char *on = render_switched(p, true), *off = render_switched(p, false);
    info->thinks =
        shows_thinking(on) || shows_thinking(off) || holds(render(p, reasoned, NULL), EAD_THINK_CLOSE);
    info->takes_effort = differ(on, off) || info->thinks;
}

static ead_tool_format classify(const char *prompt) {
    if (!prompt || !strstr(prompt, DESCRIPTION)) /* the model would not be told of its tools */
        return EAD_TOOLS_UNSET;
    if (strstr(prompt, EAD_CALL_OPEN "\n" EAD_CALL_NAME NAME EAD_HERMES_ARGUMENTS "{"))
        return EAD_TOOLS_HERMES;
    return strstr(prompt, EAD_CALL_NAME NAME EAD_LLAMA3_ARGUMENTS "{") ? EAD_TOOLS_LLAMA3 : EAD_TOOLS_UNSET;
}

static void describe_tools(ead_prober *p, ead_model_info *info) {
    static const char text[] =
        "[{\"type\": \"function\", \"function\": {\"name\": \"" NAME "\", \"description\": \"" DESCRIPTION
        "\", "
        "\"parameters\": {\"type\": \"object\", \"properties\": {\"x\": {\"type\": \"integer\", "
        "\"description\": \"x\"}}, \"required\": [\"x\"]}}}]";
    json_t *tools = ead_json_parse(ead_str_of(text), (ead_json_options){0}, NULL);
    p->failed |= !tools;
    p->tools = tools;
    char *prompt = render(p, CALL("{\"x\": 1}"), NULL);
    p->tools = NULL;
    info->tool_format = classify(prompt);
    free(prompt);
    json_decref(tools);
}

ead_status ead_chat_describe(const ead_chat *chat, ead_model_info *info, ead_error *err) {
    ead_prober p = {.chat = chat};
    describe_reasoning(&p, info);
    describe_tools(&p, info);
    return p.failed ? ead_fail_nomem(err) : EAD_OK;
}
