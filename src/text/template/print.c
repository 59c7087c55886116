/* str, repr and JSON. */
#include "text/template/print.h"

#include <inttypes.h>

#include "base/json_write.h"
#include "text/characters.h"

static void write_number(tpl_run *run, tpl_value number) {
    ead_tpl_charge(run, number.kind == TPL_FLOAT ? 1000 : 20);
    if (number.kind == TPL_FLOAT && number.digits)
        ead_buffer_add_text(&run->scratch, number.digits);
    else if (number.kind == TPL_FLOAT)
        ead_json_write_double(&run->scratch, number.real);
    else
        ead_buffer_printf(&run->scratch, "%" PRId64, number.integer);
    ead_tpl_write(run, ead_tpl_scratch(run), number.mark);
}

static bool is_printable(uint32_t code) {
    return code == ' ' ||
           ead_category_of(code) < EAD_ZS; /* separators and the other C categories come last */
}

static void write_quoted(tpl_run *run, tpl_value string) {
    ead_str text = ead_tpl_view(string);
    char quote = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size) ? '"' : '\'';
    ead_tpl_write_char(run, (uint32_t)quote, string.mark);
    for (size_t at = 0; at < text.size;) {
        ead_mark mark = ead_tpl_mark_at(string, at);
        uint32_t code = ead_tpl_next_char(text, &at);
        if (code == (uint32_t)quote || code == '\\')
            ead_tpl_write_char(run, '\\', mark);
        if (is_printable(code)) {
            ead_tpl_write_char(run, code, mark);
        } else if (code == '\t' || code == '\n' || code == '\r') {
            ead_tpl_write_text(run, code == '\t' ? "\\t" : code == '\n' ? "\\n" : "\\r", mark);
        } else {
            ead_tpl_charge(run, 20);
            ead_buffer_printf(&run->scratch,
                              code < 0x100     ? "\\x%02x"
                              : code < 0x10000 ? "\\u%04x"
                                               : "\\U%08x",
                              code);
            ead_tpl_write(run, ead_tpl_scratch(run), mark);
        }
    }
    ead_tpl_write_char(run, (uint32_t)quote, string.mark);
}

static void write_collection(tpl_run *run, tpl_value value, const char *open, const char *close) {
    ead_tpl_write_text(run, open, value.mark);
    for (size_t i = 0; i < value.size; i++) {
        ead_tpl_write_text(run, i ? ", " : "", value.mark);
        ead_tpl_write_repr(run, ead_tpl_at(value, i));
        if (value.kind == TPL_DICT) {
            ead_tpl_write_text(run, ": ", value.mark);
            ead_tpl_write_repr(run, value.items[2 * i + 1]);
        }
    }
    ead_tpl_write_text(run, close, value.mark);
}

void ead_tpl_write_repr(tpl_run *run, tpl_value value) {
    ead_tpl_enter(run);
    switch (value.kind) {
    case TPL_UNDEFINED:
        ead_tpl_write_text(run, "Undefined", false);
        break;
    case TPL_NONE:
        ead_tpl_write_text(run, "None", value.mark);
        break;
    case TPL_BOOL:
        ead_tpl_write_text(run, value.integer ? "True" : "False", value.mark);
        break;
    case TPL_INT:
    case TPL_FLOAT:
        write_number(run, value);
        break;
    case TPL_STRING:
        ead_tpl_write_text(run, value.safe ? "Markup(" : "", false);
        write_quoted(run, value);
        ead_tpl_write_text(run, value.safe ? ")" : "", false);
        break;
    case TPL_LIST:
        write_collection(run, value, "[", "]");
        break;
    case TPL_TUPLE:
        write_collection(run, value, "(", value.size == 1 ? ",)" : ")");
        break;
    case TPL_DICT:
        write_collection(run, value, "{", "}");
        break;
    case TPL_KEYS:
        write_collection(run, value, "dict_keys([", "])");
        break;
    case TPL_VALUES:
        write_collection(run, value, "dict_values([", "])");
        break;
    case TPL_ITEMS:
        write_collection(run, value, "dict_items([", "])");
        break;
    default: /* for most of these Python prints an address */
        ead_tpl_lack(run, "printing %s", ead_tpl_kind_name(value));
    }
    ead_tpl_leave(run);
}

void ead_tpl_write_value(tpl_run *run, tpl_value value) {
    if (value.kind == TPL_STRING)
        ead_tpl_write_string(run, value);
    else if (value.kind != TPL_UNDEFINED)
        ead_tpl_write_repr(run, value);
}

tpl_value ead_tpl_to_string(tpl_run *run, tpl_value value) {
    if (value.kind == TPL_STRING)
        return value;
    size_t begin = run->text.size;
    ead_tpl_write_value(run, value);
    return ead_tpl_take(run, begin);
}

/* Escapes in pieces that have one mark each, short enough to keep the scratch buffer small. */
static void write_json_string(tpl_run *run, tpl_value string, bool ascii) {
    ead_tpl_charge(run, 2 * (uint64_t)string.size);
    ead_tpl_write_text(run, "\"", string.mark);
    for (size_t begin = 0, end = 0; begin < string.size; begin = end) {
        ead_mark mark = ead_tpl_mark_at(string, begin);
        while (end < string.size && end - begin < 4096 && ead_tpl_mark_at(string, end) == mark)
            ead_tpl_next_char(ead_tpl_view(string), &end);
        ead_json_write_string(&run->scratch, (ead_str){string.bytes + begin, end - begin}, ascii);
        ead_str quoted = ead_tpl_scratch(run);
        ead_tpl_charge(run, 8 * (quoted.size - (end - begin))); /* escapes are slow */
        ead_tpl_write(run, (ead_str){quoted.data + 1, quoted.size - 2}, mark);
    }
    ead_tpl_write_text(run, "\"", string.mark);
}

static void write_json_scalar(tpl_run *run, tpl_value value, bool ascii) {
    if (value.kind == TPL_STRING)
        write_json_string(run, value, ascii);
    else if (value.kind == TPL_NONE)
        ead_tpl_write_text(run, "null", value.mark);
    else if (value.kind == TPL_BOOL)
        ead_tpl_write_text(run, value.integer ? "true" : "false", value.mark);
    else if (ead_tpl_is_number(value))
        write_number(run, value);
    else
        ead_tpl_mismatch(run, "a value that JSON can hold here", value);
}

/* The layout is marked if the collection is, or if its own text is. */
static void write_layout(tpl_run *run, tpl_value string, ead_mark mark) {
    if (mark)
        ead_tpl_write(run, ead_tpl_view(string), mark);
    else
        ead_tpl_write_string(run, string);
}

static void write_json_break(tpl_run *run, const tpl_json_style *style, size_t level, ead_mark mark) {
    if (style->indent.kind == TPL_ABSENT)
        return;
    ead_tpl_write_text(run, "\n", mark);
    for (size_t i = 0; i < level; i++)
        write_layout(run, style->indent, mark);
}

static void write_json(tpl_run *run, tpl_value value, const tpl_json_style *style, size_t level) {
    bool object = value.kind == TPL_DICT;
    if (!object && !ead_tpl_is_array(value)) {
        write_json_scalar(run, value, style->ascii);
        return;
    }
    ead_tpl_enter(run);
    tpl_value members = value;
    if (object)
        members.kind = TPL_ITEMS;
    if (object && style->sort_keys)
        members = ead_tpl_sorted(run, members, value, false);
    ead_tpl_write_text(run, object ? "{" : "[", value.mark);
    for (size_t i = 0; i < members.size; i++) {
        if (i)
            write_layout(run, style->comma, value.mark);
        write_json_break(run, style, level + 1, value.mark);
        tpl_value member = ead_tpl_at(members, i);
        if (object) {
            const char *quote = member.items[0].kind == TPL_STRING ? "" : "\"";
            ead_tpl_write_text(run, quote, value.mark);
            write_json_scalar(run, member.items[0], style->ascii);
            ead_tpl_write_text(run, quote, value.mark);
            write_layout(run, style->colon, value.mark);
            member = member.items[1];
        }
        write_json(run, member, style, level + 1);
    }
    if (members.size)
        write_json_break(run, style, level, value.mark);
    ead_tpl_write_text(run, object ? "}" : "]", value.mark);
    ead_tpl_leave(run);
}

void ead_tpl_write_json(tpl_run *run, tpl_value value, const tpl_json_style *style) {
    write_json(run, value, style, 0);
}
