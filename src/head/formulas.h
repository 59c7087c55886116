/* The head's arithmetic on single tokens and totals. Devices compile this file too. */
#ifndef EAD_HEAD_FORMULAS_H
#define EAD_HEAD_FORMULAS_H

#include "kernels/math.h"
#include "kernels/shapes.h"

/* What a rule does to one token before the mask. */
typedef struct {
    int32_t id;
    float amount;      /* subtracted; +infinity for a ban */
    uint32_t repeated; /* whether the repetition penalty applies */
} ead_edit;

EAD_INLINE float ead_edit_apply(ead_edit edit, float repetition_penalty, float logit) {
    if (edit.amount == INFINITY)
        return -INFINITY;
    if (edit.repeated)
        logit = logit > 0 ? logit / repetition_penalty : logit * repetition_penalty;
    return logit - edit.amount;
}

/* An integer that orders as the value does. Both zeros have one. */
EAD_INLINE uint32_t ead_order_of(float value) {
    const uint32_t bits = ead_float_bits(value + 0.0f);
    return bits ^ (bits >> 31 ? ~0u : 0x80000000u);
}

/* Larger for a token that outranks another. */
EAD_INLINE uint64_t ead_rank_of(float value, int32_t id) {
    return (uint64_t)ead_order_of(value) << 32 | ~(uint32_t)id;
}

/* The mass that top-p keeps: floor(total * floor(top_p * 2^31) / 2^31), and at least 1. */
EAD_INLINE uint64_t ead_mass_needed(uint64_t total, float top_p) {
    const uint64_t share = (uint64_t)(top_p * 0x1p31f);
    const uint64_t need = (total >> 31) * share + ((total & 0x7FFFFFFF) * share >> 31);
    return need ? need : 1;
}

/* Tokens too light to add up to what top-p drops are surely dropped. This is lower than they reach, by more
 * than exp, log and its own sum can be off. */
EAD_INLINE float ead_top_p_floor(float max, uint64_t total, float top_p, uint64_t vocab) {
    const uint64_t light = (total - ead_mass_needed(total, top_p)) / vocab;
    const float depth = ead_log((float)(light + 1) / (float)((uint64_t)1 << EAD_MASS_BITS));
    return fmaxf(max + depth - 0.01f - fabsf(max) * 0x1p-21f, -FLT_MAX);
}

/* The least value that min-p keeps. */
EAD_INLINE float ead_min_p_floor(float min_p, float max) {
    return min_p >= FLT_MIN ? max + ead_log(min_p) : -FLT_MAX;
}

#endif
