#include "text/tokenizer/json_file.h"

#include <stdlib.h>

#include "text/tokenizer/bpe.h"

/* The functions that read return false for a fault, which the reader describes. Until the whole text is known
 * to be valid, the lists hold tokens as they are written, so that a fault's line is that of the file. */

static bool expect(ead_json_reader *r, ead_json_token wanted, const char *problem) {
    const ead_json_token token = ead_json_next(r);
    return token == wanted || (token != EAD_JSON_FAULT && ead_json_reject(r, problem));
}

/* An id past the limit stays at the limit. */
static bool read_vocab_entry(ead_json_reader *r, ead_tokenizer_file *file) {
    static const char problem[] = "expected a colon and an id";
    ead_vocab_entry entry = {.spelling = r->token};
    if (!expect(r, EAD_JSON_INTEGER, problem))
        return false;
    if (r->token.data[0] == '-')
        return ead_json_reject(r, problem);
    for (size_t i = 0; i < r->token.size; i++)
        entry.id = (uint32_t)ead_min(entry.id * 10 + (uint32_t)(r->token.data[i] - '0'), EAD_MAX_TOKENS);
    if (!EAD_RESERVE(file->vocab, file->vocab_capacity, file->n_vocab + 1))
        return false;
    file->vocab[file->n_vocab++] = entry;
    return true;
}

/* Either ["left", "right"] or, in older files, "left right", which leaves `right` empty. */
static bool read_merge(ead_json_reader *r, ead_json_token first, ead_tokenizer_file *file) {
    static const char problem[] = "expected a merge of two tokens";
    ead_merge_entry merge = {.left = r->token};
    if (first == EAD_JSON_ARRAY) {
        if (!expect(r, EAD_JSON_STRING, problem))
            return false;
        merge.left = r->token;
        if (!expect(r, EAD_JSON_STRING, problem))
            return false;
        merge.right = r->token;
        if (!expect(r, EAD_JSON_CLOSE, problem))
            return false;
    } else if (first != EAD_JSON_STRING) {
        return ead_json_reject(r, problem);
    } else if (ead_str_starts(merge.left, "#version")) {
        return true; /* the first line of merges.txt */
    }
    if (!EAD_RESERVE(file->merges, file->merges_capacity, file->n_merges + 1))
        return false;
    file->merges[file->n_merges++] = merge;
    return true;
}

static json_t *read_list(ead_json_reader *r, ead_tokenizer_file *file) {
    for (ead_json_token token; (token = ead_json_next(r)) != EAD_JSON_CLOSE;)
        if (token == EAD_JSON_FAULT ||
            !(token == EAD_JSON_KEY ? read_vocab_entry(r, file) : read_merge(r, token, file)))
            return NULL;
    return json_true();
}

static json_t *read_object(ead_json_reader *r, ead_tokenizer_file *file);

static json_t *read_member(ead_json_reader *r, ead_str key, ead_tokenizer_file *file) {
    const bool in_model = r->depth == 2;
    const ead_json_token first = ead_json_next(r);
    if (!in_model && first == EAD_JSON_OBJECT && ead_str_is(key, "model"))
        return read_object(r, file);
    if (in_model && first == EAD_JSON_OBJECT && ead_str_is(key, "vocab"))
        return read_list(r, file);
    if (in_model && first == EAD_JSON_ARRAY && ead_str_is(key, "merges"))
        return read_list(r, file);
    return ead_json_build(r, first, (ead_json_options){0});
}

/* Reads the outer object or its "model", after the opening brace. */
static json_t *read_object(ead_json_reader *r, ead_tokenizer_file *file) {
    json_t *object = json_object();
    for (ead_json_token token; object && (token = ead_json_next(r)) != EAD_JSON_CLOSE;) {
        json_t *name =
            token == EAD_JSON_KEY ? ead_json_build(r, EAD_JSON_STRING, (ead_json_options){0}) : NULL;
        const ead_str key = ead_json_str(name);
        if (!name ||
            json_object_setn_new_nocheck(object, key.data, key.size, read_member(r, key, file)) != 0) {
            json_decref(object);
            object = NULL;
        }
        json_decref(name);
    }
    return object;
}

static void unescape_in_place(ead_str *token) {
    token->size = ead_json_unescape(*token, (char *)token->data);
}

static ead_status finish_lists(ead_tokenizer_file *file, ead_error *err) {
    for (size_t i = 0; i < file->n_vocab; i++) {
        ead_vocab_entry *entry = &file->vocab[i];
        unescape_in_place(&entry->spelling);
        if (entry->id == EAD_MAX_TOKENS)
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "the id of '%.*s' is above the limit of %d",
                            EAD_STR_ARG(entry->spelling), EAD_MAX_TOKENS - 1);
    }
    for (size_t i = 0; i < file->n_merges; i++) {
        ead_merge_entry *merge = &file->merges[i];
        unescape_in_place(&merge->left);
        if (merge->right.data)
            unescape_in_place(&merge->right);
        else
            EAD_TRY(ead_bpe_parse_merge(merge->left, &merge->left, &merge->right, err));
    }
    return EAD_OK;
}

ead_status ead_tokenizer_file_parse(ead_buffer *text, ead_tokenizer_file *file, ead_error *err) {
    ead_json_reader r = {.text = ead_buffer_view(text)};
    if (expect(&r, EAD_JSON_OBJECT, "an object is needed"))
        file->root = read_object(&r, file);
    if (file->root && ead_json_end(&r))
        return finish_lists(file, err);
    const ead_json_fault fault = ead_json_describe(&r);
    if (fault.no_memory)
        return ead_fail_nomem(err);
    return ead_fail(err, EAD_ERR_FORMAT, "invalid JSON at line %zu: %s%s", fault.line, fault.text,
                    r.cut ? "; incomplete download?" : "");
}

void ead_tokenizer_file_free(ead_tokenizer_file *file) {
    json_decref(file->root);
    free(file->vocab);
    free(file->merges);
}
