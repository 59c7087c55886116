/* Finds room for a request's body, parses it, and says in which field and entry it went wrong. */
#include <stdio.h>

#include "exchange.h"

enum { MOST_DEPTH = 64, FREE_BODY = 64 << 10, MODEST_SHARE = 8 };

void release_body(exchange *x) {
    server *s = x->server;
    if (!x->held)
        return;
    pthread_mutex_lock(&s->mutex);
    s->held_bodies -= x->held;
    if (s->overdrawn == x)
        s->overdrawn = NULL;
    pthread_cond_broadcast(&s->body_released);
    pthread_mutex_unlock(&s->mutex);
    x->held = 0;
}

/* There is room for two of the largest bodies. As much again as one of them is kept for modest ones, such as
 * an agent's, which therefore wait neither for those nor, in any likely number, for each other.
 *
 * A body that grows keeps its share while it waits. All could then wait for each other, so one at a time may
 * grow past the room. */
void hold_body(exchange *x, size_t more) {
    server *s = x->server;
    x->body_size += more;
    if (x->body_size <= FREE_BODY)
        return;
    const size_t most = s->options.max_body, room = (x->body_size <= most / MODEST_SHARE ? 3 : 2) * most;
    pthread_mutex_lock(&s->mutex);
    while (s->overdrawn != x && s->held_bodies > x->held && s->held_bodies - x->held + x->body_size > room) {
        if (x->held && !s->overdrawn)
            s->overdrawn = x;
        else
            pthread_cond_wait(&s->body_released, &s->mutex);
    }
    s->held_bodies += x->body_size - x->held;
    x->held = x->body_size;
    pthread_mutex_unlock(&s->mutex);
}

static void explain(exchange *x, const ead_json_fault *fault) {
    const char *field = fault->keys[0], *entry = fault->keys[1];
    char where[3 * sizeof fault->keys[0]] = "";
    if (entry[0])
        snprintf(where, sizeof where, ", in the entry '%s' of '%s'", entry, field);
    else if (field[0])
        snprintf(where, sizeof where, ", in '%s'", field);
    if (fault->no_memory)
        no_memory(x);
    else if (fault->too_deep)
        invalid(x, field, "the body's JSON is nested more than %d deep", MOST_DEPTH);
    else
        invalid(x, field, "the body is not valid JSON at byte %zu%s: %s", fault->position, where,
                fault->text);
}

json_t *parse_body(exchange *x, ead_str text) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    const size_t skipped = ead_str_starts(text, byte_order_mark) ? strlen(byte_order_mark) : 0;
    const ead_json_options options = {
        .numbers = EAD_JSON_KEEP_LONG, .unique_keys = true, .no_nul_in_keys = true, .deepest = MOST_DEPTH};
    ead_json_fault fault;
    json_t *body = ead_json_parse((ead_str){text.data + skipped, text.size - skipped}, options, &fault);
    if (json_is_object(body))
        return body;
    if (body)
        invalid(x, NULL, "the body must be a JSON object");
    else
        explain(x, &fault);
    json_decref(body);
    return NULL;
}
