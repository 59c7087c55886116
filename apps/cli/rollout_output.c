/* A rollout's output: one writer at a time, and whole records only. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guards.h"
#include "rollout.h"

enum { SYNC_SECONDS = 10 };

/* A pipe is opened for writing alone, so that it breaks when its reader leaves. */
static int open_path(const char *path, bool *created) {
    struct stat file;
    if (stat(path, &file) == 0)
        return open(path, S_ISREG(file.st_mode) ? O_RDWR : O_WRONLY);
    const int fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0666);
    *created = fd >= 0;
    return fd < 0 && errno == EEXIST ? open(path, O_RDWR | O_CREAT, 0666) : fd;
}

static int lock(const output *out) {
    const int code = flock(out->fd, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    struct stat file;
    if (code == EWOULDBLOCK || (fstat(out->fd, &file) == 0 && file.st_nlink == 0))
        return refuse("another run is writing %s; wait for it, or name another output", out->name);
    if (code)
        tell("%s cannot be locked (%s); start no other run on it", out->name, strerror(code));
    return EXIT_SUCCESS;
}

int open_output(const char *path, const object_reader *input, output *out) {
    const bool standard = strcmp(path, "-") == 0;
    bool created = false;
    *out = (output){.name = standard ? "standard output" : path,
                    .fd = standard ? dup(STDOUT_FILENO) : open_path(path, &created)};
    struct stat file, source;
    if (out->fd < 0 && (errno == ENOSPC || errno == EDQUOT))
        return give_up("cannot create %s: the disk is full; free some space and try again", out->name);
    if (out->fd < 0 || fstat(out->fd, &file) != 0 || fstat(fileno(input->stream), &source) != 0) {
        const int code = errno;
        tell("cannot write %s: %s", out->name, strerror(code));
        return exit_status_of(code);
    }
    if (S_ISREG(file.st_mode) && file.st_dev == source.st_dev && file.st_ino == source.st_ino)
        return refuse("%s is the file of prompts; name another output", out->name);
    out->regular = !standard && S_ISREG(file.st_mode);
    const int status = out->regular ? lock(out) : EXIT_SUCCESS;
    out->unwanted = created && status == EXIT_SUCCESS && lseek(out->fd, 0, SEEK_END) == 0;
    return status;
}

static int cannot_write(const output *out, int code) {
    const bool full = code == ENOSPC || code == EDQUOT;
    return give_up("cannot write %s: %s%s", out->name, full ? "the disk is full" : strerror(code),
                   out->regular ? "; its whole records are kept, and the same command resumes" : "");
}

int begin_output(output *out, off_t kept) {
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on a file's size is an error like any other */
    out->unwanted = false;
    out->size = kept;
    out->synced = now_seconds();
    if (out->regular && lseek(out->fd, 0, SEEK_END) != kept &&
        (ftruncate(out->fd, kept) != 0 || lseek(out->fd, kept, SEEK_SET) < 0))
        return cannot_write(out, errno);
    return EXIT_SUCCESS;
}

/* A torn line that cannot be taken back here is dropped on resuming. */
static int take_back(output *out, const char *lines, size_t written, int code) {
    const char *last = memrchr(lines, '\n', written);
    if (out->regular && ftruncate(out->fd, out->size + (last ? last + 1 - lines : 0)) != 0)
        tell("%s ends with a part of a record", out->name);
    return cannot_write(out, code);
}

int write_records(output *out, const char *lines, size_t size) {
    if (isatty(out->fd)) {
        clear_status();
        print_safely(stdout, lines, size);
        return flush_output() ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    for (size_t written = 0; written < size;) {
        const ssize_t more = write(out->fd, lines + written, size - written);
        if (more < 0 && errno != EINTR)
            return take_back(out, lines, written, errno);
        written += more > 0 ? (size_t)more : 0;
    }
    out->size += (off_t)size;
    if (!out->regular || now_seconds() - out->synced < SYNC_SECONDS)
        return EXIT_SUCCESS;
    out->synced = now_seconds();
    return fdatasync(out->fd) == 0 || errno == EINVAL ? EXIT_SUCCESS : cannot_write(out, errno);
}

int close_output(output *out) {
    if (!out->name || out->fd < 0)
        return EXIT_SUCCESS;
    if (out->unwanted)
        unlink(out->name);
    int code = out->regular && out->size && fdatasync(out->fd) != 0 && errno != EINVAL ? errno : 0;
    if (close(out->fd) != 0 && !code)
        code = errno;
    out->fd = -1;
    return code ? cannot_write(out, code) : EXIT_SUCCESS;
}
