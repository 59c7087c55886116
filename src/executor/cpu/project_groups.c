/* A projection in groups. A task prepares one group's columns of a slab of rows, and takes them through that
 * group's matrix, or where groups are few, through a share of it. */
#include "executor/cpu/cpu.h"

enum { CELLS = 2 * EAD_SLAB_ROWS * EAD_TASK_PANELS * EAD_PANEL }; /* a thread's */

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    size_t n_slabs, shares;
} group_job;

static void group_task(void *context, size_t task, size_t thread) {
    const group_job *job = context;
    const ead_cpu *cpu = job->cpu;
    const ead_op *op = job->op;
    const size_t share = task % job->shares, first_row = task / job->shares % job->n_slabs * EAD_SLAB_ROWS;
    const size_t group = task / job->shares / job->n_slabs,
                 rows = ead_min(EAD_SLAB_ROWS, cpu->n_rows - first_row);
    assert(rows > 0);
    const ead_matrix *matrix = &op->groups.matrices[group];
    const size_t passed = op->groups.passed;
    const size_t in_at = group * (matrix->cols + passed), out_at = group * (matrix->rows + passed);
    const ead_cpu_scratch *scratch = &cpu->scratch[thread];

    for (size_t r = 0; r < rows; r++) {
        const float *x = ead_cpu_row(cpu, op->in, first_row + r) + in_at;
        cpu->kernels.prepare(ead_cpu_own(scratch), matrix->type, rows, r, x, matrix->cols);
        if (share == 0)
            memcpy(ead_cpu_row(cpu, op->out, first_row + r) + out_at + matrix->rows, x + matrix->cols,
                   passed * sizeof *x);
    }
    const size_t n_panels = ead_div_up(matrix->rows, EAD_PANEL), end = (share + 1) * n_panels / job->shares;
    for (size_t panel = share * n_panels / job->shares, count; panel < end; panel += count) {
        count = ead_min(end - panel, CELLS / EAD_PANEL / rows);
        const size_t first = panel * EAD_PANEL, width = count * EAD_PANEL;
        cpu->kernels.product(&(ead_product){
            .type = matrix->type,
            .panels = ead_matrix_panel(matrix, first),
            .n_panels = count,
            .cols = matrix->cols,
            .input = ead_cpu_own(scratch),
            .rows = rows,
            .out = scratch->cells,
            .stride = width,
            .reading = cpu->kernels.reading,
        });
        for (size_t r = 0; r < rows; r++)
            memcpy(ead_cpu_row(cpu, op->out, first_row + r) + out_at + first, scratch->cells + r * width,
                   ead_min(width, matrix->rows - first) * sizeof(float));
    }
}

ead_status ead_cpu_project_groups(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    group_job job = {.cpu = cpu, .op = op, .n_slabs = ead_div_up(cpu->n_rows, EAD_SLAB_ROWS)};
    const size_t pieces = op->groups.n_groups * job.n_slabs;
    const size_t n_panels = ead_div_up(op->groups.matrices[0].rows, EAD_PANEL);
    job.shares = ead_min(n_panels, ead_div_up(EAD_TASKS_PER_THREAD * ead_pool_size(cpu->pool), pieces));
    ead_pool_run(cpu->pool, pieces * job.shares, group_task, &job);
    return EAD_OK;
}
