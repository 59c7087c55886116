/* Reads prompts and other text that people supply. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "guards.h"

enum { MOST_BYTES = 1 << 30 };

/* Returns 0 or errno's value. */
static int read_all(FILE *stream, text *out) {
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *larger = capacity <= MOST_BYTES ? realloc(out->data, capacity) : NULL;
        if (!larger)
            return capacity <= MOST_BYTES ? ENOMEM : EFBIG;
        out->data = larger;
        out->size += fread(out->data + out->size, 1, capacity - out->size, stream);
        if (out->size < capacity)
            return ferror(stream) ? errno : 0;
    }
}

int read_text(const char *path, text *out) {
    *out = (text){0};
    const bool standard = strcmp(path, "-") == 0;
    const char *name = standard ? "standard input" : path;
    FILE *stream = standard ? stdin : fopen(path, "rb");
    if (!stream)
        return cannot_read(name, errno);
    text raw = {0};
    const int code = read_all(stream, &raw);
    if (!standard)
        fclose(stream);
    ead_error err;
    const ead_status status =
        code ? EAD_OK : ead_decode_text_file(raw.data, raw.size, &out->data, &out->size, &err);
    free(raw.data);
    if (code || status == EAD_ERR_NOMEM)
        return cannot_read(name, code ? code : ENOMEM);
    return status == EAD_OK ? EXIT_SUCCESS : refuse("%s: %s", name, err.message);
}

int read_prompt(const options *o, text *out) {
    if (!o->prompt)
        return read_text(o->prompt_file ? o->prompt_file : "-", out);
    *out = (text){strdup(o->prompt), strlen(o->prompt)};
    return out->data ? EXIT_SUCCESS : out_of_memory();
}
