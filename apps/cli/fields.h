/* The fields of a JSON object, each with its value as it was written. No value is built unless it is asked
 * for, so a field that is only carried keeps its spelling, and costs no more than its text. */
#ifndef EAD_CLI_FIELDS_H
#define EAD_CLI_FIELDS_H

#include "base/json.h"
#include "cli.h"

typedef struct {
    ead_str name;         /* without escapes */
    ead_str whole, value; /* `"name":value`, and the value alone */
} line_field;

typedef struct {
    ead_buffer text; /* the object without white space */
    char *names;     /* holds those that had escapes */
    line_field *items;
    size_t count;
} field_list;

/* `object` is a valid JSON object. Refuses a name that comes twice. Free the fields after a failure too. */
ead_status split_fields(ead_str object, field_list *out, ead_error *err);
void free_fields(field_list *fields);

/* Tables write a missing cell as null, so such a field counts as absent. */
static inline bool is_null(const line_field *f) {
    return f->value.data[0] == 'n';
}

/* NULL if it is absent or null. */
const line_field *find_field(const field_list *fields, const char *name);

/* Builds a value that is valid JSON, and keeps its long numbers. `name` is for the message. */
ead_status build_value(ead_str value, const char *name, json_t **out, ead_error *err);

/* Builds an object of the fields that have these names, but for null ones. Release it after a failure too. */
ead_status build_fields(const field_list *fields, const char *const *names, size_t count, json_t **out,
                        ead_error *err);

/* Whether a record may have a field of this name. */
bool is_record_field(ead_str name);

/* Adds the field to an object that has been opened. */
void append_field(ead_buffer *object, const line_field *f);

/* Reads a JSON array of ids. `name` is for the message. Free out->ids after a failure too. */
ead_status read_ids(ead_str json, const char *name, ead_tokens *out, ead_error *err);

#endif
