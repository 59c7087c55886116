/* Watches the whole process's allocations, the C library's own included, by replacing its functions.
 *
 *     drive_allocations decode MODEL FOLDER    prints what the engine's threads allocate for each kind of run
 *     drive_allocations fail MODEL FOLDER      fails each allocation in turn; aborts on a leak
 *     drive_allocations update MODEL OTHER     the same, while the model takes the weights of another */
#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "eadem/eadem.h"
#include "support/require.h"
#include "support/state_dict.h"

enum { PROMPT = 100, REPLY = 300 };

static _Thread_local bool is_caller;
static atomic_long by_engine, live_blocks, live_bytes;
static long until_failure = -1; /* of the caller's allocations */

static bool allow(void) {
    by_engine += !is_caller;
    if (!is_caller || until_failure < 0 || until_failure-- > 0)
        return true;
    errno = ENOMEM;
    return false;
}

static void *count(void *block) {
    live_blocks += block != NULL;
    return block;
}

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t n, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

EAD_API void *malloc(size_t size) {
    return allow() ? count(__libc_malloc(size)) : NULL;
}

EAD_API void *calloc(size_t n, size_t size) {
    return allow() ? count(__libc_calloc(n, size)) : NULL;
}

EAD_API void *realloc(void *block, size_t size) {
    return !block ? malloc(size) : allow() ? __libc_realloc(block, size) : NULL;
}

EAD_API void *aligned_alloc(size_t alignment, size_t size) {
    return allow() ? count(__libc_memalign(alignment, size)) : NULL;
}

EAD_API int posix_memalign(void **out, size_t alignment, size_t size) {
    return (*out = aligned_alloc(alignment, size)) ? 0 : ENOMEM;
}

EAD_API void free(void *block) {
    live_blocks -= block != NULL;
    __libc_free(block);
}

EAD_API void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel returns an address as a long */
    void *map = allow() ? (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset) : MAP_FAILED;
    live_bytes += map == MAP_FAILED ? 0 : (long)size;
    return map;
}

EAD_API int munmap(void *at, size_t size) {
    live_bytes -= (long)size;
    return (int)syscall(SYS_munmap, at, size);
}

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

/* ---- Decoding ---- */

static void watch(const char *name, const ead_model *model, ead_engine_options options, ead_request request) {
    ead_engine *engine;
    ead_reply *reply;
    REQUIRE(ead_engine_create(model, &options, &engine, NULL) == EAD_OK);
    by_engine = 0;
    REQUIRE(ead_submit(engine, &request, &reply, NULL) == EAD_OK);
    while (!ead_reply_wait(reply, -1))
        ;
    const ead_engine_info info = ead_engine_get_info(engine);
    REQUIRE(info.generated == (uint64_t)request.n * REPLY);
    REQUIRE(options.draft == EAD_DRAFT_OFF || info.accepted > 0);
    ead_reply_free(reply);
    ead_engine_free(engine); /* which writes the last snapshots */
    printf("%s %ld\n", name, (long)by_engine);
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

/* ---- Failing ---- */

/* Creates an engine, runs a request, and writes its record. */
static ead_status use_engine(const ead_model *model, const ead_engine_options *options, ead_error *err) {
    ead_engine *engine;
    ead_reply *reply = NULL;
    char *record = NULL;
    ead_request request = laden_request();
    request.settings.max_tokens = 2;
    request.n_prompt = 3;
    request.n_top = 1;
    ead_status status = ead_engine_create(model, options, &engine, err);
    REQUIRE((status == EAD_OK) == (engine != NULL));
    if (status == EAD_OK)
        status = ead_submit(engine, &request, &reply, err);
    REQUIRE((status == EAD_OK) == (reply != NULL));
    while (reply && !ead_reply_wait(reply, -1))
        ;
    if (status == EAD_OK)
        status = ead_reply_record(reply, 1, &record, err);
    ead_free(record);
    ead_reply_free(reply);
    ead_engine_free(engine);
    return status;
}

static void fail_each(const char *name, const ead_model *model, ead_engine_options options) {
    REQUIRE(use_engine(model, &options, NULL) == EAD_OK); /* the C library keeps what its first calls take */
    long errors = 0;
    for (long n = 0, untouched = false; !untouched; n++) {
        const long blocks = live_blocks, bytes = live_bytes;
        ead_error err = {0};
        until_failure = n;
        const ead_status status = use_engine(model, &options, &err);
        untouched = until_failure >= 0;
        until_failure = -1;
        REQUIRE(live_blocks == blocks && live_bytes == bytes);
        REQUIRE(status == EAD_OK || (!untouched && status == EAD_ERR_NOMEM && err.message[0]));
        errors += status != EAD_OK;
    }
    printf("%s %ld\n", name, errors);
}

/* From the tensors in `dict`, or else from the folder. */
static void fail_updates(const char *name, ead_model *model, const state_dict *dict, const char *folder) {
    char before[64];
    snprintf(before, sizeof before, "%s", ead_model_get_info(model).fingerprint);
    ead_status status = EAD_ERR_NOMEM;
    long n = 0;
    for (; status != EAD_OK; n++) {
        REQUIRE(strcmp(before, ead_model_get_info(model).fingerprint) == 0);
        const long blocks = live_blocks, bytes = live_bytes;
        ead_error err = {0};
        until_failure = n;
        status = dict ? ead_model_update(model, dict->tensors, dict->count, &err)
                      : ead_model_update_from_path(model, folder, &err);
        const bool untouched = until_failure >= 0;
        until_failure = -1;
        REQUIRE(live_blocks == blocks && live_bytes == bytes); /* the old weights go as the new ones come */
        /* jansson takes some failed allocations for faults in the text, so a file may get the blame. */
        const bool apt = status == EAD_ERR_NOMEM || (!dict && status == EAD_ERR_FORMAT);
        REQUIRE(status == EAD_OK || (!untouched && apt && err.message[0]));
        if (status == EAD_OK && !untouched) { /* it did without, so go back for the later ones */
            REQUIRE(ead_model_update_from_path(model, ead_model_get_info(model).path, NULL) == EAD_OK);
            status = EAD_ERR_NOMEM;
        }
    }
    REQUIRE(strcmp(before, ead_model_get_info(model).fingerprint) != 0);
    REQUIRE(ead_model_update_from_path(model, ead_model_get_info(model).path, NULL) == EAD_OK);
    printf("%s %ld\n", name, n);
}

int main(int argc, char **argv) {
    is_caller = true;
    REQUIRE(argc == 4);
    ead_model *model;
    REQUIRE(ead_model_load(argv[2], &(ead_model_options){.threads = 1}, &model, NULL) == EAD_OK);
    if (strcmp(argv[1], "decode") == 0) {
        watch_decoding(model, argv[3]);
    } else if (strcmp(argv[1], "update") == 0) {
        state_dict dict = state_dict_open(argv[3]);
        fail_updates("memory", model, &dict, NULL);
        fail_updates("path", model, NULL, argv[3]);
        state_dict_close(&dict);
    } else {
        fail_each("lookup", model, options_for(model, EAD_DRAFT_LOOKUP, NULL));
        fail_each("model", model, options_for(model, EAD_DRAFT_MODEL, argv[3]));
    }
    ead_model_free(model);
    return 0;
}
