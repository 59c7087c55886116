/* MPI's own waits spin, so every wait here polls and naps. Each rank also has a thread that sends a beat to
 * the next rank and listens for those of the one before. That notices a machine that has stopped or lost its
 * network, which no launcher does. */
#include "ring.h"

#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "../cli/cli.h"

enum { MESSAGE, BEAT, LAST_BEAT };
enum { TICKS_A_SECOND = 20, TICKS_A_BEAT = 5, ABORT_SECONDS = 5 };

static struct {
    int rank, next, before;
    size_t patience;
    pthread_mutex_t mutex; /* one thread at a time calls MPI */
    pthread_t watcher;
    _Atomic bool closing;
    bool ended; /* the empty message has come */
} ring = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void nap(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * seconds)}, NULL);
}

static _Noreturn void abort_locked(int status) {
    alarm(ABORT_SECONDS); /* in case MPI waits for a machine that is gone */
    nap(0.1);             /* launchers may drop what they have not yet printed */
    MPI_Abort(MPI_COMM_WORLD, status);
    _exit(status);
}

void ring_abort(int status) {
    alarm(ABORT_SECONDS);
    pthread_mutex_lock(&ring.mutex);
    abort_locked(status);
}

static void unlock_or_abort(int code) {
    if (code != MPI_SUCCESS) {
        char cause[MPI_MAX_ERROR_STRING] = "";
        int length;
        MPI_Error_string(code, cause, &length);
        abort_locked(give_up("a link to another rank failed, so the job ends: %s", cause));
    }
    pthread_mutex_unlock(&ring.mutex);
}

#define CALL(call) (pthread_mutex_lock(&ring.mutex), unlock_or_abort(call))

/* ---- Messages ---- */

/* A wait is lengthened by about a hundredth, and an idle rank wakes 200 times a second. */
static void pause_after(double start) {
    const double waited = now_seconds() - start;
    if (waited > 100e-6)
        nap(waited < 0.64 ? waited / 128 : 0.005);
}

static bool has_come(int tag, MPI_Status *status) {
    int found = 0;
    for (int i = 0; i < 2 && !found; i++) /* the first call may only take it off the network */
        CALL(MPI_Iprobe(ring.before, tag, MPI_COMM_WORLD, &found, status));
    return found;
}

static void complete(MPI_Request *request) {
    for (const double start = now_seconds();; pause_after(start)) {
        int done;
        CALL(MPI_Test(request, &done, MPI_STATUS_IGNORE));
        if (done)
            return;
    }
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only MPI_Wait, and not MPI_Test */

static ead_status send_message(void *user, const void *bytes, size_t size, ead_error *err) {
    (void)user;
    if (size > INT_MAX)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "MPI cannot send %zu bytes at once; lower --chunk", size);
    MPI_Request request;
    CALL(MPI_Isend(bytes, (int)size, MPI_BYTE, ring.next, MESSAGE, MPI_COMM_WORLD, &request));
    complete(&request);
    return EAD_OK;
}

static ead_status receive_message(void *user, void *bytes, size_t capacity, size_t *size, ead_error *err) {
    (void)user, (void)err;
    MPI_Status status;
    for (const double start = now_seconds(); !has_come(MESSAGE, &status);)
        pause_after(start);
    int count;
    CALL(MPI_Get_count(&status, MPI_BYTE, &count));
    if (count < 0 || (size_t)count > capacity)
        ring_abort(give_up("a message of %d bytes from rank %d is too large", count, ring.before));
    MPI_Request request;
    CALL(MPI_Irecv(bytes, count, MPI_BYTE, ring.before, MESSAGE, MPI_COMM_WORLD, &request));
    complete(&request);
    ring.ended = count == 0;
    *size = (size_t)count;
    return EAD_OK;
}

static void end_job(void *user, const ead_error *cause) {
    (void)user;
    ring_abort(give_up("%s, so the job ends", cause->message));
}

/* ---- Signs of life ---- */

/* False while the last is still on its way. */
static bool beat(int tag, MPI_Request *request) {
    int done;
    CALL(MPI_Test(request, &done, MPI_STATUS_IGNORE));
    if (done)
        CALL(MPI_Isend(NULL, 0, MPI_BYTE, ring.next, tag, MPI_COMM_WORLD, request));
    return done;
}

static bool hear(int tag) {
    MPI_Status status;
    const bool come = has_come(tag, &status);
    if (come)
        CALL(MPI_Recv(NULL, 0, MPI_BYTE, ring.before, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    return come;
}

/* Silence is counted in ticks and not by the clock, so that a whole job may be suspended and resumed. */
static void *watch(void *unused) {
    MPI_Request request = MPI_REQUEST_NULL;
    bool sent_last = false, heard_last = false;
    for (size_t tick = 0, silent = 0; !sent_last || !heard_last; tick++, nap(1.0 / TICKS_A_SECOND)) {
        if (ring.closing && !sent_last)
            sent_last = beat(LAST_BEAT, &request);
        else if (!sent_last && tick % TICKS_A_BEAT == 0)
            beat(BEAT, &request);
        heard_last = heard_last || hear(LAST_BEAT);
        for (silent += !heard_last; hear(BEAT);)
            silent = 0;
        if (silent > ring.patience * TICKS_A_SECOND)
            ring_abort(give_up("rank %d has been silent for %zu s, so the job ends; see --rank-timeout",
                               ring.before, ring.patience));
    }
    complete(&request);
    return unused;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

void ring_open(ead_split *split, size_t patience) {
    int threading, n_ranks;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CALL(MPI_Comm_rank(MPI_COMM_WORLD, &ring.rank));
    CALL(MPI_Comm_size(MPI_COMM_WORLD, &n_ranks));
    if (threading < MPI_THREAD_SERIALIZED)
        ring_abort(refuse("this MPI allows no calls from threads; use one with MPI_THREAD_SERIALIZED"));
    ring.next = (ring.rank + 1) % n_ranks;
    ring.before = (ring.rank + n_ranks - 1) % n_ranks;
    ring.patience = patience;
    if (pthread_create(&ring.watcher, NULL, watch, NULL) != 0)
        ring_abort(give_up("cannot start a thread; raise the limit on processes"));
    *split = (ead_split){(size_t)ring.rank, (size_t)n_ranks, .send = send_message, .receive = receive_message,
                         .failed = end_job};
}

void ring_close(void) {
    size_t size;
    if (ring.rank > 0 && !ring.ended)
        receive_message(NULL, NULL, 0, &size, NULL);
    if (ring.next > 0)
        send_message(NULL, NULL, 0, NULL);
    ring.closing = true;
    pthread_join(ring.watcher, NULL);
    MPI_Finalize();
}
