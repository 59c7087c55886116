#include "engine/embedding.h"

#include <math.h>

#include "kernels/math.h"

#define LEAST_LENGTH 1e-12 /* as in PyTorch's normalize */

size_t ead_embedding_lead(const ead_model *model, const ead_request *r) {
    if (r->task == EAD_GIVE_HIDDEN)
        return r->dimensions / model->outline.head_width - 1;
    return model->embedder.pooling == EAD_POOL_LAST && !model->outline.is_encoder ? 0 : r->n_prompt - 1;
}

static void scale_to_unit(float *x, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += (double)x[i] * x[i];
    const double length = fmax(sqrt(sum), LEAST_LENGTH);
    for (size_t i = 0; i < n; i++)
        x[i] = (float)(x[i] / length);
}

static void finish(ead_sequence *s) {
    const ead_request *r = &s->reply->request;
    float *x = s->reply->embedding;
    s->state.finish = EAD_STOPPED;
    for (size_t i = 0; i < r->dimensions; i++) {
        if (r->task != EAD_GIVE_HIDDEN && s->reply->model->embedder.pooling == EAD_POOL_MEAN)
            x[i] /= (float)r->n_prompt;
        if (!isfinite(x[i])) {
            ead_error error;
            ead_sequence_fail(s, ead_fail(&error, EAD_ERR_NUMERIC, "the model's hidden state is not finite"),
                              &error);
            return;
        }
    }
    if (r->finishing == EAD_NORMALISED && r->task == EAD_RERANK)
        x[0] = 1 / (1 + ead_exp(-x[0]));
    else if (r->finishing == EAD_NORMALISED)
        scale_to_unit(x, r->dimensions);
}

static void pool(ead_sequence *s, const float *hidden, size_t first, size_t end) {
    const ead_model *model = s->reply->model;
    const ead_pooling pooling = model->embedder.pooling;
    for (size_t at = first; at < end; at++, hidden += model->outline.head_width)
        if (pooling == EAD_POOL_MEAN || at == (pooling == EAD_POOL_FIRST ? 0 : s->n_tokens - 1))
            for (size_t i = 0; i < s->reply->request.dimensions; i++)
                s->reply->embedding[i] += hidden[i];
}

void ead_embedding_take(ead_sequence *s, const float *hidden, size_t count) {
    const ead_reply *reply = s->reply;
    const size_t last = s->n_tokens - 1, first = last - s->unscored, end = first + count;
    const size_t width = reply->model->outline.head_width;
    if (reply->request.task == EAD_GIVE_HIDDEN)
        memcpy(reply->embedding + reply->request.dimensions - (s->unscored + 1) * width, hidden,
               count * width * sizeof *hidden);
    else
        pool(s, hidden, first, end);
    s->unscored -= ead_min(s->unscored, count);
    if (end > last)
        finish(s);
}

const float *ead_reply_embedding(ead_reply *reply, size_t *count) {
    ead_choice choice;
    const bool is_done = ead_reply_read(reply, 0, &choice, NULL) == EAD_OK && choice.finish == EAD_STOPPED;
    *count = is_done ? reply->request.dimensions : 0;
    return is_done ? reply->embedding : NULL;
}
