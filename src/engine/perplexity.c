/* Scores a text window by window. Alone, a window is a forced reply. Beside a reference, both engines give
 * its hidden states, which then go through both heads together. */
#include "eadem/perplexity.h"

#include <math.h>

#include "base/float_modes.h"
#include "engine/engine.h"
#include "head/divergence.h"

/* Welford's running mean. */
typedef struct {
    double count, mean, squares;
} statistic;

static void observe(statistic *s, double value) {
    const double step = value - s->mean;
    s->count++;
    s->mean += step / s->count;
    s->squares += step * (value - s->mean);
}

/* The exponential by its series, which has the same bits under any C library. A loss is never negative. */
static double perplexity_of(double loss) {
    double sum = 1, term = loss;
    for (int n = 2; sum + term > sum; n++) {
        sum += term;
        term *= loss / n;
    }
    return sum;
}

static double standard_error(const statistic *s) {
    return s->count > 1 ? sqrt(s->squares / (s->count - 1) / s->count) : 0;
}

typedef struct {
    ead_engine *engines[EAD_SIDES]; /* the reference may be NULL */
    ead_perplexity_options o;
    ead_tokens text;
    size_t n_opening; /* 1 for BOS, or 0 */
    int32_t *window;
    size_t n_window, n_scored; /* the last so many of the window in hand */

    ead_reply *replies[EAD_SIDES];
    ead_weight_set *weights[EAD_SIDES];
    ead_pool *pool;
    ead_divergence *divergences;

    statistic losses[EAD_SIDES], kl, agreement;
    double largest_kl;
    size_t windows;
} measurement;

static ead_status report(const measurement *m, size_t more, ead_error *err) {
    const size_t done = (size_t)m->losses[EAD_COMPARED].count + more,
                 total = m->text.count + m->n_opening - 1;
    if (m->o.progress && !m->o.progress(m->o.progress_user, "scoring", done, total))
        return ead_fail(err, EAD_ERR_CANCELLED, "scoring was cancelled");
    return EAD_OK;
}

static ead_status await(const measurement *m, size_t side, ead_choice *choice, ead_error *err) {
    for (bool finished = false; !finished;) {
        finished = ead_reply_wait(m->replies[side], m->o.progress ? 0.1 : -1);
        EAD_TRY(ead_reply_read(m->replies[side], 0, choice, err));
        EAD_TRY(report(m, choice->n_ids, err));
    }
    if (choice->finish == EAD_CANCELLED)
        return ead_fail(err, EAD_ERR_CANCELLED, "scoring was cancelled");
    if (strcmp(m->replies[side]->state_name, m->weights[side]->state_name) != 0)
        return ead_fail(err, EAD_ERR_MISMATCH, "the weights were updated while the text was being scored");
    return EAD_OK;
}

static ead_request request_for(const measurement *m, size_t side, size_t n_prompt) {
    ead_request r = ead_request_defaults();
    r.prompt = m->window;
    r.n_prompt = n_prompt;
    r.adapter = side == EAD_COMPARED ? m->o.adapter : NULL;
    r.cache_prompt = false;
    return r;
}

static ead_status score_alone(measurement *m, ead_error *err) {
    ead_request r = request_for(m, EAD_COMPARED, m->n_window - m->n_scored);
    r.prediction = m->window + r.n_prompt;
    r.n_prediction = m->n_scored;
    r.settings.max_tokens = m->n_scored;
    r.forced = true;
    r.logprobs = true;
    ead_choice choice;
    EAD_TRY(ead_submit(m->engines[EAD_COMPARED], &r, &m->replies[EAD_COMPARED], err));
    EAD_TRY(await(m, EAD_COMPARED, &choice, err));
    for (size_t i = 0; i < choice.n_ids; i++)
        observe(&m->losses[EAD_COMPARED], -(double)choice.logprobs[i]);
    return EAD_OK;
}

/* The engines take turns, since each has all the cores. */
static ead_status score_beside_reference(measurement *m, ead_error *err) {
    ead_comparison comparison = {
        .vocab = ead_min(m->engines[0]->model->info.vocab, m->engines[1]->model->info.vocab),
        .n_rows = m->n_scored,
        .targets = m->window + m->n_window - m->n_scored,
        .results = m->divergences,
    };
    for (size_t side = 0; side < EAD_SIDES; side++) {
        const ead_request r = request_for(m, side, m->n_window - 1);
        const ead_head_op *head = &m->weights[side]->program.head;
        ead_choice choice;
        EAD_TRY(ead_ids_check("text", comparison.targets, m->n_scored, comparison.vocab, err));
        EAD_TRY(ead_submit_for_hidden(m->engines[side], &r, m->n_scored, &m->replies[side], err));
        EAD_TRY(await(m, side, &choice, err));
        comparison.sides[side] = (ead_head_side){.weights = head->matrix,
                                                 .scale = head->scale,
                                                 .cap = head->cap,
                                                 .hidden = m->replies[side]->embedding};
    }
    EAD_TRY(ead_compare_heads(&comparison, m->pool, err));
    for (const ead_divergence *d = m->divergences; d < m->divergences + m->n_scored; d++) {
        observe(&m->losses[EAD_REFERENCE], -(double)d->logprobs[EAD_REFERENCE]);
        observe(&m->losses[EAD_COMPARED], -(double)d->logprobs[EAD_COMPARED]);
        observe(&m->kl, d->kl);
        observe(&m->agreement, d->same_best);
        m->largest_kl = fmax(m->largest_kl, d->kl);
    }
    return EAD_OK;
}

static void free_replies(measurement *m) {
    for (size_t side = 0; side < EAD_SIDES; side++) {
        ead_reply_free(m->replies[side]);
        m->replies[side] = NULL;
    }
}

static ead_status score_windows(measurement *m, ead_error *err) {
    size_t done = 1 - m->n_opening; /* the text's tokens that are scored, or that nothing predicts */
    for (size_t start = 0; done < m->text.count; start += m->o.stride) {
        const size_t end = ead_min(start + m->o.window - m->n_opening, m->text.count);
        memcpy(m->window + m->n_opening, m->text.ids + start, (end - start) * sizeof *m->window);
        m->n_window = m->n_opening + end - start;
        m->n_scored = end - done;
        EAD_TRY(m->o.reference ? score_beside_reference(m, err) : score_alone(m, err));
        free_replies(m);
        m->windows++;
        done = end;
    }
    return report(m, 0, err);
}

static ead_status settle_windows(measurement *m, ead_error *err) {
    size_t context = m->engines[EAD_COMPARED]->info.context;
    if (m->o.reference)
        context = ead_min(context, m->o.reference->info.context);
    if (m->o.window == 0)
        m->o.window = ead_min(context, EAD_USUAL_WINDOW);
    if (m->o.window < 2 || m->o.window > context)
        return ead_refuse(err, "window", "the window is %zu tokens; it must be from 2 to the context, %zu",
                          m->o.window, context);
    if (m->o.stride == 0)
        m->o.stride = m->o.window - 1;
    if (m->o.stride >= m->o.window)
        return ead_refuse(
            err, "stride",
            "the stride is %zu; it must be less than the window, %zu, or some tokens would have "
            "none before them",
            m->o.stride, m->o.window);
    return EAD_OK;
}

static ead_status read_text(measurement *m, const char *text, size_t size, ead_error *err) {
    const ead_model *model = m->engines[EAD_COMPARED]->model;
    ead_tokens opening;
    EAD_TRY(ead_tokenize(model, "", 0, true, &opening, err));
    m->n_opening = opening.count && opening.ids[0] == model->info.bos;
    free(opening.ids);
    EAD_TRY(ead_tokenize(model, text, size, false, &m->text, err));
    if (m->text.count + m->n_opening < 2)
        return ead_refuse(err, "text", "the text has %zu token%s, which leaves none to predict",
                          m->text.count, m->text.count == 1 ? "" : "s");
    m->window = calloc(m->o.window, sizeof *m->window);
    if (!m->window)
        return ead_fail_nomem(err);
    m->window[0] = model->info.bos;
    return EAD_OK;
}

static ead_status measure(measurement *m, const char *text, size_t size, ead_error *err) {
    EAD_TRY(EAD_CHECK_RESERVED(&m->o, "ead_perplexity_options", err));
    for (size_t side = m->o.reference ? 0 : EAD_COMPARED; side < EAD_SIDES; side++) {
        if (!(m->engines[side]->model->info.tasks >> EAD_GENERATE & 1))
            return ead_fail(err, EAD_ERR_UNSUPPORTED, "the %s predicts no tokens, so it has no perplexity",
                            side == EAD_COMPARED ? "model" : "reference");
        m->weights[side] = ead_weight_set_hold(m->engines[side]->model);
    }
    if (m->o.reference && !ead_model_can_draft_for(m->o.reference->model, m->engines[EAD_COMPARED]->model))
        return ead_refuse(err, "reference",
                          "the reference has another vocabulary; use one of the same family");
    EAD_TRY(settle_windows(m, err));
    EAD_TRY(read_text(m, text, size, err));
    if (m->o.reference) {
        EAD_TRY(ead_pool_create(m->o.reference->backend.device ? 0 : m->o.reference->info.threads, &m->pool,
                                err));
        m->divergences = calloc(m->o.window, sizeof *m->divergences);
        if (!m->divergences)
            return ead_fail_nomem(err);
    }
    return score_windows(m, err);
}

static ead_perplexity conclude(const measurement *m) {
    const statistic *loss = &m->losses[EAD_COMPARED];
    return (ead_perplexity){
        .tokens = (uint64_t)loss->count,
        .windows = m->windows,
        .window = m->o.window,
        .stride = m->o.stride,
        .nll = loss->mean,
        .perplexity = perplexity_of(loss->mean),
        .perplexity_error = perplexity_of(loss->mean) * standard_error(loss),
        .reference_perplexity = m->o.reference ? perplexity_of(m->losses[EAD_REFERENCE].mean) : 0,
        .kl = m->kl.mean,
        .kl_error = standard_error(&m->kl),
        .largest_kl = m->largest_kl,
        .top_agreement = m->agreement.mean,
    };
}

ead_status ead_measure_perplexity(ead_engine *engine, const char *text, size_t size,
                                  const ead_perplexity_options *options, ead_perplexity *out,
                                  ead_error *err) {
    measurement m = {.o = options ? *options : (ead_perplexity_options){0}};
    m.engines[EAD_COMPARED] = engine;
    m.engines[EAD_REFERENCE] = m.o.reference;
    ead_float_modes modes;
    ead_float_modes_enter(&modes);
    const ead_status status = measure(&m, text, size, err);
    *out = status == EAD_OK ? conclude(&m) : (ead_perplexity){0};
    ead_float_modes_leave(&modes);
    free_replies(&m);
    for (size_t side = 0; side < EAD_SIDES; side++)
        ead_weight_set_release(m.weights[side]);
    ead_pool_destroy(m.pool);
    free(m.divergences);
    free(m.window);
    free(m.text.ids);
    return status;
}
