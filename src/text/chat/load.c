/* Finds a model's chat templates and the special tokens that they may name. */
#include <stdio.h>

#include "base/file.h"
#include "formats/text_file.h"
#include "text/chat/format.h"

static const struct {
    const char *name, *file, *gguf_key;
} kinds[EAD_CHAT_KINDS] = {
    [EAD_CHAT_DEFAULT] = {"default", "chat_template.jinja", "tokenizer.chat_template"},
    [EAD_CHAT_TOOL_USE] = {"tool_use", "additional_chat_templates/tool_use.jinja",
                           "tokenizer.chat_template.tool_use"},
};

void ead_chat_free(ead_chat *chat) {
    if (!chat)
        return;
    for (size_t i = 0; i < EAD_CHAT_KINDS; i++) {
        ead_template_free(chat->templates[i].compiled);
        ead_buffer_free(&chat->templates[i].source);
    }
    json_decref(chat->tokens);
    free(chat);
}

const char *ead_chat_source(const ead_chat *chat) {
    const ead_chat_kind kind =
        chat->templates[EAD_CHAT_DEFAULT].present ? EAD_CHAT_DEFAULT : EAD_CHAT_TOOL_USE;
    return ead_buffer_view(&chat->templates[kind].source).data;
}

static bool has_template(const ead_chat *chat) {
    return chat->templates[EAD_CHAT_DEFAULT].present || chat->templates[EAD_CHAT_TOOL_USE].present;
}

/* A template's own faults wait until it is used. Those of the memory or the disk stop the model from
 * loading, since it would lack the tools and the reasoning that its template knows. */
static ead_status keep(ead_chat_template *slot, ead_status status, ead_error *err) {
    slot->present = true;
    slot->status = status;
    return status == EAD_ERR_NOMEM || status == EAD_ERR_IO ? ead_fail(err, status, "%s", slot->error.message)
                                                           : EAD_OK;
}

static ead_status compile(ead_chat_template *slot, ead_str source, ead_error *err) {
    if (source.size == 0)
        return EAD_OK;
    slot->source.size = 0;
    ead_buffer_add(&slot->source, source.data, source.size);
    if (slot->source.failed)
        return ead_fail_nomem(err);
    ead_template_free(slot->compiled);
    return keep(slot, ead_template_compile(source, &slot->compiled, &slot->error), err);
}

static ead_status read_template_file(ead_chat_template *slot, const char *folder, const char *name,
                                     ead_error *err) {
    char path[EAD_PATH_MAX];
    EAD_TRY(ead_path_join(path, folder, name, err));
    ead_path_kind kind;
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind == EAD_PATH_ABSENT)
        return EAD_OK;
    ead_buffer source = {0};
    ead_status status = ead_text_load(path, &source, &slot->error);
    status = status == EAD_OK ? compile(slot, ead_buffer_view(&source), err) : keep(slot, status, err);
    ead_buffer_free(&source);
    return status;
}

static ead_status read_named(ead_chat *chat, ead_str name, const json_t *source, const char *file,
                             ead_error *err) {
    ead_chat_template *fallback = &chat->templates[EAD_CHAT_DEFAULT];
    if (!json_is_string(source) || name.size == 0)
        return ead_fail(err, EAD_ERR_FORMAT,
                        "%s: chat_template must be a string, or a list of objects with a name and a template",
                        file);
    for (size_t i = 0; i < EAD_CHAT_KINDS; i++)
        if (ead_str_is(name, kinds[i].name))
            return compile(&chat->templates[i], ead_json_str(source), err);
    if (fallback->present)
        return EAD_OK;
    return keep(fallback,
                ead_fail(&fallback->error, EAD_ERR_UNSUPPORTED,
                         "%s names a template '%.*s' but none 'default'; save the one to use as %s", file,
                         EAD_STR_ARG(name), kinds[EAD_CHAT_DEFAULT].file),
                err);
}

/* The member "chat_template": one template, a list of named ones, or an object of them. */
static ead_status read_member(ead_chat *chat, const json_t *config, const char *file, ead_error *err) {
    json_t *member = json_object_get(config, "chat_template"), *entry;
    const char *name;
    size_t index;
    if (json_is_object(member)) {
        json_object_foreach (member, name, entry)
            EAD_TRY(read_named(chat, ead_str_of(name), entry, file, err));
    } else if (json_is_array(member)) {
        json_array_foreach (member, index, entry)
            EAD_TRY(read_named(chat, ead_json_str(json_object_get(entry, "name")),
                               json_object_get(entry, "template"), file, err));
    } else if (member && !json_is_null(member)) {
        return read_named(chat, ead_str_of(kinds[EAD_CHAT_DEFAULT].name), member, file, err);
    }
    return EAD_OK;
}

static ead_status set_token(ead_chat *chat, const char *name, ead_str text, ead_error *err) {
    if (json_object_set_new(chat->tokens, name, json_stringn_nocheck(text.data, text.size)) != 0)
        return ead_fail_nomem(err);
    return EAD_OK;
}

/* A token is a string, or an object that has it as "content". Settings such as add_bos_token are neither. */
static ead_status read_tokens(ead_chat *chat, json_t *config, const char *suffix, ead_error *err) {
    const char *name;
    json_t *value;
    json_object_foreach (config, name, value) {
        const json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (json_is_string(text) && ead_str_ends(ead_str_of(name), suffix))
            EAD_TRY(set_token(chat, name, ead_json_str(text), err));
        else if (json_is_null(value))
            json_object_del(chat->tokens, name);
    }
    return EAD_OK;
}

typedef struct {
    json_t *config, *processor, *token_map;
} folder_files;

/* As in transformers, template files hide the configuration's templates, and special_tokens_map.json
 * counts only beside a configuration older than added_tokens_decoder. */
static ead_status read_folder(ead_chat *chat, const char *folder, folder_files *files, ead_error *err) {
    EAD_TRY(ead_json_load(folder, "tokenizer_config.json", true, &files->config, err));
    const bool replaced = has_template(chat);
    for (size_t i = 0; !replaced && i < EAD_CHAT_KINDS; i++)
        EAD_TRY(read_template_file(&chat->templates[i], folder, kinds[i].file, err));
    if (!chat->templates[EAD_CHAT_DEFAULT].present)
        EAD_TRY(read_template_file(&chat->templates[EAD_CHAT_DEFAULT], folder,
                                   "additional_chat_templates/default.jinja", err));
    if (!has_template(chat))
        EAD_TRY(read_member(chat, files->config, "tokenizer_config.json", err));
    if (!has_template(chat)) {
        EAD_TRY(ead_json_load(folder, "chat_template.json", true, &files->processor, err));
        EAD_TRY(read_member(chat, files->processor, "chat_template.json", err));
    }
    if (has_template(chat) && !json_object_get(files->config, "added_tokens_decoder"))
        EAD_TRY(ead_json_load(folder, "special_tokens_map.json", true, &files->token_map, err));
    EAD_TRY(read_tokens(chat, files->config, "_token", err));
    EAD_TRY(read_tokens(chat, json_object_get(files->config, "extra_special_tokens"), "", err));
    return read_tokens(chat, files->token_map, "_token", err);
}

static ead_status read_gguf_tokens(ead_chat *chat, const ead_gguf *gguf, const ead_str *vocabulary,
                                   size_t size, ead_error *err) {
    static const char *const names[][2] = {
        {"bos_token", "bos"},     {"eos_token", "eos"}, {"unk_token", "unknown"}, {"sep_token", "seperator"},
        {"pad_token", "padding"}, {"cls_token", "cls"}, {"mask_token", "mask"},
    };
    for (size_t i = 0; i < EAD_COUNT(names); i++) {
        char key[64];
        snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", names[i][1]);
        int64_t id = -1;
        EAD_TRY(ead_gguf_get_int(gguf, key, &id, err));
        if (id == -1 || id == UINT32_MAX) /* both are written for "none" */
            continue;
        if (id < 0 || (uint64_t)id >= size)
            return ead_fail(err, EAD_ERR_FORMAT, "%s is %lld, but the vocabulary has %zu tokens", key,
                            (long long)id, size);
        EAD_TRY(set_token(chat, names[i][0], vocabulary[id], err));
    }
    return EAD_OK;
}

static ead_status read_gguf(ead_chat *chat, const ead_gguf *gguf, ead_error *err) {
    const bool replaced = has_template(chat);
    for (size_t i = 0; !replaced && i < EAD_CHAT_KINDS; i++) {
        ead_str source = {"", 0};
        EAD_TRY(ead_gguf_get_string(gguf, kinds[i].gguf_key, &source, err));
        EAD_TRY(compile(&chat->templates[i], source, err));
    }
    if (!has_template(chat))
        return EAD_OK;
    ead_str *vocabulary;
    size_t size;
    EAD_TRY(ead_gguf_get_strings(gguf, "tokenizer.ggml.tokens", &vocabulary, &size, err));
    ead_status status = read_gguf_tokens(chat, gguf, vocabulary, size, err);
    free(vocabulary);
    return status;
}

static ead_status create(const char *replacement, ead_chat **out, ead_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out || !((*out)->tokens = json_object()))
        return ead_fail_nomem(err);
    if (!replacement)
        return EAD_OK;
    ead_chat_template *slot = &(*out)->templates[EAD_CHAT_DEFAULT];
    EAD_TRY(compile(slot, ead_str_of(replacement), err));
    if (!slot->compiled)
        return ead_fail(err, EAD_ERR_ARG, "the chat template that was given: %s",
                        slot->present ? slot->error.message : "it is empty");
    return EAD_OK;
}

static ead_status finish(ead_chat **out, ead_status status) {
    if (status != EAD_OK || !has_template(*out)) {
        ead_chat_free(*out);
        *out = NULL;
    }
    return status;
}

ead_status ead_chat_from_folder(const char *folder, const char *replacement, ead_chat **out, ead_error *err) {
    folder_files files = {0};
    ead_status status = create(replacement, out, err);
    if (status == EAD_OK)
        status = read_folder(*out, folder, &files, err);
    json_decref(files.config);
    json_decref(files.processor);
    json_decref(files.token_map);
    return finish(out, status);
}

ead_status ead_chat_from_gguf(const ead_gguf *gguf, const char *replacement, ead_chat **out, ead_error *err) {
    ead_status status = create(replacement, out, err);
    return finish(out, status == EAD_OK ? read_gguf(*out, gguf, err) : status);
}
