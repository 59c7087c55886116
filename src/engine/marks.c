#include "engine/marks.h"

/* A chat's prompt ends within so many tokens of the special one that opens the reply's turn. */
enum { LONGEST_CUE = 64 };

/* For a prompt that changes at some unknown distance from its end, there are rungs at growing distances. Then
 * what is computed again is at most a few times what has changed. */
enum { FIRST_RUNG = 128, RUNG_RATIO = 4 };

/* The position after the last `id` before `end`, or 0. */
static size_t after_last(const int32_t *ids, size_t end, int32_t id) {
    while (end > 0 && ids[end - 1] != id)
        end--;
    return end;
}

static size_t after_first(const int32_t *ids, size_t from, size_t end, int32_t id) {
    while (from < end && ids[from] != id)
        from++;
    return from < end ? from + 1 : end;
}

/* The next turn parts where the reply's opens, since templates drop what they put there for reasoning. An
 * edit parts after the start of the last message, and another conversation after the first message. */
static void mark_turns(const ead_reply *reply, ead_page_table *table) {
    const int32_t *ids = reply->request.prompt;
    const size_t end = reply->request.n_prompt - 1, least = end - ead_min(end, LONGEST_CUE);
    size_t cue = end;
    while (cue > least && ead_tokenizer_is_text(reply->model->tokenizer, ids[cue - 1], EAD_GRAMMAR))
        cue--;
    if (cue == least)
        return;
    const int32_t opener = ids[cue - 1];
    ead_table_mark(table, cue);
    ead_table_mark(table, after_last(ids, cue - 1, opener));
    ead_table_mark(table, after_first(ids, after_first(ids, 0, cue, opener), cue, opener));
}

static void mark_rungs(size_t n_prompt, ead_page_table *table) {
    for (size_t distance = FIRST_RUNG; 2 * distance < n_prompt; distance *= RUNG_RATIO) {
        const size_t rung = (n_prompt - distance) / EAD_PAGE * EAD_PAGE;
        if (!ead_table_has_mark(table, rung - ead_min(rung, distance), rung))
            ead_table_mark(table, rung);
    }
}

void ead_reply_mark(ead_reply *reply) {
    const ead_request *r = &reply->request;
    ead_page_table marked = {0};
    if (r->cache_prompt || r->n > 1) /* other choices, and the same prompt again */
        ead_table_mark(&marked, r->n_prompt - 1);
    if (r->cache_prompt) {
        mark_turns(reply, &marked);
        mark_rungs(r->n_prompt, &marked);
    }
    for (ead_sequence *s = reply->sequences; s < reply->sequences + r->n; s++) {
        s->table.state = marked.state;
        s->draft->table.state = marked.state;
    }
}
