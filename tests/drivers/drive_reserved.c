/* Sets each `reserved` word of each input struct in turn, and prints the structs that were always refused.
 *
 *     drive_reserved model MODEL
 *     drive_reserved device DEVICE */
#include "eadem/perplexity.h"
#include "eadem/rollout.h"
#include "eadem/split.h"
#include "eadem/weights.h"
#include "executor/device/device.h"
#include "support/require.h"

/* `call` may write to `err`. It must fail for the word alone, so it then returns `otherwise` without it. */
#define REFUSES(type, input, call, otherwise)                                         \
    do {                                                                              \
        ead_error err;                                                                \
        for (size_t i = 0; i < EAD_COUNT((input).reserved); i++) {                    \
            (input).reserved[i] = UINT64_C(1) << (i % 2 * 63);                        \
            REQUIRE((call) == EAD_ERR_UNSUPPORTED && strstr(err.message, #type " ")); \
            (input).reserved[i] = 0;                                                  \
        }                                                                             \
        REQUIRE((call) == (otherwise));                                               \
        puts(#type);                                                                  \
    } while (0)

static ead_head_options small_head(void) {
    ead_head_options options = ead_head_defaults();
    options.n_logits = 4;
    options.threads = 1;
    return options;
}

static void check_head(void) {
    ead_head_options options = small_head();
    ead_head *head;
    REFUSES(ead_head_options, options, ead_head_create(&options, &head, &err), EAD_OK);

    const float logits[4] = {0};
    ead_rule rule = ead_rule_defaults();
    ead_head_row row = {.want = EAD_WANT_TOKEN, .rule = &rule};
    int32_t id;
    REFUSES(ead_rule, rule, ead_head_from_logits(head, logits, EAD_F32, 4, &row, 1, &id, NULL, &err), EAD_OK);
    ead_head_free(head);
}

static ead_status submit(ead_engine *engine, const ead_request *request, ead_error *err) {
    ead_reply *reply;
    const ead_status status = ead_submit(engine, request, &reply, err);
    ead_reply_free(reply);
    return status;
}

static void check_engine(const char *path) {
    ead_model_options loading = ead_model_defaults();
    ead_model *model;
    ead_split split = {0}; /* it has no ranks, which is another error */
    loading.split = &split;
    REFUSES(ead_split, split, ead_model_load(path, &loading, &model, &err), EAD_ERR_ARG);
    loading.split = NULL;
    REFUSES(ead_model_options, loading, ead_model_load(path, &loading, &model, &err), EAD_OK);

    ead_conversation chat = {.messages = "[{\"role\": \"user\", \"content\": \"the cat\"}]"};
    ead_tokens prompt;
    REFUSES(ead_conversation, chat, ead_tokenize_chat(model, &chat, &prompt, &err), EAD_OK);

    ead_document document = {.text = {"the cat", 7}};
    ead_tokens ids;
    REFUSES(ead_document, document, ead_tokenize_document(model, &document, &ids, &err), EAD_OK);
    ead_free(ids.ids);

    ead_engine_options options = ead_engine_defaults();
    options.threads = 1;
    ead_engine *engine;
    REFUSES(ead_engine_options, options, ead_engine_create(model, &options, &engine, &err), EAD_OK);

    ead_request request = ead_request_defaults();
    request.prompt = prompt.ids;
    request.n_prompt = prompt.count;
    REFUSES(ead_request, request, submit(engine, &request, &err), EAD_OK);
    REFUSES(ead_settings, request.settings, submit(engine, &request, &err), EAD_OK);
    REFUSES(ead_constraint, request.settings.constraint, submit(engine, &request, &err), EAD_OK);
    REFUSES(ead_rule, request.settings.rule, submit(engine, &request, &err), EAD_OK);

    ead_perplexity_options scoring = {0};
    ead_perplexity perplexity;
    REFUSES(ead_perplexity_options, scoring,
            ead_measure_perplexity(engine, "the cat", 7, &scoring, &perplexity, &err), EAD_OK);
    ead_rollout rollout = ead_rollout_defaults();
    ead_line *line;
    ead_rollout_settle(&rollout);
    REFUSES(ead_rollout, rollout, ead_line_read(engine, &rollout, "{}", 2, 0, &line, &err), EAD_ERR_ARG);
    ead_engine_free(engine);

    ead_named_tensor tensor = {0};
    REFUSES(ead_named_tensor, tensor, ead_model_update(model, &tensor, 1, &err), EAD_ERR_ARG);
    ead_free(prompt.ids);
    ead_model_free(model);
}

static void check_device(const char *name) {
    ead_device_choice choice;
    ead_device *device;
    REQUIRE(ead_device_choose(name, &choice, NULL) == EAD_OK &&
            ead_device_open(&choice, &device, NULL) == EAD_OK);

    ead_head_options options = small_head();
    ead_device_head *head;
    REFUSES(ead_head_options, options,
            ead_device_head_create(&options, choice.driver, device->stream, &head, &err), EAD_OK);
    ead_device_results results = {0};
    REFUSES(ead_device_results, results,
            ead_device_head_from_logits(head, EAD_ABSENT_BUFFER, EAD_F32, 4, NULL, 0, results, &err), EAD_OK);
    ead_device_head_free(head);
    ead_device_close(device);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    if (strcmp(argv[1], "device") == 0) {
        check_device(argv[2]);
    } else {
        check_head();
        check_engine(argv[2]);
    }
    return 0;
}
