#include "text/chat/tools.h"

#include "text/conventions.h"

static void add_description(ead_buffer *out, const json_t *tools, const char *name) {
    ead_buffer_add_text(
        out, "Answer by calling a function. Each is described in JSON, with the schema of its arguments:\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (!function || (name && !ead_json_is_word(json_object_get(function, "name"), name)))
            continue;
        ead_json_write_spaced(out, function);
        ead_buffer_add_byte(out, '\n');
    }
    ead_buffer_add_text(out,
                        "\nWrite a call like this:\n" EAD_CALL_OPEN "\n{\"name\": \"the function's name\", "
                        "\"arguments\": {...}}\n" EAD_CALL_CLOSE);
}

bool ead_complete_tools(json_t *tools, bool *changed) {
    *changed = false;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (!json_is_object(function))
            continue;
        const bool described = ead_json_member(function, "description") != NULL;
        const bool has_schema = json_object_size(json_object_get(function, "parameters")) > 0;
        if (!described && json_object_set_new(function, "description", json_string("")) != 0)
            return false;
        if (!has_schema && json_object_set_new(function, "parameters",
                                               json_pack("{s:s, s:{}}", "type", "object", "properties")) != 0)
            return false;
        *changed |= !described || !has_schema;
    }
    return true;
}

bool ead_describe_tools(ead_message_list *messages, const json_t *tools, const char *name) {
    const json_t *first = messages->count ? messages->items[0].json : NULL;
    const bool extends = ead_has_role(first, "system") && ead_json_is_text(ead_content_of(first));
    const ead_str own = ead_json_str(extends ? ead_content_of(first) : NULL);
    ead_buffer text = {0};
    ead_buffer_add(&text, own.data, own.size);
    ead_buffer_add_text(&text, own.size ? "\n\n" : "");
    add_description(&text, tools, name);
    json_t *content = ead_json_take_text(&text);

    ead_message_list described = {0};
    ead_messages_add(&described,
                     extends ? ead_json_with(first, "content", content)
                             : json_pack("{s:s, s:o}", "role", "system", "content", content),
                     0);
    for (size_t i = extends; i < messages->count; i++)
        ead_messages_add(&described, json_incref(messages->items[i].json), messages->items[i].origin);
    ead_messages_free(messages);
    *messages = described;
    return !described.failed;
}
