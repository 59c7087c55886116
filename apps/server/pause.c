/* Pausing. No reply's bits depend on it, since each keeps the weights that it began with. It frees the cores
 * for a trainer, and lets a request that arrives meanwhile have the weights that follow. */
#include <poll.h>

#include "fields.h"
#include "trainer.h"

enum { POLL_MILLISECONDS = 10 };

/* Sleeps for a moment. False if the client has left. */
static bool linger(exchange *x) {
    struct pollfd client = {.fd = x->socket, .events = POLLRDHUP};
    if (poll(&client, 1, POLL_MILLISECONDS) <= 0)
        return true;
    x->status = DISCONNECTED;
    return false;
}

bool pass_pause(exchange *x) {
    while (x->server->pause == HOLDING)
        if (!linger(x))
            return false;
    return x->server->pause == NOT_PAUSED || fail(x, 503, "paused", "the server is paused until /resume");
}

static void set_pause(server *s, pause_state state, bool stops_engine) {
    pthread_mutex_lock(&s->mutex);
    s->pause = state;
    ead_engine_pause(s->engine, stops_engine);
    pthread_mutex_unlock(&s->mutex);
}

void end_pause(server *s) {
    set_pause(s, NOT_PAUSED, false);
}

bool pause_generation(exchange *x, json_t *body) {
    server *s = x->server;
    ignore_others(x, NULL, body, (const char *[]){"mode", NULL});
    const json_t *in_body = ead_json_member(body, "mode");
    const ead_str mode = x->mode   ? ead_str_of(x->mode)
                         : in_body ? ead_json_str(in_body)
                                   : ead_str_of("abort");
    if (!ead_is_listed(mode, (const char *[]){"abort", "wait", "keep"}, 3))
        return invalid(x, "mode", "'mode' must be abort, wait or keep");
    const bool keeps = ead_str_is(mode, "keep");
    set_pause(s, keeps ? HOLDING : REFUSING, keeps);
    if (ead_str_is(mode, "abort"))
        ead_engine_cancel(s->engine);
    while (s->pause == REFUSING && s->choices > 0)
        if (!linger(x))
            return false;
    x->has_acted = true;
    return set_json_answer(x, json_pack("{s:s}", "status", "paused"));
}

bool resume_generation(exchange *x, json_t *body) {
    (void)body;
    end_pause(x->server);
    x->has_acted = true;
    return set_json_answer(x, json_pack("{s:s}", "status", "resumed"));
}

bool show_paused(exchange *x, json_t *body) {
    (void)body;
    return set_json_answer(x, json_pack("{s:b}", "is_paused", x->server->pause != NOT_PAUSED));
}
