#include "base/chat_fields.h"

#include <stdlib.h>
#include <time.h>

static const char *const effort_names[] = {
    [EAD_EFFORT_NONE] = "none",   [EAD_EFFORT_AUTO] = "auto",     [EAD_EFFORT_MINIMAL] = "minimal",
    [EAD_EFFORT_LOW] = "low",     [EAD_EFFORT_MEDIUM] = "medium", [EAD_EFFORT_HIGH] = "high",
    [EAD_EFFORT_XHIGH] = "xhigh", [EAD_EFFORT_MAX] = "max",
};

const char *ead_effort_name(ead_effort effort) {
    return effort_names[effort];
}

ead_status ead_effort_parse(ead_str name, const char *field, ead_effort *out, ead_error *err) {
    for (*out = EAD_EFFORT_NONE; *out <= EAD_EFFORT_MAX; ++*out)
        if (ead_str_is(name, effort_names[*out]))
            return EAD_OK;
    *out = EAD_EFFORT_UNSET;
    return ead_refuse(err, field,
                      "the reasoning effort must be none, auto, minimal, low, medium, high, xhigh or max");
}

bool ead_date_parse(const char *text, int64_t *out) {
    if (strcmp(text, "today") == 0) {
        *out = time(NULL);
        return true;
    }
    struct tm date = {0};
    const char *end = strptime(text, "%Y-%m-%d", &date);
    if (!end || *end || strlen(text) != strlen("YYYY-MM-DD"))
        return false;
    const int day = date.tm_mday;
    *out = timegm(&date);
    if (*out == 0) /* which would mean that no date is named */
        *out = 1;
    return date.tm_mday == day; /* timegm turns 30 February into a day of March */
}

const char *ead_chat_field_name(size_t index) {
    static const char *const names[] = {
        "chat_template_kwargs",
        "continue_final_message",
        "add_generation_prompt",
        "date",
        "reasoning_effort",
        "enable_thinking",
        "thinking",
        "reasoning",
        "think",
    };
    return index < EAD_COUNT(names) ? names[index] : NULL;
}

static ead_status read_flag(const json_t *request, const char *name, bool *out, ead_error *err) {
    const json_t *value = ead_json_member(request, name);
    if (value && !json_is_boolean(value))
        return ead_refuse(err, name, "'%s' must be true or false", name);
    *out = value ? json_is_true(value) : *out;
    return EAD_OK;
}

static ead_status read_ending(const json_t *request, ead_conversation *c, ead_error *err) {
    EAD_TRY(read_flag(request, "continue_final_message", &c->continue_final_message, err));
    bool opens_turn = !c->continue_final_message && !c->no_generation_prompt;
    EAD_TRY(read_flag(request, "add_generation_prompt", &opens_turn, err));
    if (opens_turn && c->continue_final_message)
        return ead_refuse(err, "add_generation_prompt",
                          "continue_final_message and add_generation_prompt exclude each other");
    c->no_generation_prompt = !opens_turn;
    return EAD_OK;
}

static ead_status read_date(const json_t *request, ead_conversation *c, ead_error *err) {
    const json_t *value = ead_json_member(request, "date");
    const char *text = ead_json_c_string(value);
    if (value && !(text && ead_date_parse(text, &c->time)))
        return ead_refuse(err, "date", "'date' must be a day such as \"2026-01-31\", or \"today\"");
    return EAD_OK;
}

/* ---- Reasoning ---- */

/* What the fields have asked for so far. A switch outweighs an effort, since clients send a default effort
 * beside a switch that their user has set. */
typedef struct {
    ead_effort effort;
    const char *effort_field, *on_field, *off_field;
    size_t budget;
} reasoning_request;

static ead_status ask_effort(reasoning_request *r, const json_t *value, const char *field, ead_error *err) {
    if (!value || ead_json_is_word(value, "default"))
        return EAD_OK;
    ead_effort effort;
    EAD_TRY(ead_effort_parse(ead_json_str(value), field, &effort, err));
    if (r->effort && r->effort != effort)
        return ead_refuse(err, field, "'%s' and '%s' disagree; give only one", r->effort_field, field);
    r->effort = effort;
    r->effort_field = field;
    return EAD_OK;
}

static void ask_switch(reasoning_request *r, bool on, const char *field) {
    *(on ? &r->on_field : &r->off_field) = field;
}

static ead_status ask_budget(reasoning_request *r, const json_t *value, const char *field, ead_error *err) {
    int64_t budget;
    if (!value)
        return EAD_OK;
    if (!ead_json_whole(value, -1, INT32_MAX, &budget))
        return ead_refuse(err, field, "the budget in '%s' must be a whole number of tokens", field);
    if (budget >= 0)
        r->budget = ead_min(r->budget, (size_t)budget);
    return EAD_OK;
}

/* Anthropic's, DeepSeek's and Z.ai's spelling. */
static ead_status read_thinking(reasoning_request *r, const json_t *value, ead_error *err) {
    static const char field[] = "thinking";
    const json_t *type = ead_json_member(value, "type");
    if (!value)
        return EAD_OK;
    const bool on =
        json_is_true(value) || ead_json_is_word(type, "enabled") || ead_json_is_word(type, "adaptive");
    if (!on && !json_is_false(value) && !ead_json_is_word(type, "disabled"))
        return ead_refuse(err, field,
                          "'thinking' must be true, false, or an object whose type is \"enabled\", "
                          "\"adaptive\" or \"disabled\"");
    ask_switch(r, on, field);
    return ask_budget(r, ead_json_member(value, "budget_tokens"), field, err);
}

/* OpenRouter's spelling, and that of OpenAI's Responses. */
static ead_status read_reasoning(reasoning_request *r, const json_t *value, ead_error *err) {
    static const char field[] = "reasoning";
    const json_t *enabled = json_is_boolean(value) ? value : ead_json_member(value, "enabled");
    const json_t *budget = ead_json_member(value, "max_tokens");
    if (enabled ? !json_is_boolean(enabled) : value && !json_is_object(value))
        return ead_refuse(
            err, field,
            "'reasoning' must be an object such as {\"effort\": \"low\"} or {\"enabled\": false}");
    if (enabled || budget)
        ask_switch(r, !json_is_false(enabled), field);
    EAD_TRY(ask_effort(r, ead_json_member(value, "effort"), field, err));
    return ask_budget(r, budget, field, err);
}

static ead_status read_effort(const json_t *request, ead_effort *effort, size_t *budget, ead_error *err) {
    reasoning_request r = {.budget = EAD_NO_BUDGET};
    bool on = false;
    EAD_TRY(read_flag(request, "enable_thinking", &on, err));
    if (ead_json_member(request, "enable_thinking"))
        ask_switch(&r, on, "enable_thinking");
    EAD_TRY(ask_effort(&r, ead_json_member(request, "reasoning_effort"), "reasoning_effort", err));
    EAD_TRY(read_thinking(&r, ead_json_member(request, "thinking"), err));
    EAD_TRY(read_reasoning(&r, ead_json_member(request, "reasoning"), err));
    const json_t *think = ead_json_member(request, "think"); /* Ollama's spelling */
    if (json_is_boolean(think))
        ask_switch(&r, json_is_true(think), "think");
    else
        EAD_TRY(ask_effort(&r, think, "think", err));
    if (r.on_field && r.off_field)
        return ead_refuse(err, r.off_field, "'%s' and '%s' disagree; give only one", r.on_field, r.off_field);
    *effort = r.effort;
    if (r.off_field)
        *effort = EAD_EFFORT_NONE;
    else if (r.on_field && r.effort <= EAD_EFFORT_NONE)
        *effort = EAD_EFFORT_AUTO;
    *budget = r.budget;
    return EAD_OK;
}

/* ---- Variables ---- */

/* What a request says about reasoning, in any spelling, replaces what the default variables say about it. */
static void drop_overridden(json_t *defaults, const json_t *own, bool has_effort) {
    static const char *const switches[] = {EAD_THINKING_SWITCHES};
    bool has_switch = has_effort;
    for (size_t i = 0; i < EAD_COUNT(switches); i++)
        has_switch |= ead_json_member(own, switches[i]) != NULL;
    for (size_t i = 0; has_switch && i < EAD_COUNT(switches); i++)
        json_object_del(defaults, switches[i]);
    if (has_effort)
        json_object_del(defaults, EAD_EFFORT_VARIABLE);
}

static ead_status merge_variables(ead_chat_fields *out, json_t *own, bool has_effort, ead_error *err) {
    static const char field[] = "chat_template_kwargs";
    const char *defaults = out->conversation.variables;
    if (own && !json_is_object(own))
        return ead_refuse(err, field, "'%s' must be an object", field);
    if (!own && !(has_effort && defaults))
        return EAD_OK;
    json_t *all;
    EAD_TRY(ead_json_parse_argument(ead_str_of(defaults ? defaults : "{}"),
                                    (ead_json_options){.numbers = EAD_JSON_KEEP_LONG}, field, &all, err));
    const bool valid = json_is_object(all);
    drop_overridden(all, own, has_effort);
    if (!own || json_object_update(all, own) == 0)
        out->variables = ead_json_dump(all);
    json_decref(all);
    out->conversation.variables = out->variables;
    if (!valid)
        return ead_refuse(err, field, "the default '%s' must be an object", field);
    return out->variables ? EAD_OK : ead_fail_nomem(err);
}

ead_status ead_chat_fields_read(const json_t *request, const ead_conversation *defaults, ead_chat_fields *out,
                                ead_error *err) {
    *out = (ead_chat_fields){.conversation = *defaults, .thinking_budget = EAD_NO_BUDGET};
    ead_effort effort;
    EAD_TRY(read_ending(request, &out->conversation, err));
    EAD_TRY(read_date(request, &out->conversation, err));
    EAD_TRY(read_effort(request, &effort, &out->thinking_budget, err));
    if (effort)
        out->conversation.reasoning_effort = ead_effort_name(effort);
    return merge_variables(out, ead_json_member(request, "chat_template_kwargs"), effort, err);
}

void ead_chat_fields_free(ead_chat_fields *fields) {
    free(fields->variables);
    fields->variables = NULL;
}
