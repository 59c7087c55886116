#include "model/adapter.h"

#include <stdio.h>

#include "base/system.h"
#include "model/fingerprint.h"
#include "model/model.h"

uint32_t ead_adapter_tag(const ead_adapter *adapter) {
    return adapter ? 1 + (uint32_t)(adapter->hash[0] % INT32_MAX) : 0;
}

void ead_adapted_fingerprint(const char *weights, const char *adapter, char out[EAD_FINGERPRINT_SIZE]) {
    char both[2 * EAD_FINGERPRINT_SIZE];
    snprintf(both, sizeof both, "%s%s", weights, adapter);
    ead_fingerprint_write(out, XXH3_128bits(both, strlen(both)));
}

void ead_adapter_release(ead_adapter *adapter) {
    if (!adapter || --adapter->holders > 0)
        return;
    ead_region_unmap(adapter->region, adapter->region_size);
    ead_buffer_free(&adapter->source);
    free(adapter->loras);
    free(adapter);
}

/* ---- The list, in the order of addition ---- */

/* The link to the adapter with this name, or with NULL this tag; or else the list's last. Needs the mutex. */
static ead_adapter **find_link(ead_current_weights *current, const char *name, uint32_t tag) {
    ead_adapter **link = &current->adapters;
    while (*link && (name ? strcmp((*link)->info.name, name) != 0 : ead_adapter_tag(*link) != tag))
        link = &(*link)->next;
    return link;
}

static ead_adapter *hold(const ead_model *model, const char *name, uint32_t tag) {
    if (!model->current)
        return NULL;
    pthread_mutex_lock(&model->current->mutex);
    ead_adapter *adapter = *find_link(model->current, name, tag);
    if (adapter)
        adapter->holders++;
    pthread_mutex_unlock(&model->current->mutex);
    return adapter;
}

ead_adapter *ead_adapter_by_name(const ead_model *model, const char *name) {
    return hold(model, name, 0);
}

ead_adapter *ead_adapter_by_tag(const ead_model *model, uint32_t tag) {
    return hold(model, NULL, tag);
}

bool ead_adapter_replace(ead_model *model, const char *name, ead_adapter *fresh) {
    pthread_mutex_lock(&model->current->mutex);
    ead_adapter **link = find_link(model->current, name, 0), *old = *link, *rest = old ? old->next : NULL;
    if (fresh)
        fresh->next = rest;
    *link = fresh ? fresh : rest;
    pthread_mutex_unlock(&model->current->mutex);
    const bool existed = old != NULL;
    ead_adapter_release(old);
    return existed;
}

bool ead_model_get_adapter(const ead_model *model, size_t index, ead_adapter_info *out) {
    *out = (ead_adapter_info){0};
    if (!model->current)
        return false;
    pthread_mutex_lock(&model->current->mutex);
    const ead_adapter *adapter = model->current->adapters;
    for (; adapter && index; index--)
        adapter = adapter->next;
    if (adapter) {
        *out = adapter->info;
        ead_adapted_fingerprint(model->current->set->fingerprint, out->fingerprint, out->model_fingerprint);
    }
    pthread_mutex_unlock(&model->current->mutex);
    return adapter != NULL;
}
