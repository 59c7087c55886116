/* Times the matrix products on one thread, for each weight type and several row counts, and then attention.
 * Usage: kernels [TYPE|attention]. The weights are far larger than any cache, as a model's are. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "kernels/kernels.h"

enum { COLS = 1024, MOST_ROWS = 128, PANELS = 16, WEIGHT_BYTES = 256 << 20, TILES = 64, TRIES = 25 };

/* Returns the best rate of several short tries, in panels a second. */
static double time_product(const ead_kernels *k, ead_product p, const uint8_t *weights, size_t *at) {
    const size_t call_bytes = PANELS * ead_panel_bytes(p.type, COLS), calls = 64 / ead_div_up(p.rows, 4);
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        double start = ead_seconds();
        for (size_t call = 0; call < calls; call++, *at += call_bytes) {
            *at = *at + call_bytes > WEIGHT_BYTES ? 0 : *at;
            p.panels = weights + *at;
            k->product(&p);
        }
        double rate = (double)(calls * PANELS) / (ead_seconds() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

static void fold_tile(const ead_kernels *k, bool in_q8, size_t width, size_t n, uint8_t *tile,
                      const void *next) {
    static float queries[MOST_ROWS * EAD_MAX_HEAD_DIM], out[MOST_ROWS * EAD_MAX_HEAD_DIM];
    static float max[MOST_ROWS], sum[MOST_ROWS];
    static const ead_q8_query summaries[MOST_ROWS];
    static const uint8_t first[MOST_ROWS];
    uint8_t end[MOST_ROWS];
    memset(end, EAD_TILE, sizeof end);
    const uint16_t *keys = (const uint16_t *)tile;
    if (in_q8)
        k->attend_q8(&(ead_q8_attention){ead_q8_tile_at(tile, width), next, width, n, (const int8_t *)queries,
                                         summaries, first, end, max, sum, out});
    else
        k->attend(&(ead_attention){keys, keys + EAD_TILE * width, next, width, n, 1, queries, first, end, max,
                                   sum, out});
}

/* Returns the best rate in multiply-adds a second, over a context of TILES tiles. */
static double time_attention(const ead_kernels *k, bool in_q8, size_t width, size_t n, uint8_t *cache) {
    const size_t bytes = in_q8 ? ead_q8_tile_bytes(width) : 2 * EAD_TILE * width * sizeof(uint16_t);
    double best = 0;
    for (int try = 0; try < 4 * TRIES; try++) {
        const double start = ead_seconds();
        for (uint8_t *at = cache; at < cache + TILES * bytes; at += bytes)
            fold_tile(k, in_q8, width, n, at, at + bytes);
        best = fmax(best, (double)(TILES * 2 * EAD_TILE * width * n) / (ead_seconds() - start));
    }
    return best;
}

static void print_attention(const ead_kernels *k, uint8_t *cache) {
    static const size_t counts[] = {1, 2, 3, 4, 12, 18, 48};
    printf("\n\nattention to %d positions, in GMAC/s: F16 | q8\nqueries  ", TILES * EAD_TILE);
    for (size_t i = 0; i < EAD_COUNT(counts); i++)
        printf("%14zu", counts[i]);
    for (size_t width = 64; width <= 256; width *= 2) {
        printf("\nwidth %-3zu", width);
        for (size_t i = 0; i < EAD_COUNT(counts); i++)
            printf("  %5.1f |%5.1f", 1e-9 * time_attention(k, false, width, counts[i], cache),
                   1e-9 * time_attention(k, true, width, counts[i], cache));
    }
}

int main(int argc, char **argv) {
    static const size_t row_counts[] = {1, 2, 3, 4, 5, 6, 8, 12, 16, MOST_ROWS};
    static float x[COLS], out[MOST_ROWS * PANELS * EAD_PANEL];
    static _Alignas(64) float input[MOST_ROWS * COLS];
    ead_kernels k;
    uint8_t *weights = ead_region_map(WEIGHT_BYTES);
    if (!weights || ead_kernels_init(&k, EAD_ISA_AUTO, NULL) != EAD_OK)
        return 1;
    memset(weights, 0x31, WEIGHT_BYTES); /* a normal number in every float type */
    for (size_t i = 0; i < COLS; i++)
        x[i] = (float)(i % 17) - 8;

    printf("%s, one thread: GB/s of weights | GMAC/s\nrows  ", ead_isa_name(k.isa));
    for (size_t i = 0; i < EAD_COUNT(row_counts); i++)
        printf("%14zu", row_counts[i]);
    size_t at = 0;
    for (uint32_t type = 0; type < EAD_TYPE_LIMIT; type++) {
        const ead_type_info *info = ead_type_lookup(type);
        if (!info || (argc > 1 && strcmp(argv[1], info->name) != 0))
            continue;
        printf("\n%-6s", info->name);
        for (size_t i = 0; i < EAD_COUNT(row_counts); i++) {
            ead_product p = {type, NULL,     PANELS, COLS, input, row_counts[i], out, PANELS * EAD_PANEL,
                             0,    k.reading};
            for (size_t row = 0; row < p.rows; row++)
                k.prepare(input, type, p.rows, row, x, COLS);
            double rate = 1e-9 * time_product(&k, p, weights, &at);
            printf("  %5.1f |%5.1f", rate * (double)ead_panel_bytes(type, COLS),
                   rate * (double)(p.rows * EAD_PANEL * COLS));
        }
    }
    if (argc == 1 || strcmp(argv[1], "attention") == 0)
        print_attention(&k, weights);
    printf("\n");
    ead_region_unmap(weights, WEIGHT_BYTES);
    return 0;
}
