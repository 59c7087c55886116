#include "grammar/trie.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "grammar/charset.h"
#include "grammar/dfa.h"

enum { MOST_BYTES = (1 << 24) - 1 };

typedef struct {
    ead_str bytes;
    int32_t id;
    uint16_t slice, characters;
} token;

/* A bit for each code. */
typedef struct {
    uint32_t used[EAD_LAST_CODE / 32 + 1], letters[EAD_LAST_CODE / 32 + 1];
} alphabet;

/* They are those of \p{L}, so that it takes whole slices. */
static void find_letters(alphabet *a) {
    for (ead_category_run run = {0}; ead_next_category_run(&run);)
        for (uint32_t code = run.codes.low; run.name[0] == 'L' && code <= run.codes.high; code++)
            ead_mask_add(a->letters, (int32_t)code);
}

static ead_character_kind kind_of(const alphabet *a, uint32_t code) {
    static const uint8_t marks[0x80] = {
        [' '] = EAD_SPACE,       ['_'] = EAD_UNDERSCORE, ['.'] = EAD_DOT,   ['-'] = EAD_HYPHEN,
        ['('] = EAD_PARENTHESIS, ['*'] = EAD_RULE,       ['='] = EAD_RULE,  ['/'] = EAD_RULE,
        ['#'] = EAD_RULE,        ['>'] = EAD_ANGLE,      ['"'] = EAD_QUOTE, ['\\'] = EAD_QUOTE,
    };
    if (code >= 0x80)
        return ead_mask_has(a->letters, (int32_t)code) ? EAD_WIDE_LETTER : EAD_WIDE_OTHER;
    return marks[code]       ? (ead_character_kind)marks[code]
           : code < ' '      ? EAD_CONTROL
           : code - 'a' < 26 ? EAD_LOWER
           : code - 'A' < 26 ? EAD_UPPER
           : code - '0' < 10 ? EAD_DIGIT
                             : EAD_PUNCTUATION;
}

static uint16_t slice_for(ead_character_kind first, uint32_t later, bool closes) {
    const uint32_t all = 1u << first | later;
    if (all >> EAD_CONTROL & 1)
        return closes ? EAD_ODD_TOKENS : EAD_WITH_CONTROL;
    if (all >> EAD_PLAIN_KINDS)
        return all >> EAD_QUOTE & 1 ? EAD_WITH_QUOTE : EAD_WITH_ANGLE;
    const uint32_t lower = 1 << EAD_LOWER, ascii = lower | 1 << EAD_UPPER, any = ascii | 1 << EAD_WIDE_LETTER;
    return (uint16_t)(4 * first + !!(later & ~lower) + !!(later & ~ascii) + !!(later & ~any));
}

static uint16_t long_slice_for(uint16_t slice, uint32_t kinds) {
    if (slice >= EAD_PLAIN_SLICES)
        return slice == EAD_WITH_CONTROL ? EAD_LONG_CONTROL : EAD_LONG_ODD;
    return kinds >> EAD_PUNCTUATION || kinds >> EAD_DOT & 1 ? EAD_LONG_PLAIN : EAD_LONG_LINES;
}

static void widen(ead_slice *slice, uint32_t first_kinds, uint32_t later_kinds, size_t characters) {
    slice->first_kinds |= first_kinds;
    slice->later_kinds |= later_kinds;
    slice->longest = (uint32_t)ead_max(slice->longest, characters);
}

/* Finds the token's slice, and marks its characters as used. */
static void classify(ead_token_trie *trie, token *t, alphabet *a) {
    ead_character_kind first = EAD_LOWER;
    uint32_t later = 0, code = 0;
    bool closes = false;
    t->slice = t->bytes.size > EAD_HORIZON ? EAD_LONG_ODD : EAD_ODD_TOKENS;
    for (size_t at = 0; at < t->bytes.size; t->characters++) {
        const int size = ead_utf8_decode(t->bytes.data + at, t->bytes.size - at, &code);
        if (size <= 0 || t->characters == UINT8_MAX)
            return;
        ead_mask_add(a->used, (int32_t)code);
        closes |= code == '}';
        if (at == 0)
            first = kind_of(a, code);
        else
            later |= 1u << kind_of(a, code);
        at += (size_t)size;
    }
    t->slice = slice_for(first, later, closes);
    if (t->characters > EAD_HORIZON)
        t->slice = long_slice_for(t->slice, 1u << first | later);
    widen(&trie->slices[t->slice], 1u << first, later, t->characters);
    if (t->slice < EAD_PLAIN_SLICES)
        widen(&trie->plain, 1u << first, later, t->characters);
}

static bool index_characters(ead_token_trie *trie, const alphabet *a) {
    enum { BLOCKS = (EAD_LAST_CODE + 1) / 64 + 1 };
    if (!(trie->wide = calloc(BLOCKS, sizeof *trie->wide)))
        return false;
    for (uint32_t code = 0; code <= EAD_LAST_CODE; code++) {
        if (!ead_mask_has(a->used, (int32_t)code))
            continue;
        const ead_character_kind kind = kind_of(a, code);
        *(code < 0x80 ? &trie->ascii[kind][code / 64]
                      : &trie->wide[code / 64][kind - EAD_WIDE_LETTER].used) |= 1ull << code % 64;
    }
    for (size_t block = 1; block < BLOCKS; block++) {
        for (size_t i = 0; i < 2; i++) {
            const ead_code_block last = trie->wide[block - 1][i];
            trie->wide[block][i].before = last.before + (uint32_t)__builtin_popcountll(last.used);
        }
    }
    return true;
}

static uint32_t bits_below(uint64_t bits, uint32_t limit) {
    return (uint32_t)__builtin_popcountll(limit < 64 ? bits & ((1ull << limit) - 1) : bits);
}

static uint32_t count_below(const ead_token_trie *trie, uint32_t kind, uint32_t limit) {
    if (kind != EAD_WIDE_LETTER && kind != EAD_WIDE_OTHER)
        return bits_below(trie->ascii[kind][0], limit) +
               (limit > 64 ? bits_below(trie->ascii[kind][1], limit - 64) : 0);
    const ead_code_block block = trie->wide[limit / 64][kind - EAD_WIDE_LETTER];
    return block.before + bits_below(block.used, limit % 64);
}

uint32_t ead_kinds_within(const ead_token_trie *trie, uint32_t low, uint32_t high,
                          uint32_t counts[EAD_KINDS]) {
    const uint32_t last = low < 0x80 ? EAD_KINDS - 1 : EAD_WIDE_OTHER;
    uint32_t kinds = 0;
    for (uint32_t kind = low < 0x80 ? 0 : EAD_WIDE_LETTER; kind <= last; kind++) {
        const uint32_t count = count_below(trie, kind, high + 1) - count_below(trie, kind, low);
        counts[kind] += count;
        kinds |= (uint32_t)(count > 0) << kind;
    }
    return kinds;
}

/* ---- Building ---- */

static int by_slice_and_bytes(const void *left, const void *right) {
    const token *a = left, *b = right;
    return a->slice != b->slice ? a->slice - b->slice : ead_str_compare(a->bytes, b->bytes);
}

static size_t shared_with_last(const token *tokens, size_t i) {
    size_t size = 0;
    while (i > 0 && tokens[i - 1].slice == tokens[i].slice && size < tokens[i - 1].bytes.size &&
           tokens[i - 1].bytes.data[size] == tokens[i].bytes.data[size])
        size++;
    return size;
}

static bool make_nodes(ead_token_trie *trie, const token *tokens, size_t count) {
    size_t total = 1;
    for (size_t i = 0; i < count; i++)
        total += tokens[i].bytes.size - shared_with_last(tokens, i);
    trie->ids = calloc(count + 1, sizeof *trie->ids);
    trie->nodes = total < UINT32_MAX ? calloc(total, sizeof *trie->nodes) : NULL;
    trie->characters = calloc(count + 1, sizeof *trie->characters);
    if (!trie->ids || !trie->nodes || !trie->characters)
        return false;
    uint32_t n = 0;
    for (uint32_t i = 0; i < count; i++) {
        ead_slice *slice = &trie->slices[tokens[i].slice];
        if (slice->n_ids++ == 0) {
            slice->first_id = i;
            slice->first_node = n;
        }
        trie->ids[i] = tokens[i].id;
        trie->characters[i] = (uint8_t)tokens[i].characters;
        for (size_t depth = shared_with_last(tokens, i); depth < tokens[i].bytes.size; depth++)
            trie->nodes[n++] = (ead_trie_node){
                .first = i, .depth = depth & MOST_BYTES, .byte = (uint8_t)tokens[i].bytes.data[depth]};
        slice->n_nodes = n - slice->first_node;
    }
    trie->nodes[n].first = (uint32_t)count;
    while (n-- > 0) {
        ead_trie_node *node = &trie->nodes[n];
        for (node->after = n + 1; trie->nodes[node->after].depth > node->depth;)
            node->after = trie->nodes[node->after].after;
    }
    return true;
}

static bool is_large(const ead_token_trie *trie, const ead_slice *slice) {
    return slice->n_ids > trie->words / 4;
}

static bool make_masks(ead_token_trie *trie, const token *tokens, size_t count) {
    size_t lengths = 1, n_masks = 1;
    for (size_t s = 0; s < EAD_ODD_TOKENS; s++) {
        lengths = ead_max(lengths, trie->slices[s].longest + 1);
        n_masks += is_large(trie, &trie->slices[s]);
    }
    trie->masks = calloc(n_masks + lengths, trie->words * sizeof *trie->masks);
    if (!trie->masks)
        return false;
    trie->plain.mask = trie->masks;
    trie->plain.whole = true;
    for (size_t s = 0; s < EAD_SLICES; s++)
        trie->slices[s].whole = s != EAD_ODD_TOKENS && s != EAD_LONG_ODD;
    trie->up_to = trie->masks + n_masks * trie->words;
    for (size_t s = 0; s < EAD_ODD_TOKENS; s++)
        if (is_large(trie, &trie->slices[s]))
            trie->slices[s].mask = trie->masks + --n_masks * trie->words;
    for (const token *t = tokens; t < tokens + count && t->slice < EAD_ODD_TOKENS; t++) {
        ead_mask_add(trie->up_to + t->characters * trie->words, t->id);
        if (trie->slices[t->slice].mask)
            ead_mask_add(trie->slices[t->slice].mask, t->id);
        if (t->slice < EAD_PLAIN_SLICES)
            ead_mask_add(trie->plain.mask, t->id);
    }
    for (size_t i = trie->words; i < lengths * trie->words; i++)
        trie->up_to[i] |= trie->up_to[i - trie->words];
    return true;
}

static ead_status build(ead_token_trie *trie, uint32_t grammar, token *tokens, alphabet *a, ead_error *err) {
    find_letters(a);
    size_t n_ends, count = 0;
    const int32_t *ends = ead_tokenizer_end_ids(trie->tokenizer, &n_ends);
    for (size_t i = 0; i < n_ends; i++)
        if ((size_t)ends[i] < trie->vocab)
            ead_mask_add(trie->ends, ends[i]);
    for (int32_t id = 0; (size_t)id < trie->vocab; id++) {
        const ead_str bytes = ead_tokenizer_bytes(trie->tokenizer, id, false);
        if (ead_mask_has(trie->ends, id))
            continue;
        if (bytes.size > MOST_BYTES)
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "token %d has more than %d bytes", id, MOST_BYTES);
        if (bytes.size == 0 || !ead_tokenizer_is_text(trie->tokenizer, id, grammar)) {
            ead_mask_add(trie->silent, id);
            continue;
        }
        tokens[count] = (token){.bytes = bytes, .id = id};
        classify(trie, &tokens[count++], a);
        trie->longest = ead_max(trie->longest, bytes.size);
    }
    qsort(tokens, count, sizeof *tokens, by_slice_and_bytes);
    return index_characters(trie, a) && make_nodes(trie, tokens, count) && make_masks(trie, tokens, count)
               ? EAD_OK
               : ead_fail_nomem(err);
}

ead_status ead_token_trie_create(const ead_tokenizer *tokenizer, size_t vocab, uint32_t grammar,
                                 ead_token_trie **out, ead_error *err) {
    ead_token_trie *trie = calloc(1, sizeof *trie);
    token *tokens = calloc(vocab + 1, sizeof *tokens);
    alphabet *a = calloc(1, sizeof *a);
    if (trie) {
        *trie = (ead_token_trie){.tokenizer = tokenizer, .vocab = vocab, .words = (vocab / 256 + 1) * 8};
        trie->ends = calloc(trie->words, sizeof *trie->ends);
        trie->silent = calloc(trie->words, sizeof *trie->silent);
    }
    const ead_status status = trie && tokens && a && trie->ends && trie->silent
                                  ? build(trie, grammar, tokens, a, err)
                                  : ead_fail_nomem(err);
    free(tokens);
    free(a);
    if (status != EAD_OK)
        ead_token_trie_free(trie);
    *out = status == EAD_OK ? trie : NULL;
    return status;
}

void ead_token_trie_free(ead_token_trie *trie) {
    if (!trie)
        return;
    free(trie->ids);
    free(trie->nodes);
    free(trie->ends);
    free(trie->silent);
    free(trie->masks);
    free(trie->wide);
    free(trie->characters);
    free(trie);
}
