/* How a model's hidden states become an embedding, as its publisher has it: in a folder by the files of
 * sentence-transformers, and in a GGUF by one key. */
#ifndef EAD_MODEL_EMBEDDER_H
#define EAD_MODEL_EMBEDDER_H

#include "eadem/eadem.h"

typedef struct {
    ead_pooling pooling; /* unset if the model gives no embedding */
    ead_error lack;      /* why that is */
    bool is_faulty;      /* its files ask for something that we lack */
    bool normalises;     /* an embedding to length 1, or a score by the sigmoid */
    bool is_published;   /* as an embedder, and not only given a pooling */
    bool needs_lower_case;
    bool cuts_start;               /* of a text that is too long */
    size_t usual_width;            /* an embedding's first so many values are all that is given; or 0 */
    size_t longest;                /* the input that it was trained for, in tokens; or 0 */
    struct json_t *prompts;        /* an object of the texts that may go before an input, or NULL */
    struct json_t *default_prompt; /* one of those, or NULL */
} ead_embedder;

/* Needs the model's configuration. A fault in these files is only noted, since a decoder can still generate.
 * `wanted`, if it is set, replaces the publisher's pooling. */
ead_status ead_embedder_read(ead_model *model, ead_pooling wanted, ead_error *err);

/* Needs the outline and the tokenizer too. Says in the model's description what it can do, and refuses one
 * that can do nothing. */
ead_status ead_embedder_settle(ead_model *model, ead_pooling wanted, ead_error *err);

void ead_embedder_free(ead_embedder *embedder);

#endif
