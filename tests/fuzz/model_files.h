/* What the two model fuzzers share: writing an input to disk, and taking it from there to a token. */
#ifndef EAD_FUZZ_MODEL_FILES_H
#define EAD_FUZZ_MODEL_FILES_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "executor/executor.h"
#include "model/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An input needs to hold only a header, because this many zeros follow it on disk as the weights. That
 * keeps mutations on the header, and bounds every tensor. */
enum { ZEROS = 256 << 10 };

/* The folder is in the working directory, and goes when the fuzzer ends. */
static char folder[] = "fuzz-model-XXXXXX";

static const char *const file_names[] = {
    "model-00001-of-00002.gguf", "tokenizer.json",   "config.json",
    "generation_config.json",    "part.safetensors", "model.safetensors.index.json",
    "model.safetensors",
};

static void remove_folder(void) {
    char path[EAD_PATH_MAX];
    for (size_t i = 0; i < EAD_COUNT(file_names); i++)
        if (ead_path_join(path, folder, file_names[i], NULL) == EAD_OK)
            unlink(path);
    rmdir(folder);
}

/* Writes the pieces and then the zeros, or removes the file if it would be empty. Returns its path. */
static const char *write_file(const char *name, ead_str first, ead_str second, size_t zeros) {
    static char path[EAD_PATH_MAX];
    if (!path[0] && (!mkdtemp(folder) || atexit(remove_folder) != 0))
        abort();
    ead_path_join(path, folder, name, NULL);
    unlink(path);
    const size_t size = first.size + second.size;
    if (size == 0)
        return path;
    FILE *file = fopen(path, "wb");
    if (!file ||
        fwrite(first.data, 1, first.size, file) + fwrite(second.data, 1, second.size, file) != size ||
        fclose(file) != 0 || truncate(path, (off_t)(size + zeros)) != 0)
        abort();
    return path;
}

static void check_message(const ead_error *err) {
    assert(err->message[0] && !strchr(err->message, '\n'));
}

static void check_tensors(const ead_tensor_list *tensors, size_t file_size) {
    for (size_t i = 0; i < tensors->count; i++) {
        const ead_tensor *tensor = &tensors->items[i];
        uint64_t size = 0;
        const bool sized = tensor->foreign_type[0] || ead_tensor_bytes(tensor, &size, NULL) == EAD_OK;
        assert(sized && tensor->offset <= file_size && size <= file_size - tensor->offset);
    }
}

/* Whatever loads must be safe to run. */
static void run_a_step(const ead_model *model) {
    const int32_t tokens[] = {(int32_t)model->info.vocab - 1, 0};
    const size_t n_rows = ead_min(EAD_COUNT(tokens), model->info.context);
    ead_rule rule = ead_rule_defaults();
    rule.temperature = 0;
    int32_t id = -1;
    float logprob;
    ead_run run = {
        .tokens = tokens, .slots = {&(uint32_t){0}, &(uint32_t){0}}, .n_rows = n_rows, .n_wanted = 1};
    const ead_plan plan = {.runs = &run,
                           .n_runs = 1,
                           .n_rows = n_rows,
                           .wants = &(ead_head_row){.rule = &rule},
                           .n_wants = 1,
                           .ids = &id,
                           .logprobs = &logprob};
    ead_pool *pool = NULL;
    ead_executor *executor;
    if (ead_pool_create(1, &pool, NULL) == EAD_OK &&
        ead_executor_create(model, &(ead_backend){.pool = pool},
                            (ead_executor_size){.max_rows = n_rows,
                                                .max_runs = 1,
                                                .capacity = ead_capacity_of_pages(&model->outline, 1)},
                            &executor, NULL) == EAD_OK) {
        if (executor->run(executor, &plan, NULL) == EAD_OK)
            assert(id < (int32_t)model->info.vocab);
        executor->destroy(executor);
    }
    ead_pool_destroy(pool);
}

static void load_and_run(const char *path, size_t input_size) {
    const ead_model_options options = {.threads = 1, .quant = (ead_quant)(input_size % 3)};
    ead_model *model;
    ead_error err = {0};
    if (ead_model_load(path, &options, &model, &err) == EAD_OK)
        run_a_step(model);
    else
        check_message(&err);
    ead_model_free(model);
}

#endif
