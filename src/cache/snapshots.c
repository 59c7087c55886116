/* Moves pages between the cache and their files, on the engine's thread. There is one file for each page
 * (snapshot_file.h), with the slots that the page has when its turn comes. This thread only copies them: the
 * pool reads files (snapshot_reader.h), and a thread of its own writes them (snapshot_writer.h). */
#include "cache/snapshots.h"

#include <stdlib.h>

#include "cache/snapshot_reader.h"

struct ead_snapshots {
    ead_cache *cache;
    const ead_outline *outline;
    char fingerprint[EAD_SNAPSHOT_DIGITS];
    ead_snapshot_folder folder;
    ead_snapshot_reader reader;
    ead_snapshot_writer *writer;
    ead_log_fn *log;
    void *log_user;
    bool failing; /* the last write failed, and was logged */

    uint32_t *queue;  /* a ring of pages */
    int64_t *used_at; /* for each page: when it was queued, in milliseconds; 0 if it is not */
    size_t front, queued;
    uint32_t ticket; /* of the last job */
};

static void log_fault(const ead_snapshots *s, const char *name, const char *problem, const char *outcome) {
    ead_error line;
    ead_error_set(&line, "%s; %s", problem, outcome);
    ead_error_prefix(&line, "snapshot %s/%s", s->folder.path, name);
    if (s->log)
        s->log(s->log_user, line.message);
}

/* ---- Opening ---- */

static ead_status set_up(ead_snapshots *s, const ead_engine_options *options, ead_pool *pool, ead_waker waker,
                         ead_error *err) {
    const uint64_t least = ead_snapshot_size(s->outline, EAD_PAGE, ead_stored_kinds(s->outline));
    if (options->cache_dir_bytes < least)
        return ead_fail(err, EAD_ERR_ARG,
                        "one snapshot of this model takes %.1f MiB; give their folder a larger budget",
                        0x1p-20 * (double)least);
    const size_t n_pages = s->cache->pools[EAD_PAGED].count;
    s->queue = malloc(n_pages * sizeof *s->queue);
    s->used_at = calloc(n_pages, sizeof *s->used_at);
    if (!s->queue || !s->used_at || !ead_snapshot_reader_init(&s->reader, &s->folder, s->outline, pool))
        return ead_fail_nomem(err);
    EAD_TRY(ead_snapshot_folder_open(&s->folder, options->cache_dir, options->cache_dir_bytes, err));
    return ead_snapshot_writer_start(&s->folder, s->outline, n_pages, waker, &s->writer, err);
}

ead_status ead_snapshots_open(const ead_engine_options *options, ead_cache *cache, ead_pool *pool,
                              ead_waker waker, ead_snapshots **out, ead_error *err) {
    *out = NULL;
    if (!options->cache_dir[0])
        return ead_fail(err, EAD_ERR_ARG, "the name of the snapshots' folder is empty");
    ead_snapshots *s = malloc(sizeof *s);
    if (!s)
        return ead_fail_nomem(err);
    *s = (ead_snapshots){
        .cache = cache,
        .outline = cache->executor->outline,
        .folder.fd = -1,
        .log = options->log,
        .log_user = options->log_user,
    };
    const ead_status status = set_up(s, options, pool, waker, err);
    cache->is_stored = status == EAD_OK;
    if (status == EAD_OK)
        *out = s;
    else
        ead_snapshots_close(s);
    return status;
}

void ead_snapshots_close(ead_snapshots *s) {
    if (!s)
        return;
    ead_snapshot_writer_free(s->writer);
    ead_snapshot_reader_free(&s->reader);
    ead_snapshot_folder_close(&s->folder);
    free(s->queue);
    free(s->used_at);
    free(s);
}

void ead_snapshots_set_model(ead_snapshots *s, const char *fingerprint) {
    memcpy(s->fingerprint, fingerprint, sizeof s->fingerprint);
}

/* ---- Restoring ---- */

/* As ead_snapshot_reader_get, and logs any fault. */
static ead_snapshot_contents load_slot(ead_snapshots *s, ead_state_kind kind, size_t index, size_t last) {
    const ead_loaded_slot *slot = ead_snapshot_reader_get(&s->reader, kind, index, last);
    if (slot->problem)
        log_fault(s, slot->snapshot.name, slot->problem, "computing it afresh");
    return slot->contents;
}

static bool has_paged_state(const ead_snapshots *s) {
    return s->outline->slot[EAD_PAGED].all > 0;
}

/* Lengthens the table by one of the pages up to the position `end`. */
static bool restore_page(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t end) {
    ead_snapshot_contents file = {0};
    if (has_paged_state(s)) {
        file = load_slot(s, EAD_PAGED, table->n_pages, end / EAD_PAGE - 1);
        if (!(file.kinds >> EAD_PAGED & 1))
            return false;
    }
    if (!ead_cache_insert(s->cache, table, tokens, file.bytes))
        return false;
    s->cache->pages[table->pages[table->n_pages - 1]].on_disk = file.kinds;
    return true;
}

/* The table's page is the last one whose windowed slot it does not hold. */
static bool restore_windowed(ead_snapshots *s, ead_page_table *table, size_t index) {
    if (ead_cache_widen(s->cache, table, NULL))
        return true;
    const size_t first = ead_first_page(s->outline, EAD_WINDOWED, table->length);
    const ead_snapshot_contents file = load_slot(s, EAD_WINDOWED, index, first);
    s->cache->pages[table->pages[index]].on_disk = file.kinds;
    return file.kinds >> EAD_WINDOWED & 1 && ead_cache_widen(s->cache, table, file.bytes);
}

/* Works back from the table's end, and cuts it at any page that has no windowed slot, until it has a whole
 * window or is no longer than `least`. */
static void restore_window(ead_snapshots *s, ead_page_table *table, size_t least) {
    while (table->length > least) {
        const size_t first_held = table->n_pages - table->n_windowed;
        if (first_held <= ead_first_page(s->outline, EAD_WINDOWED, table->length))
            return;
        if (!restore_windowed(s, table, first_held - 1))
            ead_cache_cut(s->cache, table, first_held - 1);
    }
}

/* Cuts the table at its last page that has a saved state or can be given one, or else to `least`. */
static void restore_state(ead_snapshots *s, ead_page_table *table, size_t least) {
    for (; table->length > least; ead_cache_cut(s->cache, table, table->n_pages - 1)) {
        const uint32_t id = table->pages[table->n_pages - 1];
        uint32_t *on_disk = &s->cache->pages[id].on_disk;
        if (ead_cache_state_after(s->cache, id) != EAD_NO_SLOT)
            return;
        if (*on_disk && !(*on_disk >> EAD_RECURRENT & 1))
            continue;
        const ead_snapshot_contents file =
            load_slot(s, EAD_RECURRENT, table->n_pages - 1, table->n_pages - 1);
        *on_disk = file.kinds;
        if (file.kinds >> EAD_RECURRENT & 1 && ead_cache_insert_state(s->cache, table, file.bytes))
            return;
    }
}

/* A sequence resumes only where it has both its window and its recurrent state. */
static void restore_end(ead_snapshots *s, ead_page_table *table, size_t least) {
    for (size_t tried = SIZE_MAX; table->length < tried;) {
        if (ead_cache_recurs(s->cache))
            restore_state(s, table, least);
        tried = table->length;
        if (s->outline->window)
            restore_window(s, table, least);
    }
}

static bool is_stored(const ead_snapshots *s, const ead_page_table *table, const int32_t *tokens,
                      size_t n_ids) {
    const ead_snapshot snapshot =
        ead_snapshot_of(s->outline, s->fingerprint, &table->partition, tokens, n_ids);
    return ead_snapshot_exists(&s->folder, &snapshot);
}

void ead_snapshots_restore(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t limit) {
    const ead_match match = ead_cache_match(s->cache, &table->partition, tokens, limit);
    size_t end = limit / EAD_PAGE * EAD_PAGE;
    /* Without paged state, the pages before a window need no files, so a missing one ends nothing. */
    while (!has_paged_state(s) && end > match.length && !is_stored(s, table, tokens, end))
        end -= EAD_PAGE;
    if (end <= match.length)
        return;
    ead_snapshot_reader_begin(&s->reader, s->fingerprint, &table->partition, tokens);
    ead_cache_keep(s->cache, table, match.common); /* the pages that are restored will hide this fork */
    ead_cache_share(s->cache, table, tokens, end);
    while (table->length < end && restore_page(s, table, tokens, end))
        ;
    restore_end(s, table, match.length);
    ead_cache_release(s->cache, table);
}

/* ---- Storing ---- */

static void queue_page(ead_snapshots *s, uint32_t id, int64_t used_at) {
    if (!s->used_at[id])
        s->queue[(s->front + s->queued++) % s->cache->pools[EAD_PAGED].count] = id;
    s->used_at[id] = used_at;
}

static void drop_front(ead_snapshots *s) {
    s->used_at[s->queue[s->front]] = 0;
    s->front = (s->front + 1) % s->cache->pools[EAD_PAGED].count;
    s->queued--;
}

void ead_snapshots_queue(ead_snapshots *s, const ead_page_table *table) {
    const int64_t now = ead_snapshot_now();
    for (size_t i = 0; i < table->length / EAD_PAGE; i++)
        queue_page(s, table->pages[i], now);
}

/* A page's snapshot also holds any recurrent state that is saved at its end. */
static uint32_t slot_of(const ead_snapshots *s, uint32_t id, ead_state_kind kind) {
    return kind == EAD_RECURRENT ? ead_cache_state_after(s->cache, id) : s->cache->pages[id].slots[kind];
}

static uint32_t kinds_of(const ead_snapshots *s, uint32_t id) {
    uint32_t kinds = 0;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        kinds |= slot_of(s, id, kind) != EAD_NO_SLOT ? 1u << kind : 0;
    return kinds & ead_stored_kinds(s->outline);
}

/* Copies the page's slots of these kinds, in order. */
static bool gather_slots(const ead_snapshots *s, uint32_t id, uint32_t kinds, uint8_t *bytes) {
    ead_executor *executor = s->cache->executor;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        if (!(kinds >> kind & 1))
            continue;
        if (!executor->read_slot(executor, kind, slot_of(s, id, kind), bytes))
            return false;
        bytes += s->outline->slot[kind].all;
    }
    return true;
}

/* Brings the job's ids up to a page that descends from its last one, or from the root if it has none. Returns
 * their number. */
static size_t gather_ids(const ead_snapshots *s, ead_store_job *job, uint32_t id) {
    const ead_page *pages = s->cache->pages;
    const ead_stored_page *last = job->n_pages ? &job->pages[job->n_pages - 1] : NULL;
    const uint32_t known = last ? last->id : s->cache->root;
    size_t n_ids = last ? last->n_ids : 0;
    for (uint32_t at = id; at != known; at = pages[at].parent)
        n_ids += EAD_PAGE;
    for (size_t end = n_ids; id != known; end -= EAD_PAGE, id = pages[id].parent)
        memcpy(job->ids + end - EAD_PAGE, pages[id].tokens, sizeof pages[id].tokens);
    return n_ids;
}

/* Adds a queued page to the job, with its bytes if its file lacks any. Does nothing if there is nothing to
 * store. The page counts as stored from now on, so that it is not copied again while the writer has it. */
static void add_page(ead_snapshots *s, ead_store_job *job, uint32_t id) {
    ead_page *page = &s->cache->pages[id];
    if (page->n_tokens < EAD_PAGE || page->partition.owner) /* it was evicted meanwhile */
        return;
    const uint32_t kinds = kinds_of(s, id);
    if (kinds & ~page->on_disk) {
        if (!gather_slots(s, id, kinds, job->bytes))
            return;
        job->kinds = kinds;
        page->on_disk = kinds;
    }
    if (!page->on_disk)
        return;
    page->ticket = job->ticket;
    job->partition = page->partition;
    const size_t n_ids = gather_ids(s, job, id);
    job->pages[job->n_pages++] =
        (ead_stored_page){.id = id, .n_ids = n_ids, .used_at = s->used_at[id], .on_disk = page->on_disk};
}

/* Takes queued pages that follow each other in a sequence, through the first that must be written. */
static void fill_job(ead_snapshots *s, ead_store_job *job) {
    s->ticket = s->ticket % UINT32_MAX + 1;
    job->ticket = s->ticket;
    job->n_pages = 0;
    job->kinds = 0;
    memcpy(job->fingerprint, s->fingerprint, sizeof job->fingerprint);
    for (; s->queued && !job->kinds; drop_front(s)) {
        const uint32_t id = s->queue[s->front];
        if (job->n_pages && s->cache->pages[id].parent != job->pages[job->n_pages - 1].id)
            return;
        add_page(s, job, id);
    }
}

/* Learns what the files hold. A page that was only to be marked as used, but has lost its file, is queued
 * again. */
static void take_results(ead_snapshots *s, const ead_store_job *job) {
    if (job->error && !s->failing)
        log_fault(s, job->name, strerror(job->error), "it was not stored");
    if (job->error || job->was_written)
        s->failing = !job->was_written;
    for (size_t i = 0; i < job->n_pages; i++) {
        const ead_stored_page *stored = &job->pages[i];
        ead_page *page = &s->cache->pages[stored->id];
        if (page->ticket != job->ticket) /* it was evicted, or a later job has it */
            continue;
        const bool had_bytes = job->kinds && i + 1 == job->n_pages;
        if (had_bytes || !stored->on_disk)
            page->on_disk = stored->on_disk;
        if (!had_bytes && !stored->on_disk && !s->used_at[stored->id])
            queue_page(s, stored->id, stored->used_at);
    }
}

/* False if no job came back. */
static bool take_back_job(ead_snapshots *s, bool wait) {
    const ead_store_job *job = ead_snapshot_writer_take_back(s->writer, wait);
    if (job)
        take_results(s, job);
    return job != NULL;
}

bool ead_snapshots_store_next(ead_snapshots *s) {
    while (take_back_job(s, false))
        ;
    for (bool copied = false; s->queued;) {
        ead_store_job *job = ead_snapshot_writer_vacancy(s->writer);
        if (!job || copied)
            return job != NULL;
        fill_job(s, job);
        copied = job->kinds != 0;
        if (job->n_pages)
            ead_snapshot_writer_submit(s->writer);
    }
    return false;
}

void ead_snapshots_await(ead_snapshots *s) {
    while (take_back_job(s, true))
        ;
}

void ead_snapshots_flush(ead_snapshots *s) {
    while (ead_snapshots_store_next(s) || take_back_job(s, true))
        ;
}
