#include "engine/settings_json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/float_modes.h"
#include "base/json.h"
#include "base/json_write.h"
#include "engine/settings.h"
#include "text/conventions.h"

/* A schema or a list of tools is written as a string. Their keys' order matters, and tools that copy JSON do
 * not all keep it. */
typedef enum {
    FLOAT,
    U32,
    U64,
    SIZE,
    FLAG,
    BIAS,
    STOP,
    STOP_IDS,
    TEXT,
    JSON,
    CHOICE,
    WORD,
    TOOL_CHOICE
} setting_kind;

typedef struct {
    const char *name;
    setting_kind kind;
    size_t offset;
    const char *(*word)(unsigned value); /* names an enum's values, and then gives NULL */
} setting_field;

#define AT(member) offsetof(ead_settings, member)

_Static_assert(sizeof(ead_reasoning) == sizeof(unsigned) && sizeof(ead_tool_format) == sizeof(unsigned) &&
                   sizeof(ead_tool_choice) == sizeof(unsigned),
               "a WORD is read and written as unsigned");

static const char *choice_word(unsigned value) {
    static const char *const words[] = {"auto", "none", "required"};
    return value < EAD_COUNT(words) ? words[value] : NULL;
}

static const char *format_word(unsigned value) {
    return value <= EAD_LAST_TOOL_FORMAT ? ead_convention_of((ead_tool_format)value, EAD_GRAMMAR)->name
                                         : NULL;
}

static const char *reasoning_word(unsigned value) {
    static const char *const words[] = {"off", "auto", "allowed", "open"};
    return value < EAD_COUNT(words) ? words[value] : NULL;
}

static const setting_field fields[] = {
    {"seed", U64, AT(rule.seed), NULL},
    {"max_tokens", SIZE, AT(max_tokens), NULL},
    {"temperature", FLOAT, AT(rule.temperature), NULL},
    {"top_k", U32, AT(rule.top_k), NULL},
    {"top_p", FLOAT, AT(rule.top_p), NULL},
    {"min_p", FLOAT, AT(rule.min_p), NULL},
    {"repetition_penalty", FLOAT, AT(rule.repetition_penalty), NULL},
    {"presence_penalty", FLOAT, AT(rule.presence_penalty), NULL},
    {"frequency_penalty", FLOAT, AT(rule.frequency_penalty), NULL},
    {"logit_bias", BIAS, 0, NULL},
    {"stop", STOP, 0, NULL},
    {"stop_token_ids", STOP_IDS, 0, NULL},
    {"include_stop_str_in_output", FLAG, AT(include_stop), NULL},
    {"ignore_eos", FLAG, AT(ignore_eos), NULL},
    {"processed_logprobs", FLAG, AT(rule.processed_logprobs), NULL},

    {"min_tokens", SIZE, AT(min_tokens), NULL},
    {"json_schema", JSON, AT(constraint.json_schema), NULL},
    {"regex", TEXT, AT(constraint.regex), NULL},
    {"choice", CHOICE, AT(constraint.n_choices), NULL},
    {"tools", JSON, AT(constraint.tools), NULL},
    {"tool_choice", TOOL_CHOICE, AT(constraint.tool_choice), choice_word},
    {"parallel_tool_calls", FLAG, AT(constraint.parallel_tool_calls), NULL},
    {"tool_format", WORD, AT(constraint.tool_format), format_word},
    {"reasoning_mode", WORD, AT(constraint.reasoning), reasoning_word},
    {"thinking_budget", SIZE, AT(constraint.thinking_budget), NULL},
    {"lenient_schema", FLAG, AT(constraint.lenient), NULL},
};

enum { ALWAYS_WRITTEN = 15 };

const char *ead_setting_name(size_t index) {
    return index < EAD_COUNT(fields) ? fields[index].name : NULL;
}

/* ---- Writing ---- */

static void write_texts(ead_buffer *out, const char *const *texts, size_t count) {
    ead_buffer_add_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        ead_buffer_add_text(out, i ? "," : "");
        ead_json_write_string(out, ead_str_of(texts[i]), false);
    }
    ead_buffer_add_byte(out, ']');
}

/* Parquet cannot hold an object that never has a member, so no bias is null. Release 1's runs go on as they
 * began. */
static void write_bias(ead_buffer *out, const ead_settings *s) {
    const ead_rule *rule = &s->rule;
    for (size_t i = 0; i < rule->n_bias; i++) {
        ead_buffer_printf(out, "%c\"%d\":", i ? ',' : '{', rule->bias[i].id);
        ead_json_write_float(out, rule->bias[i].value);
    }
    ead_buffer_add_text(out, rule->n_bias ? "}" : s->constraint.grammar == 1 ? "{}" : "null");
}

static void write_value(ead_buffer *out, const setting_field *f, const ead_settings *s) {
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
        write_bias(out, s);
        break;
    case STOP:
        write_texts(out, s->stop, s->n_stop);
        break;
    case STOP_IDS:
        ead_json_write_ids(out, s->stop_ids, s->n_stop_ids);
        break;
    case TEXT:
    case JSON:
        ead_json_write_string(out, ead_str_of(*(const char *const *)place), false);
        break;
    case CHOICE:
        write_texts(out, s->constraint.choices, s->constraint.n_choices);
        break;
    case TOOL_CHOICE:
    case WORD:
        if (f->kind == TOOL_CHOICE && s->constraint.tool_name) {
            ead_buffer_add_text(out, "{\"type\":\"function\",\"function\":{\"name\":");
            ead_json_write_string(out, ead_str_of(s->constraint.tool_name), false);
            ead_buffer_add_text(out, "}}");
        } else {
            ead_buffer_printf(out, "\"%s\"", f->word(*(const unsigned *)place));
        }
        break;
    }
}

static bool is_default(const setting_field *f, const ead_settings *s) {
    const ead_settings defaults = ead_request_defaults().settings;
    const size_t size = f->kind == FLAG                      ? sizeof(bool)
                        : f->word                            ? sizeof(unsigned)
                        : f->kind == TEXT || f->kind == JSON ? sizeof(char *)
                                                             : sizeof(size_t);
    return memcmp((const char *)s + f->offset, (const char *)&defaults + f->offset, size) == 0;
}

static void write_from(ead_buffer *out, size_t first, const ead_settings *settings) {
    for (size_t i = first; i < EAD_COUNT(fields); i++) {
        if (i >= ALWAYS_WRITTEN && is_default(&fields[i], settings))
            continue;
        ead_buffer_printf(out, "%c\"%s\":", i ? ',' : '{', fields[i].name);
        write_value(out, &fields[i], settings);
    }
    ead_buffer_add_byte(out, '}');
}

void ead_settings_write(ead_buffer *out, const ead_settings *settings) {
    write_from(out, 0, settings);
}

void ead_constraint_write(ead_buffer *out, const ead_constraint *constraint) {
    write_from(out, ALWAYS_WRITTEN, &(ead_settings){.constraint = *constraint});
}

/* ---- Reading ---- */

/* The settings point into the JSON and into `owned` until they are copied. */
typedef struct {
    ead_settings settings;
    void *owned[EAD_COUNT(fields)];
    bool is_stored; /* in a record, so a schema is taken as it stands */
    ead_error *err;
} settings_reading;

static ead_status expected(const char *name, const char *what, ead_error *err) {
    return ead_refuse(err, name, "'%s' must be %s", name, what);
}

static void *own(settings_reading *r, const setting_field *f, size_t count, size_t item_size) {
    return r->owned[f - fields] = calloc(count + 1, item_size);
}

ead_status ead_ids_read(const json_t *array, const char *name, ead_id_list *ids, ead_error *err) {
    if (!json_is_array(array))
        return expected(name, "an array of token ids", err);
    for (size_t i = 0; i < json_array_size(array); i++) {
        int64_t id;
        if (!ead_json_whole(json_array_get(array, i), 0, INT32_MAX, &id))
            return ead_refuse(err, name, "entry %zu of '%s' is not a token id", i, name);
        if (!ead_id_list_push(ids, (int32_t)id))
            return ead_fail_nomem(err);
    }
    return EAD_OK;
}

static ead_status read_bias(settings_reading *r, const setting_field *f, json_t *object) {
    if (!json_is_object(object))
        return expected(f->name, "an object that maps token ids to numbers", r->err);
    ead_rule *rule = &r->settings.rule;
    ead_bias *bias = own(r, f, json_object_size(object), sizeof *bias);
    if (!(rule->bias = bias))
        return ead_fail_nomem(r->err);
    rule->n_bias = 0;
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (json_is_null(value) && r->is_stored) /* a table gives each record the keys of all */
            continue;
        const long long id = key[0] && !key[strspn(key, "0123456789")] ? strtoll(key, NULL, 10) : -1;
        if (id < 0 || id > INT32_MAX)
            return ead_refuse(r->err, f->name, "the entry '%.32s' of 'logit_bias' is not a decimal token id",
                              key);
        if (!json_is_number(value) || fabs(json_number_value(value)) > 100)
            return ead_refuse(r->err, f->name,
                              "the entry '%.32s' of 'logit_bias' must be a number from -100 to 100", key);
        bias[rule->n_bias++] = (ead_bias){(int32_t)id, (float)json_number_value(value)};
    }
    return EAD_OK;
}

static ead_status read_texts(settings_reading *r, const setting_field *f, const json_t *value,
                             const char *const **out, size_t *count) {
    const bool single = f->kind == STOP && ead_json_is_text(value);
    *count = single ? 1 : json_array_size(value);
    if (f->kind == STOP ? !single && !json_is_array(value) : *count == 0)
        return expected(
            f->name, f->kind == STOP ? "a string or an array of strings" : "an array of one or more strings",
            r->err);
    const char **texts = own(r, f, *count, sizeof *texts);
    if (!(*out = texts))
        return ead_fail_nomem(r->err);
    for (size_t i = 0; i < *count; i++)
        if (!(texts[i] = ead_json_c_string(single ? value : json_array_get(value, i))))
            return expected(f->name, "an array of strings with no NUL", r->err);
    return EAD_OK;
}

static ead_status read_stop_ids(settings_reading *r, const setting_field *f, const json_t *value) {
    ead_id_list ids = {0};
    const ead_status status = ead_ids_read(value, f->name, &ids, r->err);
    r->settings.stop_ids = r->owned[f - fields] = ids.data;
    r->settings.n_stop_ids = ids.count;
    return status;
}

static ead_status read_json(settings_reading *r, const setting_field *f, const json_t *value,
                            const char **out) {
    if (ead_json_is_text(value))
        return (*out = ead_json_c_string(value)) ? EAD_OK : expected(f->name, "JSON with no NUL", r->err);
    *out = NULL;
    if (out == &r->settings.constraint.tools && json_is_array(value) && json_array_size(value) == 0)
        return EAD_OK;
    *out = r->owned[f - fields] = ead_json_dump(value);
    return *out ? EAD_OK : ead_fail_nomem(r->err);
}

static bool is_among(const char *word, const char *const *words) {
    while (word && *words && strcmp(word, *words) != 0)
        words++;
    return word && *words;
}

/* Whether this is what an API puts around a schema: OpenAI's response_format or its json_schema, or the
 * definition of a function. As a schema it would allow anything, or be invalid. *inner is what it holds, or
 * NULL. */
static bool is_wrapper(json_t *value, json_t **inner) {
    static const char *const holders[] = {"schema",     "json_schema",  "response_format",
                                          "parameters", "input_schema", NULL};
    static const char *const labels[] = {"name", "description", "title", "strict", NULL};
    static const char *const types[] = {"json_schema", "json_object", NULL};
    bool typed = false;
    const char *key;
    json_t *member;
    *inner = NULL;
    json_object_foreach (value, key, member) {
        if (json_is_null(member) || is_among(key, labels))
            continue;
        if (strcmp(key, "type") == 0 && is_among(ead_json_c_string(member), types))
            typed = true;
        else if (is_among(key, holders) && !*inner)
            *inner = member;
        else
            return false;
    }
    return *inner || typed || json_object_get(value, "strict");
}

/* Leaves a schema that has no wrapper as it is written, and one that is not JSON for the grammar to
 * refuse. */
static ead_status unwrap_schema(settings_reading *r, const setting_field *f, const char **schema) {
    ead_json_fault fault;
    json_t *outer =
        ead_json_parse(ead_str_of(*schema), (ead_json_options){.numbers = EAD_JSON_KEEP_LONG}, &fault);
    if (!outer)
        return fault.no_memory ? ead_fail_nomem(r->err) : EAD_OK;
    json_t *value = outer, *inner;
    bool wraps = is_wrapper(value, &inner);
    while (wraps && inner) {
        r->settings.constraint.lenient |= json_is_false(json_object_get(value, "strict"));
        value = inner;
        wraps = is_wrapper(value, &inner);
    }
    ead_status status = EAD_OK;
    if (wraps && ead_json_has_type(value, "json_object")) {
        *schema = "{\"type\":\"object\"}";
    } else if (wraps) {
        status = ead_refuse(r->err, f->name, "'%s' is a wrapper such as OpenAI's, but has no 'schema' in it",
                            f->name);
    } else if (value != outer) {
        free(r->owned[f - fields]);
        r->owned[f - fields] = ead_json_dump(value);
        *schema = r->owned[f - fields];
        status = *schema ? EAD_OK : ead_fail_nomem(r->err);
    }
    json_decref(outer);
    return status;
}

static ead_status read_word(settings_reading *r, const setting_field *f, const json_t *value, unsigned *out) {
    char list[192] = "one of";
    for (*out = 0; f->word(*out); ++*out) {
        if (ead_str_is(ead_json_str(value), f->word(*out)))
            return EAD_OK;
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s \"%s\"", *out ? "," : "",
                 f->word(*out));
    }
    return expected(f->name, list, r->err);
}

static ead_status read_tool_choice(settings_reading *r, const setting_field *f, const json_t *value,
                                   unsigned *out) {
    ead_constraint *c = &r->settings.constraint;
    c->tool_name = ead_json_c_string(json_object_get(json_object_get(value, "function"), "name"));
    if (!json_is_object(value))
        return read_word(r, f, value, out);
    c->tool_choice = EAD_CALL_REQUIRED;
    if (!c->tool_name || !ead_str_is(ead_json_str(json_object_get(value, "type")), "function"))
        return expected(f->name, "a word or {\"type\": \"function\", \"function\": {\"name\": ...}}", r->err);
    return EAD_OK;
}

static ead_status read_value(settings_reading *r, const setting_field *f, json_t *value) {
    ead_settings *s = &r->settings;
    void *place = (char *)s + f->offset;
    int64_t whole = 0;
    if ((f->kind == U32 || f->kind == U64 || f->kind == SIZE) &&
        !ead_json_whole(value, 0, f->kind == U32 ? UINT32_MAX : INT64_MAX, &whole))
        return expected(f->name, "a whole number that is not negative", r->err);
    switch (f->kind) {
    case FLOAT:
        if (!json_is_number(value) || fabs(json_number_value(value)) > FLT_MAX)
            return expected(f->name, "a number", r->err);
        *(float *)place = (float)json_number_value(value);
        break;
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
        return json_is_boolean(value) ? EAD_OK : expected(f->name, "true or false", r->err);
    case BIAS:
        return read_bias(r, f, value);
    case STOP:
        return read_texts(r, f, value, &s->stop, &s->n_stop);
    case STOP_IDS:
        return read_stop_ids(r, f, value);
    case TEXT:
        return (*(const char **)place = ead_json_c_string(value))
                   ? EAD_OK
                   : expected(f->name, "a string with no NUL", r->err);
    case JSON:
        EAD_TRY(read_json(r, f, value, place));
        return !r->is_stored && place == &s->constraint.json_schema ? unwrap_schema(r, f, place) : EAD_OK;
    case CHOICE:
        return read_texts(r, f, value, &s->constraint.choices, &s->constraint.n_choices);
    case WORD:
        return read_word(r, f, value, place);
    case TOOL_CHOICE:
        return read_tool_choice(r, f, value, place);
    }
    return EAD_OK;
}

static ead_status read_all(settings_reading *r, json_t *object, ead_settings **out) {
    if (!json_is_object(object))
        return expected("settings", "an object", r->err);
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const setting_field *f = fields;
        while (f < fields + EAD_COUNT(fields) && strcmp(f->name, key) != 0)
            f++;
        if (f == fields + EAD_COUNT(fields))
            return ead_fail(r->err, EAD_ERR_UNSUPPORTED, "the setting '%.64s' is unknown to this version",
                            key);
        if (!json_is_null(value))
            EAD_TRY(read_value(r, f, value));
    }
    return ead_settings_copy(&r->settings, out, r->err);
}

ead_status ead_settings_copy(const ead_settings *settings, ead_settings **out, ead_error *err) {
    ead_carver measure = {NULL, sizeof **out};
    ead_settings_carve(&measure, settings);
    *out = malloc(measure.used);
    if (!*out)
        return ead_fail_nomem(err);
    **out = ead_settings_carve(&(ead_carver){(char *)*out, sizeof **out}, settings);
    return EAD_OK;
}

static ead_status read_over(const ead_settings *base, json_t *object, bool is_stored, ead_settings **out,
                            ead_error *err) {
    *out = NULL;
    settings_reading r = {
        .settings = base ? *base : ead_request_defaults().settings, .is_stored = is_stored, .err = err};
    const ead_status status = read_all(&r, object, out);
    for (size_t i = 0; i < EAD_COUNT(fields); i++)
        free(r.owned[i]);
    return status;
}

ead_status ead_settings_read(json_t *object, ead_settings **out, ead_error *err) {
    return read_over(NULL, object, true, out, err);
}

ead_status ead_settings_parse(const char *json, size_t size, const ead_settings *base, ead_settings **out,
                              ead_error *err) {
    *out = NULL;
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    ead_json_fault fault;
    const ead_json_options options = {
        .numbers = EAD_JSON_KEEP_LONG, .unique_keys = true, .no_nul_in_keys = true};
    json_t *object = ead_json_parse((ead_str){json, size}, options, &fault);
    const ead_status status =
        object            ? read_over(base, object, false, out, err)
        : fault.no_memory ? ead_fail_nomem(err)
                          : ead_fail(err, EAD_ERR_ARG, "the settings are not valid JSON: %s", fault.text);
    ead_float_modes_leave(&modes);
    json_decref(object);
    return status;
}
