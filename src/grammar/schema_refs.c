/* Follows references: pointers, anchors, and the ids of inner schemas. Nothing is ever fetched. */
#include <stdlib.h>

#include "base/json.h"
#include "grammar/schema.h"

/* The number of a draft up to 7, or 0. */
static int old_draft(const ead_schemas *c) {
    static const char prefix[] = "json-schema.org/draft-0";
    const char *name = strstr(ead_json_str(json_object_get(c->root, "$schema")).data, prefix);
    return name ? name[sizeof prefix - 1] - '0' : 0;
}

bool ead_ref_stands_alone(const ead_schemas *c) {
    return c->grammar > 1 && old_draft(c) > 0;
}

/* ---- URIs. Each is kept as a key of `ids`, and ends with a NUL there. ---- */

/* The size of the scheme with its colon, or 0. */
static size_t scheme_size(const char *uri) {
    const size_t size = strcspn(uri, ":/?#");
    return uri[size] == ':' ? size + 1 : 0;
}

/* The size of the scheme and the host. */
static size_t origin_size(const char *uri) {
    const size_t scheme = scheme_size(uri);
    return strncmp(uri + scheme, "//", 2) == 0 ? scheme + 2 + strcspn(uri + scheme + 2, "/") : scheme;
}

/* The size of a path without its last segment. */
static size_t folder_size(const char *uri, size_t size) {
    const size_t origin = origin_size(uri);
    while (size > origin && uri[size - 1] != '/')
        size--;
    return size;
}

/* The entry of `ids` whose key is these three texts in a row. */
static ead_entry *entry_for(ead_schemas *c, ead_str start, const char *middle, ead_str end) {
    const size_t size = start.size + strlen(middle) + end.size;
    char *uri = ead_work_alloc(c->work, size + 1, 1);
    memcpy(uri, start.data, start.size);
    memcpy(stpcpy(uri + start.size, middle), end.data, end.size);
    const uint32_t number = ead_intern(c->work, &c->ids, uri, size + 1);
    ead_work_free(c->work, uri);
    return &c->ids.entries.data[number];
}

/* The entry for a reference without its fragment, which is relative to the base. */
static ead_entry *resource_of(ead_schemas *c, const char *base, const char *reference) {
    size_t kept = strlen(base);
    const char *slash = "";
    if (scheme_size(reference)) {
        kept = 0;
    } else if (reference[0] == '/') {
        kept = reference[1] == '/' ? scheme_size(base) : origin_size(base);
    } else if (reference[0] && reference[0] != '#') {
        kept = folder_size(base, kept);
        slash = kept == origin_size(base) && kept > scheme_size(base) ? "/" : "";
        for (size_t dots; (dots = strspn(reference, ".")) && dots <= 2 && reference[dots] == '/';) {
            if (dots == 2 && kept > origin_size(base) + 1)
                kept = folder_size(base, kept - 1);
            reference += dots + 1;
        }
    }
    return entry_for(c, (ead_str){base, kept}, slash, (ead_str){reference, strcspn(reference, "#")});
}

/* ---- The index ---- */

static void name_schema(ead_entry *entry, json_t *schema) {
    if (!entry->value)
        entry->value = schema;
}

/* Returns the base of the references within the schema. */
static const char *index_names(ead_schemas *c, json_t *schema, const char *base) {
    static const char *const anchors[] = {"$anchor", "$dynamicAnchor"};
    const char *id = ead_json_c_string(json_object_get(schema, "$id"));
    bool is_base = id != NULL;
    if (!id && (id = ead_json_c_string(json_object_get(schema, "id")))) /* Zod copies a name into this one */
        is_base = old_draft(c) ? old_draft(c) <= 4 : strpbrk(id, "/:.") != NULL;
    if (id) {
        ead_entry *resource = resource_of(c, base, id);
        const char *uri = resource->key, *fragment = id + strcspn(id, "#");
        if (fragment[0] && fragment[1]) {
            name_schema(entry_for(c, ead_str_of(uri), "", ead_str_of(fragment)), schema);
        } else {
            name_schema(resource, schema);
            is_base &= schema == c->root || !ead_ref_stands_alone(c) || !json_object_get(schema, "$ref");
            c->has_inner_id |= is_base && uri != base && schema != c->root;
            base = is_base ? uri : base;
        }
    }
    for (size_t i = 0; i < EAD_COUNT(anchors); i++) {
        const char *anchor = ead_json_c_string(json_object_get(schema, anchors[i]));
        if (anchor)
            name_schema(entry_for(c, ead_str_of(base), "#", ead_str_of(anchor)), schema);
    }
    return base;
}

static bool is_one_of(const char *name, const char *const *names) {
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

/* Schemas may lie under any keyword but those that hold plain values. In a map, keys are no keywords. */
static void index_parts(ead_schemas *c, json_t *json, const char *base, bool is_map) {
    static const char *const values[] = {"const", "enum", "default", "example", "examples", NULL};
    static const char *const maps[] = {"properties", "patternProperties", "$defs", "definitions", NULL};
    ead_work_spend(c->work, 32);
    if (json_is_object(json) && !is_map)
        base = index_names(c, json, base);
    if (base[0] && json_object_get(json, "$ref")) {
        const uint32_t number =
            ead_intern(c->work, &c->bases, &(uintptr_t){(uintptr_t)json}, sizeof(uintptr_t));
        c->bases.entries.data[number].value = (void *)base;
    }
    const char *key;
    size_t index;
    json_t *part;
    json_object_foreach (json, key, part) {
        if (is_map || !is_one_of(key, values))
            index_parts(c, part, base, !is_map && is_one_of(key, maps));
    }
    json_array_foreach (json, index, part) {
        index_parts(c, part, base, false);
    }
}

/* Grammar 1 knows only pointers from the root. */
static void make_index(ead_schemas *c) {
    if (c->is_indexed)
        return;
    ead_entry *unnamed = resource_of(c, "", "");
    unnamed->value = c->root;
    if (c->grammar > 1)
        index_parts(c, c->root, unnamed->key, false);
    c->is_indexed = true;
}

bool ead_has_inner_id(ead_schemas *c) {
    make_index(c);
    return c->has_inner_id;
}

/* ---- Pointers ---- */

static size_t unescape_percents(ead_str text, char *out) {
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        const bool escaped =
            text.data[at] == '%' && strspn(text.data + at + 1, "0123456789abcdefABCDEF") >= 2;
        out[size++] = text.data[at];
        if (escaped) {
            out[size - 1] = (char)strtol((char[]){text.data[at + 1], text.data[at + 2], '\0'}, NULL, 16);
            at += 2;
        }
    }
    return size;
}

static json_t *child_named(json_t *parent, const char *name, size_t size) {
    if (!json_is_array(parent))
        return json_object_getn(parent, name, size);
    return size && strspn(name, "0123456789") == size ? json_array_get(parent, strtoul(name, NULL, 10))
                                                      : NULL;
}

/* The pointer begins with its #. */
static json_t *point_into(ead_schemas *c, json_t *target, ead_str pointer) {
    ead_work_spend(c->work, 4 * pointer.size);
    char *text = ead_work_alloc(c->work, 2, pointer.size + 1), *name = text + pointer.size + 1;
    const size_t size = unescape_percents(pointer, text);
    for (size_t at = 1; at < size;) {
        size_t length = 0;
        for (at++; at < size && text[at] != '/'; at++) {
            const bool escaped = text[at] == '~' && (text[at + 1] == '0' || text[at + 1] == '1');
            name[length++] = (char)(!escaped ? text[at] : text[++at] == '0' ? '~' : '/');
        }
        name[length] = '\0';
        target = child_named(target, name, length);
    }
    ead_work_free(c->work, text);
    return target;
}

json_t *ead_follow(ead_schemas *c, json_t *schema, const char *keyword) {
    make_index(c);
    const ead_str reference = ead_json_str(ead_keyword_of(c, schema, keyword));
    const size_t before = strcspn(reference.data, "#");
    const ead_str fragment = {reference.data + before, reference.size - before};
    const char *base = ead_interned(&c->bases, &(uintptr_t){(uintptr_t)schema}, sizeof(uintptr_t));
    const ead_entry resource = *resource_of(c, base ? base : "", reference.data);

    /* With only one resource, a dynamic reference can end nowhere else than a static one. */
    const bool is_dynamic = strcmp(keyword, "$ref") != 0 && c->has_inner_id;
    json_t *target = NULL;
    if (fragment.size > 1 && fragment.data[1] != '/') {
        target = entry_for(c, ead_str_of(resource.key), "", fragment)->value;
    } else {
        target = point_into(c, resource.value, fragment);
        if (!target && before == 0) /* many schemas give their parts ids, and still point from the root */
            target = point_into(c, c->root, fragment);
    }
    if (!is_dynamic && (json_is_object(target) || json_is_boolean(target)))
        return target;
    if (c->use.lenient) {
        ead_loosen_keyword(c, schema, keyword);
        return NULL;
    }
    if (is_dynamic)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED, "cannot be followed where an inner schema has an $id");
    if (!resource.value)
        ead_work_fail(c->work, EAD_ERR_UNSUPPORTED,
                      "'%.*s' cannot be followed: it lies outside this schema, and nothing is fetched",
                      EAD_STR_ARG(reference));
    ead_work_fail(c->work, EAD_ERR_ARG, "'%.*s' points to no schema", EAD_STR_ARG(reference));
}
