/* A job is published in one word, from which each thread works out its own range of tasks. Whoever claims a
 * task holds the job open until reporting it, so it may read the job's fields however late it woke. No cache
 * line is written by more than a few threads, so that a job costs a worker as much among a hundred as among
 * two.
 */
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/float_modes.h"
#include "base/nodes.h"
#include "base/stealing.h"
#include "base/system.h"

enum { APART = 128, PAUSES = 128 };
#define SPIN_SECONDS 0.002 /* longer than any gap within a step or between two */

/* A word with a job's number in its high bits, and a count of tasks in the low ones. */
enum { COUNT_BITS = 24, COUNT_MASK = (1 << COUNT_BITS) - 1 };

typedef struct {
    _Alignas(APART) _Atomic uint64_t claimed; /* of its range, in the last job that took any */
    _Alignas(APART) atomic_size_t done;       /* the tasks that it has run, in all jobs */
    ead_pool *pool;
    pthread_t thread;
} worker;

struct ead_pool {
    _Alignas(APART) _Atomic uint64_t job;
    ead_task_fn *fn;
    void *context;
    size_t size;
    atomic_bool stopping;
    _Alignas(APART) size_t due; /* the tasks of all jobs so far */
    ead_nodes nodes;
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

static bool claim(ead_pool *pool, uint64_t job, size_t owner, size_t *task) {
    const size_t count = job & COUNT_MASK, first = ead_first_task(owner, pool->size, count);
    const size_t size = ead_first_task(owner + 1, pool->size, count) - first;
    if (size == 0)
        return false;
    _Atomic uint64_t *claimed = &pool->workers[owner].claimed;
    for (uint64_t last = atomic_load(claimed);;) {
        const bool is_current = last >> COUNT_BITS == job >> COUNT_BITS;
        if (!is_current && atomic_load(&pool->job) != job)
            return false;
        const size_t taken = is_current ? last & COUNT_MASK : 0;
        if (taken == size)
            return false;
        *task = first + taken;
        if (atomic_compare_exchange_weak(claimed, &last, job - count + taken + 1))
            return true;
    }
}

/* Runs what is left of a range, and tells whether there was any. */
static bool drain(ead_pool *pool, uint64_t job, size_t owner, size_t self) {
    size_t count = 0;
    for (size_t task; claim(pool, job, owner, &task); count++)
        pool->fn(pool->context, task, self);
    if (count)
        atomic_fetch_add_explicit(&pool->workers[self].done, count, memory_order_release);
    return count > 0;
}

static void work(ead_pool *pool, uint64_t job, size_t self) {
    for (size_t try = 0, misses = 0; try < pool->size && misses < EAD_MOST_MISSES; try++)
        misses = drain(pool, job, ead_victim(self, pool->size, try), self) ? 0 : misses + 1;
}

static bool is_done(const ead_pool *pool) {
    size_t done = 0;
    for (size_t i = 0; i < pool->size; i++)
        done += atomic_load_explicit(&pool->workers[i].done, memory_order_acquire);
    return done == pool->due;
}

static void await_job(ead_pool *pool, uint64_t seen) {
    double deadline = 0;
    for (size_t round = 1; atomic_load(&pool->job) == seen; round++) {
        relax(round);
        if (round % PAUSES)
            continue;
        if (round == PAUSES)
            deadline = ead_seconds() + SPIN_SECONDS;
        if (ead_seconds() < deadline)
            continue;
        pthread_mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (atomic_load(&pool->job) == seen)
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
    for (uint64_t seen = 0;;) {
        await_job(pool, seen);
        seen = atomic_load(&pool->job);
        if (pool->stopping)
            return NULL;
        work(pool, seen, (size_t)(self - pool->workers));
    }
}

static uint64_t announce(ead_pool *pool, size_t count) {
    const uint64_t job = (pool->job | COUNT_MASK) + 1 + count;
    pool->job = job;
    if (pool->sleepers) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
    return job;
}

void ead_pool_run(ead_pool *pool, size_t count, ead_task_fn *fn, void *context) {
    if (!pool || count <= 1 || count > COUNT_MASK || pool->size == 1) {
        for (size_t task = 0; task < count; task++)
            fn(context, task, 0);
        return;
    }
    pool->fn = fn;
    pool->context = context;
    pool->due += count;
    const uint64_t job = announce(pool, count);
    work(pool, job, 0);
    /* While it waits, the caller looks for ranges whose threads have not come. */
    for (size_t round = 0; !is_done(pool); round++) {
        if (round + 1 < pool->size)
            drain(pool, job, round + 1, 0);
        else
            relax(round);
    }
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
    ead_nodes_find(&pool->nodes, threads);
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
        ead_nodes_bind_thread(&pool->nodes, ead_node_of_thread(pool->started + 1, threads, pool->nodes.count),
                              next->thread);
    }
    *out = pool;
    return EAD_OK;
}

void ead_pool_destroy(ead_pool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    announce(pool, 0);
    for (size_t i = 1; i <= pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

size_t ead_pool_size(const ead_pool *pool) {
    return pool->size;
}

const ead_nodes *ead_pool_nodes(const ead_pool *pool) {
    return &pool->nodes;
}
