/* Entries, each of which stands for a group of positions: storing them, and selecting the best for a row. */
#include <math.h>

#include "executor/cpu/latent.h"

/* ---- Keeping ---- */

/* A page in which no group ends gets zeros, so that its snapshot is the same everywhere. */
static void keep_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    (void)thread;
    const ead_op *op = context;
    const ead_entries *entries = &op->keep;
    const ead_row_place *place = &cpu->places[row];
    const size_t end = place->position + 1;
    uint16_t *out = ead_entry_at(cpu, entries, op->state_offset, place->run, place->position);
    if (end % entries->ratio) {
        if (end % EAD_PAGE == 0)
            memset(out, 0, entries->width * sizeof *out);
        return;
    }
    float entry[EAD_MAX_LATENT_DIM], angles[2 * EAD_MOST_PAIRS];
    memcpy(entry, ead_cpu_row(cpu, op->in, row), entries->width * sizeof *entry);
    ead_cpu_find_angles(angles, entries->rotation, end - entries->ratio, false);
    ead_rotate_end(&cpu->kernels, entry, entries->width, &entries->rotation->rope, angles);
    cpu->kernels.narrow(out, entry, entries->width);
}

ead_status ead_cpu_keep(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, keep_row, op);
    return EAD_OK;
}

/* ---- The best so far, as a heap with the worst of them on top ---- */

static void sift_down(ead_ranked *heap, size_t count, size_t at) {
    const ead_ranked item = heap[at];
    for (size_t child = 2 * at + 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && ead_outranks(heap[child], heap[child + 1]);
        if (!ead_outranks(item, heap[child]))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = item;
}

static void make_heap(ead_ranked *heap, size_t count) {
    for (size_t at = count / 2; at-- > 0;)
        sift_down(heap, count, at);
}

/* Entries are offered in order, from 0. */
static void offer(ead_ranked *heap, size_t size, ead_ranked item) {
    if ((size_t)item.id < size) {
        heap[item.id] = item;
        if ((size_t)item.id + 1 == size)
            make_heap(heap, size);
    } else if (ead_outranks(item, heap[0])) {
        heap[0] = item;
        sift_down(heap, size, 0);
    }
}

static void list_ascending(ead_ranked *heap, size_t size, float *out) {
    for (size_t i = 0; i < size; i++)
        heap[i].value = (float)heap[i].id;
    make_heap(heap, size);
    for (size_t left = size; left > 0; left--) {
        *out++ = heap[0].value;
        heap[0] = heap[left - 1];
        sift_down(heap, left - 1, 0);
    }
}

/* ---- Selecting ---- */

typedef struct {
    float *queries;            /* [n_heads][width] */
    float *products;           /* [n_heads][EAD_TILE] */
    uint16_t *gathered, *keys; /* a tile of entries; and as panels */
    ead_ranked *heap;
} select_scratch;

static size_t lay_out(select_scratch *s, const ead_select_op *op, void *memory) {
    ead_carver c = {memory, 0};
    EAD_CARVE(&c, s->queries, op->n_heads * op->entries.width);
    EAD_CARVE(&c, s->products, op->n_heads * EAD_TILE);
    EAD_CARVE(&c, s->gathered, EAD_TILE * op->entries.width);
    EAD_CARVE(&c, s->keys, EAD_TILE * op->entries.width);
    EAD_CARVE(&c, s->heap, op->n_selected);
    return c.used;
}

size_t ead_cpu_select_bytes(const ead_select_op *op) {
    return lay_out(&(select_scratch){0}, op, NULL);
}

static void score_entries(const ead_cpu *cpu, const ead_op *op, const select_scratch *s, size_t row,
                          size_t first, size_t count, float scores[EAD_TILE]) {
    const ead_select_op *select = &op->select;
    const size_t width = select->entries.width, n_panels = ead_div_up(count, EAD_PANEL);
    for (size_t i = 0; i < count; i++)
        memcpy(s->gathered + i * width,
               ead_source_entry(cpu, op, &select->entries, cpu->places[row].run, first + i),
               width * sizeof *s->gathered);
    for (size_t at = 0; at < n_panels * EAD_PANEL * width; at += EAD_PANEL * width)
        ead_transpose_halves(s->keys + at, EAD_PANEL, s->gathered + at, EAD_PANEL, width);
    cpu->kernels.thin_product(&(ead_thin_product){
        .weights = s->keys,
        .n_panels = n_panels,
        .cols = width,
        .x = s->queries,
        .x_stride = width,
        .rows = select->n_heads,
        .factor = 1,
        .out = s->products,
        .stride = EAD_TILE,
    });
    cpu->kernels.clamp(s->products, select->n_heads * EAD_TILE, 0, INFINITY, 0);
    memset(scores, 0, EAD_TILE * sizeof *scores);
    const float *weights = ead_cpu_row(cpu, op->second, row);
    for (size_t head = 0; head < select->n_heads; head++)
        cpu->kernels.add_scaled(scores, s->products + head * EAD_TILE, weights[head], count);
}

static void select_row(ead_cpu *cpu, const void *context, size_t row, size_t thread) {
    const ead_op *op = context;
    const ead_select_op *select = &op->select;
    const ead_entries *entries = &select->entries;
    const size_t seen = ead_entries_seen(entries, &cpu->places[row]);
    float *out = ead_cpu_row(cpu, op->out, row);
    if (seen <= select->n_selected) {
        for (size_t i = 0; i < select->n_selected; i++)
            out[i] = (float)i;
        return;
    }
    select_scratch s;
    lay_out(&s, select, ead_cpu_own(&cpu->scratch[thread]));
    memcpy(s.queries, ead_cpu_row(cpu, op->in, row), select->n_heads * entries->width * sizeof *s.queries);
    for (size_t head = 0; head < select->n_heads; head++)
        ead_rotate_end(&cpu->kernels, s.queries + head * entries->width, entries->width,
                       &entries->rotation->rope, ead_row_angles(cpu, entries->rotation, row));
    for (size_t first = 0; first < seen; first += EAD_TILE) {
        const size_t count = ead_min(seen - first, EAD_TILE);
        float scores[EAD_TILE];
        score_entries(cpu, op, &s, row, first, count, scores);
        if (isnan(cpu->kernels.max(scores, count))) {
            out[0] = NAN;
            return;
        }
        for (size_t i = 0; i < count; i++)
            offer(s.heap, select->n_selected, (ead_ranked){scores[i], (int32_t)(first + i)});
    }
    list_ascending(s.heap, select->n_selected, out);
}

ead_status ead_cpu_select(ead_cpu *cpu, const ead_op *op, ead_error *err) {
    (void)err;
    ead_cpu_for_rows(cpu, cpu->n_rows, select_row, op);
    return EAD_OK;
}
