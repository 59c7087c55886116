/* The plan of one step, and the interface of whatever runs it. The scheduler sees only this: tokens,
 * positions and slot numbers, never a tensor. */
#ifndef EAD_EXECUTOR_EXECUTOR_H
#define EAD_EXECUTOR_EXECUTOR_H

#include "base/pool.h"
#include "eadem/eadem.h"
#include "head/rows.h"
#include "model/weight_set.h"

/* A page is this many positions of a sequence. It has a slot for each kind of state but the recurrent. */
enum { EAD_PAGE = 64 };

enum { EAD_MOST_PAGES = 1 << 24, EAD_MOST_ROWS = 1 << 18 }; /* of an executor */

enum { EAD_MAX_DRAFT = 15 }; /* of a run with recurrent state */

/* An MTP layer drafts while a whole accepted draft may still be pending. */
static inline size_t ead_most_pending(const ead_program *program) {
    return program->is_mtp ? 2 * EAD_MAX_DRAFT : EAD_MAX_DRAFT;
}

static inline size_t ead_state_bytes(const ead_outline *outline) {
    return outline->slot[EAD_RECURRENT].all;
}

/* The bytes of a page with all its slots, in all layers. */
static inline size_t ead_page_bytes(const ead_outline *outline) {
    return outline->slot[EAD_PAGED].all + outline->slot[EAD_WINDOWED].all;
}

/* How many times as many rows a step needs as a dense model's does, to use each weight that it reads about as
 * well. An expert sees only its share of the rows, and half of a dense matrix's rows is enough for it.
 */
static inline size_t ead_row_factor(const ead_outline *outline) {
    return outline->n_experts ? ead_min(8, ead_div_up(outline->n_experts, 2 * outline->n_chosen)) : 1;
}

/* One layer's part of a page's routes. */
static inline size_t ead_route_bytes(const ead_outline *outline) {
    return EAD_PAGE * outline->n_chosen * sizeof(uint16_t);
}

/* The first page whose slot of this kind the row at this position can see. */
static inline size_t ead_first_page(const ead_outline *outline, ead_state_kind kind, size_t position) {
    const size_t window = kind == EAD_WINDOWED ? outline->window : 0;
    return window && position >= window ? (position + 1 - window) / EAD_PAGE : 0;
}

/* The most windowed slots that a run of this many rows can see. */
static inline size_t ead_window_pages(const ead_outline *outline, size_t n_rows) {
    return outline->window ? ead_div_up(outline->window + n_rows - 2, EAD_PAGE) + 1 : 0;
}

/* The slots that an executor has of each kind: none of a kind that its model lacks, except for paged ones. */
typedef struct {
    size_t slots[EAD_STATE_KINDS];
    size_t bytes;  /* the most that may be in use at once, in all layers */
    size_t places; /* for the pending rows of this many sequences with recurrent state */
} ead_capacity;

/* This many pages, each with all its slots, and as many recurrent states. */
static inline ead_capacity ead_capacity_of_pages(const ead_outline *outline, size_t n_pages) {
    const size_t n_states = ead_state_bytes(outline) ? n_pages : 0;
    return (ead_capacity){
        .slots = {[EAD_PAGED] = n_pages,
                  [EAD_WINDOWED] = outline->window ? n_pages : 0,
                  [EAD_RECURRENT] = n_states},
        .bytes = n_pages * (ead_page_bytes(outline) + ead_state_bytes(outline)),
        .places = n_states,
    };
}

/* The state after this many positions is to be copied into the slot. */
typedef struct {
    uint32_t position, slot;
} ead_save;

/* A run's recurrent state. It takes in only rows whose tokens are sure. The others, such as a draft's, leave
 * what it needs of them *pending* in the sequence's place, and the next run's position says how many were
 * accepted. So a rejected draft needs no undoing.
 *
 * Either after == before, and the run adds to the pending rows; or it takes them all in, and some of its own.
 */
typedef struct {
    uint32_t slot, place;
    size_t before,
        after; /* the positions that the slot has taken in; with none before, it may hold anything */
    const ead_save *saves; /* ascending, past `before` and up to `after` */
    size_t n_saves;
} ead_run_state;

/* Consecutive positions of one sequence. No other run of the plan reads the positions that it writes. */
typedef struct {
    const int32_t *tokens;                 /* [n_rows] */
    const uint32_t *slots[EAD_PAGE_KINDS]; /* by page, and valid from ead_first_page through the last row's */
    size_t position;                       /* of the first row */
    size_t n_rows;
    size_t n_wanted;                   /* the last rows, which go on to the head */
    bool long_context;                 /* the sequence has more positions than the outline's long_from */
    const struct ead_adapter *adapter; /* or NULL */
    ead_run_state state;               /* zero for a model without any */
} ead_run;

/* A reranker's run is a pair of texts, whose first ends at the first of the separators. The last ends the
 * run. */
static inline size_t ead_first_text_rows(const ead_outline *outline, const ead_run *run) {
    size_t count = outline->scores && run->tokens ? 1 : run->n_rows;
    while (count < run->n_rows && run->tokens[count - 1] != run->tokens[run->n_rows - 1])
        count++;
    return count;
}

typedef struct {
    ead_run *runs;
    size_t n_runs, n_rows;
    ead_head_row *wants; /* one for each wanted row, in the order of the runs */
    size_t n_wants;
    int32_t *ids; /* [n_wants]: the results */
    float *logprobs;

    /* The last so many of the wanted rows want their hidden states instead, and the head never sees them. */
    size_t n_hidden;
    float *hidden; /* [n_hidden][the head's width] */

    /* For some of a model's layers: each row's live activations side by side, as they enter those layers and
     * then as they leave. The model's first layer reads the tokens instead, and after its last the head
     * answers the wants. */
    float *stream;
} ead_plan;

/* What a device's head sends back for a row. */
static inline size_t ead_result_bytes(const ead_head_row *row, size_t vocab) {
    const size_t words = 1 + ead_wants_logprob(row) + ead_extra_words(row, vocab);
    return words * sizeof(uint32_t) + row->n_top * sizeof(ead_top);
}

typedef struct ead_executor ead_executor;

/* Calls take effect in the order in which they are made. */
struct ead_executor {
    ead_status (*run)(ead_executor *self, const ead_plan *plan, ead_error *err);

    /* Runs only the MTP layer, for runs of one wanted row that is not sure. The first follows the sequence's
     * last accepted row, and each later one the one before it. Only an executor of a model with that layer
     * has this. */
    ead_status (*draft)(ead_executor *self, const ead_plan *plan, ead_error *err);

    /* Only the CPU's executor of a whole model has these. The first makes this share more of a 4-bit copy of
     * its weights, and is true once that is whole. The second is then like `draft`, with the copy for the
     * layer. */
    bool (*copy_weights)(ead_executor *self, double share);
    ead_status (*draft_with_copy)(ead_executor *self, const ead_plan *plan, ead_error *err);
    void (*drop_copy)(ead_executor *self);
    void (*copy_slot)(ead_executor *self, ead_state_kind kind, uint32_t to, uint32_t from);

    /* A slot's bytes are the same on every machine and split. A read fails only once steps do. */
    bool (*read_slot)(ead_executor *self, ead_state_kind kind, uint32_t slot, void *bytes);
    void (*write_slot)(ead_executor *self, ead_state_kind kind, uint32_t slot, const void *bytes);

    /* The experts that a page's positions chose, as [its layers][EAD_PAGE][n_chosen], from the paged slot. */
    bool (*read_routes)(ead_executor *self, uint32_t slot, uint16_t *routes);

    /* Gives a slot's memory back until its next use. Without this call, all slots must fit the capacity's
     * bytes. */
    void (*discard_slot)(ead_executor *self, ead_state_kind kind, uint32_t slot);

    /* Later steps use these weights of its model, which the caller holds. The slots keep what they hold. */
    void (*use_weights)(ead_executor *self, ead_weight_set *set);
    void (*destroy)(ead_executor *self);

    const ead_outline *outline; /* of its model */
    ead_capacity capacity;
    size_t max_rows;
    const char *name; /* of its kernels */
    bool head_on_device;
    _Atomic uint64_t bytes_sent, bytes_received; /* to and from other processes; any thread may read them */
};

/* Of all its slots, in the layers that it holds. */
static inline size_t ead_slot_bytes(const ead_executor *executor) {
    size_t bytes = 0;
    for (ead_state_kind kind = 0; kind < EAD_STATE_KINDS; kind++)
        bytes += executor->capacity.slots[kind] * executor->outline->slot[kind].own;
    return bytes;
}

/* ---- backend.c ---- */

/* What computes for a process's executors, which take turns on it: threads, or else a device. */
typedef struct {
    ead_pool *pool;
    ead_isa isa;
    ead_screen screen;
    struct ead_device *device;

    /* For a device, as ead_engine_options has them. */
    size_t threads, cpu_experts;
    bool takes_weights;
    ead_log_fn *log;
    void *log_user;
} ead_backend;

/* Close it after a failure too. */
ead_status ead_backend_open(ead_backend *backend, const ead_engine_options *options, ead_error *err);
void ead_backend_close(ead_backend *backend);

/* What a mixture's experts must leave free on a device. */
typedef struct {
    size_t cache_bytes; /* 0 while its size is open */
    size_t step_bytes;
    size_t later_bytes; /* for a model that is yet to go there */
} ead_claims;

/* The memory that would be left for the model's cache and its steps. */
ead_status ead_backend_room(const ead_backend *backend, const ead_model *model, ead_claims claims,
                            size_t *room, ead_error *err);

/* The most pages of one sequence. */
size_t ead_most_pages(const ead_outline *outline, ead_capacity capacity);

typedef struct {
    size_t max_rows, max_runs; /* of a step */
    ead_capacity capacity;
    size_t later_bytes; /* as in ead_claims */
} ead_executor_size;

/* What steps of this size will take of the memory that is left for the cache. */
size_t ead_step_bytes(const ead_backend *backend, const ead_model *model, size_t max_rows, size_t max_runs);

/* Runs the layers that the model holds. Borrows the model, the weights that it has now, and the backend. */
ead_status ead_executor_create(const ead_model *model, const ead_backend *backend, ead_executor_size size,
                               ead_executor **out, ead_error *err);

/* ---- For the two kinds ---- */

ead_head_options ead_head_options_of(const ead_model *model);

size_t ead_cpu_step_bytes(const ead_backend *backend, const ead_model *model, size_t max_rows);

ead_status ead_device_executor_create(const ead_model *model, const ead_backend *backend,
                                      ead_executor_size size, ead_executor **out, ead_error *err);
ead_status ead_cpu_executor_create(const ead_model *model, const ead_backend *backend, ead_executor_size size,
                                   ead_executor **out, ead_error *err);

#endif
