/* How well a model predicts a text, and how far its predictions are from another model's. */
#ifndef EADEM_PERPLEXITY_H
#define EADEM_PERPLEXITY_H

#include "eadem/eadem.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { EAD_USUAL_WINDOW = 8192 };

/* The text is read in windows, each of which starts with BOS if the tokenizer adds one. Each token that has
 * any before it is scored once, in the first window that holds it. A zeroed struct has the defaults. */
typedef struct {
    size_t window;             /* tokens; 0: EAD_USUAL_WINDOW, or the engines' context if that is less */
    size_t stride;             /* from one window's start to the next; 0: the most that leaves no token out */
    const char *adapter;       /* of the model; or NULL */
    ead_engine *reference;     /* on a model with the same vocabulary; or NULL */
    ead_progress_fn *progress; /* counts tokens; or NULL */
    void *progress_user;
    uint64_t reserved[4];
} ead_perplexity_options;

/* An error is the standard error, taking the tokens to be independent. */
typedef struct {
    uint64_t tokens, windows, window, stride;
    double nll; /* the mean of minus the logprobs, in nats */
    double perplexity, perplexity_error;

    /* With a reference. */
    double reference_perplexity;
    double kl, kl_error, largest_kl; /* KL(reference || model) over the whole vocabulary, in nats */
    double top_agreement;            /* the share of positions at which both have the same best token */
    uint64_t reserved[4];
} ead_perplexity;

/* `options` may be NULL. */
EAD_API ead_status ead_measure_perplexity(ead_engine *engine, const char *text, size_t size,
                                          const ead_perplexity_options *options, ead_perplexity *out,
                                          ead_error *err);

#ifdef __cplusplus
}
#endif

#endif
