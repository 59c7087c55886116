#include "deliver.h"

#include <math.h>
#include <string.h>

enum { PING_SECONDS = 15 };

bool deliver_whole(job *j) {
    for (size_t i = 0; i < j->n_prompts; i++)
        while (!ead_reply_wait(j->prompts[i].reply, 0))
            if (job_wait(j, -1) == GONE)
                return false;
    for (size_t i = 0; i < j->n_choices; i++)
        if (!job_read(j, i, &(ead_choice){0}))
            return false;
    if (!job_conclude(j))
        return false;
    ead_buffer out = {0};
    j->protocol->write_whole(&out, j);
    return set_answer(j->x, &out);
}

static void write_news(event_stream *s) {
    job *j = s->job;
    size_t closed = 0;
    for (size_t i = 0; i < j->n_choices; i++) {
        progress *p = &j->progress[i];
        ead_choice c;
        if (!p->closed && !job_read(j, i, &c)) {
            s->ended = true;
            j->protocol->write_failure(&s->events, j);
            return;
        }
        if (!p->closed) {
            j->protocol->write_news(&s->events, j, i, &c);
            p->closed = c.finish != EAD_RUNNING;
        }
        closed += p->closed;
    }
    if (closed < j->n_choices)
        return;
    s->ended = true;
    (job_conclude(j) ? j->protocol->write_end : j->protocol->write_failure)(&s->events, j);
}

/* A ping breaks a long silence, which proxies and our own timeout would take for a dead connection. Tokens
 * may arrive throughout one, since not all of them make an event. */
static bool make_events(event_stream *s) {
    const double interval = fmin(0.25 * (double)s->job->x->server->options.timeout, PING_SECONDS);
    const bool is_first = s->ping_at == 0;
    if (is_first)
        s->ping_at = ead_seconds() + interval;
    const double left = fmax(s->ping_at - ead_seconds(), 0);
    const waking why = is_first ? NEWS : job_wait(s->job, (int)ceil(1000 * left));
    const bool is_due = why == SILENCE || left == 0;
    ead_buffer_free(&s->events);
    if (why == GONE)
        return false;
    if (why == NEWS)
        write_news(s);
    if (is_due && s->events.size == 0 && !s->events.failed)
        s->job->protocol->write_ping(&s->events, s->job);
    if (s->events.size)
        s->ping_at = ead_seconds() + interval;
    s->unsent = ead_buffer_view(&s->events);
    if (s->events.failed) {
        no_memory(s->job->x);
        s->unsent = ead_str_of(s->job->protocol->out_of_memory);
        s->ended = true;
    }
    return true;
}

ssize_t deliver_events(event_stream *s, char *out, size_t room) {
    while (s->unsent.size == 0 && !s->ended)
        if (!make_events(s))
            return -1;
    const size_t size = ead_min(s->unsent.size, room);
    memcpy(out, s->unsent.data, size);
    s->unsent = (ead_str){s->unsent.data + size, s->unsent.size - size};
    return (ssize_t)size;
}
