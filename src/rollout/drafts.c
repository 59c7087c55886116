/* An earlier run's replies, found by their prompt, choice index and seed, or else by the first two. */
#include <inttypes.h>

#include "engine/settings_json.h"
#include "rollout/line.h"

/* jansson's object is the hash table. A value is a string of the reply's int32 ids, which two keys may share.
 */
struct ead_drafts {
    json_t *replies;
};

typedef struct {
    char seeded[64], any_seed[40];
} draft_keys;

static draft_keys keys_of(const int32_t *prompt, size_t n_prompt, uint64_t index, uint64_t seed) {
    char digest[17];
    draft_keys keys;
    ead_digest(prompt, n_prompt, digest);
    snprintf(keys.any_seed, sizeof keys.any_seed, "%s %" PRIu64, digest, index);
    snprintf(keys.seeded, sizeof keys.seeded, "%s %" PRIu64, keys.any_seed, seed);
    return keys;
}

ead_status ead_drafts_create(ead_drafts **out, ead_error *err) {
    *out = calloc(1, sizeof **out);
    if (*out)
        (*out)->replies = json_object();
    if (*out && (*out)->replies)
        return EAD_OK;
    free(*out);
    *out = NULL;
    return ead_fail_nomem(err);
}

void ead_drafts_free(ead_drafts *drafts) {
    if (drafts)
        json_decref(drafts->replies);
    free(drafts);
}

static ead_status add_reply(ead_drafts *drafts, const json_t *record, ead_id_list *prompt, ead_id_list *ids,
                            ead_error *err) {
    int64_t index, seed = 0;
    if (!json_object_get(record, "ids") ||
        !ead_json_whole(json_object_get(record, "index"), 0, UINT32_MAX, &index))
        return ead_fail(err, EAD_ERR_FORMAT, "not a record: it has no 'ids', or no valid 'index'");
    ead_json_whole(json_object_get(json_object_get(record, "settings"), "seed"), 0, INT64_MAX, &seed);
    EAD_TRY(ead_ids_read(json_object_get(record, "prompt_ids"), "prompt_ids", prompt, err));
    EAD_TRY(ead_ids_read(json_object_get(record, "ids"), "ids", ids, err));
    const draft_keys keys = keys_of(prompt->data, prompt->count, (uint64_t)index, (uint64_t)seed);
    json_t *reply =
        json_stringn_nocheck(ids->count ? (const char *)ids->data : "", ids->count * sizeof *ids->data);
    const bool added = json_object_set(drafts->replies, keys.seeded, reply) == 0 &&
                       json_object_set(drafts->replies, keys.any_seed, reply) == 0;
    json_decref(reply);
    return added ? EAD_OK : ead_fail_nomem(err);
}

ead_status ead_drafts_add(ead_drafts *drafts, const char *text, size_t size, ead_error *err) {
    static const char *const names[] = {"prompt_ids", "settings", "index", "ids"};
    ead_fields fields;
    json_t *record = NULL;
    ead_id_list prompt = {0}, ids = {0};
    ead_status status = ead_fields_split((ead_str){text, size}, &fields, err);
    if (status == EAD_OK)
        status = ead_fields_build(&fields, names, EAD_COUNT(names), &record, err);
    if (status == EAD_OK)
        status = add_reply(drafts, record, &prompt, &ids, err);
    free(prompt.data);
    free(ids.data);
    json_decref(record);
    ead_fields_free(&fields);
    return status;
}

static ead_str find(const ead_drafts *drafts, const ead_request *r, size_t choice) {
    const draft_keys keys = keys_of(r->prompt, r->n_prompt, r->first_index + choice, r->settings.rule.seed);
    const json_t *reply = json_object_get(drafts->replies, keys.seeded);
    if (!reply)
        reply = json_object_get(drafts->replies, keys.any_seed);
    return (ead_str){reply ? json_string_value(reply) : "", json_string_length(reply)};
}

/* Another model's reply is of use up to its first id that this one lacks. */
ead_status ead_drafts_apply(const ead_drafts *drafts, size_t vocab, ead_line *line, ead_error *err) {
    ead_request *r = &line->info.request;
    size_t bytes = 0;
    for (size_t i = 0; i < r->n; i++)
        bytes += find(drafts, r, i).size;
    if (bytes == 0 || r->n_prediction)
        return EAD_OK;
    line->predictions = malloc(r->n * sizeof *line->predictions + bytes);
    if (!line->predictions)
        return ead_fail_nomem(err);
    int32_t *unused = (int32_t *)(line->predictions + r->n);
    for (size_t i = 0; i < r->n; i++) {
        const ead_str reply = find(drafts, r, i);
        ead_tokens *prediction = &line->predictions[i];
        *prediction = (ead_tokens){.ids = memcpy(unused, reply.data, reply.size)};
        unused += reply.size / sizeof *unused;
        while (prediction->ids + prediction->count < unused &&
               (size_t)prediction->ids[prediction->count] < vocab)
            prediction->count++;
    }
    r->predictions = line->predictions;
    return EAD_OK;
}
