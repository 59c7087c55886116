/* The methods of strings, lists and mappings. The tables name all that Python has, also those that we
 * cannot call, since a method hides a key of the same name and counts as defined. */
#include "text/template/builtins.h"

enum { LEFT = 1, RIGHT = 2, MUST_EXIST = 4 };

/* The variant of a method that would change its object. The sandbox makes those undefined. */
enum { MUTATES = -1 };

static int64_t limit_of(tpl_run *run, tpl_value argument) {
    return ead_tpl_need_int(run, ead_tpl_or(argument, ead_tpl_int(-1)));
}

static tpl_value string_strip(tpl_run *run, const tpl_call *call) {
    return ead_tpl_strip(run, call->self, call->arg[0], call->variant & LEFT, call->variant & RIGHT);
}

static tpl_value string_split(tpl_run *run, const tpl_call *call) {
    return ead_tpl_split(run, call->self, call->arg[0], limit_of(run, call->arg[1]), call->variant == RIGHT);
}

static tpl_value string_splitlines(tpl_run *run, const tpl_call *call) {
    return ead_tpl_split_lines(run, call->self, ead_tpl_truth(call->arg[0]));
}

static size_t search_from(tpl_run *run, tpl_value string, tpl_value needle, int side) {
    ead_tpl_need(run, needle, TPL_STRING);
    return side & RIGHT ? ead_tpl_search_back(run, string, needle) : ead_tpl_search(run, string, needle, 0);
}

static tpl_value string_partition(tpl_run *run, const tpl_call *call) {
    tpl_value self = call->self, parts = TPL_EMPTY(TPL_TUPLE);
    size_t begin = search_from(run, self, call->arg[0], call->variant), end = begin + call->arg[0].size;
    if (call->arg[0].size == 0)
        ead_tpl_raise(run, "cannot split at an empty separator");
    if (begin == SIZE_MAX)
        begin = end = call->variant == RIGHT ? 0 : self.size;
    ead_tpl_push(run, &parts, ead_tpl_substring(self, 0, begin));
    ead_tpl_push(run, &parts, ead_tpl_substring(self, begin, end));
    ead_tpl_push(run, &parts, ead_tpl_substring(self, end, self.size));
    return parts;
}

/* Narrows the string to the `start` and `end` arguments. False if start lies past end, where not even an
 * empty string matches. */
static bool narrow(tpl_run *run, const tpl_call *call, tpl_value *part) {
    tpl_value start = call->arg[1], end = call->arg[2], absent = TPL_EMPTY(TPL_ABSENT);
    *part = call->self;
    if (!ead_tpl_given(start) && !ead_tpl_given(end))
        return true;
    *part = ead_tpl_slice(run, call->self, start, end, absent);
    if (part->size || !ead_tpl_given(start))
        return true;
    int64_t first = start.integer + (start.integer < 0 ? (int64_t)ead_tpl_char_count(run, call->self) : 0);
    return first <= (int64_t)ead_tpl_char_count(run, ead_tpl_slice(run, call->self, absent, end, absent));
}

static bool has_affix(tpl_run *run, tpl_value string, tpl_value affix, int side) {
    ead_tpl_charge_bytes(run, ead_tpl_need(run, affix, TPL_STRING).size);
    return affix.size <= string.size && memcmp(string.bytes + (side == RIGHT ? string.size - affix.size : 0),
                                               affix.bytes, affix.size) == 0;
}

static tpl_value string_has_affix(tpl_run *run, const tpl_call *call) {
    tpl_value part, wanted = call->arg[0];
    bool possible = narrow(run, call, &part), many = wanted.kind == TPL_TUPLE;
    for (size_t i = 0; i < (many ? wanted.size : 1); i++)
        if (has_affix(run, part, many ? wanted.items[i] : wanted, call->variant) && possible)
            return ead_tpl_bool(true);
    return ead_tpl_bool(false);
}

static tpl_value string_remove_affix(tpl_run *run, const tpl_call *call) {
    tpl_value self = call->self;
    size_t size = has_affix(run, self, call->arg[0], call->variant) ? call->arg[0].size : 0;
    return call->variant == LEFT ? ead_tpl_substring(self, size, self.size)
                                 : ead_tpl_substring(self, 0, self.size - size);
}

static tpl_value string_find(tpl_run *run, const tpl_call *call) {
    tpl_value part;
    bool possible = narrow(run, call, &part);
    size_t at = search_from(run, part, call->arg[0], call->variant);
    if (possible && at != SIZE_MAX) {
        tpl_value before = ead_tpl_substring(call->self, 0, (size_t)(part.bytes - call->self.bytes) + at);
        return ead_tpl_int((int64_t)ead_tpl_char_count(run, before));
    }
    if (call->variant & MUST_EXIST)
        ead_tpl_raise(run, "the substring was not found");
    return ead_tpl_int(-1);
}

static tpl_value string_count(tpl_run *run, const tpl_call *call) {
    tpl_value part, needle = ead_tpl_need(run, call->arg[0], TPL_STRING);
    if (!narrow(run, call, &part))
        return ead_tpl_int(0);
    if (needle.size == 0)
        return ead_tpl_int((int64_t)ead_tpl_char_count(run, part) + 1);
    int64_t count = 0;
    for (size_t at = 0; (at = ead_tpl_search(run, part, needle, at)) != SIZE_MAX; at += needle.size)
        count++;
    return ead_tpl_int(count);
}

/* Markup escapes the arguments of some methods, and which ones has changed between its versions. */
static tpl_value need_plain(tpl_run *run, tpl_value self, const char *method) {
    if (self.safe)
        ead_tpl_lack(run, "'%s' on a safe string", method);
    return self;
}

static tpl_value string_replace(tpl_run *run, const tpl_call *call) {
    tpl_value old = ead_tpl_need(run, call->arg[0], TPL_STRING),
              with = ead_tpl_need(run, call->arg[1], TPL_STRING);
    tpl_value self = need_plain(run, call->self, "replace");
    return ead_tpl_replace(run, self, old, with, limit_of(run, call->arg[2]));
}

static tpl_value string_join(tpl_run *run, const tpl_call *call) {
    tpl_value separator = need_plain(run, call->self, "join"), items = ead_tpl_iterate(run, call->arg[0]);
    size_t begin = run->text.size;
    for (size_t i = 0; i < items.size; i++) {
        if (i)
            ead_tpl_write_string(run, separator);
        ead_tpl_write_string(run, ead_tpl_need(run, ead_tpl_at(items, i), TPL_STRING));
    }
    return ead_tpl_take(run, begin);
}

static tpl_value string_format(tpl_run *run, const tpl_call *call) {
    return ead_tpl_format_braces(run, call->self, call->rest.positional, call->rest.named);
}

static tpl_value string_case(tpl_run *run, const tpl_call *call) {
    return ead_tpl_change_case(run, call->self, (tpl_case)call->variant);
}

static tpl_value string_class(tpl_run *run, const tpl_call *call) {
    return ead_tpl_bool(ead_tpl_is_of_class(run, call->self, (tpl_class)call->variant));
}

static const tpl_builtin string_methods[] = {
    {"capitalize", "", string_case, TPL_CAPITALIZE},
    {"count", "sub start? end?", string_count, 0},
    {"endswith", "suffix start? end?", string_has_affix, RIGHT},
    {"find", "sub start? end?", string_find, LEFT},
    {"format", "*", string_format, 0},
    {"index", "sub start? end?", string_find, LEFT | MUST_EXIST},
    {"isalnum", "", string_class, TPL_IS_ALNUM},
    {"isalpha", "", string_class, TPL_IS_ALPHA},
    {"isdigit", "", string_class, TPL_IS_DIGIT},
    {"islower", "", string_class, TPL_IS_LOWER},
    {"isspace", "", string_class, TPL_IS_SPACE},
    {"isupper", "", string_class, TPL_IS_UPPER},
    {"join", "iterable", string_join, 0},
    {"lower", "", string_case, TPL_LOWER},
    {"lstrip", "chars?", string_strip, LEFT},
    {"partition", "sep", string_partition, LEFT},
    {"removeprefix", "prefix", string_remove_affix, LEFT},
    {"removesuffix", "suffix", string_remove_affix, RIGHT},
    {"replace", "old new count?", string_replace, 0},
    {"rfind", "sub start? end?", string_find, RIGHT},
    {"rindex", "sub start? end?", string_find, RIGHT | MUST_EXIST},
    {"rpartition", "sep", string_partition, RIGHT},
    {"rsplit", "sep? maxsplit?", string_split, RIGHT},
    {"rstrip", "chars?", string_strip, RIGHT},
    {"split", "sep? maxsplit?", string_split, LEFT},
    {"splitlines", "keepends?", string_splitlines, 0},
    {"startswith", "prefix start? end?", string_has_affix, LEFT},
    {"strip", "chars?", string_strip, LEFT | RIGHT},
    {"title", "", string_case, TPL_TITLE},
    {"upper", "", string_case, TPL_UPPER},
    {.name = "casefold"},
    {.name = "center"},
    {.name = "encode"},
    {.name = "expandtabs"},
    {.name = "format_map"},
    {.name = "isascii"},
    {.name = "isdecimal"},
    {.name = "isidentifier"},
    {.name = "isnumeric"},
    {.name = "isprintable"},
    {.name = "istitle"},
    {.name = "ljust"},
    {.name = "maketrans"},
    {.name = "rjust"},
    {.name = "swapcase"},
    {.name = "translate"},
    {.name = "zfill"},
    {0},
};

static tpl_value collection_copy(tpl_run *run, const tpl_call *call) {
    (void)run;
    return call->self;
}

static tpl_value sequence_find(tpl_run *run, const tpl_call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.size; i++) {
        bool equal = ead_tpl_equal(run, ead_tpl_at(call->self, i), call->arg[0]);
        if (equal && call->variant == MUST_EXIST)
            return ead_tpl_int((int64_t)i);
        count += equal;
    }
    if (call->variant == MUST_EXIST)
        ead_tpl_raise(run, "the item is not in the list");
    return ead_tpl_int(count);
}

static const tpl_builtin sequence_methods[] = {
    {"count", "value", sequence_find, 0},
    {"index", "value", sequence_find, MUST_EXIST},
    {0},
};

static const tpl_builtin list_methods[] = {
    {"copy", "", collection_copy, 0},       {.name = "append", .variant = MUTATES},
    {.name = "clear", .variant = MUTATES},  {.name = "extend", .variant = MUTATES},
    {.name = "insert", .variant = MUTATES}, {.name = "pop", .variant = MUTATES},
    {.name = "remove", .variant = MUTATES}, {.name = "reverse", .variant = MUTATES},
    {.name = "sort", .variant = MUTATES},   {0},
};

static tpl_value dict_get(tpl_run *run, const tpl_call *call) {
    const tpl_value *found = ead_tpl_find(run, call->self, call->arg[0]);
    return found ? *found : ead_tpl_or(call->arg[1], TPL_EMPTY(TPL_NONE));
}

static tpl_value dict_view(tpl_run *run, const tpl_call *call) {
    (void)run;
    tpl_value view = call->self;
    view.kind = (uint8_t)call->variant;
    return view;
}

static const tpl_builtin dict_methods[] = {
    {"copy", "", collection_copy, 0},        {"get", "key default?", dict_get, 0},
    {"items", "", dict_view, TPL_ITEMS},     {"keys", "", dict_view, TPL_KEYS},
    {"values", "", dict_view, TPL_VALUES},   {.name = "fromkeys"},
    {.name = "clear", .variant = MUTATES},   {.name = "pop", .variant = MUTATES},
    {.name = "popitem", .variant = MUTATES}, {.name = "setdefault", .variant = MUTATES},
    {.name = "update", .variant = MUTATES},  {0},
};

static bool listed(const char *words, ead_str name) {
    for (size_t size; *words; words += size + (words[size] == ' '))
        if (ead_str_equal(name, (ead_str){words, size = strcspn(words, " ")}))
            return true;
    return false;
}

/* The public attributes of the other kinds. Few are methods, so even reading one is refused. */
static const char *other_attributes(tpl_value self) {
    if (ead_tpl_is_number(self))
        return "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag "
               "is_integer numerator real to_bytes";
    switch (self.kind) {
    case TPL_STRING:
        return self.safe ? "escape striptags unescape" : "";
    case TPL_RANGE:
        return "start step stop";
    case TPL_KEYS:
    case TPL_VALUES:
    case TPL_ITEMS:
        return "isdisjoint mapping";
    case TPL_GENERATOR:
        return "close gi_running gi_suspended gi_yieldfrom send throw";
    case TPL_MACRO:
        return "arguments caller catch_kwargs catch_varargs explicit_caller name";
    case TPL_FUNCTION:
        return "fromkeys";
    default:
        return "";
    }
}

tpl_value ead_tpl_bind(tpl_run *run, const tpl_builtin *method, tpl_value self) {
    tpl_value *held = ead_tpl_alloc(run, 1, sizeof *held);
    *held = self;
    return (tpl_value){.kind = TPL_FUNCTION, .items = held, .builtin = method};
}

tpl_value ead_tpl_method(tpl_run *run, tpl_value self, ead_str name) {
    ead_tpl_charge(run, self.kind == TPL_DICT ? 2 : 10);
    const tpl_builtin *method = NULL;
    if (self.kind == TPL_STRING)
        method = ead_tpl_lookup(string_methods, name);
    else if (self.kind == TPL_DICT)
        method = ead_tpl_lookup(dict_methods, name);
    else if (self.kind == TPL_LIST)
        method = ead_tpl_lookup(list_methods, name);
    if (!method && (ead_tpl_is_array(self) || self.kind == TPL_RANGE))
        method = ead_tpl_lookup(sequence_methods, name);
    if (method)
        return method->variant == MUTATES ? ead_tpl_undefined(name) : ead_tpl_bind(run, method, self);
    if (listed(other_attributes(self), name))
        ead_tpl_lack(run, "the attribute '%.*s' of %s", EAD_STR_ARG(name), ead_tpl_kind_name(self));
    return TPL_EMPTY(TPL_ABSENT);
}
