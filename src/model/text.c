/* The public calls that turn text into ids and back. */
#include "base/utf8.h"
#include "model/model.h"
#include "text/chat/chat.h"

void ead_free(void *memory) {
    free(memory);
}

static ead_status encode(const ead_model *model, ead_str text, const ead_encode_options *options,
                         ead_tokens *out, ead_error *err) {
    ead_id_list list = {0};
    ead_status status = ead_tokenizer_encode(model->tokenizer, text, options, &list, err);
    if (status == EAD_OK)
        *out = (ead_tokens){list.data, list.count};
    else
        free(list.data);
    return status;
}

ead_status ead_tokenize(const ead_model *model, const char *text, size_t size, bool add_special,
                        ead_tokens *out, ead_error *err) {
    *out = (ead_tokens){0};
    return encode(model, (ead_str){size ? text : "", size}, &(ead_encode_options){.add_bos = add_special},
                  out, err);
}

ead_status ead_tokenize_chat(const ead_model *model, const ead_conversation *c, ead_tokens *out,
                             ead_error *err) {
    *out = (ead_tokens){0};
    EAD_TRY(EAD_CHECK_RESERVED(c, "ead_conversation", err));
    if (!model->chat)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "this model has no chat template; give it a raw prompt, or a template as the option "
                        "'chat_template'");
    ead_marked_text prompt = {0};
    ead_status status = ead_chat_prompt(model->chat, &model->info, c, &prompt, err);
    if (status == EAD_OK) /* a template writes BOS itself */
        status = encode(model, ead_buffer_view(&prompt.text),
                        &(ead_encode_options){.plain = prompt.spans, .n_plain = prompt.n_spans}, out, err);
    ead_marked_text_free(&prompt);
    return status;
}

const char *ead_token_bytes(const ead_model *model, int32_t id, size_t *size) {
    ead_str bytes = {0};
    if (id >= 0 && (size_t)id < model->info.vocab)
        bytes = ead_tokenizer_bytes(model->tokenizer, id, false);
    *size = bytes.size;
    return bytes.data;
}

bool ead_token_is_text(const ead_model *model, int32_t id) {
    return id >= 0 && (size_t)id < model->info.vocab &&
           ead_tokenizer_is_text(model->tokenizer, id, EAD_GRAMMAR);
}

ead_status ead_detokenize(const ead_model *model, const int32_t *ids, size_t count, char **text, size_t *size,
                          ead_error *err) {
    *text = NULL;
    *size = 0;
    EAD_TRY(ead_ids_check("tokens", ids, count, model->info.vocab, err));
    ead_buffer raw = {0}, clean = {0};
    for (size_t i = 0; i < count; i++) {
        const ead_str bytes = ead_tokenizer_bytes(model->tokenizer, ids[i], i == 0);
        ead_buffer_add(&raw, bytes.data, bytes.size);
    }
    ead_buffer_add_text(&clean, "");
    for (size_t at = 0; at < raw.size;) {
        uint32_t code;
        const int length = ead_utf8_decode(raw.data + at, raw.size - at, &code);
        if (length > 0)
            ead_buffer_add(&clean, raw.data + at, (size_t)length);
        else
            ead_buffer_add_text(&clean, EAD_UTF8_REPLACEMENT);
        at += length ? (size_t)abs(length) : raw.size - at;
    }
    const bool failed = raw.failed || clean.failed;
    ead_buffer_free(&raw);
    if (failed)
        ead_buffer_free(&clean);
    *text = clean.data;
    *size = clean.size;
    return failed ? ead_fail_nomem(err) : EAD_OK;
}

ead_status ead_ids_check(const char *field, const int32_t *ids, size_t count, size_t vocab, ead_error *err) {
    if (count && !ids)
        return ead_refuse(err, field, "%s has a count but no ids", field);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= vocab)
            return ead_refuse(err, field, "%s has the id %d at position %zu, but the vocabulary ends at %zu",
                              field, ids[i], i, vocab - 1);
    return EAD_OK;
}
