/* Runs the tokenizer of a folder or a GGUF file for the Python tests.
 *
 *   drive_tokenizer MODEL info     prints "bos eos hash end..." and then "special bytes first_bytes" for
 *                                  each token, the bytes in hex
 *   drive_tokenizer MODEL encode   prints a line of ids for each request on stdin: a line
 *                                  "add_bos size n_plain begin end ...", then `size` bytes
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "text/tokenizer/tokenizer.h"

static ead_status load(const char *path, ead_tokenizer **out, ead_error *err) {
    ead_path_kind kind;
    EAD_TRY(ead_path_find(path, &kind, err));
    if (kind == EAD_PATH_FOLDER)
        return ead_tokenizer_from_folder(path, out, err);
    ead_file file;
    ead_tensor_list tensors = {0};
    ead_gguf *gguf = NULL;
    EAD_TRY(ead_file_open(path, &file, err));
    ead_status status = ead_gguf_parse(file.bytes, file.size, &tensors, &gguf, err);
    if (status == EAD_OK)
        status = ead_tokenizer_from_gguf(gguf, out, err);
    ead_gguf_free(gguf);
    free(tensors.items);
    ead_file_close(&file);
    return status;
}

static void print_hex(ead_str bytes) {
    putchar(' ');
    for (size_t i = 0; i < bytes.size; i++)
        printf("%02x", (uint8_t)bytes.data[i]);
}

static void print_ids(const int32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        printf(" %d", ids[i]);
    putchar('\n');
}

static void print_info(const ead_tokenizer *t) {
    size_t n_ends;
    const int32_t *ends = ead_tokenizer_end_ids(t, &n_ends);
    printf("%d %d %" PRIu64, ead_tokenizer_bos(t), ead_tokenizer_eos(t), ead_tokenizer_hash(t));
    print_ids(ends, n_ends);
    for (int32_t id = 0; (size_t)id < ead_tokenizer_size(t); id++) {
        printf("%d", ead_tokenizer_is_special(t, id));
        print_hex(ead_tokenizer_bytes(t, id, false));
        print_hex(ead_tokenizer_bytes(t, id, true));
        putchar('\n');
    }
}

static ead_status encode_request(const ead_tokenizer *t, char *line, ead_error *err) {
    ead_encode_options options = {.add_bos = strtoul(line, &line, 10)};
    size_t size = strtoul(line, &line, 10);
    options.n_plain = strtoul(line, &line, 10);
    char *text = malloc(ead_max(size, 1)); /* no NUL follows, so that sanitizers see a read past the end */
    ead_span *spans = calloc(options.n_plain + 1, sizeof *spans);
    ead_id_list ids = {0};
    ead_status status;
    if (text && spans && fread(text, 1, size, stdin) == size) {
        for (size_t i = 0; i < options.n_plain; i++) {
            spans[i].begin = strtoul(line, &line, 10);
            spans[i].end = strtoul(line, &line, 10);
        }
        options.plain = spans;
        status = ead_tokenizer_encode(t, (ead_str){text, size}, &options, &ids, err);
        print_ids(ids.data, ids.count);
    } else {
        status = ead_fail(err, EAD_ERR_ARG, "cannot read a request");
    }
    free(text);
    free(spans);
    free(ids.data);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: drive_tokenizer MODEL info|encode\n", stderr);
        return 2;
    }
    ead_error err;
    ead_tokenizer *t = NULL;
    char *line = NULL;
    size_t capacity = 0;
    ead_status status = load(argv[1], &t, &err);
    if (status == EAD_OK && strcmp(argv[2], "info") == 0)
        print_info(t);
    else
        while (status == EAD_OK && getline(&line, &capacity, stdin) > 0)
            status = encode_request(t, line, &err);
    if (status != EAD_OK)
        fprintf(stderr, "%s\n", err.message);
    free(line);
    ead_tokenizer_free(t);
    return status != EAD_OK;
}
