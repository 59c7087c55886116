/* Failure, the arena and the writer. */
#include "text/template/run.h"

#include <stdarg.h>
#include <stdio.h>

/* AddressSanitizer sees overruns and stale pointers only if each allocation is a block of its own. */
#if defined(__SANITIZE_ADDRESS__)
#define BLOCK_SIZE 0
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define BLOCK_SIZE 0
#endif
#endif
#ifndef BLOCK_SIZE
#define BLOCK_SIZE 32768
#endif

struct tpl_block {
    tpl_block *older;
    size_t base; /* the capacity of all older blocks */
    size_t used, capacity;
    _Alignas(8) char bytes[];
};

ead_status ead_tpl_protect(tpl_run *run, void (*body)(tpl_run *, void *), void *argument) {
    assert(run->limits.output <= INT32_MAX);
    if (setjmp(run->escape) == 0)
        body(run, argument);
    ead_buffer_free(&run->text);
    free(run->marks);
    ead_buffer_free(&run->scratch);
    return run->status;
}

void ead_tpl_fail(tpl_run *run, ead_status status, const char *fmt, ...) {
    ead_error cause;
    va_list args;
    va_start(args, fmt);
    vsnprintf(cause.message, sizeof cause.message, fmt, args);
    va_end(args);
    if (run->line && status != EAD_ERR_NOMEM)
        run->status = ead_fail(run->err, status, "line %u: %s", run->line, cause.message);
    else
        run->status = ead_fail(run->err, status, "%s", cause.message);
    longjmp(run->escape, 1);
}

static _Noreturn void out_of_memory(tpl_run *run) {
    ead_tpl_fail(run, EAD_ERR_NOMEM, "out of memory");
}

void *ead_tpl_alloc(tpl_run *run, size_t count, size_t item_size) {
    size_t limit = run->limits.memory;
    size_t size = count > limit / item_size ? limit + 1 : ead_round_up(ead_max(count * item_size, 1), 8);
    tpl_block *block = run->arena;
    if (!block || size > block->capacity - block->used) {
        size_t base = block ? block->base + block->capacity : 0, capacity = ead_max(size, BLOCK_SIZE);
        if (capacity > limit - base)
            ead_tpl_fail(run, EAD_ERR_UNSUPPORTED,
                         "needs more than %zu bytes of memory; shorten the conversation", limit);
        if (!(block = malloc(sizeof *block + capacity)))
            out_of_memory(run);
        *block = (tpl_block){.older = run->arena, .base = base, .capacity = capacity};
        run->arena = block;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

/* Frees everything from `position` on, and returns the newest block left. */
static tpl_block *cut_back(tpl_block *block, size_t position) {
    while (block && block->base >= position) {
        tpl_block *older = block->older;
        free(block);
        block = older;
    }
    if (block)
        block->used = position - block->base;
    return block;
}

void ead_tpl_arena_free(tpl_block *arena) {
    cut_back(arena, 0);
}

size_t ead_tpl_position(const tpl_run *run) {
    return run->arena ? run->arena->base + run->arena->used : 0;
}

tpl_region ead_tpl_region_begin(tpl_run *run) {
    tpl_region region = {ead_tpl_position(run), run->oldest_changed};
    run->oldest_changed = SIZE_MAX;
    return region;
}

void ead_tpl_region_end(tpl_run *run, tpl_region region) {
    if (run->oldest_changed >= region.position)
        run->arena = cut_back(run->arena, region.position);
    ead_tpl_changed(run, region.outer_oldest_changed);
}

void ead_tpl_check_size(tpl_run *run, size_t size) {
    if (size > run->limits.output)
        ead_tpl_fail(run, EAD_ERR_UNSUPPORTED, "makes more than %zu bytes of text; shorten the conversation",
                     run->limits.output);
}

size_t ead_tpl_extend(tpl_run *run, size_t size) {
    size_t begin = run->text.size, end = begin + size;
    ead_tpl_charge_bytes(run, size);
    ead_tpl_check_size(run, end);
    if (!EAD_RESERVE(run->text.data, run->text.capacity, end + 1) ||
        !EAD_RESERVE(run->marks, run->marks_capacity, end + 1))
        out_of_memory(run);
    run->text.size = end;
    return begin;
}

void ead_tpl_write(tpl_run *run, ead_str text, ead_mark mark) {
    size_t at = ead_tpl_extend(run, text.size);
    memcpy(run->text.data + at, text.data, text.size);
    for (size_t i = 0; i < text.size; i++)
        run->marks[at + i] = mark;
}

void ead_tpl_write_text(tpl_run *run, const char *text, ead_mark mark) {
    ead_tpl_write(run, ead_str_of(text), mark);
}

ead_str ead_tpl_scratch(tpl_run *run) {
    if (run->scratch.failed)
        out_of_memory(run);
    ead_str text = ead_buffer_view(&run->scratch);
    run->scratch.size = 0;
    return text;
}
