/* Runs one fixed prompt of 200 tokens under a salt, and prints how many positions snapshots gave it.
 *
 *     drive_salted MODEL FOLDER SALT */
#include "eadem/eadem.h"
#include "support/require.h"

int main(int argc, char **argv) {
    REQUIRE(argc == 4);
    ead_model *model;
    REQUIRE(ead_model_load(argv[1], &(ead_model_options){.threads = 1}, &model, NULL) == EAD_OK);
    ead_engine_options options = ead_engine_defaults();
    options.threads = 1;
    options.cache_bytes = 8 << 20;
    options.cache_dir = argv[2];
    ead_engine *engine;
    REQUIRE(ead_engine_create(model, &options, &engine, NULL) == EAD_OK);

    static const int32_t prompt[200] = {1, 2, 3};
    ead_request request = ead_request_defaults();
    request.prompt = prompt;
    request.n_prompt = sizeof prompt / sizeof *prompt;
    request.settings.max_tokens = 1;
    request.cache_salt = argv[3];
    ead_reply *reply;
    REQUIRE(ead_submit(engine, &request, &reply, NULL) == EAD_OK);
    while (!ead_reply_wait(reply, -1))
        ;
    ead_choice choice;
    REQUIRE(ead_reply_read(reply, 0, &choice, NULL) == EAD_OK);
    printf("%zu\n", choice.cached);
    ead_reply_free(reply);
    ead_engine_free(engine);
    ead_model_free(model);
    return 0;
}
