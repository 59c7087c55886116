/* Between text and jansson's values. These stand in for json_loadb and json_dumps, which pass over some
 * failed allocations (in 2.14) and then drop bytes, write past a buffer or abort. */
#ifndef EAD_FORMATS_JSON_H
#define EAD_FORMATS_JSON_H

#include <jansson.h>

#include "base/buffer.h"

typedef struct {
    enum { EAD_JSON_INVALID, EAD_JSON_OVERFLOW, EAD_JSON_NO_MEMORY } kind;
    size_t position, line, column; /* in bytes from 0, in lines from 1 and in characters from 1 */
    char text[96];
} ead_json_fault;

/* Returns NULL and fills `fault`, unless that is NULL. The flags are jansson's: JSON_DECODE_ANY,
 * JSON_DECODE_INT_AS_REAL, JSON_ALLOW_NUL and JSON_REJECT_DUPLICATES. */
json_t *ead_json_parse(ead_str text, size_t flags, ead_json_fault *fault);

static inline bool ead_json_ran_out(const ead_json_fault *fault) {
    return fault->kind == EAD_JSON_NO_MEMORY;
}

enum { EAD_JSON_LONGEST_ESCAPE = 12 };

/* Reads the escape that `text` starts with, or both of a surrogate pair. Returns its length, or 0 if it is
 * not valid. */
size_t ead_json_unescape(ead_str text, uint32_t *code);

/* The caller frees the text. NULL when memory runs out. */
char *ead_json_dump(const json_t *value, size_t flags);

/* True if `value` is a whole number from min to max, which is then stored. */
bool ead_json_whole(const json_t *value, int64_t min, int64_t max, int64_t *out);

/* A view of a string; empty for anything else. */
static inline ead_str ead_json_str(const json_t *value) {
    return json_is_string(value) ? (ead_str){json_string_value(value), json_string_length(value)}
                                 : (ead_str){"", 0};
}

#endif
