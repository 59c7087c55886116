/* A folder's tensors as a trainer would hand them over. */
#ifndef EAD_TESTS_STATE_DICT_H
#define EAD_TESTS_STATE_DICT_H

#include "eadem/weights.h"
#include "formats/checkpoint.h"
#include "support/require.h"

typedef struct {
    ead_checkpoint checkpoint;
    ead_named_tensor *tensors; /* with room for one more */
    size_t count;
    char *bytes;
} state_dict;

/* The data lie at odd addresses. */
static inline state_dict state_dict_open(const char *folder) {
    state_dict d = {0};
    REQUIRE(ead_checkpoint_open(folder, true, &d.checkpoint, NULL) == EAD_OK && d.checkpoint.n_files == 1);
    const ead_file *file = d.checkpoint.files;
    d.count = d.checkpoint.tensors.count;
    d.tensors = calloc(d.count + 1, sizeof *d.tensors);
    d.bytes = malloc(file->size + 1);
    REQUIRE(d.tensors && d.bytes);
    REQUIRE(ead_file_read(file, 0, d.bytes + 1, file->size, NULL) == EAD_OK);
    for (size_t i = 0; i < d.count; i++) {
        const ead_tensor *t = &d.checkpoint.tensors.items[i];
        d.tensors[i] = (ead_named_tensor){t->name, t->type, t->n_dims, .data = d.bytes + 1 + t->offset};
        for (size_t dim = 0; dim < t->n_dims; dim++)
            d.tensors[i].shape[dim] = t->shape[t->n_dims - 1 - dim];
    }
    return d;
}

static inline void state_dict_close(state_dict *d) {
    ead_checkpoint_close(&d->checkpoint);
    free(d->tensors);
    free(d->bytes);
}

#endif
