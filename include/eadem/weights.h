/* Replacing a loaded model's weights, as a trainer does between steps.
 *
 * Afterwards the model has the fingerprint of a fresh load of those weights with the same options, and gives
 * that load's replies. Its engines go on working, and use nothing that they cached under other weights.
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

#ifdef __cplusplus
}
#endif

#endif
