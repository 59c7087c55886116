/* The specification of attention. */
#include "kernels/scalar/scalar.h"

/* What the state so far and a tile's results are multiplied by. */
typedef struct {
    float old, new;
} shares;

static shares fold_weights(float *max, float *sum, float tile_max, float tile_sum) {
    const float top = tile_max > *max ? tile_max : *max;
    const shares share = {.old = ead_exp(*max - top), .new = ead_exp(tile_max - top)};
    *max = top;
    *sum = fmaf(tile_sum, share.new, *sum * share.old);
    return share;
}

static void attend_query(const ead_attention *t, size_t i) {
    const float *query = t->queries + i * t->width;
    float *out = t->out + i * t->width;

    float p[EAD_TILE];
    for (size_t j = 0; j < EAD_TILE; j++)
        p[j] = -INFINITY;
    for (size_t j = t->first[i]; j < t->end[i]; j++) {
        float dot = 0;
        for (size_t d = 0; d < t->width; d++)
            dot = fmaf(query[d], ead_f16_to_float(t->keys[d * EAD_TILE + j]), dot);
        p[j] = dot * t->scale;
    }
    const float max = ead_max_scalar(p, EAD_TILE);
    const float sum = ead_exp_sum_scalar(p, p, EAD_TILE, max);

    const shares share = fold_weights(&t->max[i], &t->sum[i], max, sum);
    for (size_t d = 0; d < t->width; d++) {
        float value = 0;
        for (size_t j = t->first[i]; j < t->end[i]; j++)
            value = fmaf(p[j], ead_f16_to_float(t->values[j * t->width + d]), value);
        out[d] = fmaf(value, share.new, out[d] * share.old);
    }
}

void ead_attend_scalar(const ead_attention *tile) {
    for (size_t i = 0; i < tile->n_queries; i++)
        attend_query(tile, i);
}

/* ---- In integers ---- */

static float sum_in_lanes(const float p[EAD_TILE]) {
    float lanes[EAD_TILE];
    memcpy(lanes, p, sizeof lanes);
    for (size_t w = EAD_TILE / 2; w > 0; w /= 2)
        for (size_t j = 0; j < w; j++)
            lanes[j] += lanes[j + w];
    return lanes[0];
}

/* Returns what one unit stands for. */
static float round_weights(int32_t out[EAD_TILE], const float w[EAD_TILE]) {
    float t[16], largest = 0;
    for (size_t j = 0; j < 16; j++)
        t[j] = ((w[j] + w[j + 16]) + w[j + 32]) + w[j + 48];
    for (size_t j = 0; j < 16; j += 2)
        largest = fmaxf(largest, t[j] + t[j + 1]);
    const bool usable = largest >= EAD_SMALLEST_BLOCK;
    for (size_t j = 0; j < EAD_TILE; j++)
        out[j] = usable ? ead_round_small(w[j] * (EAD_Q8_WEIGHT_SUM / largest)) : 0;
    return usable ? largest / EAD_Q8_WEIGHT_SUM : 0;
}

static void attend_q8_query(const ead_q8_attention *t, size_t i) {
    const size_t width = t->width, first = t->first[i], end = t->end[i];
    const float scale = t->summaries[i].scale;
    float s[EAD_TILE] = {0}, p[EAD_TILE] = {0}, w[EAD_TILE] = {0};
    for (size_t j = first; j < end; j++) {
        int32_t dot = 0;
        for (size_t d = 0; d < width; d++)
            dot += t->queries[i * width + d] * (t->tile.keys[ead_q8_key_index(j, d)] - EAD_Q8_KEY_BIAS);
        s[j] = (float)dot * t->tile.key_scales[j];
    }
    const float max = ead_max_scalar(s + first, end - first);
    for (size_t j = first; j < end; j++) {
        p[j] = ead_rough_exp2((s[j] - max) * (scale * EAD_LOG2_E));
        w[j] = p[j] * t->tile.value_scales[j];
    }
    const float top = isinf(max * scale) ? NAN : max * scale;
    const shares share = fold_weights(&t->max[i], &t->sum[i], top, sum_in_lanes(p));

    int32_t weights[EAD_TILE];
    const float unit = round_weights(weights, w);
    float *out = t->out + i * width;
    for (size_t d = 0; d < width; d++) {
        uint32_t dot = 0; /* unsigned, since the weights are arbitrary after a NaN */
        for (size_t j = first; j < end; j++)
            dot += (uint32_t)weights[j] * (uint32_t)t->tile.values[ead_q8_value_index(j, d, width)];
        out[d] = fmaf((float)(int32_t)dot * unit, share.new, out[d] * share.old);
    }
}

void ead_attend_q8_scalar(const ead_q8_attention *tile) {
    for (size_t i = 0; i < tile->n_queries; i++)
        attend_q8_query(tile, i);
}
