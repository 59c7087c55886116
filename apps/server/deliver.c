#include "deliver.h"

#include <string.h>

#include "render.h"

enum { PING_SECONDS = 15 };

#define LAST_EVENT "data: [DONE]\n\n"

bool deliver_whole(job *j) {
    for (size_t i = 0; i < j->n_prompts; i++)
        while (!ead_reply_wait(j->prompts[i].reply, 0))
            if (job_wait(j, -1) == GONE)
                return false;
    for (size_t i = 0; i < j->n_choices; i++)
        if (!job_read(j, i, &(ead_choice){0}))
            return false;
    job_conclude(j);
    ead_buffer out = {0};
    open_envelope(&out, j);
    for (size_t i = 0; i < j->n_choices; i++) {
        ead_choice c;
        job_read(j, i, &c);
        ead_buffer_add_text(&out, comma(i));
        write_choice(&out, j, i, &c);
    }
    close_envelope(&out, j, true);
    return set_answer(j->x, &out);
}

/* With no choice, it holds the usage. */
static void write_chunk(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    if (c && !has_news(j, i, c))
        return;
    ead_buffer_add_text(out, "data: ");
    open_envelope(out, j);
    if (c)
        write_choice(out, j, i, c);
    close_envelope(out, j, !c);
    ead_buffer_add_text(out, "\n\n");
}

/* As OpenAI does, a chat sends the role alone first, and the finish reason alone last. */
static void write_in_stages(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    if (j->order.dialect == COMPLETION) {
        if (c->n_ids || c->finish != EAD_RUNNING)
            write_chunk(out, j, i, c);
        return;
    }
    ead_choice unfinished = *c;
    unfinished.finish = EAD_RUNNING;
    if (!j->progress[i].opened)
        write_chunk(out, j, i,
                    &(ead_choice){.ids = c->ids, .text = "", .parts = {{"", 0}, {"", 0}, {"", 0}}});
    write_chunk(out, j, i, &unfinished);
    write_chunk(out, j, i, c);
}

static void write_news(event_stream *s) {
    job *j = s->job;
    size_t closed = 0;
    for (size_t i = 0; i < j->n_choices; i++) {
        ead_choice c;
        if (!j->progress[i].closed && !job_read(j, i, &c)) {
            s->ended = true;
            write_value(&s->events, "data: ", error_json(j->x));
            ead_buffer_add_text(&s->events, "\n\n" LAST_EVENT);
            return;
        }
        if (!j->progress[i].closed)
            write_in_stages(&s->events, j, i, &c);
        closed += j->progress[i].closed;
    }
    if (closed < j->n_choices)
        return;
    s->ended = true;
    job_conclude(j);
    if (j->order.include_usage)
        write_chunk(&s->events, j, 0, NULL);
    ead_buffer_add_text(&s->events, LAST_EVENT);
}

/* A comment breaks a long silence, which proxies and our own timeout would take for a dead connection. */
static bool make_events(event_stream *s) {
    const size_t quarter = 250 * s->job->x->server->options.timeout, usual = (size_t)1000 * PING_SECONDS;
    const waking why = s->begun ? job_wait(s->job, (int)ead_min(quarter, usual)) : NEWS;
    s->begun = true;
    ead_buffer_free(&s->events);
    if (why == GONE)
        return false;
    if (why == NEWS)
        write_news(s);
    else
        ead_buffer_add_text(&s->events, ": ping\n\n");
    s->unsent = ead_buffer_view(&s->events);
    if (s->events.failed) {
        no_memory(s->job->x);
        s->unsent = ead_str_of("data: " OUT_OF_MEMORY_JSON "\n\n" LAST_EVENT);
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
