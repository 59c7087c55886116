/* HTTP: who may ask, how a body arrives, and how a response leaves. */
#include "http.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "deliver.h"
#include "host.h"
#include "page.h"
#include "trainer.h"

enum {
    /* A client that is still sending may miss a refusal, so its body is read first. */
    MOST_DISCARDED = 64 << 20,
    SURPLUS_SECONDS = 2,
    EVENT_BLOCK = 16 << 10
};

typedef struct {
    exchange x;
    struct MHD_Connection *connection;
    const char *origin; /* another site's, if it is allowed */
    bool preflight, admitted, closes;
    ead_buffer body;
    size_t received; /* also what was discarded */
    event_stream events;
} transfer;

static const char *header(const transfer *t, const char *name) {
    return MHD_lookup_connection_value(t->connection, MHD_HEADER_KIND, name);
}

/* A connection past the limit is marked, and gets only as far as its refusal. */
void on_connection(void *user, struct MHD_Connection *connection, void **context,
                   enum MHD_ConnectionNotificationCode event) {
    server *s = user;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        s->connections -= *context == NULL;
    } else if (s->connections < s->options.max_connections) {
        s->connections++;
    } else {
        *context = s;
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)SURPLUS_SECONDS);
    }
}

/* ---- Who may ask ---- */

/* Its time does not show how much of a key was right. */
static bool is_listed(const char *list, const char *word) {
    const size_t size = strlen(word);
    bool found = false;
    while (list && *list) {
        const size_t length = strcspn(list, ",");
        size_t difference = length ^ size;
        for (size_t i = 0; i < length; i++)
            difference |= (unsigned char)(list[i] ^ word[i < size ? i : size]);
        found |= difference == 0;
        list += length + (list[length] == ',');
    }
    return found;
}

static bool is_listed_origin(const server *s, const char *origin) {
    return is_listed(s->options.cors_origins, origin) || is_listed(s->options.cors_origins, "*");
}

/* A page can post here without asking first, so leaving out the CORS headers would not be enough. */
static bool check_origin(transfer *t) {
    const server *s = t->x.server;
    const char *origin = header(t, "Origin");
    if (!origin || is_listed_origin(s, origin)) {
        t->origin = origin;
        return true;
    }
    return is_own_origin(origin, header(t, "Host"), s->options.host) ||
           fail(&t->x, 403, "origin_not_allowed",
                "requests from %.200s are refused; the server's --cors-origin allows them", origin);
}

static bool is_listed_host(const server *s, const char *scheme, const char *host) {
    char origin[300];
    return snprintf(origin, sizeof origin, "%s://%s", scheme, host) < (int)sizeof origin &&
           is_listed_origin(s, origin);
}

static bool check_host(transfer *t, const char *what) {
    const server *s = t->x.server;
    const char *host = header(t, "Host") ? header(t, "Host") : "";
    return is_own_host(host, s->options.host) || is_listed_host(s, "http", host) ||
           is_listed_host(s, "https", host) ||
           fail(&t->x, 403, "host_not_allowed",
                "%s is not served under the name '%.200s'; use the server's IP address, "
                "or start it with --cors-origin http://%.200s (https:// behind a proxy with TLS)",
                what, host, host);
}

/* A browser sends no Origin when a page reads from its own site, so only Host shows a rebinding one. That
 * matters where the server's address is all that keeps strangers out. No browser leaves out Host. */
static bool check_reader(transfer *t, const char *method) {
    const server *s = t->x.server;
    const bool is_exposed = s->is_local && !s->options.api_keys && strcmp(method, "GET") == 0;
    return !is_exposed || !header(t, "Host") || header(t, "Origin") ||
           check_host(t, "without --api-key, this route");
}

static bool check_key(transfer *t) {
    static const char scheme[] = "Bearer ";
    const char *keys = t->x.server->options.api_keys, *given = header(t, "Authorization");
    if (given && strncasecmp(given, scheme, strlen(scheme)) == 0)
        given += strlen(scheme);
    else
        given = header(t, "X-Api-Key");
    t->x.key = keys ? given : NULL;
    return !keys || (given && is_listed(keys, given)) ||
           fail(&t->x, 401, "invalid_api_key", "the API key is %s; send it as 'Authorization: Bearer KEY'",
                given ? "wrong" : "missing");
}

static bool check_size(transfer *t, size_t size) {
    const size_t most = t->x.server->options.max_body;
    return size <= most ||
           fail(&t->x, 413, "body_too_large",
                "the body is larger than %zu MiB; the server's --max-body-mb raises that", most >> 20);
}

static bool is_route(const exchange *x, const char *path) {
    return x->route && strcmp(x->route->path, path) == 0;
}

static bool admit(transfer *t, const char *path, const char *method, size_t length) {
    exchange *x = &t->x;
    const server *s = x->server;
    const char *asked = strcmp(method, "HEAD") == 0 ? "GET" : method;
    const route *r = find_route(asked, path, &x->operand);
    const char *stream = MHD_lookup_connection_value(t->connection, MHD_GET_ARGUMENT_KIND, "stream");
    x->route = r;
    x->asks_for_stream = stream && strcmp(stream, "false") != 0;
    x->mode = MHD_lookup_connection_value(t->connection, MHD_GET_ARGUMENT_KIND, "mode");
    const char *waits =
        MHD_lookup_connection_value(t->connection, MHD_GET_ARGUMENT_KIND, "wait_for_inflight_requests");
    if (!x->mode && waits && strcasecmp(waits, "false") != 0) /* vLLM's older spelling */
        x->mode = "wait";
    x->speaks_anthropic = header(t, "anthropic-version") != NULL;
    const bool is_health = is_route(x, "/health");
    const bool surplus =
        MHD_get_connection_info(t->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    t->closes = surplus;
    if (!check_origin(t))
        return false;
    t->preflight = t->origin && strcmp(method, "OPTIONS") == 0;
    if (t->preflight)
        return true;
    const bool is_page = r && r->traits & OF_THE_PAGE;
    if (is_page && !check_host(t, "the page")) /* it is given only where its requests would pass */
        return false;
    if (!is_page && !is_health && !(check_reader(t, asked) && check_key(t)))
        return false;
    if (!r)
        return fail(x, 404, "not_found", "there is no route %.200s", path);
    if (r->traits & FOR_TRAINERS && !s->options.trainer_dir)
        return fail(x, 404, "not_found",
                    "the route %s is for trainers; the server's --trainer-dir turns it on", r->path);
    if (strcmp(asked, r->method) != 0)
        return fail(x, 405, "method_not_allowed", "this route takes %s", r->method);
    if ((!s->ready && !is_page) || (s->draining && !is_route(x, "/metrics")))
        return fail(x, 503, "unavailable",
                    s->draining ? "the server is shutting down" : "the model is loading");
    if (surplus && !is_health && !(r->traits & STEERS))
        return fail(x, 429, "too_many_connections",
                    "the server has its limit of %zu connections; try again soon",
                    s->options.max_connections);
    return check_size(t, length);
}

/* ---- Responses ---- */

static bool add_header(struct MHD_Response *response, bool wanted, const char *name, const char *value) {
    return !wanted || MHD_add_response_header(response, name, value) == MHD_YES;
}

static bool make_standing_response(const char *text, struct MHD_Response **out) {
    *out = MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT);
    return *out && add_header(*out, true, "Content-Type", "application/json");
}

bool make_standing_responses(server *s) {
    return make_standing_response(DONE_JSON, &s->done) &&
           make_standing_response(OUT_OF_MEMORY_JSON, &s->out_of_memory) &&
           add_header(s->out_of_memory, true, "Retry-After", "1");
}

static enum MHD_Result respond_without_memory(transfer *t) {
    exchange *x = &t->x;
    if (x->has_acted)
        x->status = 200;
    else
        no_memory(x);
    return MHD_queue_response(t->connection, x->status,
                              x->has_acted ? x->server->done : x->server->out_of_memory);
}

/* Takes over the response. */
static enum MHD_Result respond(transfer *t, struct MHD_Response *r, const char *type) {
    exchange *x = &t->x;
    const char *asked = t->preflight ? header(t, "Access-Control-Request-Headers") : NULL;
    const bool ok =
        r && add_header(r, type, "Content-Type", type) && add_header(r, true, "Cache-Control", "no-store") &&
        add_header(r, true, "X-Content-Type-Options", "nosniff") &&
        add_header(r, x->file, "Content-Security-Policy", PAGE_POLICY) &&
        add_header(r, x->ignored[0], "X-Eadem-Ignored", x->ignored) &&
        add_header(r, x->unenforced[0], "X-Eadem-Unenforced", x->unenforced) &&
        add_header(r, t->events.job, "X-Accel-Buffering", "no") &&
        add_header(r, t->closes || x->server->draining, "Connection", "close") &&
        add_header(r, x->status == 401, "WWW-Authenticate", "Bearer") &&
        add_header(r, x->status == 405, "Allow", x->route ? x->route->method : "") &&
        add_header(r, x->status == 429 || x->status == 503, "Retry-After", "1") &&
        add_header(r, x->status == 500, "X-Should-Retry", "false") && /* it would fail in the same way */
        add_header(r, t->origin && t->origin[0], "Access-Control-Allow-Origin", t->origin) &&
        add_header(r, t->origin, "Access-Control-Expose-Headers",
                   "X-Eadem-Ignored, X-Eadem-Unenforced, Retry-After") &&
        add_header(r, t->preflight, "Access-Control-Allow-Methods", "GET, POST, DELETE") &&
        add_header(r, asked && asked[0], "Access-Control-Allow-Headers", asked);
    const enum MHD_Result result =
        ok ? MHD_queue_response(t->connection, x->status, r) : respond_without_memory(t);
    if (r)
        MHD_destroy_response(r);
    return result;
}

/* Takes over the text. */
static enum MHD_Result respond_text(transfer *t, char *text, const char *type) {
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE) : NULL;
    if (!response)
        free(text);
    return respond(t, response, type);
}

/* Takes over the value. */
static enum MHD_Result respond_json(transfer *t, json_t *value) {
    char *text = ead_json_dump(value);
    json_decref(value);
    return respond_text(t, text, "application/json");
}

static ssize_t read_events(void *user, uint64_t position, char *out, size_t room) {
    (void)position;
    const ssize_t size = deliver_events(user, out, room);
    return size > 0 ? size : size == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static bool handle(transfer *t) {
    exchange *x = &t->x;
    if (strcmp(x->route->method, "POST") != 0)
        return x->route->handle(x, NULL);
    if (x->route->traits & RUNS && !pass_pause(x)) /* before its body takes room that others wait for */
        return false;
    hold_body(x, t->received);
    const bool is_bare = x->route->traits & STEERS && t->received == 0;
    json_t *body = parse_body(x, is_bare ? ead_str_of("{}") : ead_buffer_view(&t->body));
    ead_buffer_free(&t->body);
    const bool ok = body && check_model(x, body) && x->route->handle(x, body);
    json_decref(body);
    release_body(x);
    return ok;
}

static enum MHD_Result respond_failure(transfer *t) {
    exchange *x = &t->x;
    if (x->status == DISCONNECTED)
        return MHD_NO;
    if (x->has_acted)
        return respond_without_memory(t);
    return respond_json(t, x->route && x->route->error ? x->route->error(x) : error_json(x));
}

static enum MHD_Result answer(transfer *t) {
    exchange *x = &t->x;
    if (t->admitted && t->preflight)
        return respond_text(t, strdup(""), NULL);
    if (!t->admitted || !handle(t) || (x->job && !x->job->order.stream && !deliver_whole(x->job)))
        return respond_failure(t);
    if (x->answer)
        return respond_text(t, x->answer, "application/json");
    if (x->file)
        return respond(
            t,
            MHD_create_response_from_buffer(*x->file->size, (void *)*x->file->bytes, MHD_RESPMEM_PERSISTENT),
            x->file->type);
    if (x->page)
        return respond_text(t, x->page,
                            is_route(x, "/metrics") ? "text/plain; version=0.0.4; charset=utf-8"
                                                    : "text/plain; charset=utf-8");
    t->events.job = x->job;
    return respond(
        t, MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, EVENT_BLOCK, read_events, &t->events, NULL),
        "text/event-stream");
}

/* ---- Requests ---- */

static size_t declared_length(const transfer *t) {
    const char *declared = header(t, "Content-Length");
    return declared ? strtoull(declared, NULL, 10) : 0;
}

/* An answer that comes before the body ends the connection, and the client may then never read it. So a body
 * of a known, usual size is passed over first. Meanwhile the server stands in for the request's context. */
static enum MHD_Result begin_without_memory(server *s, struct MHD_Connection *connection, void **context) {
    const transfer t = {.connection = connection};
    if (declared_length(&t) > MOST_DISCARDED || header(&t, "Expect") || header(&t, "Transfer-Encoding"))
        return MHD_queue_response(connection, 503, s->out_of_memory);
    *context = s;
    return MHD_YES;
}

static enum MHD_Result go_on_without_memory(server *s, struct MHD_Connection *connection,
                                            size_t *piece_size) {
    if (*piece_size == 0)
        return MHD_queue_response(connection, 503, s->out_of_memory);
    *piece_size = 0;
    return MHD_YES;
}

static enum MHD_Result begin(server *s, struct MHD_Connection *connection, const char *path,
                             const char *method, void **context) {
    transfer *t = *context = calloc(1, sizeof *t);
    if (!t)
        return begin_without_memory(s, connection, context);
    s->exchanges++;
    t->connection = connection;
    t->x = (exchange){.server = s,
                      .status = 200,
                      .began = ead_seconds(),
                      .socket =
                          MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd};
    const size_t length = declared_length(t);
    t->admitted = admit(t, path, method, length);
    return !t->admitted && (length > MOST_DISCARDED || header(t, "Expect")) ? answer(t) : MHD_YES;
}

static bool keep(transfer *t, const char *piece, size_t size) {
    if (!check_size(t, t->received + size))
        return false;
    ead_buffer_add(&t->body, piece, size);
    if (!t->body.failed)
        return true;
    ead_buffer_free(&t->body);
    return no_memory(&t->x);
}

enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path,
                           const char *method, const char *version, const char *piece, size_t *piece_size,
                           void **context) {
    (void)version;
    if (*context == user)
        return go_on_without_memory(user, connection, piece_size);
    transfer *t = *context;
    if (!t)
        return begin(user, connection, path, method, context);
    if (*piece_size == 0)
        return answer(t);
    t->admitted = t->admitted && keep(t, piece, *piece_size);
    t->received += *piece_size;
    *piece_size = 0;
    return t->admitted || t->received <= t->x.server->options.max_body + MOST_DISCARDED ? MHD_YES : MHD_NO;
}

/* The log has nothing that a client wrote, and leaves out the routes that are polled. */
static void log_exchange(const exchange *x, const usage *u) {
    if (!x->route || strcmp(x->route->method, "GET") == 0)
        return;
    const double seconds = ead_seconds() - x->began;
    if (u && x->status == 200)
        log_line(x->server, "%s 200 in %.2f s: prompt %zu (%zu cached), reply %zu (%zu from drafts)",
                 x->route->path, seconds, u->prompt, u->cached, u->generated, u->accepted);
    else if (x->status != 200)
        log_line(x->server, "%s %u in %.2f s%s%s", x->route->path, x->status, seconds,
                 x->status >= 500 ? ": " : "", x->status >= 500 ? x->message : "");
}

void on_completion(void *user, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode how) {
    (void)connection;
    server *s = user;
    transfer *t = *context;
    if (!t || *context == user)
        return;
    if (how != MHD_REQUEST_TERMINATED_COMPLETED_OK && t->x.status == 200 &&
        !(t->events.ended && t->events.unsent.size == 0))
        t->x.status = DISCONNECTED;
    const bool generated = t->x.job != NULL;
    const usage used = generated ? t->x.job->usage : (usage){0};
    job_free(t->x.job);
    log_exchange(&t->x, generated ? &used : NULL);
    if (!is_route(&t->x, "/health") && !is_route(&t->x, "/metrics")) /* polls would drown the rest */
        s->metrics.responses[t->x.status]++;
    ead_buffer_free(&t->events.events);
    ead_buffer_free(&t->body);
    free(t);
    *context = NULL;
    s->exchanges--;
}
