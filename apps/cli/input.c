/* Reads prompts and other text that people supply. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "guards.h"

enum { MOST_PROMPT_MIB = 256 }; /* the tokenizer's limit */

/* Returns 0 or errno's value. It stops one byte past `most`, since the stream may have no end. */
static int read_all(FILE *stream, size_t most, text *out) {
    for (size_t capacity = 1 << 16;; capacity = 2 * capacity < most ? 2 * capacity : most + 1) {
        char *larger = realloc(out->data, capacity);
        if (!larger)
            return ENOMEM;
        out->data = larger;
        out->size += fread(out->data + out->size, 1, capacity - out->size, stream);
        if (out->size < capacity || out->size > most)
            return ferror(stream) ? errno : 0;
    }
}

int read_text(const char *path, size_t most_mib, text *out) {
    *out = (text){0};
    const bool standard = strcmp(path, "-") == 0;
    const char *name = standard ? "standard input" : path;
    FILE *stream = standard ? stdin : fopen(path, "rb");
    if (!stream)
        return cannot_read(name, errno);
    text raw = {0};
    const int code = read_all(stream, most_mib << 20, &raw);
    if (!standard)
        fclose(stream);
    if (raw.size > most_mib << 20) {
        free(raw.data);
        return refuse("%s is larger than %zu MiB", name, most_mib);
    }
    ead_error err;
    const ead_status status =
        code ? EAD_OK : ead_decode_text_file(raw.data, raw.size, &out->data, &out->size, &err);
    free(raw.data);
    if (code || status == EAD_ERR_NOMEM)
        return cannot_read(name, code ? code : ENOMEM);
    return status == EAD_OK ? EXIT_SUCCESS : refuse("%s: %s", name, err.message);
}

int read_prompt(const options *o, bool message, text *out) {
    int status;
    if (o->prompt) {
        *out = (text){strdup(o->prompt), strlen(o->prompt)};
        status = out->data ? EXIT_SUCCESS : out_of_memory();
    } else {
        status = read_text(o->prompt_file ? o->prompt_file : "-", MOST_PROMPT_MIB, out);
        if (message && out->size && out->data[out->size - 1] == '\n')
            out->size--;
    }
    if (status == EXIT_SUCCESS && message && out->size == 0)
        return refuse("the prompt is empty; give one with -p, with -f or on standard input");
    return status;
}
