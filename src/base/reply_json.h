/* A reply's routed experts and sampling mask as vLLM returns them, for records and the server. */
#ifndef EAD_BASE_REPLY_JSON_H
#define EAD_BASE_REPLY_JSON_H

#include "base/buffer.h"
#include "eadem/eadem.h"

/* Appends a JSON string: the base64 of a NumPy file that holds them from position `first` on. Its numbers are
 * uint8 where the model has at most 256 experts, and else uint16. */
void ead_routes_write(ead_buffer *out, ead_routes routes, size_t first);

/* Appends a list of ids for each position. */
void ead_sampling_mask_write(ead_buffer *out, ead_sampling_mask mask);

#endif
