/* Loading a tokenizer from tokenizer.json and the configuration files beside it. */
#include "base/file.h"
#include "text/tokenizer/json_file.h"
#include "text/tokenizer/json_steps.h"

static const char main_name[] = "tokenizer.json";
static const char *const config_names[EAD_N_CONFIGS] = {[EAD_TOKENIZER_CONFIG] = "tokenizer_config.json",
                                                        [EAD_SPECIAL_TOKENS_MAP] = "special_tokens_map.json",
                                                        [EAD_MODEL_CONFIG] = "config.json",
                                                        [EAD_GENERATION_CONFIG] = "generation_config.json"};

typedef struct {
    ead_tokenizer *tokenizer;
    ead_tokenizer_file file;
    json_t *const *configs;
    const char *reading; /* the file that a failure belongs to */

    /* By id, as they are gathered. */
    ead_str *spellings;
    uint8_t *flags;
    size_t count, spellings_capacity, flags_capacity;
} folder_loader;

/* The vocabulary */

/* Gives an id its spelling. Ids that nothing claims stay empty. */
static ead_status claim(folder_loader *l, size_t id, ead_str spelling, ead_error *err) {
    if (id >= l->count) {
        if (!EAD_RESERVE(l->spellings, l->spellings_capacity, id + 1) ||
            !EAD_RESERVE(l->flags, l->flags_capacity, id + 1))
            return ead_fail_nomem(err);
        memset(l->spellings + l->count, 0, (id + 1 - l->count) * sizeof *l->spellings);
        memset(l->flags + l->count, 0, id + 1 - l->count);
        l->count = id + 1;
    }
    if (l->flags[id] && !ead_str_equal(l->spellings[id], spelling))
        return ead_fail(err, EAD_ERR_FORMAT, "id %zu is given to both '%.*s' and '%.*s'", id,
                        EAD_STR_ARG(l->spellings[id]), EAD_STR_ARG(spelling));
    l->spellings[id] = spelling;
    return EAD_OK;
}

/* Reads an added token's settings into its flags. */
static ead_status read_added_flags(const json_t *token, bool special, uint8_t *flags, ead_error *err) {
    EAD_TRY(ead_json_flag(token, "special", &special, err));
    struct {
        const char *key;
        uint8_t flag;
        bool value;
    } settings[] = {{"normalized", EAD_TOKEN_NORMALIZED, !special},
                    {"lstrip", EAD_TOKEN_LSTRIP, false},
                    {"rstrip", EAD_TOKEN_RSTRIP, false},
                    {"single_word", EAD_TOKEN_SINGLE_WORD, false}};
    *flags &= EAD_TOKEN_PIECE | EAD_TOKEN_SPECIAL; /* once special, always so */
    *flags |= EAD_TOKEN_ADDED | (special ? EAD_TOKEN_SPECIAL : 0);
    for (size_t i = 0; i < EAD_COUNT(settings); i++) {
        EAD_TRY(ead_json_flag(token, settings[i].key, &settings[i].value, err));
        *flags |= settings[i].value ? settings[i].flag : 0;
    }
    return EAD_OK;
}

static ead_status add_token(folder_loader *l, int64_t id, const json_t *token, ead_error *err) {
    const json_t *content = json_object_get(token, "content");
    if (id < 0 || id >= EAD_MAX_TOKENS || !json_is_string(content))
        return ead_fail(err, EAD_ERR_FORMAT, "each added token needs a content and an id from 0 to %d",
                        EAD_MAX_TOKENS - 1);
    EAD_TRY(claim(l, (size_t)id, ead_json_str(content), err));
    return read_added_flags(token, false, &l->flags[id], err);
}

static ead_status gather_added_tokens(folder_loader *l, ead_error *err) {
    const json_t *list = ead_json_member(l->file.root, "added_tokens");
    if (list && !json_is_array(list))
        return ead_fail(err, EAD_ERR_FORMAT, "'added_tokens' should be a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *token = json_array_get(list, i);
        int64_t id = -1;
        ead_json_whole(json_object_get(token, "id"), 0, INT32_MAX, &id);
        EAD_TRY(add_token(l, id, token, err));
    }

    /* transformers lays this second list over the first. */
    l->reading = config_names[EAD_TOKENIZER_CONFIG];
    json_t *by_id = ead_json_member(l->configs[EAD_TOKENIZER_CONFIG], "added_tokens_decoder"), *token;
    if (by_id && !json_is_object(by_id))
        return ead_fail(err, EAD_ERR_FORMAT, "'added_tokens_decoder' should be an object");
    const char *key;
    json_object_foreach (by_id, key, token) {
        char *end;
        int64_t id = strtoll(key, &end, 10);
        EAD_TRY(add_token(l, *end || end == key ? -1 : id, token, err));
    }
    l->reading = main_name;
    return EAD_OK;
}

static ead_status read_vocab(folder_loader *l, ead_error *err) {
    for (size_t i = 0; i < l->file.n_vocab; i++) {
        ead_vocab_entry entry = l->file.vocab[i];
        EAD_TRY(claim(l, entry.id, entry.spelling, err));
        l->flags[entry.id] = EAD_TOKEN_PIECE;
    }
    EAD_TRY(gather_added_tokens(l, err));

    ead_vocab *vocab = &l->tokenizer->vocab;
    EAD_TRY(ead_vocab_init(vocab, l->spellings, l->count, err));
    for (size_t id = 0; id < l->count; id++) {
        vocab->flags[id] = l->flags[id];
        int32_t first = l->spellings[id].size ? ead_vocab_find(vocab, l->spellings[id]) : (int32_t)id;
        if ((size_t)first != id)
            return ead_fail(err, EAD_ERR_FORMAT, "'%.*s' has two ids, %d and %zu",
                            EAD_STR_ARG(l->spellings[id]), first, id);
    }
    return EAD_OK;
}

/* The model */

/* The oldest files name no type. */
static bool is_wordpiece(const json_t *model) {
    const json_t *type = ead_json_member(model, "type");
    return type ? ead_json_is_word(type, "WordPiece")
                : ead_json_member(model, "max_input_chars_per_word") != NULL;
}

static ead_status read_wordpiece(ead_tokenizer *t, const json_t *model, ead_error *err) {
    const json_t *limit = ead_json_member(model, "max_input_chars_per_word");
    int64_t longest = EAD_USUAL_LONGEST_WORD;
    if (limit && !ead_json_whole(limit, 1, EAD_LONGEST_WORD, &longest))
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "'max_input_chars_per_word' must be from 1 to %d",
                        EAD_LONGEST_WORD);
    if (!ead_json_is_word(json_object_get(model, "continuing_subword_prefix"), EAD_CONTINUATION))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "WordPiece is supported only with the prefix " EAD_CONTINUATION);
    const ead_str unknown = ead_json_str(json_object_get(model, "unk_token"));
    t->wordpiece =
        (ead_wordpiece){.longest_word = (size_t)longest, .unknown = ead_vocab_find(&t->vocab, unknown)};
    if (t->wordpiece.unknown < 0)
        return ead_fail(err, EAD_ERR_FORMAT, "the unk_token '%.*s' is not in the vocabulary",
                        EAD_STR_ARG(unknown));
    return EAD_OK;
}

static ead_status check_bpe(const json_t *model, ead_error *err) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const json_t *type = ead_json_member(model, "type");
    if (type && !ead_str_is(ead_json_str(type), "BPE"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "the model '%.*s' is not supported; only BPE and WordPiece are",
                        EAD_STR_ARG(ead_json_str(type)));
    if (!json_is_true(json_object_get(model, "vocab")) || !json_is_true(json_object_get(model, "merges")))
        return ead_fail(err, EAD_ERR_FORMAT, "holds no BPE model with a 'vocab' and 'merges'");
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "'dropout' makes the ids random; set it to null");
    for (size_t i = 0; i < EAD_COUNT(affixes); i++)
        if (ead_json_str(json_object_get(model, affixes[i])).size > 0)
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "BPE with a '%s' is not supported", affixes[i]);
    return EAD_OK;
}

static ead_status read_bpe(folder_loader *l, const json_t *model, ead_error *err) {
    ead_bpe *bpe = &l->tokenizer->bpe;
    ead_vocab *vocab = &l->tokenizer->vocab;
    bool byte_fallback = false;
    EAD_TRY(ead_json_flag(model, "byte_fallback", &byte_fallback, err));
    EAD_TRY(ead_json_flag(model, "fuse_unk", &bpe->fuse_unknown, err));
    EAD_TRY(ead_json_flag(model, "ignore_merges", &bpe->whole_words, err));
    ead_str unknown = ead_json_str(json_object_get(model, "unk_token"));
    bpe->unknown = ead_vocab_find(vocab, unknown);
    if (bpe->unknown < 0 && unknown.size > 0 && !bpe->byte_level &&
        !byte_fallback) /* else it is not needed */
        return ead_fail(err, EAD_ERR_FORMAT, "the unk_token '%.*s' is not in the vocabulary",
                        EAD_STR_ARG(unknown));
    for (size_t id = 0; byte_fallback && !bpe->byte_level && id < vocab->count; id++)
        if (vocab->flags[id] & EAD_TOKEN_PIECE && ead_byte_token_value(l->spellings[id]) >= 0)
            vocab->flags[id] |= EAD_TOKEN_BYTE;

    EAD_TRY(ead_bpe_reserve(bpe, l->file.n_merges, err));
    for (size_t i = 0; i < l->file.n_merges; i++)
        EAD_TRY(ead_bpe_add_merge(bpe, vocab, l->file.merges[i].left, l->file.merges[i].right, err));
    return EAD_OK;
}

/* Tokens that the configuration names */

/* A name is a string, or an object with a content. */
static ead_str name_of(const json_t *token) {
    return ead_json_str(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* A named token that is not an added one yet becomes a special one, as in transformers. */
static ead_status make_special(ead_vocab *vocab, const json_t *token, ead_error *err) {
    int32_t id = ead_vocab_find(vocab, name_of(token));
    if (id < 0 || vocab->flags[id] & (EAD_TOKEN_ADDED | EAD_TOKEN_BYTE))
        return EAD_OK;
    vocab->flags[id] |= EAD_TOKEN_SPECIAL;
    return read_added_flags(token, true, &vocab->flags[id], err);
}

static ead_status find_named(const ead_vocab *vocab, const json_t *config, const char *key, int32_t *id,
                             ead_error *err) {
    ead_str name = name_of(json_object_get(config, key));
    if ((*id = ead_vocab_find(vocab, name)) < 0 && name.size > 0)
        return ead_fail(err, EAD_ERR_FORMAT, "the %s '%.*s' is not in %s; are the files from one model?", key,
                        EAD_STR_ARG(name), main_name);
    return EAD_OK;
}

/* The first BOS and the first EOS that any file gives are the model's own. */
static ead_status note_ids(ead_tokenizer *t, int32_t bos, int32_t eos, ead_error *err) {
    t->bos = t->bos < 0 ? bos : t->bos;
    t->eos = t->eos < 0 ? eos : t->eos;
    return ead_id_list_push(&t->ends, eos) ? EAD_OK : ead_fail_nomem(err);
}

static ead_status read_names(ead_tokenizer *t, json_t *config, ead_error *err) {
    const char *key, *inner_key;
    json_t *value, *item;
    size_t i;
    json_object_foreach (config, key, value) {
        if (ead_str_ends(ead_str_of(key), "_token"))
            EAD_TRY(make_special(&t->vocab, value, err));
        if (strcmp(key, "additional_special_tokens") != 0 && strcmp(key, "extra_special_tokens") != 0)
            continue;
        json_array_foreach (value, i, item)
            EAD_TRY(make_special(&t->vocab, item, err));
        json_object_foreach (value, inner_key, item)
            EAD_TRY(make_special(&t->vocab, item, err));
    }
    int32_t bos, eos;
    EAD_TRY(find_named(&t->vocab, config, "bos_token", &bos, err));
    EAD_TRY(find_named(&t->vocab, config, "eos_token", &eos, err));
    return note_ids(t, bos, eos, err);
}

/* The key holds an id or a list of them. Configuration classes write their default even where the
 * vocabulary is too small for it; such an id names no token. */
static ead_status read_ids(ead_tokenizer *t, const json_t *config, const char *key, bool is_end,
                           ead_error *err) {
    const json_t *value = ead_json_member(config, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        int64_t id;
        if (!ead_json_whole(json_is_array(value) ? json_array_get(value, i) : value, INT32_MIN, INT32_MAX,
                            &id))
            return ead_fail(err, EAD_ERR_FORMAT, "'%s' should be an id or a list of ids", key);
        if (id >= 0 && (size_t)id < t->vocab.count)
            EAD_TRY(note_ids(t, is_end ? -1 : (int32_t)id, is_end ? (int32_t)id : -1, err));
    }
    return EAD_OK;
}

static ead_status read_configs(folder_loader *l, ead_error *err) {
    for (size_t i = 0; i < EAD_N_CONFIGS; i++) {
        l->reading = config_names[i];
        if (i == EAD_TOKENIZER_CONFIG || i == EAD_SPECIAL_TOKENS_MAP) {
            EAD_TRY(read_names(l->tokenizer, l->configs[i], err));
            continue;
        }
        const json_t *levels[] = {l->configs[i], json_object_get(l->configs[i], "text_config")};
        for (size_t j = 0; j < EAD_COUNT(levels); j++) {
            EAD_TRY(read_ids(l->tokenizer, levels[j], "bos_token_id", false, err));
            EAD_TRY(read_ids(l->tokenizer, levels[j], "eos_token_id", true, err));
        }
    }
    return EAD_OK;
}

/* transformers' classes for BERT follow their configuration, whatever tokenizer.json says. */
static ead_status follow_bert_config(json_t *root, const json_t *config, ead_error *err) {
    static const char *const keys[][2] = {{"do_lower_case", "lowercase"},
                                          {"strip_accents", "strip_accents"},
                                          {"tokenize_chinese_chars", "handle_chinese_chars"}};
    json_t *step = json_object_get(root, "normalizer");
    const json_t *kind = ead_json_member(config, "tokenizer_class");
    const bool is_generic =
        ead_json_is_word(kind, "PreTrainedTokenizerFast") || ead_json_is_word(kind, "TokenizersBackend");
    if (is_generic || !ead_json_has_type(step, "BertNormalizer"))
        return EAD_OK;
    for (size_t i = 0; i < EAD_COUNT(keys); i++) {
        json_t *value = json_object_get(config, keys[i][0]);
        if (value && json_object_set(step, keys[i][1], value) != 0)
            return ead_fail_nomem(err);
    }
    return EAD_OK;
}

/* The whole */

static ead_status load(folder_loader *l, ead_buffer *text, ead_error *err) {
    EAD_TRY(ead_tokenizer_file_parse(text, &l->file, err));
    const json_t *model = json_object_get(l->file.root, "model");
    if (!is_wordpiece(model))
        EAD_TRY(check_bpe(model, err));
    EAD_TRY(read_vocab(l, err));
    if (is_wordpiece(model))
        EAD_TRY(read_wordpiece(l->tokenizer, model, err));
    EAD_TRY(follow_bert_config(l->file.root, l->configs[EAD_TOKENIZER_CONFIG], err));
    EAD_TRY(ead_tokenizer_read_steps(l->tokenizer, l->file.root, err));
    if (!is_wordpiece(model))
        EAD_TRY(read_bpe(l, model, err));
    EAD_TRY(read_configs(l, err));
    l->reading = main_name;
    return EAD_OK;
}

ead_status ead_tokenizer_from_json(ead_buffer *text, json_t *const configs[EAD_N_CONFIGS],
                                   ead_tokenizer **out, ead_error *err) {
    if (!(*out = ead_tokenizer_create()))
        return ead_fail_nomem(err);
    folder_loader l = {.tokenizer = *out, .configs = configs, .reading = main_name};
    ead_status status = load(&l, text, err);
    ead_tokenizer_file_free(&l.file);
    free(l.spellings);
    free(l.flags);
    if ((status = ead_tokenizer_finish(out, status, err)) != EAD_OK)
        ead_error_prefix(err, "%s", l.reading);
    return status;
}

static ead_status fail_missing(const char *folder, ead_error *err) {
    static const char *const others[] = {"tokenizer.model", "vocab.json", "vocab.txt", "tekken.json"};
    for (size_t i = 0; i < EAD_COUNT(others); i++) {
        char path[EAD_PATH_MAX];
        EAD_TRY(ead_path_join(path, folder, others[i], err));
        ead_path_kind kind;
        EAD_TRY(ead_path_find(path, &kind, err));
        if (kind != EAD_PATH_ABSENT)
            return ead_fail(err, EAD_ERR_UNSUPPORTED,
                            "has %s but no %s; write one with transformers: "
                            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
                            others[i], main_name);
    }
    return ead_fail(err, EAD_ERR_NOT_FOUND, "has no %s; copy it there from the model's repository",
                    main_name);
}

ead_status ead_tokenizer_from_folder(const char *folder, ead_tokenizer **out, ead_error *err) {
    *out = NULL;
    char path[EAD_PATH_MAX];
    EAD_TRY(ead_path_join(path, folder, main_name, err));
    ead_path_kind outer, inner;
    EAD_TRY(ead_path_find(folder, &outer, err));
    EAD_TRY(ead_path_find(path, &inner, err));
    if (outer == EAD_PATH_FOLDER && inner == EAD_PATH_ABSENT) {
        ead_status status = fail_missing(folder, err);
        ead_error_prefix(err, "%s", folder);
        return status;
    }
    ead_buffer text = {0};
    json_t *configs[EAD_N_CONFIGS] = {0};
    ead_status status = ead_text_load(path, &text, err);
    for (size_t i = 0; i < EAD_N_CONFIGS && status == EAD_OK; i++)
        status = ead_json_load(folder, config_names[i], true, &configs[i], err);
    if (status == EAD_OK && (status = ead_tokenizer_from_json(&text, configs, out, err)) != EAD_OK)
        ead_error_prefix(err, "%s", folder);
    for (size_t i = 0; i < EAD_N_CONFIGS; i++)
        json_decref(configs[i]);
    ead_buffer_free(&text);
    return status;
}
