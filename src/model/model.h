/* A loaded model: its text side, and unless it is text-only, its weights and program. */
#ifndef EAD_MODEL_MODEL_H
#define EAD_MODEL_MODEL_H

#include "model/embedder.h"
#include "model/ranks.h"
#include "model/weight_set.h"
#include "text/tokenizer/tokenizer.h"

enum { EAD_MOST_SUPPRESSED = 256 };

struct ead_model {
    ead_tokenizer *tokenizer;
    struct ead_chat *chat; /* or NULL */
    const struct ead_architecture *arch;
    struct ead_config *config; /* a folder's, from which an update builds the program again; or NULL */
    ead_outline outline;
    ead_embedder embedder;
    ead_current_weights *current; /* or NULL */
    ead_layer_range own;
    ead_ranks *ranks; /* NULL unless other processes hold the other layers */

    /* The same weights with the tokens as their GGUF file mistypes them, or NULL. Release 1 read the file so,
     * and its records name that fingerprint and end by those tokens. Only verifying uses it. */
    struct ead_model *as_typed;

    /* The ids that its publisher bans from every reply, ascending. */
    int32_t suppressed[EAD_MOST_SUPPRESSED];
    size_t n_suppressed;

    /* How it was loaded, which an update repeats. */
    ead_quant quant;
    ead_kv kv;
    bool has_given_template;
    size_t threads, expert_bytes;

    /* What describes the weights changes under current's mutex: read it through ead_model_get_info. */
    ead_model_info info;
    char path[EAD_PATH_MAX];
};

static inline bool ead_model_has_head(const ead_model *model) {
    return model->own.first + model->own.count == model->outline.n_layers;
}

/* Weights on their way into a model: bound, which checks them, and then installed. */
typedef struct {
    ead_weight_set *set;
    ead_binding_list bindings;
    const ead_checkpoint *mtp_source; /* or NULL, which leaves the model any MTP layer that it has */
} ead_new_weights;

/* Writes a program that has only its numbers. Free it after a failure too. */
ead_status ead_program_sketch(struct ead_config *config, ead_kv kv, ead_program *program, ead_error *err);

/* Needs only the model's configuration and outline. Free `fresh` after a failure too. */
ead_status ead_model_bind(const ead_model *model, const ead_checkpoint *checkpoint, ead_new_weights *fresh,
                          ead_error *err);

/* Loads the weights and makes them the model's. A failure leaves the model as it was. */
ead_status ead_model_install(ead_model *model, const ead_checkpoint *checkpoint,
                             const ead_model_options *options, ead_new_weights *fresh, ead_error *err);
void ead_new_weights_free(ead_new_weights *fresh);

/* Refuses ids outside the vocabulary, blaming `field`. */
ead_status ead_ids_check(const char *field, const int32_t *ids, size_t count, size_t vocab, ead_error *err);

/* Reads the publisher's sampling settings over a neutral rule. */
ead_status ead_recommended_rule(const ead_checkpoint *checkpoint, ead_rule *rule, ead_error *err);

/* Reads those ids, once the vocabulary is settled. */
ead_status ead_suppressed_read(ead_model *model, const ead_checkpoint *checkpoint, ead_error *err);

#endif
