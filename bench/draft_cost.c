/* Times a step that checks drafted rows against a plain one, in turns, and a round of the MTP layer if there
 * is one.
 *
 *     draft_cost MODEL [THREADS [ROUNDS]]
 *
 * Each draft counts as accepted, so the next step has the most to take into the recurrent state. */
#include "cache/cache.h"
#include "head_bench.h"
#include "model/model.h"

enum { MOST_DRAFTED = 4, DEPTH = 128, STEPS = 4 };

typedef struct {
    workload w;
    ead_executor *executor;
    ead_cache cache;
    ead_page_table table;
    ead_rule greedy;
} draft_bench;

static double run_rows(draft_bench *b, size_t n_rows, size_t n_sure, bool drafts) {
    ead_head_row wants[1 + MOST_DRAFTED];
    int32_t ids[1 + MOST_DRAFTED];
    const size_t position = b->table.length;
    check(ead_cache_grow(&b->cache, &b->table, position + n_rows) ? EAD_OK : ead_fail_nomem(&err));
    ead_run run = ead_cache_run(&b->cache, &b->table, b->w.tokens + position, position, n_rows, n_sure);
    run.n_wanted = n_rows - n_sure + !drafts;
    for (size_t i = 0; i < run.n_wanted; i++)
        wants[i] = (ead_head_row){.want = EAD_WANT_TOKEN, .rule = &b->greedy};
    const ead_plan plan = {
        .runs = &run, .n_runs = 1, .n_rows = n_rows, .wants = wants, .n_wants = run.n_wanted, .ids = ids};
    const double start = now(&b->w);
    check((drafts ? b->executor->draft : b->executor->run)(b->executor, &plan, &err));
    const double seconds = now(&b->w) - start;
    if (!drafts)
        ead_cache_commit(&b->cache, &b->table, b->w.tokens, position + n_rows);
    return seconds;
}

/* The first step only sets the scene. */
static double time_steps(draft_bench *b, size_t drafted) {
    double seconds = 0;
    run_rows(b, 1 + drafted, 1, false);
    for (size_t i = 0; i < STEPS; i++)
        seconds += run_rows(b, 1 + drafted, 1, false);
    return seconds / STEPS;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *what, double *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    printf("%-28s %.2f (%.2f-%.2f)\n", what, values[count / 2], values[0], values[count - 1]);
}

static void measure(draft_bench *b, size_t rounds) {
    double *figures = reserve((2 + MOST_DRAFTED) * rounds, sizeof *figures);
    double *drafting = figures + (1 + MOST_DRAFTED) * rounds;
    run_rows(b, DEPTH, DEPTH, false);
    for (size_t round = 0; round < rounds; round++) {
        const double plain = time_steps(b, 0);
        figures[round] = 1e3 * plain;
        for (size_t drafted = 1; drafted <= MOST_DRAFTED; drafted++)
            figures[drafted * rounds + round] = time_steps(b, drafted) / plain;
        drafting[round] = b->executor->draft ? run_rows(b, 1, 0, true) / plain : 0;
    }
    report("a plain step, in ms", figures, rounds);
    for (size_t drafted = 1; drafted <= MOST_DRAFTED; drafted++) {
        char what[32];
        snprintf(what, sizeof what, "with %zu drafted, in steps", drafted);
        report(what, figures + drafted * rounds, rounds);
    }
    if (b->executor->draft)
        report("an MTP round, in steps", drafting, rounds);
}

int main(int argc, char **argv) {
    check(argc > 1 ? EAD_OK : ead_fail(&err, EAD_ERR_ARG, "usage: draft_cost MODEL [THREADS [ROUNDS]]"));
    const size_t rounds = count_argument(argc, argv, 3, 7);
    const size_t length = DEPTH + 1 + rounds * (1 + STEPS) * (1 + MOST_DRAFTED) * (2 + MOST_DRAFTED) / 2;
    draft_bench b = {.w = load_workload(argv[1], count_argument(argc, argv, 2, 2), 1, length)};
    b.greedy = ead_rule_defaults();
    b.greedy.temperature = 0;
    const ead_executor_size size = {.max_rows = DEPTH,
                                    .max_runs = 1,
                                    .capacity = ead_capacity_of_pages(&b.w.model->outline, b.w.pages_each)};
    const ead_backend backend = {.pool = b.w.pool, .screen = EAD_SCREEN_OFF};
    check(ead_executor_create(b.w.model, &backend, size, &b.executor, &err));
    check(ead_cache_init(&b.cache, b.executor, &err));
    ead_carver measured = {0};
    ead_page_table_carve(&measured, length, (ead_partition){0});
    b.table =
        ead_page_table_carve(&(ead_carver){.base = reserve(measured.used, 1)}, length, (ead_partition){0});
    measure(&b, rounds);
    ead_cache_free(&b.cache);
    b.executor->destroy(b.executor);
    free_workload(&b.w);
    return 0;
}
