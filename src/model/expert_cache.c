#include "model/expert_cache.h"

#include <stdlib.h>

#include "kernels/math.h"
#include "model/reader.h"

enum { PARTS = 3 }; /* gate, up and down */

enum { RECENT_ROWS = 32 }; /* after so many more rows, a choice counts for 1/e of what it did */

typedef struct {
    ead_binding parts[PARTS];
    float heat;         /* the share of recent rows that chose it */
    uint64_t wanted_at; /* the last demand that it was part of */
    bool is_in;
} stored_expert;

/* Slots of one size, which all layers with experts of that size share. */
typedef struct {
    size_t slot_bytes;
    size_t n_experts, least; /* of all those layers, and of the largest */
    size_t n_slots;
    uint8_t *memory;
    stored_expert **holders; /* [n_slots], or NULL for a free slot */
} slot_class;

typedef struct {
    stored_expert *experts;
    size_t count;
    slot_class *slots;
} stored_layer;

struct ead_expert_cache {
    ead_expert_source source;
    pthread_mutex_t mutex;
    ead_checkpoint checkpoint;
    ead_saved_hashes saved;
    ead_reader *reader;
    stored_expert *experts;
    stored_expert **holders;
    size_t n_experts;
    stored_layer layers[EAD_MAX_LAYERS];
    slot_class classes[EAD_MAX_LAYERS];
    size_t n_classes;
    uint64_t demands;
};

/* ---- Setting up ---- */

static const ead_tensor *own_tensor(const ead_expert_cache *c, const ead_checkpoint *original,
                                    const ead_tensor *tensor) {
    return tensor ? c->checkpoint.tensors.items + (tensor - original->tensors.items) : NULL;
}

static void list_experts(ead_expert_cache *c, const ead_checkpoint *original,
                         const ead_binding_list *bindings) {
    size_t n_parts = 0;
    for (const ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++) {
        if (!ead_is_own_expert(b))
            continue;
        stored_expert *expert = &c->experts[n_parts / PARTS];
        ead_binding *part = &expert->parts[n_parts++ % PARTS];
        *part = *b;
        part->tensor = own_tensor(c, original, b->tensor);
        part->scales = own_tensor(c, original, b->scales);
        stored_layer *layer = &c->layers[b->layer];
        if (!layer->experts)
            layer->experts = expert;
        layer->count = (size_t)(expert - layer->experts) + 1;
    }
}

static size_t expert_bytes(const stored_expert *expert) {
    size_t bytes = 0;
    for (size_t i = 0; i < PARTS; i++)
        bytes += ead_binding_bytes(&expert->parts[i]);
    return bytes;
}

static void classify(ead_expert_cache *c, stored_layer *layer) {
    size_t bytes = 0;
    for (size_t i = 0; i < layer->count; i++)
        bytes = ead_max(bytes, expert_bytes(&layer->experts[i]));
    size_t index = 0;
    while (index < c->n_classes && c->classes[index].slot_bytes != bytes)
        index++;
    c->n_classes = ead_max(c->n_classes, index + 1);
    layer->slots = &c->classes[index];
    layer->slots->slot_bytes = bytes;
    layer->slots->n_experts += layer->count;
    layer->slots->least = ead_max(layer->slots->least, layer->count);
}

ead_status ead_expert_cache_create(const ead_checkpoint *checkpoint, const ead_binding_list *bindings,
                                   ead_expert_cache **out, ead_error *err) {
    ead_expert_cache *c = calloc(1, sizeof *c);
    *out = c;
    if (!c)
        return ead_fail_nomem(err);
    pthread_mutex_init(&c->mutex, NULL);
    EAD_TRY(ead_checkpoint_copy(checkpoint, &c->checkpoint, err));
    EAD_TRY(ead_reader_create(&c->checkpoint, &c->reader, err));
    for (size_t i = 0; i < bindings->count; i++)
        c->n_experts += ead_is_own_expert(&bindings->items[i]);
    c->n_experts /= PARTS;
    assert(c->n_experts > 0);
    c->experts = calloc(c->n_experts, sizeof *c->experts);
    c->holders = calloc(c->n_experts, sizeof *c->holders);
    if (!c->experts || !c->holders)
        return ead_fail_nomem(err);
    list_experts(c, checkpoint, bindings);
    for (stored_layer *layer = c->layers; layer < c->layers + EAD_MAX_LAYERS; layer++)
        if (layer->count)
            classify(c, layer);
    return EAD_OK;
}

static void destroy(ead_expert_source *source) {
    ead_expert_cache *c = (ead_expert_cache *)source;
    ead_reader_free(c->reader);
    ead_checkpoint_close(&c->checkpoint);
    pthread_mutex_destroy(&c->mutex);
    free(c->experts);
    free(c->holders);
    free(c);
}

size_t ead_expert_cache_least(const ead_expert_cache *c) {
    size_t bytes = 0;
    for (size_t i = 0; i < c->n_classes; i++)
        bytes += c->classes[i].least * c->classes[i].slot_bytes;
    return bytes;
}

/* Beyond its least, each class gets the same share of its other experts. */
static void divide_memory(ead_expert_cache *c, uint8_t *memory, size_t size) {
    size_t spare = size - ead_expert_cache_least(c), lacking = 0;
    for (size_t i = 0; i < c->n_classes; i++)
        lacking += (c->classes[i].n_experts - c->classes[i].least) * c->classes[i].slot_bytes;
    const double share = spare < lacking ? (double)spare / (double)lacking : 1;
    stored_expert **holders = c->holders;
    for (slot_class *k = c->classes; k < c->classes + c->n_classes; k++) {
        const size_t more =
            ead_min((size_t)(share * (double)(k->n_experts - k->least)), spare / k->slot_bytes);
        spare -= more * k->slot_bytes;
        k->n_slots = k->least + more;
        k->memory = memory;
        k->holders = holders;
        memory += k->n_slots * k->slot_bytes;
        holders += k->n_slots;
    }
}

void ead_expert_cache_start(ead_expert_cache *c, const ead_binding_list *bindings,
                            const ead_saved_hashes *saved, void *memory, size_t size) {
    c->saved = *saved;
    size_t n_parts = 0;
    for (const ead_binding *b = bindings->items; b < bindings->items + bindings->count; b++) {
        if (!ead_is_own_expert(b))
            continue;
        c->experts[n_parts / PARTS].parts[n_parts % PARTS].hash = b->hash;
        n_parts++;
    }
    divide_memory(c, memory, size);
}

/* ---- A step ---- */

static void note_demand(ead_expert_cache *c, ead_expert_demand demand) {
    const stored_layer *layer = &c->layers[demand.layer];
    const double kept = ead_exp(-(float)demand.n_rows / RECENT_ROWS);
    c->demands++;
    for (size_t i = 0; i < layer->count; i++) {
        stored_expert *e = &layer->experts[i];
        e->heat = (float)(kept * e->heat + (1 - kept) * demand.choosers[i] / (double)demand.n_rows);
        if (demand.choosers[i] == 0)
            continue;
        e->wanted_at = c->demands;
        for (size_t part = 0; part < PARTS && !e->is_in; part++)
            ead_read_ahead(c->reader, &e->parts[part]);
    }
}

/* A free one, or else that of the coldest expert which this demand does not want. */
static size_t choose_slot(const ead_expert_cache *c, const slot_class *k) {
    size_t best = k->n_slots;
    for (size_t slot = 0; slot < k->n_slots; slot++) {
        const stored_expert *holder = k->holders[slot];
        if (!holder)
            return slot;
        if (holder->wanted_at != c->demands && (best == k->n_slots || holder->heat < k->holders[best]->heat))
            best = slot;
    }
    assert(best < k->n_slots);
    return best;
}

static void vacate(slot_class *k, size_t slot) {
    if (k->holders[slot])
        k->holders[slot]->is_in = false;
    k->holders[slot] = NULL;
}

/* Experts that have a slot and are yet to be read into it. */
typedef struct {
    ead_binding *parts[EAD_MOST_READ];
    size_t slots[EAD_MOST_READ / PARTS];
    size_t count;
} arrivals;

static void assign_slot(const ead_expert_cache *c, slot_class *k, stored_expert *expert, arrivals *a) {
    const size_t slot = choose_slot(c, k);
    vacate(k, slot);
    k->holders[slot] = expert;
    expert->is_in = true;
    uint8_t *panels = k->memory + slot * k->slot_bytes;
    for (size_t i = 0; i < PARTS; i++) {
        expert->parts[i].matrix->panels = panels;
        panels += ead_binding_bytes(&expert->parts[i]);
        a->parts[a->count * PARTS + i] = &expert->parts[i];
    }
    a->slots[a->count++] = slot;
}

static ead_status read_arrivals(ead_expert_cache *c, const arrivals *a, ead_pool *pool, ead_error *err) {
    uint64_t hashes[EAD_MOST_READ];
    EAD_TRY(ead_read_matrices(c->reader, pool, a->parts, a->count * PARTS, hashes, err));
    for (size_t i = 0; i < a->count * PARTS; i++) {
        const ead_tensor *tensor = a->parts[i]->tensor;
        if (hashes[i] == a->parts[i]->hash)
            continue;
        ead_hashes_forget(&c->saved); /* a write through a mapping may have left the file's times alone */
        ead_error_set(err, "tensor '%s' has changed since the model was loaded; load it again", tensor->name);
        ead_error_prefix(err, "%s", c->checkpoint.files[tensor->file].path);
        return EAD_ERR_IO;
    }
    return EAD_OK;
}

static ead_status bring_in(ead_expert_cache *c, const stored_layer *layer, ead_pool *pool, ead_error *err) {
    for (stored_expert *next = layer->experts, *end = next + layer->count; next < end;) {
        arrivals a = {0};
        for (; next < end && a.count < EAD_COUNT(a.slots); next++)
            if (next->wanted_at == c->demands && !next->is_in)
                assign_slot(c, layer->slots, next, &a);
        const ead_status status = a.count ? read_arrivals(c, &a, pool, err) : EAD_OK;
        for (size_t i = 0; status != EAD_OK && i < a.count; i++)
            vacate(layer->slots, a.slots[i]);
        EAD_TRY(status);
    }
    return EAD_OK;
}

static ead_status hold(ead_expert_source *source, ead_expert_demand demand, ead_pool *pool, ead_error *err) {
    ead_expert_cache *c = (ead_expert_cache *)source;
    pthread_mutex_lock(&c->mutex);
    note_demand(c, demand);
    const ead_status status = bring_in(c, &c->layers[demand.layer], pool, err);
    if (status != EAD_OK)
        pthread_mutex_unlock(&c->mutex);
    return status;
}

static void release(ead_expert_source *source) {
    pthread_mutex_unlock(&((ead_expert_cache *)source)->mutex);
}

ead_expert_source *ead_expert_cache_source(ead_expert_cache *c) {
    if (!c)
        return NULL;
    c->source = (ead_expert_source){.hold = hold, .release = release, .destroy = destroy};
    return &c->source;
}
