/* Reads ECMAScript's syntax, as with its flag u. What that makes an error has the meaning that it has in
 * Python, Rust and PCRE, or in ECMAScript without the flag. */
#include <stdlib.h>

#include "base/utf8.h"
#include "grammar/pattern.h"

enum { MOST_BYTES = 1 << 16, MOST_DEPTH = 64 };

/* In the order of their letters in take_flags. */
enum { IGNORE_CASE = 1, MULTILINE = 2, DOT_ALL = 4, VERBOSE = 8 };

typedef struct {
    ead_work *work;
    ead_interner *sets;
    ead_str text;
    size_t at, depth;
    unsigned flags;
    bool generous;     /* it flips inside a negative lookaround */
    bool heeds_python; /* as grammar 1 does */

    ead_charset class[EAD_DIALECTS]; /* the one being read */
    ead_charset literals;            /* its characters and ranges, which are the same in both */
    bool needs_unicode;              /* false where the result can only be ECMAScript's */
    bool has_opposite; /* \D or \W, which a class may join with \d or \w to mean any character */
} pattern_parser;

static _Noreturn void malformed(const pattern_parser *p, const char *what) {
    ead_work_fail(p->work, EAD_ERR_ARG, "%s, at byte %zu of the pattern", what, p->at);
}

static _Noreturn void unsupported(const pattern_parser *p, const char *what) {
    ead_work_fail(p->work, EAD_ERR_UNSUPPORTED, "%s cannot be enforced, at byte %zu of the pattern", what,
                  p->at);
}

static bool sees(const pattern_parser *p, const char *text) {
    return ead_str_starts((ead_str){p->text.data + p->at, p->text.size - p->at}, text);
}

static bool takes(pattern_parser *p, const char *text) {
    const bool seen = sees(p, text);
    p->at += seen ? strlen(text) : 0;
    return seen;
}

static bool sees_one_of(const pattern_parser *p, const char *bytes) {
    return p->at < p->text.size && p->text.data[p->at] && strchr(bytes, p->text.data[p->at]);
}

static uint32_t take_character(pattern_parser *p) {
    uint32_t code;
    if (p->at == p->text.size)
        malformed(p, "the end comes too soon");
    const int size = ead_utf8_decode(p->text.data + p->at, p->text.size - p->at, &code);
    if (size <= 0)
        malformed(p, "invalid UTF-8");
    p->at += (size_t)size;
    return code;
}

/* ---- Nodes ---- */

static ead_regex *make(pattern_parser *p, ead_regex_kind kind, ead_regex *last) {
    ead_regex *node;
    EAD_NEW(p->work, node, 1);
    *node = (ead_regex){.kind = kind, .last = last};
    return node;
}

static void append(ead_regex *whole, ead_regex *part) {
    part->previous = whole->last;
    whole->last = part;
}

static ead_regex *make_pair(pattern_parser *p, ead_regex_kind kind, ead_regex *first, ead_regex *second) {
    ead_regex *node = make(p, kind, first);
    append(node, second);
    return node;
}

static ead_regex *make_set(pattern_parser *p, const ead_range *ranges, size_t count) {
    ead_regex *node = make(p, EAD_RE_SET, NULL);
    node->set = ead_intern(p->work, p->sets, ranges, count * sizeof *ranges);
    return node;
}

static ead_regex *make_look(pattern_parser *p, ead_regex_kind kind, bool negated, ead_regex *inside) {
    ead_regex *node = make(p, kind, inside);
    node->negated = negated;
    return node;
}

static ead_regex *make_repeat(pattern_parser *p, ead_regex *inside, uint32_t min, uint32_t max) {
    ead_regex *node = make(p, EAD_RE_REPEAT, inside);
    node->min = min;
    node->max = max;
    return node;
}

/* ---- Characters and classes ---- */

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static uint32_t take_hex(pattern_parser *p, size_t fewest, size_t most) {
    char digits[9] = "";
    size_t count = 0;
    while (count < most && sees_one_of(p, DIGITS "abcdefABCDEF"))
        digits[count++] = p->text.data[p->at++];
    const unsigned long code = strtoul(digits, NULL, 16);
    if (count < fewest || code > EAD_LAST_CODE)
        malformed(p, "a bad hexadecimal escape");
    return (uint32_t)code;
}

static uint32_t take_braced_hex(pattern_parser *p) {
    const uint32_t code = take_hex(p, 1, 6);
    if (!takes(p, "}"))
        malformed(p, "an escape's { has no }");
    return code;
}

static uint32_t take_unicode_escape(pattern_parser *p) {
    const uint32_t high = take_hex(p, 4, 4);
    const size_t after = p->at;
    const uint32_t low = high >> 10 == 0xD800 >> 10 && takes(p, "\\u") ? take_hex(p, 4, 4) : 0;
    if (low >> 10 == 0xDC00 >> 10)
        return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
    p->at = after;
    return high;
}

static uint32_t take_escape(pattern_parser *p) {
    static const char names[] = "abefnrtv", codes[] = "\a\b\x1B\f\n\r\t\v";
    if (sees_one_of(p, names))
        return (uint32_t)codes[strchr(names, p->text.data[p->at++]) - names];
    if (takes(p, "x{") || takes(p, "u{"))
        return take_braced_hex(p);
    if (takes(p, "x"))
        return take_hex(p, 2, 2);
    if (takes(p, "u"))
        return take_unicode_escape(p);
    if (takes(p, "U"))
        return take_hex(p, 8, 8);
    if (takes(p, "c")) {
        if (!sees_one_of(p, LETTERS))
            malformed(p, "\\c has no letter");
        return take_character(p) % 32;
    }
    if (takes(p, "0")) {
        uint32_t code = 0;
        for (size_t i = 0; i < 2 && sees_one_of(p, "01234567"); i++)
            code = code * 8 + take_character(p) - '0';
        return code;
    }
    if (sees_one_of(p, DIGITS "k"))
        unsupported(p, "a backreference");
    if (sees_one_of(p, LETTERS))
        malformed(p, "an unknown escape");
    return take_character(p);
}

static uint32_t take_literal(pattern_parser *p) {
    return takes(p, "\\") ? take_escape(p) : take_character(p);
}

static ead_str take_property(pattern_parser *p) {
    const bool braced = takes(p, "{");
    const size_t start = p->at;
    take_character(p);
    while (braced && !sees(p, "}"))
        take_character(p);
    const ead_str name = {p->text.data + start, p->at - start};
    p->at += braced;
    return name;
}

/* Frees the set. */
static void add_named(pattern_parser *p, ead_dialect dialect, ead_charset set, bool opposite) {
    if (p->flags & IGNORE_CASE)
        ead_charset_add_cases(p->work, &set);
    if (opposite)
        ead_charset_invert(p->work, &set);
    ead_charset_add(p->work, &p->class[dialect], &set);
    ead_work_free(p->work, set.data);
}

static bool sees_named_class(pattern_parser *p) {
    if (!takes(p, "\\"))
        return false;
    const bool seen = sees_one_of(p, "dDwWsSpP");
    p->at--;
    return seen;
}

/* Takes \d, \w, \s, \p{...} or one of their opposites, if that is next. */
static bool take_named_class(pattern_parser *p) {
    if (!sees_named_class(p))
        return false;
    p->at++;
    const bool opposite = sees_one_of(p, "DWSP");
    const char name = (char)(p->text.data[p->at++] | ('a' ^ 'A'));
    const ead_str property = name == 'p' ? take_property(p) : (ead_str){"", 0};
    const bool differs = p->heeds_python && (p->needs_unicode || name == 's');
    for (ead_dialect d = 0; d < EAD_DIALECTS; d++) {
        ead_charset set = {0};
        if (name != 'p')
            ead_charset_add_class(p->work, &set, name, differs ? d : EAD_ECMASCRIPT);
        else if (!ead_charset_add_property(p->work, &set, property, d))
            unsupported(p, "this property");
        add_named(p, d, set, opposite);
    }
    return true;
}

/* Takes [:alpha:], [:^alpha:] or the like, if that is next. */
static bool take_posix_class(pattern_parser *p) {
    const size_t start = p->at;
    if (!takes(p, "[:"))
        return false;
    const bool opposite = takes(p, "^");
    ead_str name = {p->text.data + p->at, 0};
    for (; sees_one_of(p, LETTERS); p->at++)
        name.size++;
    if (name.size == 0 || !takes(p, ":]")) {
        p->at = start;
        return false;
    }
    for (ead_dialect d = 0; d < EAD_DIALECTS; d++) {
        ead_charset set = {0};
        if (!ead_charset_add_posix(p->work, &set, name))
            malformed(p, "an unknown POSIX class");
        add_named(p, d, set, opposite);
    }
    return true;
}

/* In ECMAScript [] and [^] are whole classes. Elsewhere the ] is a member, and so it is here if the other
 * reading would leave a stray ]. */
static bool sees_leading_bracket(const pattern_parser *p) {
    for (size_t at = p->at + 1; sees(p, "]") && at < p->text.size; at += 1 + (p->text.data[at] == '\\'))
        if (p->text.data[at] == '[' || p->text.data[at] == ']')
            return p->text.data[at] == ']';
    return false;
}

static void refuse_operation(const pattern_parser *p, bool after_class) {
    static const char *const operations[] = {"&&[", "~~[", "--[", "&&\\p", "&&\\P", "--\\p", "--\\P"};
    bool seen = after_class && sees(p, "--") && !sees(p, "--]");
    for (size_t i = 0; i < EAD_COUNT(operations); i++)
        seen |= sees(p, operations[i]);
    if (seen)
        unsupported(p, "an operation on sets, which dialects read differently,");
}

static void take_members(pattern_parser *p) {
    bool after_class = false;
    for (bool leading = sees_leading_bracket(p); leading || !takes(p, "]"); leading = false) {
        refuse_operation(p, after_class);
        after_class = take_named_class(p) || take_posix_class(p);
        if (after_class)
            continue;
        const uint32_t low = take_literal(p);
        uint32_t high = low;
        refuse_operation(p, false);
        if (!sees(p, "-]") && takes(p, "-")) {
            if (sees_named_class(p))
                EAD_PUSH(p->work, p->literals, (ead_range){'-', '-'});
            else
                high = take_literal(p);
        }
        if (high < low)
            malformed(p, "a range runs backwards");
        EAD_PUSH(p->work, p->literals, (ead_range){low, high});
    }
}

static ead_regex *take_set(pattern_parser *p) {
    ead_charset *set = &p->class[EAD_ECMASCRIPT], *other = &p->class[EAD_UNICODE];
    set->count = other->count = p->literals.count = 0;
    const bool negated = takes(p, "[^");
    p->needs_unicode = negated != p->generous || p->has_opposite;
    if (negated || takes(p, "[")) {
        take_members(p);
    } else if (takes(p, ".")) {
        if (p->flags & DOT_ALL)
            return make_set(p, &(ead_range){0, EAD_LAST_CODE}, 1);
        for (ead_dialect d = 0; d < EAD_DIALECTS; d++)
            ead_charset_add_class(p->work, &p->class[d], '.', p->heeds_python ? d : EAD_ECMASCRIPT);
    } else if (!take_named_class(p)) {
        const uint32_t code = take_literal(p);
        EAD_PUSH(p->work, p->literals, (ead_range){code, code});
    }
    if (p->flags & IGNORE_CASE)
        ead_charset_add_cases(p->work, &p->literals);
    ead_charset_add(p->work, set, &p->literals);
    ead_charset_add(p->work, other, &p->literals);
    /* An intersection is the opposite of the union of the opposites. */
    if (negated == p->generous) {
        ead_charset_invert(p->work, set);
        ead_charset_invert(p->work, other);
    }
    ead_charset_add(p->work, set, other);
    (p->generous ? ead_charset_sort : ead_charset_invert)(p->work, set);
    return make_set(p, set->data, set->count);
}

/* ---- Assertions ---- */

/* For \b, a word character is on one side and not on the other. For \B, both sides are alike. */
static ead_regex *make_boundary(pattern_parser *p, bool alike) {
    ead_charset *word = &p->literals;
    word->count = 0;
    ead_charset_add_class(p->work, word, 'w', EAD_ECMASCRIPT);
    if (p->flags & IGNORE_CASE)
        ead_charset_add_cases(p->work, word);
    ead_charset_sort(p->work, word);
    ead_regex *set = make_set(p, word->data, word->count), *either = make(p, EAD_RE_EITHER, NULL);
    for (size_t negated = 0; negated < 2; negated++) {
        ead_regex *behind = make_look(p, EAD_RE_BEHIND, negated, set);
        ead_regex *ahead = make_look(p, EAD_RE_AHEAD, negated == alike, set);
        append(either, make_pair(p, EAD_RE_SEQUENCE, behind, ahead));
    }
    return either;
}

/* At the edge of a line, no character that the dot matches is on that side. */
static ead_regex *make_line_edge(pattern_parser *p, ead_regex_kind side) {
    p->literals.count = 0;
    ead_charset_add_class(p->work, &p->literals, '.', EAD_ECMASCRIPT);
    return make_look(p, side, true, make_set(p, p->literals.data, p->literals.count));
}

/* NULL if none is next. */
static ead_regex *take_assertion(pattern_parser *p) {
    if (p->flags & MULTILINE && sees_one_of(p, "^$"))
        return make_line_edge(p, take_character(p) == '^' ? EAD_RE_BEHIND : EAD_RE_AHEAD);
    if (takes(p, "^") || takes(p, "\\A"))
        return make(p, EAD_RE_START, NULL);
    if (takes(p, "$"))
        return make(p, p->generous && p->heeds_python ? EAD_RE_LINE_END : EAD_RE_END, NULL);
    if (takes(p, "\\Z") || takes(p, "\\z"))
        return make(p, EAD_RE_END, NULL);
    const bool alike = takes(p, "\\B");
    return alike || takes(p, "\\b") ? make_boundary(p, alike) : NULL;
}

/* ---- Structure ---- */

static ead_regex *take_either(pattern_parser *p);

static void skip_comments(pattern_parser *p) {
    for (;;) {
        if (takes(p, "(?#")) {
            while (!takes(p, ")"))
                take_character(p);
        } else if (p->flags & VERBOSE && takes(p, "#")) {
            while (p->at < p->text.size && !takes(p, "\n"))
                take_character(p);
        } else if (p->flags & VERBOSE && sees_one_of(p, " \t\n\r\f\v")) {
            p->at++;
        } else {
            return;
        }
    }
}

/* Takes the i-s of (?i-s) or (?i-s:...). The flag u is always on. */
static void take_flags(pattern_parser *p) {
    static const char letters[] = "imsx";
    for (bool on = true; !sees_one_of(p, ":)");) {
        if (sees_one_of(p, letters)) {
            const unsigned flag = 1u << (strchr(letters, p->text.data[p->at++]) - letters);
            p->flags = on ? p->flags | flag : p->flags & ~flag;
        } else if (on && takes(p, "-")) {
            on = false;
        } else if (!on || !takes(p, "u")) {
            unsupported(p, "a flag other than i, m, s, u and x, or a group of this kind,");
        }
    }
}

static void take_group_name(pattern_parser *p) {
    while (sees_one_of(p, LETTERS DIGITS "_$") || (p->at < p->text.size && p->text.data[p->at] & 0x80))
        take_character(p);
    if (!takes(p, ">"))
        malformed(p, "a group's name has no >");
}

/* NULL for flags alone, which hold to the end of the group that they are in. */
static ead_regex *take_group(pattern_parser *p) {
    const unsigned outer_flags = p->flags;
    ead_regex *node = make(p, EAD_RE_SEQUENCE, NULL);
    node->negated = sees(p, "?!") || sees(p, "?<!");
    if (takes(p, "?=") || takes(p, "?!")) {
        node->kind = EAD_RE_AHEAD;
    } else if (takes(p, "?<=") || takes(p, "?<!")) {
        node->kind = EAD_RE_BEHIND;
    } else if (takes(p, "?<") || takes(p, "?P<")) {
        take_group_name(p);
    } else if (takes(p, "?")) {
        take_flags(p);
        if (take_character(p) == ')')
            return NULL;
    }
    if (++p->depth > MOST_DEPTH)
        ead_work_fail(p->work, EAD_ERR_UNSUPPORTED, "the pattern's groups nest more than %d deep",
                      MOST_DEPTH);
    p->generous ^= node->negated;
    node->last = take_either(p);
    p->generous ^= node->negated;
    if (!takes(p, ")"))
        malformed(p, "a ( has no )");
    p->depth--;
    p->flags = outer_flags;
    return node;
}

static bool take_count(pattern_parser *p, uint32_t *count) {
    if (!sees_one_of(p, DIGITS))
        return false;
    for (*count = 0; sees_one_of(p, DIGITS); p->at++)
        *count = (uint32_t)ead_min(*count * 10ull + (uint32_t)(p->text.data[p->at] - '0'), EAD_UNBOUNDED - 1);
    return true;
}

/* A brace that begins no count stands for itself. */
static bool take_quantifier(pattern_parser *p, uint32_t *min, uint32_t *max) {
    *min = sees(p, "+");
    *max = sees(p, "?") ? 1 : EAD_UNBOUNDED;
    if (takes(p, "*") || takes(p, "+") || takes(p, "?"))
        return true;
    const size_t start = p->at;
    if (!takes(p, "{"))
        return false;
    const bool has_min = take_count(p, min), has_comma = takes(p, ",");
    if (has_comma)
        take_count(p, max);
    else
        *max = *min;
    if (!(has_min || has_comma) || !takes(p, "}")) {
        p->at = start;
        return false;
    }
    if (*max < *min)
        malformed(p, "a count's maximum is below its minimum");
    return true;
}

/* A possessive repeat of one character stops only at its maximum, or before some other character. The set,
 * which is at `start`, is read again, since a negation takes the characters that only might be in it. */
static ead_regex *make_possessive(pattern_parser *p, ead_regex *repeat, size_t start) {
    if (repeat->last->kind != EAD_RE_SET)
        unsupported(p, "a possessive quantifier on a group");
    const size_t end = p->at;
    p->at = start;
    p->generous = !p->generous;
    ead_regex *stop = make_look(p, EAD_RE_AHEAD, true, take_set(p));
    p->generous = !p->generous;
    p->at = end;
    ead_regex *stopped = make_pair(p, EAD_RE_SEQUENCE, repeat, stop);
    if (repeat->max == EAD_UNBOUNDED)
        return stopped;
    return make_pair(p, EAD_RE_EITHER, stopped, make_repeat(p, repeat->last, repeat->max, repeat->max));
}

/* NULL for flags alone. */
static ead_regex *take_term(pattern_parser *p) {
    uint32_t min, max;
    ead_regex *node = take_assertion(p);
    if (node)
        return node;
    if (take_quantifier(p, &min, &max))
        malformed(p, "nothing to repeat");
    const size_t start = p->at;
    node = takes(p, "(") ? take_group(p) : take_set(p);
    skip_comments(p);
    if (!node || !take_quantifier(p, &min, &max))
        return node;
    node = make_repeat(p, node, min, max);
    if (takes(p, "?")) /* a lazy one matches the same strings */
        return node;
    return takes(p, "+") ? make_possessive(p, node, start) : node;
}

static ead_regex *take_either(pattern_parser *p) {
    ead_regex *either = make(p, EAD_RE_EITHER, NULL);
    do {
        ead_regex *sequence = make(p, EAD_RE_SEQUENCE, NULL);
        for (skip_comments(p); p->at < p->text.size && !sees_one_of(p, "|)"); skip_comments(p)) {
            ead_regex *term = take_term(p);
            if (term)
                append(sequence, term);
        }
        append(either, sequence);
    } while (takes(p, "|"));
    return either;
}

ead_regex *ead_regex_parse(ead_work *work, ead_str pattern, bool generous, uint32_t grammar,
                           ead_interner *sets) {
    if (pattern.size > MOST_BYTES)
        ead_work_fail(work, EAD_ERR_UNSUPPORTED, "the pattern has more than %d bytes", MOST_BYTES);
    ead_work_spend(work, 32 * pattern.size);
    pattern_parser p = {
        .work = work, .sets = sets, .text = pattern, .generous = generous, .heeds_python = grammar == 1};
    p.has_opposite =
        memmem(pattern.data, pattern.size, "\\D", 2) || memmem(pattern.data, pattern.size, "\\W", 2);
    ead_regex *whole = take_either(&p);
    if (p.at < pattern.size)
        malformed(&p, "a ) has no (");
    for (size_t d = 0; d < EAD_DIALECTS; d++)
        ead_work_free(work, p.class[d].data);
    ead_work_free(work, p.literals.data);
    return whole;
}
