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

/* A pipe is opened for writing alone, so that it breaks when its reader leaves. A file is appended to, so
 * that if another program empties it, the next write leaves no hole that would hide the loss. */
static int open_path(const char *path, bool *created) {
    struct stat file;
    if (stat(path, &file) == 0)
        return open(path, S_ISREG(file.st_mode) ? O_RDWR | O_APPEND : O_WRONLY);
    const int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_EXCL, 0666);
    *created = fd >= 0;
    return fd < 0 && errno == EEXIST ? open(path, O_RDWR | O_APPEND | O_CREAT, 0666) : fd;
}

static int lock(const output *out) {
    const int code = flock(out->fd, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    struct stat file;
    if (code == EWOULDBLOCK || (fstat(out->fd, &file) == 0 && file.st_nlink == 0))
        return refuse("another run is writing %s; name another output", out->name);
    if (code)
        tell("%s cannot be locked (%s); start no other run on it", out->name, strerror(code));
    return EXIT_SUCCESS;
}

const char *how_to_resume(const output *out) {
    if (!out->regular)
        return "";
    return out->replaces ? "; the same command without --overwrite resumes" : "; the same command resumes";
}

static int cannot_write(const output *out, int code) {
    const bool full = code == ENOSPC || code == EDQUOT;
    return give_up("cannot write %s: %s%s%s", out->name, full ? "the disk is full" : strerror(code),
                   out->regular ? "; its whole records are kept" : "", how_to_resume(out));
}

int open_output(const options *o, const object_reader *input, output *out) {
    const char *path = o->output;
    const bool standard = strcmp(path, "-") == 0;
    bool created = false;
    *out = (output){.name = standard ? "standard output" : path,
                    .fd = standard ? dup(STDOUT_FILENO) : open_path(path, &created),
                    .replaces = o->overwrite};
    struct stat file, source;
    if (out->fd < 0 && (errno == ENOSPC || errno == EDQUOT))
        return give_up("cannot create %s: the disk is full; free some space and try again", out->name);
    if (out->fd < 0 || fstat(out->fd, &file) != 0 || fstat(input->fd, &source) != 0) {
        const int code = errno;
        tell("cannot write %s: %s", out->name, strerror(code));
        return exit_status_of(code);
    }
    if (S_ISREG(file.st_mode) && file.st_dev == source.st_dev && file.st_ino == source.st_ino)
        return refuse("%s is the file of prompts; name another output", out->name);
    out->regular = !standard && S_ISREG(file.st_mode);
    const int status = out->regular ? lock(out) : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        return status;
    out->unwanted = created;
    if (fstat(out->fd, &out->file) != 0) /* another run may have written until the lock was taken */
        return cannot_write(out, errno);
    out->unwanted &= out->file.st_size == 0;
    return EXIT_SUCCESS;
}

/* Sets *fate to what has become of the file, or to NULL if nothing has. False, with errno set, if it cannot
 * tell. Standard output has no name to look up, and others may add to it. */
static bool find_fate(const output *out, const char **fate) {
    struct stat now;
    *fate = NULL;
    if (!S_ISREG(out->file.st_mode))
        return true;
    if ((out->regular ? stat(out->name, &now) : fstat(out->fd, &now)) != 0) {
        *fate = "removed or renamed";
        return errno == ENOENT || errno == ENOTDIR;
    }
    if (now.st_dev != out->file.st_dev || now.st_ino != out->file.st_ino)
        *fate = "replaced";
    else if (now.st_nlink == 0 && out->file.st_nlink > 0)
        *fate = "removed";
    else if (now.st_size < out->file.st_size)
        *fate = "emptied or cut";
    else if (out->regular && now.st_size > out->file.st_size)
        *fate = "written to by another program";
    return true;
}

int check_output(const output *out) {
    const char *fate;
    if (!find_fate(out, &fate))
        return cannot_write(out, errno);
    if (!fate)
        return EXIT_SUCCESS;
    return give_up("%s was %s during the run, so records may be missing from it%s", out->name, fate,
                   how_to_resume(out));
}

int begin_output(output *out, off_t kept) {
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on a file's size is an error like any other */
    const int status = check_output(out);
    if (status != EXIT_SUCCESS)
        return status;
    out->unwanted = false;
    out->synced = now_seconds();
    if (out->regular && out->file.st_size != kept && ftruncate(out->fd, kept) != 0)
        return cannot_write(out, errno);
    out->file.st_size = kept;
    return EXIT_SUCCESS;
}

/* A torn line that cannot be taken back here is dropped on resuming. */
static int take_back(output *out, const char *lines, size_t written, int code) {
    const char *last = memrchr(lines, '\n', written);
    const off_t whole = out->file.st_size + (last ? last + 1 - lines : 0);
    out->file.st_size += (off_t)written;
    const int status = out->regular ? check_output(out) : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        return status;
    if (out->regular && ftruncate(out->fd, whole) != 0)
        tell("%s ends with a part of a record", out->name);
    return cannot_write(out, code);
}

static int sync_output(output *out) {
    const bool needed = out->unsynced && out->regular;
    out->unsynced = false;
    out->synced = now_seconds();
    return !needed || fdatasync(out->fd) == 0 || errno == EINVAL ? EXIT_SUCCESS : cannot_write(out, errno);
}

int write_records(output *out, const char *lines, size_t size) {
    if (isatty(out->fd)) {
        clear_status();
        print_safely(stdout, lines, size);
        return flush_output() ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    const int status = check_output(out);
    if (status != EXIT_SUCCESS)
        return status;
    out->unsynced = true;
    for (size_t written = 0; written < size;) {
        const ssize_t more = write(out->fd, lines + written, size - written);
        if (more < 0 && errno != EINTR)
            return take_back(out, lines, written, errno);
        written += more > 0 ? (size_t)more : 0;
    }
    out->file.st_size += (off_t)size;
    return now_seconds() - out->synced < SYNC_SECONDS ? EXIT_SUCCESS : sync_output(out);
}

int finish_output(output *out) {
    int status = sync_output(out);
    if (status == EXIT_SUCCESS)
        status = check_output(out);
    const int closed = close_output(out);
    return status == EXIT_SUCCESS ? closed : status;
}

int close_output(output *out) {
    if (!out->name || out->fd < 0)
        return EXIT_SUCCESS;
    const char *fate = NULL;
    if (out->unwanted && (!find_fate(out, &fate) || !fate))
        unlink(out->name);
    int status = sync_output(out);
    if (close(out->fd) != 0 && status == EXIT_SUCCESS)
        status = cannot_write(out, errno);
    out->fd = -1;
    return status;
}
