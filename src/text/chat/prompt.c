/* The one path from a conversation to a prompt: read the messages, render them, prove that nothing was left
 * out, and if the template throws or loses text, find the mildest repairs with which it does neither. */
#include <time.h>

#include "text/chat/effort.h"
#include "text/chat/format.h"
#include "text/chat/proof.h"
#include "text/chat/repair.h"
#include "text/chat/tools.h"

typedef struct {
    const ead_chat *chat;
    json_t *given, *tools, *variables, *no_tools;
    ead_chat_input input; /* but for the messages */
    ead_prober prober;
    ead_message_list messages;

    ead_repairs repairs;  /* those that made the prompt */
    ead_marked_text *out; /* empty until a rendering succeeds */
    uint64_t steps;       /* of all attempts, which share the limit of one */
} chat_rendering;

static ead_repairs bit(ead_repair repair) {
    return 1u << repair;
}

/* ---- Repairs ---- */

/* Renders with these repairs, unless one of the `required` changes nothing. A success replaces the prompt.
 * EAD_ERR_ARG says that other repairs may yet succeed. */
static ead_status attempt(chat_rendering *r, ead_repairs repairs, ead_repairs required, ead_error *err) {
    ead_message_list repaired = {0};
    repairs = ead_messages_repair(&r->messages, repairs, r->input.continue_final_message, &repaired);
    ead_chat_input input = r->input;
    if (repairs & bit(EAD_REPAIR_TOOL_TEMPLATE))
        input.tools = r->no_tools;
    ead_marked_text prompt = {0};
    ead_status status = EAD_ERR_ARG;
    if (repaired.failed)
        status = ead_fail_nomem(err);
    else if ((repairs & required) == required)
        status = ead_render_whole(r->chat, &repaired, input, &prompt, err);
    ead_marked_text_free(status == EAD_OK ? r->out : &prompt);
    if (status == EAD_OK) {
        *r->out = prompt;
        r->repairs = repairs;
    }
    ead_messages_free(&repaired);
    return status;
}

static bool has_role(const chat_rendering *r, const char *role) {
    for (size_t i = 0; i < r->messages.count; i++)
        if (ead_has_role(r->messages.items[i].json, role))
            return true;
    return false;
}

static bool has_argument_text(const chat_rendering *r) {
    for (size_t i = 0; i < r->messages.count; i++) {
        const json_t *calls = ead_calls_of(r->messages.items[i].json);
        for (size_t k = 0; k < json_array_size(calls); k++)
            if (!json_is_object(ead_call_member(json_array_get(calls, k), "arguments")))
                return true;
    }
    return false;
}

/* Most repairs make a conversation plainer, which upsets no template. These would upset most. */
static bool may_help(chat_rendering *r, ead_repair repair) {
    switch (repair) {
    case EAD_REPAIR_PARTS:
        return !ead_takes_text(&r->prober) && ead_takes_parts(&r->prober);
    case EAD_REPAIR_ARGUMENT_TEXT:
        return !ead_takes_argument_object(&r->prober) && ead_takes_argument_text(&r->prober);
    case EAD_REPAIR_TOOL_TEMPLATE:
        if (r->chat->templates[EAD_CHAT_TOOL_USE].compiled)
            return r->no_tools && has_role(r, "tool");
        return r->no_tools && !ead_takes_text(&r->prober);
    default:
        return true;
    }
}

/* Adds one repair after another until the template takes the conversation. If it never does, `err` says what
 * it has against the plainest form. */
static ead_status add_repairs(chat_rendering *r, ead_repairs repairs, ead_error *err) {
    ead_error latest = {0};
    ead_status status = EAD_ERR_ARG;
    for (ead_repair next = 0; next < EAD_REPAIRS && status == EAD_ERR_ARG; next++) {
        if (repairs & bit(next) || !may_help(r, next))
            continue;
        repairs |= bit(next);
        status = attempt(r, repairs, bit(next), &latest);
    }
    if (err && status != EAD_OK && latest.message[0])
        *err = latest;
    return status;
}

/* Takes back each repair that the template can do without, the strongest first. */
static ead_status remove_repairs(chat_rendering *r, ead_repairs kept, ead_error *err) {
    for (ead_repair next = EAD_REPAIRS; next-- > 0;)
        if (r->repairs & ~kept & bit(next) && attempt(r, r->repairs & ~bit(next), 0, NULL) == EAD_ERR_NOMEM)
            return ead_fail_nomem(err);
    return EAD_OK;
}

static bool uses_own_roles(chat_rendering *r) {
    static const char *const roles[] = {"ipython", "observation", "function", "human", "model"};
    for (size_t i = 0; i < EAD_COUNT(roles); i++)
        if (has_role(r, roles[i]) && ead_knows_role(&r->prober, roles[i]))
            return true;
    return false;
}

static bool has_unprovable_data(const chat_rendering *r, bool list) {
    for (size_t i = 0; i < r->messages.count; i++) {
        const json_t *content = ead_content_of(r->messages.items[i].json);
        if (json_is_array(content) == list && ead_escapes_proof(content))
            return true;
    }
    return false;
}

static bool may_begin_in_reasoning(const chat_rendering *r) {
    for (size_t i = 0; i < r->messages.count; i++) {
        const json_t *message = r->messages.items[i].json;
        if (ead_leading_reasoning(message, true) != ead_leading_reasoning(message, false))
            return true;
    }
    return false;
}

/* The repairs whose absence a rendering would not show. */
static ead_repairs silent_repairs(chat_rendering *r) {
    ead_repairs repairs = uses_own_roles(r) ? 0 : bit(EAD_REPAIR_ROLES);
    if (has_role(r, "developer") && !ead_knows_role(&r->prober, "developer"))
        repairs |= bit(EAD_REPAIR_DEVELOPER);
    if (has_argument_text(r) && !ead_takes_argument_text(&r->prober) && ead_takes_argument_object(&r->prober))
        repairs |= bit(EAD_REPAIR_WRAP_ARGUMENTS);
    for (int list = 0; list < 2; list++)
        if (has_unprovable_data(r, list) && !ead_takes_data(&r->prober, list))
            repairs |= bit(EAD_REPAIR_DATA_TEXT);
    return repairs;
}

static ead_status render(chat_rendering *r, ead_error *err) {
    r->messages.prompt_opens_reasoning = may_begin_in_reasoning(r) && ead_opens_reasoning(&r->prober);
    const ead_repairs always = silent_repairs(r);
    const ead_status status = attempt(r, always, 0, err);
    if (status != EAD_ERR_ARG)
        return status;
    EAD_TRY(add_repairs(r, always, err));
    EAD_TRY(remove_repairs(r, always, err));
    if (r->repairs & bit(EAD_REPAIR_HIDE_MARKERS))
        ead_show_markers(r->out);
    return EAD_OK;
}

/* OpenAI's API makes a tool's description and parameters optional, but some templates throw without them. */
static ead_status render_with_tools(chat_rendering *r, ead_error *err) {
    const ead_status status = render(r, err);
    bool changed = false;
    if (status == EAD_ERR_ARG && r->input.tools && !ead_complete_tools(r->tools, &changed))
        return ead_fail_nomem(err);
    return changed ? render(r, err) : status;
}

/* ---- The conversation ---- */

static ead_status parse(const char *text, const char *name, json_t **out, ead_error *err) {
    const ead_json_options options = {.numbers = EAD_JSON_KEEP_LONG};
    return ead_json_parse_argument(ead_str_of(text), options, name, out, err);
}

/* A prompt that holds today's date could not be repeated tomorrow. */
static int64_t time_of(const ead_conversation *c) {
    const bool seeded = c->settings && c->settings->rule.seed != EAD_FRESH_SEED;
    return c->time ? c->time : seeded ? EAD_FIXED_TIME : time(NULL);
}

/* A part with more than a type and a text may tell the template something, as TranslateGemma's do. */
static bool has_rich_part(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_object_size(json_array_get(ead_content_of(json_array_get(messages, i)), 0)) > 2)
            return true;
    return false;
}

static ead_status read_conversation(chat_rendering *r, const ead_conversation *c, ead_error *err) {
    EAD_TRY(parse(c->messages ? c->messages : "[]", "messages", &r->given, err));
    EAD_TRY(parse(c->tools ? c->tools : "[]", "tools", &r->tools, err));
    EAD_TRY(parse(c->variables ? c->variables : "{}", "chat_template_kwargs", &r->variables, err));
    const bool has_tools = !json_is_array(r->tools) || json_array_size(r->tools) > 0;
    r->no_tools = has_tools ? NULL : r->tools;
    r->input = (ead_chat_input){
        .tools = has_tools ? r->tools : NULL,
        .variables = r->variables,
        .add_generation_prompt = !c->no_generation_prompt && !c->continue_final_message,
        .continue_final_message = c->continue_final_message,
        .now = time_of(c),
        .steps = &r->steps,
    };
    EAD_TRY(ead_chat_check_options(&r->input, err));
    r->prober = (ead_prober){.chat = r->chat, .tools = r->input.tools, .variables = r->variables};
    const bool keep_parts = has_rich_part(r->given) && !ead_takes_text(&r->prober);
    EAD_TRY(ead_messages_read(r->given, keep_parts, &r->messages, err));
    for (size_t i = 0; i < r->messages.count; i++)
        EAD_TRY(ead_chat_check_message(r->messages.items[i].json, i, err));
    return EAD_OK;
}

/* Clients extract data by forcing a call, so that works with any template. A request that names a convention
 * has described the tools itself. */
static ead_status offer_tools(chat_rendering *r, const ead_model_info *info, const ead_settings *settings,
                              ead_error *err) {
    const ead_constraint *c = settings ? &settings->constraint : NULL;
    bool offered = true;
    if (r->input.tools && info->tool_format) {
        const char *variable = ead_tools_variable(&r->prober);
        if (variable && strcmp(variable, "tools") != 0 && !json_object_get(r->variables, variable))
            offered = json_object_set(r->variables, variable, r->tools) == 0;
    } else if (r->input.tools && c && c->tool_choice == EAD_CALL_REQUIRED && !c->tool_format) {
        offered = ead_describe_tools(&r->messages, r->tools, c->tool_name);
        r->input.tools = r->prober.tools = NULL;
    }
    return offered ? EAD_OK : ead_fail_nomem(err);
}

ead_status ead_chat_prompt(const ead_chat *chat, const ead_model_info *info, const ead_conversation *c,
                           ead_marked_text *out, ead_error *err) {
    chat_rendering r = {.chat = chat, .out = out};
    size_t budget = EAD_NO_BUDGET;
    ead_status status = read_conversation(&r, c, err);
    if (status == EAD_OK)
        status = offer_tools(&r, info, c->settings, err);
    if (status == EAD_OK)
        status = ead_apply_effort(&r.prober, c->reasoning_effort, r.variables, &budget, err);
    if (status == EAD_OK)
        status = render_with_tools(&r, err);
    if (r.prober.failed)
        status = ead_fail_nomem(err);
    ead_settings *s = c->settings;
    if (status == EAD_OK && s && info->thinks && !s->ignore_eos &&
        s->constraint.thinking_budget == EAD_NO_BUDGET)
        s->constraint.thinking_budget = budget;
    ead_messages_free(&r.messages);
    json_decref(r.given);
    json_decref(r.tools);
    json_decref(r.variables);
    return status;
}
