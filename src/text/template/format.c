/* The three format languages: `%`, str.format and strftime. */
#include <time.h>

#include "text/template/print.h"

typedef struct {
    tpl_run *run;
    tpl_value format;
    size_t at;
} format_reader;

/* 0 at the end. */
static char peek(const format_reader *reader) {
    return (char)(reader->at < reader->format.size ? reader->format.bytes[reader->at] : 0);
}

static bool accept(format_reader *reader, char wanted) {
    bool found = peek(reader) == wanted;
    reader->at += found;
    return found;
}

/* Returns the text before the next of the `stops`, or the rest. */
static tpl_value read_until(format_reader *reader, const char *stops) {
    size_t begin = reader->at;
    while (reader->at < reader->format.size && !(peek(reader) && strchr(stops, peek(reader))))
        reader->at++;
    ead_tpl_charge(reader->run, 1 + reader->at - begin);
    return ead_tpl_substring(reader->format, begin, reader->at);
}

/* Writes the text before the next field, and says whether there is one. */
static bool copy_until(format_reader *reader, const char *stops) {
    ead_tpl_write_string(reader->run, read_until(reader, stops));
    return reader->at < reader->format.size;
}

static size_t read_count(format_reader *reader) {
    size_t count = 0;
    for (; peek(reader) >= '0' && peek(reader) <= '9'; reader->at++) {
        count = count * 10 + (size_t)(peek(reader) - '0');
        ead_tpl_charge(reader->run, 1);
        ead_tpl_check_size(reader->run, count);
    }
    return count;
}

static _Noreturn void lack_field(const format_reader *reader, size_t begin) {
    size_t end = ead_min(reader->at + 1, reader->format.size);
    ead_tpl_lack(reader->run, "the format '%.*s'",
                 EAD_STR_ARG(ead_tpl_view(ead_tpl_substring(reader->format, begin, end))));
}

static format_reader start(tpl_run *run, tpl_value format) {
    if (format.safe)
        ead_tpl_lack(run, "a safe string as a format");
    return (format_reader){.run = run, .format = format};
}

static tpl_value need_key(tpl_run *run, tpl_value dict, tpl_value key) {
    const tpl_value *found = ead_tpl_find(run, ead_tpl_need(run, dict, TPL_DICT), key);
    if (!found)
        ead_tpl_raise(run, "the format's field '%.*s' has no value", EAD_STR_ARG(ead_tpl_view(key)));
    return *found;
}

static tpl_value need_item(tpl_run *run, tpl_value values, size_t index) {
    if (index >= values.size)
        ead_tpl_raise(run, "the format has more fields than values");
    return values.items[index];
}

static tpl_value to_repr(tpl_run *run, tpl_value value) {
    size_t begin = run->text.size;
    ead_tpl_write_repr(run, value);
    return ead_tpl_take(run, begin);
}

/* Reads [-0][width][.precision] and one of s, r, d, i and f, and writes the value so. */
static void write_percent_field(format_reader *reader, size_t field, tpl_value value) {
    tpl_run *run = reader->run;
    bool left = accept(reader, '-'), zeros = accept(reader, '0');
    size_t width = read_count(reader);
    bool precise = accept(reader, '.');
    size_t precision = precise ? read_count(reader) : 6;
    char type = peek(reader);
    tpl_value text;
    if (type == 's' || type == 'r') {
        text = type == 's' ? ead_tpl_to_string(run, value) : to_repr(run, value);
        if (precise)
            text = ead_tpl_substring(text, 0, ead_tpl_char_offset(run, text, precision));
        zeros = false;
    } else if ((type == 'd' || type == 'i') && !precise) {
        tpl_value whole = ead_tpl_int(ead_tpl_truncate(run, value));
        whole.mark = value.mark;
        text = ead_tpl_to_string(run, whole);
    } else if (type == 'f') {
        text = ead_tpl_string(
            ead_tpl_view(ead_tpl_fixed_point(run, ead_tpl_need_real(run, value), (int64_t)precision)));
        text.mark = value.mark;
    } else {
        lack_field(reader, field);
    }
    reader->at++;

    zeros &= !left;
    size_t length = ead_tpl_char_count(run, text);
    size_t padding_at = left ? text.size : zeros && text.bytes[0] == '-';
    ead_tpl_write_string(run, ead_tpl_substring(text, 0, padding_at));
    for (; length < width; length++)
        ead_tpl_write_text(run, zeros ? "0" : " ", ead_tpl_mark_at(reader->format, field));
    ead_tpl_write_string(run, ead_tpl_substring(text, padding_at, text.size));
}

tpl_value ead_tpl_format_percent(tpl_run *run, tpl_value format, tpl_value values) {
    format_reader reader = start(run, format);
    tpl_value list =
        values.kind == TPL_TUPLE ? values : (tpl_value){.kind = TPL_TUPLE, .size = 1, .items = &values};
    size_t begin = run->text.size, used = 0;
    while (copy_until(&reader, "%")) {
        size_t field = reader.at++;
        if (accept(&reader, '%')) {
            ead_tpl_write_string(run, ead_tpl_substring(format, field, field + 1));
        } else if (accept(&reader, '(')) {
            tpl_value key = read_until(&reader, "()");
            if (!accept(&reader, ')'))
                lack_field(&reader, field);
            write_percent_field(&reader, field, need_key(run, values, key));
            used = 1;
        } else {
            write_percent_field(&reader, field, need_item(run, list, used++));
        }
    }
    /* Python lets anything with a subscript go unused, taking it for a mapping. */
    bool subscript = values.kind == TPL_DICT || values.kind == TPL_LIST || values.kind == TPL_RANGE ||
                     values.kind == TPL_UNDEFINED;
    if (used < list.size && !subscript)
        ead_tpl_raise(run, "the format has fewer fields than values");
    return ead_tpl_take(run, begin);
}

tpl_value ead_tpl_format_braces(tpl_run *run, tpl_value format, tpl_value positional, tpl_value named) {
    format_reader reader = start(run, format);
    size_t begin = run->text.size, used = 0;
    bool numbered = false;
    while (copy_until(&reader, "{}")) {
        size_t field = reader.at++;
        if (accept(&reader, format.bytes[field])) {
            ead_tpl_write_string(run, ead_tpl_substring(format, field, field + 1));
            continue;
        }
        tpl_value name = read_until(&reader, "{}.[!:");
        bool repr = accept(&reader, '!');
        if (format.bytes[field] == '}' || (repr && !accept(&reader, 'r')) || !accept(&reader, '}'))
            lack_field(&reader, field);
        format_reader digits = {.run = run, .format = name};
        size_t index = name.size ? read_count(&digits) : used++;
        numbered |= name.size && digits.at == name.size;
        if (numbered && used)
            ead_tpl_raise(run, "the format numbers only some of its fields");
        tpl_value value =
            digits.at == name.size ? need_item(run, positional, index) : need_key(run, named, name);
        (repr ? ead_tpl_write_repr : ead_tpl_write_value)(run, value);
    }
    return ead_tpl_take(run, begin);
}

/* Prints one field of the C locale to the scratch buffer. False if we lack it. */
static bool print_time_field(ead_buffer *out, const struct tm *time, char letter, bool padded) {
    static const char *const days[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                       "Thursday", "Friday", "Saturday"};
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    int year = time->tm_year + 1900, month = time->tm_mon + 1;
    const struct {
        char letter;
        int width, value;
    } numbers[] = {{'Y', 1, year},          {'y', 2, year % 100},    {'m', 2, month},
                   {'d', 2, time->tm_mday}, {'H', 2, time->tm_hour}, {'I', 2, (time->tm_hour + 11) % 12 + 1},
                   {'M', 2, time->tm_min},  {'S', 2, time->tm_sec},  {'j', 3, time->tm_yday + 1},
                   {'w', 1, time->tm_wday}};
    for (size_t i = 0; i < EAD_COUNT(numbers); i++) {
        if (numbers[i].letter == letter) {
            ead_buffer_printf(out, "%0*d", padded ? numbers[i].width : 1, numbers[i].value);
            return true;
        }
    }
    if (letter == 'a' || letter == 'A')
        ead_buffer_printf(out, "%.*s", letter == 'a' ? 3 : 9, days[time->tm_wday]);
    else if (letter == 'b' || letter == 'B')
        ead_buffer_printf(out, "%.*s", letter == 'b' ? 3 : 9, months[time->tm_mon]);
    else if (letter == 'e')
        ead_buffer_printf(out, "%*d", padded ? 2 : 1, time->tm_mday);
    else if (letter == 'F')
        ead_buffer_printf(out, "%d-%02d-%02d", year, month, time->tm_mday);
    else if (letter == 'T')
        ead_buffer_printf(out, "%02d:%02d:%02d", time->tm_hour, time->tm_min, time->tm_sec);
    else if (letter == 'p' || letter == '%')
        ead_buffer_add_text(out, letter == '%' ? "%" : time->tm_hour < 12 ? "AM" : "PM");
    else /* transformers' clock has no zone, which prints as nothing */
        return padded && (letter == 'z' || letter == 'Z');
    return true;
}

tpl_value ead_tpl_format_time(tpl_run *run, tpl_value format, int64_t seconds) {
    const int64_t year_10000 = 253402300800;
    struct tm time;
    if (seconds < 0 || seconds >= year_10000 || !gmtime_r(&(time_t){(time_t)seconds}, &time))
        ead_tpl_raise(run, "the date must lie between 1970 and 9999");
    format_reader reader = {.run = run, .format = format};
    size_t begin = run->text.size;
    while (copy_until(&reader, "%")) {
        size_t field = reader.at++;
        bool padded = !accept(&reader, '-');
        ead_tpl_charge(run, 40);
        if (!print_time_field(&run->scratch, &time, peek(&reader), padded))
            lack_field(&reader, field);
        ead_tpl_write(run, ead_tpl_scratch(run), ead_tpl_mark_at(format, reader.at++));
    }
    return ead_tpl_take(run, begin);
}
