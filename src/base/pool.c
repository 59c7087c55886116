/* A job is published by filling each thread's range. Whoever claims a task from a range holds the job
 * open until reporting it, so it may read the job's fields however late it woke. */
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/float_modes.h"
#include "base/system.h"

enum { APART = 128, PAUSES = 128 };
#define SPIN_SECONDS 0.002 /* longer than any gap within a step or between two */

typedef struct {
    _Alignas(APART) _Atomic uint64_t range; /* the end in the high half, the next task in the low */
    ead_pool *pool;
    pthread_t thread;
} worker;

struct ead_pool {
    _Alignas(APART) atomic_size_t generation;
    ead_task_fn *fn;
    void *context;
    size_t size;
    atomic_bool stopping;
    _Alignas(APART) atomic_size_t unfinished;
    _Alignas(APART) atomic_size_t sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    size_t started; /* workers 1 to started have threads */
    worker workers[];
};

/* Waits a moment. Now and then it gives up the core, which the awaited thread may need. */
static void relax(size_t round) {
    if (round % PAUSES == PAUSES - 1)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool claim(worker *owner, size_t *task) {
    uint64_t range = atomic_load_explicit(&owner->range, memory_order_relaxed);
    while ((uint32_t)range < range >> 32) {
        if (atomic_compare_exchange_weak_explicit(&owner->range, &range, range + 1, memory_order_acquire,
                                                  memory_order_relaxed)) {
            *task = (uint32_t)range;
            return true;
        }
    }
    return false;
}

static void work(ead_pool *pool, size_t self) {
    size_t done = 0, task;
    for (size_t i = 0; i < pool->size; i++)
        for (worker *owner = &pool->workers[(self + i) % pool->size]; claim(owner, &task); done++)
            pool->fn(pool->context, task, self);
    if (done)
        atomic_fetch_sub_explicit(&pool->unfinished, done, memory_order_release);
}

static void await_job(ead_pool *pool, size_t seen) {
    double deadline = 0;
    for (size_t round = 1; atomic_load(&pool->generation) == seen; round++) {
        relax(round);
        if (round % PAUSES)
            continue;
        if (round == PAUSES)
            deadline = ead_seconds() + SPIN_SECONDS;
        if (ead_seconds() < deadline)
            continue;
        pthread_mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (atomic_load(&pool->generation) == seen)
            pthread_cond_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void *worker_main(void *argument) {
    worker *self = argument;
    ead_pool *pool = self->pool;
    ead_float_modes inherited;
    ead_float_modes_enter(&inherited);
    for (size_t seen = 0;;) {
        await_job(pool, seen);
        seen = atomic_load(&pool->generation);
        if (pool->stopping)
            return NULL;
        work(pool, (size_t)(self - pool->workers));
    }
}

static void announce(ead_pool *pool) {
    pool->generation++;
    if (pool->sleepers) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
}

void ead_pool_run(ead_pool *pool, size_t count, ead_task_fn *fn, void *context) {
    assert(count < UINT32_MAX);
    if (count <= 1 || pool->size == 1) {
        for (size_t task = 0; task < count; task++)
            fn(context, task, 0);
        return;
    }
    pool->fn = fn;
    pool->context = context;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    for (size_t i = 0; i < pool->size; i++) {
        uint64_t first = ead_div_up(count * i, pool->size), end = ead_div_up(count * (i + 1), pool->size);
        atomic_store_explicit(&pool->workers[i].range, end << 32 | first, memory_order_release);
    }
    announce(pool);
    work(pool, 0);
    for (size_t round = 0; atomic_load_explicit(&pool->unfinished, memory_order_acquire); round++)
        relax(round);
}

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

ead_status ead_pool_create(size_t threads, ead_pool **out, ead_error *err) {
    *out = NULL;
    if (threads > EAD_MAX_THREADS)
        return ead_fail(err, EAD_ERR_ARG, "threads is %zu; the most is %d", threads, EAD_MAX_THREADS);
    if (threads == 0)
        threads = ead_min(ead_default_threads(), EAD_MAX_THREADS);
    size_t bytes = sizeof(ead_pool) + threads * sizeof(worker);
    ead_pool *pool = aligned_alloc(APART, bytes);
    if (!pool)
        return ead_fail_nomem(err);
    memset(pool, 0, bytes);
    pool->size = threads;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (; pool->started + 1 < threads; pool->started++) {
        worker *next = &pool->workers[pool->started + 1];
        next->pool = pool;
        ead_status status = ead_thread_start(&next->thread, worker_main, next, err);
        if (status != EAD_OK) {
            ead_pool_destroy(pool);
            return status;
        }
    }
    *out = pool;
    return EAD_OK;
}

void ead_pool_destroy(ead_pool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    announce(pool);
    for (size_t i = 1; i <= pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

size_t ead_pool_size(const ead_pool *pool) {
    return pool->size;
}
