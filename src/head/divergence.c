/* With x the reference's logits and y the other's, KL = sum(p * (x - y)) - (logsumexp(x) - logsumexp(y)).
 * Each tile leaves its share of the three sums, relative to its own maximum. */
#include "head/divergence.h"

#include <math.h>
#include <stdlib.h>

#include "base/carve.h"
#include "head/formulas.h"
#include "kernels/math.h"

enum { GROUP_ROWS = 64 };

typedef struct {
    void *input;      /* the group's rows, prepared */
    float *max, *sum; /* [row][tile] */
    ead_ranked *best; /* likewise */
    float *target;    /* [row] */
    float *logits;    /* [thread][row][EAD_VOCAB_TILE] */
} side_state;

typedef struct {
    const ead_comparison *c;
    ead_kernels kernels;
    size_t n_tiles, first, n_rows;
    side_state sides[EAD_SIDES];
    float *cross;   /* [row][tile]: the sum of exp(x - max) * (x - y) */
    float *weights; /* [tile] */
} comparer;

static size_t width_below(size_t tile, size_t limit) {
    return ead_min(EAD_VOCAB_TILE, limit - ead_min(limit, tile * EAD_VOCAB_TILE));
}

static size_t lay_out(comparer *m, void *memory, size_t threads) {
    ead_carver carver = {memory, 0};
    for (size_t side = 0; side < EAD_SIDES; side++) {
        side_state *s = &m->sides[side];
        s->input = ead_carve(&carver, ead_input_size(GROUP_ROWS, m->c->sides[side].weights->cols), 1);
        EAD_CARVE(&carver, s->max, GROUP_ROWS * m->n_tiles);
        EAD_CARVE(&carver, s->sum, GROUP_ROWS * m->n_tiles);
        EAD_CARVE(&carver, s->best, GROUP_ROWS * m->n_tiles);
        EAD_CARVE(&carver, s->target, GROUP_ROWS);
        EAD_CARVE(&carver, s->logits, threads * GROUP_ROWS * EAD_VOCAB_TILE);
    }
    EAD_CARVE(&carver, m->cross, GROUP_ROWS * m->n_tiles);
    EAD_CARVE(&carver, m->weights, m->n_tiles);
    return carver.used;
}

static float *logits_of(const comparer *m, size_t side, size_t thread, size_t row) {
    return m->sides[side].logits + (thread * GROUP_ROWS + row) * EAD_VOCAB_TILE;
}

static void project(const comparer *m, size_t side, size_t tile, size_t thread) {
    const ead_matrix *weights = m->c->sides[side].weights;
    const size_t width = width_below(tile, weights->rows);
    if (width)
        m->kernels.product(&(ead_product){
            .type = weights->type,
            .panels = ead_matrix_panel(weights, tile * EAD_VOCAB_TILE),
            .n_panels = ead_div_up(width, EAD_PANEL),
            .cols = weights->cols,
            .input = m->sides[side].input,
            .rows = m->n_rows,
            .out = logits_of(m, side, thread, 0),
            .stride = EAD_VOCAB_TILE,
            .reading = m->kernels.reading,
        });
}

/* Leaves exp(logit - the tile's maximum) in `terms`. */
static void reduce(const comparer *m, size_t side, size_t tile, size_t row, float *logits, float *terms) {
    const ead_head_side *head = &m->c->sides[side];
    const side_state *s = &m->sides[side];
    const size_t width = width_below(tile, head->weights->rows), at = row * m->n_tiles + tile;
    const size_t first = tile * EAD_VOCAB_TILE, target = (size_t)m->c->targets[m->first + row];
    if (head->scale != 1 || head->cap > 0)
        m->kernels.soft_cap(logits, width, head->scale, head->cap);
    s->max[at] = m->kernels.max(logits, width);
    s->sum[at] = isfinite(s->max[at]) ? m->kernels.exp_sum(terms, logits, width, s->max[at]) : 0;
    if (target / EAD_VOCAB_TILE == tile)
        s->target[row] = logits[target - first];
    ead_ranked best = {-INFINITY, INT32_MAX};
    for (size_t i = 0; i < width_below(tile, m->c->vocab); i++)
        if (logits[i] > best.value)
            best = (ead_ranked){logits[i], (int32_t)(first + i)};
    s->best[at] = best;
}

/* Where one head has more padding than the other, that has no part in the cross term. */
static void compare_tile(void *context, size_t tile, size_t thread) {
    const comparer *m = context;
    const ead_head_side *sides = m->c->sides;
    const size_t common = width_below(tile, ead_min(sides[0].weights->rows, sides[1].weights->rows));
    project(m, EAD_REFERENCE, tile, thread);
    project(m, EAD_COMPARED, tile, thread);
    for (size_t row = 0; row < m->n_rows; row++) {
        float *x = logits_of(m, EAD_REFERENCE, thread, row), *y = logits_of(m, EAD_COMPARED, thread, row);
        float terms[EAD_VOCAB_TILE] = {0};
        reduce(m, EAD_COMPARED, tile, row, y, NULL);
        reduce(m, EAD_REFERENCE, tile, row, x, terms);
        m->kernels.add_scaled(x, y, -1, common);
        m->cross[row * m->n_tiles + tile] = m->kernels.dot(terms, x, common);
    }
}

typedef struct {
    double max, total; /* the sum of exp(logit - max) */
    float logprob;
    int32_t best;
} row_summary;

static row_summary summarise(const comparer *m, size_t side, size_t row) {
    const side_state *s = &m->sides[side];
    const size_t n_tiles = ead_div_up(m->c->sides[side].weights->rows, EAD_VOCAB_TILE);
    const float *maxima = s->max + row * m->n_tiles, *sums = s->sum + row * m->n_tiles;
    const float max = m->kernels.max(maxima, n_tiles);
    row_summary out = {.max = max, .logprob = NAN};
    if (!isfinite(max))
        return out;
    m->kernels.exp_sum(m->weights, maxima, n_tiles, max);
    out.logprob = s->target[row] - max - ead_log(m->kernels.dot(sums, m->weights, n_tiles));
    ead_ranked best = {-INFINITY, INT32_MAX};
    for (size_t tile = 0; tile < n_tiles; tile++) {
        out.total += (double)m->weights[tile] * sums[tile];
        if (ead_outranks(s->best[row * m->n_tiles + tile], best))
            best = s->best[row * m->n_tiles + tile];
    }
    out.best = best.id;
    return out;
}

static ead_status finish_row(const comparer *m, size_t row, ead_error *err) {
    const row_summary y = summarise(m, EAD_COMPARED, row);
    const row_summary x = summarise(m, EAD_REFERENCE, row); /* last, so that its weights stay */
    double cross = 0;
    for (size_t tile = 0; tile < ead_div_up(m->c->sides[EAD_REFERENCE].weights->rows, EAD_VOCAB_TILE); tile++)
        cross += (double)m->weights[tile] * m->cross[row * m->n_tiles + tile];
    const double kl = cross / x.total - (x.max - y.max) - ead_log((float)(x.total / y.total));
    if (!isfinite(kl))
        return ead_fail(err, EAD_ERR_NUMERIC, "the logits held a NaN or an infinity");
    m->c->results[m->first + row] = (ead_divergence){
        .logprobs = {[EAD_REFERENCE] = x.logprob, [EAD_COMPARED] = y.logprob},
        .kl = fmax(kl, 0), /* which rounding can take below */
        .same_best = x.best == y.best,
    };
    return EAD_OK;
}

static ead_status compare_groups(comparer *m, ead_pool *pool, ead_error *err) {
    for (; m->first < m->c->n_rows; m->first += GROUP_ROWS) {
        m->n_rows = ead_min(GROUP_ROWS, m->c->n_rows - m->first);
        for (size_t side = 0; side < EAD_SIDES; side++) {
            const ead_head_side *head = &m->c->sides[side];
            const size_t cols = head->weights->cols;
            for (size_t row = 0; row < m->n_rows; row++)
                m->kernels.prepare(m->sides[side].input, head->weights->type, m->n_rows, row,
                                   head->hidden + (m->first + row) * cols, cols);
        }
        ead_pool_run(pool, m->n_tiles, compare_tile, m);
        for (size_t row = 0; row < m->n_rows; row++)
            EAD_TRY(finish_row(m, row, err));
    }
    return EAD_OK;
}

ead_status ead_compare_heads(const ead_comparison *c, ead_pool *pool, ead_error *err) {
    const size_t most_logits = ead_max(c->sides[0].weights->rows, c->sides[1].weights->rows);
    comparer m = {.c = c, .n_tiles = ead_div_up(most_logits, EAD_VOCAB_TILE)};
    EAD_TRY(ead_kernels_init(&m.kernels, EAD_ISA_AUTO, err));
    void *memory = malloc(lay_out(&m, NULL, ead_pool_size(pool)));
    if (!memory)
        return ead_fail_nomem(err);
    lay_out(&m, memory, ead_pool_size(pool));
    const ead_status status = compare_groups(&m, pool, err);
    free(memory);
    return status;
}
