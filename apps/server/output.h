/* Writes a response a piece at a time, since a tree of values takes many times the memory of its text. A
 * failed allocation fails the buffer, so a writer checks once, at the end. Bytes that are not UTF-8 become
 * U+FFFD. */
#ifndef EAD_SERVER_OUTPUT_H
#define EAD_SERVER_OUTPUT_H

#include "base/json.h"
#include "eadem/eadem.h"

/* What parts item i of a list from those before it. */
static inline const char *comma(size_t i) {
    return i ? "," : "";
}

/* Each writes `before` and then its subject. The first takes over the value. */
void write_value(ead_buffer *out, const char *before, json_t *value);
void write_string(ead_buffer *out, const char *before, ead_str text);
void write_text(ead_buffer *out, const char *before, ead_text text);
void write_ids(ead_buffer *out, const char *before, const int32_t *ids, size_t count);

/* A server-sent event whose data is an object with its type first. `last` ends its members. */
void open_event(ead_buffer *out, const char *type);
void close_event(ead_buffer *out, const char *last);

#endif
