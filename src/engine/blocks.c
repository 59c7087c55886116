#include "engine/blocks.h"

enum { USUAL_BLOCKS = 8 };

bool ead_blocks_reserve(ead_blocks *b) {
    return ead_growing_text_reserve(&b->earlier, USUAL_BLOCKS * sizeof b->last);
}

static bool begin_block(ead_blocks *b, ead_block_place place) {
    ead_block_place ended = b->last;
    ended.complete |= ended.kind != EAD_BLOCK_CALL;
    if (b->count && !ead_growing_text_add(&b->earlier, (ead_str){(const char *)&ended, sizeof ended}))
        return false;
    b->last = place;
    b->last.n_ids = b->n_ids;
    b->count++;
    return true;
}

static bool is_in_call(const ead_blocks *b) {
    return b->count && b->last.kind == EAD_BLOCK_CALL && !b->last.complete;
}

/* A call is {"name": "NAME", "arguments": {...}}. Its block begins once its second string has ended. */
static bool scan_byte(ead_blocks *b, const char *calls) {
    const size_t at = b->seen[EAD_BLOCK_CALL]++;
    const char byte = calls[at];
    if (b->depth > 1) {
        b->last.text.end = at + 1;
        b->last.n_ids = b->n_ids;
    }
    if (b->in_string) {
        b->in_string = b->escapes || byte != '"';
        b->escapes = !b->escapes && byte == '\\';
        if (!b->in_string && b->depth == 1 && ++b->n_strings == 2)
            return begin_block(b, (ead_block_place){.kind = EAD_BLOCK_CALL, .name = {b->string_start, at}});
    } else if (byte == '"') {
        b->in_string = true;
        b->string_start = at + 1;
    } else if (byte == '{') {
        b->depth++;
        if (b->depth == 1)
            b->n_strings = 0;
        if (b->depth == 2)
            b->last.text = (ead_span){at, at + 1};
    } else if (byte == '}' && b->depth > 0) {
        b->depth--;
        b->last.complete |= b->depth == 1;
    }
    return true;
}

static bool take_text(ead_blocks *b, ead_block_kind kind, size_t size) {
    if (size <= b->seen[kind])
        return true;
    const bool goes_on = b->count && b->last.kind == kind;
    if (!goes_on && !begin_block(b, (ead_block_place){.kind = kind, .text.begin = b->seen[kind]}))
        return false;
    b->last.text.end = size;
    b->last.n_ids = b->n_ids;
    b->seen[kind] = size;
    return true;
}

/* One token may end a call and begin a text, or end a text and begin a call. */
bool ead_blocks_update(ead_blocks *b, const ead_text parts[EAD_BLOCK_KINDS]) {
    const ead_text calls = parts[EAD_BLOCK_CALL];
    bool ok = true;
    while (ok && is_in_call(b) && b->seen[EAD_BLOCK_CALL] < calls.size)
        ok = scan_byte(b, calls.data);
    for (ead_block_kind kind = 0; ok && kind < EAD_BLOCK_CALL && !is_in_call(b); kind++)
        ok = take_text(b, kind, parts[kind].size);
    while (ok && b->seen[EAD_BLOCK_CALL] < calls.size)
        ok = scan_byte(b, calls.data);
    return ok;
}

static ead_text within(ead_text part, ead_span span) {
    return (ead_text){part.data + span.begin, span.end - span.begin};
}

bool ead_block_at(const ead_block_view *view, const ead_text parts[EAD_BLOCK_KINDS], size_t index,
                  ead_message_block *out) {
    if (index >= view->count)
        return false;
    ead_block_place place = view->last;
    if (index + 1 < view->count)
        memcpy(&place, view->earlier + index * sizeof place, sizeof place);
    *out = (ead_message_block){
        .kind = place.kind,
        .complete = place.complete,
        .name = within(parts[place.kind], place.name),
        .text = within(parts[place.kind], place.text),
        .n_ids = place.n_ids,
    };
    return true;
}
