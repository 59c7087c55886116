/* The filters that walk a sequence or a mapping.
 *
 * Those that give a generator in Jinja2 do their work at once here, but the result still behaves like one:
 * it is true when empty, has no length, and can be read only once. */
#include "text/template/builtins.h"

enum { REJECT = 1, BY_ATTRIBUTE = 2 };

static tpl_value generator(tpl_run *run, tpl_value collection) {
    return ead_tpl_object(run, TPL_GENERATOR, collection);
}

/* Follows a path such as 'function.arguments.0'. `fallback`, if given, stands in for what is undefined. */
static tpl_value follow(tpl_run *run, tpl_value item, tpl_value path, tpl_value fallback) {
    for (bool more = ead_tpl_given(path); more;) {
        tpl_value key = path;
        more = false;
        if (path.kind == TPL_STRING) {
            size_t dot = ead_tpl_search(run, path, ead_tpl_literal("."), 0);
            if ((more = dot != SIZE_MAX)) {
                key = ead_tpl_substring(path, 0, dot);
                path = ead_tpl_substring(path, dot + 1, path.size);
            }
            if (ead_tpl_is_of_class(run, key, TPL_IS_DIGIT))
                key = ead_tpl_need(run, ead_tpl_parse_int(run, ead_tpl_view(key), 10), TPL_INT);
        }
        item = ead_tpl_item(run, item, key);
        if (item.kind == TPL_UNDEFINED && ead_tpl_given(fallback))
            item = fallback;
    }
    return item;
}

static tpl_value pluck(tpl_run *run, tpl_value collection, size_t index, tpl_value path) {
    ead_tpl_charge(run, 1);
    return follow(run, ead_tpl_at(collection, index), path, TPL_EMPTY(TPL_ABSENT));
}

/* What an item is ordered by. */
static tpl_value key_of(tpl_run *run, tpl_value collection, size_t index, tpl_value path,
                        tpl_value case_sensitive) {
    tpl_value key = pluck(run, collection, index, path);
    return key.kind == TPL_STRING && !ead_tpl_truth(case_sensitive) ? ead_tpl_change_case(run, key, TPL_LOWER)
                                                                    : key;
}

static tpl_value filter_length(tpl_run *run, const tpl_call *call) {
    tpl_value self = call->self;
    if (self.kind == TPL_STRING)
        return ead_tpl_int((int64_t)ead_tpl_char_count(run, self));
    if (self.kind == TPL_LOOP)
        return ead_tpl_loop_attribute(run, self, ead_str_of("length"));
    if (self.kind != TPL_UNDEFINED && !ead_tpl_is_collection(self))
        ead_tpl_mismatch(run, "something with a length", self);
    return ead_tpl_int(self.kind == TPL_UNDEFINED ? 0 : self.size);
}

static tpl_value filter_list(tpl_run *run, const tpl_call *call) {
    tpl_value items = ead_tpl_iterate(run, call->self), list = {.kind = TPL_LIST, .mark = items.mark};
    if (items.kind == TPL_LIST)
        return items;
    ead_tpl_push_all(run, &list, items);
    return list;
}

static tpl_value filter_items(tpl_run *run, const tpl_call *call) {
    tpl_value items =
        call->self.kind == TPL_UNDEFINED ? TPL_EMPTY(TPL_DICT) : ead_tpl_need(run, call->self, TPL_DICT);
    items.kind = TPL_ITEMS;
    return generator(run, items);
}

static tpl_value filter_first(tpl_run *run, const tpl_call *call) {
    tpl_value self = call->self;
    if (self.kind == TPL_STRING)
        self = ead_tpl_substring(self, 0, ead_tpl_char_offset(run, self, 1));
    tpl_value items = ead_tpl_iterate(run, self);
    if (self.kind == TPL_GENERATOR)
        self.object->interrupted = items.size > 1;
    return items.size ? ead_tpl_at(items, 0) : ead_tpl_undefined(ead_str_of(""));
}

static tpl_value filter_last(tpl_run *run, const tpl_call *call) {
    if (call->self.kind == TPL_STRING)
        return ead_tpl_item(run, call->self, ead_tpl_int(-1));
    if (call->self.kind == TPL_GENERATOR)
        ead_tpl_mismatch(run, "a sequence", call->self);
    tpl_value items = ead_tpl_iterate(run, call->self);
    return items.size ? ead_tpl_at(items, items.size - 1) : ead_tpl_undefined(ead_str_of(""));
}

static tpl_value filter_reverse(tpl_run *run, const tpl_call *call) {
    tpl_value self = call->self, absent = TPL_EMPTY(TPL_ABSENT);
    tpl_value reversed = ead_tpl_slice(run, self.kind == TPL_STRING ? self : filter_list(run, call), absent,
                                       absent, ead_tpl_int(-1));
    return self.kind == TPL_STRING || self.kind == TPL_GENERATOR ? reversed : generator(run, reversed);
}

static tpl_value filter_join(tpl_run *run, const tpl_call *call) {
    tpl_value separator = ead_tpl_to_string(run, ead_tpl_or(call->arg[0], ead_tpl_literal("")));
    tpl_value items = ead_tpl_iterate(run, call->self);
    size_t begin = run->text.size;
    for (size_t i = 0; i < items.size; i++) {
        if (i)
            ead_tpl_write_string(run, separator);
        ead_tpl_write_value(run, pluck(run, items, i, call->arg[1]));
    }
    return ead_tpl_take(run, begin);
}

static tpl_value filter_sum(tpl_run *run, const tpl_call *call) {
    tpl_value items = ead_tpl_iterate(run, call->self), sum = ead_tpl_or(call->arg[1], ead_tpl_int(0));
    if (sum.kind == TPL_STRING)
        ead_tpl_raise(run, "'sum' does not add strings");
    for (size_t i = 0; i < items.size; i++)
        sum = ead_tpl_operate(run, TPL_ADD, sum, pluck(run, items, i, call->arg[0]));
    if (sum.kind == TPL_FLOAT) /* its rounding changed in Python 3.12 */
        ead_tpl_lack(run, "'sum' of floats");
    return sum;
}

static tpl_value filter_extreme(tpl_run *run, const tpl_call *call) {
    tpl_value items = ead_tpl_iterate(run, call->self), best = ead_tpl_undefined(ead_str_of("")),
              best_key = best;
    for (size_t i = 0; i < items.size; i++) {
        tpl_value key = key_of(run, items, i, call->arg[1], call->arg[0]);
        if (i == 0 || ead_tpl_truth(ead_tpl_operate(run, (tpl_operator)call->variant, key, best_key))) {
            best = ead_tpl_at(items, i);
            best_key = key;
        }
    }
    return best;
}

static tpl_value filter_unique(tpl_run *run, const tpl_call *call) {
    tpl_value items = ead_tpl_iterate(run, call->self), seen = TPL_EMPTY(TPL_DICT);
    for (size_t i = 0; i < items.size; i++) {
        tpl_value key = key_of(run, items, i, call->arg[1], call->arg[0]);
        if (!ead_tpl_find(run, seen, key))
            ead_tpl_put(run, &seen, key, ead_tpl_at(items, i));
    }
    seen.kind = TPL_VALUES;
    return generator(run, seen);
}

static bool descending(tpl_run *run, tpl_value reverse) {
    return ead_tpl_need_int(run, ead_tpl_or(reverse, ead_tpl_bool(false))) != 0;
}

static tpl_value filter_sort(tpl_run *run, const tpl_call *call) {
    tpl_value items = ead_tpl_iterate(run, call->self), keys = TPL_EMPTY(TPL_LIST),
              paths = TPL_EMPTY(TPL_LIST);
    if (call->arg[2].kind == TPL_STRING)
        paths = ead_tpl_split(run, call->arg[2], ead_tpl_literal(","), -1, false);
    else
        ead_tpl_push(run, &paths, call->arg[2]);
    for (size_t i = 0; i < items.size; i++) {
        tpl_value key = TPL_EMPTY(TPL_LIST);
        for (size_t j = 0; j < paths.size; j++)
            ead_tpl_push(run, &key, key_of(run, items, i, paths.items[j], call->arg[1]));
        ead_tpl_push(run, &keys, key);
    }
    return ead_tpl_sorted(run, items, keys, descending(run, call->arg[0]));
}

static tpl_value filter_dictsort(tpl_run *run, const tpl_call *call) {
    tpl_value items = ead_tpl_need(run, call->self, TPL_DICT), keys = TPL_EMPTY(TPL_LIST);
    ead_str by =
        ead_tpl_view(ead_tpl_need(run, ead_tpl_or(call->arg[1], ead_tpl_literal("key")), TPL_STRING));
    if (!ead_str_is(by, "key") && !ead_str_is(by, "value"))
        ead_tpl_raise(run, "'dictsort' sorts by key or by value");
    items.kind = TPL_ITEMS;
    for (size_t i = 0; i < items.size; i++)
        ead_tpl_push(run, &keys, key_of(run, items, i, ead_tpl_int(ead_str_is(by, "value")), call->arg[0]));
    return ead_tpl_sorted(run, items, keys, descending(run, call->arg[2]));
}

/* Removes and returns the first positional argument, or an absent value. */
static tpl_value shift(tpl_arguments *arguments) {
    if (arguments->positional.size == 0)
        return TPL_EMPTY(TPL_ABSENT);
    arguments->positional.size--;
    return *arguments->positional.items++;
}

/* `map` and `select` take anything false, none included, for an empty sequence. */
static tpl_value iterate_if_true(tpl_run *run, tpl_value value) {
    return ead_tpl_truth(value) ? ead_tpl_iterate(run, value) : TPL_EMPTY(TPL_LIST);
}

static tpl_value filter_map(tpl_run *run, const tpl_call *call) {
    tpl_arguments rest = call->rest;
    tpl_value items = iterate_if_true(run, call->self), name = shift(&rest), mapped = TPL_EMPTY(TPL_LIST);
    const tpl_value *path = ead_tpl_find(run, rest.named, ead_tpl_literal("attribute"));
    const tpl_value *fallback = ead_tpl_find(run, rest.named, ead_tpl_literal("default"));
    ead_tpl_enter(run); /* it may map `map`, and the two frames of such a call are large */
    for (size_t i = 0; i < items.size; i++) {
        tpl_value item = ead_tpl_at(items, i);
        if (name.kind == TPL_STRING)
            item = ead_tpl_call_builtin(run, ead_tpl_need_filter(run, ead_tpl_view(name)), item, &rest);
        else if (name.kind == TPL_ABSENT && path && rest.named.size == (fallback ? 2 : 1))
            item = follow(run, item, *path, fallback ? *fallback : TPL_EMPTY(TPL_ABSENT));
        else
            ead_tpl_raise(run, "'map' takes a filter's name, or 'attribute' and 'default'");
        ead_tpl_push(run, &mapped, item);
    }
    ead_tpl_leave(run);
    return generator(run, mapped);
}

static tpl_value filter_select(tpl_run *run, const tpl_call *call) {
    tpl_arguments rest = call->rest;
    tpl_value items = iterate_if_true(run, call->self), kept = TPL_EMPTY(TPL_LIST);
    tpl_value path = call->variant & BY_ATTRIBUTE ? shift(&rest) : TPL_EMPTY(TPL_NONE), name = shift(&rest);
    const tpl_builtin *test = NULL;
    if (items.size && path.kind == TPL_ABSENT)
        ead_tpl_raise(run, "selecting by attribute needs the attribute's name");
    if (items.size && name.kind != TPL_ABSENT)
        test = ead_tpl_need_test(run, ead_tpl_view(ead_tpl_need(run, name, TPL_STRING)));
    for (size_t i = 0; i < items.size; i++) {
        tpl_value subject = pluck(run, items, i, path);
        if (ead_tpl_truth(test ? ead_tpl_call_builtin(run, test, subject, &rest) : subject) !=
            (call->variant & REJECT))
            ead_tpl_push(run, &kept, ead_tpl_at(items, i));
    }
    return generator(run, kept);
}

const tpl_builtin ead_tpl_sequence_filters[] = {
    {"count", "", filter_length, 0},
    {"dictsort", "case_sensitive? by? reverse?", filter_dictsort, 0},
    {"first", "", filter_first, 0},
    {"items", "", filter_items, 0},
    {"join", "d? attribute?", filter_join, 0},
    {"last", "", filter_last, 0},
    {"length", "", filter_length, 0},
    {"list", "", filter_list, 0},
    {"map", "*", filter_map, 0},
    {"max", "case_sensitive? attribute?", filter_extreme, TPL_GT},
    {"min", "case_sensitive? attribute?", filter_extreme, TPL_LT},
    {"reject", "*", filter_select, REJECT},
    {"rejectattr", "*", filter_select, REJECT | BY_ATTRIBUTE},
    {"reverse", "", filter_reverse, 0},
    {"select", "*", filter_select, 0},
    {"selectattr", "*", filter_select, BY_ATTRIBUTE},
    {"sort", "reverse? case_sensitive? attribute?", filter_sort, 0},
    {"sum", "attribute? start?", filter_sum, 0},
    {"unique", "case_sensitive? attribute?", filter_unique, 0},
    {0},
};
