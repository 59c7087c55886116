/* Each operation of a layer alone, and then with the one after it, to which it may hand its result. The
 * inputs are fresh each time, so extreme and non-finite values reach every kernel without swamping the next.
 */
#include "executor/cpu/cpu.h"
#include "executor/device/checks.h"

enum { MOST_ROWS = 24, MOST_RUNS = 3, RUN_PAGES = 6, N_PAGES = MOST_RUNS * RUN_PAGES };

#define ONE_OF(in, ...) \
    ((const size_t[]){__VA_ARGS__})[next_below(in, sizeof((const size_t[]){__VA_ARGS__}) / sizeof(size_t))]

/* Each type gets a round of its own, with sizes that suit it, and then the types mix. */
static shape choose_shape(inputs *in, size_t round) {
    const size_t n = EAD_COUNT(all_types), first = round % n;
    const bool alone = round / n % 2 == 0, wide = alone && ead_types[all_types[first]].block_values == 256;
    shape s = {(family)((round + round / FAMILIES) % FAMILIES),
               2,
               .n_logits = 40,
               .context = RUN_PAGES * EAD_PAGE,
               .types = all_types + (alone ? first : first / 2),
               .n_types = alone ? 1 : n - first / 2};
    s.hidden = wide ? ONE_OF(in, 256, 512) : alone ? ONE_OF(in, 32, 288, 544) : ONE_OF(in, 8, 50, 256, 259);
    s.inner = round % 6 == 2 ? 17 * EAD_SEGMENT : wide ? 768 : ONE_OF(in, 17, 32, 224, 800);
    s.head_dim = round % 12 == 7 ? EAD_MAX_HEAD_DIM : ONE_OF(in, 16, 32, 64, 80, 128);
    s.n_kv_heads = s.head_dim > 128 ? 1 : ONE_OF(in, 1, 2);
    s.n_heads = s.n_kv_heads * (s.head_dim > 64 ? ONE_OF(in, 1, 2) : ONE_OF(in, 1, 3, 4, 9));
    s.hidden = s.inner > 1024 ? ead_min(s.hidden, 256) : s.hidden;
    return s;
}

typedef struct {
    ead_run runs[MOST_RUNS];
    uint32_t pages[N_PAGES];
    int32_t tokens[MOST_ROWS];
    ead_plan plan;
} workload;

/* Runs start and end around the edges of pages and of the window, and their rows around those of a tile. */
static void choose_runs(inputs *in, workload *w, size_t round) {
    w->plan = (ead_plan){w->runs, .n_runs = round % 5 == 0 ? 1 : 1 + next_below(in, MOST_RUNS)};
    for (uint32_t i = 0; i < N_PAGES; i++)
        w->pages[i] = i * 7 % N_PAGES;
    for (size_t i = 0; i < MOST_ROWS; i++)
        w->tokens[i] = (int32_t)next_below(in, 40);
    for (size_t i = 0; i < w->plan.n_runs; i++) {
        const size_t rows = round % 5 == 0 ? 1 : i ? ONE_OF(in, 1, 2, 7) : ONE_OF(in, 1, 8, 9);
        const size_t position =
            round % 2 ? ONE_OF(in, 0, 60, 63, 64, 118) : ONE_OF(in, 0, 127, 146, 209, 316);
        w->runs[i] =
            (ead_run){.tokens = w->tokens + w->plan.n_rows,
                      .slots = {w->pages + i * RUN_PAGES, w->pages + (MOST_RUNS - 1 - i) * RUN_PAGES},
                      .position = position,
                      .n_rows = rows};
        w->plan.n_rows += rows;
    }
}

static float next_input(inputs *in) {
    return in->flavour == BROKEN && next_below(in, 8) ? next_ordinary(in) : next_float(in);
}

/* The positions before each run; all else is NaN. */
static void fill_cache(inputs *in, pair p, const workload *w, ead_state_kind kind, size_t width) {
    const size_t bytes = p.cpu->outline->slot[kind].own;
    if (bytes == 0)
        return;
    uint16_t *cells = malloc(bytes);
    REQUIRE(cells);
    for (const ead_run *run = w->runs; run < w->runs + w->plan.n_runs; run++) {
        for (size_t start = 0; start < run->position; start += EAD_PAGE) {
            for (size_t i = 0; i < bytes / sizeof *cells; i++) {
                const size_t slot = i / (width * EAD_TILE) % 2 ? i / width % EAD_TILE : i % EAD_TILE;
                const float value = next_below(in, 4096) ? next_ordinary(in) : next_float(in);
                cells[i] = start + slot < run->position ? ead_float_to_f16(value) : 0xFFFF;
            }
            write_both(p, kind, run->slots[kind][start / EAD_PAGE], cells);
        }
    }
    free(cells);
}

static void fill_activations(checker *c, inputs *in, pair p, const ead_program *f, size_t n_rows,
                             float *stream) {
    const ead_cpu *cpu = (ead_cpu *)p.cpu;
    const ead_device_executor *x = (ead_device_executor *)p.device;
    for (size_t which = 0; which < f->n_activations; which++) {
        for (size_t row = 0; row < n_rows; row++) {
            const size_t width = f->widths[which];
            float *values = ead_cpu_row(cpu, which, row);
            if (row % 3 == 1) { /* with blocks that are constant, tiny, or all rounding ties */
                memcpy(values, random_activations(in, width), width * sizeof *values);
                release_inputs(in);
            }
            for (size_t i = 0; row % 3 != 1 && i < width; i++)
                values[i] = next_input(in) * (row == 2 && in->flavour == EXTREME ? 0x1p-103f : 1);
            if (ead_is_live(f->outline.exit, which))
                memcpy(stream + row * width, values, width * sizeof *values);
            ead_device_write(c->device,
                             ead_device_at(x->activations[which], row * x->strides[which] * sizeof(float)),
                             values, width * sizeof *values);
        }
    }
    ead_device_await_writes(c->device);
}

static void compare_result(checker *c, pair p, const ead_program *f, size_t which, size_t n_rows) {
    const ead_device_executor *x = (ead_device_executor *)p.device;
    float *got = malloc(n_rows * x->strides[which] * sizeof *got);
    REQUIRE(got);
    ead_device_read(c->device, got, x->activations[which], n_rows * x->strides[which] * sizeof *got);
    for (size_t row = 0; row < n_rows; row++)
        same_floats(c, "a row", ead_cpu_row((ead_cpu *)p.cpu, which, row), got + row * x->strides[which],
                    f->widths[which]);
    free(got);
}

/* Runs `count` operations from `first`, on a stream that the plan brings unless they start with the
 * embedding.
 */
static void check_part(checker *c, inputs *in, pair p, const ead_weight_set *whole, workload *w, size_t first,
                       size_t count) {
    static ead_weight_set part;
    part.weights = whole->weights;
    part.program = whole->program;
    part.program.ops += first;
    part.program.n_ops = count;
    if (first > 0)
        part.program.outline.entry = part.program.outline.exit;
    part.serial++;

    const size_t n = w->plan.n_rows * part.program.outline.exit.width;
    float *streams = malloc(2 * n * sizeof *streams);
    REQUIRE(streams);
    fill_activations(c, in, p, &part.program, w->plan.n_rows, streams);
    memcpy(streams + n, streams, n * sizeof *streams);
    ead_executor *const executors[] = {p.cpu, p.device};
    for (size_t i = 0; i < 2; i++) {
        ead_error err;
        w->plan.stream = streams + i * n;
        executors[i]->use_weights(executors[i], &part);
        succeed(executors[i]->run(executors[i], &w->plan, &err), &err);
    }
    const ead_op *last = &part.program.ops[count - 1];
    if (ead_is_live(part.program.outline.exit, last->out))
        same_floats(c, "the stream", streams, streams + n, n);
    else
        compare_result(c, p, &part.program, last->out, w->plan.n_rows);
    if (last->kind == EAD_OP_ATTEND)
        same_pages(c, p);
    free(streams);
}

void check_operations(checker *c) {
    for (size_t round = 0; round < c->rounds; round++) {
        inputs in = {.state = round, .flavour = (flavour)((round + round / 12) % FLAVOURS)};
        const shape s = choose_shape(&in, round);
        const flavour of_inputs = in.flavour;
        in.flavour = of_inputs == BROKEN && round % 2 ? ORDINARY : of_inputs;
        ead_model *model = generate_model(&in, s, (ead_layer_range){0, 1});
        in.flavour = of_inputs;
        const pair p = open_pair(
            c, model,
            (ead_executor_size){MOST_ROWS, MOST_RUNS, ead_capacity_of_pages(&model->outline, N_PAGES)});
        if (round % 4 == 2) /* so that attention goes in slices */
            ((ead_device_executor *)p.device)->partial_floats =
                2 * ead_device_partial_floats(&((ead_device_executor *)p.device)->heads, RUN_PAGES);
        workload w;
        choose_runs(&in, &w, round);
        for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
            fill_cache(&in, p, &w, kind, s.head_dim);
        const ead_weight_set *set = model->current->set;
        for (size_t i = 0; i < set->program.n_ops; i++) {
            const ead_op *op = &set->program.ops[i];
            const bool hands_on = op->kind == EAD_OP_ATTEND ||
                                  (op->kind == EAD_OP_PROJECT && op->project.activation != EAD_LINEAR);
            for (size_t count = 1; count <= 1u + hands_on; count++) {
                SUBJECT(c, "round %zu, %zu operations from %zu", round, count, i);
                check_part(c, &in, p, set, &w, i, count);
            }
        }
        close_pair(p);
        free_generated(model);
    }
}
