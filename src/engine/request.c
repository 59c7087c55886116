#include "engine/request.h"

#include "base/system.h"
#include "base/utf8.h"
#include "engine/message.h"
#include "engine/settings.h"
#include "head/rows.h"
#include "text/conventions.h"

enum { MOST_STOPS = 256, LONGEST_STOP = 1024 };

ead_constraint ead_constraint_defaults(void) {
    return (ead_constraint){.parallel_tool_calls = true, .thinking_budget = EAD_NO_BUDGET};
}

ead_request ead_request_defaults(void) {
    ead_request request = {.n = 1, .draft = true, .cache_prompt = true};
    request.settings.rule = ead_rule_defaults();
    request.settings.rule.seed = EAD_FRESH_SEED;
    request.settings.max_tokens = EAD_FILL_CONTEXT;
    request.settings.constraint = ead_constraint_defaults();
    return request;
}

/* ---- Capabilities ---- */

typedef struct {
    const char *name;
    const char *field;   /* of the request, if that needs the capability */
    const char *lacking; /* why the model cannot have it, or NULL */
} capability;

static const char *when(bool condition, const char *text, const char *otherwise) {
    return condition ? text : otherwise;
}

/* NULL if the model can do the task. */
static const char *why_not(const ead_model *model, ead_task task) {
    if (model->info.tasks >> task & 1)
        return NULL;
    if (model->outline.scores)
        return "the model only reranks";
    if (task == EAD_GENERATE)
        return "the model only embeds";
    return task == EAD_RERANK ? "the model is no reranker" : model->embedder.lack.message;
}

/* The one table. A request that names its tool format or its reasoning needs no template to have them. */
static capability look_up(ead_capability which, const ead_request *r, const ead_model *whole) {
    const ead_model_info *model = &whole->info;
    const ead_settings *s = &r->settings;
    const ead_rule *rule = &s->rule;
    const ead_constraint *c = &s->constraint;
    const char *endless = when(model->n_end_ids == 0, "the model has no end token", NULL);
    const capability table[EAD_LAST_CAPABILITY + 1] = {
        [EAD_CAN_LOGIT_BIAS] = {"logit_bias", when(rule->n_bias > 0, "logit_bias", NULL), NULL},
        [EAD_CAN_PENALTIES] = {"penalties",
                               when(rule->repetition_penalty != 1, "repetition_penalty",
                                    when(rule->presence_penalty != 0, "presence_penalty",
                                         when(rule->frequency_penalty != 0, "frequency_penalty", NULL))),
                               NULL},
        [EAD_CAN_FILTERS] = {"filters",
                             when(rule->top_k > 0, "top_k",
                                  when(rule->top_p != 1, "top_p", when(rule->min_p != 0, "min_p", NULL))),
                             NULL},
        [EAD_CAN_LOGPROBS] = {"logprobs", when(r->logprobs, "logprobs", NULL), NULL},
        [EAD_CAN_PROMPT_LOGPROBS] = {"prompt_logprobs", when(r->prompt_logprobs, "prompt_logprobs", NULL),
                                     NULL},
        [EAD_CAN_N] = {"n", when(r->n > 1, "n", NULL), NULL},
        [EAD_CAN_STOP] = {"stop",
                          when(s->n_stop > 0, "stop", when(s->n_stop_ids > 0, "stop_token_ids", NULL)), NULL},
        [EAD_CAN_PREDICTION] = {"prediction", when(r->n_prediction > 0 || r->predictions, "prediction", NULL),
                                NULL},
        [EAD_CAN_MIN_TOKENS] = {"min_tokens", when(s->min_tokens > 0, "min_tokens", NULL), NULL},
        [EAD_CAN_JSON_SCHEMA] = {"json_schema", when(c->json_schema, "json_schema", NULL), endless},
        [EAD_CAN_REGEX] = {"regex", when(c->regex, "regex", NULL), endless},
        [EAD_CAN_CHOICE] = {"choice", when(c->n_choices > 0, "choice", NULL), endless},
        [EAD_CAN_TOOLS] = {"tools", when(c->tools, "tools", NULL),
                           when(!c->tool_format && !model->tool_format && c->tool_choice != EAD_CALL_REQUIRED,
                                "the chat template has no tools in a known convention, so tool_choice must "
                                "be \"required\" or name one",
                                endless)},
        [EAD_CAN_THINKING_BUDGET] = {"thinking_budget",
                                     when(c->thinking_budget != EAD_NO_BUDGET, "thinking_budget", NULL),
                                     when(c->reasoning <= EAD_REASONING_AUTO && !model->thinks,
                                          "the chat template has no <think> or other reasoning", endless)},
        [EAD_CAN_ROUTED_EXPERTS] = {"routed_experts", when(r->routed_experts, "return_routed_experts", NULL),
                                    when(model->n_experts == 0, "the model is no mixture of experts", NULL)},
        [EAD_CAN_GENERATION] = {"generation", when(r->task == EAD_GENERATE, "prompt", NULL), NULL},
        [EAD_CAN_EMBEDDINGS] = {"embeddings", when(r->task == EAD_EMBED, "task", NULL),
                                why_not(whole, EAD_EMBED)},
        [EAD_CAN_RERANK] = {"rerank", when(r->task == EAD_RERANK, "task", NULL), why_not(whole, EAD_RERANK)},
    };
    capability found = (unsigned)which < EAD_COUNT(table) ? table[which] : (capability){0};
    if (which <= EAD_CAN_GENERATION && why_not(whole, EAD_GENERATE))
        found.lacking = why_not(whole, EAD_GENERATE);
    return found;
}

const char *ead_capability_name(ead_capability which) {
    static const ead_model no_model;
    return look_up(which, &(ead_request){0}, &no_model).name;
}

uint32_t ead_capabilities_of(const ead_model *model, uint32_t denied) {
    uint32_t all = 0;
    for (ead_capability which = 0; which <= EAD_LAST_CAPABILITY; which++)
        all |= (uint32_t)!look_up(which, &(ead_request){0}, model).lacking << which;
    return all & ~denied;
}

static ead_status check_capability(ead_capability which, const ead_request *r, const ead_model *model,
                                   uint32_t denied, ead_error *err) {
    const capability c = look_up(which, r, model);
    if (c.field && which < EAD_CAN_GENERATION && r->task != EAD_GENERATE)
        return ead_refuse(err, c.field, "%s has no meaning for an embedding or a score", c.field);
    if (c.field && (c.lacking || denied >> which & 1))
        return ead_blame(err, c.field,
                         ead_fail(err, EAD_ERR_UNSUPPORTED, "this engine does not offer %s: %s", c.name,
                                  c.lacking ? c.lacking : "it was started without it"));
    return EAD_OK;
}

/* The task's comes first, since its lack explains the others'. */
static ead_status check_capabilities(const ead_request *r, const ead_model *model, uint32_t denied,
                                     ead_error *err) {
    if ((unsigned)r->task > EAD_RERANK || (unsigned)r->finishing > EAD_NORMALISED)
        return ead_fail(err, EAD_ERR_ARG, "task or finishing is none of its type's values");
    EAD_TRY(check_capability((ead_capability)(EAD_CAN_GENERATION + r->task), r, model, denied, err));
    for (ead_capability which = 0; which < EAD_CAN_GENERATION; which++)
        EAD_TRY(check_capability(which, r, model, denied, err));
    return EAD_OK;
}

/* ---- Limits ---- */

static ead_status check_stops(const ead_settings *settings, size_t vocab, ead_error *err) {
    if (settings->n_stop > MOST_STOPS || settings->n_stop_ids > MOST_STOPS)
        return ead_refuse(err, settings->n_stop > MOST_STOPS ? "stop" : "stop_token_ids",
                          "there may be at most %d stop strings, and as many stop ids", MOST_STOPS);
    for (size_t i = 0; i < settings->n_stop; i++) {
        const size_t size = settings->stop && settings->stop[i] ? strlen(settings->stop[i]) : 0;
        if (size == 0 || size > LONGEST_STOP || ead_utf8_valid_prefix(settings->stop[i], size) < size)
            return ead_refuse(err, "stop", "stop string %zu must be 1 to %d bytes of UTF-8", i + 1,
                              LONGEST_STOP);
    }
    return ead_ids_check("stop_token_ids", settings->stop_ids, settings->n_stop_ids, vocab, err);
}

/* The last token drawn is never fed back, so it needs no place in the context. */
static ead_status resolve_length(ead_request *r, size_t context, ead_error *err) {
    ead_settings *s = &r->settings;
    if (r->n_prompt == 0)
        return ead_refuse(err, "prompt", "the prompt is empty");
    if (r->n_prompt > context)
        return ead_blame(err, "prompt",
                         ead_fail(err, EAD_ERR_TOO_LONG,
                                  "the prompt has %zu tokens, but the context holds %zu", r->n_prompt,
                                  context));
    const size_t room = context - r->n_prompt + 1;
    const size_t needed = r->forced ? r->n_prediction : ead_min(s->min_tokens, s->max_tokens);
    if (needed > room)
        return ead_blame(
            err, r->forced ? "prediction" : "min_tokens",
            ead_fail(err, EAD_ERR_TOO_LONG,
                     "the reply needs %zu tokens, but after a prompt of %zu the context of %zu has "
                     "room for %zu",
                     needed, r->n_prompt, context, room));
    s->max_tokens = ead_min(s->max_tokens, room);
    if (s->min_tokens > s->max_tokens)
        return ead_refuse(err, "min_tokens", "min_tokens is %zu, but the reply may have at most %zu",
                          s->min_tokens, s->max_tokens);
    return EAD_OK;
}

/* Stored settings name their version and say all, so they do not depend on the template at hand. Others take
 * the model's convention, and keep it only if it makes a difference. */
static void resolve_convention(ead_request *r, const ead_model *model) {
    ead_constraint *c = &r->settings.constraint;
    const bool is_stored = c->grammar && c->reasoning != EAD_REASONING_AUTO, named = c->tool_format;
    c->grammar = c->grammar ? c->grammar : EAD_GRAMMAR;
    if (!named && (c->tools || (!is_stored && c->grammar > 1)))
        c->tool_format = model->info.tool_format;
    if (c->tools && !c->tool_format) /* ead_tokenize_chat has described it */
        c->tool_format = EAD_TOOLS_HERMES;
    if (c->reasoning == EAD_REASONING_AUTO)
        c->reasoning = ead_reasoning_after(model, c, r->prompt, r->n_prompt);
    const char *opening = ead_convention_of(c->tool_format, EAD_GRAMMAR)->reasoning.open;
    if (!named && !c->tools && (c->reasoning == EAD_REASONING_OFF || strcmp(opening, EAD_THINK_OPEN) == 0))
        c->tool_format = EAD_TOOLS_UNSET;
}

/* What a constraint says is checked when it is compiled. */
static ead_status resolve_constraint(ead_request *r, const ead_model *model, ead_error *err) {
    ead_constraint *c = &r->settings.constraint;
    if ((unsigned)c->reasoning > EAD_REASONING_OPEN || (unsigned)c->tool_choice > EAD_CALL_REQUIRED ||
        (unsigned)c->tool_format > EAD_LAST_TOOL_FORMAT || c->grammar > EAD_GRAMMAR)
        return ead_fail(err, EAD_ERR_ARG,
                        "reasoning, tool_choice, tool_format or grammar is none of its type's values");
    if (!!c->json_schema + !!c->regex + !!c->n_choices > 1)
        return ead_refuse(err, c->regex ? "regex" : "choice",
                          "give only one of json_schema, regex and choice");
    for (size_t i = 0; i < c->n_choices; i++)
        if (!c->choices || !c->choices[i])
            return ead_refuse(err, "choice", "choice %zu is NULL", i + 1);
    if (c->tool_name && c->tool_choice != EAD_CALL_REQUIRED)
        return ead_refuse(err, "tool_choice", "tool_name needs EAD_CALL_REQUIRED");
    if (c->tool_choice == EAD_CALL_REQUIRED && !c->tools)
        return ead_refuse(err, "tool_choice", "tool_choice asks for a call, but there are no tools");
    resolve_convention(r, model);
    if (c->grammar == 1 && (c->tool_format > EAD_TOOLS_LLAMA3 || c->lenient))
        return ead_fail(err, EAD_ERR_ARG,
                        "grammar 1 has no lenient schemas, and only the Hermes and Llama 3 conventions");
    if (r->settings.ignore_eos && ead_constraint_binds(c))
        return ead_refuse(err, "ignore_eos",
                          "ignore_eos cannot go with a constraint, which ends by an end token");
    return EAD_OK;
}

/* An encoder's positions depend on those after them, so none can be shared. */
static ead_status resolve_task(ead_request *r, const ead_model *model, ead_error *err) {
    if (r->task == EAD_GENERATE)
        return r->dimensions || r->finishing
                   ? ead_refuse(err, "task", "dimensions and finishing are for embeddings and scores")
                   : EAD_OK;
    if (r->dimensions > model->info.dimensions)
        return ead_refuse(err, "dimensions", "dimensions is %zu, but the model gives %zu",
                          (size_t)r->dimensions, (size_t)model->info.dimensions);
    if (r->dimensions == 0)
        r->dimensions = model->info.dimensions;
    if (r->finishing == EAD_AS_PUBLISHED)
        r->finishing = model->embedder.normalises ? EAD_NORMALISED : EAD_UNNORMALISED;
    r->settings.max_tokens = 0;
    r->cache_prompt &= !model->outline.is_encoder;
    return EAD_OK;
}

static ead_status check_predictions(const ead_request *r, size_t vocab, ead_error *err) {
    if (r->predictions && (r->n_prediction || r->forced || r->task != EAD_GENERATE))
        return ead_refuse(err, "prediction", "predictions are for drawn choices, in place of one prediction");
    for (size_t i = 0; r->predictions && i < r->n; i++)
        EAD_TRY(ead_ids_check("prediction", r->predictions[i].ids, r->predictions[i].count, vocab, err));
    return ead_ids_check("prediction", r->prediction, r->n_prediction, vocab, err);
}

static ead_status check_extras(const ead_request *r, size_t vocab, ead_error *err) {
    const ead_head_row draw = {.want = EAD_WANT_TOKEN, .rule = &r->settings.rule};
    if (r->sampling_mask && (r->forced || r->task != EAD_GENERATE || !ead_has_sampling_mask(&draw, vocab)))
        return ead_refuse(
            err, "return_sampling_mask",
            "a sampling mask needs top_k, top_p, min_p or greedy draws; without one, every token "
            "is kept");
    if (r->prompt_ranks && !r->prompt_logprobs)
        return ead_refuse(err, "prompt_logprobs", "the prompt's ranks need its logprobs");
    return EAD_OK;
}

ead_status ead_request_resolve(ead_request *r, const ead_model *model, size_t context, uint32_t denied,
                               ead_error *err) {
    const size_t vocab = model->info.vocab;
    EAD_TRY(EAD_CHECK_RESERVED(r, "ead_request", err));
    EAD_TRY(EAD_CHECK_RESERVED(&r->settings, "ead_settings", err));
    EAD_TRY(EAD_CHECK_RESERVED(&r->settings.constraint, "ead_constraint", err));
    EAD_TRY(check_capabilities(r, model, denied, err));
    EAD_TRY(resolve_task(r, model, err));
    if (r->n == 0 || r->n > EAD_MOST_CHOICES || r->first_index > UINT32_MAX - r->n)
        return ead_refuse(err, "n", "n is %u; it must be from 1 to %d, with indexes that fit 32 bits", r->n,
                          EAD_MOST_CHOICES);
    if (r->n_top > EAD_MAX_TOP || (r->n_top && !r->logprobs && !r->prompt_logprobs))
        return ead_refuse(err, "top_logprobs", "top logprobs need logprobs, and there may be at most %d",
                          EAD_MAX_TOP);
    ead_rule *rule = &r->settings.rule;
    if (rule->n_bias && (!rule->bias || rule->n_bias > vocab))
        return ead_refuse(err, "logit_bias",
                          "logit_bias has no entries, or more than the vocabulary has tokens");
    if (rule->seed == EAD_FRESH_SEED)
        rule->seed = ead_entropy() >> 11;
    if (rule->seed > INT64_MAX)
        return ead_refuse(err, "seed", "the seed must be below 2^63");
    EAD_TRY(resolve_length(r, context, err));
    EAD_TRY(ead_ids_check("prompt", r->prompt, r->n_prompt, vocab, err));
    EAD_TRY(check_predictions(r, vocab, err));
    EAD_TRY(check_extras(r, vocab, err));
    if (r->forced && r->settings.max_tokens != r->n_prediction)
        return ead_refuse(err, "max_tokens", "a forced reply needs max_tokens to equal n_prediction");
    if (r->routed_experts && r->settings.max_tokens == 0 && (!r->prompt_logprobs || r->n > 1))
        return ead_refuse(err, "return_routed_experts",
                          "with max_tokens 0, only one choice that scores the prompt has routed experts");
    r->n_prediction = ead_min(r->n_prediction, r->settings.max_tokens); /* each reply keeps a copy */
    EAD_TRY(check_stops(&r->settings, vocab, err));
    return resolve_constraint(r, model, err);
}

ead_status ead_request_suppress(ead_request *r, const ead_model *model, ead_bias **owned, ead_error *err) {
    ead_rule *rule = &r->settings.rule;
    *owned = NULL;
    if (model->n_suppressed == 0 || r->task != EAD_GENERATE)
        return EAD_OK;
    ead_bias *bias = calloc(rule->n_bias + model->n_suppressed, sizeof *bias);
    if (!bias)
        return ead_fail_nomem(err);
    size_t count = 0;
    for (; count < rule->n_bias; count++)
        bias[count] = rule->bias[count];
    for (size_t i = 0; i < model->n_suppressed; i++) {
        size_t at = 0;
        while (at < rule->n_bias && bias[at].id != model->suppressed[i])
            at++;
        if (at == rule->n_bias)
            bias[count++] = (ead_bias){.id = model->suppressed[i], .value = EAD_BAN};
    }
    *owned = bias;
    rule->bias = bias;
    rule->n_bias = count;
    return EAD_OK;
}

ead_status ead_request_check_rule(const ead_rule *rule, size_t vocab, ead_error *err) {
    EAD_TRY(ead_rule_check(rule, vocab, err));
    size_t banned = 0;
    for (size_t i = 0; i < rule->n_bias; i++)
        banned += rule->bias[i].value == EAD_BAN;
    if (banned == vocab)
        return ead_refuse(err, "logit_bias", "logit_bias bans every token, from 0 to %zu", vocab - 1);
    return EAD_OK;
}

ead_status ead_stop_check(const ead_tokenizer *tokenizer, const char *stop, ead_error *err) {
    ead_id_list ids = {0};
    ead_status status =
        ead_tokenizer_encode(tokenizer, ead_str_of(stop), &(ead_encode_options){0}, &ids, err);
    for (size_t i = 0; status == EAD_OK && i < ids.count; i++) {
        const ead_str token = ead_tokenizer_bytes(tokenizer, ids.data[i], false);
        if (!ead_tokenizer_is_text(tokenizer, ids.data[i], EAD_GRAMMAR) && token.size &&
            !ead_str_is(token, stop) && memmem(stop, strlen(stop), token.data, token.size))
            status = ead_refuse(err, "stop",
                                "the stop string '%.96s' holds the special token %.*s; give that alone", stop,
                                EAD_STR_ARG(token));
    }
    free(ids.data);
    return status;
}
