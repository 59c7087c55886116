/* The state of one compilation or rendering: its memory, its budgets and its way out.
 *
 * The run owns every allocation, so a failure leaves by longjmp to ead_tpl_protect and nothing between
 * needs to check or release anything. Any function that takes a run may leave that way. */
#ifndef EAD_TEXT_TEMPLATE_RUN_H
#define EAD_TEXT_TEMPLATE_RUN_H

#include <setjmp.h>

#include "text/template/template.h"

/* Levels of C recursion, shared by syntax, macro calls and nested data. They fit a 512 KB stack. */
enum { TPL_MAX_DEPTH = 400 };

typedef struct tpl_block tpl_block;

typedef enum { TPL_FLOW_NEXT, TPL_FLOW_BREAK, TPL_FLOW_CONTINUE } tpl_flow;

typedef struct {
    ead_template_limits limits;
    uint64_t steps;
    unsigned depth;
    uint32_t line; /* for messages; 0 outside the source */
    tpl_flow flow;
    int64_t now;
    size_t *replaced; /* as in ead_template_input */

    tpl_block *arena;
    size_t oldest_changed; /* see tpl_region */

    /* The writer, a stack: the output lies at the bottom, and strings being built above it.
     * `marks` has one for each byte of `text`. */
    ead_buffer text;
    ead_mark *marks;
    size_t marks_capacity;
    ead_buffer scratch; /* for calls that write to an ead_buffer */

    jmp_buf escape;
    ead_status status;
    ead_error *err;
} tpl_run;

/* Calls `body` and returns how it ended. Frees all that the run holds but its arena. */
ead_status ead_tpl_protect(tpl_run *run, void (*body)(tpl_run *, void *), void *argument);

_Noreturn void ead_tpl_fail(tpl_run *run, ead_status status, const char *fmt, ...) EAD_PRINTF(3, 4);

/* Bad syntax; what raises in Python; and what Jinja2 would render but we cannot. */
#define ead_tpl_malformed(run, ...) ead_tpl_fail(run, EAD_ERR_FORMAT, __VA_ARGS__)
#define ead_tpl_raise(run, ...) ead_tpl_fail(run, EAD_ERR_ARG, __VA_ARGS__)
#define ead_tpl_lack(run, ...) ead_tpl_fail(run, EAD_ERR_UNSUPPORTED, "unsupported: " __VA_ARGS__)

static inline void ead_tpl_charge(tpl_run *run, uint64_t steps) {
    run->steps += steps;
    if (run->steps > run->limits.steps)
        ead_tpl_fail(run, EAD_ERR_UNSUPPORTED, "takes more than %llu steps; shorten the conversation",
                     (unsigned long long)run->limits.steps);
}

/* For work at the speed of memcpy or memcmp. */
static inline void ead_tpl_charge_bytes(tpl_run *run, size_t size) {
    ead_tpl_charge(run, 1 + size / 8);
}

/* Every recursive function stands between these two. */
static inline void ead_tpl_enter(tpl_run *run) {
    ead_tpl_charge(run, 1);
    if (++run->depth > TPL_MAX_DEPTH)
        ead_tpl_fail(run, EAD_ERR_UNSUPPORTED, "nests more than %d levels deep", TPL_MAX_DEPTH);
}

static inline void ead_tpl_leave(tpl_run *run) {
    run->depth--;
}

/* Uninitialised memory for `count` items, aligned to 8. Never NULL. */
void *ead_tpl_alloc(tpl_run *run, size_t count, size_t item_size);
void ead_tpl_arena_free(tpl_block *arena);

/* Grows with each allocation, so it tells an object's age. */
size_t ead_tpl_position(const tpl_run *run);

/* What is allocated within a region is freed at its end, so a loop needs memory for one turn only.
 * Values are immutable and assignments are local, so just a mutable object (a namespace, a loop) can
 * carry a value out. One that is given a pointer calls ead_tpl_changed, and regions younger than it stay. */
typedef struct {
    size_t position, outer_oldest_changed;
} tpl_region;

tpl_region ead_tpl_region_begin(tpl_run *run);
void ead_tpl_region_end(tpl_run *run, tpl_region region);

static inline void ead_tpl_changed(tpl_run *run, size_t position) {
    run->oldest_changed = ead_min(run->oldest_changed, position);
}

/* Refuses a string that would be longer than the output may be. */
void ead_tpl_check_size(tpl_run *run, size_t size);

/* Adds `size` bytes and their marks to the writer, for the caller to fill, and returns their offset. */
size_t ead_tpl_extend(tpl_run *run, size_t size);

void ead_tpl_write(tpl_run *run, ead_str text, ead_mark mark);
void ead_tpl_write_text(tpl_run *run, const char *text, ead_mark mark);

/* Drops what was written from `begin` on. */
static inline void ead_tpl_unwrite(tpl_run *run, size_t begin) {
    run->text.size = begin;
}

/* Returns what the scratch buffer holds, valid until its next use, and empties it. */
ead_str ead_tpl_scratch(tpl_run *run);

#endif
