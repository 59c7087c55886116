/* The file is opened for each reply and locked while it is written, so it may be rotated, and servers may
 * share it. */
#include "records.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"

/* It holds clients' prompts, so only its owner reads it. */
static int open_records(const char *path) {
    return open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

ead_status check_records_file(const char *path, ead_error *err) {
    const int fd = open_records(path);
    if (fd < 0)
        return ead_fail_errno(err, errno, path);
    struct stat file;
    char first = '{';
    const bool is_read = fstat(fd, &file) == 0 && (!S_ISREG(file.st_mode) || pread(fd, &first, 1, 0) >= 0);
    const int code = errno;
    close(fd);
    if (!is_read)
        return ead_fail_errno(err, code, path);
    if (!S_ISREG(file.st_mode) || first != '{')
        return ead_fail(err, EAD_ERR_ARG, "%.300s is not a file of records; give --records another", path);
    return EAD_OK;
}

void write_record(ead_buffer *out, const job *j, size_t i) {
    const uint32_t n = j->order.request.n;
    char *record;
    if (ead_reply_record(j->prompts[i / n].reply, i % n, &record, NULL) != EAD_OK) {
        out->failed = true; /* the choice has been read, so only memory can have run out */
        return;
    }
    ead_buffer_add(out, record, strlen(record) - strlen("}}"));
    ead_buffer_printf(out, ",\"response\":\"%s\"}}", j->id);
    ead_free(record);
}

/* A crash may have left a line without its end. */
static bool start_line(int fd, off_t size) {
    char last = '\n';
    if (size > 0 && pread(fd, &last, 1, size - 1) < 0)
        return false;
    return last == '\n' || ead_write_all(fd, "\n", 1);
}

/* Returns 0 or errno's value. After a failure the file is as it was. */
static int append_all(int fd, const job *j) {
    struct stat file;
    if (flock(fd, LOCK_EX) != 0 || fstat(fd, &file) != 0)
        return errno;
    int code = start_line(fd, file.st_size) ? 0 : errno;
    for (size_t i = 0; code == 0 && i < j->n_choices; i++) {
        ead_buffer line = {0};
        write_record(&line, j, i);
        ead_buffer_add_byte(&line, '\n');
        code = line.failed ? ENOMEM : ead_write_all(fd, line.data, line.size) ? 0 : errno;
        ead_buffer_free(&line);
    }
    if (code && ftruncate(fd, file.st_size) != 0)
        log_line(j->x->server, "the file of records ends with a part of one");
    return code;
}

bool keep_records(const job *j) {
    const char *path = j->x->server->options.records;
    if (!path || j->order.request.task != EAD_GENERATE)
        return true;
    const int fd = open_records(path);
    int code = fd < 0 ? errno : append_all(fd, j);
    if (fd >= 0 && close(fd) != 0 && code == 0)
        code = errno;
    if (code == ENOMEM)
        return no_memory(j->x);
    return code == 0 ||
           fail(j->x, 500, "not_recorded", "the reply's record could not be written: %s", strerror(code));
}
