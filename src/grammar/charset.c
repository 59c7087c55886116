#include "grammar/charset.h"

#include <stdlib.h>
#include <strings.h>

#include "grammar/dfa.h"

void ead_charset_add(ead_work *work, ead_charset *set, const ead_charset *more) {
    for (size_t i = 0; i < more->count; i++)
        EAD_PUSH(work, *set, more->data[i]);
}

static int by_start(const void *a, const void *b) {
    const uint32_t x = ((const ead_range *)a)->low, y = ((const ead_range *)b)->low;
    return (x > y) - (x < y);
}

void ead_charset_sort(ead_work *work, ead_charset *set) {
    if (set->count < 2)
        return;
    ead_work_spend(work, 16 * set->count);
    qsort(set->data, set->count, sizeof *set->data, by_start);
    ead_range *last = set->data;
    for (const ead_range *range = last + 1; range < set->data + set->count; range++) {
        if (range->low > last->high + 1)
            *++last = *range;
        else if (range->high > last->high)
            last->high = range->high;
    }
    set->count = (size_t)(last - set->data) + 1;
}

void ead_charset_invert(ead_work *work, ead_charset *set) {
    ead_charset_sort(work, set);
    const size_t count = set->count;
    uint32_t low = 0;
    set->count = 0;
    for (size_t i = 0; i < count; i++) {
        const ead_range range = set->data[i];
        if (range.low > low)
            set->data[set->count++] = (ead_range){low, range.low - 1};
        low = range.high + 1;
    }
    if (low <= EAD_LAST_CODE)
        EAD_PUSH(work, *set, (ead_range){low, EAD_LAST_CODE});
}

/* ---- Properties. The tables are our own, since a library's would give other masks on other machines. ----
 */

static const char *const property_lines[] = {
#include "grammar/properties.inc"
};

static const char *const category_lines[] = {
#include "grammar/categories.inc"
};

bool ead_next_category_run(ead_category_run *run) {
    if (!run->rest || !*run->rest) {
        if (run->lines == EAD_COUNT(category_lines))
            return false;
        run->rest = category_lines[run->lines++];
    }
    char *end;
    run->codes.low = run->name ? run->codes.high + 1 : 0;
    run->name = run->rest;
    run->codes.high = run->codes.low + (uint32_t)strtoul(run->name + 2, &end, 10) - 1;
    run->rest = end + (*end == ' ');
    return true;
}

static bool add_category(ead_work *work, ead_charset *set, ead_str name, ead_dialect dialect) {
    if (name.size < 1 || name.size > 2)
        return false;
    ead_work_spend(work, 128 * EAD_COUNT(category_lines));
    bool known = false;
    for (ead_category_run run = {0}; ead_next_category_run(&run);) {
        const bool unassigned = memcmp(run.name, "Cn", 2) == 0;
        const bool named = !unassigned && memcmp(run.name, name.data, name.size) == 0;
        if (named || (unassigned && dialect == EAD_UNICODE))
            EAD_PUSH(work, *set, run.codes);
        known |= named;
    }
    return known;
}

/* Whether the name is one of the words before the line's colon. */
static bool is_named(const char *line, ead_str name) {
    for (size_t size; (size = strcspn(line, " :")) > 0; line += size + 1) {
        if (ead_str_equal((ead_str){line, size}, name))
            return true;
        if (line[size] == ':')
            break;
    }
    return false;
}

/* Adds ranges in hexadecimal, each after a space. */
static void add_listed(ead_work *work, ead_charset *set, const char *list) {
    for (char *end; *list; list = end) {
        const uint32_t low = (uint32_t)strtoul(list, &end, 16);
        const uint32_t high = *end == '-' ? (uint32_t)strtoul(end + 1, &end, 16) : low;
        ead_work_spend(work, 8);
        EAD_PUSH(work, *set, (ead_range){low, high});
    }
}

static bool add_long_category(ead_work *work, ead_charset *set, ead_str name, ead_dialect dialect) {
    static const char *const lines[] = {
        "Letter:L",
        "Cased_Letter LC L&:LuLlLt",
        "Uppercase_Letter:Lu",
        "Lowercase_Letter:Ll",
        "Titlecase_Letter:Lt",
        "Modifier_Letter:Lm",
        "Other_Letter:Lo",
        "Mark Combining_Mark:M",
        "Nonspacing_Mark:Mn",
        "Spacing_Mark:Mc",
        "Enclosing_Mark:Me",
        "Number:N",
        "Decimal_Number digit:Nd",
        "Letter_Number:Nl",
        "Other_Number:No",
        "Punctuation punct:P",
        "Connector_Punctuation:Pc",
        "Dash_Punctuation:Pd",
        "Open_Punctuation:Ps",
        "Close_Punctuation:Pe",
        "Initial_Punctuation:Pi",
        "Final_Punctuation:Pf",
        "Other_Punctuation:Po",
        "Symbol:S",
        "Math_Symbol:Sm",
        "Currency_Symbol:Sc",
        "Modifier_Symbol:Sk",
        "Other_Symbol:So",
        "Separator:Z",
        "Space_Separator:Zs",
        "Line_Separator:Zl",
        "Paragraph_Separator:Zp",
        "Other:C",
        "Control cntrl:Cc",
        "Format:Cf",
        "Surrogate:Cs",
        "Private_Use:Co",
    };
    for (size_t i = 0; i < EAD_COUNT(lines); i++) {
        if (!is_named(lines[i], name))
            continue;
        const ead_str names = ead_str_of(strchr(lines[i], ':') + 1);
        for (size_t at = 0; at < names.size; at += 2)
            add_category(work, set, (ead_str){names.data + at, ead_min(names.size, 2)}, dialect);
        return true;
    }
    return false;
}

static bool add_from_table(ead_work *work, ead_charset *set, ead_str name, ead_dialect dialect) {
    size_t at = 0;
    ead_work_spend(work, 8 * EAD_COUNT(property_lines));
    while (at < EAD_COUNT(property_lines) && !is_named(property_lines[at], name))
        at++;
    if (at == EAD_COUNT(property_lines))
        return false;
    add_listed(work, set, strchr(property_lines[at], ':') + 1);
    while (++at < EAD_COUNT(property_lines) && property_lines[at][0] == ' ')
        add_listed(work, set, property_lines[at]);
    /* No later character joins ASCII or its digits. */
    if (dialect == EAD_UNICODE && !ead_str_starts(name, "ASCII") && !ead_str_is(name, "AHex"))
        add_category(work, set, ead_str_of("Cn"), dialect);
    return true;
}

bool ead_charset_add_property(ead_work *work, ead_charset *set, ead_str name, ead_dialect dialect) {
    static const char *const prefixes[] = {"General_Category=", "gc=", "Script=", "sc=", "Is"};
    for (size_t i = 0; i < EAD_COUNT(prefixes); i++)
        if (ead_str_starts(name, prefixes[i]))
            name = (ead_str){name.data + strlen(prefixes[i]), name.size - strlen(prefixes[i])};
    const size_t before = set->count;
    if (add_category(work, set, name, dialect))
        return true;
    set->count = before;
    return add_long_category(work, set, name, dialect) || add_from_table(work, set, name, dialect) ||
           ead_charset_add_posix(work, set, name); /* as in Java's \p{Alnum} */
}

bool ead_charset_add_posix(ead_work *work, ead_charset *set, ead_str name) {
    static const char *const lines[] = {
        "alnum: 30-39 41-5A 61-7A",
        "alpha: 41-5A 61-7A",
        "ascii: 0-7F",
        "blank: 9 20",
        "cntrl: 0-1F 7F",
        "digit: 30-39",
        "graph: 21-7E",
        "lower: 61-7A",
        "print: 20-7E",
        "punct: 21-2F 3A-40 5B-60 7B-7E",
        "space: 9-D 20",
        "upper: 41-5A",
        "word: 30-39 41-5A 5F 61-7A",
        "xdigit: 30-39 41-46 61-66",
    };
    for (size_t i = 0; i < EAD_COUNT(lines); i++) {
        if (strcspn(lines[i], ":") == name.size && strncasecmp(lines[i], name.data, name.size) == 0) {
            add_listed(work, set, lines[i] + name.size + 1);
            return true;
        }
    }
    return false;
}

/* ---- Cases ---- */

static const struct {
    int32_t low, high, stride, shift;
} foldings[] = {
#include "grammar/foldings.inc"
};

/* The first of `count` sorted ranges that does not end below the code. */
static size_t range_from(const ead_range *ranges, size_t count, uint32_t code) {
    size_t low = 0;
    while (low < count) {
        const size_t middle = low + (count - low) / 2;
        if (ranges[middle].high < code)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* Adds what the set's characters fold to, or with `backwards` what folds to them. */
static void add_folded(ead_work *work, ead_charset *set, bool backwards) {
    ead_charset_sort(work, set);
    ead_work_spend(work, EAD_COUNT(foldings));
    const size_t count = set->count;
    for (size_t f = 0; f < EAD_COUNT(foldings); f++) {
        const int32_t shift = backwards ? -foldings[f].shift : foldings[f].shift;
        const uint32_t low = (uint32_t)(foldings[f].low - (backwards ? shift : 0));
        const uint32_t high = low + (uint32_t)(foldings[f].high - foldings[f].low);
        for (size_t i = range_from(set->data, count, low); i < count && set->data[i].low <= high; i++) {
            const uint32_t last = (uint32_t)ead_min(high, set->data[i].high);
            for (uint32_t code = (uint32_t)ead_max(low, set->data[i].low); code <= last; code++)
                if ((code - low) % (uint32_t)foldings[f].stride == 0)
                    EAD_PUSH(work, *set, (ead_range){code + (uint32_t)shift, code + (uint32_t)shift});
        }
    }
}

void ead_charset_add_cases(ead_work *work, ead_charset *set) {
    add_folded(work, set, false);
    add_folded(work, set, true);
}

/* ---- Classes ---- */

void ead_charset_add_class(ead_work *work, ead_charset *set, char name, ead_dialect dialect) {
    enum { E = 1 << EAD_ECMASCRIPT, U = 1 << EAD_UNICODE };
    static const struct {
        char name, dialects;
        ead_range range;
    } ranges[] = {
        {'d', E | U, {'0', '9'}},
        {'w', E | U, {'0', '9'}},
        {'w', E | U, {'A', 'Z'}},
        {'w', E | U, {'_', '_'}},
        {'w', E | U, {'a', 'z'}},
        {'w', U, {0x200C, 0x200D}}, /* Rust adds the joiners, and letters in circles and squares */
        {'w', U, {0x24B6, 0x24E9}},
        {'w', U, {0x1F130, 0x1F189}},
        {'s', E | U, {'\t', '\r'}},
        {'s', U, {0x1C, 0x1F}},
        {'s', E | U, {' ', ' '}},
        {'s', U, {0x85, 0x85}},
        {'s', E | U, {0xA0, 0xA0}},
        {'s', E | U, {0x1680, 0x1680}},
        {'s', E | U, {0x2000, 0x200A}},
        {'s', E | U, {0x2028, 0x2029}},
        {'s', E | U, {0x202F, 0x202F}},
        {'s', E | U, {0x205F, 0x205F}},
        {'s', E | U, {0x3000, 0x3000}},
        {'s', E, {0xFEFF, 0xFEFF}},
        {'.', E | U, {0, '\n' - 1}},
        {'.', E, {'\n' + 1, '\r' - 1}},
        {'.', E, {'\r' + 1, 0x2027}},
        {'.', E, {0x202A, EAD_LAST_CODE}},
        {'.', U, {'\n' + 1, EAD_LAST_CODE}},
    };
    static const char *const word[] = {"L", "M", "N", "Pc"};
    for (size_t i = 0; i < EAD_COUNT(ranges); i++)
        if (ranges[i].name == name && ranges[i].dialects >> dialect & 1)
            EAD_PUSH(work, *set, ranges[i].range);
    if (dialect == EAD_UNICODE && name == 'd')
        add_category(work, set, ead_str_of("Nd"), dialect);
    for (size_t i = 0; dialect == EAD_UNICODE && name == 'w' && i < EAD_COUNT(word); i++)
        add_category(work, set, ead_str_of(word[i]), i ? EAD_ECMASCRIPT : dialect); /* the unassigned once */
}
