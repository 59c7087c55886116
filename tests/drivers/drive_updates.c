/* Updates a model's weights beside its engines, and compares every reply with that of a fresh load.
 *
 *     drive_updates MODE FIRST SECOND QUANT FOLDER
 *
 * FIRST and SECOND are folders with one configuration and different weights. Snapshots go to FOLDER. */
#include <stdatomic.h>

#include "eadem/weights.h"
#include "engine/engine.h"
#include "executor/cpu/cpu.h"
#include "head/state.h"
#include "support/require.h"
#include "support/state_dict.h"

enum { PROMPT = 150, SEEDS = 3, CHOICES = 2, CLIENTS = 3, ROUNDS = 12 };

/* A folder, and what a fresh load of it gives. */
typedef struct {
    const char *path;
    state_dict dict;
    ead_model *model;
    char *records[SEEDS][CHOICES];
} version;

static version versions[2];
static ead_model_options loading = {.threads = 2};

static ead_model *load(const char *path) {
    ead_model *model;
    REQUIRE(ead_model_load(path, &loading, &model, NULL) == EAD_OK);
    return model;
}

static ead_engine *start(const ead_model *model, const ead_model *draft, const char *folder, size_t pages) {
    ead_engine_options options = ead_engine_defaults();
    options.threads = 2;
    options.cache_bytes = pages * EAD_PAGE * ead_model_get_info(model).cache_bytes_per_token;
    options.draft = draft ? EAD_DRAFT_MODEL : EAD_DRAFT_LOOKUP;
    options.draft_model = draft;
    options.cache_dir = folder;
    options.screen = EAD_SCREEN_ON;
    ead_engine *engine;
    REQUIRE(ead_engine_create(model, &options, &engine, NULL) == EAD_OK);
    return engine;
}

/* All requests have one prompt, so a page that outlived its weights would be used. */
static ead_reply *submit_with(ead_engine *engine, size_t seed, bool logprobs) {
    int32_t prompt[PROMPT];
    for (int32_t i = 0; i < PROMPT; i++)
        prompt[i] = 40 + i * i % 23;
    ead_request request = ead_request_defaults();
    request.prompt = prompt;
    request.n_prompt = PROMPT;
    request.n = CHOICES;
    request.logprobs = logprobs;
    request.settings.max_tokens = 4 + 24 * seed;
    request.settings.ignore_eos = true;
    request.settings.rule.seed = seed;
    ead_reply *reply;
    REQUIRE(ead_submit(engine, &request, &reply, NULL) == EAD_OK);
    return reply;
}

static ead_reply *submit(ead_engine *engine, size_t seed) {
    return submit_with(engine, seed, true);
}

/* Without its stats, which are outside the promise. */
static char *record_of(ead_reply *reply, size_t choice) {
    while (!ead_reply_wait(reply, -1))
        ;
    char *record;
    REQUIRE(ead_reply_record(reply, choice, &record, NULL) == EAD_OK);
    memcpy(strstr(record, ",\"stats\":"), "}", 2);
    return record;
}

static void open_version(version *v, const char *path) {
    *v = (version){path, state_dict_open(path), load(path), {{0}}};
    ead_engine *engine = start(v->model, NULL, NULL, 32);
    for (size_t seed = 0; seed < SEEDS; seed++) {
        ead_reply *reply = submit(engine, seed);
        for (size_t i = 0; i < CHOICES; i++)
            v->records[seed][i] = record_of(reply, i);
        ead_reply_free(reply);
    }
    ead_engine_free(engine);
}

static void close_version(version *v) {
    for (size_t i = 0; i < (size_t)SEEDS * CHOICES; i++)
        ead_free(v->records[i / CHOICES][i % CHOICES]);
    ead_model_free(v->model);
    state_dict_close(&v->dict);
}

typedef struct {
    size_t version; /* whose records all of the choices have */
    size_t cached;  /* of the first choice */
} outcome;

static outcome finish(ead_reply *reply, size_t seed) {
    outcome o = {0};
    for (size_t i = 0; i < CHOICES; i++) {
        char *record = record_of(reply, i);
        o.version = i ? o.version : strcmp(record, versions[0].records[seed][0]) != 0;
        REQUIRE(strcmp(record, versions[o.version].records[seed][i]) == 0);
        ead_free(record);
    }
    ead_choice choice;
    REQUIRE(ead_reply_read(reply, 0, &choice, NULL) == EAD_OK);
    o.cached = choice.cached;
    ead_reply_free(reply);
    return o;
}

static void expect(ead_engine *engine, size_t which, size_t cached) {
    const outcome o = finish(submit(engine, 1), 1);
    REQUIRE(o.version == which && o.cached == cached);
}

static void expect_info(const ead_model *model, size_t which) {
    const ead_model_info got = ead_model_get_info(model), want = ead_model_get_info(versions[which].model);
    REQUIRE(strcmp(got.fingerprint, want.fingerprint) == 0);
    REQUIRE(strcmp(got.weight_types, want.weight_types) == 0);
    REQUIRE(got.parameters == want.parameters && got.layer_parameters == want.layer_parameters);
    REQUIRE(got.weight_bytes == want.weight_bytes && got.step_bytes == want.step_bytes);
}

static void update(ead_model *model, size_t which) {
    const state_dict *dict = &versions[which].dict;
    REQUIRE(ead_model_update(model, dict->tensors, dict->count, NULL) == EAD_OK);
}

/* ---- One thing at a time ---- */

static void check_each_source(ead_model *model) {
    ead_engine *engine = start(model, NULL, NULL, 32), *other = start(model, model, NULL, 32);
    expect(engine, 0, 0);
    expect(other, 0, 0);
    update(model, 1);
    expect_info(model, 1);
    expect(engine, 1, 0);
    expect(other, 1, 0);
    REQUIRE(ead_verify_record(engine, versions[1].records[0][1], strlen(versions[1].records[0][1]), NULL,
                              NULL, NULL) == EAD_OK);
    REQUIRE(ead_verify_record(engine, versions[0].records[0][1], strlen(versions[0].records[0][1]), NULL,
                              NULL, NULL) == EAD_ERR_MISMATCH);

    update(model, 1); /* the same weights again keep the cache */
    expect(engine, 1, PROMPT - 1);
    REQUIRE(ead_model_update_from_path(model, versions[0].path, NULL) == EAD_OK);
    expect_info(model, 0);
    expect(engine, 0, 0);
    REQUIRE(ead_model_update_from_path(model, versions[1].dict.checkpoint.files[0].path, NULL) == EAD_OK);
    expect_info(model, 1);
    expect(engine, 1, 0);
    ead_engine_free(engine);
    ead_engine_free(other);
}

/* The cache is small, so that sequences are preempted while others wait with newer weights. */
static void check_queue(ead_model *model) {
    ead_engine *engine = start(model, NULL, NULL, 5);
    ead_reply *replies[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++) {
        if (i % SEEDS == 0)
            update(model, i / SEEDS % 2);
        replies[i] = submit(engine, SEEDS - 1 - i % SEEDS);
    }
    for (size_t i = 0; i < ROUNDS; i++)
        REQUIRE(finish(replies[i], SEEDS - 1 - i % SEEDS).version == i / SEEDS % 2);
    REQUIRE(ead_engine_get_info(engine).preempted > 0);
    ead_engine_free(engine);
}

static void check_snapshots(ead_model *model, const char *folder) {
    const size_t stored = (size_t)PROMPT / EAD_PAGE * EAD_PAGE;
    update(model, 0);
    ead_engine *engine = start(model, NULL, folder, 32);
    expect(engine, 0, 0);
    ead_engine_free(engine);
    engine = start(model, NULL, folder, 32);
    expect(engine, 0, stored);
    update(model, 1);
    expect(engine, 1, 0);
    ead_engine_free(engine);

    engine = start(versions[1].model, NULL, folder, 32); /* they were stored under the new name */
    expect(engine, 1, stored);
    ead_engine_free(engine);
    engine = start(model, NULL, folder, 32);
    update(model, 0);
    expect(engine, 0, stored);
    ead_engine_free(engine);
}

/* A draft model with the target's own weights is always right, unless it keeps older ones or their pages. */
static void check_draft_model(ead_model *model) {
    update(model, 0);
    ead_engine *engine = start(versions[1].model, model, NULL, 32);
    expect(engine, 1, 0);
    update(model, 1);
    const ead_engine_info before = ead_engine_get_info(engine);
    REQUIRE(before.accepted < before.drafted);
    ead_engine_info after = before;
    while (after.drafted < before.drafted + 8) {
        REQUIRE(finish(submit(engine, 2), 2).version == 1);
        after = ead_engine_get_info(engine);
    }
    REQUIRE(after.accepted - before.accepted == after.drafted - before.drafted);
    ead_engine_free(engine);
}

/* Only a reply without logprobs is screened. Its record is the other's, as far as the logprobs. */
static void expect_screened(ead_engine *engine, size_t which) {
    ead_reply *reply = submit_with(engine, 2, false);
    for (size_t i = 0; i < CHOICES; i++) {
        char *record = record_of(reply, i);
        const char *want = versions[which].records[2][i];
        REQUIRE(strncmp(record, want, (size_t)(strstr(want, ",\"logprobs\":") - want)) == 0);
        ead_free(record);
    }
    ead_reply_free(reply);
}

/* The head's sketch lasts through idle spells, and for just as long as its weights. */
static void check_sketch(ead_model *model) {
    update(model, 0);
    ead_engine *engine = start(model, NULL, NULL, 32);
    const ead_screen_state *screen = &((ead_cpu *)engine->executor)->head->screen;
    for (size_t which = 0; which < 2; which++) {
        expect(engine, which, 0);
        REQUIRE(screen->state == EAD_UNBUILT);
        expect_screened(engine, which);
        REQUIRE(screen->state == EAD_BUILT);
        expect(engine, which, PROMPT - 1);
        REQUIRE(screen->state == EAD_BUILT);
        update(model, 0); /* twice, so that a new set may have the address of the old */
        update(model, 1);
    }
    ead_engine_free(engine);
}

/* ---- Refusals ---- */

static void refuse(ead_model *model, const char *name, const ead_named_tensor *tensors, size_t count) {
    ead_error err;
    REQUIRE(ead_model_update(model, tensors, count, &err) != EAD_OK);
    printf("%s\t%s\n", name, err.message);
}

/* The tensor that is spoilt is the last layer's, so that most others have been bound by then. */
static void check_refusals(ead_model *model) {
    ead_engine *engine = start(model, NULL, NULL, 32);
    expect(engine, 0, 0);
    ead_named_tensor *all = versions[1].dict.tensors;
    const size_t count = versions[1].dict.count;
    size_t at = 0;
    while (strcmp(all[at].name, "model.layers.1.mlp.up_proj.weight") != 0)
        at++;
    const ead_named_tensor good = all[at];
    all[at] = all[count - 1];
    all[count - 1] = all[count] = good;
    refuse(model, "missing", all, count - 1);
    refuse(model, "duplicate", all, count + 1);
    all[count].name = "v_head.weight";
    refuse(model, "extra", all, count + 1);
    refuse(model, "none", NULL, 0);
    refuse(model, "null", NULL, count);

    const size_t rows = good.shape[0], cols = good.shape[1];
    const struct {
        const char *name;
        ead_named_tensor tensor;
    } spoilt[] = {
        {"transposed", {good.name, good.type, 2, {cols, rows}, good.data, {0}}},
        {"flat", {good.name, good.type, 1, {rows * cols}, good.data, {0}}},
        {"stacked", {good.name, good.type, 3, {2, rows, cols}, good.data, {0}}},
        {"five dimensions", {good.name, good.type, 5, {1, 1, 1, 1}, good.data, {0}}},
        {"quantised", {good.name, EAD_Q8_0, 2, {rows, cols}, good.data, {0}}},
        {"no data", {good.name, good.type, 2, {rows, cols}, NULL, {0}}},
        {"no name", {NULL, good.type, 2, {rows, cols}, good.data, {0}}},
    };
    for (size_t i = 0; i < EAD_COUNT(spoilt); i++) {
        all[count - 1] = spoilt[i].tensor;
        refuse(model, spoilt[i].name, all, count);
    }
    expect_info(model, 0);
    expect(engine, 0, PROMPT - 1);

    all[count - 1] = good; /* and in this order they are as good as in any */
    update(model, 1);
    expect(engine, 1, 0);
    ead_engine_free(engine);
}

/* Prints why the model that FIRST names cannot take SECOND. */
static int print_refusal(const char *first, const char *second) {
    ead_model *model = load(first);
    char before[EAD_FINGERPRINT_SIZE];
    memcpy(before, model->info.fingerprint, sizeof before);
    ead_error err;
    REQUIRE(ead_model_update_from_path(model, second, &err) != EAD_OK);
    REQUIRE(strcmp(before, model->info.fingerprint) == 0);
    ead_model_free(model);
    return puts(err.message) < 0;
}

/* ---- All at once ---- */

static atomic_size_t seen[2], clients_left = CLIENTS;

static bool seen_enough(void) {
    return seen[0] >= ROUNDS / 3 && seen[1] >= ROUNDS / 3;
}

static void *client(void *engine) {
    for (size_t i = 0; !seen_enough(); i++) {
        ead_reply *reply = submit(engine, i % SEEDS);
        ead_reply_free(submit(engine, 2)); /* cancelled, and so its weights are let go of elsewhere */
        seen[finish(reply, i % SEEDS).version]++;
        const char *record = versions[0].records[0][0];
        ead_error err;
        REQUIRE(ead_verify_record(engine, record, strlen(record), NULL, NULL, &err) == EAD_OK ||
                strstr(err.message, "was made with the weights"));
    }
    clients_left--;
    return NULL;
}

static void *trainer(void *model) {
    for (size_t i = 0; clients_left; i++)
        update(model, i % 2);
    return NULL;
}

static void check_threads(ead_model *model, const char *folder) {
    ead_engine *engines[] = {start(model, NULL, folder, 6), start(model, model, NULL, 32)};
    pthread_t threads[CLIENTS + 2];
    for (size_t i = 0; i < EAD_COUNT(threads); i++)
        REQUIRE(pthread_create(&threads[i], NULL, i < CLIENTS ? client : trainer,
                               i < CLIENTS ? (void *)engines[i % 2] : model) == 0);
    ead_engine_free(start(model, model, NULL, 4));
    for (size_t i = 0; i < EAD_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    ead_reply *unfinished = submit(engines[0], 2);
    ead_engine_free(engines[0]);
    ead_engine_free(engines[1]);
    REQUIRE(model->current->set->holders == 1); /* though a reply is still to be read */
    ead_reply_free(unfinished);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 6);
    const char *mode = argv[1];
    loading.quant = strcmp(argv[4], "q8_0") == 0   ? EAD_QUANT_Q8_0
                    : strcmp(argv[4], "q4_0") == 0 ? EAD_QUANT_Q4_0
                                                   : EAD_QUANT_NONE;
    loading.text_only = strcmp(mode, "text-only") == 0;
    if (loading.text_only || strcmp(mode, "path") == 0)
        return print_refusal(argv[2], argv[3]);

    open_version(&versions[0], argv[2]);
    open_version(&versions[1], argv[3]);
    REQUIRE(
        strcmp(strstr(versions[0].records[0][0], "\"ids\""), strstr(versions[1].records[0][0], "\"ids\"")));
    ead_model *model = load(argv[2]);
    if (strcmp(mode, "refusals") == 0) {
        check_refusals(model);
    } else if (strcmp(mode, "threads") == 0) {
        check_threads(model, argv[5]);
    } else if (strcmp(mode, "caches") == 0) {
        check_queue(model);
        check_snapshots(model, argv[5]);
        check_draft_model(model);
        check_sketch(model);
    } else {
        check_each_source(model);
    }
    ead_model_free(model);
    close_version(&versions[0]);
    close_version(&versions[1]);
    return 0;
}
