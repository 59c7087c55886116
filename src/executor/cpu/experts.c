/* A mixture of experts on the CPU. A *pick* is one row's choice of one expert. The picks are sorted by expert
 * and cut into slabs, so that each expert's weights are read once, however many rows chose it. Four parallel
 * phases then take all experts together:
 *
 *     route    each row makes its picks, and is quantised, once
 *     expand   a task takes a slab through some columns of its expert's gate and up
 *     prepare  each pick's inner row is quantised
 *     reduce   a task takes some columns of the result through every expert's down, in ascending order, which
 *              is the order of each row's sum */
#include <math.h>

#include "executor/cpu/cpu.h"

enum {
    CELLS = EAD_SLAB_ROWS * EAD_TASK_PANELS * EAD_PANEL, /* half of a thread's */
    REDUCED_COLUMNS = 2 * CELLS / EAD_SLAB_ROWS          /* in a task, however many rows there are */
};

typedef struct {
    uint32_t row, slab;
    float weight;
} pick;

/* Consecutive picks of one expert. */
typedef struct {
    const ead_expert *expert;
    size_t first_pick, rows;
    size_t inner;      /* where its rows start in `inner`, and its prepared ones in `prepared`, in floats */
    size_t columns;    /* in a task that expands it */
    size_t first_task; /* of those */
} slab;

typedef struct {
    uint8_t *inputs[2]; /* a slab's rows, prepared for its gate and for its up */
    const slab *held;   /* which slab's those are, or NULL */
    float *sums;        /* [rows][a task's columns] */
} thread_scratch;

struct ead_cpu_experts {
    ead_expert_choice *choices; /* [row][picks of a row] */
    uint32_t *counts;           /* of each expert's picks */
    size_t *ends;               /* for each expert, where they end */
    pick *picks;                /* sorted by expert, and then by row */
    slab *slabs;                /* and one more, which marks the end */
    uint8_t *blocks;            /* each row, quantised alone */
    float *inner;               /* for each slab, [rows][its expert's width in whole blocks] */
    float *prepared;            /* the same, as `down` wants it */
    size_t sums_size;           /* in floats */
    thread_scratch *threads;
};

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    ead_cpu_experts *memory;
    ead_routing routing;
    size_t width;        /* of the input and of the result */
    size_t n_choices;    /* of each row */
    ead_type block_type; /* of any quantised gate or up, or else EAD_F32 */
    size_t n_rows;       /* that make picks */
    size_t n_slabs, tallest;
    size_t reduced_columns; /* in a task */
} mixture;

static size_t inner_width(const ead_expert *expert) {
    return ead_round_up(expert->gate.rows, EAD_BLOCK);
}

/* ---- Memory ---- */

typedef struct {
    size_t width, n_experts, n_choices;
    size_t inner; /* the floats of one row's inner rows */
} mixture_sizes;

static mixture_sizes measure(const ead_program *program) {
    mixture_sizes most = {0};
    for (const ead_op *op = program->ops; op < program->ops + program->n_ops; op++) {
        if (op->kind != EAD_OP_EXPERTS)
            continue;
        const ead_routing *r = &op->experts.routing;
        const ead_expert *experts = op->experts.experts;
        const size_t shared = r->shared ? inner_width(&experts[r->n_experts]) : 0;
        most.width = ead_max(most.width, program->widths[op->in]);
        most.n_experts = ead_max(most.n_experts, ead_expert_count(r));
        most.n_choices = ead_max(most.n_choices, r->n_chosen + (r->shared != EAD_NO_SHARED));
        most.inner = ead_max(most.inner, r->n_chosen * inner_width(experts) + shared);
    }
    return most;
}

ead_cpu_experts *ead_cpu_experts_lay_out(const ead_cpu *cpu, ead_carver *c) {
    const mixture_sizes most = measure(cpu->program);
    if (most.n_experts == 0)
        return NULL;
    const size_t rows = cpu->base.max_rows, threads = ead_pool_size(cpu->pool), picks = rows * most.n_choices;
    ead_cpu_experts *placed, m = {.sums_size = ead_max(rows * REDUCED_COLUMNS, 2 * CELLS)};
    EAD_CARVE(c, placed, 1);
    EAD_CARVE(c, m.choices, picks);
    EAD_CARVE(c, m.counts, most.n_experts);
    EAD_CARVE(c, m.ends, most.n_experts);
    EAD_CARVE(c, m.picks, picks);
    EAD_CARVE(c, m.slabs, most.n_experts + picks / EAD_SLAB_ROWS + 1);
    EAD_CARVE(c, m.blocks, ead_input_size(rows, most.width));
    EAD_CARVE(c, m.inner, rows * most.inner);
    EAD_CARVE(c, m.prepared, rows * most.inner);
    EAD_CARVE(c, m.threads, threads);
    for (size_t t = 0; t < threads; t++) {
        thread_scratch own = {0};
        for (size_t i = 0; i < EAD_COUNT(own.inputs); i++)
            EAD_CARVE(c, own.inputs[i], ead_input_size(EAD_SLAB_ROWS, most.width));
        EAD_CARVE(c, own.sums, m.sums_size);
        if (m.threads)
            m.threads[t] = own;
    }
    if (placed)
        *placed = m;
    return placed;
}

/* ---- Route ---- */

static uint8_t *blocks_of(const mixture *m, size_t row) {
    return m->memory->blocks + ead_input_size(row, m->width);
}

/* In the operation that narrows, an unwanted row only stores its choices. */
static bool makes_picks(const mixture *m, size_t row) {
    const ead_row_place *place = &m->cpu->places[row];
    const ead_run *run = place->run;
    return !m->op->narrows || place->position + run->n_wanted >= run->position + run->n_rows;
}

static void store_choices(const mixture *m, const ead_row_place *place, const ead_expert_choice *choices) {
    const size_t slot = place->run->slots[EAD_PAGED][place->position / EAD_PAGE];
    uint8_t *state = m->cpu->cache[EAD_PAGED] + slot * m->cpu->base.outline->slot[EAD_PAGED].own;
    uint16_t *stored =
        (uint16_t *)(state + m->op->state_offset) + place->position % EAD_PAGE * m->routing.n_chosen;
    for (size_t i = 0; i < m->routing.n_chosen; i++)
        stored[i] = (uint16_t)choices[i].expert;
}

static void route_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const mixture *m = context;
    ead_expert_choice *choices = m->memory->choices + row * m->n_choices;
    ead_cpu_choose(&cpu->kernels, &m->op->experts, ead_cpu_row(cpu, m->op->second, row),
                   cpu->places[row].token, choices);
    if (m->op->state_bytes)
        store_choices(m, &cpu->places[row], choices);
    if (makes_picks(m, row) && !ead_type_is_float(m->block_type))
        cpu->kernels.prepare(blocks_of(m, row), m->block_type, 1, 0, ead_cpu_row(cpu, m->op->in, row),
                             m->width);
}

/* ---- Slabs ---- */

static void sort_picks(const mixture *m) {
    const ead_cpu_experts *memory = m->memory;
    const size_t n_experts = ead_expert_count(&m->routing);
    memset(memory->counts, 0, n_experts * sizeof *memory->counts);
    for (size_t row = 0; row < m->cpu->n_rows; row++)
        for (size_t i = 0; i < m->n_choices && makes_picks(m, row); i++)
            memory->counts[memory->choices[row * m->n_choices + i].expert]++;
    size_t *next = memory->ends;
    for (size_t expert = 0, start = 0; expert < n_experts; start += memory->counts[expert++])
        next[expert] = start;
    for (size_t row = 0; row < m->cpu->n_rows; row++) {
        for (size_t i = 0; i < m->n_choices && makes_picks(m, row); i++) {
            const ead_expert_choice c = memory->choices[row * m->n_choices + i];
            memory->picks[next[c.expert]++] = (pick){.row = (uint32_t)row, .weight = c.weight};
        }
    }
}

static void add_slab(mixture *m, const ead_expert *expert, size_t first_pick, size_t rows) {
    slab *s = &m->memory->slabs[m->n_slabs];
    s->expert = expert;
    s->first_pick = first_pick;
    s->rows = rows;
    s[1].inner = s->inner + rows * inner_width(expert);
    for (size_t i = 0; i < rows; i++)
        m->memory->picks[first_pick + i].slab = (uint32_t)m->n_slabs;
    m->tallest = ead_max(m->tallest, rows);
    m->n_slabs++;
}

/* An expert's slabs are about equally tall. */
static void cut_slabs(mixture *m) {
    m->memory->slabs[0] = (slab){0};
    for (size_t expert = 0, first = 0; expert < ead_expert_count(&m->routing); expert++) {
        const size_t end = m->memory->ends[expert];
        for (size_t left = ead_div_up(end - first, EAD_SLAB_ROWS); left > 0; left--) {
            const size_t rows = ead_min(end - first, ead_round_up(ead_div_up(end - first, left), 4));
            add_slab(m, &m->op->experts.experts[expert], first, rows);
            first += rows;
        }
    }
}

/* The columns of a task that shares `total` with others: whole panels, at most `most`, and all about as many.
 */
static size_t share_columns(size_t total, size_t most) {
    const size_t panels = ead_div_up(total, EAD_PANEL);
    return EAD_PANEL * ead_div_up(panels, ead_div_up(panels, ead_max(1, most / EAD_PANEL)));
}

/* Tasks are as wide as a thread's cells allow, while each thread still gets several. */
static void size_tasks(mixture *m) {
    const size_t threads = ead_pool_size(m->cpu->pool),
                 tasks = threads == 1 ? 1 : EAD_TASKS_PER_THREAD * threads;
    slab *first = m->memory->slabs, *end = first + m->n_slabs;
    size_t all_columns = 0;
    for (const slab *s = first; s < end; s++)
        all_columns += s->expert->gate.rows;
    for (slab *s = first; s < end; s++) {
        s->columns = share_columns(s->expert->gate.rows, ead_min(CELLS / s->rows, all_columns / tasks));
        s[1].first_task = s->first_task + ead_div_up(s->expert->gate.rows, s->columns);
    }
    const size_t room = ead_min(2 * CELLS / m->tallest, m->memory->sums_size / m->cpu->n_rows);
    m->reduced_columns = share_columns(m->width, ead_min(room, m->width / tasks));
}

/* ---- Expand ---- */

static const slab *slab_of_task(const mixture *m, size_t task) {
    size_t low = 0, high = m->n_slabs;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if (m->memory->slabs[middle].first_task <= task)
            low = middle;
        else
            high = middle;
    }
    return &m->memory->slabs[low];
}

static void gather_rows(const mixture *m, const slab *s, ead_type type, uint8_t *input) {
    const ead_cpu *cpu = m->cpu;
    for (size_t i = 0; i < s->rows; i++) {
        const size_t row = m->memory->picks[s->first_pick + i].row;
        if (ead_type_is_float(type))
            cpu->kernels.prepare(input, type, s->rows, i, ead_cpu_row(cpu, m->op->in, row), m->width);
        else
            cpu->kernels.place(input, type, s->rows, i, blocks_of(m, row), m->width);
    }
}

/* Writes [the slab's rows][width], for the matrix's rows from `first`. */
static void multiply(const mixture *m, const ead_matrix *matrix, const float *bias, const slab *s,
                     const void *input, size_t first, size_t width, float *out) {
    m->cpu->kernels.product(&(ead_product){
        .type = matrix->type,
        .panels = ead_matrix_panel(matrix, first),
        .n_panels = width / EAD_PANEL,
        .cols = matrix->cols,
        .input = input,
        .rows = s->rows,
        .out = out,
        .stride = width,
        .reading = m->cpu->kernels.reading,
    });
    for (size_t i = 0; bias && i < s->rows; i++)
        m->cpu->kernels.add(out + i * width, out + i * width, bias + first, width);
}

/* A thread's tasks are mostly consecutive, so it seldom gathers one slab twice. */
static void expand_task(void *context, size_t task, size_t thread) {
    const mixture *m = context;
    const slab *s = slab_of_task(m, task);
    const ead_expert *expert = s->expert;
    thread_scratch *own = &m->memory->threads[thread];
    uint8_t *gate_input = own->inputs[0], *up_input = own->inputs[expert->up.type != expert->gate.type];
    if (own->held != s) {
        gather_rows(m, s, expert->gate.type, gate_input);
        if (up_input != gate_input)
            gather_rows(m, s, expert->up.type, up_input);
        own->held = s;
    }
    const size_t first = (task - s->first_task) * s->columns;
    const size_t width = ead_min(s->columns, ead_round_up(expert->gate.rows, EAD_PANEL) - first);
    float *gate = m->cpu->scratch[thread].cells, *up = gate + CELLS;
    multiply(m, &expert->gate, expert->gate_bias, s, gate_input, first, width, gate);
    multiply(m, &expert->up, expert->up_bias, s, up_input, first, width, up);
    const ead_clamp clamp = m->op->experts.clamp;
    if (clamp.limit != 0) {
        m->cpu->kernels.clamp(gate, s->rows * width, -INFINITY, clamp.limit, 0);
        m->cpu->kernels.clamp(up, s->rows * width, -clamp.limit, clamp.limit, clamp.shift);
    }
    m->cpu->kernels.activate(gate, up, s->rows * width, m->op->experts.activation);
    for (size_t i = 0; i < s->rows; i++)
        memcpy(m->memory->inner + s->inner + i * inner_width(expert) + first, gate + i * width,
               width * sizeof *gate);
}

/* ---- Reduce ---- */

static void prepare_pick(ead_cpu *cpu, const void *context, size_t index, size_t thread) {
    (void)thread;
    const mixture *m = context;
    const slab *s = &m->memory->slabs[m->memory->picks[index].slab];
    const size_t i = index - s->first_pick;
    const float *x = m->memory->inner + s->inner + i * inner_width(s->expert);
    cpu->kernels.prepare(m->memory->prepared + s->inner, s->expert->down.type, s->rows, i, x,
                         s->expert->down.cols);
}

static void reduce_task(void *context, size_t task, size_t thread) {
    const mixture *m = context;
    const ead_cpu *cpu = m->cpu;
    const size_t first = task * m->reduced_columns;
    const size_t width = ead_min(m->reduced_columns, ead_round_up(m->width, EAD_PANEL) - first);
    float *cells = cpu->scratch[thread].cells, *sums = m->memory->threads[thread].sums;
    memset(sums, 0, cpu->n_rows * width * sizeof *sums);
    for (const slab *s = m->memory->slabs; s < m->memory->slabs + m->n_slabs; s++) {
        multiply(m, &s->expert->down, s->expert->down_bias, s, m->memory->prepared + s->inner, first, width,
                 cells);
        for (size_t i = 0; i < s->rows; i++) {
            const pick *p = &m->memory->picks[s->first_pick + i];
            cpu->kernels.add_scaled(sums + p->row * width, cells + i * width, p->weight, width);
        }
    }
    for (size_t row = 0; row < cpu->n_rows; row++)
        ead_cpu_deliver(cpu, m->op, ead_cpu_row(cpu, m->op->out, row) + first, sums + row * width, width);
}

/* ---- The whole ---- */

static ead_type find_block_type(const ead_experts_op *op) {
    for (const ead_expert *e = op->experts; e < op->experts + ead_expert_count(&op->routing); e++)
        if (!ead_type_is_float(e->gate.type) || !ead_type_is_float(e->up.type))
            return ead_type_is_float(e->gate.type) ? e->up.type : e->gate.type;
    return EAD_F32;
}

static void run_slabs(mixture *m) {
    ead_cpu *cpu = m->cpu;
    cut_slabs(m);
    size_tasks(m);
    for (size_t t = 0; t < ead_pool_size(cpu->pool); t++)
        m->memory->threads[t].held = NULL;
    ead_pool_run(cpu->pool, m->memory->slabs[m->n_slabs].first_task, expand_task, m);
    ead_cpu_for_rows(cpu, m->n_rows * m->n_choices, prepare_pick, m);
    ead_pool_run(cpu->pool, ead_div_up(m->width, m->reduced_columns), reduce_task, m);
}

ead_status ead_cpu_run_experts(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    const ead_routing routing = op->experts.routing;
    mixture m = {
        .cpu = cpu,
        .op = op,
        .memory = cpu->experts,
        .routing = routing,
        .width = cpu->program->widths[op->in],
        .n_choices = routing.n_chosen + (routing.shared != EAD_NO_SHARED),
        .block_type = find_block_type(&op->experts),
        .n_rows = op->narrows ? cpu->plan->n_wants : cpu->n_rows,
    };
    ead_cpu_for_rows(cpu, cpu->n_rows, route_row, &m);
    if (m.n_rows == 0)
        return EAD_OK;
    sort_picks(&m);
    const ead_expert_demand demand = {.layer = op->layer, .n_rows = m.n_rows, .choosers = m.memory->counts};
    ead_expert_source *source = cpu->expert_source;
    if (source)
        EAD_TRY(source->hold(source, demand, cpu->pool, err));
    run_slabs(&m);
    if (source)
        source->release(source);
    return EAD_OK;
}
