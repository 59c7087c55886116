/* One file for each page, named by a hash of the model and of all ids through that page:
 *
 *     header   see below, little-endian
 *     ids      i32 [n_ids]; compared on reading, so that a collision of names is harmless
 *     page     for each layer and key head: F16 keys [head_dim][64], then F16 values [64][head_dim]
 *
 * Under a salt, a hash of the salt and the model's fingerprint takes the fingerprint's place.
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
#include "base/hash.h"
#include "base/system.h"

enum { FORMAT = 1, HASH_DIGITS = 32, TAG_DIGITS = 16, NAME_SIZE = 64, ABANDONED_MS = 60 * 1000 };
#define SUFFIX ".snapshot"

typedef struct {
    char magic[8];
    uint32_t format, numerics;
    char fingerprint[32];
    uint64_t n_ids, page_bytes;
    uint64_t checksum; /* XXH3-64 of the page, seeded with XXH3-64 of the ids */
} header;

_Static_assert(sizeof(header) == 72, "the header has no padding");

struct ead_snapshots {
    ead_cache *cache;
    header model; /* what the headers of unsalted pages share */
    char *path;
    int folder;
    uint64_t budget, used;
    ead_log_fn *log;
    void *log_user;
    bool failing; /* the last write failed, and was logged */

    void *page;       /* the bytes of the page being stored or checked */
    int32_t *ids;     /* and its ids */
    uint32_t *queue;  /* a ring of pages */
    int64_t *used_at; /* for each page: when it was queued, in milliseconds; 0 if it is not */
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

/* The header that all pages of this salt share. */
static header salted_header(const ead_snapshots *s, const ead_salt *salt) {
    header h = s->model;
    if (ead_salt_equal(salt, &(ead_salt){0}))
        return h;
    char both[sizeof h.fingerprint + sizeof *salt], digits[HASH_DIGITS + 1];
    memcpy(both, h.fingerprint, sizeof h.fingerprint);
    memcpy(both + sizeof h.fingerprint, salt, sizeof *salt);
    const XXH128_hash_t hash = XXH3_128bits(both, sizeof both);
    snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    memcpy(h.fingerprint, digits, sizeof h.fingerprint);
    return h;
}

static void name_of(const header *shared, const int32_t *ids, size_t n_ids, char name[NAME_SIZE]) {
    const uint64_t seed = XXH3_64bits(shared->fingerprint, sizeof shared->fingerprint);
    const XXH128_hash_t hash = XXH3_128bits_withSeed(ids, n_ids * sizeof *ids, seed);
    snprintf(name, NAME_SIZE, "%016" PRIx64 "%016" PRIx64 SUFFIX, hash.high64, hash.low64);
}

static header header_of(const header *shared, const int32_t *ids, size_t n_ids, const void *page) {
    header h = *shared;
    h.n_ids = n_ids;
    h.checksum = XXH3_64bits_withSeed(page, h.page_bytes, XXH3_64bits(ids, n_ids * sizeof *ids));
    return h;
}

static uint64_t file_size(const ead_snapshots *s, size_t n_ids) {
    return sizeof(header) + n_ids * sizeof(int32_t) + s->model.page_bytes;
}

/* ---- The budget ---- */

typedef struct {
    char name[NAME_SIZE];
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
    if (strspn(name, hex) != HASH_DIGITS || !ead_str_starts(ead_str_of(name + HASH_DIGITS), SUFFIX))
        return false;
    const char *rest = name + HASH_DIGITS + strlen(SUFFIX);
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
        bool abandoned = !ead_str_ends(ead_str_of(entry->d_name), SUFFIX) &&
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

/* Returns 0 or the first failure, which matters only if the folder then is not there. */
static int make_folders(char *path) {
    int code = 0;
    for (char *slash = path; slash;) {
        if ((slash = strchr(slash + 1, '/')))
            *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST && !code)
            code = errno;
        if (slash)
            *slash = '/';
    }
    return code;
}

static ead_status open_folder(ead_snapshots *s, ead_error *err) {
    if (s->budget < file_size(s, EAD_PAGE))
        return ead_fail(err, EAD_ERR_ARG,
                        "one snapshot of this model takes %.1f MiB; give their folder a larger budget",
                        0x1p-20 * (double)file_size(s, EAD_PAGE));
    const int unmade = make_folders(s->path);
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
    const size_t n_pages = cache->executor->n_pages;
    *s = (ead_snapshots){
        .cache = cache,
        .model = {"EADSNAP", FORMAT, EAD_NUMERICS, .page_bytes = cache->executor->page_bytes},
        .path = strdup(options->cache_dir),
        .folder = -1,
        .budget = options->cache_dir_bytes,
        .log = options->log,
        .log_user = options->log_user,
        .page = malloc(cache->executor->page_bytes),
        .ids = malloc(n_pages * EAD_PAGE * sizeof *s->ids),
        .queue = malloc(n_pages * sizeof *s->queue),
        .used_at = calloc(n_pages, sizeof *s->used_at),
    };
    ead_status status =
        s->path && s->page && s->ids && s->queue && s->used_at ? open_folder(s, err) : ead_fail_nomem(err);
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
    free(s->page);
    free(s->ids);
    free(s->queue);
    free(s->used_at);
    free(s);
}

void ead_snapshots_set_model(ead_snapshots *s, const char *fingerprint) {
    memcpy(s->model.fingerprint, fingerprint, sizeof s->model.fingerprint);
}

/* ---- Restoring ---- */

/* Returns why the bytes could not be read, or NULL. */
static const char *read_part(const ead_file *file, uint64_t offset, void *out, size_t size) {
    const ead_status status = ead_file_read(file, offset, out, size, NULL);
    return status == EAD_OK ? NULL : status == EAD_ERR_FORMAT ? "is damaged" : strerror(errno);
}

/* Returns what is wrong with the file, or NULL once `page` holds it. */
static const char *read_page(ead_snapshots *s, const header *shared, const ead_file *file, const int32_t *ids,
                             size_t n_ids, void *page) {
    struct stat info;
    header found;
    if (fstat(file->fd, &info) != 0)
        return strerror(errno);
    if (info.st_uid != geteuid())
        return "belongs to another user";
    const char *problem = read_part(file, 0, &found, sizeof found);
    if (problem)
        return problem;
    if (memcmp(found.magic, s->model.magic, sizeof found.magic) != 0)
        return "is damaged";
    if (found.format != FORMAT || found.numerics != EAD_NUMERICS)
        return "has another format or numerics version";
    if (memcmp(found.fingerprint, shared->fingerprint, sizeof found.fingerprint) != 0)
        return "is of another model";
    const size_t id_bytes = n_ids * sizeof *ids;
    if ((uint64_t)info.st_size != file_size(s, n_ids))
        return "is damaged";
    if ((problem = read_part(file, sizeof found, s->ids, id_bytes)) ||
        (problem = read_part(file, sizeof found + id_bytes, page, s->model.page_bytes)))
        return problem;
    if (memcmp(s->ids, ids, id_bytes) != 0)
        return "is damaged";
    const header expected = header_of(shared, ids, n_ids, page);
    return memcmp(&found, &expected, sizeof found) == 0 ? NULL : "is damaged";
}

static bool restore_page(ead_snapshots *s, ead_page_table *table, const int32_t *tokens) {
    const size_t n_ids = table->length + EAD_PAGE, index = table->n_pages;
    char name[NAME_SIZE];
    const header shared = salted_header(s, &table->partition.salt);
    name_of(&shared, tokens, n_ids, name);
    const ead_file file = {.path = name,
                           .fd = openat(s->folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)};
    if (file.fd < 0 && errno == ENOENT)
        return false;
    const char *problem = file.fd < 0 ? strerror(errno) : NULL;
    const bool room = ead_cache_grow(s->cache, table, n_ids);
    if (room && !problem)
        problem = read_page(s, &shared, &file, tokens, n_ids, s->page);
    if (file.fd >= 0)
        close(file.fd);
    if (problem)
        log_fault(s, name, problem, "computing it afresh");
    if (problem || !room)
        return false;
    s->cache->executor->write_page(s->cache->executor, table->pages[index], s->page);
    ead_cache_commit(s->cache, table, tokens, n_ids);
    s->cache->pages[table->pages[index]].on_disk = true;
    return true;
}

void ead_snapshots_restore(ead_snapshots *s, ead_page_table *table, const int32_t *tokens, size_t limit) {
    while (table->length + EAD_PAGE <= limit && restore_page(s, table, tokens))
        ;
    ead_cache_trim(s->cache, table);
}

/* ---- Storing ---- */

void ead_snapshots_queue(ead_snapshots *s, const ead_page_table *table) {
    const int64_t now = now_ms();
    for (size_t i = 0; i < table->length / EAD_PAGE; i++) {
        if (!s->used_at[table->pages[i]])
            s->queue[(s->front + s->queued++) % s->cache->executor->n_pages] = table->pages[i];
        s->used_at[table->pages[i]] = now;
    }
}

/* Returns 0 or errno's value. */
static int write_page(ead_snapshots *s, const header *shared, const char *name, size_t n_ids,
                      const void *page) {
    char partial[2 * NAME_SIZE];
    snprintf(partial, sizeof partial, "%s.%016" PRIx64, name, ead_entropy());
    const int fd = openat(s->folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    const header h = header_of(shared, s->ids, n_ids, page);
    const bool written = ead_write_all(fd, &h, sizeof h) &&
                         ead_write_all(fd, s->ids, n_ids * sizeof *s->ids) &&
                         ead_write_all(fd, page, h.page_bytes);
    int code = written ? 0 : errno;
    if (close(fd) != 0 && !code)
        code = errno;
    if (!code && renameat(s->folder, partial, s->folder, name) != 0)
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

/* Returns false if that took no writing. */
static bool store_page(ead_snapshots *s, uint32_t id, int64_t used_at) {
    ead_page *page = &s->cache->pages[id];
    if (page->n_tokens < EAD_PAGE || page->partition.owner) /* it was evicted meanwhile */
        return false;
    const size_t n_ids = gather_ids(s, id);
    const uint64_t size = file_size(s, n_ids);
    char name[NAME_SIZE];
    const header shared = salted_header(s, &page->partition.salt);
    name_of(&shared, s->ids, n_ids, name);
    used_at -= (int64_t)(n_ids / EAD_PAGE);
    if ((page->on_disk && set_used_at(s, name, used_at)) || size > s->budget ||
        !s->cache->executor->read_page(s->cache->executor, id, s->page))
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

    code = code ? code : write_page(s, &shared, name, n_ids, s->page);
    if (code && !s->failing)
        log_fault(s, name, strerror(code), "it was not stored");
    s->failing = code != 0;
    if (!code) {
        s->used += size - ead_min(s->used, replaced);
        page->on_disk = set_used_at(s, name, used_at);
    }
    return true;
}

bool ead_snapshots_store_next(ead_snapshots *s) {
    for (bool wrote = false; s->queued && !wrote; s->queued--) {
        const uint32_t id = s->queue[s->front];
        s->front = (s->front + 1) % s->cache->executor->n_pages;
        wrote = store_page(s, id, s->used_at[id]);
        s->used_at[id] = 0;
    }
    return s->queued > 0;
}
