/* Turns a line of a rollout's input into a request, and into the fields that its records carry. */
#include <stdlib.h>
#include <string.h>

#include "base/chat_fields.h"
#include "base/prompt_digest.h"
#include "rollout.h"

/* Data sets have columns named "date", "reasoning" and "thinking", so unlike a request's, those are data. */
static const char *const asking_names[] = {EAD_PROMPT_SOURCES, EAD_PROMPT_OPTIONS};

ead_status at_line(const rollout *run, size_t line, ead_status status, ead_error *err) {
    if (status == EAD_OK || !line)
        return status;
    const ead_error cause = *err;
    return ead_fail(err, status, "%s, line %zu: %s", run->input.name, line, cause.message);
}

static bool is_setting(ead_str name) {
    for (size_t i = 0; ead_setting_name(i); i++)
        if (ead_str_is(name, ead_setting_name(i)))
            return true;
    return false;
}

/* What a record says again in its own fields. */
static bool is_restated(ead_str name) {
    return is_setting(name) || ead_str_is(name, "settings") || ead_str_is(name, "prompt_ids");
}

bool is_foreign(ead_str name) {
    for (size_t i = 0; i < EAD_COUNT(asking_names); i++)
        if (ead_str_is(name, asking_names[i]))
            return false;
    return !is_restated(name);
}

/* A record that is fed back has its ids beside the text or the messages that they came from. */
static bool is_record(const field_list *fields) {
    return find_field(fields, "numerics") && find_field(fields, "prompt_ids");
}

static void carry_fields(rollout_prompt *p) {
    const line_field *first = p->fields.items, *end = first + p->fields.count;
    ead_buffer_printf(&p->carried, ",\"ordinal\":%zu", p->ordinal);
    for (const line_field *f = first; f < end; f++)
        if (!is_restated(f->name) && !is_record_field(f->name))
            append_field(&p->carried, f);
    size_t displaced = 0;
    for (const line_field *f = first; f < end; f++) {
        if (is_restated(f->name) || !is_record_field(f->name))
            continue;
        ead_buffer_add_text(&p->carried, displaced++ ? "" : ",\"displaced\":{");
        append_field(&p->carried, f);
    }
    ead_buffer_add_text(&p->carried, displaced ? "}" : "");
}

/* ---- Settings ---- */

static ead_status split_nested(const field_list *fields, field_list *out, ead_error *err) {
    const line_field *nested = find_field(fields, "settings");
    if (nested && nested->value.data[0] != '{')
        return ead_fail(err, EAD_ERR_ARG, "'settings' must be an object");
    return nested ? split_fields(nested->value, out, err) : EAD_OK;
}

/* Gathers those at the top level and the nested ones into one object. */
static ead_status gather_settings(const field_list *top, const field_list *nested, ead_buffer *json,
                                  ead_error *err) {
    ead_buffer_add_text(json, "{");
    for (size_t i = 0; i < nested->count; i++)
        if (!is_null(&nested->items[i]))
            append_field(json, &nested->items[i]);
    for (size_t i = 0; ead_setting_name(i); i++) {
        const char *name = ead_setting_name(i);
        const line_field *f = find_field(top, name);
        if (f && find_field(nested, name))
            return ead_fail(err, EAD_ERR_ARG, "'%s' is given both in 'settings' and beside it", name);
        if (f)
            append_field(json, f);
    }
    ead_buffer_add_text(json, "}");
    return json->failed ? ead_fail_nomem(err) : EAD_OK;
}

static bool has_form(const field_list *fields) {
    return find_field(fields, "json_schema") || find_field(fields, "regex") || find_field(fields, "choice");
}

/* The line's over the flags'. A reply has one form, so the line's replaces one of any kind. */
static ead_status merge_settings(const rollout *run, rollout_prompt *p, bool chat, ead_error *err) {
    ead_settings base = settings_over(run->o, ead_rule_defaults());
    base.rule.seed = EAD_FRESH_SEED;
    base.constraint.reasoning = chat ? EAD_REASONING_AUTO : EAD_REASONING_OFF;
    ead_buffer json = {0};
    field_list nested = {0};
    ead_status status = split_nested(&p->fields, &nested, err);
    if (has_form(&p->fields) || has_form(&nested)) {
        base.constraint.json_schema = base.constraint.regex = NULL;
        base.constraint.n_choices = 0;
    }
    if (status == EAD_OK)
        status = gather_settings(&p->fields, &nested, &json, err);
    if (status == EAD_OK)
        status = ead_settings_parse(json.data, json.size, &base, &p->settings, err);
    free_fields(&nested);
    free(json.data);
    return status;
}

static ead_status read_settings(const rollout *run, rollout_prompt *p, bool chat, ead_error *err) {
    const ead_status status = merge_settings(run, p, chat, err);
    if (status != EAD_OK)
        return status;
    ead_settings *s = p->settings;
    if (!chat && s->constraint.thinking_budget != EAD_NO_BUDGET && !s->constraint.reasoning)
        return ead_fail(err, EAD_ERR_ARG, "a thinking budget needs a chat, or a 'reasoning_mode'");
    if (s->rule.processed_logprobs && !run->o->request.logprobs && !is_record(&p->fields))
        return ead_fail(err, EAD_ERR_ARG, "'processed_logprobs' needs --logprobs");
    p->own_seed = s->rule.seed != EAD_FRESH_SEED;
    if (!p->own_seed)
        s->rule.seed = ead_derive_seed(run->seed, p->ordinal);
    return EAD_OK;
}

/* ---- The prompt ---- */

/* `source` holds messages, or the text of a user's. The flag's system message is for those that have none. */
static void list_messages(const options *o, const rollout_prompt *p, const char *source,
                          ead_buffer *messages) {
    const json_t *value = json_object_get(p->asked, source);
    const json_t *role = json_object_get(json_array_get(value, 0), "role");
    if (o->system && !ead_json_is_word(role, "system") && !ead_json_is_word(role, "developer"))
        add_message(messages, "system", ead_str_of(o->system));
    if (!json_is_array(value)) {
        add_message(messages, "user", ead_json_str(value));
        return;
    }
    const ead_str written = find_field(&p->fields, source)->value;
    ead_buffer_add_text(messages, messages->size ? "," : "");
    ead_buffer_add(messages, written.data + 1, written.size - 2);
}

/* `chat` has the time, and the settings, to which the template may add a thinking budget. */
static ead_status tokenize_chat(const rollout *run, const rollout_prompt *p, const char *source,
                                ead_conversation chat, ead_tokens *out, ead_error *err) {
    ead_buffer messages = {0};
    list_messages(run->o, p, source, &messages);
    chat.tools = chat.settings->constraint.tools;
    ead_chat_fields fields;
    ead_status status = ead_chat_fields_read(p->asked, &chat, &fields, err);
    if (status == EAD_OK)
        status = tokenize_messages(&run->s, &messages, fields.conversation, out, err);
    ead_chat_fields_free(&fields);
    ead_buffer_free(&messages);
    return status;
}

static ead_status read_chat(const rollout *run, rollout_prompt *p, const char *source, ead_error *err) {
    if (run->o->raw)
        return ead_fail(err, EAD_ERR_ARG, "messages need the chat template, which --raw leaves out");
    if (run->o->no_bos)
        return ead_fail(err, EAD_ERR_ARG, "--no-bos is for raw text; in a chat, the template decides");
    ead_conversation chat = conversation_of(run->o);
    chat.time = p->own_seed ? run->seeded_time : run->time;
    chat.settings = p->settings;
    return tokenize_chat(run, p, source, chat, &p->ids, err);
}

static bool has_chat_flags(const options *o) {
    return o->system || o->variables || o->reasoning_effort;
}

static bool has_chat_options(const rollout_prompt *p) {
    static const char *const names[] = {EAD_PROMPT_OPTIONS};
    for (size_t i = 0; i < EAD_COUNT(names); i++)
        if (json_object_get(p->asked, names[i]))
            return true;
    return false;
}

static ead_status read_raw(const rollout *run, rollout_prompt *p, const char *source, ead_error *err) {
    if (has_chat_flags(run->o) || (has_chat_options(p) && !is_record(&p->fields)))
        return ead_fail(err, EAD_ERR_ARG,
                        "a system message or an option of the chat template was given, but '%s' is raw; give "
                        "'messages'%s",
                        source ? source : "prompt_ids", source ? ", or add --chat" : "");
    if (!source)
        return read_ids(find_field(&p->fields, "prompt_ids")->value, "'prompt_ids'", &p->ids, err);
    const ead_str said = ead_json_str(json_object_get(p->asked, source));
    return ead_tokenize(run->s.model, said.data, said.size, !run->o->no_bos, &p->ids, err);
}

/* ---- Records that are fed back ---- */

/* Sets *same if an attempt at the prompt gave the record's ids. One that was refused just did not. */
static ead_status note_attempt(const rollout_prompt *p, ead_status status, ead_tokens *ids, bool *same) {
    *same = status == EAD_OK && ids->count == p->ids.count &&
            (ids->count == 0 || memcmp(ids->ids, p->ids.ids, ids->count * sizeof *ids->ids) == 0);
    ead_free(ids->ids);
    *ids = (ead_tokens){0};
    return status == EAD_ERR_NOMEM ? status : EAD_OK;
}

/* Tries the readable prompt as raw text, and as a chat on the days on which it may have been made. */
static ead_status gives_its_ids(const rollout *run, rollout_prompt *p, const char *source, int64_t made,
                                bool *same, ead_error *err) {
    const json_t *value = json_object_get(p->asked, source);
    const ead_str said = ead_json_str(value);
    const bool can_be_raw = ead_json_is_text(value) && !has_chat_flags(run->o) && !has_chat_options(p);
    ead_tokens ids = {0};
    *same = false;
    for (int add_special = 0; can_be_raw && add_special < 2 && !*same; add_special++)
        EAD_TRY(note_attempt(p, ead_tokenize(run->s.model, said.data, said.size, add_special, &ids, err),
                             &ids, same));
    const int64_t times[] = {run->o->time ? run->o->time : made, run->seeded_time};
    for (size_t i = 0; i < EAD_COUNT(times) && !*same; i++) {
        ead_settings settings = *p->settings;
        ead_conversation chat = conversation_of(run->o);
        chat.time = times[i];
        chat.settings = &settings;
        EAD_TRY(note_attempt(p, tokenize_chat(run, p, source, chat, &ids, err), &ids, same));
        p->is_chat = *same;
    }
    return EAD_OK;
}

/* Its ids count, so its readable prompt must be the one that made them. Its digest proves that whatever the
 * template was. Without one, the prompt must give the ids here. */
static ead_status read_record(const rollout *run, rollout_prompt *p, const char *source, ead_error *err) {
    static const char *const names[] = {"stats"};
    EAD_TRY(read_ids(find_field(&p->fields, "prompt_ids")->value, "'prompt_ids'", &p->ids, err));
    ead_prompt_digest(p->asked, p->ids, p->settings->constraint.tools, p->digest);
    json_t *own;
    ead_status status = build_fields(&p->fields, names, EAD_COUNT(names), &own, err);
    const json_t *stats = json_object_get(own, "stats");
    const json_t *made = json_object_get(json_object_get(stats, "run"), "time");
    bool same = ead_json_is_word(json_object_get(stats, "prompt_digest"), p->digest) &&
                !has_chat_flags(run->o) && !run->o->time && !run->o->template_file;
    if (status == EAD_OK && !same)
        status = gives_its_ids(run, p, source, json_integer_value(made), &same, err);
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
static ead_status find_source(const rollout_prompt *p, const char **source, ead_error *err) {
    const json_t *said = json_object_get(p->asked, "prompt"),
                 *messages = json_object_get(p->asked, "messages");
    const bool has_ids = find_field(&p->fields, "prompt_ids");
    *source = messages ? "messages" : said ? "prompt" : NULL;
    if (!*source && !has_ids)
        return ead_fail(err, EAD_ERR_ARG, "it has no 'prompt', 'messages' or 'prompt_ids'");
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

static ead_status check_lengths(const rollout *run, const json_t *readable, ead_error *err) {
    for (size_t i = 0; i < json_array_size(readable); i++) {
        const json_t *message = json_array_get(readable, i);
        if (ead_json_is_word(json_object_get(message, "role"), "user"))
            EAD_TRY(check_beginning(&run->s, run->context, ead_json_str(json_object_get(message, "content")),
                                    err));
    }
    return check_beginning(&run->s, run->context, ead_json_str(readable), err);
}

static ead_status make_request(const rollout *run, rollout_prompt *p, ead_error *err) {
    const char *source;
    EAD_TRY(build_fields(&p->fields, asking_names, EAD_COUNT(asking_names), &p->asked, err));
    EAD_TRY(find_source(p, &source, err));
    const json_t *readable = source ? json_object_get(p->asked, source) : NULL;
    const bool fed_back = source && is_record(&p->fields);
    p->is_chat = source && !fed_back && (run->o->chat || json_is_array(readable));
    EAD_TRY(read_settings(run, p, p->is_chat, err));
    EAD_TRY(check_lengths(run, readable, err));
    if (fed_back)
        EAD_TRY(read_record(run, p, source, err));
    else
        EAD_TRY(p->is_chat ? read_chat(run, p, source, err) : read_raw(run, p, source, err));
    if (source)
        ead_prompt_digest(p->asked, p->ids, p->settings->constraint.tools, p->digest);
    p->request = run->o->request;
    p->request.settings = *p->settings;
    p->request.settings.constraint.grammar = run->grammar == EAD_GRAMMAR ? 0 : run->grammar;
    p->request.prompt = p->ids.ids;
    p->request.n_prompt = p->ids.count;
    carry_fields(p);
    return p->carried.failed ? ead_fail_nomem(err) : EAD_OK;
}

/* Other shards' lines must be valid JSON too, or the ordinals after them would mean nothing. */
ead_status next_prompt(rollout *run, size_t skip, rollout_prompt *out, ead_error *err) {
    object_reader *r = &run->input;
    *out = (rollout_prompt){0};
    for (;;) {
        const ead_status status = next_object(r, err);
        if (status != EAD_OK || !r->object.data)
            return at_line(run, r->object_line, status, err);
        if ((r->count - 1) % run->o->shard.count == run->o->shard.index && skip-- == 0)
            break;
    }
    out->ordinal = r->count - 1;
    out->line = r->object_line;
    EAD_TRY(at_line(run, out->line, split_fields(r->object, &out->fields, err), err));
    return at_line(run, out->line, make_request(run, out, err), err);
}

void free_prompt(rollout_prompt *p) {
    free_fields(&p->fields);
    json_decref(p->asked);
    ead_free(p->ids.ids);
    ead_free(p->settings);
    free(p->carried.data);
}
