/* The time and the memory of one compilation. Both are counted, so a limit is met at the same point on every
 * machine. The work owns every block, and a failure jumps straight back to ead_work_run. */
#ifndef EAD_GRAMMAR_WORK_H
#define EAD_GRAMMAR_WORK_H

#include <setjmp.h>

#include "base/base.h"

typedef struct ead_block ead_block;

typedef struct {
    ead_error *err;
    ead_block *blocks;
    size_t steps, bytes;
    size_t most_steps, most_bytes; /* ead_work_run sets them */
    size_t first_step;             /* where the current allowance began */
    size_t refused;                /* after a limit was met: the steps that the last request was worth */
    size_t n_blocks;               /* how many were ever made */
    size_t n_marks;                /* given out to shapes and declared keys; they are numbered from 1 */
    ead_status status;
    jmp_buf escape;
} ead_work;

ead_status ead_work_run(ead_work *work, void (*job)(void *), void *argument);

typedef struct {
    size_t steps, bytes;
} ead_allowance;

enum { EAD_MOST_STEPS = 100000000, EAD_MOST_BYTES = 64 << 20 };

/* Runs a job within the running one, on an allowance of its own, which is then set to what the job used. If
 * the job fails, the blocks that it made are freed and the outer job goes on, unless memory ran out. */
bool ead_work_try(ead_work *work, void (*job)(void *), void *argument, ead_allowance *allowance);

/* Raises the limits. */
void ead_work_grant(ead_work *work, ead_allowance more);

/* Frees the blocks that are not kept, and returns the others, for ead_blocks_free. */
ead_block *ead_work_finish(ead_work *work);
void ead_blocks_free(ead_block *blocks);

_Noreturn void ead_work_stop(ead_work *work, ead_status status);
#define ead_work_fail(work, status, ...) ead_work_stop(work, ead_fail((work)->err, status, __VA_ARGS__))

/* A step is a few nanoseconds' worth. */
void ead_work_spend(ead_work *work, size_t steps);

/* Whether this many steps could go to something that only makes masks faster. */
bool ead_work_can_spare(const ead_work *work, size_t steps);

/* Zeroed. */
void *ead_work_alloc(ead_work *work, size_t count, size_t item_size);
void ead_work_reserve(ead_work *work, void *array_address, size_t *capacity, size_t count, size_t item_size);

/* Both accept NULL. A kept block outlives the work. */
void ead_work_free(ead_work *work, void *block);
void ead_work_keep(void *block);

#define EAD_NEW(work, pointer, count) ((pointer) = ead_work_alloc(work, count, sizeof *(pointer)))

/* A zeroed list is empty. A value that is pushed must not itself add to the list. */
#define EAD_LIST(type)          \
    struct {                    \
        type *data;             \
        size_t count, capacity; \
    }
#define EAD_PUSH(work, list, ...)                                                                   \
    (ead_work_reserve(work, &(list).data, &(list).capacity, (list).count + 1, sizeof *(list).data), \
     (list).data[(list).count] = (__VA_ARGS__), (void)(list).count++)

typedef EAD_LIST(uint32_t) ead_numbers;

typedef struct {
    const void *key; /* a copy, which never moves */
    uint32_t size, hash;
    void *value; /* the caller's; NULL at first */
} ead_entry;

/* Numbers distinct keys from 0 on. A zeroed one is empty. */
typedef struct {
    EAD_LIST(ead_entry) entries;
    uint32_t *slots; /* an entry's number + 1, or 0 */
    size_t n_slots;
    EAD_LIST(char *) chunks;
    size_t room; /* in the last chunk, which fills from its end */
} ead_interner;

uint32_t ead_intern(ead_work *work, ead_interner *interner, const void *key, size_t size);

/* The value of a key, or NULL if there is no such key. It adds nothing. */
void *ead_interned(const ead_interner *interner, const void *key, size_t size);

void ead_interner_free(ead_work *work, ead_interner *interner);

#endif
