/* An architecture is one file in this folder, and one line in list.c. */
#ifndef EAD_MODEL_ARCH_H
#define EAD_MODEL_ARCH_H

#include "model/builder.h"

struct ead_architecture {
    const char *name;      /* config.json's model_type */
    const char *gguf_name; /* general.architecture, or NULL */
    const char *defaults;  /* what transformers assumes where config.json is silent, as JSON */
    const char *layers;    /* what a folder calls the list of layers, unless "layers" */
    const char *head;      /* the head's name, unless "lm_head|output" */
    bool partial_rotation; /* transformers rotates only the share of a head that the configuration states */
    bool has_experts;      /* in a GGUF, the header says */
    bool of_release_1;     /* so its models keep the fingerprints that they had */

    /* Reads the configuration, and writes the forward pass. */
    void (*build)(ead_builder *b);
    void (*build_mtp)(ead_builder *b); /* the same for the layer that drafts (mtp.h); or NULL */
};

ead_status ead_architecture_find(ead_str name, bool gguf, const ead_architecture **out, ead_error *err);

/* A model that also sees images wraps a text model. Returns the text model's type, given the wrapper's and
 * the one in its text_config, which may be empty. A `type` that is no wrapper's is returned as it is. */
ead_str ead_unwrap_type(ead_str type, ead_str stated);

#endif
