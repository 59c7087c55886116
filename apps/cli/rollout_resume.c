/* Decides whether an output is the beginning of this run, and says what differs if it is not. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rollout.h"

void append_run(builder *b, const rollout *run) {
    const options *o = run->o;
    append_format(b, "{\"seed\":%" PRIu64 ",\"samples\":%" PRIu32 ",\"time\":%" PRId64, run->seed,
                  o->request.n, run->time);
    if (o->request.settings.max_tokens == EAD_FILL_CONTEXT)
        append_format(b, ",\"context\":%zu", run->context);
    if (o->request.n_top)
        append_format(b, ",\"top_logprobs\":%zu", o->request.n_top);
    if (o->shard.count > 1)
        append_format(b, ",\"shard\":%zu,\"shards\":%zu", o->shard.index, o->shard.count);
    append_text(b, "}");
}

static ead_status not_ours(const rollout *run, const earlier *e, const char *why, ead_error *err) {
    return fail(err, EAD_ERR_ARG, "line %zu of %s %s; name another output, or add --overwrite to replace it",
                e->number, run->out.name, why);
}

/* ---- Reading ---- */

static ead_status advance(const rollout *run, earlier *e, ead_error *err) {
    errno = 0;
    const ssize_t size = getline(&e->line.data, &e->capacity, e->stream);
    e->line.size = size > 0 ? (size_t)size : 0;
    e->number++;
    /* After a power cut, a file may end in zeros where its last writes did not arrive. */
    while (e->kept && e->line.size && e->line.data[e->line.size - 1] == '\0')
        e->line.size--;
    if (size < 0 && errno == ENOMEM)
        return no_memory(err);
    return ferror(e->stream) ? fail(err, EAD_ERR_IO, "%s: %s", run->out.name, strerror(errno)) : EAD_OK;
}

typedef struct {
    text copy;
    field_list fields;
    json_t *stats; /* with its integers exact */
    const json_t *run;
} record;

static void free_record(record *r) {
    free(r->copy.data);
    free_fields(&r->fields);
    json_decref(r->stats);
}

/* Leaves r->run NULL if the line is not a rollout's record. Only a lack of memory is a failure. */
static ead_status read_record(const earlier *e, record *r, ead_error *err) {
    size_t line = 0;
    *r = (record){.copy = {malloc(e->line.size + 1), e->line.size}};
    if (!r->copy.data)
        return no_memory(err);
    memcpy(r->copy.data, e->line.data, e->line.size);
    if (split_fields(&r->copy, &r->fields, &line, err) == EAD_ERR_NOMEM)
        return EAD_ERR_NOMEM;
    const field *stats = find_field(&r->fields, "stats");
    r->stats = stats ? json_loadb(stats->value.data, stats->value.size, 0, NULL) : NULL;
    if (find_field(&r->fields, "settings"))
        r->run = json_object_get(r->stats, "run");
    return EAD_OK;
}

static uint64_t fact(const record *r, const char *name) {
    return (uint64_t)json_integer_value(json_object_get(r->run, name));
}

ead_status open_earlier(rollout *run, earlier *e, ead_error *err) {
    *e = (earlier){0};
    if (!run->out.regular || run->o->overwrite)
        return EAD_OK;
    const int fd = dup(run->out.fd);
    if (fd < 0 || !(e->stream = fdopen(fd, "rb"))) {
        set_error(err, "%s: %s", run->out.name, strerror(errno));
        if (fd >= 0)
            close(fd);
        return EAD_ERR_IO;
    }
    record first = {0};
    ead_status status = advance(run, e, err);
    if (status == EAD_OK && e->line.size)
        status = read_record(e, &first, err);
    if (first.run) {
        run->seed = run->seed == EAD_FRESH_SEED ? fact(&first, "seed") : run->seed;
        run->time = run->time ? run->time : (int64_t)fact(&first, "time");
        run->context = run->context ? run->context : fact(&first, "context");
    }
    free_record(&first);
    return status;
}

void close_earlier(earlier *e) {
    if (e->stream)
        fclose(e->stream);
    free(e->line.data);
}

/* ---- Comparing ---- */

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_texts(const char *const *a, size_t n_a, const char *const *b, size_t n_b) {
    bool same = n_a == n_b;
    for (size_t i = 0; same && i < n_a; i++)
        same = same_text(a[i], b[i]);
    return same;
}

static bool same_items(const void *a, size_t n_a, const void *b, size_t n_b, size_t size) {
    return n_a == n_b && (n_a == 0 || memcmp(a, b, n_a * size) == 0);
}

typedef struct {
    bool same;
    const char *what;
} likeness;

static const char *first_unlike(const likeness *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!list[i].same)
            return list[i].what;
    return NULL;
}

/* `a` is what was asked for, and `b` what was recorded, in which the engine has settled what was left to it.
 */
static const char *differing_setting(const ead_settings *a, const ead_settings *b, size_t room) {
    const ead_rule *r = &a->rule, *s = &b->rule;
    const ead_constraint *c = &a->constraint, *d = &b->constraint;
    const bool fills = a->max_tokens == EAD_FILL_CONTEXT;
    const likeness list[] = {
        {r->seed == s->seed, "seed"},
        {b->max_tokens == (fills ? room : a->max_tokens), fills ? "max_tokens or --context" : "max_tokens"},
        {r->temperature == s->temperature, "temperature"},
        {r->top_k == s->top_k, "top_k"},
        {r->top_p == s->top_p, "top_p"},
        {r->min_p == s->min_p, "min_p"},
        {r->repetition_penalty == s->repetition_penalty, "repetition_penalty"},
        {r->presence_penalty == s->presence_penalty, "presence_penalty"},
        {r->frequency_penalty == s->frequency_penalty, "frequency_penalty"},
        {same_items(r->bias, r->n_bias, s->bias, s->n_bias, sizeof *r->bias), "logit_bias"},
        {same_texts(a->stop, a->n_stop, b->stop, b->n_stop), "stop"},
        {same_items(a->stop_ids, a->n_stop_ids, b->stop_ids, b->n_stop_ids, sizeof *a->stop_ids),
         "stop_token_ids"},
        {a->include_stop == b->include_stop, "include_stop_str_in_output"},
        {a->ignore_eos == b->ignore_eos, "ignore_eos"},
        {r->processed_logprobs == s->processed_logprobs, "processed_logprobs"},
        {a->min_tokens == b->min_tokens, "min_tokens"},
        {same_text(c->json_schema, d->json_schema), "json_schema"},
        {same_text(c->regex, d->regex), "regex"},
        {same_texts(c->choices, c->n_choices, d->choices, d->n_choices), "choice"},
        {same_text(c->tools, d->tools), "tools"},
        {c->tool_choice == d->tool_choice && same_text(c->tool_name, d->tool_name), "tool_choice"},
        {c->parallel_tool_calls == d->parallel_tool_calls, "parallel_tool_calls"},
        {c->tool_format == d->tool_format, "tool_format"},
        {c->reasoning == d->reasoning || c->reasoning == EAD_REASONING_AUTO, "reasoning_mode"},
        {c->thinking_budget == d->thinking_budget, "thinking_budget"},
    };
    return first_unlike(list, sizeof list / sizeof *list);
}

static bool has_number(const record *r, const char *name, double value) {
    const field *f = find_field(&r->fields, name);
    return f && json_is_number(f->parsed) && json_number_value(f->parsed) == value;
}

static bool has_ids(const record *r, ead_tokens ids) {
    const json_t *array = json_object_get(r->fields.parsed, "prompt_ids");
    bool same = json_array_size(array) == ids.count;
    for (size_t i = 0; same && i < ids.count; i++)
        same = json_number_value(json_array_get(array, i)) == ids.ids[i];
    return same;
}

static bool carries(const record *r, const builder *carried) {
    const ead_text stats = find_field(&r->fields, "stats")->whole;
    const char *rest = stats.data + stats.size, *closing = r->copy.data + r->copy.size - 1;
    return same_items(rest, (size_t)(closing - rest), carried->data, carried->size, 1);
}

static const char *differing_part(const rollout *run, const record *r, const prompt *p) {
    const options *o = run->o;
    const char *model = json_string_value(json_object_get(r->fields.parsed, "model"));
    const likeness list[] = {
        {has_number(r, "format", EAD_RECORD_FORMAT) && has_number(r, "numerics", EAD_NUMERICS) &&
             (!find_field(&r->fields, "grammar") || has_number(r, "grammar", EAD_GRAMMAR)),
         "was made by another version of Eadem"},
        {same_text(model, run->s.info.fingerprint), "was made with another model or --quant"},
        {fact(r, "seed") == run->seed, "was made with another --seed"},
        {fact(r, "samples") == o->request.n, "was made with another --samples"},
        {fact(r, "shard") == o->shard.index && fact(r, "shards") == (o->shard.count > 1 ? o->shard.count : 0),
         "was made with another --shard"},
        {!!find_field(&r->fields, "logprobs") == o->request.logprobs &&
             !!find_field(&r->fields, "prompt_logprobs") == o->request.prompt_logprobs &&
             fact(r, "top_logprobs") == o->request.n_top,
         "was made with other flags for logprobs"},
        {has_number(r, "ordinal", (double)p->ordinal) &&
             has_number(r, "index", (double)(run->done % o->request.n)),
         "is out of order"},
        {has_ids(r, p->ids), "was made from another prompt or chat template"},
        {carries(r, &p->carried), "was made from a line with other fields"},
    };
    return first_unlike(list, sizeof list / sizeof *list);
}

static ead_status compare(const rollout *run, const earlier *e, const record *r, const prompt *p,
                          ead_error *err) {
    const char *part = differing_part(run, r, p);
    if (part)
        return not_ours(run, e, part, err);
    const ead_text json = find_field(&r->fields, "settings")->value;
    ead_settings asked = *p->settings, *recorded;
    const ead_status status = ead_settings_parse(json.data, json.size, NULL, &recorded, err);
    if (status != EAD_OK)
        return status == EAD_ERR_NOMEM ? status : not_ours(run, e, "has settings that are not valid", err);
    if (asked.constraint.tools && !asked.constraint.tool_format)
        asked.constraint.tool_format = run->s.info.tool_format;
    const char *setting = differing_setting(&asked, recorded, run->context - p->ids.count + 1);
    ead_free(recorded);
    if (!setting)
        return EAD_OK;
    char why[96];
    snprintf(why, sizeof why, "was made with another value of %s", setting);
    return not_ours(run, e, why, err);
}

/* Whether the line could be what a kill left of a record of this model. A line that is valid JSON is not. */
static bool is_torn(const rollout *run, const earlier *e, const record *r) {
    for (int constrained = 0; !r->fields.parsed && constrained < 2; constrained++) {
        char grammar[32], start[192];
        snprintf(grammar, sizeof grammar, "\"grammar\":%d,", EAD_GRAMMAR);
        const size_t size = (size_t)snprintf(
            start, sizeof start, "{\"format\":%d,\"numerics\":%d,%s\"model\":\"%s\"", EAD_RECORD_FORMAT,
            EAD_NUMERICS, constrained ? grammar : "", run->s.info.fingerprint);
        if (memcmp(start, e->line.data, size < e->line.size ? size : e->line.size) == 0)
            return true;
    }
    return false;
}

/* A last line with no newline is made again, once it is known to be this run's. */
ead_status match_earlier(rollout *run, earlier *e, const prompt *p, ead_error *err) {
    ead_status status = EAD_OK;
    for (size_t i = 0; status == EAD_OK && e->line.size && i < p->request.n; i++) {
        const bool whole = e->line.data[e->line.size - 1] == '\n';
        record r;
        status = read_record(e, &r, err);
        if (status == EAD_OK && r.run)
            status = compare(run, e, &r, p, err);
        else if (status == EAD_OK && (whole || !is_torn(run, e, &r)))
            status = not_ours(run, e, "is not a record of a rollout", err);
        free_record(&r);
        run->done += whole;
        e->kept += whole ? (off_t)e->line.size : 0;
        if (status == EAD_OK)
            status = advance(run, e, err);
    }
    return status;
}

ead_status end_earlier(const rollout *run, const earlier *e, ead_error *err) {
    return e->line.size ? not_ours(run, e, "comes after the last record that these prompts make", err)
                        : EAD_OK;
}
