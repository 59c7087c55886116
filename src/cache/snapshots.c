/* One file for each page (snapshot_file.h), with the slots that the page has when its turn comes.
 *
 * A file is written under another name and then renamed. It is not synced: after a crash, its checksum
 * fails. Its modification time is its last use, less a millisecond for each page before it, so that
 * removing the oldest files takes a sequence from its end. */
#include "cache/snapshots.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/system.h"
#include "cache/snapshot_file.h"

enum { TAG_DIGITS = 16, ABANDONED_MS = 60 * 1000 };

struct ead_snapshots {
    ead_cache *cache;
    const ead_outline *outline;
    char fingerprint[EAD_SNAPSHOT_DIGITS];
    char *path;
    int folder;
    uint64_t budget, used;
    ead_log_fn *log;
    void *log_user;
    bool failing; /* the last write failed, and was logged */

    ead_snapshot_contents page; /* the one being stored or checked */
    int32_t *ids;               /* of the one being stored */
    uint32_t *queue;            /* a ring of pages */
    int64_t *used_at;           /* for each page: when it was queued, in milliseconds; 0 if it is not */
    size_t front, queued;
};

static void log_fault(const ead_snapshots *s, const char *name, const char *problem, const char *outcome) {
    ead_error line;
    ead_error_set(&line, "%s; %s", problem, outcome);
    ead_error_prefix(&line, "snapshot %s/%s", s->path, name);
    if (s->log)
        s->log(s->log_user, line.message);
}

static int64_t milliseconds(struct timespec time) {
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return milliseconds(now);
}

/* ---- The budget ---- */

typedef struct {
    char name[EAD_SNAPSHOT_NAME_SIZE];
    int64_t used_at;
    uint64_t size;
} stored_file;

static int compare_age(const void *a, const void *b) {
    int64_t first = ((const stored_file *)a)->used_at, second = ((const stored_file *)b)->used_at;
    return (first > second) - (first < second);
}

/* A snapshot, or one that is being written. Other files in the folder are never touched. */
static bool is_ours(const char *name) {
    static const char hex[] = "0123456789abcdef";
    if (strspn(name, hex) != EAD_SNAPSHOT_DIGITS ||
        !ead_str_starts(ead_str_of(name + EAD_SNAPSHOT_DIGITS), EAD_SNAPSHOT_SUFFIX))
        return false;
    const char *rest = name + EAD_SNAPSHOT_DIGITS + strlen(EAD_SNAPSHOT_SUFFIX);
    return !rest[0] || (rest[0] == '.' && strspn(rest + 1, hex) == TAG_DIGITS && !rest[1 + TAG_DIGITS]);
}

typedef struct {
    stored_file *files;
    size_t count, capacity;
    uint64_t bytes;
} listing;

/* Removes what killed writers left, and lists the rest. Returns 0 or errno's value. */
static int list_files(const ead_snapshots *s, DIR *dir, listing *l) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry)
            return errno;
        if (!is_ours(entry->d_name))
            continue;
        struct stat info;
        if (fstatat(s->folder, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
            if (errno == ENOENT) /* another process has just removed it */
                continue;
            return errno;
        }
        bool abandoned = !ead_str_ends(ead_str_of(entry->d_name), EAD_SNAPSHOT_SUFFIX) &&
                         milliseconds(info.st_mtim) < now_ms() - ABANDONED_MS;
        if (abandoned && unlinkat(s->folder, entry->d_name, 0) == 0)
            continue;
        if (!EAD_RESERVE(l->files, l->capacity, l->count + 1))
            return ENOMEM;
        l->files[l->count] = (stored_file){"", milliseconds(info.st_mtim), (uint64_t)info.st_size};
        memcpy(l->files[l->count++].name, entry->d_name, strlen(entry->d_name));
        l->bytes += (uint64_t)info.st_size;
    }
}

/* Measures the folder afresh, since other processes may share it. Removes files last used before `before`,
 * oldest first, down to `target` bytes. Returns 0, or errno's value if the folder could not be measured. */
static int shrink(ead_snapshots *s, uint64_t target, int64_t before) {
    DIR *dir = opendir(s->path);
    if (!dir)
        return errno;
    listing l = {0};
    const int code = list_files(s, dir, &l);
    closedir(dir);
    if (!code) {
        s->used = l.bytes;
        if (l.count)
            qsort(l.files, l.count, sizeof *l.files, compare_age);
        for (size_t i = 0; i < l.count && s->used > target && l.files[i].used_at < before; i++)
            if (unlinkat(s->folder, l.files[i].name, 0) == 0)
                s->used -= l.files[i].size;
    }
    free(l.files);
    return code;
}

/* ---- Opening ---- */

static ead_status open_folder(ead_snapshots *s, ead_error *err) {
    const uint64_t least = ead_snapshot_size(s->outline, EAD_PAGE, ead_stored_kinds(s->outline));
    if (s->budget < least)
        return ead_fail(err, EAD_ERR_ARG,
                        "one snapshot of this model takes %.1f MiB; give their folder a larger budget",
                        0x1p-20 * (double)least);
    const int unmade = ead_make_folders(s->path);
    s->folder = open(s->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int code = s->folder >= 0 && faccessat(s->folder, ".", W_OK | X_OK, AT_EACCESS) == 0 ? 0 : errno;
    if (code == ENOENT && unmade)
        code = unmade;
    if (!code && !(code = shrink(s, s->budget, INT64_MAX)))
        return EAD_OK;
    const bool disk = code == EIO || code == ENOSPC || code == EDQUOT || code == EMFILE || code == ENFILE;
    return ead_fail(err,
                    code == ENOMEM ? EAD_ERR_NOMEM
                    : disk         ? EAD_ERR_IO
                                   : EAD_ERR_ARG,
                    "cannot keep snapshots in %s: %s", s->path, strerror(code));
}

ead_status ead_snapshots_open(const ead_engine_options *options, ead_cache *cache, ead_snapshots **out,
                              ead_error *err) {
    *out = NULL;
    if (!options->cache_dir[0])
        return ead_fail(err, EAD_ERR_ARG, "the name of the snapshots' folder is empty");
    ead_snapshots *s = malloc(sizeof *s);
    if (!s)
        return ead_fail_nomem(err);
    const size_t n_pages = cache->pools[EAD_PAGED].count;
    *s = (ead_snapshots){
        .cache = cache,
        .outline = cache->executor->outline,
        .path = strdup(options->cache_dir),
        .folder = -1,
        .budget = options->cache_dir_bytes,
        .log = options->log,
        .log_user = options->log_user,
        .page.bytes =
            malloc(ead_page_bytes(cache->executor->outline) + ead_state_bytes(cache->executor->outline)),
        .page.ids = malloc(n_pages * EAD_PAGE * sizeof *s->page.ids),
        .ids = malloc(n_pages * EAD_PAGE * sizeof *s->ids),
        .queue = malloc(n_pages * sizeof *s->queue),
        .used_at = calloc(n_pages, sizeof *s->used_at),
    };
    const bool allocated = s->path && s->page.bytes && s->page.ids && s->ids && s->queue && s->used_at;
    ead_status status = allocated ? open_folder(s, err) : ead_fail_nomem(err);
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
    if (s->folder >= 0)
        close(s->folder);
    free(s->path);
    free(s->page.bytes);
    free(s->page.ids);
    free(s->ids);
    free(s->queue);
    free(s->used_at);
    free(s);
}

void ead_snapshots_set_model(ead_snapshots *s, const char *fingerprint) {
    memcpy(s->fingerprint, fingerprint, sizeof s->fingerprint);
}

/* ---- Restoring ---- */

/* Reads a slot into s->page. Returns the kinds that the file holds: none if it is absent or at fault. */
static uint32_t read_slot(ead_snapshots *s, const ead_snapshot *snapshot, ead_state_kind kind,
                          const char **problem) {
    const int fd = openat(s->folder, snapshot->name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0) {
        *problem = errno == ENOENT ? NULL : strerror(errno);
        return 0;
    }
    *problem = ead_snapshot_read(snapshot, fd, kind, &s->page);
    close(fd);
    return *problem ? 0 : s->page.kinds;
}

/* The same for the page of a sequence that ends at `n_ids`, and logs any fault. */
static uint32_t load_slot(ead_snapshots *s, const ead_page_table *table, const int32_t *tokens, size_t n_ids,
                          ead_state_kind kind) {
    const ead_snapshot snapshot =
        ead_snapshot_of(s->outline, s->fingerprint, &table->partition, tokens, n_ids);
    const char *problem;
    const uint32_t kinds = read_slot(s, &snapshot, kind, &problem);
    if (problem)
        log_fault(s, snapshot.name, problem, "computing it afresh");
    return kinds;
}

static bool has_paged_state(const ead_snapshots *s) {
    return s->outline->slot[EAD_PAGED].all > 0;
}

static bool restore_page(ead_snapshots *s, ead_page_table *table, const int32_t *tokens) {
    uint32_t kinds = 0;
    if (has_paged_state(s)) {
        kinds = load_slot(s, table, tokens, table->length + EAD_PAGE, EAD_PAGED);
        if (!(kinds >> EAD_PAGED & 1))
            return false;
    }
    if (!ead_cache_insert(s->cache, table, tokens, s->page.bytes))
        return false;
    s->cache->pages[table->pages[table->n_pages - 1]].on_disk = kinds;
    return true;
}

/* The table's page is the last one whose windowed slot it does not hold. */
static bool restore_windowed(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t index) {
    if (ead_cache_widen(s->cache, table, NULL))
        return true;
    const uint32_t kinds = load_slot(s, table, tokens, (index + 1) * EAD_PAGE, EAD_WINDOWED);
    s->cache->pages[table->pages[index]].on_disk = kinds;
    return kinds >> EAD_WINDOWED & 1 && ead_cache_widen(s->cache, table, s->page.bytes);
}

/* Works back from the table's end, and cuts it at any page that has no windowed slot, until it has a whole
 * window or is no longer than `least`. */
static void restore_window(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t least) {
    while (table->length > least) {
        const size_t first_held = table->n_pages - table->n_windowed;
        if (first_held <= ead_first_page(s->outline, EAD_WINDOWED, table->length))
            return;
        if (!restore_windowed(s, table, tokens, first_held - 1))
            ead_cache_cut(s->cache, table, first_held - 1);
    }
}

/* Cuts the table at its last page that has a saved state or can be given one, or else to `least`. */
static void restore_state(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t least) {
    for (; table->length > least; ead_cache_cut(s->cache, table, table->n_pages - 1)) {
        const uint32_t id = table->pages[table->n_pages - 1];
        uint32_t *on_disk = &s->cache->pages[id].on_disk;
        if (ead_cache_state_after(s->cache, id) != EAD_NO_SLOT)
            return;
        if (!*on_disk || *on_disk >> EAD_RECURRENT & 1)
            *on_disk = load_slot(s, table, tokens, table->length, EAD_RECURRENT);
        if (*on_disk >> EAD_RECURRENT & 1 && ead_cache_insert_state(s->cache, table, s->page.bytes))
            return;
    }
}

/* A sequence resumes only where it has both its window and its recurrent state. */
static void restore_end(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t least) {
    for (size_t tried = SIZE_MAX; table->length < tried;) {
        if (ead_cache_recurs(s->cache))
            restore_state(s, table, tokens, least);
        tried = table->length;
        if (s->outline->window)
            restore_window(s, table, tokens, least);
    }
}

static bool is_stored(const ead_snapshots *s, const ead_page_table *table, const int32_t *tokens,
                      size_t n_ids) {
    const ead_snapshot snapshot =
        ead_snapshot_of(s->outline, s->fingerprint, &table->partition, tokens, n_ids);
    struct stat info;
    return fstatat(s->folder, snapshot.name, &info, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

void ead_snapshots_restore(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t limit) {
    const ead_match match = ead_cache_match(s->cache, &table->partition, tokens, limit);
    size_t end = limit / EAD_PAGE * EAD_PAGE;
    /* Without paged state, the pages before a window need no files, so a missing one ends nothing. */
    while (!has_paged_state(s) && end > match.length && !is_stored(s, table, tokens, end))
        end -= EAD_PAGE;
    if (end <= match.length)
        return;
    ead_cache_keep(s->cache, table, match.common); /* the pages that are restored will hide this fork */
    ead_cache_share(s->cache, table, tokens, end);
    while (table->length < end && restore_page(s, table, tokens))
        ;
    restore_end(s, table, tokens, match.length);
    ead_cache_release(s->cache, table);
}

/* ---- Storing ---- */

void ead_snapshots_queue(ead_snapshots *s, const ead_page_table *table) {
    const int64_t now = now_ms();
    for (size_t i = 0; i < table->length / EAD_PAGE; i++) {
        if (!s->used_at[table->pages[i]])
            s->queue[(s->front + s->queued++) % s->cache->pools[EAD_PAGED].count] = table->pages[i];
        s->used_at[table->pages[i]] = now;
    }
}

/* Returns 0 or errno's value. */
static int write_file(ead_snapshots *s, const ead_snapshot *snapshot, uint32_t kinds) {
    char partial[2 * EAD_SNAPSHOT_NAME_SIZE];
    snprintf(partial, sizeof partial, "%s.%016" PRIx64, snapshot->name, ead_entropy());
    const int fd = openat(s->folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    const bool written = ead_snapshot_write(snapshot, fd, kinds, s->page.bytes);
    int code = written ? 0 : errno;
    if (close(fd) != 0 && !code)
        code = errno;
    if (!code && renameat(s->folder, partial, s->folder, snapshot->name) != 0)
        code = errno;
    if (code)
        unlinkat(s->folder, partial, 0);
    return code;
}

static bool set_used_at(const ead_snapshots *s, const char *name, int64_t ms) {
    const struct timespec time = {ms / 1000, ms % 1000 * 1000000}, times[2] = {time, time};
    return utimensat(s->folder, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Gathers the ids through a page into s->ids, and returns how many. */
static size_t gather_ids(ead_snapshots *s, uint32_t id) {
    const ead_page *pages = s->cache->pages;
    size_t n_ids = 0;
    for (uint32_t at = id; at != s->cache->root; at = pages[at].parent)
        n_ids += EAD_PAGE;
    for (size_t end = n_ids; end > 0; end -= EAD_PAGE, id = pages[id].parent)
        memcpy(s->ids + end - EAD_PAGE, pages[id].tokens, sizeof pages[id].tokens);
    return n_ids;
}

/* Of the file that a write would replace: 0 if there is none. Returns 0 or errno's value. */
static int measure(const ead_snapshots *s, const char *name, uint64_t *size) {
    struct stat info;
    const int code = fstatat(s->folder, name, &info, AT_SYMLINK_NOFOLLOW) == 0 ? 0 : errno;
    *size = code ? 0 : (uint64_t)info.st_size;
    return code == ENOENT ? 0 : code;
}

static bool fits(const ead_snapshots *s, uint64_t size, uint64_t replaced) {
    return s->used - ead_min(s->used, replaced) + size <= s->budget;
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

/* Puts the page's slots of these kinds into s->page, in order. */
static bool gather_slots(ead_snapshots *s, uint32_t id, uint32_t kinds) {
    ead_executor *executor = s->cache->executor;
    uint8_t *bytes = s->page.bytes;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++) {
        if (!(kinds >> kind & 1))
            continue;
        if (!executor->read_slot(executor, kind, slot_of(s, id, kind), bytes))
            return false;
        bytes += s->outline->slot[kind].all;
    }
    return true;
}

/* Returns false if that took no writing. */
static bool store_page(ead_snapshots *s, uint32_t id, int64_t used_at) {
    ead_page *page = &s->cache->pages[id];
    if (page->n_tokens < EAD_PAGE || page->partition.owner) /* it was evicted meanwhile */
        return false;
    const uint32_t kinds = kinds_of(s, id);
    if (!kinds && !page->on_disk)
        return false;
    const size_t n_ids = gather_ids(s, id);
    const ead_snapshot snapshot =
        ead_snapshot_of(s->outline, s->fingerprint, &page->partition, s->ids, n_ids);
    const char *name = snapshot.name, *problem;
    if (!page->on_disk &&
        kinds != ead_stored_kinds(s->outline)) /* a file that holds more must not be replaced */
        page->on_disk = read_slot(s, &snapshot, EAD_PAGED, &problem);
    used_at -= (int64_t)(n_ids / EAD_PAGE);
    if ((page->on_disk & kinds) == kinds && set_used_at(s, name, used_at))
        return false;
    const uint64_t size = ead_snapshot_size(s->outline, n_ids, kinds);
    if (!kinds || size > s->budget || !gather_slots(s, id, kinds))
        return false;
    uint64_t replaced; /* that file may be good, so it stays until the new one takes its name */
    int code = measure(s, name, &replaced);
    if (!code && !fits(s, size, replaced)) {
        /* With a tenth to spare, so that the folder is not listed every time. */
        code = shrink(s, (s->budget - size) / 10 * 9, used_at);
        code = code ? code : measure(s, name, &replaced);
    }
    if (!code && !fits(s, size, replaced))
        return false;

    code = code ? code : write_file(s, &snapshot, kinds);
    if (code && !s->failing)
        log_fault(s, name, strerror(code), "it was not stored");
    s->failing = code != 0;
    if (!code) {
        s->used += size - ead_min(s->used, replaced);
        page->on_disk = set_used_at(s, name, used_at) ? kinds : 0;
    }
    return true;
}

bool ead_snapshots_store_next(ead_snapshots *s) {
    for (bool wrote = false; s->queued && !wrote; s->queued--) {
        const uint32_t id = s->queue[s->front];
        s->front = (s->front + 1) % s->cache->pools[EAD_PAGED].count;
        wrote = store_page(s, id, s->used_at[id]);
        s->used_at[id] = 0;
    }
    return s->queued > 0;
}
