/* Between JSON and jansson's values. jansson's own reader refuses some valid JSON, and both it and the writer
 * pass over some failed allocations (in 2.14), so neither is used. */
#ifndef EAD_BASE_JSON_H
#define EAD_BASE_JSON_H

#include <jansson.h>

#include "base/json_reader.h"

/* What becomes of a *long number*: an integer past 64 bits, or any number past a double's range. */
typedef enum {
    EAD_JSON_ROUND_LONG, /* the nearest finite double */
    EAD_JSON_KEEP_LONG,  /* its digits, for values that are passed on; see ead_json_long_number */
    EAD_JSON_ALL_REAL    /* the nearest finite double, as every other number does too */
} ead_json_numbers;

/* Zeroed ones take all valid JSON. Of two members with one key, the last counts. */
typedef struct {
    ead_json_numbers numbers;
    bool unique_keys;
    bool no_nul_in_keys, no_nul_in_strings; /* for a caller that reads them as C strings */
    size_t deepest;                         /* 0: EAD_JSON_DEEPEST */
    bool *rounded;                          /* unless NULL, it is set if a long number is rounded */
} ead_json_options;

/* Returns NULL and fills `fault`, unless that is NULL. The values take at most 32 MiB and 16 times the text,
 * which only a mass of nearly empty ones passes. */
json_t *ead_json_parse(ead_str text, ead_json_options options, ead_json_fault *fault);

/* The same for an argument. A message calls it `name`, and blames the field of that name. */
ead_status ead_json_parse_argument(ead_str text, ead_json_options options, const char *name, json_t **out,
                                   ead_error *err);

/* Builds the value whose first token was just read. After NULL, ead_json_describe says why. */
json_t *ead_json_build(ead_json_reader *reader, ead_json_token first, ead_json_options options);

/* Writes a value with no white space, and its numbers as Python does. NULL stands for a value that could not
 * be allocated, and fails the buffer. */
void ead_json_write(ead_buffer *out, const json_t *value);

/* The same with a space after each comma and colon, as Python writes it and models have learnt it. */
void ead_json_write_spaced(ead_buffer *out, const json_t *value);

/* The first of them as a string, which the caller frees. NULL when memory runs out, and for a NULL value. */
char *ead_json_dump(const json_t *value);

/* The digits of a long number that was kept; empty for any other value. jansson has no type for one, so it is
 * a string that starts with a byte that UTF-8 lacks. Where one may occur, use the calls below for text. */
ead_str ead_json_long_number(const json_t *value);

bool ead_json_is_text(const json_t *value);

/* A view of a text; empty for anything else. */
ead_str ead_json_str(const json_t *value);

/* NULL unless it is a text with no NUL. */
const char *ead_json_c_string(const json_t *value);

static inline bool ead_json_is_word(const json_t *value, const char *word) {
    return ead_json_is_text(value) && ead_str_is(ead_json_str(value), word);
}

static inline bool ead_json_has_type(const json_t *object, const char *type) {
    return ead_json_is_word(json_object_get(object, "type"), type);
}

/* NULL for a member that is missing or null, and for what is not an object. */
static inline json_t *ead_json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* True if `value` is a whole number from min to max, which is then stored. 3.0 counts too. */
bool ead_json_whole(const json_t *value, int64_t min, int64_t max, int64_t *out);

/* These build values. They take over `value`, and turn a failure into NULL, which they and json_pack pass on.
 * So one check at the end finds any allocation that failed. */
void ead_json_put(json_t **object, const char *key, json_t *value);
void ead_json_append(json_t **array, json_t *value);
json_t *ead_json_with(const json_t *object, const char *key, json_t *value); /* a shallow copy */

/* Makes a string of valid UTF-8, and frees the buffer. */
json_t *ead_json_take_text(ead_buffer *text);

#endif
