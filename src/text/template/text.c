/* Cutting, joining and searching strings. */
#include "text/template/text.h"

#include "base/utf8.h"

uint32_t ead_tpl_next_char(ead_str text, size_t *at) {
    uint32_t code = 0;
    int length = ead_utf8_decode(text.data + *at, text.size - *at, &code);
    assert(length > 0);
    *at += (size_t)length;
    return code;
}

uint32_t ead_tpl_previous_char(ead_str text, size_t *at) {
    do
        --*at;
    while (!ead_utf8_starts_character(text.data[*at]));
    size_t begin = *at;
    return ead_tpl_next_char(text, &begin);
}

bool ead_tpl_is_space(uint32_t code) {
    if (code < 0x80)
        return (code >= 0x09 && code <= 0x0D) || (code >= 0x1C && code <= 0x20);
    return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) ||
           code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

/* Passes characters, forwards or backwards, while they are whitespace or while they are not. */
static size_t skip(ead_str text, size_t at, bool back, bool space) {
    for (size_t next = at; at != (back ? 0 : text.size); at = next)
        if (ead_tpl_is_space(back ? ead_tpl_previous_char(text, &next) : ead_tpl_next_char(text, &next)) !=
            space)
            break;
    return at;
}

size_t ead_tpl_skip_space(ead_str text, size_t at) {
    return skip(text, at, false, true);
}

size_t ead_tpl_skip_space_back(ead_str text, size_t at) {
    return skip(text, at, true, true);
}

size_t ead_tpl_char_count(tpl_run *run, tpl_value string) {
    ead_tpl_charge_bytes(run, string.size);
    size_t count = 0;
    for (size_t at = 0; at < string.size; at++)
        count += ead_utf8_starts_character(string.bytes[at]);
    return count;
}

size_t ead_tpl_char_offset(tpl_run *run, tpl_value string, size_t index) {
    size_t at = 0;
    for (; at < string.size; at++)
        if (ead_utf8_starts_character(string.bytes[at]) && index-- == 0)
            break;
    ead_tpl_charge_bytes(run, at);
    return at;
}

static void copy_string(char *bytes, ead_mark *marks, tpl_value string) {
    memcpy(bytes, string.bytes, string.size);
    if (string.store)
        memcpy(marks, ead_tpl_marks(string.store, string.bytes), string.size * sizeof *marks);
    else
        for (size_t i = 0; i < string.size; i++)
            marks[i] = string.mark;
}

void ead_tpl_write_string(tpl_run *run, tpl_value string) {
    size_t at = ead_tpl_extend(run, string.size);
    copy_string(run->text.data + at, run->marks + at, string);
}

void ead_tpl_write_char(tpl_run *run, uint32_t code, ead_mark mark) {
    char bytes[4];
    ead_tpl_write(run, (ead_str){bytes, ead_utf8_encode(code, bytes)}, mark);
}

static tpl_value whole_store(tpl_store *store) {
    return (tpl_value){
        .kind = TPL_STRING, .size = (uint32_t)store->used, .bytes = store->bytes, .store = store};
}

tpl_value ead_tpl_take(tpl_run *run, size_t begin) {
    size_t size = run->text.size - begin;
    if (size == 0)
        return ead_tpl_literal("");
    tpl_store *store = ead_tpl_store(run, size, true);
    memcpy(store->bytes, run->text.data + begin, size);
    memcpy(ead_tpl_marks(store, store->bytes), run->marks + begin, size * sizeof *run->marks);
    store->used = size;
    ead_tpl_unwrite(run, begin);
    return whole_store(store);
}

static void store_string(tpl_run *run, tpl_store *store, tpl_value string) {
    ead_tpl_charge_bytes(run, string.size);
    char *end = store->bytes + store->used;
    copy_string(end, ead_tpl_marks(store, end), string);
    store->used += string.size;
}

tpl_value ead_tpl_concat(tpl_run *run, tpl_value a, tpl_value b) {
    size_t size = (size_t)a.size + b.size;
    ead_tpl_check_size(run, size);
    tpl_store *store = a.store;
    if (!store || a.bytes + a.size != store->bytes + store->used || b.size > store->capacity - store->used) {
        store = ead_tpl_store(run, size + a.size / 2 + 32, true);
        store_string(run, store, a);
    }
    store_string(run, store, b);
    return ead_tpl_substring(whole_store(store), store->used - size, store->used);
}

size_t ead_tpl_search(tpl_run *run, tpl_value string, tpl_value needle, size_t from) {
    const char *found = memmem(string.bytes + from, string.size - from, needle.bytes, needle.size);
    size_t at = found ? (size_t)(found - string.bytes) : string.size;
    ead_tpl_charge_bytes(run, at - from + needle.size);
    return found ? at : SIZE_MAX;
}

size_t ead_tpl_search_back(tpl_run *run, tpl_value string, tpl_value needle) {
    for (size_t end = string.size; end >= needle.size; end--) {
        ead_tpl_charge_bytes(run, needle.size);
        if (memcmp(string.bytes + end - needle.size, needle.bytes, needle.size) == 0)
            return end - needle.size;
    }
    return SIZE_MAX;
}

static bool strips(tpl_run *run, uint32_t code, tpl_value chars) {
    ead_tpl_charge(run, 1);
    if (!ead_tpl_given(chars))
        return ead_tpl_is_space(code);
    char bytes[4];
    tpl_value character = ead_tpl_string((ead_str){bytes, ead_utf8_encode(code, bytes)});
    return ead_tpl_search(run, chars, character, 0) != SIZE_MAX;
}

tpl_value ead_tpl_strip(tpl_run *run, tpl_value string, tpl_value chars, bool left, bool right) {
    if (ead_tpl_given(chars))
        ead_tpl_need(run, chars, TPL_STRING);
    ead_str text = ead_tpl_view(string);
    size_t begin = 0, end = text.size;
    for (size_t at = begin; left && at < end && strips(run, ead_tpl_next_char(text, &at), chars);)
        begin = at;
    for (size_t at = end; right && at > begin && strips(run, ead_tpl_previous_char(text, &at), chars);)
        end = at;
    return ead_tpl_substring(string, begin, end);
}

/* Finds the first or last separator: bytes begin to end. A run of whitespace counts as one. */
static bool find_separator(tpl_run *run, tpl_value string, tpl_value separator, bool last, ead_span *found) {
    if (ead_tpl_given(separator)) {
        size_t at =
            last ? ead_tpl_search_back(run, string, separator) : ead_tpl_search(run, string, separator, 0);
        *found = (ead_span){at, at + separator.size};
        return at != SIZE_MAX;
    }
    size_t near = skip(ead_tpl_view(string), last ? string.size : 0, last, false);
    size_t far = skip(ead_tpl_view(string), near, last, true);
    ead_tpl_charge(run, last ? string.size - far : far);
    *found = (ead_span){ead_min(near, far), ead_max(near, far)};
    return near != far;
}

tpl_value ead_tpl_split(tpl_run *run, tpl_value string, tpl_value separator, int64_t limit, bool from_right) {
    bool words = !ead_tpl_given(separator);
    if (words)
        string = ead_tpl_strip(run, string, separator, !from_right, from_right);
    else if (ead_tpl_need(run, separator, TPL_STRING).size == 0)
        ead_tpl_raise(run, "cannot split at an empty separator");
    tpl_value parts = TPL_EMPTY(TPL_LIST);
    for (ead_span cut; parts.size != limit && find_separator(run, string, separator, from_right, &cut);) {
        tpl_value before = ead_tpl_substring(string, 0, cut.begin);
        tpl_value after = ead_tpl_substring(string, cut.end, string.size);
        ead_tpl_push(run, &parts, from_right ? after : before);
        string = from_right ? before : after;
    }
    if (string.size || !words)
        ead_tpl_push(run, &parts, string);
    for (size_t i = 0; from_right && i < parts.size / 2; i++) {
        tpl_value part = parts.items[i];
        parts.items[i] = parts.items[parts.size - 1 - i];
        parts.items[parts.size - 1 - i] = part;
    }
    return parts;
}

static bool ends_line(uint32_t code) {
    return (code >= 0x0A && code <= 0x0D) || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

tpl_value ead_tpl_split_lines(tpl_run *run, tpl_value string, bool keep_ends) {
    ead_tpl_charge(run, string.size);
    tpl_value lines = TPL_EMPTY(TPL_LIST);
    size_t begin = 0;
    for (size_t at = 0; at < string.size;) {
        size_t end = at;
        uint32_t code = ead_tpl_next_char(ead_tpl_view(string), &at);
        if (!ends_line(code))
            continue;
        at += code == '\r' && at < string.size && string.bytes[at] == '\n';
        ead_tpl_push(run, &lines, ead_tpl_substring(string, begin, keep_ends ? at : end));
        begin = at;
    }
    if (begin < string.size)
        ead_tpl_push(run, &lines, ead_tpl_substring(string, begin, string.size));
    return lines;
}

static void count_replaced(tpl_run *run, tpl_value gone) {
    for (size_t at = 0; run->replaced && at < gone.size;) {
        const ead_mark mark = ead_tpl_mark_at(gone, at);
        run->replaced[mark] += !ead_tpl_is_space(ead_tpl_next_char(ead_tpl_view(gone), &at));
    }
}

tpl_value ead_tpl_replace(tpl_run *run, tpl_value string, tpl_value old, tpl_value with, int64_t limit) {
    size_t begin = run->text.size, done = 0, from = 0, at;
    int64_t count = 0;
    for (; count != limit && (at = ead_tpl_search(run, string, old, from)) != SIZE_MAX; count++) {
        ead_tpl_write_string(run, ead_tpl_substring(string, done, at));
        ead_tpl_write_string(run, with);
        count_replaced(run, ead_tpl_substring(string, at, at + old.size));
        from = done = at + old.size;
        if (old.size == 0 && at == string.size)
            limit = count + 1;
        else if (old.size == 0) /* it matches once between each two characters */
            ead_tpl_next_char(ead_tpl_view(string), &from);
    }
    if (count == 0)
        return string;
    ead_tpl_write_string(run, ead_tpl_substring(string, done, string.size));
    return ead_tpl_take(run, begin);
}

tpl_value ead_tpl_escape(tpl_run *run, tpl_value string) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (string.safe)
        return string;
    size_t begin = run->text.size;
    for (size_t at = 0; at < string.size; at++) {
        const char *found = memchr(special, string.bytes[at], sizeof special - 1);
        ead_str text = found ? ead_str_of(entities[found - special]) : (ead_str){string.bytes + at, 1};
        ead_tpl_write(run, text, ead_tpl_mark_at(string, at));
    }
    string = ead_tpl_take(run, begin);
    string.safe = true;
    return string;
}
