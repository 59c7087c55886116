/* Turns a line of a rollout's input into a request, and into the fields that its records carry. */
#include <stdlib.h>
#include <string.h>

#include "rollout.h"

ead_status at_line(const rollout *run, size_t line, ead_status status, ead_error *err) {
    if (status == EAD_OK || !line)
        return status;
    const ead_error cause = *err;
    return fail(err, status, "%s, line %zu: %s", run->input.name, line, cause.message);
}

static bool is_setting(const char *name) {
    for (size_t i = 0; ead_setting_name(i); i++)
        if (strcmp(name, ead_setting_name(i)) == 0)
            return true;
    return false;
}

/* What a record says again in its own fields. */
static bool is_restated(const char *name) {
    return is_setting(name) || strcmp(name, "settings") == 0 || strcmp(name, "prompt_ids") == 0;
}

bool is_foreign(const char *name) {
    return !is_restated(name) && strcmp(name, "prompt") != 0 && strcmp(name, "messages") != 0 &&
           strcmp(name, "chat_template_kwargs") != 0 && strcmp(name, "continue_final_message") != 0;
}

/* A record that is fed back has its ids beside the text or the messages that they came from. */
static bool is_record(const field_list *fields) {
    return find_field(fields, "numerics") && find_field(fields, "prompt_ids");
}

static void carry_fields(prompt *p) {
    const field *first = p->fields.items, *end = first + p->fields.count;
    append_format(&p->carried, ",\"ordinal\":%zu", p->ordinal);
    for (const field *f = first; f < end; f++)
        if (!is_restated(f->name) && !is_record_field(f->name))
            append_field(&p->carried, f);
    size_t displaced = 0;
    for (const field *f = first; f < end; f++) {
        if (is_restated(f->name) || !is_record_field(f->name))
            continue;
        append_text(&p->carried, displaced++ ? "" : ",\"displaced\":{");
        append_field(&p->carried, f);
    }
    append_text(&p->carried, displaced ? "}" : "");
}

/* ---- Settings ---- */

/* The fields under "settings", which point into `copy`. */
static ead_status split_nested(const field_list *fields, builder *copy, field_list *out, ead_error *err) {
    const field *nested = find_field(fields, "settings");
    if (!nested)
        return EAD_OK;
    if (!json_is_object(nested->parsed))
        return fail(err, EAD_ERR_ARG, "'settings' must be an object");
    append_bytes(copy, nested->value.data, nested->value.size);
    return copy->failed ? no_memory(err)
                        : split_fields(&(text){copy->data, copy->size}, out, &(size_t){0}, err);
}

/* Gathers those at the top level and the nested ones into one object. */
static ead_status gather_settings(const field_list *top, const field_list *nested, builder *json,
                                  ead_error *err) {
    append_text(json, "{");
    for (size_t i = 0; i < nested->count; i++)
        if (!json_is_null(nested->items[i].parsed))
            append_field(json, &nested->items[i]);
    for (const field *f = top->items; f < top->items + top->count; f++) {
        if (!is_setting(f->name) || json_is_null(f->parsed))
            continue;
        if (find_field(nested, f->name))
            return fail(err, EAD_ERR_ARG, "'%s' is given both in 'settings' and beside it", f->name);
        append_field(json, f);
    }
    append_text(json, "}");
    return json->failed ? no_memory(err) : EAD_OK;
}

static bool has_form(const field_list *fields) {
    return find_field(fields, "json_schema") || find_field(fields, "regex") || find_field(fields, "choice");
}

/* The line's over the flags'. A reply has one form, so the line's replaces one of any kind. */
static ead_status merge_settings(const rollout *run, prompt *p, bool chat, ead_error *err) {
    ead_settings base = settings_over(run->o, ead_rule_defaults());
    base.rule.seed = EAD_FRESH_SEED;
    base.constraint.reasoning = chat ? EAD_REASONING_AUTO : EAD_REASONING_OFF;
    builder copy = {0}, json = {0};
    field_list nested = {0};
    ead_status status = split_nested(&p->fields, &copy, &nested, err);
    if (has_form(&p->fields) || has_form(&nested)) {
        base.constraint.json_schema = base.constraint.regex = NULL;
        base.constraint.n_choices = 0;
    }
    if (status == EAD_OK)
        status = gather_settings(&p->fields, &nested, &json, err);
    if (status == EAD_OK)
        status = ead_settings_parse(json.data, json.size, &base, &p->settings, err);
    free_fields(&nested);
    free(copy.data);
    free(json.data);
    return status;
}

static ead_status read_settings(const rollout *run, prompt *p, bool chat, ead_error *err) {
    const ead_status status = merge_settings(run, p, chat, err);
    if (status != EAD_OK)
        return status;
    ead_settings *s = p->settings;
    if (!chat && s->constraint.thinking_budget != EAD_NO_BUDGET && !s->constraint.reasoning)
        return fail(err, EAD_ERR_ARG, "a thinking budget needs a chat, or a 'reasoning_mode'");
    if (s->rule.processed_logprobs && !run->o->request.logprobs && !is_record(&p->fields))
        return fail(err, EAD_ERR_ARG, "'processed_logprobs' needs --logprobs");
    if (!(p->own_seed = s->rule.seed != EAD_FRESH_SEED))
        s->rule.seed = ead_derive_seed(run->seed, p->ordinal);
    return EAD_OK;
}

/* ---- The prompt ---- */

static void append_message(builder *messages, const char *role, ead_text quoted) {
    append_format(messages, "{\"role\":\"%s\",\"content\":", role);
    append_bytes(messages, quoted.data, quoted.size);
    append_text(messages, "}");
}

/* `source` holds messages, or the text of a user's. The flag's system message is for those that have none. */
static ead_status list_messages(const options *o, const field *source, builder *messages, ead_error *err) {
    const char *role = json_string_value(json_object_get(json_array_get(source->parsed, 0), "role"));
    append_text(messages, "[");
    if (o->system && !(role && strcmp(role, "system") == 0)) {
        json_t *system = json_string(o->system);
        char *quoted = json_dumps(system, JSON_ENCODE_ANY);
        json_decref(system);
        if (!quoted)
            return system ? no_memory(err) : fail(err, EAD_ERR_ARG, "--system is not valid UTF-8");
        append_message(messages, "system", (ead_text){quoted, strlen(quoted)});
        append_text(messages, ",");
        free(quoted);
    }
    if (json_is_string(source->parsed))
        append_message(messages, "user", source->value);
    else
        append_bytes(messages, source->value.data + 1, source->value.size - 2);
    append_text(messages, "]");
    return messages->failed ? no_memory(err) : EAD_OK;
}

/* The line's variables over the flag's. */
static ead_status merge_variables(const options *o, const field *own, char **json, ead_error *err) {
    if (!json_is_object(own->parsed))
        return fail(err, EAD_ERR_ARG, "'chat_template_kwargs' must be an object");
    json_error_t fault;
    json_t *given = json_loadb(own->value.data, own->value.size, JSON_ALLOW_NUL, &fault);
    if (!given)
        return fail(err, EAD_ERR_ARG, "'chat_template_kwargs': %s", fault.text);
    json_t *merged = json_loads(o->variables ? o->variables : "{}", JSON_ALLOW_NUL, NULL);
    const bool valid = json_is_object(merged);
    *json = json_object_update(merged, given) == 0 ? json_dumps(merged, JSON_COMPACT) : NULL;
    json_decref(merged);
    json_decref(given);
    if (!valid)
        return fail(err, EAD_ERR_ARG, "--chat-template-kwargs must be a JSON object");
    return *json ? EAD_OK : no_memory(err);
}

static ead_status tokenize_chat(const rollout *run, prompt *p, const field *source, ead_error *err) {
    const field *variables = find_field(&p->fields, "chat_template_kwargs"),
                *continued = find_field(&p->fields, "continue_final_message");
    if (run->o->raw)
        return fail(err, EAD_ERR_ARG, "messages need the chat template, which --raw leaves out");
    if (run->o->no_bos)
        return fail(err, EAD_ERR_ARG, "--no-bos is for raw text; in a chat, the template decides");
    if (continued && !json_is_boolean(continued->parsed))
        return fail(err, EAD_ERR_ARG, "'continue_final_message' must be true or false");
    builder messages = {0};
    char *merged = NULL;
    ead_status status = list_messages(run->o, source, &messages, err);
    if (status == EAD_OK && variables)
        status = merge_variables(run->o, variables, &merged, err);
    const ead_conversation conversation = {
        .messages = messages.data,
        .tools = p->settings->constraint.tools,
        .variables = merged ? merged : run->o->variables,
        .continue_final_message = continued && json_is_true(continued->parsed),
        .time = run->time,
    };
    if (status == EAD_OK)
        status = ead_tokenize_chat(run->s.model, &conversation, &p->ids, err);
    free(messages.data);
    free(merged);
    return status;
}

static ead_status tokenize_raw(const rollout *run, prompt *p, const field *source, ead_error *err) {
    const bool has_options =
        find_field(&p->fields, "chat_template_kwargs") || find_field(&p->fields, "continue_final_message");
    const bool as_ids = strcmp(source->name, "prompt_ids") == 0;
    if (run->o->system || run->o->variables || (has_options && !is_record(&p->fields)))
        return fail(err, EAD_ERR_ARG,
                    "a system message or an option of the chat template was given, but '%s' is raw; give "
                    "'messages'%s",
                    source->name, as_ids ? "" : ", or add --chat");
    if (as_ids)
        return read_ids(source->parsed, "'prompt_ids'", &p->ids, err);
    return ead_tokenize(run->s.model, json_string_value(source->parsed), json_string_length(source->parsed),
                        !run->o->no_bos, &p->ids, err);
}

/* TRL's data sets keep messages under "prompt" too. */
static ead_status find_source(const field_list *fields, const field **source, ead_error *err) {
    const field *said = find_field(fields, "prompt"), *messages = find_field(fields, "messages"),
                *ids = find_field(fields, "prompt_ids");
    *source = ids ? ids : messages ? messages : said;
    if (!*source)
        return fail(err, EAD_ERR_ARG, "it has no 'prompt', 'messages' or 'prompt_ids'");
    if (!!said + !!messages + !!ids > 1 && !is_record(fields))
        return fail(err, EAD_ERR_ARG, "it has both '%s' and '%s'; keep one, or rename the other",
                    said ? "prompt" : "messages", (*source)->name);
    const json_t *value = (*source)->parsed;
    if (*source == messages && !json_is_object(json_array_get(value, 0)))
        return fail(err, EAD_ERR_ARG,
                    "'messages' must be an array such as [{\"role\": \"user\", \"content\": \"Hi\"}]");
    if (*source == said && !json_is_string(value) && !json_is_object(json_array_get(value, 0)))
        return fail(err, EAD_ERR_ARG, "'prompt' must be a string, or messages; ids go in 'prompt_ids'");
    return EAD_OK;
}

static ead_status make_request(const rollout *run, prompt *p, ead_error *err) {
    const field *source;
    ead_status status = find_source(&p->fields, &source, err);
    if (status != EAD_OK)
        return status;
    const bool chat =
        strcmp(source->name, "prompt_ids") != 0 && (run->o->chat || json_is_array(source->parsed));
    status = read_settings(run, p, chat, err);
    if (status == EAD_OK)
        status = check_beginning(
            &run->s, run->context,
            (ead_text){json_string_value(source->parsed), json_string_length(source->parsed)}, err);
    if (status == EAD_OK)
        status = chat ? tokenize_chat(run, p, source, err) : tokenize_raw(run, p, source, err);
    if (status != EAD_OK)
        return status;
    p->request = run->o->request;
    p->request.settings = *p->settings;
    p->request.prompt = p->ids.ids;
    p->request.n_prompt = p->ids.count;
    carry_fields(p);
    return p->carried.failed ? no_memory(err) : EAD_OK;
}

/* Other shards' lines must be valid JSON too, or the ordinals after them would mean nothing. */
ead_status next_prompt(rollout *run, size_t skip, prompt *out, ead_error *err) {
    object_reader *r = &run->input;
    *out = (prompt){0};
    for (;; free_fields(&out->fields)) {
        ead_status status = next_object(r, err);
        if (status == EAD_OK && r->object.data)
            status = split_fields(&r->object, &out->fields, &r->object_line, err);
        if (status != EAD_OK || !r->object.data)
            return at_line(run, r->object_line, status, err);
        if ((r->count - 1) % run->o->shard.count == run->o->shard.index && skip-- == 0)
            break;
    }
    out->ordinal = r->count - 1;
    out->line = r->object_line;
    return at_line(run, out->line, make_request(run, out, err), err);
}

void free_prompt(prompt *p) {
    free_fields(&p->fields);
    ead_free(p->ids.ids);
    ead_free(p->settings);
    free(p->carried.data);
}
