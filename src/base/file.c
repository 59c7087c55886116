#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

ead_status ead_fail_errno(ead_error *err, int code, const char *path) {
    if (code == ENOSPC || code == EDQUOT)
        ead_error_set(err, "the disk is full; free some space and try again");
    else
        ead_error_set(err, "%s", strerror(code));
    ead_error_prefix(err, "%s", path);
    errno = code;
    if (code == ENOENT || code == ENOTDIR)
        return EAD_ERR_NOT_FOUND;
    return code == ENOMEM ? EAD_ERR_NOMEM : EAD_ERR_IO;
}

static ead_status refuse(const ead_file *file, const char *why, ead_error *err) {
    ead_error_set(err, "%s", why);
    ead_error_prefix(err, "%s", file->path);
    return EAD_ERR_FORMAT;
}

ead_status ead_file_load(ead_file *file, size_t size, ead_error *err) {
    size = ead_min(size, file->size);
    if (size <= file->loaded)
        return EAD_OK;
    uint8_t *bytes = realloc((void *)file->bytes, size);
    if (!bytes)
        return ead_fail_errno(err, ENOMEM, file->path);
    file->bytes = bytes;
    EAD_TRY(ead_file_read(file, file->loaded, bytes + file->loaded, size - file->loaded, err));
    file->loaded = size;
    return EAD_OK;
}

static ead_status load_start(ead_file *file, size_t size, ead_error *err) {
    struct stat *info = &file->opened;
    if (fstat(file->fd, info) != 0)
        return ead_fail_errno(err, errno, file->path);
    if (!S_ISREG(info->st_mode))
        return refuse(file, S_ISDIR(info->st_mode) ? "is a folder, not a file" : "is not a regular file",
                      err);
    if (info->st_size == 0)
        return refuse(file, "is empty; download it again", err);
    file->size = (size_t)info->st_size;
    EAD_TRY(ead_file_load(file, size, err));

    ead_str text = {(const char *)file->bytes, file->loaded};
    if (ead_str_starts(text, "version https://git-lfs"))
        return refuse(file, "is a Git LFS pointer, not the file itself; run 'git lfs pull'", err);
    if (text.size > 14 && strncasecmp(text.data, "<!doctype html", 14) == 0)
        return refuse(file, "is a web page; download the file from its 'resolve' link, not 'blob'", err);
    return EAD_OK;
}

static ead_status open_file(const char *path, size_t size, ead_file *file, ead_error *err) {
    *file = (ead_file){.path = strdup(path)};
    if (!file->path)
        return ead_fail_nomem(err);
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang the open */
    ead_status status = file->fd < 0 ? ead_fail_errno(err, errno, path) : load_start(file, size, err);
    if (status != EAD_OK)
        ead_file_close(file);
    return status;
}

ead_status ead_file_open(const char *path, ead_file *file, ead_error *err) {
    return open_file(path, SIZE_MAX, file, err);
}

ead_status ead_file_open_start(const char *path, ead_file *file, ead_error *err) {
    return open_file(path, 4096, file, err);
}

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A writer may put the time of modification back, as `cp -p` does, but not the time of change. That one also
 * moves when the file gains or loses a name, which leaves its bytes alone. */
static bool was_written(const struct stat *then, const struct stat *now) {
    return now->st_size != then->st_size || !same_time(now->st_mtim, then->st_mtim) ||
           (now->st_nlink == then->st_nlink && !same_time(now->st_ctim, then->st_ctim));
}

ead_status ead_file_check_unchanged(const ead_file *file, bool in_place, ead_error *err) {
    struct stat now, at_path;
    if (fstat(file->fd, &now) != 0)
        return ead_fail_errno(err, errno, file->path);
    const bool replaced = in_place && stat(file->path, &at_path) == 0 && at_path.st_ino != now.st_ino;
    if (replaced || was_written(&file->opened, &now))
        return refuse(file, "changed while it was being read; try again once it is written", err);
    return EAD_OK;
}

ead_status ead_file_copy(const ead_file *file, ead_file *copy, ead_error *err) {
    *copy = (ead_file){.path = strdup(file->path), .size = file->size, .opened = file->opened};
    if (!copy->path)
        return ead_fail_errno(err, ENOMEM, file->path);
    copy->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    return copy->fd < 0 ? ead_fail_errno(err, errno, file->path) : EAD_OK;
}

void ead_file_close(ead_file *file) {
    free((void *)file->bytes);
    if (file->path && file->fd >= 0)
        close(file->fd);
    free(file->path);
    *file = (ead_file){0};
}

ead_status ead_file_read(const ead_file *file, uint64_t offset, void *out, size_t size, ead_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR)
            return ead_fail_errno(err, errno, file->path);
        if (got == 0)
            return refuse(file, "became shorter while it was being read", err);
        done += got > 0 ? (size_t)got : 0;
    }
    return EAD_OK;
}

void ead_file_read_ahead(const ead_file *file, uint64_t offset, size_t size) {
    posix_fadvise(file->fd, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
}

int ead_make_folders(char *path) {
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

bool ead_write_all(int fd, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(fd, (const char *)bytes + done, size - done);
        if (wrote < 0 && errno != EINTR)
            return false;
        done += wrote > 0 ? (size_t)wrote : 0;
    }
    return true;
}

ead_status ead_path_join(char out[EAD_PATH_MAX], const char *folder, const char *name, ead_error *err) {
    const char *slash = ead_str_ends(ead_str_of(folder), "/") ? "" : "/";
    if (snprintf(out, EAD_PATH_MAX, "%s%s%s", folder, slash, name) >= EAD_PATH_MAX)
        return ead_fail(err, EAD_ERR_ARG, "the path of '%.96s' is too long", name);
    return EAD_OK;
}

static ead_status absent_or_failed(const char *path, ead_error *err) {
    const bool absent = errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENAMETOOLONG;
    return absent ? EAD_OK : ead_fail_errno(err, errno, path);
}

ead_status ead_path_find(const char *path, ead_path_kind *kind, ead_error *err) {
    struct stat info;
    *kind = EAD_PATH_ABSENT;
    if (lstat(path, &info) != 0)
        return absent_or_failed(path, err);
    *kind = EAD_PATH_OTHER;
    if (S_ISLNK(info.st_mode) && stat(path, &info) != 0)
        return absent_or_failed(path, err);
    *kind = S_ISDIR(info.st_mode) ? EAD_PATH_FOLDER : EAD_PATH_OTHER;
    return EAD_OK;
}

ead_status ead_path_size(const char *path, int64_t *size, ead_error *err) {
    struct stat info;
    *size = -1;
    if (stat(path, &info) != 0)
        return absent_or_failed(path, err);
    *size = S_ISREG(info.st_mode) ? (int64_t)info.st_size : -1;
    return EAD_OK;
}
