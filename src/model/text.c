/* The public calls that turn text into ids and back. */
#include <time.h>

#include "formats/text_file.h"
#include "model/model.h"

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

ead_status ead_tokenize(const ead_model *model, const char *text, size_t size, bool add_bos, ead_tokens *out,
                        ead_error *err) {
    *out = (ead_tokens){0};
    return encode(model, (ead_str){size ? text : "", size}, &(ead_encode_options){.add_bos = add_bos}, out,
                  err);
}

static ead_status parse(const char *text, const char *name, json_t **out, ead_error *err) {
    json_error_t fault;
    if (!text || (*out = json_loads(text, JSON_ALLOW_NUL, &fault)))
        return EAD_OK;
    if (!fault.text[0])
        return ead_fail_nomem(err);
    return ead_fail(err, EAD_ERR_ARG, "%s is not valid JSON at byte %d: %s", name, fault.position,
                    fault.text);
}

ead_status ead_tokenize_chat(const ead_model *model, const ead_conversation *c, ead_tokens *out,
                             ead_error *err) {
    *out = (ead_tokens){0};
    if (!model->chat)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "this model has no chat template; give it a raw prompt");
    json_t *messages = NULL, *tools = NULL, *variables = NULL;
    ead_marked_text prompt = {0};
    ead_status status = parse(c->messages, "messages", &messages, err);
    if (status == EAD_OK)
        status = parse(c->tools, "tools", &tools, err);
    if (status == EAD_OK)
        status = parse(c->variables, "variables", &variables, err);
    if (status == EAD_OK) {
        const ead_chat_input input = {
            .messages = messages,
            .tools = tools,
            .variables = variables,
            .add_generation_prompt = !c->no_generation_prompt && !c->continue_final_message,
            .continue_final_message = c->continue_final_message,
            .now = c->time ? c->time : time(NULL),
        };
        status = ead_chat_render(model->chat, &input, &prompt, err);
    }
    if (status == EAD_OK) /* a template writes BOS itself */
        status = encode(model, ead_buffer_view(&prompt.text),
                        &(ead_encode_options){.plain = prompt.spans, .n_plain = prompt.n_spans}, out, err);
    ead_marked_text_free(&prompt);
    json_decref(messages);
    json_decref(tools);
    json_decref(variables);
    return status;
}

const char *ead_token_bytes(const ead_model *model, int32_t id, size_t *size) {
    ead_str bytes = {0};
    if (id >= 0 && (size_t)id < model->info.vocab)
        bytes = ead_tokenizer_bytes(model->tokenizer, id, false);
    *size = bytes.size;
    return bytes.data;
}

ead_status ead_decode_text_file(const void *bytes, size_t size, char **text, size_t *text_size,
                                ead_error *err) {
    ead_buffer buffer = {0};
    ead_status status = ead_text_decode((ead_str){size ? bytes : "", size}, &buffer, err);
    if (status != EAD_OK)
        ead_buffer_free(&buffer);
    *text = buffer.data;
    *text_size = buffer.size;
    return status;
}
