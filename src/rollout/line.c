/* Turns a line of a rollout's input into a request, and into the fields that its records carry. */
#include "rollout/line.h"

#include <inttypes.h>

#include "base/chat_fields.h"
#include "base/json_write.h"
#include "base/prompt_digest.h"
#include "engine/engine.h"
#include "engine/request.h"

typedef struct {
    ead_engine *engine;
    const ead_model *model;
    const ead_rollout *run;
    uint64_t ordinal;
    ead_line *line;

    ead_fields given; /* as the line was written, if it had to be rewritten */
    ead_fields fields;
    json_t *asked;   /* an object of those fields that decide the prompt, but for `prompt_ids` */
    char digest[17]; /* of the readable prompt; empty if there is none */
} line_reading;

/* Data sets have columns named "date", "reasoning" and "thinking", so unlike a request's, those are data. */
static const char *const asking_names[] = {EAD_PROMPT_SOURCES, EAD_PROMPT_OPTIONS};

bool ead_is_setting(ead_str name) {
    for (size_t i = 0; ead_setting_name(i); i++)
        if (ead_str_is(name, ead_setting_name(i)))
            return true;
    return false;
}

/* What a record says again in its own fields. */
static bool is_restated(ead_str name) {
    return ead_is_setting(name) || ead_str_is(name, "settings") || ead_str_is(name, "prompt_ids");
}

static bool is_record_field(ead_str name) {
    static const char *const names[] = {EAD_RECORD_FIELDS, "ordinal", "displaced"};
    return ead_is_listed(name, names, EAD_COUNT(names));
}

static bool is_unread(const line_reading *p, ead_str name) {
    const bool is_read = ead_is_listed(name, asking_names, EAD_COUNT(asking_names)) || is_restated(name) ||
                         (ead_str_is(name, "lora") && p->line->adapter.name[0]) ||
                         (p->run->prompt_field && ead_str_is(name, p->run->prompt_field));
    return !is_read;
}

/* With the prompt in another field, a line's own fields of these names are only data. */
static bool is_passed_over(const ead_rollout *run, ead_str name) {
    static const char *const names[] = {EAD_PROMPT_SOURCES, "prompt_ids"};
    return run->prompt_field && ead_is_listed(name, names, EAD_COUNT(names)) &&
           !ead_str_is(name, run->prompt_field);
}

/* A record that is fed back has its ids beside the text or the messages that they came from. */
static bool is_record(const ead_fields *fields) {
    return ead_fields_find(fields, "numerics") && ead_fields_find(fields, "prompt_ids");
}

static void carry_fields(const line_reading *p) {
    const ead_field *first = p->fields.items, *end = first + p->fields.count;
    ead_buffer *carried = &p->line->carried, displaced = {0};
    ead_buffer_printf(carried, ",\"ordinal\":%" PRIu64, p->ordinal);
    for (const ead_field *f = first; f < end; f++)
        if (!is_restated(f->name))
            ead_field_append(is_record_field(f->name) ? &displaced : carried, f);
    for (size_t i = 0; i < p->given.count; i++)
        if (is_passed_over(p->run, p->given.items[i].name))
            ead_field_append(&displaced, &p->given.items[i]);
    if (displaced.size) {
        ead_buffer_add_text(carried, ",\"displaced\":{");
        ead_buffer_add(carried, displaced.data, displaced.size);
        ead_buffer_add_byte(carried, '}');
    }
    carried->failed |= displaced.failed;
    ead_buffer_free(&displaced);
}

static ead_status list_unread(const line_reading *p, ead_error *err) {
    const ead_field *first = p->fields.items, *end = first + p->fields.count;
    ead_line *line = p->line;
    size_t bytes = 0;
    for (const ead_field *f = first; f < end; f++)
        bytes += f->name.size;
    line->unread = malloc(p->fields.count * sizeof *line->unread + bytes + 1);
    if (!line->unread)
        return ead_fail_nomem(err);
    char *unused = (char *)(line->unread + p->fields.count);
    for (const ead_field *f = first; f < end; f++) {
        if (!is_unread(p, f->name))
            continue;
        line->unread[line->info.n_unread++] =
            (ead_text){memcpy(unused, f->name.data, f->name.size), f->name.size};
        unused += f->name.size;
    }
    line->info.unread = line->unread;
    return EAD_OK;
}

/* What resuming and verifying need to know. */
static void write_stats(const line_reading *p) {
    const ead_rollout *run = p->run;
    const ead_request *r = &p->line->info.request;
    const uint64_t grammar = r->settings.constraint.grammar ? r->settings.constraint.grammar : EAD_GRAMMAR;
    ead_buffer *out = &p->line->stats;
    if (p->digest[0])
        ead_buffer_printf(out, ",\"prompt_digest\":\"%s\"", p->digest);
    ead_buffer_printf(out, ",\"run\":{\"seed\":%" PRIu64 ",\"samples\":%" PRIu32 ",\"time\":%" PRId64,
                      run->seed, r->n, run->time);
    if (grammar > 1)
        ead_buffer_printf(out, ",\"grammar\":%" PRIu64, grammar);
    if (run->seeded_time != run->time)
        ead_buffer_printf(out, ",\"seeded_time\":%" PRId64, run->seeded_time);
    if (run->context)
        ead_buffer_printf(out, ",\"context\":%" PRIu64, run->context);
    if (r->logprobs)
        ead_buffer_add_text(out, ",\"logprobs\":true");
    if (r->prompt_logprobs)
        ead_buffer_add_text(out, ",\"prompt_logprobs\":true");
    if (r->n_top)
        ead_buffer_printf(out, ",\"top_logprobs\":%zu", r->n_top);
    if (run->shards > 1)
        ead_buffer_printf(out, ",\"shard\":%" PRIu64 ",\"shards\":%" PRIu64, run->shard, run->shards);
    ead_buffer_add_byte(out, '}');
}

/* ---- Settings ---- */

static ead_status split_nested(const ead_fields *fields, ead_fields *out, ead_error *err) {
    const ead_field *nested = ead_fields_find(fields, "settings");
    if (nested && nested->value.data[0] != '{')
        return ead_fail(err, EAD_ERR_ARG, "'settings' must be an object");
    return nested ? ead_fields_split(nested->value, out, err) : EAD_OK;
}

/* Gathers those at the top level and the nested ones into one object. */
static ead_status gather_settings(const ead_fields *top, const ead_fields *nested, ead_buffer *json,
                                  ead_error *err) {
    ead_buffer_add_text(json, "{");
    for (size_t i = 0; i < nested->count; i++)
        if (!ead_field_is_null(&nested->items[i]))
            ead_field_append(json, &nested->items[i]);
    for (size_t i = 0; ead_setting_name(i); i++) {
        const char *name = ead_setting_name(i);
        const ead_field *f = ead_fields_find(top, name);
        if (f && ead_fields_find(nested, name))
            return ead_fail(err, EAD_ERR_ARG, "'%s' is given both in 'settings' and beside it", name);
        if (f)
            ead_field_append(json, f);
    }
    ead_buffer_add_text(json, "}");
    return json->failed ? ead_fail_nomem(err) : EAD_OK;
}

static bool has_form(const ead_fields *fields) {
    return ead_fields_find(fields, "json_schema") || ead_fields_find(fields, "regex") ||
           ead_fields_find(fields, "choice");
}

/* The line's over the run's. A reply has one form, so the line's replaces one of any kind. */
static ead_status merge_settings(line_reading *p, bool chat, ead_error *err) {
    ead_settings base = p->run->request.settings;
    if (!chat && base.constraint.reasoning == EAD_REASONING_AUTO)
        base.constraint.reasoning = EAD_REASONING_OFF;
    ead_buffer json = {0};
    ead_fields nested = {0};
    ead_status status = split_nested(&p->fields, &nested, err);
    if (has_form(&p->fields) || has_form(&nested)) {
        base.constraint.json_schema = base.constraint.regex = NULL;
        base.constraint.n_choices = 0;
    }
    if (status == EAD_OK)
        status = gather_settings(&p->fields, &nested, &json, err);
    if (status == EAD_OK)
        status = ead_settings_parse(json.data, json.size, &base, &p->line->settings, err);
    ead_fields_free(&nested);
    free(json.data);
    return status;
}

static ead_status read_settings(line_reading *p, bool chat, ead_error *err) {
    const ead_status status = merge_settings(p, chat, err);
    if (status != EAD_OK)
        return status;
    ead_settings *s = p->line->settings;
    if (!chat && s->constraint.thinking_budget != EAD_NO_BUDGET && !s->constraint.reasoning)
        return ead_fail(err, EAD_ERR_ARG, "a thinking budget needs a chat, or a 'reasoning_mode'");
    if (s->rule.processed_logprobs && !p->line->info.request.logprobs && !is_record(&p->fields))
        return ead_fail(err, EAD_ERR_ARG, "'processed_logprobs' needs --logprobs");
    p->line->info.has_seed = s->rule.seed != EAD_FRESH_SEED;
    if (!p->line->info.has_seed)
        s->rule.seed = ead_derive_seed(p->run->seed, p->ordinal);
    return EAD_OK;
}

/* ---- The prompt ---- */

static void add_message(ead_buffer *messages, const char *role, ead_str content) {
    ead_buffer_printf(messages, "{\"role\":\"%s\",\"content\":", role);
    ead_json_write_string(messages, content, false);
    ead_buffer_add_byte(messages, '}');
}

/* `source` holds messages, or the text of a user's. The run's system message is for those that have none. */
static void list_messages(const line_reading *p, const char *source, ead_buffer *messages) {
    const json_t *value = json_object_get(p->asked, source);
    const json_t *role = json_object_get(json_array_get(value, 0), "role");
    ead_buffer_add_byte(messages, '[');
    if (p->run->system && !ead_json_is_word(role, "system") && !ead_json_is_word(role, "developer")) {
        add_message(messages, "system", ead_str_of(p->run->system));
        ead_buffer_add_byte(messages, ',');
    }
    const ead_str written = ead_fields_find(&p->fields, source)->value;
    if (json_is_array(value))
        ead_buffer_add(messages, written.data + 1, written.size - 2);
    else
        add_message(messages, "user", ead_json_str(value));
    ead_buffer_add_byte(messages, ']');
}

/* `chat` has the time, and the settings, to which the template may add a thinking budget. */
static ead_status tokenize_chat(const line_reading *p, const char *source, ead_conversation chat,
                                ead_tokens *out, ead_error *err) {
    ead_buffer messages = {0};
    list_messages(p, source, &messages);
    chat.tools = chat.settings->constraint.tools;
    ead_chat_fields fields;
    ead_status status = ead_chat_fields_read(p->asked, &chat, &fields, err);
    fields.conversation.messages = messages.data;
    if (status == EAD_OK)
        status = messages.failed ? ead_fail_nomem(err)
                                 : ead_tokenize_chat(p->model, &fields.conversation, out, err);
    ead_chat_fields_free(&fields);
    ead_buffer_free(&messages);
    return status;
}

static ead_status read_chat(line_reading *p, const char *source, ead_error *err) {
    if (p->run->raw)
        return ead_fail(err, EAD_ERR_ARG, "messages need the chat template, which --raw leaves out");
    if (p->run->no_bos)
        return ead_fail(err, EAD_ERR_ARG, "--no-bos is for raw text; in a chat, the template decides");
    ead_conversation chat = p->run->conversation;
    if (!chat.time)
        chat.time = p->line->info.has_seed ? p->run->seeded_time : p->run->time;
    chat.settings = p->line->settings;
    return tokenize_chat(p, source, chat, &p->line->ids, err);
}

static bool has_chat_flags(const ead_rollout *run) {
    const ead_conversation *c = &run->conversation;
    return run->system || c->variables || c->reasoning_effort || c->continue_final_message;
}

static bool has_chat_options(const line_reading *p) {
    static const char *const names[] = {EAD_PROMPT_OPTIONS};
    for (size_t i = 0; i < EAD_COUNT(names); i++)
        if (json_object_get(p->asked, names[i]))
            return true;
    return false;
}

static ead_status read_raw(line_reading *p, const char *source, ead_error *err) {
    if (has_chat_flags(p->run) || (has_chat_options(p) && !is_record(&p->fields)))
        return ead_fail(err, EAD_ERR_ARG,
                        "a system message or an option of the chat template was given, but '%s' is raw; give "
                        "'messages'%s",
                        source ? source : "prompt_ids", source ? ", or add --chat" : "");
    if (!source)
        return ead_json_read_ids(ead_fields_find(&p->fields, "prompt_ids")->value, "'prompt_ids'",
                                 &p->line->ids, err);
    const ead_str said = ead_json_str(json_object_get(p->asked, source));
    return ead_tokenize(p->model, said.data, said.size, !p->run->no_bos, &p->line->ids, err);
}

/* ---- Records that are fed back ---- */

/* Sets *same if an attempt at the prompt gave the record's ids. One that was refused just did not. */
static ead_status note_attempt(const line_reading *p, ead_status status, ead_tokens *ids, bool *same) {
    *same = status == EAD_OK && ids->count == p->line->ids.count &&
            (ids->count == 0 || memcmp(ids->ids, p->line->ids.ids, ids->count * sizeof *ids->ids) == 0);
    ead_free(ids->ids);
    *ids = (ead_tokens){0};
    return status == EAD_ERR_NOMEM ? status : EAD_OK;
}

/* Tries the readable prompt as raw text, and as a chat on the days on which it may have been made. */
static ead_status gives_its_ids(line_reading *p, const char *source, int64_t made, bool *same,
                                ead_error *err) {
    const json_t *value = json_object_get(p->asked, source);
    const ead_str said = ead_json_str(value);
    const bool can_be_raw = ead_json_is_text(value) && !has_chat_flags(p->run) && !has_chat_options(p);
    ead_tokens ids = {0};
    *same = false;
    for (int add_special = 0; can_be_raw && add_special < 2 && !*same; add_special++)
        EAD_TRY(note_attempt(p, ead_tokenize(p->model, said.data, said.size, add_special, &ids, err), &ids,
                             same));
    const int64_t times[] = {p->run->conversation.time ? p->run->conversation.time : made,
                             p->run->seeded_time};
    for (size_t i = 0; i < EAD_COUNT(times) && !*same; i++) {
        ead_settings settings = *p->line->settings;
        ead_conversation chat = p->run->conversation;
        chat.time = times[i];
        chat.settings = &settings;
        EAD_TRY(note_attempt(p, tokenize_chat(p, source, chat, &ids, err), &ids, same));
        p->line->info.is_chat = *same;
    }
    return EAD_OK;
}

/* Its ids count, so its readable prompt must be the one that made them. Its digest proves that whatever the
 * template was. Without one, the prompt must give the ids here. */
static ead_status read_record(line_reading *p, const char *source, ead_error *err) {
    static const char *const names[] = {"stats"};
    EAD_TRY(ead_json_read_ids(ead_fields_find(&p->fields, "prompt_ids")->value, "'prompt_ids'", &p->line->ids,
                              err));
    ead_prompt_digest(p->asked, p->line->ids, p->line->settings->constraint.tools, p->digest);
    json_t *own;
    ead_status status = ead_fields_build(&p->fields, names, EAD_COUNT(names), &own, err);
    const json_t *stats = json_object_get(own, "stats");
    const json_t *made = json_object_get(json_object_get(stats, "run"), "time");
    bool same = ead_json_is_word(json_object_get(stats, "prompt_digest"), p->digest) &&
                !has_chat_flags(p->run) && !p->run->conversation.time && !p->model->has_given_template;
    if (status == EAD_OK && !same)
        status = gives_its_ids(p, source, json_integer_value(made), &same, err);
    json_decref(own);
    if (status != EAD_OK || same)
        return status;
    return ead_fail(err, EAD_ERR_ARG,
                    "it is a record, but its '%s' does not give its 'prompt_ids'; if that was edited, remove "
                    "'prompt_ids', and if not, give the flags that made it",
                    source);
}

/* ---- Lines ---- */

/* Names the field with the readable prompt, or gives NULL if there are only ids. TRL's data sets keep
 * messages under "prompt" too. */
static ead_status find_source(const line_reading *p, const char **source, ead_error *err) {
    const json_t *said = json_object_get(p->asked, "prompt"),
                 *messages = json_object_get(p->asked, "messages");
    const bool has_ids = ead_fields_find(&p->fields, "prompt_ids");
    *source = messages ? "messages" : said ? "prompt" : NULL;
    if (!*source && !has_ids)
        return ead_fail(
            err, EAD_ERR_ARG,
            "it has no 'prompt', 'messages' or 'prompt_ids'; the option 'prompt_field' names another");
    if ((said && messages) || (*source && has_ids && !is_record(&p->fields)))
        return ead_fail(err, EAD_ERR_ARG, "it has both '%s' and '%s'; keep one, or rename the other",
                        said ? "prompt" : "messages", said && messages ? "messages" : "prompt_ids");
    if (messages && !json_is_object(json_array_get(messages, 0)))
        return ead_fail(err, EAD_ERR_ARG,
                        "'messages' must be an array such as [{\"role\": \"user\", \"content\": \"Hi\"}]");
    if (said && !ead_json_is_text(said) && !json_is_object(json_array_get(said, 0)))
        return ead_fail(err, EAD_ERR_ARG, "'prompt' must be a string, or messages; ids go in 'prompt_ids'");
    return EAD_OK;
}

static ead_status check_length(const line_reading *p, const json_t *text, ead_error *err) {
    const ead_str said = ead_json_str(text);
    return ead_text_check_length(p->engine, said.data, said.size, err);
}

static ead_status check_lengths(const line_reading *p, const json_t *readable, ead_error *err) {
    for (size_t i = 0; i < json_array_size(readable); i++) {
        const json_t *message = json_array_get(readable, i);
        if (ead_json_is_word(json_object_get(message, "role"), "user"))
            EAD_TRY(check_length(p, json_object_get(message, "content"), err));
    }
    return check_length(p, readable, err);
}

/* A line's `lora` is data like any other, unless the model has adapters. */
static ead_status choose_adapter(const line_reading *p, ead_error *err) {
    ead_line *line = p->line;
    const ead_field *own = ead_model_get_adapter(p->model, 0, &(ead_adapter_info){0})
                               ? ead_fields_find(&p->fields, "lora")
                               : NULL;
    json_t *value = NULL;
    if (own)
        EAD_TRY(ead_field_build(own->value, "lora", &value, err));
    const char *name = own ? ead_json_c_string(value) : p->run->request.adapter;
    ead_adapter *adapter = name ? ead_adapter_by_name(p->model, name) : NULL;
    ead_status status = EAD_OK;
    if (!adapter && (own || name))
        status = ead_blame(
            err, "lora",
            ead_fail(err, EAD_ERR_NOT_FOUND, "no adapter is named '%.255s'", name ? name : "by 'lora'"));
    const ead_model_info model = ead_model_get_info(p->model);
    memcpy(line->info.fingerprint, model.fingerprint, sizeof model.fingerprint);
    if (adapter) {
        line->adapter = adapter->info;
        line->info.request.adapter = line->adapter.name;
        ead_adapted_fingerprint(model.fingerprint, line->adapter.fingerprint, line->info.fingerprint);
    }
    ead_adapter_release(adapter);
    json_decref(value);
    return status;
}

static ead_status make_request(line_reading *p, ead_error *err) {
    const char *source;
    EAD_TRY(ead_fields_build(&p->fields, asking_names, EAD_COUNT(asking_names), &p->asked, err));
    EAD_TRY(find_source(p, &source, err));
    const json_t *readable = source ? json_object_get(p->asked, source) : NULL;
    const bool fed_back = source && is_record(&p->fields);
    p->line->info.is_chat = source && !fed_back && (p->run->chat || json_is_array(readable));
    EAD_TRY(read_settings(p, p->line->info.is_chat, err));
    EAD_TRY(check_lengths(p, readable, err));
    if (fed_back)
        EAD_TRY(read_record(p, source, err));
    else
        EAD_TRY(p->line->info.is_chat ? read_chat(p, source, err) : read_raw(p, source, err));
    if (source)
        ead_prompt_digest(p->asked, p->line->ids, p->line->settings->constraint.tools, p->digest);
    ead_request *request = &p->line->info.request;
    request->settings = *p->line->settings;
    request->prompt = p->line->ids.ids;
    request->n_prompt = p->line->ids.count;
    return choose_adapter(p, err);
}

/* Gives the field that holds the prompt a copy under the usual name, by which verifying finds it. */
static ead_status copy_prompt_field(const line_reading *p, ead_buffer *line, ead_error *err) {
    const char *name = p->run->prompt_field;
    const ead_field *prompt = ead_fields_find(&p->given, name);
    if (!prompt)
        return ead_refuse(err, "prompt_field", "it has no '%.96s'", name);
    const bool is_usual = ead_is_listed(prompt->name, (const char *[]){EAD_PROMPT_SOURCES, "prompt_ids"}, 3);
    const bool is_list = prompt->value.data[0] == '[';
    if (!is_usual && (is_restated(prompt->name) || !strchr("[\"", prompt->value.data[0])))
        return ead_refuse(err, "prompt_field", "'%.96s' must be a field that holds a string, messages or ids",
                          name);
    ead_buffer_add_byte(line, '{');
    if (!is_usual)
        ead_field_append_as(line, is_list && prompt->value.data[1] != '{' ? "prompt_ids" : "prompt", prompt);
    for (size_t i = 0; i < p->given.count; i++)
        if (!is_passed_over(p->run, p->given.items[i].name))
            ead_field_append(line, &p->given.items[i]);
    ead_buffer_add_byte(line, '}');
    return EAD_OK;
}

/* Leaves the fields of a plain line. */
static ead_status read_fields(line_reading *p, ead_str json, ead_error *err) {
    EAD_TRY(ead_fields_split(json, &p->fields, err));
    if (!p->run->prompt_field && !ead_is_batch_request(&p->fields))
        return EAD_OK;
    p->given = p->fields;
    p->fields = (ead_fields){0};
    ead_buffer plain = {0};
    ead_status status = p->run->prompt_field ? copy_prompt_field(p, &plain, err)
                                             : ead_batch_request_read(p->model, &p->given, &plain,
                                                                      &p->line->info.request, err);
    if (status == EAD_OK)
        status =
            plain.failed ? ead_fail_nomem(err) : ead_fields_split(ead_buffer_view(&plain), &p->fields, err);
    ead_buffer_free(&plain);
    return status;
}

static ead_status read_line(line_reading *p, ead_str json, ead_error *err) {
    ead_line *line = p->line;
    EAD_TRY(EAD_CHECK_RESERVED(p->run, "ead_rollout", err));
    if (p->run->seed > INT64_MAX || !p->run->time || !p->run->seeded_time)
        return ead_fail(err, EAD_ERR_ARG, "the run's seed must be below 2^63, and the run must be settled");
    line->info.request = p->run->request;
    EAD_TRY(read_fields(p, json, err));
    EAD_TRY(make_request(p, err));
    EAD_TRY(list_unread(p, err));
    if (p->run->drafts && line->info.request.n <= EAD_MOST_CHOICES)
        EAD_TRY(ead_drafts_apply(p->run->drafts, p->model->info.vocab, line, err));
    carry_fields(p);
    write_stats(p);
    line->info.carried = (ead_text){line->carried.data, line->carried.size};
    return line->carried.failed || line->stats.failed ? ead_fail_nomem(err) : EAD_OK;
}

ead_status ead_line_read(ead_engine *engine, const ead_rollout *rollout, const char *json, size_t size,
                         uint64_t ordinal, ead_line **out, ead_error *err) {
    line_reading p = {.engine = engine, .model = engine->model, .run = rollout, .ordinal = ordinal};
    p.line = calloc(1, sizeof *p.line);
    const ead_status status = p.line ? read_line(&p, (ead_str){json, size}, err) : ead_fail_nomem(err);
    ead_fields_free(&p.given);
    ead_fields_free(&p.fields);
    json_decref(p.asked);
    if (status != EAD_OK)
        ead_line_free(p.line);
    *out = status == EAD_OK ? p.line : NULL;
    return status;
}

ead_line_info ead_line_get_info(const ead_line *line) {
    return line->info;
}

void ead_line_free(ead_line *line) {
    if (!line)
        return;
    free(line->ids.ids);
    free(line->settings);
    free(line->predictions);
    free(line->unread);
    ead_buffer_free(&line->stats);
    ead_buffer_free(&line->carried);
    free(line);
}
