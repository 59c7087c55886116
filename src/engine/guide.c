#include "engine/guide.h"

#include "base/utf8.h"

static size_t mask_words(const ead_sequence *s) {
    return ead_div_up(s->reply->model->info.vocab, 32);
}

static bool is_too_short(const ead_sequence *s, size_t drafted) {
    return ead_sequence_generated(s) + drafted < s->reply->request.settings.min_tokens;
}

static ead_status pass_drawn_tokens(ead_sequence *s, ead_error *err) {
    ead_guide *g = &s->guide;
    const ead_request *request = &s->reply->request;
    for (; g->n_passed < ead_sequence_generated(s); g->n_passed++) {
        bool moved;
        EAD_TRY(ead_cursor_advance(g->cursor, s->tokens[request->n_prompt + g->n_passed], &moved, err));
        if (!moved && request->forced)
            return ead_refuse(err, "prediction", "the constraint does not allow the token at %zu",
                              g->n_passed);
        assert(moved);
    }
    return EAD_OK;
}

/* Leaves the first at the end of the reply so far. */
static ead_status make_cursors(ead_sequence *s, ead_error *err) {
    ead_guide *g = &s->guide;
    if (!g->cursor)
        EAD_TRY(ead_cursor_create(s->reply->masks, &g->cursor, err));
    if (!g->ahead)
        EAD_TRY(ead_cursor_create(s->reply->masks, &g->ahead, err));
    return pass_drawn_tokens(s, err);
}

/* The grammar forces bytes, not tokens. The tokenizer's way to spell them is the one that the model learnt.
 */
size_t ead_guide_draft(ead_sequence *s, size_t room) {
    ead_guide *g = &s->guide;
    ead_forced forced;
    if (!s->reply->masks || make_cursors(s, NULL) != EAD_OK ||
        ead_cursor_usual(g->cursor, &forced, NULL) != EAD_OK)
        return 0;
    const ead_str text = {forced.bytes, ead_utf8_valid_prefix(forced.bytes, forced.size)};
    g->forced.count = 0;
    if (text.size == 0 ||
        ead_tokenizer_encode(s->reply->model->tokenizer, text, &(ead_encode_options){.continues = true},
                             &g->forced, NULL) != EAD_OK)
        return 0;
    size_t count = 0;
    for (; count < ead_min(g->forced.count, room); count++)
        s->tokens[s->n_tokens + count] = g->forced.data[count];
    return count;
}

static bool allows(const uint32_t *mask, int32_t id) {
    return mask[id / 32] >> id % 32 & 1;
}

static ead_status make_mask(const ead_sequence *s, ead_cursor *cursor, size_t drafted, ead_error *err) {
    uint32_t *mask = s->guide.masks + drafted * mask_words(s);
    if (cursor)
        EAD_TRY(ead_cursor_mask(cursor, mask, err));
    else
        memset(mask, 0xFF, mask_words(s) * sizeof *mask);
    const ead_id_list *ends = &s->reply->ends;
    for (size_t i = 0; is_too_short(s, drafted) && i < ends->count; i++)
        mask[ends->data[i] / 32] &= ~(1u << ends->data[i] % 32);
    return EAD_OK;
}

static ead_status make_first_mask(ead_sequence *s, ead_error *err) {
    ead_guide *g = &s->guide;
    if (g->n_masks > 0)
        return EAD_OK;
    if (s->reply->masks)
        EAD_TRY(make_cursors(s, err));
    if (!EAD_RESERVE(g->masks, g->capacity, mask_words(s)))
        return ead_fail_nomem(err);
    EAD_TRY(make_mask(s, g->cursor, 0, err));
    g->n_masks = 1;
    return EAD_OK;
}

/* Moves past one more token of the draft. Whatever goes wrong ahead of the next draw only shortens the draft:
 * the reply may never get there. */
static bool make_next_mask(ead_sequence *s) {
    ead_guide *g = &s->guide;
    const size_t i = g->n_masks - 1;
    const int32_t id = s->tokens[s->n_tokens + i];
    bool moved = true;
    if (id < 0 || (size_t)id >= s->reply->model->info.vocab || !allows(g->masks + i * mask_words(s), id) ||
        ead_reply_ends_at(s->reply, id) || !EAD_RESERVE(g->masks, g->capacity, (i + 2) * mask_words(s)) ||
        (i == 0 && g->cursor && ead_cursor_copy(g->ahead, g->cursor, NULL) != EAD_OK) ||
        (g->ahead && ead_cursor_advance(g->ahead, id, &moved, NULL) != EAD_OK) || !moved ||
        make_mask(s, g->ahead, i + 1, NULL) != EAD_OK)
        return false;
    g->n_masks++;
    return true;
}

/* Returns how many of the draft's first `count` tokens have a mask after them. */
static size_t follow_draft(ead_sequence *s, size_t count) {
    ead_guide *g = &s->guide;
    while (g->n_masks <= count && !g->is_stuck)
        g->is_stuck = !make_next_mask(s);
    return ead_min(count, g->n_masks - 1);
}

static bool is_masked(const ead_sequence *s, size_t drafted) {
    return s->reply->masks || is_too_short(s, drafted);
}

bool ead_guide_look_ahead(ead_sequence *s, size_t drafted, const uint32_t **mask) {
    if (drafted && ead_reply_ends_at(s->reply, s->tokens[s->n_tokens + drafted - 1]))
        return false;
    if (is_masked(s, 0) && (make_first_mask(s, NULL) != EAD_OK || follow_draft(s, drafted) < drafted))
        return false;
    *mask = ead_guide_mask(s, drafted);
    return true;
}

bool ead_guide_is_needed(const ead_sequence *s) {
    return is_masked(s, 0);
}

void ead_guide_prepare(ead_sequence *s) {
    ead_guide *g = &s->guide;
    g->status = make_first_mask(s, &g->error);
    if (g->status == EAD_OK)
        s->draft->length = follow_draft(s, s->draft->length);
}

void ead_guide_check(ead_sequence *s) {
    if (s->guide.status != EAD_OK)
        ead_sequence_fail(s, s->guide.status, &s->guide.error);
}

const uint32_t *ead_guide_mask(const ead_sequence *s, size_t drafted) {
    return is_masked(s, drafted) ? s->guide.masks + drafted * mask_words(s) : NULL;
}

void ead_guide_drop_masks(ead_sequence *s) {
    s->guide.n_masks = 0;
    s->guide.is_stuck = false;
}

void ead_guide_free(ead_sequence *s) {
    ead_cursor_free(s->guide.cursor);
    ead_cursor_free(s->guide.ahead);
    free(s->guide.masks);
    free(s->guide.forced.data);
    s->guide = (ead_guide){0};
}
