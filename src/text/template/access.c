/* Attributes, subscripts and slices. What is missing is undefined; only its use is an error. */
#include "text/template/builtins.h"

static tpl_value missing(tpl_value key) {
    return ead_tpl_undefined(key.kind == TPL_STRING ? ead_tpl_view(key) : ead_str_of(""));
}

static tpl_value find_key(tpl_run *run, tpl_value dict, tpl_value key) {
    const tpl_value *found = ead_tpl_hashable(run, key) ? ead_tpl_find(run, dict, key) : NULL;
    return found ? *found : TPL_EMPTY(TPL_ABSENT);
}

static tpl_value own_attribute(tpl_run *run, tpl_value value, tpl_value name) {
    if (value.kind == TPL_NAMESPACE)
        return find_key(run, value.object->content, name);
    if (value.kind == TPL_LOOP)
        return ead_tpl_loop_attribute(run, value, ead_tpl_view(name));
    return ead_tpl_method(run, value, ead_tpl_view(name));
}

tpl_value ead_tpl_attribute(tpl_run *run, tpl_value value, tpl_value name) {
    ead_tpl_need_defined(run, value);
    tpl_value found = own_attribute(run, value, name);
    if (found.kind == TPL_ABSENT && value.kind == TPL_DICT)
        found = find_key(run, value, name);
    return ead_tpl_or(found, missing(name));
}

static bool has_indices(tpl_value value) {
    return value.kind == TPL_STRING || value.kind == TPL_RANGE || ead_tpl_is_array(value);
}

static tpl_value find_index(tpl_run *run, tpl_value value, int64_t index) {
    if (value.kind != TPL_STRING) {
        index += index < 0 ? value.size : 0;
        return index >= 0 && index < value.size ? ead_tpl_at(value, (size_t)index) : TPL_EMPTY(TPL_ABSENT);
    }
    index += index < 0 ? (int64_t)ead_tpl_char_count(run, value) : 0;
    size_t begin = index < 0 ? value.size : ead_tpl_char_offset(run, value, (size_t)index), end = begin;
    if (begin == value.size)
        return TPL_EMPTY(TPL_ABSENT);
    ead_tpl_next_char(ead_tpl_view(value), &end);
    return ead_tpl_substring(value, begin, end);
}

tpl_value ead_tpl_item(tpl_run *run, tpl_value value, tpl_value key) {
    ead_tpl_need_defined(run, value);
    tpl_value found = TPL_EMPTY(TPL_ABSENT);
    if (value.kind == TPL_DICT)
        found = find_key(run, value, key);
    else if (has_indices(value) && ead_tpl_is_whole(key))
        found = find_index(run, value, key.integer);
    if (found.kind == TPL_ABSENT && key.kind == TPL_STRING)
        found = own_attribute(run, value, key);
    return ead_tpl_or(found, missing(key));
}

/* A slice's end, brought within [low, low + length]. */
static int64_t clamp_end(tpl_run *run, tpl_value end, int64_t length, int64_t low, int64_t fallback) {
    if (!ead_tpl_given(end))
        return fallback;
    int64_t index = ead_tpl_need_int(run, end);
    index += index < 0 ? length : 0;
    return index < low ? low : index > low + length ? low + length : index;
}

tpl_value ead_tpl_slice(tpl_run *run, tpl_value value, tpl_value start, tpl_value stop, tpl_value step) {
    if (!has_indices(value))
        ead_tpl_mismatch(run, "a string or a list to slice", value);
    bool string = value.kind == TPL_STRING;
    int64_t length = string ? (int64_t)ead_tpl_char_count(run, value) : value.size;
    int64_t stride = ead_tpl_given(step) ? ead_tpl_need_int(run, step) : 1;
    if (stride == 0)
        ead_tpl_raise(run, "a slice's step cannot be zero");
    bool back = stride < 0;
    int64_t first = clamp_end(run, start, length, -back, back ? length - 1 : 0);
    int64_t last = clamp_end(run, stop, length, -back, back ? -1 : length);
    int64_t count = (back ? first > last : first < last) ? (last - first + (back ? 1 : -1)) / stride + 1 : 0;

    if (value.kind == TPL_RANGE) {
        if (count)
            value.integer = ead_tpl_at(value, (size_t)first).integer;
        if (count > 1)
            value.step =
                ead_tpl_operate(run, TPL_MULTIPLY, ead_tpl_int(value.step), ead_tpl_int(stride)).integer;
        value.size = (uint32_t)count;
        return value;
    }
    if (stride == 1 && string)
        return ead_tpl_substring(value, ead_tpl_char_offset(run, value, (size_t)first),
                                 ead_tpl_char_offset(run, value, (size_t)(first + count)));
    if (stride == 1 && count) {
        value.items += first;
        value.size = (uint32_t)count;
        return value;
    }
    size_t begin = run->text.size;
    tpl_value items = ead_tpl_iterate(run, value), result = {.kind = value.kind, .mark = value.mark};
    for (int64_t i = 0; i < count; i++) {
        tpl_value item = ead_tpl_at(items, (size_t)(first + i * stride));
        if (string)
            ead_tpl_write_string(run, item);
        else
            ead_tpl_push(run, &result, item);
    }
    if (string)
        result = ead_tpl_take(run, begin);
    result.safe = value.safe;
    return result;
}
