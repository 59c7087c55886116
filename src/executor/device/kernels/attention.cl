/* Attention, as ead_attention gives it. A layer's cache is [slot][key head]{keys, values}.
 *
 * With many queries, a work-group folds its own tiles. With few, each tile has a work-group, which leaves
 * {values[width], max, sum} for `fold`. The operations are the same either way. */

EAD_INLINE uint64_t tile_start(ead_attend_args a, uint32_t page, uint32_t key_head) {
    return ((uint64_t)page * a.n_kv_heads + key_head) * 2 * EAD_TILE * a.width;
}

EAD_INLINE void store_saturated(GLOBAL uint16_t *cell, float x) {
    store_half(cell, fabsf(x) > EAD_F16_MAX ? copysignf(EAD_F16_MAX, x) : x);
}

/* A work-group takes one head of one row. Queries are normalised, rotated and grown where they are. */
KERNEL(EAD_TILE)
store(BUFFER(table), BUFFER(in), BUFFER(query_norm), BUFFER(key_norm), BUFFER(frequencies), BUFFER(cache),
      ead_attend_args a) {
    SHARED lane_sum shared;
    const uint32_t all_heads = a.n_heads + 2 * a.n_kv_heads, head = WORK_GROUP % all_heads;
    const ead_device_row row = AT(ead_device_row, table)[WORK_GROUP / all_heads];
    const uint64_t first = (uint64_t)(WORK_GROUP / all_heads) * a.in_stride + head * a.width;
    const bool is_query = head < a.n_heads, is_value = head >= a.n_heads + a.n_kv_heads;
    const bool normed = !is_value && (is_query ? HAS(query_norm) : HAS(key_norm));
    const float factor = norm_factor(&shared, normed, AT(uint8_t, in), EAD_F32, first, a.width, 0, a.epsilon);

    GLOBAL const float *weight = is_query ? AT(float, query_norm) : AT(float, key_norm);
    GLOBAL float *x = AT(float, in) + first;
    const uint32_t page = AT(uint32_t, table)[row.pages + row.position / EAD_TILE * a.n_kinds + a.kind];
    const uint32_t slot = row.position % EAD_TILE, turned_pairs = a.rotated / 2,
                   apart = is_value ? 1 : EAD_TILE;
    GLOBAL uint16_t *cells = AT(uint16_t, cache) + (is_value ? (EAD_TILE + slot) * a.width : slot) +
                             tile_start(a, page, is_query ? 0 : (head - a.n_heads) % a.n_kv_heads);
    const uint32_t first_frequency = row.long_context ? turned_pairs : 0;
    const uint32_t periods = a.growth_period ? row.position / a.growth_period : 0;
    const float gain = periods ? 1 + a.growth_rate * ead_log((float)(1 + periods)) : 1;
    for (uint32_t pair = THREAD; pair < a.width / 2; pair += EAD_TILE) {
        const bool turns = pair < turned_pairs; /* the other values go two by two */
        const uint32_t i = turns ? pair : 2 * pair, j = turns ? turned_pairs + pair : 2 * pair + 1;
        float low = normed ? x[i] * factor * weight[i] : x[i];
        float high = normed ? x[j] * factor * weight[j] : x[j];
        if (turns && !is_value) {
            float sine, cosine;
            ead_sin_cos((float)row.position * AT(float, frequencies)[first_frequency + i], &sine, &cosine);
            sine *= a.amplitude;
            cosine *= a.amplitude;
            const float turned = fmaf(low, cosine, -(high * sine));
            high = fmaf(high, cosine, low * sine);
            low = turned;
        }
        if (is_query) {
            x[i] = low * gain;
            x[j] = high * gain;
        } else {
            store_saturated(cells + i * apart, low);
            store_saturated(cells + j * apart, high);
        }
    }
}

typedef struct {
    uint32_t first, last; /* the positions that it sees */
    uint32_t row, head;   /* the row is counted from its ead_query_tile's */
} query;

/* Past the tile's count, this is its last query again. */
EAD_INLINE query query_of(ead_attend_args a, ead_query_tile tile, uint32_t key_head, uint32_t index) {
    const uint32_t group = a.n_heads / a.n_kv_heads, number = tile.first + least(index, tile.count - 1);
    const uint32_t position = tile.position + number / group;
    const query q = {a.window && position >= a.window ? position + 1 - a.window : 0, position, number / group,
                     key_head * group + number % group};
    return q;
}

EAD_INLINE bool sees(query q, uint32_t position) {
    return position >= q.first && position <= q.last;
}

EAD_INLINE bool sees_tile(query q, uint32_t index) {
    return index >= q.first / EAD_TILE && index <= q.last / EAD_TILE;
}

EAD_INLINE uint64_t result_start(ead_attend_args a, ead_query_tile tile, query q) {
    return (uint64_t)(tile.out + q.row) * a.out_stride + q.head * a.width;
}

/* `number` counts a launch's queries: by ead_query_tile, then key head, then place in the tile. */
EAD_INLINE uint64_t partial_start(ead_attend_args a, uint32_t number, query q, uint32_t index) {
    return ((uint64_t)number * a.span + index - q.first / EAD_TILE) * (a.width + 2);
}

typedef struct {
    float old_share, new_share;
} shares;

EAD_INLINE shares raise_max(float *running, float tile_max) {
    const float top = tile_max > *running ? tile_max : *running;
    const shares s = {ead_exp(*running - top), ead_exp(tile_max - top)};
    *running = top;
    return s;
}

EAD_INLINE float fold_in(shares s, float running, float own) {
    return fmaf(own, s.new_share, running * s.old_share);
}

enum { TEAM = EAD_TILE / EAD_QUERY_TILE }; /* threads that share a query's softmax */

typedef struct {
    float p[EAD_TILE][EAD_QUERY_TILE + 1]; /* the odd stride keeps threads off each other's banks */
    uint32_t maxima[EAD_TILE];
    float lanes[EAD_TILE], sums[EAD_QUERY_TILE];
    shares of[EAD_QUERY_TILE];
} attend_state;

/* A thread takes one key. */
EAD_INLINE void score_keys(LOCAL attend_state *s, ead_attend_args a, ead_query_tile tile,
                           const query *queries, GLOBAL const float *in, GLOBAL const uint16_t *keys,
                           uint32_t position) {
    float dots[EAD_QUERY_TILE];
    clear_sums(dots, EAD_QUERY_TILE);
    const bool seen = position >= queries[0].first && position <= queries[EAD_QUERY_TILE - 1].last;
    for (uint32_t d = 0; seen && d < a.width; d += EAD_HEAD_UNIT) {
        float k[EAD_HEAD_UNIT];
        UNROLL
        for (uint32_t i = 0; i < EAD_HEAD_UNIT; i++)
            k[i] = load_half(keys + (d + i) * EAD_TILE + THREAD);
        UNROLL
        for (uint32_t q = 0; q < EAD_QUERY_TILE; q++) {
            if (q >= tile.count)
                continue;
            GLOBAL const float *x = in + queries[q].row * a.in_stride + queries[q].head * a.width + d;
            UNROLL
            for (uint32_t i = 0; i < EAD_HEAD_UNIT; i += 4) {
                const float4 v = *(GLOBAL const float4 *)(x + i);
                dots[q] =
                    fmaf(v.w, k[i + 3], fmaf(v.z, k[i + 2], fmaf(v.y, k[i + 1], fmaf(v.x, k[i], dots[q]))));
            }
        }
    }
    UNROLL
    for (uint32_t q = 0; q < EAD_QUERY_TILE; q++)
        s->p[THREAD][q] = sees(queries[q], position) ? dots[q] * a.scale : -INFINITY;
}

/* Together. Turns scores into p, and returns the maximum of the thread's query. A thread takes every eighth
 * slot, so the lanes and the first two levels of their tree are its own. */
EAD_INLINE float soften(LOCAL attend_state *s, bool wanted) {
    const uint32_t q = THREAD / TEAM, member = THREAD % TEAM;
    uint32_t order = 0;
    UNROLL
    for (uint32_t i = 0; i < EAD_TILE / TEAM; i++)
        order = most(order, order_of(s->p[member + i * TEAM][q]));
    s->maxima[THREAD] = order;
    BARRIER();
    UNROLL
    for (uint32_t i = 0; i < TEAM; i++)
        order = most(order, s->maxima[q * TEAM + i]);
    float p[EAD_TILE / TEAM];
    UNROLL
    for (uint32_t i = 0; i < EAD_TILE / TEAM; i++)
        s->p[member + i * TEAM][q] = p[i] =
            wanted ? ead_exp(s->p[member + i * TEAM][q] - value_of(order)) : 0;
    s->lanes[THREAD] = ((p[0] + p[4]) + (p[2] + p[6])) + ((p[1] + p[5]) + (p[3] + p[7]));
    return value_of(order);
}

/* A thread takes one column of the values. */
EAD_INLINE void mix_values(float *mixed, LOCAL const attend_state *s, ead_attend_args a, ead_query_tile tile,
                           const query *queries, GLOBAL const uint16_t *column, uint32_t start) {
    clear_sums(mixed, EAD_QUERY_TILE);
    const uint32_t end = least(queries[EAD_QUERY_TILE - 1].last + 1, start + EAD_TILE);
    OVERLAP
    for (uint32_t position = most(queries[0].first, start); position < end; position++) {
        const uint32_t j = position % EAD_TILE;
        const float value = load_half(column + j * a.width);
        UNROLL
        for (uint32_t q = 0; q < EAD_QUERY_TILE; q++)
            if (q < tile.count && sees(queries[q], position))
                mixed[q] = fmaf(s->p[j][q], value, mixed[q]);
    }
}

KERNEL(EAD_TILE)
attend(BUFFER(table), BUFFER(tiles), BUFFER(in), BUFFER(cache), BUFFER(partials), BUFFER(out),
       BUFFER(out_blocks), ead_attend_args a) {
    SHARED attend_state s;
    const uint32_t ways = most(a.span, 1), key_head = WORK_GROUP / ways % a.n_kv_heads;
    const ead_query_tile tile = AT(ead_query_tile, tiles)[WORK_GROUP / ways / a.n_kv_heads];
    const uint32_t number = WORK_GROUP / ways * EAD_QUERY_TILE;
    query queries[EAD_QUERY_TILE];
    UNROLL
    for (uint32_t q = 0; q < EAD_QUERY_TILE; q++)
        queries[q] = query_of(a, tile, key_head, q);
    const query own = query_of(a, tile, key_head, THREAD / TEAM);
    const bool has_query = THREAD / TEAM < tile.count, leads = has_query && THREAD % TEAM == 0;
    float running_max = -INFINITY, running_sum = 0;

    for (uint32_t index = queries[0].first / EAD_TILE + WORK_GROUP % ways;
         index <= queries[EAD_QUERY_TILE - 1].last / EAD_TILE; index += ways) {
        const uint32_t page = AT(uint32_t, table)[tile.pages + index * a.n_kinds + a.kind];
        GLOBAL const uint16_t *keys = AT(uint16_t, cache) + tile_start(a, page, key_head);
        score_keys(&s, a, tile, queries, AT(float, in) + (uint64_t)tile.in * a.in_stride, keys,
                   index * EAD_TILE + THREAD);
        BARRIER();
        const float tile_max = soften(&s, has_query);
        if (leads && sees_tile(own, index))
            s.of[THREAD / TEAM] = raise_max(&running_max, tile_max);
        BARRIER();
        if (leads && sees_tile(own, index)) {
            const float sum = sum_tree(s.lanes + THREAD, TEAM);
            running_sum = fold_in(s.of[THREAD / TEAM], running_sum, sum);
            if (a.span) {
                GLOBAL float *partial =
                    AT(float, partials) + partial_start(a, number + THREAD / TEAM, own, index);
                partial[a.width] = tile_max;
                partial[a.width + 1] = sum;
            }
        }
        for (uint32_t d = THREAD; d < a.width; d += EAD_TILE) {
            float mixed[EAD_QUERY_TILE];
            mix_values(mixed, &s, a, tile, queries, keys + EAD_TILE * a.width + d, index * EAD_TILE);
            UNROLL
            for (uint32_t q = 0; q < EAD_QUERY_TILE; q++) {
                if (q >= tile.count || !sees_tile(queries[q], index))
                    continue;
                GLOBAL float *cell = AT(float, out) + result_start(a, tile, queries[q]) + d;
                if (a.span)
                    AT(float, partials)[partial_start(a, number + q, queries[q], index) + d] = mixed[q];
                else
                    *cell = fold_in(s.of[q], index == queries[q].first / EAD_TILE ? 0 : *cell, mixed[q]);
            }
        }
        BARRIER();
    }

    const bool finishes = has_query && !a.span;
    const uint64_t start = result_start(a, tile, own);
    if (leads)
        s.sums[THREAD / TEAM] = running_sum;
    BARRIER();
    for (uint32_t d = THREAD % TEAM; finishes && d < a.width; d += TEAM)
        AT(float, out)[start + d] /= s.sums[THREAD / TEAM];
    BARRIER();
    for (uint32_t d = THREAD % TEAM * EAD_BLOCK; finishes && HAS(out_blocks) && d < a.width;
         d += TEAM * EAD_BLOCK)
        quantise_block(AT(ead_input_block, out_blocks) + (start + d) / EAD_BLOCK, AT(float, out) + start + d);
}

/* A work-group takes one query. */
KERNEL(EAD_TILE) fold(BUFFER(tiles), BUFFER(partials), BUFFER(out), BUFFER(out_blocks), ead_attend_args a) {
    const uint32_t pair = WORK_GROUP / EAD_QUERY_TILE;
    const ead_query_tile tile = AT(ead_query_tile, tiles)[pair / a.n_kv_heads];
    const query q = query_of(a, tile, pair % a.n_kv_heads, WORK_GROUP % EAD_QUERY_TILE);
    const uint32_t width = WORK_GROUP % EAD_QUERY_TILE < tile.count ? a.width : 0;
    const uint64_t start = result_start(a, tile, q);
    for (uint32_t d = THREAD; d < width; d += EAD_TILE) {
        float running_max = -INFINITY, sum = 0, value = 0;
        OVERLAP
        for (uint32_t index = q.first / EAD_TILE; index <= q.last / EAD_TILE; index++) {
            GLOBAL const float *partial = AT(float, partials) + partial_start(a, WORK_GROUP, q, index);
            const shares s = raise_max(&running_max, partial[a.width]);
            sum = fold_in(s, sum, partial[a.width + 1]);
            value = fold_in(s, value, partial[d]);
        }
        AT(float, out)[start + d] = value / sum;
    }
    BARRIER();
    const uint64_t at = start + THREAD * EAD_BLOCK;
    if (HAS(out_blocks) && THREAD * EAD_BLOCK < width)
        quantise_block(AT(ead_input_block, out_blocks) + at / EAD_BLOCK, AT(float, out) + at);
}
