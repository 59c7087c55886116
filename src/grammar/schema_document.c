/* A schema's text, and the paths of its parts. */
#include <stdio.h>

#include "formats/json.h"
#include "grammar/schema.h"

enum { MOST_BYTES = 1 << 20 };

/* jansson would recurse much deeper. */
static void check_depth(ead_work *work, const char *text) {
    long depth = 0;
    bool quoted = false;
    for (; *text; text++) {
        if (quoted && *text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
        if (depth > EAD_MOST_SCHEMA_DEPTH)
            ead_work_fail(work, EAD_ERR_UNSUPPORTED, "the JSON nests more than %d deep",
                          EAD_MOST_SCHEMA_DEPTH);
    }
}

json_t *ead_schemas_parse(ead_schemas *c, const char *text) {
    ead_schemas_close(c);
    ead_interner_free(c->work, &c->forms); /* their keys point into the last document */
    c->made.count = c->n_built = 0;
    if (strlen(text) > MOST_BYTES)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "the JSON has more than %d bytes", MOST_BYTES);
    check_depth(c->work, text);
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    ead_json_fault fault;
    c->document = ead_json_parse(ead_str_of(text), flags, &fault);
    c->rounded = !c->document && fault.kind == EAD_JSON_OVERFLOW;
    if (c->rounded)
        c->document = ead_json_parse(ead_str_of(text), flags | JSON_DECODE_INT_AS_REAL, &fault);
    if (!c->document && ead_json_ran_out(&fault))
        ead_work_stop(c->work, ead_fail_nomem(c->work->err));
    if (!c->document)
        ead_work_fail(c->work, EAD_ERR_ARG, "invalid JSON at line %zu, column %zu: %s", fault.line,
                      fault.column, fault.text);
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
