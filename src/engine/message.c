#include "engine/message.h"

#include "base/json_reader.h"
#include "text/conventions.h"

static const ead_settings no_stops;

static bool is_space(char byte) {
    return byte && strchr(EAD_MARKER_SPACE, byte);
}

static ead_str after(ead_str text, size_t skipped) {
    return (ead_str){text.data + skipped, text.size - skipped};
}

/* ---- Prompts ---- */

/* Reads a prompt's bytes from its end, as far as a special token that is no text, such as the one that opened
 * its last turn. */
typedef struct {
    const ead_tokenizer *tokenizer;
    uint32_t grammar;
    const int32_t *ids;
    size_t count;
    ead_str token;   /* what is left of the current one */
    char window[64]; /* the bytes from the latest on */
    size_t printing; /* how many were read that are not white space */
} backwards;

static bool step_back(backwards *b) {
    while (b->token.size == 0) {
        if (b->count == 0 || !ead_tokenizer_is_text(b->tokenizer, b->ids[b->count - 1], b->grammar))
            return false;
        b->token = ead_tokenizer_bytes(b->tokenizer, b->ids[--b->count], false);
    }
    memmove(b->window + 1, b->window, sizeof b->window - 2);
    b->window[0] = b->token.data[--b->token.size];
    b->printing += !is_space(b->window[0]);
    return true;
}

static bool is_at(const backwards *b, const char *marker) {
    return strncmp(b->window, marker, strlen(marker)) == 0;
}

static ead_reasoning read_last_message(backwards *b, const ead_convention *convention) {
    while (step_back(b)) {
        if (is_at(b, convention->reasoning.open))
            return EAD_REASONING_OPEN;
        if (is_at(b, convention->headers.next))
            return b->printing == strlen(convention->headers.next) ? EAD_REASONING_ALLOWED
                                                                   : EAD_REASONING_OFF;
    }
    return EAD_REASONING_OFF;
}

static ead_reasoning read_last_turn(backwards *b, const ead_reasoning_markers *markers) {
    ead_reasoning found = EAD_REASONING_ALLOWED;
    while (step_back(b)) {
        const bool opens = is_at(b, markers->open);
        if (found != EAD_REASONING_ALLOWED || (!opens && !is_at(b, markers->close)))
            continue;
        found = opens ? EAD_REASONING_OPEN : EAD_REASONING_OFF;
        if (b->printing == strlen(opens ? markers->open : markers->close))
            return found;
    }
    return b->count ? found : EAD_REASONING_ALLOWED; /* with no turn, the marker may be a user's text */
}

/* A template may open the reasoning only under a variable of its own, which no probe could guess. */
ead_reasoning ead_reasoning_after(const ead_model *model, const ead_constraint *c, const int32_t *prompt,
                                  size_t n_prompt) {
    const ead_convention *convention = ead_convention_of(c->tool_format, (uint32_t)c->grammar);
    backwards b = {
        .tokenizer = model->tokenizer, .grammar = (uint32_t)c->grammar, .ids = prompt, .count = n_prompt};
    if (convention->headers.next)
        return read_last_message(&b, convention);
    const ead_reasoning found = read_last_turn(&b, &convention->reasoning);
    const char *own = ead_convention_of(model->info.tool_format, EAD_GRAMMAR)->reasoning.open;
    const bool thinks = model->info.thinks && strcmp(own, convention->reasoning.open) == 0;
    return thinks || found == EAD_REASONING_OPEN ? found : EAD_REASONING_OFF;
}

/* ---- Replies ---- */

bool ead_message_reserve(ead_message_state *m, size_t capacity) {
    return ead_transcript_init(&m->transcript, capacity) &&
           (!m->grammar ||
            (ead_blocks_reserve(&m->blocks) && ead_growing_text_reserve(&m->reasoning.text, capacity) &&
             ead_growing_text_reserve(&m->content.text, capacity)));
}

typedef struct {
    ead_message_state *m;
    const ead_settings *stops;
    bool failed, cut;
} message_reading;

/* Moves the text from `copied` up to `end` into a part. Harmony may come back to a part, on a new line. */
static void copy_to(message_reading *r, ead_message_part *part, size_t end) {
    ead_message_state *m = r->m;
    ead_str text = {m->transcript.all.data + m->copied, end - m->copied};
    m->copied = end;
    while (part == &m->reasoning && part->text.size == 0 && text.size && is_space(text.data[0]))
        text = after(text, 1);
    if (text.size == 0)
        return;
    if (part->paused && part->text.size)
        r->failed |= !ead_growing_text_add(&part->text, ead_str_of("\n"));
    part->paused = false;
    r->failed |= !ead_growing_text_add(&part->text, text);
    size_t spaces = 0;
    while (spaces < text.size && is_space(text.data[text.size - 1 - spaces]))
        spaces++;
    if (spaces < text.size && !r->failed)
        part->solid = part->text.size - spaces;
}

/* The text from `copied` up to `end` is content. Unless it `goes_on`, no stop string can begin in it any
 * more. */
static void take_content(message_reading *r, size_t end, bool goes_on) {
    ead_transcript *t = &r->m->transcript;
    r->cut = ead_transcript_find_stop(t, r->stops, end);
    if (!r->cut && !goes_on)
        t->released = ead_max(t->released, end);
    copy_to(r, &r->m->content, ead_min(t->released, end));
}

static bool take_part(void *user, ead_part part, size_t size) {
    message_reading *r = user;
    ead_message_state *m = r->m;
    if (part != EAD_PART_CONTENT)
        take_content(r, m->reported, false);
    m->reported += size;
    if (part == EAD_PART_CONTENT || r->cut)
        return !r->cut;
    if (part == EAD_PART_REASONING)
        copy_to(r, &m->reasoning, m->reported);
    m->reasoning.paused |= part == EAD_PART_MARKER;
    m->content.paused = true;
    m->copied = m->reported;
    m->transcript.released = ead_max(m->transcript.released, m->reported);
    return true;
}

static ead_status read_up_to(ead_message_state *m, size_t end, const ead_settings *stops, ead_error *err) {
    if (!m->cursor)
        EAD_TRY(ead_cursor_create(m->grammar, &m->cursor, err));
    message_reading r = {.m = m, .stops = stops};
    ead_str calls;
    const ead_str text = {m->transcript.all.data + m->read, end - m->read};
    m->read = end;
    EAD_TRY(ead_cursor_read(m->cursor, text, m->closed, take_part, &r, &calls, err));
    if (!r.cut)
        take_content(&r, m->reported, !m->closed);
    return !r.failed && ead_growing_text_add(&m->calls, calls) ? EAD_OK : ead_fail_nomem(err);
}

/* Under grammar 1, a stop string cuts any part. */
static bool stops_anywhere(const ead_message_state *m) {
    return !m->grammar || m->settings->constraint.grammar == 1;
}

static ead_status update_blocks(ead_message_state *m, ead_error *err) {
    ead_choice shown;
    ead_message_show(m, &shown);
    return ead_blocks_update(&m->blocks, shown.parts) ? EAD_OK : ead_fail_nomem(err);
}

static ead_status add_bytes(ead_message_state *m, ead_str bytes, bool may_stop, ead_error *err) {
    ead_transcript *t = &m->transcript;
    const ead_settings *stops = may_stop ? m->settings : &no_stops;
    if (!ead_transcript_add(t, bytes))
        return ead_fail_nomem(err);
    if (!stops_anywhere(m))
        return read_up_to(m, t->all.size, stops, err);
    ead_transcript_find_stop(t, stops, t->all.size);
    return m->grammar ? read_up_to(m, t->released, &no_stops, err) : EAD_OK;
}

ead_status ead_message_add(ead_message_state *m, ead_str bytes, bool may_stop, ead_error *err) {
    EAD_TRY(add_bytes(m, bytes, may_stop, err));
    return update_blocks(m, err);
}

ead_status ead_message_close(ead_message_state *m, ead_error *err) {
    ead_transcript *t = &m->transcript;
    m->closed = true;
    ead_transcript_close(t);
    const bool has_rest = m->grammar && t->all.size && (!t->stop || stops_anywhere(m));
    if (has_rest)
        EAD_TRY(read_up_to(m, t->all.size, &no_stops, err));
    return update_blocks(m, err);
}

static ead_text start_of(const ead_growing_text *text, size_t size) {
    return (ead_text){size ? text->data : "", size};
}

/* White space before a call belongs to the call. */
void ead_message_show(const ead_message_state *m, ead_choice *choice) {
    const ead_constraint *c = &m->settings->constraint;
    const bool call_may_follow = m->closed ? m->calls.size > 0 : c->tools && c->tool_choice != EAD_CALL_NONE;
    choice->text = m->transcript.all.data;
    choice->text_size = m->transcript.released;
    choice->parts[0] = start_of(&m->reasoning.text, m->reasoning.solid);
    choice->parts[1] =
        m->grammar ? start_of(&m->content.text, call_may_follow ? m->content.solid : m->content.text.size)
                   : start_of(&m->transcript.all, m->transcript.released);
    choice->parts[2] = start_of(&m->calls, m->calls.size);
}

void ead_message_free(ead_message_state *m) {
    ead_cursor_free(m->cursor);
    ead_growing_text_free(&m->transcript.all);
    ead_growing_text_free(&m->reasoning.text);
    ead_growing_text_free(&m->content.text);
    ead_growing_text_free(&m->calls);
    ead_growing_text_free(&m->blocks.earlier);
}

/* ---- Readers ---- */

ead_message ead_choice_message(const ead_reply *reply, const ead_choice *choice) {
    (void)reply;
    return (ead_message){
        .reasoning = choice->parts[0], .content = choice->parts[1], .calls = choice->parts[2]};
}

/* The calls follow one another, each as {"name": "NAME", "arguments": {...}}. */
bool ead_next_tool_call(ead_text *calls, ead_tool_call *out) {
    static const char opening[] = "{\"name\": \"";
    ead_str rest = {calls->data, calls->size};
    const char *start = rest.size ? memmem(rest.data, rest.size, opening, strlen(opening)) : NULL;
    if (!start)
        return false;
    rest = after(rest, (size_t)(start - rest.data) + strlen(opening));
    const char *quote = memchr(rest.data, '"', rest.size);
    if (!quote)
        return false;
    const char *brace = memchr(quote, '{', rest.size - (size_t)(quote - rest.data));
    out->name = (ead_text){rest.data, (size_t)(quote - rest.data)};
    rest = after(rest, brace ? (size_t)(brace - rest.data) : rest.size);
    ead_json_reader reader = {.text = rest};
    ead_str arguments = rest;
    out->complete = ead_json_skip(&reader, ead_json_next(&reader), &arguments);
    out->arguments = (ead_text){arguments.data, arguments.size};
    rest = after(rest, arguments.size);
    *calls = (ead_text){rest.data, rest.size};
    return true;
}
