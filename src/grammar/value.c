#include "grammar/value.h"

#include "base/buffer.h"

/* ---- Frames. A new one is opened, filled and closed. ---- */

static inline bool reserve(ead_frames *m, size_t count) {
    if (count <= m->capacity || EAD_RESERVE(m->cells, m->capacity, count))
        return true;
    m->failed = true;
    return false;
}

static inline bool open_frame(ead_frames *m, const ead_value *p, uint32_t below) {
    if (!reserve(m, p->used + 1))
        return false;
    m->cells[p->used] = (ead_cell){.below = below, .size = 0, .zero = 0};
    return true;
}

static inline void add_item(ead_frames *m, const ead_value *p, ead_shape *shape, uint32_t state,
                            uint32_t count) {
    const size_t at = p->used + 1 + m->cells[p->used].size;
    if (!reserve(m, at + 1))
        return;
    /* Past the minimum and with no maximum, all counts are alike, and so are the masks. */
    if (shape->max == EAD_UNBOUNDED)
        count = (uint32_t)ead_min(count, ead_max(shape->min, shape->n_ordered));
    m->cells[at] = (ead_cell){.state = state, .count = count, .shape = shape};
    m->cells[p->used].size++;
}

static inline bool close_frame(const ead_frames *m, ead_value *p, ead_phase phase) {
    const uint32_t size = m->cells[p->used].size;
    p->top = p->used;
    p->used += 1 + size;
    p->phase = (uint8_t)phase;
    return size > 0;
}

static inline uint32_t end_of(const ead_frames *m, uint32_t frame) {
    return frame + 1 + m->cells[frame].size;
}

static ead_shape_kind kind_at(const ead_frames *m, uint32_t frame) {
    return m->cells[frame + 1].shape->kind;
}

/* ---- What a container's item allows ---- */

static const ead_form *next_value(ead_cell item) {
    const ead_shape *s = item.shape;
    if (s->kind == EAD_OBJECT)
        return s->members.data[item.state - 1].value;
    return item.count < s->max ? s->members.data[ead_min(item.count, s->n_ordered)].value : NULL;
}

/* The first member from `from` on whose key may come next, or EAD_UNBOUNDED. */
static uint32_t next_key(ead_cell item, uint32_t from) {
    const ead_shape *s = item.shape;
    const uint32_t first = (uint32_t)ead_min(item.state, s->n_ordered);
    for (uint32_t i = (uint32_t)ead_max(from, first); i < s->members.count; i++) {
        if (i > first && s->members.data[i - 1].required)
            break;
        if (ead_can_take(s, i, item.count))
            return i;
    }
    return EAD_UNBOUNDED;
}

static bool can_close(ead_cell item) {
    const ead_shape *s = item.shape;
    if (s->dfa)
        return s->dfa->states[item.state].shortest == 0 && item.count >= s->min;
    return item.count >= s->min &&
           (s->kind == EAD_ARRAY ||
            (item.state ? s->members.data[item.state - 1].required_after : s->n_required) == 0);
}

/* ---- Beginning and ending values ---- */

static void add_shapes(ead_frames *m, const ead_value *p, const ead_form *form, ead_shape_kind kind) {
    for (size_t i = 0; form && i < form->shapes.count; i++) {
        ead_shape *shape = form->shapes.data[i];
        if (shape->kind == kind && shape->mark != m->mark) {
            shape->mark = m->mark;
            add_item(m, p, shape, 0, 0);
        }
    }
}

static bool begin_value(ead_frames *m, ead_value *p, ead_shape_kind kind, ead_phase phase) {
    if (!open_frame(m, p, p->top))
        return false;
    m->mark++;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        add_shapes(m, p, next_value(m->cells[at]), kind);
    }
    return close_frame(m, p, phase);
}

static bool begin_key(ead_frames *m, ead_value *p) {
    if (!open_frame(m, p, p->top))
        return false;
    m->mark++;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        for (uint32_t i = next_key(item, 0); i != EAD_UNBOUNDED; i = next_key(item, i + 1))
            add_shapes(m, p, item.shape->members.data[i].key, EAD_STRING);
    }
    p->in_key = true;
    return close_frame(m, p, EAD_IN_STRING);
}

static bool has_marked(const ead_frames *m, const ead_form *form) {
    for (size_t i = 0; form && i < form->shapes.count; i++)
        if (form->shapes.data[i]->mark == m->mark)
            return true;
    return false;
}

static bool end_value(ead_frames *m, ead_value *p) {
    bool any = false;
    m->mark++;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        if (can_close(m->cells[at])) {
            m->cells[at].shape->mark = m->mark;
            any = true;
        }
    }
    const uint32_t outer = m->cells[p->top].below;
    if (any && kind_at(m, outer) == EAD_ROOT) {
        p->phase = EAD_AFTER_ROOT;
        return true;
    }
    if (!any || !open_frame(m, p, m->cells[outer].below))
        return false;
    for (uint32_t at = outer + 1, end = end_of(m, outer); at < end; at++) {
        const ead_cell item = m->cells[at];
        if (p->in_key) {
            uint32_t i = next_key(item, 0);
            while (i != EAD_UNBOUNDED && !has_marked(m, item.shape->members.data[i].key))
                i = next_key(item, i + 1);
            if (i != EAD_UNBOUNDED)
                add_item(m, p, item.shape, i + 1, item.count);
        } else if (has_marked(m, next_value(item))) {
            add_item(m, p, item.shape, item.state, item.count + 1);
        }
    }
    const bool was_key = p->in_key;
    p->in_key = false;
    return close_frame(m, p, was_key ? EAD_AFTER_KEY : EAD_AFTER_VALUE);
}

static bool take_comma(const ead_frames *m, ead_value *p) {
    p->phase = EAD_AFTER_COMMA;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        if (item.shape->kind == EAD_ARRAY ? next_value(item) != NULL : next_key(item, 0) != EAD_UNBOUNDED)
            return true;
    }
    return false;
}

/* ---- Characters ---- */

static inline const ead_edge *edge_within(ead_cell item, uint32_t low, uint32_t high) {
    const ead_dfa *dfa = item.shape->dfa;
    const ead_edge *end = ead_edges_of(dfa, item.state + 1);
    for (const ead_edge *e = ead_edge_from(dfa, item.state, low); e < end && e->low <= high; e++)
        if (ead_can_end(item.shape, e->to, item.count + 1))
            return e;
    return NULL;
}

/* With `only_any_text`, it is spelt as only such strings may spell it. */
static inline bool take_character(ead_frames *m, ead_value *p, uint32_t code, bool only_any_text,
                                  ead_phase phase) {
    if (!open_frame(m, p, m->cells[p->top].below))
        return false;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        const ead_edge *edge = only_any_text && !item.shape->any_text ? NULL : edge_within(item, code, code);
        if (edge)
            add_item(m, p, item.shape, edge->to, item.count + 1);
    }
    return close_frame(m, p, phase);
}

static bool could_take(const ead_frames *m, const ead_value *p, uint32_t low, uint32_t high,
                       bool only_any_text) {
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        if ((!only_any_text || m->cells[at].shape->any_text) && edge_within(m->cells[at], low, high))
            return true;
    }
    return false;
}

static inline bool take_text(ead_frames *m, ead_value *p, uint32_t code) {
    return p->missing ? could_take(m, p, p->low, p->high, false)
                      : take_character(m, p, code, false, p->phase);
}

/* Strict UTF-8. Narrows the range of codes, down to one when no byte is missing. */
static bool take_utf8(ead_value *p, uint8_t byte) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint32_t start;
    if (p->missing) {
        if ((byte & 0xC0) != 0x80)
            return false;
        start = p->low >> 6 * p->missing << 6 | (byte & 0x3F);
        p->missing--;
    } else {
        if (byte < 0xC0 || byte >= 0xF8)
            return false;
        p->missing = (uint8_t)(1 + (byte >= 0xE0) + (byte >= 0xF0));
        start = byte & 0x3Fu >> p->missing;
        p->low = least[p->missing];
        p->high = byte == 0xED ? EAD_FIRST_SURROGATE - 1 : EAD_LAST_CODE;
    }
    p->low = (uint32_t)ead_max(p->low, start << 6 * p->missing);
    p->high = (uint32_t)ead_min(p->high, ((start + 1) << 6 * p->missing) - 1);
    return p->low <= p->high;
}

/* ---- Escapes. Strings with a pattern or a list escape only what JSON makes them. ---- */

enum { LAST_CONTROL = 0x1F, FIRST_LOW_SURROGATE = 0xDC00, SOME_LETTER = 'a' };

static bool go(ead_value *p, bool allowed, ead_phase phase) {
    p->phase = (uint8_t)phase;
    return allowed;
}

static bool could_escape(const ead_frames *m, const ead_value *p) {
    return could_take(m, p, 0, LAST_CONTROL, false) || could_take(m, p, '"', '"', false) ||
           could_take(m, p, '\\', '\\', false);
}

static bool take_escape(ead_frames *m, ead_value *p, uint8_t byte) {
    static const char names[] = "\"\\/bfnrt", codes[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, byte, sizeof names - 1);
    if (name)
        return take_character(m, p, (uint32_t)codes[name - names], byte == '/', EAD_IN_STRING);
    return go(p, byte == 'u' && could_take(m, p, 0, LAST_CONTROL, false), EAD_IN_HEX);
}

static bool take_hex(ead_frames *m, ead_value *p, uint8_t byte) {
    const unsigned letter = (byte | 0x20u) - 'a', digit = letter < 6 ? 10 + letter : (unsigned)byte - '0';
    if (letter >= 6 && digit >= 10)
        return false;
    p->unit = (uint16_t)(p->unit << 4 | digit);
    const unsigned open = 4 * (4u - ++p->digits);
    const uint32_t low = (uint32_t)p->unit << open, high = low + (1u << open) - 1;
    if (open == 0)
        p->unit = p->digits = 0;
    if (p->phase == EAD_IN_LOW_HEX)
        return low <= EAD_LAST_SURROGATE && high >= FIRST_LOW_SURROGATE &&
               (open || take_character(m, p, SOME_LETTER, true, EAD_IN_STRING));
    if (low <= LAST_CONTROL)
        return open ? could_take(m, p, low, (uint32_t)ead_min(high, LAST_CONTROL), false)
                    : take_character(m, p, low, false, EAD_IN_STRING);
    if ((low >= FIRST_LOW_SURROGATE && high <= EAD_LAST_SURROGATE) ||
        !could_take(m, p, SOME_LETTER, SOME_LETTER, true))
        return false;
    if (low >= EAD_FIRST_SURROGATE && low < FIRST_LOW_SURROGATE)
        return open || go(p, true, EAD_BEFORE_LOW_SLASH);
    return open || take_character(m, p, SOME_LETTER, true, EAD_IN_STRING);
}

/* ---- JSON ---- */

static bool take_value(ead_frames *m, ead_value *p, uint8_t byte) {
    if (byte == '"')
        return begin_value(m, p, EAD_STRING, EAD_IN_STRING);
    if (byte == '[' || byte == '{')
        return begin_value(m, p, byte == '[' ? EAD_ARRAY : EAD_OBJECT, EAD_BEFORE_FIRST);
    return ((byte >= '0' && byte <= '9') || byte == '-' || byte == 't' || byte == 'f' || byte == 'n') &&
           begin_value(m, p, EAD_BARE, EAD_IN_BARE) && take_text(m, p, byte);
}

static bool is_in_array(const ead_frames *m, const ead_value *p) {
    return kind_at(m, p->top) == EAD_ARRAY;
}

static bool take_after_value(ead_frames *m, ead_value *p, uint8_t byte) {
    return byte == ',' ? take_comma(m, p) : byte == (is_in_array(m, p) ? ']' : '}') && end_value(m, p);
}

/* `code` is the character that the byte completes, if it does. */
static inline bool take_json(ead_frames *m, ead_value *p, uint8_t byte, uint32_t code) {
    switch ((ead_phase)p->phase) {
    case EAD_IN_STRING:
        if (byte == '"')
            return end_value(m, p);
        if (byte == '\\')
            return go(p, could_escape(m, p), EAD_IN_ESCAPE);
        return byte > LAST_CONTROL && take_text(m, p, code);
    case EAD_IN_RAW:
        return take_text(m, p, code);
    case EAD_IN_BARE:
        if (byte != ',' && byte != ']' && byte != '}')
            return take_text(m, p, code);
        return end_value(m, p) && p->phase == EAD_AFTER_VALUE && take_after_value(m, p, byte);
    case EAD_BEFORE_VALUE:
        return take_value(m, p, byte);
    case EAD_BEFORE_FIRST:
        if (byte == ']' || byte == '}')
            return take_after_value(m, p, byte);
        return is_in_array(m, p) ? take_value(m, p, byte) : byte == '"' && begin_key(m, p);
    case EAD_BEFORE_KEY:
        return byte == '"' && begin_key(m, p);
    case EAD_AFTER_KEY:
        return go(p, byte == ':', EAD_AFTER_COLON);
    case EAD_AFTER_COLON:
        return go(p, byte == ' ', EAD_BEFORE_VALUE);
    case EAD_AFTER_VALUE:
        return take_after_value(m, p, byte);
    case EAD_AFTER_COMMA:
        return go(p, byte == ' ', is_in_array(m, p) ? EAD_BEFORE_VALUE : EAD_BEFORE_KEY);
    case EAD_IN_ESCAPE:
        return take_escape(m, p, byte);
    case EAD_IN_HEX:
    case EAD_IN_LOW_HEX:
        return take_hex(m, p, byte);
    case EAD_BEFORE_LOW_SLASH:
        return go(p, byte == '\\', EAD_BEFORE_LOW_U);
    case EAD_BEFORE_LOW_U:
        return go(p, byte == 'u', EAD_IN_LOW_HEX);
    case EAD_NO_VALUE:
    case EAD_AFTER_ROOT:
        break;
    }
    return false;
}

/* ---- Places ---- */

ead_value ead_value_begin(ead_frames *m, ead_shape *root, uint32_t used) {
    const ead_value none = {.used = used};
    ead_value p = none;
    if (!root || !open_frame(m, &p, used))
        return none;
    add_item(m, &p, root, 0, 0);
    const bool raw = root->members.data[0].value->shapes.data[0]->kind == EAD_RAW;
    return close_frame(m, &p, EAD_BEFORE_VALUE) && (!raw || begin_value(m, &p, EAD_RAW, EAD_IN_RAW)) ? p
                                                                                                     : none;
}

bool ead_value_byte(ead_frames *m, ead_value *p, uint8_t byte) {
    uint32_t code = byte;
    if (p->missing || byte >= 0x80) {
        if (!take_utf8(p, byte))
            return false;
        code = p->low;
        if (!p->missing)
            p->low = p->high = 0;
    }
    return take_json(m, p, byte, code);
}

static bool is_in_root(const ead_frames *m, uint32_t frame) {
    return kind_at(m, m->cells[frame].below) == EAD_ROOT;
}

bool ead_value_is_complete(const ead_frames *m, const ead_value *p) {
    if (p->phase == EAD_AFTER_ROOT)
        return true;
    if (p->missing || (p->phase != EAD_IN_BARE && p->phase != EAD_IN_RAW) || !is_in_root(m, p->top))
        return false;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++)
        if (can_close(m->cells[at]))
            return true;
    return false;
}

bool ead_value_wants_key(const ead_frames *m, const ead_value *p) {
    return p->phase == EAD_BEFORE_KEY || (p->phase == EAD_BEFORE_FIRST && !is_in_array(m, p));
}

bool ead_value_is_outermost(const ead_frames *m, const ead_value *p) {
    return is_in_root(m, p->phase == EAD_IN_BARE ? m->cells[p->top].below : p->top);
}

bool ead_value_is_listed(const ead_frames *m, const ead_value *p) {
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++)
        if (m->cells[at].shape->dfa->listed && can_close(m->cells[at]))
            return true;
    return false;
}

/* Compiling bounds each form. Forms also add up where branches have not yet been told apart, which only the
 * reply shows. */
bool ead_value_is_too_broad(const ead_frames *m, const ead_value *p) {
    const size_t size = p->phase == EAD_NO_VALUE || p->phase == EAD_AFTER_ROOT ? 0 : m->cells[p->top].size;
    size_t patterns = 0;
    for (size_t i = 1; i <= size; i++)
        patterns += ead_is_pattern(m->cells[p->top + i].shape);
    return patterns > EAD_MOST_PATTERNS || (!p->in_key && size > EAD_MOST_SHAPES);
}

uint32_t ead_value_gather(ead_frames *m, ead_value *p, uint32_t at, uint32_t base) {
    uint32_t total = 0;
    const uint32_t top = p->top;
    p->top = 0;
    if (p->phase == EAD_NO_VALUE || p->phase == EAD_AFTER_ROOT)
        return 0;
    for (uint32_t frame = top, above = EAD_UNBOUNDED; frame != above; frame = m->cells[frame].below) {
        total += 1 + m->cells[frame].size;
        above = frame;
    }
    if (!reserve(m, (size_t)at + total))
        return 0;
    p->top = base + total - (1 + m->cells[top].size);
    for (uint32_t frame = top, offset = total; offset > 0; frame = m->cells[frame].below) {
        const uint32_t size = 1 + m->cells[frame].size, below = m->cells[frame].below;
        offset -= size;
        memcpy(m->cells + at + offset, m->cells + frame, size * sizeof *m->cells);
        m->cells[at + offset].below = base + offset - (below == frame ? 0 : 1 + m->cells[below].size);
    }
    return total;
}
