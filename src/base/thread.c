#include <signal.h>

#include "base/pool.h"

ead_status ead_thread_start(pthread_t *thread, void *(*body)(void *), void *argument, ead_error *err) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    for (size_t i = 0; i < EAD_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int code = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code)
        return ead_fail(err, EAD_ERR_NOMEM,
                        "cannot start a thread: %s; free some memory, or try fewer threads", strerror(code));
    return EAD_OK;
}
