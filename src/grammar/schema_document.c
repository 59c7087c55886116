/* A schema's text, and the paths of its parts. */
#include <stdio.h>

#include "base/json.h"
#include "grammar/schema.h"

enum { MOST_BYTES = 1 << 20 };

json_t *ead_schemas_parse(ead_schemas *c, const char *text) {
    ead_schemas_close(c);
    ead_interner_free(c->work, &c->forms); /* their keys point into the last document */
    c->made.count = c->n_built = 0;
    if (strlen(text) > MOST_BYTES)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "the JSON has more than %d bytes", MOST_BYTES);
    c->rounded = false;
    ead_json_options options = {.unique_keys = true,
                                .no_nul_in_keys = true,
                                .deepest = EAD_MOST_SCHEMA_DEPTH,
                                .rounded = &c->rounded};
    ead_json_fault fault;
    c->document = ead_json_parse(ead_str_of(text), options, &fault);
    if (c->document && c->rounded && c->grammar == 1) {
        json_decref(c->document);
        options.numbers = EAD_JSON_ALL_REAL;
        c->document = ead_json_parse(ead_str_of(text), options, &fault);
    }
    if (!c->document && fault.too_deep)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "the JSON nests more than %d deep",
                      EAD_MOST_SCHEMA_DEPTH);
    if (!c->document && fault.no_memory)
        ead_work_stop(c->work, ead_fail_nomem(c->work->err));
    if (!c->document)
        ead_work_fail(c->work, EAD_ERR_ARG, "invalid JSON at line %zu, column %zu: %s", fault.line,
                      fault.column, fault.text);
    ead_schemas_note_numerals(c, text);
    return c->document;
}

/* Written from its end, which is the part to keep if it does not all fit. */
typedef struct {
    char text[256];
    size_t start;
} path;

static void prepend(path *p, const char *step) {
    for (size_t i = strlen(step); i-- > 0 && p->start > 1;) {
        const bool escaped = step[i] == '~' || step[i] == '/';
        p->text[--p->start] = (char)(!escaped ? step[i] : step[i] == '~' ? '0' : '1');
        if (escaped)
            p->text[--p->start] = '~';
    }
    if (p->start > 0)
        p->text[--p->start] = '/';
}

static bool find(json_t *from, const json_t *wanted, path *p) {
    if (from == wanted)
        return true;
    const char *key;
    size_t index;
    json_t *child;
    json_object_foreach (from, key, child) {
        if (find(child, wanted, p)) {
            prepend(p, key);
            return true;
        }
    }
    json_array_foreach (from, index, child) {
        if (find(child, wanted, p)) {
            char number[24];
            snprintf(number, sizeof number, "%zu", index);
            prepend(p, number);
            return true;
        }
    }
    return false;
}

void ead_schemas_close(ead_schemas *c) {
    if (c->work->status != EAD_OK && c->work->status != EAD_ERR_NOMEM && c->at) {
        path p = {.start = sizeof p.text - 1};
        if (c->keyword)
            prepend(&p, c->keyword);
        find(c->document, c->at, &p);
        ead_error_prefix(c->work->err, "%s%s", p.start > 1 ? "#" : "...", p.text + p.start);
    }
    json_decref(c->document);
    c->document = NULL;
    ead_schemas_point(c, NULL, NULL);
}
