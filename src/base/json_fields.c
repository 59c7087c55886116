#include "base/json_fields.h"

#include <stdlib.h>

static int compare_names(const void *a, const void *b) {
    return ead_str_compare(*(const ead_str *)a, *(const ead_str *)b);
}

static ead_status check_unique(const ead_fields *fields, ead_error *err) {
    ead_str *names = calloc(fields->count + 1, sizeof *names);
    if (!names)
        return ead_fail_nomem(err);
    for (size_t i = 0; i < fields->count; i++)
        names[i] = fields->items[i].name;
    qsort(names, fields->count, sizeof *names, compare_names);
    ead_status status = EAD_OK;
    for (size_t i = 1; i < fields->count && status == EAD_OK; i++)
        if (ead_str_equal(names[i - 1], names[i]))
            status = ead_fail(err, EAD_ERR_FORMAT, "it has the duplicate key '%.*s'", EAD_STR_ARG(names[i]));
    free(names);
    return status;
}

/* A name is no longer than its key, so it can lie at the key's offset in a block of the text's size. */
static bool unescape_name(ead_fields *fields, ead_str *name) {
    if (!memchr(name->data, '\\', name->size))
        return true;
    if (!fields->names)
        fields->names = malloc(fields->text.size);
    if (!fields->names)
        return false;
    char *place = fields->names + (name->data - fields->text.data);
    *name = (ead_str){place, ead_json_unescape(*name, place)};
    return true;
}

ead_status ead_fields_split(ead_str object, ead_fields *out, ead_error *err) {
    *out = (ead_fields){0};
    ead_json_reader whole = {.text = object};
    const ead_json_token first = ead_json_next(&whole);
    if (first != EAD_JSON_OBJECT || !ead_json_skip(&whole, first, NULL) || !ead_json_end(&whole))
        return ead_fail(err, EAD_ERR_FORMAT, "it is not a JSON object");
    ead_json_add_compact(&out->text, object);
    if (out->text.failed)
        return ead_fail_nomem(err);
    ead_json_reader reader = {.text = ead_buffer_view(&out->text)};
    ead_json_next(&reader);
    for (size_t capacity = 0; ead_json_next(&reader) == EAD_JSON_KEY;) {
        ead_field f = {.name = reader.token, .whole.data = reader.token.data - 1};
        ead_json_skip(&reader, ead_json_next(&reader), &f.value);
        f.whole.size = (size_t)(f.value.data + f.value.size - f.whole.data);
        if (!unescape_name(out, &f.name) || !EAD_RESERVE(out->items, capacity, out->count + 1))
            return ead_fail_nomem(err);
        out->items[out->count++] = f;
    }
    return check_unique(out, err);
}

void ead_fields_free(ead_fields *fields) {
    ead_buffer_free(&fields->text);
    free(fields->names);
    free(fields->items);
    *fields = (ead_fields){0};
}

const ead_field *ead_fields_find(const ead_fields *fields, const char *name) {
    for (size_t i = 0; i < fields->count; i++)
        if (ead_str_is(fields->items[i].name, name))
            return ead_field_is_null(&fields->items[i]) ? NULL : &fields->items[i];
    return NULL;
}

ead_status ead_field_build(ead_str value, const char *name, json_t **out, ead_error *err) {
    ead_json_fault fault;
    *out =
        ead_json_parse(value, (ead_json_options){.numbers = EAD_JSON_KEEP_LONG, .unique_keys = true}, &fault);
    if (*out)
        return EAD_OK;
    return fault.no_memory ? ead_fail_nomem(err)
                           : ead_fail(err, EAD_ERR_FORMAT, "'%s': %s", name, fault.text);
}

ead_status ead_fields_build(const ead_fields *fields, const char *const *names, size_t count, json_t **out,
                            ead_error *err) {
    *out = json_object();
    if (!*out)
        return ead_fail_nomem(err);
    for (size_t i = 0; i < count; i++) {
        const ead_field *f = ead_fields_find(fields, names[i]);
        if (!f)
            continue;
        json_t *value;
        EAD_TRY(ead_field_build(f->value, names[i], &value, err));
        if (json_object_set_new(*out, names[i], value) != 0)
            return ead_fail_nomem(err);
    }
    return EAD_OK;
}

static void separate(ead_buffer *object) {
    if (object->size && object->data[object->size - 1] != '{')
        ead_buffer_add_byte(object, ',');
}

void ead_field_append(ead_buffer *object, const ead_field *f) {
    separate(object);
    ead_buffer_add(object, f->whole.data, f->whole.size);
}

void ead_field_append_as(ead_buffer *object, const char *name, const ead_field *f) {
    separate(object);
    ead_buffer_printf(object, "\"%s\":", name);
    ead_buffer_add(object, f->value.data, f->value.size);
}

ead_status ead_json_read_ids(ead_str json, const char *name, ead_tokens *out, ead_error *err) {
    ead_json_fault fault;
    json_t *array = ead_json_parse(json, (ead_json_options){0}, &fault);
    *out = (ead_tokens){calloc(json_array_size(array) + 1, sizeof *out->ids), json_array_size(array)};
    const bool short_of_memory = !out->ids || (!array && fault.no_memory);
    bool valid = out->ids && json_is_array(array);
    for (size_t i = 0; valid && i < out->count; i++) {
        int64_t id = 0;
        valid = ead_json_whole(json_array_get(array, i), INT32_MIN, INT32_MAX, &id);
        out->ids[i] = (int32_t)id;
    }
    json_decref(array);
    if (short_of_memory)
        return ead_fail_nomem(err);
    return valid ? EAD_OK
                 : ead_fail(err, EAD_ERR_ARG, "%s must be a JSON array of token ids, such as [1,2,3]", name);
}
