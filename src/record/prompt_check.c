/* The template that made a record may be any, and may be lost, so there are two checks that need none.
 *
 * The record's digest of its prompt, if it has one, shows any edit. Each text is also looked for in what the
 * ids spell. Where a digest vouches for the prompt, a text that is not found is only reported, since a
 * template may rewrite it in any way. Texts are compared as *skeletons*: without the white space that
 * templates trim, and with ASCII letters in lower case. */
#include "record/prompt_check.h"

#include <stdlib.h>

#include "base/json_write.h"
#include "base/prompt_digest.h"
#include "base/utf8.h"
#include "text/template/text.h"

typedef struct {
    const ead_model *model;
    ead_tokens ids;
    const char *tools;
    bool sealed;      /* the record has a digest of its prompt, and that holds */
    ead_buffer spelt; /* the skeleton of the ids */
    uint32_t unchecked;
    ead_error *err;
} checker;

/* ---- Finding a text ---- */

static void add_skeleton(ead_buffer *out, ead_str text) {
    for (size_t at = 0; at < text.size;) {
        uint32_t code;
        const int length = ead_utf8_decode(text.data + at, text.size - at, &code);
        assert(length > 0);
        if (code >= 'A' && code <= 'Z')
            ead_buffer_add_byte(out, (char)(code - 'A' + 'a'));
        else if (code > ' ' && !ead_tpl_is_space(code))
            ead_buffer_add(out, text.data + at, (size_t)length);
        at += (size_t)length;
    }
}

static ead_status add_spelling(const checker *c, ead_tokens ids, ead_buffer *out) {
    char *text;
    size_t size;
    EAD_TRY(ead_detokenize(c->model, ids.ids, ids.count, &text, &size, c->err));
    add_skeleton(out, (ead_str){text, size});
    free(text);
    return out->failed ? ead_fail_nomem(c->err) : EAD_OK;
}

/* Tokenizing takes many times a text's size in memory, so one that is far longer than the ids is spared
 * it. */
static bool could_fit(const checker *c, size_t size) {
    return size <= 8 * c->spelt.size + (1 << 20);
}

/* A tokenizer may normalise a text, or be unable to spell a part of it. */
static ead_status add_tokenized(const checker *c, ead_str text, ead_buffer *out) {
    ead_tokens ids;
    EAD_TRY(ead_tokenize(c->model, text.data, text.size, false, &ids, c->err));
    const ead_status status = add_spelling(c, ids, out);
    free(ids.ids);
    return status;
}

typedef enum { AS_IT_IS, TOKENIZED, AS_JSON, AS_ASCII_JSON, FORMS } form;

static ead_status add_form(const checker *c, ead_str text, form which, ead_buffer *out) {
    if (which == AS_IT_IS) {
        add_skeleton(out, text);
        return out->failed ? ead_fail_nomem(c->err) : EAD_OK;
    }
    if (which == TOKENIZED)
        return add_tokenized(c, text, out);
    ead_buffer quoted = {0};
    ead_json_write_string(&quoted, text, which == AS_ASCII_JSON);
    const ead_status status = quoted.failed
                                  ? ead_fail_nomem(c->err)
                                  : add_tokenized(c, (ead_str){quoted.data + 1, quoted.size - 2}, out);
    ead_buffer_free(&quoted);
    return status;
}

/* A combining mark at the start may have been composed with the template's last character. */
static ead_str without_leading_marks(ead_str text) {
    uint32_t code;
    while (text.size && ead_utf8_decode(text.data, text.size, &code) == 2 && code >= 0x300 && code <= 0x36F)
        text = (ead_str){text.data + 2, text.size - 2};
    return text;
}

/* If `piece` is in the skeleton *rest, leaves there what follows it. */
static ead_status find_piece(const checker *c, ead_str piece, ead_str *rest, bool *found) {
    piece = without_leading_marks(piece);
    const form forms = could_fit(c, piece.size) ? FORMS : TOKENIZED;
    ead_status status = EAD_OK;
    *found = false;
    for (form which = AS_IT_IS; which < forms && status == EAD_OK && !*found; which++) {
        ead_buffer skeleton = {0};
        status = add_form(c, piece, which, &skeleton);
        const char *start = memmem(rest->data, rest->size, ead_buffer_view(&skeleton).data, skeleton.size);
        *found = status == EAD_OK && start;
        if (*found) {
            const size_t passed = (size_t)(start - rest->data) + skeleton.size;
            *rest = (ead_str){rest->data + passed, rest->size - passed};
        }
        ead_buffer_free(&skeleton);
    }
    return status;
}

/* The length of the tag that opens or closes reasoning at the start of `text`, such as </think>; or 0. */
static size_t tag_length(ead_str text) {
    enum { LONGEST_TAG = 24 };
    static const char *const words[] = {"think", "THINK", "channel"};
    if (text.data[0] != '<' && text.data[0] != '[')
        return 0;
    const char *end = memchr(text.data, text.data[0] == '<' ? '>' : ']', ead_min(text.size, LONGEST_TAG));
    for (size_t i = 0; end && i < EAD_COUNT(words); i++)
        if (memmem(text.data, (size_t)(end - text.data), words[i], strlen(words[i])))
            return (size_t)(end - text.data) + 1;
    return 0;
}

/* The same for any marker that a template may read and take out. */
static size_t marker_length(ead_str text) {
    static const char *const commands[] = {"/think", "/no_think", "/nothink", "/system_override"};
    for (size_t i = 0; text.data[0] == '/' && i < EAD_COUNT(commands); i++)
        if (ead_str_starts(text, commands[i]))
            return strlen(commands[i]);
    return tag_length(text);
}

static ead_str without_reasoning(ead_str text) {
    for (size_t at = text.size; at-- > 0;) {
        const size_t length = tag_length((ead_str){text.data + at, text.size - at});
        if (length)
            return (ead_str){text.data + at + length, text.size - at - length};
    }
    return text;
}

/* Finds the pieces between the text's markers in turn. *rest changes only if all are found. */
static ead_status find_text(const checker *c, ead_str text, ead_str *rest, bool *found) {
    ead_str after = *rest;
    *found = true;
    for (size_t start = 0, at = 0; at <= text.size && *found;) {
        const size_t length = at < text.size ? marker_length((ead_str){text.data + at, text.size - at}) : 1;
        if (length) {
            EAD_TRY(find_piece(c, (ead_str){text.data + start, at - start}, &after, found));
            start = at + length;
        }
        at += length ? length : 1;
    }
    if (*found)
        *rest = after;
    return EAD_OK;
}

/* ---- Chats ---- */

static bool are_the_ids(const checker *c, ead_tokens ids) {
    return ids.count == c->ids.count && ids.count > 0 &&
           memcmp(ids.ids, c->ids.ids, ids.count * sizeof *ids.ids) == 0;
}

/* What the model's own template makes of the messages. It can only excuse a record. */
typedef struct {
    bool tried, same;
    ead_buffer spelt; /* empty if it refuses them */
} record_rendering;

static ead_status render(const checker *c, const json_t *messages, record_rendering *out) {
    char *json = ead_json_dump(messages);
    if (!json)
        return ead_fail_nomem(c->err);
    out->tried = ead_model_get_info(c->model).chat_template && could_fit(c, strlen(json));
    const ead_conversation conversation = {.messages = json, .tools = c->tools, .time = EAD_FIXED_TIME};
    ead_tokens ids = {0};
    ead_status status = out->tried ? ead_tokenize_chat(c->model, &conversation, &ids, c->err) : EAD_OK;
    if (status == EAD_OK) {
        out->same = are_the_ids(c, ids);
        status = add_spelling(c, ids, &out->spelt);
    }
    free(ids.ids);
    free(json);
    return status == EAD_ERR_NOMEM ? status : EAD_OK;
}

/* For a text that a template may put where it likes, or leave out. */
static ead_status look_for(checker *c, ead_str text) {
    ead_str all = ead_buffer_view(&c->spelt);
    bool found;
    EAD_TRY(find_text(c, text, &all, &found));
    if (!found)
        c->unchecked |= EAD_UNCHECKED_MESSAGE;
    return EAD_OK;
}

/* Every template keeps a user's text, and nearly all keep an opening system message and a plain turn of the
 * assistant. Those two are excused if the model's own template leaves them out as well. */
static ead_status require(checker *c, ead_str text, bool is_user, const record_rendering *own,
                          ead_str *rest) {
    bool found, needed = true;
    EAD_TRY(find_text(c, text, rest, &found));
    if (found)
        return EAD_OK;
    ead_str theirs = ead_buffer_view(&own->spelt);
    if (!is_user && own->tried)
        EAD_TRY(find_text(c, text, &theirs, &needed));
    c->unchecked |= EAD_UNCHECKED_MESSAGE;
    return needed ? EAD_ERR_MISMATCH : EAD_OK;
}

/* *rest is what follows the turns so far. Text parts are not required, because release 1 gave them to the
 * template as they were, and many templates lost them. */
static ead_status check_message(checker *c, const json_t *message, size_t index, const record_rendering *own,
                                ead_str *rest) {
    const json_t *role = json_object_get(message, "role"), *content = json_object_get(message, "content");
    const bool user = ead_json_is_word(role, "user"), assistant = ead_json_is_word(role, "assistant");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const ead_str part = ead_json_str(json_object_get(json_array_get(content, i), "text"));
        EAD_TRY(look_for(c, assistant ? without_reasoning(part) : part));
    }
    const ead_str text = assistant ? without_reasoning(ead_json_str(content)) : ead_json_str(content);
    const bool opening = index == 0 && ead_json_is_word(role, "system");
    const bool turn = user || (assistant && json_array_size(json_object_get(message, "tool_calls")) == 0);
    if (c->sealed || (!opening && !turn))
        return look_for(c, text);
    ead_str all = ead_buffer_view(&c->spelt); /* some templates move the system message to the last turn */
    const ead_status status = require(c, text, user, own, opening ? &all : rest);
    return status == EAD_ERR_MISMATCH ? ead_fail(c->err, status, "the text of message %zu", index + 1)
                                      : status;
}

static ead_status check_chat(checker *c, const json_t *messages) {
    record_rendering own = {0};
    ead_status status = c->sealed ? EAD_OK : render(c, messages, &own);
    ead_str rest = ead_buffer_view(&c->spelt);
    for (size_t i = 0; status == EAD_OK && !own.same && i < json_array_size(messages); i++)
        status = check_message(c, json_array_get(messages, i), i, &own, &rest);
    if (!c->sealed && !own.same)
        c->unchecked |= EAD_UNCHECKED_TEMPLATE;
    ead_buffer_free(&own.spelt);
    return status;
}

/* ---- Records ---- */

/* A record does not say whether its text was raw or a user's message. */
static ead_status check_string(checker *c, const json_t *string) {
    const ead_str text = ead_json_str(string);
    for (int add_special = 0; add_special < 2 && could_fit(c, text.size); add_special++) {
        ead_tokens ids;
        EAD_TRY(ead_tokenize(c->model, text.data, text.size, add_special, &ids, c->err));
        const bool same = are_the_ids(c, ids);
        free(ids.ids);
        if (same)
            return EAD_OK;
    }
    json_t *messages = json_pack("[{s:s, s:O}]", "role", "user", "content", string);
    const ead_status status = messages ? check_chat(c, messages) : ead_fail_nomem(c->err);
    json_decref(messages);
    return status == EAD_ERR_MISMATCH ? ead_fail(c->err, status, "the text") : status;
}

static bool is_readable(const json_t *value) {
    return ead_json_is_text(value) || json_is_object(json_array_get(value, 0));
}

static bool lists_the_ids(const checker *c, const json_t *list) {
    bool same = json_array_size(list) == c->ids.count;
    for (size_t i = 0; same && i < c->ids.count; i++)
        same = json_is_integer(json_array_get(list, i)) &&
               json_integer_value(json_array_get(list, i)) == c->ids.ids[i];
    return same;
}

static ead_status check_source(checker *c, const json_t *record, const char *name) {
    const json_t *value = json_object_get(record, name), *stats = json_object_get(record, "stats");
    const json_t *digest = ead_json_member(stats, "prompt_digest");
    if (!value)
        return EAD_OK;
    if (!digest && !is_readable(value)) {
        c->unchecked |= json_is_null(value) || lists_the_ids(c, value) ? 0 : EAD_UNCHECKED_TEMPLATE;
        return EAD_OK;
    }
    char wanted[17];
    ead_prompt_digest(record, c->ids, c->tools, wanted);
    c->sealed = ead_json_is_word(digest, wanted);
    if (digest && !c->sealed)
        return ead_fail(
            c->err, EAD_ERR_MISMATCH,
            "its '%s' did not make its 'prompt_ids': that, its tools or an option of the chat was "
            "changed",
            name);
    if (!c->spelt.size)
        EAD_TRY(add_spelling(c, c->ids, &c->spelt));
    const ead_status status = json_is_array(value) ? check_chat(c, value) : check_string(c, value);
    if (status != EAD_ERR_MISMATCH)
        return status;
    return ead_fail(c->err, status, "%s in '%s' is not in its 'prompt_ids'", c->err->message, name);
}

ead_status ead_prompt_check(const ead_model *model, const json_t *record, ead_tokens ids, const char *tools,
                            uint32_t *unchecked, ead_error *err) {
    static const char *const names[] = {EAD_PROMPT_SOURCES};
    ead_error cause;
    checker c = {.model = model, .ids = ids, .tools = tools, .err = &cause};
    ead_status status = EAD_OK;
    for (size_t i = 0; status == EAD_OK && i < EAD_COUNT(names); i++)
        status = check_source(&c, record, names[i]);
    ead_buffer_free(&c.spelt);
    *unchecked |= c.unchecked;
    if (status != EAD_OK && err)
        *err = cause;
    return status;
}
