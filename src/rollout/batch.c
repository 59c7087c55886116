/* A line of OpenAI's Batch files: {"custom_id": ..., "method": "POST", "url": ..., "body": {...}}. The body
 * is a request, so unlike a data set's columns, each of its fields is applied or refused. */
#include "base/record_fields.h"
#include "model/adapter.h"
#include "rollout/line.h"

typedef struct {
    const ead_model *model;
    const ead_fields *body;
    bool is_chat;
    ead_buffer *line;
    ead_request *request;
} batch_reading;

bool ead_is_batch_request(const ead_fields *fields) {
    return ead_fields_find(fields, "url") && ead_fields_find(fields, "body") &&
           ead_fields_find(fields, "custom_id") && !ead_fields_find(fields, "prompt") &&
           !ead_fields_find(fields, "messages") && !ead_fields_find(fields, "prompt_ids");
}

static ead_status read_count(const char *name, const json_t *value, int least, int most, size_t *out,
                             ead_error *err) {
    int64_t whole;
    if (!ead_json_whole(value, least, most, &whole))
        return ead_refuse(err, name, "'%s' must be a whole number from %d to %d", name, least, most);
    *out = (size_t)whole;
    return EAD_OK;
}

static bool names_base(const ead_model *model, const char *name) {
    const char *slash = strrchr(name, '/'), *last = slash ? slash + 1 : name;
    const char *path = ead_model_get_info(model).path, *found = last[0] ? strcasestr(path, last) : NULL;
    return found && strchr("/.", found[strlen(last)]);
}

/* The file may have been written for some other server, so the name is only carried. But where there are
 * adapters to choose among, the base must not answer for one that is misspelt. */
static ead_status read_model(const batch_reading *b, const ead_field *f, const json_t *value,
                             ead_error *err) {
    const char *name = ead_json_c_string(value);
    ead_adapter *adapter = name ? ead_adapter_by_name(b->model, name) : NULL;
    const bool is_adapter = adapter != NULL;
    ead_adapter_release(adapter);
    const bool has_choice =
        ead_model_get_adapter(b->model, b->request->adapter != NULL, &(ead_adapter_info){0});
    if (name && !is_adapter && has_choice && !names_base(b->model, name))
        return ead_refuse(err, "model",
                          "the body's 'model' is '%.200s', which is neither the base nor an adapter", name);
    if (is_adapter)
        ead_field_append_as(b->line, "lora", f);
    ead_field_append(b->line, f);
    return EAD_OK;
}

static ead_status read_own(const batch_reading *b, const ead_field *f, const json_t *value, ead_error *err) {
    static const char *const off_anyway[] = {"stream", "echo", "return_token_ids"};
    ead_request *r = b->request;
    if (ead_str_is(f->name, "model")) {
        EAD_TRY(read_model(b, f, value, err));
    } else if (ead_str_is(f->name, "response_format")) {
        if (!ead_json_has_type(value, "text"))
            ead_field_append_as(b->line, "json_schema", f);
    } else if (ead_str_is(f->name, "n")) {
        size_t n;
        EAD_TRY(read_count("n", value, 1, INT32_MAX, &n, err));
        r->n = (uint32_t)n;
    } else if (ead_str_is(f->name, "logprobs") && json_is_boolean(value)) {
        r->logprobs |= json_is_true(value);
    } else if (ead_str_is(f->name, b->is_chat ? "top_logprobs" : "logprobs")) {
        EAD_TRY(read_count(b->is_chat ? "top_logprobs" : "logprobs", value, 0, EAD_MAX_TOP, &r->n_top, err));
        r->logprobs |= r->n_top || !b->is_chat;
    } else if (!json_is_false(value) || !ead_is_listed(f->name, off_anyway, EAD_COUNT(off_anyway))) {
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "the body's '%.*s' is not supported in a rollout; remove it", EAD_STR_ARG(f->name));
    }
    return EAD_OK;
}

static ead_status read_member(const batch_reading *b, const ead_field *f, ead_error *err) {
    static const char *const kept[] = {EAD_PROMPT_OPTIONS, "user", "metadata"};
    static const char *const harmless[] = {"store", "service_tier", "safety_identifier", "prompt_cache_key",
                                           "prompt_cache_retention"};
    const bool is_prompt = ead_str_is(f->name, b->is_chat ? "messages" : "prompt");
    if (ead_str_is(f->name, "max_tokens") && ead_fields_find(b->body, "max_completion_tokens"))
        return EAD_OK;
    if (ead_str_is(f->name, "top_k") && ead_str_is(f->value, "-1")) {
        const ead_field none = {
            .name = f->name, .whole = ead_str_of("\"top_k\":0"), .value = ead_str_of("0")};
        ead_field_append(b->line, &none); /* which vLLM spells so */
    } else if (is_prompt && !b->is_chat && f->value.data[0] == '[') {
        if (memchr(f->value.data, '"', f->value.size))
            return ead_refuse(err, "prompt",
                              "the body's 'prompt' is a list of texts; give each a line of its own");
        ead_field_append_as(b->line, "prompt_ids", f);
    } else if (is_prompt || ead_is_setting(f->name) || ead_is_listed(f->name, kept, EAD_COUNT(kept))) {
        ead_field_append(b->line, f);
    } else if (ead_str_is(f->name, "max_completion_tokens")) {
        ead_field_append_as(b->line, "max_tokens", f);
    } else if (!ead_is_listed(f->name, harmless, EAD_COUNT(harmless))) {
        json_t *value;
        EAD_TRY(ead_field_build(f->value, "body", &value, err));
        const ead_status status = read_own(b, f, value, err);
        json_decref(value);
        return status;
    }
    return EAD_OK;
}

static ead_status read_url(const ead_field *f, bool *is_chat, ead_error *err) {
    json_t *url;
    EAD_TRY(ead_field_build(f->value, "url", &url, err));
    *is_chat = ead_str_ends(ead_json_str(url), "/chat/completions");
    const bool is_known = ead_str_ends(ead_json_str(url), "/completions");
    json_decref(url);
    return is_known
               ? EAD_OK
               : ead_fail(
                     err, EAD_ERR_UNSUPPORTED,
                     "its 'url' is %.*s, but a rollout takes only /v1/chat/completions and /v1/completions",
                     EAD_STR_ARG(f->value));
}

ead_status ead_batch_request_read(const ead_model *model, const ead_fields *fields, ead_buffer *line,
                                  ead_request *request, ead_error *err) {
    static const char *const envelope[] = {"method", "url", "body"};
    batch_reading b = {.model = model, .line = line, .request = request};
    EAD_TRY(read_url(ead_fields_find(fields, "url"), &b.is_chat, err));
    const ead_str written = ead_fields_find(fields, "body")->value;
    if (written.data[0] != '{')
        return ead_fail(err, EAD_ERR_ARG, "'body' must be an object");
    ead_buffer_add_byte(line, '{');
    for (size_t i = 0; i < fields->count; i++)
        if (!ead_is_listed(fields->items[i].name, envelope, EAD_COUNT(envelope)))
            ead_field_append(line, &fields->items[i]);
    ead_fields body;
    ead_status status = ead_fields_split(written, &body, err);
    b.body = &body;
    const char *needed = b.is_chat ? "messages" : "prompt";
    if (status == EAD_OK && !ead_fields_find(&body, needed))
        status = ead_refuse(err, needed, "the body has no '%s'", needed);
    for (size_t i = 0; status == EAD_OK && i < body.count; i++)
        if (!ead_field_is_null(&body.items[i]))
            status = read_member(&b, &body.items[i], err);
    ead_fields_free(&body);
    ead_buffer_add_byte(line, '}');
    return status;
}
