/* The filters that work on one value: text, numbers and defaults. */
#include <math.h>

#include "text/template/builtins.h"

/* str(), which unlike ead_tpl_to_string forgets that a string was safe. */
static tpl_value plain_string(tpl_run *run, tpl_value value) {
    value = ead_tpl_to_string(run, value);
    value.safe = false;
    return value;
}

static tpl_value filter_default(tpl_run *run, const tpl_call *call) {
    (void)run;
    bool lacking =
        call->self.kind == TPL_UNDEFINED || (ead_tpl_truth(call->arg[1]) && !ead_tpl_truth(call->self));
    return lacking ? ead_tpl_or(call->arg[0], ead_tpl_literal("")) : call->self;
}

static tpl_value filter_string(tpl_run *run, const tpl_call *call) {
    tpl_value string = ead_tpl_to_string(run, call->self);
    string.safe |= call->variant != 0;
    return string;
}

static tpl_value filter_escape(tpl_run *run, const tpl_call *call) {
    return ead_tpl_escape(run, ead_tpl_to_string(run, call->self));
}

static tpl_value filter_trim(tpl_run *run, const tpl_call *call) {
    return ead_tpl_strip(run, ead_tpl_to_string(run, call->self), call->arg[0], true, true);
}

static tpl_value filter_case(tpl_run *run, const tpl_call *call) {
    return ead_tpl_change_case(run, ead_tpl_to_string(run, call->self), (tpl_case)call->variant);
}

static bool parts_words(uint32_t code) {
    return ead_tpl_is_space(code) || code == '-' || code == '(' || code == '{' || code == '[' || code == '<';
}

/* Jinja's words are not those of str.title: an apostrophe or a digit does not start one. */
static tpl_value filter_title(tpl_run *run, const tpl_call *call) {
    tpl_value string = plain_string(run, call->self);
    ead_str text = ead_tpl_view(string);
    size_t begin = run->text.size;
    for (size_t word = 0, end = 0; word < text.size; word = end) {
        bool in_word = !parts_words(ead_tpl_next_char(text, &end));
        size_t second = end;
        for (size_t at = end; in_word && at < text.size && !parts_words(ead_tpl_next_char(text, &at));)
            end = at;
        tpl_region region = ead_tpl_region_begin(run);
        ead_tpl_write_string(run,
                             ead_tpl_change_case(run, ead_tpl_substring(string, word, second), TPL_UPPER));
        ead_tpl_write_string(run,
                             ead_tpl_change_case(run, ead_tpl_substring(string, second, end), TPL_LOWER));
        ead_tpl_region_end(run, region);
    }
    return ead_tpl_take(run, begin);
}

static tpl_value filter_replace(tpl_run *run, const tpl_call *call) {
    tpl_value string = plain_string(run, call->self), old = plain_string(run, call->arg[0]);
    tpl_value with = plain_string(run, call->arg[1]), limit = call->arg[2];
    return ead_tpl_replace(run, string, old, with, ead_tpl_given(limit) ? ead_tpl_need_int(run, limit) : -1);
}

static tpl_value filter_format(tpl_run *run, const tpl_call *call) {
    tpl_value positional = call->rest.positional, named = call->rest.named;
    if (positional.size && named.size)
        ead_tpl_raise(run, "'format' takes values by position or by name, not both");
    return ead_tpl_format_percent(run, ead_tpl_to_string(run, call->self), named.size ? named : positional);
}

/* An indent is a string, or a number of spaces. */
static tpl_value indentation(tpl_run *run, tpl_value width) {
    if (width.kind == TPL_STRING)
        return width;
    return ead_tpl_operate(run, TPL_MULTIPLY, ead_tpl_literal(" "),
                           ead_tpl_int(ead_tpl_need_int(run, width)));
}

static tpl_value filter_indent(tpl_run *run, const tpl_call *call) {
    tpl_value indent = indentation(run, ead_tpl_or(call->arg[0], ead_tpl_int(4)));
    tpl_value string = ead_tpl_concat(run, ead_tpl_need(run, call->self, TPL_STRING), ead_tpl_literal("\n"));
    if (indent.safe)
        ead_tpl_lack(run, "a safe string as an indent");
    tpl_value lines = ead_tpl_split_lines(run, string, false);
    size_t begin = run->text.size;
    for (size_t i = 0; i < lines.size; i++) {
        tpl_value line = lines.items[i];
        if (i) /* it stands for the line break before this line */
            ead_tpl_write_text(run, "\n", ead_tpl_mark_at(string, (size_t)(line.bytes - string.bytes) - 1));
        if (i ? line.size || ead_tpl_truth(call->arg[2]) : ead_tpl_truth(call->arg[1]))
            ead_tpl_write_string(run, indent);
        ead_tpl_write_string(run, line);
    }
    string = ead_tpl_take(run, begin);
    string.safe = call->self.safe;
    return string;
}

/* transformers' own: json.dumps, with no HTML escapes and no sorting unless asked. */
static tpl_value filter_tojson(tpl_run *run, const tpl_call *call) {
    bool indented = ead_tpl_given(call->arg[1]);
    tpl_json_style style = {.ascii = ead_tpl_truth(call->arg[0]),
                            .sort_keys = ead_tpl_truth(call->arg[3]),
                            .comma = ead_tpl_literal(indented ? "," : ", "),
                            .colon = ead_tpl_literal(": ")};
    if (indented)
        style.indent = indentation(run, call->arg[1]);
    if (ead_tpl_given(call->arg[2])) {
        tpl_value separators = ead_tpl_iterate(run, call->arg[2]);
        if (separators.size != 2)
            ead_tpl_raise(run, "'tojson' takes two separators, not %u", separators.size);
        style.comma = ead_tpl_need(run, ead_tpl_at(separators, 0), TPL_STRING);
        style.colon = ead_tpl_need(run, ead_tpl_at(separators, 1), TPL_STRING);
    }
    if (style.indent.safe || style.comma.safe || style.colon.safe)
        ead_tpl_lack(run, "a safe string in the layout of 'tojson'");
    size_t begin = run->text.size;
    ead_tpl_write_json(run, call->self, &style);
    return ead_tpl_take(run, begin);
}

/* A number computed from a value is marked if any of that is. */
static tpl_value derived(tpl_value number, tpl_value source) {
    number.mark = source.mark;
    for (size_t at = 0; source.kind == TPL_STRING && !number.mark && at < source.size; at++)
        number.mark = ead_tpl_mark_at(source, at);
    return number;
}

/* The number that a value is or spells, or an absent value. */
static tpl_value to_number(tpl_run *run, tpl_value value, bool prefer_integer) {
    ead_tpl_need_defined(run, value);
    if (value.kind != TPL_STRING)
        return ead_tpl_is_number(value) ? value : TPL_EMPTY(TPL_ABSENT);
    ead_str text = ead_tpl_view(ead_tpl_strip(run, value, TPL_EMPTY(TPL_NONE), true, true));
    ead_tpl_charge_bytes(run, value.size);
    for (size_t at = 0; at < value.size; at++) /* the only whitespace that int() and float() do not skip */
        if (value.bytes[at] >= 0x1C && value.bytes[at] <= 0x1F)
            return TPL_EMPTY(TPL_ABSENT);
    tpl_value number = prefer_integer ? ead_tpl_parse_int(run, text, 10) : TPL_EMPTY(TPL_ABSENT);
    return number.kind == TPL_INT ? number : ead_tpl_parse_float(run, text);
}

static tpl_value filter_int(tpl_run *run, const tpl_call *call) {
    if (call->arg[1].kind != TPL_ABSENT && ead_tpl_need_int(run, call->arg[1]) != 10)
        ead_tpl_lack(run, "'int' in another base than 10");
    tpl_value number = to_number(run, call->self, true);
    if (number.kind == TPL_ABSENT)
        return ead_tpl_or(call->arg[0], ead_tpl_int(0));
    return derived(ead_tpl_int(ead_tpl_truncate(run, number)), call->self);
}

static tpl_value filter_float(tpl_run *run, const tpl_call *call) {
    tpl_value number = to_number(run, call->self, false);
    if (number.kind == TPL_ABSENT)
        return ead_tpl_or(call->arg[0], ead_tpl_float(run, 0));
    return derived(ead_tpl_float(run, ead_tpl_need_real(run, number)), call->self);
}

static tpl_value filter_abs(tpl_run *run, const tpl_call *call) {
    return ead_tpl_sign(run, call->self, signbit(ead_tpl_need_real(run, call->self)));
}

static tpl_value filter_round(tpl_run *run, const tpl_call *call) {
    double real = ead_tpl_need_real(run, call->self);
    if (call->arg[0].kind == TPL_NONE)
        ead_tpl_lack(run, "rounding to none decimals");
    int64_t decimals = ead_tpl_need_int(run, ead_tpl_or(call->arg[0], ead_tpl_int(0)));
    tpl_value named = ead_tpl_or(call->arg[1], ead_tpl_literal("common"));
    ead_str method = ead_tpl_view(ead_tpl_need(run, named, TPL_STRING));
    if (ead_str_is(method, "common")) {
        ead_str text = ead_tpl_view(ead_tpl_fixed_point(run, real, decimals));
        bool whole = ead_tpl_is_whole(call->self);
        return derived(whole ? ead_tpl_int(call->self.integer) : ead_tpl_parse_float(run, text), call->self);
    }
    if (!ead_str_is(method, "ceil") && !ead_str_is(method, "floor"))
        ead_tpl_raise(run, "the method of 'round' is common, ceil or floor");
    tpl_value scale = ead_tpl_operate(run, TPL_POWER, ead_tpl_int(10), ead_tpl_int(decimals));
    real = ead_tpl_need_real(run, ead_tpl_operate(run, TPL_MULTIPLY, call->self, scale));
    int64_t whole =
        ead_tpl_truncate(run, ead_tpl_float(run, ead_str_is(method, "ceil") ? ceil(real) : floor(real)));
    return derived(ead_tpl_operate(run, TPL_DIVIDE, ead_tpl_int(whole), scale), call->self);
}

const tpl_builtin ead_tpl_value_filters[] = {
    {"abs", "", filter_abs, 0},
    {"capitalize", "", filter_case, TPL_CAPITALIZE},
    {"d", "default_value? boolean?", filter_default, 0},
    {"default", "default_value? boolean?", filter_default, 0},
    {"e", "", filter_escape, 0},
    {"escape", "", filter_escape, 0},
    {"float", "default?", filter_float, 0},
    {"format", "*", filter_format, 0},
    {"indent", "width? first? blank?", filter_indent, 0},
    {"int", "default? base?", filter_int, 0},
    {"lower", "", filter_case, TPL_LOWER},
    {"replace", "old new count?", filter_replace, 0},
    {"round", "precision? method?", filter_round, 0},
    {"safe", "", filter_string, true},
    {"string", "", filter_string, false},
    {"title", "", filter_title, 0},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", filter_tojson, 0},
    {"trim", "chars?", filter_trim, 0},
    {"upper", "", filter_case, TPL_UPPER},
    {0},
};
