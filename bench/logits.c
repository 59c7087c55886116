/* logits MODEL IDS_FILE OUT_FILE: reads int32 ids, and writes float32 logits, [ids][rows of the head]. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "executor/executor.h"
#include "model/model.h"

enum { STEP = EAD_PAGE };

typedef struct {
    ead_file ids;
    ead_model *model;
    ead_pool *pool;
    ead_executor *executor;
    uint32_t *pages;
    float *logits; /* [STEP][n_logits] */
    FILE *out;
} logits_job;

static ead_status check_ids(const logits_job *j, const int32_t *ids, size_t count, ead_error *err) {
    const ead_model_info *info = &j->model->info;
    if (j->ids.size % sizeof *ids || count > info->context)
        return ead_fail(err, EAD_ERR_ARG, "%s must hold at most %zu int32 ids", j->ids.path, info->context);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= info->vocab)
            return ead_fail(err, EAD_ERR_ARG, "id %d is not in this model's vocabulary", ids[i]);
    return EAD_OK;
}

static ead_status run_step(const logits_job *j, const int32_t *ids, size_t first, size_t count,
                           ead_error *err) {
    ead_head_row wants[STEP];
    int32_t picks[STEP];
    float logprobs[STEP];
    for (size_t i = 0; i < count; i++)
        wants[i] =
            (ead_head_row){.want = EAD_WANT_LOGITS, .logits = j->logits + i * j->model->outline.n_logits};
    ead_run run = {.tokens = ids + first,
                   .slots = {j->pages, j->pages},
                   .position = first,
                   .n_rows = count,
                   .n_wanted = count};
    const ead_plan plan = {.runs = &run,
                           .n_runs = 1,
                           .n_rows = count,
                           .wants = wants,
                           .n_wants = count,
                           .ids = picks,
                           .logprobs = logprobs};
    return j->executor->run(j->executor, &plan, err);
}

static ead_status write_logits(logits_job *j, const char *model, const char *in, const char *out,
                               ead_error *err) {
    EAD_TRY(ead_file_open(in, &j->ids, err));
    EAD_TRY(ead_model_load(model, NULL, &j->model, err));
    const int32_t *ids = (const int32_t *)j->ids.bytes;
    const size_t count = j->ids.size / sizeof *ids, n_pages = ead_div_up(count, EAD_PAGE);
    const size_t row_bytes = j->model->outline.n_logits * sizeof *j->logits;
    EAD_TRY(check_ids(j, ids, count, err));
    EAD_TRY(ead_pool_create(0, &j->pool, err));
    EAD_TRY(ead_executor_create(
        j->model, &(ead_backend){.pool = j->pool},
        (ead_executor_size){STEP, 1, ead_capacity_of_pages(&j->model->outline, n_pages)}, &j->executor, err));
    if (!(j->pages = calloc(n_pages, sizeof *j->pages)) || !(j->logits = calloc(STEP, row_bytes)))
        return ead_fail_nomem(err);
    for (uint32_t page = 0; page < n_pages; page++)
        j->pages[page] = page;
    if (!(j->out = fopen(out, "wb")))
        return ead_fail_errno(err, errno, out);
    for (size_t first = 0; first < count; first += STEP) {
        const size_t rows = ead_min(STEP, count - first);
        EAD_TRY(run_step(j, ids, first, rows, err));
        if (fwrite(j->logits, row_bytes, rows, j->out) != rows || fflush(j->out) != 0)
            return ead_fail_errno(err, errno, out);
    }
    return EAD_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: logits MODEL IDS_FILE OUT_FILE\n", stderr);
        return 2;
    }
    logits_job j = {0};
    ead_error err;
    const ead_status status = write_logits(&j, argv[1], argv[2], argv[3], &err);
    if (status != EAD_OK)
        fprintf(stderr, "logits: %s\n", err.message);
    if (j.out)
        fclose(j.out);
    free(j.logits);
    free(j.pages);
    if (j.executor)
        j.executor->destroy(j.executor);
    ead_pool_destroy(j.pool);
    ead_model_free(j.model);
    ead_file_close(&j.ids);
    return status != EAD_OK;
}
