/* A request's cache salt, as the engine keeps it. Only requests with equal salts share anything. */
#ifndef EAD_CACHE_SALT_H
#define EAD_CACHE_SALT_H

#include "base/base.h"

/* A salt may be a secret, so only its SHA-256 is kept. A zeroed one stands for no salt. */
typedef struct {
    uint64_t words[4];
} ead_salt;

/* NULL and "" give no salt. */
ead_salt ead_salt_of(const char *text);

static inline bool ead_salt_equal(const ead_salt *a, const ead_salt *b) {
    return memcmp(a->words, b->words, sizeof a->words) == 0;
}

/* A drafter keeps what it learns under each salt in a slot of its own, for the salts that were used last. */
enum { EAD_SALT_SLOTS = 64 };

/* A zeroed one has no slot in use. */
typedef struct {
    ead_salt salts[EAD_SALT_SLOTS];
    uint64_t used_at[EAD_SALT_SLOTS];
    uint64_t clock;
} ead_salt_slots;

typedef struct {
    size_t index;
    bool is_new; /* the slot was not this salt's before, so the caller must reset it */
} ead_salt_slot;

/* The salt's slot, or EAD_SALT_SLOTS if it has none. */
size_t ead_salt_slot_find(const ead_salt_slots *slots, const ead_salt *salt);

/* Gives the salt a slot if it has none, and counts that as used. */
ead_salt_slot ead_salt_slot_of(ead_salt_slots *slots, const ead_salt *salt);

#endif
