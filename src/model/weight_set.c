#include <stdlib.h>

#include "base/system.h"
#include "model/model.h"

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

ead_status ead_model_enlist(const ead_model *model, bool takes, ead_error *err) {
    ead_current_weights *current = model->current;
    pthread_mutex_lock(&current->mutex);
    const bool was_taken = current->is_taken, is_shared = takes && current->n_engines > 0;
    if (!was_taken && !is_shared) {
        current->n_engines++;
        current->is_taken = takes;
    }
    pthread_mutex_unlock(&current->mutex);
    if (was_taken)
        return ead_fail(err, EAD_ERR_ARG,
                        "another engine has taken the model's weights; load the model again");
    if (is_shared)
        return ead_fail(err, EAD_ERR_ARG,
                        "takes_weights needs a model that nothing else runs or drafts with");
    return EAD_OK;
}

void ead_model_discharge(const ead_model *model, bool has_started) {
    ead_current_weights *current = model->current;
    pthread_mutex_lock(&current->mutex);
    current->n_engines--;
    current->is_taken &= has_started || current->set->taken_bytes > 0;
    pthread_mutex_unlock(&current->mutex);
}
