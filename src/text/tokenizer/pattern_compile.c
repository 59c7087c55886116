/* From a pattern's text to its program, by recursive descent. Only syntax that the usual engines read alike
 * is accepted, so that a pattern means here what it meant where the model was trained. */
#include "base/utf8.h"
#include "text/tokenizer/pattern_program.h"

enum { MOST_OPS = 4096, DEEPEST = 32, MOST_REPEATS = 65535, LAST_CODE = 0x10FFFF };

#define ALL_CATEGORIES ((1u << EAD_CATEGORIES) - 1)
#define SEPARATORS (1u << EAD_ZS | 1u << EAD_ZL | 1u << EAD_ZP)

typedef struct {
    ead_pattern *pattern;
    ead_str rest;
    size_t depth; /* of groups */
    bool caseless;
    ead_error *err;
} pattern_compiler;

/* How many characters a part of the pattern matches. */
typedef struct {
    size_t least;
    bool fixed;
} width;

/* Reading */

static bool is_one_of(ead_str text, size_t at, const char *set) {
    return at < text.size && text.data[at] && strchr(set, text.data[at]);
}

static void skip(pattern_compiler *c, size_t size) {
    c->rest = (ead_str){c->rest.data + size, c->rest.size - size};
}

static bool accept(pattern_compiler *c, const char *text) {
    const bool found = ead_str_starts(c->rest, text);
    if (found)
        skip(c, strlen(text));
    return found;
}

/* Reads at most `most` digits at *at and moves past them. A number that is too large for any use stays so. */
static uint32_t read_number(ead_str text, size_t *at, uint32_t base, size_t most) {
    uint32_t value = 0;
    for (; most > 0 && is_one_of(text, *at, base == 16 ? "0123456789abcdefABCDEF" : "0123456789"); most--) {
        const char digit = text.data[(*at)++];
        value = value * base + (uint32_t)(digit <= '9' ? digit - '0' : (digit | 32) - 'a' + 10);
        value = (uint32_t)ead_min(value, LAST_CODE + 1);
    }
    return value;
}

static ead_status refuse_syntax(const pattern_compiler *c) {
    return ead_fail(c->err, EAD_ERR_UNSUPPORTED,
                    "has syntax at '%.*s' that is not supported, since regex engines disagree on it",
                    (int)ead_min(c->rest.size, 12), c->rest.data);
}

static ead_status fail_invalid(const pattern_compiler *c, const char *why) {
    return ead_fail(c->err, EAD_ERR_FORMAT, "is invalid: %s", why);
}

/* Writing */

/* Puts an operation at `at`, and moves those from there on up. */
static ead_status insert(pattern_compiler *c, size_t at, ead_pattern_op op) {
    ead_pattern *p = c->pattern;
    if (p->n_ops == MOST_OPS)
        return ead_fail(c->err, EAD_ERR_UNSUPPORTED, "is too large: it has more than %d parts", MOST_OPS);
    if (!EAD_RESERVE(p->ops, p->ops_capacity, p->n_ops + 1))
        return ead_fail_nomem(c->err);
    memmove(p->ops + at + 1, p->ops + at, (p->n_ops - at) * sizeof *p->ops);
    p->ops[at] = op;
    p->n_ops++;
    return EAD_OK;
}

static ead_status append(pattern_compiler *c, ead_pattern_op op) {
    return insert(c, c->pattern->n_ops, op);
}

/* Makes the end of the program so far the target of the operation at `at`. */
static void aim_at_end(pattern_compiler *c, size_t at) {
    c->pattern->ops[at].target = (int32_t)(c->pattern->n_ops - at);
}

/* Makes the operations from `begin` on the body of one that matches them alone. */
static ead_status enclose(pattern_compiler *c, size_t begin, ead_instruction_kind kind) {
    EAD_TRY(insert(c, begin, (ead_pattern_op){.kind = kind}));
    EAD_TRY(append(c, (ead_pattern_op){.kind = EAD_DO_MATCH}));
    aim_at_end(c, begin);
    return EAD_OK;
}

static ead_status append_one_of(pattern_compiler *c, ead_code_set set) {
    return append(c, (ead_pattern_op){.kind = EAD_DO_RUN, .least = 1, .most = 1, .set = set});
}

/* Sets of characters. Only the newest set may gain ranges. */

static ead_code_set new_set(const pattern_compiler *c) {
    return (ead_code_set){.first_range = (uint32_t)c->pattern->n_ranges,
                          .wide = {.low = LAST_CODE, .high = 0}};
}

static ead_status add_ranges(pattern_compiler *c, ead_code_set *set, const ead_code_range *ranges,
                             size_t count) {
    ead_pattern *p = c->pattern;
    if (!EAD_RESERVE(p->ranges, p->ranges_capacity, p->n_ranges + count))
        return ead_fail_nomem(c->err);
    memcpy(p->ranges + p->n_ranges, ranges, count * sizeof *ranges);
    p->n_ranges += count;
    set->n_ranges += (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].high < 0x80)
            continue;
        set->wide.low = (uint32_t)ead_min(set->wide.low, ranges[i].low);
        set->wide.high = (uint32_t)ead_max(set->wide.high, ranges[i].high);
    }
    return EAD_OK;
}

static ead_status add_code(pattern_compiler *c, ead_code_set *set, uint32_t code) {
    return add_ranges(c, set, &(ead_code_range){code, code}, 1);
}

/* Caseless text is ASCII, and two characters outside ASCII fold into it. */
static ead_status add_in_either_case(pattern_compiler *c, ead_code_set *set, ead_code_range range) {
    enum { LONG_S = 0x17F, KELVIN = 0x212A };
    EAD_TRY(add_ranges(c, set, &range, 1));
    for (uint32_t code = range.low; c->caseless && code <= range.high; code++) {
        const uint32_t lower = code | 32;
        if (lower >= 'a' && lower <= 'z')
            EAD_TRY(add_code(c, set, code ^ 32));
        if (lower == 's' || lower == 'k')
            EAD_TRY(add_code(c, set, lower == 's' ? LONG_S : KELVIN));
    }
    return EAD_OK;
}

/* Unicode's White_Space is the separators and six of the control characters. */
static ead_status add_white_space(pattern_compiler *c, ead_code_set *set, bool negated) {
    static const ead_code_range spaces[] = {{'\t', '\r'}, {0x85, 0x85}};
    static const ead_code_range others[] = {{0, '\t' - 1}, {'\r' + 1, 0x1F}, {0x7F, 0x84}, {0x86, 0x9F}};
    set->categories |= negated ? ALL_CATEGORIES & ~(SEPARATORS | 1u << EAD_CC) : SEPARATORS;
    return negated ? add_ranges(c, set, others, EAD_COUNT(others))
                   : add_ranges(c, set, spaces, EAD_COUNT(spaces));
}

static bool at_class_escape(const pattern_compiler *c) {
    return is_one_of(c->rest, 0, "\\") && is_one_of(c->rest, 1, "sSdDpP");
}

/* Reads \s, \d or \p{..} with a general category, or the opposite of one. */
static ead_status read_class_escape(pattern_compiler *c, ead_code_set *set) {
    const ead_str s = c->rest;
    const bool negated = is_one_of(s, 1, "SDP");
    if (is_one_of(s, 1, "sS")) {
        skip(c, 2);
        return add_white_space(c, set, negated);
    }
    uint32_t categories = 1u << EAD_ND;
    size_t size = 2;
    if (is_one_of(s, 1, "pP")) {
        size = is_one_of(s, 4, "}") ? 5 : 6;
        const bool braced = is_one_of(s, 2, "{") && is_one_of(s, size - 1, "}");
        categories = braced ? ead_categories_named((ead_str){s.data + 3, size - 4}) : 0;
    }
    if (!categories)
        return refuse_syntax(c);
    set->categories |= negated ? ALL_CATEGORIES & ~categories : categories;
    skip(c, size);
    return EAD_OK;
}

/* Reads \uHHHH, \x{H...} or \xHH. The last is a byte to Oniguruma, and so a character only below 0x80. */
static ead_status read_code_point(pattern_compiler *c, uint32_t *code) {
    const ead_str s = c->rest;
    size_t at = 2;
    bool valid;
    if (s.data[1] == 'u') {
        *code = read_number(s, &at, 16, 4);
        valid = at == 6;
    } else if (is_one_of(s, at, "{")) {
        at++;
        *code = read_number(s, &at, 16, 8);
        valid = at > 3 && is_one_of(s, at, "}");
        at++;
    } else {
        *code = read_number(s, &at, 16, 2);
        valid = at == 4 && *code < 0x80;
    }
    if (!valid)
        return refuse_syntax(c);
    skip(c, at);
    return *code > LAST_CODE || ead_category_of(*code) == EAD_CS ? fail_invalid(c, "a code is no character")
                                                                 : EAD_OK;
}

static ead_status read_plain(pattern_compiler *c, uint32_t *code) {
    const int length = ead_utf8_decode(c->rest.data, c->rest.size, code);
    if (length <= 0)
        return fail_invalid(c, "it is not UTF-8");
    skip(c, (size_t)length);
    return EAD_OK;
}

/* Reads a character, or an escape that stands for one. */
static ead_status read_character(pattern_compiler *c, uint32_t *code) {
    static const char letters[] = "rntf", controls[] = "\r\n\t\f";
    const ead_str s = c->rest;
    if (s.data[0] != '\\')
        return read_plain(c, code);
    if (is_one_of(s, 1, "xu"))
        return read_code_point(c, code);
    if (is_one_of(s, 1, letters))
        *code = (uint8_t)controls[strchr(letters, s.data[1]) - letters];
    else if (is_one_of(s, 1, " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"))
        *code = (uint8_t)s.data[1];
    else
        return refuse_syntax(c);
    skip(c, 2);
    return EAD_OK;
}

/* Oniguruma folds case fully, so that ß is "ss" and a ligature is its letters. Caseless matching is
 * therefore kept to ASCII that spells none of those. */
static ead_status check_folding(const pattern_compiler *c, bool in_class) {
    const ead_str s = c->rest;
    const bool ligature = (is_one_of(s, 0, "sS") && is_one_of(s, 1, "sStT")) ||
                          (is_one_of(s, 0, "fF") && is_one_of(s, 1, "fFiIlL"));
    const bool differs = (uint8_t)s.data[0] >= 0x80 || is_one_of(s, 0, "\\^") || (ligature && !in_class);
    return c->caseless && differs ? refuse_syntax(c) : EAD_OK;
}

/* Oniguruma nests classes and intersects them with &&, where other engines read plain characters. */
static ead_status check_class_member(const pattern_compiler *c) {
    if (c->rest.size == 0)
        return fail_invalid(c, "a class has no ]");
    return is_one_of(c->rest, 0, "[") || ead_str_starts(c->rest, "&&") ? refuse_syntax(c)
                                                                       : check_folding(c, true);
}

static bool at_range_dash(const pattern_compiler *c) {
    return is_one_of(c->rest, 0, "-") && !is_one_of(c->rest, 1, "]");
}

static ead_status read_class_member(pattern_compiler *c, ead_code_set *set) {
    EAD_TRY(check_class_member(c));
    if (at_class_escape(c)) {
        EAD_TRY(read_class_escape(c, set));
        return at_range_dash(c) ? refuse_syntax(c) : EAD_OK;
    }
    ead_code_range range;
    EAD_TRY(read_character(c, &range.low));
    range.high = range.low;
    if (at_range_dash(c)) {
        skip(c, 1);
        EAD_TRY(check_class_member(c));
        EAD_TRY(read_character(c, &range.high));
    }
    return range.low > range.high ? fail_invalid(c, "a range runs backwards")
                                  : add_in_either_case(c, set, range);
}

static ead_status read_class(pattern_compiler *c, ead_code_set *set) {
    if (ead_str_starts(c->rest, "[]") || ead_str_starts(c->rest, "[^]"))
        return refuse_syntax(c);
    skip(c, 1);
    set->negated = !c->caseless && accept(c, "^");
    while (!accept(c, "]"))
        EAD_TRY(read_class_member(c, set));
    return EAD_OK;
}

/* Reads anything that matches one character. */
static ead_status read_set(pattern_compiler *c, ead_code_set *set) {
    if (is_one_of(c->rest, 0, "["))
        return read_class(c, set);
    if (at_class_escape(c))
        return read_class_escape(c, set);
    if (accept(c, ".")) {
        set->negated = true;
        return add_code(c, set, '\n');
    }
    uint32_t code;
    EAD_TRY(read_character(c, &code));
    return add_in_either_case(c, set, (ead_code_range){code, code});
}

/* Repetition */

typedef struct {
    uint32_t least, most;
    bool lazy, possessive;
} quantifier;

/* To Oniguruma, {n,m}+ repeats the repetition, {n}? makes it optional and {,m} is {0,m}. */
static ead_status read_interval(pattern_compiler *c, quantifier *q) {
    const ead_str s = c->rest;
    size_t at = 1;
    q->least = read_number(s, &at, 10, SIZE_MAX);
    q->most = q->least;
    const size_t comma = at;
    if (is_one_of(s, at, ",")) {
        at++;
        q->most = is_one_of(s, at, "}") ? EAD_UNBOUNDED : read_number(s, &at, 10, SIZE_MAX);
    }
    if (comma == 1 || !is_one_of(s, at, "}") || is_one_of(s, at + 1, at == comma ? "+?" : "+"))
        return refuse_syntax(c);
    if (q->least > ead_min(q->most, MOST_REPEATS) || (q->most > MOST_REPEATS && q->most != EAD_UNBOUNDED))
        return fail_invalid(c, "a count is too large");
    skip(c, at + 1);
    return EAD_OK;
}

static ead_status read_quantifier(pattern_compiler *c, quantifier *q) {
    *q = (quantifier){.least = 0, .most = EAD_UNBOUNDED};
    if (accept(c, "?"))
        q->most = 1;
    else if (accept(c, "+"))
        q->least = 1;
    else if (!accept(c, "*"))
        EAD_TRY(read_interval(c, q));
    q->lazy = accept(c, "?");
    q->possessive = !q->lazy && accept(c, "+");
    return EAD_OK;
}

static ead_status append_copy(pattern_compiler *c, size_t begin, size_t size) {
    for (size_t i = begin; i < begin + size; i++)
        EAD_TRY(append(c, c->pattern->ops[i]));
    return EAD_OK;
}

/* Writes the operations from `begin` on as often as they must match, and then as a loop or as copies that may
 * each be passed over. */
static ead_status unroll(pattern_compiler *c, size_t begin, quantifier q) {
    ead_pattern *p = c->pattern;
    const size_t size = p->n_ops - begin;
    const ead_pattern_op fork = {.kind = q.lazy ? EAD_DO_TRY_TARGET : EAD_DO_TRY_NEXT};
    for (size_t i = 0; i < q.least; i++)
        EAD_TRY(append_copy(c, begin, size));
    const size_t optional = p->n_ops, n_optional = q.most == EAD_UNBOUNDED ? 1 : q.most - q.least;
    for (size_t i = 0; i < n_optional; i++) {
        EAD_TRY(append(c, fork));
        EAD_TRY(append_copy(c, begin, size));
    }
    if (q.most == EAD_UNBOUNDED)
        EAD_TRY(append(c, (ead_pattern_op){.kind = EAD_DO_JUMP, .target = -(int32_t)(size + 1)}));
    for (size_t i = 0; i < n_optional; i++)
        aim_at_end(c, optional + i * (size + 1));

    /* The original has served only to be copied. */
    p->n_ops -= size;
    memmove(p->ops + begin, p->ops + begin + size, (p->n_ops - begin) * sizeof *p->ops);
    return EAD_OK;
}

/* Applies the quantifier that comes next to the operations from `begin` on. */
static ead_status compile_repetition(pattern_compiler *c, size_t begin, width *w) {
    const pattern_compiler before = *c;
    quantifier q;
    EAD_TRY(read_quantifier(c, &q));
    if (c->pattern->n_ops == begin ||
        (w->least == 0 && q.most > 1)) /* each engine ends an empty loop its own way */
        return refuse_syntax(&before);
    ead_pattern_op *op = &c->pattern->ops[begin];
    const bool single =
        c->pattern->n_ops == begin + 1 && op->kind == EAD_DO_RUN && op->least == 1 && op->most == 1;
    if (single && !q.lazy) {
        op->least = q.least;
        op->most = q.most;
    } else {
        EAD_TRY(unroll(c, begin, q));
    }
    w->least *= q.least;
    w->fixed &= q.least == q.most;
    return q.possessive ? enclose(c, begin, EAD_DO_ATOMIC) : EAD_OK;
}

/* Groups, sequences and alternatives */

static ead_status compile_alternatives(pattern_compiler *c, bool behind, width *w);

typedef struct {
    const char *opening;
    ead_instruction_kind enclosure; /* EAD_DO_MATCH for none */
    bool behind, caseless;
} group_kind;

static ead_status compile_group(pattern_compiler *c, width *w) {
    static const group_kind kinds[] = {
        {.opening = "(?:", .enclosure = EAD_DO_MATCH},
        {.opening = "(?i:", .enclosure = EAD_DO_MATCH, .caseless = true},
        {.opening = "(?>", .enclosure = EAD_DO_ATOMIC},
        {.opening = "(?=", .enclosure = EAD_DO_IF},
        {.opening = "(?!", .enclosure = EAD_DO_UNLESS},
        {.opening = "(?<=", .enclosure = EAD_DO_IF, .behind = true},
        {.opening = "(?<!", .enclosure = EAD_DO_UNLESS, .behind = true},
        {.opening = "(", .enclosure = EAD_DO_MATCH},
    };
    const group_kind *kind = kinds;
    while (!ead_str_starts(c->rest, kind->opening))
        kind++;
    if (!kind->opening[1] && is_one_of(c->rest, 1, "?*"))
        return refuse_syntax(c);
    if (c->depth == DEEPEST)
        return ead_fail(c->err, EAD_ERR_UNSUPPORTED, "has groups more than %d deep", DEEPEST);
    skip(c, strlen(kind->opening));

    const size_t begin = c->pattern->n_ops;
    const bool was_caseless = c->caseless;
    c->caseless |= kind->caseless;
    c->depth++;
    EAD_TRY(compile_alternatives(c, kind->behind, w));
    c->depth--;
    c->caseless = was_caseless;
    if (!accept(c, ")"))
        return fail_invalid(c, "a group has no )");
    if (kind->enclosure == EAD_DO_IF || kind->enclosure == EAD_DO_UNLESS)
        *w = (width){.least = 0, .fixed = true};
    return kind->enclosure == EAD_DO_MATCH ? EAD_OK : enclose(c, begin, kind->enclosure);
}

static ead_status compile_atom(pattern_compiler *c, width *w) {
    EAD_TRY(check_folding(c, false));
    if (is_one_of(c->rest, 0, "("))
        return compile_group(c, w);
    if (is_one_of(c->rest, 0, "{"))
        return refuse_syntax(c);
    if (is_one_of(c->rest, 0, "?*+"))
        return fail_invalid(c, "a quantifier has nothing to repeat");
    *w = (width){.least = 0, .fixed = true};
    if (accept(c, "^"))
        return append(c, (ead_pattern_op){.kind = EAD_DO_LINE_START});
    if (accept(c, "$"))
        return append(c, (ead_pattern_op){.kind = EAD_DO_LINE_END});
    ead_code_set set = new_set(c);
    EAD_TRY(read_set(c, &set));
    w->least = 1;
    return append_one_of(c, set);
}

/* In a look `behind`, it first steps back over as much as it matches. */
static ead_status compile_sequence(pattern_compiler *c, bool behind, width *w) {
    const size_t begin = c->pattern->n_ops;
    *w = (width){.least = 0, .fixed = true};
    while (c->rest.size > 0 && !is_one_of(c->rest, 0, "|)")) {
        const size_t atom = c->pattern->n_ops;
        width part;
        EAD_TRY(compile_atom(c, &part));
        if (is_one_of(c->rest, 0, "?*+{"))
            EAD_TRY(compile_repetition(c, atom, &part));
        w->least += part.least;
        w->fixed &= part.fixed;
    }
    if (!behind)
        return EAD_OK;
    if (!w->fixed)
        return ead_fail(c->err, EAD_ERR_UNSUPPORTED, "looks behind at a text of no fixed length");
    return insert(c, begin, (ead_pattern_op){.kind = EAD_DO_BACK, .least = (uint32_t)w->least});
}

/* a|b is: TRY_NEXT to b; a; JUMP past b; b. Each jump leads to the next, so only the newest is open. */
static ead_status compile_alternatives(pattern_compiler *c, bool behind, width *w) {
    size_t begin = c->pattern->n_ops, jump = 0;
    EAD_TRY(compile_sequence(c, behind, w));
    while (accept(c, "|")) {
        EAD_TRY(insert(c, begin, (ead_pattern_op){.kind = EAD_DO_TRY_NEXT}));
        if (jump)
            aim_at_end(c, jump);
        jump = c->pattern->n_ops;
        EAD_TRY(append(c, (ead_pattern_op){.kind = EAD_DO_JUMP}));
        aim_at_end(c, begin);
        begin = c->pattern->n_ops;
        width other;
        EAD_TRY(compile_sequence(c, behind, &other));
        w->fixed &= other.fixed && other.least == w->least;
        w->least = ead_min(w->least, other.least);
    }
    if (jump)
        aim_at_end(c, jump);
    return EAD_OK;
}

static ead_status compile_literal(pattern_compiler *c, width *w) {
    for (w->least = 0; c->rest.size > 0; w->least++) {
        ead_code_set set = new_set(c);
        uint32_t code;
        EAD_TRY(read_plain(c, &code));
        EAD_TRY(add_code(c, &set, code));
        EAD_TRY(append_one_of(c, set));
    }
    return EAD_OK;
}

/* The tables by which the machine passes over what cannot match */

static bool starts_character(size_t byte) {
    return byte < 0x80 || byte >= 0xC0;
}

static uint8_t first_byte(uint32_t code) {
    char bytes[4];
    ead_utf8_encode(code, bytes);
    return (uint8_t)bytes[0];
}

static void tabulate_set(const ead_pattern *p, ead_pattern_op *op) {
    const ead_code_set *set = &op->set;
    for (uint32_t code = 0; code < 0x80; code++) {
        op->takes[code] = ead_code_set_has(p, set, code);
        op->starts[code] = op->takes[code];
    }
    for (size_t byte = 0xC0; byte <= 0xFF; byte++)
        op->starts[byte] = set->categories || set->negated;
    for (size_t i = set->first_range; i < set->first_range + set->n_ranges; i++)
        for (size_t byte = ead_max(0xC0, first_byte(p->ranges[i].low)); byte <= first_byte(p->ranges[i].high);
             byte++)
            op->starts[byte] = true;
}

/* Whether the byte may come first by way of the operations that `op` leads to without taking any text. */
static bool passes_on(const ead_pattern_op *op, size_t byte) {
    switch (op->kind) {
    case EAD_DO_RUN:
        return op->least == 0 && op[1].starts[byte];
    case EAD_DO_TRY_NEXT:
    case EAD_DO_TRY_TARGET:
        return op[1].starts[byte] || op[op->target].starts[byte];
    case EAD_DO_JUMP:
    case EAD_DO_IF:
    case EAD_DO_UNLESS:
        return op[op->target].starts[byte];
    case EAD_DO_LINE_START:
    case EAD_DO_LINE_END:
    case EAD_DO_ATOMIC:
        return op[1].starts[byte];
    case EAD_DO_BACK:
    case EAD_DO_MATCH:
        break;
    }
    return starts_character(byte);
}

/* Bytes spread from the end to the start, and take a further pass for each loop that they go round. */
static void tabulate(ead_pattern *p) {
    for (size_t i = 0; i < p->n_ops; i++)
        if (p->ops[i].kind == EAD_DO_RUN)
            tabulate_set(p, &p->ops[i]);
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = p->n_ops; i-- > 0;)
            for (size_t byte = 0; byte <= EAD_END_OF_TEXT; byte++)
                if (!p->ops[i].starts[byte] && passes_on(&p->ops[i], byte)) {
                    p->ops[i].starts[byte] = true;
                    changed = true;
                }
    }
}

/* A jump to a jump goes straight on, and a jump to a match is that match. */
static void shorten_jumps(ead_pattern *p) {
    for (size_t i = p->n_ops; i-- > 0;) {
        ead_pattern_op *op = &p->ops[i];
        if (op->kind == EAD_DO_JUMP && op[op->target].kind == EAD_DO_JUMP)
            op->target += op[op->target].target;
        if (op->kind == EAD_DO_JUMP && op[op->target].kind == EAD_DO_MATCH)
            op->kind = EAD_DO_MATCH;
    }
}

static ead_status compile(pattern_compiler *c, bool literal) {
    width w;
    EAD_TRY(literal ? compile_literal(c, &w) : compile_alternatives(c, false, &w));
    if (c->rest.size > 0)
        return fail_invalid(c, "a ) closes no group");
    if (w.least == 0)
        return ead_fail(c->err, EAD_ERR_UNSUPPORTED, "can match an empty text, which is not supported");
    EAD_TRY(append(c, (ead_pattern_op){.kind = EAD_DO_MATCH}));
    shorten_jumps(c->pattern);
    tabulate(c->pattern);
    return EAD_OK;
}

ead_status ead_pattern_compile(ead_str source, bool literal, ead_pattern **out, ead_error *err) {
    if (!(*out = calloc(1, sizeof **out)))
        return ead_fail_nomem(err);
    pattern_compiler c = {.pattern = *out, .rest = source, .err = err};
    const ead_status status = compile(&c, literal);
    if (status != EAD_OK) {
        ead_error_prefix(err, "the pattern '%.*s'", EAD_STR_ARG(source));
        ead_pattern_free(*out);
        *out = NULL;
    }
    return status;
}

void ead_pattern_free(ead_pattern *pattern) {
    if (pattern) {
        free(pattern->ops);
        free(pattern->ranges);
    }
    free(pattern);
}
