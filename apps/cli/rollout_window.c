/* Keeps the engine's batch full, and writes records in the input's order.
 *
 * A prompt's samples are one request, a group. Groups are submitted while the engine's queue is short. One
 * that finishes before its turn gives its reply back and waits as text, so a long reply holds up only the
 * writing, until MOST_HELD bytes wait behind it. */
#include <inttypes.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "rollout.h"

enum { MOST_HELD = 128 << 20 };

typedef struct group {
    struct group *next, *next_running;
    size_t line;
    size_t position, samples; /* of its first record in the output, and their number */
    ead_line *read;
    size_t carried_bytes;
    ead_buffer records;
    ead_reply *reply; /* NULL once it has become records */
    atomic_bool finished;
    sem_t *wake;
} group;

typedef struct {
    rollout *run;
    group *first, *last; /* all that are not written, in order */
    group *running;      /* those with a reply */
    size_t submitted;    /* records, those of earlier runs included */
    size_t held;         /* bytes */
    sem_t wake;

    ead_status failure; /* the earliest in the output's order */
    size_t failed_at;
    ead_error error;

    size_t resumed, finished; /* records, of earlier runs and of this one */
    double started;
} window;

static void on_news(void *user, bool finished) {
    group *g = user;
    if (!finished)
        return;
    g->finished = true;
    sem_post(g->wake);
}

static void free_group(group *g) {
    ead_reply_free(g->reply);
    ead_line_free(g->read);
    free(g->records.data);
    free(g);
}

/* Nothing more is submitted, and the failure is reported once all before it is written. */
static void note_failure(window *w, size_t position, ead_status status, const ead_error *err) {
    if (w->failure != EAD_OK && w->failed_at <= position)
        return;
    w->failure = status;
    w->failed_at = position;
    w->error = *err;
}

/* ---- Submitting ---- */

static ead_status submit(window *w, rollout_prompt *p, ead_error *err) {
    group *g = calloc(1, sizeof *g);
    if (!g)
        return ead_fail_nomem(err);
    ead_request *r = &p->info.request;
    r->first_index = w->submitted == w->resumed ? w->run->samples_done : 0;
    r->n -= r->first_index;
    if (r->predictions)
        r->predictions += r->first_index;
    r->notify = on_news;
    r->notify_user = g;
    *g = (group){.line = p->line, .position = w->submitted, .samples = r->n, .wake = &w->wake};
    const ead_status status = ead_submit(w->run->s.engine, r, &g->reply, err);
    if (status != EAD_OK) {
        free_group(g);
        return at_line(&w->run->input, p->line, status, err);
    }
    g->read = p->read;
    g->carried_bytes = p->info.carried.size;
    p->read = NULL;
    *(w->first ? &w->last->next : &w->first) = g;
    w->last = g;
    g->next_running = w->running;
    w->running = g;
    w->submitted += g->samples;
    w->held += sizeof *g + g->carried_bytes;
    return EAD_OK;
}

/* With two batches waiting, or two groups, a group finishes and wakes this thread before the queue is empty.
 */
static bool has_room(const window *w) {
    const options *o = w->run->o;
    const size_t wanted = 2 * (o->engine.parallel > o->request.n ? o->engine.parallel : o->request.n);
    return w->failure == EAD_OK && w->submitted < w->run->total && w->held < MOST_HELD &&
           ead_engine_get_info(w->run->s.engine).waiting < wanted;
}

static void submit_next(window *w) {
    rollout *run = w->run;
    ead_error err;
    rollout_prompt p;
    ead_status status = next_prompt(run, run->input.count ? 0 : run->prompts_done, &p, &err);
    if (status == EAD_OK && !p.read)
        status = ead_fail(&err, EAD_ERR_IO, "%s became shorter while it was being read", run->input.name);
    if (status == EAD_OK)
        status = submit(w, &p, &err);
    if (status != EAD_OK)
        note_failure(w, w->submitted, status, &err);
    ead_line_free(p.read);
}

/* ---- Finishing ---- */

static ead_status make_records(group *g, ead_error *err) {
    for (size_t i = 0; i < g->samples; i++) {
        char *record;
        EAD_TRY(ead_line_record(g->read, g->reply, i, &record, err));
        ead_buffer_add_text(&g->records, record);
        ead_buffer_add_byte(&g->records, '\n');
        ead_free(record);
    }
    return g->records.failed ? ead_fail_nomem(err) : EAD_OK;
}

static void collect(window *w) {
    for (group **link = &w->running, *g; (g = *link);) {
        if (!g->finished) {
            link = &g->next_running;
            continue;
        }
        *link = g->next_running;
        ead_error err;
        const ead_status status = at_line(&w->run->input, g->line, make_records(g, &err), &err);
        if (status != EAD_OK)
            note_failure(w, g->position, status, &err);
        ead_reply_free(g->reply);
        ead_line_free(g->read);
        g->reply = NULL;
        g->read = NULL;
        w->held += g->records.capacity;
        w->finished += g->samples;
    }
}

static bool has_failed(const window *w) {
    return w->failure != EAD_OK && w->failed_at == w->run->done;
}

static int write_ready(window *w) {
    int status = EXIT_SUCCESS;
    for (group *g; status == EXIT_SUCCESS && (g = w->first) && !g->reply && !has_failed(w); free_group(g)) {
        status = write_records(&w->run->out, g->records.data, g->records.size);
        w->run->done += status == EXIT_SUCCESS ? g->samples : 0;
        w->held -= sizeof *g + g->carried_bytes + g->records.capacity;
        w->first = g->next;
    }
    return status == EXIT_SUCCESS && has_failed(w) ? report(w->failure, &w->error) : status;
}

/* ---- The loop ---- */

static void show_pace(const window *w) {
    const rollout *run = w->run;
    const double seconds = now_seconds() - w->started;
    const size_t made = w->resumed + w->finished;
    char left[32] = "unknown";
    if (w->finished)
        format_duration(left, sizeof left, seconds * (double)(run->total - made) / (double)w->finished);
    show_status("%zu of %zu records (%zu%%), %.1f tokens/s, time left %s", made, run->total,
                100 * made / run->total, (double)ead_engine_get_info(run->s.engine).generated / seconds,
                left);
}

static void show_end(const window *w) {
    const double seconds = now_seconds() - w->started;
    const uint64_t tokens = ead_engine_get_info(w->run->s.engine).generated;
    char took[32];
    format_duration(took, sizeof took, seconds);
    tell("wrote %zu record%s to %s: %" PRIu64 " tokens in %s, %.1f tokens/s", w->finished,
         w->finished == 1 ? "" : "s", w->run->out.name, tokens, took, (double)tokens / seconds);
}

/* The timeout serves the progress line, and a signal that came just before the wait. */
static void wait_for_news(window *w) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 100000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    sem_timedwait(&w->wake, &until);
    while (sem_trywait(&w->wake) == 0)
        ;
}

static int stop(const rollout *run, int signal) {
    if (check_output(&run->out) == EXIT_SUCCESS)
        tell("stopped with %zu of %zu records written%s", run->done, run->total, how_to_resume(&run->out));
    return EXIT_BY_SIGNAL + signal;
}

static int turn(window *w) {
    const rollout *run = w->run;
    for (;;) {
        collect(w);
        const int status = write_ready(w);
        if (status != EXIT_SUCCESS || run->done == run->total)
            return status;
        const int signal = take_interrupt();
        if (signal)
            return stop(run, signal);
        show_pace(w);
        if (has_room(w))
            submit_next(w);
        else
            wait_for_news(w);
    }
}

int generate(rollout *run) {
    window w = {.run = run, .submitted = run->done, .resumed = run->done, .started = now_seconds()};
    sem_init(&w.wake, 0, 0);
    int status = turn(&w);
    for (group *g; (g = w.first); free_group(g))
        w.first = g->next;
    if (status == EXIT_SUCCESS)
        status = finish_output(&run->out);
    if (status == EXIT_SUCCESS)
        show_end(&w);
    sem_destroy(&w.wake);
    return status;
}
