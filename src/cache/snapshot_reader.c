#include "cache/snapshot_reader.h"

#include <stdlib.h>

#include "base/pool.h"

enum { MOST_BYTES = 128 << 20 }; /* of the pages that are read at once, unless one is larger */

bool ead_snapshot_reader_init(ead_snapshot_reader *r, const ead_snapshot_folder *folder,
                              const ead_outline *outline, ead_pool *pool) {
    const size_t page_bytes = ead_page_bytes(outline);
    const size_t threads = pool ? ead_pool_size(pool) : 1;
    const size_t capacity = ead_max(1, ead_min(threads, MOST_BYTES / ead_max(1, page_bytes)));
    *r = (ead_snapshot_reader){
        .folder = folder,
        .outline = outline,
        .pool = pool,
        .bytes = malloc(ead_max(capacity * page_bytes, ead_state_bytes(outline))),
        .slots = calloc(capacity, sizeof *r->slots),
        .capacity = capacity,
    };
    return r->bytes && r->slots;
}

void ead_snapshot_reader_free(ead_snapshot_reader *r) {
    free(r->bytes);
    free(r->slots);
}

void ead_snapshot_reader_begin(ead_snapshot_reader *r, const char *fingerprint,
                               const ead_partition *partition, const int32_t *tokens) {
    r->fingerprint = fingerprint;
    r->partition = partition;
    r->tokens = tokens;
    r->count = 0;
}

static void load_slot(void *context, size_t task, size_t thread) {
    (void)thread;
    const ead_snapshot_reader *r = context;
    ead_loaded_slot *slot = &r->slots[task];
    const size_t n_ids = (r->first + task + 1) * EAD_PAGE;
    slot->snapshot = ead_snapshot_of(r->outline, r->fingerprint, r->partition, r->tokens, n_ids);
    slot->contents.bytes = r->bytes + task * ead_page_bytes(r->outline);
    slot->problem = ead_snapshot_load(r->folder, &slot->snapshot, r->kind, &slot->contents);
}

const ead_loaded_slot *ead_snapshot_reader_get(ead_snapshot_reader *r, ead_state_kind kind, size_t index,
                                               size_t last) {
    assert(kind != EAD_RECURRENT || last == index); /* there is room for one state */
    if (kind != r->kind || index < r->first || index >= r->first + r->count) {
        r->kind = kind;
        r->count = ead_min(r->capacity, ead_max(index, last) - ead_min(index, last) + 1);
        r->first = last < index ? index + 1 - r->count : index;
        ead_pool_run(r->pool, r->count, load_slot, r);
    }
    return &r->slots[index - r->first];
}
