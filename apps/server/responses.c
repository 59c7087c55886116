/* OpenAI's Responses. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "blocks.h"
#include "logprobs.h"
#include "translation.h"

#define ID_PREFIX "resp_"

/* Clients that keep nothing on the server carry reasoning from turn to turn in `encrypted_content`. Ours is
 * this mark and the plain text, which the client has anyway. */
#define CARRIED "eadem:"

/* What a job keeps of its request. */
typedef struct {
    ead_buffer echo;  /* members that the response repeats */
    ead_buffer input; /* all items so far, if the response is to be stored */
    json_t *tools;    /* by the name that the model sees: {name, namespace, custom} */
    bool stores, carries_reasoning;
    bool writes_for_store; /* which keeps items without their logprobs */
    size_t n_events;
    size_t logged; /* ids whose logprobs have been streamed */
} response;

static void free_response(void *state) {
    response *r = state;
    ead_buffer_free(&r->echo);
    ead_buffer_free(&r->input);
    json_decref(r->tools);
    free(r);
}

static bool has_type(const json_t *object, const char *type) {
    return ead_json_is_word(ead_json_member(object, "type"), type);
}

/* ---- Tools ---- */

typedef struct {
    translation t;
    response *response;
    json_t *served;  /* the request's tools, less those that are left out */
    json_t *defined; /* by name, each as a chat has it */
    size_t recalled; /* bytes that have come from the store */
} reading;

/* The model sees a tool of a namespace as NAMESPACE.NAME, except in the default one. NULL when memory runs
 * out. */
static json_t *full_name(const json_t *space, json_t *name) {
    if (!ead_json_c_string(space) || ead_json_is_word(space, "functions"))
        return json_incref(name);
    ead_buffer joined = {0};
    ead_buffer_printf(&joined, "%s.%s", json_string_value(space), json_string_value(name));
    return ead_json_take_text(&joined);
}

/* A custom tool takes one text. The model is shown its grammar, but not held to it. */
static json_t *custom_parameters(exchange *x, const json_t *tool) {
    json_t *grammar = ead_json_member(ead_json_member(tool, "format"), "definition");
    if (grammar)
        ignore_hint(x, "tools", "format");
    return json_pack("{s:s, s:{s:{s:s, s:O*}}, s:[s], s:b}", "type", "object", "properties", "input", "type",
                     "string", "description", grammar, "required", "input", "additionalProperties", false);
}

static bool read_function(reading *r, json_t *tool, json_t *space) {
    static const char *const known[] = {"type",   "name",   "description", "parameters",
                                        "strict", "format", NULL};
    json_t *name = ead_json_member(tool, "name");
    if (!ead_json_c_string(name))
        return refuse_part(&r->t, "needs a name, beside its type and not within \"function\" as in a chat");
    ignore_others(r->t.x, "tools", tool, known);
    const bool custom = has_type(tool, "custom");
    json_t *shown = full_name(space, name);
    json_t *parameters =
        custom ? custom_parameters(r->t.x, tool) : json_incref(ead_json_member(tool, "parameters"));
    json_t *plain = shown && (parameters || !custom) ? tool_json(shown, ead_json_member(tool, "description"),
                                                                 parameters, ead_json_member(tool, "strict"))
                                                     : NULL;
    const bool ok = plain != NULL;
    if (ok && !json_equal(plain, json_object_get(r->defined,
                                                 json_string_value(shown)))) { /* one may be listed again */
        add_tool(&r->t, json_incref(plain), true);
        ead_json_put(&r->defined, json_string_value(shown), json_incref(plain));
        ead_json_put(&r->response->tools, json_string_value(shown),
                     json_pack("{s:O, s:O*, s:b}", "name", name, "namespace", space, "custom", custom));
    }
    json_decref(plain);
    json_decref(shown);
    json_decref(parameters);
    return ok || no_memory(r->t.x);
}

static bool is_built_in(const json_t *tool) {
    return ead_json_c_string(ead_json_member(tool, "type")) && !has_type(tool, "function") &&
           !has_type(tool, "custom") && !has_type(tool, "namespace");
}

static bool read_tool(reading *r, json_t *tool, json_t *space) {
    if (is_built_in(tool)) {
        ignore_tool(r->t.x, json_string_value(ead_json_member(tool, "type")));
        return true;
    }
    if (has_type(tool, "function") || has_type(tool, "custom"))
        return read_function(r, tool, space);
    const json_t *members = ead_json_member(tool, "tools");
    if (space || !has_type(tool, "namespace") || !ead_json_c_string(ead_json_member(tool, "name")) ||
        !json_is_array(members))
        return refuse_part(&r->t, "must have a type, and as a namespace, a name and a list of plain tools");
    if (json_string_length(ead_json_member(tool, "description")))
        ignore_hint(r->t.x, "namespace", "description");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!read_tool(r, json_array_get(members, i), ead_json_member(tool, "name")))
            return false;
    return true;
}

static bool read_tools(reading *r, const json_t *tools) {
    if (tools && !json_is_array(tools))
        return invalid(r->t.x, "tools", "'tools' must be a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        read_from(&r->t, "tools[%zu]", i);
        if (!read_tool(r, tool, NULL))
            return false;
        if (!is_built_in(tool))
            ead_json_append(&r->served, json_incref(tool));
    }
    return true;
}

/* A choice of one tool as a chat has it, or NULL when memory runs out. */
static json_t *chosen_tool(const json_t *choice) {
    json_t *name = full_name(ead_json_member(choice, "namespace"), ead_json_member(choice, "name"));
    json_t *forced = name ? forced_call(name) : NULL;
    json_decref(name);
    return forced;
}

static bool names_tool(const json_t *choice) {
    return (has_type(choice, "function") || has_type(choice, "custom")) &&
           ead_json_c_string(ead_json_member(choice, "name"));
}

static json_t *allowed_tools(const json_t *choice) {
    const json_t *given = ead_json_member(choice, "tools");
    json_t *allowed = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *tool = json_array_get(given, i);
        if (!is_built_in(tool))
            ead_json_append(&allowed, names_tool(tool) ? chosen_tool(tool) : json_incref(tool));
    }
    return ead_json_with(choice, "tools", allowed);
}

static bool read_tool_choice(reading *r, json_t *choice) {
    static const char field[] = "tool_choice";
    translation *t = &r->t;
    if (has_type(choice, "allowed_tools") && json_is_array(ead_json_member(choice, "tools")))
        return set_field(t, field, allowed_tools(choice), field);
    if (names_tool(choice))
        return set_field(t, field, chosen_tool(choice), field);
    if (is_built_in(choice) && !has_type(choice, "allowed_tools"))
        return unsupported(t->x, field, "the built-in tool '%.64s' is forced, but cannot run here",
                           json_string_value(ead_json_member(choice, "type")));
    return copy_field(t, field, choice, field);
}

/* ---- The store ---- */

/* Parses items that were stored. They count as part of the request's body. NULL once it has refused. */
static json_t *recall(reading *r, ead_str first, ead_str second) {
    exchange *x = r->t.x;
    r->recalled += first.size + second.size;
    if (r->recalled > x->server->options.max_body) {
        refuse_part(&r->t, "brings more than %zu MiB from the store; the server's --max-body-mb raises that",
                    x->server->options.max_body >> 20);
        return NULL;
    }
    hold_body(x, first.size + second.size);
    ead_buffer text = {0};
    ead_buffer_printf(&text, "[%.*s%s%.*s]", (int)first.size, first.data,
                      first.size && second.size ? "," : "", (int)second.size, second.data);
    json_t *items = text.failed ? NULL
                                : ead_json_parse(ead_buffer_view(&text),
                                                 (ead_json_options){.numbers = EAD_JSON_KEEP_LONG}, NULL);
    ead_buffer_free(&text);
    if (!items)
        no_memory(x);
    return items;
}

static bool refuse_missing(exchange *x, const char *id) {
    return fail(x, 404, "not_found",
                "'%.64s' is not stored; the server keeps only its latest responses, and none after a restart",
                id);
}

/* An item's id is a prefix, its response's digits, and its index: "msg_DIGITS_2". Gives that response's
 * entry, or NULL. */
static json_t *owner_of(exchange *x, const char *id) {
    const char *digits = strchr(id, '_'), *index = strrchr(id, '_');
    if (digits == index)
        return NULL;
    char owner[64];
    snprintf(owner, sizeof owner, ID_PREFIX "%.*s", (int)ead_min(40, (size_t)(index - digits) - 1),
             digits + 1);
    return store_get(&x->server->store, x->key, owner);
}

/* NULL once it has refused. */
static json_t *recall_item(reading *r, const char *id) {
    exchange *x = r->t.x;
    json_t *entry = owner_of(x, id);
    json_t *items = entry ? recall(r, stored(entry, STORED_OUTPUT), ead_str_of("")) : NULL;
    json_t *item = items ? json_array_get(items, strtoul(strrchr(id, '_') + 1, NULL, 10)) : NULL;
    const bool found = ead_json_is_word(ead_json_member(item, "id"), id);
    if (!found && (items || !entry))
        refuse_missing(x, id);
    item = found ? json_incref(item) : NULL;
    json_decref(items);
    json_decref(entry);
    return item;
}

/* ---- Input items ---- */

static json_t *text_of(const json_t *part) {
    static const char *const types[] = {"input_text", "output_text", "text", "reasoning_text",
                                        "summary_text"};
    json_t *text = has_type(part, "refusal") ? ead_json_member(part, "refusal") : NULL;
    for (size_t i = 0; i < EAD_COUNT(types); i++)
        if (has_type(part, types[i]))
            text = ead_json_member(part, "text");
    return ead_json_is_text(text) ? text : NULL;
}

static bool read_texts(translation *t, json_t *content, void (*add)(translation *, json_t *)) {
    if (ead_json_is_text(content))
        add(t, content);
    else if (!json_is_array(content))
        return refuse_part(t, "must have a text or a list of parts");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (!text_of(part))
            return refuse_part(t, "has a part of the type '%.*s'; only text is supported",
                               EAD_STR_ARG(ead_json_str(ead_json_member(part, "type"))));
        add(t, text_of(part));
    }
    return true;
}

/* A reply's reasoning, text and calls are items of their own here, and one message in a chat. */
static void join_reply(translation *t) {
    if (!last_message(t, "assistant"))
        begin_message(t, "assistant");
}

static bool ends_in_text(const json_t *message) {
    const json_t *parts = json_object_get(message, "content");
    return !json_object_get(message, "tool_calls") &&
           has_type(json_array_get(parts, json_array_size(parts) - 1), "text");
}

static bool read_message(translation *t, json_t *item) {
    const char *role = ead_json_c_string(ead_json_member(item, "role"));
    if (!role)
        return refuse_part(t, "must be an object with a role or a type");
    if (!check_message_members(t, item, (const char *[]){"type", "id", "status", "role", "content", NULL}))
        return false;
    const json_t *reply = strcmp(role, "assistant") == 0 ? last_message(t, role) : NULL;
    if (!reply || ends_in_text(reply))
        begin_message(t, role);
    return read_texts(t, ead_json_member(item, "content"), add_text);
}

static bool has_texts(const json_t *content) {
    return json_array_size(content) || json_string_length(content);
}

static bool read_reasoning(translation *t, const json_t *item) {
    json_t *content = ead_json_member(item, "content"), *summary = ead_json_member(item, "summary");
    const ead_str carried = ead_json_str(ead_json_member(item, "encrypted_content"));
    json_t *source = has_texts(content) ? content : has_texts(summary) ? summary : NULL;
    json_t *text = NULL;
    if (!has_texts(content) && ead_str_starts(carried, CARRIED)) {
        source = text = json_stringn(carried.data + strlen(CARRIED), carried.size - strlen(CARRIED));
        if (!text)
            return no_memory(t->x);
    } else if (!has_texts(content) && carried.size) { /* another server's */
        ignore_hint(t->x, "input", "encrypted_content");
    } else if (!source) {
        ignore_hint(t->x, "input", "reasoning");
    }
    if (source)
        join_reply(t);
    const bool ok = !source || read_texts(t, source, add_reasoning);
    json_decref(text);
    return ok;
}

static bool read_call(translation *t, const json_t *item, bool custom) {
    json_t *id = ead_json_member(item, "call_id"), *name = ead_json_member(item, "name");
    json_t *given = ead_json_member(item, custom ? "input" : "arguments");
    if (!ead_json_is_text(id) || !ead_json_c_string(name) || !ead_json_is_text(given))
        return refuse_part(t, "needs a call_id, a name and its %s, each a string",
                           custom ? "input" : "arguments");
    json_t *shown = full_name(ead_json_member(item, "namespace"), name);
    json_t *arguments = custom ? json_pack("{s:O}", "input", given) : json_incref(given);
    join_reply(t);
    add_call(t, id, shown, arguments);
    json_decref(shown);
    json_decref(arguments);
    return true;
}

static bool read_result(translation *t, const json_t *item) {
    json_t *id = ead_json_member(item, "call_id");
    if (!ead_json_is_text(id))
        return refuse_part(t, "needs a call_id");
    add_result(t, id);
    return read_texts(t, ead_json_member(item, "output"), add_text);
}

static bool read_added_tools(reading *r, const json_t *item) {
    const json_t *tools = ead_json_member(item, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!read_tool(r, json_array_get(tools, i), NULL))
            return false;
    return json_is_array(tools) || refuse_part(&r->t, "needs a list of tools");
}

static bool read_item(reading *r, json_t *item) {
    translation *t = &r->t;
    if (r->response->stores)
        write_value(&r->response->input, comma(r->response->input.size), json_incref(item));
    if (!ead_json_member(item, "type") || has_type(item, "message"))
        return read_message(t, item);
    if (has_type(item, "reasoning"))
        return read_reasoning(t, item);
    if (has_type(item, "function_call") || has_type(item, "custom_tool_call"))
        return read_call(t, item, has_type(item, "custom_tool_call"));
    if (has_type(item, "function_call_output") || has_type(item, "custom_tool_call_output"))
        return read_result(t, item);
    if (has_type(item, "additional_tools"))
        return read_added_tools(r, item);
    return refuse_part(t, "has the type '%.*s', which is not supported",
                       EAD_STR_ARG(ead_json_str(ead_json_member(item, "type"))));
}

/* Some clients send back nothing of a reasoning item but its id. Its text then comes from the store, if it is
 * there. */
static bool is_reference(exchange *x, const json_t *item) {
    const char *id = ead_json_c_string(ead_json_member(item, "id"));
    if (!id || !has_type(item, "reasoning"))
        return id && (has_type(item, "item_reference") ||
                      (!ead_json_member(item, "type") && !ead_json_member(item, "role")));
    if (has_texts(ead_json_member(item, "content")) || has_texts(ead_json_member(item, "encrypted_content")))
        return false;
    json_t *entry = owner_of(x, id);
    const bool is_stored = entry != NULL;
    json_decref(entry);
    return is_stored;
}

static bool read_given_item(reading *r, json_t *item) {
    if (!is_reference(r->t.x, item))
        return read_item(r, item);
    json_t *found = recall_item(r, json_string_value(ead_json_member(item, "id")));
    const bool ok = found && read_item(r, found);
    json_decref(found);
    return ok;
}

static bool read_previous(reading *r, const json_t *given) {
    static const char field[] = "previous_response_id";
    exchange *x = r->t.x;
    const char *id = ead_json_c_string(given);
    if (!id)
        return invalid(x, field, "'%s' must be a string", field);
    read_from(&r->t, "%s", field);
    json_t *entry = store_get(&x->server->store, x->key, id);
    if (!entry) { /* clients know this fault by OpenAI's code, and then send the whole conversation */
        refuse_missing(x, id);
        x->status = 400;
        x->code = "previous_response_not_found";
        snprintf(x->param, sizeof x->param, "%s", field);
        return false;
    }
    json_t *items = recall(r, stored(entry, STORED_INPUT), stored(entry, STORED_OUTPUT));
    bool ok = items != NULL;
    for (size_t i = 0; ok && i < json_array_size(items); i++)
        ok = read_item(r, json_array_get(items, i));
    json_decref(items);
    json_decref(entry);
    return ok;
}

static bool read_input(reading *r, json_t *input) {
    read_from(&r->t, "input");
    if (ead_json_is_text(input)) {
        json_t *item = json_pack("{s:s, s:O}", "role", "user", "content", input);
        const bool ok = item ? read_item(r, item) : no_memory(r->t.x);
        json_decref(item);
        return ok;
    }
    for (size_t i = 0; i < json_array_size(input); i++) {
        read_from(&r->t, "input[%zu]", i);
        if (!read_given_item(r, json_array_get(input, i)))
            return false;
    }
    return !input || json_is_array(input) || refuse_part(&r->t, "must be a string or a list of items");
}

/* Instructions hold for one request, and are not stored. */
static bool read_conversation(reading *r, const json_t *body) {
    json_t *instructions = ead_json_member(body, "instructions");
    const json_t *previous = ead_json_member(body, "previous_response_id");
    read_from(&r->t, "instructions");
    if (instructions && !ead_json_is_text(instructions))
        return refuse_part(&r->t, "must be a string");
    if (json_string_length(instructions)) {
        begin_message(&r->t, "system");
        add_text(&r->t, instructions);
    }
    return (!previous || read_previous(r, previous)) && read_input(r, ead_json_member(body, "input"));
}

/* ---- The request ---- */

static bool read_format(translation *t, json_t *text) {
    json_t *format = ead_json_member(text, "format");
    const json_t *verbosity = ead_json_member(text, "verbosity");
    if (text && !json_is_object(text))
        return invalid(t->x, "text", "'text' must be an object");
    ignore_others(t->x, "text", text, (const char *[]){"format", "verbosity", NULL});
    if (verbosity && !ead_json_is_word(verbosity, "medium"))
        ignore_hint(t->x, "text", "verbosity");
    if (!has_type(format, "json_schema"))
        return copy_field(t, "response_format", format, "text.format");
    if (!ead_json_member(format, "schema"))
        return invalid(t->x, "text.format", "'text.format' lacks its schema");
    ignore_others(t->x, "text.format", format,
                  (const char *[]){"type", "name", "description", "schema", "strict", NULL});
    json_t *flat = json_pack("{s:s, s:O, s:O*}", "type", "json_schema", "schema",
                             ead_json_member(format, "schema"), "strict", ead_json_member(format, "strict"));
    return set_field(t, "response_format", flat, "text.format");
}

static bool read_extras(reading *r, const json_t *body) {
    translation *t = &r->t;
    const json_t *include = ead_json_member(body, "include");
    json_t *n_top = ead_json_member(body, "top_logprobs");
    bool logprobs = json_number_value(n_top) > 0;
    if (include && !json_is_array(include))
        return invalid(t->x, "include", "'include' must be a list");
    for (size_t i = 0; i < json_array_size(include); i++) {
        const json_t *name = json_array_get(include, i);
        if (ead_json_is_word(name, "message.output_text.logprobs"))
            logprobs = true;
        else if (ead_json_is_word(name, "reasoning.encrypted_content"))
            r->response->carries_reasoning = true;
        else
            ignore_hint(t->x, "include", ead_json_str(name).size ? json_string_value(name) : "");
    }
    return set_field(t, "logprobs", json_boolean(logprobs), "include") &&
           copy_field(t, "top_logprobs", n_top, "top_logprobs");
}

static void write_member(ead_buffer *out, const json_t *body, const char *name, const char *otherwise) {
    ead_buffer_printf(out, ",\"%s\":", name);
    if (ead_json_member(body, name))
        ead_json_write(out, ead_json_member(body, name));
    else
        ead_buffer_add_text(out, otherwise);
}

static void write_echo(const reading *r, const json_t *body) {
    static const char *const members[][2] = {
        {"instructions", "null"},
        {"previous_response_id", "null"},
        {"max_output_tokens", "null"},
        {"parallel_tool_calls", "true"},
        {"tool_choice", "\"auto\""},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"reasoning", "null"},
        {"top_logprobs", "0"},
        {"metadata", "{}"},
        {"user", "null"},
    };
    ead_buffer *out = &r->response->echo;
    for (size_t i = 0; i < EAD_COUNT(members); i++)
        write_member(out, body, members[i][0], members[i][1]);
    write_value(out, ",\"tools\":", json_incref(r->served));
    ead_buffer_add_text(out, ",\"truncation\":\"disabled\"");
}

static bool read_request(reading *r, json_t *body) {
    static const own_field own[] = {
        {"input", READ},
        {"instructions", READ},
        {"previous_response_id", READ},
        {"tools", READ},
        {"tool_choice", READ},
        {"text", READ},
        {"include", READ},
        {"top_logprobs", READ},
        {"max_output_tokens", READ},
        {"store", READ},
        {"truncation", READ},
        {"max_tool_calls", READ},
        {"client_metadata", READ},
        {"context_management", HINTED},
        {"background", REFUSED},
        {"conversation", REFUSED},
        {"prompt", REFUSED},
        {"image", REFUSED},
        {NULL, READ},
    };
    translation *t = &r->t;
    response *kept = r->response;
    const json_t *truncation = ead_json_member(body, "truncation");
    if (truncation &&
        !ead_json_is_word(truncation, "disabled")) /* what is too long is refused all the same */
        ignore_hint(t->x, NULL, "truncation");
    kept->stores = true;
    kept->tools = json_object();
    if (!take_fields(t, body, own) || !read_flag(t->x, body, "store", &kept->stores) ||
        !copy_field(t, "max_tokens", ead_json_member(body, "max_output_tokens"), "max_output_tokens") ||
        !read_format(t, ead_json_member(body, "text")) || !read_extras(r, body) ||
        !read_tools(r, ead_json_member(body, "tools")) || !read_conversation(r, body) ||
        !read_tool_choice(r, ead_json_member(body, "tool_choice")))
        return false;
    write_echo(r, body);
    return (kept->tools && r->defined && !kept->echo.failed && !kept->input.failed) || no_memory(t->x);
}

/* ---- Output items ---- */

static const json_t *tool_of(const job *j, const ead_message_block *call) {
    return json_object_getn(((const response *)j->state)->tools, call->name.data, call->name.size);
}

static bool is_custom(const job *j, const ead_message_block *b) {
    return b->kind == EAD_BLOCK_CALL && json_is_true(json_object_get(tool_of(j, b), "custom"));
}

static void write_item_id(ead_buffer *out, const char *before, const job *j, const block_visit *v) {
    static const char *const prefixes[] = {
        [EAD_BLOCK_REASONING] = "rs", [EAD_BLOCK_CONTENT] = "msg", [EAD_BLOCK_CALL] = "fc"};
    ead_buffer_printf(out, "%s\"%s_%s_%zu\"", before,
                      is_custom(j, &v->block) ? "ctc" : prefixes[v->block.kind], j->id + strlen(ID_PREFIX),
                      v->index);
}

static void write_logprobs(ead_buffer *out, const job *j, size_t from, size_t to) {
    ead_choice c;
    job_read(j, 0, &c);
    ead_buffer_add_text(out, ",\"logprobs\":");
    write_token_logprobs(out, j, &c, from,
                         j->order.request.logprobs && !((const response *)j->state)->writes_for_store ? to
                                                                                                      : from);
}

/* The one part of a message or of reasoning. An item begins empty. */
static void write_part(ead_buffer *out, const job *j, const block_visit *v, bool is_whole) {
    const ead_text text = {v->block.text.data, is_whole ? v->block.text.size : 0};
    if (v->block.kind == EAD_BLOCK_REASONING) {
        write_text(out, "{\"type\":\"reasoning_text\",\"text\":", text);
    } else {
        write_text(out, "{\"type\":\"output_text\",\"annotations\":[],\"text\":", text);
        write_logprobs(out, j, v->first_id, is_whole ? v->block.n_ids : v->first_id);
    }
    ead_buffer_add_byte(out, '}');
}

/* A custom tool's text, out of its arguments. If those were cut, they stand for it. */
static void write_custom_input(ead_buffer *out, const char *before, const ead_message_block *call) {
    ead_json_fault fault = {0};
    json_t *arguments =
        ead_json_parse((ead_str){call->text.data, call->text.size}, (ead_json_options){0}, &fault);
    const json_t *input = ead_json_member(arguments, "input");
    write_string(out, before, input ? ead_json_str(input) : (ead_str){call->text.data, call->text.size});
    out->failed |= !arguments && fault.no_memory;
    json_decref(arguments);
}

static void write_call(ead_buffer *out, const job *j, const block_visit *v, bool is_whole) {
    const ead_message_block *b = &v->block;
    const json_t *tool = tool_of(j, b), *space = json_object_get(tool, "namespace");
    ead_buffer_printf(out, ",\"type\":\"%s\"", is_custom(j, b) ? "custom_tool_call" : "function_call");
    write_call_id(out, ",\"call_id\":", j, v);
    write_string(out, ",\"name\":",
                 tool ? ead_json_str(json_object_get(tool, "name")) : (ead_str){b->name.data, b->name.size});
    if (space)
        write_string(out, ",\"namespace\":", ead_json_str(space));
    if (is_custom(j, b) && is_whole)
        write_custom_input(out, ",\"input\":", b);
    else
        write_text(out, is_custom(j, b) ? ",\"input\":" : ",\"arguments\":",
                   (ead_text){b->text.data, is_whole ? b->text.size : 0});
}

static void write_carried(ead_buffer *out, ead_text reasoning) {
    ead_buffer marked = {0};
    ead_buffer_add_text(&marked, CARRIED);
    ead_buffer_add(&marked, reasoning.data, reasoning.size);
    write_value(out, ",\"encrypted_content\":", ead_json_take_text(&marked));
}

static const char *item_status(const job *j, const ead_message_block *b, bool is_whole) {
    ead_choice c;
    job_read(j, 0, &c);
    if (!is_whole)
        return "in_progress";
    return b->complete || (b->kind != EAD_BLOCK_CALL && c.finish == EAD_STOPPED) ? "completed" : "incomplete";
}

static void write_item(ead_buffer *out, const job *j, const block_visit *v, bool is_whole) {
    const ead_message_block *b = &v->block;
    write_item_id(out, "{\"id\":", j, v);
    ead_buffer_printf(out, ",\"status\":\"%s\"", item_status(j, b, is_whole));
    if (b->kind == EAD_BLOCK_CALL) {
        write_call(out, j, v, is_whole);
    } else {
        ead_buffer_add_text(out, b->kind == EAD_BLOCK_REASONING
                                     ? ",\"type\":\"reasoning\",\"summary\":[]"
                                     : ",\"type\":\"message\",\"role\":\"assistant\"");
        ead_buffer_add_text(out, ",\"content\":[");
        if (is_whole)
            write_part(out, j, v, true);
        ead_buffer_add_byte(out, ']');
    }
    if (is_whole && b->kind == EAD_BLOCK_REASONING && ((const response *)j->state)->carries_reasoning)
        write_carried(out, b->text);
    ead_buffer_add_byte(out, '}');
}

/* Agents ask again for ever if a finished response has neither a message nor a call, so it gets an empty
 * message. `at` has passed all blocks. */
static bool next_item(const job *j, const ead_choice *c, block_cursor *at, block_visit *out) {
    if (next_block(j, 0, c->finish != EAD_RUNNING, at, out))
        return true;
    ead_message_block last = {.kind = EAD_BLOCK_REASONING};
    const bool is_past = at->index && !ead_reply_block(j->prompts->reply, 0, at->index - 1, &last);
    if (c->finish != EAD_STOPPED || is_past || last.kind != EAD_BLOCK_REASONING)
        return false;
    *out = (block_visit){
        .index = at->index++,
        .block = {.kind = EAD_BLOCK_CONTENT, .text = {"", 0}},
        .begins = true,
        .ends = true,
    };
    return true;
}

/* ---- The response ---- */

static void open_response(ead_buffer *out, const job *j, const char *status) {
    const ead_rule *rule = &ead_reply_settings(j->prompts->reply)->rule;
    const ead_str echo = ead_buffer_view(&((const response *)j->state)->echo);
    ead_buffer_printf(out,
                      "{\"id\":\"%s\",\"object\":\"response\",\"created_at\":%" PRId64 ",\"status\":\"%s\"",
                      j->id, j->created, status);
    write_string(out, ",\"model\":", ead_str_of(j->x->server->options.name));
    write_value(out, ",\"temperature\":", json_real(ead_short_double(rule->temperature)));
    write_value(out, ",\"top_p\":", json_real(ead_short_double(rule->top_p)));
    ead_buffer_add(out, echo.data, echo.size);
}

static void write_usage(ead_buffer *out, const usage *u) {
    ead_buffer_printf(out,
                      ",\"usage\":{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":%zu,"
                      "\"cache_write_tokens\":0}",
                      u->prompt, u->cached);
    ead_buffer_printf(
        out,
        ",\"output_tokens\":%zu,\"output_tokens_details\":{\"reasoning_tokens\":%zu},\"total_tokens\":%zu}",
        u->generated, u->reasoning, u->prompt + u->generated);
}

static void write_items(ead_buffer *out, const job *j, const ead_choice *c) {
    block_cursor at = {0};
    for (block_visit v; next_item(j, c, &at, &v);) {
        ead_buffer_add_text(out, comma(v.index));
        write_item(out, j, &v, true);
    }
}

/* Closes the response that begins at `start`, with a member that says whether it is stored. */
static void close_and_store(ead_buffer *out, size_t start, job *j, const ead_choice *c) {
    static const char kept[] = ",\"store\":true}";
    response *r = j->state;
    store *s = &j->x->server->store;
    ead_buffer items = {0};
    r->writes_for_store = true;
    if (r->stores)
        write_items(&items, j, c);
    const bool stores =
        r->stores && store_has_room(s, out->size - start + strlen(kept) + r->input.size + items.size);
    ead_buffer_add_text(out, stores ? kept : ",\"store\":false}");
    out->failed |= items.failed;
    if (stores && !out->failed) {
        const ead_str parts[STORED_PARTS] = {
            [STORED_RESPONSE] = {out->data + start, out->size - start},
            [STORED_INPUT] = ead_buffer_view(&r->input),
            [STORED_OUTPUT] = ead_buffer_view(&items),
        };
        out->failed = !store_put(s, j->x->key, j->id, parts);
    }
    ead_buffer_free(&items);
}

/* Also stores it, before any client can learn that it is finished. */
static void write_whole(ead_buffer *out, job *j) {
    ead_choice c;
    job_read(j, 0, &c);
    const size_t start = out->size;
    open_response(out, j, c.finish == EAD_LENGTH ? "incomplete" : "completed");
    ead_buffer_printf(out, ",\"completed_at\":%lld,\"error\":null,\"incomplete_details\":%s,\"output\":[",
                      (long long)time(NULL),
                      c.finish == EAD_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null");
    write_items(out, j, &c);
    ead_buffer_add_byte(out, ']');
    write_usage(out, &j->usage);
    write_extensions(out, j, &c);
    close_and_store(out, start, j, &c);
}

/* ---- Events ---- */

static void open_numbered(ead_buffer *out, const job *j, const char *type) {
    open_event(out, type);
    ead_buffer_printf(out, ",\"sequence_number\":%zu", ((response *)j->state)->n_events++);
}

static void write_unfinished(ead_buffer *out, const job *j, const char *type) {
    open_numbered(out, j, type);
    ead_buffer_add_text(out, ",\"response\":");
    open_response(out, j, "in_progress");
    write_extensions(out, j, NULL);
    close_event(out, ",\"error\":null,\"incomplete_details\":null,\"output\":[],\"usage\":null}");
}

static void write_item_event(ead_buffer *out, const job *j, const block_visit *v, bool is_whole) {
    open_numbered(out, j, is_whole ? "response.output_item.done" : "response.output_item.added");
    ead_buffer_printf(out, ",\"output_index\":%zu,\"item\":", v->index);
    write_item(out, j, v, is_whole);
    close_event(out, "");
}

/* An event about what is within an item, such as response.SUBJECT.done. */
static void open_inner(ead_buffer *out, const job *j, const block_visit *v, const char *subject,
                       const char *change) {
    char type[64];
    snprintf(type, sizeof type, "response.%s.%s", subject, change);
    open_numbered(out, j, type);
    write_item_id(out, ",\"item_id\":", j, v);
    ead_buffer_printf(out, ",\"output_index\":%zu%s", v->index,
                      v->block.kind == EAD_BLOCK_CALL ? "" : ",\"content_index\":0");
}

static void write_part_event(ead_buffer *out, const job *j, const block_visit *v, bool is_whole) {
    open_inner(out, j, v, "content_part", is_whole ? "done" : "added");
    ead_buffer_add_text(out, ",\"part\":");
    write_part(out, j, v, is_whole);
    close_event(out, "");
}

static void write_text_events(ead_buffer *out, const job *j, const block_visit *v) {
    response *r = j->state;
    const bool is_message = v->block.kind == EAD_BLOCK_CONTENT;
    const char *subject = is_message ? "output_text" : "reasoning_text";
    if (v->begins) {
        write_part_event(out, j, v, false);
        r->logged = v->first_id;
    }
    if (v->news.size) {
        open_inner(out, j, v, subject, "delta");
        write_text(out, ",\"delta\":", v->news);
        if (is_message)
            write_logprobs(out, j, r->logged, v->block.n_ids);
        r->logged = v->block.n_ids;
        close_event(out, "");
    }
    if (v->ends) {
        open_inner(out, j, v, subject, "done");
        write_text(out, ",\"text\":", v->block.text);
        if (is_message)
            write_logprobs(out, j, v->first_id, v->block.n_ids);
        close_event(out, "");
        write_part_event(out, j, v, true);
    }
}

static void write_argument_events(ead_buffer *out, const job *j, const block_visit *v) {
    if (v->news.size) {
        open_inner(out, j, v, "function_call_arguments", "delta");
        write_text(out, ",\"delta\":", v->news);
        close_event(out, "");
    }
    if (v->ends) {
        open_inner(out, j, v, "function_call_arguments", "done");
        write_text(out, ",\"arguments\":", v->block.text);
        close_event(out, "");
    }
}

/* The text lies within JSON, so it comes in one piece, at the end. */
static void write_custom_events(ead_buffer *out, const job *j, const block_visit *v) {
    for (int is_done = 0; v->ends && is_done < 2; is_done++) {
        open_inner(out, j, v, "custom_tool_call_input", is_done ? "done" : "delta");
        write_custom_input(out, is_done ? ",\"input\":" : ",\"delta\":", &v->block);
        close_event(out, "");
    }
}

static void write_news(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    progress *p = &j->progress[i];
    if (!p->opened) {
        write_unfinished(out, j, "response.created");
        write_unfinished(out, j, "response.in_progress");
    }
    p->opened = true;
    for (block_visit v; next_item(j, c, &p->blocks, &v);) {
        if (v.begins)
            write_item_event(out, j, &v, false);
        if (v.block.kind != EAD_BLOCK_CALL)
            write_text_events(out, j, &v);
        else if (is_custom(j, &v.block))
            write_custom_events(out, j, &v);
        else
            write_argument_events(out, j, &v);
        if (v.ends)
            write_item_event(out, j, &v, true);
    }
}

static void write_end(ead_buffer *out, job *j) {
    ead_choice c;
    job_read(j, 0, &c);
    open_numbered(out, j, c.finish == EAD_LENGTH ? "response.incomplete" : "response.completed");
    ead_buffer_add_text(out, ",\"response\":");
    write_whole(out, j);
    close_event(out, "");
}

static void write_failure(ead_buffer *out, job *j) {
    open_numbered(out, j, "response.failed");
    ead_buffer_add_text(out, ",\"response\":");
    open_response(out, j, "failed");
    write_string(out, ",\"error\":{\"code\":\"server_error\",\"message\":", ead_str_of(j->x->message));
    close_event(out, "},\"incomplete_details\":null,\"output\":[],\"usage\":null}");
}

/* Codex gives up on a stream that has had only comments for five minutes, which a long prompt can take. */
static void write_ping(ead_buffer *out, job *j) {
    write_unfinished(out, j, "response.in_progress");
}

static const protocol responses_protocol = {
    .write_whole = write_whole,
    .write_news = write_news,
    .write_end = write_end,
    .write_failure = write_failure,
    .write_ping = write_ping,
    .out_of_memory = "event: error\ndata: " OUT_OF_MEMORY_JSON "\n\n",
    .free_state = free_response,
};

/* ---- Routes ---- */

/* Submits the job, or with none, counts the prompt's tokens. */
static bool take_request(exchange *x, json_t *body, response *kept, job *j) {
    reading r = {.t = begin_translation(x, "input"),
                 .response = kept,
                 .served = json_array(),
                 .defined = json_object()};
    const bool ok =
        (kept ? read_request(&r, body) : no_memory(x)) &&
        (j ? submit_translation(&r.t, j) : count_translation(&r.t, "\"object\":\"response.input_tokens\","));
    free_translation(&r.t);
    json_decref(r.served);
    json_decref(r.defined);
    return ok;
}

bool start_response(exchange *x, json_t *body) {
    job *j = job_create(x, &responses_protocol, ID_PREFIX);
    if (j)
        j->state = calloc(1, sizeof(response));
    return job_hand_over(j, j && take_request(x, body, j->state, j));
}

bool count_response_tokens(exchange *x, json_t *body) {
    response *kept = calloc(1, sizeof *kept);
    const bool ok = take_request(x, body, kept, NULL);
    if (kept)
        free_response(kept);
    return ok;
}

bool refuse_response_route(exchange *x, json_t *body) {
    (void)body;
    return fail(x, 404, "not_found", "/responses/%.200s is not supported", x->operand);
}

bool show_response(exchange *x, json_t *body) {
    if (strchr(x->operand, '/'))
        return refuse_response_route(x, body);
    if (x->asks_for_stream)
        return unsupported(x, "stream", "a stored response cannot be streamed again");
    json_t *entry = store_get(&x->server->store, x->key, x->operand);
    if (!entry)
        return refuse_missing(x, x->operand);
    ead_buffer out = {0};
    ead_buffer_add(&out, stored(entry, STORED_RESPONSE).data, stored(entry, STORED_RESPONSE).size);
    json_decref(entry);
    return set_answer(x, &out);
}

bool delete_response(exchange *x, json_t *body) {
    (void)body;
    if (!store_delete(&x->server->store, x->key, x->operand))
        return refuse_missing(x, x->operand);
    ead_buffer out = {0};
    ead_buffer_printf(&out, "{\"id\":\"%s\",\"object\":\"response\",\"deleted\":true}", x->operand);
    return set_answer(x, &out);
}
