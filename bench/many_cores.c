/* A simulation of many threads, on one. This program has a pool of its own in place of the library's. That
 * runs each job's tasks in turn, as the engine divided them for so many threads, and times them. The tasks
 * are then dealt out by the real pool's rule, which gives each job's critical path.
 *
 * It shows what the division of the work and the engine's serial parts allow. It cannot show memory
 * bandwidth, or what cores lose by sharing caches. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/stealing.h"
#include "base/system.h"
#include "engine/engine.h"

#define JOB_SECONDS 2e-6 /* assumed, for the threads to learn of a job and the caller of its end */

enum { STREAMS = 32, DEPTH = 32768, CHUNK = 256, DECODED = 6 };

static const char schema[] =
    "{\"type\": \"object\", \"properties\": {\"a\": {\"type\": \"string\", \"minLength\": 200}},"
    " \"required\": [\"a\"], \"additionalProperties\": false}";

static ead_error error;

static _Noreturn void die(const char *message) {
    fprintf(stderr, "many_cores: %s\n", message);
    exit(EXIT_FAILURE);
}

static void must(ead_status status) {
    if (status != EAD_OK)
        die(error.message);
}

/* ---- The pool ---- */

/* For each job: its number of tasks, the seconds since the job before, and then each task's seconds. */
typedef struct {
    double *data;
    size_t count, capacity;
} trace;

static struct {
    const ead_counters *counters;  /* of the engine in hand, or NULL */
    uint64_t skipped_steps;        /* at first, whose tasks are not run */
    uint64_t first_step, end_step; /* that are timed */
    double last_end;
    trace *trace;
} watch;

struct ead_pool {
    size_t size;
    ead_nodes nodes;
};

ead_status ead_pool_create(size_t threads, ead_pool **out, ead_error *err) {
    if (!(*out = calloc(1, sizeof **out)))
        return ead_fail_nomem(err);
    (*out)->size = ead_max(threads, 1);
    (*out)->nodes.count = 1;
    return EAD_OK;
}

void ead_pool_destroy(ead_pool *pool) {
    free(pool);
}

size_t ead_pool_size(const ead_pool *pool) {
    return pool->size;
}

const ead_nodes *ead_pool_nodes(const ead_pool *pool) {
    return &pool->nodes;
}

/* Returns the place of its tasks' seconds. */
static double *add_job(size_t count, double gap) {
    trace *t = watch.trace;
    if (!EAD_RESERVE(t->data, t->capacity, t->count + 2 + count))
        die("out of memory");
    double *job = t->data + t->count;
    t->count += 2 + count;
    job[0] = (double)count;
    job[1] = gap;
    return job + 2;
}

/* The threads' ranges take turns, as if they ran side by side. All tasks use one thread's scratch, since each
 * of many cores would have its own in its cache. */
void ead_pool_run(ead_pool *pool, size_t count, ead_task_fn *fn, void *context) {
    const uint64_t step = watch.counters ? watch.counters->steps : 0;
    if (count == 0 || (watch.counters && step < watch.skipped_steps))
        return;
    const double gap = ead_seconds() - watch.last_end;
    double *job =
        watch.counters && step >= watch.first_step && step < watch.end_step ? add_job(count, gap) : NULL;
    for (size_t turn = 0; turn < ead_div_up(count, pool->size); turn++) {
        for (size_t thread = 0; thread < pool->size; thread++) {
            const size_t task = ead_first_task(thread, pool->size, count) + turn;
            if (task >= ead_first_task(thread + 1, pool->size, count))
                continue;
            const double start = ead_seconds();
            fn(context, task, 0);
            if (job)
                job[task] = ead_seconds() - start;
        }
    }
    watch.last_end = ead_seconds();
}

/* ---- The critical path ---- */

typedef struct {
    double clock;
    size_t next, end;   /* of its own range */
    size_t try, misses; /* as in the pool */
    bool found, is_done;
} worker;

/* The thread's next task, or SIZE_MAX. Thread 0 goes on to look at every range. */
static size_t claim(worker *workers, size_t threads, size_t self) {
    worker *w = &workers[self];
    while (w->try < threads && w->misses < EAD_MOST_MISSES) {
        worker *owner = &workers[ead_victim(self, threads, w->try)];
        if (owner->next < owner->end) {
            w->found = true;
            return owner->next++;
        }
        w->misses = w->found ? 0 : w->misses + 1;
        w->found = false;
        w->try++;
    }
    for (worker *owner = workers; self == 0 && owner < workers + threads; owner++)
        if (owner->next < owner->end)
            return owner->next++;
    return SIZE_MAX;
}

static double critical_path(const double *seconds, size_t count, size_t threads) {
    static worker workers[EAD_MAX_THREADS];
    for (size_t i = 0; i < threads; i++)
        workers[i] =
            (worker){.next = ead_first_task(i, threads, count), .end = ead_first_task(i + 1, threads, count)};
    double longest = 0;
    for (size_t left = count; left > 0;) {
        size_t earliest = 0;
        for (size_t i = 1; i < threads; i++)
            if (!workers[i].is_done && workers[i].clock < workers[earliest].clock)
                earliest = i;
        const size_t task = claim(workers, threads, earliest);
        workers[earliest].is_done = task == SIZE_MAX;
        if (task == SIZE_MAX)
            continue;
        workers[earliest].clock += seconds[task];
        longest = fmax(longest, workers[earliest].clock);
        left--;
    }
    return longest + (count > 1 ? JOB_SECONDS : 0);
}

static void report(const char *name, const trace *t, size_t threads, uint64_t steps) {
    double serial = 0, parallel = 0, work = 0;
    for (size_t at = 0, count; at < t->count; at += 2 + count) {
        count = (size_t)t->data[at];
        serial += t->data[at + 1];
        parallel += critical_path(t->data + at + 2, count, threads);
        for (size_t task = 0; task < count; task++)
            work += t->data[at + 2 + task];
    }
    const double whole = serial + parallel, idle = parallel - work / (double)threads;
    printf("%-10s %7zu %10.1f %7.1f%% %6.1f%% %6.1f%%\n", name, threads, 1e3 * whole / (double)steps,
           100 * serial / whole, 100 * idle / whole, 100 * (serial + idle) / whole);
    fflush(stdout);
}

/* ---- The work ---- */

typedef struct {
    const char *name;
    size_t runs, streams, n_prompt, max_tokens;
    const char *schema;
    uint64_t skipped_steps, first_step, end_step;
} workload;

static const workload workloads[] = {
    {.name = "prefill", .runs = 3, .streams = 1, .n_prompt = CHUNK + 1, .max_tokens = 1, .end_step = 1},
    {.name = "streams",
     .runs = 3,
     .streams = STREAMS,
     .n_prompt = 1,
     .max_tokens = DECODED,
     .schema = schema,
     .first_step = 2,
     .end_step = DECODED},
    {.name = "depth",
     .runs = 7,
     .streams = 1,
     .n_prompt = DEPTH + 1,
     .max_tokens = DECODED,
     .skipped_steps = DEPTH / CHUNK,
     .first_step = DEPTH / CHUNK + 2,
     .end_step = DEPTH / CHUNK + DECODED},
};

/* The skipped steps write nothing, and memory that was never written would all be one page. */
static void fill_cache(ead_executor *executor, size_t positions) {
    const size_t size = executor->outline->slot[EAD_PAGED].own;
    uint8_t *bytes = malloc(size);
    if (!bytes)
        die("out of memory");
    memset(bytes, 0x31, size); /* a normal number in every float type */
    for (uint32_t slot = 0;
         slot < ead_min(executor->capacity.slots[EAD_PAGED], positions / EAD_PAGE + STREAMS); slot++)
        executor->write_slot(executor, EAD_PAGED, slot, bytes);
    free(bytes);
}

static void run(const ead_model *model, const workload *w, size_t threads, trace *out) {
    static int32_t prompt[DEPTH + 1];
    ead_engine_options options = ead_engine_defaults();
    options.threads = threads;
    options.chunk = CHUNK;
    options.draft = EAD_DRAFT_OFF;
    options.screen = EAD_SCREEN_OFF;
    ead_engine *engine;
    must(ead_engine_create(model, &options, &engine, &error));
    ead_engine_pause(engine, true);
    fill_cache(engine->executor, w->n_prompt);
    ead_reply *replies[STREAMS] = {0};
    for (size_t stream = 0; stream < w->streams; stream++) {
        for (size_t i = 0; i < w->n_prompt; i++)
            prompt[i] = (int32_t)((stream + 1 + i) * 7919 % model->info.vocab);
        ead_request request = ead_request_defaults();
        request.prompt = prompt;
        request.n_prompt = w->n_prompt;
        request.settings.max_tokens = w->max_tokens;
        request.settings.rule.temperature = 1;
        request.settings.rule.seed = stream;
        request.settings.ignore_eos = !w->schema;
        request.settings.constraint.json_schema = w->schema;
        must(ead_submit(engine, &request, &replies[stream], &error));
    }
    watch.counters = &engine->scheduler.counters;
    watch.skipped_steps = w->skipped_steps;
    watch.first_step = w->first_step;
    watch.end_step = w->end_step;
    watch.trace = out;
    watch.last_end = ead_seconds();
    ead_engine_pause(engine, false);
    for (size_t stream = 0; stream < w->streams; stream++) {
        ead_choice choice;
        while (!ead_reply_wait(replies[stream], -1))
            ;
        must(ead_reply_read(replies[stream], 0, &choice, &error));
        ead_reply_free(replies[stream]);
    }
    ead_engine_free(engine);
    watch.counters = NULL;
}

/* An interrupt would lengthen one task's whole job, so each time is the least of several runs. */
static void simulate(const ead_model *model, const workload *w, size_t threads) {
    trace least = {0};
    run(model, w, threads, &least);
    for (size_t i = 1; i < w->runs; i++) {
        trace again = {0};
        run(model, w, threads, &again);
        if (again.count != least.count)
            die("two runs had different jobs");
        for (size_t at = 0; at < least.count; at++)
            least.data[at] = fmin(least.data[at], again.data[at]);
        free(again.data);
    }
    report(w->name, &least, threads, w->end_step - w->first_step);
    free(least.data);
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fputs("usage: many_cores MODEL all|prefill|streams|depth THREADS...\n", stderr);
        return 2;
    }
    ead_model *model;
    must(ead_model_load(argv[1], NULL, &model, &error));
    printf("simulated  threads   step, ms   serial    idle    both\n");
    bool is_known = false;
    for (const workload *w = workloads; w < workloads + EAD_COUNT(workloads); w++) {
        if (strcmp(argv[2], "all") != 0 && strcmp(argv[2], w->name) != 0)
            continue;
        is_known = true;
        for (int i = 3; i < argc; i++) {
            char *end;
            const size_t threads = strtoul(argv[i], &end, 10);
            if (*end || threads == 0 || threads > EAD_MAX_THREADS)
                die("THREADS must be from 1 to 1024");
            simulate(model, w, threads);
        }
    }
    if (!is_known)
        die("the work must be all, prefill, streams or depth");
    ead_model_free(model);
    return EXIT_SUCCESS;
}
