#include "deliver.h"

#include <string.h>

#include "render.h"

enum { PING_SECONDS = 15 };

/* For a job whose choices have all finished well. */
static bool write_whole(FILE *out, void *subject) {
    job *j = subject;
    bool ok = open_envelope(out, j);
    for (size_t i = 0; ok && i < j->n_choices; i++) {
        ead_choice c;
        ok = job_read(j, i, &c) && fputs(comma(i), out) >= 0 && write_choice(out, j, i, &c);
    }
    return ok && close_envelope(out, j, true);
}

bool deliver_whole(job *j) {
    for (size_t i = 0; i < j->n_prompts; i++)
        while (!ead_reply_wait(j->prompts[i].reply, 0))
            if (job_wait(j, -1) == GONE)
                return false;
    for (size_t i = 0; i < j->n_choices; i++)
        if (!job_read(j, i, &(ead_choice){0}))
            return false;
    job_conclude(j);
    return write_answer(j->x, write_whole, j);
}

/* With no choice, it holds the usage. */
static bool write_chunk(FILE *out, job *j, size_t i, const ead_choice *c) {
    return (c && !has_news(j, i, c)) ||
           (fputs("data: ", out) >= 0 && open_envelope(out, j) && (!c || write_choice(out, j, i, c)) &&
            close_envelope(out, j, !c) && fputs("\n\n", out) >= 0);
}

/* As OpenAI does, a chat sends the role alone first, and the finish reason alone last. */
static bool write_in_stages(FILE *out, job *j, size_t i, const ead_choice *c) {
    if (j->order.dialect == COMPLETION)
        return (!c->n_ids && c->finish == EAD_RUNNING) || write_chunk(out, j, i, c);
    ead_choice unfinished = *c;
    unfinished.finish = EAD_RUNNING;
    return (j->progress[i].opened || write_chunk(out, j, i, &(ead_choice){.ids = c->ids, .text = ""})) &&
           write_chunk(out, j, i, &unfinished) && write_chunk(out, j, i, c);
}

static bool write_news(FILE *out, event_stream *s) {
    job *j = s->job;
    size_t closed = 0;
    for (size_t i = 0; i < j->n_choices; i++) {
        ead_choice c;
        if (!j->progress[i].closed && !job_read(j, i, &c)) {
            s->ended = true;
            return write_value(out, "data: ", error_json(j->x)) && fputs("\n\ndata: [DONE]\n\n", out) >= 0;
        }
        if (!j->progress[i].closed && !write_in_stages(out, j, i, &c))
            return false;
        closed += j->progress[i].closed;
    }
    if (closed < j->n_choices)
        return true;
    s->ended = true;
    job_conclude(j);
    return (!j->order.include_usage || write_chunk(out, j, 0, NULL)) && fputs("data: [DONE]\n\n", out) >= 0;
}

/* A comment breaks a long silence, which proxies and our own timeout would take for a dead connection. */
static bool make_events(event_stream *s) {
    const size_t quarter = 250 * s->job->x->server->options.timeout, usual = (size_t)1000 * PING_SECONDS;
    const waking why = s->begun ? job_wait(s->job, (int)(quarter < usual ? quarter : usual)) : NEWS;
    free(s->events);
    *s = (event_stream){.job = s->job, .begun = true};
    if (why == GONE)
        return false;
    FILE *out = open_memstream(&s->events, &s->size);
    if (!out)
        return no_memory(s->job->x);
    const bool written = why == NEWS ? write_news(out, s) : fputs(": ping\n\n", out) >= 0;
    return (fclose(out) == 0 && written) || no_memory(s->job->x);
}

ssize_t deliver_events(event_stream *s, char *out, size_t room) {
    while (s->sent == s->size && !s->ended)
        if (!make_events(s))
            return -1;
    const size_t size = s->size - s->sent < room ? s->size - s->sent : room;
    memcpy(out, s->events + s->sent, size);
    s->sent += size;
    return (ssize_t)size;
}
