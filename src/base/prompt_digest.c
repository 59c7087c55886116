#include "base/prompt_digest.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/hash.h"

static uint64_t hash_pair(uint64_t first, uint64_t second) {
    const uint64_t pair[] = {first, second};
    return XXH3_64bits(pair, sizeof pair);
}

/* Readers of JSON agree on a number's value only as a double, and only while it has the range of an
 * integer. */
static uint64_t hash_number(const json_t *value) {
    double number = json_number_value(value) + 0.0; /* which turns -0 into 0 */
    if (!json_is_number(value) || fabs(number) >= 0x1p63)
        number = INFINITY;
    return XXH3_64bits_withSeed(&number, sizeof number, 'n');
}

static uint64_t hash_value(const json_t *value);

static uint64_t hash_member(ead_str key, const json_t *value) {
    return !value || json_is_null(value) ? 0 : hash_pair(XXH3_64bits(key.data, key.size), hash_value(value));
}

static uint64_t hash_value(const json_t *value) {
    if (ead_json_is_text(value))
        return XXH3_64bits(json_string_value(value), json_string_length(value));
    if (json_is_number(value) || ead_json_long_number(value).size)
        return hash_number(value);
    if (json_is_array(value)) {
        uint64_t hash = '[';
        for (size_t i = 0; i < json_array_size(value); i++)
            hash = hash_pair(hash, hash_value(json_array_get(value, i)));
        return hash;
    }
    if (!json_is_object(value))
        return json_is_null(value) ? 0 : json_is_true(value) ? 't' : 'f';
    uint64_t sum = '{';
    ead_str key;
    json_t *member;
    json_object_keylen_foreach ((json_t *)value, key.data, key.size, member)
        sum += hash_member(key, member);
    return sum;
}

void ead_prompt_digest(const json_t *line, ead_tokens ids, const char *tools, char out[17]) {
    static const char *const names[] = {EAD_PROMPT_SOURCES, EAD_PROMPT_OPTIONS};
    uint64_t sum = tools ? XXH3_64bits(tools, strlen(tools)) : 0;
    for (size_t i = 0; i < EAD_COUNT(names); i++)
        sum += hash_member(ead_str_of(names[i]), json_object_get(line, names[i]));
    snprintf(out, 17, "%016" PRIx64, hash_pair(sum, XXH3_64bits(ids.ids, ids.count * sizeof *ids.ids)));
}
