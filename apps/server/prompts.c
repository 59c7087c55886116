#include "prompts.h"

#include <string.h>

#include "fields.h"

bool read_tokens(exchange *x, const json_t *value, const char *name, bool add_bos, ead_tokens *out) {
    ead_error err;
    if (json_is_string(value))
        return succeeded(x,
                         ead_tokenize(x->server->model, json_string_value(value), json_string_length(value),
                                      add_bos, out, &err),
                         &err, name);
    if (!json_is_array(value))
        return invalid(x, name, "'%s' must be a string or an array of token ids", name);
    *out = (ead_tokens){calloc(json_array_size(value) + 1, sizeof *out->ids), json_array_size(value)};
    if (!out->ids)
        return no_memory(x);
    const int64_t last = (int64_t)x->server->info.vocab - 1;
    for (size_t i = 0; i < out->count; i++) {
        int64_t id;
        if (!is_whole(json_array_get(value, i), 0, last, &id))
            return invalid(x, name, "entry %zu of '%s' is not a token id from 0 to %lld", i, name,
                           (long long)last);
        out->ids[i] = (int32_t)id;
    }
    return true;
}

/* NULL for what is not text. */
static const json_t *text_of(const json_t *part) {
    const json_t *type = member(part, "type");
    const json_t *text = is_word(type, "text")      ? member(part, "text")
                         : is_word(type, "refusal") ? member(part, "refusal")
                                                    : NULL;
    return json_is_string(text) ? text : NULL;
}

/* Turns `holder`'s content from parts into one string, since most templates know only that. */
static bool join_parts(exchange *x, json_t *holder, const char *param, const char *separator) {
    const json_t *parts = member(holder, "content");
    if (!json_is_array(parts))
        return true;
    size_t size = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const char *type = json_string_value(member(part, "type"));
        if (!text_of(part))
            return invalid(x, param,
                           "%s.content[%zu] has the type '%.32s'; only {\"type\": \"text\", \"text\": "
                           "\"...\"} is supported",
                           param, i, type ? type : "");
        size += json_string_length(text_of(part)) + strlen(separator);
    }
    char *joined = malloc(size + 1), *end = joined;
    for (size_t i = 0; joined && i < json_array_size(parts); i++) {
        const json_t *text = text_of(json_array_get(parts, i));
        end = mempcpy(i ? stpcpy(end, separator) : end, json_string_value(text), json_string_length(text));
    }
    const bool ok = joined && json_object_set_new(holder, "content",
                                                  json_stringn_nocheck(joined, (size_t)(end - joined))) == 0;
    free(joined);
    return ok || no_memory(x);
}

bool read_prediction(exchange *x, const json_t *body, ead_tokens *out) {
    static const char name[] = "prediction";
    json_t *prediction = member(body, name);
    if (!prediction)
        return true;
    if (!join_parts(x, prediction, name, ""))
        return false;
    if (!is_word(member(prediction, "type"), "content") || !json_is_string(member(prediction, "content")))
        return invalid(x, name, "'%s' must be {\"type\": \"content\", \"content\": \"...\"}", name);
    return read_tokens(x, member(prediction, "content"), name, false, out);
}

static bool template_has(const exchange *x, const char *word) {
    return strstr(x->server->info.chat_template, word) != NULL;
}

/* OpenAI sends arguments as a string of JSON, and templates want the object. */
static bool adapt_calls(exchange *x, const json_t *calls, const char *param) {
    if (json_array_size(calls) && !template_has(x, "tool_calls"))
        return invalid(x, param, "%s has tool_calls, which this model's chat template would leave out",
                       param);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = member(json_array_get(calls, i), "function");
        const json_t *arguments = member(function, "arguments");
        if (!json_is_string(member(function, "name")))
            return invalid(x, param, "%s.tool_calls[%zu] lacks function.name", param, i);
        if (arguments && !json_is_string(arguments))
            continue;
        const size_t size = json_string_length(arguments);
        if (!admit_json(x, param, json_string_value(arguments), size))
            return false;
        json_t *parsed =
            size ? json_loadb(json_string_value(arguments), size, JSON_ALLOW_NUL, NULL) : json_object();
        if (!parsed)
            return invalid(x, param, "%s.tool_calls[%zu].function.arguments is not valid JSON", param, i);
        if (json_object_set_new(function, "arguments", parsed) != 0)
            return no_memory(x);
    }
    return true;
}

static bool adapt_message(exchange *x, json_t *message, size_t index) {
    char param[40];
    snprintf(param, sizeof param, "messages[%zu]", index);
    const json_t *role = member(message, "role"), *content = member(message, "content");
    if (member(message, "function_call") || member(message, "audio"))
        return invalid(x, param, "%s has %s, which is not supported", param,
                       member(message, "audio") ? "audio" : "function_call");
    if (content && !json_is_string(content) && !json_is_array(content))
        return invalid(x, param, "%s.content must be a string or a list of parts", param);
    if (!join_parts(x, message, param, "\n") || !adapt_calls(x, member(message, "tool_calls"), param))
        return false;
    if (json_is_array(member(message, "tool_calls")) && json_array_size(member(message, "tool_calls")) == 0)
        json_object_del(message, "tool_calls");
    if (!content && is_word(role, "assistant") &&
        json_object_set_new(message, "content", json_string("")) != 0)
        return no_memory(x);
    if (is_word(role, "developer") && !template_has(x, "developer") &&
        json_object_set_new(message, "role", json_string("system")) != 0)
        return no_memory(x);
    return true;
}

/* The server's, then what reasoning_effort implies, then the request's own. */
static char *dump_variables(const exchange *x, const json_t *body) {
    json_t *all = x->server->variables ? json_deep_copy(x->server->variables) : json_object();
    json_t *effort = member(body, "reasoning_effort"), *own = member(body, "chat_template_kwargs");
    if (effort) {
        put(&all, "reasoning_effort", json_incref(effort));
        put(&all, "enable_thinking", json_boolean(!is_word(effort, "none")));
    }
    char *text = own && json_object_update(all, own) != 0 ? NULL : json_dumps(all, JSON_COMPACT);
    json_decref(all);
    return text;
}

static bool check_chat(exchange *x, const json_t *body, ead_conversation *c) {
    static const char kwargs[] = "chat_template_kwargs";
    const json_t *messages = member(body, "messages"), *tools = member(body, "tools");
    if (!x->server->info.chat_template)
        return invalid(x, "messages",
                       "this model has no chat template; use /v1/completions, or start the server with "
                       "--chat-template-file");
    if (json_array_size(messages) == 0)
        return invalid(x, "messages", "'messages' must be a list of at least one message");
    if (tools && !json_is_array(tools))
        return invalid(x, "tools", "'tools' must be a list");
    if (member(body, kwargs) && !json_is_object(member(body, kwargs)))
        return invalid(x, kwargs, "'%s' must be an object", kwargs);
    if (member(body, "reasoning_effort") && !json_is_string(member(body, "reasoning_effort")))
        return invalid(x, "reasoning_effort", "'reasoning_effort' must be a string");
    if (!read_flag(x, body, "continue_final_message", &c->continue_final_message))
        return false;
    bool opens_turn = !c->continue_final_message;
    if (!read_flag(x, body, "add_generation_prompt", &opens_turn))
        return false;
    if (opens_turn && c->continue_final_message)
        return invalid(x, "add_generation_prompt",
                       "continue_final_message and add_generation_prompt exclude each other");
    c->no_generation_prompt = !opens_turn;
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!adapt_message(x, json_array_get(messages, i), i))
            return false;
    return true;
}

bool read_chat(exchange *x, json_t *body, ead_tokens *out) {
    ead_conversation c = {0};
    if (!check_chat(x, body, &c))
        return false;
    const bool has_tools = json_array_size(member(body, "tools")) > 0;
    char *messages = json_dumps(member(body, "messages"), JSON_COMPACT), *variables = dump_variables(x, body);
    char *tools = has_tools ? json_dumps(member(body, "tools"), JSON_COMPACT) : NULL;
    c.messages = messages;
    c.tools = tools;
    c.variables = variables;
    ead_error err;
    const bool ok = messages && variables && (tools || !has_tools)
                        ? succeeded(x, ead_tokenize_chat(x->server->model, &c, out, &err), &err, "messages")
                        : no_memory(x);
    free(messages);
    free(tools);
    free(variables);
    return ok;
}
