/* GGUF, versions 2 and 3: the key-value header and the tensor table. */
#ifndef EAD_FORMATS_GGUF_H
#define EAD_FORMATS_GGUF_H

#include "formats/tensor.h"

typedef struct ead_gguf ead_gguf;

/* Parses a whole file's bytes, which must outlive the result, and appends its tensors to the list. */
ead_status ead_gguf_parse(const void *bytes, size_t size, ead_tensor_list *tensors, ead_gguf **out,
                          ead_error *err);

/* The same from the `start` of a file of `size` bytes. If the header goes on past `start`, it succeeds with
 * *out NULL and the list as it was. */
ead_status ead_gguf_parse_start(ead_str start, size_t size, ead_tensor_list *tensors, ead_gguf **out,
                                ead_error *err);
void ead_gguf_free(ead_gguf *gguf);

bool ead_gguf_has(const ead_gguf *gguf, const char *key);

/* The keys, sorted. */
size_t ead_gguf_key_count(const ead_gguf *gguf);
ead_str ead_gguf_key(const ead_gguf *gguf, size_t index);

/* An absent key leaves *value as it is, so the caller stores its default there first. A key of another
 * kind is an error. Any integer width serves as an integer, and any number as a float. */
ead_status ead_gguf_get_int(const ead_gguf *gguf, const char *key, int64_t *value, ead_error *err);
ead_status ead_gguf_get_float(const ead_gguf *gguf, const char *key, double *value, ead_error *err);
ead_status ead_gguf_get_bool(const ead_gguf *gguf, const char *key, bool *value, ead_error *err);
ead_status ead_gguf_get_string(const ead_gguf *gguf, const char *key, ead_str *value, ead_error *err);

/* Arrays. The caller frees *items; an absent key gives NULL and 0. Strings are views of the file.
 * Booleans count as numbers here. */
ead_status ead_gguf_get_ints(const ead_gguf *gguf, const char *key, int64_t **items, size_t *count,
                             ead_error *err);
ead_status ead_gguf_get_floats(const ead_gguf *gguf, const char *key, double **items, size_t *count,
                               ead_error *err);
ead_status ead_gguf_get_strings(const ead_gguf *gguf, const char *key, ead_str **items, size_t *count,
                                ead_error *err);

#endif
