#include "grammar/work.h"

#include <stdlib.h>

#include "base/hash.h"

struct ead_block {
    _Alignas(max_align_t) ead_block *previous;
    ead_block *next;
    size_t size, serial;
    bool kept;
};

static ead_status run(ead_work *work, void (*job)(void *), void *argument) {
    if (setjmp(work->escape) == 0)
        job(argument);
    return work->status;
}

ead_status ead_work_run(ead_work *work, void (*job)(void *), void *argument) {
    work->most_steps = EAD_MOST_STEPS;
    work->most_bytes = EAD_MOST_BYTES;
    return run(work, job, argument);
}

/* The list has the latest block first. */
static void free_later_blocks(ead_work *work, size_t serial) {
    ead_block *block = work->blocks;
    for (ead_block *next; block && block->serial > serial; block = next) {
        next = block->next;
        work->bytes -= block->size;
        free(block);
    }
    work->blocks = block;
    if (block)
        block->previous = NULL;
}

bool ead_work_try(ead_work *work, void (*job)(void *), void *argument, ead_allowance *allowance) {
    const ead_work outer = *work;
    work->first_step = work->steps;
    work->most_steps = work->steps + allowance->steps;
    work->most_bytes = work->bytes + allowance->bytes;
    work->refused = 0;
    const ead_status status = run(work, job, argument);
    memcpy(work->escape, outer.escape, sizeof work->escape);
    if (status == EAD_ERR_NOMEM)
        ead_work_stop(work, status);
    if (status != EAD_OK)
        free_later_blocks(work, outer.n_blocks);
    allowance->steps = work->steps - outer.steps;
    allowance->bytes = work->bytes - ead_min(work->bytes, outer.bytes);
    work->first_step = outer.first_step + allowance->steps;
    work->most_steps = outer.most_steps + allowance->steps;
    work->most_bytes = outer.most_bytes + allowance->bytes;
    work->status = EAD_OK;
    return status == EAD_OK;
}

void ead_work_grant(ead_work *work, ead_allowance more) {
    work->most_steps += more.steps;
    work->most_bytes += more.bytes;
}

void ead_work_stop(ead_work *work, ead_status status) {
    work->status = status;
    longjmp(work->escape, 1);
}

void ead_work_spend(ead_work *work, size_t steps) {
    if (steps > work->most_steps - work->steps) {
        work->refused = ead_min(steps, EAD_MOST_STEPS);
        ead_work_fail(work, EAD_ERR_UNSUPPORTED, "too complex: compiling takes more than %d steps",
                      EAD_MOST_STEPS);
    }
    work->steps += steps;
}

bool ead_work_can_spare(const ead_work *work, size_t steps) {
    return work->steps - work->first_step + steps < (work->most_steps - work->first_step) / 4;
}

/* ---- Blocks ---- */

static void *resize(ead_work *work, void *data, size_t count, size_t item_size) {
    const size_t most = work->most_bytes;
    ead_block *block = data ? (ead_block *)data - 1 : NULL;
    const size_t others = work->bytes - (block ? block->size : 0), size = sizeof *block + count * item_size;
    if (count > most / item_size || size > most - others) {
        work->refused = 1 + (count > most / item_size ? most : size) / 16;
        ead_work_fail(work, EAD_ERR_UNSUPPORTED, "too complex: compiling takes more than %d MiB",
                      EAD_MOST_BYTES >> 20);
    }
    ead_work_spend(work, 16 + size / 16);
    block = realloc(block, size);
    if (!block)
        ead_work_stop(work, ead_fail_nomem(work->err));
    if (!data)
        *block = (ead_block){.next = work->blocks, .serial = ++work->n_blocks};
    *(block->previous ? &block->previous->next : &work->blocks) = block;
    if (block->next)
        block->next->previous = block;
    block->size = size;
    work->bytes = others + size;
    return block + 1;
}

void *ead_work_alloc(ead_work *work, size_t count, size_t item_size) {
    return memset(resize(work, NULL, count, item_size), 0, count * item_size);
}

void ead_work_reserve(ead_work *work, void *array_address, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity)
        return;
    void *array;
    memcpy(&array, array_address, sizeof array);
    *capacity = ead_max(ead_max(count, *capacity * 2), 4);
    array = resize(work, array, *capacity, item_size);
    memcpy(array_address, &array, sizeof array);
}

void ead_work_free(ead_work *work, void *data) {
    if (!data)
        return;
    ead_block *block = (ead_block *)data - 1;
    *(block->previous ? &block->previous->next : &work->blocks) = block->next;
    if (block->next)
        block->next->previous = block->previous;
    work->bytes -= block->size;
    free(block);
}

void ead_work_keep(void *data) {
    if (data)
        ((ead_block *)data - 1)->kept = true;
}

ead_block *ead_work_finish(ead_work *work) {
    ead_block *kept = NULL;
    for (ead_block *block; (block = work->blocks);) {
        work->blocks = block->next;
        if (block->kept) {
            block->next = kept;
            kept = block;
        } else {
            free(block);
        }
    }
    return kept;
}

void ead_blocks_free(ead_block *blocks) {
    for (ead_block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks);
    }
}

/* ---- Interning ---- */

static void add_slots(ead_work *work, ead_interner *in) {
    ead_work_free(work, in->slots);
    in->n_slots = ead_max(in->n_slots * 4, 32);
    EAD_NEW(work, in->slots, in->n_slots);
    for (uint32_t i = 0; i < in->entries.count; i++) {
        size_t at = in->entries.data[i].hash;
        while (in->slots[at &= in->n_slots - 1])
            at++;
        in->slots[at] = i + 1;
    }
}

static const void *store(ead_work *work, ead_interner *in, const void *key, size_t size) {
    const size_t padded = ead_round_up(size, sizeof(uint64_t));
    if (padded >= in->room) {
        in->room = padded + ((size_t)256 << ead_min(in->chunks.count, 8));
        EAD_PUSH(work, in->chunks, ead_work_alloc(work, in->room, 1));
    }
    in->room -= padded;
    char *copy = in->chunks.data[in->chunks.count - 1] + in->room;
    return size ? memcpy(copy, key, size) : copy;
}

/* The slot that has the key, or else the free one that would get it. */
static size_t slot_of(const ead_interner *in, const void *key, size_t size, uint32_t hash) {
    size_t at = hash;
    for (; in->slots[at &= in->n_slots - 1]; at++) {
        const ead_entry *entry = &in->entries.data[in->slots[at] - 1];
        if (entry->hash == hash && ead_str_equal((ead_str){entry->key, entry->size}, (ead_str){key, size}))
            break;
    }
    return at;
}

static uint32_t hash_of(const void *key, size_t size) {
    return size ? (uint32_t)XXH3_64bits(key, size) : 0;
}

void *ead_interned(const ead_interner *in, const void *key, size_t size) {
    const uint32_t number = in->n_slots ? in->slots[slot_of(in, key, size, hash_of(key, size))] : 0;
    return number ? in->entries.data[number - 1].value : NULL;
}

/* Probes are not counted, since keys may hold addresses, which differ from run to run. */
uint32_t ead_intern(ead_work *work, ead_interner *in, const void *key, size_t size) {
    ead_work_spend(work, 8 + size / 8);
    if (in->entries.count * 2 >= in->n_slots)
        add_slots(work, in);
    const uint32_t hash = hash_of(key, size);
    const size_t at = slot_of(in, key, size, hash);
    if (in->slots[at])
        return in->slots[at] - 1;
    EAD_PUSH(work, in->entries, (ead_entry){store(work, in, key, size), (uint32_t)size, hash, NULL});
    in->slots[at] = (uint32_t)in->entries.count;
    return in->slots[at] - 1;
}

void ead_interner_free(ead_work *work, ead_interner *in) {
    for (size_t i = 0; i < in->chunks.count; i++)
        ead_work_free(work, in->chunks.data[i]);
    ead_work_free(work, in->chunks.data);
    ead_work_free(work, in->entries.data);
    ead_work_free(work, in->slots);
    *in = (ead_interner){0};
}
