/* The layout: a u64 length, that many bytes of JSON, then the data. The JSON maps each name to
 * {"dtype", "shape" (outermost first), "data_offsets": [begin, end] (from the start of the data)}. */
#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 };

bool ead_safetensors_detect(const void *bytes, size_t size) {
    return size > LENGTH_BYTES && memcmp((const char *)bytes + 4, "\0\0\0\0{", 5) == 0;
}

size_t ead_safetensors_header_size(const void *bytes, size_t size) {
    uint64_t length = 0;
    if (ead_safetensors_detect(bytes, size))
        memcpy(&length, bytes, sizeof length);
    return LENGTH_BYTES + (length <= LONGEST_HEADER ? length : 0);
}

static void set_type(ead_tensor *tensor, const char *dtype) {
    static const ead_type readable[] = {EAD_F32, EAD_F16, EAD_BF16};
    for (size_t i = 0; i < EAD_COUNT(readable); i++) {
        if (strcmp(dtype, ead_type_lookup(readable[i])->name) == 0) {
            tensor->type = readable[i];
            return;
        }
    }
    snprintf(tensor->foreign_type, sizeof tensor->foreign_type, "%s", dtype);
    static const struct {
        const char *name;
        ead_element element;
    } elements[] = {{"F8_E4M3", EAD_FP8},   {"U8", EAD_BYTE},   {"I8", EAD_BYTE},
                    {"F8_E8M0", EAD_POWER}, {"I32", EAD_INT32}, {"I64", EAD_INT64}};
    for (size_t i = 0; i < EAD_COUNT(elements); i++)
        if (strcmp(dtype, elements[i].name) == 0)
            tensor->element = elements[i].element;
}

/* Dimensions past the fourth are folded into it; no tensor that we use has them. */
static bool read_shape(ead_tensor *tensor, const json_t *shape) {
    size_t count = json_array_size(shape);
    tensor->n_dims = ead_min(count, EAD_MAX_DIMS);
    for (size_t i = 0; i < count; i++) {
        int64_t length;
        uint64_t *slot = &tensor->shape[ead_min(i, EAD_MAX_DIMS - 1)];
        if (!ead_json_whole(json_array_get(shape, count - 1 - i), 0, INT64_MAX, &length) ||
            __builtin_mul_overflow(*slot, (uint64_t)length, slot))
            return false;
    }
    return json_is_array(shape);
}

static ead_status read_tensor(ead_tensor *tensor, const json_t *entry, size_t data_start, size_t file_size,
                              ead_error *err) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t begin, end;
    if (!dtype || !dtype[0] || !read_shape(tensor, json_object_get(entry, "shape")) ||
        json_array_size(offsets) != 2 || !ead_json_whole(json_array_get(offsets, 0), 0, INT64_MAX, &begin) ||
        !ead_json_whole(json_array_get(offsets, 1), begin, INT64_MAX, &end))
        return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' lacks a valid dtype, shape or data_offsets",
                        tensor->name);
    if ((uint64_t)end > file_size - data_start)
        return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' ends past the end of the file; download it again",
                        tensor->name);
    tensor->offset = data_start + (uint64_t)begin;
    set_type(tensor, dtype);
    uint64_t size = (uint64_t)(end - begin);
    if (ead_tensor_has_size(tensor))
        EAD_TRY(ead_tensor_bytes(tensor, &size, err));
    if (size != (uint64_t)(end - begin))
        return ead_fail(err, EAD_ERR_FORMAT,
                        "tensor '%s' has %" PRId64 " bytes, but its shape needs %" PRIu64, tensor->name,
                        end - begin, size);
    return EAD_OK;
}

static ead_status read_tensors(json_t *header, size_t data_start, size_t file_size, ead_tensor_list *tensors,
                               ead_error *err) {
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        ead_tensor *tensor;
        EAD_TRY(ead_tensor_add(tensors, ead_str_of(name), &tensor, err));
        EAD_TRY(read_tensor(tensor, entry, data_start, file_size, err));
    }
    return EAD_OK;
}

ead_status ead_safetensors_parse(const void *bytes, size_t size, ead_tensor_list *tensors, ead_error *err) {
    if (!ead_safetensors_detect(bytes, size))
        return ead_fail(err, EAD_ERR_FORMAT, "is not a safetensors file%s",
                        ead_str_starts((ead_str){bytes, size}, "GGUF") ? " but GGUF; give its own path"
                                                                       : "; download it again");
    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    if (length > LONGEST_HEADER)
        return ead_fail(err, EAD_ERR_FORMAT, "claims a header of %" PRIu64 " bytes; download it again",
                        length);
    if (length > size - LENGTH_BYTES)
        return ead_fail(err, EAD_ERR_FORMAT, "the file ends inside its header; download it again");

    ead_json_fault fault;
    const ead_json_options options = {.unique_keys = true, .no_nul_in_keys = true};
    json_t *header = ead_json_parse((ead_str){(const char *)bytes + LENGTH_BYTES, length}, options, &fault);
    if (!header)
        return !fault.no_memory ? ead_fail(err, EAD_ERR_FORMAT,
                                           "the header is damaged (%s); download it again", fault.text)
                                : ead_fail_nomem(err);
    ead_status status = read_tensors(header, LENGTH_BYTES + length, size, tensors, err);
    json_decref(header);
    return status;
}
