#include "engine/reply.h"

#include <errno.h>
#include <time.h>

#include "base/carve.h"
#include "base/system.h"

enum { TEXT_BYTES_PER_TOKEN = 12 }; /* several times the usual, so that the text seldom has to move */

static void *carve_copy(ead_carver *c, const void *items, size_t count, size_t item_size) {
    void *copy = ead_carve(c, count, item_size);
    if (copy && count)
        memcpy(copy, items, count * item_size);
    return copy;
}

static void lay_out_sequence(ead_carver *c, ead_reply *reply, const ead_request *r, uint32_t i) {
    const size_t most = r->settings.max_tokens, length = r->n_prompt + most;
    ead_sequence s = {.reply = reply, .index = r->first_index + i, .n_tokens = r->n_prompt};
    s.unscored = i == 0 && r->prompt_logprobs ? r->n_prompt - 1 : 0;
    EAD_CARVE(c, s.tokens, length);
    EAD_CARVE(c, s.lease.pages, ead_div_up(length, EAD_PAGE));
    EAD_CARVE(c, s.draft.lease.pages, ead_div_up(length, EAD_PAGE));
    if (r->logprobs) {
        EAD_CARVE(c, s.logprobs, most);
        EAD_CARVE(c, s.top, most * r->n_top);
    }
    s.lease.owner = s.draft.lease.owner = r->cache_prompt ? 0 : (uintptr_t)reply;
    if (c->base) {
        memcpy(s.tokens, r->prompt, r->n_prompt * sizeof *s.tokens);
        reply->sequences[i] = s;
    }
}

static size_t lay_out(ead_reply *reply, const ead_request *r) {
    ead_carver c = {reply->memory, 0};
    const ead_settings *given = &r->settings;
    ead_settings *own = &reply->request.settings;
    ead_bias *bias = carve_copy(&c, given->rule.bias, given->rule.n_bias, sizeof *bias);
    if (bias)
        ead_bias_sort(bias, given->rule.n_bias);
    own->rule.bias = bias;
    own->stop_ids = carve_copy(&c, given->stop_ids, given->n_stop_ids, sizeof *given->stop_ids);
    const char **stop = ead_carve(&c, given->n_stop, sizeof *stop);
    for (size_t i = 0; i < given->n_stop; i++) {
        const char *copy = carve_copy(&c, given->stop[i], strlen(given->stop[i]) + 1, 1);
        if (stop)
            stop[i] = copy;
    }
    own->stop = stop;
    reply->request.prediction = carve_copy(&c, r->prediction, r->n_prediction, sizeof *r->prediction);
    if (r->prompt_logprobs) {
        EAD_CARVE(&c, reply->prompt_logprobs, r->n_prompt);
        EAD_CARVE(&c, reply->prompt_top, r->n_prompt * r->n_top);
    }
    EAD_CARVE(&c, reply->sequences, r->n);
    for (uint32_t i = 0; i < r->n; i++)
        lay_out_sequence(&c, reply, r, i);
    return c.used;
}

static ead_status set_up(ead_reply *reply, const ead_request *r, ead_error *err) {
    if (!(reply->memory = malloc(lay_out(reply, r))))
        return ead_fail_nomem(err);
    lay_out(reply, r);
    reply->request.prompt = reply->sequences[0].tokens;
    if (r->prompt_logprobs) {
        reply->prompt_logprobs[0] = 0;
        for (size_t i = 0; i < r->n_top; i++)
            reply->prompt_top[i] = (ead_top){EAD_ID_NONE, 0};
    }
    for (ead_sequence *s = reply->sequences; s < reply->sequences + r->n; s++) {
        if (!ead_transcript_init(&s->transcript, TEXT_BYTES_PER_TOKEN * r->settings.max_tokens + 1024))
            return ead_fail_nomem(err);
        s->state = (ead_choice){.ids = s->tokens + r->n_prompt, .logprobs = s->logprobs, .top = s->top};
        s->state.text = s->transcript.text;
        s->shown = s->state;
    }
    return ead_rule_check(&reply->request.settings.rule, reply->model->info.vocab, err);
}

ead_status ead_reply_create(const ead_model *model, const ead_request *request, ead_reply **out,
                            ead_error *err) {
    *out = NULL;
    ead_reply *reply = malloc(sizeof *reply);
    if (!reply)
        return ead_fail_nomem(err);
    *reply = (ead_reply){
        .request = *request, .model = model, .submitted = ead_seconds(), .unfinished = request->n};
    memcpy(reply->fingerprint, model->fingerprint, sizeof reply->fingerprint);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&reply->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&reply->mutex, NULL);

    ead_status status = set_up(reply, request, err);
    if (status == EAD_OK)
        *out = reply;
    else
        ead_reply_destroy(reply);
    return status;
}

void ead_reply_destroy(ead_reply *reply) {
    for (size_t i = 0; reply->sequences && i < reply->request.n; i++)
        ead_transcript_free(&reply->sequences[i].transcript);
    pthread_cond_destroy(&reply->changed);
    pthread_mutex_destroy(&reply->mutex);
    free(reply->memory);
    free(reply);
}

/* ---- The engine's side ---- */

ead_head_row ead_sequence_row(const ead_sequence *s, size_t drafted) {
    const ead_request *r = &s->reply->request;
    return (ead_head_row){
        .want = EAD_WANT_TOKEN,
        .rule = &r->settings.rule,
        .choice = s->index,
        .ids = s->tokens,
        .n_ids = s->n_tokens + drafted,
        .n_prompt = r->n_prompt,
    };
}

static bool contains(const int32_t *ids, size_t count, int32_t id) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

static bool ends_reply(const ead_model *model, const ead_settings *settings, int32_t id) {
    if (contains(settings->stop_ids, settings->n_stop_ids, id) ||
        (!settings->ignore_eos && contains(model->info.end_ids, model->info.n_end_ids, id)))
        return true;
    /* A special token is not part of the text, so a stop string that spells one is matched here. */
    for (size_t i = 0; i < settings->n_stop && ead_tokenizer_is_special(model->tokenizer, id); i++)
        if (ead_str_is(ead_tokenizer_bytes(model->tokenizer, id, false), settings->stop[i]))
            return true;
    return false;
}

void ead_sequence_append(ead_sequence *s, int32_t id, float logprob) {
    const ead_model *model = s->reply->model;
    const ead_settings *settings = &s->reply->request.settings;
    const bool ends = ends_reply(model, settings, id);
    if ((!ends || settings->include_stop) && !ead_tokenizer_is_special(model->tokenizer, id) &&
        !ead_transcript_add(&s->transcript, ead_tokenizer_bytes(model->tokenizer, id, false), settings)) {
        ead_error error;
        ead_sequence_fail(s, ead_fail_nomem(&error), &error);
        return;
    }
    if (s->logprobs)
        s->logprobs[ead_sequence_generated(s)] = logprob;
    s->tokens[s->n_tokens++] = id;
    if (ends || s->transcript.stopped)
        s->state.finish = EAD_STOPPED;
    else if (ead_sequence_generated(s) == settings->max_tokens)
        s->state.finish = EAD_LENGTH;
}

void ead_sequence_fail(ead_sequence *s, ead_status status, const ead_error *error) {
    s->state.finish = EAD_FAILED;
    s->status = status;
    s->error = *error;
}

void ead_sequence_publish(ead_sequence *s) {
    ead_reply *reply = s->reply;
    ead_choice *state = &s->state;
    const bool finished = state->finish != EAD_RUNNING;
    const double elapsed = ead_seconds() - reply->submitted;
    if (finished)
        ead_transcript_close(&s->transcript);
    if (state->n_ids == 0)
        state->prefill_seconds = elapsed;
    else if (state->n_ids < ead_sequence_generated(s))
        state->decode_seconds = elapsed - state->prefill_seconds;
    state->n_ids = ead_sequence_generated(s);
    state->text = s->transcript.text;
    state->text_size = s->transcript.released;

    pthread_mutex_lock(&reply->mutex);
    s->shown = *state;
    reply->scored |= s == reply->sequences && s->unscored == 0;
    reply->news = true;
    reply->unfinished -= finished;
    const bool orphan = reply->abandoned && reply->unfinished == 0;
    pthread_cond_broadcast(&reply->changed);
    pthread_mutex_unlock(&reply->mutex);
    if (orphan)
        ead_reply_destroy(reply);
}

/* ---- The reader's side ---- */

bool ead_reply_wait(ead_reply *reply, double seconds) {
    const bool forever = !(seconds >= 0 && seconds < 1e9);
    const double until = forever ? 0 : ead_seconds() + seconds;
    const struct timespec deadline = {(time_t)until, (long)((until - (double)(time_t)until) * 999999999)};
    pthread_mutex_lock(&reply->mutex);
    for (int code = 0; !reply->news && reply->unfinished && code != ETIMEDOUT;)
        code = forever ? pthread_cond_wait(&reply->changed, &reply->mutex)
                       : pthread_cond_timedwait(&reply->changed, &reply->mutex, &deadline);
    reply->news = false;
    const bool finished = reply->unfinished == 0;
    pthread_mutex_unlock(&reply->mutex);
    return finished;
}

ead_status ead_reply_read(ead_reply *reply, size_t i, ead_choice *out, ead_error *err) {
    *out = (ead_choice){0};
    if (i >= reply->request.n)
        return ead_fail(err, EAD_ERR_ARG, "choice %zu was asked for, but the reply has %u", i,
                        reply->request.n);
    const ead_sequence *s = &reply->sequences[i];
    pthread_mutex_lock(&reply->mutex);
    *out = s->shown;
    if (reply->scored) {
        out->prompt_logprobs = reply->prompt_logprobs;
        out->prompt_top = reply->prompt_top;
    }
    pthread_mutex_unlock(&reply->mutex);
    return out->finish == EAD_FAILED ? ead_fail(err, s->status, "%s", s->error.message) : EAD_OK;
}

const ead_settings *ead_reply_settings(const ead_reply *reply) {
    return &reply->request.settings;
}

void ead_reply_cancel(ead_reply *reply) {
    reply->cancelled = true;
}

void ead_reply_free(ead_reply *reply) {
    if (!reply)
        return;
    ead_reply_cancel(reply);
    pthread_mutex_lock(&reply->mutex);
    reply->abandoned = true;
    const bool finished = reply->unfinished == 0;
    pthread_mutex_unlock(&reply->mutex);
    if (finished)
        ead_reply_destroy(reply);
}
