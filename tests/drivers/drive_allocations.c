/* Prints how often the engine's threads allocate in each kind of run, the C library's own calls included.
 *
 *     drive_allocations MODEL FOLDER */
#include "base/base.h"
#include "eadem/eadem.h"
#include "support/faults.h"
#include "support/require.h"

enum { PROMPT = 100, REPLY = 300 };

static ead_engine_options options_for(const ead_model *model, ead_draft draft, const char *folder) {
    ead_engine_options options = ead_engine_defaults();
    options.threads = 2;
    options.cache_bytes = 8 << 20;
    options.draft = draft;
    options.draft_model = draft == EAD_DRAFT_MODEL ? model : NULL;
    options.cache_dir = folder;
    return options;
}

static ead_request plain_request(void) {
    static int32_t prompt[PROMPT];
    for (int32_t i = 0; i < PROMPT; i++)
        prompt[i] = 40 + i % 7;
    ead_request request = ead_request_defaults();
    request.prompt = prompt;
    request.n_prompt = PROMPT;
    request.settings.max_tokens = REPLY;
    request.settings.ignore_eos = true;
    request.settings.rule.seed = 1;
    return request;
}

static ead_request laden_request(void) {
    static const ead_bias bias[] = {{5, 3}, {2, -100}};
    static const char *const stop[] = {"never written", "nor this"};
    ead_request request = plain_request();
    request.n = 3;
    request.logprobs = request.prompt_logprobs = true;
    request.n_top = EAD_MAX_TOP;
    request.settings.stop = stop;
    request.settings.n_stop = EAD_COUNT(stop);
    ead_rule *rule = &request.settings.rule;
    rule->bias = bias;
    rule->n_bias = EAD_COUNT(bias);
    rule->repetition_penalty = 1.2f;
    rule->frequency_penalty = 0.1f;
    return request;
}

static void watch(const char *name, const ead_model *model, ead_engine_options options, ead_request request) {
    ead_engine *engine;
    ead_reply *reply;
    REQUIRE(ead_engine_create(model, &options, &engine, NULL) == EAD_OK);
    const long before = fault_background_allocations();
    REQUIRE(ead_submit(engine, &request, &reply, NULL) == EAD_OK);
    while (!ead_reply_wait(reply, -1))
        ;
    const ead_engine_info info = ead_engine_get_info(engine);
    REQUIRE(info.generated == (uint64_t)request.n * REPLY);
    REQUIRE(options.draft == EAD_DRAFT_OFF || info.accepted > 0);
    ead_reply_free(reply);
    ead_engine_free(engine); /* which writes the last snapshots */
    printf("%s %ld\n", name, fault_background_allocations() - before);
}

static void watch_decoding(const ead_model *model, const char *folder) {
    const ead_engine_options undrafted = options_for(model, EAD_DRAFT_OFF, NULL);
    ead_request greedy = plain_request(), filtered = greedy, repeating = greedy;
    greedy.settings.rule.temperature = 0;
    filtered.settings.rule.top_k = 280;
    filtered.settings.rule.top_p = 0.99f;
    filtered.settings.rule.min_p = 1e-4f;
    repeating.settings.rule.bias = &(ead_bias){50, 100};
    repeating.settings.rule.n_bias = 1;
    watch("greedy", model, undrafted, greedy);
    watch("sampled", model, undrafted, plain_request());
    watch("filtered", model, undrafted, filtered);
    watch("logprobs", model, undrafted, laden_request());
    watch("lookup", model, options_for(model, EAD_DRAFT_LOOKUP, NULL), repeating);
    watch("model", model, options_for(model, EAD_DRAFT_MODEL, NULL), plain_request());
    ead_engine_options stored = options_for(model, EAD_DRAFT_OFF, folder);
    watch("snapshots", model, stored, greedy);

    /* Making room in the folder lists it, which shows that the guard sees the engine's thread. */
    stored.cache_dir_bytes = 100 * ead_model_get_info(model).cache_bytes_per_token;
    watch("listing", model, stored, plain_request());
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    ead_model *model;
    REQUIRE(ead_model_load(argv[1], &(ead_model_options){.threads = 1}, &model, NULL) == EAD_OK);
    watch_decoding(model, argv[2]);
    ead_model_free(model);
    return 0;
}
