#include "render.h"

#include <string.h>

#include "logprobs.h"

/* What follows the first *sent bytes, which then count as sent too. */
static json_t *take(ead_text text, size_t *sent) {
    json_t *rest = json_stringn(text.data + *sent, text.size - *sent);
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
    return json_sprintf("call_%s", digest);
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
            put(&entry, "index", json_integer((json_int_t)index));
        if (begins) {
            p->calls++;
            p->arguments = 0;
            put(&entry, "id", call_id(j, i, index));
            put(&entry, "type", json_string("function"));
            put(&function, "name", json_stringn(call.name.data, call.name.size));
        }
        put(&function, "arguments", take(call.arguments, &p->arguments));
        put(&entry, "function", function);
        append(&calls, entry);
    }
    return calls;
}

static json_t *render_message(const job *j, size_t i, const ead_choice *c, progress *p, bool *called) {
    const ead_message m = ead_choice_message(j->prompts->reply, c);
    json_t *message = json_object(), *calls = render_calls(j, i, m.calls, p, called);
    if (!p->opened)
        put(&message, "role", json_string("assistant"));
    if (m.content.size > p->content || (!p->opened && !p->calls))
        put(&message, "content", take(m.content, &p->content));
    else if (!p->opened)
        put(&message, "content", json_null());
    if (m.reasoning.size > p->reasoning)
        put(&message, "reasoning_content", take(m.reasoning, &p->reasoning));
    if (!calls || json_array_size(calls))
        put(&message, "tool_calls", calls);
    else
        json_decref(calls);
    return message;
}

static json_t *render_text(const prompt *echoed, const ead_choice *c, progress *p) {
    if (!echoed)
        return take((ead_text){c->text, c->text_size}, &p->content);
    p->content = c->text_size;
    return json_pack("s%+%", json_string_value(echoed->echo), json_string_length(echoed->echo), c->text,
                     c->text_size);
}

bool has_news(const job *j, size_t i, const ead_choice *c) {
    const progress *p = &j->progress[i];
    return !p->closed && (!p->opened || c->finish != EAD_RUNNING || c->n_ids > p->ids) &&
           (!j->order.request.prompt_logprobs || c->prompt_logprobs);
}

static bool write_logprobs(FILE *out, const job *j, const prompt *echoed, const ead_choice *c, progress *p) {
    if (!j->order.request.logprobs)
        return fputs("null", out) >= 0;
    return j->order.dialect == CHAT ? write_chat_logprobs(out, j, c, p->ids)
                                    : write_completion_logprobs(out, j, echoed, c, p);
}

static bool write_returned_ids(FILE *out, const prompt *from, const ead_choice *c, const progress *p) {
    return (p->opened || write_ids(out, ",\"prompt_token_ids\":", from->tokens.ids, from->tokens.count)) &&
           write_ids(out, ",\"token_ids\":", c->ids + p->ids, c->n_ids - p->ids);
}

bool write_choice(FILE *out, job *j, size_t i, const ead_choice *c) {
    const order *o = &j->order;
    progress *p = &j->progress[i];
    const prompt *from = &j->prompts[i / o->request.n], *echoed = o->echo && !p->opened ? from : NULL;
    const bool finished = c->finish != EAD_RUNNING;
    json_t *start = json_pack("{s:I}", "index", (json_int_t)i);
    bool called = false;
    if (o->dialect == CHAT)
        put(&start, o->stream ? "delta" : "message", render_message(j, i, c, p, &called));
    else
        put(&start, "text", render_text(echoed, c, p));
    const char *reason = c->finish == EAD_LENGTH ? "length" : called ? "tool_calls" : "stop";
    const bool ok = write_inside(out, "{", start) && fputs(",\"logprobs\":", out) >= 0 &&
                    write_logprobs(out, j, echoed, c, p) &&
                    write_value(out, ",\"finish_reason\":", finished ? json_string(reason) : json_null()) &&
                    (!o->return_ids || write_returned_ids(out, from, c, p)) && fputs("}", out) >= 0;
    p->ids = c->n_ids;
    p->opened = true;
    p->closed = finished;
    return ok;
}

static json_t *render_usage(const usage *u) {
    return json_pack("{s:I, s:I, s:I, s:{s:I}, s:{s:I, s:I, s:I}}", "prompt_tokens", (json_int_t)u->prompt,
                     "completion_tokens", (json_int_t)u->generated, "total_tokens",
                     (json_int_t)u->prompt + (json_int_t)u->generated, "prompt_tokens_details",
                     "cached_tokens", (json_int_t)u->cached, "completion_tokens_details", "reasoning_tokens",
                     (json_int_t)u->reasoning, "accepted_prediction_tokens", (json_int_t)u->accepted,
                     "rejected_prediction_tokens", (json_int_t)(u->drafted - u->accepted));
}

bool open_envelope(FILE *out, const job *j) {
    const server *s = j->x->server;
    const order *o = &j->order;
    const char *object = o->dialect == COMPLETION ? "text_completion"
                         : o->stream              ? "chat.completion.chunk"
                                                  : "chat.completion";
    json_t *envelope =
        json_pack("{s:s, s:s, s:I, s:o, s:s, s:I}", "id", j->id, "object", object, "created",
                  (json_int_t)j->created, "model", readable_json(s->options.name), "system_fingerprint",
                  s->fingerprint, "seed", (json_int_t)ead_reply_settings(j->prompts->reply)->rule.seed);
    return write_inside(out, "{", envelope) && fputs(",\"choices\":[", out) >= 0;
}

bool close_envelope(FILE *out, const job *j, bool with_usage) {
    if (!with_usage && !j->order.include_usage)
        return fputs("]}", out) >= 0;
    return write_value(out, "],\"usage\":", with_usage ? render_usage(&j->usage) : json_null()) &&
           fputs("}", out) >= 0;
}
