/* Replacing a loaded model's weights, as a trainer does between steps, and giving it LoRA adapters.
 *
 * After an update the model has the fingerprint of a fresh load of those weights with the same options, and
 * gives that load's replies. Its engines go on working, and use nothing that they cached under other weights.
 *
 * A reply is made wholly with the weights that the model had when it was submitted, so an update waits for
 * no reply. An engine finishes its replies with the old weights before it starts one with the new. The new
 * weights are built beside the old ones, which are freed when their last reply finishes. After a failure the
 * model is as it was. Any thread may update a model at any time. */
#ifndef EADEM_WEIGHTS_H
#define EADEM_WEIGHTS_H

#include "eadem/eadem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One entry of a Hugging Face state dict. */
typedef struct {
    const char *name; /* such as "model.layers.0.self_attn.q_proj.weight" */
    ead_type type;    /* EAD_F32, EAD_F16 or EAD_BF16; the model takes it on, unless it quantises */
    size_t n_dims;    /* up to 4 */
    size_t shape[4];  /* the outermost first, as in PyTorch */
    const void *data; /* contiguous, at any alignment; not kept */
    uint64_t reserved[4];
} ead_named_tensor;

/* Takes all of the model's tensors, in any order. A tied head may be left out. Refuses a model that was
 * loaded from GGUF. */
EAD_API ead_status ead_model_update(ead_model *model, const ead_named_tensor *tensors, size_t count,
                                    ead_error *err);

/* The same, from a safetensors file or a Hugging Face folder. The model keeps its tokenizer and its
 * configuration, and refuses a folder whose config.json computes something else. */
EAD_API ead_status ead_model_update_from_path(ead_model *model, const char *path, ead_error *err);

/* ---- Adapters. A request names one of its model's, and requests with different ones share a step. A reply
 * keeps the adapter that had the name at its submission. In a split, every rank adds the same ones before the
 * engine starts. ---- */

enum { EAD_MAX_ADAPTER_NAME = 255, EAD_MAX_RANK = 512 };

/* `path` is a folder that PEFT saved, or a hub name. An adapter that had this name is replaced. `progress`
 * may be NULL. */
EAD_API ead_status ead_model_add_adapter_from_path(ead_model *model, const char *name, const char *path,
                                                   ead_progress_fn *progress, void *user, ead_error *err);

/* The same from memory: the text of adapter_config.json, and tensors under the names of PEFT's file. */
EAD_API ead_status ead_model_add_adapter(ead_model *model, const char *name, const char *config,
                                         const ead_named_tensor *tensors, size_t count, ead_error *err);

EAD_API ead_status ead_model_remove_adapter(ead_model *model, const char *name, ead_error *err);

typedef struct {
    char name[EAD_MAX_ADAPTER_NAME + 1];
    char fingerprint[33];
    char model_fingerprint[33]; /* of the model's present weights with it, as records have it */
    uint64_t rank;              /* the largest of its modules' */
    uint64_t bytes;
    uint64_t reserved[4];
} ead_adapter_info;

/* The model's adapters, from 0 on. False past the last. */
EAD_API bool ead_model_get_adapter(const ead_model *model, size_t index, ead_adapter_info *out);

#ifdef __cplusplus
}
#endif

#endif
