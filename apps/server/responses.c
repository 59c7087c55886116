/* OpenAI's Responses: its routes, and how a request becomes a chat. */
#include "responses.h"

#include <stdio.h>
#include <stdlib.h>

#include "translation.h"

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
    const bool custom = ead_json_has_type(tool, "custom");
    json_t *shown = full_name(space, name);
    json_t *parameters =
        custom ? custom_parameters(r->t.x, tool) : json_incref(ead_json_member(tool, "parameters"));
    json_t *plain = shown && (parameters || !custom) ? tool_json(shown, ead_json_member(tool, "description"),
                                                                 parameters, ead_json_member(tool, "strict"))
                                                     : NULL;
    const bool ok = plain != NULL;
    const bool is_listed_again = json_equal(plain, json_object_get(r->defined, json_string_value(shown)));
    if (ok && !is_listed_again) {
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
    return ead_json_c_string(ead_json_member(tool, "type")) && !ead_json_has_type(tool, "function") &&
           !ead_json_has_type(tool, "custom") && !ead_json_has_type(tool, "namespace");
}

static bool read_tool(reading *r, json_t *tool, json_t *space) {
    if (is_built_in(tool)) {
        ignore_tool(r->t.x, json_string_value(ead_json_member(tool, "type")));
        return true;
    }
    if (ead_json_has_type(tool, "function") || ead_json_has_type(tool, "custom"))
        return read_function(r, tool, space);
    const json_t *members = ead_json_member(tool, "tools");
    if (space || !ead_json_has_type(tool, "namespace") || !ead_json_c_string(ead_json_member(tool, "name")) ||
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
    return (ead_json_has_type(choice, "function") || ead_json_has_type(choice, "custom")) &&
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
    if (ead_json_has_type(choice, "allowed_tools") && json_is_array(ead_json_member(choice, "tools")))
        return set_field(t, field, allowed_tools(choice), field);
    if (names_tool(choice))
        return set_field(t, field, chosen_tool(choice), field);
    if (is_built_in(choice) && !ead_json_has_type(choice, "allowed_tools"))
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
    snprintf(owner, sizeof owner, RESPONSE_PREFIX "%.*s", (int)ead_min(40, (size_t)(index - digits) - 1),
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
    json_t *text = ead_json_has_type(part, "refusal") ? ead_json_member(part, "refusal") : NULL;
    for (size_t i = 0; i < EAD_COUNT(types); i++)
        if (ead_json_has_type(part, types[i]))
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

static bool ends_in_text(const json_t *message) {
    const json_t *parts = json_object_get(message, "content");
    return !json_object_get(message, "tool_calls") &&
           ead_json_has_type(json_array_get(parts, json_array_size(parts) - 1), "text");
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
    if (!has_texts(content) && ead_str_starts(carried, CARRIED_MARK)) {
        source = text =
            json_stringn(carried.data + strlen(CARRIED_MARK), carried.size - strlen(CARRIED_MARK));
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
    if (!ead_json_member(item, "type") || ead_json_has_type(item, "message"))
        return read_message(t, item);
    if (ead_json_has_type(item, "reasoning"))
        return read_reasoning(t, item);
    if (ead_json_has_type(item, "function_call") || ead_json_has_type(item, "custom_tool_call"))
        return read_call(t, item, ead_json_has_type(item, "custom_tool_call"));
    if (ead_json_has_type(item, "function_call_output") || ead_json_has_type(item, "custom_tool_call_output"))
        return read_result(t, item);
    if (ead_json_has_type(item, "additional_tools"))
        return read_added_tools(r, item);
    return refuse_part(t, "has the type '%.*s', which is not supported",
                       EAD_STR_ARG(ead_json_str(ead_json_member(item, "type"))));
}

/* Some clients send back nothing of a reasoning item but its id. Its text then comes from the store, if it is
 * there. */
static bool is_reference(exchange *x, const json_t *item) {
    const char *id = ead_json_c_string(ead_json_member(item, "id"));
    if (!id || !ead_json_has_type(item, "reasoning"))
        return id && (ead_json_has_type(item, "item_reference") ||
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
    if (!ead_json_has_type(format, "json_schema"))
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
    job *j = job_create(x, &responses_protocol, RESPONSE_PREFIX);
    if (j)
        j->state = calloc(1, sizeof(response));
    return job_hand_over(j, j && take_request(x, body, j->state, j));
}

bool count_response_tokens(exchange *x, json_t *body) {
    response *kept = calloc(1, sizeof *kept);
    const bool ok = take_request(x, body, kept, NULL);
    if (kept)
        responses_protocol.free_state(kept);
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
    x->has_acted = true;
    ead_buffer out = {0};
    ead_buffer_printf(&out, "{\"id\":\"%s\",\"object\":\"response\",\"deleted\":true}", x->operand);
    return set_answer(x, &out);
}
