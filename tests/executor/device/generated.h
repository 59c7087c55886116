/* Models with seeded weights, made in memory. They have all that an executor needs, and no text. */
#ifndef EAD_TESTS_GENERATED_H
#define EAD_TESTS_GENERATED_H

#include "model/model.h"
#include "support/kernel_inputs.h"

typedef enum { LLAMA, QWEN, GEMMA, GPT2, FAMILIES } family;

typedef struct {
    family family;
    size_t n_layers, hidden, inner, n_heads, n_kv_heads, head_dim, n_logits, context;
    const ead_type
        *types; /* the matrices take these in turn, passing over those that their rows do not fit */
    size_t n_types;
} shape;

/* Holds the layers of `own`, or all of them if that is empty. */
ead_model *generate_model(inputs *in, shape s, ead_layer_range own);
void free_generated(ead_model *model);

#endif
