/* A projection on the CPU, in two parallel phases: normalise and prepare the rows, then multiply. A task
 * takes a slab of rows through a few panels, and adds the bias, the activation and the residual while the
 * cells are still in its cache. */
#include "executor/cpu.h"

typedef struct {
    ead_cpu *cpu;
    const ead_op *op;
    size_t cols;
    uint8_t *inputs[EAD_MOST_PARTS];       /* parts of one weight type share theirs */
    size_t slab_rows, columns;             /* of a task */
    size_t n_outputs;                      /* parts that lie side by side in the result */
    size_t first_task[EAD_MOST_PARTS + 1]; /* of each, within a slab */
} projection;

static bool shares_input(const projection *p, size_t part) {
    for (size_t earlier = 0; earlier < part; earlier++)
        if (p->inputs[earlier] == p->inputs[part])
            return true;
    return false;
}

static void prepare_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    const projection *p = context;
    const float *x = ead_cpu_row(cpu, p->op->in, row);
    if (p->op->norm) {
        ead_cpu_normalise(cpu, cpu->scratch[thread].row, x, p->op->norm);
        x = cpu->scratch[thread].row;
    }
    const size_t first = row / p->slab_rows * p->slab_rows, rows = ead_min(p->slab_rows, cpu->n_rows - first);
    for (size_t part = 0; part < p->op->project.n_parts; part++)
        if (!shares_input(p, part))
            cpu->kernels.prepare(p->inputs[part] + ead_input_size(first, p->cols),
                                 p->op->project.parts[part].matrix.type, rows, row - first, x, p->cols);
}

/* A rectangle of one part's outputs. */
typedef struct {
    size_t row, rows;
    size_t column, columns; /* whole panels */
} cells;

static void multiply(const projection *p, size_t part, cells c, float *out, size_t stride) {
    const ead_linear *linear = &p->op->project.parts[part];
    const ead_kernels *k = &p->cpu->kernels;
    k->product(&(ead_product){linear->matrix.type, ead_matrix_panel(&linear->matrix, c.column),
                              c.columns / EAD_PANEL, p->cols,
                              p->inputs[part] + ead_input_size(c.row, p->cols), c.rows, out, stride});
    for (size_t r = 0; linear->bias && r < c.rows; r++)
        k->add(out + r * stride, out + r * stride, linear->bias + c.column, c.columns);
}

static void multiply_task(void *context, size_t task, size_t thread) {
    const projection *p = context;
    const ead_cpu *cpu = p->cpu;
    const ead_op *op = p->op;
    const size_t slab = task / p->first_task[p->n_outputs], within = task % p->first_task[p->n_outputs];
    size_t part = 0, offset = 0;
    for (; within >= p->first_task[part + 1]; part++)
        offset += op->project.parts[part].matrix.rows;

    cells c = {.row = slab * p->slab_rows, .column = (within - p->first_task[part]) * p->columns};
    c.rows = ead_min(p->slab_rows, cpu->n_rows - c.row);
    c.columns = ead_min(p->columns, ead_round_up(op->project.parts[part].matrix.rows, EAD_PANEL) - c.column);
    float *out = ead_cpu_row(cpu, op->out, c.row) + offset + c.column;
    const size_t stride = cpu->strides[op->out];
    if (!op->add && op->project.activation == EAD_LINEAR) {
        multiply(p, part, c, out, stride);
        return;
    }

    float *result = cpu->scratch[thread].cells, *up = NULL;
    multiply(p, part, c, result, c.columns);
    if (op->project.activation != EAD_LINEAR) {
        if (op->project.n_parts == 2)
            multiply(p, 1, c, up = result + c.rows * c.columns, c.columns);
        cpu->kernels.activate(result, up, c.rows * c.columns, op->project.activation);
    }
    for (size_t r = 0; r < c.rows; r++, out += stride, result += c.columns) {
        if (op->add)
            cpu->kernels.add(out, out, result, c.columns);
        else
            memcpy(out, result, c.columns * sizeof *out);
    }
}

void ead_cpu_project(ead_cpu *cpu, const ead_op *op) {
    const ead_linear *parts = op->project.parts;
    projection p = {.cpu = cpu, .op = op, .cols = parts[0].matrix.cols};
    for (size_t part = 0; part < op->project.n_parts; part++) {
        size_t owner = 0;
        while (parts[owner].matrix.type != parts[part].matrix.type)
            owner++;
        p.inputs[part] = cpu->input + owner * ead_input_size(cpu->n_rows, p.cols);
    }
    const size_t n_slabs = ead_div_up(cpu->n_rows, EAD_SLAB_ROWS);
    p.slab_rows = ead_round_up(ead_div_up(cpu->n_rows, n_slabs), 4);
    p.columns = 32;
    p.n_outputs = op->project.activation == EAD_LINEAR ? op->project.n_parts : 1;
    for (size_t part = 0; part < p.n_outputs; part++)
        p.first_task[part + 1] = p.first_task[part] + ead_div_up(parts[part].matrix.rows, p.columns);

    ead_cpu_for_rows(cpu, cpu->n_rows, prepare_row, &p);
    ead_pool_run(cpu->pool, ead_div_up(cpu->n_rows, p.slab_rows) * p.first_task[p.n_outputs], multiply_task,
                 &p);
}
