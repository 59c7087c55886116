/* Does one job again and again, each time under the fault that a line of standard input names.
 *
 *     drive_faults load NAME [q8_0 | text_only | TEMPLATE]
 *     drive_faults fetch NAME
 *     drive_faults text MODEL
 *     drive_faults reply MODEL SETTINGS [draft]     from parsing the settings to writing the records
 *     drive_faults experts MODEL BYTES              loads it with experts on disk, and replies twice
 *     drive_faults verify MODEL RECORD
 *     drive_faults snapshots MODEL FOLDER BYTES FIRST_ID
 *     drive_faults update MODEL FOLDER [memory]
 *
 * Answers with a line of fields between tabs: the call that failed, whether anything leaked, the status, its
 * message, the engine's log and the result. */
#include <inttypes.h>
#include <stdarg.h>

#include "eadem/eadem.h"
#include "hub/hub.h"
#include "support/faults.h"
#include "support/require.h"
#include "support/short_waits.h"
#include "support/state_dict.h"

typedef struct {
    char text[1 << 16];
    size_t size;
} field;

typedef struct {
    char **args;
    ead_model *model;
    state_dict dict;
    const char *failed;
    field log, result;
    ead_error err;
} job;

EAD_PRINTF(2, 3) static void say(field *f, const char *fmt, ...) {
    va_list args;
    va_start(args, fmt);
    f->size += (size_t)vsnprintf(f->text + f->size, sizeof f->text - f->size, fmt, args);
    va_end(args);
    REQUIRE(f->size < sizeof f->text);
    for (char *at = f->text; (at = strpbrk(at, "\t\r\n"));)
        *at = '~';
}

static void say_ids(job *j, const int32_t *ids, size_t count) {
    char digest[17];
    ead_digest(ids, count, digest);
    say(&j->result, "%s ", digest);
}

static bool has_word(const job *j, size_t index, const char *word) {
    return j->args[index] && strcmp(j->args[index], word) == 0;
}

/* What follows is the test's own work. */
static void end_faults(job *j) {
    const char *failed = fault_disarm();
    j->failed = failed ? failed : j->failed;
}

/* ---- Text ---- */

static ead_status tokenize(job *j, const ead_model *model) {
    static const char words[] =
        "\xEF\xBB\xBFThe thing<|im_end|> é\r\naaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 12";
    char *clean, *back = NULL;
    size_t size;
    ead_tokens tokens = {0};
    ead_status status = ead_decode_text_file(words, strlen(words), &clean, &size, &j->err);
    if (status == EAD_OK)
        status = ead_tokenize(model, clean, size, true, &tokens, &j->err);
    if (status == EAD_OK)
        status = ead_detokenize(model, tokens.ids, tokens.count, &back, &size, &j->err);
    say_ids(j, tokens.ids, tokens.count);
    say(&j->result, "%s ", back ? back : "");
    ead_free(clean);
    ead_free(tokens.ids);
    ead_free(back);
    return status;
}

static ead_status use_text(job *j, const ead_model *model) {
    static const ead_conversation conversation = {
        .messages =
            "[{\"role\": \"user\", \"content\": \"A message of more than 32 bytes, with <|im_end|>\"},"
            " {\"role\": \"assistant\", \"content\": \"Fourteen bytes\"}]",
        .tools = "[{\"function\": {\"name\": \"f\", \"parameters\": {\"maximum\": 1234567890.1234}}}]",
        .variables = "{\"greeting\": \"Hello\"}",
        .continue_final_message = true,
    };
    ead_tokens tokens;
    EAD_TRY(tokenize(j, model));
    EAD_TRY(ead_tokenize_chat(model, &conversation, &tokens, &j->err));
    say_ids(j, tokens.ids, tokens.count);
    ead_free(tokens.ids);
    return EAD_OK;
}

static ead_status text(job *j) {
    return use_text(j, j->model);
}

/* ---- Loading ---- */

static ead_status load(job *j) {
    ead_model_options options = {.threads = 1, .text_only = has_word(j, 1, "text_only")};
    if (has_word(j, 1, "q8_0"))
        options = (ead_model_options){.threads = 3, .quant = EAD_QUANT_Q8_0};
    else if (!options.text_only)
        options.chat_template = j->args[1];
    ead_model *model;
    const ead_status status = ead_model_load(j->args[0], &options, &model, &j->err);
    end_faults(j);
    REQUIRE((status == EAD_OK) == (model != NULL));
    EAD_TRY(status);
    const ead_model_info i = ead_model_get_info(model);
    const ead_rule *r = &i.recommended;
    say(&j->result, "%s %s %zu %zu %d %d %d %d %a %u %a %a %a %s ", i.path, i.fingerprint, i.vocab, i.context,
        i.bos, i.eos, i.thinks, i.tool_format, r->temperature, r->top_k, r->top_p, r->min_p,
        r->repetition_penalty, i.chat_template ? i.chat_template : "");
    say_ids(j, i.end_ids, i.n_end_ids);
    say(&j->result, "%d", use_text(j, model));
    ead_model_free(model);
    return EAD_OK;
}

static ead_status fetch(job *j) {
    char path[EAD_PATH_MAX];
    EAD_TRY(ead_hub_fetch(j->args[0], &(ead_hub_options){.weights = true}, path, &j->err));
    say(&j->result, "%s", path);
    return EAD_OK;
}

static ead_status update(job *j) {
    const ead_model_info before = ead_model_get_info(j->model);
    const ead_status status = has_word(j, 2, "memory")
                                  ? ead_model_update(j->model, j->dict.tensors, j->dict.count, &j->err)
                                  : ead_model_update_from_path(j->model, j->args[1], &j->err);
    end_faults(j);
    const ead_model_info after = ead_model_get_info(j->model);
    REQUIRE((status == EAD_OK) == (strcmp(before.fingerprint, after.fingerprint) != 0));
    say(&j->result, "%s", after.fingerprint);
    REQUIRE(status != EAD_OK || ead_model_update_from_path(j->model, j->args[0], NULL) == EAD_OK);
    return status;
}

/* ---- Engines ---- */

static void keep_log(void *user, const char *line) {
    say(user, "%s\n", line);
}

static ead_engine_options small_engine(job *j) {
    ead_engine_options options = ead_engine_defaults();
    options.threads = 1;
    options.parallel = 2;
    options.chunk = 64;
    options.context = 512;
    options.cache_bytes = options.context * ead_model_get_info(j->model).cache_bytes_per_token;
    options.log = keep_log;
    options.log_user = &j->log;
    return options;
}

static ead_status say_choice(job *j, ead_reply *reply, size_t i) {
    ead_choice choice;
    char *record;
    EAD_TRY(ead_reply_read(reply, i, &choice, &j->err));
    EAD_TRY(ead_reply_record(reply, i, &record, &j->err));
    const ead_message message = ead_choice_message(reply, &choice);
    say(&j->result, "%.*s %zu %zu %zu ", (int)(strstr(record, "\"stats\"") - record), record,
        message.reasoning.size, message.content.size, message.calls.size);
    ead_free(record);
    return EAD_OK;
}

static ead_status ask(job *j, ead_engine *engine, const ead_request *request) {
    ead_reply *reply;
    ead_status status = ead_submit(engine, request, &reply, &j->err);
    REQUIRE((status == EAD_OK) == (reply != NULL));
    while (reply && !ead_reply_wait(reply, -1))
        ;
    for (size_t i = 0; status == EAD_OK && i < request->n; i++)
        status = say_choice(j, reply, i);
    ead_reply_free(reply);
    return status;
}

static ead_request seeded_request(const int32_t *prompt, size_t n_prompt, size_t max_tokens) {
    ead_request request = ead_request_defaults();
    request.prompt = prompt;
    request.n_prompt = n_prompt;
    request.settings.max_tokens = max_tokens;
    request.settings.rule.seed = 1;
    request.logprobs = true;
    return request;
}

/* Whatever fails the first reply, the second must be whole. */
static ead_status reply_twice(job *j, ead_engine *engine) {
    static const int32_t prompt[] = {5, 6, 7};
    ead_request request = seeded_request(prompt, EAD_COUNT(prompt), 3);
    request.routed_experts = true;
    const ead_status first = ask(j, engine, &request);
    end_faults(j);
    const ead_error error = j->err;
    REQUIRE(ask(j, engine, &request) == EAD_OK);
    j->err = error;
    return first;
}

static ead_status experts(job *j) {
    const ead_model_options loading = {.threads = 1, .expert_bytes = strtoull(j->args[1], NULL, 10)};
    EAD_TRY(ead_model_load(j->args[0], &loading, &j->model, &j->err));
    const ead_engine_options options = small_engine(j);
    ead_engine *engine;
    ead_status status = ead_engine_create(j->model, &options, &engine, &j->err);
    if (status == EAD_OK)
        status = reply_twice(j, engine);
    ead_engine_free(engine);
    ead_model_free(j->model);
    j->model = NULL;
    return status;
}

/* An engine that has failed a request must serve the next, with nothing half made left in its caches. */
static void ask_again(job *j, ead_engine *engine, const ead_request *request) {
    end_faults(j);
    const ead_error first = j->err;
    j->result.size = 0;
    REQUIRE(ask(j, engine, request) == EAD_OK);
    j->err = first;
}

static ead_status run_engine(job *j, const ead_engine_options *options, const ead_request *request) {
    ead_engine *engine;
    ead_status status = ead_engine_create(j->model, options, &engine, &j->err);
    REQUIRE((status == EAD_OK) == (engine != NULL));
    EAD_TRY(status);
    if ((status = ask(j, engine, request)) != EAD_OK)
        ask_again(j, engine, request);
    ead_engine_free(engine);
    return status;
}

static ead_status reply(job *j) {
    ead_engine_options options = small_engine(j);
    if (has_word(j, 2, "draft")) {
        options.threads = 2;
        options.draft = EAD_DRAFT_MODEL;
        options.draft_model = j->model;
    }
    ead_settings *settings;
    EAD_TRY(ead_settings_parse(j->args[1], strlen(j->args[1]), NULL, &settings, &j->err));
    ead_request request = ead_request_defaults();
    request.settings = *settings;
    request.prompt = (const int32_t[]){40, 41, 42};
    request.n_prompt = 3;
    request.n = 2;
    request.n_top = 1;
    request.logprobs = request.prompt_logprobs = true;
    const ead_status status = run_engine(j, &options, &request);
    ead_free(settings);
    return status;
}

static ead_status verify(job *j) {
    const ead_engine_options options = small_engine(j);
    ead_engine *engine;
    EAD_TRY(ead_engine_create(j->model, &options, &engine, &j->err));
    const ead_status status = ead_verify_record(engine, j->args[1], strlen(j->args[1]), NULL, NULL, &j->err);
    ead_engine_free(engine);
    return status;
}

/* The prompt fills two pages. */
static ead_status snapshots(job *j) {
    int32_t prompt[130];
    for (size_t i = 0; i < EAD_COUNT(prompt); i++)
        prompt[i] = (int32_t)(strtoul(j->args[3], NULL, 10) + i % 7);
    ead_engine_options options = small_engine(j);
    options.cache_dir = j->args[1];
    options.cache_dir_bytes = strtoull(j->args[2], NULL, 10);
    const ead_request request = seeded_request(prompt, EAD_COUNT(prompt), 2);
    return run_engine(j, &options, &request);
}

static void serve(job *j, ead_status (*work)(job *)) {
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        j->failed = "";
        j->log.size = j->result.size = 0;
        j->err = (ead_error){0};
        const fault_holdings before = fault_held();
        fault_arm(fault_parse(line));
        const ead_status status = work(j);
        end_faults(j);
        printf("%s\t%d\t%d\t%s\t%.*s\t%.*s\n", j->failed, fault_leaked_since(before), status,
               status == EAD_OK ? "" : j->err.message, (int)j->log.size, j->log.text, (int)j->result.size,
               j->result.text);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        ead_status (*work)(job *);
    } jobs[] = {{"load", load},     {"fetch", fetch},   {"text", text},           {"reply", reply},
                {"verify", verify}, {"update", update}, {"snapshots", snapshots}, {"experts", experts}};
    static job j;
    REQUIRE(argc >= 3);
    size_t i = 0;
    while (strcmp(argv[1], jobs[i].name) != 0)
        REQUIRE(++i < EAD_COUNT(jobs));
    j.args = argv + 2;
    if (jobs[i].work != load && jobs[i].work != experts && jobs[i].work != fetch)
        REQUIRE(ead_model_load(j.args[0], &(ead_model_options){.threads = 1}, &j.model, NULL) == EAD_OK);
    if (jobs[i].work == update)
        j.dict = state_dict_open(j.args[1]);
    serve(&j, jobs[i].work);
    state_dict_close(&j.dict);
    ead_model_free(j.model);
    return 0;
}
