/* Measures what this machine can do at best: reading memory, and multiplying bytes and floats.
 * Usage: machine [--threads N]. Prints JSON. The multiply rates are for the best instruction set, and 0
 * without AVX2. */
#include <stdio.h>
#include <stdlib.h>

#include "base/pool.h"
#include "base/system.h"
#include "kernels/kernels.h"

enum {
    BYTES = 768 << 20,
    TASKS = 96,
    TASK_BYTES = BYTES / TASKS,
    LINE = 64,
    AHEAD = 2048,
    ROUNDS = 1 << 16,
    TRIES = 12
};

typedef struct {
    const uint8_t *memory;
    size_t streams;
} memory_read;

/* Loads one word of every cache line, from several places at once, with a prefetch. */
static void read_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const memory_read *r = context;
    const uint8_t *start = r->memory + task * TASK_BYTES;
    const size_t length = TASK_BYTES / r->streams, ahead = AHEAD / r->streams;
    for (size_t at = 0; at < length; at += LINE) {
        for (const uint8_t *line = start + at; line < start + TASK_BYTES; line += length) {
            __builtin_prefetch(line + ahead);
            (void)*(const volatile uint8_t *)line;
        }
    }
}

#if defined(__x86_64__)
/* Twelve independent chains of the cheapest multiply-add of each kind. */
#define CHAINS(body) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" body "\n.endr"
#define VECTORS                                                                                       \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", \
        "xmm12", "xmm13", "xmm14", "xmm15"

#define REPEAT(body)                    \
    for (size_t i = 0; i < ROUNDS; i++) \
    __asm__ volatile(CHAINS(body)::: VECTORS)
#define FLOATS(r) "vfmadd231ps %%" r "14, %%" r "15, %%" r "\\n"
#define PAIRS(r) "vpmaddubsw %%" r "14, %%" r "15, %%" r "13\nvpaddw %%" r "13, %%" r "\\n, %%" r "\\n"

typedef struct {
    ead_isa isa;
    bool floats;
} multiplying;

static int count_lanes(ead_isa isa) {
    return isa == EAD_ISA_AVX2 || isa == EAD_ISA_AVXVNNI ? 8 : 16;
}

static void multiply_task(void *context, size_t task, size_t thread) {
    (void)task, (void)thread;
    const multiplying m = *(const multiplying *)context;
    __asm__ volatile("vzeroall" ::: VECTORS);
    if (count_lanes(m.isa) == 8 && m.floats)
        REPEAT(FLOATS("ymm"));
    else if (m.isa == EAD_ISA_AVX2)
        REPEAT(PAIRS("ymm"));
    else if (m.isa == EAD_ISA_AVXVNNI)
        REPEAT("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n");
    else if (m.floats)
        REPEAT(FLOATS("zmm"));
    else if (m.isa == EAD_ISA_AVX512)
        REPEAT(PAIRS("zmm"));
    else
        REPEAT("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n");
    __asm__ volatile("vzeroupper");
}
#endif

static double best_seconds(ead_pool *pool, ead_task_fn *fn, void *context) {
    double best = 1e9;
    for (int i = 0; i < TRIES; i++) {
        const double start = ead_seconds();
        ead_pool_run(pool, TASKS, fn, context);
        const double seconds = ead_seconds() - start;
        best = seconds < best ? seconds : best;
    }
    return best;
}

int main(int argc, char **argv) {
    if (argc != 1 && (argc != 3 || strcmp(argv[1], "--threads") != 0)) {
        fputs("usage: machine [--threads N]\n", stderr);
        return 2;
    }
    ead_pool *pool;
    ead_error err = {.message = "out of memory"};
    uint8_t *memory = ead_region_map(BYTES + AHEAD);
    if (!memory || ead_pool_create(argc == 3 ? strtoul(argv[2], NULL, 10) : 0, &pool, &err) != EAD_OK) {
        fprintf(stderr, "machine: %s\n", err.message);
        return 1;
    }
    memset(memory, 1, BYTES);
    double read = 0, rates[2] = {0};
    for (size_t streams = 1; streams <= 4; streams *= 2) {
        const double rate = BYTES / best_seconds(pool, read_task, &(memory_read){memory, streams});
        read = rate > read ? rate : read;
    }
#if defined(__x86_64__)
    ead_kernels k;
#ifdef EAD_SIMDE /* its AVX-512 is not the processor's */
    ead_kernels_init(&k, EAD_ISA_AVX2, NULL);
#else
    ead_kernels_init(&k, EAD_ISA_AUTO, NULL);
#endif
    const double lanes = count_lanes(k.isa);
    for (int floats = 0; floats < 2 && k.isa != EAD_ISA_SCALAR; floats++)
        rates[floats] = 12 * lanes * (floats ? 1 : 4) * ROUNDS * TASKS /
                        best_seconds(pool, multiply_task, &(multiplying){k.isa, floats});
#endif
    printf("{\"read_gbps\": %.2f, \"int8_gmacs\": %.1f, \"f32_gmacs\": %.1f}\n", 1e-9 * read, 1e-9 * rates[0],
           1e-9 * rates[1]);
    ead_pool_destroy(pool);
    ead_region_unmap(memory, BYTES + AHEAD);
    return 0;
}
