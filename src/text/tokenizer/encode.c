/* Text to ids: the stages of parts.h, each handing its pieces to the next as it finds them. */
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

/* Positions in a word have 32 bits, which leaves room for the steps to lengthen it. */
enum { LONGEST_TEXT = 1 << 28 };

typedef struct {
    const ead_tokenizer *tokenizer;
    ead_id_list *ids;
    ead_error *err;
    ead_pattern_matcher matcher;
    ead_rewrite normalizer_rooms[EAD_MAX_STEPS], splitter_rooms[EAD_MAX_STEPS];
    ead_bpe_scratch scratch;
} encoder;

static ead_status encode_words(encoder *e, size_t step_index, ead_passage passage);

/* A split sees a passage as stretches: matches, and the text between them. They gather into a word. */
typedef struct {
    size_t step_index;
    ead_passage passage;
    ead_span word;
    bool after_match;
} splitting;

static bool continues_word(ead_split_rule rule, bool after_match, bool is_match) {
    return (rule == EAD_SPLIT_WITH_PREVIOUS && is_match && !after_match) ||
           (rule == EAD_SPLIT_WITH_NEXT && after_match && !is_match) ||
           (rule == EAD_SPLIT_CONTIGUOUS && after_match == is_match);
}

static ead_status end_word(encoder *e, const splitting *s) {
    if (s->word.begin == s->word.end)
        return EAD_OK;
    return encode_words(e, s->step_index + 1, ead_passage_part(s->passage, s->word.begin, s->word.end));
}

/* Takes the stretch from the end of the last one to `end`. */
static ead_status add_stretch(encoder *e, splitting *s, ead_split_rule rule, size_t end, bool is_match) {
    if (end == s->word.end)
        return EAD_OK;
    if (!continues_word(rule, s->after_match, is_match)) {
        EAD_TRY(end_word(e, s));
        s->word.begin = rule == EAD_SPLIT_REMOVED && is_match ? end : s->word.end;
    }
    s->word.end = end;
    s->after_match = is_match;
    return EAD_OK;
}

static ead_status split(encoder *e, size_t step_index, ead_passage passage) {
    const ead_step *step = &e->tokenizer->splitter.items[step_index];
    splitting s = {.step_index = step_index, .passage = passage};
    while (s.word.end < passage.text.size) {
        ead_span match;
        EAD_TRY(ead_pattern_find(step->pattern, &e->matcher, passage.text, s.word.end, &match, e->err));
        EAD_TRY(add_stretch(e, &s, step->rule, match.begin, step->invert));
        EAD_TRY(add_stretch(e, &s, step->rule, match.end, !step->invert));
    }
    return end_word(e, &s);
}

static ead_status split_as_bert(encoder *e, size_t step_index, ead_passage passage) {
    for (ead_span word = {0, 0}; ead_bert_next_word(passage.text, &word);)
        EAD_TRY(encode_words(e, step_index + 1, ead_passage_part(passage, word.begin, word.end)));
    return EAD_OK;
}

/* Runs the splitter from one of its steps on, and merges each word. */
static ead_status encode_words(encoder *e, size_t step_index, ead_passage passage) {
    const ead_tokenizer *t = e->tokenizer;
    passage.plain = NULL; /* nothing from here on can yield a special token */
    for (size_t i = step_index; i < t->splitter.count; i++) {
        if (t->splitter.items[i].kind == EAD_STEP_SPLIT)
            return split(e, i, passage);
        if (t->splitter.items[i].kind == EAD_STEP_BERT_WORDS)
            return split_as_bert(e, i, passage);
        if (!ead_step_rewrite(&t->splitter.items[i], &passage, &e->splitter_rooms[i]))
            return ead_fail_nomem(e->err);
    }
    const bool ok = ead_has_wordpiece(t)
                        ? ead_wordpiece_encode(&t->wordpiece, &t->vocab, passage.text, e->ids)
                        : ead_bpe_encode(&t->bpe, &t->vocab, passage.text, &e->scratch, e->ids);
    return ok ? EAD_OK : ead_fail_nomem(e->err);
}

typedef ead_status stage_fn(encoder *e, ead_passage passage);

/* Emits the added tokens of a set, and hands the text between them to the next stage. */
static ead_status encode_around(encoder *e, const ead_added_set *set, ead_passage passage, stage_fn *next) {
    ead_added_search search = {.set = set, .passage = passage};
    for (;;) {
        ead_passage before;
        int32_t id = ead_added_next(&search, &before);
        if (before.text.size > 0)
            EAD_TRY(next(e, before));
        if (id < 0)
            return EAD_OK;
        if (!ead_id_list_push(e->ids, id))
            return ead_fail_nomem(e->err);
    }
}

static ead_status encode_normalized(encoder *e, ead_passage passage) {
    return encode_words(e, 0, passage);
}

static ead_status encode_raw(encoder *e, ead_passage passage) {
    const ead_tokenizer *t = e->tokenizer;
    if (!ead_steps_rewrite(&t->normalizer, &passage, e->normalizer_rooms))
        return ead_fail_nomem(e->err);
    return passage.text.size ? encode_around(e, &t->normalized_tokens, passage, encode_normalized) : EAD_OK;
}

static ead_status add_ids(encoder *e, const ead_id_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (!ead_id_list_push(e->ids, list->data[i]))
            return ead_fail_nomem(e->err);
    return EAD_OK;
}

static ead_status encode_text(encoder *e, ead_passage text, bool add_bos) {
    if (add_bos)
        EAD_TRY(add_ids(e, &e->tokenizer->before));
    if (text.text.size > 0)
        EAD_TRY(encode_around(e, &e->tokenizer->raw_tokens, text, encode_raw));
    return add_bos ? add_ids(e, &e->tokenizer->after) : EAD_OK;
}

/* Turns spans into one flag a byte. *out stays NULL where there are none. */
static bool flag_plain_bytes(size_t size, const ead_encode_options *options, char **out) {
    if (options->n_plain > 0 && !(*out = calloc(size + 1, 1)))
        return false;
    for (size_t i = 0; i < options->n_plain; i++) {
        ead_span span = options->plain[i];
        assert(span.begin <= span.end && span.end <= size);
        memset(*out + span.begin, 1, span.end - span.begin);
    }
    return true;
}

ead_status ead_tokenizer_encode(const ead_tokenizer *tokenizer, ead_str text,
                                const ead_encode_options *options, ead_id_list *ids, ead_error *err) {
    if (text.size > LONGEST_TEXT)
        return ead_fail(err, EAD_ERR_ARG, "the text has %zu bytes; the limit is %d", text.size, LONGEST_TEXT);
    size_t valid = ead_utf8_valid_prefix(text.data, text.size);
    if (valid < text.size)
        return ead_fail(err, EAD_ERR_ARG,
                        "the text is not UTF-8 at offset %zu (byte 0x%02X); convert it first", valid,
                        (uint8_t)text.data[valid]);

    encoder e = {.tokenizer = tokenizer, .ids = ids, .err = err};
    char *plain = NULL;
    size_t count = ids->count;
    ead_status status =
        flag_plain_bytes(text.size, options, &plain)
            ? encode_text(&e, (ead_passage){text, plain, true, options->continues}, options->add_bos)
            : ead_fail_nomem(err);
    if (status != EAD_OK)
        ids->count = count;
    free(plain);
    ead_matcher_free(&e.matcher);
    ead_rewrites_free(e.normalizer_rooms);
    ead_rewrites_free(e.splitter_rooms);
    ead_bpe_scratch_free(&e.scratch);
    return status;
}
