/* Streams the vocabulary past a group of rows. A tile's logits live only in the cache of the thread that
 * made them. */
#include "head/state.h"
#include "kernels/math.h"

enum { GIVEN_TILES = 32 }; /* in one task, where no product makes a tile worth a task of its own */

void ead_leaders_clear(ead_leaders *leaders) {
    leaders->best = (ead_ranked){-INFINITY, EAD_ID_NONE};
    leaders->best_value = 0;
    leaders->n_top = 0;
}

void ead_leaders_add_top(ead_leaders *leaders, size_t capacity, ead_ranked entry) {
    size_t at = leaders->n_top;
    for (; at > 0 && ead_outranks(entry, leaders->top[at - 1]); at--)
        if (at < capacity)
            leaders->top[at] = leaders->top[at - 1];
    if (at < capacity)
        leaders->top[at] = entry;
    leaders->n_top = ead_min(capacity, leaders->n_top + 1);
}

/* What logprobs need from a tile of n values, none above `max`. */
static void gather_statistics(const ead_head *head, ead_head_job *job, size_t tile, const float *x, size_t n,
                              float max, ead_leaders *leaders) {
    const ead_head_row *row = job->row;
    const size_t first = tile * EAD_VOCAB_TILE;
    job->tile_sum[tile] = head->kernels.exp_sum(NULL, x, n, max);
    if (row->want == EAD_WANT_SCORE && (size_t)row->target / EAD_VOCAB_TILE == tile)
        job->target_value = x[(size_t)row->target - first];
    if (!row->n_top)
        return;
    float floor = leaders->n_top == row->n_top ? leaders->top[row->n_top - 1].value : -INFINITY;
    for (size_t i = 0, end = ead_tile_width(tile, head->vocab); max >= floor && i < end; i++) {
        if (x[i] < floor || x[i] == -INFINITY)
            continue;
        ead_leaders_add_top(leaders, row->n_top, (ead_ranked){x[i], (int32_t)(first + i)});
        if (leaders->n_top == row->n_top)
            floor = leaders->top[row->n_top - 1].value;
    }
}

void ead_reduce_tile(const ead_head *head, ead_head_job *job, size_t tile, const float *values,
                     const float *raw, ead_leaders *leaders) {
    const size_t n = ead_tile_width(tile, head->vocab);
    const int32_t first = (int32_t)(tile * EAD_VOCAB_TILE), before = leaders->best.id;
    const float max = job->tile_max[tile];
    if (job->needs.processed_stats)
        gather_statistics(head, job, tile, values, n, max, leaders);
    if (!job->needs.picks || job->tests_draft)
        return;
    if (job->needs.greedy && ead_outranks((ead_ranked){max, first}, leaders->best)) {
        int32_t i = 0;
        while (values[i] != max)
            i++;
        leaders->best = (ead_ranked){max, first + i};
    } else if (!job->needs.greedy && max + EAD_NOISE_MAX >= leaders->best.value) {
        head->kernels.draw(&leaders->best, values, n, job->key, first);
    }
    if (leaders->best.id != before)
        leaders->best_value = (raw ? raw : values)[leaders->best.id - first];
}

unsigned ead_needed_panels(const ead_head *head, const ead_head_job *job, size_t tile) {
    if (job->needs.raw_stats || job->row->want == EAD_WANT_LOGITS)
        return (1u << ead_div_up(ead_tile_width(tile, head->n_logits), EAD_PANEL)) - 1;
    const size_t count = ead_div_up(ead_tile_width(tile, head->vocab), EAD_PANEL);
    if (!job->allowed)
        return (1u << count) - 1;
    const uint32_t *words = job->allowed + tile * EAD_VOCAB_TILE / 32;
    unsigned panels = 0;
    for (size_t p = 0; p < count; p++)
        panels |= (unsigned)((words[p / 2] >> p % 2 * EAD_PANEL & 0xFFFF) != 0) << p;
    return panels;
}

static void take_raw(const ead_head *head, ead_head_job *job, size_t tile, const float *logits,
                     ead_leaders *leaders) {
    const size_t n = ead_tile_width(tile, head->n_logits);
    const float max = job->raw_max[tile] = head->kernels.max(logits, n);
    if (isfinite(max))
        gather_statistics(head, job, tile, logits, n, max, leaders);
    if (job->kept_raw)
        memcpy(job->kept_raw + tile * EAD_VOCAB_TILE, logits, n * sizeof *logits);
}

/* Takes a tile of one row's logits, which it may overwrite, through the rule. */
static void take_tile(const ead_head *head, ead_head_job *job, size_t tile, float *logits,
                      ead_leaders *leaders) {
    const ead_kernels *k = &head->kernels;
    const size_t first = tile * EAD_VOCAB_TILE, n = ead_tile_width(tile, head->vocab);
    if (head->scale != 1 || head->cap > 0)
        k->soft_cap(logits, ead_tile_width(tile, head->n_logits), head->scale, head->cap);
    if (job->row->want == EAD_WANT_LOGITS)
        memcpy(job->row->logits + first, logits, ead_tile_width(tile, head->n_logits) * sizeof *logits);
    if (job->needs.raw_stats)
        take_raw(head, job, tile, logits, leaders);
    if (n == 0 || !(job->needs.picks || job->needs.processed_stats))
        return;

    float copy[EAD_VOCAB_TILE],
        *values = job->needs.raw_stats ? memcpy(copy, logits, n * sizeof *logits) : logits;
    ead_edits_apply(job, values, first, n);
    if (job->allowed)
        k->mask(values, job->allowed + first / 32, n);
    float *place = job->kept ? job->kept + first : values;
    if (!job->needs.greedy && job->rule->temperature != 1)
        k->divide(place, values, job->rule->temperature, n);
    else if (job->kept)
        memcpy(place, values, n * sizeof *values);
    job->tile_max[tile] = k->max(place, n);
    if (!job->deferred && isfinite(job->tile_max[tile]))
        ead_reduce_tile(head, job, tile, place, job->needs.raw_stats ? logits : NULL, leaders);
}

static void project_tile(const ead_head *head, size_t tile, unsigned panels, float *logits) {
    const ead_matrix *weights = &head->weights;
    while (panels) {
        size_t first = (size_t)__builtin_ctz(panels), count = (size_t)__builtin_ctz(~(panels >> first));
        const uint8_t *start = ead_matrix_panel(weights, tile * EAD_VOCAB_TILE + first * EAD_PANEL);
        head->kernels.product(&(ead_product){weights->type, start, count, weights->cols, head->input,
                                             head->n_jobs, logits + first * EAD_PANEL, EAD_VOCAB_TILE, 0,
                                             head->kernels.reading});
        panels &= ~0u << (first + count);
    }
}

static void stream_tile(ead_head *head, size_t tile, const ead_head_scratch *scratch) {
    const ead_head_call *call = &head->call;
    unsigned needs[EAD_GROUP_ROWS], panels = 0;
    for (size_t j = 0; j < head->n_jobs; j++)
        panels |= needs[j] = ead_needed_panels(head, &head->jobs[j], tile);
    if (call->hidden) /* the panels left out hold stale values, which every row masks */
        project_tile(head, tile, panels, scratch->logits);

    for (size_t j = 0; j < head->n_jobs; j++) {
        ead_head_job *job = &head->jobs[j];
        float *logits = scratch->logits + j * EAD_VOCAB_TILE;
        job->tile_max[tile] = -INFINITY;
        if (!needs[j])
            continue;
        if (call->logits) {
            size_t offset = ead_type_bytes(call->type, job->index * call->stride + tile * EAD_VOCAB_TILE);
            head->kernels.widen(logits, call->type, (const char *)call->logits + offset,
                                ead_tile_width(tile, head->n_logits));
        }
        take_tile(head, job, tile, logits, &scratch->leaders[j]);
    }
}

static void stream_task(void *context, size_t task, size_t thread) {
    ead_head *head = context;
    const size_t count = head->call.hidden ? 1 : GIVEN_TILES;
    for (size_t tile = task * count; tile < ead_min(head->n_tiles, (task + 1) * count); tile++)
        stream_tile(head, tile, &head->scratch[thread]);
}

void ead_head_stream(ead_head *head) {
    const ead_head_call *call = &head->call;
    ead_screen_group(head);
    ead_pool_run(head->pool, ead_div_up(head->n_tiles, call->hidden ? 1 : GIVEN_TILES), stream_task, head);
}
