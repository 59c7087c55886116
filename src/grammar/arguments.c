#include "grammar/arguments.h"

enum { WIDEST_GAP = 1 + 32 }; /* a newline and its indent */

typedef enum {
    IN_JSON,
    IN_WORD,     /* True, False or None */
    IN_STRING,   /* a raw one, before its closing tag or quote */
    IN_KEY,      /* the same */
    IN_BARE_KEY, /* Gemma's */
    IN_QUOTE,    /* Gemma's opening one */
    BEFORE_KEY,  /* these are for tags */
    BEFORE_VALUE,
    UNTYPED, /* the value begins, and the caller is to fork */
    AFTER_JSON
} track_state;

/* A track, with where its JSON goes. */
typedef struct {
    ead_matcher *m;
    ead_track *t;
    ead_buffer *out; /* or NULL */
} track_cursor;

/* ---- Feeding the value ---- */

static bool feed_byte(track_cursor c, uint8_t byte) {
    if (c.out)
        ead_buffer_add_byte(c.out, (char)byte);
    return ead_value_byte(&c.m->frames, &c.t->value, byte);
}

static bool feed(track_cursor c, const char *json) {
    for (; *json; json++)
        if (!feed_byte(c, (uint8_t)*json))
            return false;
    return true;
}

static bool could_feed(track_cursor c, const char *json) {
    ead_track trial = *c.t;
    return feed((track_cursor){.m = c.m, .t = &trial}, json);
}

static bool could_feed_one_of(track_cursor c, const char *bytes) {
    for (; *bytes; bytes++)
        if (could_feed(c, (char[]){*bytes, '\0'}))
            return true;
    return false;
}

/* Feeds a byte of a raw string, escaped as JSON needs it. */
static bool feed_text(track_cursor c, uint8_t byte) {
    static const char codes[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt", digits[] = "0123456789abcdef";
    if (byte >= ' ' && byte != '"' && byte != '\\')
        return feed_byte(c, byte);
    const char *code = memchr(codes, byte, sizeof codes - 1);
    if (code)
        return feed(c, (char[]){'\\', names[code - codes], '\0'});
    return feed(c, (char[]){'\\', 'u', '0', '0', digits[byte >> 4], digits[byte & 15], '\0'});
}

static bool go(track_cursor c, track_state state) {
    *c.t = (ead_track){.value = c.t->value, .state = (uint8_t)state};
    return true;
}

/* ---- JSON, as models write it ---- */

static const struct {
    const char *python, *json;
} words[] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};

static bool take_word(track_cursor c, uint8_t byte) {
    const char *word = words[c.t->candidates - 1].python;
    return byte == (uint8_t)word[c.t->matched++] && (word[c.t->matched] || go(c, IN_JSON));
}

/* Any byte but white space, outside a string. */
static bool take_token(track_cursor c, uint8_t byte) {
    go(c, IN_JSON);
    for (size_t i = 0; i < EAD_COUNT(words) && c.t->value.phase != EAD_IN_BARE; i++) {
        if (byte == (uint8_t)words[i].python[0]) {
            c.t->state = IN_WORD;
            c.t->candidates = (uint8_t)(1 + i);
            c.t->matched = 1;
            return !c.m->only_usual && feed(c, words[i].json);
        }
    }
    c.t->after_separator = byte == ',' || byte == ':';
    return feed_byte(c, byte) && (!c.t->after_separator || feed_byte(c, ' '));
}

/* A gap is a space, or a newline and an indent, so that a model cannot idle in white space. */
static bool take_space(track_cursor c, uint8_t byte) {
    ead_track *t = c.t;
    if (c.m->only_usual && (byte != ' ' || !t->after_separator))
        return false;
    if (t->gap)
        return byte != '\n' && t->gap++ < WIDEST_GAP;
    t->gap = byte == '\n' ? 1 : WIDEST_GAP;
    t->before_closer = t->value.phase == EAD_AFTER_VALUE || t->value.phase == EAD_IN_BARE;
    return byte != '\t' && t->value.phase != EAD_AFTER_KEY &&
           (!t->before_closer || could_feed_one_of(c, "}]"));
}

static bool take_json(track_cursor c, uint8_t byte) {
    const ead_track *t = c.t;
    if (ead_value_in_string(&t->value))
        return feed_byte(c, byte);
    if (byte == ' ' || byte == '\n' || byte == '\t')
        return take_space(c, byte);
    if (t->before_closer && byte != '}' && byte != ']')
        return false;
    return !(c.m->only_usual && t->after_separator && !t->gap) && take_token(c, byte);
}

/* ---- Tags ---- */

/* Matches one of two tags, of which `possible` has a bit for each that may come. Returns false to refuse the
 * byte, and otherwise sets *found to the bit of a tag that it completes. */
static bool take_tag(track_cursor c, const ead_tag *first, const ead_tag *second, unsigned possible,
                     uint8_t byte, unsigned *found) {
    ead_track *t = c.t;
    *found = 0;
    if (t->matched == 0 && !t->on_new_line) {
        const bool breaks = byte == '\n' && first->before != EAD_SAME_LINE;
        if (c.m->only_usual && breaks != (first->before == EAD_USUALLY_NEW_LINE))
            return false;
        t->candidates = (uint8_t)possible;
        t->on_new_line = breaks;
        if (breaks)
            return possible != 0;
    }
    if (t->matched == 0 && byte == '\n') /* one blank line, as DeepSeek's call without arguments has */
        return t->on_new_line && !t->gap++ && !c.m->only_usual;
    const ead_tag *tags[] = {first, second};
    for (unsigned i = 0; i < 2; i++) {
        if (!(t->candidates >> i & 1))
            continue;
        if ((uint8_t)tags[i]->text[t->matched] != byte)
            t->candidates &= (uint8_t) ~(1u << i);
        else if (!tags[i]->text[t->matched + 1])
            *found = 1u << i;
    }
    t->matched++;
    return t->candidates != 0;
}

static bool is_at_tag_start(const ead_track *t) {
    return t->matched == 0 && !t->on_new_line;
}

static ead_tag closing_tag(const ead_matcher *m, const ead_track *t) {
    const ead_convention *convention = m->script->convention;
    if (convention->syntax == EAD_SYNTAX_GEMMA)
        return (ead_tag){.text = convention->quote};
    return t->state == IN_KEY ? convention->tags.key_close : convention->tags.value_close;
}

/* Takes what looked like the start of the closing tag as text after all. */
static bool flush_tag(track_cursor c) {
    const ead_tag tag = closing_tag(c.m, c.t);
    bool taken = !c.t->on_new_line || feed_text(c, '\n');
    for (size_t i = 0; taken && i < c.t->matched; i++)
        taken = feed_text(c, (uint8_t)tag.text[i]);
    return taken && go(c, c.t->state);
}

/* A raw string ends at its closing tag if it can end there. If it is only too short or a repeat, the tag is
 * refused, because a model that has written it would go on with the rest of its call. Otherwise the tag is
 * part of the string, so whatever a pattern or an enum asks for, there is no dead end. */
static bool take_raw(track_cursor c, uint8_t byte, bool *closed) {
    ead_track *t = c.t;
    const ead_tag tag = closing_tag(c.m, t);
    *closed = false;
    if (byte != (uint8_t)tag.text[t->matched] && !is_at_tag_start(t) && !flush_tag(c))
        return false;
    if (byte == (uint8_t)tag.text[t->matched])
        t->matched++;
    else if (byte == '\n' && tag.before != EAD_SAME_LINE)
        t->on_new_line = true;
    else
        return feed_text(c, byte);
    const bool can_close = could_feed(c, "\"");
    if (!tag.text[t->matched]) {
        *closed = can_close;
        return can_close ? feed(c, "\"") : flush_tag(c) && !ead_value_is_any_text(&c.m->frames, &t->value);
    }
    const bool is_usual = t->on_new_line == (tag.before == EAD_USUALLY_NEW_LINE);
    ead_track trial = *t;
    return (can_close && (is_usual || !c.m->only_usual)) || flush_tag((track_cursor){.m = c.m, .t = &trial});
}

static bool could_be_no_string(track_cursor c) {
    return could_feed_one_of(c, "{[-0123456789tfn");
}

static bool take_before_key(track_cursor c, const ead_tags *tags, uint8_t byte) {
    const char *opening = c.t->value.phase == EAD_BEFORE_FIRST ? "\"" : ", \"";
    const unsigned possible = is_at_tag_start(c.t) ? could_feed(c, opening) | could_feed(c, "}") << 1 : 0;
    unsigned found;
    if (!take_tag(c, &tags->key_open, &tags->end, possible, byte, &found))
        return false;
    return !found || (found == 1 ? feed(c, opening) && go(c, IN_KEY) : feed(c, "}"));
}

static bool take_before_value(track_cursor c, const ead_tags *tags, uint8_t byte) {
    const bool typed = tags->json_open.text != NULL;
    const unsigned possible =
        typed && is_at_tag_start(c.t) ? could_feed(c, "\"") | could_be_no_string(c) << 1 : 1;
    unsigned found;
    if (!take_tag(c, &tags->value_open, &tags->json_open, possible, byte, &found))
        return false;
    if (!found || !typed)
        return !found || go(c, UNTYPED);
    return found == 1 ? feed(c, "\"") && go(c, IN_STRING) : go(c, IN_JSON);
}

static bool take_after_json(track_cursor c, const ead_tags *tags, uint8_t byte) {
    const unsigned possible = is_at_tag_start(c.t) && could_feed_one_of(c, ",}");
    unsigned found;
    return take_tag(c, &tags->value_close, NULL, possible, byte, &found) && (!found || go(c, BEFORE_KEY));
}

/* The tags stand for the outermost object's own punctuation, and for the quotes of its strings. */
static bool take_tagged_json(track_cursor c, const ead_tags *tags, uint8_t byte) {
    const ead_value *v = &c.t->value;
    if (ead_value_in_string(v) || !ead_value_is_outermost(&c.m->frames, v))
        return take_json(c, byte);
    if (v->phase != EAD_BEFORE_VALUE && (byte == '\n' || byte == (uint8_t)tags->value_close.text[0]))
        return go(c, AFTER_JSON) && take_after_json(c, tags, byte);
    return byte > ' ' && !strchr("\",}", byte) && take_json(c, byte);
}

static bool take_tags(track_cursor c, uint8_t byte) {
    const ead_tags *tags = &c.m->script->convention->tags;
    bool closed;
    switch ((track_state)c.t->state) {
    case BEFORE_KEY:
        return take_before_key(c, tags, byte);
    case IN_KEY:
        return take_raw(c, byte, &closed) &&
               (!closed || (feed(c, ": ") && go(c, tags->value_open.text ? BEFORE_VALUE : UNTYPED)));
    case BEFORE_VALUE:
        return take_before_value(c, tags, byte);
    case IN_STRING:
        return take_raw(c, byte, &closed) && (!closed || go(c, BEFORE_KEY));
    case AFTER_JSON:
        return take_after_json(c, tags, byte);
    default:
        return take_tagged_json(c, tags, byte);
    }
}

/* ---- Gemma 4 ---- */

static bool take_quote(track_cursor c, uint8_t byte) {
    const ead_tag quote = closing_tag(c.m, c.t);
    const unsigned possible = is_at_tag_start(c.t) && could_feed(c, "\"");
    unsigned found;
    return take_tag(c, &quote, NULL, possible, byte, &found) &&
           (!found || (feed(c, "\"") && go(c, IN_STRING)));
}

static bool take_bare_key(track_cursor c, uint8_t byte) {
    return byte == ':' && could_feed(c, "\"") ? feed(c, "\": ") && go(c, IN_JSON) : feed_text(c, byte);
}

static bool take_gemma(track_cursor c, uint8_t byte) {
    bool closed;
    if (c.t->state == IN_STRING)
        return take_raw(c, byte, &closed) && (!closed || go(c, IN_JSON));
    if (c.t->state == IN_BARE_KEY)
        return take_bare_key(c, byte);
    if (c.t->state == IN_QUOTE)
        return take_quote(c, byte);
    const bool wants_key = ead_value_wants_key(&c.m->frames, &c.t->value);
    if (byte == (uint8_t)c.m->script->convention->quote[0])
        return !(wants_key && c.m->only_usual) && go(c, IN_QUOTE) && take_quote(c, byte);
    if (byte <= ' ' || byte == '"')
        return false;
    if (wants_key && byte != '}')
        return feed(c, "\"") && go(c, IN_BARE_KEY) && take_bare_key(c, byte);
    return take_token(c, byte);
}

/* ---- Tracks ---- */

static bool step(ead_matcher *m, ead_track *tracks, size_t which, uint8_t byte) {
    const track_cursor c = {.m = m, .t = &tracks[which], .out = m->calls ? &m->calls[which] : NULL};
    if (c.t->state == IN_WORD)
        return take_word(c, byte);
    switch (m->script->convention->syntax) {
    case EAD_SYNTAX_EXACT_JSON:
        return feed_byte(c, byte);
    case EAD_SYNTAX_JSON:
        return take_json(c, byte);
    case EAD_SYNTAX_GEMMA:
        return take_gemma(c, byte);
    case EAD_SYNTAX_TAGS:
        return take_tags(c, byte);
    }
    return false;
}

/* The first track takes the value for a string, and the second for anything else. */
static bool begin_untyped(ead_matcher *m, ead_track *tracks, bool *forked) {
    const track_cursor c = {.m = m, .t = tracks, .out = m->calls};
    go(c, IN_JSON);
    if (!could_feed(c, "\""))
        return true;
    *forked = could_be_no_string(c);
    if (*forked) {
        tracks[1] = tracks[0];
        if (m->calls)
            ead_buffer_add(&m->calls[1], m->calls[0].data, m->calls[0].size);
    }
    const bool opened = feed(c, "\"") && go(c, IN_STRING);
    if (*forked)
        tracks[1].value.used = tracks[0].value.used;
    return opened;
}

static void keep_only(ead_matcher *m, ead_track *tracks, size_t which, bool *forked) {
    tracks[0] = tracks[which];
    tracks[1] = (ead_track){0};
    *forked = false;
    if (!m->calls)
        return;
    const ead_buffer lost = m->calls[1 - which];
    m->calls[0] = m->calls[which];
    m->calls[1] = lost;
    m->calls[1].size = 0;
}

/* A value that is valid both ways is no string, unless the schema lists that string. */
static bool step_both(ead_matcher *m, ead_track *tracks, bool *forked, uint8_t byte) {
    const ead_value before = tracks[0].value;
    const bool as_string = step(m, tracks, 0, byte);
    tracks[1].value.used = tracks[0].value.used;
    const bool as_json = step(m, tracks, 1, byte);
    tracks[0].value.used = tracks[1].value.used;
    const bool string_ends = as_string && tracks[0].state == BEFORE_KEY;
    const bool json_ends = as_json && tracks[1].state == BEFORE_KEY;
    if (!as_json || (string_ends && (!json_ends || ead_value_is_listed(&m->frames, &before))))
        keep_only(m, tracks, 0, forked);
    else if (!as_string || json_ends)
        keep_only(m, tracks, 1, forked);
    return as_string || as_json;
}

bool ead_arguments_begin(ead_matcher *m, ead_track *track, bool after_colon) {
    const track_cursor c = {.m = m, .t = track, .out = m->calls};
    track->after_separator = after_colon;
    return m->script->convention->syntax != EAD_SYNTAX_TAGS || (feed(c, "{") && go(c, BEFORE_KEY));
}

bool ead_arguments_byte(ead_matcher *m, ead_track tracks[2], bool *forked, uint8_t byte) {
    if (*forked)
        return step_both(m, tracks, forked, byte);
    return step(m, tracks, 0, byte) && (tracks[0].state != UNTYPED || begin_untyped(m, tracks, forked));
}

bool ead_track_in_json(const ead_matcher *m, const ead_track *track) {
    return track->state == IN_JSON && m->script->convention->syntax != EAD_SYNTAX_GEMMA;
}

bool ead_track_in_raw_string(const ead_track *track) {
    return track->state == IN_STRING;
}

bool ead_track_as_text(ead_matcher *m, ead_track *track) {
    return flush_tag((track_cursor){.m = m, .t = track});
}
