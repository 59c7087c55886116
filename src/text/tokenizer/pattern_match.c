/* Running a pattern's program. The machine tries the preferred way first, and keeps the others on a stack. */
#include "text/tokenizer/pattern_program.h"

/* A way that is yet to be tried: going on with `op` at `at`, and then at each character back to `floor`. */
typedef struct ead_retreat {
    const ead_pattern_op *op;
    const uint8_t *at, *floor;
} retreat;

typedef struct {
    const ead_pattern *pattern;
    ead_pattern_matcher *matcher;
    const uint8_t *begin, *end; /* of the text */
    size_t patience;            /* the retreats that may still be taken */
    ead_status status;
} machine;

void ead_matcher_free(ead_pattern_matcher *matcher) {
    free(matcher->retreats);
}

static inline size_t byte_at(const machine *m, const uint8_t *at) {
    return at < m->end ? *at : EAD_END_OF_TEXT;
}

/* Reads a character of several bytes, which is known to be valid. */
static inline const uint8_t *decode(const uint8_t *at, uint32_t *code) {
    if (at[0] < 0xE0) {
        *code = (at[0] & 0x1Fu) << 6 | (at[1] & 0x3Fu);
        return at + 2;
    }
    if (at[0] < 0xF0) {
        *code = (at[0] & 0x0Fu) << 12 | (at[1] & 0x3Fu) << 6 | (at[2] & 0x3Fu);
        return at + 3;
    }
    *code = (at[0] & 0x07u) << 18 | (at[1] & 0x3Fu) << 12 | (at[2] & 0x3Fu) << 6 | (at[3] & 0x3Fu);
    return at + 4;
}

/* Moves *place over at most `most` characters of the set, and returns how many fewer there were. */
__attribute__((always_inline)) static inline uint32_t take(const machine *m, const ead_pattern_op *op,
                                                           const uint8_t **place, uint32_t most) {
    const uint8_t *at = *place;
    for (; most > 0 && at < m->end; most--) {
        if (op->takes[*at]) {
            at++;
            continue;
        }
        if (*at < 0x80)
            break;
        uint32_t code;
        const uint8_t *next = decode(at, &code);
        if (!ead_code_set_has(m->pattern, &op->set, code))
            break;
        at = next;
    }
    *place = at;
    return most;
}

/* Returns NULL if the text has fewer characters before `at`. */
static const uint8_t *step_back(const machine *m, const uint8_t *at, uint32_t count) {
    while (count > 0 && at > m->begin) {
        at--;
        count -= (*at & 0xC0) != 0x80;
    }
    return count == 0 ? at : NULL;
}

static inline bool push(machine *m, size_t *top, retreat way) {
    ead_pattern_matcher *matcher = m->matcher;
    if (*top == matcher->capacity && !EAD_RESERVE(matcher->retreats, matcher->capacity, *top + 1)) {
        m->status = EAD_ERR_NOMEM;
        return false;
    }
    matcher->retreats[(*top)++] = way;
    return true;
}

/* Takes the newest way above `base` that the next byte allows. Returns its operation, or NULL for none. */
static inline const ead_pattern_op *pop(machine *m, size_t base, size_t *top, const uint8_t **place) {
    while (*top > base && m->status == EAD_OK) {
        retreat *way = &m->matcher->retreats[*top - 1];
        const uint8_t *at = way->at;
        while (at > way->floor && !way->op->starts[byte_at(m, at)])
            at--;
        if (at > way->floor)
            way->at = at - 1;
        else
            --*top;
        if (m->patience-- == 0)
            m->status = EAD_ERR_UNSUPPORTED;
        else if (way->op->starts[byte_at(m, at)]) {
            *place = at;
            return way->op;
        }
    }
    return NULL;
}

/* Runs from `op` to an EAD_DO_MATCH, on the stack above `base`. Returns where the match ends, or NULL. */
static const uint8_t *run(machine *m, const ead_pattern_op *op, const uint8_t *at, size_t base) {
    for (size_t top = base;;) {
        const ead_pattern_op *next = op + 1;
        bool holds = true;
        switch (op->kind) {
        case EAD_DO_RUN: {
            holds = take(m, op, &at, op->least) == 0;
            if (!holds || op->least == op->most)
                break;
            const uint8_t *floor = at;
            take(m, op, &at, op->most - op->least);
            if (next->kind == EAD_DO_MATCH)
                return at;
            holds = at == floor || push(m, &top, (retreat){.op = next, .at = at - 1, .floor = floor});
            break;
        }
        case EAD_DO_TRY_NEXT: {
            const size_t byte = byte_at(m, at);
            while (op->kind == EAD_DO_TRY_NEXT && !op[1].starts[byte])
                op += op->target;
            if (op->kind != EAD_DO_TRY_NEXT)
                continue;
            next = op + 1;
            holds = push(m, &top, (retreat){.op = op + op->target, .at = at, .floor = at});
            break;
        }
        case EAD_DO_TRY_TARGET:
            holds = push(m, &top, (retreat){.op = next, .at = at, .floor = at});
            next = op + op->target;
            break;
        case EAD_DO_JUMP:
            next = op + op->target;
            break;
        case EAD_DO_LINE_START:
            holds = at == m->begin || (at[-1] == '\n' && at < m->end);
            break;
        case EAD_DO_LINE_END:
            holds = at == m->end || *at == '\n';
            break;
        case EAD_DO_BACK:
            at = step_back(m, at, op->least);
            holds = at != NULL;
            break;
        case EAD_DO_ATOMIC:
            at = run(m, next, at, top);
            holds = at != NULL;
            next = op + op->target;
            break;
        case EAD_DO_IF:
        case EAD_DO_UNLESS:
            holds = (run(m, next, at, top) != NULL) == (op->kind == EAD_DO_IF) && m->status == EAD_OK;
            next = op + op->target;
            break;
        case EAD_DO_MATCH:
            return at;
        }
        op = holds ? next : pop(m, base, &top, &at);
        if (!op)
            return NULL;
    }
}

/* The first place from `at` on where a match might start, or the end of the text. */
static inline const uint8_t *next_candidate(const machine *m, const uint8_t *at) {
    const ead_pattern_op *first = m->pattern->ops;
    for (;;) {
        while (at < m->end && !first->starts[*at])
            at++;
        if (at == m->end || *at < 0x80 || first->kind != EAD_DO_RUN || first->least == 0)
            return at;
        uint32_t code;
        const uint8_t *next = decode(at, &code);
        if (ead_code_set_has(m->pattern, &first->set, code))
            return at;
        at = next;
    }
}

ead_status ead_pattern_find(const ead_pattern *pattern, ead_pattern_matcher *matcher, ead_str text,
                            size_t from, ead_span *match, ead_error *err) {
    const uint8_t *begin = (const uint8_t *)text.data, *end = begin + text.size;
    machine m = {.pattern = pattern, .matcher = matcher, .begin = begin, .end = end};
    for (const uint8_t *at = next_candidate(&m, begin + from); at < end; at = next_candidate(&m, at + 1)) {
        /* Real patterns back up over a long run a few times. The limit stops those that explode. */
        m.patience = 10000 + 64 * (size_t)(end - at);
        const uint8_t *after = run(&m, pattern->ops, at, 0);
        if (after) {
            *match = (ead_span){(size_t)(at - begin), (size_t)(after - begin)};
            return EAD_OK;
        }
        if (m.status == EAD_ERR_NOMEM)
            return ead_fail_nomem(err);
        if (m.status != EAD_OK)
            return ead_fail(err, m.status, "the tokenizer's pattern backtracks too much on this text");
    }
    *match = (ead_span){text.size, text.size};
    return EAD_OK;
}
