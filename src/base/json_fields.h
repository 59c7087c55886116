/* The fields of a JSON object, each with its value as it was written. No value is built unless it is asked
 * for, so a field that is only carried keeps its spelling, and costs no more than its text. */
#ifndef EAD_BASE_JSON_FIELDS_H
#define EAD_BASE_JSON_FIELDS_H

#include "base/json.h"
#include "eadem/eadem.h"

typedef struct {
    ead_str name;         /* without escapes */
    ead_str whole, value; /* `"name":value`, and the value alone */
} ead_field;

typedef struct {
    ead_buffer text; /* the object without white space */
    char *names;     /* holds those that had escapes */
    ead_field *items;
    size_t count;
} ead_fields;

/* Refuses what is not a JSON object, and a name that comes twice. Free the fields after a failure too. */
ead_status ead_fields_split(ead_str object, ead_fields *out, ead_error *err);
void ead_fields_free(ead_fields *fields);

/* Tables write a missing cell as null, so such a field counts as absent. */
static inline bool ead_field_is_null(const ead_field *f) {
    return f->value.data[0] == 'n';
}

/* NULL if it is absent or null. */
const ead_field *ead_fields_find(const ead_fields *fields, const char *name);

/* Builds a value that is valid JSON, and keeps its long numbers. `name` is for the message. */
ead_status ead_field_build(ead_str value, const char *name, json_t **out, ead_error *err);

/* Builds an object of the fields that have these names, but for null ones. Release it after a failure too. */
ead_status ead_fields_build(const ead_fields *fields, const char *const *names, size_t count, json_t **out,
                            ead_error *err);

/* Adds the field to an object that has been opened. */
void ead_field_append(ead_buffer *object, const ead_field *f);

/* The same under a name that needs no escapes. */
void ead_field_append_as(ead_buffer *object, const char *name, const ead_field *f);

/* Reads a JSON array of ids. `name` is for the message. Free out->ids after a failure too. */
ead_status ead_json_read_ids(ead_str json, const char *name, ead_tokens *out, ead_error *err);

#endif
