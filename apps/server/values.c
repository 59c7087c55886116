#include "values.h"

#include <string.h>

json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}

bool is_whole(const json_t *value, int64_t least, int64_t most, int64_t *out) {
    const double real = json_real_value(value);
    const bool exact =
        json_is_real(value) && real > -0x1p53 && real < 0x1p53 && real == (double)(int64_t)real;
    *out = exact ? (int64_t)real : json_integer_value(value);
    return (exact || json_is_integer(value)) && *out >= least && *out <= most;
}

void put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void append(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

json_t *readable_json(const char *text) {
    json_t *valid = json_string(text);
    char *ascii = valid ? NULL : strdup(text);
    for (char *at = ascii; at && *at; at++)
        if (*at & 0x80)
            *at = '?';
    if (ascii)
        valid = json_string(ascii);
    free(ascii);
    return valid;
}

enum { RESPONSE_FORMAT = JSON_COMPACT | JSON_REAL_PRECISION(9) };

char *dump_response(const json_t *value) {
    return json_dumps(value, RESPONSE_FORMAT);
}

static bool write_with(FILE *out, const char *before, json_t *value, size_t flag) {
    const bool ok = value && fputs(before, out) >= 0 && json_dumpf(value, out, RESPONSE_FORMAT | flag) == 0;
    json_decref(value);
    return ok;
}

bool write_value(FILE *out, const char *before, json_t *value) {
    return write_with(out, before, value, JSON_ENCODE_ANY);
}

bool write_inside(FILE *out, const char *before, json_t *value) {
    return write_with(out, before, value, JSON_EMBED);
}

bool write_ids(FILE *out, const char *before, const int32_t *ids, size_t count) {
    bool ok = fprintf(out, "%s[", before) > 0;
    for (size_t i = 0; ok && i < count; i++)
        ok = fprintf(out, "%s%d", comma(i), ids[i]) > 0;
    return ok && fputs("]", out) >= 0;
}
