/* Anthropic's Messages. */
#include <stdio.h>

#include "blocks.h"
#include "translation.h"

/* ---- Tools ---- */

typedef struct {
    translation t;
    json_t *deferred; /* by name, the tools that the model is to see only once a result has named them */
} reading;

static bool is_built_in(const json_t *tool) {
    const json_t *type = ead_json_member(tool, "type");
    return ead_json_c_string(type) && !ead_json_is_word(type, "custom");
}

/* Without the search that would have found them, deferred tools must be listed like any other. */
static bool has_built_in_search(const json_t *tools) {
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (ead_str_starts(ead_json_str(ead_json_member(json_array_get(tools, i), "type")), "tool_search"))
            return true;
    return false;
}

static bool read_tool(reading *r, json_t *tool, bool may_defer, const json_t *forced) {
    static const char *const known[] = {"type",   "name",          "description",   "input_schema",
                                        "strict", "defer_loading", "cache_control", "eager_input_streaming",
                                        NULL};
    translation *t = &r->t;
    json_t *name = ead_json_member(tool, "name");
    const bool is_forced = json_equal(name, forced);
    if (is_built_in(tool) && is_forced)
        return unsupported(t->x, "tool_choice", "the built-in tool '%.64s' is forced, but cannot run here",
                           json_string_value(name));
    if (is_built_in(tool)) {
        ignore_tool(t->x, json_string_value(ead_json_member(tool, "type")));
        return true;
    }
    if (!ead_json_c_string(name))
        return refuse_part(t, "must be an object with a name");
    ignore_others(t->x, "tools", tool, known);
    json_t *plain = tool_json(name, ead_json_member(tool, "description"),
                              ead_json_member(tool, "input_schema"), ead_json_member(tool, "strict"));
    if (may_defer && !is_forced && json_is_true(ead_json_member(tool, "defer_loading")))
        ead_json_put(&r->deferred, json_string_value(name), plain);
    else
        add_tool(t, plain, true);
    return true;
}

static bool read_tool_choice(translation *t, json_t *choice) {
    static const char field[] = "tool_choice";
    const json_t *type = ead_json_member(choice, "type");
    json_t *name = ead_json_member(choice, "name");
    bool one_call = false;
    if (!choice)
        return true;
    ignore_others(t->x, field, choice, (const char *[]){"type", "name", "disable_parallel_tool_use", NULL});
    if (!read_flag(t->x, choice, "disable_parallel_tool_use", &one_call) ||
        (one_call && !set_field(t, "parallel_tool_calls", json_false(), field)))
        return false;
    if (ead_json_is_word(type, "tool") && ead_json_is_text(name))
        return set_field(t, field, forced_call(name), field);
    if (ead_json_is_word(type, "any"))
        return set_field(t, field, json_string("required"), field);
    if (ead_json_is_word(type, "auto") || ead_json_is_word(type, "none"))
        return copy_field(t, field, ead_json_member(choice, "type"), field);
    return invalid(
        t->x, field,
        "'%s' must be an object whose type is \"auto\", \"any\" or \"none\", or \"tool\" with a name", field);
}

static bool read_tools(reading *r, const json_t *body) {
    const json_t *tools = ead_json_member(body, "tools");
    json_t *choice = ead_json_member(body, "tool_choice");
    if (tools && !json_is_array(tools))
        return invalid(r->t.x, "tools", "'tools' must be a list");
    const bool may_defer = !has_built_in_search(tools);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        read_from(&r->t, "tools[%zu]", i);
        if (!read_tool(r, json_array_get(tools, i), may_defer, ead_json_member(choice, "name")))
            return false;
    }
    return read_tool_choice(&r->t, choice);
}

/* ---- The conversation ---- */

static bool read_text(translation *t, const json_t *block) {
    if (!ead_json_has_type(block, "text"))
        return refuse_part(t, "has a block of the type '%.*s', which is not supported there; only text is",
                           EAD_STR_ARG(ead_json_str(ead_json_member(block, "type"))));
    if (!ead_json_is_text(ead_json_member(block, "text")))
        return refuse_part(t, "has a text block without its text");
    add_text(t, ead_json_member(block, "text"));
    return true;
}

/* The definition stands where the tool is named, and not in the list at the prompt's start, so that what is
 * cached of the conversation stays good. */
static bool read_tool_reference(reading *r, const json_t *block) {
    json_t *name = ead_json_member(block, "tool_name");
    if (!ead_json_c_string(name))
        return refuse_part(&r->t, "has a tool_reference without a tool_name");
    json_t *tool = json_object_get(r->deferred, json_string_value(name));
    if (!tool) {
        add_text(&r->t, name);
        return true;
    }
    ead_buffer definition = {0};
    ead_json_write_spaced(&definition, tool);
    json_t *text = ead_json_take_text(&definition);
    add_text(&r->t, text);
    json_decref(text);
    add_tool(&r->t, json_incref(tool), false);
    json_object_del(r->deferred, json_string_value(name));
    return true;
}

static bool read_result(reading *r, const json_t *block) {
    translation *t = &r->t;
    json_t *id = ead_json_member(block, "tool_use_id"), *content = ead_json_member(block, "content");
    if (!ead_json_is_text(id) || (content && !ead_json_is_text(content) && !json_is_array(content)))
        return refuse_part(
            t, "has a tool_result without a tool_use_id, or with content that is neither text nor blocks");
    if (json_is_true(ead_json_member(block, "is_error")))
        ignore_hint(t->x, "tool_result", "is_error");
    add_result(t, id);
    if (ead_json_is_text(content))
        add_text(t, content);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (!(ead_json_has_type(part, "tool_reference") ? read_tool_reference(r, part) : read_text(t, part)))
            return false;
    }
    return true;
}

/* A result is a message of its own in a chat. */
static bool read_user_blocks(reading *r, const json_t *blocks) {
    bool is_open = false;
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const json_t *block = json_array_get(blocks, i);
        const bool is_result = ead_json_has_type(block, "tool_result");
        if (!is_result && !is_open)
            begin_message(&r->t, "user");
        is_open = !is_result;
        if (!(is_result ? read_result(r, block) : read_text(&r->t, block)))
            return false;
    }
    return true;
}

static bool read_assistant_block(translation *t, const json_t *block) {
    json_t *id = ead_json_member(block, "id"), *name = ead_json_member(block, "name");
    json_t *input = ead_json_member(block, "input"), *thinking = ead_json_member(block, "thinking");
    if (ead_json_has_type(block, "tool_use")) {
        if (!ead_json_is_text(id) || !ead_json_is_text(name) || !json_is_object(input))
            return refuse_part(t, "has a tool_use that lacks an id, a name or an object as its input");
        add_call(t, id, name, input);
    } else if (ead_json_has_type(block, "thinking")) {
        if (!ead_json_is_text(thinking))
            return refuse_part(t, "has a thinking block without its text");
        add_reasoning(t, thinking);
    } else if (ead_json_has_type(block,
                                 "redacted_thinking")) { /* another model's, which only that one can read */
        ignore_hint(t->x, "messages", "redacted_thinking");
    } else {
        return read_text(t, block);
    }
    return true;
}

/* Claude Code's first block is for Anthropic's accounts and not for the model. It differs from one
 * conversation to the next, so nothing after it could come from the cache. */
static bool read_system_block(translation *t, const json_t *block) {
    const ead_str text = ead_json_str(ead_json_member(block, "text"));
    if (!ead_str_starts(text, "x-anthropic-billing-header:") || memchr(text.data, '\n', text.size))
        return read_text(t, block);
    ignore_hint(t->x, "system", "x-anthropic-billing-header");
    return true;
}

static bool read_content(reading *r, const char *role, json_t *content) {
    translation *t = &r->t;
    if (!ead_json_is_text(content) && !json_is_array(content))
        return refuse_part(t, "must have a text or a list of blocks");
    static const char *const known[] = {
        "type", "text",  "cache_control", "citations", "thinking",    "signature", "data",     "id",
        "name", "input", "partial_json",  "caller",    "tool_use_id", "content",   "is_error", NULL};
    for (size_t i = 0; i < json_array_size(content); i++)
        ignore_others(t->x, "content", json_array_get(content, i), known);
    if (strcmp(role, "user") == 0 && json_array_size(content))
        return read_user_blocks(r, content);
    if (strcmp(role, "assistant") == 0)
        join_reply(t);
    else
        begin_message(t, role);
    if (ead_json_is_text(content))
        add_text(t, content);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *block = json_array_get(content, i);
        if (!(strcmp(role, "system") == 0 ? read_system_block(t, block) : read_assistant_block(t, block)))
            return false;
    }
    return true;
}

static bool read_message(reading *r, json_t *message) {
    const json_t *role = ead_json_member(message, "role");
    if (!ead_json_is_word(role, "user") && !ead_json_is_word(role, "assistant") &&
        !ead_json_is_word(role, "system"))
        return refuse_part(&r->t, "must be an object whose role is \"user\", \"assistant\" or \"system\"");
    return check_message_members(&r->t, message, (const char *[]){"role", "content", NULL}) &&
           read_content(r, json_string_value(role), ead_json_member(message, "content"));
}

static bool read_conversation(reading *r, const json_t *body) {
    translation *t = &r->t;
    json_t *system = ead_json_member(body, "system");
    const json_t *messages = ead_json_member(body, "messages");
    if (json_array_size(messages) == 0)
        return invalid(t->x, "messages", "'messages' must be a list of at least one message");
    read_from(t, "system");
    const bool is_blank =
        ead_json_is_word(system, "") || (json_is_array(system) && json_array_size(system) == 0);
    if (system && !is_blank && !read_content(r, "system", system))
        return false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        read_from(t, "messages[%zu]", i);
        if (!read_message(r, json_array_get(messages, i)))
            return false;
    }
    const json_t *last = last_message(t, "assistant");
    if (last && json_object_get(last, "tool_calls"))
        return refuse_part(t, "has a tool_use, so a message with its tool_result must follow");
    if (last && ead_json_member(t->chat, "response_format"))
        return refuse_part(t, "is to be continued, but a format is of a whole reply; leave out one of them");
    return !last || set_field(t, "continue_final_message", json_true(), "messages");
}

/* ---- The request ---- */

static bool read_output(translation *t, const json_t *body) {
    static const char field[] = "output_config";
    json_t *config = ead_json_member(body, field);
    if (config && !json_is_object(config))
        return invalid(t->x, field, "'%s' must be an object", field);
    ignore_others(t->x, field, config, (const char *[]){"effort", "format", NULL});
    return copy_field(t, "reasoning_effort", ead_json_member(config, "effort"), "output_config.effort") &&
           copy_field(t, "response_format", ead_json_member(config, "format"), "output_config.format") &&
           copy_field(t, "response_format", ead_json_member(body, "output_format"), "output_format");
}

static bool read_request(reading *r, json_t *body) {
    static const own_field own[] = {
        {"messages", READ},
        {"system", READ},
        {"tools", READ},
        {"tool_choice", READ},
        {"stop_sequences", READ},
        {"output_config", READ},
        {"output_format", READ},
        {"cache_control", READ},
        {"inference_geo", READ},
        {"speed", READ},
        {"context_management", HINTED},
        {"diagnostics", HINTED},
        {"fallbacks", HINTED},
        {"container", REFUSED},
        {"mcp_servers", REFUSED},
        {"compaction", REFUSED},
        {"thread", REFUSED},
        {"resumption", REFUSED},
        {NULL, READ},
    };
    translation *t = &r->t;
    return take_fields(t, body, own) &&
           copy_field(t, "stop", ead_json_member(body, "stop_sequences"), "stop_sequences") &&
           read_output(t, body) && read_tools(r, body) && read_conversation(r, body) &&
           (r->deferred || no_memory(t->x));
}

/* ---- Replies ---- */

/* Clients send back only the thinking that has one. It is not checked. */
#define SIGNATURE "\"signature\":\"eadem\""

/* A stream's block begins empty. A call that was cut has an empty input, and its text in a member of our own.
 */
static void write_block(ead_buffer *out, const job *j, const block_visit *v, bool is_whole) {
    const ead_message_block *b = &v->block;
    const ead_text text = {b->text.data, is_whole ? b->text.size : 0};
    if (b->kind == EAD_BLOCK_REASONING) {
        write_text(out, "{\"type\":\"thinking\",\"thinking\":", text);
        ead_buffer_add_text(out, is_whole ? "," SIGNATURE : ",\"signature\":\"\"");
    } else if (b->kind == EAD_BLOCK_CONTENT) {
        write_text(out, "{\"type\":\"text\",\"text\":", text);
    } else {
        write_call_id(out, "{\"type\":\"tool_use\",\"id\":", j, v);
        write_text(out, ",\"name\":", b->name);
        ead_buffer_add_text(out, ",\"input\":");
        if (is_whole && b->complete)
            ead_buffer_add(out, text.data, text.size);
        else if (is_whole)
            write_text(out, "{},\"partial_json\":", text);
        else
            ead_buffer_add_text(out, "{}");
    }
    ead_buffer_add_byte(out, '}');
}

static void write_ending(ead_buffer *out, const job *j, const ead_choice *c) {
    const char *reason = c->finish == EAD_LENGTH ? "max_tokens"
                         : j->progress->called   ? "tool_use"
                         : c->stop               ? "stop_sequence"
                                                 : "end_turn";
    ead_buffer_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", reason);
    write_value(out, "", strcmp(reason, "stop_sequence") == 0 ? json_string(c->stop) : json_null());
}

/* Here the input's tokens do not include those from the cache. */
static void write_usage(ead_buffer *out, const usage *u) {
    ead_buffer_printf(out,
                      ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu,\"cache_creation_"
                      "input_tokens\":0,\"output_tokens\":%zu}",
                      u->prompt - u->cached, u->cached, u->generated);
}

static void open_message(ead_buffer *out, const job *j) {
    ead_buffer_printf(out, "{\"id\":\"%s\",\"type\":\"message\",\"role\":\"assistant\"", j->id);
    write_string(out, ",\"model\":", model_name(j->x));
    ead_buffer_add_text(out, ",\"content\":[");
}

static void write_whole(ead_buffer *out, job *j) {
    ead_choice c;
    job_read(j, 0, &c);
    open_message(out, j);
    for (block_visit v; next_block(j, 0, true, &j->progress->blocks, &v);) {
        ead_buffer_add_text(out, comma(v.index));
        write_block(out, j, &v, true);
        j->progress->called |= v.block.kind == EAD_BLOCK_CALL && v.block.complete;
    }
    ead_buffer_add_text(out, "],");
    write_ending(out, j, &c);
    write_usage(out, &j->usage);
    write_extensions(out, j, &c);
    ead_buffer_add_byte(out, '}');
}

static void write_delta(ead_buffer *out, const block_visit *v) {
    static const char *const openings[] = {
        [EAD_BLOCK_REASONING] = "{\"type\":\"thinking_delta\",\"thinking\":",
        [EAD_BLOCK_CONTENT] = "{\"type\":\"text_delta\",\"text\":",
        [EAD_BLOCK_CALL] = "{\"type\":\"input_json_delta\",\"partial_json\":",
    };
    open_event(out, "content_block_delta");
    ead_buffer_printf(out, ",\"index\":%zu,\"delta\":", v->index);
    write_text(out, openings[v->block.kind], v->news);
    close_event(out, "}");
}

static void write_visit(ead_buffer *out, const job *j, const block_visit *v) {
    if (v->begins) {
        open_event(out, "content_block_start");
        ead_buffer_printf(out, ",\"index\":%zu,\"content_block\":", v->index);
        write_block(out, j, v, false);
        close_event(out, "");
    }
    if (v->news.size)
        write_delta(out, v);
    if (v->ends && v->block.kind == EAD_BLOCK_REASONING) {
        open_event(out, "content_block_delta");
        ead_buffer_printf(out, ",\"index\":%zu", v->index);
        close_event(out, ",\"delta\":{\"type\":\"signature_delta\"," SIGNATURE "}");
    }
    if (v->ends) {
        open_event(out, "content_block_stop");
        ead_buffer_printf(out, ",\"index\":%zu", v->index);
        close_event(out, "");
    }
}

/* What comes from the cache is not known at the start. The last event corrects the usage. */
static void write_news(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    progress *p = &j->progress[i];
    if (!p->opened) {
        open_event(out, "message_start");
        ead_buffer_add_text(out, ",\"message\":");
        open_message(out, j);
        ead_buffer_add_text(out, "],\"stop_reason\":null,\"stop_sequence\":null");
        write_usage(out, &(usage){.prompt = j->prompts->tokens.count});
        write_extensions(out, j, NULL);
        close_event(out, "}");
    }
    p->opened = true;
    for (block_visit v; next_block(j, i, c->finish != EAD_RUNNING, &p->blocks, &v);) {
        write_visit(out, j, &v);
        p->called |= v.block.kind == EAD_BLOCK_CALL && v.block.complete;
    }
}

static void write_end(ead_buffer *out, job *j) {
    ead_choice c;
    job_read(j, 0, &c);
    open_event(out, "message_delta");
    ead_buffer_add_text(out, ",\"delta\":{");
    write_ending(out, j, &c);
    ead_buffer_add_byte(out, '}');
    write_usage(out, &j->usage);
    write_extensions(out, j, &c);
    close_event(out, "");
    open_event(out, "message_stop");
    close_event(out, "");
}

/* ---- Errors ---- */

static const char *error_type(unsigned status) {
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    case 503:
        return "overloaded_error";
    default:
        return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

/* Agents know a full context by Anthropic's first words, and then shorten the conversation. */
json_t *message_error(const exchange *x) {
    const bool too_long = x->code && strcmp(x->code, "context_length_exceeded") == 0;
    char message[sizeof x->message + 32];
    snprintf(message, sizeof message, "%s%s", too_long ? "prompt is too long. " : "", x->message);
    return json_pack("{s:s, s:{s:s, s:o, s:o}}", "type", "error", "error", "type", error_type(x->status),
                     "message", json_string_nocheck(message), "param",
                     x->param[0] ? json_string_nocheck(x->param) : json_null());
}

static void write_failure(ead_buffer *out, job *j) {
    write_value(out, "event: error\ndata: ", message_error(j->x));
    ead_buffer_add_text(out, "\n\n");
}

static void write_ping(ead_buffer *out, job *j) {
    (void)j;
    open_event(out, "ping");
    close_event(out, "");
}

static const protocol messages_protocol = {
    .write_whole = write_whole,
    .write_news = write_news,
    .write_end = write_end,
    .write_failure = write_failure,
    .write_ping = write_ping,
    .out_of_memory = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\","
                     "\"message\":\"the server is out of memory\"}}\n\n",
};

/* ---- Routes ---- */

static reading begin_reading(exchange *x) {
    return (reading){.t = begin_translation(x, "messages"), .deferred = json_object()};
}

static void end_reading(reading *r) {
    free_translation(&r->t);
    json_decref(r->deferred);
}

bool start_message(exchange *x, json_t *body) {
    reading r = begin_reading(x);
    job *j = job_create(x, &messages_protocol, "msg_");
    const bool ok = j && read_request(&r, body) && submit_translation(&r.t, j);
    end_reading(&r);
    return job_hand_over(j, ok);
}

bool count_message_tokens(exchange *x, json_t *body) {
    reading r = begin_reading(x);
    const bool ok = read_request(&r, body) && count_translation(&r.t, "");
    end_reading(&r);
    return ok;
}
