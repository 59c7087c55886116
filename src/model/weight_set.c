#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "model/model.h"

void ead_fingerprint_write(char out[EAD_FINGERPRINT_SIZE], XXH128_hash_t hash) {
    snprintf(out, EAD_FINGERPRINT_SIZE, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

ead_weight_set *ead_weight_set_create(void) {
    ead_weight_set *set = calloc(1, sizeof *set);
    if (set)
        set->holders = 1;
    return set;
}

ead_weight_set *ead_weight_set_hold(const ead_model *model) {
    ead_current_weights *current = model->current;
    if (!current)
        return NULL;
    pthread_mutex_lock(&current->mutex);
    ead_weight_set *set = current->set;
    set->holders++;
    pthread_mutex_unlock(&current->mutex);
    return set;
}

void ead_weight_set_release(ead_weight_set *set) {
    if (!set || --set->holders > 0)
        return;
    ead_weight_set_release(set->mtp);
    ead_buffer_free(&set->source);
    ead_program_free(&set->program);
    if (set->weights.experts)
        set->weights.experts->destroy(set->weights.experts);
    ead_region_unmap(set->weights.region, set->weights.region_size);
    free(set);
}
