/* Products with quantised weights, but for the integer dot products of one block.
 *
 * A tile is one strip of outputs by up to four input rows. Four input bytes are broadcast against a plane
 * of codes, so each 32-bit lane holds one output's sum and nothing is ever added across lanes.
 *
 * With many rows, a stretch of the strip is first unpacked to bytes and floats, once for all tiles. An
 * instruction set says from how many: UNPACK_ROWS, and UNPACK_Q8_0_ROWS. If it defines SPLITS_BYTE_CODES,
 * then unpacked byte codes and their inputs are widened to 16 bits, and each block fills two parts. If it
 * defines PAIRS_ROWS, then it multiplies unpacked codes by two rows at once, and arranges both for that. */
#ifndef EAD_KERNELS_VECTOR_QUANTISED_PRODUCT_H
#define EAD_KERNELS_VECTOR_QUANTISED_PRODUCT_H

#include "kernels/vector/blocks.h"
#include "kernels/vector/weights.h"

enum { TILE_ROWS = 4, PANEL_STRIPS = PANEL_VECTORS / PANEL_STRIP };

/* A step with drafts has a few rows more than a tile. Where so few are not unpacked, they make one taller
 * tile, since a second would decode the weights again. */
enum { LONE_TILE_ROWS = (int)UNPACK_ROWS > TILE_ROWS + 2 ? TILE_ROWS + 2 : TILE_ROWS };
enum { STRETCH = 32 / TILE_PANELS }; /* blocks: whole segments, whose unpacked copy fits the first cache */

/* Prepared rows lie as [tile][block][part][row]. */
typedef struct {
    int8_t q[EAD_BLOCK];
    float scale, sum;
    union {
        int32_t start[2];   /* what integer sums start from, so that codes need not be centred */
        float half_sums[2]; /* as `sum`, where each half has a minimum; such codes need no centring */
    };
} input_block;

typedef vf tile[LONE_TILE_ROWS][STRIP];

/* An instruction set defines these. The first fills in the rest of an input block from `q` and `scale`. The
 * second gives the dot products of nr rows with nv vectors. Those are below 2^24, and so exact as floats. */
INLINE void write_corrections(input_block *out, ead_layout layout);
INLINE void block_dots(tile out, ead_type type, size_t nr, size_t nv, weight_block w, const input_block *x);

#ifdef SPLITS_BYTE_CODES
enum { BYTE_CODE_PARTS = 2 };
/* Each is given a block in its first part, and fills in the second. */
INLINE void split_input(input_block *first, input_block *second);
INLINE void split_codes(unpacked_block *first, unpacked_block *second, size_t from); /* as in unpack */
#else
enum { BYTE_CODE_PARTS = 1 };
#define split_input(first, second) (void)0
#define split_codes(first, second, from) (void)0
#endif

#ifdef PAIRS_ROWS
enum { HAS_PAIRS = true };
/* Writes `block` as row `side` of a pair. Another thread may be writing the other side. */
INLINE void pair_input(input_block pair[2], size_t side, const input_block *block);
INLINE void pair_codes(unpacked_block *block, ead_layout layout); /* rearranges what unpack wrote */
#else
enum { HAS_PAIRS = false };
#define pair_input(pair, side, block) (void)0
#define pair_codes(block, layout) (void)0
#endif

INLINE bool unpacks(ead_type type, size_t rows) {
    return rows >= (ead_layout_of(type).bits == 8 ? UNPACK_Q8_0_ROWS : UNPACK_ROWS);
}

INLINE size_t tile_height(size_t rows) {
    return rows <= LONE_TILE_ROWS ? LONE_TILE_ROWS : TILE_ROWS;
}

INLINE size_t count_parts(ead_type type, bool unpacked) {
    return unpacked && has_byte_codes(ead_layout_of(type)) ? BYTE_CODE_PARTS : 1;
}

/* Where one row's blocks go among prepared rows, and in what form. */
typedef struct {
    input_block *next;
    size_t height, parts;
    ead_layout layout;
    bool is_paired;
    size_t side; /* within its pair */
} row_writer;

INLINE row_writer start_row(void *input, ead_type type, size_t rows, size_t row, size_t blocks) {
    const size_t height = tile_height(rows);
    const size_t first = row / height * height, parts = count_parts(type, unpacks(type, rows));
    const bool as_bytes = unpacks(type, rows) && folds_to_bytes(ead_layout_of(type));
    return (row_writer){
        .next = (input_block *)input + first * blocks * parts + (row - first),
        .height = ead_min(height, rows - first),
        .parts = parts,
        .layout = ead_layout_of(as_bytes ? EAD_Q8_0 : type),
        .is_paired = HAS_PAIRS && unpacks(type, rows) && (row | 1) < rows,
        .side = row % 2,
    };
}

/* Where to make the next block. A paired row shares its place with its partner, and so uses `spare`. */
INLINE input_block *start_block(const row_writer *w, input_block *spare) {
    return w->is_paired ? spare : w->next;
}

/* The block from start_block has its `q` and its `scale`. */
INLINE void finish_block(row_writer *w, input_block *block) {
    write_corrections(block, w->layout);
    if (w->is_paired)
        pair_input(w->next - w->side, w->side, block);
    if (w->parts > 1)
        split_input(w->next, w->next + w->height);
    w->next += w->parts * w->height;
}

void FOR_ISA(ead_place)(void *input, ead_type type, size_t rows, size_t row, const void *alone, size_t cols) {
    const input_block *blocks = alone;
    row_writer w = start_row(input, type, rows, row, cols / EAD_BLOCK);
    input_block spare;
    for (size_t b = 0; b < cols / EAD_BLOCK; b++) {
        input_block *block = start_block(&w, &spare);
        *block = blocks[b];
        finish_block(&w, block);
    }
}

void FOR_ISA(ead_prepare_quantised)(void *input, ead_type type, size_t rows, size_t row, const float *x,
                                    size_t cols) {
    const size_t blocks = cols / EAD_BLOCK;
    row_writer w = start_row(input, type, rows, row, blocks);
    input_block spare = {0};
    for (size_t at = 0; at < blocks; at += LANES) {
        const size_t count = ead_min(LANES, blocks - at);
        const vf largest = largest_of_blocks(x, count);
        const vi finite = largest < INFINITY, usable = finite & (largest >= EAD_SMALLEST_BLOCK);
        float scales[LANES], factors[LANES];
        v_store(scales, v_select(finite, (vf)((vi)(largest / 127) & usable), v_splat(NAN)));
        v_store(factors, (vf)((vi)(127 / largest) & usable));
        for (size_t b = 0; b < count; b++, x += EAD_BLOCK) {
            vi q[BLOCK_VECTORS];
            EAD_UNROLL
            for (size_t v = 0; v < BLOCK_VECTORS; v++)
                q[v] = factors[b] == 0 ? (vi){0} : v_round(v_load(x + v * LANES) * factors[b]);
            input_block *block = start_block(&w, &spare);
            block->scale = scales[b];
            v_store_block(block->q, q);
            finish_block(&w, block);
        }
    }
}

/* ---- Tiles ---- */

/* A stretch of blocks of one pass. */
typedef struct {
    product_pass pass;
    size_t first, blocks;
} stretch;

typedef struct {
    unpacked_block blocks[STRETCH];
    unpacked_mins mins[STRETCH];
} unpacked_stretch;

INLINE void clear_tile(tile sums, size_t nr, size_t nv) {
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        sums[i / nv][i % nv] = v_splat(0);
}

INLINE void add_block(tile sums, ead_type type, size_t nr, size_t nv, weight_block w, const input_block *x) {
    const uint32_t mins = ead_layout_of(type).mins;
    tile dots;
    block_dots(dots, type, nr, nv, w, x);
    vf scale[STRIP], min[STRIP] = {0};
    block_scales(scale, min, type, w, nv);
    EAD_UNROLL
    for (size_t v = 0; v < nv; v++) {
        const vf first_min = mins == 2 ? half_mins(w, 0, v) : v_splat(0);
        const vf second_min = mins == 2 ? half_mins(w, 1, v) : v_splat(0);
        EAD_UNROLL
        for (size_t r = 0; r < nr; r++) {
            vf sum = v_fma(dots[r][v], scale[v] * x[r].scale, sums[r][v]);
            if (mins == 1)
                sum = v_fma(min[v], v_splat(x[r].sum), sum);
            if (mins == 2) {
                sum = v_fma(first_min, v_splat(x[r].half_sums[0]), sum);
                sum = v_fma(second_min, v_splat(x[r].half_sums[1]), sum);
            }
            sums[r][v] = sum;
        }
    }
}

/* The tile's vectors lie `apart` cells from each other. */
INLINE void add_tile(float *out, size_t stride, size_t apart, bool resume, tile sums, size_t nr, size_t nv) {
    EAD_UNROLL
    for (size_t i = 0; i < nr * nv; i++)
        add_to_totals(out + i / nv * stride + i % nv * apart, resume, sums[i / nv][i % nv]);
}

INLINE const input_block *tile_input(const ead_product *p, const stretch *job, size_t parts, size_t nr,
                                     size_t row) {
    return (const input_block *)p->input + (row * (p->cols / EAD_BLOCK) + job->first * nr) * parts;
}

/* Goes through all the panels of a pass at once, as they lie. */
INLINE void packed_tile(const ead_product *p, stretch *job, ead_type type, size_t nr, size_t row) {
    const ead_layout layout = ead_layout_of(type);
    const bool few = p->rows <= LONE_TILE_ROWS || unpacks(type, EAD_FEW_ROWS + 1);
    const input_block *x = tile_input(p, job, 1, nr, row);
    const product_pass pass = job->pass;
    uintptr_t fetch = pass.fetch;
    for (size_t first = 0; first < job->blocks; first += EAD_SEGMENT_BLOCKS) {
        tile sums[EAD_MOST_STREAMS * PANEL_STRIPS];
        for (size_t i = 0; i < pass.streams * PANEL_STRIPS; i++)
            clear_tile(sums[i], nr, PANEL_STRIP);
        for (size_t b = first, end = ead_min(job->blocks, first + EAD_SEGMENT_BLOCKS); b < end; b++) {
            for (size_t s = 0; s < pass.streams; s++) {
                if (few)
                    prefetch_near(fetch + s * pass.apart, ead_div_up(layout.size / layout.blocks, CACHE_LINE),
                                  p->reading.once);
                else
                    prefetch_lines(fetch + s * pass.apart, pass.lines);
                EAD_UNROLL
                for (size_t strip = 0; strip < PANEL_STRIPS; strip++) {
                    add_block(sums[s * PANEL_STRIPS + strip], type, nr, PANEL_STRIP,
                              find_block(type, pass.weights + s * pass.apart, b, strip * STRIP), x);
                    __asm__("" : "+m"(sums), "+r"(x)); /* leaves the registers to the integer sums */
                }
            }
            x += nr;
            fetch += pass.step;
        }
        for (size_t i = 0; i < pass.streams * PANEL_STRIPS; i++)
            add_tile(pass.out + row * p->stride + i / PANEL_STRIPS * pass.out_apart +
                         i % PANEL_STRIPS * STRIP * LANES,
                     p->stride, LANES, job->first + first > 0, sums[i], nr, PANEL_STRIP);
    }
    job->pass.fetch = fetch;
}

/* Goes through nv vectors of one strip. */
INLINE void unpacked_tile(const ead_product *p, stretch *job, ead_type type, size_t nv,
                          const unpacked_stretch *copy, size_t nr, size_t row) {
    const size_t parts = count_parts(type, true);
    const input_block *x = tile_input(p, job, parts, nr, row);
    const product_pass pass = job->pass;
    uintptr_t fetch = pass.fetch;
    for (size_t first = 0; first < job->blocks; first += EAD_SEGMENT_BLOCKS) {
        tile sums;
        clear_tile(sums, nr, nv);
        for (size_t b = first, end = ead_min(job->blocks, first + EAD_SEGMENT_BLOCKS); b < end; b++) {
            EAD_UNROLL
            for (size_t s = 0; s < nv / PANEL_STRIP; s++)
                prefetch_lines(fetch + s * pass.apart, pass.lines);
            add_block(sums, type, nr, nv,
                      (weight_block){
                          .is_unpacked = true, .unpacked = copy->blocks + b * parts, .mins = copy->mins + b},
                      x);
            if (REGISTERS < 32)
                __asm__("" : "+m"(sums), "+r"(x));
            x += nr * parts;
            fetch += pass.step;
        }
        add_tile(pass.out + row * p->stride, p->stride, TILE_PANELS > 1 ? pass.out_apart : LANES,
                 job->first + first > 0, sums, nr, nv);
    }
    job->pass.fetch = fetch;
}

/* Calls function(p, ..., nr, row) for each tile, with a constant nr. */
#define FOR_TILES(function, p, ...)                            \
    do {                                                       \
        size_t row = 0;                                        \
        for (; row + TILE_ROWS <= (p)->rows; row += TILE_ROWS) \
            function(p, __VA_ARGS__, TILE_ROWS, row);          \
        if ((p)->rows - row == 3)                              \
            function(p, __VA_ARGS__, 3, row);                  \
        else if ((p)->rows - row == 2)                         \
            function(p, __VA_ARGS__, 2, row);                  \
        else if ((p)->rows - row == 1)                         \
            function(p, __VA_ARGS__, 1, row);                  \
    } while (0)

typedef void unpacked_tiles_fn(const ead_product *p, stretch *job, const unpacked_stretch *copy);

#define UNPACKED_TILES(TYPE)                                                                        \
    static void unpacked_##TYPE(const ead_product *p, stretch *job, const unpacked_stretch *copy) { \
        if (job->pass.streams < TILE_PANELS && TILE_PANELS > 1)                                     \
            FOR_TILES(unpacked_tile, p, job, EAD_##TYPE, 1, copy);                                  \
        else                                                                                        \
            FOR_TILES(unpacked_tile, p, job, EAD_##TYPE, STRIP, copy);                              \
    }

/* Once unpacked, every type is like one of these. */
UNPACKED_TILES(Q8_0)
UNPACKED_TILES(Q4_0)
UNPACKED_TILES(Q4_1)
UNPACKED_TILES(Q5_1)
UNPACKED_TILES(Q6_K)
UNPACKED_TILES(Q2_K)
UNPACKED_TILES(IQ2_XXS)
UNPACKED_TILES(IQ2_XS)

INLINE unpacked_tiles_fn *unpacked_tiles_for(ead_type type) {
    const ead_layout layout = ead_layout_of(type);
    if (has_byte_codes(layout) || folds_to_bytes(layout))
        return unpacked_Q8_0;
    if (SUMS_IN_16_BITS && has_wide_codes(layout))
        return has_factors(layout) ? unpacked_IQ2_XS : unpacked_IQ2_XXS;
    if (has_factors(layout))
        return layout.mins ? unpacked_Q2_K : unpacked_Q6_K;
    if (layout.mins)
        return layout.bits == 4 ? unpacked_Q4_1 : unpacked_Q5_1;
    return unpacked_Q4_0;
}

INLINE void run_unpacked(const ead_product *p, stretch *job, ead_type type) {
    const size_t parts = count_parts(type, true);
    unpacked_stretch copy;
    for (size_t strip = 0; strip < PANEL_STRIPS; strip++, job->pass.out += STRIP * LANES) {
        for (size_t s = 0; s < ead_min(TILE_PANELS, job->pass.streams); s++) {
            for (size_t b = 0; b < job->blocks; b++) {
                prefetch_lines(job->pass.fetch + s * job->pass.apart + b * job->pass.step, job->pass.lines);
                unpacked_block *block = copy.blocks + b * parts;
                unpack(block, copy.mins + b, s, type,
                       find_block(type, job->pass.weights + s * job->pass.apart, b, strip * STRIP));
                if (parts > 1)
                    split_codes(block, block + 1, s);
                pair_codes(block, ead_layout_of(type));
            }
        }
        job->pass.fetch += job->blocks * job->pass.step;
        unpacked_tiles_for(type)(p, job, &copy);
    }
}

INLINE void run_product(const ead_product *p, ead_type type) {
    const ead_layout layout = ead_layout_of(type);
    const bool unpacked = unpacks(type, p->rows);
    const size_t blocks = p->cols / EAD_BLOCK, most = STRETCH / count_parts(type, unpacked);
    const size_t tiles = ead_div_up(p->rows, tile_height(p->rows));
    const size_t sweeps = unpacked ? (1 + tiles) * PANEL_STRIPS : tiles; /* unpacking is one */
    for (size_t index = 0, passes = count_passes(p); index < passes; index++) {
        for (size_t first = 0; first < blocks; first += most) {
            stretch job = {start_pass(p, index, first, layout.size / layout.blocks, most, sweeps), first,
                           ead_min(most, blocks - first)};
            if (unpacked)
                run_unpacked(p, &job, type);
            else if ((int)LONE_TILE_ROWS > TILE_ROWS && p->rows == LONE_TILE_ROWS - 1)
                packed_tile(p, &job, type, LONE_TILE_ROWS - 1, 0);
            else if ((int)LONE_TILE_ROWS > TILE_ROWS && p->rows == LONE_TILE_ROWS)
                packed_tile(p, &job, type, LONE_TILE_ROWS, 0);
            else
                FOR_TILES(packed_tile, p, &job, type);
        }
    }
}

#define PRODUCT(NAME, ...)                             \
    static void product_##NAME(const ead_product *p) { \
        run_product(p, EAD_##NAME);                    \
    }
EAD_BLOCK_TYPES(PRODUCT)

void FOR_ISA(ead_product_quantised)(const ead_product *p) {
#define ENTRY(NAME, ...) [EAD_##NAME] = product_##NAME,
    static ead_product_fn *const products[EAD_TYPE_LIMIT] = {EAD_BLOCK_TYPES(ENTRY)};
    products[p->type](p);
}

#endif
