/* A file is written under another name and then renamed. It is not synced: after a crash, its checksum
 * fails. Its modification time is its last use. */
#include "cache/snapshot_folder.h"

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

enum { TAG_DIGITS = 16, ABANDONED_MS = 60 * 1000 };

static int64_t milliseconds(struct timespec time) {
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int64_t ead_snapshot_now(void) {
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
static int list_files(const ead_snapshot_folder *f, DIR *dir, listing *l) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry)
            return errno;
        if (!is_ours(entry->d_name))
            continue;
        struct stat info;
        if (fstatat(f->fd, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
            if (errno == ENOENT) /* another process has just removed it */
                continue;
            return errno;
        }
        bool abandoned = !ead_str_ends(ead_str_of(entry->d_name), EAD_SNAPSHOT_SUFFIX) &&
                         milliseconds(info.st_mtim) < ead_snapshot_now() - ABANDONED_MS;
        if (abandoned && unlinkat(f->fd, entry->d_name, 0) == 0)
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
static int shrink(ead_snapshot_folder *f, uint64_t target, int64_t before) {
    DIR *dir = opendir(f->path);
    if (!dir)
        return errno;
    listing l = {0};
    const int code = list_files(f, dir, &l);
    closedir(dir);
    if (!code) {
        f->used = l.bytes;
        if (l.count)
            qsort(l.files, l.count, sizeof *l.files, compare_age);
        for (size_t i = 0; i < l.count && f->used > target && l.files[i].used_at < before; i++)
            if (unlinkat(f->fd, l.files[i].name, 0) == 0)
                f->used -= l.files[i].size;
    }
    free(l.files);
    return code;
}

/* ---- Opening ---- */

ead_status ead_snapshot_folder_open(ead_snapshot_folder *f, const char *path, uint64_t budget,
                                    ead_error *err) {
    *f = (ead_snapshot_folder){.path = strdup(path), .fd = -1, .budget = budget};
    if (!f->path)
        return ead_fail_nomem(err);
    const int unmade = ead_make_folders(f->path);
    f->fd = open(f->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int code = f->fd >= 0 && faccessat(f->fd, ".", W_OK | X_OK, AT_EACCESS) == 0 ? 0 : errno;
    if (code == ENOENT && unmade)
        code = unmade;
    if (!code && !(code = shrink(f, f->budget, INT64_MAX)))
        return EAD_OK;
    const bool disk = code == EIO || code == ENOSPC || code == EDQUOT || code == EMFILE || code == ENFILE;
    return ead_fail(err,
                    code == ENOMEM ? EAD_ERR_NOMEM
                    : disk         ? EAD_ERR_IO
                                   : EAD_ERR_ARG,
                    "cannot keep snapshots in %s: %s", f->path, strerror(code));
}

void ead_snapshot_folder_close(ead_snapshot_folder *f) {
    if (f->fd >= 0)
        close(f->fd);
    free(f->path);
}

/* ---- Reading ---- */

bool ead_snapshot_exists(const ead_snapshot_folder *f, const ead_snapshot *snapshot) {
    struct stat info;
    return fstatat(f->fd, snapshot->name, &info, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

const char *ead_snapshot_load(const ead_snapshot_folder *f, const ead_snapshot *snapshot, ead_state_kind kind,
                              ead_snapshot_contents *out) {
    out->kinds = 0;
    const int fd = openat(f->fd, snapshot->name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT ? NULL : strerror(errno);
    const char *problem = ead_snapshot_read(snapshot, fd, kind, out);
    close(fd);
    if (problem)
        out->kinds = 0;
    return problem;
}

/* ---- Storing ---- */

/* Returns 0 or errno's value. */
static int write_file(const ead_snapshot_folder *f, const ead_snapshot *snapshot, uint32_t kinds,
                      const uint8_t *bytes) {
    char partial[2 * EAD_SNAPSHOT_NAME_SIZE];
    snprintf(partial, sizeof partial, "%s.%016" PRIx64, snapshot->name, ead_entropy());
    const int fd = openat(f->fd, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    const bool written = ead_snapshot_write(snapshot, fd, kinds, bytes);
    int code = written ? 0 : errno;
    if (close(fd) != 0 && !code)
        code = errno;
    if (!code && renameat(f->fd, partial, f->fd, snapshot->name) != 0)
        code = errno;
    if (code)
        unlinkat(f->fd, partial, 0);
    return code;
}

bool ead_snapshot_touch(const ead_snapshot_folder *f, const ead_snapshot *snapshot, int64_t used_at) {
    const struct timespec time = {used_at / 1000, used_at % 1000 * 1000000}, times[2] = {time, time};
    return utimensat(f->fd, snapshot->name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Of the file that a write would replace: 0 if there is none. Returns 0 or errno's value. */
static int measure(const ead_snapshot_folder *f, const char *name, uint64_t *size) {
    struct stat info;
    const int code = fstatat(f->fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 ? 0 : errno;
    *size = code ? 0 : (uint64_t)info.st_size;
    return code == ENOENT ? 0 : code;
}

static bool fits(const ead_snapshot_folder *f, uint64_t size, uint64_t replaced) {
    return f->used - ead_min(f->used, replaced) + size <= f->budget;
}

int ead_snapshot_store(ead_snapshot_folder *f, const ead_snapshot *snapshot, uint32_t kinds,
                       const uint8_t *bytes, int64_t used_at) {
    const uint64_t size = ead_snapshot_size(snapshot->outline, snapshot->n_ids, kinds);
    if (size > f->budget)
        return EAD_SNAPSHOT_NO_ROOM;
    uint64_t replaced; /* that file may be good, so it stays until the new one takes its name */
    int code = measure(f, snapshot->name, &replaced);
    if (!code && !fits(f, size, replaced)) {
        /* With a tenth to spare, so that the folder is not listed every time. */
        code = shrink(f, (f->budget - size) / 10 * 9, used_at);
        code = code ? code : measure(f, snapshot->name, &replaced);
    }
    if (code)
        return code;
    if (!fits(f, size, replaced))
        return EAD_SNAPSHOT_NO_ROOM;
    code = write_file(f, snapshot, kinds, bytes);
    if (!code)
        f->used += size - ead_min(f->used, replaced);
    return code;
}
