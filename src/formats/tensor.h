/* A tensor's entry in a model file, as both GGUF and safetensors describe it, or in a caller's list. */
#ifndef EAD_FORMATS_TENSOR_H
#define EAD_FORMATS_TENSOR_H

#include "base/types.h"

enum { EAD_MAX_DIMS = 4, EAD_MAX_NAME = 160 };

/* Values that are of no weight type, but have a use: codes of FP8, bytes that hold two codes of MXFP4, scales
 * that are powers of two (E8M0), and tables of indices. */
typedef enum { EAD_OF_TYPE, EAD_FP8, EAD_BYTE, EAD_POWER, EAD_INT32, EAD_INT64 } ead_element;

typedef struct {
    char name[EAD_MAX_NAME];
    char foreign_type[16]; /* names a type that we cannot read, which matters only if the tensor is used */
    ead_type type;
    ead_element element; /* with any but the first, the type is foreign too */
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

static inline bool ead_tensor_has_size(const ead_tensor *tensor) {
    return !tensor->foreign_type[0] || tensor->element != EAD_OF_TYPE;
}

/* Of so many values, in whole blocks, of such a tensor. */
size_t ead_tensor_span(const ead_tensor *tensor, size_t count);

/* The bytes that a tensor of a known type takes. Refuses a shape that overflows or splits a block. */
ead_status ead_tensor_bytes(const ead_tensor *tensor, uint64_t *out, ead_error *err);

#endif
