/* What latent attention and its entries share. Their vectors lie in the cache once, row by row, and are
 * transposed a tile at a time where they serve as keys. */
#ifndef EAD_EXECUTOR_CPU_LATENT_H
#define EAD_EXECUTOR_CPU_LATENT_H

#include "executor/cpu/cpu.h"

/* From [count][width] to [width][stride]. It takes whole eights of rows. */
void ead_transpose_halves(uint16_t *out, size_t stride, const uint16_t *rows, size_t count, size_t width);

/* Rotates the end of a head of this width, by cosines and then sines. */
void ead_rotate_end(const ead_kernels *kernels, float *head, size_t width, const ead_rope *rope,
                    const float *angles);

static inline const float *ead_row_angles(const ead_cpu *cpu, const ead_rotation *rotation, size_t row) {
    return cpu->cos_sin[rotation->index] + row * rotation->rope.width;
}

static inline size_t ead_entries_seen(const ead_entries *entries, const ead_row_place *place) {
    return (place->position + 1) / entries->ratio;
}

/* `offset` is that of the operation which keeps them. */
static inline uint16_t *ead_entry_at(const ead_cpu *cpu, const ead_entries *entries, size_t offset,
                                     const ead_run *run, size_t position) {
    uint16_t *page = ead_cpu_page(cpu, EAD_PAGED, offset, run, position / EAD_PAGE);
    return page + position % EAD_PAGE / entries->ratio * entries->width;
}

/* One of those that the operation's source keeps. */
static inline const uint16_t *ead_source_entry(const ead_cpu *cpu, const ead_op *op,
                                               const ead_entries *entries, const ead_run *run,
                                               size_t number) {
    return ead_entry_at(cpu, entries, op->source_offset, run, (number + 1) * entries->ratio - 1);
}

#endif
