/* The tables of merges, and the merging itself. */
#include "text/tokenizer/bpe.h"

#include <math.h>
#include <stdlib.h>

#include "base/types.h"
#include "base/utf8.h"

enum {
    RANK_BITS = 64 - 2 * EAD_ID_BITS,
    RANK_MASK = (1 << RANK_BITS) - 1,
    ADJACENT_BITS = 20,
    LONGEST_MERGE = 4096, /* bytes of spelling, so that one fits on the stack */
    FEW_SYMBOLS = 48,     /* up to here a scan finds the best pair sooner than a heap does */
};

#define NO_RANK UINT32_MAX
#define GOLDEN 0x9E3779B97F4A7C15u

/* Tables */

static size_t pair_home(const ead_bpe *bpe, uint64_t key) {
    return key * GOLDEN >> 36 & bpe->pairs_mask;
}

/* The slot that holds a pair, or else the empty one where it belongs. */
static uint64_t *pair_slot(const ead_bpe *bpe, uint64_t key) {
    for (size_t at = pair_home(bpe, key);; at++) {
        uint64_t *slot = &bpe->pairs[at & bpe->pairs_mask];
        if (!*slot || *slot >> RANK_BITS == key)
            return slot;
    }
}

static uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << EAD_ID_BITS | (uint64_t)right;
}

static size_t adjacent_bit(uint32_t left, uint32_t right) {
    return ((uint64_t)left << 21 | right) * GOLDEN >> (64 - ADJACENT_BITS);
}

static int32_t find_piece(const ead_vocab *vocab, ead_str spelling) {
    int32_t id = ead_vocab_find(vocab, spelling);
    return id >= 0 && (vocab->flags[id] & (EAD_TOKEN_PIECE | EAD_TOKEN_SPECIAL)) == EAD_TOKEN_PIECE ? id : -1;
}

ead_status ead_bpe_reserve(ead_bpe *bpe, size_t n_merges, ead_error *err) {
    if (n_merges >= RANK_MASK)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "there are %zu merges; the limit is %d", n_merges,
                        RANK_MASK - 1);
    bpe->listed = calloc(n_merges + 1, sizeof *bpe->listed);
    bpe->results = calloc(n_merges + 1, sizeof *bpe->results);
    return bpe->listed && bpe->results ? EAD_OK : ead_fail_nomem(err);
}

ead_status ead_bpe_parse_merge(ead_str line, ead_str *left, ead_str *right, ead_error *err) {
    const char *space = memchr(line.data, ' ', line.size);
    if (!space)
        return ead_fail(err, EAD_ERR_FORMAT, "the merge '%.*s' is not two tokens with a space between them",
                        EAD_STR_ARG(line));
    *left = (ead_str){line.data, (size_t)(space - line.data)};
    *right = (ead_str){space + 1, line.size - left->size - 1};
    return EAD_OK;
}

ead_status ead_bpe_add_merge(ead_bpe *bpe, ead_vocab *vocab, ead_str left, ead_str right, ead_error *err) {
    char joined[LONGEST_MERGE];
    if (left.size + right.size > sizeof joined)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "merge %zu makes a token of more than %d bytes",
                        bpe->n_merges, LONGEST_MERGE);
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    ead_str spellings[3] = {left, right, {joined, left.size + right.size}};
    int32_t ids[3];
    for (size_t i = 0; i < 3; i++)
        if ((ids[i] = ead_vocab_find(vocab, spellings[i])) < 0)
            return ead_fail(err, EAD_ERR_FORMAT,
                            "merge %zu needs the token '%.*s', which the vocabulary lacks", bpe->n_merges,
                            EAD_STR_ARG(spellings[i]));

    bpe->listed[bpe->n_merges] = pair_key(ids[0], ids[1]);
    bpe->results[bpe->n_merges++] = ids[2];
    vocab->flags[ids[2]] |= EAD_TOKEN_PIECE;
    return EAD_OK;
}

/* A pair that is listed twice keeps its later rank, as in `tokenizers`. */
static bool index_merges(ead_bpe *bpe, const ead_vocab *vocab) {
    enum { AHEAD = 16 }; /* nearly every slot is a cache miss, and fetching early overlaps them */
    size_t slots = 2;
    while (slots <= bpe->n_merges + bpe->n_merges / 2)
        slots *= 2;
    bpe->pairs_mask = slots - 1;
    if (!(bpe->pairs = calloc(slots, sizeof *bpe->pairs)))
        return false;
    for (size_t rank = 0; rank < bpe->n_merges; rank++) {
        if (rank + AHEAD < bpe->n_merges)
            __builtin_prefetch(&bpe->pairs[pair_home(bpe, bpe->listed[rank + AHEAD])], 1);
        *pair_slot(bpe, bpe->listed[rank]) = bpe->listed[rank] << RANK_BITS | (rank + 1);
        if (vocab->flags[bpe->results[rank]] & EAD_TOKEN_SPECIAL)
            bpe->results[rank] = -1;
    }
    free(bpe->listed);
    bpe->listed = NULL;
    return true;
}

/* Maps floats to integers in the opposite order, so that the best score has the lowest rank. */
static uint32_t rank_of_score(double score) {
    uint32_t bits = ead_float_bits((float)score + 0.0f);
    return bits >> 31 ? bits : 0x7FFFFFFFu - bits;
}

ead_status ead_bpe_set_scores(ead_bpe *bpe, const ead_vocab *vocab, const double *scores, ead_error *err) {
    if (!(bpe->ranks = calloc(vocab->count, sizeof *bpe->ranks)))
        return ead_fail_nomem(err);
    for (size_t id = 0; id < vocab->count; id++) {
        if (isnan(scores[id]))
            return ead_fail(err, EAD_ERR_FORMAT, "the score of token %zu is not a number", id);
        bpe->ranks[id] = rank_of_score(scores[id]);
    }
    return EAD_OK;
}

static void find_byte_pieces(ead_bpe *bpe, ead_vocab *vocab) {
    for (size_t byte = 0; byte < 256; byte++) {
        char spelling[4];
        int32_t id = ead_vocab_find(vocab, (ead_str){spelling, ead_spell_byte((uint8_t)byte, spelling)});
        bpe->byte_ids[byte] = id;
        if (id >= 0)
            vocab->flags[id] = (vocab->flags[id] | EAD_TOKEN_PIECE) & ~EAD_TOKEN_SPECIAL;
    }
}

static void find_byte_tokens(ead_bpe *bpe, ead_vocab *vocab) {
    memset(bpe->byte_ids, -1, sizeof bpe->byte_ids);
    for (size_t id = vocab->count; id-- > 0;) {
        if (vocab->flags[id] & EAD_TOKEN_BYTE) {
            bpe->byte_ids[ead_byte_token_value(ead_string_pool_at(&vocab->spellings, id))] = (int32_t)id;
            vocab->flags[id] &= ~EAD_TOKEN_SPECIAL;
        }
    }
}

static void note_adjacent(ead_bpe *bpe, ead_str piece) {
    uint32_t last = 0, code;
    int length;
    for (size_t at = 0; at < piece.size; at += (size_t)length, last = code) {
        if ((length = ead_utf8_decode(piece.data + at, piece.size - at, &code)) <= 0)
            return; /* no text holds this piece */
        size_t bit = adjacent_bit(last, code);
        bpe->adjacent[bit / 64] |= (uint64_t)(at > 0) << bit % 64;
    }
}

ead_status ead_bpe_finish(ead_bpe *bpe, ead_vocab *vocab, ead_error *err) {
    if (bpe->byte_level) {
        find_byte_pieces(bpe, vocab);
    } else {
        find_byte_tokens(bpe, vocab);
        if (!(bpe->adjacent = calloc((1 << ADJACENT_BITS) / 64, sizeof *bpe->adjacent)))
            return ead_fail_nomem(err);
        for (size_t id = 0; id < vocab->count; id++)
            if (vocab->flags[id] & EAD_TOKEN_PIECE)
                note_adjacent(bpe, ead_string_pool_at(&vocab->spellings, id));
    }
    return bpe->ranks || index_merges(bpe, vocab) ? EAD_OK : ead_fail_nomem(err);
}

void ead_bpe_free(ead_bpe *bpe) {
    free(bpe->listed);
    free(bpe->pairs);
    free(bpe->results);
    free(bpe->ranks);
    free(bpe->adjacent);
}

/* Merging */

/* A node in a doubly linked list that ends in a sentinel. A symbol that joins its left neighbour is
 * unlinked and loses its rank. */
typedef struct ead_bpe_symbol {
    int32_t id;
    uint32_t begin; /* in the word */
    uint32_t previous, next;
    uint32_t rank;  /* of joining the next symbol */
    int32_t joined; /* what that would make */
} symbol;

typedef struct {
    const ead_bpe *bpe;
    const ead_vocab *vocab;
    ead_str word;
    ead_bpe_scratch *scratch;
    ead_id_list *ids;
    bool after_unknown;
} merger;

void ead_bpe_scratch_free(ead_bpe_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
}

static void rank_pair(const merger *m, uint32_t at) {
    symbol *symbols = m->scratch->symbols, *left = &symbols[at], *right = &symbols[left->next];
    const ead_bpe *bpe = m->bpe;
    left->rank = NO_RANK;
    if (right->id < 0)
        return;
    if (bpe->pairs) {
        uint32_t place = *pair_slot(bpe, pair_key(left->id, right->id)) & RANK_MASK;
        if (place && (left->joined = bpe->results[place - 1]) >= 0)
            left->rank = place;
    } else if (m->vocab->flags[left->id] & m->vocab->flags[right->id] & EAD_TOKEN_PIECE) {
        ead_str both = {m->word.data + left->begin, symbols[right->next].begin - left->begin};
        if ((left->joined = find_piece(m->vocab, both)) >= 0)
            left->rank = bpe->ranks[left->joined];
    }
}

/* Joins a symbol with the next. The first symbol always survives, so every other has a `previous`. */
static void join(const merger *m, uint32_t at) {
    symbol *symbols = m->scratch->symbols, *left = &symbols[at], *right = &symbols[left->next];
    left->id = left->joined;
    left->next = right->next;
    symbols[left->next].previous = at;
    right->rank = NO_RANK;
    rank_pair(m, at);
    if (at > 0)
        rank_pair(m, left->previous);
}

static void merge_by_scan(const merger *m, uint32_t count) {
    const symbol *symbols = m->scratch->symbols;
    for (;;) {
        uint64_t best = UINT64_MAX;
        for (uint32_t at = 0; at < count; at++) {
            uint64_t entry = (uint64_t)symbols[at].rank << 32 | at;
            best = entry < best ? entry : best;
        }
        if (best >> 32 == NO_RANK)
            return;
        join(m, (uint32_t)best);
    }
}

static void heap_push(ead_bpe_scratch *scratch, uint32_t at) {
    if (scratch->symbols[at].rank == NO_RANK)
        return;
    uint64_t *heap = scratch->heap, entry = (uint64_t)scratch->symbols[at].rank << 32 | at;
    size_t hole = scratch->heap_size++;
    for (; hole > 0 && heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = entry;
}

static uint64_t heap_pop(ead_bpe_scratch *scratch) {
    size_t size = --scratch->heap_size, hole = 0;
    uint64_t *heap = scratch->heap, top = heap[0], last = heap[size];
    for (size_t child; (child = 2 * hole + 1) < size; hole = child) {
        child += heap[child + 1] < heap[child]; /* heap[size] is still `last`, which ends the loop */
        if (heap[child] >= last)
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return top;
}

/* Entries are never removed: one whose rank is no longer its symbol's is passed over. Each of the fewer
 * than `count` joins takes one entry and adds at most two. */
static bool merge_by_heap(const merger *m, uint32_t count) {
    ead_bpe_scratch *scratch = m->scratch;
    if (!EAD_RESERVE(scratch->heap, scratch->heap_capacity, 2 * (size_t)count))
        return false;
    for (uint32_t at = 0; at < count; at++)
        heap_push(scratch, at);
    while (scratch->heap_size > 0) {
        uint64_t entry = heap_pop(scratch);
        uint32_t at = (uint32_t)entry;
        if (scratch->symbols[at].rank != entry >> 32)
            continue;
        join(m, at);
        heap_push(scratch, at);
        if (at > 0)
            heap_push(scratch, scratch->symbols[at].previous);
    }
    return true;
}

static bool add_symbol(merger *m, int32_t id, size_t begin) {
    ead_bpe_scratch *scratch = m->scratch;
    size_t at = scratch->n_symbols;
    if (at == scratch->symbols_capacity && !EAD_RESERVE(scratch->symbols, scratch->symbols_capacity, at + 1))
        return false;
    scratch->symbols[scratch->n_symbols++] =
        (symbol){.id = id, .begin = (uint32_t)begin, .previous = (uint32_t)at - 1, .next = (uint32_t)at + 1};
    m->after_unknown = false;
    return true;
}

static bool add_unknown(merger *m, size_t begin) {
    if (m->bpe->unknown < 0 || (m->after_unknown && m->bpe->fuse_unknown))
        return true;
    return m->after_unknown = add_symbol(m, m->bpe->unknown, begin);
}

/* Merges the symbols so far, which end at byte `end`, and moves them to the output. */
static bool flush(merger *m, size_t end) {
    uint32_t count = (uint32_t)m->scratch->n_symbols;
    if (!add_symbol(m, -1, end))
        return false;
    m->scratch->n_symbols = 0;
    for (uint32_t at = 0; at < count; at++)
        rank_pair(m, at);
    if (count <= FEW_SYMBOLS)
        merge_by_scan(m, count);
    else if (!merge_by_heap(m, count))
        return false;
    for (uint32_t at = 0; at < count; at = m->scratch->symbols[at].next)
        if (!ead_id_list_push(m->ids, m->scratch->symbols[at].id))
            return false;
    return true;
}

static bool add_bytes(merger *m, size_t begin, size_t end) {
    for (size_t at = begin; at < end; at++) {
        int32_t id = m->bpe->byte_ids[(uint8_t)m->word.data[at]];
        if (!(id >= 0 ? add_symbol(m, id, at) : add_unknown(m, at)))
            return false;
    }
    return true;
}

static bool add_fallback(merger *m, size_t begin, size_t end) {
    for (size_t at = begin; at < end; at++)
        if (m->bpe->byte_ids[(uint8_t)m->word.data[at]] < 0)
            return add_unknown(m, begin);
    return add_bytes(m, begin, end);
}

/* SentencePiece takes a whole text as one word. No merge can cross between two characters that are
 * neighbours in no piece, so the word is cut there, into runs that stay in the processor's cache. */
static bool add_characters(merger *m) {
    uint32_t last = 0, code = 0;
    bool after_piece = false;
    for (size_t at = 0, size; at < m->word.size; at += size, last = code) {
        size = (size_t)ead_utf8_decode(m->word.data + at, m->word.size - at, &code);
        int32_t id = find_piece(m->vocab, (ead_str){m->word.data + at, size});
        size_t bit = adjacent_bit(last, code);
        if (id >= 0 && after_piece && !(m->bpe->adjacent[bit / 64] >> bit % 64 & 1) && !flush(m, at))
            return false;
        if (!(id >= 0 ? add_symbol(m, id, at) : add_fallback(m, at, at + size)))
            return false;
        after_piece = id >= 0;
    }
    return true;
}

static int32_t find_word(const ead_bpe *bpe, const ead_vocab *vocab, ead_str word) {
    if (!bpe->byte_level)
        return find_piece(vocab, word);
    char spelling[LONGEST_MERGE + 4];
    size_t size = 0;
    for (size_t at = 0; at < word.size && size <= LONGEST_MERGE; at++)
        size += ead_spell_byte((uint8_t)word.data[at], spelling + size);
    return size <= LONGEST_MERGE ? find_piece(vocab, (ead_str){spelling, size}) : -1;
}

bool ead_bpe_encode(const ead_bpe *bpe, const ead_vocab *vocab, ead_str word, ead_bpe_scratch *scratch,
                    ead_id_list *ids) {
    assert(word.size < UINT32_MAX);
    int32_t whole = bpe->whole_words ? find_word(bpe, vocab, word) : -1;
    if (whole >= 0)
        return ead_id_list_push(ids, whole);
    merger m = {.bpe = bpe, .vocab = vocab, .word = word, .scratch = scratch, .ids = ids};
    return (bpe->byte_level ? add_bytes(&m, 0, word.size) : add_characters(&m)) && flush(&m, word.size);
}
