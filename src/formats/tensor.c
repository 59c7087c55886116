#include "formats/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/buffer.h"

ead_status ead_tensor_add(ead_tensor_list *list, ead_str name, ead_tensor **out, ead_error *err) {
    if (name.size >= EAD_MAX_NAME || memchr(name.data, '\0', name.size))
        return ead_fail(err, EAD_ERR_FORMAT, "tensor name '%.*s' is too long or holds a NUL",
                        EAD_STR_ARG(name));
    if (!EAD_RESERVE(list->items, list->capacity, list->count + 1))
        return ead_fail_nomem(err);
    *out = &list->items[list->count++];
    **out = (ead_tensor){.shape = {1, 1, 1, 1}};
    memcpy((*out)->name, name.data, name.size);
    return EAD_OK;
}

/* A tensor starts with its name, so this compares tensors, names, or one of each. */
static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

ead_status ead_tensor_sort(ead_tensor_list *list, ead_error *err) {
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare_names);
    for (size_t i = 1; i < list->count; i++)
        if (strcmp(list->items[i - 1].name, list->items[i].name) == 0)
            return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' occurs twice", list->items[i].name);
    return EAD_OK;
}

const ead_tensor *ead_tensor_find(const ead_tensor_list *list, const char *name) {
    return list->count ? bsearch(name, list->items, list->count, sizeof *list->items, compare_names) : NULL;
}

size_t ead_tensor_span(const ead_tensor *tensor, size_t count) {
    static const size_t bytes[] = {
        [EAD_FP8] = 1, [EAD_BYTE] = 1, [EAD_POWER] = 1, [EAD_INT32] = 4, [EAD_INT64] = 8};
    return tensor->element ? bytes[tensor->element] * count : ead_type_bytes(tensor->type, count);
}

ead_status ead_tensor_bytes(const ead_tensor *tensor, uint64_t *out, ead_error *err) {
    const ead_type_info *info = ead_type_lookup(tensor->type);
    if (tensor->shape[0] % info->block_values)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "tensor '%s' has rows of %" PRIu64 " values, but %s needs a multiple of %u",
                        tensor->name, tensor->shape[0], info->name, info->block_values);
    const size_t block_bytes = ead_tensor_span(tensor, info->block_values);
    bool overflow = __builtin_mul_overflow(tensor->shape[0] / info->block_values, block_bytes, out);
    for (size_t i = 1; i < EAD_MAX_DIMS; i++)
        overflow |= __builtin_mul_overflow(*out, tensor->shape[i], out);
    if (overflow)
        return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' has an impossible shape", tensor->name);
    return EAD_OK;
}
