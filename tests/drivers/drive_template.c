/* Renders templates for pytest: one JSON request a line in, one JSON answer a line out.
 *
 *   {"source", "plain", "marked", "steps", "memory", "output"}     the interpreter alone
 *   {"folder" or "gguf", "messages", "tools", "variables", ...}    a model's chat format
 *
 * The answer has "text" and "spans", or "status" and "error"; or "absent" for a model with no template.
 * All of it runs on a 512 KB stack, which the depth limit promises is enough. */
#include <pthread.h>
#include <stdio.h>

#include "base/file.h"
#include "base/json.h"
#include "text/chat/chat.h"
#include "text/template/template.h"

static int64_t integer(const json_t *request, const char *key, int64_t fallback) {
    const json_t *value = json_object_get(request, key);
    return value ? json_integer_value(value) : fallback;
}

static ead_status render_source(const json_t *request, ead_marked_text *out, ead_error *err) {
    ead_template_limits limits = EAD_TEMPLATE_LIMITS;
    ead_template_input input = {
        .plain = json_object_get(request, "plain"),
        .marked = json_object_get(request, "marked"),
        .now = integer(request, "now", 0),
        .limits = {(uint64_t)integer(request, "steps", (int64_t)limits.steps),
                   (size_t)integer(request, "memory", (int64_t)limits.memory),
                   (size_t)integer(request, "output", (int64_t)limits.output)},
    };
    ead_template *compiled;
    EAD_TRY(ead_template_compile(ead_json_str(json_object_get(request, "source")), &compiled, err));
    ead_status status = ead_template_render(compiled, &input, out, err);
    ead_template_free(compiled);
    return status;
}

static ead_status load_chat(const json_t *request, ead_chat **chat, ead_error *err) {
    const char *folder = json_string_value(json_object_get(request, "folder"));
    if (folder)
        return ead_chat_from_folder(folder, NULL, chat, err);
    ead_file file;
    EAD_TRY(ead_file_open(json_string_value(json_object_get(request, "gguf")), &file, err));
    ead_tensor_list tensors = {0};
    ead_gguf *gguf = NULL;
    ead_status status = ead_gguf_parse(file.bytes, file.size, &tensors, &gguf, err);
    if (status == EAD_OK)
        status = ead_chat_from_gguf(gguf, NULL, chat, err);
    ead_gguf_free(gguf);
    free(tensors.items);
    ead_file_close(&file);
    return status;
}

static ead_status render_chat(const json_t *request, bool *absent, ead_marked_text *out, ead_error *err) {
    ead_chat *chat = NULL;
    ead_status status = load_chat(request, &chat, err);
    if (status != EAD_OK) {
        ead_error_prefix(err, "loading");
        return status;
    }
    ead_chat_input input = {
        .messages = json_object_get(request, "messages"),
        .tools = json_object_get(request, "tools"),
        .variables = json_object_get(request, "variables"),
        .add_generation_prompt = json_is_true(json_object_get(request, "add_generation_prompt")),
        .continue_final_message = json_is_true(json_object_get(request, "continue_final_message")),
        .now = integer(request, "now", 0),
    };
    *absent = !chat;
    status = chat ? ead_chat_render(chat, &input, out, err) : EAD_OK;
    ead_chat_free(chat);
    return status;
}

static json_t *answer(const json_t *request) {
    ead_marked_text out = {0};
    ead_error err;
    bool absent = false;
    ead_status status = json_object_get(request, "source") ? render_source(request, &out, &err)
                                                           : render_chat(request, &absent, &out, &err);
    json_t *reply;
    if (status != EAD_OK) {
        reply = json_pack("{s:i, s:s}", "status", status, "error", err.message);
    } else if (absent) {
        reply = json_pack("{s:b}", "absent", true);
    } else {
        json_t *spans = json_array();
        for (size_t i = 0; i < out.n_spans; i++)
            json_array_append_new(
                spans, json_pack("[I, I]", (json_int_t)out.spans[i].begin, (json_int_t)out.spans[i].end));
        reply = json_pack("{s:s%, s:o}", "text", out.text.data, out.text.size, "spans", spans);
    }
    ead_marked_text_free(&out);
    return reply;
}

static void *serve(void *failed) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; !*(bool *)failed && (size = getline(&line, &capacity, stdin)) > 0;) {
        json_t *request = json_loadb(line, (size_t)size, JSON_ALLOW_NUL, NULL);
        json_t *reply = request ? answer(request) : NULL;
        char *text = json_dumps(reply, JSON_COMPACT);
        *(bool *)failed = !text || puts(text) < 0;
        free(text);
        json_decref(reply);
        json_decref(request);
    }
    free(line);
    return NULL;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    bool failed = false;
    if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, 512 << 10) ||
        pthread_create(&thread, &attributes, serve, &failed) || pthread_join(thread, NULL))
        return 1;
    pthread_attr_destroy(&attributes);
    return failed;
}
