/* The tokens that may follow a place. */
#ifndef EAD_GRAMMAR_MASK_H
#define EAD_GRAMMAR_MASK_H

#include <pthread.h>

#include "grammar/match.h"
#include "grammar/trie.h"

enum { EAD_KEPT_MASKS = 64 };

typedef struct {
    ead_place place;
    uint64_t hash;
    _Atomic uint64_t last_use;
    ead_cell *cells; /* the place's, and then the mask */
} ead_kept_mask;

/* The masks of one grammar that took long to make. Its cursors share them. The lock is held only to copy a
 * mask in or out, and any number of threads copy out at once. */
typedef struct {
    pthread_rwlock_t lock;
    ead_kept_mask masks[EAD_KEPT_MASKS];
    _Atomic uint64_t uses;
} ead_kept_masks;

/* It must be zeroed. */
void ead_kept_masks_init(ead_kept_masks *kept);
void ead_kept_masks_free(ead_kept_masks *kept);

/* One cursor's scratch. Zero all but the first two, which it borrows. */
typedef struct {
    const ead_token_trie *trie;
    ead_kept_masks *kept;
    uint32_t *mask, *shorter; /* one block; the second leaves out the long tokens */
    ead_place *path;          /* a place for each byte of the token that is being tried */
} ead_masker;

/* The place is compact, and its frames are spoilt. Returns the mask, which lasts until the next call, or NULL
 * if memory ran out. */
const uint32_t *ead_masker_run(ead_masker *masker, ead_matcher *matcher, const ead_place *place);
void ead_masker_free(ead_masker *masker);

#endif
