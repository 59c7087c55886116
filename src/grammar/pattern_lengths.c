/* The matcher counts a string's characters anyway, so ^[a-z]{1,5000}$ can be [a-z]* and a length, with one
 * state in place of 5,000. That works where the length decides the count: every other part has a fixed
 * width. */
#include "grammar/pattern.h"

#define VARIES UINT64_MAX

static bool is_large_count(const ead_regex *node) {
    return node->kind == EAD_RE_REPEAT && (node->max == EAD_UNBOUNDED ? node->min : node->max) > EAD_HORIZON;
}

/* How many characters every match has. A large count is taken to vary, since it is what may be lifted. */
static uint64_t width_of(const ead_regex *node) {
    assert(node); /* only a sequence may have no part */
    uint64_t width = node->kind == EAD_RE_SET;
    if (node->kind == EAD_RE_REPEAT) {
        width = node->min == node->max && !is_large_count(node) ? width_of(node->last) : VARIES;
        width = width == VARIES ? VARIES : width * node->min;
    } else if (node->kind == EAD_RE_SEQUENCE) {
        for (const ead_regex *part = node->last; part && width != VARIES; part = part->previous) {
            const uint64_t more = width_of(part);
            width = more == VARIES ? VARIES : width + more;
        }
    } else if (node->kind == EAD_RE_EITHER) {
        width = width_of(node->last);
        for (const ead_regex *part = node->last->previous; part && width != VARIES; part = part->previous)
            width = width_of(part) == width ? width : VARIES;
    }
    return width < INT32_MAX ? width : VARIES;
}

static bool has_alternatives(const ead_regex *either) {
    assert(either->last);
    return either->last->previous != NULL;
}

/* The node matches the whole text but for `fixed` characters. */
static void lift(ead_regex *node, uint64_t fixed, ead_lengths *lengths) {
    if (is_large_count(node)) {
        const uint64_t width = width_of(node->last);
        if (width == 0 || width == VARIES || fixed + width * node->min >= INT32_MAX)
            return;
        lengths->min = (uint32_t)ead_max(lengths->min, fixed + width * node->min);
        lengths->max = (uint32_t)ead_min(lengths->max, fixed + width * node->max);
        node->min = 0;
        node->max = EAD_UNBOUNDED;
    } else if (node->kind == EAD_RE_SEQUENCE || (node->kind == EAD_RE_EITHER && !has_alternatives(node))) {
        ead_regex *varying = NULL;
        for (ead_regex *part = node->last; part; part = part->previous) {
            const uint64_t width = width_of(part);
            if (width == VARIES && varying)
                return;
            if (width == VARIES)
                varying = part;
            else
                fixed += width;
        }
        if (varying)
            lift(varying, fixed, lengths);
    }
}

/* Whether every match ends at the end of the text. */
static bool reaches_end(const ead_regex *either) {
    const ead_regex *sequence = either->last;
    return !has_alternatives(either) && sequence->last && sequence->last->kind == EAD_RE_END;
}

ead_lengths ead_regex_lift_counts(ead_regex *tree, bool whole) {
    ead_lengths lengths = {.max = EAD_UNBOUNDED};
    ead_regex *sequence = tree->last, *head = NULL; /* the last of the parts before any that reads */
    bool starts = whole;
    for (ead_regex *part = sequence->last; part; part = part->previous) {
        head = width_of(part) ? NULL : head ? head : part;
        starts = whole || part->kind == EAD_RE_START;
    }
    if (has_alternatives(tree) || !starts)
        return lengths;
    for (ead_regex *part = head; part; part = part->previous)
        if (part->kind == EAD_RE_AHEAD && !part->negated && reaches_end(part->last))
            lift(part->last, 0, &lengths);
    if (whole || reaches_end(tree))
        lift(tree, 0, &lengths);
    return lengths;
}
