/* Each operation of a layer alone, and then with the one after it, to which it may hand its result. The
 * inputs are fresh each time, so extreme and non-finite values reach every kernel without swamping the next.
 */
#include "executor/cpu/cpu.h"
#include "executor/device/checks.h"

enum { MOST_ROWS = 280, MOST_RUNS = 3, RUN_PAGES = 7, N_PAGES = MOST_RUNS * RUN_PAGES, VOCAB = 40 };

#define ONE_OF(in, ...) \
    ((const size_t[]){__VA_ARGS__})[next_below(in, sizeof((const size_t[]){__VA_ARGS__}) / sizeof(size_t))]

/* Many experts are narrow, so that they are quick to make. */
static void choose_experts(inputs *in, shape *s) {
    const bool are_many = s->variant % 5 == 1 && s->hidden <= 288;
    s->n_experts = are_many ? (s->hidden <= 50 ? EAD_MOST_EXPERTS : 260) : ONE_OF(in, 5, 8, 16);
    s->n_chosen = are_many ? EAD_MOST_CHOSEN : ONE_OF(in, 1, 2, 4);
    s->inner = are_many ? 32 : s->inner % EAD_SEGMENT ? ead_min(s->inner, 288) : EAD_SEGMENT;
}

/* Each type gets a round of its own, with sizes that suit it, and then the types mix. */
static shape choose_shape(const checker *c, inputs *in, size_t round) {
    const size_t n = EAD_COUNT(all_types), first = round % n;
    const bool alone = round / n % 2 == 0, wide = alone && ead_types[all_types[first]].block_values == 256;
    shape s = start_shape(c, round);
    s.n_logits = VOCAB;
    s.context = RUN_PAGES * EAD_PAGE;
    s.types = all_types + (alone ? first : first / 2);
    s.n_types = alone ? 1 : n - first / 2;
    s.hidden = wide ? ONE_OF(in, 256, 512) : alone ? ONE_OF(in, 32, 288, 544) : ONE_OF(in, 8, 50, 256, 259);
    s.inner = round % 5 == 2 ? 17 * EAD_SEGMENT : wide ? 768 : ONE_OF(in, 17, 32, 224, 800);
    s.head_dim = round % 8 == 7 ? EAD_MAX_HEAD_DIM : ONE_OF(in, 16, 32, 64, 80, 128);
    s.n_kv_heads = s.head_dim > 128 ? 1 : ONE_OF(in, 1, 2);
    s.n_heads = s.n_kv_heads * (s.head_dim > 64 ? ONE_OF(in, 1, 2) : ONE_OF(in, 1, 3, 4, 9));
    s.hidden = s.inner > 1024 || s.family == STREAMS ? ead_min(s.hidden, 256) : s.hidden;
    if (s.n_experts)
        choose_experts(in, &s);
    return s;
}

/* ---- Runs ---- */

typedef struct {
    ead_run runs[MOST_RUNS];
    uint32_t pages[N_PAGES];
    int32_t tokens[MOST_ROWS];
    ead_save saves[MOST_RUNS];
    ead_plan plan;
} workload;

/* Some of its rows are sure, and the state after one of those is saved. */
static ead_run_state choose_state(inputs *in, workload *w, uint32_t index) {
    const ead_run *run = &w->runs[index];
    const size_t n_sure = run->n_rows - next_below(in, ead_min(run->n_rows, EAD_MAX_DRAFT));
    w->saves[index] = (ead_save){.position = (uint32_t)(run->position + 1 + next_below(in, n_sure)),
                                 .slot = MOST_RUNS + index};
    return (ead_run_state){
        .slot = MOST_RUNS - 1 - index,
        .place = index,
        .before = run->position,
        .after = run->position + n_sure,
        .saves = &w->saves[index],
        .n_saves = next_below(in, 2),
    };
}

/* Runs start and end around the edges of pages and of the window, and their rows around those of a tile. */
static void choose_runs(inputs *in, workload *w, const shape *s, size_t round) {
    const bool is_single = round % 5 == 0, is_long = round % 7 == 1 && s->inner < 1024;
    w->plan = (ead_plan){w->runs, .n_runs = is_single ? 1 : 1 + next_below(in, MOST_RUNS)};
    for (uint32_t i = 0; i < N_PAGES; i++)
        w->pages[i] = i * 8 % N_PAGES;
    for (size_t i = 0; i < MOST_ROWS; i++)
        w->tokens[i] = (int32_t)next_below(in, VOCAB);
    const size_t longest = s->family == ENCODER && s->head_dim <= 128 ? EAD_SEGMENT + 5 : EAD_TILED_ROWS + 3;
    for (uint32_t i = 0; i < w->plan.n_runs; i++) {
        const size_t position =
            round % 2 ? ONE_OF(in, 0, 60, 63, 64, 121) : ONE_OF(in, 0, 127, 146, 250, 316);
        w->runs[i] = (ead_run){
            .tokens = w->tokens + w->plan.n_rows,
            .slots = {w->pages + i * RUN_PAGES, w->pages + (MOST_RUNS - 1 - i) * RUN_PAGES},
            .position = s->family == ENCODER ? 0 : position,
            .n_rows = is_single ? 1
                      : i       ? ONE_OF(in, 1, 2, 7)
                      : is_long ? longest
                                : ONE_OF(in, 1, 8, 9),
        };
        w->runs[i].state = choose_state(in, w, i);
        w->plan.n_rows += w->runs[i].n_rows;
    }
}

/* ---- What the slots hold: the positions before each run. All else is NaN. ---- */

static float next_cell(inputs *in) {
    return next_below(in, 4096) ? next_ordinary(in) : next_float(in);
}

static size_t position_of_cell(const ead_op *op, size_t start, size_t i) {
    if (op->kind == EAD_OP_KEEP)
        return (start / op->keep.ratio + i / op->keep.width + 1) * op->keep.ratio - 1;
    const size_t width = ead_attention_of(op)->heads.width;
    const bool is_by_row = op->kind == EAD_OP_ATTEND_LATENT || i / (width * EAD_TILE) % 2;
    return start + (is_by_row ? i / width : i) % EAD_TILE;
}

static void fill_q8_tile(inputs *in, uint8_t *bytes, size_t width, size_t n_filled) {
    for (size_t slot = 0; slot < n_filled; slot++) {
        float key[EAD_MAX_HEAD_DIM], value[EAD_MAX_HEAD_DIM];
        for (size_t d = 0; d < width; d++) {
            key[d] = next_cell(in);
            value[d] = next_cell(in);
        }
        ead_q8_store(ead_q8_tile_at(bytes, width), slot, key, value, width);
    }
}

/* Every third entry repeats the first, which makes ties in a selection. */
static void fill_part(inputs *in, const ead_op *op, uint8_t *bytes, size_t start, size_t end) {
    if (op->state == EAD_RECURRENT) {
        for (size_t i = 0; i < op->state_bytes / sizeof(float); i++)
            ((float *)bytes)[i] = next_cell(in);
    } else if (op->kind == EAD_OP_ATTEND && op->attend.heads.in_q8) {
        for (size_t at = 0; at < op->state_bytes; at += ead_kv_tile_bytes(&op->attend.heads))
            fill_q8_tile(in, bytes + at, op->attend.heads.width, ead_min(EAD_PAGE, end - start));
    } else if (op->kind != EAD_OP_EXPERTS) {
        uint16_t *cells = (uint16_t *)bytes;
        for (size_t i = 0; i < op->state_bytes / sizeof *cells; i++) {
            const bool repeats = op->kind == EAD_OP_KEEP && i / op->keep.width % 3 == 2;
            if (position_of_cell(op, start, i) < end)
                cells[i] = repeats ? cells[i % op->keep.width] : ead_float_to_f16(next_cell(in));
        }
    }
}

static void fill_slots(inputs *in, pair p, const ead_run *run, ead_state_kind kind) {
    const ead_program *program = &p.set->program;
    const size_t size = program->outline.slot[kind].own,
                 apart = kind == EAD_RECURRENT ? run->position : EAD_PAGE;
    uint8_t *bytes = malloc(size + 1);
    REQUIRE(bytes);
    for (size_t start = 0; size && start < run->position; start += apart) {
        memset(bytes, 0xFF, size);
        for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++)
            if (op->state == kind && op->state_bytes)
                fill_part(in, op, bytes + op->state_offset, start, run->position);
        write_both(p, kind, kind == EAD_RECURRENT ? run->state.slot : run->slots[kind][start / EAD_PAGE],
                   bytes);
    }
    free(bytes);
}

/* ---- Activations ---- */

static float next_input(inputs *in) {
    return in->flavour == BROKEN && next_below(in, 8) ? next_ordinary(in) : next_float(in);
}

/* Every third row has blocks that are constant, tiny, or all rounding ties. */
static void fill_row(inputs *in, float *values, size_t width, size_t row) {
    if (row % 3 == 1) {
        memcpy(values, random_activations(in, width), width * sizeof *values);
        release_inputs(in);
    }
    for (size_t i = 0; row % 3 != 1 && i < width; i++)
        values[i] = next_input(in) * (row == 2 && in->flavour == EXTREME ? 0x1p-103f : 1);
}

static void fill_selection(inputs *in, float *values, const ead_latent_op *op, size_t position) {
    const size_t seen = (position + 1) / op->entries.ratio;
    for (size_t i = 0; i < op->n_selected; i++)
        values[i] = (float)next_below(in, ead_max(seen, 1));
    if (in->flavour == BROKEN && next_below(in, 4) == 0)
        values[0] = NAN;
}

/* Coarse logits make ties between experts. */
static void shape_inputs(inputs *in, const ead_cpu *cpu, const ead_op *op, const ead_plan *plan) {
    size_t row = 0;
    for (const ead_run *run = plan->runs; run < plan->runs + plan->n_runs; run++) {
        for (size_t position = run->position; position < run->position + run->n_rows; position++, row++) {
            float *logits = ead_cpu_row(cpu, op->second, row);
            for (size_t i = 0; op->kind == EAD_OP_EXPERTS && row % 2 && i < op->experts.routing.n_experts;
                 i++)
                logits[i] = floorf(logits[i]);
            if (op->kind == EAD_OP_ATTEND_LATENT && op->latent.n_selected)
                fill_selection(in, ead_cpu_row(cpu, op->third, row), &op->latent, position);
        }
    }
}

/* Only what the operations read. */
static void fill_activations(checker *c, inputs *in, pair p, const ead_program *f, const ead_plan *plan) {
    const ead_cpu *cpu = (ead_cpu *)p.cpu;
    const ead_device_pass *pass = ((ead_device_executor *)p.device)->passes;
    const ead_op *op = f->ops;
    const ead_live_set used = {
        1u << op->in | 1u << op->second | 1u << op->third | 1u << op->out | 1u << op[f->n_ops - 1].out, 0};
    for (size_t which = 0; which < f->n_activations; which++)
        for (size_t row = 0; ead_is_live(used, which) && row < plan->n_rows; row++)
            fill_row(in, ead_cpu_row(cpu, which, row), f->widths[which], row);
    shape_inputs(in, cpu, op, plan);
    for (size_t which = 0; which < f->n_activations; which++)
        for (size_t row = 0; ead_is_live(used, which) && row < plan->n_rows; row++)
            ead_device_write(c->device, ead_floats_on(pass->activations[which], row * pass->strides[which]),
                             ead_cpu_row(cpu, which, row), f->widths[which] * sizeof(float));
    ead_device_await_writes(c->device);
}

/* A selection that failed has only its first value. */
static void compare_result(checker *c, pair p, const ead_program *f, const ead_op *op, size_t n_rows) {
    const ead_device_pass *pass = ((ead_device_executor *)p.device)->passes;
    const size_t stride = pass->strides[op->out];
    float *got = malloc(n_rows * stride * sizeof *got);
    REQUIRE(got);
    ead_device_read(c->device, got, pass->activations[op->out], n_rows * stride * sizeof *got);
    for (size_t row = 0; op->kind != EAD_OP_KEEP && row < n_rows; row++) {
        const float *want = ead_cpu_row((ead_cpu *)p.cpu, op->out, row);
        same_floats(c, "a row", want, got + row * stride,
                    op->kind == EAD_OP_SELECT && isnan(*want) ? 1 : f->widths[op->out]);
    }
    free(got);
}

/* Runs `count` operations from `first`, as a program of their own. */
static void check_part(checker *c, inputs *in, pair p, const ead_plan *plan, size_t first, size_t count) {
    static ead_weight_set parts[2]; /* an executor passes over the set that it has */
    static size_t serial;
    ead_weight_set *part = &parts[++serial % 2];
    part->weights = p.set->weights;
    part->program = p.set->program;
    part->program.ops += first;
    part->program.n_ops = count;
    part->program.outline.exit = (ead_live_set){0};
    part->serial = serial;
    part->holders = 1;

    fill_activations(c, in, p, &part->program, plan);
    ead_executor *const executors[] = {p.cpu, p.device};
    for (size_t i = 0; i < 2; i++) {
        ead_error err;
        executors[i]->use_weights(executors[i], part);
        succeed(executors[i]->run(executors[i], plan, &err), &err);
    }
    compare_result(c, p, &part->program, &part->program.ops[count - 1], plan->n_rows);
    if (part->program.ops->state_bytes)
        same_slots(c, p);
}

static bool may_hand_on(const ead_op *op, const ead_op *end) {
    return op + 1 < end && op[1].kind == EAD_OP_PROJECT && op[1].in == op->out && !op[1].norm;
}

static void check_layer(checker *c, inputs *in, pair p, workload *w, const shape *s, size_t round) {
    const ead_program *program = &p.set->program;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        for (size_t i = 0; i < w->plan.n_runs; i++)
            fill_slots(in, p, &w->runs[i], kind);
    for (size_t i = 0; i < program->n_ops; i++) {
        const ead_op *op = &program->ops[i];
        for (size_t count = 1; count <= 1u + may_hand_on(op, program->ops + program->n_ops); count++) {
            SUBJECT(c, "round %zu, %s in %s: %zu operations from %zu, %s", round, family_names[s->family],
                    ead_types[*s->types].name, count, i, ead_op_name(op->kind));
            check_part(c, in, p, &w->plan, i, count);
        }
    }
}

/* Each kernel for products, on each type: with a gate, and over two segments. */
static void check_products(checker *c, const ead_type *type) {
    static const struct {
        size_t rows, tiled_rows;
    } ways[] = {{1, SIZE_MAX}, {EAD_ROW_TILE + 1, SIZE_MAX}, {EAD_TILED_ROWS / 2 + 1, 2}};
    inputs in = {.state = *type};
    const shape s = {LLAMA, 2, 2 * EAD_SEGMENT, 80, 1, 1, 16, VOCAB, EAD_PAGE, .types = type, .n_types = 1};
    ead_model *model = generate_model(&in, s, (ead_layer_range){0, 1});
    const pair p = open_pair(c, model,
                             (ead_executor_size){.max_rows = EAD_PAGE,
                                                 .max_runs = 1,
                                                 .capacity = ead_capacity_of_pages(&model->outline, 1)},
                             false);
    size_t gated = 0;
    while (p.set->program.ops[gated].kind != EAD_OP_PROJECT || p.set->program.ops[gated].project.n_parts != 2)
        gated++;
    for (size_t i = 0; i < EAD_COUNT(ways); i++) {
        ead_run run = {.slots = {(const uint32_t[]){0}}, .n_rows = ways[i].rows};
        c->device->tuning.tiled_rows = ways[i].tiled_rows;
        SUBJECT(c, "a product of %zu rows in %s", run.n_rows, ead_types[*type].name);
        check_part(c, &in, p, &(ead_plan){&run, .n_runs = 1, .n_rows = run.n_rows}, gated, 1);
    }
    close_pair(p);
    free_generated(model);
}

void check_operations(checker *c) {
    for (size_t i = 0;
         (c->only == LLAMA || c->only == FAMILIES) && i < ead_min(c->rounds, EAD_COUNT(all_types)); i++)
        check_products(c, &all_types[i]);
    for (size_t round = 0; round < c->rounds; round++) {
        inputs in = {.state = round, .flavour = (flavour)((round + round / FAMILIES) % FLAVOURS)};
        const shape s = choose_shape(c, &in, round);
        const flavour of_inputs = in.flavour;
        in.flavour = of_inputs == BROKEN && round % 2 ? ORDINARY : of_inputs;
        ead_model *model = generate_model(&in, s, (ead_layer_range){0, 1});
        ead_adapter *adapter = generate_adapter(&in, model, ONE_OF(&in, 1, 7, 16, 130));
        in.flavour = of_inputs;
        workload w;
        choose_runs(&in, &w, &s, round);
        w.runs[0].adapter = round % 4 == 3 ? adapter : NULL;

        c->device->tuning = tuning_of(round + round / EAD_COUNT(all_types));
        const ead_executor_size size = {.max_rows = w.plan.n_rows,
                                        .max_runs = MOST_RUNS,
                                        .capacity = ead_capacity_of_pages(&model->outline, N_PAGES)};
        const pair p = open_pair(c, model, size, round % 7 == 4);
        ead_device_executor *x = (ead_device_executor *)p.device;
        if (round % 4 == 2) /* so that attention and selection go in slices */
            x->partial_floats = x->most.least_partials;
        check_layer(c, &in, p, &w, &s, round);
        close_pair(p);
        free_adapter(adapter);
        free_generated(model);
    }
}
