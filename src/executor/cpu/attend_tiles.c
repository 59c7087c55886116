/* Takes queries through the tiles of one key head, in order, in either form of the cache. A page that several
 * rows see is read once for them all, whether they are positions of one sequence or samples of one prompt. */
#include <math.h>

#include "executor/cpu/attend.h"
#include "kernels/math.h"

/* ---- Keys and values ---- */

static void *tile_of(const ead_attend_job *a, uint32_t page, size_t key_head) {
    return a->parts + page * a->slot_bytes + key_head * ead_kv_tile_bytes(&a->heads);
}

/* Reads a query or key head, counted along the row, and normalises and rotates it. */
static void fetch_head(const ead_attend_job *a, float *out, size_t row, size_t head, const ead_norm *norm) {
    const ead_cpu *cpu = a->cpu;
    const ead_rotation *rotation = a->heads.rotation;
    const size_t rotated = rotation ? rotation->rope.width : 0;
    const float *x = ead_cpu_row(cpu, a->op->in, row) + head * a->heads.width;
    if (norm) {
        ead_cpu_normalise(cpu, out, x, norm);
        x = out;
    }
    if (rotation)
        cpu->kernels.rotate(out, x, cpu->cos_sin[rotation->index] + row * rotated, rotated / 2);
    if (x != out && rotated < a->heads.width)
        memcpy(out + rotated, x + rotated, (a->heads.width - rotated) * sizeof *out);
}

static void fetch_query(const ead_attend_job *a, float *out, size_t row, size_t head) {
    fetch_head(a, out, row, a->heads.gated ? 2 * head : head, a->op->attend.query_norm);
    const ead_query_growth growth = a->heads.growth;
    if (!growth.period)
        return;
    const size_t periods = a->cpu->places[row].position / growth.period;
    const float gain = 1 + growth.rate * ead_log((float)(1 + periods));
    for (size_t d = 0; d < a->heads.width; d++)
        out[d] *= gain;
}

static void store_halves(const ead_kernels *kernels, uint16_t *tile, size_t slot, const float *key,
                         const float *value, size_t width) {
    uint16_t halves[EAD_MAX_HEAD_DIM];
    kernels->narrow(halves, key, width);
    for (size_t d = 0; d < width; d++)
        tile[d * EAD_TILE + slot] = halves[d];
    kernels->narrow(tile + (EAD_TILE + slot) * width, value, width);
}

void ead_store_position(const ead_attend_job *a, size_t row, size_t key_head) {
    const ead_cpu *cpu = a->cpu;
    const ead_heads *heads = &a->heads;
    const ead_row_place *place = &cpu->places[row];
    const size_t slot = place->position % EAD_TILE, width = heads->width;
    void *tile = tile_of(a, place->run->slots[a->op->state][place->position / EAD_TILE], key_head);

    float key[EAD_MAX_HEAD_DIM], value[EAD_MAX_HEAD_DIM];
    fetch_head(a, key, row, ead_query_heads(heads) + key_head, a->op->attend.key_norm);
    const float *x = ead_cpu_row(cpu, a->op->in, row) +
                     (ead_query_heads(heads) + ead_value_heads(heads) + key_head) * width;
    if (a->op->attend.value_norm)
        ead_cpu_normalise(cpu, value, x, a->op->attend.value_norm);
    else
        memcpy(value, x, width * sizeof *x);
    if (heads->in_q8)
        ead_q8_store(ead_q8_tile_at(tile, width), slot, key, value, width);
    else
        store_halves(&cpu->kernels, tile, slot, key, value, width);
}

/* ---- A block's walk over its pages ---- */

size_t ead_first_seen(const ead_attend_job *a, size_t position) {
    const size_t window = a->heads.window;
    return window && position >= window ? position + 1 - window : a->heads.skips_first;
}

static const ead_row_place *place_of(const ead_attend_job *a, const ead_query_row *row) {
    return &a->cpu->places[row->in];
}

bool ead_sees_tile(const ead_attend_job *a, const ead_query_row *row, size_t tile) {
    const size_t position = place_of(a, row)->position;
    return tile >= ead_first_seen(a, position) / EAD_TILE && tile <= position / EAD_TILE;
}

static uint32_t page_of(const ead_attend_job *a, const ead_query_row *row, size_t tile) {
    return place_of(a, row)->run->slots[a->op->state][tile];
}

/* Neighbouring rows of a block, from `first` to `end`, that see one tile and have it in the same page. */
typedef struct {
    size_t tile, first, end;
    uint32_t page;
} visit;

static bool has_rows(visit v) {
    return v.first < v.end;
}

/* The first visit of this tile among the rows from `first` on. It has no rows if none of them sees the tile.
 */
static visit visit_tile(const ead_attend_job *a, const ead_query_block *b, size_t tile, size_t first) {
    while (first < b->n_rows && !ead_sees_tile(a, &b->rows[first], tile))
        first++;
    if (first == b->n_rows)
        return (visit){0};
    const uint32_t page = page_of(a, &b->rows[first], tile);
    size_t end = first + 1;
    while (end < b->n_rows && ead_sees_tile(a, &b->rows[end], tile) &&
           page_of(a, &b->rows[end], tile) == page)
        end++;
    return (visit){.tile = tile, .first = first, .end = end, .page = page};
}

/* The first visit from this row of this tile on. Visits go tile by tile, so each row meets its tiles in
 * order. The one after the last has no rows. */
static visit find_visit(const ead_attend_job *a, const ead_query_block *b, size_t tile, size_t row,
                        size_t end) {
    visit next = visit_tile(a, b, tile, row);
    while (!has_rows(next) && ++tile < end)
        next = visit_tile(a, b, tile, 0);
    return next;
}

const void *ead_tile_ahead(const ead_attend_job *a, const ead_query_block *block, size_t tile,
                           size_t key_head) {
    const visit first = visit_tile(a, block, tile, 0);
    return has_rows(first) ? tile_of(a, first.page, key_head) : NULL;
}

/* ---- Queries ---- */

void ead_start_query(const ead_attend_job *a, ead_queries q, size_t query, ead_gathered state) {
    const ead_vector *sinks = a->op->attend.sinks;
    state.max[query] = sinks ? sinks->values[q.first_head + query % q.heads] : -INFINITY;
    state.sum[query] = sinks ? 1 : 0;
    memset(state.out + query * a->heads.width, 0, a->heads.width * sizeof *state.out);
}

void ead_deliver_query(const ead_attend_job *a, ead_queries q, size_t query, ead_gathered state) {
    const ead_cpu *cpu = a->cpu;
    const ead_query_row *row = &q.block->rows[query / q.heads];
    const size_t width = a->heads.width, head = q.first_head + query % q.heads;
    float *sums = state.out + query * width, *out = ead_cpu_row(cpu, a->op->out, row->out) + head * width;
    if (a->heads.in_q8)
        ead_q8_unmix(sums, width);
    cpu->kernels.divide(a->heads.gated ? sums : out, sums, state.sum[query], width);
    if (!a->heads.gated)
        return;
    memcpy(out, ead_cpu_row(cpu, a->op->in, row->in) + (2 * head + 1) * width, width * sizeof *out);
    cpu->kernels.activate(out, sums, width, EAD_SIGMOID);
}

/* Queries as the cache's kernel takes them. */
typedef struct {
    void *values; /* floats or bytes, [query][width] */
    ead_q8_query summaries[EAD_TASK_QUERIES];
} prepared_queries;

static void prepare_queries(const ead_attend_job *a, ead_queries q, prepared_queries *out) {
    const size_t width = a->heads.width;
    float spare[EAD_MAX_HEAD_DIM];
    for (size_t i = 0; i < ead_count_queries(q); i++) {
        float *query = a->heads.in_q8 ? spare : (float *)out->values + i * width;
        fetch_query(a, query, q.block->rows[i / q.heads].in, q.first_head + i % q.heads);
        if (a->heads.in_q8)
            out->summaries[i] =
                ead_q8_prepare_query((int8_t *)out->values + i * width, query, width, a->heads.scale);
    }
}

/* The queries of one visit: `count` of them from `skipped`, each of which sees the slots from `first` to
 * `end`. */
typedef struct {
    size_t skipped, count;
    uint8_t first[EAD_TASK_QUERIES], end[EAD_TASK_QUERIES];
} visitors;

static void fold_tile(const ead_attend_job *a, const prepared_queries *queries, const visitors *v, void *tile,
                      const void *next, ead_gathered into) {
    const size_t width = a->heads.width;
    if (a->heads.in_q8)
        a->cpu->kernels.attend_q8(&(ead_q8_attention){
            .tile = ead_q8_tile_at(tile, width),
            .next = next,
            .width = width,
            .n_queries = v->count,
            .queries = (const int8_t *)queries->values + v->skipped * width,
            .summaries = queries->summaries + v->skipped,
            .first = v->first,
            .end = v->end,
            .max = into.max,
            .sum = into.sum,
            .out = into.out,
        });
    else
        a->cpu->kernels.attend(&(ead_attention){
            .keys = tile,
            .values = (const uint16_t *)tile + EAD_TILE * width,
            .next = next,
            .width = width,
            .n_queries = v->count,
            .scale = a->heads.scale,
            .queries = (const float *)queries->values + v->skipped * width,
            .first = v->first,
            .end = v->end,
            .max = into.max,
            .sum = into.sum,
            .out = into.out,
        });
}

/* A tile that is folded into this state leaves exactly its own results there. Only -0 adds nothing to either
 * zero. */
static void clear(ead_gathered state, size_t count, size_t width) {
    for (size_t i = 0; i < count; i++) {
        state.max[i] = -INFINITY;
        state.sum[i] = 0;
    }
    for (size_t at = 0; at < count * width; at += EAD_HEAD_UNIT)
        for (size_t d = 0; d < EAD_HEAD_UNIT; d++)
            state.out[at + d] = -0.0f;
}

void ead_walk_tiles(const ead_attend_job *a, ead_queries q, ead_tile_walk walk,
                    const ead_cpu_scratch *scratch) {
    const ead_query_block *b = q.block;
    const size_t width = a->heads.width, key_head = q.first_head / a->group;
    prepared_queries queries;
    queries.values = scratch->queries;
    prepare_queries(a, q, &queries);

    for (visit v = find_visit(a, b, walk.first, 0, walk.end), next; has_rows(v); v = next) {
        next = find_visit(a, b, v.tile, v.end, walk.end);
        const size_t start = v.tile * EAD_TILE;
        visitors visiting;
        visiting.skipped = v.first * q.heads;
        visiting.count = 0;
        for (const ead_query_row *row = b->rows + v.first; row < b->rows + v.end; row++) {
            const size_t position = place_of(a, row)->position;
            if (row->stores && position / EAD_TILE == v.tile && q.first_head % a->group == 0)
                ead_store_position(a, row->in,
                                   key_head); /* not earlier, since only now has its page been fetched */
            const uint8_t first = (uint8_t)(ead_max(ead_first_seen(a, position), start) - start);
            const uint8_t end = (uint8_t)ead_min(position + 1 - start, EAD_TILE);
            for (size_t h = 0; h < q.heads; h++, visiting.count++) {
                visiting.first[visiting.count] = first;
                visiting.end[visiting.count] = end;
            }
        }
        const size_t offset = (v.tile - walk.first) * walk.apart;
        const ead_gathered into = {
            .max = walk.into.max + offset + visiting.skipped,
            .sum = walk.into.sum + offset + visiting.skipped,
            .out = walk.into.out + offset + visiting.skipped * width,
        };
        if (walk.apart)
            clear(into, visiting.count, width);
        fold_tile(a, &queries, &visiting, tile_of(a, v.page, key_head),
                  has_rows(next) ? tile_of(a, next.page, key_head) : walk.after, into);
    }
}
