/* The specification of attention. */
#include "kernels/scalar/scalar.h"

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
    float max = ead_max_scalar(p, EAD_TILE);
    float sum = ead_exp_sum_scalar(p, p, EAD_TILE, max);

    float top = max > t->max[i] ? max : t->max[i];
    float old_share = ead_exp(t->max[i] - top), new_share = ead_exp(max - top);
    t->max[i] = top;
    t->sum[i] = fmaf(sum, new_share, t->sum[i] * old_share);
    for (size_t d = 0; d < t->width; d++) {
        float value = 0;
        for (size_t j = t->first[i]; j < t->end[i]; j++)
            value = fmaf(p[j], ead_f16_to_float(t->values[j * t->width + d]), value);
        out[d] = fmaf(value, new_share, out[d] * old_share);
    }
}

void ead_attend_scalar(const ead_attention *tile) {
    for (size_t i = 0; i < tile->n_queries; i++)
        attend_query(tile, i);
}
