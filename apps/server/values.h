/* Small helpers over jansson. Those that build take over their value, and turn a failure into NULL, which
 * they and json_pack pass on. So one check at the end finds any allocation that failed. */
#ifndef EAD_SERVER_VALUES_H
#define EAD_SERVER_VALUES_H

#include <jansson.h>
#include <stdio.h>

#include "eadem/eadem.h"

/* NULL for a member that is missing or null. */
json_t *member(const json_t *object, const char *key);

bool is_word(const json_t *value, const char *word);

/* 3.0 counts too. */
bool is_whole(const json_t *value, int64_t least, int64_t most, int64_t *out);

void put(json_t **object, const char *key, json_t *value);
void append(json_t **array, json_t *value);

/* For a message that may quote part of a character. */
json_t *readable_json(const char *text);

/* With a logprob's digits. The caller frees it. */
char *dump_response(const json_t *value);

/* A tree takes many times the memory of its text, so a long response is written a piece at a time. These
 * write `before` and then take over the value; the second leaves out its braces or brackets. */
bool write_value(FILE *out, const char *before, json_t *value);
bool write_inside(FILE *out, const char *before, json_t *value);

/* What parts item i of a list from those before it. */
static inline const char *comma(size_t i) {
    return i ? "," : "";
}

bool write_ids(FILE *out, const char *before, const int32_t *ids, size_t count);

#endif
