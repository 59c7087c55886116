/* What the head's tests share: guarded memory and short ways to call the head. */
#ifndef EAD_TESTS_HEAD_SUPPORT_H
#define EAD_TESTS_HEAD_SUPPORT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "support/head_samples.h"

#ifdef EAD_SANITIZED
enum { SANITIZED = 1 };
#else
enum { SANITIZED = 0 };
#endif

/* Pages that fault on any access, until they are opened. */
static inline char *closed_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        abort();
    return pages;
}

static inline void open_pages(void *pages, size_t size) {
    assert_int_equal(mprotect(pages, size, PROT_READ | PROT_WRITE), 0);
}

static inline ead_head *make_head(ead_head_options options) {
    ead_head *head;
    ead_error err;
    if (ead_head_create(&options, &head, &err) != EAD_OK)
        fail_msg("%s", err.message);
    return head;
}

static inline void from_logits(ead_head *head, const float *logits, size_t stride, const ead_head_row *rows,
                               size_t n_rows, int32_t *ids, float *logprobs) {
    ead_error err;
    if (ead_head_from_logits(head, logits, EAD_F32, stride, rows, n_rows, ids, logprobs, &err) != EAD_OK)
        fail_msg("%s", err.message);
}

static inline void from_hidden(ead_head *head, const float *hidden, size_t stride, const ead_head_row *rows,
                               size_t n_rows, int32_t *ids, float *logprobs) {
    ead_error err;
    if (ead_head_from_hidden(head, hidden, stride, rows, n_rows, ids, logprobs, &err) != EAD_OK)
        fail_msg("%s", err.message);
}

/* One row alone. `logprob` may be NULL. */
static inline int32_t pick(ead_head *head, const float *logits, ead_head_row row, float *logprob) {
    int32_t id;
    from_logits(head, logits, 0, &row, 1, &id, logprob);
    return id;
}

#endif
