/* The messages of a split. Rank 0 starts each, every rank acts on it and passes it on, and rank 0 acts last.
 * All fields are 32-bit words. A message is a header and then:
 *
 *     step    n_runs runs, n_links links, and for each row its token (to rank 1) or its live activations
 *     read    the page's bytes for the layers before the receiver's
 *     write   the page's bytes for the receiver's layers and those after them
 *
 * A run names only its last page. Each rank remembers which page comes before which, and a link changes that,
 * so a step's size does not grow with the context. */
#ifndef EAD_EXECUTOR_SPLIT_WIRE_H
#define EAD_EXECUTOR_SPLIT_WIRE_H

#include "executor/executor.h"

enum { EAD_SLICE_ROWS = 64 }; /* the most runs in a step message, and but for a draft the most rows */

typedef enum {
    EAD_WIRE_OPEN = 1, /* an engine starts */
    EAD_WIRE_STEP,
    EAD_WIRE_COPY,
    EAD_WIRE_READ,
    EAD_WIRE_WRITE,
    EAD_WIRE_CLOSE
} ead_wire_kind;

typedef struct {
    uint32_t kind;
    union {
        uint32_t max_rows, n_runs, page;
    };
    union {
        uint32_t n_pages, n_links, from;
    };
} ead_wire_header;

typedef struct {
    uint32_t position, n_rows, n_wanted, long_context, last_page;
} ead_wire_run;

typedef struct {
    uint32_t page, before;
} ead_wire_link;

/* `width` is the words in a row. Sender and receiver both size a step by this. */
static inline size_t ead_wire_step_size(size_t n_runs, size_t n_links, size_t n_rows, size_t width) {
    return sizeof(ead_wire_header) + n_runs * sizeof(ead_wire_run) + n_links * sizeof(ead_wire_link) +
           n_rows * width * sizeof(uint32_t);
}

/* The largest message of an engine, with rows of this width. */
static inline size_t ead_wire_capacity(size_t max_rows, size_t n_pages, size_t page_bytes, size_t width) {
    return ead_max(ead_wire_step_size(EAD_SLICE_ROWS, n_pages, max_rows, width),
                   sizeof(ead_wire_header) + page_bytes);
}

#endif
