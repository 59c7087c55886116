/* Loading a tokenizer from the tokenizer.ggml.* keys of a GGUF file. */
#include <inttypes.h>
#include <stdio.h>

#include "text/tokenizer/parts.h"

#define KEY(name) "tokenizer.ggml." name

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE }; /* token_type */

/* A GGUF only names its pre-tokenizer. These are the steps in each family's own tokenizer.json. */
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const char llama3[] =
    CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES;
static const char qwen2[] = CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES;
static const char qwen35[] =
    CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES;
static const char tekken[] =
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES;
static const char gpt4o[] = LEAD UPPER "*" LOWER "+" CONTRACTIONS "?|" LEAD UPPER "+" LOWER "*" CONTRACTIONS
                                       "?|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES;

/* DeepSeek cuts out numbers, then runs of Han and kana, and then cuts each part into words. */
#define DEEPSEEK_PATTERNS "\\p{N}{1,3}", "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", deepseek_words
static const char deepseek_words[] = "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
                                     "| ?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES;

typedef struct {
    const char *name;
    const char *patterns[3];    /* each cuts the parts that the one before it left */
    const char *whole_words_in; /* an architecture that takes whole words, though its family does not */
    bool nfc, whole_words;
    bool add_bos; /* where the file does not say */
} family;

static const family families[] = {
    {"gpt-2", .patterns = {EAD_GPT2_PATTERN}},
    {"smollm", .patterns = {EAD_DIGIT_PATTERN, EAD_GPT2_PATTERN}},
    {"starcoder", .patterns = {EAD_DIGIT_PATTERN, EAD_GPT2_PATTERN}},
    {"refact", .patterns = {EAD_DIGIT_PATTERN, EAD_GPT2_PATTERN}},
    {"llama-bpe", .patterns = {llama3}, .whole_words = true, .add_bos = true},
    {"llama3", .patterns = {llama3}, .whole_words = true, .add_bos = true},
    {"llama-v3", .patterns = {llama3}, .whole_words = true, .add_bos = true},
    /* SmolLM3 takes whole words as Llama 3 does, but the converter mistakes it for Smaug. */
    {"smaug-bpe", .patterns = {llama3}, .whole_words_in = "smollm3"},
    {"dbrx", .patterns = {llama3}, .whole_words_in = "smollm3"},
    {"glm4", .patterns = {llama3}, .whole_words = true},
    {"gpt-4o", .patterns = {gpt4o}, .whole_words_in = "gpt-oss"},
    {"qwen2", .patterns = {qwen2}, .nfc = true},
    {"deepseek-r1-qwen", .patterns = {qwen2}, .nfc = true},
    {"qwen35", .patterns = {qwen35}, .nfc = true},
    {"tekken", .patterns = {tekken}, .whole_words = true, .add_bos = true},
    {"pixtral", .patterns = {tekken}, .whole_words = true, .add_bos = true},
    {"deepseek-v3", .patterns = {DEEPSEEK_PATTERNS}},
    {"joyai-llm", .patterns = {DEEPSEEK_PATTERNS}},
};

typedef struct {
    const ead_gguf *gguf;
    ead_tokenizer *tokenizer;
    bool add_bos, as_typed;
    ead_str architecture;
    bool is_phi3; /* with its SentencePiece vocabulary */
    bool is_gemma4;
    size_t n_listed; /* tokens in the file, padding included */

    /* One array of each kind at a time, so that few are in memory together. */
    ead_str *strings;
    int64_t *types;
    double *scores;
    ead_buffer respelt; /* WordPiece's strings */
} gguf_loader;

static ead_status read_byte_level_steps(gguf_loader *l, ead_error *err) {
    ead_tokenizer *t = l->tokenizer;
    ead_str name = ead_str_of("default");
    EAD_TRY(ead_gguf_get_string(l->gguf, KEY("pre"), &name, err));
    if (ead_str_is(name, "default"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        KEY("pre") " names no pre-tokenizer; convert the model again with a newer llama.cpp");
    const family *f = families;
    while (f < families + EAD_COUNT(families) && !ead_str_is(name, f->name))
        f++;
    if (f == families + EAD_COUNT(families))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "the pre-tokenizer '%.*s' is not supported; try the model's folder, whose "
                        "tokenizer.json spells it out",
                        EAD_STR_ARG(name));

    t->bpe.byte_level = true;
    t->bpe.whole_words =
        f->whole_words || (f->whole_words_in && ead_str_is(l->architecture, f->whole_words_in));
    l->add_bos = f->add_bos;
    if (f->nfc)
        EAD_TRY(ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_NFC}, err));
    for (size_t i = 0; i < EAD_COUNT(f->patterns) && f->patterns[i]; i++)
        EAD_TRY(ead_steps_add_split(&t->splitter, ead_str_of(f->patterns[i]), false, EAD_SPLIT_ISOLATED,
                                    false, err));
    return EAD_OK;
}

/* Gemma 4 spells its pieces as SentencePiece does, but ranks them by a list of merges. It neither cuts a text
 * into words nor puts a space before it. */
static ead_status read_gemma4_steps(gguf_loader *l, ead_error *err) {
    l->is_gemma4 = true;
    l->tokenizer->bpe.fuse_unknown = true;
    return ead_steps_add(&l->tokenizer->normalizer, (ead_step){.kind = EAD_STEP_MARK_SPACES}, err);
}

static ead_status read_sentencepiece_steps(gguf_loader *l, ead_error *err) {
    bool squeeze = false;
    EAD_TRY(ead_gguf_get_bool(l->gguf, KEY("remove_extra_whitespaces"), &squeeze, err));
    if (squeeze || ead_gguf_has(l->gguf, KEY("precompiled_charsmap")))
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "the normalizer that %s asks for is not supported",
                        squeeze ? KEY("remove_extra_whitespaces") : KEY("precompiled_charsmap"));
    l->is_phi3 = ead_str_is(l->architecture, "phi3");
    l->add_bos = l->tokenizer->bpe.fuse_unknown = true;
    return ead_steps_add(&l->tokenizer->normalizer, (ead_step){.kind = EAD_STEP_MARK_SPACES}, err);
}

/* A GGUF says that a space is added, but not where. Llama 2 adds one to every stretch between added
 * tokens. Mistral's vocabularies with an [INST] token add one only where the whole text starts, and their
 * templates write the others. */
static ead_status read_space_prefix(gguf_loader *l, ead_error *err) {
    ead_tokenizer *t = l->tokenizer;
    bool add_space = true;
    EAD_TRY(ead_gguf_get_bool(l->gguf, KEY("add_space_prefix"), &add_space, err));
    bool once = ead_tokenizer_is_special(t, ead_vocab_find(&t->vocab, ead_str_of("[INST]")));
    ead_step prefix = {
        .kind = EAD_STEP_PREFIX, .prefix = EAD_SPACE_MARK, .first_only = once, .unless_present = once};
    return add_space ? ead_steps_add(&t->splitter, prefix, err) : EAD_OK;
}

/* Older converters do not write the case. They were made for uncased models. */
static ead_status read_wordpiece_steps(gguf_loader *l, ead_error *err) {
    ead_tokenizer *t = l->tokenizer;
    ead_bert_style style = {.cleans = true, .parts_han = true, .lowers = true};
    EAD_TRY(ead_gguf_get_bool(l->gguf, KEY("normalizer.lowercase"), &style.lowers, err));
    style.strips_accents = style.lowers;
    EAD_TRY(ead_gguf_get_bool(l->gguf, KEY("normalizer.strip_accents"), &style.strips_accents, err));
    t->wordpiece.longest_word = EAD_USUAL_LONGEST_WORD;
    EAD_TRY(ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_BERT, .bert = style}, err));
    return ead_steps_add(&t->splitter, (ead_step){.kind = EAD_STEP_BERT_WORDS}, err);
}

static ead_status read_steps(gguf_loader *l, ead_error *err) {
    l->architecture = ead_str_of("");
    EAD_TRY(ead_gguf_get_string(l->gguf, "general.architecture", &l->architecture, err));
    ead_str model = ead_str_of("none");
    EAD_TRY(ead_gguf_get_string(l->gguf, KEY("model"), &model, err));
    if (ead_str_is(model, "gpt2"))
        return read_byte_level_steps(l, err);
    if (ead_str_is(model, "llama"))
        return read_sentencepiece_steps(l, err);
    if (ead_str_is(model, "gemma4"))
        return read_gemma4_steps(l, err);
    if (ead_str_is(model, "bert"))
        return read_wordpiece_steps(l, err);
    if (ead_str_is(model, "none") || ead_str_is(model, "no_vocab"))
        return ead_fail(err, EAD_ERR_FORMAT, "holds no tokenizer; give the model's main or first GGUF file");
    return ead_fail(err, EAD_ERR_UNSUPPORTED,
                    "the tokenizer model '%.*s' is not supported; 'bert', 'gemma4', 'gpt2' and 'llama' are",
                    EAD_STR_ARG(model));
}

static ead_status check_length(const gguf_loader *l, const char *key, size_t count, ead_error *err) {
    if (count != l->n_listed)
        return ead_fail(err, EAD_ERR_FORMAT, "%s has %zu entries for %zu tokens", key, count, l->n_listed);
    return EAD_OK;
}

/* Converters fill the ids that only the model's head has with [PADn]. Older ones call it user-defined, or for
 * Phi-3, unknown. */
static bool is_padding(const gguf_loader *l, size_t id) {
    const ead_str spelling = l->strings[id];
    const int64_t type = l->types[id];
    const bool may_pad = type == UNUSED || type == USER_DEFINED || (type == UNKNOWN && l->is_phi3);
    if (!may_pad || !ead_str_starts(spelling, "[PAD"))
        return false;
    char own[32];
    snprintf(own, sizeof own, "[PAD%zu]", id);
    return type == UNUSED || ead_str_is(spelling, own);
}

static bool has_space(ead_str s) {
    return memchr(s.data, ' ', s.size) || memmem(s.data, s.size, EAD_SPACE_MARK, EAD_SPACE_MARK_SIZE);
}

static ead_status set_type(ead_tokenizer *t, size_t id, int64_t type, ead_error *err) {
    uint8_t *flags = &t->vocab.flags[id];
    ead_str spelling = ead_string_pool_at(&t->vocab.spellings, id);
    if (type < NORMAL || type > BYTE)
        return ead_fail(err, EAD_ERR_FORMAT, "token %zu has the unknown type %" PRId64, id, type);
    if (type == BYTE && !t->bpe.byte_level && ead_byte_token_value(spelling) < 0)
        return ead_fail(err, EAD_ERR_FORMAT, "token %zu is a byte, but is spelt '%.*s' and not <0xNN>", id,
                        EAD_STR_ARG(spelling));
    if (type == UNUSED || spelling.size == 0)
        *flags = 0;
    else if (type == UNKNOWN || type == CONTROL)
        *flags = EAD_TOKEN_ADDED | EAD_TOKEN_SPECIAL;
    else if (type == USER_DEFINED) /* in SentencePiece, a space and its mark match each other */
        *flags = EAD_TOKEN_ADDED | (!t->bpe.byte_level && has_space(spelling) ? EAD_TOKEN_NORMALIZED : 0);
    else
        *flags = type == BYTE && !t->bpe.byte_level ? EAD_TOKEN_BYTE : EAD_TOKEN_PIECE;
    if (type == UNKNOWN && !t->bpe.byte_level)
        t->bpe.unknown = (int32_t)id;
    return EAD_OK;
}

/* The converter marks the pieces that start a word, where WordPiece marks the others. */
static bool respell_wordpieces(gguf_loader *l) {
    for (size_t id = 0; id < l->n_listed; id++) {
        ead_str *spelling = &l->strings[id];
        const size_t before = l->respelt.size;
        const size_t mark = ead_str_starts(*spelling, EAD_SPACE_MARK) ? EAD_SPACE_MARK_SIZE : 0;
        const bool is_framed = ead_str_starts(*spelling, "[") && ead_str_ends(*spelling, "]");
        if (!mark && !is_framed && (!l->types || l->types[id] == NORMAL))
            ead_buffer_add_text(&l->respelt, EAD_CONTINUATION);
        ead_buffer_add(&l->respelt, spelling->data + mark, spelling->size - mark);
        spelling->size = l->respelt.size - before;
    }
    const char *next = ead_buffer_view(&l->respelt).data;
    for (size_t id = 0; !l->respelt.failed && id < l->n_listed; next += l->strings[id++].size)
        l->strings[id].data = next;
    return !l->respelt.failed;
}

static ead_status read_tokens(gguf_loader *l, ead_error *err) {
    size_t n_types, count = 0;
    EAD_TRY(ead_gguf_get_strings(l->gguf, KEY("tokens"), &l->strings, &l->n_listed, err));
    EAD_TRY(ead_gguf_get_ints(l->gguf, KEY("token_type"), &l->types, &n_types, err));
    if (l->types)
        EAD_TRY(check_length(l, KEY("token_type"), n_types, err));
    if (ead_has_wordpiece(l->tokenizer) && !respell_wordpieces(l))
        return ead_fail_nomem(err);
    for (size_t id = 0; id < l->n_listed; id++) {
        if (l->types && is_padding(l, id))
            l->strings[id].size = 0;
        else
            count = id + 1;
    }
    EAD_TRY(ead_vocab_init(&l->tokenizer->vocab, l->strings, count, err));
    for (size_t id = 0; id < count; id++)
        EAD_TRY(set_type(l->tokenizer, id, l->types ? l->types[id] : NORMAL, err));
    free(l->strings);
    free(l->types);
    l->strings = NULL;
    l->types = NULL;
    return EAD_OK;
}

static ead_status read_merges(gguf_loader *l, ead_error *err) {
    ead_tokenizer *t = l->tokenizer;
    if (!ead_gguf_has(l->gguf, KEY("merges")))
        return ead_fail(err, EAD_ERR_FORMAT, KEY("merges") " is missing; convert the model again");
    size_t count;
    EAD_TRY(ead_gguf_get_strings(l->gguf, KEY("merges"), &l->strings, &count, err));
    EAD_TRY(ead_bpe_reserve(&t->bpe, count, err));
    for (size_t i = 0; i < count; i++) {
        ead_str left, right;
        EAD_TRY(ead_bpe_parse_merge(l->strings[i], &left, &right, err));
        EAD_TRY(ead_bpe_add_merge(&t->bpe, &t->vocab, left, right, err));
    }
    return EAD_OK;
}

static bool scores_are_alike(const ead_vocab *vocab, const double *scores) {
    const double *first = NULL;
    for (size_t id = 0; id < vocab->count; id++) {
        if (!(vocab->flags[id] & EAD_TOKEN_PIECE))
            continue;
        first = first ? first : &scores[id];
        if (scores[id] != *first)
            return false;
    }
    return true;
}

static ead_status read_scores(gguf_loader *l, ead_error *err) {
    const ead_vocab *vocab = &l->tokenizer->vocab;
    size_t count;
    EAD_TRY(ead_gguf_get_floats(l->gguf, KEY("scores"), &l->scores, &count, err));
    EAD_TRY(check_length(l, KEY("scores"), count, err));

    /* A model converted without its tokenizer.model has one score throughout. SentencePiece numbers its
     * pieces best first, except that runs of spaces come last, which gives the order back. */
    if (scores_are_alike(vocab, l->scores))
        for (size_t id = 0; id < vocab->count; id++) {
            bool spaces =
                ead_str_starts(ead_string_pool_at(&vocab->spellings, id), EAD_SPACE_MARK EAD_SPACE_MARK);
            l->scores[id] = -(double)(spaces ? vocab->count : id);
        }
    return ead_bpe_set_scores(&l->tokenizer->bpe, vocab, l->scores, err);
}

/* Leaves *id as it is if the key is absent, or holds -1 as a signed or unsigned number, or padding. */
static ead_status read_id(const gguf_loader *l, const char *key, int32_t *id, ead_error *err) {
    int64_t value = -1;
    EAD_TRY(ead_gguf_get_int(l->gguf, key, &value, err));
    if (value == -1 || value == UINT32_MAX)
        return EAD_OK;
    if (value < 0 || (uint64_t)value >= l->n_listed)
        return ead_fail(err, EAD_ERR_FORMAT, "%s is %" PRId64 ", but there are %zu tokens", key, value,
                        l->n_listed);
    if ((size_t)value < l->tokenizer->vocab.count)
        *id = (int32_t)value;
    return EAD_OK;
}

static ead_status read_frame(const gguf_loader *l, const char *key, bool add, int32_t id, ead_id_list *list,
                             ead_error *err) {
    EAD_TRY(ead_gguf_get_bool(l->gguf, key, &add, err));
    if (add && id < 0 && ead_gguf_has(l->gguf, key))
        return ead_fail(err, EAD_ERR_FORMAT, "%s is set, but the file names no such token", key);
    return add && id >= 0 && !ead_id_list_push(list, id) ? ead_fail_nomem(err) : EAD_OK;
}

static ead_status read_ids(gguf_loader *l, ead_error *err) {
    static const char *const end_keys[] = {KEY("eot_token_id"), KEY("eom_token_id")};
    ead_tokenizer *t = l->tokenizer;
    if (!t->bpe.byte_level) { /* old files rely on SentencePiece's defaults; to Gemma, <s> is HTML */
        t->bos = ead_vocab_find(&t->vocab, ead_str_of(l->is_gemma4 ? "<bos>" : "<s>"));
        t->eos = ead_vocab_find(&t->vocab, ead_str_of(l->is_gemma4 ? "<eos>" : "</s>"));
        EAD_TRY(read_id(l, KEY("unknown_token_id"), &t->bpe.unknown, err));
    }
    EAD_TRY(read_id(l, KEY("bos_token_id"), &t->bos, err));
    EAD_TRY(read_id(l, KEY("eos_token_id"), &t->eos, err));
    for (size_t i = 0; i < EAD_COUNT(end_keys); i++) {
        int32_t id = -1;
        EAD_TRY(read_id(l, end_keys[i], &id, err));
        if (!ead_id_list_push(&t->ends, id))
            return ead_fail_nomem(err);
    }
    EAD_TRY(read_frame(l, KEY("add_bos_token"), l->add_bos, t->bos, &t->before, err));
    return read_frame(l, KEY("add_eos_token"), false, t->eos, &t->after, err);
}

/* Converters have named these ids by several keys, or not at all. Their spellings never vary. */
static ead_status find_bert_ids(ead_tokenizer *t, ead_error *err) {
    static const char *const spellings[] = {"[UNK]", "[CLS]", "[SEP]"};
    int32_t ids[EAD_COUNT(spellings)];
    for (size_t i = 0; i < EAD_COUNT(spellings); i++)
        if ((ids[i] = ead_vocab_find(&t->vocab, ead_str_of(spellings[i]))) < 0)
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "the WordPiece vocabulary lacks %s", spellings[i]);
    t->wordpiece.unknown = ids[0];
    return ead_id_list_push(&t->before, ids[1]) && ead_id_list_push(&t->after, ids[2]) ? EAD_OK
                                                                                       : ead_fail_nomem(err);
}

/* Restores what Phi-3's folders say and its GGUF files lose: its markers swallow the white space that follows
 * them, such as every line break of its template, and a reply also ends where it would start another. */
static ead_status restore_phi3(ead_tokenizer *t, ead_error *err) {
    for (size_t id = 0; id < t->vocab.count; id++) {
        const ead_str spelling = ead_string_pool_at(&t->vocab.spellings, id);
        const bool keeps_space = ead_str_is(spelling, "<unk>") || ead_str_is(spelling, "<s>") ||
                                 ead_str_is(spelling, "<|endoftext|>");
        if (t->vocab.flags[id] & EAD_TOKEN_ADDED && !keeps_space)
            t->vocab.flags[id] |= EAD_TOKEN_RSTRIP;
    }
    const int32_t assistant = ead_tokenizer_special_id(t, ead_str_of("<|assistant|>"));
    return ead_id_list_push(&t->ends, assistant) ? EAD_OK : ead_fail_nomem(err);
}

/* Gemma 4's markers, such as <|turn>, <turn|> and <|"|>, are special in its folders. The converter types
 * those of calls and reasoning as user-defined, which would let a message hold them and <|tool_response> end
 * no reply. The model also needs BOS before a text, though the first converter wrote that it does not. */
static ead_status restore_gemma4(ead_tokenizer *t, ead_error *err) {
    for (size_t id = 0; id < t->vocab.count; id++) {
        const ead_str spelling = ead_string_pool_at(&t->vocab.spellings, id);
        const bool opens = ead_str_starts(spelling, "<|") && ead_str_ends(spelling, ">");
        const bool closes = ead_str_starts(spelling, "<") && ead_str_ends(spelling, "|>");
        if (t->vocab.flags[id] && (opens || closes) && spelling.size > strlen("<||>"))
            t->vocab.flags[id] = EAD_TOKEN_ADDED | EAD_TOKEN_SPECIAL;
    }
    const bool lacks_bos = t->before.count == 0 && t->bos >= 0;
    return lacks_bos && !ead_id_list_push(&t->before, t->bos) ? ead_fail_nomem(err) : EAD_OK;
}

static ead_status load(gguf_loader *l, ead_error *err) {
    EAD_TRY(read_steps(l, err));
    EAD_TRY(read_tokens(l, err));
    if (ead_has_wordpiece(l->tokenizer))
        return find_bert_ids(l->tokenizer, err);
    if (l->tokenizer->bpe.byte_level || l->is_gemma4) {
        EAD_TRY(read_merges(l, err));
    } else {
        EAD_TRY(read_scores(l, err));
        EAD_TRY(read_space_prefix(l, err));
    }
    EAD_TRY(read_ids(l, err));
    if (l->is_gemma4)
        EAD_TRY(restore_gemma4(l->tokenizer, err));
    ead_str chat_template = ead_str_of("");
    ead_gguf_get_string(l->gguf, "tokenizer.chat_template", &chat_template,
                        NULL); /* the chat's loader checks it */
    if (!l->as_typed)
        ead_tokenizer_retype_markers(l->tokenizer, chat_template);
    return l->is_phi3 ? restore_phi3(l->tokenizer, err) : EAD_OK;
}

static ead_status create(const ead_gguf *gguf, bool as_typed, ead_tokenizer **out, ead_error *err) {
    if (!(*out = ead_tokenizer_create()))
        return ead_fail_nomem(err);
    gguf_loader l = {.gguf = gguf, .tokenizer = *out, .as_typed = as_typed};
    ead_status status = load(&l, err);
    free(l.strings);
    free(l.types);
    free(l.scores);
    ead_buffer_free(&l.respelt);
    return ead_tokenizer_finish(out, status, err);
}

ead_status ead_tokenizer_from_gguf(const ead_gguf *gguf, ead_tokenizer **out, ead_error *err) {
    return create(gguf, false, out, err);
}

ead_status ead_tokenizer_as_typed(const ead_tokenizer *tokenizer, const ead_gguf *gguf, ead_tokenizer **out,
                                  ead_error *err) {
    *out = NULL;
    return tokenizer->retyped ? create(gguf, true, out, err) : EAD_OK;
}
