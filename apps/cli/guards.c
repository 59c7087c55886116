#include "guards.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* A file would otherwise get the number of a closed stream, and with it the stream's text. Opened the wrong
 * way round, the stand-in fails as a closed descriptor does. */
void hold_closed_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int exit_status_of(int code) {
    const bool machine = code == ENOMEM || code == EIO || code == ENOSPC || code == EDQUOT ||
                         code == EMFILE || code == ENFILE || code == EINTR || code == ESTALE;
    return machine ? EXIT_FAILURE : EXIT_BAD_INPUT;
}

int cannot_read(const char *name, int code) {
    if (code == ENOMEM)
        return out_of_memory();
    tell("%s: %s", name, strerror(code));
    return exit_status_of(code);
}
