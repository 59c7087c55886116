/* Decides whether an output is the beginning of this run, and says what differs if it is not. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rollout.h"

static ead_status not_ours(const rollout *run, const earlier *e, const char *why, ead_error *err) {
    return ead_fail(err, EAD_ERR_ARG,
                    "line %zu of %s %s; name another output, since --overwrite would erase this one",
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
        return ead_fail_nomem(err);
    return ferror(e->stream) ? ead_fail(err, EAD_ERR_IO, "%s: %s", run->out.name, strerror(errno)) : EAD_OK;
}

typedef struct {
    bool valid; /* it is JSON */
    ead_fields fields;
    json_t *own; /* an object of the fields that are compared by value */
    const json_t *run;
} record;

static void free_record(record *r) {
    ead_fields_free(&r->fields);
    json_decref(r->own);
}

/* Leaves r->run NULL if the line is not a rollout's record. Only a lack of memory is a failure. */
static ead_status read_record(const earlier *e, record *r, ead_error *err) {
    static const char *const names[] = {"format",   "numerics", "grammar", "model", "prompt_ids",
                                        "settings", "index",    "ordinal", "stats"};
    ead_json_reader reader = {.text = {e->line.data, e->line.size}};
    const ead_json_token first = ead_json_next(&reader);
    *r = (record){.valid = ead_json_skip(&reader, first, NULL) && ead_json_end(&reader)};
    if (!r->valid || first != EAD_JSON_OBJECT)
        return EAD_OK;
    ead_status status = ead_fields_split(reader.text, &r->fields, err);
    if (status == EAD_OK)
        status = ead_fields_build(&r->fields, names, EAD_COUNT(names), &r->own, err);
    if (status == EAD_OK && json_object_get(r->own, "settings"))
        r->run = json_object_get(json_object_get(r->own, "stats"), "run");
    return status == EAD_ERR_NOMEM ? status : EAD_OK;
}

static uint64_t fact(const record *r, const char *name) {
    return (uint64_t)json_integer_value(json_object_get(r->run, name));
}

/* "today" is the day on which the run began, unless that run was given a date, which starts a day. */
static void recover_times(rollout *run, const record *first) {
    enum { DAY = 24 * 60 * 60 };
    const int64_t time = (int64_t)fact(first, "time"), seeded_time = (int64_t)fact(first, "seeded_time");
    if (run->o->today ? time % DAY == 0 : run->o->time != 0)
        return;
    run->plan.time = time;
    run->plan.seeded_time = seeded_time && !run->o->today ? seeded_time : time;
    if (run->o->today)
        run->plan.conversation.time = time;
}

ead_status open_earlier(rollout *run, earlier *e, ead_error *err) {
    *e = (earlier){0};
    if (!run->out.regular || run->o->overwrite)
        return EAD_OK;
    const int fd = dup(run->out.fd);
    if (fd < 0 || !(e->stream = fdopen(fd, "rb"))) {
        ead_error_set(err, "%s: %s", run->out.name, strerror(errno));
        if (fd >= 0)
            close(fd);
        return EAD_ERR_IO;
    }
    record first = {0};
    ead_status status = advance(run, e, err);
    if (status == EAD_OK && e->line.size)
        status = read_record(e, &first, err);
    if (first.run) {
        run->plan.seed = run->plan.seed == EAD_FRESH_SEED ? fact(&first, "seed") : run->plan.seed;
        recover_times(run, &first);
        run->grammar = ead_min(ead_max(fact(&first, "grammar"), 1), EAD_GRAMMAR);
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

static bool is_empty(const json_t *value) {
    return json_is_null(value) || (json_is_object(value) && json_object_size(value) == 0);
}

/* A program that has copied the output may have written 1.0 as 1, and release 1 wrote no bias as {}. */
static bool same_value(json_t *a, json_t *b) {
    if (is_empty(a) && is_empty(b))
        return true;
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    if (!json_is_object(a) || !json_is_object(b))
        return a == b || json_equal(a, b);
    bool same = json_object_size(a) == json_object_size(b);
    const char *key;
    json_t *value;
    json_object_foreach (a, key, value)
        same = same && same_value(value, json_object_get(b, key));
    return same;
}

static bool has_number(const record *r, const char *name, double value) {
    const json_t *number = json_object_get(r->own, name);
    return json_is_number(number) && json_number_value(number) == value;
}

static bool has_prompt(const record *r, const ead_request *request) {
    const json_t *array = json_object_get(r->own, "prompt_ids");
    bool same = json_array_size(array) == request->n_prompt;
    for (size_t i = 0; same && i < request->n_prompt; i++)
        same = json_number_value(json_array_get(array, i)) == request->prompt[i];
    return same;
}

static bool carries(const record *r, ead_text carried) {
    const ead_str stats = ead_fields_find(&r->fields, "stats")->whole;
    const char *rest = stats.data + stats.size, *closing = r->fields.text.data + r->fields.text.size - 1;
    return ead_str_equal((ead_str){rest, (size_t)(closing - rest)}, (ead_str){carried.data, carried.size});
}

static const char *differing_part(const rollout *run, const record *r, const rollout_prompt *p) {
    const options *o = run->o;
    const ead_request *asked = &p->info.request;
    const likeness list[] = {
        {has_number(r, "format", EAD_RECORD_FORMAT) && has_number(r, "numerics", EAD_NUMERICS) &&
             (!ead_fields_find(&r->fields, "grammar") || has_number(r, "grammar", (double)run->grammar)),
         "was made by another version of Eadem"},
        {ead_json_is_word(json_object_get(r->own, "model"), p->info.fingerprint),
         "was made with another model or --quant, or another --lora or --kv"},
        {fact(r, "seed") == run->plan.seed, "was made with another --seed"},
        {fact(r, "samples") == asked->n, "was made with another --samples"},
        {fact(r, "shard") == o->shard.index && fact(r, "shards") == (o->shard.count > 1 ? o->shard.count : 0),
         "was made with another --shard"},
        {!!ead_fields_find(&r->fields, "logprobs") == asked->logprobs &&
             !!ead_fields_find(&r->fields, "prompt_logprobs") == asked->prompt_logprobs &&
             fact(r, "top_logprobs") == asked->n_top,
         "was made with other flags for logprobs"},
        {!run->s.info.n_experts || !!ead_fields_find(&r->fields, "routed_experts") == asked->routed_experts,
         "was made with another --return-routed-experts"},
        {!!ead_fields_find(&r->fields, "sampling_mask") == !!asked->sampling_mask,
         "was made with another --return-sampling-mask"},
        {has_number(r, "ordinal", (double)p->ordinal) && has_number(r, "index", run->samples_done),
         "is out of order"},
        {has_prompt(r, asked), "was made from another prompt or chat template, or on another --date"},
        {carries(r, p->info.carried), "was made from a line with other fields"},
    };
    return first_unlike(list, sizeof list / sizeof *list);
}

/* `wanted` are the settings that the engine would give the record now. */
static ead_status compare(const rollout *run, const earlier *e, const record *r, const rollout_prompt *p,
                          json_t *wanted, ead_error *err) {
    const char *part = differing_part(run, r, p);
    if (part)
        return not_ours(run, e, part, err);
    json_t *recorded = json_object_get(r->own, "settings");
    if (same_value(wanted, recorded))
        return EAD_OK;
    size_t i = 0;
    while (ead_setting_name(i) && same_value(json_object_get(wanted, ead_setting_name(i)),
                                             json_object_get(recorded, ead_setting_name(i))))
        i++;
    const char *name = ead_setting_name(i);
    if (!name)
        return not_ours(run, e, "has a setting that this version does not know", err);
    const bool bounded = fact(r, "context") || p->info.request.settings.max_tokens > room_after(run, p);
    char why[96];
    snprintf(why, sizeof why, "was made with another value of %s%s", name,
             bounded && strcmp(name, "max_tokens") == 0 ? " or --context" : "");
    return not_ours(run, e, why, err);
}

static ead_status settings_in_force(const rollout *run, const rollout_prompt *p, json_t **out,
                                    ead_error *err) {
    char *json;
    EAD_TRY(ead_request_settings(run->s.engine, &p->info.request, &json, err));
    const ead_status status = ead_field_build(ead_str_of(json), "settings", out, err);
    ead_free(json);
    return status;
}

/* Whether the line could be what a kill left of a record of this model. A line that is valid JSON is not. */
static bool is_torn(const rollout *run, const earlier *e, const record *r, const rollout_prompt *p) {
    for (int constrained = 0; !r->valid && constrained < 2; constrained++) {
        char grammar[32], start[192];
        snprintf(grammar, sizeof grammar, "\"grammar\":%d,", (int)run->grammar);
        const size_t size = (size_t)snprintf(
            start, sizeof start, "{\"format\":%d,\"numerics\":%d,%s\"model\":\"%s\"", EAD_RECORD_FORMAT,
            EAD_NUMERICS, constrained ? grammar : "", p->info.fingerprint);
        if (memcmp(start, e->line.data, size < e->line.size ? size : e->line.size) == 0)
            return true;
    }
    return false;
}

/* A last line with no newline is made again, once it is known to be this run's. */
ead_status match_earlier(rollout *run, earlier *e, const rollout_prompt *p, ead_error *err) {
    json_t *wanted = NULL;
    ead_status status = e->line.size ? settings_in_force(run, p, &wanted, err) : EAD_OK;
    for (size_t i = 0; status == EAD_OK && e->line.size && i < p->info.request.n; i++) {
        const bool whole = e->line.data[e->line.size - 1] == '\n';
        record r;
        status = read_record(e, &r, err);
        if (status == EAD_OK && r.run)
            status = compare(run, e, &r, p, wanted, err);
        else if (status == EAD_OK && (whole || !is_torn(run, e, &r, p)))
            status = not_ours(run, e, "is not a record of a rollout", err);
        free_record(&r);
        run->done += whole;
        run->samples_done += whole;
        e->kept += whole ? (off_t)e->line.size : 0;
        if (status == EAD_OK)
            status = advance(run, e, err);
    }
    if (wanted && run->samples_done == p->info.request.n) {
        run->prompts_done++;
        run->samples_done = 0;
    }
    json_decref(wanted);
    return status;
}

ead_status end_earlier(const rollout *run, const earlier *e, ead_error *err) {
    return e->line.size ? not_ours(run, e, "comes after the last record that these prompts make", err)
                        : EAD_OK;
}
