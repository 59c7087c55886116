/* vLLM's /inference/v1/generate: ids in, and ids out. Its request is translated into a completion's. */
#include "choices.h"
#include "logprobs.h"

/* ---- The reply ---- */

static void write_entry(ead_buffer *out, ead_top entry, size_t rank) {
    ead_buffer_printf(out, "{\"token_id\":%d,\"token\":\"token_id:%d\"", entry.id, entry.id);
    write_value(out, ",\"logprob\":", logprob_json(entry.logprob));
    write_value(out, ",\"rank\":", rank ? json_integer((json_int_t)rank) : json_null());
}

/* A top list begins with the token that was drawn. That has no rank if it is not among the likeliest. */
static void write_position(ead_buffer *out, const job *j, const ead_choice *c, size_t at) {
    const ead_top drawn = {c->ids[at], c->logprobs[at]}, *top = c->top + at * j->order.request.n_top;
    size_t rank = 0;
    for (size_t k = 0; k < j->order.n_top; k++)
        rank = top[k].id == drawn.id ? k + 1 : rank;
    write_entry(out, drawn, rank);
    ead_buffer_add_text(out, ",\"top_logprobs\":[");
    write_entry(out, drawn, rank);
    for (size_t k = 0; k < j->order.n_top && top[k].id >= 0; k++) {
        if (top[k].id == drawn.id)
            continue;
        ead_buffer_add_text(out, "},");
        write_entry(out, top[k], k + 1);
    }
    ead_buffer_add_text(out, "}]}");
}

/* What choice i has gained since it was last written. */
static void write_choice(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    progress *p = &j->progress[i];
    ead_buffer_printf(out, "{\"index\":%zu,\"finish_reason\":%s", i, finish_json(c->finish));
    write_ids(out, ",\"token_ids\":", c->ids + p->ids, c->n_ids - p->ids);
    ead_buffer_add_text(out,
                        j->order.request.logprobs ? ",\"logprobs\":{\"content\":[" : ",\"logprobs\":null");
    for (size_t at = p->ids; j->order.request.logprobs && at < c->n_ids; at++) {
        ead_buffer_add_text(out, comma(at - p->ids));
        write_position(out, j, c, at);
    }
    ead_buffer_add_text(out, j->order.request.logprobs ? "]}" : "");
    if (c->finish != EAD_RUNNING)
        write_choice_extras(out, j, i);
    ead_buffer_add_byte(out, '}');
    p->ids = c->n_ids;
}

static void open_envelope(ead_buffer *out, const job *j) {
    const json_t *given = j->state;
    write_string(out, "{\"request_id\":", given ? ead_json_str(given) : ead_str_of(j->id));
    ead_buffer_add_text(out, ",\"output_mode\":\"tokens\"");
    open_choices(out, j);
}

static void write_whole(ead_buffer *out, job *j) {
    ead_choice c = {0};
    open_envelope(out, j);
    for (size_t i = 0; i < j->n_choices; i++) {
        job_read(j, i, &c);
        ead_buffer_add_text(out, comma(i));
        write_choice(out, j, i, &c);
    }
    ead_buffer_add_byte(out, ']');
    write_prompt_logprobs(out, j, j->prompts, &c);
    if (j->order.return_ids)
        write_ids(out, ",\"prompt_token_ids\":", j->prompts->tokens.ids, j->prompts->tokens.count);
    write_usage(out, j);
    ead_buffer_add_byte(out, '}');
}

static void write_news(ead_buffer *out, job *j, size_t i, const ead_choice *c) {
    if (c->finish == EAD_RUNNING && c->n_ids == j->progress[i].ids)
        return;
    ead_buffer_add_text(out, "data: ");
    open_envelope(out, j);
    write_choice(out, j, i, c);
    ead_buffer_add_text(out, "]}\n\n");
}

static void write_end(ead_buffer *out, job *j) {
    if (j->order.include_usage) {
        ead_buffer_add_text(out, "data: ");
        open_envelope(out, j);
        ead_buffer_add_byte(out, ']');
        write_usage(out, j);
        ead_buffer_add_text(out, "}\n\n");
    }
    ead_buffer_add_text(out, LAST_EVENT);
}

static void free_request_id(void *id) {
    json_decref(id);
}

static const protocol generate_protocol = {
    .write_whole = write_whole,
    .write_news = write_news,
    .write_end = write_end,
    .write_failure = write_failure_event,
    .write_ping = write_ping_comment,
    .out_of_memory = "data: " OUT_OF_MEMORY_JSON "\n\n" LAST_EVENT,
    .shows_abort = true,
    .free_state = free_request_id,
};

/* ---- The request ---- */

static bool check_request(exchange *x, const json_t *body) {
    static const char *const lacking[] = {"features", "content_parts", "kv_transfer_params", "prompt",
                                          "echo"};
    const json_t *ids = ead_json_member(body, "token_ids"), *mode = ead_json_member(body, "output_mode");
    const json_t *params = ead_json_member(body, "sampling_params"),
                 *id = ead_json_member(body, "request_id");
    if (!json_is_number(json_array_get(ids, 0)))
        return invalid(x, "token_ids", "'token_ids' must be a list of one or more token ids");
    if (params && !json_is_object(params))
        return invalid(x, "sampling_params", "'sampling_params' must be an object");
    if (id && (!ead_json_is_text(id) || ead_json_str(id).size > 1024))
        return invalid(x, "request_id", "'request_id' must be a string of at most 1024 bytes");
    if (mode && !ead_json_is_word(mode, "tokens"))
        return unsupported(x, "output_mode",
                           "'output_mode' can only be \"tokens\"; /v1/completions gives text too");
    for (size_t i = 0; i < EAD_COUNT(lacking); i++)
        if (ead_json_member(body, lacking[i]) || ead_json_member(params, lacking[i]))
            return unsupported(x, lacking[i], "'%s' is not supported here; leave it out", lacking[i]);
    return true;
}

/* Those that are left out are read elsewhere, or concern the text, which this route does not give. */
static void copy_members(json_t **completion, json_t *object) {
    static const char *const left_out[] = {"token_ids",
                                           "sampling_params",
                                           "request_id",
                                           "output_mode",
                                           "detokenize",
                                           "skip_special_tokens",
                                           "spaces_between_special_tokens",
                                           "output_kind"};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (!json_is_null(value) && !ead_is_listed(ead_str_of(key), left_out, EAD_COUNT(left_out)))
            ead_json_put(completion, key, json_incref(value));
}

bool start_generation(exchange *x, json_t *body) {
    job *j = check_request(x, body) ? job_create(x, &generate_protocol, "generate-") : NULL;
    if (!j)
        return false;
    j->list = "token_ids";
    j->state = json_incref(ead_json_member(body, "request_id"));
    json_t *completion = json_pack("{s:O}", "prompt", ead_json_member(body, "token_ids"));
    copy_members(&completion, body);
    copy_members(&completion, ead_json_member(body, "sampling_params"));
    const bool submitted = completion ? job_submit_completion(j, completion, TOKENS_ONLY) : no_memory(x);
    json_decref(completion);
    return job_hand_over(j, submitted);
}
