/* JSON scalars and lists of ids, spelt as Python's json module spells them, in any locale. */
#ifndef EAD_BASE_JSON_WRITE_H
#define EAD_BASE_JSON_WRITE_H

#include "base/buffer.h"

/* Quotes and escapes. Invalid UTF-8 becomes U+FFFD. With `ascii`, all else above U+007E is escaped. */
void ead_json_write_string(ead_buffer *out, ead_str text, bool ascii);

/* The fewest digits that read back as the same finite value: 1.0, 0.1, 1e-05, 1e+16. */
void ead_json_write_double(ead_buffer *out, double value);

/* The same for a float32, whether the reader parses a float or narrows a double. */
void ead_json_write_float(ead_buffer *out, float value);

void ead_json_write_ids(ead_buffer *out, const int32_t *ids, size_t count);

/* What a reader of that text gets as a double. */
double ead_shortest_double(float value);

#endif
