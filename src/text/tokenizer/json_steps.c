/* Reading tokenizer.json's steps. Each that is not known here is refused by name. */
#include "text/tokenizer/json_steps.h"

ead_status ead_json_flag(const json_t *object, const char *key, bool *value, ead_error *err) {
    const json_t *member = ead_json_member(object, key);
    if (member && !json_is_boolean(member))
        return ead_fail(err, EAD_ERR_FORMAT, "'%s' should be true or false", key);
    if (member)
        *value = json_is_true(member);
    return EAD_OK;
}

static ead_str text_of(const json_t *object, const char *key) {
    return ead_json_str(json_object_get(object, key));
}

static bool replaces(const json_t *step, const char *from, const char *to) {
    return ead_str_is(text_of(json_object_get(step, "pattern"), "String"), from) &&
           ead_str_is(text_of(step, "content"), to);
}

static ead_status refuse_type(const json_t *step, const char *known, ead_error *err) {
    ead_str type = text_of(step, "type");
    if (type.size == 0)
        return ead_fail(err, EAD_ERR_FORMAT, "a step has no type");
    return ead_fail(err, EAD_ERR_UNSUPPORTED, "'%.*s' is not supported; these are: %s", EAD_STR_ARG(type),
                    known);
}

static ead_status refuse_settings(const json_t *step, const char *supported, ead_error *err) {
    return ead_fail(err, EAD_ERR_UNSUPPORTED, "'%.*s' is supported only %s",
                    EAD_STR_ARG(text_of(step, "type")), supported);
}

static ead_status read_bert_normalizer(ead_tokenizer *t, const json_t *step, ead_error *err) {
    ead_bert_style style = {.cleans = true, .parts_han = true, .lowers = true};
    EAD_TRY(ead_json_flag(step, "clean_text", &style.cleans, err));
    EAD_TRY(ead_json_flag(step, "handle_chinese_chars", &style.parts_han, err));
    EAD_TRY(ead_json_flag(step, "lowercase", &style.lowers, err));
    style.strips_accents = style.lowers;
    EAD_TRY(ead_json_flag(step, "strip_accents", &style.strips_accents, err));
    return ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_BERT, .bert = style}, err);
}

static ead_status read_normalizer(ead_tokenizer *t, const json_t *step, ead_error *err) {
    if (ead_json_has_type(step, "BertNormalizer"))
        return read_bert_normalizer(t, step, err);
    if (ead_json_has_type(step, "Lowercase"))
        return ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_BERT, .bert.lowers = true}, err);
    if (ead_json_has_type(step, "NFC"))
        return ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_NFC}, err);
    if (ead_json_has_type(step, "Prepend")) {
        if (!ead_str_is(text_of(step, "prepend"), EAD_SPACE_MARK))
            return refuse_settings(step, "with " EAD_SPACE_MARK, err);
        return ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_PREFIX, .prefix = EAD_SPACE_MARK},
                             err);
    }
    if (ead_json_has_type(step, "Replace")) {
        if (!replaces(step, " ", EAD_SPACE_MARK))
            return refuse_settings(step, "from a space to " EAD_SPACE_MARK, err);
        return ead_steps_add(&t->normalizer, (ead_step){.kind = EAD_STEP_MARK_SPACES}, err);
    }
    return refuse_type(step, "BertNormalizer, Lowercase, NFC, Prepend, Replace", err);
}

static ead_status isolate(ead_tokenizer *t, const char *pattern, ead_error *err) {
    return ead_steps_add_split(&t->splitter, ead_str_of(pattern), false, EAD_SPLIT_ISOLATED, false, err);
}

static ead_status read_byte_level(ead_tokenizer *t, const json_t *step, ead_error *err) {
    bool add_space = true, use_regex = true;
    EAD_TRY(ead_json_flag(step, "add_prefix_space", &add_space, err));
    EAD_TRY(ead_json_flag(step, "use_regex", &use_regex, err));
    t->bpe.byte_level = true;
    ead_step prefix = {.kind = EAD_STEP_PREFIX, .prefix = " ", .unless_present = true};
    if (add_space)
        EAD_TRY(ead_steps_add(&t->splitter, prefix, err));
    return use_regex ? isolate(t, EAD_GPT2_PATTERN, err) : EAD_OK;
}

static ead_status read_split(ead_tokenizer *t, const json_t *step, ead_error *err) {
    static const char *const rules[] = {[EAD_SPLIT_ISOLATED] = "Isolated",
                                        [EAD_SPLIT_REMOVED] = "Removed",
                                        [EAD_SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [EAD_SPLIT_WITH_NEXT] = "MergedWithNext",
                                        [EAD_SPLIT_CONTIGUOUS] = "Contiguous"};
    const json_t *pattern = json_object_get(step, "pattern"), *literal = json_object_get(pattern, "String");
    const json_t *source = literal ? literal : json_object_get(pattern, "Regex");
    if (!json_is_string(source))
        return ead_fail(err, EAD_ERR_FORMAT, "'Split' has no pattern");
    bool invert = false;
    EAD_TRY(ead_json_flag(step, "invert", &invert, err));
    ead_str behavior = text_of(step, "behavior");
    for (size_t rule = 0; rule < EAD_COUNT(rules); rule++)
        if (ead_str_is(behavior, rules[rule]))
            return ead_steps_add_split(&t->splitter, ead_json_str(source), literal, (ead_split_rule)rule,
                                       invert, err);
    return ead_fail(err, EAD_ERR_UNSUPPORTED, "'Split' has the unknown behavior '%.*s'",
                    EAD_STR_ARG(behavior));
}

static ead_status read_metaspace(ead_tokenizer *t, const json_t *step, ead_error *err) {
    if (!ead_str_is(text_of(step, "replacement"), EAD_SPACE_MARK))
        return refuse_settings(step, "with " EAD_SPACE_MARK, err);
    bool add_space = true, split = true; /* older files have add_prefix_space for a scheme */
    EAD_TRY(ead_json_flag(step, "add_prefix_space", &add_space, err));
    EAD_TRY(ead_json_flag(step, "split", &split, err));
    ead_str scheme =
        ead_json_member(step, "prepend_scheme") ? text_of(step, "prepend_scheme") : ead_str_of("always");
    bool first = ead_str_is(scheme, "first"), never = ead_str_is(scheme, "never");
    if (!first && !never && !ead_str_is(scheme, "always"))
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "'Metaspace' has the unknown prepend_scheme '%.*s'",
                        EAD_STR_ARG(scheme));

    EAD_TRY(ead_steps_add(&t->splitter, (ead_step){.kind = EAD_STEP_MARK_SPACES}, err));
    ead_step prefix = {
        .kind = EAD_STEP_PREFIX, .prefix = EAD_SPACE_MARK, .first_only = first, .unless_present = true};
    if (add_space && !never)
        EAD_TRY(ead_steps_add(&t->splitter, prefix, err));
    if (!split)
        return EAD_OK;
    return ead_steps_add_split(&t->splitter, ead_str_of(EAD_SPACE_MARK), true, EAD_SPLIT_WITH_NEXT, false,
                               err);
}

static ead_status read_pre_tokenizer(ead_tokenizer *t, const json_t *step, ead_error *err) {
    if (t->bpe.byte_level) /* a later step would see the bytes' spellings */
        return refuse_settings(step, "before 'ByteLevel'", err);
    if (ead_json_has_type(step, "ByteLevel"))
        return read_byte_level(t, step, err);
    if (ead_json_has_type(step, "Split"))
        return read_split(t, step, err);
    if (ead_json_has_type(step, "Metaspace"))
        return read_metaspace(t, step, err);
    if (ead_json_has_type(step, "BertPreTokenizer"))
        return ead_steps_add(&t->splitter, (ead_step){.kind = EAD_STEP_BERT_WORDS}, err);
    if (ead_json_has_type(step, "Digits")) {
        bool individual = false;
        EAD_TRY(ead_json_flag(step, "individual_digits", &individual, err));
        return isolate(t, individual ? EAD_DIGIT_PATTERN : EAD_DIGIT_PATTERN "+", err);
    }
    return refuse_type(step, "BertPreTokenizer, ByteLevel, Digits, Metaspace, Split", err);
}

static ead_status read_template_ids(const ead_tokenizer *t, const json_t *ids, ead_id_list *list,
                                    ead_error *err) {
    if (!json_is_array(ids))
        return ead_fail(err, EAD_ERR_FORMAT, "the template uses a token that its special_tokens do not list");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int64_t id;
        if (!ead_json_whole(json_array_get(ids, i), 0, (int64_t)t->vocab.count - 1, &id))
            return ead_fail(err, EAD_ERR_FORMAT, "the template adds an id that the vocabulary lacks");
        if (!ead_id_list_push(list, (int32_t)id))
            return ead_fail_nomem(err);
    }
    return EAD_OK;
}

/* Each of its two tokens is [spelling, id]. */
static ead_status read_bert_frame(ead_tokenizer *t, const json_t *step, ead_error *err) {
    int64_t first, last;
    const int64_t most = (int64_t)t->vocab.count - 1;
    if (!ead_json_whole(json_array_get(json_object_get(step, "cls"), 1), 0, most, &first) ||
        !ead_json_whole(json_array_get(json_object_get(step, "sep"), 1), 0, most, &last))
        return refuse_settings(step, "with a 'cls' and a 'sep' that are in the vocabulary", err);
    const bool ok =
        ead_id_list_push(&t->before, (int32_t)first) && ead_id_list_push(&t->after, (int32_t)last);
    return ok ? EAD_OK : ead_fail_nomem(err);
}

static ead_status read_post_processor(ead_tokenizer *t, const json_t *step, ead_error *err) {
    if (ead_json_has_type(step, "ByteLevel")) /* it only adjusts offsets */
        return EAD_OK;
    if (!ead_json_has_type(step, "BertProcessing") && !ead_json_has_type(step, "TemplateProcessing"))
        return refuse_type(step, "BertProcessing, ByteLevel, TemplateProcessing", err);
    if (t->before.count || t->after.count)
        return refuse_settings(step, "once", err);
    if (ead_json_has_type(step, "BertProcessing"))
        return read_bert_frame(t, step, err);

    const json_t *items = json_object_get(step, "single"), *tokens = json_object_get(step, "special_tokens");
    size_t n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_object_get(item, "Sequence")) {
            n_texts++;
            continue;
        }
        ead_str name = text_of(json_object_get(item, "SpecialToken"), "id");
        const json_t *ids = json_object_get(json_object_getn(tokens, name.data, name.size), "ids");
        EAD_TRY(read_template_ids(t, ids, n_texts ? &t->after : &t->before, err));
    }
    return n_texts == 1 ? EAD_OK : refuse_settings(step, "with a template that holds the text once", err);
}

/* A token's bytes follow from how it was encoded, so a decoder only has to be one that undoes that. */
static ead_status check_decoder(ead_tokenizer *t, const json_t *step, ead_error *err) {
    int64_t count;
    if (ead_json_has_type(step, "ByteLevel"))
        return t->bpe.byte_level ? EAD_OK : refuse_settings(step, "with the pre_tokenizer of that name", err);
    if (ead_json_has_type(step, "Replace"))
        return replaces(step, EAD_SPACE_MARK, " ")
                   ? EAD_OK
                   : refuse_settings(step, "from " EAD_SPACE_MARK " to a space", err);
    if (ead_json_has_type(step, "Strip"))
        return ead_str_is(text_of(step, "content"), " ") &&
                       ead_json_whole(json_object_get(step, "start"), 0, 1, &count) &&
                       ead_json_whole(json_object_get(step, "stop"), 0, 0, &count)
                   ? EAD_OK
                   : refuse_settings(step, "for one leading space", err);
    if (ead_json_has_type(step, "WordPiece"))
        return ead_has_wordpiece(t) ? EAD_OK : refuse_settings(step, "with the model of that name", err);
    if (ead_json_has_type(step, "ByteFallback") || ead_json_has_type(step, "Fuse") ||
        ead_json_has_type(step, "Metaspace"))
        return EAD_OK;
    return refuse_type(step, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece", err);
}

typedef struct {
    const char *key, *list_key; /* in the file, and in a Sequence */
    ead_status (*read)(ead_tokenizer *t, const json_t *step, ead_error *err);
} stage;

static ead_status read_stage(ead_tokenizer *t, const stage *s, const json_t *step, ead_error *err) {
    if (!ead_json_has_type(step, "Sequence"))
        return s->read(t, step, err);
    const json_t *list = json_object_get(step, s->list_key);
    if (!json_is_array(list))
        return ead_fail(err, EAD_ERR_FORMAT, "'Sequence' has no list of %s", s->list_key);
    for (size_t i = 0; i < json_array_size(list); i++)
        EAD_TRY(read_stage(t, s, json_array_get(list, i), err));
    return EAD_OK;
}

ead_status ead_tokenizer_read_steps(ead_tokenizer *tokenizer, const json_t *root, ead_error *err) {
    static const stage stages[] = {{"normalizer", "normalizers", read_normalizer},
                                   {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
                                   {"post_processor", "processors", read_post_processor},
                                   {"decoder", "decoders", check_decoder}};
    for (size_t i = 0; i < EAD_COUNT(stages); i++) {
        const json_t *step = ead_json_member(root, stages[i].key);
        ead_status status = step ? read_stage(tokenizer, &stages[i], step, err) : EAD_OK;
        if (status != EAD_OK) {
            ead_error_prefix(err, "%s", stages[i].key);
            return status;
        }
    }
    return EAD_OK;
}
