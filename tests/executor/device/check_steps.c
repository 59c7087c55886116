/* Whole steps of small models: prompts in chunks, a fork, decoding, and drafts that are partly rejected,
 * under random rules and with adapters. Each must also read back just the bytes that its rows ask for. */
#include "executor/device/checks.h"
#include "support/head_samples.h"

enum { SEQUENCES = 2, PAGES = 3, LONGEST = PAGES * EAD_PAGE, MOST_ROWS = 80, MOST_WANTS = 8 };

typedef struct {
    int32_t tokens[LONGEST];
    uint32_t pages[PAGES], windowed[PAGES];
    size_t length, taken_in; /* positions in the cache, and in the recurrent state */
    const ead_adapter *adapter;
} sequence;

typedef struct {
    checker *checker;
    pair pair;
    uint64_t dice;
    size_t vocab;
    bool counts_bytes;
    sequence sequences[SEQUENCES];
} session;

/* What one sequence does in a step. Its last rows are wanted, and the last of those may be a draft's. */
typedef struct {
    size_t rows, wanted, drafted;
} move;

typedef struct {
    ead_head_row wants[SEQUENCES * MOST_WANTS];
    int32_t ids[SEQUENCES * MOST_WANTS];
    float logprobs[SEQUENCES * MOST_WANTS];
    ead_top top[SEQUENCES * MOST_WANTS][EAD_MAX_TOP];
    uint32_t extras[SEQUENCES * MOST_WANTS][SAMPLE_VOCAB / 32];
} results;

static void run_on(ead_executor *executor, ead_plan plan, bool drafts, results *r) {
    memset(r->extras, 0, sizeof r->extras);
    for (size_t i = 0; i < plan.n_wants; i++) {
        r->wants[i] = plan.wants[i];
        r->wants[i].top = r->top[i];
        r->wants[i].rank = plan.wants[i].rank ? r->extras[i] : NULL;
        r->wants[i].sampling_mask = plan.wants[i].sampling_mask ? r->extras[i] : NULL;
    }
    plan.wants = r->wants;
    plan.ids = r->ids;
    plan.logprobs = r->logprobs;
    ead_error err;
    succeed((drafts ? executor->draft : executor->run)(executor, &plan, &err), &err);
}

/* Returns the bytes that it should bring back. */
static size_t add_want(session *s, ead_plan *plan, bool may_be_drafted) {
    static sample samples[SEQUENCES * MOST_WANTS];
    static uint32_t wanted;
    random_sample(&s->dice, &samples[plan->n_wants], s->vocab);
    ead_head_row *row = memcpy(&plan->wants[plan->n_wants], &samples[plan->n_wants].row, sizeof *row);
    plan->n_wants++;
    row->drafted = may_be_drafted && row->n_ids > 0 && one_in(&s->dice, 4);
    row->rank = row->want == EAD_WANT_SCORE && !row->rule->processed_logprobs ? &wanted : NULL;
    row->sampling_mask = ead_has_sampling_mask(row, s->vocab) && one_in(&s->dice, 2) ? &wanted : NULL;
    const size_t extra = row->rank ? 4 : row->sampling_mask ? 4 * ead_div_up(s->vocab, 32) : 0;
    return extra + (row->want == EAD_WANT_TOKEN ? 4 : 8 + 8 * row->n_top);
}

static void compare_plan(session *s, ead_plan plan, bool drafts, size_t bytes) {
    static results want, got;
    checker *c = s->checker;
    const uint64_t before = c->device->bytes_read;
    run_on(s->pair.cpu, plan, drafts, &want);
    run_on(s->pair.device, plan, drafts, &got);
    REQUIRE(!s->counts_bytes || c->device->bytes_read - before == bytes);
    same_ids(c, want.ids, got.ids, plan.n_wants);
    same_floats(c, "a logprob", want.logprobs, got.logprobs, plan.n_wants);
    for (size_t i = 0; i < plan.n_wants; i++) {
        same_top(c, want.top[i], got.top[i], plan.wants[i].n_top);
        same_ids(c, (int32_t *)want.extras[i], (int32_t *)got.extras[i],
                 ead_extra_words(&plan.wants[i], s->vocab));
    }
}

static ead_run run_of(const session *s, uint32_t index, size_t position, move m) {
    const sequence *q = &s->sequences[index];
    return (ead_run){
        .tokens = q->tokens + position,
        .slots = {q->pages, q->windowed},
        .position = position,
        .n_rows = m.rows,
        .n_wanted = m.wanted,
        .long_context = index == 1,
        .adapter = q->adapter,
        .state = {.slot = index, .place = 1 - index, .before = q->taken_in, .after = q->taken_in},
    };
}

/* Some of each draft is then rejected, and other tokens take its place. */
static void check_step(session *s, move first, move second) {
    const move moves[SEQUENCES] = {first, second};
    ead_head_row wants[SEQUENCES * MOST_WANTS];
    ead_run runs[SEQUENCES];
    ead_save saves[SEQUENCES];
    ead_plan plan = {runs, .wants = wants};
    size_t bytes = 0;
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        sequence *q = &s->sequences[i];
        if (moves[i].rows == 0)
            continue;
        ead_run *run = &runs[plan.n_runs++];
        *run = run_of(s, i, q->length, moves[i]);
        run->state.after = q->length + moves[i].rows - moves[i].drafted;
        saves[i] = (ead_save){.position = (uint32_t)q->taken_in + 1, .slot = SEQUENCES + i};
        run->state.saves = &saves[i];
        run->state.n_saves = 1;
        q->taken_in = run->state.after;
        q->length = q->taken_in + random_below(&s->dice, moves[i].drafted + 1);
        plan.n_rows += moves[i].rows;
        for (size_t k = 0; k < moves[i].wanted; k++)
            bytes += add_want(s, &plan, k > 0);
    }
    compare_plan(s, plan, false, bytes);
    for (sequence *q = s->sequences; q < s->sequences + SEQUENCES; q++)
        for (size_t i = q->length; i < LONGEST; i++)
            q->tokens[i] = (int32_t)random_below(&s->dice, s->vocab);
}

static void check_mtp_rounds(session *s) {
    for (size_t round = 0; s->pair.cpu->draft && round < 2; round++) {
        ead_head_row wants[SEQUENCES];
        ead_run runs[SEQUENCES];
        ead_plan plan = {runs, SEQUENCES, SEQUENCES, .wants = wants};
        size_t bytes = 0;
        for (uint32_t i = 0; i < SEQUENCES; i++) {
            runs[i] = run_of(s, i, s->sequences[i].length + round, (move){.rows = 1, .wanted = 1});
            runs[i].adapter = NULL;
            bytes += add_want(s, &plan, false);
        }
        compare_plan(s, plan, true, bytes);
    }
}

static void fork_first(session *s) {
    ead_executor *const executors[] = {s->pair.cpu, s->pair.device};
    const sequence *from = &s->sequences[0];
    sequence *to = &s->sequences[1];
    to->length = from->length;
    to->taken_in = from->taken_in;
    to->pages[0] = from->pages[0];
    to->windowed[0] = from->windowed[0];
    for (size_t i = 0; i < 2; i++) {
        executors[i]->copy_slot(executors[i], EAD_PAGED, to->pages[1], from->pages[1]);
        if (executors[i]->outline->window)
            executors[i]->copy_slot(executors[i], EAD_WINDOWED, to->windowed[1], from->windowed[1]);
        if (ead_state_bytes(executors[i]->outline))
            executors[i]->copy_slot(executors[i], EAD_RECURRENT, 1, 0);
    }
}

/* The adapters change on the way, so that the device's array of them fills. */
static void check_decoder(session *s, ead_adapter *const adapters[2], size_t round) {
    const move none = {0}, one = {.rows = 1, .wanted = 1};
    check_step(s, (move){.rows = 30}, none);
    check_step(s, (move){.rows = round % 4 ? 35 : 65}, none);
    fork_first(s);
    s->sequences[1].adapter = adapters[0];
    check_step(s, (move){.rows = round % 4 ? 3 : 32, .wanted = 1}, (move){.rows = 9, .wanted = MOST_WANTS});
    for (size_t i = 0; i < 3; i++)
        check_step(s, one, none);
    s->sequences[0].adapter = adapters[1];
    for (size_t i = 0; i < 2; i++) {
        check_mtp_rounds(s);
        check_step(s, (move){.rows = 5, .wanted = 5, .drafted = 4},
                   (move){.rows = 4, .wanted = 4, .drafted = 3});
    }
    check_step(s, (move){.rows = 2}, one);
    same_slots(s->checker, s->pair);
}

static void check_encoder(session *s) {
    const size_t lengths[SEQUENCES] = {MOST_ROWS - 9, 9},
                 count = MOST_ROWS * s->pair.cpu->outline->head_width;
    ead_executor *const executors[] = {s->pair.cpu, s->pair.device};
    ead_run runs[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        s->sequences[i].tokens[3] = s->sequences[i].tokens[lengths[i] - 1]; /* a separator */
        runs[i] = run_of(s, i, 0, (move){.rows = lengths[i], .wanted = lengths[i]});
    }
    float *hidden = zeroed(2 * count, sizeof *hidden);
    for (size_t i = 0; i < 2; i++) {
        const ead_plan plan = {runs,
                               SEQUENCES,
                               MOST_ROWS,
                               .n_wants = MOST_ROWS,
                               .n_hidden = MOST_ROWS,
                               .hidden = hidden + i * count};
        ead_error err;
        succeed(executors[i]->run(executors[i], &plan, &err), &err);
    }
    same_floats(s->checker, "a hidden state", hidden, hidden + count, count);
    free(hidden);
}

static void check_model(checker *c, size_t round, shape sh, ead_device_tuning tuning) {
    inputs in = {.state = round};
    ead_model *model = generate_model(&in, sh, (ead_layer_range){0});
    ead_adapter *const adapters[] = {generate_adapter(&in, model, 3), generate_adapter(&in, model, 40)};
    const ead_executor_size size = {.max_rows = MOST_ROWS,
                                    .max_runs = SEQUENCES,
                                    .capacity = ead_capacity_of_pages(&model->outline, SEQUENCES * PAGES)};
    const bool experts_on_cpu = sh.n_experts && sh.variant % 3 == 1;
    c->device->tuning = tuning;
    session s = {
        .checker = c,
        .pair = open_pair(c, model, size, experts_on_cpu),
        .dice = round,
        .vocab = model->info.vocab,
        .counts_bytes = !experts_on_cpu,
        .sequences = {{.pages = {4, 0, 3}, .windowed = {2, 5, 1}},
                      {.pages = {1, 5, 2}, .windowed = {0, 3, 4}}},
    };
    for (size_t i = 0; i < SEQUENCES * LONGEST; i++)
        s.sequences[i % SEQUENCES].tokens[i / SEQUENCES] = (int32_t)random_below(&s.dice, s.vocab);
    SUBJECT(c, "model %zu, %s in %s, with %zu threads, %zu groups and tiles from %zu rows", round,
            family_names[sh.family], ead_types[*sh.types].name, tuning.busy_threads, tuning.busy_groups,
            tuning.tiled_rows);
    if (sh.family == ENCODER)
        check_encoder(&s);
    else
        check_decoder(&s, round % 2 ? (ead_adapter *[2]){0} : adapters, round);
    close_pair(s.pair);
    free_adapter(adapters[0]);
    free_adapter(adapters[1]);
    free_generated(model);
}

void check_steps(checker *c) {
    for (size_t round = 0; round < ead_div_up(c->rounds, 2); round++) {
        shape s = start_shape(c, round);
        s.types = &all_types[round % EAD_COUNT(all_types)];
        s.n_types = 1;
        s.hidden = ead_types[*s.types].block_values == 256 ? 256 : round % 2 ? 32 : 96;
        s.inner = 32;
        s.n_heads = 2;
        s.n_kv_heads = 1;
        s.head_dim = round % 4 ? 32 : 16;
        s.n_logits = 700 + round;
        s.context = LONGEST;
        check_model(c, round, s, tuning_of(round));
    }
}

/* A real model's widths, with its arrays packed into buffers as they are in use, under every tuning. The CPU
 * takes its best kernels here, which have scalar's bits and are far quicker. */
void check_sweep(checker *c) {
    static const ead_type types[] = {EAD_Q4_K, EAD_Q5_K, EAD_Q4_K, EAD_Q4_K, EAD_Q4_1};
    c->device->packed_bytes = c->device->largest_buffer;
    c->scalar.isa = EAD_ISA_AUTO;
    for (size_t i = 0; i < ead_min(TUNINGS, ead_div_up(c->rounds, 2)); i++) {
        shape s = {i % 3 ? QWEN : HYBRID,      2, 1024, 3072, 16, 8, 128, 9000, LONGEST, .types = types,
                   .n_types = EAD_COUNT(types)};
        if (s.family == HYBRID) {
            s.n_experts = 32;
            s.n_chosen = 4;
            s.inner = 512;
        }
        s.in_q8 = i % 5 == 4;
        check_model(c, i, s, tuning_of(i));
    }
    c->device->packed_bytes = 0;
    c->scalar.isa = EAD_ISA_SCALAR;
}
