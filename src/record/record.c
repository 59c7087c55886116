/* Writes a finished choice as a record, and the settings that a request's records would have. */
#include <inttypes.h>
#include <stdio.h>

#include "base/float_modes.h"
#include "base/hash.h"
#include "base/json_write.h"
#include "base/reply_json.h"
#include "engine/engine.h"
#include "engine/reply.h"
#include "engine/request.h"
#include "engine/settings.h"
#include "engine/settings_json.h"

void ead_digest(const int32_t *ids, size_t count, char out[17]) {
    snprintf(out, 17, "%016" PRIx64, (uint64_t)XXH3_64bits(ids, count * sizeof *ids));
}

/* Logits of opposite extremes can be further apart than a float reaches, and JSON has no infinity. */
static float within_json(float logprob) {
    return logprob < -0x1.fffffep127f ? -0x1.fffffep127f : logprob;
}

double ead_short_double(float value) {
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    const double result = ead_shortest_double(within_json(value));
    ead_float_modes_leave(&modes);
    return result;
}

static void write_logprob(ead_buffer *out, float logprob) {
    ead_json_write_float(out, within_json(logprob));
}

static void write_top(ead_buffer *out, const ead_top *top, size_t n_top) {
    ead_buffer_add_byte(out, '[');
    for (size_t i = 0; i < n_top && top[i].id >= 0; i++) {
        ead_buffer_printf(out, "%s[%d,", i ? "," : "", top[i].id);
        write_logprob(out, top[i].logprob);
        ead_buffer_add_byte(out, ']');
    }
    ead_buffer_add_byte(out, ']');
}

/* Entries before `first` are null. */
static void write_logprobs(ead_buffer *out, const char *prefix, const float *logprobs, const ead_top *top,
                           size_t n_top, size_t first, size_t count) {
    for (int lists = 0; lists <= (n_top > 0); lists++) {
        ead_buffer_printf(out, ",\"%s%slogprobs\":[", prefix, lists ? "top_" : "");
        for (size_t i = 0; i < count; i++) {
            ead_buffer_add_text(out, i ? "," : "");
            if (i < first)
                ead_buffer_add_text(out, "null");
            else if (lists)
                write_top(out, top + i * n_top, n_top);
            else
                write_logprob(out, logprobs[i]);
        }
        ead_buffer_add_byte(out, ']');
    }
}

static void write_record(ead_buffer *out, ead_reply *reply, size_t i, const ead_choice *c) {
    static const char *const reasons[] = {
        [EAD_STOPPED] = "stop", [EAD_LENGTH] = "length", [EAD_CANCELLED] = "cancelled"};
    const ead_request *r = &reply->request;
    ead_buffer_printf(out, "{\"format\":%d,\"numerics\":%d,", EAD_RECORD_FORMAT, EAD_NUMERICS);
    if (reply->names_grammar)
        ead_buffer_printf(out, "\"grammar\":%d,", (int)r->settings.constraint.grammar);
    ead_buffer_printf(out, "\"model\":\"%s\",\"prompt_ids\":", reply->fingerprint);
    ead_json_write_ids(out, r->prompt, r->n_prompt);
    ead_buffer_add_text(out, ",\"settings\":");
    ead_settings_write(out, &r->settings);
    ead_buffer_printf(out, ",\"index\":%u,\"ids\":", reply->sequences[i].index);
    ead_json_write_ids(out, c->ids, c->n_ids);
    ead_buffer_add_text(out, ",\"text\":");
    ead_json_write_string(out, (ead_str){c->text, c->text_size}, false);
    ead_buffer_printf(out, ",\"finish_reason\":\"%s\"", reasons[c->finish]);
    if (r->logprobs)
        write_logprobs(out, "", c->logprobs, c->top, r->n_top, 0, c->n_ids);
    if (c->prompt_logprobs)
        write_logprobs(out, "prompt_", c->prompt_logprobs, c->prompt_top, r->n_top, 1, r->n_prompt);
    if (r->routed_experts && ead_is_complete(c->finish)) {
        ead_buffer_add_text(out, ",\"routed_experts\":");
        ead_routes_write(out, ead_reply_routes(reply, i), 0);
    }
    if (r->sampling_mask) {
        ead_buffer_add_text(out, ",\"sampling_mask\":");
        ead_sampling_mask_write(out, ead_reply_sampling_mask(reply, i));
    }
    char digest[17];
    ead_digest(c->ids, c->n_ids, digest);
    ead_buffer_printf(out,
                      ",\"digest\":\"%s\",\"stats\":{\"cached\":%zu,\"drafted\":%zu,\"accepted\":%zu,"
                      "\"head_rows\":%zu",
                      digest, c->cached, c->drafted, c->accepted, c->head_rows);
    if (c->bytes_returned)
        ead_buffer_printf(out, ",\"bytes_returned\":%zu", c->bytes_returned);
    ead_buffer_printf(out, ",\"source\":%s}}", reply->source.data);
}

static ead_status hand_over(ead_buffer *text, char **json, ead_error *err) {
    if (text->failed) {
        ead_buffer_free(text);
        return ead_fail_nomem(err);
    }
    *json = text->data;
    return EAD_OK;
}

ead_status ead_reply_record(ead_reply *reply, size_t i, char **json, ead_error *err) {
    *json = NULL;
    ead_choice choice;
    EAD_TRY(ead_reply_read(reply, i, &choice, err));
    if (choice.finish == EAD_RUNNING)
        return ead_fail(err, EAD_ERR_ARG, "choice %zu has not finished", i);
    if (reply->request.task != EAD_GENERATE)
        return ead_fail(err, EAD_ERR_ARG, "an embedding or a score has no record");
    if (reply->request.forced)
        return ead_fail(err, EAD_ERR_ARG, "a forced reply was not drawn, so it has no record");
    ead_buffer out = {0};
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    write_record(&out, reply, i, &choice);
    ead_float_modes_leave(&modes);
    return hand_over(&out, json, err);
}

static ead_status write_settings(ead_engine *e, ead_request request, char **json, ead_error *err) {
    EAD_TRY(ead_request_resolve(&request, e->model, e->info.context, e->denied, err));
    ead_settings *sorted;
    ead_bias *bias;
    EAD_TRY(ead_request_suppress(&request, e->model, &bias, err));
    const ead_status copied = ead_settings_copy(&request.settings, &sorted, err);
    free(bias);
    EAD_TRY(copied);
    ead_buffer out = {0};
    ead_settings_write(&out, sorted);
    free(sorted);
    return hand_over(&out, json, err);
}

ead_status ead_request_settings(ead_engine *engine, const ead_request *request, char **json, ead_error *err) {
    *json = NULL;
    EAD_TRY(ead_request_check(engine, request, err));
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    const ead_status status = write_settings(engine, *request, json, err);
    ead_float_modes_leave(&modes);
    return status;
}
