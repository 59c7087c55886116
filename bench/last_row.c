/* Compares a prefill that sends only each prompt's last row to the head with one that makes every row's
 * logits and then reads the last.
 *
 * Both run on the same executor and kernels, in steps of the same size, and take turns. The baseline keeps
 * the logits of one step only, in a buffer that is touched before the clock starts. Memory is the growth of
 * the resident set from before the executor exists to the end of its work; it frees nothing on the way. */
#include <unistd.h>

#include "head_bench.h"
#include "model/model.h"

enum { LAST_ROW, ALL_ROWS, TURNS = 3 };

typedef struct {
    workload w;
    size_t prompts, length, chunk;
    ead_head_row *wants;
    int32_t *ids;
} last_row_bench;

typedef struct {
    double seconds, bytes, cache_bytes;
    int32_t *first_tokens;
} outcome;

static double resident_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    const char *second = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file)
        fclose(file);
    check(second ? EAD_OK : ead_fail(&err, EAD_ERR_IO, "cannot read /proc/self/statm"));
    return strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE);
}

/* `logits` is NULL for the last row alone. Returns the first token. */
static int32_t prefill(const last_row_bench *b, ead_executor *executor, size_t prompt, float *logits) {
    const size_t n_logits = b->w.model->outline.n_logits;
    ead_rule greedy = ead_rule_defaults();
    greedy.temperature = 0;
    const uint32_t *pages = b->w.pages + prompt * b->w.pages_each;
    ead_run run = {.slots = {pages, pages}};
    for (; run.position < b->length; run.position += run.n_rows) {
        run.tokens = b->w.tokens + prompt * b->length + run.position;
        run.n_rows = ead_min(b->chunk, b->length - run.position);
        run.n_wanted = logits ? run.n_rows : run.position + run.n_rows == b->length;
        for (size_t i = 0; i < run.n_wanted; i++)
            b->wants[i] = logits ? (ead_head_row){.want = EAD_WANT_LOGITS, .logits = logits + i * n_logits}
                                 : (ead_head_row){.want = EAD_WANT_TOKEN, .rule = &greedy};
        check(executor->run(executor,
                            &(ead_plan){.runs = &run,
                                        .n_runs = 1,
                                        .n_rows = run.n_rows,
                                        .wants = b->wants,
                                        .n_wants = run.n_wanted,
                                        .ids = b->ids,
                                        .logprobs = NULL},
                            &err));
    }
    if (!logits)
        return b->ids[0];
    const float *last = logits + (run.n_rows - 1) * n_logits;
    size_t best = 0;
    for (size_t id = 1; id < b->w.info.vocab; id++)
        best = last[id] > last[best] ? id : best;
    return (int32_t)best;
}

static void take_turn(const last_row_bench *b, int way, outcome *out) {
    const size_t logit_bytes = b->chunk * b->w.model->outline.n_logits * sizeof(float);
    const double before = resident_bytes();
    const ead_outline *outline = &b->w.model->outline;
    const ead_capacity capacity = ead_capacity_of_pages(outline, b->prompts * b->w.pages_each);
    ead_executor *executor;
    check(ead_executor_create(
        b->w.model, &(ead_backend){.pool = b->w.pool},
        (ead_executor_size){.max_rows = b->chunk, .max_runs = b->prompts, .capacity = capacity}, &executor,
        &err));
    void *zeros = reserve(ead_page_bytes(outline), 1);
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        for (uint32_t slot = 0; slot < capacity.slots[kind]; slot++)
            executor->write_slot(executor, kind, slot, zeros);
    ead_region_unmap(zeros, ead_page_bytes(outline));
    float *logits = way == ALL_ROWS ? memset(reserve(logit_bytes, 1), 1, logit_bytes) : NULL;

    const double start = now(&b->w);
    for (size_t prompt = 0; prompt < b->prompts; prompt++)
        out->first_tokens[prompt] = prefill(b, executor, prompt, logits);
    out->seconds = fmin(out->seconds, now(&b->w) - start);

    out->cache_bytes = (double)capacity.bytes;
    out->bytes = fmax(out->bytes, resident_bytes() - before - out->cache_bytes);
    ead_region_unmap(logits, logit_bytes);
    executor->destroy(executor);
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 6)
        check(
            ead_fail(&err, EAD_ERR_ARG, "usage: last_row MODEL [THREADS [ROWS_IN_STEP [PROMPTS [LENGTH]]]]"));
    last_row_bench b = {.prompts = count_argument(argc, argv, 4, 8),
                        .length = count_argument(argc, argv, 5, 1024)};
    b.chunk = ead_min(b.length, count_argument(argc, argv, 3, b.length));
    b.w = load_workload(argv[1], count_argument(argc, argv, 2, 0), b.prompts, b.length);
    b.wants = memset(reserve(b.chunk, sizeof *b.wants), 0, b.chunk * sizeof *b.wants);
    b.ids = memset(reserve(b.chunk, sizeof *b.ids), 0, b.chunk * sizeof *b.ids);

    outcome ways[2];
    for (int way = 0; way < 2; way++) {
        ways[way] = (outcome){INFINITY, 0, 0, reserve(b.prompts, sizeof(int32_t))};
        memset(ways[way].first_tokens, 0xFF, b.prompts * sizeof(int32_t));
    }
    for (int turn = 0; turn < 2 * TURNS; turn++)
        take_turn(&b, turn % 2, &ways[turn % 2]);

    const outcome last = ways[LAST_ROW], all = ways[ALL_ROWS];
    const double rows = (double)(b.prompts * b.length);
    const bool same = memcmp(last.first_tokens, all.first_tokens, b.prompts * sizeof(int32_t)) == 0;
    printf("%zu prompts of %zu, %zu rows a step, %zu threads, %s, best of %d turns\n", b.prompts, b.length,
           b.chunk, ead_pool_size(b.w.pool), b.w.info.weight_types, TURNS);
    printf("last row: %8.3f s %8.1f MB of activations\n", last.seconds, 1e-6 * last.bytes);
    printf("all rows: %8.3f s %8.1f MB of activations, at %.1f GMAC/s\n", all.seconds, 1e-6 * all.bytes,
           1e-9 * rows * (double)(b.w.info.layer_parameters + b.w.info.head_parameters) / all.seconds);
    printf("ratio:    %8.2f x %8.1f x (%.1f x with the %.1f MB of keys and values)\n",
           all.seconds / last.seconds, all.bytes / last.bytes,
           (all.bytes + all.cache_bytes) / (last.bytes + last.cache_bytes), 1e-6 * last.cache_bytes);
    printf("first tokens: %s\n", same ? "equal" : "DIFFERENT");
    free_workload(&b.w);
    return !same;
}
