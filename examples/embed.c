/* Prints the embedding of a text, a value on each line. Usage: embed MODEL TEXT */
#include <stdio.h>
#include <string.h>

#include "eadem/eadem.h"

static ead_status print_embedding(ead_engine *engine, ead_tokens prompt, ead_error *err) {
    ead_request request = ead_request_defaults();
    request.task = EAD_EMBED;
    request.prompt = prompt.ids;
    request.n_prompt = prompt.count;

    ead_reply *reply;
    ead_status status = ead_submit(engine, &request, &reply, err);
    if (status != EAD_OK)
        return status;
    while (!ead_reply_wait(reply, -1))
        continue;
    ead_choice choice;
    status = ead_reply_read(reply, 0, &choice, err);
    size_t count;
    const float *values = ead_reply_embedding(reply, &count);
    for (size_t i = 0; i < count; i++)
        printf("%.9g\n", values[i]);
    ead_reply_free(reply);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: embed MODEL TEXT\n", stderr);
        return 2;
    }
    const ead_document document = {.text = {argv[2], strlen(argv[2])}};
    ead_model *model;
    ead_engine *engine = NULL;
    ead_tokens prompt = {0};
    ead_error err;
    const bool ok = ead_model_load(argv[1], NULL, &model, &err) == EAD_OK &&
                    ead_tokenize_document(model, &document, &prompt, &err) == EAD_OK &&
                    ead_engine_create(model, NULL, &engine, &err) == EAD_OK &&
                    print_embedding(engine, prompt, &err) == EAD_OK;
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    ead_free(prompt.ids);
    ead_engine_free(engine);
    ead_model_free(model);
    return !ok;
}
