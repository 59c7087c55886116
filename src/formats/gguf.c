/* The layout, little-endian and unaligned:
 *
 *     "GGUF"  u32 version  u64 n_tensors  u64 n_keys
 *     n_keys    x { string key, u32 kind, value }
 *     n_tensors x { string name, u32 n_dims, u64 shape[n_dims], u32 type, u64 offset }
 *     padding to general.alignment, then the tensors' data
 *
 * A string is a u64 length and its bytes. An array is a u32 kind, a u64 count and its items. */
#include "formats/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, N_KINDS };
enum { MAX_NESTING = 8 };

static const uint8_t kind_size[N_KINDS] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

#define INTEGERS (1u << U8 | 1u << I8 | 1u << U16 | 1u << I16 | 1u << U32 | 1u << I32 | 1u << U64 | 1u << I64)
#define NUMBERS (INTEGERS | 1u << F32 | 1u << F64)

/* A read past the end yields zeros and sets `overrun`, which stays set. */
typedef struct {
    const uint8_t *at, *end;
    bool overrun;
} cursor;

typedef struct {
    ead_str key;
    uint64_t kind; /* of the items, for an array */
    bool is_array;
    size_t count;
    cursor items; /* checked at parsing, so reading them cannot fail */
} entry;

struct ead_gguf {
    entry *entries;
    size_t count;
};

static size_t remaining(const cursor *c) {
    return (size_t)(c->end - c->at);
}

static ead_str take(cursor *c, uint64_t size) {
    if (size > remaining(c)) {
        c->overrun = true;
        c->at = c->end;
        return (ead_str){"", 0};
    }
    c->at += size;
    return (ead_str){(const char *)c->at - size, size};
}

static uint64_t take_uint(cursor *c, size_t size) {
    uint64_t value = 0;
    ead_str bytes = take(c, size);
    memcpy(&value, bytes.data, bytes.size);
    return value;
}

static ead_str take_string(cursor *c) {
    return take(c, take_uint(c, 8));
}

static int64_t take_integer(cursor *c, uint64_t kind) {
    uint64_t bits = take_uint(c, kind_size[kind]);
    switch (kind) {
    case I8:
        return (int8_t)bits;
    case I16:
        return (int16_t)bits;
    case I32:
        return (int32_t)bits;
    case U64:
        return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    default:
        return (int64_t)bits;
    }
}

static double take_number(cursor *c, uint64_t kind) {
    if (kind == F32)
        return ead_bits_float((uint32_t)take_uint(c, 4));
    if (kind != F64)
        return (double)take_integer(c, kind);
    uint64_t bits = take_uint(c, 8);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Returns false for an unknown kind or too much nesting. */
static bool skip_items(cursor *c, uint64_t kind, uint64_t count, int depth) {
    if (kind >= N_KINDS || depth > MAX_NESTING)
        return false;
    if (kind_size[kind]) {
        take(c, count > remaining(c) ? UINT64_MAX : count * kind_size[kind]);
        return true;
    }
    for (uint64_t i = 0; i < count && !c->overrun; i++) {
        if (kind == STRING) {
            take_string(c);
            continue;
        }
        uint64_t inner = take_uint(c, 4);
        if (!skip_items(c, inner, take_uint(c, 8), depth + 1))
            return false;
    }
    return true;
}

static ead_status fail_truncated(ead_error *err) {
    return ead_fail(err, EAD_ERR_FORMAT, "the file ends inside its GGUF header; download it again");
}

static int compare_entries(const void *a, const void *b) {
    return ead_str_compare(((const entry *)a)->key, ((const entry *)b)->key);
}

static ead_status parse_entries(ead_gguf *gguf, cursor *c, uint64_t count, ead_error *err) {
    enum { SMALLEST_ENTRY = 13, MOST_ENTRIES = 1 << 20 };
    if (count > remaining(c) / SMALLEST_ENTRY) {
        c->overrun = true;
        return fail_truncated(err);
    }
    if (count > MOST_ENTRIES)
        return ead_fail(err, EAD_ERR_FORMAT, "the header claims %" PRIu64 " keys; the file is damaged",
                        count);
    if (!(gguf->entries = calloc(count + 1, sizeof *gguf->entries)))
        return ead_fail_nomem(err);
    for (; gguf->count < count; gguf->count++) {
        entry *e = &gguf->entries[gguf->count];
        e->key = take_string(c);
        e->kind = take_uint(c, 4);
        e->count = 1;
        if (e->kind == ARRAY) {
            e->is_array = true;
            e->kind = take_uint(c, 4);
            e->count = take_uint(c, 8);
        }
        e->items = *c;
        if (!skip_items(c, e->kind, e->count, 0))
            return ead_fail(err, EAD_ERR_FORMAT,
                            "key '%.*s' has a value of no known kind; the file is damaged",
                            EAD_STR_ARG(e->key));
        if (c->overrun)
            return fail_truncated(err);
    }
    qsort(gguf->entries, gguf->count, sizeof *gguf->entries, compare_entries);
    for (size_t i = 1; i < gguf->count; i++)
        if (ead_str_equal(gguf->entries[i - 1].key, gguf->entries[i].key))
            return ead_fail(err, EAD_ERR_FORMAT, "key '%.*s' occurs twice",
                            EAD_STR_ARG(gguf->entries[i].key));
    return EAD_OK;
}

static void set_type(ead_tensor *tensor, uint32_t type) {
    static const char *const foreign[] = {
        [9] = "Q8_1", [15] = "Q8_K",  [24] = "I8",    [25] = "I16",   [26] = "I32",  [27] = "I64",
        [28] = "F64", [34] = "TQ1_0", [35] = "TQ2_0", [40] = "NVFP4", [41] = "Q1_0", [42] = "Q2_0",
    };
    if (ead_type_lookup(type))
        tensor->type = (ead_type)type;
    else if (type < EAD_COUNT(foreign) && foreign[type])
        snprintf(tensor->foreign_type, sizeof tensor->foreign_type, "%s", foreign[type]);
    else
        snprintf(tensor->foreign_type, sizeof tensor->foreign_type, "#%u", type);
    if (strcmp(tensor->foreign_type, "I32") == 0)
        tensor->element = EAD_INT32;
}

static ead_status parse_tensor(cursor *c, ead_tensor_list *tensors, ead_error *err) {
    ead_tensor *tensor;
    EAD_TRY(ead_tensor_add(tensors, take_string(c), &tensor, err));
    tensor->n_dims = take_uint(c, 4);
    if (tensor->n_dims > EAD_MAX_DIMS)
        return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' claims %zu dimensions; the file is damaged",
                        tensor->name, tensor->n_dims);
    for (size_t i = 0; i < tensor->n_dims; i++)
        tensor->shape[i] = take_uint(c, 8);
    set_type(tensor, (uint32_t)take_uint(c, 4));
    tensor->offset = take_uint(c, 8);
    return c->overrun ? fail_truncated(err) : EAD_OK;
}

/* Makes the offset absolute. */
static ead_status place_tensor(ead_tensor *tensor, size_t data_start, size_t alignment, size_t file_size,
                               ead_error *err) {
    uint64_t size = 0;
    if (ead_tensor_has_size(tensor))
        EAD_TRY(ead_tensor_bytes(tensor, &size, err));
    if (tensor->offset % alignment)
        return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' is not aligned; the file is damaged", tensor->name);
    if (data_start > file_size || size > file_size - data_start ||
        tensor->offset > file_size - data_start - size)
        return ead_fail(err, EAD_ERR_FORMAT, "tensor '%s' ends past the end of the file; download it again",
                        tensor->name);
    tensor->offset += data_start;
    return EAD_OK;
}

static ead_status parse(ead_gguf *gguf, cursor *c, size_t size, ead_tensor_list *tensors, ead_error *err) {
    const uint8_t *bytes = c->at;
    if (!ead_str_is(take(c, 4), "GGUF"))
        return ead_fail(err, EAD_ERR_FORMAT, "is not a GGUF file");
    uint32_t version = (uint32_t)take_uint(c, 4);
    uint64_t n_tensors = take_uint(c, 8), n_keys = take_uint(c, 8);
    if (c->overrun)
        return fail_truncated(err);
    if (version && version % 0x10000 == 0)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "is a big-endian GGUF file; get the little-endian one");
    if (version != 2 && version != 3)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "is GGUF version %u; versions 2 and 3 are supported",
                        version);
    EAD_TRY(parse_entries(gguf, c, n_keys, err));

    int64_t alignment = 32;
    EAD_TRY(ead_gguf_get_int(gguf, "general.alignment", &alignment, err));
    if (alignment <= 0 || alignment > UINT32_MAX || (alignment & (alignment - 1)))
        return ead_fail(err, EAD_ERR_FORMAT, "general.alignment is %" PRId64 ", not a power of two",
                        alignment);

    enum { MOST_TENSORS = 1 << 18 };
    if (n_tensors > MOST_TENSORS)
        return ead_fail(err, EAD_ERR_FORMAT, "the header claims %" PRIu64 " tensors; the file is damaged",
                        n_tensors);
    size_t first = tensors->count;
    for (uint64_t i = 0; i < n_tensors; i++)
        EAD_TRY(parse_tensor(c, tensors, err));
    size_t data_start = ead_round_up((size_t)(c->at - bytes), (size_t)alignment);
    for (size_t i = first; i < tensors->count; i++)
        EAD_TRY(place_tensor(&tensors->items[i], data_start, (size_t)alignment, size, err));
    return EAD_OK;
}

ead_status ead_gguf_parse_start(ead_str start, size_t size, ead_tensor_list *tensors, ead_gguf **out,
                                ead_error *err) {
    if (!(*out = calloc(1, sizeof **out)))
        return ead_fail_nomem(err);
    const uint8_t *bytes = (const uint8_t *)start.data;
    cursor c = {.at = bytes, .end = bytes + start.size};
    const size_t n_tensors = tensors->count;
    const ead_status status = parse(*out, &c, size, tensors, err);
    if (status == EAD_OK)
        return EAD_OK;
    ead_gguf_free(*out);
    *out = NULL;
    tensors->count = n_tensors;
    return status == EAD_ERR_FORMAT && c.overrun && start.size < size ? EAD_OK : status;
}

ead_status ead_gguf_parse(const void *bytes, size_t size, ead_tensor_list *tensors, ead_gguf **out,
                          ead_error *err) {
    return ead_gguf_parse_start((ead_str){bytes, size}, size, tensors, out, err);
}

void ead_gguf_free(ead_gguf *gguf) {
    if (gguf)
        free(gguf->entries);
    free(gguf);
}

static const entry *find(const ead_gguf *gguf, const char *key) {
    entry wanted = {.key = ead_str_of(key)};
    return bsearch(&wanted, gguf->entries, gguf->count, sizeof wanted, compare_entries);
}

bool ead_gguf_has(const ead_gguf *gguf, const char *key) {
    return find(gguf, key) != NULL;
}

size_t ead_gguf_key_count(const ead_gguf *gguf) {
    return gguf->count;
}

ead_str ead_gguf_key(const ead_gguf *gguf, size_t index) {
    return gguf->entries[index].key;
}

/* Copies the key's entry, if its kind is in the set `kinds`. An absent key has a count of 0. */
static ead_status lookup(const ead_gguf *gguf, const char *key, bool is_array, unsigned kinds,
                         const char *expected, entry *out, ead_error *err) {
    const entry *found = find(gguf, key);
    *out = found ? *found : (entry){0};
    if (found && (found->is_array != is_array || !(kinds >> found->kind & 1)))
        return ead_fail(err, EAD_ERR_FORMAT, "key '%s' should hold %s", key, expected);
    return EAD_OK;
}

ead_status ead_gguf_get_int(const ead_gguf *gguf, const char *key, int64_t *value, ead_error *err) {
    entry e;
    EAD_TRY(lookup(gguf, key, false, INTEGERS, "one integer", &e, err));
    if (e.count)
        *value = take_integer(&e.items, e.kind);
    return EAD_OK;
}

ead_status ead_gguf_get_float(const ead_gguf *gguf, const char *key, double *value, ead_error *err) {
    entry e;
    EAD_TRY(lookup(gguf, key, false, NUMBERS, "one number", &e, err));
    if (e.count)
        *value = take_number(&e.items, e.kind);
    return EAD_OK;
}

ead_status ead_gguf_get_bool(const ead_gguf *gguf, const char *key, bool *value, ead_error *err) {
    entry e;
    EAD_TRY(lookup(gguf, key, false, 1u << BOOL, "one boolean", &e, err));
    if (e.count)
        *value = take_integer(&e.items, e.kind) != 0;
    return EAD_OK;
}

ead_status ead_gguf_get_string(const ead_gguf *gguf, const char *key, ead_str *value, ead_error *err) {
    entry e;
    EAD_TRY(lookup(gguf, key, false, 1u << STRING, "one string", &e, err));
    if (e.count)
        *value = take_string(&e.items);
    return EAD_OK;
}

ead_status ead_gguf_get_ints(const ead_gguf *gguf, const char *key, int64_t **items, size_t *count,
                             ead_error *err) {
    entry e;
    *items = NULL;
    *count = 0;
    EAD_TRY(lookup(gguf, key, true, INTEGERS | 1u << BOOL, "an array of integers", &e, err));
    if (e.count == 0)
        return EAD_OK;
    if (!(*items = calloc(e.count, sizeof **items)))
        return ead_fail_nomem(err);
    for (size_t i = 0; i < e.count; i++)
        (*items)[i] = take_integer(&e.items, e.kind);
    *count = e.count;
    return EAD_OK;
}

ead_status ead_gguf_get_floats(const ead_gguf *gguf, const char *key, double **items, size_t *count,
                               ead_error *err) {
    entry e;
    *items = NULL;
    *count = 0;
    EAD_TRY(lookup(gguf, key, true, NUMBERS | 1u << BOOL, "an array of numbers", &e, err));
    if (e.count == 0)
        return EAD_OK;
    if (!(*items = calloc(e.count, sizeof **items)))
        return ead_fail_nomem(err);
    for (size_t i = 0; i < e.count; i++)
        (*items)[i] = take_number(&e.items, e.kind);
    *count = e.count;
    return EAD_OK;
}

ead_status ead_gguf_get_strings(const ead_gguf *gguf, const char *key, ead_str **items, size_t *count,
                                ead_error *err) {
    entry e;
    *items = NULL;
    *count = 0;
    EAD_TRY(lookup(gguf, key, true, 1u << STRING, "an array of strings", &e, err));
    if (e.count == 0)
        return EAD_OK;
    if (!(*items = calloc(e.count, sizeof **items)))
        return ead_fail_nomem(err);
    for (size_t i = 0; i < e.count; i++)
        (*items)[i] = take_string(&e.items);
    *count = e.count;
    return EAD_OK;
}
