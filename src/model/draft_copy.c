#include "model/draft_copy.h"

#include <math.h>
#include <stdlib.h>

#include "base/carve.h"
#include "base/system.h"

enum { LEAST_ROWS = 32 }; /* fewer are gates, which cost little and decide much */

typedef struct {
    const ead_matrix *from, *to;
    bool is_routed;
} conversion;

struct ead_draft_copy {
    ead_program program;
    const ead_kernels *kernels;
    ead_pool *pool;
    void *region; /* owns all that follows, and the program's operations */
    size_t region_size;
    conversion *conversions;
    size_t n_conversions, n_done;
    size_t saved_bytes, most_cols;
    uint8_t *scratch; /* for each thread */
};

/* ---- Laying it out. Without a region, that only measures. ---- */

static void lay_out_matrix(ead_draft_copy *copy, ead_carver *c, const ead_matrix *from, ead_matrix *to,
                           double read_share) {
    if (!ead_type_is_float(from->type) || from->cols % EAD_BLOCK || from->rows < LEAST_ROWS)
        return;
    ead_matrix matrix = {.type = EAD_Q4_0, .rows = from->rows, .cols = from->cols};
    EAD_CARVE(c, matrix.panels, ead_matrix_bytes(&matrix));
    if (to) {
        *to = matrix;
        copy->conversions[copy->n_conversions] =
            (conversion){.from = from, .to = to, .is_routed = read_share < 1};
    }
    copy->n_conversions++;
    copy->saved_bytes += (size_t)(read_share * (double)(ead_matrix_bytes(from) - ead_matrix_bytes(&matrix)));
    copy->most_cols = ead_max(copy->most_cols, from->cols);
}

static void lay_out_projection(ead_draft_copy *copy, ead_carver *c, const ead_project_op *from, ead_op *to) {
    ead_linear *parts;
    EAD_CARVE(c, parts, from->n_parts);
    if (to)
        to->project.parts = memcpy(parts, from->parts, from->n_parts * sizeof *parts);
    for (size_t i = 0; i < from->n_parts; i++)
        lay_out_matrix(copy, c, &from->parts[i].matrix, to ? &parts[i].matrix : NULL, 1);
}

static void lay_out_experts(ead_draft_copy *copy, ead_carver *c, const ead_experts_op *from, ead_op *to) {
    const ead_routing *routing = &from->routing;
    ead_expert *experts;
    EAD_CARVE(c, experts, ead_expert_count(routing));
    if (to)
        to->experts.experts = memcpy(experts, from->experts, ead_expert_count(routing) * sizeof *experts);
    for (size_t i = 0; i < ead_expert_count(routing); i++) {
        const double share =
            i < routing->n_experts ? (double)routing->n_chosen / (double)routing->n_experts : 1;
        lay_out_matrix(copy, c, &from->experts[i].gate, to ? &experts[i].gate : NULL, share);
        lay_out_matrix(copy, c, &from->experts[i].up, to ? &experts[i].up : NULL, share);
        lay_out_matrix(copy, c, &from->experts[i].down, to ? &experts[i].down : NULL, share);
    }
}

static bool is_router(const ead_program *program, const ead_op *op) {
    return op + 1 < program->ops + program->n_ops && op[1].kind == EAD_OP_EXPERTS && op[1].second == op->out;
}

/* A panel's rows as floats, and then as blocks. */
static size_t scratch_bytes(const ead_draft_copy *copy) {
    return EAD_PANEL * copy->most_cols * (sizeof(float) + 1);
}

static size_t lay_out(ead_draft_copy *copy, const ead_weight_set *set, size_t threads) {
    const ead_program *program = &set->program;
    const size_t n_measured = copy->n_conversions;
    ead_carver c = {copy->region, 0};
    copy->program = *program;
    copy->n_conversions = 0;
    copy->saved_bytes = 0;
    EAD_CARVE(&c, copy->program.ops, program->n_ops);
    EAD_CARVE(&c, copy->conversions, n_measured);
    for (size_t i = 0; i < program->n_ops; i++) {
        const ead_op *from = &program->ops[i];
        ead_op *to = copy->region ? memcpy(&copy->program.ops[i], from, sizeof *from) : NULL;
        if (from->kind == EAD_OP_PROJECT && !is_router(program, from))
            lay_out_projection(copy, &c, &from->project, to);
        if (from->kind == EAD_OP_EXPERTS && !set->weights.experts)
            lay_out_experts(copy, &c, &from->experts, to);
    }
    EAD_CARVE(&c, copy->scratch, threads * scratch_bytes(copy));
    return c.used;
}

ead_draft_copy_size ead_draft_copy_measure(const ead_weight_set *set) {
    ead_draft_copy copy = {0};
    const size_t bytes = lay_out(&copy, set, 0);
    return (ead_draft_copy_size){.bytes = bytes, .saved_bytes = copy.saved_bytes};
}

ead_draft_copy *ead_draft_copy_create(const ead_weight_set *set, const ead_kernels *kernels, ead_pool *pool) {
    ead_draft_copy *copy = calloc(1, sizeof *copy);
    if (!copy)
        return NULL;
    copy->kernels = kernels;
    copy->pool = pool;
    lay_out(copy, set, 0); /* counts the conversions */
    copy->region_size = lay_out(copy, set, ead_pool_size(pool));
    copy->region = copy->region_size <= ead_available_memory() ? ead_region_map(copy->region_size) : NULL;
    if (!copy->region) {
        free(copy);
        return NULL;
    }
    ead_nodes_interleave(ead_pool_nodes(pool), copy->region, copy->region_size);
    lay_out(copy, set, ead_pool_size(pool));
    return copy;
}

void ead_draft_copy_free(ead_draft_copy *copy) {
    if (!copy)
        return;
    ead_region_unmap(copy->region, copy->region_size);
    free(copy);
}

/* ---- Quantising ---- */

static void convert_panel(void *context, size_t panel, size_t thread) {
    const ead_draft_copy *copy = context;
    const conversion *job = &copy->conversions[copy->n_done];
    const size_t cols = job->from->cols;
    float *values = (float *)(copy->scratch + thread * scratch_bytes(copy));
    uint8_t *blocks = (uint8_t *)(values + EAD_PANEL * cols);
    ead_float_panel_rows(values, ead_matrix_panel(job->from, panel * EAD_PANEL), job->from->type, cols);
    copy->kernels->quantise(blocks, EAD_Q4_0, values, EAD_PANEL * cols);
    const ead_matrix shape = {.type = EAD_Q4_0, .rows = EAD_PANEL, .cols = cols};
    ead_panel_pack_from(ead_matrix_panel(job->to, panel * EAD_PANEL), &shape, blocks, 0);
}

const ead_program *ead_draft_copy_fill(ead_draft_copy *copy, double share) {
    const size_t end =
        ead_min(copy->n_conversions, copy->n_done + (size_t)ceil(share * (double)copy->n_conversions));
    for (; copy->n_done < end; copy->n_done++) {
        const conversion *job = &copy->conversions[copy->n_done];
        if (!job->is_routed)
            ead_matrix_divide(job->to, ead_pool_nodes(copy->pool));
        ead_pool_run(copy->pool, ead_div_up(job->to->rows, EAD_PANEL), convert_panel, copy);
    }
    return copy->n_done == copy->n_conversions ? &copy->program : NULL;
}
