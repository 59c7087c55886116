/* The header of a safetensors file. */
#ifndef EAD_FORMATS_SAFETENSORS_H
#define EAD_FORMATS_SAFETENSORS_H

#include "formats/tensor.h"

/* True if the bytes start as such a file does. */
bool ead_safetensors_detect(const void *bytes, size_t size);

/* How many of a file's bytes ead_safetensors_parse reads, given at least its first nine. */
size_t ead_safetensors_header_size(const void *bytes, size_t size);

/* Parses the header of a file of `size` bytes, and appends its tensors to the list. */
ead_status ead_safetensors_parse(const void *bytes, size_t size, ead_tensor_list *tensors, ead_error *err);

#endif
