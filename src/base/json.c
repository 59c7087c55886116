#include "base/json.h"

#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_write.h"
#include "base/utf8.h"

#define LONG_NUMBER_MARK "\xFF"

/* ---- Reading ---- */

/* About what jansson allocates, in bytes, beside the texts themselves. */
enum { OBJECT_COST = 232, ARRAY_COST = 136, KEY_COST = 96, STRING_COST = 88, NUMBER_COST = 40 };
enum { FREE_COST = 32 << 20, COST_FOR_A_BYTE = 16 };

typedef struct {
    ead_json_reader *reader;
    ead_json_options options;
    size_t start, cost;
    ead_buffer scratch; /* a stack of the keys whose values are being read, and then the current token */
    ead_str keys[2];    /* after a fault: those of the two outer objects */
} builder;

static bool charge(builder *b, size_t cost) {
    b->cost += cost;
    return b->cost <= FREE_COST + COST_FOR_A_BYTE * (b->reader->at - b->start) ||
           ead_json_reject(b->reader, "it has too many small values for its size");
}

/* Puts what the latest string or key means on the scratch. */
static bool push_text(builder *b, bool no_nul) {
    const size_t base = b->scratch.size;
    const ead_str token = b->reader->token;
    ead_buffer_add(&b->scratch, token.data, token.size);
    if (b->scratch.failed)
        return false;
    const size_t size = ead_json_unescape(token, b->scratch.data + base);
    b->scratch.size = base + size;
    return !no_nul || !memchr(b->scratch.data + base, '\0', size) ||
           ead_json_reject(b->reader, "a NUL is not allowed");
}

static json_t *build_string(builder *b) {
    const size_t base = b->scratch.size;
    if (!charge(b, STRING_COST) || !push_text(b, b->options.no_nul_in_strings))
        return NULL;
    const size_t size = b->scratch.size - base;
    b->scratch.size = base;
    return json_stringn_nocheck(b->scratch.data + base, size);
}

/* The program's own locale may have another decimal point. */
static bool to_double(const char *text, double *out) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    *out = strtod_l(text, NULL, plain);
    freelocale(plain);
    return true;
}

static json_t *build_number(builder *b, bool integer) {
    const size_t base = b->scratch.size;
    const ead_str token = b->reader->token;
    ead_buffer_add_text(&b->scratch, LONG_NUMBER_MARK);
    ead_buffer_add(&b->scratch, token.data, token.size);
    b->scratch.size = base;
    if (b->scratch.failed || !charge(b, NUMBER_COST))
        return NULL;
    const char *marked = b->scratch.data + base, *digits = marked + 1;
    errno = 0;
    const long long whole = integer ? strtoll(digits, NULL, 10) : 0;
    bool is_long = errno == ERANGE;
    if (integer && !is_long && b->options.numbers != EAD_JSON_ALL_REAL)
        return json_integer(whole);
    double real;
    if (!to_double(digits, &real))
        return NULL;
    is_long |= isinf(real) != 0;
    if (is_long && b->options.numbers == EAD_JSON_KEEP_LONG)
        return json_stringn_nocheck(marked, token.size + 1);
    if (is_long && b->options.rounded)
        *b->options.rounded = true;
    return json_real(isinf(real) ? copysign(DBL_MAX, real) : real);
}

static json_t *build_value(builder *b, ead_json_token first);

static bool add_member(builder *b, json_t *object) {
    const size_t base = b->scratch.size;
    if (!charge(b, KEY_COST) || !push_text(b, b->options.no_nul_in_keys))
        return false;
    const size_t size = b->scratch.size - base;
    if (b->options.unique_keys && json_object_getn(object, b->scratch.data + base, size))
        return ead_json_reject(b->reader, "duplicate object key");
    json_t *value = build_value(b, ead_json_next(b->reader));
    b->scratch.size = base;
    return value && json_object_setn_new_nocheck(object, b->scratch.data + base, size, value) == 0;
}

static bool add_items(builder *b, json_t *container) {
    const size_t level = b->reader->depth - 1;
    for (ead_json_token token; (token = ead_json_next(b->reader)) != EAD_JSON_CLOSE;) {
        const ead_str key = b->reader->token;
        if (token != EAD_JSON_KEY) {
            if (json_array_append_new(container, build_value(b, token)) != 0)
                return false;
        } else if (!add_member(b, container)) {
            if (level < EAD_COUNT(b->keys))
                b->keys[level] = key;
            return false;
        }
    }
    return true;
}

static json_t *build_container(builder *b, bool keyed) {
    if (!charge(b, keyed ? OBJECT_COST : ARRAY_COST))
        return NULL;
    json_t *container = keyed ? json_object() : json_array();
    if (container && add_items(b, container))
        return container;
    json_decref(container);
    return NULL;
}

static json_t *build_value(builder *b, ead_json_token first) {
    switch (first) {
    case EAD_JSON_OBJECT:
    case EAD_JSON_ARRAY:
        return build_container(b, first == EAD_JSON_OBJECT);
    case EAD_JSON_STRING:
        return build_string(b);
    case EAD_JSON_INTEGER:
    case EAD_JSON_REAL:
        return build_number(b, first == EAD_JSON_INTEGER);
    case EAD_JSON_TRUE:
    case EAD_JSON_FALSE:
        return json_boolean(first == EAD_JSON_TRUE);
    case EAD_JSON_NULL:
        return json_null();
    default:
        return NULL;
    }
}

json_t *ead_json_build(ead_json_reader *reader, ead_json_token first, ead_json_options options) {
    builder b = {.reader = reader, .options = options, .start = reader->at};
    json_t *value = build_value(&b, first);
    ead_buffer_free(&b.scratch);
    return value;
}

json_t *ead_json_parse(ead_str text, ead_json_options options, ead_json_fault *fault) {
    ead_json_reader reader = {.text = text, .deepest = options.deepest};
    builder b = {.reader = &reader, .options = options};
    json_t *value = build_value(&b, ead_json_next(&reader));
    ead_buffer_free(&b.scratch);
    if (value && ead_json_end(&reader))
        return value;
    json_decref(value);
    if (!fault)
        return NULL;
    *fault = ead_json_describe(&reader);
    for (size_t i = 0; i < EAD_COUNT(b.keys) && b.keys[i].size; i++) {
        const size_t size = ead_min(b.keys[i].size, sizeof fault->keys[i] - 1);
        memcpy(fault->keys[i], b.keys[i].data, ead_utf8_valid_prefix(b.keys[i].data, size));
    }
    return NULL;
}

ead_status ead_json_parse_argument(ead_str text, ead_json_options options, const char *name, json_t **out,
                                   ead_error *err) {
    ead_json_fault fault;
    *out = ead_json_parse(text, options, &fault);
    if (*out)
        return EAD_OK;
    if (fault.no_memory)
        return ead_fail_nomem(err);
    return ead_refuse(err, name, "%s is not valid JSON at byte %zu: %s", name, fault.position, fault.text);
}

/* ---- Values ---- */

static ead_str bytes_of(const json_t *value) {
    return json_is_string(value) ? (ead_str){json_string_value(value), json_string_length(value)}
                                 : (ead_str){"", 0};
}

ead_str ead_json_long_number(const json_t *value) {
    const ead_str bytes = bytes_of(value);
    const bool marked = ead_str_starts(bytes, LONG_NUMBER_MARK);
    return marked ? (ead_str){bytes.data + 1, bytes.size - 1} : (ead_str){"", 0};
}

bool ead_json_is_text(const json_t *value) {
    return json_is_string(value) && !ead_str_starts(bytes_of(value), LONG_NUMBER_MARK);
}

ead_str ead_json_str(const json_t *value) {
    return bytes_of(ead_json_is_text(value) ? value : NULL);
}

const char *ead_json_c_string(const json_t *value) {
    const ead_str text = ead_json_str(value);
    return ead_json_is_text(value) && strlen(text.data) == text.size ? text.data : NULL;
}

bool ead_json_whole(const json_t *value, int64_t min, int64_t max, int64_t *out) {
    int64_t whole = json_integer_value(value);
    if (!json_is_integer(value)) {
        double real = json_real_value(value);
        if (!json_is_real(value) || real < -0x1p53 || real > 0x1p53 || real != (double)(int64_t)real)
            return false;
        whole = (int64_t)real;
    }
    if (whole < min || whole > max)
        return false;
    *out = whole;
    return true;
}

json_t *ead_json_take_text(ead_buffer *text) {
    const ead_str view = ead_buffer_view(text);
    json_t *value = text->failed ? NULL : json_stringn_nocheck(view.data, view.size);
    ead_buffer_free(text);
    return value;
}

void ead_json_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void ead_json_append(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

json_t *ead_json_with(const json_t *object, const char *key, json_t *value) {
    json_t *copy = json_object();
    if (json_object_update(copy, (json_t *)object) != 0) {
        json_decref(copy);
        copy = NULL;
    }
    ead_json_put(&copy, key, value);
    return copy;
}

/* ---- Writing ---- */

typedef struct {
    ead_buffer *out;
    const char *comma, *colon;
} writer;

static void write_value(const writer *w, const json_t *value);

static void write_object(const writer *w, json_t *object) {
    const char *key, *separator = "";
    size_t size;
    json_t *value;
    ead_buffer_add_byte(w->out, '{');
    json_object_keylen_foreach (object, key, size, value) {
        ead_buffer_add_text(w->out, separator);
        ead_json_write_string(w->out, (ead_str){key, size}, false);
        ead_buffer_add_text(w->out, w->colon);
        write_value(w, value);
        separator = w->comma;
    }
    ead_buffer_add_byte(w->out, '}');
}

static void write_array(const writer *w, const json_t *array) {
    ead_buffer_add_byte(w->out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        ead_buffer_add_text(w->out, i ? w->comma : "");
        write_value(w, json_array_get(array, i));
    }
    ead_buffer_add_byte(w->out, ']');
}

static void write_value(const writer *w, const json_t *value) {
    ead_buffer *out = w->out;
    const ead_str digits = ead_json_long_number(value);
    if (!value)
        out->failed = true;
    else if (json_is_object(value))
        write_object(w, (json_t *)value);
    else if (json_is_array(value))
        write_array(w, value);
    else if (digits.size)
        ead_buffer_add(out, digits.data, digits.size);
    else if (json_is_string(value))
        ead_json_write_string(out, bytes_of(value), false);
    else if (json_is_integer(value))
        ead_buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        ead_json_write_double(out, json_real_value(value));
    else
        ead_buffer_add_text(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
}

void ead_json_write(ead_buffer *out, const json_t *value) {
    write_value(&(writer){.out = out, .comma = ",", .colon = ":"}, value);
}

void ead_json_write_spaced(ead_buffer *out, const json_t *value) {
    write_value(&(writer){.out = out, .comma = ", ", .colon = ": "}, value);
}

char *ead_json_dump(const json_t *value) {
    ead_buffer text = {0};
    ead_json_write(&text, value);
    if (text.failed)
        ead_buffer_free(&text);
    return text.data;
}
