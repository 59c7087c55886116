/* LoRA adapters, and a model's list of them. An adapter never changes, and lasts for as long as the list or a
 * reply holds it. It fits the shapes of the model's projections, so it outlives an update of the weights. */
#ifndef EAD_MODEL_ADAPTER_H
#define EAD_MODEL_ADAPTER_H

#include "base/buffer.h"
#include "eadem/weights.h"
#include "model/weight_set.h"

/* In the layout of ead_thin_product, with zeros in the last panel past `rows`. */
typedef struct {
    size_t rows, cols;
    uint16_t *panels;
} ead_thin_matrix;

/* Adds up(scale * down(x)) to a linear's output. That of one which is not adapted is zeroed. */
typedef struct {
    ead_thin_matrix down, up;
    float scale;
} ead_lora;

typedef struct ead_adapter {
    ead_adapter_info info;
    uint64_t hash[2];  /* the fingerprint's low half, and its high one */
    ead_buffer source; /* the value of a record's `stats.source.adapter` */
    ead_lora *loras;   /* by the index of the linear */
    void *region;      /* owns the panels */
    size_t region_size;
    atomic_size_t holders;
    struct ead_adapter *next; /* in the model's list */
} ead_adapter;

/* These give an adapter that the caller holds, or NULL. */
ead_adapter *ead_adapter_by_name(const ead_model *model, const char *name);
ead_adapter *ead_adapter_by_tag(const ead_model *model, uint32_t tag);

/* Puts `fresh`, or with NULL nothing, in the place of the adapter with this name. True if there was one. */
bool ead_adapter_replace(ead_model *model, const char *name, ead_adapter *fresh);

/* Accepts NULL. */
void ead_adapter_release(ead_adapter *adapter);

/* What the ranks of a split call an adapter: 31 bits of its fingerprint, never 0. NULL has 0. */
uint32_t ead_adapter_tag(const ead_adapter *adapter);

/* The fingerprint of weights together with an adapter. */
void ead_adapted_fingerprint(const char *weights, const char *adapter, char out[EAD_FINGERPRINT_SIZE]);

#endif
