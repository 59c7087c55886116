/* Measures what drafts, schemas, batching and the prefix cache save, through the public interface. The two
 * sides of each comparison run in turns, and must give the same ids unless only one has a schema. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "eadem/eadem.h"

enum { MOST_TURNS = 99, STREAMS = 16, SHORT_PROMPT = 8, PREFIX = 2000, QUESTION = 8, LONGEST_FILE = 1 << 14 };

static const char usage[] =
    "usage: serving MODEL [lookup] [auto] [draft] [schema] [streams] [prefix] [depth] [OPTION VALUE]...\n"
    "With no part named, all but `depth` run; `draft` needs --draft.\n"
    "  --quant q8_0|q4_0   quantise both models while loading\n"
    "  --draft MODEL       the draft model\n"
    "  --threads N         the default is one for each core\n"
    "  --turns N           runs of each side (3)\n"
    "  --tokens N          the longest reply (128); `draft` and `streams` take half\n"
    "  --depth N           tokens before those that `depth` times with each cache type (8192)\n"
    "  --prompts FOLDER    holds editing/, prose/ and extraction/ (bench/prompts)\n";

typedef struct {
    ead_model *model, *draft;
    ead_model *in_q8; /* the same model, with that cache */
    size_t threads, turns, tokens, depth;
    const char *prompts;
} serving_bench;

static ead_error error;

static _Noreturn void die(const char *what, const char *detail) {
    fprintf(stderr, "serving: %s%s\n", what, detail);
    exit(EXIT_FAILURE);
}

static void must(ead_status status) {
    if (status != EAD_OK)
        die(error.message, "");
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* ---- Running ---- */

static ead_engine *start(const serving_bench *b, ead_draft draft, const char *cache_dir) {
    ead_engine_options options = ead_engine_defaults();
    options.threads = b->threads;
    options.draft = draft;
    options.draft_model = draft == EAD_DRAFT_MODEL ? b->draft : NULL;
    options.cache_dir = cache_dir;
    ead_engine *engine;
    must(ead_engine_create(b->model, &options, &engine, &error));
    return engine;
}

/* Without cache_prompt, a request is neither prefilled nor drafted from an earlier run of itself. */
static ead_request request_for(ead_tokens prompt, size_t max_tokens, float temperature) {
    ead_request request = ead_request_defaults();
    request.prompt = prompt.ids;
    request.n_prompt = prompt.count;
    request.cache_prompt = false;
    request.settings.max_tokens = max_tokens;
    request.settings.rule.temperature = temperature;
    request.settings.rule.seed = 1;
    return request;
}

typedef struct {
    ead_choice choice; /* its counts and times; the pointers are dead */
    char digest[17];
} result;

static result finish(ead_reply *reply) {
    result r;
    while (!ead_reply_wait(reply, -1))
        ;
    must(ead_reply_read(reply, 0, &r.choice, &error));
    ead_digest(r.choice.ids, r.choice.n_ids, r.digest);
    ead_reply_free(reply);
    return r;
}

static result run(ead_engine *engine, const ead_request *request) {
    ead_reply *reply;
    must(ead_submit(engine, request, &reply, &error));
    return finish(reply);
}

static void require_equal(const result *a, const result *b) {
    if (strcmp(a->digest, b->digest) != 0)
        die("two runs of one request gave different ids", "");
}

/* ---- Reporting ---- */

typedef struct {
    double before[MOST_TURNS], after[MOST_TURNS];
} series;

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the values. */
static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static void report(const serving_bench *b, const char *name, series *s, const char *unit,
                   bool lower_is_better) {
    double gains[MOST_TURNS];
    for (size_t i = 0; i < b->turns; i++)
        gains[i] = lower_is_better ? s->before[i] / s->after[i] : s->after[i] / s->before[i];
    const double gain = median(gains, b->turns);
    printf("%-26s %8.1f -> %8.1f %-8s %6.2fx (%.2f to %.2f)\n", name, median(s->before, b->turns),
           median(s->after, b->turns), unit, gain, gains[0], gains[b->turns - 1]);
    fflush(stdout);
}

/* ---- Drafts ---- */

static void list_files(const char *folder, const char *set, const char *suffix, glob_t *files) {
    char pattern[4096];
    const int size = snprintf(pattern, sizeof pattern, "%s/%s/*%s", folder, set, suffix);
    if ((size_t)size >= sizeof pattern || glob(pattern, 0, NULL, files) != 0)
        die("no file matches ", pattern);
}

static size_t read_file(const char *path, char text[LONGEST_FILE]) {
    FILE *file = fopen(path, "rb");
    if (!file)
        die("cannot open ", path);
    size_t size = fread(text, 1, LONGEST_FILE, file);
    fclose(file);
    if (size == LONGEST_FILE)
        die("a file must be under 16 KB: ", path);
    while (size && text[size - 1] == '\n')
        size--;
    text[size] = '\0';
    return size;
}

/* As a user's message, if the model has a chat template. */
static ead_tokens read_prompt(const serving_bench *b, const char *path) {
    static char text[LONGEST_FILE], json[6 * sizeof text + 64];
    const size_t size = read_file(path, text);
    ead_tokens prompt;
    if (!ead_model_get_info(b->model).chat_template) {
        must(ead_tokenize(b->model, text, size, true, &prompt, &error));
        return prompt;
    }
    char *at = json + sprintf(json, "[{\"role\":\"user\",\"content\":\"");
    for (size_t i = 0; i < size; i++) {
        const unsigned char byte = (unsigned char)text[i];
        at += sprintf(at, byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    sprintf(at, "\"}]");
    must(ead_tokenize_chat(b->model, &(ead_conversation){.messages = json}, &prompt, &error));
    return prompt;
}

/* A reply of this length is enough for `auto` to make its copy of the weights, which is done only once. */
static void warm_up(const serving_bench *b, ead_engine *engine, const char *path) {
    const ead_tokens prompt = read_prompt(b, path);
    ead_request request = request_for(prompt, 32, 2);
    request.settings.ignore_eos = true;
    run(engine, &request);
    ead_free(prompt.ids);
}

/* Decoding speed over a set of prompts. Each turn starts a new drafter, which has learnt nothing. */
static void compare_drafts(const serving_bench *b, const char *name, ead_draft draft, const char *set,
                           size_t tokens, float temperature) {
    glob_t files;
    list_files(b->prompts, set, ".txt", &files);
    series rates;
    size_t all_decoded = 0, drafted = 0, accepted = 0;
    for (size_t turn = 0; turn < b->turns; turn++) {
        ead_engine *engines[2] = {start(b, EAD_DRAFT_OFF, NULL), start(b, draft, NULL)};
        if (draft == EAD_DRAFT_AUTO)
            warm_up(b, engines[1], files.gl_pathv[0]);
        double seconds[2] = {0};
        size_t decoded = 0;
        for (size_t i = 0; i < files.gl_pathc; i++) {
            const ead_tokens prompt = read_prompt(b, files.gl_pathv[i]);
            const ead_request request = request_for(prompt, tokens, temperature);
            result results[2];
            for (size_t j = 0; j < 2; j++) {
                const size_t side = (turn + i + j) % 2;
                results[side] = run(engines[side], &request);
                seconds[side] += results[side].choice.decode_seconds;
            }
            require_equal(&results[0], &results[1]);
            decoded += results[1].choice.n_ids - 1;
            drafted += results[1].choice.drafted;
            accepted += results[1].choice.accepted;
            ead_free(prompt.ids);
        }
        rates.before[turn] = (double)decoded / seconds[0];
        rates.after[turn] = (double)decoded / seconds[1];
        all_decoded += decoded;
        ead_engine_free(engines[0]);
        ead_engine_free(engines[1]);
    }
    globfree(&files);
    report(b, name, &rates, "tokens/s", false);
    printf("    %zu tokens, %zu drafted, %zu accepted\n", all_decoded, drafted, accepted);
}

static void measure_lookup(const serving_bench *b) {
    compare_drafts(b, "lookup, editing", EAD_DRAFT_LOOKUP, "editing", b->tokens, 0);
    compare_drafts(b, "lookup, prose", EAD_DRAFT_LOOKUP, "prose", b->tokens, 0);
}

static void measure_auto(const serving_bench *b) {
    compare_drafts(b, "auto, prose, greedy", EAD_DRAFT_AUTO, "prose", b->tokens, 0);
    compare_drafts(b, "auto, prose, at 0.8", EAD_DRAFT_AUTO, "prose", b->tokens, 0.8f);
}

static void measure_draft(const serving_bench *b) {
    compare_drafts(b, "draft model, greedy", EAD_DRAFT_MODEL, "prose", b->tokens / 2, 0);
    compare_drafts(b, "draft model, at 0.8", EAD_DRAFT_MODEL, "prose", b->tokens / 2, 0.8f);
}

/* ---- Schemas ---- */

/* Plain decoding has no schema and no drafts, and runs for as many tokens as the constrained reply has. */
static void measure_schema(const serving_bench *b) {
    static char schema[LONGEST_FILE];
    glob_t files;
    list_files(b->prompts, "extraction", ".json", &files);
    read_file(files.gl_pathv[0], schema);
    globfree(&files);
    list_files(b->prompts, "extraction", ".txt", &files);
    series drafted, undrafted;
    for (size_t turn = 0; turn < b->turns; turn++) {
        ead_engine *engine = start(b, EAD_DRAFT_LOOKUP, NULL);
        double fast = 0, masked = 0, plain = 0, decoded = 0;
        for (size_t i = 0; i < files.gl_pathc; i++) {
            const ead_tokens prompt = read_prompt(b, files.gl_pathv[i]);
            ead_request request = request_for(prompt, b->tokens, 0);
            request.settings.constraint.json_schema = schema;
            const result with = run(engine, &request);
            request.draft = false;
            const result without = run(engine, &request);
            require_equal(&with, &without);
            request = request_for(prompt, with.choice.n_ids, 0);
            request.draft = false;
            request.settings.ignore_eos = true;
            plain += run(engine, &request).choice.decode_seconds;
            fast += with.choice.decode_seconds;
            masked += without.choice.decode_seconds;
            decoded += (double)with.choice.n_ids - 1;
            ead_free(prompt.ids);
        }
        ead_engine_free(engine);
        drafted.before[turn] = undrafted.before[turn] = decoded / plain;
        drafted.after[turn] = decoded / fast;
        undrafted.after[turn] = decoded / masked;
    }
    globfree(&files);
    report(b, "schema, against plain", &drafted, "tokens/s", false);
    report(b, "the same without drafts", &undrafted, "tokens/s", false);
}

/* ---- Streams and prefixes, whose speed does not depend on what the ids are ---- */

static ead_tokens fill(const serving_bench *b, int32_t *ids, size_t count, size_t seed) {
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)((seed * 104729 + i * 7919) % ead_model_get_info(b->model).vocab);
    return (ead_tokens){ids, count};
}

/* Tokens a second, from the first submission to the last token. */
static double run_streams(const serving_bench *b, ead_engine *engine, size_t count, result *first) {
    ead_reply *replies[STREAMS];
    const size_t tokens = b->tokens / 2;
    const double started = now();
    for (size_t i = 0; i < count; i++) {
        int32_t ids[SHORT_PROMPT];
        ead_request request = request_for(fill(b, ids, SHORT_PROMPT, i), tokens, 0);
        request.settings.ignore_eos = true;
        must(ead_submit(engine, &request, &replies[i], &error));
    }
    for (size_t i = count; i-- > 0;)
        *first = finish(replies[i]);
    return (double)(count * tokens) / (now() - started);
}

static void measure_streams(const serving_bench *b) {
    ead_engine *engine = start(b, EAD_DRAFT_OFF, NULL);
    series rates;
    for (size_t turn = 0; turn < b->turns; turn++) {
        result alone, together;
        rates.before[turn] = run_streams(b, engine, 1, &alone);
        rates.after[turn] = run_streams(b, engine, STREAMS, &together);
        require_equal(&alone, &together);
    }
    ead_engine_free(engine);
    report(b, "16 streams against one", &rates, "tokens/s", false);
}

static ead_engine *start_primed(const serving_bench *b, const char *folder, ead_tokens prefix) {
    ead_engine *engine = start(b, EAD_DRAFT_OFF, folder);
    ead_request request = request_for(prefix, 1, 0);
    request.cache_prompt = true;
    run(engine, &request);
    return engine;
}

/* Each turn puts a new question after the prefix. Snapshots are read through the system's file cache. */
static void measure_prefix(const serving_bench *b) {
    char folder[4096];
    snprintf(folder, sizeof folder, "%s/eadem-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!mkdtemp(folder))
        die("cannot make ", folder);
    const size_t context = ead_model_get_info(b->model).context, spare = 3 * (size_t)QUESTION;
    const size_t length = context < PREFIX + spare ? context - spare : PREFIX;
    int32_t ids[PREFIX + QUESTION];
    const ead_tokens prefix = fill(b, ids, length, 0);
    ead_engine_free(start_primed(b, folder, prefix)); /* which completes the snapshots */
    ead_engine *engine = start_primed(b, folder, prefix);

    series memory, disk;
    for (size_t turn = 0; turn < b->turns; turn++) {
        fill(b, ids + length, QUESTION, turn + 1);
        ead_request request = request_for((ead_tokens){ids, length + QUESTION}, QUESTION, 1);
        const result cold = run(engine, &request);
        request.cache_prompt = true;
        const result warm = run(engine, &request);
        ead_engine *restarted = start(b, EAD_DRAFT_OFF, folder);
        const result restored = run(restarted, &request);
        ead_engine_free(restarted);
        require_equal(&cold, &warm);
        require_equal(&cold, &restored);
        memory.before[turn] = disk.before[turn] = 1e3 * cold.choice.prefill_seconds;
        memory.after[turn] = 1e3 * warm.choice.prefill_seconds;
        disk.after[turn] = 1e3 * restored.choice.prefill_seconds;
    }
    ead_engine_free(engine);
    report(b, "first token, from memory", &memory, "ms", true);
    report(b, "first token, from disk", &disk, "ms", true);
    printf("    a prefix of %zu tokens, and %d new ones\n", length, QUESTION);

    glob_t files;
    list_files(folder, ".", ".snapshot", &files);
    for (size_t i = 0; i < files.gl_pathc; i++)
        unlink(files.gl_pathv[i]);
    globfree(&files);
    rmdir(folder);
}

/* ---- The cache's type ---- */

/* Each turn has new tokens after the same context, which both engines keep. */
static void measure_depth(const serving_bench *b) {
    enum { PREFILLED = 512, DECODED = 32 };
    serving_bench other = *b;
    other.model = b->in_q8;
    ead_engine *engines[2] = {start(b, EAD_DRAFT_OFF, NULL), start(&other, EAD_DRAFT_OFF, NULL)};
    const size_t vocab = ead_model_get_info(b->model).vocab;
    const ead_tokens prompt = {.ids = calloc(b->depth + PREFILLED, sizeof(int32_t)),
                               .count = b->depth + PREFILLED};
    if (!prompt.ids)
        die("out of memory", "");
    series prefill, decode;
    for (size_t turn = 0; turn <= b->turns; turn++) {
        for (size_t i = 0; i < prompt.count; i++)
            prompt.ids[i] = (int32_t)((i * 7919 + (i < b->depth ? 0 : turn)) % vocab);
        ead_request request = request_for(prompt, 1 + DECODED, 0);
        request.cache_prompt = true;
        request.settings.ignore_eos = true;
        for (size_t j = 0; j < 2; j++) {
            const size_t side = (turn + j) % 2;
            const double began = now();
            const ead_choice choice = run(engines[side], &request).choice;
            const size_t at = turn ? turn - 1 : 0; /* the first computes the context, and is overwritten */
            (side ? prefill.after : prefill.before)[at] = PREFILLED / (now() - began - choice.decode_seconds);
            (side ? decode.after : decode.before)[at] = DECODED / choice.decode_seconds;
        }
    }
    report(b, "prefill, F16 to q8", &prefill, "tokens/s", false);
    report(b, "decode, F16 to q8", &decode, "tokens/s", false);
    free(prompt.ids);
    ead_engine_free(engines[0]);
    ead_engine_free(engines[1]);
}

/* ---- Arguments ---- */

static const struct {
    const char *name;
    void (*measure)(const serving_bench *b);
} parts[] = {{"lookup", measure_lookup}, {"draft", measure_draft},   {"depth", measure_depth},
             {"auto", measure_auto},     {"schema", measure_schema}, {"streams", measure_streams},
             {"prefix", measure_prefix}};

enum { N_PARTS = sizeof parts / sizeof *parts, DRAFT_PART = 1 << 1, DEPTH_PART = 1 << 2 };

static _Noreturn void refuse(void) {
    fputs(usage, stderr);
    exit(2);
}

static size_t number(const char *text, size_t least, size_t most) {
    char *end;
    const size_t value = strtoul(text, &end, 10);
    if (*end || value < least || value > most)
        refuse();
    return value;
}

int main(int argc, char **argv) {
    serving_bench b = {.turns = 3, .tokens = 128, .depth = 8192, .prompts = "bench/prompts"};
    ead_model_options load = ead_model_defaults();
    const char *draft = NULL;
    unsigned chosen = 0;
    if (argc < 2 || argv[1][0] == '-')
        refuse();
    for (int i = 2; i < argc; i++) {
        const char *name = argv[i], *value = name[0] == '-' && i + 1 < argc ? argv[++i] : "";
        size_t part = 0;
        while (part < N_PARTS && strcmp(name, parts[part].name) != 0)
            part++;
        if (part < N_PARTS)
            chosen |= 1u << part;
        else if (strcmp(name, "--quant") == 0 && strcmp(value, "q8_0") == 0)
            load.quant = EAD_QUANT_Q8_0;
        else if (strcmp(name, "--quant") == 0 && strcmp(value, "q4_0") == 0)
            load.quant = EAD_QUANT_Q4_0;
        else if (strcmp(name, "--draft") == 0)
            draft = value;
        else if (strcmp(name, "--threads") == 0)
            b.threads = number(value, 1, 1024);
        else if (strcmp(name, "--turns") == 0)
            b.turns = number(value, 1, MOST_TURNS);
        else if (strcmp(name, "--tokens") == 0)
            b.tokens = number(value, 4, 1 << 20);
        else if (strcmp(name, "--depth") == 0)
            b.depth = number(value, 0, 1 << 20);
        else if (strcmp(name, "--prompts") == 0)
            b.prompts = value;
        else
            refuse();
    }
    if (chosen & DRAFT_PART && !draft)
        refuse();
    if (!chosen)
        chosen = ~(unsigned)(DEPTH_PART | (draft ? 0 : DRAFT_PART));

    must(ead_model_load(argv[1], &load, &b.model, &error));
    if (chosen & DRAFT_PART)
        must(ead_model_load(draft, &load, &b.draft, &error));
    load.kv = EAD_KV_Q8;
    if (chosen & DEPTH_PART)
        must(ead_model_load(argv[1], &load, &b.in_q8, &error));
    printf("%s, %s: medians of %zu turns, with the range of the gain\n", argv[1],
           ead_model_get_info(b.model).weight_types, b.turns);
    for (size_t part = 0; part < N_PARTS; part++)
        if (chosen >> part & 1)
            parts[part].measure(&b);
    ead_model_free(b.in_q8);
    ead_model_free(b.draft);
    ead_model_free(b.model);
    return EXIT_SUCCESS;
}
