/* Measures what a draw with top-p 0.95 and 300 biases adds to a greedy decoding step.
 *
 * Each position is decoded several times each way, in turns. A step's work is the same every time, so its
 * fastest try is the least disturbed. Positions are then averaged, which keeps the cost of the one draw in
 * twenty that must find top-p's cut. A second greedy way shows what the method reads for no difference. */
#include "head_bench.h"
#include "model/model.h"

enum { GREEDY, DRAW, CONTROL, WAYS, BIASES = 300 };

static double time_step(ead_executor *executor, const workload *w, size_t position, const ead_rule *rule) {
    ead_run run = {.tokens = w->tokens + position,
                   .slots = {w->pages, w->pages},
                   .position = position,
                   .n_rows = 1,
                   .n_wanted = 1};
    ead_head_row want = {.want = EAD_WANT_TOKEN, .rule = rule, .ids = w->tokens, .n_ids = position + 1};
    int32_t id;
    const double start = now(w);
    check(executor->run(executor,
                        &(ead_plan){.runs = &run,
                                    .n_runs = 1,
                                    .n_rows = 1,
                                    .wants = &want,
                                    .n_wants = 1,
                                    .ids = &id,
                                    .logprobs = NULL},
                        &err));
    const double seconds = now(w) - start;
    check(ead_id_status(id, &err));
    return seconds;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 5)
        check(ead_fail(&err, EAD_ERR_ARG, "usage: head_step MODEL [THREADS [POSITIONS [TRIES]]]"));
    const size_t positions = ead_max(2, count_argument(argc, argv, 3, 200));
    const size_t tries = count_argument(argc, argv, 4, 6);
    workload w = load_workload(argv[1], count_argument(argc, argv, 2, 0), 1, positions);
    ead_executor *executor;
    check(ead_executor_create(
        w.model, &(ead_backend){.pool = w.pool},
        (ead_executor_size){
            .max_rows = 1, .max_runs = 1, .capacity = ead_capacity_of_pages(&w.model->outline, w.pages_each)},
        &executor, &err));

    ead_bias bias[BIASES];
    for (size_t i = 0; i < BIASES; i++)
        bias[i] = (ead_bias){(int32_t)(i * w.info.vocab / BIASES), i % 10 ? (float)(i % 5) - 2.5f : EAD_BAN};
    ead_rule rules[WAYS] = {ead_rule_defaults(), ead_rule_defaults(), ead_rule_defaults()};
    rules[GREEDY].temperature = rules[CONTROL].temperature = 0;
    rules[DRAW].top_p = 0.95f;
    rules[DRAW].bias = bias;
    rules[DRAW].n_bias = BIASES;

    const double n = (double)positions;
    double step = 0, added[WAYS] = {0}, squares[WAYS] = {0};
    for (size_t position = 0; position < positions; position++) {
        double best[WAYS] = {INFINITY, INFINITY, INFINITY};
        for (size_t turn = 0; turn < tries * WAYS; turn++) {
            const size_t way = (position + turn) % WAYS;
            best[way] = fmin(best[way], time_step(executor, &w, position, &rules[way]));
        }
        step += best[GREEDY] / n;
        for (size_t way = DRAW; way < WAYS; way++) {
            added[way] += (best[way] - best[GREEDY]) / n;
            squares[way] += pow(best[way] - best[GREEDY], 2) / n;
        }
    }

    printf("%zu tokens, %s, %zu threads; %zu positions, best of %zu tries\n", w.info.vocab,
           w.info.weight_types, ead_pool_size(w.pool), positions, tries);
    printf("a greedy step takes %.3f ms\n", 1e3 * step);
    for (size_t way = DRAW; way < WAYS; way++)
        printf("%-17s %+.3f ms, %+.2f%% (standard error %.2f%%)\n",
               way == DRAW ? "the draw adds" : "greedy again adds", 1e3 * added[way], 100 * added[way] / step,
               100 * sqrt(fmax(0, squares[way] - pow(added[way], 2)) / (n - 1)) / step);
    executor->destroy(executor);
    free_workload(&w);
    return 0;
}
