/* What every source file needs: error reporting, string views and small arithmetic. */
#ifndef EAD_BASE_BASE_H
#define EAD_BASE_BASE_H

#include <assert.h>
#include <string.h>

#include "eadem/common.h"

#define EAD_COUNT(array) (sizeof(array) / sizeof *(array))
#define EAD_PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))

/* Formats into err, unless NULL, as one line of valid UTF-8, and clears its field. Never allocates. */
void ead_error_set(ead_error *err, const char *fmt, ...) EAD_PRINTF(2, 3);

/* Puts "<context>: " before the message that err holds. */
void ead_error_prefix(ead_error *err, const char *fmt, ...) EAD_PRINTF(2, 3);

/* Names the field at fault in the error that err holds, unless the status is EAD_OK or EAD_ERR_NOMEM. Returns
 * the status. */
static inline ead_status ead_blame(ead_error *err, const char *field, ead_status status) {
    if (err && status != EAD_OK && status != EAD_ERR_NOMEM) {
        strncpy(err->field, field, sizeof err->field - 1);
        err->field[sizeof err->field - 1] = '\0';
    }
    return status;
}

/* Sets the message and yields the status. A macro, so that analysers see which status it is. */
#define ead_fail(err, status, ...) (ead_error_set(err, __VA_ARGS__), (ead_status)(status))
#define ead_refuse(err, field, ...) ead_blame(err, field, ead_fail(err, EAD_ERR_ARG, __VA_ARGS__))
#define ead_fail_nomem(err) ead_fail(err, EAD_ERR_NOMEM, "out of memory")

/* Returns from the calling function if `call` fails. For functions with nothing to release. */
#define EAD_TRY(call)                \
    do {                             \
        ead_status status_ = (call); \
        if (status_ != EAD_OK)       \
            return status_;          \
    } while (0)

/* Refuses a public struct whose `reserved` words are not all zero. */
#define EAD_CHECK_RESERVED(s, type, err) \
    ead_check_reserved((s)->reserved, EAD_COUNT((s)->reserved), type, err)
ead_status ead_check_reserved(const uint64_t *words, size_t count, const char *type, ead_error *err);

/* Bytes that someone else owns. They may hold NULs and need not end in one. */
typedef struct {
    const char *data;
    size_t size;
} ead_str;

/* The arguments for "%.*s", cut to a length that suits a message. */
#define EAD_STR_ARG(s) (int)((s).size < 96 ? (s).size : 96), (s).data

static inline ead_str ead_str_of(const char *text) {
    return (ead_str){text, strlen(text)};
}

static inline bool ead_str_equal(ead_str a, ead_str b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool ead_str_is(ead_str a, const char *text) {
    return ead_str_equal(a, ead_str_of(text));
}

static inline bool ead_is_listed(ead_str name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ead_str_is(name, names[i]))
            return true;
    return false;
}

static inline bool ead_str_starts(ead_str a, const char *prefix) {
    size_t n = strlen(prefix);
    return a.size >= n && (n == 0 || memcmp(a.data, prefix, n) == 0);
}

static inline bool ead_str_ends(ead_str a, const char *suffix) {
    size_t n = strlen(suffix);
    return a.size >= n && (n == 0 || memcmp(a.data + a.size - n, suffix, n) == 0);
}

/* Orders by bytes, a prefix first. */
static inline int ead_str_compare(ead_str a, ead_str b) {
    size_t n = a.size < b.size ? a.size : b.size;
    int order = n ? memcmp(a.data, b.data, n) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline size_t ead_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t ead_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t ead_div_up(size_t n, size_t unit) {
    return (n + unit - 1) / unit;
}

static inline size_t ead_round_up(size_t n, size_t unit) {
    return ead_div_up(n, unit) * unit;
}

#endif
