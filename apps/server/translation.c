#include "translation.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "prompts.h"

translation begin_translation(exchange *x, const char *list) {
    return (translation){
        .x = x,
        .list = list,
        .chat = json_object(),
        .sources = json_object(),
        .messages = json_array(),
        .origins = json_array(),
        .tools = json_array(),
        .listed = json_array(),
    };
}

void free_translation(translation *t) {
    json_t *const owned[] = {t->chat, t->sources, t->messages, t->origins, t->tools, t->listed};
    for (size_t i = 0; i < EAD_COUNT(owned); i++)
        json_decref(owned[i]);
}

/* ---- Fields ---- */

static bool asks_for_something(const json_t *value) {
    return !json_is_null(value) && !json_is_false(value) &&
           !(json_is_array(value) && json_array_size(value) == 0);
}

bool take_fields(translation *t, json_t *body, const own_field *own) {
    const char *name;
    json_t *value;
    json_object_foreach (body, name, value) {
        const own_field *f = own;
        while (f->name && strcmp(f->name, name) != 0)
            f++;
        if (!f->name && !check_outside_chat(t->x, name, value))
            return false;
        if (!f->name)
            ead_json_put(&t->chat, name, json_incref(value));
        else if (f->treatment == HINTED && asks_for_something(value))
            ignore_hint(t->x, NULL, name);
        else if (f->treatment == REFUSED && asks_for_something(value))
            return unsupported(t->x, name, "'%s' is not supported; leave it out", name);
    }
    return true;
}

bool set_field(translation *t, const char *name, json_t *value, const char *source) {
    const json_t *given = ead_json_member(t->chat, name);
    if (given && value && !json_equal(given, value)) {
        json_decref(value);
        return invalid(t->x, source, "'%s' and '%s' disagree; give only one", name, source);
    }
    ead_json_put(&t->chat, name, value);
    ead_json_put(&t->sources, name, json_string(source));
    return true;
}

bool copy_field(translation *t, const char *name, json_t *value, const char *source) {
    return !value || set_field(t, name, json_incref(value), source);
}

/* ---- The conversation ---- */

void read_from(translation *t, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    vsnprintf(t->origin, sizeof t->origin, fmt, args);
    va_end(args);
}

bool refuse_part(translation *t, const char *fmt, ...) {
    char fault[sizeof t->x->message];
    va_list args;
    va_start(args, fmt);
    vsnprintf(fault, sizeof fault, fmt, args);
    va_end(args);
    return invalid(t->x, t->origin, "%s %s", t->origin, fault);
}

bool check_message_members(translation *t, json_t *message, const char *const *known) {
    static const char *const foreign[] = {"tool_calls", "function_call", "tool_call_id", "reasoning_content",
                                          "reasoning",  "images",        "image",        "audio",
                                          "videos",     "files",         "attachments"};
    for (size_t i = 0; i < EAD_COUNT(foreign); i++) {
        const json_t *value = ead_json_member(message, foreign[i]);
        if (value && asks_for_something(value) && !ead_json_is_word(value, ""))
            return refuse_part(t, "has '%s', which is no part of a message on this route", foreign[i]);
    }
    ignore_others(t->x, t->list, message, known);
    return true;
}

static json_t *last_of(const translation *t) {
    return json_array_get(t->messages, json_array_size(t->messages) - 1);
}

void begin_message(translation *t, const char *role) {
    ead_json_append(&t->messages, json_pack("{s:s, s:[]}", "role", role, "content"));
    ead_json_append(&t->origins, json_string(t->origin));
}

const json_t *last_message(const translation *t, const char *role) {
    return ead_json_is_word(json_object_get(last_of(t), "role"), role) ? last_of(t) : NULL;
}

void join_reply(translation *t) {
    if (!last_message(t, "assistant"))
        begin_message(t, "assistant");
}

static void note_failure(translation *t, int result) {
    if (result != 0)
        ead_json_append(&t->messages, NULL);
}

static void add_part(translation *t, const char *type, json_t *text) {
    json_t *part = json_pack("{s:s, s:O}", "type", type, type, text);
    note_failure(t, json_array_append_new(json_object_get(last_of(t), "content"), part));
}

void add_text(translation *t, json_t *text) {
    add_part(t, "text", text);
}

void add_reasoning(translation *t, json_t *text) {
    add_part(t, "thinking", text);
}

void add_call(translation *t, json_t *id, json_t *name, json_t *arguments) {
    if (!json_object_get(last_of(t), "tool_calls"))
        note_failure(t, json_object_set_new(last_of(t), "tool_calls", json_array()));
    json_t *call = json_pack("{s:O, s:s, s:{s:O, s:O}}", "id", id, "type", "function", "function", "name",
                             name, "arguments", arguments);
    note_failure(t, json_array_append_new(json_object_get(last_of(t), "tool_calls"), call));
}

void add_result(translation *t, json_t *id) {
    begin_message(t, "tool");
    note_failure(t, json_object_set(last_of(t), "tool_call_id", id));
}

json_t *tool_json(json_t *name, json_t *description, json_t *parameters, json_t *strict) {
    return json_pack("{s:s, s:{s:O, s:O*, s:O*, s:O*}}", "type", "function", "function", "name", name,
                     "description", description, "parameters", parameters, "strict", strict);
}

void add_tool(translation *t, json_t *tool, bool listed) {
    if (listed)
        ead_json_append(&t->listed, json_incref(tool));
    ead_json_append(&t->tools, tool);
}

json_t *forced_call(json_t *name) {
    return json_pack("{s:s, s:{s:O}}", "type", "function", "function", "name", name);
}

/* ---- The end ---- */

static bool complete_chat(translation *t) {
    if (json_array_size(t->tools))
        ead_json_put(&t->chat, "tools", json_incref(t->tools));
    ead_json_put(&t->chat, "messages", json_incref(t->messages));
    ead_json_put(&t->sources, "messages", json_string(t->list));
    if (!t->chat || !t->sources || !t->origins || !t->tools || !t->listed)
        return no_memory(t->x);
    return json_array_size(t->messages) > 0 ||
           invalid(t->x, t->list, "'%s' must hold at least one message", t->list);
}

/* The chat's name for what is at fault gives way to the request's. */
static bool blame(const translation *t) {
    exchange *x = t->x;
    const bool is_message = ead_str_starts(ead_str_of(x->param), "messages[");
    const json_t *own = is_message
                            ? json_array_get(t->origins, strtoul(x->param + strlen("messages["), NULL, 10))
                            : json_object_get(t->sources, x->param);
    if (!own || strcmp(json_string_value(own), x->param) == 0)
        return false;
    char message[sizeof x->message];
    memcpy(message, x->message, sizeof message);
    const char *source = json_string_value(own), *found = strstr(message, x->param);
    if (found)
        snprintf(x->message, sizeof x->message, "%.*s%s%s", (int)(found - message), message, source,
                 found + strlen(x->param));
    snprintf(x->param, sizeof x->param, "%s", source);
    return false;
}

bool submit_translation(translation *t, job *j) {
    return complete_chat(t) && (job_submit_chat(j, t->chat, t->listed) || blame(t));
}

bool count_translation(translation *t, const char *before) {
    if (!complete_chat(t))
        return false;
    order o;
    ead_tokens tokens = {0};
    const bool ok = read_order(t->x, t->chat, CHAT, &o) &&
                    read_chat(t->x, t->chat, t->listed, &o.request.settings, &tokens);
    free_order(&o);
    ead_free(tokens.ids);
    if (!ok)
        return blame(t);
    ead_buffer out = {0};
    ead_buffer_printf(&out, "{%s\"input_tokens\":%zu}", before, tokens.count);
    return set_answer(t->x, &out);
}
