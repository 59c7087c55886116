#include "model/program.h"

#include <stdlib.h>

#include "base/buffer.h"

void *ead_program_allocate(ead_program *p, size_t size) {
    if (!EAD_RESERVE(p->blocks, p->blocks_capacity, p->n_blocks + 1))
        return NULL;
    void *block = calloc(1, size);
    p->blocks[p->n_blocks++] = block;
    return block;
}

ead_op *ead_program_write(ead_program *p, ead_op op, size_t width) {
    if (!EAD_RESERVE(p->written, p->written_capacity, p->n_written + 1) ||
        !EAD_RESERVE(p->result_widths, p->results_capacity, p->n_results + 1))
        return NULL;
    if (!op.add) {
        op.out = p->n_results++;
        p->result_widths[op.out] = width;
    }
    p->written[p->n_written] = op;
    return &p->written[p->n_written++];
}

const ead_op *ead_program_writer(const ead_program *p, size_t result) {
    const ead_op *op = p->written;
    while (op->out != result)
        op++;
    return op;
}

void ead_program_free(ead_program *p) {
    for (size_t i = 0; i < p->n_blocks; i++)
        free(p->blocks[i]);
    free(p->blocks);
    free(p->written);
    free(p->result_widths);
    *p = (ead_program){0};
}

const char *ead_op_name(ead_op_kind kind) {
    static const char *const names[EAD_OP_KINDS] = {
        [EAD_OP_EMBED] = "embeddings",
        [EAD_OP_COPY] = "norms",
        [EAD_OP_PROJECT] = "projections",
        [EAD_OP_ATTEND] = "attention",
        [EAD_OP_EXPERTS] = "mixtures of experts",
        [EAD_OP_CONVOLVE] = "recurrent layers",
        [EAD_OP_DELTA] = "recurrent layers",
        [EAD_OP_RECALL] = "MTP layers",
        [EAD_OP_JOIN] = "MTP layers",
        [EAD_OP_ATTEND_BOTH_WAYS] = "encoders",
        [EAD_OP_SLICE] = "slices of rows",
        [EAD_OP_MULTIPLY] = "learned multipliers",
        [EAD_OP_PROJECT_GROUPS] = "latent attention",
        [EAD_OP_ATTEND_LATENT] = "latent attention",
        [EAD_OP_COMPRESS] = "compressed attention",
        [EAD_OP_KEEP] = "compressed attention",
        [EAD_OP_SELECT] = "compressed attention",
        [EAD_OP_BALANCE] = "several residual streams",
        [EAD_OP_BLEND] = "several residual streams",
        [EAD_OP_SPREAD] = "several residual streams",
    };
    return names[kind];
}
