/* A schema's text, the notes on its parts, and their paths. */
#include <float.h>
#include <stdio.h>

#include "base/json.h"
#include "grammar/schema.h"

enum { MOST_BYTES = 1 << 20 };

/* ---- Notes. They are no blocks of the work, so that they outlast a failed attempt. ---- */

static json_t *note_at(const ead_schemas *c, const json_t *object) {
    return json_object_getn(c->document.notes, (const char *)&(uintptr_t){(uintptr_t)object},
                            sizeof(uintptr_t));
}

ead_schema_note ead_note_of(const ead_schemas *c, const json_t *object) {
    return (ead_schema_note)json_integer_value(note_at(c, object));
}

void ead_note_add(ead_schemas *c, const json_t *object, ead_schema_note bits) {
    ead_schema_document *d = &c->document;
    d->is_inexact |= (bits & ~(EAD_NOTE_CHECKED | EAD_NOTE_OWN | EAD_NOTE_APPLIES)) != 0;
    if (!d->notes)
        d->notes = json_object();
    json_t *note = json_integer((json_int_t)(ead_note_of(c, object) | bits));
    if (json_object_setn_new_nocheck(d->notes, (const char *)&(uintptr_t){(uintptr_t)object},
                                     sizeof(uintptr_t), note))
        ead_work_stop(c->work, ead_fail_nomem(c->work->err));
}

/* ---- Reading ---- */

/* A double keeps a short numeral exactly. */
static void note_numeral(ead_schemas *c, const json_t *value, ead_str text) {
    ead_interner *numerals = &c->document.numerals;
    const uintptr_t key = (uintptr_t)value;
    const bool has_exponent = memchr(text.data, 'e', text.size) || memchr(text.data, 'E', text.size);
    if (text.size > DBL_DIG || has_exponent || ead_interned(numerals, &key, sizeof key)) {
        const uint32_t number = ead_intern(c->work, numerals, &key, sizeof key);
        numerals->entries.data[number].value = (void *)text.data;
    }
}

/* Goes through a value and its text side by side, for what parsing has lost: long numerals, and keys that
 * came twice. The first text of such a key meets the second's value, whose own text then corrects its
 * numerals. */
static void note_text(ead_schemas *c, json_t *value, ead_json_reader *reader, ead_json_token token,
                      char *key) {
    if (json_is_real(value) && (token == EAD_JSON_INTEGER || token == EAD_JSON_REAL))
        note_numeral(c, value, reader->token);
    if (token != EAD_JSON_OBJECT && token != EAD_JSON_ARRAY)
        return;
    size_t count = 0;
    bool has_nul = false;
    for (ead_json_token next; (next = ead_json_next(reader)) != EAD_JSON_CLOSE; count++) {
        json_t *part = json_array_get(value, count);
        if (next == EAD_JSON_KEY) {
            const size_t size = ead_json_unescape(reader->token, key);
            has_nul |= memchr(key, '\0', size) != NULL;
            part = json_object_getn(value, key, size);
            next = ead_json_next(reader);
        }
        note_text(c, part, reader, next, key);
    }
    if (c->document.flaw_status != EAD_OK && json_is_object(value) &&
        (has_nul || count > json_object_size(value)))
        ead_note_add(c, value, EAD_NOTE_FLAWED);
}

static ead_status describe(const ead_json_fault *fault, ead_error *err) {
    if (fault->no_memory)
        return ead_fail_nomem(err);
    if (fault->too_deep)
        return ead_fail(err, EAD_ERR_UNSUPPORTED, "the JSON nests more than %d deep", EAD_MOST_SCHEMA_DEPTH);
    return ead_fail(err, EAD_ERR_ARG, "invalid JSON at line %zu, column %zu: %s", fault->line, fault->column,
                    fault->text);
}

json_t *ead_schemas_parse(ead_schemas *c, const char *text) {
    ead_schemas_close(c);
    ead_interner_free(c->work, &c->forms); /* their keys point into the last document */
    ead_interner_free(c->work, &c->complements);
    c->made.count = c->n_built = 0;
    ead_schema_document *d = &c->document;
    ead_interner_free(c->work, &d->numerals);
    *d = (ead_schema_document){.size = strlen(text)};
    if (c->grammar == 1) /* what it compiled once must not meet a limit now that the steps are others */
        ead_work_grant(c->work, (ead_allowance){EAD_MOST_STEPS, EAD_MOST_BYTES});

    ead_json_options options = {.unique_keys = true,
                                .no_nul_in_keys = true,
                                .deepest = EAD_MOST_SCHEMA_DEPTH,
                                .rounded = &d->rounded};
    ead_json_fault fault;
    d->json = ead_json_parse(ead_str_of(text), options, &fault);
    if (d->json && d->rounded && c->grammar == 1) {
        json_decref(d->json);
        options.numbers = EAD_JSON_ALL_REAL;
        d->json = ead_json_parse(ead_str_of(text), options, &fault);
    }
    if (!d->json && !fault.no_memory) {
        d->flaw_status = describe(&fault, &d->flaw);
        d->json = ead_json_parse(ead_str_of(text), (ead_json_options){0}, &fault);
    }
    if (!d->json)
        ead_work_stop(c->work, describe(&fault, c->work->err));
    if (c->grammar > 1) {
        ead_work_grant(c->work, (ead_allowance){.steps = 4 * d->size, .bytes = d->size});
        char *key = ead_work_alloc(c->work, d->size, 1);
        ead_json_reader reader = {.text = ead_str_of(text)};
        note_text(c, d->json, &reader, ead_json_next(&reader), key);
        ead_work_free(c->work, key);
    }
    return d->json;
}

static bool is_flawed(const ead_schemas *c, json_t *json, size_t depth) {
    const char *key;
    size_t index;
    json_t *part;
    json_object_foreach (json, key, part) {
        if (is_flawed(c, part, depth + 1))
            return true;
    }
    json_array_foreach (json, index, part) {
        if (is_flawed(c, part, depth + 1))
            return true;
    }
    return (json_is_object(json) || json_is_array(json)) &&
           (depth >= EAD_MOST_SCHEMA_DEPTH || ead_note_of(c, json) & EAD_NOTE_FLAWED);
}

void ead_refuse_flaws(ead_schemas *c) {
    const ead_schema_document *d = &c->document;
    ead_schemas_point(c, NULL, NULL);
    if (d->size > MOST_BYTES)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "the JSON has more than %d bytes", MOST_BYTES);
    if (d->flaw_status != EAD_OK && is_flawed(c, c->root, 0))
        ead_work_fail(c->work, d->flaw_status, "%s", d->flaw.message);
}

/* ---- Paths ---- */

/* Sets *around on the way back from the part, at the first schema. */
static bool find_around(const ead_schemas *c, json_t *from, ead_origin part, ead_origin *around) {
    const char *key = part.keyword;
    bool found = from == part.json;
    for (void *at = json_object_iter(from); at && !found; at = json_object_iter_next(from, at)) {
        key = json_object_iter_key(at);
        found = find_around(c, json_object_iter_value(at), part, around);
    }
    for (size_t i = 0; i < json_array_size(from) && !found; i++)
        found = find_around(c, json_array_get(from, i), part, around);
    if (found && !around->json && ead_note_of(c, from) & EAD_NOTE_CHECKED)
        *around = (ead_origin){from, key};
    return found;
}

ead_origin ead_schema_around(ead_schemas *c, ead_origin part) {
    ead_origin around = {0};
    find_around(c, c->root, part, &around);
    return around;
}

/* The path to a part, as a chain on the stack. */
typedef struct path_step {
    const struct path_step *outer;
    const char *name;
} path_step;

static void write_steps(ead_buffer *out, const path_step *last) {
    if (!last) {
        ead_buffer_add_text(out, out->size ? ", #" : "#");
        return;
    }
    write_steps(out, last->outer);
    ead_buffer_add_byte(out, '/');
    for (const char *at = last->name; *at; at++) {
        if (*at == '~' || *at == '/')
            ead_buffer_add_text(out, *at == '~' ? "~0" : "~1");
        else
            ead_buffer_add_byte(out, *at);
    }
}

/* A path repeats the keys above it, so a list of them could be far longer than the document. */
static void add_unenforced(ead_schemas *c, const path_step *last) {
    enum { LONGEST_LIST = 1 << 20 };
    if (c->unenforced.size < LONGEST_LIST)
        write_steps(&c->unenforced, last);
}

static void list_unenforced(ead_schemas *c, json_t *json, const path_step *here, bool wants_schemas) {
    const ead_schema_note note = json_is_object(json) ? ead_note_of(c, json) : 0;
    if (note & (EAD_NOTE_WHOLE | EAD_NOTE_FLAWED))
        add_unenforced(c, here);
    if (note & EAD_NOTE_WHOLE)
        return;
    const char *key;
    size_t index;
    json_t *part;
    json_object_foreach (json, key, part) {
        const path_step next = {here, key};
        const bool is_left_out = note & EAD_NOTE_KEYWORDS && note & ead_keyword_bit(key);
        if (is_left_out || (note & EAD_NOTE_AS_ANY_OF && strcmp(key, "oneOf") == 0) ||
            (wants_schemas && !json_is_object(part) && !json_is_boolean(part)))
            add_unenforced(c, &next);
        if (!is_left_out)
            list_unenforced(c, part, &next, note & EAD_NOTE_NO_SCHEMA && strcmp(key, "properties") == 0);
    }
    json_array_foreach (json, index, part) {
        char number[24];
        snprintf(number, sizeof number, "%zu", index);
        list_unenforced(c, part, &(path_step){here, number}, false);
    }
}

/* Written from its end, which is the part to keep if it does not all fit. */
typedef struct {
    char text[256];
    size_t start;
} path;

static void prepend(path *p, const char *name) {
    for (size_t i = strlen(name); i-- > 0 && p->start > 1;) {
        const bool escaped = name[i] == '~' || name[i] == '/';
        p->text[--p->start] = (char)(!escaped ? name[i] : name[i] == '~' ? '0' : '1');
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
        find(c->document.json, c->at, &p);
        ead_error_prefix(c->work->err, "%s%s", p.start > 1 ? "#" : "...", p.text + p.start);
    }
    if (c->work->status == EAD_OK && c->document.is_inexact)
        list_unenforced(c, c->document.json, NULL, false);
    json_decref(c->document.json);
    json_decref(c->document.notes);
    c->document.json = c->document.notes = NULL;
    ead_schemas_point(c, NULL, NULL);
}
