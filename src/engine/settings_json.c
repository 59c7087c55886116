#include "engine/settings_json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/json_write.h"
#include "formats/text_file.h"

typedef enum { FLOAT, U32, U64, SIZE, FLAG, BIAS, STOP, STOP_IDS } kind;

typedef struct {
    const char *name;
    kind kind;
    size_t offset;
} field;

#define AT(member) offsetof(ead_settings, member)

static const field fields[] = {
    {"seed", U64, AT(rule.seed)},
    {"max_tokens", SIZE, AT(max_tokens)},
    {"temperature", FLOAT, AT(rule.temperature)},
    {"top_k", U32, AT(rule.top_k)},
    {"top_p", FLOAT, AT(rule.top_p)},
    {"min_p", FLOAT, AT(rule.min_p)},
    {"repetition_penalty", FLOAT, AT(rule.repetition_penalty)},
    {"presence_penalty", FLOAT, AT(rule.presence_penalty)},
    {"frequency_penalty", FLOAT, AT(rule.frequency_penalty)},
    {"logit_bias", BIAS, 0},
    {"stop", STOP, 0},
    {"stop_token_ids", STOP_IDS, 0},
    {"include_stop_str_in_output", FLAG, AT(include_stop)},
    {"ignore_eos", FLAG, AT(ignore_eos)},
    {"processed_logprobs", FLAG, AT(rule.processed_logprobs)},
};

void ead_ids_write(ead_buffer *out, const int32_t *ids, size_t count) {
    ead_buffer_add_byte(out, '[');
    for (size_t i = 0; i < count; i++)
        ead_buffer_printf(out, "%s%d", i ? "," : "", ids[i]);
    ead_buffer_add_byte(out, ']');
}

static void write_field(ead_buffer *out, const field *f, const ead_settings *s) {
    const void *place = (const char *)s + f->offset;
    switch (f->kind) {
    case FLOAT:
        ead_json_write_float(out, *(const float *)place);
        break;
    case U32:
        ead_buffer_printf(out, "%" PRIu32, *(const uint32_t *)place);
        break;
    case U64:
        ead_buffer_printf(out, "%" PRIu64, *(const uint64_t *)place);
        break;
    case SIZE:
        ead_buffer_printf(out, "%zu", *(const size_t *)place);
        break;
    case FLAG:
        ead_buffer_add_text(out, *(const bool *)place ? "true" : "false");
        break;
    case BIAS:
        ead_buffer_add_byte(out, '{');
        for (size_t i = 0; i < s->rule.n_bias; i++) {
            ead_buffer_printf(out, "%s\"%d\":", i ? "," : "", s->rule.bias[i].id);
            ead_json_write_float(out, s->rule.bias[i].value);
        }
        ead_buffer_add_byte(out, '}');
        break;
    case STOP:
        ead_buffer_add_byte(out, '[');
        for (size_t i = 0; i < s->n_stop; i++) {
            ead_buffer_add_text(out, i ? "," : "");
            ead_json_write_string(out, ead_str_of(s->stop[i]), false);
        }
        ead_buffer_add_byte(out, ']');
        break;
    case STOP_IDS:
        ead_ids_write(out, s->stop_ids, s->n_stop_ids);
        break;
    }
}

void ead_settings_write(ead_buffer *out, const ead_settings *settings) {
    for (size_t i = 0; i < EAD_COUNT(fields); i++) {
        ead_buffer_printf(out, "%c\"%s\":", i ? ',' : '{', fields[i].name);
        write_field(out, &fields[i], settings);
    }
    ead_buffer_add_byte(out, '}');
}

static ead_status expected(const char *name, const char *what, ead_error *err) {
    return ead_fail(err, EAD_ERR_ARG, "'%s' must be %s", name, what);
}

ead_status ead_ids_read(const json_t *array, const char *name, ead_id_list *ids, ead_error *err) {
    if (!json_is_array(array))
        return expected(name, "an array of token ids", err);
    for (size_t i = 0; i < json_array_size(array); i++) {
        int64_t id;
        if (!ead_json_whole(json_array_get(array, i), 0, INT32_MAX, &id))
            return ead_fail(err, EAD_ERR_ARG, "entry %zu of '%s' is not a token id", i, name);
        if (!ead_id_list_push(ids, (int32_t)id))
            return ead_fail_nomem(err);
    }
    return EAD_OK;
}

static bool read_float(const json_t *value, float *out) {
    const bool fits = json_is_number(value) && fabs(json_number_value(value)) <= FLT_MAX;
    if (fits)
        *out = (float)json_number_value(value);
    return fits;
}

static ead_status read_bias(json_t *object, ead_rule *rule, ead_settings_storage *storage, ead_error *err) {
    if (!json_is_object(object))
        return expected("logit_bias", "an object that maps token ids to numbers", err);
    if (!(rule->bias = storage->bias = calloc(json_object_size(object) + 1, sizeof *storage->bias)))
        return ead_fail_nomem(err);
    rule->n_bias = 0;
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        ead_bias *entry = &storage->bias[rule->n_bias++];
        const long long id = key[0] && !key[strspn(key, "0123456789")] ? strtoll(key, NULL, 10) : -1;
        if (id < 0 || id > INT32_MAX || !read_float(value, &entry->value))
            return ead_fail(err, EAD_ERR_ARG,
                            "the entry '%.32s' of 'logit_bias' is not a token id with a number", key);
        entry->id = (int32_t)id;
    }
    return EAD_OK;
}

static ead_status read_stop(const json_t *array, ead_settings *s, ead_settings_storage *storage,
                            ead_error *err) {
    if (!json_is_array(array))
        return expected("stop", "an array of strings", err);
    s->n_stop = json_array_size(array);
    if (!(s->stop = storage->stop = calloc(s->n_stop + 1, sizeof *storage->stop)))
        return ead_fail_nomem(err);
    for (size_t i = 0; i < s->n_stop; i++) {
        const json_t *item = json_array_get(array, i);
        if (!(storage->stop[i] = json_string_value(item)) ||
            strlen(storage->stop[i]) != json_string_length(item))
            return expected("stop", "an array of strings with no NUL", err);
    }
    return EAD_OK;
}

static ead_status read_field(json_t *value, const field *f, ead_settings *s, ead_settings_storage *storage,
                             ead_error *err) {
    void *place = (char *)s + f->offset;
    int64_t whole = 0;
    if ((f->kind == U32 || f->kind == U64 || f->kind == SIZE) &&
        !ead_json_whole(value, 0, f->kind == U32 ? UINT32_MAX : INT64_MAX, &whole))
        return expected(f->name, "a whole number that is not negative", err);
    switch (f->kind) {
    case FLOAT:
        return read_float(value, place) ? EAD_OK : expected(f->name, "a number", err);
    case U32:
        *(uint32_t *)place = (uint32_t)whole;
        break;
    case U64:
        *(uint64_t *)place = (uint64_t)whole;
        break;
    case SIZE:
        *(size_t *)place = (size_t)whole;
        break;
    case FLAG:
        *(bool *)place = json_is_true(value);
        return json_is_boolean(value) ? EAD_OK : expected(f->name, "true or false", err);
    case BIAS:
        return read_bias(value, &s->rule, storage, err);
    case STOP:
        return read_stop(value, s, storage, err);
    case STOP_IDS:
        EAD_TRY(ead_ids_read(value, f->name, &storage->stop_ids, err));
        s->stop_ids = storage->stop_ids.data;
        s->n_stop_ids = storage->stop_ids.count;
        break;
    }
    return EAD_OK;
}

ead_status ead_settings_read(json_t *object, ead_settings *settings, ead_settings_storage *storage,
                             ead_error *err) {
    if (!json_is_object(object))
        return expected("settings", "an object", err);
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const field *f = fields;
        while (f < fields + EAD_COUNT(fields) && strcmp(f->name, key) != 0)
            f++;
        if (f == fields + EAD_COUNT(fields))
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "the setting '%.64s' is unknown to this version", key);
        EAD_TRY(read_field(value, f, settings, storage, err));
    }
    return EAD_OK;
}

void ead_settings_storage_free(ead_settings_storage *storage) {
    free(storage->bias);
    free(storage->stop_ids.data);
    free((void *)storage->stop);
}
