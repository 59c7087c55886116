/* Storing, finding and decoding tokens. */
#include "text/tokenizer/vocab.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/utf8.h"

enum { ID_MASK = EAD_MAX_TOKENS - 1, MOST_BYTES = 1 << 30 };

/* The slot that holds `spelling`, or else the empty one where it belongs. */
static uint32_t *find_slot(const ead_vocab *vocab, ead_str spelling, uint32_t *tag) {
    uint64_t hash = XXH3_64bits(spelling.data, spelling.size);
    *tag = ((uint32_t)(hash >> 32) & ~(uint32_t)ID_MASK) | EAD_MAX_TOKENS;
    for (size_t at = hash;; at++) {
        uint32_t *slot = &vocab->index[at & vocab->index_mask];
        if (!*slot || ((*slot ^ *tag) <= ID_MASK &&
                       ead_str_equal(ead_string_pool_at(&vocab->spellings, *slot & ID_MASK), spelling)))
            return slot;
    }
}

int32_t ead_vocab_find(const ead_vocab *vocab, ead_str spelling) {
    uint32_t tag, found = *find_slot(vocab, spelling, &tag);
    return found ? (int32_t)(found & ID_MASK) : -1;
}

static bool pool_init(ead_string_pool *pool, size_t count, size_t size) {
    pool->data = malloc(size + 1);
    pool->starts = calloc(count + 1, sizeof *pool->starts);
    return pool->data && pool->starts;
}

ead_status ead_vocab_init(ead_vocab *vocab, const ead_str *spellings, size_t count, ead_error *err) {
    size_t size = 0, slots = 2;
    for (size_t id = 0; id < count; id++)
        size += spellings[id].size;
    if (count == 0 || size == 0)
        return ead_fail(err, EAD_ERR_FORMAT, "the vocabulary is empty");
    if (count > EAD_MAX_TOKENS || size > MOST_BYTES)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "the vocabulary has %zu tokens in %zu bytes; the limits are %d and %d", count, size,
                        EAD_MAX_TOKENS, MOST_BYTES);
    while (slots < 2 * count)
        slots *= 2;
    vocab->count = count;
    vocab->index_mask = slots - 1;
    vocab->index = calloc(slots, sizeof *vocab->index);
    vocab->flags = calloc(count, sizeof *vocab->flags);
    if (!pool_init(&vocab->spellings, count, size) || !vocab->index || !vocab->flags)
        return ead_fail_nomem(err);

    uint32_t *starts = vocab->spellings.starts;
    for (size_t id = 0; id < count; id++) {
        ead_str spelling = spellings[id];
        starts[id + 1] = starts[id] + (uint32_t)spelling.size;
        if (spelling.size == 0)
            continue;
        memcpy(vocab->spellings.data + starts[id], spelling.data, spelling.size);
        uint32_t tag, *slot = find_slot(vocab, spelling, &tag);
        if (!*slot)
            *slot = tag | (uint32_t)id;
    }
    return EAD_OK;
}

void ead_vocab_free(ead_vocab *vocab) {
    free(vocab->flags);
    free(vocab->spellings.data);
    free(vocab->spellings.starts);
    free(vocab->bytes.data);
    free(vocab->bytes.starts);
    free(vocab->index);
}

int ead_byte_token_value(ead_str spelling) {
    static const char digits[] = "0123456789ABCDEF";
    if (spelling.size != 6 || !ead_str_starts(spelling, "<0x") || !ead_str_ends(spelling, ">"))
        return -1;
    const char *high = strchr(digits, spelling.data[3]), *low = strchr(digits, spelling.data[4]);
    return high && *high && low && *low ? (int)((high - digits) * 16 + (low - digits)) : -1;
}

/* A printable Latin-1 byte stands for itself. The other 68 take U+0100 onwards, in order. */
static bool is_printable(uint32_t code) {
    return (code > 0x20 && code < 0x7F) || (code > 0xA0 && code <= 0xFF && code != 0xAD);
}

size_t ead_spell_byte(uint8_t byte, char out[4]) {
    uint32_t code = byte;
    if (!is_printable(code))
        code = byte <= 0x20 ? 0x100u + byte : byte <= 0xA0 ? 0x121u + (byte - 0x7F) : 0x143u;
    return ead_utf8_encode(code, out);
}

static int unspell_byte(uint32_t code) {
    if (is_printable(code))
        return (int)code;
    if (code < 0x100 || code > 0x143)
        return -1;
    return (int)(code <= 0x120 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7F : 0xAD);
}

/* Each decoder returns the size that it wrote, which is at most one more than the spelling's. */
static size_t decode_verbatim(ead_str spelling, char *out) {
    memcpy(out, spelling.data, spelling.size);
    return spelling.size;
}

static size_t decode_byte_level(ead_str spelling, char *out) {
    size_t size = 0;
    for (size_t at = 0; at < spelling.size;) {
        uint32_t code;
        int length = ead_utf8_decode(spelling.data + at, spelling.size - at, &code);
        int byte = length > 0 ? unspell_byte(code) : -1;
        if (byte < 0)
            return decode_verbatim(spelling, out);
        out[size++] = (char)byte;
        at += (size_t)length;
    }
    return size;
}

static size_t decode_space_marks(ead_str spelling, char *out) {
    size_t size = 0;
    for (size_t at = 0; at < spelling.size;) {
        if (ead_str_starts((ead_str){spelling.data + at, spelling.size - at}, EAD_SPACE_MARK)) {
            out[size++] = ' ';
            at += EAD_SPACE_MARK_SIZE;
        } else {
            out[size++] = spelling.data[at++];
        }
    }
    return size;
}

static size_t decode_wordpiece(ead_str spelling, char *out) {
    if (spelling.size > EAD_CONTINUATION_SIZE && ead_str_starts(spelling, EAD_CONTINUATION))
        return decode_verbatim(
            (ead_str){spelling.data + EAD_CONTINUATION_SIZE, spelling.size - EAD_CONTINUATION_SIZE}, out);
    *out = ' ';
    return spelling.size ? 1 + decode_verbatim(spelling, out + 1) : 0;
}

static size_t decode_token(ead_str spelling, unsigned flags, ead_spelling style, char *out) {
    if (flags & EAD_TOKEN_SPECIAL)
        return decode_verbatim(spelling, out);
    if (flags & EAD_TOKEN_BYTE) {
        *out = (char)ead_byte_token_value(spelling);
        return 1;
    }
    if (style == EAD_SPELT_AS_WORDPIECE)
        return decode_wordpiece(spelling, out);
    if (style == EAD_SPELT_WITH_MARKS)
        return decode_space_marks(spelling, out);
    return flags & EAD_TOKEN_PIECE ? decode_byte_level(spelling, out) : decode_verbatim(spelling, out);
}

ead_status ead_vocab_decode(ead_vocab *vocab, ead_spelling style, ead_error *err) {
    if (!pool_init(&vocab->bytes, vocab->count, vocab->spellings.starts[vocab->count] + vocab->count))
        return ead_fail_nomem(err);
    uint32_t *starts = vocab->bytes.starts;
    for (size_t id = 0; id < vocab->count; id++)
        starts[id + 1] =
            starts[id] + (uint32_t)decode_token(ead_string_pool_at(&vocab->spellings, id), vocab->flags[id],
                                                style, vocab->bytes.data + starts[id]);
    return EAD_OK;
}
