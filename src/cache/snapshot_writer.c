#include "cache/snapshot_writer.h"

#include <stdlib.h>

enum { JOBS = 2 }; /* one is filled while the other is written */

struct ead_snapshot_writer {
    ead_snapshot_folder *folder;
    const ead_outline *outline;
    ead_waker waker;
    ead_snapshot_contents existing; /* scratch, for the file that a write would replace */
    ead_store_job jobs[JOBS];

    pthread_t thread;
    bool started;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    size_t n_submitted, n_done; /* written under the mutex, as the next is */
    bool stopping;
    size_t n_taken_back;
};

/* ---- The writer's thread ---- */

/* Each page counts as used a millisecond before the one that it follows, so that removing the oldest files
 * takes a sequence from its end. */
static int64_t time_of(const ead_stored_page *page) {
    return page->used_at - (int64_t)(page->n_ids / EAD_PAGE);
}

/* Returns the kinds that the file is then known to hold. */
static uint32_t store_page(ead_snapshot_writer *w, ead_store_job *job, const ead_snapshot *snapshot,
                           int64_t used_at) {
    uint32_t held = 0;
    if (job->kinds != ead_stored_kinds(w->outline)) { /* a file that holds more must not be replaced */
        ead_snapshot_load(w->folder, snapshot, EAD_PAGED, &w->existing);
        held = w->existing.kinds;
    }
    if ((held & job->kinds) == job->kinds && ead_snapshot_touch(w->folder, snapshot, used_at))
        return held;
    const int code = ead_snapshot_store(w->folder, snapshot, job->kinds, job->bytes, used_at);
    if (code == EAD_SNAPSHOT_NO_ROOM)
        return held;
    memcpy(job->name, snapshot->name, sizeof job->name);
    job->error = code;
    job->was_written = code == 0;
    if (code)
        return held;
    return ead_snapshot_touch(w->folder, snapshot, used_at) ? job->kinds : 0;
}

static void do_job(ead_snapshot_writer *w, ead_store_job *job) {
    job->was_written = false;
    job->error = 0;
    for (size_t i = 0; i < job->n_pages; i++) {
        ead_stored_page *page = &job->pages[i];
        const ead_snapshot snapshot =
            ead_snapshot_of(w->outline, job->fingerprint, &job->partition, job->ids, page->n_ids);
        if (job->kinds && i + 1 == job->n_pages)
            page->on_disk = store_page(w, job, &snapshot, time_of(page));
        else if (!ead_snapshot_touch(w->folder, &snapshot, time_of(page)))
            page->on_disk = 0;
    }
}

/* Returns NULL once it is to stop and nothing is pending. */
static ead_store_job *await_job(ead_snapshot_writer *w) {
    pthread_mutex_lock(&w->mutex);
    while (w->n_done == w->n_submitted && !w->stopping)
        pthread_cond_wait(&w->changed, &w->mutex);
    ead_store_job *job = w->n_done < w->n_submitted ? &w->jobs[w->n_done % JOBS] : NULL;
    pthread_mutex_unlock(&w->mutex);
    return job;
}

static void count_up(ead_snapshot_writer *w, size_t *count) {
    pthread_mutex_lock(&w->mutex);
    ++*count;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->mutex);
}

static void *write_jobs(void *argument) {
    ead_snapshot_writer *w = argument;
    for (ead_store_job *job = await_job(w); job; job = await_job(w)) {
        do_job(w, job);
        count_up(w, &w->n_done);
        if (w->waker.wake)
            w->waker.wake(w->waker.user);
    }
    return NULL;
}

/* ---- The owner's thread ---- */

static ead_status set_up(ead_snapshot_writer *w, size_t most_pages, ead_error *err) {
    const size_t bytes = ead_page_bytes(w->outline) + ead_state_bytes(w->outline);
    w->existing.bytes = malloc(bytes);
    if (!w->existing.bytes)
        return ead_fail_nomem(err);
    for (ead_store_job *job = w->jobs; job < w->jobs + JOBS; job++) {
        job->ids = malloc(most_pages * EAD_PAGE * sizeof *job->ids);
        job->pages = malloc(most_pages * sizeof *job->pages);
        job->bytes = malloc(bytes);
        if (!job->ids || !job->pages || !job->bytes)
            return ead_fail_nomem(err);
    }
    EAD_TRY(ead_thread_start(&w->thread, write_jobs, w, err));
    w->started = true;
    return EAD_OK;
}

ead_status ead_snapshot_writer_start(ead_snapshot_folder *folder, const ead_outline *outline,
                                     size_t most_pages, ead_waker waker, ead_snapshot_writer **out,
                                     ead_error *err) {
    *out = NULL;
    ead_snapshot_writer *w = malloc(sizeof *w);
    if (!w)
        return ead_fail_nomem(err);
    *w = (ead_snapshot_writer){.folder = folder, .outline = outline, .waker = waker};
    pthread_mutex_init(&w->mutex, NULL);
    pthread_cond_init(&w->changed, NULL);
    const ead_status status = set_up(w, most_pages, err);
    if (status == EAD_OK)
        *out = w;
    else
        ead_snapshot_writer_free(w);
    return status;
}

void ead_snapshot_writer_free(ead_snapshot_writer *w) {
    if (!w)
        return;
    if (w->started) {
        pthread_mutex_lock(&w->mutex);
        w->stopping = true;
        pthread_cond_broadcast(&w->changed);
        pthread_mutex_unlock(&w->mutex);
        pthread_join(w->thread, NULL);
    }
    for (ead_store_job *job = w->jobs; job < w->jobs + JOBS; job++) {
        free(job->ids);
        free(job->pages);
        free(job->bytes);
    }
    free(w->existing.bytes);
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->mutex);
    free(w);
}

ead_store_job *ead_snapshot_writer_vacancy(ead_snapshot_writer *w) {
    return w->n_submitted - w->n_taken_back < JOBS ? &w->jobs[w->n_submitted % JOBS] : NULL;
}

void ead_snapshot_writer_submit(ead_snapshot_writer *w) {
    count_up(w, &w->n_submitted);
}

const ead_store_job *ead_snapshot_writer_take_back(ead_snapshot_writer *w, bool wait) {
    if (w->n_taken_back == w->n_submitted)
        return NULL;
    pthread_mutex_lock(&w->mutex);
    while (wait && w->n_done == w->n_taken_back)
        pthread_cond_wait(&w->changed, &w->mutex);
    const bool is_done = w->n_done > w->n_taken_back;
    pthread_mutex_unlock(&w->mutex);
    return is_done ? &w->jobs[w->n_taken_back++ % JOBS] : NULL;
}
