#include "cache/salt.h"

/* OpenSSL's older calls neither allocate nor read its configuration, so they cannot fail a request. */
#define OPENSSL_API_COMPAT 0x10100000L
#include <openssl/sha.h>

_Static_assert(sizeof(ead_salt) == SHA256_DIGEST_LENGTH, "a salt is a whole digest");

ead_salt ead_salt_of(const char *text) {
    ead_salt salt = {0};
    if (!text || !text[0])
        return salt;
    SHA256_CTX state;
    SHA256_Init(&state);
    SHA256_Update(&state, text, strlen(text));
    SHA256_Final((unsigned char *)salt.words, &state);
    return salt;
}

size_t ead_salt_slot_find(const ead_salt_slots *slots, const ead_salt *salt) {
    size_t i = 0;
    while (i < EAD_SALT_SLOTS && !(slots->used_at[i] && ead_salt_equal(&slots->salts[i], salt)))
        i++;
    return i;
}

ead_salt_slot ead_salt_slot_of(ead_salt_slots *slots, const ead_salt *salt) {
    const size_t own = ead_salt_slot_find(slots, salt);
    if (own < EAD_SALT_SLOTS) {
        slots->used_at[own] = ++slots->clock;
        return (ead_salt_slot){.index = own};
    }
    size_t oldest = 0;
    for (size_t i = 0; i < EAD_SALT_SLOTS; i++)
        if (slots->used_at[i] < slots->used_at[oldest])
            oldest = i;
    slots->salts[oldest] = *salt;
    slots->used_at[oldest] = ++slots->clock;
    return (ead_salt_slot){.index = oldest, .is_new = true};
}
