/* Fails the Nth allocation or file operation of a process, on any thread and in any library. A program that
 * includes this is linked with faults.c, which replaces the C library's functions. That needs glibc and no
 * sanitizer; the build then defines CAN_INJECT_FAULTS. */
#ifndef EAD_TESTS_FAULTS_H
#define EAD_TESTS_FAULTS_H

#include <stdbool.h>

typedef enum {
    FAULT_MEMORY, /* an allocation or a mapping gets ENOMEM, and a new thread EAGAIN */
    FAULT_FILE,   /* a file operation gets ENOSPC if it needs room, and otherwise EIO */
    FAULT_SHORT,  /* a read or a write moves half of its bytes */
    FAULT_SIGNAL, /* a read or a write gets EINTR */
    FAULT_TORN    /* a write moves half of its bytes, and the next gets ENOSPC */
} fault_kind;

typedef struct {
    fault_kind kind;
    long at;      /* how many such calls pass first; negative: all */
    bool lasting; /* the later ones fail too */
} fault_plan;

/* Reads such as "memory 17 once" and "file 0 lasting". */
fault_plan fault_parse(const char *text);

void fault_arm(fault_plan f);

/* Returns the first call that failed, such as "stat config.json", or NULL if none did. */
const char *fault_disarm(void);

typedef struct {
    long blocks, mapped_bytes, descriptors;
} fault_holdings;

/* What the process holds now. */
fault_holdings fault_held(void);

static inline bool fault_leaked_since(fault_holdings before) {
    const fault_holdings now = fault_held();
    return now.blocks != before.blocks || now.mapped_bytes != before.mapped_bytes ||
           now.descriptors != before.descriptors;
}

/* How many allocations all threads but the first have asked for. */
long fault_background_allocations(void);

#endif
