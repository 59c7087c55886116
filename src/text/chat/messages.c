#include "text/chat/messages.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/conventions.h"
#include "text/template/text.h"

void ead_messages_add(ead_message_list *list, json_t *json, size_t origin) {
    if (json && EAD_RESERVE(list->items, list->capacity, list->count + 1)) {
        list->items[list->count++] = (ead_chat_message){.json = json, .origin = origin};
        return;
    }
    json_decref(json);
    list->failed = true;
}

void ead_messages_free(ead_message_list *list) {
    for (size_t i = 0; i < list->count; i++)
        json_decref(list->items[i].json);
    free(list->items);
    *list = (ead_message_list){0};
}

ead_status ead_refuse_message(ead_error *err, size_t index, const char *fmt, ...) {
    char field[32], fault[sizeof err->message];
    snprintf(field, sizeof field, "messages[%zu]", index);
    va_list args;
    va_start(args, fmt);
    vsnprintf(fault, sizeof fault, fmt, args);
    va_end(args);
    return ead_refuse(err, field, "%s%s", field, fault);
}

/* ---- Reasoning ---- */

json_t *ead_reasoning_of(const json_t *message) {
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;
    for (size_t i = 0; i < EAD_COUNT(keys) && !reasoning; i++)
        reasoning = ead_json_member(message, keys[i]);
    return reasoning;
}

static bool borders_a_line(ead_str text, const char *marker, size_t size) {
    const char *after = marker + size;
    return (marker > text.data && marker[-1] == '\n') || (after < text.data + text.size && *after == '\n');
}

/* A reply has no opening marker where the prompt wrote that, and no closing one where it was cut. A closing
 * marker alone in the middle of a line is taken for a quotation. */
size_t ead_leading_reasoning(const json_t *message, bool prompt_opens) {
    const ead_str text = ead_json_str(ead_content_of(message));
    const char *start = text.data + ead_tpl_skip_space(text, 0);
    for (int format = 0; ead_has_role(message, "assistant") && format <= EAD_LAST_TOOL_FORMAT; format++) {
        const ead_reasoning_markers *markers =
            &ead_convention_of((ead_tool_format)format, EAD_GRAMMAR)->reasoning;
        const char *open = memmem(text.data, text.size, markers->open, strlen(markers->open));
        const char *close = memmem(text.data, text.size, markers->close, strlen(markers->close));
        const bool opened_by_prompt = prompt_opens && close && (!open || close < open) &&
                                      borders_a_line(text, close, strlen(markers->close)) &&
                                      !ead_reasoning_of(message);
        if (open == start || opened_by_prompt)
            return close ? (size_t)(close - text.data) + strlen(markers->close) : text.size;
    }
    return 0;
}

/* ---- Content ---- */

/* The text of a part, or NULL if it is of another kind. */
static const json_t *text_of(const json_t *part) {
    const json_t *type = ead_json_member(part, "type"), *text = part;
    if (ead_json_is_word(type, "refusal"))
        text = ead_json_member(part, "refusal");
    else if (json_is_object(part) &&
             (!type || ead_json_is_word(type, "text") || ead_json_is_word(type, "input_text") ||
              ead_json_is_word(type, "output_text")))
        text = ead_json_member(part, "text");
    return ead_json_is_text(text) ? text : NULL;
}

/* Anthropic's and Mistral's clients send earlier reasoning as a part. */
static const json_t *reasoning_in(const json_t *part) {
    const json_t *text = ead_json_member(part, "thinking");
    return ead_json_has_type(part, "thinking") && ead_json_is_text(text) ? text : NULL;
}

/* NULL only if memory runs out. */
static json_t *join_parts(const json_t *parts, const json_t *(*pick)(const json_t *)) {
    ead_buffer joined = {0};
    const char *separator = "";
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = pick(json_array_get(parts, i));
        if (!text)
            continue;
        ead_buffer_add_text(&joined, separator);
        ead_buffer_add(&joined, json_string_value(text), json_string_length(text));
        separator = "\n";
    }
    return ead_json_take_text(&joined);
}

static bool is_medium(const json_t *part) {
    static const char *const words[] = {"image", "audio", "video", "file", "document", "resource"};
    const ead_str type = ead_json_str(ead_json_member(part, "type"));
    for (size_t i = 0; i < EAD_COUNT(words); i++)
        if (memmem(type.data, type.size, words[i], strlen(words[i])))
            return json_object_get(part, type.data) || json_object_get(part, "source") ||
                   json_object_get(part, "data") || json_object_get(part, "image_url");
    return false;
}

static bool is_result(const json_t *message) {
    return ead_has_role(message, "tool") || ead_has_role(message, "function") ||
           ead_has_role(message, "ipython");
}

static bool is_part(const json_t *item) {
    return is_medium(item) || (ead_json_member(item, "type") && text_of(item));
}

/* A tool may answer with a list that is data, such as [{"type": "file", "name": "a.txt"}]. */
static bool is_data(const json_t *message, const json_t *list) {
    size_t n_parts = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        n_parts += is_part(json_array_get(list, i));
    return json_array_size(list) > 0 && n_parts == 0 && is_result(message);
}

static ead_status read_parts(json_t **message, size_t index, bool keep_parts, ead_error *err) {
    const json_t *parts = ead_content_of(*message);
    bool has_reasoning = false;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const bool is_reasoning = ead_has_role(*message, "assistant") && reasoning_in(part);
        has_reasoning |= is_reasoning;
        if (!is_reasoning && !text_of(part))
            return ead_refuse_message(
                err, index,
                ".content[%zu] has the type '%.*s'; only {\"type\": \"text\", \"text\": "
                "\"...\"} is supported",
                i, EAD_STR_ARG(ead_json_str(ead_json_member(part, "type"))));
    }
    if (keep_parts)
        return EAD_OK;
    json_t *text = join_parts(parts, text_of);
    if (has_reasoning && !ead_reasoning_of(*message))
        ead_json_put(message, "reasoning_content", join_parts(parts, reasoning_in));
    ead_json_put(message, "content", text);
    return EAD_OK;
}

static ead_status read_content(json_t **message, size_t index, bool keep_parts, ead_error *err) {
    if (is_part(ead_content_of(*message)) && !is_result(*message))
        ead_json_put(message, "content", json_pack("[O]", ead_content_of(*message)));
    const json_t *content = ead_content_of(*message);
    json_t *refusal = ead_json_member(*message, "refusal");
    if (json_is_array(content) && !is_data(*message, content))
        return read_parts(message, index, keep_parts, err);
    if (ead_json_is_text(refusal) && (!content || ead_json_is_word(content, "")))
        ead_json_put(message, "content", json_incref(refusal));
    else if (!content && (ead_has_role(*message, "assistant") || is_result(*message)))
        ead_json_put(message, "content", json_string(""));
    return EAD_OK;
}

/* ---- Calls ---- */

/* OpenAI sends arguments as a string of JSON, and templates want the object. A call that was cut stays text.
 */
static json_t *read_arguments(json_t *given) {
    const ead_str text = ead_json_str(given);
    if (given && !ead_json_is_text(given))
        return json_incref(given);
    if (ead_tpl_skip_space(text, 0) == text.size)
        return json_object();
    ead_json_fault fault;
    const ead_json_options options = {.numbers = EAD_JSON_KEEP_LONG, .unique_keys = true, .deepest = 64};
    json_t *parsed = ead_json_parse(text, options, &fault);
    if (json_is_object(parsed) || (!parsed && fault.no_memory))
        return parsed;
    json_decref(parsed);
    return json_incref(given);
}

/* transformers also takes a name and arguments with no "function" around them. */
static const json_t *function_of(const json_t *call) {
    const json_t *function = ead_json_member(call, "function");
    return function ? function : call;
}

/* The other spellings are LangChain's, Llama's and Anthropic's. */
static const char *arguments_key(const json_t *function) {
    static const char *const keys[] = {"arguments", "args", "parameters", "input"};
    for (size_t i = 0; i < EAD_COUNT(keys); i++)
        if (ead_json_member(function, keys[i]))
            return keys[i];
    return keys[0];
}

static json_t *read_call(const json_t *call) {
    const json_t *function = function_of(call);
    const char *key = arguments_key(function);
    json_t *read = ead_json_with(function, "arguments", read_arguments(ead_json_member(function, key)));
    if (strcmp(key, "arguments") != 0)
        json_object_del(read, key);
    json_t *plain = ead_json_with(call, "function", read);
    if (!ead_json_member(call, "type"))
        ead_json_put(&plain, "type", json_string("function"));
    if (function == call) {
        json_object_del(plain, "name");
        json_object_del(plain, key);
    }
    return plain;
}

static ead_status read_calls(json_t **message, size_t index, ead_error *err) {
    const json_t *given = ead_calls_of(*message), *legacy = ead_json_member(*message, "function_call");
    if (given && !json_is_array(given))
        return ead_refuse_message(err, index, ".tool_calls must be a list");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (!ead_json_is_text(ead_json_member(function_of(json_array_get(given, i)), "name")))
            return ead_refuse_message(err, index, ".tool_calls[%zu] lacks function.name", i);
    if (legacy && !ead_json_is_text(ead_json_member(legacy, "name")))
        return ead_refuse_message(err, index, ".function_call lacks a name");
    if (json_array_size(given) == 0 && !legacy) {
        json_object_del(*message, "tool_calls");
        return EAD_OK;
    }
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(given); i++)
        ead_json_append(&calls, read_call(json_array_get(given, i)));
    if (legacy && json_array_size(given) == 0) /* some clients repeat the first call there */
        ead_json_append(&calls, read_call(legacy));
    json_object_del(*message, "function_call");
    ead_json_put(message, "tool_calls", calls);
    return EAD_OK;
}

/* ---- Messages ---- */

static bool has_something(const json_t *message, const char *key) {
    const json_t *value = json_object_get(message, key);
    return json_string_length(value) || json_array_size(value) || json_object_size(value);
}

/* Refuses the members in which other APIs keep what a model is meant to see. */
static ead_status check_members(const json_t *message, size_t index, ead_error *err) {
    static const char *const media[] = {"images", "image",  "audio", "audios",
                                        "video",  "videos", "files", "attachments"};
    static const char *const texts[] = {"text", "value", "parts", "contents", "message"};
    if (!json_is_object(message))
        return ead_refuse_message(err, index, " must be an object with a role and content");
    for (size_t i = 0; i < EAD_COUNT(media); i++)
        if (has_something(message, media[i]))
            return ead_refuse_message(err, index, " has '%s', but only text is supported", media[i]);
    for (size_t i = 0; !ead_content_of(message) && i < EAD_COUNT(texts); i++)
        if (has_something(message, texts[i]))
            return ead_refuse_message(err, index, " has no content; rename its '%s'", texts[i]);
    return EAD_OK;
}

ead_status ead_messages_read(const json_t *given, bool keep_parts, ead_message_list *out, ead_error *err) {
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *original = json_array_get(given, i);
        EAD_TRY(check_members(original, i, err));
        json_t *role = json_object_get(original, "role");
        json_t *message = ead_json_with(original, "role", role ? json_incref(role) : json_null());
        ead_status status = read_content(&message, i, keep_parts, err);
        if (status == EAD_OK)
            status = read_calls(&message, i, err);
        ead_messages_add(out, message, i);
        if (out->failed)
            return ead_fail_nomem(err);
        EAD_TRY(status);
    }
    return EAD_OK;
}
