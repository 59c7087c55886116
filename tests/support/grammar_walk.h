/* Random replies under a grammar, with every promise of grammar.h checked on the way. */
#ifndef EAD_TESTS_GRAMMAR_WALK_H
#define EAD_TESTS_GRAMMAR_WALK_H

#include "grammar/trie.h"
#include "support/dice.h"
#include "support/require.h"

typedef struct {
    const ead_tokenizer *tokenizer;
    size_t vocab;
    ead_grammar *grammar;
    bool thorough; /* try every token by itself */
} walker;

static inline bool moves(ead_cursor *cursor, int32_t id) {
    bool allowed;
    REQUIRE(ead_cursor_advance(cursor, id, &allowed, NULL) == EAD_OK);
    return allowed;
}

static inline bool is_end(const walker *w, int32_t id) {
    size_t count;
    const int32_t *ends = ead_tokenizer_end_ids(w->tokenizer, &count);
    while (count && ends[count - 1] != id)
        count--;
    return count > 0;
}

/* Returns false where too many branches are open for a mask. */
static inline bool checked_mask(const walker *w, ead_cursor *cursor, uint32_t *mask) {
    REQUIRE(mask);
    const ead_status status = ead_cursor_mask(cursor, mask, NULL);
    REQUIRE(status == EAD_OK || status == EAD_ERR_UNSUPPORTED);
    if (status != EAD_OK || !w->thorough)
        return status == EAD_OK;
    ead_cursor *other;
    ead_forced forced;
    REQUIRE(ead_cursor_create(w->grammar, &other, NULL) == EAD_OK);
    REQUIRE(ead_cursor_forced(cursor, &forced, NULL) == EAD_OK);
    REQUIRE(ead_cursor_copy(other, cursor, NULL) == EAD_OK);
    for (int32_t id = 0; (size_t)id < ead_round_up(w->vocab, 32); id++) {
        const bool allowed = moves(other, id);
        REQUIRE(allowed == ead_mask_has(mask, id));
        if (!allowed)
            continue;
        REQUIRE(ead_cursor_copy(other, cursor, NULL) == EAD_OK);
        const ead_str bytes = ead_tokenizer_bytes(w->tokenizer, id, false);
        if (is_end(w, id))
            REQUIRE(forced.size == 0);
        else
            REQUIRE(memcmp(bytes.data, forced.bytes, ead_min(bytes.size, forced.size)) == 0 &&
                    (!forced.ends || bytes.size <= forced.size));
    }
    ead_cursor_free(other);
    return true;
}

/* Half the draws favour the tokens that close something, so that replies end. */
static inline int32_t draw(const walker *w, const uint32_t *mask, uint64_t *dice) {
    const bool closing = one_in(dice, 2);
    int32_t drawn[2] = {-1, -1};
    size_t seen[2] = {0, 0};
    for (int32_t id = 0; (size_t)id < w->vocab; id++) {
        if (!ead_mask_has(mask, id))
            continue;
        const ead_str bytes = ead_tokenizer_bytes(w->tokenizer, id, false);
        const bool closes = closing && bytes.size && (strchr("\"\\]},@.<>", bytes.data[0]) || is_end(w, id));
        if (one_in(dice, ++seen[closes]))
            drawn[closes] = id;
    }
    REQUIRE(seen[0] + seen[1] > 0); /* there are no dead ends */
    return drawn[seen[1] > 0];
}

/* Appends the text. Returns whether an end token came within `most` tokens. */
static inline bool walk(const walker *w, ead_cursor *cursor, uint64_t seed, size_t most, ead_buffer *text) {
    uint64_t dice = random_start(seed);
    uint32_t *mask = malloc(ead_div_up(w->vocab, 32) * sizeof *mask);
    bool ended = false;
    for (size_t i = 0; i < most && !ended && checked_mask(w, cursor, mask); i++) {
        const int32_t id = draw(w, mask, &dice);
        REQUIRE(moves(cursor, id));
        const ead_str bytes = ead_tokenizer_bytes(w->tokenizer, id, false);
        ended = is_end(w, id);
        if (!ended && ead_tokenizer_is_text(w->tokenizer, id, EAD_GRAMMAR))
            ead_buffer_add(text, bytes.data, bytes.size);
    }
    free(mask);
    return ended;
}

#endif
