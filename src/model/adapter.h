/* LoRA adapters, and a model's list of them. An adapter never changes, and lasts for as long as the list or a
 * reply holds it. It fits the shapes of the model's projections, so it outlives an update of the weights. */
#ifndef EAD_MODEL_ADAPTER_H
#define EAD_MODEL_ADAPTER_H

#include <jansson.h>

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

/* ---- adapter_load.c ---- */

/* Fills a zeroed adapter's matrices, and its info but for the name. It keeps what it owns after a failure. */
ead_status ead_adapter_load(const ead_program *program, const json_t *config,
                            const ead_checkpoint *checkpoint, ead_adapter *adapter, ead_error *err);

/* ---- adapter_config.c: PEFT's adapter_config.json ---- */

/* Refuses one that asks for more than plain LoRA. */
ead_status ead_lora_config_check(const json_t *config, ead_error *err);

/* What multiplies the product of a module's two matrices. */
ead_status ead_lora_scaling(const json_t *config, const char *module, size_t rank, double *out,
                            ead_error *err);

#endif
