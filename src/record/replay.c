/* Verifies a record: submits its request with its reply as one long draft, and compares the new record. */

#include "base/float_modes.h"
#include "base/json.h"
#include "base/json_write.h"
#include "base/record_fields.h"
#include "engine/engine.h"
#include "engine/settings_json.h"
#include "record/origin.h"
#include "record/prompt_check.h"
#include "record/rounding.h"

typedef struct {
    json_t *given, *fresh;
    ead_request request;
    ead_settings *settings;
    ead_id_list prompt, ids;
    bool cancelled; /* the record is only the start of a reply */
    uint32_t unchecked;
    ead_adapter_info adapter;
    ead_precision precision; /* of its logprobs, once one has differed; else zero */
    ead_engine *own_engine;  /* or NULL */
    ead_reply *reply;
    ead_progress_fn *progress;
    void *user;
} replay;

/* NULL for the key of a field that a replay does not read. */
static const char *known_name(ead_str key) {
    static const char *const names[] = {EAD_RECORD_FIELDS, EAD_PROMPT_SOURCES, EAD_PROMPT_OPTIONS};
    char name[256]; /* enough for the longest with every letter escaped */
    const size_t size = key.size <= sizeof name ? ead_json_unescape(key, name) : 0;
    for (size_t i = 0; i < EAD_COUNT(names); i++)
        if (ead_str_is((ead_str){name, size}, names[i]))
            return names[i];
    return NULL;
}

/* Other fields may be of any size, so they are passed over and not built. A null counts as absent, since
 * tables write a missing cell so. */
static bool read_fields(ead_json_reader *reader, json_t *record) {
    const ead_json_options options = {.numbers = EAD_JSON_KEEP_LONG, .unique_keys = true};
    ead_json_token token;
    while ((token = ead_json_next(reader)) == EAD_JSON_KEY) {
        const char *name = known_name(reader->token);
        if (name && json_object_get(record, name))
            return ead_json_reject(reader, "duplicate object key");
        const ead_json_token first = ead_json_next(reader);
        const bool read = name && first != EAD_JSON_NULL
                              ? json_object_set_new(record, name, ead_json_build(reader, first, options)) == 0
                              : ead_json_skip(reader, first, NULL);
        if (!read)
            return false;
    }
    return token == EAD_JSON_CLOSE && ead_json_end(reader);
}

static ead_status parse(const char *text, size_t size, json_t **out, ead_error *err) {
    ead_json_reader reader = {.text = {text, size}};
    if (ead_json_next(&reader) != EAD_JSON_OBJECT)
        return ead_fail(err, EAD_ERR_FORMAT, "not a record: it is not a JSON object");
    *out = json_object();
    if (*out && read_fields(&reader, *out))
        return EAD_OK;
    const ead_json_fault fault = ead_json_describe(&reader);
    return fault.no_memory ? ead_fail_nomem(err)
                           : ead_fail(err, EAD_ERR_FORMAT, "not a record: %s", fault.text);
}

static ead_status check_versions(const json_t *record, ead_error *err) {
    static const char *const needed[] = {"format",   "numerics", "model", "prompt_ids",
                                         "settings", "index",    "ids"};
    for (size_t i = 0; i < EAD_COUNT(needed); i++)
        if (!json_object_get(record, needed[i]))
            return ead_fail(err, EAD_ERR_FORMAT, "not a record: '%s' is missing", needed[i]);
    int64_t format, numerics;
    if (!ead_json_whole(json_object_get(record, "format"), 1, INT32_MAX, &format) ||
        !ead_json_whole(json_object_get(record, "numerics"), 1, INT32_MAX, &numerics) ||
        !json_is_string(json_object_get(record, "model")))
        return ead_fail(err, EAD_ERR_FORMAT,
                        "not a record: 'format' and 'numerics' must be numbers from 1, and 'model' a string");
    if (format != EAD_RECORD_FORMAT || numerics != EAD_NUMERICS)
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "this version reads format %d with numerics %d; the record needs a later one",
                        EAD_RECORD_FORMAT, EAD_NUMERICS);
    const json_t *grammar = json_object_get(record, "grammar");
    if (grammar && !ead_json_whole(grammar, 1, EAD_GRAMMAR, &(int64_t){0}))
        return ead_fail(err, EAD_ERR_UNSUPPORTED,
                        "this version has grammars up to %d; the record needs another", EAD_GRAMMAR);
    return EAD_OK;
}

/* At least 1 if there are lists at all: a prompt of one token has only a null among them. */
static size_t longest_list(const json_t *lists) {
    size_t longest = lists != NULL;
    for (size_t i = 0; i < json_array_size(lists); i++)
        longest = ead_max(longest, json_array_size(json_array_get(lists, i)));
    return longest;
}

static bool ended_by(const json_t *record, const char *reason) {
    return ead_str_is(ead_json_str(json_object_get(record, "finish_reason")), reason);
}

static const char *const of_prompt[] = {"prompt_logprobs", "prompt_top_logprobs"};
static const char *const of_reply[] = {"ids", "logprobs", "top_logprobs", "sampling_mask"};

static ead_status check_arrays(const json_t *record, const char *const *names, size_t count, ead_error *err) {
    for (size_t i = 0; i < count; i++)
        if (json_object_get(record, names[i]) && !json_is_array(json_object_get(record, names[i])))
            return ead_fail(err, EAD_ERR_FORMAT, "not a record: '%s' is not an array", names[i]);
    return EAD_OK;
}

/* What a rollout says of the run that made the record, or NULL. */
static const json_t *run_of(const json_t *record) {
    return ead_json_member(json_object_get(record, "stats"), "run");
}

/* Takes from the record which logprobs were asked for. It may have lost all of them, but not only some: the
 * rest would make it look checked. */
static ead_status read_logprobs(const json_t *record, ead_request *r, ead_error *err) {
    const json_t *reply = json_object_get(record, "logprobs"), *top = json_object_get(record, "top_logprobs");
    const json_t *prompt = json_object_get(record, "prompt_logprobs");
    const json_t *prompt_top = json_object_get(record, "prompt_top_logprobs"), *run = run_of(record);
    if (!reply && !top && !prompt && !prompt_top)
        return EAD_OK;
    int64_t asked = 0;
    ead_json_whole(json_object_get(run, "top_logprobs"), 0, EAD_MAX_TOP, &asked);
    r->n_top = ead_max((size_t)asked, ead_max(longest_list(top), longest_list(prompt_top)));
    r->logprobs = reply || top || json_is_true(json_object_get(run, "logprobs"));
    r->prompt_logprobs = prompt || prompt_top || json_is_true(json_object_get(run, "prompt_logprobs"));
    const char *missing = NULL;
    if (r->prompt_logprobs && (!prompt || (r->n_top && !prompt_top)))
        missing = prompt ? "prompt_top_logprobs" : "prompt_logprobs";
    if (r->logprobs && (!reply || (r->n_top && !top)))
        missing = reply ? "top_logprobs" : "logprobs";
    return missing
               ? ead_fail(err, EAD_ERR_MISMATCH, "'%s' was erased, though other logprobs were kept", missing)
               : EAD_OK;
}

static ead_status read_request(replay *p, ead_error *err) {
    const json_t *record = p->given;
    ead_request *r = &p->request;
    int64_t index;
    *r = ead_request_defaults();
    EAD_TRY(ead_settings_read(json_object_get(record, "settings"), &p->settings, err));
    r->settings = *p->settings;
    const json_t *grammar = json_object_get(record, "grammar");
    r->settings.constraint.grammar = grammar ? (uint64_t)json_number_value(grammar) : 1;
    EAD_TRY(ead_ids_read(json_object_get(record, "prompt_ids"), "prompt_ids", &p->prompt, err));
    EAD_TRY(ead_ids_read(json_object_get(record, "ids"), "ids", &p->ids, err));
    EAD_TRY(check_arrays(record, of_prompt, EAD_COUNT(of_prompt), err));
    EAD_TRY(check_arrays(record, of_reply, EAD_COUNT(of_reply), err));
    if (r->settings.rule.seed == EAD_FRESH_SEED ||
        !ead_json_whole(json_object_get(record, "index"), 0, UINT32_MAX, &index))
        return ead_fail(err, EAD_ERR_FORMAT, "not a record: it has no seed, or no valid index");

    if (ended_by(record, "cancelled") && run_of(record))
        return ead_fail(err, EAD_ERR_MISMATCH,
                        "it is marked cancelled, but a rollout writes only finished replies");

    /* One token more than recorded is enough to show that a reply was cut short. */
    p->cancelled = ended_by(record, "cancelled") && p->ids.count < ead_max(r->settings.max_tokens, 1);
    r->settings.max_tokens = ead_min(r->settings.max_tokens, p->ids.count + !p->cancelled);
    r->settings.min_tokens = ead_min(r->settings.min_tokens, r->settings.max_tokens);
    r->prompt = p->prompt.data;
    r->n_prompt = p->prompt.count;
    r->first_index = (uint32_t)index;
    r->prediction = p->ids.data;
    r->draft = false;
    return read_logprobs(record, r, err);
}

/* The engine would end the replay where its context does, and so make a true record look false, or a cut one
 * true. */
static ead_status check_room(const replay *p, const ead_engine *engine, ead_error *err) {
    const bool stopped = ended_by(p->given, "stop");
    const size_t reply = stopped ? p->ids.count : p->request.settings.max_tokens;
    const size_t needed = p->prompt.count + reply - (reply > 0); /* the last id is not fed back */
    if (needed <= engine->info.context)
        return EAD_OK;
    return ead_fail(err, EAD_ERR_TOO_LONG,
                    "it cannot be checked here: it needs a context of %zu, but this one holds %zu", needed,
                    engine->info.context);
}

/* Runs the request to its end, or to the first id that differs. */
static ead_status run(replay *p, ead_engine *engine, ead_error *err) {
    while (p->request.n_prediction < p->ids.count &&
           (size_t)p->ids.data[p->request.n_prediction] < engine->model->info.vocab)
        p->request.n_prediction++;
    EAD_TRY(ead_submit(engine, &p->request, &p->reply, err));
    for (bool finished = false; !finished;) {
        ead_choice choice;
        finished = ead_reply_wait(p->reply, p->progress ? 0.05 : -1);
        EAD_TRY(ead_reply_read(p->reply, 0, &choice, err));
        const size_t known = ead_min(choice.n_ids, p->ids.count);
        if (ead_common_prefix(choice.ids, p->ids.data, known) < known)
            ead_reply_cancel(p->reply);
        if (p->progress && !p->progress(p->user, "verifying", finished ? p->ids.count : known, p->ids.count))
            return ead_fail(err, EAD_ERR_CANCELLED, "the replay was cancelled");
    }
    char *text;
    EAD_TRY(ead_reply_record(p->reply, 0, &text, err));
    const ead_status status = parse(text, strlen(text), &p->fresh, err);
    free(text);
    return status;
}

/* Logprobs are float32, however many digits a copy of the record gives them. */
static bool same(const replay *p, const json_t *given, const json_t *fresh) {
    const float exact = (float)json_real_value(fresh);
    if (json_is_real(fresh))
        return json_is_number(given) && ((float)json_number_value(given) == exact ||
                                         ead_is_rounded(p->precision, json_number_value(given), exact));
    if (json_is_integer(fresh))
        return json_is_number(given) && json_number_value(given) == json_number_value(fresh);
    if (!json_is_array(fresh))
        return json_equal(given, fresh);
    bool equal = json_is_array(given) && json_array_size(given) == json_array_size(fresh);
    for (size_t i = 0; equal && i < json_array_size(fresh); i++)
        equal = same(p, json_array_get(given, i), json_array_get(fresh, i));
    return equal;
}

static void describe(ead_buffer *out, const json_t *value) {
    if (json_is_array(value)) { /* of a top list, whose entries are arrays too */
        ead_buffer_add_byte(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            ead_buffer_add_text(out, i ? ", " : "");
            describe(out, json_array_get(value, i));
        }
        ead_buffer_add_byte(out, ']');
    }
    if (json_is_integer(value))
        ead_buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        ead_json_write_double(out, json_real_value(value));
    else if (!json_is_array(value))
        ead_buffer_add_text(out, value ? "something else" : "nothing");
}

/* Names the earliest position at which any of these arrays differs. */
static ead_status compare_arrays(const replay *p, const char *const *names, size_t count, ead_error *err) {
    const char *worst = NULL;
    size_t earliest = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        const json_t *given = json_object_get(p->given, names[i]),
                     *fresh = json_object_get(p->fresh, names[i]);
        size_t at = 0, length = ead_max(json_array_size(given), json_array_size(fresh));
        while (at < length && same(p, json_array_get(given, at), json_array_get(fresh, at)))
            at++;
        if (given && at < length && at < earliest) {
            earliest = at;
            worst = names[i];
        }
    }
    if (!worst)
        return EAD_OK;
    ead_buffer text = {0};
    describe(&text, json_array_get(json_object_get(p->given, worst), earliest));
    ead_buffer_add_text(&text, ", but the replay gives ");
    describe(&text, json_array_get(json_object_get(p->fresh, worst), earliest));
    ead_error_set(err, "position %zu differs: '%s' has %s", earliest, worst, ead_buffer_view(&text).data);
    ead_buffer_free(&text);
    return EAD_ERR_MISMATCH;
}

static ead_status compare_positions(const replay *p, ead_error *err) {
    EAD_TRY(compare_arrays(p, of_prompt, EAD_COUNT(of_prompt), err));
    return compare_arrays(p, of_reply, EAD_COUNT(of_reply), err);
}

static ead_status compare_allowing_rounding(replay *p, ead_error *err) {
    if (compare_positions(p, NULL) == EAD_OK)
        return EAD_OK;
    for (size_t i = 0; i < EAD_COUNT(of_prompt); i++)
        ead_precision_observe(&p->precision, json_object_get(p->given, of_prompt[i]));
    for (size_t i = 0; i < EAD_COUNT(of_reply); i++)
        ead_precision_observe(&p->precision, json_object_get(p->given, of_reply[i]));
    p->unchecked |= EAD_UNCHECKED_DIGITS;
    return compare_positions(p, err);
}

static ead_status compare(replay *p, ead_error *err) {
    static const char *const derived[] = {"digest", "finish_reason", "text"};
    EAD_TRY(compare_allowing_rounding(p, err));
    for (size_t i = 0; i < EAD_COUNT(derived); i++) {
        const json_t *given = json_object_get(p->given, derived[i]);
        const bool excused =
            p->cancelled && ended_by(p->fresh, "length") && strcmp(derived[i], "finish_reason") == 0;
        if (given && !excused && !same(p, given, json_object_get(p->fresh, derived[i])))
            return ead_fail(err, EAD_ERR_MISMATCH, "its ids hold, but '%s' does not follow from them",
                            derived[i]);
    }
    if (p->request.routed_experts &&
        !same(p, json_object_get(p->given, "routed_experts"), json_object_get(p->fresh, "routed_experts")))
        return ead_fail(err, EAD_ERR_MISMATCH, "its ids hold, but the replay chooses other 'routed_experts'");
    return EAD_OK;
}

/* A record that names the model with its tokens as typed is replayed on an engine of that model. */
static ead_status choose_engine(replay *p, ead_engine **engine, ead_error *err) {
    const ead_model *typed = (*engine)->model->as_typed;
    const ead_str named = ead_json_str(json_object_get(p->given, "model"));
    if (!typed || !ead_str_is(named, typed->info.fingerprint) ||
        ead_str_is(named, (*engine)->model->info.fingerprint))
        return EAD_OK;
    ead_engine_options options = ead_engine_defaults();
    options.threads = (*engine)->backend.device ? 0 : (*engine)->info.threads;
    options.screen = EAD_SCREEN_OFF; /* building it would take longer than the replay */
    EAD_TRY(ead_engine_create(typed, &options, &p->own_engine, err));
    *engine = p->own_engine;
    return EAD_OK;
}

static ead_status verify(replay *p, ead_engine *engine, const char *json, size_t size, ead_error *err) {
    EAD_TRY(parse(json, size, &p->given, err));
    EAD_TRY(choose_engine(p, &engine, err));
    EAD_TRY(check_versions(p->given, err));
    EAD_TRY(ead_origin_find(engine->model, p->given, &p->adapter, err));
    EAD_TRY(read_request(p, err));
    p->request.adapter = p->adapter.name[0] ? p->adapter.name : NULL;
    p->request.routed_experts = engine->model->info.n_experts && json_object_get(p->given, "routed_experts");
    p->request.sampling_mask = json_is_array(json_object_get(p->given, "sampling_mask"));
    EAD_TRY(check_room(p, engine, err));
    EAD_TRY(run(p, engine, err));
    if (!ead_json_is_word(json_object_get(p->given, "model"), p->reply->fingerprint))
        return ead_blame(
            err, "model",
            ead_fail(err, EAD_ERR_MISMATCH, "it was made with the weights that were just replaced"));
    EAD_TRY(compare(p, err));
    if (!p->request.logprobs && (p->ids.count || !p->request.prompt_logprobs))
        p->unchecked |= EAD_UNCHECKED_LOGPROBS;
    if (p->cancelled)
        p->unchecked |= EAD_UNCHECKED_END;
    const ead_tokens prompt = {p->prompt.data, p->prompt.count};
    return ead_prompt_check(engine->model, p->given, prompt, p->settings->constraint.tools, &p->unchecked,
                            err);
}

ead_status ead_audit_record(ead_engine *engine, const char *json, size_t size, ead_progress_fn *progress,
                            void *user, uint32_t *unchecked, ead_error *err) {
    replay p = {.progress = progress, .user = user};
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    const ead_status status = verify(&p, engine, json, size, err);
    ead_float_modes_leave(&modes);
    *unchecked = status == EAD_OK ? p.unchecked : 0;
    ead_reply_free(p.reply);
    ead_engine_free(p.own_engine);
    free(p.settings);
    free(p.prompt.data);
    free(p.ids.data);
    json_decref(p.given);
    json_decref(p.fresh);
    return status;
}

ead_status ead_verify_record(ead_engine *engine, const char *json, size_t size, ead_progress_fn *progress,
                             void *user, ead_error *err) {
    uint32_t unchecked;
    return ead_audit_record(engine, json, size, progress, user, &unchecked, err);
}
