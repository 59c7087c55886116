/* Finished responses, in memory, for later requests to name. Each API key has its own, and an equal share of
 * the budget, so no key can see or evict another's. The one that was used longest ago goes first. */
#ifndef EAD_SERVER_STORE_H
#define EAD_SERVER_STORE_H

#include <pthread.h>

#include "base/json.h"

/* What is kept of a response. The last two are items of a JSON array, without its brackets. */
typedef enum { STORED_RESPONSE, STORED_INPUT, STORED_OUTPUT, STORED_PARTS } stored_part;

typedef struct {
    pthread_mutex_t mutex;
    size_t share;   /* in bytes */
    json_t *by_key; /* to an object from ids to entries, which keeps them in the order of their use */
    json_t *used;   /* by key too, the bytes */
} store;

/* False when memory runs out. Free it either way. */
bool store_init(store *s, size_t budget, size_t n_keys);
void store_free(store *s);

/* Whether a key's share can hold parts of this size in all. */
bool store_has_room(const store *s, size_t size);

/* A `key` is NULL on a server without any. The first needs room, and returns false when memory runs out. */
bool store_put(store *s, const char *key, const char *id, const ead_str parts[STORED_PARTS]);
bool store_delete(store *s, const char *key, const char *id);

/* An entry, which the caller releases, or NULL. */
json_t *store_get(store *s, const char *key, const char *id);

static inline ead_str stored(const json_t *entry, stored_part part) {
    return ead_json_str(json_array_get(entry, part));
}

#endif
