/* The tokens that were left to draw from at each position of a choice, gathered from the head's bit masks. */
#ifndef EAD_ENGINE_SAMPLING_MASK_H
#define EAD_ENGINE_SAMPLING_MASK_H

#include "base/buffer.h"

/* As in ead_sampling_mask. The ids move as they grow, so readers see them only once the choice has finished.
 */
typedef struct {
    ead_id_list ids;
    size_t *starts;
} ead_kept_sets;

struct ead_sequence;

/* Adds the set of the token that is about to be appended. False once it has failed the sequence. */
bool ead_sampling_mask_take(struct ead_sequence *s, const uint32_t *words);

#endif
