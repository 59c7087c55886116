#include "text/tokenizer/wordpiece.h"

#include "base/utf8.h"
#include "text/characters.h"
#include "text/tokenizer/unicode.h"

/* ---- Classes of characters ---- */

typedef struct {
    uint32_t first, last;
} code_range;

static bool is_among(uint32_t code, const code_range *ranges, size_t count) {
    for (size_t i = 0; i < count && code >= ranges[i].first; i++)
        if (code <= ranges[i].last)
            return true;
    return false;
}

/* For BERT, `tokenizers` has the categories of Unicode 8, and models were trained on what it gives. The
 * marks, punctuation and format characters in these ranges came later, and four others have changed since. */
static ead_category category_of(uint32_t code) {
    static const code_range later[] = {
        {0x5C8, 0x5C9},     {0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},
        {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB53, 0xB55},     {0xC04, 0xC3C},     {0xC77, 0xC77},
        {0xC84, 0xC84},     {0xD00, 0xD00},     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},
        {0xECE, 0xECE},     {0x180F, 0x1886},   {0x1ABF, 0x1AF0},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},
        {0x1DF6, 0x1DFB},   {0x2E43, 0x2E63},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},
        {0xA9BD, 0xA9BD},   {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF},
        {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x113BB, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9},
        {0x1182F, 0x11FFF}, {0x12FF1, 0x1612F}, {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1D128},
        {0x1D25B, 0x1D25C}, {0x1E000, 0x1E6F5}, {0x1E944, 0x1E95F},
    };
    if (code == 0x1734 || code == 0x1171E)
        return EAD_MN;
    if (code == 0x166D || code == 0x111C9)
        return EAD_PO;
    return is_among(code, later, EAD_COUNT(later)) ? EAD_CN : ead_category_of(code);
}

static bool is_control(uint32_t code) {
    const ead_category category = category_of(code);
    const bool is_layout = code == '\t' || code == '\n' || code == '\r';
    return code == 0xFFFD || (!is_layout && (category == EAD_CC || category == EAD_CF || category == EAD_CO));
}

static bool is_han(uint32_t code) {
    static const code_range han[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                     {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                     {0x2F800, 0x2FA1F}};
    return is_among(code, han, EAD_COUNT(han));
}

/* In ASCII, symbols count too. */
static bool is_punctuation(uint32_t code) {
    const ead_category category = category_of(code);
    return category >= EAD_PC && category <= (code < 0x80 ? EAD_SO : EAD_PO);
}

/* ---- Normalising ---- */

static void add_code(ead_buffer *out, uint32_t code) {
    char bytes[4];
    ead_buffer_add(out, bytes, ead_utf8_encode(code, bytes));
}

static void clean(ead_bert_style style, ead_str text, ead_buffer *out) {
    for (size_t at = 0; at < text.size;) {
        const uint32_t code = ead_take_code(text, &at);
        if (style.cleans && is_control(code))
            continue;
        const bool stands_apart = style.parts_han && is_han(code);
        if (stands_apart)
            add_code(out, ' ');
        add_code(out, style.cleans && ead_is_space(code) ? ' ' : code);
        if (stands_apart)
            add_code(out, ' ');
    }
}

static void add_in_case(ead_bert_style style, uint32_t code, ead_buffer *out) {
    uint32_t codes[3] = {code};
    const size_t count = style.lowers ? ead_change_case(code, EAD_LOWER_CASE, codes) : 1;
    for (size_t i = 0; i < count; i++)
        add_code(out, codes[i]);
}

static bool add_without_accents(ead_bert_style style, ead_str text, ead_buffer *out) {
    ead_nfc_scratch decomposed = {0};
    const bool ok = ead_nfd(text, &decomposed);
    for (size_t i = 0; ok && i < decomposed.count; i++)
        if (category_of(decomposed.codes[i]) != EAD_MN)
            add_in_case(style, decomposed.codes[i], out);
    ead_nfc_scratch_free(&decomposed);
    return ok;
}

bool ead_bert_normalise(ead_bert_style style, ead_str text, ead_buffer *out) {
    ead_buffer cleaned = {0};
    clean(style, text, &cleaned);
    text = ead_buffer_view(&cleaned);
    const bool ok = !cleaned.failed && (!style.strips_accents || add_without_accents(style, text, out));
    for (size_t at = 0; ok && !style.strips_accents && at < text.size;)
        add_in_case(style, ead_take_code(text, &at), out);
    ead_buffer_free(&cleaned);
    return ok && !out->failed;
}

/* ---- Words ---- */

bool ead_bert_next_word(ead_str text, ead_span *word) {
    word->begin = ead_skip_space(text, word->end);
    word->end = word->begin;
    if (word->begin == text.size)
        return false;
    if (is_punctuation(ead_take_code(text, &word->end)))
        return true;
    for (size_t next = word->end; next < text.size; word->end = next) {
        const uint32_t code = ead_take_code(text, &next);
        if (ead_is_space(code) || is_punctuation(code))
            break;
    }
    return true;
}

/* Finds the longest piece that `rest` starts with, and returns its id and its size; or -1. */
static int32_t longest_piece(const ead_vocab *vocab, ead_str rest, bool continues, size_t *size) {
    char spelling[EAD_CONTINUATION_SIZE + 4 * EAD_LONGEST_WORD] = EAD_CONTINUATION;
    const size_t lead = continues ? EAD_CONTINUATION_SIZE : 0;
    memcpy(spelling + lead, rest.data, rest.size);
    for (*size = rest.size; *size > 0; --*size) {
        if (*size < rest.size && !ead_utf8_starts_character(rest.data[*size]))
            continue;
        const int32_t id = ead_vocab_find(vocab, (ead_str){spelling, lead + *size});
        if (id >= 0 && (vocab->flags[id] & (EAD_TOKEN_PIECE | EAD_TOKEN_SPECIAL)) == EAD_TOKEN_PIECE)
            return id;
    }
    return -1;
}

bool ead_wordpiece_encode(const ead_wordpiece *model, const ead_vocab *vocab, ead_str word,
                          ead_id_list *ids) {
    size_t length = 0;
    for (size_t i = 0; i < word.size; i++)
        length += ead_utf8_starts_character(word.data[i]);
    if (length > model->longest_word)
        return ead_id_list_push(ids, model->unknown);
    const size_t before = ids->count;
    for (size_t at = 0, size; at < word.size; at += size) {
        const int32_t id = longest_piece(vocab, (ead_str){word.data + at, word.size - at}, at > 0, &size);
        if (id < 0) {
            ids->count = before;
            return ead_id_list_push(ids, model->unknown);
        }
        if (!ead_id_list_push(ids, id))
            return false;
    }
    return true;
}
