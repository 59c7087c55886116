#include <float.h>

#include "base/system.h"
#include "head/state.h"
#include "kernels/math.h"

_Static_assert((int)EAD_SKETCH_TILE == (int)EAD_VOCAB_TILE && 2 * EAD_SCREEN_ROWS <= EAD_KEPT_ROWS,
               "the screen shares the stream's tiles, and borrows its kept rows");

enum {
    TILE = EAD_VOCAB_TILE,
    TILE_PANELS = TILE / EAD_PANEL,
    TASK_TILES = 8,
    COUNTED_TILES = 32,   /* in a task that only counts their panels */
    ROWS_AHEAD = 6,       /* of low bits, on their way while one is refined */
    SMALL_HEAD = 8 << 20, /* bytes that the caches hold anyway */
    FIRST_WAIT = 128,     /* a sketch costs about what it saves in so many groups */
    LONGEST_WAIT = 1024
};

static size_t lay_out(ead_head *head) {
    ead_screen_state *s = &head->screen;
    ead_carver c = {s->region, 0};
    ead_sketch_carve(&s->sketch, &c, head->vocab, head->weights.cols, ead_pool_size(head->pool));
    const size_t width = s->sketch.width, padded = head->n_tiles * TILE;
    s->input = ead_carve(&c, ead_input_size(EAD_SCREEN_ROWS, width), 1);
    for (size_t j = 0; j < EAD_SCREEN_ROWS; j++) {
        ead_screen_row *row = &s->rows[j];
        EAD_CARVE(&c, row->probe.z, width);
        EAD_CARVE(&c, row->spare, width);
        EAD_CARVE(&c, row->tile_best, head->n_tiles);
        EAD_CARVE(&c, row->survivors, padded / 32);
        row->estimates = head->kept + 2 * j * padded;
        row->keys = row->estimates + padded;
    }
    return c.used;
}

void ead_screen_init(ead_head *head, ead_screen mode) {
    ead_screen_state *s = &head->screen;
    s->mode = EAD_SCREEN_OFF;
    if (mode == EAD_SCREEN_OFF || !head->weights.panels || head->scale != 1 || head->cap > 0 ||
        !ead_sketch_suits(&head->weights, head->vocab) ||
        (mode == EAD_SCREEN_AUTO && ead_matrix_bytes(&head->weights) < SMALL_HEAD))
        return;
    s->region_size = lay_out(head);
    if (s->region_size > ead_available_memory() / 4 || !(s->region = ead_region_map(s->region_size)))
        return;
    lay_out(head);
    s->mode = mode;
    ead_screen_forget(head);
}

void ead_screen_free(ead_head *head) {
    ead_region_unmap(head->screen.region, head->screen.region_size);
}

void ead_screen_forget(ead_head *head) {
    ead_screen_state *s = &head->screen;
    s->state = EAD_UNBUILT;
    s->wait = s->mode == EAD_SCREEN_AUTO ? FIRST_WAIT : 0;
    s->patience = 0;
}

/* ---- Keys ---- */

static size_t count_tiles(const ead_head *head) {
    return ead_div_up(head->vocab, TILE);
}

/* Turns n logits or bounds into keys. `first` is a multiple of 32. */
static void make_keys(const ead_head *head, const ead_head_job *job, float *values, size_t first, size_t n) {
    ead_edits_apply(job, values, first, n);
    if (job->row->allowed)
        head->kernels.mask(values, job->row->allowed + first / 32, n);
    if (!job->needs.greedy && job->rule->temperature != 1)
        head->kernels.divide(values, values, job->rule->temperature, n);
    if (!job->needs.greedy && !job->needs.filtered)
        head->kernels.perturb(values, n, job->key, (int32_t)first);
}

static float key_of(const ead_head *head, const ead_head_job *job, size_t id, float logit) {
    float values[32] = {0};
    values[id % 32] = logit;
    make_keys(head, job, values, id / 32 * 32, id % 32 + 1);
    return values[id % 32];
}

/* ---- Bounding every token ---- */

/* Takes the margins back out of a tile's keys. */
static void guess_keys(const ead_head *head, size_t j, size_t tile, float *restrict out) {
    const ead_screen_row *row = &head->screen.rows[j];
    const float *keys = row->keys + tile * TILE, *errors = head->screen.sketch.notes[tile].error;
    const float margin =
        row->probe.coarse / (head->jobs[j].needs.greedy ? 1 : head->jobs[j].rule->temperature);
    for (size_t i = 0; i < TILE; i++)
        out[i] = keys[i] - errors[i] * margin;
}

static void bound_tile(ead_head *head, size_t j, size_t tile) {
    ead_screen_row *row = &head->screen.rows[j];
    const size_t first = tile * TILE, n = ead_tile_width(tile, head->vocab);
    ead_sketch_bound_tile(&head->screen.sketch, &row->probe, tile, row->estimates + first, row->keys + first);
    make_keys(head, &head->jobs[j], row->keys + first, first, n);
    float likely[TILE];
    guess_keys(head, j, tile, likely);
    row->tile_best[tile] = head->kernels.max(likely, n);
}

static void prefetch(const void *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 64)
        __builtin_prefetch((const char *)start + at, 0, 2);
}

static void bound(void *context, size_t task, size_t thread) {
    (void)thread;
    ead_head *head = context;
    const ead_screen_state *s = &head->screen;
    const ead_matrix *high = &s->sketch.high;
    const size_t first = task * TASK_TILES, end = ead_min(count_tiles(head), first + TASK_TILES);
    head->kernels.product(&(ead_product){high->type, ead_matrix_panel(high, first * TILE),
                                         (end - first) * TILE_PANELS, high->cols, s->input, head->n_jobs,
                                         s->rows[0].estimates + first * TILE, 2 * head->n_tiles * TILE, 0,
                                         head->kernels.reading});
    for (size_t tile = first; tile < end; tile++) {
        prefetch(&s->sketch.notes[tile], sizeof(ead_sketch_notes));
        for (size_t j = 0; j < head->n_jobs; j++)
            bound_tile(head, j, tile);
    }
}

/* ---- The floor. Any tokens would give a valid one; good ones give a high one. ---- */

typedef struct {
    size_t count, capacity;
    ead_ranked items[EAD_SCREEN_TOP_K];
} ranking;

static float to_beat(const ranking *r) {
    return r->count < r->capacity ? -FLT_MAX : r->items[r->count - 1].value;
}

static void rank(ranking *r, float value, size_t id) {
    if (value <= to_beat(r))
        return;
    size_t at = r->count < r->capacity ? r->count++ : r->count - 1;
    for (; at > 0 && r->items[at - 1].value < value; at--)
        r->items[at] = r->items[at - 1];
    r->items[at] = (ead_ranked){value, (int32_t)id};
}

/* The tokens whose keys are likely to be the highest. */
static void shortlist(const ead_head *head, size_t j, ranking *out) {
    ranking tiles = {.capacity = out->capacity};
    for (size_t tile = 0; tile < count_tiles(head); tile++)
        rank(&tiles, head->screen.rows[j].tile_best[tile], tile);
    for (size_t t = 0; t < tiles.count && tiles.items[t].value > to_beat(out); t++) {
        const size_t tile = (size_t)tiles.items[t].id;
        float likely[TILE];
        guess_keys(head, j, tile, likely);
        for (size_t i = 0; i < ead_tile_width(tile, head->vocab); i++)
            rank(out, likely[i], tile * TILE + i);
    }
}

static void find_floor(void *context, size_t j, size_t thread) {
    ead_head *head = context;
    const ead_head_job *job = &head->jobs[j];
    const ead_matrix *w = &head->weights;
    ead_screen_row *row = &head->screen.rows[j];
    const size_t k = job->needs.top_k ? job->rule->top_k : 1;
    ranking likely = {.capacity = k}, exact = {.capacity = k};
    shortlist(head, j, &likely);
    void *input = head->scratch[thread].lone_input;
    head->kernels.prepare(input, w->type, 1, 0, head->call.hidden + job->index * head->call.stride, w->cols);
    for (size_t i = 0; i < likely.count; i++) {
        const size_t id = (size_t)likely.items[i].id;
        float logits[EAD_PANEL];
        head->kernels.product(&(ead_product){w->type, ead_matrix_panel(w, id), 1, w->cols, input, 1, logits,
                                             EAD_PANEL, 0, head->kernels.reading});
        rank(&exact, key_of(head, job, id, logits[id % EAD_PANEL]), id);
    }
    row->floor = to_beat(&exact);
    if (job->needs.filtered && exact.count && (!job->needs.top_k || job->rule->top_p == 1))
        row->floor = fmaxf(job->needs.top_k ? row->floor : -FLT_MAX,
                           ead_min_p_floor(job->rule->min_p, exact.items[0].value));
}

/* ---- Sifting ---- */

/* Refines the doubtful tokens of one word of the mask, from ids[*at] on, and returns those that survive. */
static uint32_t sift_word(const ead_head *head, size_t j, const int32_t *ids, size_t n, size_t *at) {
    const ead_sketch *sketch = &head->screen.sketch;
    const ead_screen_row *row = &head->screen.rows[j];
    const size_t start = *at, first = (size_t)ids[start] / 32 * 32;
    float keys[32] = {0};
    for (; *at < n && (size_t)ids[*at] < first + 32; ++*at) {
        const size_t id = (size_t)ids[*at];
        if (*at + ROWS_AHEAD < n)
            prefetch(ead_sketch_low_row(sketch, (size_t)ids[*at + ROWS_AHEAD]), sketch->width / 2 + 32);
        keys[id - first] = ead_sketch_refine(sketch, &head->kernels, &row->probe, id, row->estimates[id]);
    }
    make_keys(head, &head->jobs[j], keys, first, (size_t)ids[*at - 1] - first + 1);
    uint32_t survivors = 0;
    for (size_t i = start; i < *at; i++)
        survivors |= (uint32_t)(keys[ids[i] % 32] >= row->floor) << ids[i] % 32;
    return survivors;
}

static void sift(void *context, size_t task, size_t thread) {
    (void)thread;
    ead_head *head = context;
    const ead_sketch *sketch = &head->screen.sketch;
    const size_t first = task * TASK_TILES * TILE, count = ead_min(TASK_TILES * TILE, head->vocab - first);
    size_t refined = 0;
    for (size_t j = 0; j < head->n_jobs; j++) {
        const ead_screen_row *row = &head->screen.rows[j];
        float keys[TASK_TILES * TILE];
        int32_t ids[TASK_TILES * TILE];
        const size_t n =
            head->kernels.gather(keys, ids, row->keys + first, count, row->floor, (int32_t)first);
        for (size_t i = 0; i < ead_min(n, ROWS_AHEAD); i++)
            prefetch(ead_sketch_low_row(sketch, (size_t)ids[i]), sketch->width / 2 + 32);
        memset(row->survivors + first / 32, 0, ead_round_up(count, TILE) / 8);
        for (size_t at = 0; at < n;) {
            uint32_t *word = &row->survivors[ids[at] / 32];
            *word = sift_word(head, j, ids, n, &at);
        }
        refined += n;
    }
    head->screen.refined += refined;
}

/* ---- When to screen ---- */

/* One row that needs the whole distribution makes the stream read all the weights anyway. */
static bool group_suits(const ead_head *head) {
    bool suits = head->n_jobs <= EAD_SCREEN_ROWS;
    for (const ead_head_job *job = head->jobs; job < head->jobs + head->n_jobs; job++)
        suits &= job->row->want == EAD_WANT_TOKEN && !job->tests_draft && !job->row->sampling_mask &&
                 (!job->needs.filtered ||
                  (job->needs.top_k ? job->rule->top_k <= EAD_SCREEN_TOP_K : job->rule->top_p == 1));
    return suits;
}

static void count_panels(void *context, size_t task, size_t thread) {
    (void)thread;
    ead_head *head = context;
    const size_t first = task * COUNTED_TILES, end = ead_min(count_tiles(head), first + COUNTED_TILES);
    size_t panels = 0;
    for (size_t tile = first; tile < end; tile++) {
        unsigned needed = 0;
        for (size_t j = 0; j < head->n_jobs; j++)
            needed |= ead_needed_panels(head, &head->jobs[j], tile);
        panels += (size_t)__builtin_popcount(needed);
    }
    head->screen.panels += panels;
}

static size_t bytes_of_panels(ead_head *head) {
    head->screen.panels = 0;
    ead_pool_run(head->pool, ead_div_up(count_tiles(head), COUNTED_TILES), count_panels, head);
    return head->screen.panels * ead_panel_bytes(head->weights.type, head->weights.cols);
}

/* Flat logits leave many tokens in doubt. Each loss in a row doubles the wait before the next try. */
static void review(ead_head *head, size_t sketch_bytes, size_t plain_bytes) {
    ead_screen_state *s = &head->screen;
    const size_t low_bytes = s->refined * s->sketch.width / 2, exact_bytes = bytes_of_panels(head);
    s->rows_screened += head->n_jobs;
    s->bytes_read += sketch_bytes + low_bytes + exact_bytes;
    const size_t passes = ead_div_up(head->n_jobs, EAD_FEW_ROWS);
    assert(passes > 0);
    /* A byte of the sketch brings more work than a plain one, and the low bits are scattered. */
    const bool lost = sketch_bytes * 3 / 2 + 3 * low_bytes / passes + exact_bytes > plain_bytes;
    s->patience = lost && s->mode == EAD_SCREEN_AUTO ? ead_min(2 * s->patience + 1, LONGEST_WAIT) : 0;
    s->wait = s->patience / 4;
}

static void prepare_probe(void *context, size_t j, size_t thread) {
    (void)thread;
    ead_head *head = context;
    ead_screen_state *s = &head->screen;
    ead_screen_row *row = &s->rows[j];
    const float *hidden = head->call.hidden + head->jobs[j].index * head->call.stride;
    row->has_probe = ead_probe_init(&row->probe, &s->sketch, head->weights.type, hidden, row->spare);
    if (row->has_probe)
        head->kernels.prepare(s->input, EAD_NIBBLES, head->n_jobs, j, row->probe.z, s->sketch.width);
}

static bool prepare_probes(ead_head *head) {
    ead_pool_run(head->pool, head->n_jobs, prepare_probe, head);
    bool all = true;
    for (size_t j = 0; j < head->n_jobs; j++)
        all &= head->screen.rows[j].has_probe;
    return all;
}

void ead_screen_group(ead_head *head) {
    ead_screen_state *s = &head->screen;
    if (s->mode == EAD_SCREEN_OFF || !head->call.hidden || !group_suits(head))
        return;
    const size_t sketch_bytes =
        ead_matrix_bytes(&s->sketch.high) + count_tiles(head) * sizeof(ead_sketch_notes);
    const size_t plain_bytes = bytes_of_panels(head);
    /* Half the bytes, as with a Q8_0 head, save too little time to be worth the memory. */
    if (s->mode == EAD_SCREEN_AUTO && plain_bytes < sketch_bytes * 5 / 2)
        return;
    if (s->wait) {
        s->wait--;
        return;
    }
    if (s->state == EAD_UNBUILT)
        s->state = ead_sketch_build(&s->sketch, &head->weights, &head->kernels, head->pool) ? EAD_BUILT
                                                                                            : EAD_UNUSABLE;
    if (s->state != EAD_BUILT || !prepare_probes(head))
        return;
    s->refined = 0;
    ead_pool_run(head->pool, ead_div_up(count_tiles(head), TASK_TILES), bound, head);
    ead_pool_run(head->pool, head->n_jobs, find_floor, head);
    ead_pool_run(head->pool, ead_div_up(count_tiles(head), TASK_TILES), sift, head);
    for (size_t j = 0; j < head->n_jobs; j++)
        head->jobs[j].allowed = s->rows[j].survivors;
    review(head, sketch_bytes, plain_bytes);
}
