/* Random requests, each with the replies that it gets alone, undrafted and from a cold cache. */
#ifndef EAD_TESTS_JOBS_H
#define EAD_TESTS_JOBS_H

#include "base/utf8.h"
#include "eadem/eadem.h"
#include "support/dice.h"
#include "support/require.h"

enum { MOST_LENGTH = 320, MOST_N = 4, MOST_BIAS = 3, STOP_SIZE = 8 };

typedef struct {
    ead_request request; /* it points into the job */
    int32_t prompt[MOST_LENGTH], prediction[MOST_LENGTH], stop_id;
    ead_bias bias[MOST_BIAS];
    char stop_text[STOP_SIZE + 1];
    const char *stop;
    ead_reply *solo[MOST_N];
    ead_choice expected[MOST_N];
} job;

typedef struct {
    const ead_model *model;
    ead_engine *engine; /* with no drafter */
    size_t vocab;
    size_t longest; /* a prompt with its reply */
    bool is_mixture, constrains;
    bool has_schemas; /* among its constraints */
} job_source;

static inline bool is_constrained(const ead_request *request) {
    return request->settings.constraint.regex || request->settings.constraint.json_schema;
}

static inline void free_job(job *j) {
    for (size_t i = 0; i < MOST_N; i++) {
        ead_reply_free(j->solo[i]);
        j->solo[i] = NULL;
    }
}

static inline void run_alone(const job_source *source, job *j, uint32_t i) {
    ead_request request = j->request;
    request.n = 1;
    request.first_index += i;
    request.cache_prompt = false;
    REQUIRE(ead_submit(source->engine, &request, &j->solo[i], NULL) == EAD_OK);
    while (!ead_reply_wait(j->solo[i], -1))
        ;
    REQUIRE(ead_reply_read(j->solo[i], 0, &j->expected[i], NULL) == EAD_OK);
    REQUIRE(j->expected[i].cached == 0 && (j->expected[i].drafted == 0 || is_constrained(&request)));
}

/* Lengths crowd around the edges of pages. */
static inline size_t random_length(uint64_t *dice, size_t most) {
    const size_t length = 1 + random_below(dice, most);
    return one_in(dice, 3) ? ead_max(1, ead_min(most, ead_max(length / 64 * 64 + length % 3, 1) - 1))
                           : length;
}

/* It may continue an earlier prompt and its reply, and may repeat itself. */
static inline void choose_prompt(const job_source *source, uint64_t *dice, job *j, const job *earlier) {
    size_t length = random_length(dice, source->longest * 3 / 4), at = 0;
    if (earlier) {
        const size_t n_prompt = earlier->request.n_prompt, known = n_prompt + earlier->expected[0].n_ids;
        length = one_in(dice, 4) ? n_prompt : length;
        const size_t shared = ead_min(length, one_in(dice, 2) ? known : random_length(dice, known));
        for (; at < shared; at++)
            j->prompt[at] = at < n_prompt ? earlier->prompt[at] : earlier->expected[0].ids[at - n_prompt];
    }
    const size_t period = one_in(dice, 2) ? 1 + random_below(dice, 9) : SIZE_MAX;
    for (; at < length; at++)
        j->prompt[at] = at >= period ? j->prompt[at - period] : (int32_t)random_below(dice, source->vocab);
    j->request.prompt = j->prompt;
    j->request.n_prompt = length;
}

static inline void choose_rule(const job_source *source, uint64_t *dice, job *j) {
    static const float temperatures[] = {0, 0, 0.3f, 1, 1.5f}, biases[] = {-100, -2, 4, 9, 100};
    ead_rule *rule = &j->request.settings.rule;
    rule->seed = random_below(dice, 3);
    rule->temperature = temperatures[random_below(dice, EAD_COUNT(temperatures))];
    rule->top_k = one_in(dice, 5) ? 1 + (uint32_t)random_below(dice, 40) : 0;
    rule->top_p = one_in(dice, 5) ? 0.8f : 1;
    rule->min_p = one_in(dice, 5) ? 0.1f : 0;
    rule->repetition_penalty = one_in(dice, 5) ? 1.3f : 1;
    rule->presence_penalty = one_in(dice, 5) ? 0.7f : 0;
    rule->frequency_penalty = one_in(dice, 5) ? -0.4f : 0;
    rule->processed_logprobs = one_in(dice, 4);
    rule->bias = j->bias;
    rule->n_bias = one_in(dice, 3) ? 1 + random_below(dice, MOST_BIAS) : 0;
    for (size_t i = 0; i < rule->n_bias; i++) {
        j->bias[i].id = (int32_t)(random_below(dice, source->vocab / MOST_BIAS) * MOST_BIAS + i);
        j->bias[i].value = biases[random_below(dice, EAD_COUNT(biases))];
    }
}

/* Stops are taken from the reply that the request gets without them, so that they are met. */
static inline void choose_stops(const job_source *source, uint64_t *dice, job *j) {
    ead_settings *settings = &j->request.settings;
    const ead_choice *plain = &j->expected[0];
    run_alone(source, j, 0);
    if (plain->n_ids && one_in(dice, 3)) {
        j->stop_id = plain->ids[random_below(dice, plain->n_ids)];
        settings->stop_ids = &j->stop_id;
        settings->n_stop_ids = 1;
    }
    const size_t from = random_below(dice, plain->text_size + 1), most = 1 + random_below(dice, STOP_SIZE);
    memcpy(j->stop_text, plain->text + from,
           ead_utf8_valid_prefix(plain->text + from, ead_min(most, plain->text_size - from)));
    j->stop = j->stop_text;
    settings->stop = &j->stop;
    settings->n_stop = j->stop_text[0] != '\0';
    settings->include_stop = one_in(dice, 3);
    free_job(j);
}

/* Right for a while, and then perhaps wrong, or longer than the reply. */
static inline void choose_prediction(const job_source *source, uint64_t *dice, job *j) {
    const ead_choice *reply = &j->expected[0];
    const size_t count = 1 + random_below(dice, reply->n_ids + 8), wrong = random_below(dice, 2 * count);
    for (size_t i = 0; i < count; i++)
        j->prediction[i] =
            i < reply->n_ids && i != wrong ? reply->ids[i] : (int32_t)random_below(dice, source->vocab);
    j->request.prediction = j->prediction;
    j->request.n_prediction = count;
}

/* A constraint may allow only one byte, or only the end. To ban that token would leave the request no reply.
 */
static inline void keep_a_way_through(const job_source *source, job *j) {
    for (ead_bias *bias = j->bias; bias < j->bias + j->request.settings.rule.n_bias; bias++) {
        size_t size;
        ead_token_bytes(source->model, bias->id, &size);
        if (bias->value == -100 && (size == 1 || !ead_token_is_text(source->model, bias->id)))
            bias->value = -99;
    }
}

static inline void choose_constraint(const job_source *source, uint64_t *dice, job *j) {
    static const char *const patterns[] = {"[a-z ]*", "(the [a-z]{1,6} )+is\\.", "[0-9]{3}( and [a-z]+)*"};
    static const char schema[] =
        "{\"type\": \"object\", \"required\": [\"a\", \"b\"], \"properties\": {"
        "\"a\": {\"type\": \"string\", \"pattern\": \"^[a-z]{1,4}$\"},"
        "\"b\": {\"type\": \"array\", \"items\": {\"enum\": [1, \"x\", null]}, \"uniqueItems\": true}}}";
    ead_constraint *constraint = &j->request.settings.constraint;
    keep_a_way_through(source, j);
    if (source->has_schemas && one_in(dice, 2))
        constraint->json_schema = schema;
    else
        constraint->regex = patterns[random_below(dice, EAD_COUNT(patterns))];
}

/* Makes jobs[index], which may share a prefix with one before it. */
static inline void make_job(const job_source *source, uint64_t *dice, job *jobs, size_t index) {
    job *j = &jobs[index];
    *j = (job){.request = ead_request_defaults()};
    ead_request *r = &j->request;
    choose_prompt(source, dice, j, index && !one_in(dice, 3) ? &jobs[random_below(dice, index)] : NULL);
    choose_rule(source, dice, j);
    const size_t room = ead_min(source->longest - r->n_prompt + 1, source->longest * 2 / 5);
    r->settings.max_tokens = one_in(dice, 12) ? 0 : one_in(dice, 4) ? room : 1 + random_below(dice, room);
    r->settings.ignore_eos = one_in(dice, 2);
    r->n = one_in(dice, 4) ? 2 + (uint32_t)random_below(dice, MOST_N - 1) : 1;
    r->first_index = (uint32_t)random_below(dice, 3);
    r->logprobs = !one_in(dice, 4);
    r->prompt_logprobs = one_in(dice, r->settings.max_tokens ? 6 : 2);
    r->n_top =
        (r->logprobs || r->prompt_logprobs) && one_in(dice, 3) ? random_below(dice, EAD_MAX_TOP + 1) : 0;
    r->draft = !one_in(dice, 8);
    r->cache_prompt = !one_in(dice, 6);
    r->routed_experts = source->is_mixture && r->settings.max_tokens && !one_in(dice, 3);
    if (source->constrains && !r->settings.ignore_eos && one_in(dice, 2))
        choose_constraint(source, dice, j);
    else if (one_in(dice, 3))
        choose_stops(source, dice, j);
    for (uint32_t i = 0; i < r->n; i++)
        run_alone(source, j, i);
    if (one_in(dice, 6))
        choose_prediction(source, dice, j);
}

static inline bool same_bits(const void *a, const void *b, size_t size) {
    return size == 0 || memcmp(a, b, size) == 0;
}

static inline void check_routes(const job *j, ead_reply *reply, size_t i) {
    const ead_routes got = ead_reply_routes(reply, i), want = ead_reply_routes(j->solo[i], 0);
    const size_t n_positions = j->request.routed_experts ? j->request.n_prompt + j->expected[i].n_ids - 1 : 0;
    REQUIRE(got.n_positions == n_positions && want.n_positions == n_positions);
    REQUIRE(same_bits(got.experts, want.experts,
                      n_positions * got.n_layers * got.n_chosen * sizeof *got.experts));
}

/* A finished choice must equal its solo run, and a running or cancelled one must be the start of it. */
static inline ead_choice check_choice(const job *j, ead_reply *reply, size_t i) {
    const ead_request *r = &j->request;
    const ead_choice *want = &j->expected[i];
    ead_choice got;
    REQUIRE(ead_reply_read(reply, i, &got, NULL) == EAD_OK);
    REQUIRE(got.n_ids <= want->n_ids && same_bits(got.ids, want->ids, got.n_ids * sizeof *got.ids));
    if (r->logprobs) {
        REQUIRE(same_bits(got.logprobs, want->logprobs, got.n_ids * sizeof *got.logprobs));
        REQUIRE(same_bits(got.top, want->top, got.n_ids * r->n_top * sizeof *got.top));
    }
    if (got.prompt_logprobs) {
        REQUIRE(same_bits(got.prompt_logprobs, want->prompt_logprobs, r->n_prompt * sizeof(float)));
        REQUIRE(same_bits(got.prompt_top, want->prompt_top, r->n_prompt * r->n_top * sizeof *got.top));
    }
    REQUIRE(ead_utf8_valid_prefix(got.text, got.text_size) == got.text_size);
    REQUIRE(got.finish == EAD_RUNNING || got.text[got.text_size] == '\0');
    if (got.finish == EAD_CANCELLED) {
        /* Its text ends with what was held back: the start of a stop string, and a cut character. */
        const size_t cut = ead_str_ends((ead_str){got.text, got.text_size}, EAD_UTF8_REPLACEMENT) ? 3 : 0;
        REQUIRE(got.text_size - cut <= want->text_size + strlen(j->stop_text));
        REQUIRE(same_bits(got.text, want->text, ead_min(got.text_size - cut, want->text_size)));
        return got;
    }
    REQUIRE(got.text_size <= want->text_size && same_bits(got.text, want->text, got.text_size));
    if (got.finish != EAD_RUNNING) {
        REQUIRE(got.finish == want->finish && got.n_ids == want->n_ids && got.text_size == want->text_size);
        REQUIRE(i > 0 || (got.prompt_logprobs != NULL) == r->prompt_logprobs);
        check_routes(j, reply, i);
    }
    return got;
}

#endif
