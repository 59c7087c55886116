/* The sets of added tokens, and the search for them. */
#include "text/tokenizer/added.h"

#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

/* A search reads on from each byte for at most a token's length, so this keeps it linear. */
enum { LONGEST_TOKEN = 1024 };

typedef struct ead_added_token {
    ead_str text;
    int32_t id;
    uint8_t flags;
    uint8_t lead; /* bytes that the normaliser put in front, which may match a message's space */
} added_token;

static int compare_tokens(const void *a, const void *b) {
    const added_token *left = a, *right = b;
    int order = ead_str_compare(left->text, right->text);
    return order ? order : left->id - right->id;
}

/* Lists the tokens and appends their texts to `texts`, which may yet move: only the sizes are set. */
static ead_status collect(ead_added_set *set, size_t *count, ead_buffer *texts, const ead_vocab *vocab,
                          const ead_steps *normalizer, ead_rewrite *rooms, ead_error *err) {
    unsigned wanted = EAD_TOKEN_ADDED | (normalizer ? EAD_TOKEN_NORMALIZED : 0);
    size_t capacity = 0;
    for (size_t id = 0; id < vocab->count; id++) {
        ead_str spelling = ead_string_pool_at(&vocab->spellings, id);
        if ((vocab->flags[id] & (EAD_TOKEN_ADDED | EAD_TOKEN_NORMALIZED)) != wanted || spelling.size == 0)
            continue;
        if (ead_utf8_valid_prefix(spelling.data, spelling.size) < spelling.size)
            return ead_fail(err, EAD_ERR_FORMAT, "added token %zu is not UTF-8", id);
        if (spelling.size > LONGEST_TOKEN)
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "added token %zu is longer than %d bytes", id,
                            LONGEST_TOKEN);
        ead_passage token = {.text = spelling};
        if ((normalizer && !ead_steps_rewrite(normalizer, &token, rooms)) ||
            !EAD_RESERVE(set->tokens, capacity, *count + 1))
            return ead_fail_nomem(err);
        if (token.text.size == 0)
            continue;
        bool led = ead_str_starts(token.text, EAD_SPACE_MARK) && !ead_str_starts(spelling, EAD_SPACE_MARK) &&
                   spelling.data[0] != ' ';
        set->tokens[(*count)++] = (added_token){
            {NULL, token.text.size}, (int32_t)id, vocab->flags[id], led ? EAD_SPACE_MARK_SIZE : 0};
        ead_buffer_add(texts, token.text.data, token.text.size);
    }
    return texts->failed ? ead_fail_nomem(err) : EAD_OK;
}

ead_status ead_added_init(ead_added_set *set, const ead_vocab *vocab, const ead_steps *normalizer,
                          ead_error *err) {
    ead_buffer texts = {0};
    ead_rewrite rooms[EAD_MAX_STEPS] = {0};
    size_t count = 0;
    ead_status status = collect(set, &count, &texts, vocab, normalizer, rooms, err);
    ead_rewrites_free(rooms);
    set->texts = texts.data;
    if (status != EAD_OK || count == 0)
        return status;

    for (size_t i = 0, at = 0; i < count; at += set->tokens[i++].text.size) {
        set->tokens[i].text.data = set->texts + at;
        set->by_first_byte[(uint8_t)set->texts[at] + 1]++;
    }
    for (size_t byte = 0; byte < 256; byte++)
        set->by_first_byte[byte + 1] += set->by_first_byte[byte];
    qsort(set->tokens, count, sizeof *set->tokens, compare_tokens);
    return EAD_OK;
}

void ead_added_free(ead_added_set *set) {
    free(set->tokens);
    free(set->texts);
}

/* Among tokens that agree before `depth`, the first whose byte there is at least `byte`. A token that
 * ends at `depth` sorts before them all. */
static size_t lower_bound(const added_token *tokens, size_t low, size_t high, size_t depth, unsigned byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        ead_str text = tokens[middle].text;
        if (text.size == depth || (uint8_t)text.data[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const added_token *longest_at(const ead_added_set *set, ead_passage passage, size_t at) {
    const uint8_t *text = (const uint8_t *)passage.text.data + at;
    size_t low = set->by_first_byte[text[0]], high = set->by_first_byte[text[0] + 1];
    size_t plain_end = 0; /* of the last plain byte so far */
    const added_token *best = NULL;
    for (size_t depth = 1; low < high; depth++) {
        if (passage.plain && passage.plain[at + depth - 1])
            plain_end = depth;
        const added_token *token = &set->tokens[low];
        if (token->text.size == depth && !(token->flags & EAD_TOKEN_SPECIAL && plain_end > token->lead))
            best = token;
        if (at + depth == passage.text.size)
            break;
        low = lower_bound(set->tokens, low, high, depth, text[depth]);
        high = lower_bound(set->tokens, low, high, depth, text[depth] + 1u);
    }
    return best;
}

/* Where the next byte that starts some token lies, or the end of the text. */
static size_t next_first_byte(const ead_added_set *set, ead_str text, size_t at) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    while (at < text.size && set->by_first_byte[bytes[at]] == set->by_first_byte[bytes[at] + 1])
        at++;
    return at;
}

/* As in `tokenizers`, the search resumes where a token's own text ends, whether the token was rejected
 * as part of a word or went on to swallow white space. */
int32_t ead_added_next(ead_added_search *search, ead_passage *before) {
    ead_str text = search->passage.text;
    while (search->set->tokens && (search->at = next_first_byte(search->set, text, search->at)) < text.size) {
        const added_token *token = longest_at(search->set, search->passage, search->at);
        if (!token) {
            search->at++;
            continue;
        }
        ead_span span = {search->at, search->at + token->text.size};
        search->at = span.end;
        if (token->flags & EAD_TOKEN_SINGLE_WORD && ead_touches_word(text, span))
            continue;
        if (token->flags & EAD_TOKEN_LSTRIP)
            span.begin = ead_skip_space_back(text, span.begin, search->done);
        if (token->flags & EAD_TOKEN_RSTRIP)
            span.end = search->space_end = ead_skip_space(text, ead_max(span.end, search->space_end));
        if (token->flags & EAD_TOKEN_LSTRIP && span.end <= search->done)
            continue; /* it is white space that the last token swallowed */
        *before = ead_passage_part(search->passage, ead_min(search->done, span.begin), span.begin);
        search->done = span.end;
        return token->id;
    }
    *before = ead_passage_part(search->passage, search->done, text.size);
    return -1;
}
