/* Continues a text with the engine, printing the reply as it arrives. Usage: generate MODEL TEXT */
#include <stdio.h>
#include <string.h>

#include "eadem/eadem.h"

static ead_status print_reply(ead_engine *engine, ead_tokens prompt, ead_error *err) {
    ead_request request = ead_request_defaults();
    request.prompt = prompt.ids;
    request.n_prompt = prompt.count;
    request.settings.max_tokens = 32;
    request.settings.rule.temperature = 0.7f;
    request.settings.rule.seed = 1;

    ead_reply *reply;
    ead_status status = ead_submit(engine, &request, &reply, err);
    size_t printed = 0;
    for (bool done = false; status == EAD_OK && !done;) {
        done = ead_reply_wait(reply, -1);
        ead_choice choice;
        status = ead_reply_read(reply, 0, &choice, err);
        if (choice.text_size > printed)
            printed += fwrite(choice.text + printed, 1, choice.text_size - printed, stdout);
        fflush(stdout);
    }
    putchar('\n');
    ead_reply_free(reply);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: generate MODEL TEXT\n", stderr);
        return 2;
    }
    ead_model *model;
    ead_engine *engine = NULL;
    ead_tokens prompt = {0};
    ead_error err;
    const bool ok = ead_model_load(argv[1], NULL, &model, &err) == EAD_OK &&
                    ead_tokenize(model, argv[2], strlen(argv[2]), true, &prompt, &err) == EAD_OK &&
                    ead_engine_create(model, NULL, &engine, &err) == EAD_OK &&
                    print_reply(engine, prompt, &err) == EAD_OK;
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    ead_free(prompt.ids);
    ead_engine_free(engine);
    ead_model_free(model);
    return !ok;
}
