/* Making, comparing and walking values. */
#include "text/template/value.h"

#include <float.h>
#include <math.h>

#include "base/json.h"
#include "base/utf8.h"
#include "text/template/text.h"

tpl_value ead_tpl_float(tpl_run *run, double real) {
    if (!isfinite(real))
        ead_tpl_lack(run, "a number that is not finite");
    return (tpl_value){.kind = TPL_FLOAT, .real = real};
}

tpl_value ead_tpl_object(tpl_run *run, tpl_kind kind, tpl_value content) {
    size_t position = ead_tpl_position(run);
    tpl_object *object = ead_tpl_alloc(run, 1, sizeof *object);
    *object = (tpl_object){.content = content, .position = position};
    return (tpl_value){.kind = kind, .object = object};
}

tpl_store *ead_tpl_store(tpl_run *run, size_t capacity, bool with_marks) {
    capacity = ead_round_up(capacity, sizeof(ead_mark));
    const size_t marks_size = with_marks ? capacity * sizeof(ead_mark) : 0;
    tpl_store *store = ead_tpl_alloc(run, sizeof *store + capacity + marks_size, 1);
    *store = (tpl_store){.capacity = capacity};
    return store;
}

/* Returns room for `more` values after the `count` that a list, tuple or dict holds. */
static tpl_value *grow(tpl_run *run, tpl_value *holder, size_t count, size_t more) {
    size_t unit = sizeof(tpl_value);
    if (more > INT32_MAX - count)
        ead_tpl_lack(run, "a list of more than %d items", INT32_MAX);
    ead_tpl_charge(run, more);
    tpl_store *store = holder->store;
    if (!store || (char *)(holder->items + count) != store->bytes + store->used ||
        more * unit > store->capacity - store->used) {
        ead_tpl_charge(run, count);
        store = ead_tpl_store(run, ead_max(count + ead_max(more, count), 2) * unit, false);
        store->used = count * unit;
        if (count)
            memcpy(store->bytes, holder->items, store->used);
        holder->items = (tpl_value *)store->bytes;
        holder->store = store;
    }
    store->used += more * unit;
    return holder->items + count;
}

void ead_tpl_push(tpl_run *run, tpl_value *list, tpl_value item) {
    *grow(run, list, list->size, 1) = item;
    list->size++;
}

void ead_tpl_push_all(tpl_run *run, tpl_value *list, tpl_value collection) {
    tpl_value *room = grow(run, list, list->size, collection.size);
    for (size_t i = 0; i < collection.size; i++)
        room[i] = ead_tpl_at(collection, i);
    list->size += collection.size;
}

static tpl_value import_string(tpl_run *run, ead_str text, ead_mark mark) {
    ead_tpl_check_size(run, text.size);
    ead_tpl_charge_bytes(run, text.size);
    size_t valid = ead_utf8_valid_prefix(text.data, text.size);
    if (valid < text.size)
        ead_tpl_raise(run, "a text in the input is not UTF-8 at byte %zu", valid);
    tpl_value string = ead_tpl_string(text);
    string.mark = mark;
    return string;
}

static int compare_labels(const void *a, const void *b) {
    const uintptr_t first = (uintptr_t)((const ead_label *)a)->node;
    const uintptr_t second = (uintptr_t)((const ead_label *)b)->node;
    return (first > second) - (first < second);
}

void ead_labels_sort(ead_label *labels, size_t count) {
    qsort(labels, count, sizeof *labels, compare_labels);
}

static ead_mark mark_of(const json_t *json, ead_mark inherited, const ead_template_input *input) {
    const ead_label wanted = {.node = json};
    const ead_label *found =
        input->n_labels ? bsearch(&wanted, input->labels, input->n_labels, sizeof wanted, compare_labels)
                        : NULL;
    return found ? found->mark : inherited;
}

static tpl_value import_long_number(const char *digits) {
    const double rounded = fmin(fmax(strtod(digits, NULL), -DBL_MAX), DBL_MAX);
    return (tpl_value){.kind = TPL_FLOAT, .real = rounded, .digits = digits};
}

tpl_value ead_tpl_from_json(tpl_run *run, const json_t *json, ead_mark mark,
                            const ead_template_input *input) {
    ead_tpl_enter(run);
    mark = mark_of(json, mark, input);
    tpl_value value = TPL_EMPTY(TPL_NONE);
    if (ead_json_long_number(json).size) {
        value = import_long_number(ead_json_long_number(json).data);
    } else if (json_is_string(json)) {
        value = import_string(run, (ead_str){json_string_value(json), json_string_length(json)}, mark);
    } else if (json_is_array(json)) {
        value.kind = TPL_LIST;
        tpl_value *items = grow(run, &value, 0, json_array_size(json));
        for (; value.size < json_array_size(json); value.size++)
            items[value.size] = ead_tpl_from_json(run, json_array_get(json, value.size), mark, input);
    } else if (json_is_object(json)) {
        value.kind = TPL_DICT;
        tpl_value *items = grow(run, &value, 0, 2 * json_object_size(json));
        const char *key;
        size_t key_size;
        json_t *member;
        json_object_keylen_foreach ((json_t *)json, key, key_size, member) {
            *items++ = import_string(run, (ead_str){key, key_size}, mark);
            *items++ = ead_tpl_from_json(run, member, mark, input);
            value.size++;
        }
    } else if (json_is_integer(json)) {
        value = ead_tpl_int(json_integer_value(json));
    } else if (json_is_real(json)) {
        value = ead_tpl_float(run, json_real_value(json));
    } else if (json_is_boolean(json)) {
        value = ead_tpl_bool(json_is_true(json));
    }
    value.mark = mark;
    ead_tpl_leave(run);
    return value;
}

const char *ead_tpl_kind_name(tpl_value value) {
    static const char *const names[] = {
        [TPL_ABSENT] = "nothing",
        [TPL_NONE] = "none",
        [TPL_BOOL] = "a boolean",
        [TPL_INT] = "an integer",
        [TPL_FLOAT] = "a float",
        [TPL_UNDEFINED] = "an undefined value",
        [TPL_STRING] = "a string",
        [TPL_LIST] = "a list",
        [TPL_TUPLE] = "a tuple",
        [TPL_RANGE] = "a range",
        [TPL_DICT] = "a mapping",
        [TPL_KEYS] = "a view of keys",
        [TPL_VALUES] = "a view of values",
        [TPL_ITEMS] = "a view of items",
        [TPL_GENERATOR] = "a generator",
        [TPL_NAMESPACE] = "a namespace",
        [TPL_LOOP] = "a loop",
        [TPL_MACRO] = "a macro",
        [TPL_FUNCTION] = "a function",
    };
    return names[value.kind];
}

void ead_tpl_need_defined(tpl_run *run, tpl_value value) {
    if (value.kind == TPL_UNDEFINED && value.size)
        ead_tpl_raise(run, "'%.*s' is undefined", EAD_STR_ARG(ead_tpl_view(value)));
    if (value.kind == TPL_UNDEFINED)
        ead_tpl_raise(run, "uses an item or value that does not exist");
}

void ead_tpl_mismatch(tpl_run *run, const char *wanted, tpl_value value) {
    ead_tpl_need_defined(run, value);
    ead_tpl_raise(run, "expected %s, not %s", wanted, ead_tpl_kind_name(value));
}

tpl_value ead_tpl_need(tpl_run *run, tpl_value value, tpl_kind kind) {
    if (value.kind != kind)
        ead_tpl_mismatch(run, ead_tpl_kind_name(TPL_EMPTY(kind)), value);
    return value;
}

int64_t ead_tpl_need_int(tpl_run *run, tpl_value value) {
    if (!ead_tpl_is_whole(value))
        ead_tpl_mismatch(run, "an integer", value);
    return value.integer;
}

double ead_tpl_need_real(tpl_run *run, tpl_value value) {
    if (!ead_tpl_is_number(value))
        ead_tpl_mismatch(run, "a number", value);
    if (value.kind == TPL_FLOAT && value.digits)
        ead_tpl_lack(run, "computing with the long number %.32s", value.digits);
    return value.kind == TPL_FLOAT ? value.real : (double)value.integer;
}

bool ead_tpl_truth(tpl_value value) {
    if (ead_tpl_is_number(value))
        return value.kind == TPL_FLOAT ? value.real != 0 : value.integer != 0;
    if (value.kind == TPL_STRING || ead_tpl_is_collection(value))
        return value.size != 0;
    return value.kind >= TPL_GENERATOR;
}

/* Exact, as in Python, also for an integer that no double holds. */
static int compare_numbers(tpl_value a, tpl_value b) {
    if (a.kind != TPL_FLOAT && b.kind != TPL_FLOAT)
        return (a.integer > b.integer) - (a.integer < b.integer);
    if (a.kind != TPL_FLOAT)
        return -compare_numbers(b, a);
    double other = b.kind == TPL_FLOAT ? b.real : (double)b.integer;
    if (a.real != other || b.kind == TPL_FLOAT)
        return (a.real > other) - (a.real < other);
    return a.real >= 0x1p63 ? 1 : compare_numbers(ead_tpl_int((int64_t)a.real), b);
}

/* The length of the longest equal start of two collections. */
static size_t common_prefix(tpl_run *run, tpl_value a, tpl_value b) {
    size_t count = 0;
    while (count < a.size && count < b.size && ead_tpl_equal(run, ead_tpl_at(a, count), ead_tpl_at(b, count)))
        count++;
    return count;
}

static bool dicts_equal(tpl_run *run, tpl_value a, tpl_value b) {
    for (size_t i = 0; i < a.size; i++) {
        const tpl_value *other = ead_tpl_find(run, b, a.items[2 * i]);
        if (!other || !ead_tpl_equal(run, a.items[2 * i + 1], *other))
            return false;
    }
    return true;
}

bool ead_tpl_equal(tpl_run *run, tpl_value a, tpl_value b) {
    ead_tpl_charge(run, 1);
    if (ead_tpl_is_number(a) && ead_tpl_is_number(b))
        return compare_numbers(a, b) == 0;
    if (a.kind >= TPL_KEYS && b.kind >= TPL_KEYS)
        ead_tpl_lack(run, "comparing %s with %s", ead_tpl_kind_name(a), ead_tpl_kind_name(b));
    if (a.kind != b.kind || a.kind == TPL_NONE || a.kind == TPL_UNDEFINED)
        return a.kind == b.kind;
    if (a.size != b.size)
        return false;
    if (a.kind == TPL_STRING) {
        ead_tpl_charge(run, a.size / 8);
        return ead_str_equal(ead_tpl_view(a), ead_tpl_view(b));
    }
    ead_tpl_enter(run);
    bool equal = a.kind == TPL_DICT ? dicts_equal(run, a, b) : common_prefix(run, a, b) == a.size;
    ead_tpl_leave(run);
    return equal;
}

int ead_tpl_compare(tpl_run *run, tpl_value a, tpl_value b) {
    ead_tpl_charge(run, 1);
    if (ead_tpl_is_number(a) && ead_tpl_is_number(b))
        return compare_numbers(a, b);
    if (a.kind == TPL_STRING && b.kind == TPL_STRING) {
        ead_tpl_charge_bytes(run, ead_min(a.size, b.size));
        return ead_str_compare(ead_tpl_view(a), ead_tpl_view(b)); /* UTF-8 sorts by code point */
    }
    if (a.kind != b.kind || !ead_tpl_is_array(a)) {
        ead_tpl_need_defined(run, a);
        ead_tpl_need_defined(run, b);
        ead_tpl_raise(run, "cannot order %s and %s", ead_tpl_kind_name(a), ead_tpl_kind_name(b));
    }
    ead_tpl_enter(run);
    size_t same = common_prefix(run, a, b);
    int order = same < a.size && same < b.size ? ead_tpl_compare(run, a.items[same], b.items[same])
                                               : (a.size > b.size) - (a.size < b.size);
    ead_tpl_leave(run);
    return order;
}

tpl_value ead_tpl_iterate(tpl_run *run, tpl_value value) {
    tpl_value list = TPL_EMPTY(TPL_LIST);
    if (ead_tpl_is_collection(value))
        return value;
    if (value.kind == TPL_GENERATOR) {
        if (value.object->interrupted)
            ead_tpl_lack(run, "resuming a generator; pass it through 'list' first");
        list = value.object->content;
        value.object->content.size = 0;
    } else if (value.kind == TPL_STRING) {
        tpl_value *items = grow(run, &list, 0, ead_tpl_char_count(run, value));
        for (size_t at = 0; at < value.size;) {
            size_t begin = at;
            ead_tpl_next_char(ead_tpl_view(value), &at);
            items[list.size] = ead_tpl_substring(value, begin, at);
            items[list.size++].safe = false;
        }
    } else if (value.kind == TPL_LOOP) {
        ead_tpl_lack(run, "iterating over 'loop'");
    } else if (value.kind != TPL_UNDEFINED) {
        ead_tpl_mismatch(run, "something to iterate over", value);
    }
    return list;
}

tpl_value ead_tpl_at(tpl_value collection, size_t index) {
    assert(ead_tpl_is_collection(collection) && index < collection.size);
    switch (collection.kind) {
    case TPL_RANGE: /* the product may wrap where the sum does not */
        return ead_tpl_int((int64_t)((uint64_t)collection.integer + (uint64_t)collection.step * index));
    case TPL_DICT:
    case TPL_KEYS:
        return collection.items[2 * index];
    case TPL_VALUES:
        return collection.items[2 * index + 1];
    case TPL_ITEMS:
        return (tpl_value){
            .kind = TPL_TUPLE, .mark = collection.mark, .size = 2, .items = collection.items + 2 * index};
    default:
        return collection.items[index];
    }
}

bool ead_tpl_hashable(tpl_run *run, tpl_value value) {
    if (value.kind != TPL_TUPLE)
        return !ead_tpl_is_collection(value) || value.kind == TPL_RANGE || value.kind == TPL_VALUES;
    ead_tpl_enter(run);
    size_t count = 0;
    while (count < value.size && ead_tpl_hashable(run, value.items[count]))
        count++;
    ead_tpl_charge(run, count);
    ead_tpl_leave(run);
    return count == value.size;
}

tpl_value *ead_tpl_find(tpl_run *run, tpl_value dict, tpl_value key) {
    if (!ead_tpl_hashable(run, key))
        ead_tpl_raise(run, "%s cannot be a key", ead_tpl_kind_name(key));
    for (size_t i = 0; i < dict.size; i++)
        if (ead_tpl_equal(run, dict.items[2 * i], key))
            return &dict.items[2 * i + 1];
    return NULL;
}

void ead_tpl_put(tpl_run *run, tpl_value *dict, tpl_value key, tpl_value value) {
    tpl_value *place = ead_tpl_find(run, *dict, key);
    if (!place) {
        place = grow(run, dict, 2 * (size_t)dict->size, 2);
        *place++ = key;
        dict->size++;
    }
    *place = value;
}

tpl_value ead_tpl_sorted(tpl_run *run, tpl_value collection, tpl_value keys, bool reverse) {
    size_t count = collection.size;
    uint32_t *order = ead_tpl_alloc(run, count, sizeof *order);
    uint32_t *merged = ead_tpl_alloc(run, count, sizeof *merged);
    for (size_t i = 0; i < count; i++)
        order[i] = (uint32_t)i;
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t begin = 0; begin < count; begin += 2 * width) {
            size_t middle = ead_min(begin + width, count), end = ead_min(middle + width, count);
            for (size_t left = begin, right = middle, at = begin; at < end; at++) {
                bool take_right = left == middle;
                if (left < middle && right < end) {
                    int sign =
                        ead_tpl_compare(run, ead_tpl_at(keys, order[left]), ead_tpl_at(keys, order[right]));
                    take_right = reverse ? sign < 0 : sign > 0;
                }
                merged[at] = order[take_right ? right++ : left++];
            }
        }
        memcpy(order, merged, count * sizeof *order);
    }
    tpl_value list = TPL_EMPTY(TPL_LIST);
    for (size_t i = 0; i < count; i++)
        ead_tpl_push(run, &list, ead_tpl_at(collection, order[i]));
    return list;
}
