/* Plugs the head into someone else's decode loop, and prints each token with its logprob.
 *     cc -Iinclude examples/foreign_loop.c build/libeadem-head.a -lm -pthread */
#include <stdio.h>

#include "eadem/head.h"

enum { VOCAB = 64, HIDDEN = VOCAB, PROMPT = 2, LENGTH = 34 };

/* Stands for the other engine's layers. This model expects the next id to be 1, 2 or 3 above the last. */
static void forward(const int32_t *ids, size_t count, float hidden[HIDDEN]) {
    for (int i = 0; i < HIDDEN; i++) {
        int step = (i + VOCAB - ids[count - 1]) % VOCAB;
        hidden[i] = step >= 1 && step <= 3 ? 8 : 0;
    }
}

int main(void) {
    static float weights[VOCAB][HIDDEN]; /* the model's output matrix, in any ead_type */
    for (int id = 0; id < VOCAB; id++)
        weights[id][id] = 1;

    ead_head_options options = ead_head_defaults();
    options.n_logits = VOCAB;
    options.weights = weights;
    options.type = EAD_F32;
    options.hidden = HIDDEN;
    ead_head *head;
    ead_error err;
    ead_status status = ead_head_create(&options, &head, &err);

    ead_rule rule = ead_rule_defaults();
    rule.top_p = 0.9f;
    rule.seed = 42;
    rule.bias = (const ead_bias[]){{13, EAD_BAN}, {20, 5}};
    rule.n_bias = 2;

    int32_t ids[LENGTH] = {0, 1};
    for (size_t n = PROMPT; status == EAD_OK && n < LENGTH; n++) {
        float hidden[HIDDEN], logprob;
        forward(ids, n, hidden);
        ead_head_row row = {
            .want = EAD_WANT_LOGPROB, .rule = &rule, .ids = ids, .n_ids = n, .n_prompt = PROMPT};
        status = ead_head_from_hidden(head, hidden, HIDDEN, &row, 1, &ids[n], &logprob, &err);
        if (status == EAD_OK)
            status = ead_id_status(ids[n], &err); /* a row can fail alone */
        if (status == EAD_OK)
            printf("%d %.4f\n", ids[n], logprob);
    }
    if (status != EAD_OK)
        fprintf(stderr, "%s\n", err.message);
    ead_head_free(head);
    return status != EAD_OK;
}
