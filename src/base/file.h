/* Reading and writing files. Every failure's message starts with the path. */
#ifndef EAD_BASE_FILE_H
#define EAD_BASE_FILE_H

#include <sys/stat.h>

#include "base/base.h"

enum { EAD_PATH_MAX = 4096 };

/* An open regular file. It is read and never mapped, since a mapping raises SIGBUS once another process
 * shortens the file. */
typedef struct {
    char *path;
    int fd;
    const uint8_t *bytes; /* a copy of the first `loaded` bytes */
    size_t loaded, size;
    struct stat opened; /* as it was then */
} ead_file;

/* Opens a file and loads all of it. Refuses an empty file, a Git LFS pointer and a saved web page, each by
 * name. */
ead_status ead_file_open(const char *path, ead_file *file, ead_error *err);

/* The same for a large file, of which it loads only the first few kilobytes. */
ead_status ead_file_open_start(const char *path, ead_file *file, ead_error *err);

/* Loads up to `size` bytes in all, or the whole file if it is shorter. `bytes` may move. */
ead_status ead_file_load(ead_file *file, size_t size, ead_error *err);

/* Fails if the file was written to since it was opened. With `in_place`, it also fails if another file has
 * taken its path. */
ead_status ead_file_check_unchanged(const ead_file *file, bool in_place, ead_error *err);

/* Opens the same file once more, with nothing loaded. Close the copy after a failure too. */
ead_status ead_file_copy(const ead_file *file, ead_file *copy, ead_error *err);

/* Accepts a zeroed file, and one whose opening failed. */
void ead_file_close(ead_file *file);

/* Reads exactly `size` bytes. Safe from several threads at once. If the system refuses, errno says why. */
ead_status ead_file_read(const ead_file *file, uint64_t offset, void *out, size_t size, ead_error *err);

/* Asks the system to start reading these bytes, and does not wait for it. */
void ead_file_read_ahead(const ead_file *file, uint64_t offset, size_t size);

/* Makes a private folder and those above it. Returns 0 or errno's first value, which matters only if the
 * folder then is not there. It changes the path only for the time being. */
int ead_make_folders(char *path);

/* False, with errno set, unless all of it was written. */
bool ead_write_all(int fd, const void *bytes, size_t size);

/* Reports errno's value `code` from an operation on `path`, with the status that suits it. */
ead_status ead_fail_errno(ead_error *err, int code, const char *path);

ead_status ead_path_join(char out[EAD_PATH_MAX], const char *folder, const char *name, ead_error *err);

typedef enum { EAD_PATH_ABSENT, EAD_PATH_FOLDER, EAD_PATH_OTHER } ead_path_kind;

/* Fails where it cannot tell, so that a faulty disk does not make an optional file pass for absent. For the
 * same reason a dangling link is EAD_PATH_OTHER, and then fails to open. */
ead_status ead_path_find(const char *path, ead_path_kind *kind, ead_error *err);

/* A regular file's size through any links, or -1 if there is none. Fails where it cannot tell. */
ead_status ead_path_size(const char *path, int64_t *size, ead_error *err);

#endif
