/* screen MODEL none|q8_0 POSITIONS TEXT_FILE...
 *
 * Takes the hidden state at each position of real text, and draws from it with the screen and without, under
 * each rule in turn. Reports the share of the head's bytes and of its time that the screen takes, and fails
 * if two draws differ. */
#include <stdio.h>

#include "base/float_modes.h"
#include "base/system.h"
#include "executor/cpu/cpu.h"
#include "head/state.h"

enum { WINDOW = EAD_PAGE * 4 };

static ead_error err;

static void check(ead_status status) {
    if (status != EAD_OK) {
        fprintf(stderr, "screen: %s\n", err.message);
        exit(EXIT_FAILURE);
    }
}

typedef struct {
    const char *name;
    ead_rule rule;
    size_t draws;
    double bytes, seconds[2];
} screen_trial;

static const ead_bias bias[] = {{11, EAD_BAN}, {30, 4}, {262, -3}};

#define RULE(...) \
    { .top_p = 1, .repetition_penalty = 1, __VA_ARGS__ }
static screen_trial trials[] = {
    {.name = "greedy", .rule = RULE(.temperature = 0)},
    {.name = "a draw at 1", .rule = RULE(.temperature = 1)},
    {.name = "at 0.7, with bias and penalties",
     .rule = {0.7f, 0, 1, 0, 1.2f, 0.5f, 0.1f, bias, 3, 0, false, {0}}},
    {.name = "min-p 0.05", .rule = RULE(.temperature = 1, .min_p = 0.05f)},
    {.name = "top-k 20, top-p 0.95", .rule = {0.7f, 20, 0.95f, 0, 1, 0, 0, NULL, 0, 0, false, {0}}},
};

typedef struct {
    ead_cpu *cpu;
    ead_head *heads[2]; /* plain, and screened */
    size_t done, wanted;
} screen_bench;

static void draw(screen_bench *b, const float *hidden, const int32_t *ids, size_t n_ids) {
    screen_trial *t = &trials[b->done++ % EAD_COUNT(trials)];
    const ead_head_row row = {.want = EAD_WANT_TOKEN, .rule = &t->rule, .ids = ids, .n_ids = n_ids};
    const uint64_t before = b->heads[1]->screen.bytes_read;
    int32_t picks[2];
    for (size_t side = 0; side < 2; side++) {
        const double started = ead_seconds();
        check(ead_head_from_hidden(b->heads[side], hidden, 0, &row, 1, &picks[side], NULL, &err));
        t->seconds[side] += ead_seconds() - started;
    }
    if (picks[0] != picks[1] || b->heads[1]->screen.bytes_read == before)
        check(ead_fail(&err, EAD_ERR_MISMATCH, "position %zu, %s: %s", b->done, t->name,
                       picks[0] != picks[1] ? "the draws differ" : "the screen was not used"));
    t->draws++;
    t->bytes += (double)(b->heads[1]->screen.bytes_read - before);
}

/* The executor leaves the wanted rows' last hidden states in place. */
static void run_window(screen_bench *b, const int32_t *ids, size_t count) {
    static const uint32_t pages[] = {0, 1, 2, 3};
    static ead_head_row nothing[WINDOW];
    int32_t picks[WINDOW];
    ead_run run = {.tokens = ids, .slots = {pages, pages}, .n_rows = count, .n_wanted = count};
    check(b->cpu->base.run(&b->cpu->base,
                           &(ead_plan){.runs = &run,
                                       .n_runs = 1,
                                       .n_rows = count,
                                       .wants = nothing,
                                       .n_wants = count,
                                       .ids = picks,
                                       .logprobs = NULL},
                           &err));
    for (size_t i = 0; i < count; i++)
        draw(b, ead_cpu_row(b->cpu, b->cpu->program->head_input, i), ids, i + 1);
}

static void run_file(screen_bench *b, const char *path) {
    ead_file file;
    ead_tokens text;
    check(ead_file_open(path, &file, &err));
    check(ead_tokenize(b->cpu->model, (const char *)file.bytes, file.size, true, &text, &err));
    for (size_t at = 0; at < text.count && b->done < b->wanted; at += WINDOW)
        run_window(b, text.ids + at, ead_min(ead_min(WINDOW, text.count - at), b->wanted - b->done));
    ead_free(text.ids);
    ead_file_close(&file);
}

static void build_sketch(ead_head *head) {
    ead_screen_state *s = &head->screen;
    const double started = ead_seconds();
    if (s->mode == EAD_SCREEN_OFF ||
        !ead_sketch_build(&s->sketch, &head->weights, &head->kernels, head->pool))
        check(ead_fail(&err, EAD_ERR_UNSUPPORTED, "this head cannot be screened"));
    s->state = EAD_BUILT;
    printf("the head is %.0f MB of %s; its sketch takes %.0f MB and %.2f s\n",
           1e-6 * (double)ead_matrix_bytes(&head->weights), ead_types[head->weights.type].name,
           1e-6 * (double)s->region_size, ead_seconds() - started);
}

int main(int argc, char **argv) {
    if (argc < 5 || (strcmp(argv[2], "none") != 0 && strcmp(argv[2], "q8_0") != 0)) {
        fputs("usage: screen MODEL none|q8_0 POSITIONS TEXT_FILE...\n", stderr);
        return 2;
    }
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_model_options load = ead_model_defaults();
    load.quant = strcmp(argv[2], "q8_0") == 0 ? EAD_QUANT_Q8_0 : EAD_QUANT_NONE;
    ead_model *model;
    ead_pool *pool;
    ead_executor *executors[2];
    check(ead_model_load(argv[1], &load, &model, &err));
    check(ead_pool_create(0, &pool, &err));
    screen_bench b = {.wanted = strtoul(argv[3], NULL, 10)};
    for (size_t side = 0; side < 2; side++) {
        check(ead_executor_create(
            model, &(ead_backend){.pool = pool, .screen = side ? EAD_SCREEN_ON : EAD_SCREEN_OFF},
            (ead_executor_size){.max_rows = WINDOW,
                                .max_runs = 1,
                                .capacity = ead_capacity_of_pages(&model->outline, WINDOW / EAD_PAGE)},
            &executors[side], &err));
        b.cpu = (ead_cpu *)executors[side];
        b.heads[side] = b.cpu->head;
    }
    build_sketch(b.heads[1]);
    for (int i = 4; i < argc && b.done < b.wanted; i++)
        run_file(&b, argv[i]);

    for (const screen_trial *t = trials; t < trials + EAD_COUNT(trials); t++)
        printf("%-32s %5.1f%% of the bytes, %5.1f%% of %.0f us\n", t->name,
               100 * t->bytes / (double)t->draws / (double)ead_matrix_bytes(&b.heads[0]->weights),
               100 * t->seconds[1] / t->seconds[0], 1e6 * t->seconds[0] / (double)t->draws);
    printf("%zu positions gave the same draws\n", b.done);
    executors[0]->destroy(executors[0]);
    executors[1]->destroy(executors[1]);
    ead_pool_destroy(pool);
    ead_model_free(model);
    return EXIT_SUCCESS;
}
