/* Makes records that the command line cannot, by cancelling at chosen steps, and verifies each. Prints its
 * kind, its number of ids and the steps that the replay took. */
#include <inttypes.h>

#include "base/float_modes.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "support/require.h"

enum { CHUNK = 256, CONTEXT = 1024 };

static char *make_record(const ead_model *model, ead_scheduler *s, size_t steps, size_t *n_ids) {
    ead_request request = ead_request_defaults();
    request.prompt = (const int32_t[]){1, 2, 3};
    request.n_prompt = 3;
    request.logprobs = request.settings.ignore_eos = true;
    request.settings.max_tokens = 900;
    request.settings.rule.seed = steps;
    ead_reply *reply;
    REQUIRE(ead_request_resolve(&request, model, CONTEXT, 0, NULL) == EAD_OK);
    REQUIRE(ead_reply_create(model, NULL, &request, &reply, NULL) == EAD_OK);
    s->counters.waiting++;
    ead_scheduler_add(s, reply);
    while (steps--)
        ead_scheduler_step(s);
    ead_scheduler_cancel_all(s);
    char *record;
    REQUIRE(ead_reply_record(reply, 0, &record, NULL) == EAD_OK);
    *n_ids = reply->sequences[0].shown.n_ids;
    ead_reply_free(reply);
    return record;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        size_t steps;
    } kinds[] = {{"length", 900}, {"cancelled", 333}, {"unstarted", 0}};
    REQUIRE(argc == 2);
    ead_model *model;
    ead_engine *engine;
    ead_pool *pool;
    ead_executor *executor;
    ead_scheduler s;
    const ead_engine_options options = {.threads = 1, .chunk = CHUNK, .parallel = 1, .cache_bytes = 8 << 20};
    REQUIRE(ead_model_load(argv[1], &(ead_model_options){.threads = 1}, &model, NULL) == EAD_OK);
    REQUIRE(ead_engine_create(model, &options, &engine, NULL) == EAD_OK);
    REQUIRE(ead_pool_create(1, &pool, NULL) == EAD_OK);
    REQUIRE(ead_executor_create(
                model, &(ead_backend){.pool = pool},
                (ead_executor_size){.max_rows = ead_scheduler_max_rows(CHUNK, 1),
                                    .max_runs = 1,
                                    .capacity = ead_capacity_of_pages(&model->outline, CONTEXT / EAD_PAGE)},
                &executor, NULL) == EAD_OK);
    REQUIRE(ead_scheduler_init(&s, executor, CHUNK, 1, NULL) == EAD_OK);
    ead_float_modes inherited;
    ead_float_modes_enter(&inherited);

    for (size_t i = 0; i < EAD_COUNT(kinds); i++) {
        size_t n_ids;
        char *record = make_record(model, &s, kinds[i].steps, &n_ids);
        const uint64_t before = ead_engine_get_info(engine).steps;
        ead_error err;
        if (ead_verify_record(engine, record, strlen(record), NULL, NULL, &err) != EAD_OK)
            require_failed(__FILE__, __LINE__, err.message);
        printf("%s %zu %" PRIu64 "\n", kinds[i].name, n_ids, ead_engine_get_info(engine).steps - before);
        ead_free(record);
    }
    ead_scheduler_free(&s);
    executor->destroy(executor);
    ead_pool_destroy(pool);
    ead_engine_free(engine);
    ead_model_free(model);
    return 0;
}
