/* Which tokens mark structure, where a model's files fail to say so. */
#include "text/tokenizer/parts.h"

static bool is_framed(ead_str s, const char *opening, const char *closing) {
    return ead_str_starts(s, opening) && ead_str_ends(s, closing);
}

static bool is_between_bars(ead_str s) {
    return is_framed(s, "<|", "|>") || is_framed(s, "<\uFF5C", "\uFF5C>");
}

/* Some models leave their role and fill-in markers unflagged. Converters to GGUF make control tokens of
 * added tokens with these spellings, and the file keeps no trace of it, so folders get the same rule. */
static bool looks_special(ead_str s) {
    return is_between_bars(s) || is_framed(s, "<unused", ">") || ead_str_is(s, "<pad>") ||
           ead_str_is(s, "<mask>") || ead_str_is(s, "<2mass>") || ead_str_is(s, "[@BOS@]");
}

static bool is_flagged_at_finish(const ead_tokenizer *t, int32_t id) {
    return t->vocab.flags[id] & EAD_TOKEN_ADDED &&
           (id == t->bos || id == t->eos ||
            looks_special(ead_string_pool_at(&t->vocab.spellings, (size_t)id)));
}

void ead_tokenizer_flag_special(ead_tokenizer *t) {
    for (int32_t id = 0; (size_t)id < t->vocab.count; id++)
        if (is_flagged_at_finish(t, id))
            t->vocab.flags[id] |= EAD_TOKEN_SPECIAL;
}

/* A word in angle brackets. Vocabularies of code also hold pieces such as "<|>", which have no letter. */
static bool is_tag(ead_str s) {
    if (!is_framed(s, "<", ">") || ead_byte_token_value(s) >= 0)
        return false;
    for (size_t i = 0; i < s.size; i++)
        if ((s.data[i] | 32) >= 'a' && (s.data[i] | 32) <= 'z')
            return true;
    return false;
}

static bool is_named_by_file(const ead_tokenizer *t, int32_t id) {
    for (size_t i = 0; i < t->ends.count; i++)
        if (t->ends.data[i] == id)
            return true;
    return id == t->bos || id == t->eos;
}

/* "</s>" is not among the names: Qwen's and Gemma's vocabularies have it as HTML. */
static bool is_control(const ead_tokenizer *t, int32_t id, ead_str tag) {
    static const char *const gemma[] = {
        "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<end_of_image>"};
    for (size_t i = 0; i < EAD_COUNT(gemma); i++)
        if (ead_str_is(tag, gemma[i]))
            return true;
    return is_between_bars(tag) || is_named_by_file(t, id);
}

void ead_tokenizer_retype_markers(ead_tokenizer *t, ead_str chat_template) {
    ead_tokenizer_flag_special(t);
    for (int32_t id = 0; (size_t)id < t->vocab.count; id++) {
        uint8_t *flags = &t->vocab.flags[id];
        const ead_str tag = ead_string_pool_at(&t->vocab.spellings, (size_t)id);
        if (!*flags || *flags & EAD_TOKEN_SPECIAL || !is_tag(tag))
            continue;
        if (is_control(t, id, tag)) {
            *flags = EAD_TOKEN_ADDED | EAD_TOKEN_SPECIAL;
            t->retyped = true;
        } else if (!(*flags & EAD_TOKEN_ADDED) &&
                   memmem(chat_template.data, chat_template.size, tag.data, tag.size)) {
            *flags |= EAD_TOKEN_ADDED;
            t->retyped = true;
        }
    }
}
