#include "runs.h"

#include <math.h>

#include "base/hash.h"
#include "base/json_fields.h"
#include "base/mix.h"
#include "objects.h"

/* ---- Reading ---- */

/* A table may reorder keys, add null members and write 1 as 1.0. */
static uint64_t hash_value(json_t *value) {
    const double number = json_number_value(value);
    uint64_t hash = json_is_true(value);
    if (json_is_number(value))
        hash = XXH3_64bits(&number, sizeof number);
    if (json_is_string(value))
        hash = XXH3_64bits(json_string_value(value), json_string_length(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        hash = ead_roll(hash, hash_value(json_array_get(value, i)));
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        hash += json_is_null(member) ? 0 : ead_roll(XXH3_64bits(key, strlen(key)), hash_value(member));
    return hash;
}

static bool read_logprobs(const json_t *array, logprob_list *out) {
    if (!json_is_array(array))
        return true;
    out->count = json_array_size(array);
    out->values = calloc(out->count + 1, sizeof *out->values);
    for (size_t i = 0; out->values && i < out->count; i++) {
        const json_t *value = json_array_get(array, i);
        out->values[i] = json_is_number(value) ? (float)json_number_value(value) : NAN;
    }
    return out->values != NULL;
}

static bool read_top(const json_t *lists, stored_reply *r) {
    for (size_t i = 0; i < json_array_size(lists); i++)
        r->n_top = ead_max(r->n_top, ead_min(json_array_size(json_array_get(lists, i)), EAD_MAX_TOP));
    r->top = calloc(r->ids.count * r->n_top + 1, sizeof *r->top);
    for (size_t i = 0; r->top && i < r->ids.count * r->n_top; i++) {
        const json_t *pair = json_array_get(json_array_get(lists, i / r->n_top), i % r->n_top);
        int64_t id = EAD_ID_NONE;
        ead_json_whole(json_array_get(pair, 0), 0, INT32_MAX, &id);
        r->top[i] = (ead_top){(int32_t)id, (float)json_number_value(json_array_get(pair, 1))};
    }
    return r->top != NULL;
}

static ead_status take_reply(const ead_fields *fields, json_t *record, stored_reply *r, ead_error *err) {
    const ead_field *ids = ead_fields_find(fields, "ids");
    json_t *settings = json_object_get(record, "settings");
    if (!ids || !json_is_array(json_object_get(record, "prompt_ids")) || !json_is_object(settings) ||
        !ead_json_whole(json_object_get(record, "index"), 0, UINT32_MAX, &r->index))
        return ead_fail(err, EAD_ERR_FORMAT,
                        "not a record: it lacks 'prompt_ids', 'settings', 'index' or 'ids'");
    EAD_TRY(ead_json_read_ids(ids->value, "'ids'", &r->ids, err));
    ead_json_whole(json_object_get(record, "ordinal"), 0, INT64_MAX, &r->ordinal);
    r->prompt = hash_value(json_object_get(record, "prompt_ids"));
    r->model = hash_value(json_object_get(record, "model"));
    r->template =
        hash_value(json_object_get(json_object_get(json_object_get(record, "stats"), "source"), "template"));
    r->seed = hash_value(json_object_get(settings, "seed"));
    for (size_t i = 0; ead_setting_name(i); i++) {
        assert(i < MOST_SETTINGS);
        r->settings[i] = (uint32_t)hash_value(json_object_get(settings, ead_setting_name(i)));
    }
    r->all_settings = XXH3_64bits(r->settings, sizeof r->settings);
    const ead_str said = ead_json_str(json_object_get(record, "text"));
    ead_buffer_add(&r->text, said.data, said.size);
    const bool whole = read_logprobs(json_object_get(record, "logprobs"), &r->logprobs) &&
                       read_logprobs(json_object_get(record, "prompt_logprobs"), &r->prompt_logprobs) &&
                       read_top(json_object_get(record, "top_logprobs"), r);
    return whole && !r->text.failed ? EAD_OK : ead_fail_nomem(err);
}

static ead_status add_reply(void *user, const object_reader *reader, ead_error *err) {
    static const char *const names[] = {"model",    "prompt_ids",   "settings",        "index", "text",
                                        "logprobs", "top_logprobs", "prompt_logprobs", "stats", "ordinal"};
    stored_run *run = user;
    if (!EAD_RESERVE(run->replies, run->capacity, run->count + 1))
        return ead_fail_nomem(err);
    stored_reply *r = &run->replies[run->count++];
    *r = (stored_reply){.line = reader->object_line, .ordinal = -1};
    ead_fields fields;
    json_t *record = NULL;
    ead_status status = ead_fields_split(reader->object, &fields, err);
    if (status == EAD_OK)
        status = ead_fields_build(&fields, names, EAD_COUNT(names), &record, err);
    if (status == EAD_OK)
        status = take_reply(&fields, record, r, err);
    json_decref(record);
    ead_fields_free(&fields);
    return status;
}

int read_run(const char *path, stored_run *out) {
    *out = (stored_run){.name = strcmp(path, "-") == 0 ? "standard input" : path};
    return for_each_record(path, add_reply, out);
}

void free_run(stored_run *run) {
    for (size_t i = 0; i < run->count; i++) {
        stored_reply *r = &run->replies[i];
        free(r->ids.ids);
        ead_buffer_free(&r->text);
        free(r->logprobs.values);
        free(r->prompt_logprobs.values);
        free(r->top);
    }
    free(run->replies);
}

/* ---- Pairing ---- */

enum { BY_PROMPT = 1, BY_ORDINAL = 2, BY_SEED = 4, BY_SETTINGS = 8, BY_MODEL = 16 };

typedef struct {
    uint64_t key;
    stored_reply *reply;
} keyed_reply;

static int compare_keyed(const void *first, const void *second) {
    const keyed_reply *a = first, *b = second;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->reply > b->reply) - (a->reply < b->reply);
}

/* Sorts the replies that have no partner yet. Returns how many. */
static size_t list_unpaired(const stored_run *run, unsigned by, keyed_reply *out) {
    size_t count = 0;
    for (size_t i = 0; i < run->count; i++) {
        stored_reply *r = &run->replies[i];
        const uint64_t parts[] = {r->prompt, (uint64_t)r->ordinal, r->seed, r->all_settings, r->model};
        uint64_t key = (uint64_t)r->index;
        for (size_t part = 0; part < EAD_COUNT(parts); part++)
            key = ead_roll(key, by >> part & 1 ? parts[part] : 0);
        if (!r->partner && !(by & BY_ORDINAL && r->ordinal < 0))
            out[count++] = (keyed_reply){key, r};
    }
    qsort(out, count, sizeof *out, compare_keyed);
    return count;
}

/* A server writes its records in any order, and may have several for one prompt, so the likeliest pairs are
 * made first. The last kind is for rollouts whose prompts or template changed. */
int pair_runs(stored_run *a, stored_run *b) {
    static const unsigned kinds[] = {BY_PROMPT | BY_ORDINAL,
                                     BY_PROMPT | BY_SETTINGS | BY_MODEL,
                                     BY_PROMPT | BY_SETTINGS,
                                     BY_PROMPT | BY_SEED,
                                     BY_PROMPT,
                                     BY_ORDINAL};
    keyed_reply *left = calloc(a->count + b->count, sizeof *left);
    if (!left)
        return out_of_memory();
    keyed_reply *right = left + a->count;
    for (size_t kind = 0; kind < EAD_COUNT(kinds); kind++) {
        const size_t n_left = list_unpaired(a, kinds[kind], left),
                     n_right = list_unpaired(b, kinds[kind], right);
        for (size_t i = 0, j = 0; i < n_left && j < n_right;) {
            const uint64_t key = left[i].key, other = right[j].key;
            if (key == other) {
                left[i].reply->partner = right[j].reply;
                right[j].reply->partner = left[i].reply;
            }
            i += key <= other;
            j += other <= key;
        }
    }
    free(left);
    return EXIT_SUCCESS;
}
