/* Base64, for arrays within JSON. */
#ifndef EAD_BASE_BASE64_H
#define EAD_BASE_BASE64_H

#include "base/buffer.h"

void ead_base64_write(ead_buffer *out, const void *data, size_t size);

#endif
