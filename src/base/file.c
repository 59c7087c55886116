#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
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

static ead_status map(ead_file *file, ead_error *err) {
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return ead_fail_errno(err, errno, file->path);
    if (!S_ISREG(info.st_mode))
        return refuse(file, S_ISDIR(info.st_mode) ? "is a folder, not a file" : "is not a regular file", err);
    if (info.st_size == 0)
        return refuse(file, "is empty; download it again", err);
    void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file->fd, 0);
    if (bytes == MAP_FAILED)
        return ead_fail_errno(err, errno, file->path);
    file->bytes = bytes;
    file->size = (size_t)info.st_size;

    ead_str text = {bytes, file->size};
    if (ead_str_starts(text, "version https://git-lfs"))
        return refuse(file, "is a Git LFS pointer, not the file itself; run 'git lfs pull'", err);
    if (text.size > 14 && strncasecmp(text.data, "<!doctype html", 14) == 0)
        return refuse(file, "is a web page; download the file from its 'resolve' link, not 'blob'", err);
    return EAD_OK;
}

ead_status ead_file_open(const char *path, ead_file *file, ead_error *err) {
    *file = (ead_file){.path = strdup(path)};
    if (!file->path)
        return ead_fail_nomem(err);
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang the open */
    ead_status status = file->fd < 0 ? ead_fail_errno(err, errno, path) : map(file, err);
    if (status != EAD_OK)
        ead_file_close(file);
    return status;
}

void ead_file_close(ead_file *file) {
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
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
