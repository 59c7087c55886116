/* A tokenizer's life and its accessors. The rules that make a folder and its GGUF agree are here too. */
#include <xxhash.h>

#include "text/conventions.h"
#include "text/tokenizer/parts.h"

ead_tokenizer *ead_tokenizer_create(void) {
    ead_tokenizer *t = calloc(1, sizeof *t);
    if (t)
        t->bos = t->eos = t->bpe.unknown = -1;
    return t;
}

void ead_tokenizer_free(ead_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    ead_vocab_free(&tokenizer->vocab);
    ead_steps_free(&tokenizer->normalizer);
    ead_steps_free(&tokenizer->splitter);
    ead_bpe_free(&tokenizer->bpe);
    free(tokenizer->before.data);
    free(tokenizer->after.data);
    free(tokenizer->ends.data);
    free(tokenizer->markers.data);
    ead_added_free(&tokenizer->raw_tokens);
    ead_added_free(&tokenizer->normalized_tokens);
    free(tokenizer);
}

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static bool is_marker(const ead_tokenizer *t, int32_t id) {
    for (size_t i = 0; i < t->markers.count; i++)
        if (t->markers.data[i] == id)
            return true;
    return false;
}

static bool push_special(const ead_tokenizer *t, const char *const *spellings, size_t most,
                         ead_id_list *ids) {
    for (size_t i = 0; i < most && spellings[i]; i++) {
        const int32_t id = ead_tokenizer_special_id(t, ead_str_of(spellings[i]));
        if (id >= 0 && !ead_id_list_push(ids, id))
            return false;
    }
    return true;
}

static ead_status find_markers(ead_tokenizer *t, ead_error *err) {
    for (int format = 0; format <= EAD_LAST_TOOL_FORMAT; format++) {
        const ead_convention *c = ead_convention_of((ead_tool_format)format, EAD_GRAMMAR);
        if (!c->markers[0] || ead_vocab_find(&t->vocab, ead_str_of(c->markers[0])) < 0)
            continue;
        if (!push_special(t, c->markers, EAD_COUNT(c->markers), &t->markers) ||
            !push_special(t, c->ends, EAD_COUNT(c->ends), &t->ends))
            return ead_fail_nomem(err);
    }
    return EAD_OK;
}

/* A GGUF has lost generation_config.json, which is often the only list of end tokens. The usual ones are
 * known by name, and count in a folder too, so that both end a reply alike. */
static ead_status settle_ends(ead_tokenizer *t, ead_error *err) {
    static const char *const usual[] = {"</s>",       "<eos>",         "<end_of_turn>",
                                        "<|end|>",    "<|endoftext|>", "<|end_of_text|>",
                                        "<|eom_id|>", "<|eot_id|>",    "<|im_end|>"};
    ead_id_list *ends = &t->ends;
    for (size_t i = 0; i < EAD_COUNT(usual); i++) {
        if (!ead_id_list_push(ends, ead_tokenizer_special_id(t, ead_str_of(usual[i]))))
            return ead_fail_nomem(err);
    }
    if (!ead_id_list_push(ends, t->eos))
        return ead_fail_nomem(err);
    qsort(ends->data, ends->count, sizeof *ends->data, compare_ids);
    size_t kept = 0;
    for (size_t i = 0; i < ends->count; i++)
        if (ends->data[i] >= 0 && !is_marker(t, ends->data[i]) &&
            (kept == 0 || ends->data[i] != ends->data[kept - 1]))
            ends->data[kept++] = ends->data[i];
    ends->count = kept;
    return EAD_OK;
}

static ead_status finish(ead_tokenizer *t, ead_error *err) {
    ead_tokenizer_flag_special(t);
    if (!ead_has_wordpiece(t))
        EAD_TRY(ead_bpe_finish(&t->bpe, &t->vocab, err));
    const ead_spelling style = ead_has_wordpiece(t) ? EAD_SPELT_AS_WORDPIECE
                               : t->bpe.byte_level  ? EAD_SPELT_IN_BYTES
                                                    : EAD_SPELT_WITH_MARKS;
    EAD_TRY(ead_vocab_decode(&t->vocab, style, err));
    EAD_TRY(ead_added_init(&t->raw_tokens, &t->vocab, NULL, err));
    EAD_TRY(ead_added_init(&t->normalized_tokens, &t->vocab, &t->normalizer, err));
    t->adds_space = ead_has_wordpiece(t) || ead_steps_add_space_mark(&t->normalizer) ||
                    ead_steps_add_space_mark(&t->splitter);
    for (int32_t id = 0; (size_t)id < t->vocab.count; id++) {
        ead_str bytes = ead_tokenizer_bytes(t, id, false);
        t->hash = XXH3_64bits_withSeed(bytes.data, bytes.size, t->hash + ead_tokenizer_is_special(t, id));
    }
    EAD_TRY(find_markers(t, err));
    return settle_ends(t, err);
}

ead_status ead_tokenizer_finish(ead_tokenizer **tokenizer, ead_status status, ead_error *err) {
    if (status == EAD_OK)
        status = finish(*tokenizer, err);
    if (status != EAD_OK) {
        ead_tokenizer_free(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

size_t ead_tokenizer_size(const ead_tokenizer *tokenizer) {
    return tokenizer->vocab.count;
}

static bool in_use(const ead_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && (size_t)id < tokenizer->vocab.count;
}

ead_str ead_tokenizer_bytes(const ead_tokenizer *tokenizer, int32_t id, bool first) {
    if (!in_use(tokenizer, id))
        return ead_str_of("");
    ead_str bytes = ead_string_pool_at(&tokenizer->vocab.bytes, (size_t)id);
    if (first && tokenizer->adds_space && ead_str_starts(bytes, " "))
        return (ead_str){bytes.data + 1, bytes.size - 1};
    return bytes;
}

bool ead_tokenizer_is_special(const ead_tokenizer *tokenizer, int32_t id) {
    return in_use(tokenizer, id) && tokenizer->vocab.flags[id] & EAD_TOKEN_SPECIAL;
}

int32_t ead_tokenizer_special_id(const ead_tokenizer *tokenizer, ead_str spelling) {
    const int32_t id = ead_vocab_find(&tokenizer->vocab, spelling);
    return ead_tokenizer_is_special(tokenizer, id) ? id : -1;
}

bool ead_tokenizer_is_text(const ead_tokenizer *tokenizer, int32_t id, uint32_t grammar) {
    if (!ead_tokenizer_is_special(tokenizer, id) || (grammar > 1 && is_marker(tokenizer, id)))
        return true;
    const ead_str bytes = ead_tokenizer_bytes(tokenizer, id, false);
    return ead_str_is(bytes, EAD_THINK_OPEN) || ead_str_is(bytes, EAD_THINK_CLOSE) ||
           ead_str_is(bytes, EAD_CALL_OPEN) || ead_str_is(bytes, EAD_CALL_CLOSE);
}

bool ead_tokenizer_has_markers(const ead_tokenizer *tokenizer) {
    return tokenizer->markers.count > 0;
}

int32_t ead_tokenizer_bos(const ead_tokenizer *tokenizer) {
    return tokenizer->bos;
}

int32_t ead_tokenizer_eos(const ead_tokenizer *tokenizer) {
    return tokenizer->eos;
}

const int32_t *ead_tokenizer_end_ids(const ead_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->ends.count;
    return tokenizer->ends.data;
}

uint64_t ead_tokenizer_hash(const ead_tokenizer *tokenizer) {
    return tokenizer->hash;
}

ead_frame ead_tokenizer_frame(const ead_tokenizer *tokenizer) {
    return (ead_frame){.before = &tokenizer->before, .after = &tokenizer->after};
}

bool ead_tokenizer_lowers(const ead_tokenizer *tokenizer) {
    for (size_t i = 0; i < tokenizer->normalizer.count; i++)
        if (tokenizer->normalizer.items[i].bert.lowers)
            return true;
    return false;
}
