/* Whole steps of small models: prompts in chunks, a fork, decoding and drafts, under random rules. Each must
 * also read back just the bytes that its rows ask for. */
#include "executor/device/checks.h"
#include "support/head_samples.h"

enum { SEQUENCES = 2, PAGES = 3, LONGEST = PAGES * EAD_PAGE, MOST_ROWS = 80, MOST_WANTS = 8 };

typedef struct {
    checker *checker;
    pair pair;
    uint64_t dice;
    size_t vocab;
    int32_t tokens[SEQUENCES][LONGEST];
    uint32_t pages[SEQUENCES][PAGES];
    uint32_t windowed[SEQUENCES][PAGES];
    size_t lengths[SEQUENCES];
} scene;

typedef struct {
    ead_head_row wants[SEQUENCES * MOST_WANTS];
    int32_t ids[SEQUENCES * MOST_WANTS];
    float logprobs[SEQUENCES * MOST_WANTS];
    ead_top top[SEQUENCES * MOST_WANTS][EAD_MAX_TOP];
} results;

static void run_on(ead_executor *executor, ead_plan plan, results *r) {
    for (size_t i = 0; i < plan.n_wants; i++) {
        r->wants[i] = plan.wants[i];
        r->wants[i].top = r->top[i];
    }
    plan.wants = r->wants;
    plan.ids = r->ids;
    plan.logprobs = r->logprobs;
    ead_error err;
    succeed(executor->run(executor, &plan, &err), &err);
}

/* Each sequence takes rows[i] positions, of which the last wanted[i] go to the head. */
static void check_step(scene *s, const size_t rows[SEQUENCES], const size_t wanted[SEQUENCES]) {
    static sample samples[SEQUENCES * MOST_WANTS];
    static results want, got;
    ead_head_row wants[SEQUENCES * MOST_WANTS];
    ead_run runs[SEQUENCES];
    ead_plan plan = {runs, .wants = wants};
    size_t bytes = 0;
    for (size_t i = 0; i < SEQUENCES; i++) {
        if (rows[i])
            runs[plan.n_runs++] = (ead_run){.tokens = s->tokens[i] + s->lengths[i],
                                            .slots = {s->pages[i], s->windowed[i]},
                                            .position = s->lengths[i],
                                            .n_rows = rows[i],
                                            .n_wanted = wanted[i],
                                            .long_context = i == 1};
        plan.n_rows += rows[i];
        s->lengths[i] += rows[i];
        for (size_t k = 0; k < wanted[i]; k++) {
            random_sample(&s->dice, &samples[plan.n_wants], s->vocab);
            ead_head_row *row = memcpy(&wants[plan.n_wants], &samples[plan.n_wants].row, sizeof *row);
            row->drafted = k > 0 && row->n_ids > 0 && one_in(&s->dice, 4);
            bytes += row->want == EAD_WANT_TOKEN ? 4 : 8 + 8 * row->n_top;
            plan.n_wants++;
        }
    }
    checker *c = s->checker;
    const uint64_t before = c->device->bytes_read;
    run_on(s->pair.cpu, plan, &want);
    run_on(s->pair.device, plan, &got);
    REQUIRE(c->device->bytes_read - before == bytes);
    same_ids(c, want.ids, got.ids, plan.n_wants);
    same_floats(c, "a logprob", want.logprobs, got.logprobs, plan.n_wants);
    for (size_t i = 0; i < plan.n_wants; i++)
        same_top(c, want.top[i], got.top[i], wants[i].n_top);
}

static void fork_first(scene *s) {
    ead_executor *const executors[] = {s->pair.cpu, s->pair.device};
    s->lengths[1] = s->lengths[0];
    s->pages[1][0] = s->pages[0][0];
    s->windowed[1][0] = s->windowed[0][0];
    for (size_t i = 0; i < 2; i++) {
        executors[i]->copy_slot(executors[i], EAD_PAGED, s->pages[1][1], s->pages[0][1]);
        if (executors[i]->outline->window)
            executors[i]->copy_slot(executors[i], EAD_WINDOWED, s->windowed[1][1], s->windowed[0][1]);
    }
}

static void check_model(checker *c, size_t round, shape sh) {
    inputs in = {.state = round};
    ead_model *model = generate_model(&in, sh, (ead_layer_range){0});
    scene s = {c,
               open_pair(c, model,
                         (ead_executor_size){MOST_ROWS, SEQUENCES,
                                             ead_capacity_of_pages(&model->outline, SEQUENCES * PAGES)}),
               round,
               model->info.vocab,
               .pages = {{4, 0, 3}, {1, 5, 2}},
               .windowed = {{2, 5, 1}, {0, 3, 4}}};
    for (size_t i = 0; i < SEQUENCES * LONGEST; i++)
        s.tokens[i % SEQUENCES][i / SEQUENCES] = (int32_t)random_below(&s.dice, s.vocab);
    SUBJECT(c, "model %zu, in %s", round, ead_types[*sh.types].name);

    check_step(&s, (size_t[]){30, 0}, (size_t[]){0, 0});
    check_step(&s, (size_t[]){round % 4 ? 35 : 65, 0}, (size_t[]){0, 0});
    fork_first(&s);
    check_step(&s, (size_t[]){round % 4 ? 3 : 32, 9}, (size_t[]){1, MOST_WANTS});
    for (size_t i = 0; i < 3; i++)
        check_step(&s, (size_t[]){1, 0}, (size_t[]){1, 0});
    check_step(&s, (size_t[]){5, 4}, (size_t[]){5, 4});
    check_step(&s, (size_t[]){2, 1}, (size_t[]){0, 1});
    same_pages(c, s.pair);
    close_pair(s.pair);
    free_generated(model);
}

void check_steps(checker *c) {
    for (size_t round = 0; round < ead_div_up(c->rounds, 2); round++) {
        const ead_type type = all_types[round % EAD_COUNT(all_types)]; /* the head's, and the embedding's */
        const size_t hidden = ead_types[type].block_values == 256 ? 256 : round % 2 ? 32 : 288;
        const family kind = (family)((round + round / FAMILIES) % FAMILIES);
        check_model(c, round,
                    (shape){kind, 2, hidden, 32, 2, 1, round % 3 ? 32 : 16, 700 + round, LONGEST, &type, 1});
    }
    if (c->rounds < USUAL_ROUNDS)
        return;
    /* A real model's widths, with its arrays packed into buffers as they are in use. */
    c->device->packed_bytes = c->device->largest_buffer;
    check_model(c, c->rounds,
                (shape){QWEN, 2, 1024, 3072, 16, 8, 128, 9000, LONGEST, all_types, EAD_COUNT(all_types)});
    c->device->packed_bytes = 0;
}
