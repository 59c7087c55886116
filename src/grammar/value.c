#include "grammar/value.h"

#include <stdlib.h>

#include "grammar/history.h"

/* ---- Frames. A new one is opened, filled and closed. ---- */

void ead_frames_free(ead_frames *m) {
    free(m->cells);
    free(m->marks);
    free(m->rivals);
}

static inline bool open_frame(ead_frames *m, const ead_value *p, ead_cell head) {
    if (!ead_frames_reserve(m, p->used + 1))
        return false;
    head.size = 0;
    m->cells[p->used] = head;
    return true;
}

static inline void add_item(ead_frames *m, const ead_value *p, ead_shape *shape, uint32_t state,
                            uint32_t count) {
    const size_t at = p->used + 1 + m->cells[p->used].size;
    if (!ead_frames_reserve(m, at + 1))
        return;
    /* Past the minimum and with no maximum, all counts are alike, and so are the masks. */
    if (shape->max == EAD_UNBOUNDED)
        count = (uint32_t)ead_min(count, ead_max(shape->min, shape->n_declared));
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

/* The low bits of its state are 1 + an object's last member, or 0. The demands that are met come above. */
enum { MEMBER_BITS = 32 - EAD_MOST_DEMANDS };

static uint32_t members_passed(ead_cell item) {
    return item.state & ((1u << MEMBER_BITS) - 1);
}

static uint32_t unmet_demands(ead_cell item) {
    return item.shape->demands & ~(item.state >> MEMBER_BITS);
}

static uint32_t next_member(ead_cell item) {
    return item.shape->kind == EAD_OBJECT ? members_passed(item) - 1
                                          : (uint32_t)ead_min(item.count, item.shape->n_declared);
}

/* The next value has any of these forms, which may be NULL: that of its member, for an index of 0, and then
 * that of each witness. */
static const ead_form *next_form(ead_cell item, size_t index) {
    const ead_shape *s = item.shape;
    if (item.count >= s->max)
        return NULL;
    const ead_member *member = &s->members.data[next_member(item)];
    if (index == 0)
        return item.count + 1 == s->max && unmet_demands(item) ? NULL : member->value;
    const ead_witness *w = &s->witnesses.data[index - 1];
    const bool applies = next_member(item) >= s->n_declared && w->key == member->key;
    return applies && w->demand & unmet_demands(item) ? w->value : NULL;
}

/* Whether the form has a value that the history lacks. */
static bool has_new_value(ead_frames *m, uint32_t history, const ead_form *form) {
    for (size_t i = 0; form && i < form->shapes.count; i++) {
        const ead_cell start = {.shape = form->shapes.data[i]};
        if (!history || !start.shape->dfa)
            return true;
        const ead_rivals rivals = ead_history_rivals(m, history, 0, start.shape->kind);
        if (ead_rivals_leave_text(m, &rivals, start))
            return true;
    }
    return false;
}

static bool has_next_item(ead_frames *m, uint32_t history, ead_cell item) {
    for (size_t i = 0; i <= item.shape->witnesses.count; i++)
        if (has_new_value(m, item.shape->unique ? history : 0, next_form(item, i)))
            return true;
    return false;
}

static uint32_t next_key_of_grammar_1(ead_cell item, uint32_t from) {
    const ead_shape *s = item.shape;
    const uint32_t first = (uint32_t)ead_min(item.state, s->n_declared);
    for (uint32_t i = (uint32_t)ead_max(from, first); i < s->members.count; i++) {
        if (i > first && s->members.data[i - 1].required)
            break;
        const uint32_t later =
            i < s->n_declared ? s->n_declared - i - 1 + (s->members.count > s->n_declared) : 0;
        if ((uint64_t)item.count + 1 + s->members.data[i].required_after <= s->max &&
            (uint64_t)item.count + 1 + later >= s->min)
            return i;
    }
    return EAD_UNBOUNDED;
}

/* This and the next two need the object's history to have been stamped. */
static uint32_t missing_keys(const ead_frames *m, ead_cell item) {
    const ead_shape *s = item.shape;
    if (s->as_grammar_1)
        return item.state ? s->members.data[item.state - 1].required_after : s->n_required;
    uint32_t missing = 0;
    for (uint32_t i = 0; i < s->n_required; i++)
        missing += !ead_history_has_key(m, &s->members.data[i]);
    return missing;
}

/* The first member from `from` on whose key may come next, or EAD_UNBOUNDED. */
static uint32_t next_key(ead_frames *m, uint32_t history, ead_cell item, uint32_t from) {
    const ead_shape *s = item.shape;
    if (s->as_grammar_1)
        return next_key_of_grammar_1(item, from);
    const bool is_full =
        (uint64_t)item.count + s->n_required >= s->max && item.count + missing_keys(m, item) >= s->max;
    for (uint32_t i = from; i < (is_full ? s->n_required : s->members.count); i++) {
        const ead_member *member = &s->members.data[i];
        if (i >= s->n_declared ? has_new_value(m, history, member->key)
                               : !ead_history_has_key(m, member) &&
                                     (!member->in_order || ead_history_has_key(m, member - 1)))
            return i;
    }
    return EAD_UNBOUNDED;
}

static bool can_close(const ead_frames *m, ead_cell item) {
    const ead_shape *s = item.shape;
    if (s->dfa)
        return s->dfa->states[item.state].shortest == 0 && item.count >= s->min;
    return item.count >= s->min && !unmet_demands(item) &&
           (s->kind == EAD_ARRAY || missing_keys(m, item) == 0);
}

/* ---- Texts that must differ from earlier ones ---- */

/* Whether an array that allows repeats waits for a value of this shape, which the top frame has. */
static bool may_repeat(const ead_frames *m, const ead_value *p, const ead_shape *shape) {
    const uint32_t outer = m->cells[p->top].below;
    for (uint32_t at = outer + 1, end = end_of(m, outer); at < end && !p->in_key; at++) {
        const ead_cell item = m->cells[at];
        for (size_t i = 0; i <= item.shape->witnesses.count && !item.shape->unique; i++) {
            const ead_form *form = next_form(item, i);
            for (size_t j = 0; form && j < form->shapes.count; j++)
                if (form->shapes.data[j] == shape)
                    return true;
        }
    }
    return false;
}

/* Drops those items of the frame that was just closed whose text could only end as a repeat. */
static bool drop_repeats(ead_frames *m, ead_value *p) {
    if (!m->cells[p->top].has_rivals)
        return true;
    const ead_rivals rivals = ead_frame_rivals(m, p->top);
    uint32_t size = 0;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        if (ead_rivals_leave_text(m, &rivals, item) || may_repeat(m, p, item.shape))
            m->cells[p->top + ++size] = item;
    }
    m->cells[p->top].has_rivals = rivals.count > 0 || p->phase == EAD_IN_BARE;
    m->cells[p->top].size = size;
    p->used = end_of(m, p->top);
    return size > 0;
}

/* ---- Beginning and ending values ---- */

static void add_shapes(ead_frames *m, const ead_value *p, const ead_form *form, ead_shape_kind kind) {
    for (size_t i = 0; form && i < form->shapes.count; i++) {
        ead_shape *shape = form->shapes.data[i];
        if (shape->kind == kind && m->marks[shape->mark] != m->mark) {
            m->marks[shape->mark] = m->mark;
            add_item(m, p, shape, 0, 0);
        }
    }
}

/* Closes the first frame of a value or a key. */
static bool close_first_frame(ead_frames *m, ead_value *p, ead_phase phase, bool is_recorded) {
    m->cells[p->used].is_recorded = is_recorded;
    m->cells[p->used].has_rivals = is_recorded && (m->cells[p->top].notes || phase == EAD_IN_BARE);
    return close_frame(m, p, phase) && (phase != EAD_IN_STRING || drop_repeats(m, p));
}

static bool begin_value(ead_frames *m, ead_value *p, ead_shape_kind kind, ead_phase phase) {
    if (!open_frame(m, p, (ead_cell){.below = p->top}))
        return false;
    m->mark++;
    bool is_in_set = false;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        for (size_t i = 0; i <= item.shape->witnesses.count; i++)
            add_shapes(m, p, next_form(item, i), kind);
        is_in_set |= item.shape->unique;
    }
    return close_first_frame(m, p, phase, is_in_set && phase != EAD_BEFORE_FIRST);
}

static bool begin_key(ead_frames *m, ead_value *p) {
    if (!open_frame(m, p, (ead_cell){.below = p->top}))
        return false;
    const uint32_t history = m->cells[p->top].notes;
    ead_history_stamp(m, history);
    m->mark++;
    bool may_be_undeclared = false;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        for (uint32_t i = 0; (i = next_key(m, history, item, i)) != EAD_UNBOUNDED; i++) {
            add_shapes(m, p, item.shape->members.data[i].key, EAD_STRING);
            may_be_undeclared |= i >= item.shape->n_declared && !item.shape->as_grammar_1;
        }
    }
    p->in_key = true;
    return close_first_frame(m, p, EAD_IN_STRING, may_be_undeclared);
}

static bool has_marked(const ead_frames *m, const ead_form *form) {
    for (size_t i = 0; form && i < form->shapes.count; i++)
        if (m->marks[form->shapes.data[i]->mark] == m->mark)
            return true;
    return false;
}

/* Moves an object's item past a key whose shapes are marked. Sets *stamp if the key is declared. */
static void pass_key(ead_frames *m, const ead_value *p, uint32_t history, ead_cell item, size_t *stamp) {
    for (uint32_t i = 0; (i = next_key(m, history, item, i)) != EAD_UNBOUNDED; i++) {
        const ead_member *member = &item.shape->members.data[i];
        if (has_marked(m, member->key)) {
            add_item(m, p, item.shape, item.state - members_passed(item) + i + 1, item.count);
            if (member->stamp)
                *stamp = member->stamp;
            return;
        }
    }
}

/* Moves a container's item past a value whose shapes are marked. */
static void pass_value(ead_frames *m, const ead_value *p, ead_cell item) {
    uint32_t met = 0;
    for (size_t i = 0; i < item.shape->witnesses.count; i++)
        met |= has_marked(m, next_form(item, 1 + i)) ? item.shape->witnesses.data[i].demand : 0;
    if (met || has_marked(m, next_form(item, 0)))
        add_item(m, p, item.shape, item.state | met << MEMBER_BITS, item.count + 1);
}

/* Marks the shapes of the top frame that can end here, and returns whether there are any. */
static bool mark_complete(ead_frames *m, const ead_value *p) {
    bool any = false;
    m->mark++;
    if (kind_at(m, p->top) == EAD_OBJECT)
        ead_history_stamp(m, m->cells[p->top].notes);
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        if (can_close(m, m->cells[at])) {
            m->marks[m->cells[at].shape->mark] = m->mark;
            any = true;
        }
    }
    return any;
}

static bool end_value(ead_frames *m, ead_value *p) {
    const ead_cell head = m->cells[p->top];
    const uint32_t outer = head.below, history = m->cells[outer].notes;
    if (!mark_complete(m, p))
        return false;
    if (kind_at(m, outer) == EAD_ROOT) {
        p->phase = EAD_AFTER_ROOT;
        return true;
    }
    const bool was_key = p->in_key, repeats = head.has_rivals && ead_frame_repeats(m, p->top);
    if (was_key && repeats)
        return false;
    ead_cell next = m->cells[outer];
    if (head.is_recorded || (was_key && !m->cells[outer + 1].shape->as_grammar_1))
        next.notes = ead_history_add_entry(m, p);
    if (m->failed || !open_frame(m, p, next))
        return false;
    if (was_key)
        ead_history_stamp(m, history);
    for (uint32_t at = outer + 1, end = end_of(m, outer); at < end; at++) {
        const ead_cell item = m->cells[at];
        size_t stamp = 0;
        if (was_key)
            pass_key(m, p, history, item, &stamp);
        else if (!repeats || !item.shape->unique)
            pass_value(m, p, item);
        if (stamp)
            m->cells[next.notes].stamp = stamp;
    }
    p->in_key = false;
    return close_frame(m, p, was_key ? EAD_AFTER_KEY : EAD_AFTER_VALUE);
}

static bool take_comma(ead_frames *m, ead_value *p) {
    const uint32_t history = m->cells[p->top].notes;
    p->phase = EAD_AFTER_COMMA;
    ead_history_stamp(m, history);
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        if (item.shape->kind == EAD_ARRAY ? has_next_item(m, history, item)
                                          : next_key(m, history, item, 0) != EAD_UNBOUNDED)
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
    ead_cell head = m->cells[p->top];
    if (head.is_recorded)
        head.notes = ead_history_add_letter(m, p, code);
    if ((head.is_recorded && !head.notes) || !open_frame(m, p, head))
        return false;
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        const ead_edge *edge = only_any_text && !item.shape->any_text ? NULL : edge_within(item, code, code);
        if (edge)
            add_item(m, p, item.shape, edge->to, item.count + 1);
    }
    return close_frame(m, p, phase) && (!head.has_rivals || drop_repeats(m, p));
}

/* Whether the item's text can go on with one of these characters, and then end as no repeat. */
static bool could_be_new(ead_frames *m, const ead_value *p, ead_cell item, uint32_t low, uint32_t high) {
    if (!m->cells[p->top].has_rivals)
        return true;
    const ead_rivals rivals = ead_frame_rivals(m, p->top);
    return ead_rivals_leave_character(m, &rivals, item, low, high) || may_repeat(m, p, item.shape);
}

static bool could_take(ead_frames *m, const ead_value *p, uint32_t low, uint32_t high, bool only_any_text) {
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++) {
        const ead_cell item = m->cells[at];
        if ((!only_any_text || item.shape->any_text) && edge_within(item, low, high) &&
            could_be_new(m, p, item, low, high))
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

enum { LAST_CONTROL = 0x1F, FIRST_LOW_SURROGATE = 0xDC00 };

static bool go(ead_value *p, bool allowed, ead_phase phase) {
    p->phase = (uint8_t)phase;
    return allowed;
}

static bool could_take_hex(ead_frames *m, const ead_value *p) {
    return could_take(m, p, 0, LAST_CONTROL, false) || could_take(m, p, 0, EAD_LAST_CODE, true);
}

static bool could_escape(ead_frames *m, const ead_value *p) {
    return could_take_hex(m, p) || could_take(m, p, '"', '"', false) || could_take(m, p, '\\', '\\', false);
}

static bool take_escape(ead_frames *m, ead_value *p, uint8_t byte) {
    static const char names[] = "\"\\/bfnrt", codes[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, byte, sizeof names - 1);
    if (name)
        return take_character(m, p, (uint32_t)codes[name - names], byte == '/', EAD_IN_STRING);
    return go(p, byte == 'u' && could_take_hex(m, p), EAD_IN_HEX);
}

static uint32_t code_of_pair(uint32_t first, uint32_t second) {
    return 0x10000 + ((first - EAD_FIRST_SURROGATE) << 10) + (second - FIRST_LOW_SURROGATE);
}

/* The units from `low` to `high` are those that the escape can still have. */
static bool take_second_unit(ead_frames *m, ead_value *p, uint32_t low, uint32_t high) {
    if (low > EAD_LAST_SURROGATE || high < FIRST_LOW_SURROGATE)
        return false;
    const uint32_t least = code_of_pair(p->first_unit, (uint32_t)ead_max(low, FIRST_LOW_SURROGATE));
    if (low < high)
        return could_take(m, p, least,
                          code_of_pair(p->first_unit, (uint32_t)ead_min(high, EAD_LAST_SURROGATE)), true);
    p->first_unit = 0;
    return take_character(m, p, least, true, EAD_IN_STRING);
}

static bool take_first_unit(ead_frames *m, ead_value *p, uint32_t low, uint32_t high) {
    const uint32_t first = (uint32_t)ead_max(low, EAD_FIRST_SURROGATE);
    const uint32_t last = (uint32_t)ead_min(high, FIRST_LOW_SURROGATE - 1);
    const bool may_be_pair = first <= last && could_take(m, p, code_of_pair(first, FIRST_LOW_SURROGATE),
                                                         code_of_pair(last, EAD_LAST_SURROGATE), true);
    if (low < high)
        return may_be_pair || could_take(m, p, low, high, true) ||
               (low <= LAST_CONTROL && could_take(m, p, low, (uint32_t)ead_min(high, LAST_CONTROL), false));
    if (!may_be_pair)
        return take_character(m, p, low, low > LAST_CONTROL, EAD_IN_STRING);
    p->first_unit = (uint16_t)low;
    return go(p, true, EAD_BEFORE_LOW_SLASH);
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
    return (p->phase == EAD_IN_LOW_HEX ? take_second_unit : take_first_unit)(m, p, low, high);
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
            return !p->missing && take_text(m, p, code);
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
    if (!root || !open_frame(m, &p, (ead_cell){.below = used}))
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
        if (can_close(m, m->cells[at]))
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
        if (m->cells[at].shape->dfa->listed && can_close(m, m->cells[at]))
            return true;
    return false;
}

bool ead_value_is_any_text(const ead_frames *m, const ead_value *p) {
    for (uint32_t at = p->top + 1, end = end_of(m, p->top); at < end; at++)
        if (!m->cells[at].shape->any_text)
            return false;
    return true;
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

static uint32_t cells_of(const ead_frames *m, uint32_t frame) {
    return 1 + m->cells[frame].size + ead_history_size(m, m->cells[frame].notes);
}

uint32_t ead_value_gather(ead_frames *m, ead_value *p, uint32_t at, uint32_t base) {
    uint32_t total = 0;
    const uint32_t top = p->top;
    p->top = 0;
    if (p->phase == EAD_NO_VALUE || p->phase == EAD_AFTER_ROOT)
        return 0;
    for (uint32_t frame = top, above = EAD_UNBOUNDED; frame != above; frame = m->cells[frame].below) {
        total += cells_of(m, frame);
        above = frame;
    }
    if (!ead_frames_reserve(m, (size_t)at + total))
        return 0;
    uint32_t *link = &p->top;
    for (uint32_t frame = top, offset = total; offset > 0; frame = m->cells[frame].below) {
        const uint32_t size = 1 + m->cells[frame].size;
        offset -= cells_of(m, frame);
        ead_cell *copy = memcpy(m->cells + at + offset, m->cells + frame, size * sizeof *m->cells);
        copy->notes = ead_history_copy(m, copy->notes, at + offset + size, base + offset + size);
        copy->below = base; /* right for the root, which comes last */
        *link = base + offset;
        link = &copy->below;
    }
    return total;
}
