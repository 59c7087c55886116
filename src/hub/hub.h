/* Models by name, from the Hugging Face hub, kept in the cache that its own clients use. */
#ifndef EAD_HUB_HUB_H
#define EAD_HUB_HUB_H

#include "base/file.h"

/* True if `text` has the form org/repo or org/repo:quant. */
bool ead_hub_is_name(const char *text);

typedef struct {
    bool weights;              /* false: the tokenizer and the configuration are enough */
    ead_progress_fn *progress; /* may be NULL */
    void *progress_user;
} ead_hub_options;

/* Downloads whatever the cache lacks, and writes the path of the snapshot's folder (safetensors) or of
 * its first GGUF file. A model that is wholly cached needs no network. */
ead_status ead_hub_fetch(const char *name, const ead_hub_options *options, char path[EAD_PATH_MAX],
                         ead_error *err);

#endif
