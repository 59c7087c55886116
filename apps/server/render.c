#include "render.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/routes.h"
#include "logprobs.h"

/* What follows the first *sent bytes, which then count as sent too. */
static json_t *take(ead_text text, size_t *sent) {
    json_t *rest = json_stringn_nocheck(text.data + *sent, text.size - *sent);
    *sent = text.size;
    return rest;
}

/* Templates may print a call's id, so it must follow from the request, as the reply does. */
static json_t *call_id(const job *j, size_t choice, size_t call) {
    const prompt *p = j->prompts;
    const uint64_t seed = ead_reply_settings(p->reply)->rule.seed;
    int32_t parts[9] = {[5] = (int32_t)(seed >> 32), (int32_t)(uint32_t)seed, (int32_t)choice, (int32_t)call};
    char digest[17];
    ead_digest(p->tokens.ids, p->tokens.count, digest);
    memcpy(parts, digest, sizeof digest);
    ead_digest(parts, sizeof parts / sizeof *parts, digest);
    char id[32];
    snprintf(id, sizeof id, "call_%s", digest);
    return json_string(id);
}

static json_t *render_calls(const job *j, size_t i, ead_text text, progress *p, bool *complete) {
    json_t *calls = json_array();
    ead_tool_call call;
    for (size_t index = 0; ead_next_tool_call(&text, &call); index++) {
        *complete = call.complete;
        const bool begins = index == p->calls;
        if (!begins && (index + 1 < p->calls || call.arguments.size == p->arguments))
            continue;
        json_t *entry = json_object(), *function = json_object();
        if (j->order.stream)
            ead_json_put(&entry, "index", json_integer((json_int_t)index));
        if (begins) {
            p->calls++;
            p->arguments = 0;
            ead_json_put(&entry, "id", call_id(j, i, index));
            ead_json_put(&entry, "type", json_string("function"));
            ead_json_put(&function, "name", json_stringn(call.name.data, call.name.size));
        }
        ead_json_put(&function, "arguments", take(call.arguments, &p->arguments));
        ead_json_put(&entry, "function", function);
        ead_json_append(&calls, entry);
    }
    return calls;
}

static json_t *render_message(const job *j, size_t i, const ead_choice *c, progress *p, bool *called) {
    const ead_message m = ead_choice_message(j->prompts->reply, c);
    json_t *message = json_object(), *calls = render_calls(j, i, m.calls, p, called);
    if (!p->opened)
        ead_json_put(&message, "role", json_string("assistant"));
    if (m.content.size > p->content || (!p->opened && !p->calls))
        ead_json_put(&message, "content", take(m.content, &p->content));
    else if (!p->opened)
        ead_json_put(&message, "content", json_null());
    if (m.reasoning.size > p->reasoning)
        ead_json_put(&message, "reasoning_content", take(m.reasoning, &p->reasoning));
    if (!calls || json_array_size(calls))
        ead_json_put(&message, "tool_calls", calls);
    else
        json_decref(calls);
    return message;
}

static json_t *render_text(const prompt *echoed, const ead_choice *c, progress *p) {
    if (!echoed)
        return take((ead_text){c->text, c->text_size}, &p->content);
    p->content = c->text_size;
    ead_buffer text = {0};
    ead_buffer_add(&text, json_string_value(echoed->echo), json_string_length(echoed->echo));
    ead_buffer_add(&text, c->text, c->text_size);
    return ead_json_take_text(&text);
}

bool has_news(const job *j, size_t i, const ead_choice *c) {
    const progress *p = &j->progress[i];
    return !p->closed && (!p->opened || c->finish != EAD_RUNNING || c->n_ids > p->ids) &&
           (!j->order.request.prompt_logprobs || c->prompt_logprobs);
}

static void write_logprobs(ead_buffer *out, const job *j, const prompt *echoed, const ead_choice *c,
                           progress *p) {
    ead_buffer_add_text(out, ",\"logprobs\":");
    if (!j->order.request.logprobs)
        ead_buffer_add_text(out, "null");
    else if (j->order.dialect == CHAT)
        write_chat_logprobs(out, j, c, p->ids);
    else
        write_completion_logprobs(out, j, echoed, c, p);
}

static uint64_t seed_of(const prompt *p) {
    return ead_reply_settings(p->reply)->rule.seed;
}

void write_choice(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    const order *o = &j->order;
    progress *p = &j->progress[i];
    const prompt *from = &j->prompts[i / o->request.n], *echoed = o->echo && !p->opened ? from : NULL;
    bool called = false;
    ead_buffer_printf(out, "{\"index\":%zu", i);
    if (o->dialect == CHAT)
        write_value(out, o->stream ? ",\"delta\":" : ",\"message\":", render_message(j, i, c, p, &called));
    else
        write_value(out, ",\"text\":", render_text(echoed, c, p));
    write_logprobs(out, j, echoed, c, p);
    const char *reason = c->finish == EAD_RUNNING  ? "null"
                         : c->finish == EAD_LENGTH ? "\"length\""
                         : called                  ? "\"tool_calls\""
                                                   : "\"stop\"";
    ead_buffer_printf(out, ",\"finish_reason\":%s", reason);
    if (seed_of(from) != seed_of(j->prompts))
        ead_buffer_printf(out, ",\"seed\":%" PRIu64, seed_of(from));
    if (o->return_ids && !p->opened)
        write_ids(out, ",\"prompt_token_ids\":", from->tokens.ids, from->tokens.count);
    if (o->return_ids)
        write_ids(out, ",\"token_ids\":", c->ids + p->ids, c->n_ids - p->ids);
    if (o->request.routed_experts && c->finish != EAD_RUNNING) {
        ead_buffer_add_text(out, ",\"routed_experts\":");
        ead_routes_write(out, ead_reply_routes(from->reply, i % o->request.n), o->routes_start);
    }
    ead_buffer_add_byte(out, '}');
    p->ids = c->n_ids;
    p->opened = true;
    p->closed = c->finish != EAD_RUNNING;
}

static json_t *render_usage(const usage *u) {
    return json_pack("{s:I, s:I, s:I, s:{s:I}, s:{s:I, s:I, s:I}}", "prompt_tokens", (json_int_t)u->prompt,
                     "completion_tokens", (json_int_t)u->generated, "total_tokens",
                     (json_int_t)u->prompt + (json_int_t)u->generated, "prompt_tokens_details",
                     "cached_tokens", (json_int_t)u->cached, "completion_tokens_details", "reasoning_tokens",
                     (json_int_t)u->reasoning, "accepted_prediction_tokens", (json_int_t)u->accepted,
                     "rejected_prediction_tokens", (json_int_t)(u->drafted - u->accepted));
}

void open_envelope(ead_buffer *out, const job *j) {
    const server *s = j->x->server;
    const order *o = &j->order;
    const char *object = o->dialect == COMPLETION ? "text_completion"
                         : o->stream              ? "chat.completion.chunk"
                                                  : "chat.completion";
    ead_buffer_printf(out, "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRId64, j->id, object,
                      j->created);
    write_string(out, ",\"model\":", ead_str_of(s->options.name));
    ead_buffer_printf(out, ",\"system_fingerprint\":\"%s\",\"seed\":%" PRIu64 ",\"choices\":[",
                      s->fingerprint, seed_of(j->prompts));
}

void close_envelope(ead_buffer *out, const job *j, bool with_usage) {
    ead_buffer_add_byte(out, ']');
    if (with_usage || j->order.include_usage)
        write_value(out, ",\"usage\":", with_usage ? render_usage(&j->usage) : json_null());
    ead_buffer_add_byte(out, '}');
}
