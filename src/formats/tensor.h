/* A tensor's entry in a model file, as both GGUF and safetensors describe it, or in a caller's list. */
#ifndef EAD_FORMATS_TENSOR_H
#define EAD_FORMATS_TENSOR_H

#include "base/types.h"

enum { EAD_MAX_DIMS = 4, EAD_MAX_NAME = 160 };

typedef struct {
    char name[EAD_MAX_NAME];
    char foreign_type[16]; /* names a type that we cannot read, which matters only if the tensor is used */
    ead_type type;
    bool is_fp8; /* its type is then foreign to all but the loader of matrices, which decodes it to `type` */
    size_t n_dims;
    uint64_t shape[EAD_MAX_DIMS]; /* the row's length first; 1 past n_dims */
    uint64_t offset;              /* from the start of the file; the data lies wholly inside it */
    size_t file;                  /* which shard */
    const void *data;             /* in place of those two, for a tensor in memory; or NULL */
} ead_tensor;

/* The owner frees `items`. */
typedef struct {
    ead_tensor *items;
    size_t count, capacity;
} ead_tensor_list;

/* Appends a tensor of one element with this name. *out holds until the next addition. */
ead_status ead_tensor_add(ead_tensor_list *list, ead_str name, ead_tensor **out, ead_error *err);

/* Sorts by name, as ead_tensor_find needs, and refuses a name that occurs twice. */
ead_status ead_tensor_sort(ead_tensor_list *list, ead_error *err);

const ead_tensor *ead_tensor_find(const ead_tensor_list *list, const char *name);

/* The bytes that a tensor of a known type takes. Refuses a shape that overflows or splits a block. */
ead_status ead_tensor_bytes(const ead_tensor *tensor, uint64_t *out, ead_error *err);

#endif
