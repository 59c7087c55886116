/* What the server tells a client and the log: answers, refusals, and fields that it ignored. */
#include "exchange.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { LONGEST_NAME = 48, MOST_NAMES_LOGGED = 256 };

bool fail(exchange *x, unsigned status, const char *code, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    vsnprintf(x->message, sizeof x->message, fmt, args);
    va_end(args);
    x->status = status;
    x->code = code;
    x->param[0] = '\0';
    return false;
}

EAD_PRINTF(4, 0)
static void refuse_field(exchange *x, const char *code, const char *param, const char *fmt, va_list args) {
    vsnprintf(x->message, sizeof x->message, fmt, args);
    x->status = 400;
    x->code = code;
    snprintf(x->param, sizeof x->param, "%s", param ? param : "");
}

bool invalid(exchange *x, const char *param, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    refuse_field(x, NULL, param, fmt, args);
    va_end(args);
    return false;
}

bool unsupported(exchange *x, const char *param, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    refuse_field(x, "unsupported_parameter", param, fmt, args);
    va_end(args);
    return false;
}

bool no_memory(exchange *x) {
    return fail(x, 503, "out_of_memory", "the server is out of memory");
}

bool succeeded(exchange *x, ead_status status, const ead_error *err, const char *param) {
    switch (status) {
    case EAD_OK:
        return true;
    case EAD_ERR_NOMEM:
        return no_memory(x);
    case EAD_ERR_NUMERIC:
    case EAD_ERR_IO:
        return fail(x, 500, status == EAD_ERR_NUMERIC ? "not_finite" : NULL, "%s", err->message);
    case EAD_ERR_TOO_LONG: /* LiteLLM and agents know this fault by OpenAI's words, and then shorten the
                              prompt */
        invalid(x, err->field[0] ? err->field : param,
                "This model's maximum context length is %zu tokens: %s",
                ead_engine_get_info(x->server->engine).context, err->message);
        x->code = "context_length_exceeded";
        return false;
    default:
        invalid(x, err->field[0] ? err->field : param, "%s", err->message);
        x->code = status == EAD_ERR_UNSUPPORTED ? "unsupported_parameter" : NULL;
        return false;
    }
}

bool set_answer(exchange *x, ead_buffer *text) {
    if (text->failed)
        ead_buffer_free(text);
    x->answer = text->data;
    return x->answer || no_memory(x);
}

bool set_json_answer(exchange *x, json_t *value) {
    x->answer = ead_json_dump(value);
    json_decref(value);
    return x->answer || no_memory(x);
}

json_t *error_json(const exchange *x) {
    const char *type = x->status >= 500   ? "server_error"
                       : x->status == 429 ? "rate_limit_error"
                       : x->status == 401 ? "authentication_error"
                                          : "invalid_request_error";
    return json_pack("{s:{s:o, s:s, s:o, s:s?}}", "error", "message", json_string_nocheck(x->message), "type",
                     type, "param", x->param[0] ? json_string_nocheck(x->param) : json_null(), "code",
                     x->code);
}

static bool is_named(const char *list, const char *name) {
    const size_t size = strlen(name);
    for (const char *at = list; (at = strstr(at, name)); at += size)
        if ((at == list || at[-1] == ' ') && (!at[size] || at[size] == ','))
            return true;
    return false;
}

/* The name is the client's text, so it is percent-encoded for the header and the log. */
static void ignore(exchange *x, const char *kind, const char *parent, const char *name) {
    char safe[3 * LONGEST_NAME + 64];
    int size =
        snprintf(safe, sizeof safe, "%s%s%s", parent ? parent : "", parent ? "." : "", name[0] ? "" : "\"\"");
    for (size_t i = 0; name[i] && i < LONGEST_NAME; i++) {
        const unsigned char byte = (unsigned char)name[i];
        size += snprintf(safe + size, 4, isalnum(byte) || byte == '_' || byte == '-' ? "%c" : "%%%02X", byte);
    }
    if (is_named(x->ignored, safe))
        return;
    const size_t used = strlen(x->ignored);
    const bool full = used && x->ignored[used - 1] == '.';
    const bool fits = used + (size_t)size + sizeof ", , ..." <= sizeof x->ignored;
    if (!full)
        snprintf(x->ignored + used, sizeof x->ignored - used, "%s%s", used ? ", " : "", fits ? safe : "...");

    server *s = x->server;
    pthread_mutex_lock(&s->mutex);
    const bool first = json_object_size(s->ignored) < MOST_NAMES_LOGGED &&
                       !json_object_get(s->ignored, safe) &&
                       json_object_set(s->ignored, safe, json_null()) == 0;
    pthread_mutex_unlock(&s->mutex);
    if (first)
        log_line(s, "ignoring the %s %s", kind, safe);
}

void ignore_field(exchange *x, const char *parent, const char *name) {
    ignore(x, "unknown field", parent, name);
}

void ignore_hint(exchange *x, const char *parent, const char *name) {
    ignore(x, "hint", parent, name);
}

void ignore_tool(exchange *x, const char *type) {
    ignore(x, "built-in tool", "tools", type);
}

/* The paths hold the client's keys, so they are percent-encoded, as a URI's fragment is. */
void name_unenforced(exchange *x, const char *paths) {
    char *at = x->unenforced;
    const char *last = x->unenforced + sizeof x->unenforced - sizeof "%00...";
    for (; *paths && at < last; paths++) {
        const unsigned char byte = (unsigned char)*paths;
        at += snprintf(at, 4, byte >= ' ' && byte < 0x7F && byte != '%' ? "%c" : "%%%02X", byte);
    }
    snprintf(at, 4, "%s", *paths ? "..." : "");
}

void log_line(const server *s, const char *fmt, ...) {
    char line[1024];
    va_list args;
    va_start(args, fmt);
    vsnprintf(line, sizeof line, fmt, args);
    va_end(args);
    if (s->options.log)
        s->options.log(NULL, line);
}
