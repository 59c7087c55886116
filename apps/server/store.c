#include "store.h"

enum { ENTRY_BYTES = 512 }; /* about what an entry takes beside its texts */

bool store_init(store *s, size_t budget, size_t n_keys) {
    *s = (store){.share = budget / ead_max(n_keys, 1), .by_key = json_object(), .used = json_object()};
    pthread_mutex_init(&s->mutex, NULL);
    return s->by_key && s->used;
}

void store_free(store *s) {
    json_decref(s->by_key);
    json_decref(s->used);
    pthread_mutex_destroy(&s->mutex);
}

static const char *name_of(const char *key) {
    return key ? key : "";
}

static size_t size_of(const json_t *entry) {
    size_t size = ENTRY_BYTES;
    for (stored_part part = 0; part < STORED_PARTS; part++)
        size += stored(entry, part).size;
    return size;
}

/* One key's. Both are NULL if it has never stored anything. */
typedef struct {
    json_t *entries, *used;
} partition;

static partition find(const store *s, const char *key) {
    return (partition){json_object_get(s->by_key, name_of(key)), json_object_get(s->used, name_of(key))};
}

static bool take_out(partition p, const char *id) {
    const json_t *entry = json_object_get(p.entries, id);
    if (!entry)
        return false;
    json_integer_set(p.used, json_integer_value(p.used) - (json_int_t)size_of(entry));
    json_object_del(p.entries, id);
    return true;
}

static bool put_last(partition p, const char *id, json_t *entry) {
    if (json_object_set_nocheck(p.entries, id, entry) != 0)
        return false;
    json_integer_set(p.used, json_integer_value(p.used) + (json_int_t)size_of(entry));
    return true;
}

static bool add(store *s, const char *key, const char *id, json_t *entry) {
    if (!find(s, key).entries && (json_object_set_new_nocheck(s->used, name_of(key), json_integer(0)) != 0 ||
                                  json_object_set_new_nocheck(s->by_key, name_of(key), json_object()) != 0))
        return false;
    const partition p = find(s, key);
    while ((size_t)json_integer_value(p.used) + size_of(entry) > s->share)
        take_out(p, json_object_iter_key(json_object_iter(p.entries)));
    return put_last(p, id, entry);
}

bool store_has_room(const store *s, size_t size) {
    return ENTRY_BYTES + size <= s->share;
}

bool store_put(store *s, const char *key, const char *id, const ead_str parts[STORED_PARTS]) {
    json_t *entry = json_array();
    for (stored_part part = 0; part < STORED_PARTS; part++)
        ead_json_append(&entry, json_stringn_nocheck(parts[part].data, parts[part].size));
    pthread_mutex_lock(&s->mutex);
    const bool ok = entry && add(s, key, id, entry);
    pthread_mutex_unlock(&s->mutex);
    json_decref(entry);
    return ok;
}

bool store_delete(store *s, const char *key, const char *id) {
    pthread_mutex_lock(&s->mutex);
    const bool found = take_out(find(s, key), id);
    pthread_mutex_unlock(&s->mutex);
    return found;
}

/* If memory runs out while the entry moves to the end, it is evicted, but this caller still has it. */
json_t *store_get(store *s, const char *key, const char *id) {
    pthread_mutex_lock(&s->mutex);
    const partition p = find(s, key);
    json_t *entry = json_incref(json_object_get(p.entries, id));
    if (take_out(p, id))
        put_last(p, id, entry);
    pthread_mutex_unlock(&s->mutex);
    return entry;
}
